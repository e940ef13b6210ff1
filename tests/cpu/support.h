#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

#include "backends/cpu/kernels/simd/isa.h"
#include "harness/harness.h"

namespace nnpass::cpu {

/// The same numbers with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int64_t n) { return between(1, n) == 1; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

harness::TestDevice test_device(Isa isa, int threads);

ir::ValueId add_random_constant(ir::Graph& graph, DataType type, const ir::Shape& shape, double scale = 1);

/// Checks the graph on each instruction set that this processor has, that `kernel` computes a part of it, and
/// that three threads give the same bits as one.
testing::AssertionResult is_right_with(const std::string& kernel, const ir::Graph& graph,
                                       const harness::Setup& setup = {});

}  // namespace nnpass::cpu
