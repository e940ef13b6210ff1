#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "compile/compile.h"
#include "transformers/trial.h"

namespace nnpass::transformers_test {
namespace {

std::string four_bit_linear(harness::ModelBuilder& m, const std::string& x, int64_t depth, int64_t columns,
                            bool has_zeros = false, int64_t block = 32) {
  const int64_t blocks = (depth + block - 1) / block;
  return m.op("com.microsoft.MatMulNBits",
              {x, m.quantized_values(DataType::u8, {columns, blocks, block / 2}, 0, 255),
               m.weights({columns * blocks}, 0.2 / std::sqrt(depth)),
               has_zeros ? m.quantized_values(DataType::u8, {columns * ((blocks + 1) / 2)}, 0, 255) : ""},
              {{"K", depth}, {"N", columns}, {"bits", int64_t{4}}, {"block_size", block}});
}

struct LayerSizes {
  int64_t width = 160;
  int64_t heads = 4;
  int64_t key_heads = 2;
  int64_t head = 16;
  int64_t hidden = 200;
  int64_t tokens = 1;
  int64_t places = 300;
};

/// A layer of Llama, as onnxruntime-genai builds it. Its input "last" says how full the cache is.
ops::Model decoder_layer(DataType type, const LayerSizes& s) {
  harness::ModelBuilder m(type);
  const auto norm = [&](const std::string& x) {
    return m.op("SimplifiedLayerNormalization", {x, m.weights({s.width}, 0.5, 1)});
  };
  const std::string x = m.input({1, s.tokens, s.width});
  const Ints cache = {1, s.key_heads, s.places, s.head};
  const std::string attended =
      m.op("com.microsoft.GroupQueryAttention",
           {four_bit_linear(m, norm(x), s.width, (s.heads + 2 * s.key_heads) * s.head), "", "",
            m.input(cache), m.input(cache), "last",
            m.quantized_values(DataType::i32, {}, static_cast<int>(s.places), static_cast<int>(s.places)),
            m.weights({s.places, s.head / 2}), m.weights({s.places, s.head / 2})},
           {{"num_heads", s.heads}, {"kv_num_heads", s.key_heads}, {"do_rotary", int64_t{1}}});
  const std::string sum = m.op("Add", {x, four_bit_linear(m, attended, s.heads * s.head, s.width)});
  const std::string normal = norm(sum);
  const std::string gate = four_bit_linear(m, normal, s.width, s.hidden);
  const std::string gated = m.op(
      "Mul", {m.op("Mul", {gate, m.op("Sigmoid", {gate})}), four_bit_linear(m, normal, s.width, s.hidden)});
  ops::Model model =
      m.finish({m.op("Add", {sum, four_bit_linear(m, gated, s.hidden, s.width)}), "keys", "values"});
  std::ranges::find(model.operations, attended, &ops::Operation::name)->outputs = {attended, "keys",
                                                                                   "values"};
  model.inputs.push_back({"last", DataType::i32, std::vector<ops::Dimension>{{1}}});
  return model;
}

harness::Setup with_last_token_at(int32_t last) {
  return {.inputs = {{"last", Bytes::of<int32_t>({&last, 1})}}};
}

TEST(Decoder, ALayerIsFiveKernelsAndAMergeOfSplitKeys) {
  for (const harness::TestDevice& device : harness::devices()) {
    SCOPED_TRACE(device.name);
    harness::Setup setup = with_last_token_at(270);
    setup.options.set_all("knob=shared.decode_attention.key_pieces=2");
    const harness::Outcome outcome = harness::run(device, decoder_layer(DataType::f16, {}), setup);
    ASSERT_TRUE(outcome.matches);
    const Target& target = device.device->target();
    if (target.api == Api::cpu || target.subgroup_size == 1) continue;
    const auto is_of_layer = [](const plan::Step& step) {
      return !step.is_copy_for_update && !step.nodes[0].starts_with("indices of");
    };
    EXPECT_EQ(std::ranges::count_if(outcome.program.steps, is_of_layer), 6)
        << testing::PrintToString(outcome.kernels);
  }
}

TEST(Decoder, TakesSeveralTokensAndHeadsOfAnyWidth) {
  const ops::Model model =
      decoder_layer(DataType::f32, {.heads = 3, .key_heads = 1, .head = 24, .tokens = 2, .places = 70});
  for (const harness::TestDevice& device : harness::devices()) {
    // A software driver takes seconds to compile each kernel.
    if (device.device->target().architecture == "software" && !harness::seeds_wanted()) continue;
    EXPECT_TRUE(harness::run(device, model, with_last_token_at(69)).matches) << device.name;
  }
}

TEST(Decoder, FourBitWeightsStayPackedForAnyNumberOfRows) {
  constexpr int64_t kDepth = 600;
  constexpr int64_t kColumns = 88;
  const auto make = [&](Trial& t) {
    const std::string x = t.ranged_input({t.rng.among({17, 70}), kDepth}, 0);
    if (t.rng.one_in(2)) t.knob("split", 2);
    return t.m.relu(
        four_bit_linear(t.m, x, kDepth, kColumns, t.rng.one_in(2), t.rng.among({32, 32, 16, 128})));
  };
  run_trials(2, make, [&](const harness::Outcome& outcome, const Target& /*target*/) {
    EXPECT_LT(outcome.program.persistent_bytes, kDepth * kColumns * 5 / 4);
  });
}

TEST(Decoder, ALayerNormAndAGateJoinProductsOf16BitWeights) {
  const auto make = [](Trial& t) {
    const int64_t depth = t.rng.among({72, 1104});
    const std::string x = t.ranged_input({t.rng.among({1, 3}), depth}, 0);
    const std::string normal =
        t.m.op("LayerNormalization", {x, t.m.weights({depth}, 0.5, 1), t.m.weights({depth})});
    const auto linear = [&] {
      return t.m.op("MatMul", {normal, t.m.weights({depth, 40}, 2 / std::sqrt(depth))});
    };
    const std::string gate = t.m.op("Gelu", {linear()});
    return t.m.op("Mul", {gate, linear()});
  };
  run_trials(1, make, [](const harness::Outcome& outcome, const Target& target) {
    if (target.compute_capability < 80 || outcome.program.outputs[0].type == DataType::f32) return;
    EXPECT_THAT(outcome.kernels, testing::ElementsAre("cuda.few_rows"));
  });
}

}  // namespace
}  // namespace nnpass::transformers_test
