#include "tiling/tracer.h"

#include <set>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "tiling/evaluator.h"

namespace nnpass::tiling {
namespace {

using ir::Expr;
using ir::ValueId;

constexpr int64_t kMostEntries = int64_t{1} << 23;
constexpr int64_t kMostPoints = int64_t{1} << 26;
constexpr int64_t kMostUnrolledSteps = 128;
/// Of nodes that do not depend on the input, which are traced by recursion.
constexpr int kLongestChain = 256;

uint32_t first_bits(size_t count) { return static_cast<uint32_t>((uint64_t{1} << count) - 1); }

int64_t count_points(std::span<const int64_t> sizes, uint32_t listed) {
  int64_t count = 1;
  for (size_t d = 0; d < sizes.size(); ++d)
    count = saturating_mul(count, (listed >> d & 1) != 0 ? sizes[d] : 1);
  return count;
}

/// Steps the listed coordinates in row-major order, and back to zeros after the last.
void advance(std::span<int64_t> at, std::span<const int64_t> sizes, uint32_t listed) {
  for (size_t d = sizes.size(); d-- > 0;) {
    if ((listed >> d & 1) == 0) continue;
    if (++at[d] < sizes[d]) return;
    at[d] = 0;
  }
}

/// The counter of a short loop may pick the taps of a filter, and so needs its values.
Expr with_short_loops_unrolled(const Expr& expr) {
  if (!expr.has_fold()) return expr;
  return ir::replace(expr, [](const Expr& loop) -> std::optional<Expr> {
    if (loop.op() != ir::Op::fold || loop.arg(3).has_fold()) return std::nullopt;
    const int64_t steps = loop.arg(0).arg(0).as_int().value_or(INT64_MAX);
    if (steps > kMostUnrolledSteps) return std::nullopt;
    Expr so_far = loop.arg(2);
    for (int64_t i = 0; i < steps; ++i) {
      so_far = ir::replace(loop.arg(3), [&](const Expr& part) -> std::optional<Expr> {
        if (part == loop.arg(0)) return Expr(i);
        return part == loop.arg(1) ? std::optional(so_far) : std::nullopt;
      });
    }
    return so_far;
  });
}

/// Adds the taps: the axes of a reduction that share a coordinate with a listed axis.
uint32_t with_taps(uint32_t listed, const std::vector<Expr>& loads, size_t rank) {
  uint32_t taps = 0;
  for (const Expr& load : loads) {
    for (const Expr& coordinate : ir::index_of(load)) {
      if ((coordinate.axes_used() & listed) != 0 && !coordinate.has_load())
        taps |= coordinate.axes_used() & ~first_bits(rank);
    }
  }
  return listed | taps;
}

/// The dimensions in which a load follows the listed axes of its node's domain, or all if it has no others.
uint32_t dimensions_followed(const Expr& load, uint32_t listed, size_t rank) {
  const ir::Index index = ir::index_of(load);
  uint32_t computable = 0;
  uint32_t followed = 0;
  for (size_t d = 0; d < index.size(); ++d) {
    const Expr& coordinate = index[d];
    if ((coordinate.axes_used() & ~listed) != 0 || coordinate.has_load() ||
        coordinate.uses(ir::Variable::local) || coordinate.uses(ir::Variable::result))
      continue;
    computable |= 1U << d;
    if ((coordinate.axes_used() & first_bits(rank)) != 0) followed |= 1U << d;
  }
  return computable == first_bits(index.size()) ? computable : followed;
}

/// Each entry stands for the content of its slice, so a constant that repeats along the axis is seen to.
void hash_slices(const ir::Value& constant, Footprints& footprints) {
  const std::vector<int64_t>& sizes = footprints.sizes;
  const int64_t count = count_points(sizes, UINT32_MAX);
  if (footprints.listed == 0 && count > 1) {
    footprints.entries = {{hash_bytes(constant.constant->span())}};
    return;
  }
  footprints.entries.resize(count_points(sizes, footprints.listed));
  std::vector<bool> is_begun(footprints.entries.size());
  std::vector<int64_t> at(sizes.size());
  for (int64_t i = 0; i < count; ++i, advance(at, sizes, UINT32_MAX)) {
    size_t place = 0;
    for (size_t d = 0; d < sizes.size(); ++d) place = footprints.lists(d) ? place * sizes[d] + at[d] : place;
    const Footprint element = known(ir::read_element(constant.type, constant.constant->data(), i));
    Footprint& entry = footprints.entries[place];
    entry = is_begun[place] ? joined(entry, element) : element;
    is_begun[place] = true;
  }
}

}  // namespace

Tracer::Tracer(ir::Graph graph, const std::string& input, size_t axis,
               const std::vector<std::string>& outputs)
    : graph_(std::move(graph)) {
  // A history has a size of 0 in its first frame, and of 1 later. Each tile is a first frame.
  for (const ir::NamedSize& size : graph_.sizes)
    named_sizes_.push_back(size.range.max == 1 ? size.range.min : size.range.max);
  const auto value_named = [](const std::vector<ir::Port>& ports, const std::string& name, const char* side) {
    const auto port = std::ranges::find(ports, name, &ir::Port::name);
    require(port != ports.end(), "the model has no {} {}", side, quote(name));
    return port->value;
  };
  for (const std::string& name : outputs) outputs_.push_back(value_named(graph_.outputs, name, "output"));

  const ValueId start = value_named(graph_.inputs, input, "input");
  Footprints& places =
      footprints_[start] = {ir::sizes_for(graph_.values[start].shape, named_sizes_), 1U << axis};
  for (int32_t place = 0; place < places.sizes.at(axis); ++place) places.entries.push_back({0, place, place});
  dependent_[start] = places.listed;
  define_needed();
  follow_input();
}

void Tracer::define_needed() {
  std::set<ValueId> needed(outputs_.begin(), outputs_.end());
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    for (size_t i = 0; i < node->stores.size(); ++i) {
      const ValueId value = node->stores[i].value;
      if (!needed.contains(value)) continue;
      const std::string name = node->names.empty() ? "" : node->names[0];
      if (!has_definition(*node) || node->stores[i].index != ir::axes(node->domain) ||
          !node->stores[i].when.is(1))
        fail(Fault::unsupported, "tiles might show: what node {} reads cannot be known", quote(name));
      const ir::Node plain = ir::definition_of(*node);
      Definition& definition = definitions_[value] = define(plain, plain.stores[i]);
      definition.name = name;
      needed.insert(definition.sources.begin(), definition.sources.end());
    }
  }
}

Tracer::Definition Tracer::define(const ir::Node& node, const ir::Store& store) const {
  Definition definition = {.space = ir::sizes_for(node.domain, named_sizes_), .rank = node.domain.size()};
  // A value that is known must be rounded as it is stored. The others need no more than their hash.
  definition.stored = with_short_loops_unrolled(store.element);
  if (!store.element.has_load())
    definition.stored = ir::cast(graph_.values[store.value].type, definition.stored);
  definition.loads = ir::loads_in(definition.stored);
  if (const auto* reduce = node.as<ir::Reduce>()) {
    for (const int64_t extent : ir::sizes_for(reduce->over, named_sizes_)) definition.space.push_back(extent);
    for (size_t i = 0; i < reduce->elements.size(); ++i) {
      definition.elements.push_back(with_short_loops_unrolled(reduce->elements[i]));
      for (const Expr& load : ir::loads_in(definition.elements[i])) definition.loads.push_back(load);
      for (const Expr& part : {reduce->identities[i], reduce->combine[i]})
        definition.combiner = hash_combine(definition.combiner, part.digest()[0]);
    }
    for (size_t d = definition.rank; d < definition.space.size(); ++d)
      definition.combiner = hash_combine(definition.combiner, definition.space[d]);
  }
  for (const Expr& load : definition.loads) definition.sources.push_back(load.id());
  return definition;
}

bool Tracer::reads_input(const Expr& expr) const {
  return std::ranges::any_of(ir::loads_in(expr),
                             [&](const Expr& load) { return dependent_.contains(load.id()); });
}

void Tracer::follow_input() {
  for (const ir::Node& node : graph_.nodes) {
    for (const ir::Store& store : node.stores) {
      const auto found = definitions_.find(store.value);
      if (found == definitions_.end()) continue;
      Definition& definition = found->second;
      bool is_dependent = false;
      for (const Expr& load : definition.loads) {
        const auto source = dependent_.find(load.id());
        if (source == dependent_.end()) continue;
        is_dependent = true;
        last_reader_[load.id()] = store.value;
        const ir::Index index = ir::index_of(load);
        for (size_t d = 0; d < index.size(); ++d) {
          if ((source->second >> d & 1) != 0 && !reads_input(index[d]))
            definition.listed |= index[d].axes_used();
        }
      }
      if (!is_dependent) continue;
      definition.listed = with_taps(definition.listed, definition.loads, definition.rank);
      dependent_[store.value] = definition.listed & first_bits(definition.rank);
      traced_.push_back(store.value);
      most_points_ = std::max(most_points_, count_points(definition.space, definition.listed));
    }
  }
  for (const ValueId output : outputs_) last_reader_.erase(output);
}

const Footprints* Tracer::trace_to(ValueId value) {
  const auto end = std::find(traced_.begin() + static_cast<ptrdiff_t>(done_), traced_.end(), value);
  while (end != traced_.end() && !footprints_.contains(value)) {
    const ValueId next = traced_[done_++];
    const Definition& definition = definitions_.at(next);
    footprints_[next] = evaluate(definition, definition.listed, 0);
    for (const ValueId source : definition.sources) {
      const auto last = last_reader_.find(source);
      if (last != last_reader_.end() && last->second == next) footprints_.erase(source);
    }
    independent_.clear();
  }
  const auto found = footprints_.find(value);
  return found != footprints_.end() ? &found->second : nullptr;
}

Footprints Tracer::evaluate(const Definition& definition, uint32_t listed, int depth) {
  const std::vector<int64_t>& space = definition.space;
  const uint32_t domain = listed & first_bits(definition.rank);
  const uint32_t over = listed & ~domain;
  if (count_points(space, domain) > kMostEntries || count_points(space, listed) > kMostPoints ||
      depth > kLongestChain) {
    fail(Fault::unsupported, "tiles might show: node {} relates too many places to be followed",
         quote(definition.name));
  }
  const auto source = [&](const Expr& load) -> const Footprints& {
    if (dependent_.contains(load.id())) return footprints_.at(load.id());
    return independent(load.id(), dimensions_followed(load, listed, definition.rank), depth + 1);
  };
  Evaluator elements(definition.elements, listed, named_sizes_, source);
  Evaluator stored({definition.stored}, listed, named_sizes_, source);

  Footprints result = {{space.begin(), space.begin() + static_cast<ptrdiff_t>(definition.rank)}, domain};
  result.entries.resize(count_points(space, domain));
  const int64_t terms = definition.elements.empty() ? 0 : count_points(space, over);
  std::vector<int64_t> at(space.size());
  for (Footprint& entry : result.entries) {
    Footprint reduced = {definition.combiner};
    for (int64_t term = 0; term < terms; ++term, advance(at, space, over)) {
      elements.run(at, {});
      for (size_t i = 0; i < definition.elements.size(); ++i) reduced = joined(reduced, elements.root(i));
    }
    stored.run(at, reduced);
    entry = stored.root(0);
    advance(at, space, domain);
  }
  return result;
}

const Footprints& Tracer::independent(ValueId value, uint32_t listed, int depth) {
  if (const auto found = independent_.find({value, listed}); found != independent_.end())
    return found->second;
  Footprints result = {ir::sizes_for(graph_.values[value].shape, named_sizes_), listed};
  if (graph_.values[value].constant) {
    hash_slices(graph_.values[value], result);
  } else if (const auto found = definitions_.find(value); found != definitions_.end()) {
    const Definition& definition = found->second;
    result = evaluate(definition, with_taps(listed, definition.loads, definition.rank), depth);
  } else {
    // Another input, of which nothing is known. Inputs are numbered alike at every size.
    result = {result.sizes, 0, {{hash_combine(0, value)}}};
  }
  return independent_[{value, listed}] = std::move(result);
}

}  // namespace nnpass::tiling
