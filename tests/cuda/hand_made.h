// Programs put together by hand, for tests of devices rather than of the planner.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/program.h"
#include "runtime/device.h"

namespace nnpass::cuda_test {

/// A step whose kernel has this body and the parameters `in`, `out` and then `scalars`. Both buffers are
/// arrays of 32-bit words: input 0 and output 0.
plan::Step step_of(const std::string& body, int threads, const std::string& scalars = "");

plan::Dispatch& dispatch_in(plan::Step& step);

std::shared_ptr<const plan::Program> program_of(const Target& target, std::vector<plan::Step> steps);

/// An array of words on a device.
class Words {
 public:
  Words(runtime::Device& device, const std::vector<uint32_t>& content);

  runtime::Region region() const { return memory_->region(); }
  std::vector<uint32_t> read() const;

 private:
  runtime::Device& device_;
  std::unique_ptr<runtime::Allocation> memory_;
};

/// Runs the step once, on an output that starts as zeros.
std::vector<uint32_t> run_step(runtime::Device& device, const plan::Step& step,
                               const std::vector<uint32_t>& input, size_t output_words);

/// first, first + 1, ...
std::vector<uint32_t> counting(size_t count, uint32_t first = 0);

/// The machine's first GPU, or null and the reason why there is none.
struct Gpu {
  std::shared_ptr<runtime::Device> device;
  std::string absence;
};
const Gpu& gpu();

/// Why kernels cannot be compiled here, or nothing if they can. In CI, which must have NVRTC, it throws.
std::optional<std::string> absence_of_nvrtc();

}  // namespace nnpass::cuda_test

#define NNPASS_SKIP_WITHOUT_NVRTC() \
  if (const auto absence = ::nnpass::cuda_test::absence_of_nvrtc()) GTEST_SKIP() << *absence
