#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "base/system.h"

namespace nnpass::d3d12_test {

/// Sets an environment variable for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name), before_(environment_variable(name)) {
    setenv(name, value.c_str(), 1);
  }
  ~Variable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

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
