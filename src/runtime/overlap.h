// Finds memory that one run would use for two things.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/device.h"
#include "runtime/tensor.h"

namespace nnpass::runtime {

struct Footprint {
  enum class Kind : uint8_t { input, output, scratch, persistent };

  Kind kind = Kind::input;
  std::string_view name;
  int port = 0;

  // Footprints::add fills these in.
  const TensorDescription* tensor = nullptr;  ///< Null for memory that has no gaps.
  Location location;
  int64_t bytes = 0;
};

/// Whether each element of `part` is at its own index in `whole`, if the two start at one address.
bool lies_at_start_of(const TensorDescription& part, const TensorDescription& whole);

/// It allocates nothing once it has held as many.
class Footprints {
 public:
  void clear() { all_.clear(); }
  void reserve(size_t count) { all_.reserve(count); }
  /// The tensor must outlive the next call of `require_apart`.
  void add(const Device& device, Footprint footprint, const Tensor& tensor);
  void add(const Device& device, Footprint footprint, const Region& memory, int64_t bytes);

  /// Throws an Error if two have a byte or a texel in common, and one of them is written. Views that lie in
  /// each other's gaps have none. With a program, what it can do in place is allowed.
  void require_apart(const plan::Program* program = nullptr);

 private:
  std::vector<Footprint> all_;
};

}  // namespace nnpass::runtime
