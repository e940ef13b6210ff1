#include <gmock/gmock.h>

#include <cmath>

#include "compile/compile.h"
#include "transformers/trial.h"

namespace nnpass::transformers_test {
namespace {

void expect_fused_attention(const harness::Outcome& outcome, const Target& /*target*/) {
  EXPECT_THAT(outcome.kernels, testing::Contains(testing::EndsWith("attention")));
}

void vary_schedule(Trial& t) {
  if (t.rng.one_in(3)) t.knob("key_pieces", t.rng.among({2, 4}));
  if (t.rng.one_in(2)) return;
  t.knob("shared.attention.queries", t.rng.among({16, 32, 64}));
  t.knob("cuda.attention.key_warps", t.rng.among({1, 2}));
  t.knob("cuda.attention.warp_keys", t.rng.among({16, 32, 64}));
  t.knob("cuda.attention.wgmma", t.seed % 2);
  if (t.seed % 2 == 1) return;
  t.knob("cuda.attention.row_tiles", t.rng.among({1, 2}));
  t.knob("cuda.attention.query_warps", t.rng.among({1, 2, 3}));
}

/// ONNX's operator, with grouped heads, a past, a causal mask, and masks that leave some queries no key.
std::string attention_operator(Trial& t) {
  test::Rng& rng = t.rng;
  const int64_t batch = rng.between(1, 2);
  const int64_t key_heads = rng.between(1, 2);
  const int64_t heads = key_heads * rng.among({1, 3});
  const int64_t queries = rng.among({1, 5, 37, 70});
  const int64_t features = rng.among({5, 16, 40, 64});
  const int64_t value_features = rng.among<int64_t>({features, 7, 24});
  const int64_t past = rng.among({0, 0, 61, 130});
  const int64_t keys = queries + (past == 0 ? 2 : 0);
  std::vector<std::string> inputs = {t.m.input({batch, heads, queries, features}),
                                     t.m.input({batch, key_heads, keys, features}),
                                     t.m.input({batch, key_heads, keys, value_features}), ""};
  if (rng.one_in(2)) {
    inputs[3] = rng.one_in(2) ? t.integers(DataType::boolean, {queries, past + keys}, 0, 1)
                              : t.m.weights({batch, 1, 1, past + keys}, 3);
  }
  if (past > 0) {
    for (const int64_t width : {features, value_features})
      inputs.push_back(t.m.input({batch, key_heads, past, width}));
  }
  vary_schedule(t);
  return t.m.op("Attention", inputs, {{"is_causal", rng.between(0, 1)}, {"scale", 0.7F}});
}

/// As ONNX Runtime's model builder writes it, with a cache that is only partly filled.
std::string attention_with_cache(Trial& t) {
  const int64_t steps = t.rng.among({1, 3});
  const int64_t room = t.rng.among({40, 150});
  const int64_t total = t.rng.between(steps + 1, room);
  vary_schedule(t);
  return t.m.op(
      "com.microsoft.GroupQueryAttention",
      {t.m.input({2, steps, 4 * 16}), t.m.input({2, steps, 2 * 16}), t.m.input({2, steps, 2 * 16}),
       t.m.input({2, 2, room, 16}), t.m.input({2, 2, room, 16}),
       t.integers(DataType::i32, {2}, steps, total - 1), t.integers(DataType::i32, {}, total, total)},
      {{"num_heads", int64_t{4}}, {"kv_num_heads", int64_t{2}}});
}

/// From the three products to the heads joined again, as PyTorch's two exporters spell it out.
std::string exported_attention(Trial& t, int64_t length, int64_t heads, int64_t features, bool is_dynamo) {
  harness::ModelBuilder& m = t.m;
  const int64_t width = heads * features;
  const std::string x = t.ranged_input({2, length, width}, 1);
  const auto part = [&](const Ints& order) {
    const std::string product = m.op("MatMul", {x, m.weights({width, width}, 2 / std::sqrt(width))});
    return m.transpose(m.reshape(m.op("Add", {m.weights({width}), product}), {2, -1, heads, features}),
                       order);
  };
  const std::string value = part({0, 2, 1, 3});
  std::string weights;
  if (is_dynamo) {
    const std::string root = m.scalar(std::pow(features, -0.25));
    const std::string key = m.transpose(m.reshape(part({0, 2, 1, 3}), {2 * heads, -1, features}), {0, 2, 1});
    const std::string scores =
        m.op("MatMul", {m.op("Mul", {part({0, 2, 1, 3}), root}),
                        m.op("Mul", {m.reshape(key, {2, heads, features, -1}), root})});
    weights = m.op("Softmax", {scores});
    weights = m.op("Where", {m.op("IsNaN", {weights}), m.scalar(0), weights});
  } else {
    const std::string scores = m.op("MatMul", {part({0, 2, 1, 3}), part({0, 2, 3, 1})});
    const std::string mask = m.reshape(m.slice(x, 2, 0, 1), {2, 1, 1, -1});
    const std::string masked = m.op("Add", {m.op("Div", {scores, m.scalar(std::sqrt(features))}), mask});
    weights = m.op("CastLike", {m.op("Softmax", {m.op("Cast", {masked}, {{"to", int64_t{1}}})}), x});
  }
  return m.reshape(m.transpose(m.op("MatMul", {weights, value}), {0, 2, 1, 3}), {2, -1, width});
}

TEST(Attention, TheOperatorIsOneKernel) { run_trials(6, attention_operator, expect_fused_attention); }

TEST(Attention, ReadsAPartlyFilledCache) { run_trials(1, attention_with_cache, expect_fused_attention); }

TEST(Attention, AnExportedOneIsOneProductAndOneKernel) {
  const auto make = [](Trial& t) {
    t.knob("key_pieces", 1);
    t.knob("depth_pieces", 1);
    return exported_attention(t, t.rng.among({9, 50}), 2, t.rng.among({8, 16}), t.seed % 2 == 0);
  };
  run_trials(2, make, [](const harness::Outcome& outcome, const Target& target) {
    expect_fused_attention(outcome, target);
    const auto is_product = [](const plan::Step& step) { return step.problem.starts_with("MatMul"); };
    EXPECT_EQ(std::ranges::count_if(outcome.program.steps, is_product), 2);
  });
}

TEST(Attention, ADecoderReadsItsCacheInPlaceWhateverTheMaskCallsItsLength) {
  harness::ModelBuilder m(DataType::f16);
  const std::string root = m.scalar(0.5);
  const std::string query = m.op("Mul", {m.input({1, 4, 1, 16}), root});
  const std::string cache = m.concat({m.input({1, 2, -1, 16}), m.input({1, 2, 1, 16})}, 2);
  const std::string repeated = m.reshape(
      m.op("Expand", {m.reshape(cache, {1, 2, 1, -1, 16}), m.integers({1, 2, 2, 1, 16})}), {1, 4, -1, 16});
  const std::string scores =
      m.op("MatMul", {query, m.op("Mul", {m.transpose(repeated, {0, 1, 3, 2}), root})});
  const std::string weights = m.op("Softmax", {m.op("Add", {scores, m.input({1, 1, 1, -1})})});
  const ops::Model model = m.finish({m.op("MatMul", {weights, repeated}), cache});
  harness::Setup setup;
  setup.options.set_all("shape=x1=1x2x0..40x16; shape=x3=1x1x1x1..41");
  for (const harness::TestDevice& device : harness::devices()) {
    const harness::Outcome outcome = harness::run(device, model, setup);
    EXPECT_TRUE(outcome.matches) << device.name;

    EXPECT_THAT(outcome.kernels,
                testing::ElementsAre(testing::EndsWith(".map"), testing::EndsWith(".attention")));
  }
}

TEST(Attention, ARowWithNoKeyGivesWhatTheSoftmaxDoes) {
  const auto make = [](Trial& t) {
    harness::ModelBuilder& m = t.m;
    const std::string x = m.input({1, 20, 16});
    const std::string scores = m.op("MatMul", {x, m.transpose(x, {0, 2, 1})});
    const std::string is_seen = t.integers(DataType::boolean, {20, 1}, 0, 1);
    std::string weights = m.op("Softmax", {m.op("Where", {is_seen, scores, m.scalar(-INFINITY)})});
    if (t.seed % 2 == 0) weights = m.op("Where", {m.op("IsNaN", {weights}), m.scalar(0), weights});
    const std::string y = m.op("MatMul", {weights, x});
    return m.op("Where", {m.op("IsNaN", {y}), m.scalar(3), y});
  };
  run_trials(2, make, expect_fused_attention);
}

TEST(Attention, MemoryGrowsLinearlyWithTheSequence) {
  for (const harness::TestDevice& device : harness::devices()) {
    const auto scratch_for = [&](int64_t length) {
      harness::ModelBuilder m(DataType::f16);
      const std::string x = m.input({1, 4, length, 32});
      const ops::Model model = m.finish({m.op("Attention", {x, x, x}, {{"is_causal", int64_t{1}}})});
      return compile::for_target(model, {}, device.device->target(), device.kernels).scratch_bytes;
    };
    constexpr int64_t kLength = 32768;
    EXPECT_LE(scratch_for(kLength), 3 * 4 * kLength * 32 * int64_t{sizeof(float)}) << device.name;
  }
}

TEST(Attention, WeightsThatAreAnOutputAreStillStored) {
  harness::ModelBuilder m;
  const std::string x = m.input({6, 8});
  const std::string weights = m.op("Softmax", {m.op("MatMul", {x, m.transpose(x, {1, 0})})});
  const ops::Model model = m.finish({m.op("MatMul", {weights, x}), weights});
  EXPECT_TRUE(harness::run(harness::devices().front(), model).matches);
}

}  // namespace
}  // namespace nnpass::transformers_test
