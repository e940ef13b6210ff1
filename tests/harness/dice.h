#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace nnpass::test {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  int64_t among(std::initializer_list<int64_t> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }

 private:
  std::mt19937 engine_;
};

}  // namespace nnpass::test
