#include "passes/equal_constants.h"

#include <algorithm>

#include "base/hash.h"
#include "ir/rewrite.h"

namespace nnpass::passes {

ir::Expr EqualConstants::canonical(const ir::Expr& expr) {
  return replace_loads(expr, [&](const ir::Expr& load) {
    const ir::ValueId first = first_equal(load.id());
    return first == load.id() ? load : graph_.load(first, index_of(load), condition_of(load));
  });
}

ir::ValueId EqualConstants::first_equal(ir::ValueId id) {
  if (const auto found = first_.find(id); found != first_.end()) return found->second;
  const ir::Value& value = graph_.values[id];
  if (!value.constant) return id;
  const auto content = value.constant->span();
  std::vector<ir::ValueId>& candidates = by_hash_[hash_bytes(content)];
  const auto equal = std::ranges::find_if(candidates, [&](ir::ValueId candidate) {
    const ir::Value& other = graph_.values[candidate];
    return other.type == value.type && other.shape == value.shape && other.constant &&
           std::ranges::equal(other.constant->span(), content);
  });
  return first_[id] = equal != candidates.end() ? *equal : candidates.emplace_back(id);
}

}  // namespace nnpass::passes
