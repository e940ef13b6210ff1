#include "cuda/simulator/fiber.h"

#include <algorithm>

namespace nnpass::simulator {

Fiber::Fiber() : stack_(new std::byte[kStackBytes]) {}

#ifdef __x86_64__

// swapcontext makes a system call each time, and a kernel switches at every matrix instruction.
extern "C" void nnpass_switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl nnpass_switch_stack
  .hidden nnpass_switch_stack
nnpass_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

void Fiber::restart(void (*body)()) {
  // Six registers, where to go, and the null return address that ends a backtrace.
  void** frame = reinterpret_cast<void**>(stack_.get() + kStackBytes) - 8;
  std::fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(body);
  own_ = frame;
}

void Fiber::resume() { nnpass_switch_stack(&caller_, own_); }
void Fiber::suspend() { nnpass_switch_stack(&own_, caller_); }

#else

void Fiber::restart(void (*body)()) {
  getcontext(&own_);
  own_.uc_stack.ss_sp = stack_.get();
  own_.uc_stack.ss_size = kStackBytes;
  makecontext(&own_, body, 0);
}

void Fiber::resume() { swapcontext(&caller_, &own_); }
void Fiber::suspend() { swapcontext(&own_, &caller_); }

#endif

}  // namespace nnpass::simulator
