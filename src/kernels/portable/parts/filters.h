// The weights of a Conv or a MatMul, one output channel at a time.
#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace nnpass::portable {

const ir::Operand& weights_of(const ir::Node& product);
/// The axis of the weights that the output's channels follow.
size_t filter_axis_of(const ir::Node& product);
/// As float32, and without the batches that share them.
ir::Operand distinct_weights_of(const ir::Node& product);

/// Whether the weights are constants of a fixed shape, and few enough to look at.
bool has_fixed_filters(const ir::Graph& graph, const ir::Node& product);

/// Calls `visit` with each channel's weights, in order.
void for_each_filter(const ir::Graph& graph, const ir::Node& product,
                     const std::function<void(std::span<const float>)>& visit);

}  // namespace nnpass::portable
