#include "backends/shared/early_loads.h"

#include "ir/rewrite.h"

namespace nnpass::backends::shared {

void EarlyLoads::want_for_channel(const ir::Expr& element, const ir::Expr& channel) {
  for (const ir::Expr& load : loads_in(element)) {
    if ((load.axes_used() & ~2U) != 0 || load.uses(ir::Variable::result) || load.uses(ir::Variable::local))
      continue;
    loads_.push_back(substitute(load, ir::Variable::axis, {ir::Expr(), channel}));
    safe_loads_.push_back(loads_.back());
  }
}

void EarlyLoads::want(const ir::Store& store) {
  if (store.element.has_fold() || store.when.uses(ir::Variable::result)) return;
  for (const ir::Expr& load : loads_in(store.element)) {
    if (load.uses(ir::Variable::result)) continue;
    loads_.push_back(load);
    safe_loads_.push_back(guarded(store.when, load));
  }
}

void EarlyLoads::fetch(kernel::Writer& writer) {
  const std::vector<ir::Expr> values = load_together(writer, safe_loads_);
  for (size_t i = 0; i < loads_.size(); ++i) fetched_.emplace(loads_[i], writer.let(values[i]));
}

}  // namespace nnpass::backends::shared
