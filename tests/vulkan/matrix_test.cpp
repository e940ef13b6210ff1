// The paths of shared.matrix_product that its usual choices for small shapes do not reach.
#include <gmock/gmock.h>

#include "base/system.h"
#include "harness/model_builder.h"
#include "vulkan/support.h"

namespace nnpass::vulkan_test {
namespace {

using harness::Ints;

class MatrixProduct : public OnVulkan {
 protected:
  void SetUp() override {
    OnVulkan::SetUp();
    if (vulkan == nullptr || vulkan->device->target().matrix_tile.rows != 0) return;
    ASSERT_TRUE(!is_ci() || environment_variable("NNPASS_VULKAN_WITHOUT")) << "CI needs cooperative matrices";
    GTEST_SKIP() << "the device has no cooperative matrices";
  }

  void expect_right(const std::string& result, const std::string& options) {
    harness::Setup setup;
    setup.options.set_all(options);
    const harness::Outcome outcome = harness::run(*vulkan, m.finish({result}), setup);
    EXPECT_TRUE(outcome.matches);
    EXPECT_THAT(outcome.kernels, testing::Contains("shared.matrix_product"));
    EXPECT_THAT(outcome.kernels, testing::Not(testing::Contains("shared.tiled_product")));
  }

  harness::ModelBuilder m{DataType::f16};
};

TEST_F(MatrixProduct, DirectWithRaggedEdgesAndChannels) {
  expect_right(
      m.relu(m.same_conv(m.input({2, 19, 19, 21}), 19, 37)),
      "knob=direct=1; knob=row_tiles=2; knob=subgroups_down=8; knob=column_tiles=2; knob=depth_pieces=1");
}

TEST_F(MatrixProduct, DirectDilatedAndLopsidedInPieces) {
  const harness::Attributes attributes = {{"dilations", Ints{3, 2}}, {"pads", Ints{0, 3, 2, 1}}};
  expect_right(m.conv(m.input({1, 40, 9, 18}), {24, 40, 2, 3}, attributes),
               "knob=direct=1; knob=depth_pieces=2; knob=column_tiles=1; knob=subgroups_across=2; "
               "layout=x=channels-last");
}

TEST_F(MatrixProduct, DirectFromJoinedSourcesOverARange) {
  const std::string x = m.input({1, 8, -1, -1});
  expect_right(m.same_conv(m.concat({m.upsample(x), m.upsample(m.relu(x))}), 16, 8),
               "knob=direct=1; shape=1x8x1..5x2..11");
}

TEST_F(MatrixProduct, BothOperandsLieAcrossTheirLines) {
  const std::string left = m.transpose(m.input({40, 48}), {1, 0});
  expect_right(m.op("MatMul", {left, m.input({40, 72})}),
               "knob=subgroups_across=2; knob=column_tiles=2; knob=row_tiles=2");
}

TEST_F(MatrixProduct, DepthOfAnySizeInPieces) {
  const std::string x = m.input({2, 12, -1});
  expect_right(m.op("MatMul", {x, m.transpose(x, {0, 2, 1})}),
               "shape=2x12x1..150; knob=depth_pieces=4; knob=depth=16");
}

}  // namespace
}  // namespace nnpass::vulkan_test
