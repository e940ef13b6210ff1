// What epilogues read, loaded before it is needed, so that other work hides the latency.
// All expressions and stores here are flattened.
#pragma once

#include <unordered_map>
#include <vector>

#include "kernel/coalesce.h"

namespace nnpass::backends::shared {

/// The loads that vary only along axis 1, for a thread's own channels.
class ChannelLoads {
 public:
  /// `element` must be safe to evaluate at `channel`.
  void want(const ir::Expr& element, const ir::Expr& channel);
  void fetch(kernel::Writer& writer);

  /// `expr` in terms of what was fetched.
  ir::Expr in(const ir::Expr& expr) const { return kernel::with_loaded(expr, fetched_); }

 private:
  std::vector<ir::Expr> loads_;
  std::unordered_map<ir::Expr, ir::Expr> fetched_;
};

/// Whether what the stores read is known before the core's results are.
bool can_load_ahead(const std::vector<ir::Store>& stores);
/// Issues the loads of all the stores now, where store_together would wait for each condition's in turn.
void load_ahead(kernel::Writer& writer, std::vector<ir::Store>& stores);

}  // namespace nnpass::backends::shared
