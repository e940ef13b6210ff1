#include "frontend/ops/builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/size_math.h"
#include "ir/sizes.h"

namespace nnpass::ops {
namespace {

bool is_empty(const Shape& shape) { return ir::element_count(shape).is(0); }

constexpr int64_t kLongestShortList = 64;

bool reads_a_short_list(const ir::Graph& graph, const Expr& element) {
  const std::vector<Expr> loads = ir::loads_in(element);
  if (loads.size() != 1 || element.uses(ir::Variable::size) || element.has_fold()) return false;
  return ir::element_count(graph.values[loads[0].id()].shape).as_int().value_or(INT64_MAX) <=
         kLongestShortList;
}

Expr chosen_by(const Expr& position, const std::vector<Expr>& elements, size_t first, size_t end) {
  if (end - first == 1) return elements[first];
  const size_t middle = (first + end) / 2;
  return ir::select(ir::lt(position, middle), chosen_by(position, elements, first, middle),
                    chosen_by(position, elements, middle, end));
}

}  // namespace

Operand Builder::add_input(std::string name, DataType type, const Shape& shape) {
  check_shape(shape);
  const ir::ValueId value = graph_.add_input(std::move(name), type, shape);
  known_.note(value, false);
  ports_.insert(value);
  return graph_.operand(value);
}

void Builder::add_output(std::string name, const Operand& x) {
  origin_ = {name};
  std::optional<ir::ValueId> value = whole_value(x);
  if (!value || graph_.values[*value].constant || ports_.contains(*value)) value = add_node(ir::Map(), x);
  ports_.insert(*value);
  graph_.outputs.push_back({std::move(name), *value});
}

ir::Graph Builder::finish(const std::set<std::string>& padded) {
  std::erase_if(graph_.nodes, [&](const ir::Node& node) {
    return graph_.values[node.stores[0].value].constant || dropped_.contains(node.stores[0].value);
  });
  for (const ir::ValueId value : dropped_) graph_.values[value] = {};
  if (has_counts()) keep_counts_on_device(graph_, counts_, padded);
  if (first_temporary_size_) graph_.sizes.resize(*first_temporary_size_);
  return std::move(graph_);
}

Expr Builder::add_temporary_size(std::string name, ir::Interval range) {
  if (!first_temporary_size_) first_temporary_size_ = static_cast<int>(graph_.sizes.size());
  return add_size(std::move(name), range);
}

Expr Builder::count(const Operand& x, const Expr& bound) {
  if (bound.bounds().max == 0) return 0;
  const bool is_fixed = !known_.depends_on_data(x.element) && ir::fixed_sizes({bound}) && known_.elements(x);
  if (!allows_counts_ || is_in_loop_ || is_fixed) return size(x, "the size of its result");
  const Expr variable = add_temporary_size("the count of " + origin_.place, {0, bound.bounds().max});
  counts_.push_back({variable.id(), add_node(ir::Map(), x)});
  return variable;
}

void Builder::supply(const Operand& input, std::shared_ptr<const Resident> tensor) {
  stages_->set(input.element.id(), std::move(tensor));
}

Residents Builder::results() {
  std::vector<ir::ValueId> values;
  for (const ir::Port& output : graph_.outputs) values.push_back(output.value);
  stages_->compute(values);
  Residents tensors;
  for (const ir::ValueId value : values) tensors.push_back(stages_->tensor(value));
  return tensors;
}

void Builder::await_inputs(const std::string& reason) {
  awaits_inputs_ = true;
  fail(Fault::unsupported, "{}", reason);
}

void Builder::await_sizes(std::string_view what, const Shape& culprits) {
  awaited_sizes_ = ir::sizes_in(culprits);
  if (awaited_sizes_.empty()) {
    for (int id = 0; id < first_temporary_size_.value_or(std::ssize(graph_.sizes)); ++id)
      awaited_sizes_.insert(id);
  }
  await_inputs(
      fmt::format("{} depends on a size that varies, so each shape is compiled on first use; give the "
                  "inputs fixed shapes in order to compile it ahead or record it",
                  what));
}

Integers Builder::fixed(const Shape& sizes, std::string_view what) {
  if (auto values = ir::fixed_sizes(sizes)) return std::move(*values);
  if (stages_ == nullptr) await_sizes(what, sizes);
  Integers values;
  for (const Expr& size : sizes) values.push_back(stages_->executor().value_of(size));
  return values;
}

Origin Builder::set_origin(Origin origin) {
  // It is set twice for each operation: on the way in and on the way out.
  require(++origins_ <= 2 * kMaxNodes, "with its loops unrolled, the model is above the limit of {} nodes",
          kMaxNodes);
  for (; first_open_check_ < graph_.checks.size(); ++first_open_check_)
    graph_.checks[first_open_check_].end_result = static_cast<ir::ValueId>(graph_.values.size());
  return std::exchange(origin_, std::move(origin));
}

Operand Builder::draw() {
  if (graph_.draw < 0) {
    graph_.draw = graph_.add_value(DataType::u32, {ir::kDrawWords});
    known_.note(graph_.draw, false);
  }
  return graph_.operand(graph_.draw);
}

Binding Builder::bind(const Operand& x, bool four_bit) {
  const Operand stored = store(x);
  const std::optional<ir::ValueId> value = whole_value(stored);
  return {stored, four_bit, stages_ && value ? stages_->hold(*value) : nullptr};
}

void Builder::check_shape(const Shape& shape) {
  int64_t count = 1;
  for (const Expr& extent : shape) {
    expect(ir::le(0, extent), [&] { return fmt::format("the shape {} has a negative size", text(shape)); });
    count = saturating_mul(count, std::max<int64_t>(extent.bounds().max, 1));
  }
  require(count <= kMaxElements, "a tensor of {} is above the limit of {} elements", text(shape),
          kMaxElements);
}

Operand Builder::constant(const Tensor& tensor) {
  const Shape shape = ir::to_shape(tensor.sizes);
  check_shape(shape);
  const int64_t count = ir::element_count(shape).bounds().max;
  require(std::cmp_equal(tensor.content.size(), count * byte_size(tensor.type)),
          "a {} tensor of {} cannot have {} bytes", to_string(tensor.type), text(shape),
          tensor.content.size());
  if (count == 0) return {tensor.type, shape, ir::number(tensor.type, 0)};
  if (count == 1) {
    return {tensor.type, shape,
            ir::constant(tensor.type, ir::read_element(tensor.type, tensor.content.data(), 0))};
  }
  const ir::ValueId value = graph_.add_constant(tensor.type, shape, tensor.content);
  known_.note(value, false);
  return graph_.operand(value);
}

Operand Builder::list(DataType type, const Shape& shape, const std::vector<Expr>& elements) {
  std::vector<Expr> typed;
  for (const Expr& element : elements) typed.push_back(ir::cast(type, element));
  if (!std::ranges::all_of(typed, [](const Expr& element) { return element.op() == Op::constant; })) {
    return store({type, shape, chosen_by(ir::ravel(ir::axes(shape), shape), typed, 0, typed.size())});
  }
  const Tensor tensor = {type, ir::largest_sizes(shape), Bytes::allocate(typed.size() * byte_size(type))};
  for (int64_t i = 0; i < std::ssize(typed); ++i)
    ir::write_element(type, tensor.content.data(), i, typed[i].scalar());
  return constant(tensor);
}

std::optional<ir::ValueId> Builder::whole_value(const Operand& x) const {
  const auto value = graph_.whole_value(x);
  return value && graph_.values[*value].type == x.type ? value : std::nullopt;
}

ir::ValueId Builder::add_node(ir::Core core, const Operand& stored) {
  require(std::ssize(graph_.nodes) < kMaxNodes, "the model is above the limit of {} nodes", kMaxNodes);
  const ir::ValueId value =
      graph_.add_map(stored.type, stored.shape, [&](const Index&) { return stored.element; });
  graph_.nodes.back().core = std::move(core);
  graph_.nodes.back().names = {origin_.name};
  known_.note(value, true);
  ranges_.note_writer(value, static_cast<ir::NodeId>(graph_.nodes.size()) - 1);
  return value;
}

Operand Builder::store(const Operand& x) {
  if (whole_value(x)) return x;
  if (x.element.op() == Op::constant && ir::element_count(x.shape).is(1)) {
    return with_element(x, ir::cast(x.type, x.element));
  }
  return compute(ir::Map(), x);
}

Operand Builder::compute(ir::Core core, const Operand& stored) {
  check_shape(stored.shape);
  if (is_empty(stored.shape)) return with_element(stored, ir::number(stored.type, 0));
  const auto* reduce = std::get_if<ir::Reduce>(&core);
  if (reduce != nullptr && is_empty(reduce->over)) {
    return store(
        with_element(stored, ir::substitute(stored.element, ir::Variable::result, reduce->identities)));
  }
  if (reduce != nullptr) check_shape(reduce->over);
  return graph_.operand(add_node(std::move(core), stored));
}

Operand Builder::concat(const std::vector<Operand>& parts, int axis) {
  Shape shape = replaced(parts[0].shape, axis, 0);
  for (const Operand& part : parts) {
    require(part.type == parts[0].type, "cannot join {} and {}", to_string(parts[0].type),
            to_string(part.type));
    const auto mismatch = [&] {
      return fmt::format("cannot join {} and {} along axis {}", text(parts[0].shape), text(part.shape), axis);
    };
    expect(ir::boolean(part.shape.size() == shape.size()), mismatch);
    for (int i = 0; i < rank_of(part); ++i) {
      if (i != axis) expect(ir::eq(shape[i], part.shape[i]), mismatch);
      shape[i] = i == axis ? shape[i] + part.shape[i] : same(shape[i], part.shape[i], "the sizes");
    }
  }
  ir::Concat core = {axis};
  for (const Operand& part : parts) {
    if (!part.shape[axis].is(0))
      core.parts.push_back(broadcast(part, replaced(shape, axis, part.shape[axis])));
  }
  if (core.parts.size() == 1) return store(core.parts[0]);
  return compute(std::move(core), {parts[0].type, shape, ir::result(0, parts[0].type)});
}

void Builder::expect(const Expr& condition, const std::function<std::string()>& message) {
  if (condition.is(0)) fail(Fault::invalid, "{}", message());
  if (condition.is(1) || !expected_.insert(condition).second) return;
  if (stages_ != nullptr) {
    if (stages_->executor().value_of(condition) == 0) fail(Fault::invalid, "{}", message());
    return;
  }
  graph_.requirements.push_back({condition, fmt::format("{}: {}", origin_.place, message())});
}

void Builder::expect_indices(const Operand& indices, const Expr& low, const Expr& high,
                             std::string_view what) {
  constexpr int64_t kMostListed = 64;
  const Expr count = ir::element_count(indices.shape);
  if (reached_.is(0) || count.is(0) || ranges_.is_within(indices.element, low, high)) return;
  const std::string rule = fmt::format("is outside the range from {} to {}", text(low), text(high));
  const Operand list = reshaped(converted(indices, DataType::i64), {count});

  const bool is_listed =
      count.as_int() && *count.as_int() <= kMostListed && known_.is_quickly_known(list.element);
  if (const auto elements = is_listed ? known_.elements(list) : std::nullopt) {
    for (const Expr& element : *elements) {
      const Expr index = as_index(element);
      expect(~reached_ | (ir::le(low, index) & ir::le(index, high)),
             [&] { return fmt::format("{} {} {}", what, text(index), rule); });
    }
    return;
  }
  graph_.checks.push_back({.indices = sliced(list, 0, 0, ir::select(reached_, count, 0)),
                           .low = low,
                           .high = high,
                           .first_result = static_cast<ir::ValueId>(graph_.values.size()),
                           .end_result = INT32_MAX,
                           .node = origin_.name,
                           .message = {fmt::format("{}: {}", origin_.place, what), rule}});
}

Operand Builder::store_positions(const Operand& x, const Expr& extent) {
  Operand stored = store(x);
  if (const auto value = whole_value(stored)) ranges_.set(*value, {0, extent - 1});
  return stored;
}

Operand Builder::store_cache(const Operand& x) {
  Operand stored = store(x);
  if (const auto value = whole_value(stored)) graph_.values[*value].has_unused_places = true;
  return stored;
}

Expr Builder::same(const Expr& a, const Expr& b, std::string_view what) {
  expect(ir::eq(a, b), [&] { return fmt::format("{} differ: {} and {}", what, text(a), text(b)); });
  return b.as_int() || b.depth() < a.depth() ? b : a;
}

Operand Builder::shaped(const Operand& x, const Shape& shape, std::string_view what) {
  const auto mismatch = [&] {
    return fmt::format("{} must be {}, not {}", what, text(shape), text(x.shape));
  };
  expect(ir::boolean(x.shape.size() == shape.size()), mismatch);
  for (size_t i = 0; i < shape.size(); ++i) expect(ir::eq(x.shape[i], shape[i]), mismatch);
  return broadcast(x, shape);
}

Shape Builder::common_shape(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  // Two names may stand for one size, as for a mask's length and that of the keys. What is broadcast gives
  // way, so that the result visibly has the shape of the other, and can be fused with it.
  const auto dimensions = [](const Shape& x) {
    return std::ranges::count_if(x, [](const Expr& e) { return !e.is(1); });
  };
  const ptrdiff_t lead = dimensions(shape) - dimensions(shorter);
  for (size_t i = 0; i < shorter.size(); ++i) {
    Expr& extent = shape[shape.size() - shorter.size() + i];
    if (shorter[i].is(1)) continue;
    if (extent.is(1)) extent = shorter[i];
    const Expr own = extent;
    const Expr& other = shorter[i];
    const Expr& simpler = other.as_int() || other.depth() < own.depth() ? other : own;
    extent = lead == 0 || simpler.as_int() ? simpler : lead > 0 ? own : other;
    const bool own_stretches = may_stretch(own, other);
    const bool other_stretches = may_stretch(other, own);
    if (own_stretches && other_stretches && lead == 0) {
      extent = std::min(own.bounds().min, other.bounds().min) > 0 ? ir::max(own, other)
                                                                  : ir::select(ir::eq(own, 1), other, own);
    } else if (own_stretches != other_stretches &&
               (lead == 0 || (own_stretches ? other : own).bounds().min > 1)) {
      extent = own_stretches ? other : own;
    }
    for (const Expr& side : {own, other}) {
      expect_broadcast(side, extent, [&] {
        return fmt::format("the shapes {} and {} do not broadcast together", text(a), text(b));
      });
    }
  }
  return shape;
}

void Builder::expect_broadcast(const Expr& from, const Expr& to,
                               const std::function<std::string()>& message) {
  expect(ir::eq(from, to) | (ir::boolean(may_stretch(from, to)) & ir::eq(from, 1)), message);
}

Operand Builder::broadcast_to(const Operand& x, const Shape& shape, std::string_view what) {
  const auto mismatch = [&] {
    return fmt::format("{} is {}, which does not broadcast to {}", what, text(x.shape), text(shape));
  };
  expect(ir::boolean(x.shape.size() <= shape.size()), mismatch);
  for (size_t i = 0; i < x.shape.size(); ++i) {
    if (!x.shape[i].is(1)) expect_broadcast(x.shape[i], shape[shape.size() - x.shape.size() + i], mismatch);
  }
  return stretched(x, shape);
}

std::vector<Expr> Builder::elements(const Operand& x, std::string_view what) {
  // The host then reads these elements and no others, which would make runs differ that need not.
  const bool is_stored = stages_ != nullptr && ir::fixed_sizes(x.shape) &&
                         known_.depends_on_data(x.element) && !reads_a_short_list(graph_, x.element);
  if (auto list = known_.elements(is_stored ? store(x) : x)) return std::move(*list);
  require(ir::element_count(x.shape).bounds().min <= kMaxListedElements, "{} has too many elements", what);
  if (stages_ == nullptr && known_.depends_on_data(x.element)) {
    await_inputs(
        fmt::format("{} depends on data, so the model runs in stages that the host waits for, and cannot be "
                    "recorded",
                    what));
  }
  await_sizes(what, x.shape);
}

Shape Builder::sizes(const Operand& x, std::string_view what) {
  Shape sizes;
  const int64_t count = ir::element_count(x.shape).as_int().value_or(INT64_MAX);
  if (stages_ == nullptr || count > kLongestShortList || is_float(x.type) ||
      !known_.depends_on_data(x.element)) {
    for (const Expr& element : elements(x, what)) sizes.push_back(as_size(element));
    return sizes;
  }
  const Operand stored = store(x);
  for (int64_t i = 0; i < count; ++i) {
    // Most of a shape is usually known, though it is joined with what is not.
    const Expr element = known_.inlined(x.at(ir::unravel(i, x.shape)));
    if (known_.depends_on_data(element)) {
      stages_->compute({stored.element.id()});
      sizes.push_back(stages_->executor().read_size(*stages_->tensor(stored.element.id()), i, graph_));
    } else {
      sizes.push_back(size({x.type, {}, element}, what));
    }
  }
  return sizes;
}

Expr Builder::size(const Operand& x, std::string_view what) {
  require(ir::element_count(x.shape).is(1), "{} must have one element, but is {}", what, text(x.shape));
  return sizes(x, what)[0];
}

Expr Builder::as_size(const Expr& integer) {
  require(!is_float(integer.type()), "a size or position must be an integer, not {}",
          to_string(integer.type()));
  Expr size = as_index(integer);
  if (size.as_int() || size.bounds().within(-kMaxElements, kMaxElements)) return size;

  // Arithmetic in floats has no bounds that can be proved, but nearly always has its extremes at the ends of
  // the ranges.
  Integers smallest;
  Integers largest;
  for (const ir::NamedSize& named : graph_.sizes) {
    smallest.push_back(named.range.min);
    largest.push_back(named.range.max);
  }
  const auto [low, high] = std::minmax({ir::evaluate(size, smallest), ir::evaluate(size, largest)});
  expect(ir::le(low, size) & ir::le(size, high),
         [&] { return fmt::format("{} is outside its expected range", text(size)); });
  return ir::clamp(size, low, high);
}

Operand Builder::simplified_indices(const Operand& indices) {
  const auto formula = known_.as_affine(indices);
  return formula ? Operand{DataType::i64, indices.shape, ir::cast(DataType::i64, *formula)} : indices;
}

std::string Builder::text(const Shape& shape) const { return ir::to_string(shape, graph_.size_names()); }
std::string Builder::text(const Expr& size) const { return ir::to_string(size, graph_.size_names()); }

}  // namespace nnpass::ops
