// A convolution whose channels are spread over several pixels on the way out, as by a pixel shuffle or in a
// transposed convolution.
#pragma once

#include "ir/graph.h"

namespace nnpass::match {

/// The same node with its output channels in the order (row, block of channels, column, channel in the
/// block), if it is such a convolution. Consecutive channels are then consecutive in a tensor of such blocks.
/// On an H100, writing half of each 32-byte sector at a time instead made a layer three times as slow.
ir::Node with_channels_in_stored_order(const ir::Graph& graph, ir::Node node);

}  // namespace nnpass::match
