// Products of bytes against the interpreter, bit for bit, on seeded random shapes.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "devices/vulkan/through_dxc.h"
#include "harness/quantized_models.h"
#include "vulkan/support.h"

namespace nnpass::vulkan_test {
namespace {

/// SPIR-V's numbers.
constexpr uint32_t kInt8Capability = 39;
constexpr uint32_t kDotProductCapability = 6019;

class Bytes : public OnVulkan {
 protected:
  /// Each model must have a kernel that declares `capability`.
  void expect_same_bits(uint32_t capability, const std::function<std::string(test::Rng&)>& options) {
    const std::array<uint32_t, 2> declaration = {0x00020011, capability};
    const std::string_view pattern(reinterpret_cast<const char*>(declaration.data()), sizeof declaration);
    const auto multiplies_bytes = [&](const plan::Step& step) {
      const auto module = devices::vulkan::spirv_of(std::get<plan::Dispatch>(step.launch).code);
      return std::string_view(module.as<char>().data(), module.size()).find(pattern) != std::string::npos;
    };
    for (int seed = 0; seed < harness::seeds_wanted().value_or(8); ++seed) {
      test::Rng rng(seed);
      harness::Setup setup = {.tolerance = 0};
      if (rng.one_in(3)) setup.options.set_all("knob=depth_pieces=2");
      setup.options.set_all(options(rng));
      const ops::Model model =
          seed % 2 == 0 ? harness::quantized_layer(rng) : harness::quantized_product(rng);
      const harness::Outcome outcome = harness::run(*vulkan, model, setup);
      ASSERT_TRUE(outcome.matches) << "seed " << seed;
      EXPECT_TRUE(std::ranges::any_of(outcome.program.steps, multiplies_bytes)) << "seed " << seed;
    }
  }
};

TEST_F(Bytes, InMatrices) {
  if (vulkan->device->target().byte_tile.rows == 0) {
    ASSERT_TRUE(may_lack_features()) << "CI needs matrices of bytes";
    GTEST_SKIP() << "the device has no cooperative matrices of bytes";
  }
  expect_same_bits(kInt8Capability, [](test::Rng& rng) {
    return rng.one_in(2) ? "knob=column_tiles=2; knob=row_tiles=2" : "";
  });
}

TEST_F(Bytes, InDotProducts) {
  if (!vulkan->device->target().has_byte_dot_product) {
    ASSERT_TRUE(may_lack_features()) << "CI needs dot products of bytes";
    GTEST_SKIP() << "the device has no dot products of bytes";
  }
  expect_same_bits(kDotProductCapability, [](test::Rng& rng) {
    return fmt::format("pin=shared.tiled_product; {}", rng.one_in(2) ? "knob=columns=32; knob=rows=32" : "");
  });
}

}  // namespace
}  // namespace nnpass::vulkan_test
