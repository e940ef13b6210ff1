// shared.pixel_chain and shared.moments against the interpreter, on seeded random shapes, on every GPU API.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "harness/harness.h"
#include "harness/model_builder.h"
#include "harness/rng.h"
#include "target/profile.h"

namespace nnpass::test {
namespace {

using harness::Ints;
using harness::ModelBuilder;

struct ChainTrial {
  /// A software driver takes minutes over a long kernel, so it gets few channels.
  ChainTrial(int seed, bool is_small) : rng(seed), is_small(is_small) {}

  int64_t channels() { return is_small ? rng.between(13, 16) : rng.among({13, 16, 30, 36, 48}); }

  /// The first input.
  std::string picture(int64_t count) {
    batch = rng.between(1, 2);
    height = 2 * rng.between(2, 5);
    width = 2 * rng.between(3, 9);
    return m.input({batch, count, height, width});
  }

  std::string pointwise(const std::string& x, int64_t inputs, int64_t outputs) {
    return m.same_conv(x, inputs, outputs, 1);
  }

  Rng rng;
  bool is_small;
  ModelBuilder m;
  int64_t batch = 1;
  int64_t height = 1;
  int64_t width = 1;
  std::string settings = "precision=f16";
};

using MakeModel = std::vector<std::string> (*)(ChainTrial&);

std::vector<std::string> mlp_of_tokens(ChainTrial& t) {
  int64_t inputs = t.channels();
  t.settings += fmt::format(";shape=1x1..{}x{}", t.rng.between(130, 150), inputs);
  std::string x = t.m.input({1, -1, inputs});
  for (int64_t layer = t.rng.between(2, 3); layer > 0; --layer) {
    const int64_t outputs = t.is_small || layer != 2 ? t.channels() : t.rng.among({64, 100});
    const std::string weights = t.m.weights({inputs, outputs}, std::sqrt(3.0 / static_cast<double>(inputs)));
    x = t.m.op("Add", {t.m.op("MatMul", {x, weights}), t.m.weights({outputs}, 0.1)});
    x = t.m.op(t.rng.among({"Relu", "Gelu", "Tanh", "Sigmoid"}), {x});
    inputs = outputs;
  }
  return {x};
}

/// As in NAFNet. The residual is needed outside the chain too.
std::vector<std::string> norm_and_gate(ChainTrial& t) {
  ModelBuilder& m = t.m;
  const int64_t count = t.is_small ? 9 : t.channels();
  const std::string x = m.op("Neg", {t.picture(count)});
  const std::string normalised =
      m.transpose(m.op("LayerNormalization",
                       {m.transpose(x, {0, 2, 3, 1}), m.weights({count}, 0.5, 1), m.weights({count})}),
                  {0, 3, 1, 2});
  const std::string wide = t.pointwise(normalised, count, 2 * count);
  const std::string gated = m.op("Mul", {m.slice(wide, 1, 0, count), m.slice(wide, 1, count, 2 * count)});
  return {m.op("Add", {t.pointwise(gated, count, count), x}), m.max_pool(x)};
}

std::vector<std::string> sampled_latents(ChainTrial& t) {
  ModelBuilder& m = t.m;
  const std::string places = m.transpose(t.picture(2), {0, 2, 3, 1});
  const int64_t first = t.rng.between(3, 8);
  const int64_t second = t.is_small ? 2 : t.rng.between(3, 8);
  const auto sampled = [&](int64_t count, const char* padding) {
    return m.op("GridSample", {m.weights({t.batch, count, 7, 5}), places}, {{"padding_mode", padding}});
  };
  const std::string latents = m.concat({sampled(first, "zeros"), sampled(second, "border")});
  return {m.relu(t.pointwise(latents, first + second, t.is_small ? 3 : 32))};
}

std::vector<std::string> filter_and_softmax(ChainTrial& t) {
  ModelBuilder& m = t.m;
  const int64_t count = t.is_small ? 3 : t.channels();
  const std::string x = m.conv(t.picture(count), {count, 1, 3, 3}, {{"pads", Ints(4, 1)}, {"group", count}});
  return {m.op("Softmax", {x}, {{"axis", int64_t{1}}})};
}

/// A roll reads the layer's result at other pixels, so it must not join.
std::vector<std::string> layers_and_roll(ChainTrial& t) {
  ModelBuilder& m = t.m;
  const int64_t count = t.channels();
  const std::string x = t.pointwise(m.relu(t.pointwise(t.picture(count), count, 12)), 12, count);
  const int64_t shift = t.rng.between(1, 3);
  return {m.concat({m.slice(x, 2, shift, t.height), m.slice(x, 2, 0, shift)}, 2)};
}

/// Its mean is a hundred times its deviation.
std::vector<std::string> group_norm(ChainTrial& t) {
  ModelBuilder& m = t.m;
  const int64_t groups = t.rng.between(1, 3);
  const int64_t count = groups * t.rng.among({1, 4, 5, 8});
  const int64_t height = t.rng.between(33, 70);
  t.settings = fmt::format("shape=1x{}x{}..{}x64", count, t.rng.one_in(2) ? 1 : height, height);
  const std::string x = m.op("Add", {m.input({1, count, -1, 64}), m.scalar(100)});
  const std::string grouped =
      m.op("InstanceNormalization",
           {m.reshape(x, {1, groups, -1}), m.weights({groups}, 0.5, 1), m.weights({groups})});
  return {m.op("Reshape", {grouped, m.op("Shape", {x})})};
}

/// `most_steps` holds for devices that have matrix tiles.
void check_chain(const std::string& kernel, MakeModel make, size_t most_steps) {
  bool has_run = false;
  for (const harness::TestDevice& device : harness::devices()) {
    if (std::ranges::count(device.kernels, kernel, &plan::Kernel::name) == 0) continue;
    const Target& target = device.device->target();
    const bool is_small = schedule_figure(target, "unroll_hints") == 0;
    for (int seed = 0; seed < harness::seeds_wanted().value_or(1); ++seed) {
      ChainTrial trial(seed + target.compute_capability * 1000, is_small);
      const ops::Model model = trial.m.finish(make(trial));
      harness::Setup setup;
      setup.options.set_all(fmt::format("priority={}=1;{}", kernel, trial.settings));
      const harness::Outcome outcome = harness::run(device, model, setup);
      SCOPED_TRACE(fmt::format("{}, seed {}, {}", device.name, seed, trial.settings));
      ASSERT_TRUE(outcome.matches);
      EXPECT_THAT(outcome.kernels, testing::Contains(kernel));
      if (!is_small && target.matrix_tile.rows != 0) {
        EXPECT_THAT(outcome.kernels, testing::SizeIs(testing::Le(most_steps)));
      }
      has_run = true;
    }
  }
  if (!has_run) GTEST_SKIP() << "no GPU device or simulator";
}

TEST(RandomShapes, ChainOfLayers) { check_chain("shared.pixel_chain", mlp_of_tokens, 1); }
TEST(RandomShapes, ChainWithNormAndGate) { check_chain("shared.pixel_chain", norm_and_gate, 3); }
TEST(RandomShapes, ChainAfterGathers) { check_chain("shared.pixel_chain", sampled_latents, 1); }
TEST(RandomShapes, ChainAfterFilter) { check_chain("shared.pixel_chain", filter_and_softmax, 1); }
TEST(RandomShapes, ChainBeforeRoll) { check_chain("shared.pixel_chain", layers_and_roll, 2); }
TEST(RandomShapes, Moments) { check_chain("shared.moments", group_norm, 4); }

/// Products that read and write channel counts which fill no whole block, and scatter them over pixels.
TEST(RandomShapes, OddChannelsAndShuffles) {
  for (const harness::TestDevice& device : harness::devices()) {
    for (int seed = 0; seed < harness::seeds_wanted().value_or(1); ++seed) {
      ChainTrial t(seed + device.device->target().compute_capability * 1000, false);
      ModelBuilder& m = t.m;
      const int64_t odd = t.rng.among({9, 30, 36});
      const std::string first = m.relu(m.same_conv(t.picture(3), 3, odd));
      const std::string x = m.op("Add", {m.same_conv(first, odd, odd), first});
      const std::string shuffled = m.op("DepthToSpace", {t.pointwise(x, odd, 64)},
                                        {{"blocksize", int64_t{2}}, {"mode", t.rng.among({"CRD", "DCR"})}});
      harness::Setup setup;
      setup.options.set_all("precision=f16;disable-kernel=shared.pixel_chain");
      const harness::Outcome outcome = harness::run(device, m.finish({t.pointwise(shuffled, 16, 16)}), setup);
      EXPECT_TRUE(outcome.matches) << device.name << ", seed " << seed;
      if (device.device->target().compute_capability >= 80) {
        EXPECT_THAT(outcome.kernels, testing::Not(testing::Contains("shared.map"))) << device.name;
      }
    }
  }
}

}  // namespace
}  // namespace nnpass::test
