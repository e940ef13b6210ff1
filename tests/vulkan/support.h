#pragma once

#include "harness/harness.h"

namespace nnpass::vulkan_test {

/// For tests on the first Vulkan device. Without one they are skipped, and in CI they fail.
class OnVulkan : public testing::Test {
 protected:
  void SetUp() override;

  const harness::TestDevice* vulkan = harness::find_device("vulkan");
};

/// Whether a missing tool or feature is a failure.
bool is_ci();

}  // namespace nnpass::vulkan_test
