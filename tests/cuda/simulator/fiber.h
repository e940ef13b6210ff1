#pragma once

#include <cstddef>
#include <memory>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace nnpass::simulator {

/// A stack, and a function that runs on it in turns with its caller.
class Fiber {
 public:
  Fiber();

  /// Forgets what ran on the stack before. `body` must not return.
  void restart(void (*body)());
  /// Runs it until it suspends.
  void resume();
  void suspend();

  bool has_on_stack(const void* pointer) const {
    return static_cast<size_t>(static_cast<const std::byte*>(pointer) - stack_.get()) < kStackBytes;
  }

 private:
  // Not a whole number of pages, so that the tops of the stacks fall in different cache sets.
  static constexpr size_t kStackBytes = 256 * 1024 + 576;

  std::unique_ptr<std::byte[]> stack_;  // Most of its pages are never touched.
#ifdef __x86_64__
  void* own_ = nullptr;
  void* caller_ = nullptr;
#else
  ucontext_t own_ = {};
  ucontext_t caller_ = {};
#endif
};

}  // namespace nnpass::simulator
