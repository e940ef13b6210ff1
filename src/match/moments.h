// A mean and the variance about it, as a norm takes them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace nnpass::match {

struct Moments {
  ir::NodeId variance = -1;
  /// One Reduce with the stores of both nodes, which reads their input once.
  ir::Node node;
};

/// If `first` sums some terms, and a later node sums their squared distances from what `first` stores.
std::optional<Moments> moments_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first);

}  // namespace nnpass::match
