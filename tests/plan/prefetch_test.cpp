#include "plan/prefetch.h"

#include <gtest/gtest.h>

namespace nnpass::plan {
namespace {

constexpr int64_t kMatrixBytes = int64_t{4} << 20;

/// A product, a norm with a small scale, and another product.
Program linked_products(int64_t persistent_bytes) {
  Program program = {.persistent_bytes = persistent_bytes};
  for (const int64_t bytes : {kMatrixBytes, int64_t{1024}, kMatrixBytes}) {
    Dispatch dispatch;
    if (bytes == kMatrixBytes) dispatch.scalars = {kBytesToPrefetch};
    const BufferUse weights = {Memory::persistent, 0, std::ssize(program.steps) * kMatrixBytes, bytes};
    program.steps.push_back(
        {.buffers = {{Memory::scratch, 0, 0, 2 * kMatrixBytes}, weights}, .launch = dispatch});
  }
  link_prefetches(program);
  return program;
}

bool prefetches(const Step& step, int64_t bytes) {
  return std::get<Dispatch>(step.launch).scalars.back().is(bytes);
}

TEST(Prefetch, AProductFetchesTheNextOnesMatrix) {
  const Program program = linked_products(100 * kMatrixBytes);
  EXPECT_EQ(program.steps[0].buffers.at(2).offset, 2 * kMatrixBytes);
  EXPECT_TRUE(prefetches(program.steps[0], kMatrixBytes));
  EXPECT_EQ(program.steps[1].buffers.size(), 2);
  EXPECT_EQ(program.steps[2].buffers.size(), 3);
  EXPECT_TRUE(prefetches(program.steps[2], 0));
}

TEST(Prefetch, WeightsThatStayInTheCacheAreLeftAlone) {
  EXPECT_TRUE(prefetches(linked_products(3 * kMatrixBytes).steps[0], 0));
}

}  // namespace
}  // namespace nnpass::plan
