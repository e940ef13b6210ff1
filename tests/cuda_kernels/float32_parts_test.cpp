// float32 on tensor cores keeps float32's accuracy over its whole range. Expected values are sums in float64.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>

#include "harness/model_builder.h"
#include "harness/rng.h"

namespace nnpass::test {
namespace {

/// y = x * w, with w constant.
struct ProductInParts {
  static constexpr int64_t kRows = 48;
  static constexpr int64_t kDepth = 80;
  static constexpr int64_t kColumns = 24;

  ProductInParts() {
    Rng rng(1);
    for (std::vector<float>* factor : {&x, &w}) {
      for (float& value : *factor) value = static_cast<float>(rng.between(-0xffffff, 0xffffff)) * 0x1p-24F;
    }
  }

  std::span<float> row(int64_t number) { return std::span(x).subspan(number * kDepth, kDepth); }
  float& weight(int64_t k, int64_t column) { return w[k * kColumns + column]; }

  /// Calls `check` with the outcome of each kernel that can split, on each device.
  void run(const std::function<void(const std::string&, const harness::Outcome&)>& check) const {
    ir::Graph graph;
    const ir::Operand a = graph.operand(graph.add_input("x", DataType::f32, {kRows, kDepth}));
    const ir::Operand b =
        graph.operand(graph.add_constant(DataType::f32, {kDepth, kColumns}, Bytes::of<float>(w)));
    graph.outputs = {{"y", graph.add_node(DataType::f32, {kRows, kColumns}, ir::MatMul{a, b})}};
    bool has_run = false;
    for (const harness::TestDevice& device : harness::devices()) {
      if (!device.device->target().has_bfloat16_matrices || device.name == "sim:sm_80") continue;
      for (const plan::Kernel& kernel : device.kernels) {
        const bool needs_hopper = kernel.name == "cuda.conv_gemm_wgmma";
        if (kernel.name != "shared.matrix_product" && kernel.name != "cuda.conv_gemm_mma" && !needs_hopper)
          continue;
        if (needs_hopper && device.device->target().architecture != "sm_90a") continue;
        SCOPED_TRACE(fmt::format("{} on {}", kernel.name, device.name));
        harness::Setup setup = {.inputs = {{"x", Bytes::of<float>(x)}}};
        setup.options.set_all("profile=h200; pin=" + kernel.name);
        const harness::Outcome outcome = harness::run(device, graph, setup);
        ASSERT_TRUE(outcome.matches);
        check(kernel.name, outcome);
        has_run = true;
      }
    }
    if (!has_run) GTEST_SKIP() << "no device or simulator has bfloat16 matrices";
  }

  /// Each output is within `error` of the sum of its terms' sizes, or is the same infinity or NaN.
  void expect_near(const Bytes& y, double error, double least_error = 0) const {
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      double sum = 0;
      double sizes = 0;
      for (int64_t k = 0; k < kDepth; ++k) {
        const double term = double{x[i / kColumns * kDepth + k]} * w[k * kColumns + i % kColumns];
        sum += term;
        sizes += std::abs(term);
      }
      const double tolerance = std::isfinite(sum) ? error * sizes + least_error : 0;
      ASSERT_THAT(double{y.as<float>()[i]}, testing::NanSensitiveDoubleNear(sum, tolerance))
          << "row " << i / kColumns << ", column " << i % kColumns;
    }
  }

  std::vector<float> x = std::vector<float>(kRows * kDepth);
  std::vector<float> w = std::vector<float>(kDepth * kColumns);
};

TEST(Float32InParts, HoldsOverTheWholeRange) {
  ProductInParts p;
  for (int row = 0; row < 30; ++row) {
    for (float& value : p.row(row)) value = std::ldexp(value, row < 20 ? 120 - 12 * row : -86 - row);
  }
  // Large inputs that most outputs weigh little or not at all.
  for (int64_t column = 1; column < p.kColumns; ++column) p.weight(3, column) *= column % 2 == 0 ? 0 : 1e-20F;
  p.row(30)[3] = 1e20F;
  p.row(31)[3] = FLT_MAX;
  p.row(32)[3] = INFINITY;
  p.row(33)[70] = -INFINITY;
  p.row(34)[0] = NAN;
  p.row(35)[5] = 1e-40F;
  p.run([&](const std::string& kernel, const harness::Outcome& outcome) {
    EXPECT_THAT(outcome.kernels, testing::Contains(kernel));
    // Vulkan may flush each subnormal term to zero.
    const bool keeps_subnormals = outcome.program.target.compute_capability != 0;
    p.expect_near(outcome.outputs[0], 2 * FLT_EPSILON,
                  p.kDepth * double{keeps_subnormals ? FLT_TRUE_MIN : FLT_MIN});
  });
}

TEST(Float32InParts, WholeNumbersAreExact) {
  ProductInParts p;
  for (float& value : p.x) value = std::round(value * 400);
  for (float& value : p.w) value = std::round(value * 400);
  // Products that need all 24 bits.
  for (const int row : {0, 1}) std::ranges::fill(p.row(row), 0);
  for (int64_t column = 0; column < p.kColumns; ++column) p.weight(0, column) = column % 2 == 0 ? 1 : -1;
  p.row(0)[0] = 0xffffff;
  p.row(1)[1] = 0x9fff;
  p.run([&](const std::string&, const harness::Outcome& outcome) { p.expect_near(outcome.outputs[0], 0); });
}

TEST(Float32InParts, WeightsThatDoNotSplitGoToAnotherKernel) {
  for (const float weight : {3e-38F, INFINITY}) {
    ProductInParts p;
    p.weight(7, 2) = weight;
    p.row(0)[7] = 1e38F;
    p.run([&](const std::string& kernel, const harness::Outcome& outcome) {
      EXPECT_THAT(outcome.kernels, testing::Not(testing::Contains(kernel)));
      p.expect_near(outcome.outputs[0], 4 * FLT_EPSILON);
    });
  }
}

/// The interpreter sums in float64.
TEST(Float32InParts, AttentionHoldsOverTheWholeRange) {
  constexpr int64_t kKeys = 50;
  constexpr int64_t kFeatures = 24;
  harness::ModelBuilder m(DataType::f32);
  const std::vector<std::string> inputs = {m.input({1, 1, 21, kFeatures}), m.input({1, 1, kKeys, kFeatures}),
                                           m.input({1, 1, kKeys, kFeatures})};
  const ops::Model model = m.finish({m.op("Attention", inputs)});
  bool has_run = false;
  for (const harness::TestDevice& device : harness::devices()) {
    if (!device.device->target().has_bfloat16_matrices || device.name == "sim:sm_80") continue;
    for (const int exponent : {0, 100, -100}) {
      SCOPED_TRACE(fmt::format("{}, 2^{}", device.name, exponent));
      harness::Setup setup = {.tolerance = 1e-6};
      setup.options.set_all("profile=h200; pin=shared.attention; knob=in_registers=1; knob=queries=32");
      Rng rng(2);
      for (const int input : {0, 1, 2}) {
        std::vector<float> values((input == 0 ? 21 : kKeys) * kFeatures);
        for (float& value : values) {
          value = std::ldexp(static_cast<float>(rng.between(-0xffffff, 0xffffff)),
                             (input == 1 ? -exponent : exponent) - 24);
        }
        setup.inputs[inputs[input]] = Bytes::of<float>(values);
      }
      const harness::Outcome outcome = harness::run(device, model, setup);
      ASSERT_TRUE(outcome.matches);
      if (device.device->target().compute_capability != 0) {
        EXPECT_THAT(std::get<plan::Dispatch>(outcome.program.steps.at(0).launch).code.source,
                    testing::HasSubstr("fragments::multiply"));
      }
      has_run = true;
    }
  }
  if (!has_run) GTEST_SKIP() << "no device or simulator has bfloat16 matrices";
}

}  // namespace
}  // namespace nnpass::test
