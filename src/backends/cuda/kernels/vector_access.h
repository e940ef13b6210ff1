// Joins a thread's loads and stores of neighbouring elements into accesses of up to 16 bytes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/kernels/kernel_writer.h"

namespace nnpass::backends::cuda {

inline constexpr int kChunkBytes = 16;

/// Consecutive, aligned elements of one buffer, under one condition.
struct VectorAccess {
  int buffer = 0;
  DataType type = DataType::f32;
  ir::Expr condition;
  ir::Expr offset;
  /// The flattened loads, or the values to store.
  std::vector<ir::Expr> members;

  int bytes() const { return byte_size(type) * static_cast<int>(members.size()); }
  /// The C++ type that holds it.
  std::string_view holder() const;
};

/// The loads in flattened expressions, but for those whose place depends on data or on a fold.
std::vector<VectorAccess> join_loads(const std::vector<ir::Expr>& exprs, const plan::Signature& signature);

/// Writes `holder = the elements, or zeros;`.
void write_load(kernel::CudaExpressions& code, const VectorAccess& load, const std::string& holder);
/// From now on the loads read `holder`.
void bind_load(kernel::CudaExpressions& code, const VectorAccess& load, const std::string& holder);

/// Converts those of its bytes that `exprs` use as levels more quickly than a cast would.
void bind_levels(kernel::CudaExpressions& code, const VectorAccess& load, const std::string& holder,
                 const std::vector<ir::Expr>& exprs);

/// The float32 that a byte is the nearest to, if it is made so.
std::optional<ir::Expr> rounded_from(const ir::Expr& byte);

/// Writes flattened stores.
void write_stores(kernel::CudaExpressions& code, const std::vector<ir::Store>& stores,
                  const plan::Signature& signature);

/// The C++ that packs `members`, 4 to 16 bytes, into their holder.
std::string packed(kernel::CudaExpressions& code, DataType type, const std::vector<ir::Expr>& members);

}  // namespace nnpass::backends::cuda
