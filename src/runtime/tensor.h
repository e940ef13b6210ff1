#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/data_type.h"
#include "plan/program.h"
#include "runtime/device.h"

namespace nnpass::runtime {

/// How a tensor lies in memory.
struct TensorDescription {
  DataType type = DataType::f32;
  std::vector<int64_t> sizes;
  /// In elements. Empty for row-major.
  std::vector<int64_t> strides;

  /// `strides`, or the row-major ones if it is empty.
  std::vector<int64_t> full_strides() const;
  int64_t stride(size_t axis) const;
  /// From the first element to the end of the last. Stops at the end of int64.
  int64_t bytes() const;
  bool operator==(const TensorDescription&) const = default;
};

/// A tensor in memory that someone else owns.
struct Tensor {
  TensorDescription description;
  Region memory;

  bool operator==(const Tensor&) const = default;
};

/// What a port takes at the given named sizes. Row-major, if it takes any strides.
TensorDescription describe(const plan::Port& port, std::span<const int64_t> named_sizes);
/// The same, in the vectors that `description` has already.
void describe(const plan::Port& port, std::span<const int64_t> named_sizes, TensorDescription& description);

/// Refuses memory that is too small, or not aligned: to an element on the CPU, and to 16 bytes on a GPU.
void check_memory(const Region& memory, int64_t bytes_needed, DataType element, const Target& target);

}  // namespace nnpass::runtime
