#pragma once

#include <map>
#include <memory>
#include <span>

#include "compile/deferred_program.h"

namespace nnpass::compile {

/// A tensor and, unless it is the application's, its memory.
struct HeldTensor {
  runtime::Tensor tensor;
  std::shared_ptr<runtime::Allocation> allocation;
};

HeldTensor allocate_tensor(runtime::Device& device, const runtime::TensorDescription& description);

/// Bindings for variants that run one after another, and so share their scratch memory.
class VariantBindings {
 public:
  /// It keeps no more than `most`. The device must outlive it.
  explicit VariantBindings(size_t most) : most_(most) {}

  /// They have the weights and the first named sizes set, and keep the variant and the memory alive.
  std::shared_ptr<runtime::Bindings> of(const std::shared_ptr<const Variant>& variant,
                                        std::span<const int64_t> sizes = {});

 private:
  size_t most_;
  std::shared_ptr<runtime::Allocation> scratch_;
  std::map<const Variant*, std::shared_ptr<runtime::Bindings>> kept_;
};

}  // namespace nnpass::compile
