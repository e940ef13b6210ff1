#include "plan/problem.h"

#include <fmt/format.h>

#include <unordered_map>

#include "base/hash.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::plan {
namespace {

class ProblemHasher {
 public:
  explicit ProblemHasher(const Site& site) : site_(site) {}

  uint64_t hash() const { return hash_; }
  void add_number(uint64_t number) { hash_ = hash_combine(hash_, number); }

  void add_expr(const ir::Expr& expr) {
    const ir::Expr renumbered = replace_loads(expr, [&](const ir::Expr& load) {
      return ir::load(number_of(load.id()), load.type(), index_of(load), condition_of(load));
    });
    add_number(renumbered.digest()[0]);
  }

  void add_exprs(const std::vector<ir::Expr>& exprs) {
    add_number(exprs.size());
    for (const ir::Expr& expr : exprs) add_expr(expr);
  }

  /// Values are numbered as they come up, and described the first time.
  int number_of(ir::ValueId id) {
    const auto [entry, is_new] = numbers_.emplace(id, static_cast<int>(numbers_.size()));
    const int number = entry->second;
    if (!is_new) return number;
    const ir::Value& value = site_.graph.values[id];
    add_number(static_cast<uint64_t>(value.type) * 2 + (value.constant ? 1 : 0));
    add_exprs(value.shape);
    if (const Layout* layout = site_.fixed_layout(id)) {
      for (const Layout::Axis& axis : layout->axes) add_exprs({axis.stride, axis.block});
    }
    return number;
  }

 private:
  const Site& site_;
  std::unordered_map<ir::ValueId, int> numbers_;
  uint64_t hash_ = 0;
};

void add_attributes(ProblemHasher& hasher, const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) {
    hasher.add_exprs(
        {conv->groups, static_cast<int>(conv->sources[0].type), static_cast<int>(conv->weights.type)});
    hasher.add_exprs(ir::to_shape(conv->strides));
    hasher.add_exprs(ir::to_shape(conv->dilations));
    hasher.add_exprs(conv->pads_before);
  } else if (const auto* product = node.as<ir::MatMul>()) {
    hasher.add_exprs({static_cast<int>(product->a.type), static_cast<int>(product->b.type)});
  } else if (const auto* reduce = node.as<ir::Reduce>()) {
    hasher.add_exprs(reduce->combine);
  } else if (const auto* routine = node.as<ir::Routine>()) {
    for (const ir::Operand& input : routine->inputs) hasher.add_number(static_cast<uint64_t>(input.type));
  } else if (const auto* opaque = node.as<ir::Opaque>()) {
    hasher.add_number(opaque->op->attributes_hash);
    for (const ir::Operand& input : opaque->inputs) hasher.add_number(static_cast<uint64_t>(input.type));
  }
}

}  // namespace

std::string device_key(const Target& target) {
  return fmt::format("{}:{}:{}", to_string(target.api), target.architecture, target.processors);
}

std::string version_of(const Kernel& kernel) {
  return kernel.version.empty() && kernel.op.empty() ? NNPASS_VERSION : kernel.version;
}

std::string problem_key(const Site& site) {
  const ir::Node& node = site.node();
  ProblemHasher hasher(site);
  hasher.add_number(site.allows_tf32 ? 1 : 0);
  add_attributes(hasher, node);
  for_each_expr(node, [&](const ir::Expr& expr, const ir::Shape& space) {
    hasher.add_expr(expr);
    hasher.add_exprs(space);
  });
  for (const ir::Store& store : node.stores) hasher.add_number(hasher.number_of(store.value));
  return fmt::format("{} {} {} {:016x}", kind_of(node), to_string(node.domain),
                     to_string(site.graph.values[node.stores.at(0).value].type), hasher.hash());
}

}  // namespace nnpass::plan
