#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace nnpass::simulator {

/// The threads that can run. It always gives the lowest, or always the highest, so that some threads get as
/// far ahead of the others as the kernel's barriers let them.
class RunQueue {
 public:
  RunQueue(int threads, bool highest_first)
      : words_((threads + 63) / 64), last_(threads - 1), highest_first_(highest_first) {}

  void push(int thread) {
    const auto place = static_cast<size_t>(mirrored(thread));
    words_[place / 64] |= uint64_t{1} << place % 64;
    first_word_ = std::min(first_word_, place / 64);
  }

  /// -1 if there is none.
  int pop() {
    while (first_word_ < words_.size() && words_[first_word_] == 0) ++first_word_;
    if (first_word_ == words_.size()) return -1;
    uint64_t& word = words_[first_word_];
    const int place = static_cast<int>(first_word_) * 64 + std::countr_zero(word);
    word &= word - 1;
    return mirrored(place);
  }

 private:
  int mirrored(int number) const { return highest_first_ ? last_ - number : number; }

  std::vector<uint64_t> words_;
  size_t first_word_ = 0;
  int last_;
  bool highest_first_;
};

}  // namespace nnpass::simulator
