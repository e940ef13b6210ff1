// Nodes that replace or append a part of a tensor, as each token does to a key-value cache.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace nnpass::match {

/// A node's result as an earlier tensor, of which a range along one axis is replaced or appended.
struct Replacement {
  ir::ValueId old_value = -1;
  /// What the result holds outside the range, or as much of that as there is.
  ir::Operand rest;
  /// Of the named sizes: `rest` is the old value as it stands, and not what a reset puts in its place.
  ir::Expr keeps_old_value;
  /// A Map over the range, which stores only that part of the result.
  ir::Node update;
};

/// The range's place or length must vary from run to run.
std::optional<Replacement> as_replacement(const ir::Graph& graph, const ir::Node& node);

/// What the `update` of a Replacement does.
struct Update {
  int axis = 0;
  /// Of the axes before `axis`. It may depend on data.
  ir::Expr start;
  ir::Expr count;
};

std::optional<Update> as_update(const ir::Graph& graph, const ir::Node& node);

/// How many places along `axis` meet a condition that holds up to some place, and uses no later axis.
std::optional<ir::Expr> end_along(const ir::Expr& condition, const ir::Shape& shape, int axis);

}  // namespace nnpass::match
