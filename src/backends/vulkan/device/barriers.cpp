#include "backends/vulkan/device/barriers.h"

#include <algorithm>

namespace nnpass::backends::vulkan {
namespace {

bool conflict(const plan::BufferUse& a, const plan::BufferUse& b) {
  return (a.written || b.written) && a.memory == b.memory && a.port == b.port &&
         a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

}  // namespace

std::vector<bool> place_barriers(const std::vector<plan::Step>& steps) {
  std::vector<bool> barriers;
  std::vector<plan::BufferUse> since_barrier;
  for (const plan::Step& step : steps) {
    barriers.push_back(std::ranges::find_first_of(step.buffers, since_barrier, conflict) !=
                       step.buffers.end());
    if (barriers.back()) since_barrier.clear();
    since_barrier.insert(since_barrier.end(), step.buffers.begin(), step.buffers.end());
  }
  return barriers;
}

}  // namespace nnpass::backends::vulkan
