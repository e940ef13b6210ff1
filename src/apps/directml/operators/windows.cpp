#include "apps/directml/operators/windows.h"

#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

size_t spatial_rank(const Node& node) { return node.positive("DimensionCount"); }

Integers dilations_of(const Node& node) {
  const size_t rank = spatial_rank(node);
  return node.has("Dilations") ? node.integers("Dilations", rank, 1) : Integers(rank, 1);
}

/// How many places a window has along each dimension of a picture and its padding.
Shape places_in(const Node& node, const Shape& picture, const Integers& taps) {
  Shape places;
  for (size_t i = 0; i < taps.size(); ++i) {
    const Expr room = picture[i] + node.padding("StartPadding", taps.size())[i] +
                      node.padding("EndPadding", taps.size())[i] - (taps[i] - 1) * dilations_of(node)[i] - 1;
    places.push_back(room / node.integers("Strides", taps.size(), 1)[i] + 1);
    require(places[i].as_int() > 0, "WindowSizes is larger than the picture and its padding");
  }
  return places;
}

void unfold(Node& node) {
  const Operand x = picture_in(node);
  const Integers& taps = node.integers("WindowSizes", spatial_rank(node), 1);
  const Shape picture = ops::part_of(x.shape, 2);
  const Shape places = places_in(node, picture, taps);
  const Window window(node, picture, taps, places);
  const Shape patch = ops::joined({x.shape[1]}, ir::to_shape(taps));
  const Shape shape = {x.shape[0], ir::element_count(patch), ir::element_count(places)};
  node.output(ops::tabulate(x.type, shape, [&](const Index& at) {
    const Index row = ir::unravel(at[1], patch);
    const Index source =
        ops::joined({at[0], row[0]}, window.source(ir::unravel(at[2], places), ops::part_of(row, 1)));
    return ir::guarded(ir::inside(source, x.shape), x.at(source));
  }));
}

void fold(Node& node) {
  const size_t rank = spatial_rank(node);
  const Shape shape = node.shape();
  require(shape.size() >= rank + 2, "OutputTensor must have 2 dimensions more than DimensionCount");
  const Shape picture = picture_sizes(node, "Output");
  const Shape planes = ops::part_of(shape, shape.size() - rank - 2, shape.size() - rank);
  const Integers& taps = node.integers("WindowSizes", rank, 1);
  const Shape block = ir::to_shape(taps);
  const Shape places = places_in(node, picture, taps);
  const Operand columns =
      node.shaped("Input", {planes[0], planes[1] * ir::element_count(block), ir::element_count(places)});
  node.output(Window(node, picture, taps, places).summed_back(planes, [&](const Index& at, const Index& tap) {
    return columns.at({at[0], at[1] * ir::element_count(block) + ir::ravel(tap, block),
                       ir::ravel(ops::part_of(at, 2), places)});
  }));
}

}  // namespace

Operand picture_in(const Node& node, std::string_view field) {
  return with_context("DimensionCount",
                      [&] { return node.input(field, node.positive("DimensionCount") + 2); });
}

Shape picture_sizes(const Node& node, std::string_view field) {
  const Shape shape = ops::joined(Shape(DML_TENSOR_DIMENSION_COUNT_MAX1, 1), node.shape(field));
  require(spatial_rank(node) <= shape.size(), "DimensionCount cannot be {}", spatial_rank(node));
  return ops::part_of(shape, shape.size() - spatial_rank(node));
}

Window::Window(const Node& node, Shape picture, const Integers& taps, const Shape& places)
    : node_(node), picture_(std::move(picture)) {
  const size_t rank = spatial_rank(node);
  const Integers after = node.padding("EndPadding", rank);
  given_ = {taps,
            node.integers("Strides", rank, 1),
            dilations_of(node),
            ir::to_shape(node.padding("StartPadding", rank)),
            ir::to_shape(after),
            places};
  pads_.resize(2 * rank);
  for (int i = 0; i < given_.rank(); ++i) {
    const int64_t stride = given_.strides[i];
    const Expr skipped = ir::max(ir::ceil_div(-given_.pads_before[i], stride), 0);
    const Expr before = given_.pads_before[i] + skipped * stride;
    const Expr room = picture_[i] + before - given_.reach(i);
    const Expr needed = (skipped + places[i] - 1) * stride - room;
    // A plug-in sees the caller's own padding, where that gives the size.
    const bool fits = after[i] >= 0 && ((after[i] - needed) / stride).is(0);
    pads_[i] = *before.as_int();
    pads_[rank + i] = fits ? after[i] : std::max<int64_t>(*needed.as_int(), 0);
    skipped_.push_back(skipped);
    computed_.push_back((room + pads_[rank + i]) / stride + 1);
  }
}

Attributes Window::attributes() const {
  return {{"strides", given_.strides}, {"dilations", given_.dilations}, {"pads", pads_}};
}

Operand Window::cut(Operand y) const {
  for (int i = 0; i < given_.rank(); ++i) y = ops::sliced(y, i + 2, skipped_[i], given_.output[i]);
  return y;
}

bool Window::is_whole_picture() const {
  const Shape ones(picture_.size(), 1);
  return ir::to_shape(given_.taps) == picture_ && given_.pads_before == Shape(ones.size(), 0) &&
         ir::to_shape(given_.dilations) == ones && given_.output == ones;
}

Expr Window::taps_inside(const Index& place) const {
  const Index first = source(place, Index(place.size(), 0));
  Expr count = 1;
  for (int i = 0; i < given_.rank(); ++i) {
    const auto taps_before = [&](const Expr& end) {
      return ir::clamp(ir::ceil_div(end - first[i], given_.dilations[i]), 0, given_.taps[i]);
    };
    count = count * (taps_before(picture_[i]) - taps_before(0));
  }
  return count;
}

Operand Window::where_empty(const Operand& y, double value) const {
  const Index first = source(ir::axes(given_.output), Index(picture_.size(), 0));
  bool may_be_empty = false;
  for (int i = 0; i < given_.rank(); ++i) {
    const int64_t size = *picture_[i].as_int();
    may_be_empty = may_be_empty || !first[i].bounds().within(1 - given_.reach(i), size - 1) ||
                   given_.dilations[i] > size;
  }
  if (!may_be_empty) return y;
  const Expr is_empty = ir::eq(taps_inside(ops::part_of(ir::axes(y.shape), 2)), 0);
  return ops::with_element(y, ir::select(is_empty, ops::like(y.element, value), y.element));
}

Operand Window::summed_back(const Shape& planes, const Term& term) const {
  const Shape block = ir::to_shape(given_.taps);
  const Shape rows = ops::joined({planes[1]}, block);
  const Shape shape = {planes[0], ir::element_count(rows), ir::element_count(computed_)};
  const Operand columns = ops::tabulate(compute_type(node_.type()), shape, [&](const Index& at) {
    const Index row = ir::unravel(at[1], rows);
    Index place = ir::unravel(at[2], computed_);
    for (size_t i = 0; i < place.size(); ++i) place[i] = place[i] - skipped_[i];
    return ir::guarded(ir::inside(place, given_.output),
                       term(ops::joined({at[0], row[0]}, place), ops::part_of(row, 1)));
  });
  const auto listed = [&](const Shape& sizes) {
    return node_.graph.list(DataType::i64, {sizes.size()}, sizes);
  };
  return node_.onnx("Col2Im", {columns, listed(picture_), listed(block)}, attributes());
}

Operand forward_filter(const Node& node, const Operand& x) {
  Operand filter = picture_in(node, "Filter");
  const int64_t groups = node.positive("GroupCount");
  require(filter.shape[1] * groups == x.shape[1] && (filter.shape[0] % groups).is(0),
          "FilterTensor is {}, which with a GroupCount of {} does not fit InputTensor's {}",
          node.graph.text(filter.shape), groups, node.graph.text(x.shape));
  return filter;
}

Operand convolved(const Node& node, std::string_view type, const Operands& operands, const Shape& places) {
  const Window window(node, ops::part_of(operands[0]->shape, 2),
                      ir::largest_sizes(ops::part_of(operands[1]->shape, 2)), places);
  Attributes attributes = window.attributes();
  attributes["group"] = node.positive("GroupCount");
  return window.cut(node.onnx(type, operands, attributes));
}

std::optional<Operand> per_channel(const Node& node, std::string_view field, const Expr& channels) {
  if (!node.has(field)) return std::nullopt;
  const Operand x = node.input(field);
  const Expr count = ir::element_count(x.shape);
  require(count == channels || count.is(1), "{}Tensor is {}, but there are {} output channels", field,
          node.graph.text(x.shape), node.graph.text(channels));
  return ops::broadcast(ops::reshaped(x, {count}), {channels});
}

Rules window_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_UNFOLD, any, unfold},
      {DML_OPERATOR_FOLD, numbers, fold},
  };
}

}  // namespace nnpass::directml
