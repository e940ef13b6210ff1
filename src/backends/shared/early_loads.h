// What an epilogue reads, loaded when a short kernel starts. Its latency then passes with the operands'.
#pragma once

#include <unordered_map>
#include <vector>

#include "kernel/coalesce.h"

namespace nnpass::backends::shared {

/// Its expressions and stores are flattened.
class EarlyLoads {
 public:
  /// Those that vary only along axis 1. `channel` must exist.
  void want_for_channel(const ir::Expr& element, const ir::Expr& channel);
  /// All of a store that is at its point already.
  void want(const ir::Store& store);
  void fetch(kernel::Writer& writer);

  /// `expr` in terms of what was fetched.
  ir::Expr in(const ir::Expr& expr) const { return kernel::with_loaded(expr, fetched_); }

 private:
  std::vector<ir::Expr> loads_;
  std::vector<ir::Expr> safe_loads_;
  std::unordered_map<ir::Expr, ir::Expr> fetched_;
};

}  // namespace nnpass::backends::shared
