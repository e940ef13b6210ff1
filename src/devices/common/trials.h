// Small kernels with known results, for what a device reports but its API does not quite promise. Each is
// written for `target`, whatever the device's own is, and throws an Error that says what went wrong.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/device.h"

namespace nnpass::devices {

/// Stores of 16 bits and dot products of bytes, natively if the target has them.
void try_integers(runtime::Device& device, const Target& target);
/// A subgroup's threads are consecutive, and read one another's values.
void try_subgroups(runtime::Device& device, const Target& target);
/// float32 is rounded to the nearest float16, with ties to even, subnormals and overflow.
void try_rounding(runtime::Device& device, const Target& target);
/// Two subgroups each sum two products of tiles, which lie by rows and by columns, at offsets and with gaps.
void try_matrices(runtime::Device& device, const Target& target, const Target::MatrixTile& tile);
/// Fragments of float16 or bfloat16 that are set word by word, and sums that are read and set one by one, lie
/// as codegen/mma_layout.h says.
void try_mma_layout(runtime::Device& device, const Target& target, DataType type);

/// The message of the Error that `work` throws, if it does.
std::optional<std::string> obstacle_to(const std::function<void()>& work);

}  // namespace nnpass::devices
