// The tensor-core kernels on bytes against the interpreter, bit for bit, on seeded random shapes.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "cuda_kernels/random_convolution.h"
#include "harness/harness.h"
#include "harness/model_builder.h"

namespace nnpass::test {
namespace {

ops::Model quantized_layer(Dice& dice, bool for_rows) {
  harness::ModelBuilder m;
  const int64_t inputs = dice.among({16, 40, 64, 160});
  const int64_t outputs = dice.among({20, 64, 128});
  const int64_t taps = for_rows || !dice.one_in(3) ? 3 : 1;
  const int64_t stride = for_rows ? 1 : dice.between(1, 2);
  const harness::Ints picture = {dice.between(1, 2), inputs, dice.between(5, 9),
                                 dice.between(5, for_rows ? 70 : 14)};
  const harness::Attributes window = {{"pads", harness::Ints(4, taps / 2)},
                                      {"strides", harness::Ints(2, stride)}};
  const harness::Ints filter = {outputs, inputs, taps, taps};
  const auto any_type = [&] { return dice.one_in(2) ? DataType::i8 : DataType::u8; };
  // They are even, since an odd one may turn a tie the other way.
  const auto any_zero = [&](DataType type) {
    return static_cast<int>(dice.among({0, 34, 128})) - (type == DataType::i8 ? 128 : 0);
  };
  const auto quantized = [&](const std::string& x) {
    const DataType type = any_type();
    return m.quantized(x, 0x1p-7, type, any_zero(type));
  };

  if (dice.one_in(4)) {
    const DataType type = any_type();
    const std::string zero = m.zero_point(type, any_zero(type) + 1);
    const std::string bytes = m.op("QuantizeLinear", {m.input(picture), m.scalar(0x1p-7), zero});
    return m.finish({m.op("ConvInteger", {bytes, m.levels(DataType::i8, filter, -128, 127), zero}, window)});
  }
  std::string y = quantized(m.quantized_conv(quantized(m.input(picture)), filter, window));
  if (dice.one_in(2)) {
    const std::string other =
        m.input({picture[0], outputs, (picture[2] - 1) / stride + 1, (picture[3] - 1) / stride + 1});
    y = quantized(m.op("Add", {y, m.max_pool(quantized(m.upsample(other)))}));
  }
  // With that after it, the layer stores bytes.
  return m.finish({m.quantized_conv(y, {8, outputs, 1, 1})});
}

void check_on_bytes(const std::string& kernel) {
  const char* setting = std::getenv("NNPASS_TEST_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  const bool for_rows = kernel.find("rows") != std::string::npos;
  const int64_t capability = kernel.ends_with("wgmma") ? 90 : 80;
  bool has_run = false;
  for (const harness::TestDevice& device : harness::devices()) {
    const int64_t own = device.device->target().compute_capability;
    if (capability == 90 || device.name.starts_with("sim") ? own != capability : own < capability) continue;
    for (int seed = 0; seed < (setting != nullptr ? std::stoi(setting) : 2); ++seed) {
      Dice dice(seed * 4 + static_cast<int>(kernel.size()));
      const std::string knobs = for_rows         ? "knob=small_pictures=1"
                                : dice.one_in(2) ? "knob=small_products=1;knob=tile_columns=64"
                                                 : "knob=small_products=1";
      harness::Setup setup = {.tolerance = 0};
      setup.options.set_all(fmt::format("pin={};{}", kernel, knobs));
      const harness::Outcome outcome = harness::run(device, quantized_layer(dice, for_rows), setup);
      ASSERT_TRUE(outcome.matches) << device.name << ", seed " << seed;
      const auto multiplies_bytes = [&](const plan::Step& step) {
        const std::string& source = std::get<plan::Dispatch>(step.launch).code.source;
        return step.kernel == kernel && source.find("int* sum") != std::string::npos;
      };
      EXPECT_TRUE(std::ranges::any_of(outcome.program.steps, multiplies_bytes)) << "seed " << seed;
      has_run = true;
    }
  }
  if (!has_run) GTEST_SKIP() << "no device or simulator that " << kernel << " serves";
}

TEST(RandomShapes, BytesInGemmWithMma) { check_on_bytes("cuda.conv_gemm_mma"); }
TEST(RandomShapes, BytesInGemmWithWgmma) { check_on_bytes("cuda.conv_gemm_wgmma"); }
TEST(RandomShapes, BytesInRowsWithMma) { check_on_bytes("cuda.conv_rows_mma"); }
TEST(RandomShapes, BytesInRowsWithWgmma) { check_on_bytes("cuda.conv_rows_wgmma"); }

}  // namespace
}  // namespace nnpass::test
