// Threads of a workgroup that each hold a part of one result.
#pragma once

#include <vector>

#include "ir/node.h"
#include "kernel/writer.h"

namespace nnpass::backends::shared {

/// `size` threads, `distance` apart, both powers of two.
struct Team {
  int size = 1;
  int distance = 1;
};

/// Combines each tuple of `first` with the one at its place in `second`.
std::vector<ir::Expr> combined(const ir::Reduce& reduce, std::vector<ir::Expr> first,
                               const std::vector<ir::Expr>& second);

/// Gives every thread its team's tuples combined. Members have 32 bits, and each takes up to 8 bytes of
/// shared memory for each thread. The whole workgroup calls it, with a barrier between one turn of a loop and
/// the next.
std::vector<ir::Expr> combine_in_team(kernel::Writer& writer, const Target& target, Team team,
                                      const ir::Reduce& reduce, std::vector<ir::Expr> tuples);

}  // namespace nnpass::backends::shared
