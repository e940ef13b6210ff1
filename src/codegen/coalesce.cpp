#include "codegen/coalesce.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "codegen/approximations.h"
#include "ir/polynomial.h"
#include "ir/rewrite.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;
using ir::Op;

std::vector<VectorAccess> vector_loads(const Writer& writer, const std::vector<Expr>& exprs) {
  return vectorize(scalar_loads(exprs, [&](int buffer) { return writer.buffer(buffer).type; }));
}

/// The words of `elements`, if they are loads or choices among loads that need no conversion.
std::optional<std::vector<Expr>> move_as_words(Writer& writer, DataType type,
                                               const std::vector<Expr>& elements) {
  const Expr& first = elements[0];
  const int count = static_cast<int>(elements.size());
  const int bytes = count * byte_size(type);
  const auto all = [&](const auto& holds) { return std::ranges::all_of(elements, holds); };
  if (all([](const Expr& e) { return e.op() == Op::constant && e.scalar().integer == 0; })) {
    return std::vector(std::max(bytes / 4, 1), ir::number(DataType::u32, 0));
  }
  if (all([&](const Expr& e) {
        return e.op() == Op::select && first.op() == Op::select && e.arg(0) == first.arg(0);
      })) {
    std::array<std::vector<Expr>, 2> sides;
    for (size_t side = 0; side < 2; ++side) {
      for (const Expr& element : elements) sides[side].push_back(element.arg(side + 1));
      sides[side] = load_packed(writer, type, sides[side]);
    }
    for (size_t i = 0; i < sides[0].size(); ++i) sides[0][i] = select(first.arg(0), sides[0][i], sides[1][i]);
    return sides[0];
  }
  if (!is_vector_load(count, [&](int i) { return elements[i]; }) || writer.buffer(first.id()).type != type)
    return std::nullopt;
  return writer.load_words({{first.id()}, first.arg(1) / count, bytes}, first.arg(0));
}

/// Emits stores that share one condition, inside the branch in which it holds.
void store_unconditionally(Writer& writer, const std::vector<const ir::Store*>& stores) {
  std::vector<Expr> elements;
  for (const ir::Store* store : stores) {
    const DataType type = writer.buffer(store->value).type;
    const bool is_rounded_twice = store->element.op() == Op::round_f16 && type == DataType::f16;
    const Expr& element = is_rounded_twice ? store->element.arg(0) : store->element;
    elements.push_back(compute_type(type) != type ? approximated(element) : element);
  }
  elements = load_together(writer, std::move(elements));
  // Issue every load before the first store, since the compiler cannot move a load above a store.
  std::vector<VectorAccess> scalars;
  for (size_t i = 0; i < stores.size(); ++i) {
    const int buffer = stores[i]->value;
    scalars.push_back(
        {buffer, writer.buffer(buffer).type, {}, stores[i]->index[0], {writer.let(elements[i])}});
  }
  for (const VectorAccess& store : vectorize(scalars))
    writer.store({store.buffer}, store.type, store.offset, store.members);
}

}  // namespace

Expr with_coarse_comparisons(const Expr& expr) {
  return replace(expr, [](const Expr& part) -> std::optional<Expr> {
    const bool orders = part.op() == Op::lt || part.op() == Op::le;
    if (!orders || part.arg(0).type() != DataType::index || part.has_load()) return std::nullopt;
    const Expr slack = part.arg(1) - part.arg(0) - (part.op() == Op::lt ? 1 : 0);
    const ir::Polynomial polynomial(slack);
    int64_t factor = 0;
    for (const ir::Term& term : polynomial.terms()) {
      if (!term.atoms.empty()) factor = std::gcd(factor, term.coefficient);
    }
    return factor > 1 ? le(0, slack / factor) : part;
  });
}

Expr with_loaded(const Expr& expr, const std::unordered_map<Expr, Expr>& loaded) {
  return replace(expr, [&](const Expr& part) -> std::optional<Expr> {
    if (!part.has_load()) return part;
    const auto found = loaded.find(part);
    return found == loaded.end() ? std::nullopt : std::optional(found->second);
  });
}

std::vector<Expr> load_together(Writer& writer, std::vector<Expr> exprs) {
  if (exprs.size() == 1) return exprs;
  for (Expr& expr : exprs) expr = with_coarse_comparisons(expr);
  std::unordered_map<Expr, Expr> loaded;
  for (const VectorAccess& load : vector_loads(writer, exprs)) {
    if (load.count() == 1) continue;
    const auto values = writer.load({load.buffer}, load.type, load.offset, load.count(), load.condition);
    for (int i = 0; i < load.count(); ++i) loaded.emplace(load.members[i], values[i]);
  }
  for (Expr& expr : exprs) expr = with_loaded(expr, loaded);
  return exprs;
}

PendingWords::PendingWords(Writer& writer, DataType type, std::vector<Expr> elements)
    : type_(type), elements_(std::move(elements)) {
  for (Expr& element : elements_) element = with_coarse_comparisons(element);
  words_ = move_as_words(writer, type, elements_);
  if (words_) return;
  for (const VectorAccess& load : vector_loads(writer, elements_)) {
    if (load.offset.has_load() || load.condition.has_load()) continue;
    runs_.emplace_back(
        load, writer.load_words({{load.buffer}, load.offset / load.count(), load.bytes()}, load.condition));
  }
}

std::vector<Expr> PendingWords::finish(Writer& writer) const {
  if (words_) return *words_;
  std::unordered_map<Expr, Expr> loaded;
  for (const auto& [load, words] : runs_) {
    const std::vector<Expr> values = writer.unpack(load.type, words, load.count());
    for (int i = 0; i < load.count(); ++i) loaded.emplace(load.members[i], values[i]);
  }
  std::vector<Expr> elements = elements_;
  for (Expr& element : elements) element = with_loaded(element, loaded);
  return writer.pack(type_, elements);
}

std::vector<Expr> load_packed(Writer& writer, DataType type, std::vector<Expr> elements) {
  for (Expr& element : elements) element = with_coarse_comparisons(element);
  if (auto words = move_as_words(writer, type, elements)) return *std::move(words);
  return writer.pack(type, load_together(writer, std::move(elements)));
}

void store_together(Writer& writer, const std::vector<ir::Store>& stores) {
  using Alike = std::pair<Expr, std::vector<const ir::Store*>>;
  std::vector<Alike> by_condition;
  for (const ir::Store& store : stores) {
    const Expr condition = with_coarse_comparisons(store.when);
    auto found = std::ranges::find(by_condition, condition, &Alike::first);
    if (found == by_condition.end()) found = by_condition.insert(found, {condition, {}});
    found->second.push_back(&store);
  }
  for (const Alike& alike : by_condition) {
    writer.when(alike.first, [&] { store_unconditionally(writer, alike.second); });
  }
}

}  // namespace nnpass::codegen
