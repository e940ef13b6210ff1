// What a kernel's configuration says about 4-bit weights.
#pragma once

#include <span>

#include "kernels/cuda/kernel_writer.h"
#include "match/four_bit.h"

namespace nnpass::kernels::cuda {

/// The 4-bit weights of a column in one 16-byte load. They must share a scale.
inline constexpr int kWeightsInChunk = 32;

/// Writes `const uint4* name(a, matrix)`.
void write_matrices(KernelWriter& writer, std::string_view name, const std::vector<ir::ValueId>& values);

/// Writes `weights`, `scales` and `zeros` in that way, and the sizes, which all the matrices share.
void write_four_bit(KernelWriter& writer, DataType type, std::span<const match::FourBitWeights> matrices);

}  // namespace nnpass::kernels::cuda
