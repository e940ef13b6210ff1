// Writes a thread's vectorised loads and stores as CUDA C++.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/vectors.h"
#include "kernels/cuda/kernel_writer.h"

namespace nnpass::kernels::cuda {

inline constexpr int kChunkBytes = codegen::kVectorBytes;

using codegen::VectorAccess;

/// The C++ type that holds an access.
std::string_view holder_of(const VectorAccess& access);

/// Vectorises the loads in flattened expressions, except those whose address depends on data or on a fold's
/// counter.
std::vector<VectorAccess> join_loads(const std::vector<ir::Expr>& exprs, const plan::Signature& signature);

/// Writes `holder = the elements, or zeros;`.
void write_load(codegen::CudaExpressions& code, const VectorAccess& load, const std::string& holder);
/// Writes a struct `type` that holds the loads as `v0`, `v1` and so on, and a function `name` that fills one.
void write_fetch(KernelWriter& writer, std::string_view type, std::string_view name,
                 std::string_view parameters, const std::vector<VectorAccess>& loads);
/// Makes later uses of these loads read the variable `holder`.
void bind_load(codegen::CudaExpressions& code, const VectorAccess& load, const std::string& holder);

/// Where `exprs` subtract a zero point from one of the loaded bytes, uses a bit trick that is faster than an
/// integer-to-float conversion.
void bind_quantized_values(codegen::CudaExpressions& code, const VectorAccess& load,
                           const std::string& holder, const std::vector<ir::Expr>& exprs);

/// If `byte` is a rounded float32, returns the value before rounding.
std::optional<ir::Expr> rounded_from(const ir::Expr& byte);

/// Writes flattened stores.
void write_stores(codegen::CudaExpressions& code, const std::vector<ir::Store>& stores,
                  const plan::Signature& signature);

/// Returns the C++ expression that packs `members`, 4 to 16 bytes in all, into one vector.
std::string packed(codegen::CudaExpressions& code, DataType type, const std::vector<ir::Expr>& members);

}  // namespace nnpass::kernels::cuda
