#include "kernels/portable/parts/sources.h"

#include <algorithm>

#include "base/integers.h"
#include "codegen/vectors.h"
#include "ir/rewrite.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

/// Each `count` channels along dimension 1 followed by zeros, up to `padded`.
ir::Operand with_padded_channels(const ir::Operand& operand, int64_t first, int64_t count, int64_t padded,
                                 int64_t repeats) {
  ir::Shape shape = operand.shape;
  shape[1] = padded * repeats;
  ir::Index index = axes(shape);
  const ir::Expr inner = index[1] % padded;
  index[1] = first + index[1] / padded * count + inner;
  return {operand.type, shape, guarded(lt(inner, count), operand.at(index))};
}

bool is_read_in_vectors(const ir::Graph& graph, const std::function<plan::Layout(ir::ValueId)>& layout_of,
                        const ir::Operand& source, int vector_width) {
  if (source.element.op() != ir::Op::load || graph.values[source.element.id()].type != source.type)
    return false;
  ir::Shape vectors = source.shape;
  vectors[1] = vectors[1] / vector_width;
  const plan::Layout layout = layout_of(source.element.id());
  const auto load_of = [&](int channel) {
    ir::Index index = axes(vectors);
    index[1] = index[1] * vector_width + channel;
    const ir::Expr load = source.at(index);
    if (load.op() != ir::Op::load) return load;
    return ir::load(load.id(), load.type(), {layout.offset(index_of(load))}, condition_of(load));
  };
  const ir::Expr first = load_of(0);
  return codegen::is_vector_load(vector_width, load_of) &&
         std::ranges::none_of(first.args(), &ir::Expr::has_load);
}

/// The source as it goes on to the end of its last vector, if its blocks reach that far.
std::optional<ir::Operand> to_end_of_block(const ir::Graph& graph,
                                           const std::function<plan::Layout(ir::ValueId)>& layout_of,
                                           const ir::Operand& source, int vector_width) {
  if (source.element.op() != ir::Op::load) return std::nullopt;
  const auto holds_vectors = [&](const plan::Layout::Axis& axis) { return axis.block % vector_width == 0; };
  ir::Shape shape = source.shape;
  shape[1] = round_up(*shape[1].as_int(), vector_width);
  const ir::Operand whole = {source.type, shape, source.at(axes(shape))};
  const bool is_in_blocks = std::ranges::any_of(layout_of(source.element.id()).axes, holds_vectors);
  return is_in_blocks && is_read_in_vectors(graph, layout_of, whole, vector_width) ? std::optional(whole)
                                                                                   : std::nullopt;
}

}  // namespace

std::pair<ir::Operand, int64_t> without_mask(const ir::Operand& source) {
  if (source.element.op() != ir::Op::select) return {source, *source.shape[1].as_int()};
  int64_t channels = *source.shape[1].as_int();
  while (substitute(source.element.arg(0), ir::Variable::axis, {ir::Expr(), channels - 1}).is(0)) --channels;
  return {{source.type, source.shape, source.element.arg(1)}, channels};
}

void add_conversions(const plan::Site& site, const ir::Conv& conv, int vector_width, plan::Offer& offer,
                     bool masks) {
  const auto layout_of = [&](ir::ValueId value) {
    if (const plan::Layout* fixed = site.fixed_layout(value)) return *fixed;
    const ir::Shape& shape = site.graph.values[value].shape;
    const auto preference = offer.layout_preferences.find(value);
    return (preference != offer.layout_preferences.end() ? preference->second
                                                         : plan::MemoryFormat::row_major(shape.size()))
        .of(shape);
  };
  for (const ir::Operand& source : conv.groups > 1 ? std::vector{conv.input()} : conv.sources) {
    const int64_t count = *source.shape[1].as_int() / conv.groups;
    if (count == 0 || site.graph.is_constant(source.element)) continue;
    if (count % vector_width == 0 && is_read_in_vectors(site.graph, layout_of, source, vector_width))
      continue;
    if (masks && conv.groups == 1 && to_end_of_block(site.graph, layout_of, source, vector_width)) continue;
    const DataType stored =
        source.element.op() == ir::Op::load ? site.graph.values[source.element.id()].type : source.type;
    const double padding = static_cast<double>(round_up(count, vector_width)) / static_cast<double>(count);
    offer.conversions.push_back(plan::count_of(source.shape) *
                                (byte_size(stored) + padding * byte_size(source.type)));
  }
}

void read_in_vectors(plan::Builder& builder, ir::Conv& conv, int vector_width, bool masks) {
  if (conv.groups > 1) conv.sources = {conv.input()};
  const auto layout_of = [&](ir::ValueId value) { return builder.layout(value); };
  ir::Concat weights = {.axis = 1};
  int64_t first = 0;
  bool is_padded = false;
  for (ir::Operand& source : conv.sources) {
    const int64_t count = *source.shape[1].as_int() / conv.groups;
    const int64_t padded = round_up(count, vector_width);
    weights.parts.push_back(with_padded_channels(conv.weights, first, count, padded, 1));
    first += count;
    is_padded = is_padded || padded != count;
    if (padded == count && is_read_in_vectors(builder.graph(), layout_of, source, vector_width)) continue;
    if (const auto whole = masks && conv.groups == 1
                               ? to_end_of_block(builder.graph(), layout_of, source, vector_width)
                               : std::nullopt) {
      source = *whole;
      source.element = select(lt(ir::axis(1, padded), count), source.element, 0);
      continue;
    }
    const ir::ValueId converted =
        builder.materialize(with_padded_channels(source, 0, count, padded, conv.groups),
                            plan::MemoryFormat::channel_blocks(source.shape.size(), vector_width));
    source = builder.graph().operand(converted);
  }
  if (is_padded) conv.weights = weights.joined();
}

}  // namespace nnpass::portable
