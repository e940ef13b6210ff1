#include "match/pixel_chain.h"

#include <algorithm>
#include <set>

#include "ir/inverse.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "match/gemm.h"

namespace nnpass::match {
namespace {

using ir::Expr;

constexpr size_t kMostChainMembers = 40;
/// For the channels of a node, and for the terms of each.
constexpr int64_t kMostInPixel = 1024;

bool fits_in_pixel(const ir::Shape& shape) {
  return ir::element_count(shape).bounds().within(1, kMostInPixel) && ir::fixed_sizes(shape);
}

/// What the sum of a Conv or a MatMul goes over, with the channels last.
ir::Shape terms_of(const GemmShape& gemm) {
  ir::Shape terms;
  for (const GemmAxis& axis : gemm.axes) terms.emplace_back(axis.taps);
  terms.push_back(gemm.k_per_tap);
  return terms;
}

/// The factors at a point of the node's domain, with the terms on the axes from `first_term` on.
PixelChain::Layer factors_at(const ir::Node& node, ir::Index point, int first_term) {
  const Gemm gemm = gemm_of(node);
  const Expr column = point[gemm.column_axis];
  point.erase(point.begin() + static_cast<ptrdiff_t>(gemm.column_axis));
  const ir::Index term = ir::axes(terms_of(gemm), first_term);
  const ir::Operand input = ir::Concat{static_cast<int>(gemm.axes.size()), gemm.sources}.joined();
  ir::Index read;
  Expr in_picture = ir::boolean(true);
  for (size_t i = 0; i < gemm.axes.size(); ++i) {
    const GemmAxis& axis = gemm.axes[i];
    read.push_back(point[i] * axis.stride + term[i] * axis.dilation - axis.pad);
    if (!gemm.is_dense_pointwise && i >= gemm.column_axis)
      in_picture = in_picture & inside(read.back(), input.shape[i]);
  }
  read.push_back(gemm.groups == 1 ? term.back() : column / gemm.columns * gemm.k_per_tap + term.back());
  point.insert(point.end(), term.begin(), term.end());
  point.push_back(column);
  return {gemm.weights.type, guarded(in_picture, input.at(read)), gemm.weights.at(point)};
}

/// Which axes of a first node's domain may be its channels, as masks.
std::vector<uint32_t> possible_channel_axes(const ir::Node& node) {
  if (is_gemm(node)) return {1U << gemm_shape_of(node).column_axis};
  const size_t rank = node.domain.size();
  std::vector<uint32_t> masks = {0};
  if (rank < 2) return masks;
  const auto add = [&](uint32_t mask, size_t axis) {
    if (!node.domain[axis].is(1) && std::ranges::count(masks, mask) == 0) masks.push_back(mask);
  };
  add(2, 1);
  add(1U << (rank - 1), rank - 1);
  if (rank > 2) add(3, 0);
  return masks;
}

std::vector<Expr> loads_of(const ir::Node& node) {
  std::vector<Expr> loads;
  for_each_expr(node, [&](const Expr& expr, const ir::Shape&) {
    std::ranges::copy(loads_in(expr), std::back_inserter(loads));
  });
  return loads;
}

/// A node that is added while planning has no readers on record.
bool has_known_readers(const ir::Uses& uses, ir::ValueId value, ir::NodeId writer) {
  return value < std::ssize(uses.readers) && uses.writer[value] == writer;
}

}  // namespace

int64_t PixelChain::Member::channel_count() const { return ir::element_count(channels).bounds().max; }
int64_t PixelChain::Member::term_count() const { return ir::element_count(terms).bounds().max; }

std::optional<PixelChain> PixelChain::from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first,
                                           const std::function<bool(const PixelChain&)>& fits) {
  if (!has_definition(graph.nodes[first])) return std::nullopt;
  // Of two chains of one length, prefer the one whose threads share most among their channels.
  const auto merit = [](const PixelChain& chain) {
    return std::pair(chain.members_.size(), chain.members_[0].channel_count() > 1);
  };
  std::optional<PixelChain> best;
  for (const uint32_t channel_axes : possible_channel_axes(graph.nodes[first])) {
    PixelChain chain;
    if (!chain.start(graph, first, channel_axes) || !fits(chain)) continue;
    chain.grow(graph, uses, fits);
    if (!best || merit(chain) > merit(*best)) best = std::move(chain);
  }
  return best;
}

std::optional<size_t> PixelChain::writer_of(ir::ValueId value) const {
  const auto found = std::ranges::find_if(members_, [&](const Member& member) {
    return std::ranges::count(member.node.stores, value, &ir::Store::value) != 0;
  });
  return found == members_.end() ? std::nullopt : std::optional<size_t>(found - members_.begin());
}

std::vector<size_t> PixelChain::readers_of(ir::ValueId value) const {
  std::vector<size_t> readers;
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    if (std::ranges::count(member.inside_inputs, value) + std::ranges::count(member.outside_inputs, value) !=
        0)
      readers.push_back(i);
  }
  return readers;
}

bool PixelChain::is_needed_outside(const ir::Uses& uses, ir::ValueId value) const {
  if (!has_known_readers(uses, value, members_[*writer_of(value)].id) || uses.is_output[value]) return true;
  return uses.readers[value].empty() || std::ranges::any_of(uses.readers[value], [&](ir::NodeId reader) {
           return std::ranges::count(members_, reader, &Member::id) == 0;
         });
}

bool PixelChain::start(const ir::Graph& graph, ir::NodeId id, uint32_t channel_axes) {
  const ir::Shape& domain = graph.nodes[id].domain;
  ir::Index point(domain.size());
  for (size_t i = 0; i < domain.size(); ++i) {
    if ((channel_axes >> i & 1) != 0 || domain[i].is(1)) continue;
    point[i] = ir::axis(static_cast<int>(pixels_.size()), domain[i]);
    pixels_.push_back(domain[i]);
  }
  return add(graph, id, std::move(point));
}

void PixelChain::grow(const ir::Graph& graph, const ir::Uses& uses,
                      const std::function<bool(const PixelChain&)>& fits) {
  while (members_.size() < kMostChainMembers) {
    std::set<ir::NodeId> waiting;
    for (const Member& member : members_) {
      for (const ir::Store& store : member.node.stores) {
        if (!has_known_readers(uses, store.value, member.id)) return;
        // Where chains are switched off, every value counts as an output.
        if (uses.is_output[store.value] && members_.size() == 1) return;
        const std::vector<ir::NodeId>& readers = uses.readers[store.value];
        const auto next = std::ranges::upper_bound(readers, members_.back().id);
        if (next != readers.end()) waiting.insert(*next);
      }
    }
    PixelChain longer = *this;
    if (waiting.empty() || !longer.take_reader(graph, *waiting.begin())) return;
    PixelChain longest = longer;
    longest.take_writers(graph, uses);
    if (longest.members_.size() > longer.members_.size() && fits(longest)) {
      *this = std::move(longest);
    } else if (fits(longer)) {
      *this = std::move(longer);
    } else {
      return;
    }
  }
}

bool PixelChain::take_reader(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph.nodes[id];
  if (!has_definition(node)) return false;
  if (is_gemm(node) && !fits_in_pixel(terms_of(gemm_shape_of(node)))) return false;
  for (const Expr& load : loads_of(definition_of(node))) {
    const auto writer = writer_of(load.id());
    if (!writer) continue;
    const auto store = std::ranges::find(members_[*writer].node.stores, load.id(), &ir::Store::value);
    // In a padded or rolled tensor, a guarded load matches its own pixel only where the guard holds.
    uint32_t own_pixel_axes = 0;
    for (size_t i = 0; i < store->index.size(); ++i)
      own_pixel_axes |= varies_with_pixel(store->index[i]) ? load.arg(i + 1).axes_used() : 0;
    if (condition_of(load).has_load() || (condition_of(load).axes_used() & own_pixel_axes) != 0 ||
        condition_of(load).uses(ir::Variable::size)) {
      continue;
    }
    return take_matching(graph, id, index_of(load), ir::Index(store->index), graph.values[load.id()].shape);
  }
  return false;
}

/// Takes in the nodes after the first that feed the chain from the side.
void PixelChain::take_writers(const ir::Graph& graph, const ir::Uses& uses) {
  const auto can_wait = [&](const ir::Store& store) {
    return std::ranges::all_of(uses.readers[store.value], [&](ir::NodeId reader) {
      return reader > members_.back().id || std::ranges::count(members_, reader, &Member::id) != 0;
    });
  };
  // Last first, so that a node's readers have had their turn.
  for (ir::NodeId below = members_.back().id; members_.size() < kMostChainMembers;) {
    std::pair<ir::NodeId, ir::ValueId> next = {members_[0].id, 0};
    for (const Member& member : members_) {
      for (const ir::ValueId input : member.outside_inputs) {
        if (uses.writer[input] < below && uses.writer[input] > next.first) next = {uses.writer[input], input};
      }
    }
    below = next.first;
    if (below == members_[0].id) return;
    const ir::Node& node = graph.nodes[below];
    if (!has_definition(node) || !std::ranges::all_of(node.stores, can_wait)) continue;
    if (PixelChain wider = *this; wider.take_writer(graph, below, next.second)) *this = std::move(wider);
  }
}

bool PixelChain::take_writer(const ir::Graph& graph, ir::NodeId id, ir::ValueId value) {
  const ir::Node& node = graph.nodes[id];
  const std::vector<Expr> loads = loads_of(members_[readers_of(value)[0]].node);
  const auto load = std::ranges::find_if(
      loads, [&](const Expr& each) { return each.id() == value && is_of_channel(condition_of(each)); });
  if (load == loads.end()) return false;
  const ir::Index read = index_of(*load);
  // Each of the writer's pixels must be computed exactly once.
  ir::Index position;
  ir::Shape shape;
  for (size_t i = 0; i < read.size(); ++i) {
    if (!varies_with_pixel(read[i])) continue;
    if (read[i].axes_used() > pixel_axes()) return false;
    position.push_back(read[i]);
    shape.push_back(graph.values[value].shape[i]);
  }
  return ir::invert(position, pixels_, shape, ir::axes(shape)) &&
         take_matching(graph, id, std::ranges::find(node.stores, value, &ir::Store::value)->index, read,
                       graph.values[value].shape);
}

/// Adds a node that touches a tensor of `shape` at `own`, where the chain touches it at `placed`.
bool PixelChain::take_matching(const ir::Graph& graph, ir::NodeId id, const ir::Index& own,
                               const ir::Index& placed, const ir::Shape& shape) {
  ir::Index index;
  ir::Index position;
  ir::Shape extents;
  uint32_t own_pixel_axes = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (!varies_with_pixel(placed[i])) continue;
    if (placed[i].axes_used() > pixel_axes() || placed[i].has_load()) return false;
    index.push_back(own[i]);
    position.push_back(placed[i]);
    extents.push_back(shape[i]);
    own_pixel_axes |= own[i].axes_used();
  }
  ir::Shape space = graph.nodes[id].domain;
  if (own_pixel_axes >> space.size() != 0) return false;
  for (size_t i = 0; i < space.size(); ++i) {
    if ((own_pixel_axes >> i & 1) == 0) space[i] = 1;
  }
  const Expr count = ir::element_count(pixels_);
  if (ir::element_count(space) != count || ir::element_count(extents) != count) return false;
  auto inverse = ir::invert(index, space, extents, position);
  if (!inverse) return false;
  for (size_t i = 0; i < space.size(); ++i) {
    if ((own_pixel_axes >> i & 1) == 0) inverse->point[i] = Expr();
  }
  return add(graph, id, std::move(inverse->point));
}

/// `point` gives the node's axes in terms of the pixels. Those that it leaves undefined are channels.
bool PixelChain::add(const ir::Graph& graph, ir::NodeId id, ir::Index point) {
  constexpr size_t kMostAxes = 24;
  const ir::Node& original = graph.nodes[id];
  Member member = {.id = id};
  for (size_t i = 0; i < point.size(); ++i) {
    if (point[i].defined()) continue;
    point[i] = ir::axis(static_cast<int>(pixels_.size() + member.channels.size()), original.domain[i]);
    if (!original.domain[i].is(1)) member.channels.push_back(original.domain[i]);
  }
  if (const auto* reduce = original.as<ir::Reduce>()) member.terms = reduce->over;
  if (is_gemm(original)) member.terms = terms_of(gemm_shape_of(original));
  const size_t first_term = pixels_.size() + member.channels.size();
  if (!fits_in_pixel(member.channels) || !fits_in_pixel(member.terms) ||
      first_term + member.terms.size() > kMostAxes) {
    return false;
  }

  ir::Node& node = member.node;
  node = is_gemm(original) ? ir::Node{.stores = original.stores} : definition_of(original);
  ir::Index with_terms = point;
  std::ranges::copy(ir::axes(member.terms, static_cast<int>(first_term)), std::back_inserter(with_terms));
  bool is_plain = true;
  for_each_expr(node, [&](Expr& expr, const ir::Shape&) {
    is_plain = is_plain && !expr.has_fold();
    if (is_plain) expr = substitute(expr, ir::Variable::axis, with_terms);
  });
  node.domain = pixels_;
  node.domain.insert(node.domain.end(), member.channels.begin(), member.channels.end());
  if (is_gemm(original)) {
    const Layer factors = factors_at(original, point, static_cast<int>(first_term));
    node.core = ir::Reduce::sum(member.terms, factors.input * factors.weight);
    const bool input_has_channel = (factors.input.axes_used() & ((1U << first_term) - 1)) > pixel_axes();
    is_plain = is_plain && !factors.input.has_fold() && !factors.weight.has_fold();
    if (!varies_with_pixel(factors.weight) && graph.is_constant(factors.weight) && !input_has_channel)
      member.layer = factors;
  }
  const auto has_fixed_place = [](const ir::Store& store) {
    return std::ranges::none_of(store.index,
                                [](const Expr& e) { return e.has_load() || e.uses(ir::Variable::result); });
  };
  if (!is_plain || !std::ranges::all_of(node.stores, has_fixed_place)) return false;
  member.outside_inputs = inputs_of(node);
  members_.insert(std::ranges::upper_bound(members_, id, {}, &Member::id), std::move(member));

  for (Member& reader : members_) {
    for (const ir::ValueId input : std::vector(reader.outside_inputs)) {
      const auto writer = writer_of(input);
      if (!writer) continue;
      if (!reads_within_pixel(reader, members_[*writer])) return false;
      std::erase(reader.outside_inputs, input);
      reader.inside_inputs.push_back(input);
    }
  }
  return true;
}

bool PixelChain::is_of_channel(const Expr& expr) const {
  return !varies_with_pixel(expr) && !expr.has_load() && !expr.uses(ir::Variable::size) &&
         !expr.uses(ir::Variable::result);
}

bool PixelChain::reads_within_pixel(const Member& reader, const Member& writer) const {
  return std::ranges::all_of(loads_of(reader.node), [&](const Expr& load) {
    const auto store = std::ranges::find(writer.node.stores, load.id(), &ir::Store::value);
    if (store == writer.node.stores.end()) return true;
    bool is_own = store->when.is(1);
    for (size_t i = 0; is_own && i < store->index.size(); ++i) {
      const Expr& stored = store->index[i];
      is_own = varies_with_pixel(stored) ? stored.axes_used() <= pixel_axes() && load.arg(i + 1) == stored
                                         : is_of_channel(stored) && is_of_channel(load.arg(i + 1));
    }
    return is_own;
  });
}

}  // namespace nnpass::match
