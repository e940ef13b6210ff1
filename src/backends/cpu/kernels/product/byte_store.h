// Recognising the stores that quantise a product's sums, with or without a quantised residual.
#pragma once

#include <optional>

#include "backends/cpu/kernels/product/simple_store.h"
#include "backends/cpu/kernels/simd/levels.h"

namespace nnpass::cpu {

class ByteStore {
 public:
  /// `store` is over `space`, which is (row, column).
  static std::optional<ByteStore> of(plan::Builder& builder, plan::Signature& signature,
                                     const ir::Store& store, const ir::Shape& space);

  /// For the first row and column.
  ByteFinish bind(const plan::HostTask::Call& call) const;

 private:
  ByteFinish numbers_;
  int factor_ = 0;
  int offset_ = 0;
  BufferRows out_;
  std::optional<BufferRows> residual_;
};

}  // namespace nnpass::cpu
