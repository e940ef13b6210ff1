#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

namespace nnpass::d3d12_test {

/// Without an HLSL compiler its tests are skipped, and in CI they fail.
class WithCompiler : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("NNPASS_HLSL_COMPILER") != nullptr) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "CI needs an HLSL compiler";
    GTEST_SKIP() << "NNPASS_HLSL_COMPILER is not set";
  }
};

}  // namespace nnpass::d3d12_test
