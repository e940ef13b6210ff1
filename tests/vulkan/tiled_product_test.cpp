// The float16 arithmetic of shared.tiled_product, which devices without matrices get.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/half.h"
#include "harness/model_builder.h"
#include "vulkan/support.h"

namespace nnpass::vulkan_test {
namespace {

class TiledProduct : public OnVulkan {
 protected:
  void SetUp() override {
    OnVulkan::SetUp();
    if (vulkan == nullptr || vulkan->device->target().has_float16_arithmetic) return;
    ASSERT_TRUE(may_lack_features() || vulkan->name == "d3d12") << "CI needs float16 arithmetic";
    GTEST_SKIP() << "the device has no float16 arithmetic";
  }

  /// `arithmetic` is 1 for dot products and 2 for short sums.
  std::vector<float> run(const ops::Model& model, int arithmetic, const std::string& options = "") {
    setup.options.set_all(
        fmt::format("pin=shared.tiled_product; knob=arithmetic={}; {}", arithmetic, options));
    const harness::Outcome outcome = harness::run(*vulkan, model, setup);
    EXPECT_TRUE(outcome.matches);
    EXPECT_THAT(outcome.kernels, testing::Contains("shared.tiled_product"));
    std::vector<float> values;
    for (const nnpass::Bytes& output : outcome.outputs)
      std::ranges::transform(output.as<uint16_t>(), std::back_inserter(values), f16_to_float);
    return values;
  }

  /// The first output of a product whose inputs are all `input`, and whose weights are `weight(k)`.
  float sum_of(float input, int64_t depth, const std::function<float(int64_t)>& weight, double factor = 1) {
    std::vector<uint16_t> weights;
    for (int64_t i = 0; i < depth * 8; ++i) weights.push_back(float_to_f16(weight(i / 8)));
    harness::ModelBuilder product(DataType::f16);
    const std::string x = product.input({16, depth});
    ops::Model model =
        product.finish({product.op("Gemm", {x, "w"}, {{"alpha", static_cast<float>(factor)}})});
    model.constants["w"] = {DataType::f16, {depth, 8}, nnpass::Bytes::of<uint16_t>(weights)};
    setup.inputs[x] = nnpass::Bytes::of<uint16_t>(std::vector(16 * depth, float_to_f16(input)));
    return run(model, 2).at(0);
  }

  harness::ModelBuilder m{DataType::f16};
  harness::Setup setup;
};

TEST_F(TiledProduct, ShortSumsRoundMoreThanDotProductsDo) {
  const ops::Model model = m.finish({m.relu(m.same_conv(m.input({2, 19, 9, 21}), 19, 21))});
  EXPECT_NE(run(model, 1, "knob=direct=1"), run(model, 2, "knob=direct=1"));
}

TEST_F(TiledProduct, ShortSumsWithSplitKAndFewChannels) {
  const std::string x = m.same_conv(m.input({1, 3, 6, 19}), 3, 40, 5);
  run(m.finish({m.conv(x, {12, 40, 3, 3}, {{"strides", harness::Ints{2, 2}}})}), 2, "knob=depth_pieces=2");
}

TEST_F(TiledProduct, DotProductsTakeWeightsThatAreAnInput) {
  run(m.finish({m.op("MatMul", {m.input({2, 21, 37}), m.input({2, 37, 20})})}), 2);
}

TEST_F(TiledProduct, AShortSumDoesNotOverflow) {
  // The weights are exact in float16, and have all of its bits.
  const auto weight = [](int64_t k) { return k % 2 == 0 ? 2047.0F : 1025.0F / 1024; };
  EXPECT_NEAR(sum_of(60000, 32, weight, 0x1p-20), 60000 * 16 * 2048 * 0x1p-20, 4);
}

TEST_F(TiledProduct, OneLargeWeightCostsTheOthersNoDigits) {
  constexpr float kInput = 1229.0F * 0x1p-17F;
  constexpr float kWeight = 1025.0F / 1024;
  const auto weight = [](int64_t k) { return k == 0 ? 100 : k == 1 ? -100 : kWeight; };
  const float sum = 254 * kInput * kWeight;
  EXPECT_NEAR(sum_of(kInput, 256, weight), sum, 2e-3 * sum);
}

TEST_F(TiledProduct, ACountIsExact) {
  // In float16, 2047 + 2047 + 2047 is rounded.
  EXPECT_EQ(sum_of(2047, 32, [](int64_t k) { return k < 8 ? 1.0F : k < 15 ? -1.0F : 0.0F; }), 2047);
}

}  // namespace
}  // namespace nnpass::vulkan_test
