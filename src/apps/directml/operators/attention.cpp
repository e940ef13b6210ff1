// Queries, keys and values are (batch, head, sequence, feature) here.
#include "frontend/ops/attention.h"

#include <algorithm>
#include <array>

#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

/// One of "Query", "Key" and "Value", from its own tensor or from a stack.
std::optional<Operand> attention_part(const Node& node, const std::string& part, int64_t heads) {
  struct Stack {
    const char* field;
    std::vector<std::string> parts;
  };
  std::optional<Operand> found;
  if (node.has(part))
    found = with_context(part + "Tensor",
                         [&] { return ops::split_heads(node.graph, node.input(part, 3), heads); });
  for (const Stack& stack :
       {Stack{"StackedQueryKey", {"Query", "Key"}}, Stack{"StackedKeyValue", {"Key", "Value"}},
        Stack{"StackedQueryKeyValue", {"Query", "Key", "Value"}}}) {
    const int64_t place = std::ranges::find(stack.parts, part) - stack.parts.begin();
    if (!node.has(stack.field) || place == std::ssize(stack.parts)) continue;
    require(!found, "{}Tensor holds the {} a second time", stack.field, part);
    const Shape given = node.input(stack.field, 5).shape;
    const Operand all = node.shaped(stack.field, {given[0], given[1], heads, stack.parts.size(), given[4]});
    found = ops::transposed(ops::picked(all, 3, place), {0, 2, 1, 3});
  }
  return found;
}

void add_biases(const Node& node, std::array<std::optional<Operand>, 3>& parts) {
  const Operand bias = node.input("Bias", 1);
  Expr start = 0;
  for (std::optional<Operand>& x : parts) {
    if (!x) break;
    const Expr width = x->shape[1] * x->shape[3];
    require((start + width).as_int() <= bias.shape[0].as_int(),
            "BiasTensor is too short for query, key and value");
    const Index at = ir::axes(x->shape);
    x->element = x->element + bias.at({start + at[1] * x->shape[3] + at[3]});
    start = start + width;
  }
}

Expr past_length(const Node& node, const Expr& batch, const Expr& batches) {
  const Operand lengths = node.input("PastSequenceLengths");
  require(ir::element_count(lengths.shape) == batches,
          "PastSequenceLengthsTensor must have one element for each batch");
  return ir::clamp(ir::cast(DataType::index, ops::reshaped(lengths, {batches}).at({batch})), 0, 1 << 30);
}

/// All the keys or values, past and new. With past lengths they lie in a cache that has room to spare, which
/// is the present output itself unless a past tensor is given: so ONNX Runtime uses it.
Operand with_past(Node& node, const std::string& part, const std::optional<Operand>& fresh) {
  const std::string past = "Past" + part;
  const std::string present = "OutputPresent" + part;
  require(fresh || node.has(past), "{}Tensor is NULL, and no other tensor holds the {}", part, part);
  Operand all = node.has(past) ? node.input(past, 4) : *fresh;
  if (fresh && node.has("PastSequenceLengths")) {
    Operand cache = node.has(past) ? all : node.previous(present);
    require(ops::rank_of(cache) >= 4, "{}Tensor must have 4 or 5 dimensions", present);
    const Shape shape = ops::replaced(fresh->shape, 2, cache.shape[cache.shape.size() - 2]);
    require(ir::element_count(shape) == ir::element_count(cache.shape), "the cache of {}Tensor must be {}",
            part, node.graph.text(shape));
    cache = ops::reshaped(cache, shape);
    all = ops::tabulate(cache.type, shape, [&](const Index& at) {
      const Expr step = at[2] - past_length(node, at[0], shape[0]);
      const Expr is_new = ir::inside(step, fresh->shape[2]);
      return ir::guarded(is_new, fresh->at(ops::replaced(at, 2, step)), cache.element);
    });
  } else if (fresh && node.has(past)) {
    all = with_context(past + "Tensor", [&] {
      return node.graph.concat({all, node.graph.store(*fresh)}, 2);
    });
  }
  if (node.has(present)) all = node.graph.store(all);
  node.output(present, all);
  return all;
}

/// Whether a score of that shape is kept, or gets MaskFilterValue added in place of its relative bias.
Expr is_unmasked(const Node& node, const Shape& scores) {
  const int64_t type = node.integer("MaskType");
  const Index at = ir::axes(scores);
  const Operand mask = node.input("Mask");
  const Expr count = ir::element_count(mask.shape);
  if (type == DML_MULTIHEAD_ATTENTION_MASK_TYPE_BOOLEAN) {
    if (count == scores[0] * scores[3] && mask.shape.back() == scores[3] && ops::rank_of(mask) < 4)
      return ir::ne(ops::reshaped(mask, {scores[0], scores[3]}).at({at[0], at[3]}), 0);
    return ir::ne(node.spread("Mask", scores), 0);
  }
  const bool has_starts = type == DML_MULTIHEAD_ATTENTION_MASK_TYPE_KEY_SEQUENCE_END_START;
  const Expr wanted = type == DML_MULTIHEAD_ATTENTION_MASK_TYPE_KEY_SEQUENCE_LENGTH ? scores[0]
                      : has_starts                                                  ? 2 * scores[0]
                                                                                    : 3 * scores[0] + 2;
  require(count == wanted, "for this MaskType, MaskTensor must have {} elements", node.graph.text(wanted));
  const Operand limits = ops::converted(ops::reshaped(mask, {count}), DataType::i32);
  const Expr key = ir::cast(DataType::i32, at[3]);
  const Expr is_before_end = ir::lt(key, limits.at({at[0]}));
  return has_starts ? is_before_end & ir::le(limits.at({scores[0] + at[0]}), key) : is_before_end;
}

void multihead_attention(Node& node) {
  const bool shares_heads = node.has("QueryHeadCount");
  const int64_t heads = node.positive(shares_heads ? "QueryHeadCount" : "HeadCount");
  const int64_t key_heads = shares_heads ? node.positive("KeyValueHeadCount") : heads;
  require(heads % key_heads == 0, "KeyValueHeadCount must divide QueryHeadCount");
  std::array parts = {attention_part(node, "Query", heads), attention_part(node, "Key", key_heads),
                      attention_part(node, "Value", key_heads)};
  require(parts[0].has_value(), "QueryTensor is NULL, and no other tensor holds the Query");
  if (node.has("Bias")) add_biases(node, parts);
  const Operand& query = *parts[0];
  const Operand key = with_past(node, "Key", parts[1]);
  const Operand value = with_past(node, "Value", parts[2]);
  require(key.shape[0] == query.shape[0] && key.shape[3] == query.shape[3] &&
              ops::part_of(key.shape, 0, 3) == ops::part_of(value.shape, 0, 3),
          "by heads, QueryTensor is {}, KeyTensor {} and ValueTensor {}, which do not fit together",
          node.graph.text(query.shape), node.graph.text(key.shape), node.graph.text(value.shape));

  const Shape shape = ops::replaced(query.shape, 3, key.shape[2]);
  const Operand scores = ops::attention_scores(node.graph, query, key, [&](const Expr& sum, const Index& at) {
    const Expr product = sum * ops::like(sum, node.real("Scale"));
    Expr score =
        node.has("RelativePositionBias") ? product + node.spread("RelativePositionBias", shape) : product;
    if (node.integer("MaskType") != DML_MULTIHEAD_ATTENTION_MASK_TYPE_NONE)
      score =
          ir::select(is_unmasked(node, shape), score, product + ops::like(sum, node.real("MaskFilterValue")));
    if (!node.has("PastSequenceLengths")) return score;
    return ir::select(ir::le(at[3], past_length(node, at[0], shape[0]) + at[2]), score,
                      ops::lowest(sum.type()));
  });
  node.output(
      ops::merge_heads(ops::weighted_values(node.graph, ops::attention_weights(node.graph, scores), value)));
}

}  // namespace

Rules attention_rules() {
  return {
      {DML_OPERATOR_MULTIHEAD_ATTENTION, Types::floats, multihead_attention},
      {DML_OPERATOR_MULTIHEAD_ATTENTION1, Types::floats, multihead_attention},
  };
}

}  // namespace nnpass::directml
