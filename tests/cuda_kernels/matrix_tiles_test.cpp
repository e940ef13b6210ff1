// The portable kernels that use tensor cores, pinned, against the interpreter on seeded random shapes.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "cuda/simulator/simulator.h"
#include "devices/common/trials.h"
#include "harness/model_builder.h"
#include "harness/quantized_models.h"

namespace nnpass::test {
namespace {

struct TileTrial {
  explicit TileTrial(int seed) : rng(seed) {}

  Rng rng;
  harness::ModelBuilder m{DataType::f16};
  harness::Setup setup;
  int least_shared_bytes = 0;
};

void check_on_tensor_cores(const std::string& kernel,
                           const std::function<ops::Model(TileTrial&)>& make_model) {
  std::vector<harness::TestDevice> devices = harness::devices();
  // Wherever the simulator is wanted, it also stands for a Turing card.
  if (harness::find_device("sim:sm_80") != nullptr) devices.push_back(simulator::test_device("sm_75"));
  std::erase_if(devices, [](const auto& each) { return each.device->target().compute_capability < 75; });
  if (devices.empty()) GTEST_SKIP() << "no CUDA device or simulator has matrix tiles";
  for (const harness::TestDevice& device : devices) {
    for (int seed = 0; seed < harness::seeds_wanted().value_or(3); ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", device.name, seed));
      TileTrial trial(seed + device.device->target().compute_capability * 1000);
      trial.setup.options.set("pin", kernel);
      const ops::Model model = make_model(trial);
      const harness::Outcome outcome = harness::run(device, model, trial.setup);
      ASSERT_TRUE(outcome.matches);
      EXPECT_TRUE(std::ranges::any_of(outcome.program.steps, [&](const plan::Step& step) {
        const auto& dispatch = std::get<plan::Dispatch>(step.launch);
        return step.kernel == kernel &&
               dispatch.code.source.find("fragments::multiply") != std::string::npos &&
               dispatch.dynamic_shared_bytes >= trial.least_shared_bytes;
      })) << testing::PrintToString(outcome.kernels);
    }
  }
}

/// A 1x1 convolution to `wide` channels, and a depthwise one.
std::string expanded_and_filtered(TileTrial& t, int64_t wide) {
  const int64_t inputs = t.rng.among({5, 24, 40});
  const std::string x = t.m.input({t.rng.between(1, 2), inputs, t.rng.between(6, 17), t.rng.between(6, 17)});
  const int64_t stride = t.rng.between(1, 2);
  return t.m.relu(t.m.conv(
      t.m.relu(t.m.conv(x, {wide, inputs, 1, 1})), {wide, 1, 3, 3},
      {{"group", wide}, {"pads", harness::Ints{1, 1, 1, 1}}, {"strides", harness::Ints{stride, stride}}}));
}

TEST(MatrixTiles, Convolution) {
  check_on_tensor_cores("shared.matrix_product", [](TileTrial& t) {
    const int64_t inputs = t.rng.among({3, 19, 64});
    const std::string x =
        t.m.input({t.rng.between(1, 2), inputs, t.rng.between(5, 19), t.rng.between(5, 21)});
    t.setup.options.set("knob", fmt::format("direct={}", t.rng.between(0, 1)));
    t.setup.options.set("knob", fmt::format("store_from_registers={}", t.rng.between(0, 1)));
    return t.m.finish({t.m.relu(t.m.same_conv(x, inputs, t.rng.among({8, 37, 64})))});
  });
}

TEST(MatrixTiles, ProductByRowsAndByColumns) {
  check_on_tensor_cores("shared.matrix_product", [](TileTrial& t) {
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return t.rng.one_in(2) ? t.m.input({rows, columns}) : t.m.transpose(t.m.input({columns, rows}), {1, 0});
    };
    const int64_t k = t.rng.among({24, 40, 200});
    const std::string left = matrix(t.rng.among({21, 48, 136}), k);
    return t.m.finish({t.m.op("MatMul", {left, matrix(k, t.rng.among({24, 72, 100}))})});
  });
}

TEST(MatrixTiles, ProductWithOver48KiBOfSharedMemory) {
  check_on_tensor_cores("shared.matrix_product", [](TileTrial& t) {
    t.least_shared_bytes = 48 * 1024 + 1;
    t.setup.options.set_all(
        "knob=row_tiles=1; knob=subgroups_down=4; knob=column_tiles=1; knob=subgroups_across=2; "
        "knob=subgroups_deep=1; knob=depth=256; knob=depth_pieces=1");
    return t.m.finish({t.m.op("MatMul", {t.m.input({t.rng.between(64, 70), 512}), t.m.weights({512, 32})})});
  });
}

TEST(MatrixTiles, Int8GivesTheSameBits) {
  for (const bool is_layer : {true, false}) {
    check_on_tensor_cores("shared.matrix_product", [&](TileTrial& t) {
      t.setup.tolerance = 0;
      return is_layer ? harness::quantized_layer(t.rng) : harness::quantized_product(t.rng);
    });
  }
}

TEST(MatrixTiles, Attention) {
  check_on_tensor_cores("shared.attention", [](TileTrial& t) {
    const int64_t keys = t.rng.among({7, 64, 130});
    const int64_t features = t.rng.among({5, 40, 64});
    const std::vector<std::string> inputs = {t.m.input({1, 2, t.rng.among({5, 37, 70}), features}),
                                             t.m.input({1, 2, keys, features}),
                                             t.m.input({1, 2, keys, t.rng.among({7, 24, 64})})};
    t.setup.options.set_all(
        fmt::format("knob=row_tiles={}; knob=keys={}", t.rng.between(1, 2), t.rng.among({32, 64})));
    return t.m.finish({t.m.op("Attention", inputs, {{"is_causal", t.rng.between(0, 1)}})});
  });
}

// Vulkan runs this trial when it opens a device.
TEST(MatrixTiles, LieAsTheTrialOfTheirLayoutExpects) {
  for (const harness::TestDevice& device : harness::devices()) {
    const Target& target = device.device->target();
    if (target.has_mma_layout) {
      EXPECT_NO_THROW(devices::try_mma_layout(*device.device, target, DataType::f16));
    }
    if (target.has_bfloat16_matrices) {
      EXPECT_NO_THROW(devices::try_mma_layout(*device.device, target, DataType::bf16));
    }
  }
}

TEST(MatrixTiles, ExpandDepthwise) {
  check_on_tensor_cores("shared.expand_depthwise", [](TileTrial& t) {
    return t.m.finish({expanded_and_filtered(t, t.rng.among({12, 16, 40}))});
  });
}

TEST(MatrixTiles, Bottleneck) {
  check_on_tensor_cores("shared.bottleneck", [](TileTrial& t) {
    const int64_t wide = t.rng.among({48, 84, 176});
    const std::string x = expanded_and_filtered(t, wide);
    return t.m.finish({t.m.conv(x, {t.rng.among({3, 16, 35}), wide, 1, 1})});
  });
}

}  // namespace
}  // namespace nnpass::test
