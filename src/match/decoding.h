// Attention of a few queries, as in decoding a token, with the nodes that feed it: the queries' rotary
// embedding, and the updates of the key and value caches.
#pragma once

#include <array>

#include "match/attention.h"

namespace nnpass::match {

/// The keys and values that this run adds to their caches. A kernel must store them, and must not read them
/// from there.
struct NewRows {
  ir::Expr start;  ///< Of the batch.
  ir::Expr count;
  /// Of the key and of the value, over (batch, new row, feature).
  std::array<ir::Store, 2> stores;
};

struct Decoding {
  /// Its query may be any expression, and its later nodes are those after the first of the whole.
  Attention attention;
  std::optional<NewRows> new_rows;
};

/// What starts with this node, which is the attention's first product or one of those that feed it.
std::optional<Decoding> decoding_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first,
                                      int64_t most_queries);

}  // namespace nnpass::match
