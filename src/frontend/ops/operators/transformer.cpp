// ONNX's own attention operators.
#include "frontend/ops/attention.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"
#include "frontend/ops/window.h"

namespace nnpass::ops {
namespace {

Operand with_heads(Call& call, int input, const std::string& heads) {
  const Operand& x = call.input(input, rank_of(call.input(0)) == 3 ? 3 : 4);
  return rank_of(x) == 4 ? x : split_heads(call.graph, x, call.positive(heads));
}

/// A score with the mask added, or minus infinity where the query may not see the key.
Expr masked_score(Call& call, const Shape& shape, const Index& at, Expr score) {
  Expr allowed = ir::boolean(true);
  if (call.has_input(3)) {
    // A mask may stop short of the last keys.
    const Operand& given = call.input_of_rank_from(3, 1);
    const Expr keys = given.shape.back();
    call.graph.expect(ir::le(keys, shape[3]), [] { return "the mask is longer than the keys"; });
    allowed = ir::lt(at[3], keys);
    const Expr entry =
        ir::guarded(allowed, call.graph.broadcast_to(given, replaced(shape, 3, keys), "the mask").at(at));
    if (given.type == DataType::boolean) allowed = allowed & entry;
    if (given.type != DataType::boolean) score = score + ir::cast(score.type(), entry);
  }
  Expr place = at[2] + (call.has_input(4) ? call.input(4).shape[2] : 0);
  if (call.has_input(6)) {
    require(!call.has_input(4), "nonpad_kv_seqlen cannot go with a past");
    call.graph.expect_indices(call.indices(6), 0, shape[3], "the length");
    const Expr length = as_position(
        call.graph.shaped(call.indices(6), {shape[0]}, "nonpad_kv_seqlen").at({at[0]}), shape[3] + 1);
    allowed = allowed & ir::lt(at[3], length);
    place = at[2] + length - shape[2];
  }
  if (call.flag("is_causal")) allowed = allowed & ir::le(at[3], place);
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0)
    allowed = allowed & ir::le(place - at[3], left);
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0)
    allowed = allowed & ir::le(at[3] - place, right);
  return ir::select(allowed, score, lowest(score.type()));
}

void attention(Call& call) {
  call.input_like(1);
  require(is_float(call.input(2).type), "the values must be floats");
  require(call.has_input(4) == call.has_input(5), "past_key and past_value go together");
  const Operand query = with_heads(call, 0, "q_num_heads");
  const Operand key = after_past(call, 4, with_heads(call, 1, "kv_num_heads"));
  const Operand value = after_past(call, 5, with_heads(call, 2, "kv_num_heads"));
  const Shape shape = replaced(query.shape, 3, key.shape[2]);
  const auto scores_at_stage = [&](int64_t stage) {
    return attention_scores(call.graph, query, key, [&](const Expr& sum, const Index& at) {
      const Expr scaled = sum * score_scale(call, query);
      return stage == 0   ? scaled
             : stage == 1 ? soft_capped(call, scaled)
                          : masked_score(call, shape, at, soft_capped(call, scaled));
    });
  };
  const Operand scores = scores_at_stage(2);
  const Operand weights = attention_weights(call.graph, scores);
  const Operand y = converted(weighted_values(call.graph, weights, value), query.type);
  call.output(rank_of(call.input(0)) == 3 ? merge_heads(y) : y);
  call.output(1, key);
  call.output(2, value);
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  require(0 <= stage && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  if (call.wants(3))
    call.output(3, converted(stage == 3   ? weights
                             : stage == 2 ? scores
                                          : scores_at_stage(stage),
                             query.type));
}

void flex_attention(Call& call) {
  const Operand& query = call.input(0, 4);
  call.input(1, 4);
  call.input(2, 4);
  const DataType type = call.type("softmax_precision", compute_type(query.type)).type;
  require(is_float(type), "softmax_precision must be a float type");
  const auto modified = [&](const std::string& body, const Operand& x) {
    if (!call.has(body)) return x;
    const std::vector<Binding> outputs = call.lower_body(body, {{call.graph.store(converted(x, type))}});
    require(outputs.size() == 1 && outputs[0].as_tensor().type == type, "{} must give one {} tensor", body,
            to_string(type));
    return call.graph.shaped(outputs[0].tensor, x.shape, body);
  };
  const Operand scores =
      attention_scores(call.graph, query, call.input_like(1),
                       [&](const Expr& sum, const Index&) { return sum * score_scale(call, query); });
  const Operand weights = modified("prob_mod", attention_weights(call.graph, modified("score_mod", scores)));
  call.output(weighted_values(call.graph, weights, call.input_like(2)));
}

void rotary_embedding(Call& call) {
  const Operand x = with_heads(call, 0, "num_heads");
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const Expr pairs = (stated == 0 ? x.shape[3] : stated) / 2;
  const auto angles = [&](int input) -> Angles {
    const Operand& cache = call.input_like(input);
    if (!call.has_input(3)) {
      const Operand all = call.graph.broadcast_to(cache, {x.shape[0], x.shape[2], pairs}, "a cache");
      return [=](const Expr& batch, const Expr& step, const Expr& pair) {
        return all.at({batch, step, pair});
      };
    }
    const Operand positions =
        call.graph.broadcast_to(call.indices(3), {x.shape[0], x.shape[2]}, "position_ids");
    call.graph.same(call.input(input, 2).shape[1], pairs, "the pairs of the cache and of the input");
    return cached_angles(call.graph, cache, positions);
  };
  const Operand y = rotated(call.graph, x, pairs, call.flag("interleaved"), angles(1), angles(2));
  call.output(rank_of(call.input(0)) == 3 ? merge_heads(y) : y);
}

/// Its state is (batch, head, key feature, value feature), in float32 or better.
class LinearAttention {
 public:
  explicit LinearAttention(Call& call)
      : call_(call), graph_(call.graph), type_(compute_type(call.input(0).type)) {
    const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    require(call.has_input(4) == rule.starts_with("gated") && call.has_input(5) == rule.ends_with("delta"),
            "the decay and beta given do not fit the update_rule {}", rule);
    const int64_t key_heads = call.positive("kv_num_heads");
    const int64_t query_heads = call.positive("q_num_heads");
    heads_ = call.integer("v_num_heads", 0) == 0 ? key_heads : call.positive("v_num_heads");
    require(query_heads % key_heads == 0 && heads_ % key_heads == 0 &&
                (heads_ == key_heads || query_heads == key_heads),
            "the numbers of heads do not fit together");
    query_ = headed(0, query_heads, std::max(query_heads, heads_));
    key_ = graph_.shaped(headed(1, key_heads, heads_), replaced(query_.shape, 1, heads_), "the keys");
    value_ = headed(2, heads_, heads_);
    state_shape_ = {query_.shape[0], heads_, query_.shape[3], value_.shape[3]};
    value_ = graph_.shaped(value_, replaced(key_.shape, 3, value_.shape[3]), "the values");
    if (call.has_input(4)) decay_ = graph_.broadcast_to(headed(4, heads_, heads_), key_.shape, "the decay");
    if (call.has_input(5))
      beta_ = graph_.broadcast_to(headed(5, call.input(5, 3).shape[2].is(1) ? 1 : heads_, heads_),
                                  replaced(key_.shape, 3, 1), "beta");
  }

  void lower() {
    const Expr length = query_.shape[2];
    const DataType state_type = call_.input(call_.has_input(3) ? 3 : 0).type;
    Operand state = {type_, state_shape_, ir::number(type_, 0)};
    if (call_.has_input(3))
      state = converted(graph_.shaped(call_.input(3), state_shape_, "past_state"), type_);
    const auto step = [&](const Expr& t, const std::vector<Operand>& before) {
      const Operand after = graph_.store(with_element(
          state, ir::select(ir::lt(t, length), next_state(before[0], t).element, before[0].element)));
      std::vector<Operand> results = {after, read(after, step_of(query_, t), score_scale(call_, query_))};
      if (call_.wants(2)) results.push_back(after);
      return results;
    };
    const std::optional<std::vector<Operand>> looped = graph_.loop(length, {state}, step);
    const std::vector<Operand> results = looped ? *looped : unrolled(length, state, step);
    call_.output(converted(merge_heads(with_axis_moved(results[1], 0, 2)), call_.input(0).type));
    call_.output(1, converted(results[0], state_type));
    if (call_.wants(2)) call_.output(2, converted(with_axis_moved(results[2], 0, 1), state_type));
  }

 private:
  std::vector<Operand> unrolled(const Expr& length, const Operand& state,
                                const Builder::LoopStep& step) const {
    std::vector<Operand> results = {state};
    std::vector<std::vector<Operand>> sequences;
    for (int64_t t = 0; t < std::max<int64_t>(unrolled_steps(graph_, length), 1); ++t) {
      results = step(t, results);
      sequences.resize(results.size());
      for (size_t i = 1; i < results.size(); ++i) sequences[i].push_back(results[i]);
    }
    for (size_t i = 1; i < results.size(); ++i)
      results[i] = sliced(stacked(graph_, sequences[i]), 0, 0, length);
    return results;
  }

  Operand headed(int input, int64_t own_heads, int64_t heads) const {
    const Operand x = converted(split_heads(graph_, call_.input(input), own_heads), type_);
    return tabulate(type_, replaced(x.shape, 1, heads),
                    [&](const Index& at) { return x.at(replaced(at, 1, at[1] / (heads / own_heads))); });
  }

  static Operand step_of(const Operand& x, const Expr& t) {
    const Operand step = picked(x, 2, t);
    return with_element(step, ir::guarded(ir::lt(t, x.shape[2]), step.element));
  }

  /// The state's rows, weighted by a vector for each head.
  Operand read(const Operand& state, const Operand& vectors, const Expr& scale) const {
    const Shape shape = replaced(vectors.shape, 2, state.shape[3]);
    const Index at = ir::axes(shape);
    const Expr row = ir::axis(3, state.shape[2]);
    const Expr term =
        vectors.at({at[0], at[1], row}) * state.at({at[0], at[1] / (shape[1] / heads_), row, at[2]});
    return graph_.compute(ir::Reduce::sum({state.shape[2]}, term),
                          {type_, shape, ir::result(0, type_) * scale});
  }

  Operand next_state(Operand state, const Expr& t) const {
    const Index at = ir::axes(state_shape_);
    if (call_.has_input(4)) state.element = state.element * exp(step_of(decay_, t).at(erased(at, 3)));
    const Operand key = step_of(key_, t);
    Operand value = step_of(value_, t);
    if (call_.has_input(5))
      value.element = step_of(beta_, t).element * (value.element - read(state, key, 1).element);
    return with_element(state, state.element + key.at(erased(at, 3)) * value.at(erased(at, 2)));
  }

  Call& call_;
  Builder& graph_;
  DataType type_;
  int64_t heads_ = 1;
  Operand query_;
  Operand key_;
  Operand value_;
  Operand decay_;
  Operand beta_;
  Shape state_shape_;
};

void causal_conv(Call& call) {
  const Operand& x = call.input(0, 3);
  const int64_t taps = weight_sizes(call, x, call.input_like(1))[2];
  const Operand weights = call.graph.shaped(call.input(1), {x.shape[1], 1, taps}, "the weights");
  const int64_t dilation = call.positive("dilation", 1);
  require(taps > 0 && x.shape[1].as_int() > 0, "the weights are empty");
  const Shape history = replaced(x.shape, 2, Expr(taps - 1) * dilation);
  const Operand past = call.has_input(3) ? call.graph.shaped(call.input_like(3), history, "past_state")
                                         : Operand{x.type, history, ir::number(x.type, 0)};
  const Operand whole = call.graph.concat({past, x}, 2);
  Expr y = ir::result(0, x.type);
  if (call.has_input(2))
    y = y + call.graph.shaped(call.input_like(2), {x.shape[1]}, "the bias").at({ir::axis(1, x.shape[1])});
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") y = y * sigmoid(y);
  call.output(call.graph.compute(ir::Conv{{whole}, weights, x.shape[1].bounds().max, {1}, {dilation}, {0}},
                                 with_element(x, y)));
  call.output(1, sliced(whole, 2, x.shape[2], history[2]));
}

}  // namespace

Operators transformer_operators() {
  using enum Types;
  return {
      {"Attention", 3, 7, floats,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
       "softcap softmax_precision",
       attention,
       "The softmax is in float32, or in float64 for float64 data, whatever softmax_precision says."},
      {"ai.onnx.preview.FlexAttention", 3, 3, floats, "prob_mod scale score_mod softmax_precision",
       flex_attention},
      {"RotaryEmbedding", 3, 4, floats, "interleaved num_heads rotary_embedding_dim", rotary_embedding},
      {"LinearAttention", 3, 6, floats, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
       [](Call& call) { LinearAttention(call).lower(); }},
      {"CausalConvWithState", 2, 4, floats, "activation dilation", causal_conv},
  };
}

}  // namespace nnpass::ops
