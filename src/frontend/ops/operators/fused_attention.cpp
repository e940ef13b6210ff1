// The attention operators that ONNX Runtime's optimiser and model builders write.
#include "frontend/ops/attention.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"
#include "frontend/ops/quantized_values.h"

namespace nnpass::ops {
namespace {

void refuse_inputs_from(const Call& call, int first) {
  for (int i = first; i < call.input_count(); ++i) {
    if (call.has_input(i)) fail(Fault::unsupported, "its input {} is not supported", i);
  }
}

/// Whether a key takes part, by a mask of lengths, of ends and starts, or of ones and zeros.
Expr key_is_unmasked(const Call& call, int input, const Shape& shape, const Index& at) {
  if (!call.has_input(input)) return ir::boolean(true);
  const Operand& mask = call.indices(input);
  if (rank_of(mask) == 2)
    return ir::lt(0, call.graph.broadcast_to(mask, {shape[0], shape[3]}, "the mask").at({at[0], at[3]}));
  if (rank_of(mask) != 1)
    return ir::lt(0, call.graph.shaped(mask, erased(shape, 1), "the mask").at(erased(at, 1)));
  const bool has_starts = mask.shape[0] == 2 * shape[0];
  const Operand ends = call.graph.shaped(mask, {has_starts ? 2 * shape[0] : shape[0]}, "the mask");
  const Expr key = ir::cast(mask.type, at[3]);
  return ir::lt(key, ends.at({at[0]})) &
         (has_starts ? ir::le(ends.at({shape[0] + at[0]}), key) : ir::boolean(true));
}

Operand masked_attention(Call& call, const Operand& query, const Operand& key, const Operand& value, int mask,
                         int bias) {
  const Shape shape = replaced(query.shape, 3, key.shape[2]);
  const Operand scores = attention_scores(call.graph, query, key, [&](const Expr& sum, const Index& at) {
    Expr score = sum * score_scale(call, query);
    if (call.has_input(bias))
      score = score + call.graph.broadcast_to(call.input_like(bias), shape, "the attention bias").at(at);
    score = ir::select(key_is_unmasked(call, mask, shape, at), score,
                       score + like(score, call.real("mask_filter_value", -10000)));
    return call.flag("unidirectional")
               ? ir::select(ir::le(at[3], at[2] + shape[3] - shape[2]), score, lowest(score.type()))
               : score;
  });
  return merge_heads(weighted_values(call.graph, attention_weights(call.graph, scores), value));
}

/// `all` is (batch, sequence, query, key and value). The last three are the numbers of inputs.
void attend_packed(Call& call, const Operand& all, int mask, int past, int bias) {
  if (call.flag("do_rotary") || call.flag("past_present_share_buffer"))
    fail(Fault::unsupported, "do_rotary and a shared past are not supported");
  const Expr width = all.shape[2];
  const Shape widths =
      call.has("qkv_hidden_sizes") ? ir::to_shape(call.integers("qkv_hidden_sizes")) : Shape(3, width / 3);
  require(widths.size() == 3, "qkv_hidden_sizes must have 3 entries");
  call.graph.check_shape(widths);
  call.graph.same(widths[0] + widths[1] + widths[2], width,
                  "the widths of query, key and value and that of the weights");
  const auto part = [&](int i, const Expr& start) {
    const Operand heads =
        split_heads(call.graph, sliced(all, 2, start, widths[i]), call.positive("num_heads"));
    if (i == 0 || !call.has_input(past)) return heads;
    call.graph.same(call.input(past, 5).shape[0], 2, "the parts of the past given and needed");
    return call.graph.concat({picked(call.input(past), 0, i - 1), heads}, 2);
  };
  const Operand key = part(1, widths[0]);
  const Operand value = part(2, widths[0] + widths[1]);
  call.output(masked_attention(call, part(0, 0), key, value, mask, bias));
  if (call.wants(1)) call.output(1, stacked(call.graph, {key, value}));
}

void packed_attention(Call& call) {
  refuse_inputs_from(call, 6);
  const Operand& x = call.input(0, 3);
  const Expr width = call.input(1, 2).shape[1];
  const auto with_bias = [&](const Expr& sum, const Index& at) {
    return call.has_input(2) ? sum + call.graph.shaped(call.input_like(2), {width}, "the bias").at({at[2]})
                             : sum;
  };
  attend_packed(call, matmul(call.graph, x, call.input_like(1), x.type, with_bias), 3, 4, 5);
}

void quantized_attention(Call& call) {
  const Operand bias = call.graph.shaped(call.input(2), {call.input(1, 2).shape[1]}, "the bias");
  require(is_float(bias.type), "the bias must hold floats");
  call.input(0, 3);
  const auto levels = [&](int input, int zero) {
    const Operand& x = call.indices(input);
    return levels_of(x, call.has_input(zero)
                            ? call.graph.broadcast_to(call.input(zero), x.shape, "a zero point").element
                            : 0);
  };
  const Operand sums = matmul(call.graph, levels(0, 6), levels(1, 7), DataType::i32);
  const DataType real = compute_type(bias.type);
  const Expr scale =
      call.scalar(3) * call.graph.broadcast_to(call.input_like(4, 3), sums.shape, "the scale").element;
  const Expr all = ir::cast(real, sums.element) * ir::cast(real, scale) + broadcast(bias, sums.shape).element;
  attend_packed(call, call.graph.store({bias.type, sums.shape, all}), 5, 8, kMany);
}

void multi_head_attention(Call& call) {
  refuse_inputs_from(call, 8);
  if (!call.has_input(1) || !call.has_input(2))
    fail(Fault::unsupported, "packed queries, keys and values are not supported");
  const Expr width = call.input(0, 3).shape[2];
  const auto part = [&](int i) {
    Operand x = call.input_like(i);
    if (rank_of(x) == 4) return x;
    call.input(i, 3);
    if (call.has_input(3)) {
      call.graph.expect(ir::le(i * width + x.shape[2], call.input(3, 1).shape[0]),
                        [] { return "the bias is too short"; });
      x = call.graph.store(
          with_element(x, x.element + call.input_like(3).at({i * width + ir::axis(2, x.shape[2])})));
    }
    return split_heads(call.graph, x, call.positive("num_heads"));
  };
  const Operand key = after_past(call, 6, part(1));
  const Operand value = after_past(call, 7, part(2));
  call.output(masked_attention(call, part(0), key, value, 4, 5));
  call.output(1, key);
  call.output(2, value);
}

/// Its cache may be longer than what has been written to it; seqlens_k says how much that is.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& call)
      : call_(call), graph_(call.graph), steps_(call.input(0, 3).shape[1]) {
    refuse_inputs_from(call, 11);
    if (!call.flag("causal", true) || call.text("k_quant_type", "NONE") != "NONE" ||
        call.text("v_quant_type", "NONE") != "NONE")
      fail(Fault::unsupported, "it must be causal, with a cache that is not quantised");
    if (call.integer("smooth_softmax", 0) == 1) fail(Fault::unsupported, "smooth_softmax is not supported");
    if (call.flag("sliding_window_cache")) fail(Fault::unsupported, "sliding_window_cache is not supported");
    if (call.wants(3)) fail(Fault::unsupported, "the output of the scores is not supported");
    // This may end the lowering until there are inputs, so all that can be refused without them comes first.
    total_ = total_length();
    const Expr batch = call.input(0).shape[0];
    graph_.same(ir::element_count(call.indices(5).shape), batch, "the sizes of seqlens_k and of the batch");
    last_ = reshaped(call.input(5), {batch});
    const Expr room = call.has_input(3) ? call.input(3, 4).shape[2] : 0;
    graph_.expect_indices(last_, 0, ir::max(room, total_) - 1, "seqlens_k");
  }

  void lower() {
    const Operand query = with_positions(part(0));
    const Operand key = present(3, with_positions(part(1)));
    const Operand value = present(4, part(2));
    const Shape shape = replaced(query.shape, 3, key.shape[2]);
    const Operand scores = attention_scores(graph_, query, key, [&](const Expr& sum, const Index& at) {
      Expr score = soft_capped(call_, sum * score_scale(call_, query));
      if (call_.has_input(10))
        score = score + graph_.broadcast_to(call_.input_like(10), shape, "the attention bias").at(at);
      const Expr distance = written(at[0]) + at[2] - at[3];
      const int64_t window = call_.integer("local_window_size", -1);
      return ir::select(window > 0 ? ir::inside(distance, window) : ir::le(0, distance), score,
                        lowest(score.type()));
    });
    // A weight of zero would not hide a NaN in a place that is unused.
    const Index at = ir::axes(value.shape);
    const Operand used =
        with_element(value, ir::guarded(ir::lt(at[2], written(at[0]) + steps_), value.element));
    call_.output(merge_heads(weighted_values(graph_, attention_weights(graph_, scores), used)));
    call_.output(1, key);
    call_.output(2, value);
  }

 private:
  /// It only bounds seqlens_k and sizes the present cache. So if that is as long as the past one, the number
  /// of places can stand for a total that is data.
  Expr total_length() const {
    if (!call_.flag("past_present_share_buffer") || !call_.has_input(3) ||
        !graph_.depends_on_data(call_.indices(6)))
      return call_.size(6);
    Expr room = call_.input(3, 4).shape[2];
    if (ir::le(steps_, room).is(0)) return call_.size(6);
    graph_.expect(ir::le(steps_, room), [] { return "there are more new tokens than places in the cache"; });
    graph_.expect_indices(call_.indices(6), 0, room, "for a cache that does not grow, the total length");
    return room;
  }

  /// The steps of a sequence that are in the cache already.
  Expr written(const Expr& batch) const {
    return ir::clamp(ir::cast(DataType::index, last_.at({batch})) + 1 - steps_, 0, total_ - steps_);
  }

  Operand part(int i) const {
    const int64_t query_heads = call_.positive("num_heads");
    const int64_t key_heads = call_.positive("kv_num_heads");
    const int64_t heads = i == 0 ? query_heads : key_heads;
    if (call_.has_input(1)) {
      const Operand x = split_heads(graph_, call_.input_like(i), heads);
      return graph_.shaped(x, {call_.input(0).shape[0], heads, steps_, x.shape[3]}, "the keys and values");
    }
    return sliced(split_heads(graph_, call_.input(0), query_heads + 2 * key_heads), 1,
                  i == 0 ? 0 : query_heads + (i - 1) * key_heads, heads);
  }

  Operand with_positions(const Operand& x) const {
    if (!call_.flag("do_rotary")) return x;
    const Shape tokens = {x.shape[0], steps_};
    const Operand positions = call_.has_input(9)
                                  ? graph_.broadcast_to(call_.indices(9), tokens, "position_ids")
                                  : tabulate(DataType::i64, tokens, [&](const Index& at) {
                                      return ir::cast(DataType::i64, written(at[0]) + at[1]);
                                    });
    const Operand sines = graph_.shaped(call_.input_like(8), call_.input(7, 2).shape, "the sines");
    return graph_.store(rotated(graph_, x, sines.shape[1], call_.flag("rotary_interleaved"),
                                cached_angles(graph_, call_.input_like(7), positions),
                                cached_angles(graph_, sines, positions)));
  }

  Operand present(int input, const Operand& x) const {
    const Expr room = call_.has_input(input) ? call_.input(input, 4).shape[2] : 0;
    const Operand past = call_.has_input(input)
                             ? graph_.shaped(call_.input_like(input), replaced(x.shape, 2, room), "the past")
                             : x;
    const Shape shape = replaced(x.shape, 2, ir::max(room, total_));
    return graph_.store_cache(tabulate(x.type, shape, [&](const Index& at) {
      const Expr step = at[2] - written(at[0]);
      return ir::guarded(ir::inside(step, steps_), x.at(replaced(at, 2, step)),
                         ir::guarded(ir::lt(step, 0) & ir::lt(at[2], room), past.at(at)));
    }));
  }

  Call& call_;
  Builder& graph_;
  Expr steps_;
  Expr total_;
  Operand last_;
};

void rotary_embedding_with_offset(Call& call) {
  if (call.flag("is_packed_batching")) fail(Fault::unsupported, "is_packed_batching is not supported");
  const Operand& input = call.input(0);
  const Operand sines = call.graph.shaped(call.input_like(3), call.input(2, 2).shape, "the sines");
  const Expr pairs = sines.shape[1];
  const bool has_heads = rank_of(input) == 4;
  const int64_t heads = call.integer("num_heads", 0);
  const Operand x =
      has_heads ? input
                : split_heads(call.graph, input, heads > 0 ? heads : call.input(0, 3).shape[2] / (2 * pairs));
  const Operand& ids = call.indices(1);
  const Shape tokens = {x.shape[0], x.shape[2]};
  const Operand positions =
      ir::element_count(ids.shape).is(1)
          ? tabulate(DataType::i64, tokens,
                     [&](const Index& at) {
                       return ir::cast(DataType::i64, ids.element) + ir::cast(DataType::i64, at[1]);
                     })
          : call.graph.broadcast_to(ids, tokens, "position_ids");
  const Operand y = rotated(call.graph, x, pairs, call.flag("interleaved"),
                            cached_angles(call.graph, call.input_like(2), positions),
                            cached_angles(call.graph, sines, positions));
  call.output(has_heads ? y : merge_heads(y));
}

}  // namespace

Operators fused_attention_operators() {
  using enum Types;
  return {
      {"com.microsoft.Attention", 2, 7, floats,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       packed_attention, "No do_rotary, and no shared past."},
      {"com.microsoft.QAttention", 5, 9, integers,
       "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
       quantized_attention, "No do_rotary, and no shared past."},
      {"com.microsoft.MultiHeadAttention", 1, 10, floats, "mask_filter_value num_heads scale unidirectional",
       multi_head_attention, "No packed inputs, and no shared past."},
      {"com.microsoft.GroupQueryAttention", 7, 17, floats,
       "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
       "num_heads past_present_share_buffer q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
       "scale "
       "sliding_window_cache smooth_softmax softcap v_quant_type",
       [](Call& call) { GroupQueryAttention(call).lower(); },
       "No smooth softmax, head sinks, norms, or cache that is quantised or slides."},
      {"com.microsoft.RotaryEmbedding", 4, 4, floats,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding_with_offset,
       "No packed batching."},
  };
}

}  // namespace nnpass::ops
