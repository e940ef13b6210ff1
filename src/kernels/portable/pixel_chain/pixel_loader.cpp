#include "kernels/portable/pixel_chain/pixel_loader.h"

#include <algorithm>
#include <numeric>

#include "codegen/coalesce.h"
#include "ir/rewrite.h"

namespace nnpass::portable {

using ir::Expr;

int PixelLoader::fetch(const std::vector<Expr>& loads) {
  std::vector<codegen::VectorAccess> scalars;
  for (const Expr& load : loads) {
    if (vector_of_.contains(load)) continue;
    const DataType type = w_.buffer(load.id()).type;
    const Expr& offset = load.arg(1);
    // Take the whole block, since a vector costs no more than one element.
    const int block = std::gcd(blocks_[load.id()], codegen::kVectorBytes / byte_size(type));
    const auto place = (offset % block).as_int();
    for (int i = 0; i < (place ? block : 1); ++i) {
      const Expr neighbour = offset - place.value_or(0) + i;
      const Expr member = ir::load(load.id(), type, {neighbour}, condition_of(load));
      if (vector_of_.emplace(member, 0).second)
        scalars.push_back({load.id(), type, condition_of(load), neighbour, {member}});
    }
    if (!vector_of_.contains(load)) {
      vector_of_.emplace(load, 0);
      scalars.push_back({load.id(), type, condition_of(load), offset, {load}});
    }
  }
  int registers = 0;
  for (codegen::VectorAccess& access : codegen::vectorize(scalars)) {
    for (const Expr& member : access.members) vector_of_[member] = vectors_.size();
    std::vector<Expr> words =
        w_.load_words({{access.buffer}, access.offset / access.count(), access.bytes()}, access.condition);
    registers += static_cast<int>(words.size());
    vectors_.push_back({std::move(access), std::move(words)});
  }
  return registers;
}

std::vector<Expr> PixelLoader::resolve(std::vector<Expr> exprs) {
  // A gather's address comes from another load, so each round takes the innermost ones.
  while (std::ranges::any_of(exprs, &Expr::has_load)) {
    std::vector<Expr> innermost;
    for (const Expr& expr : exprs) {
      std::ranges::copy_if(loads_in(expr), std::back_inserter(innermost), [](const Expr& load) {
        return std::ranges::none_of(load.args(), &Expr::has_load);
      });
    }
    fetch(innermost);
    for (const Expr& load : innermost) unpack(load);
    for (Expr& expr : exprs) expr = codegen::with_loaded(expr, values_);
  }
  return exprs;
}

void PixelLoader::unpack(const Expr& load) {
  if (values_.contains(load)) return;
  const auto& [access, words] = vectors_[vector_of_.at(load)];
  const std::vector<Expr> values = w_.unpack(access.type, words, access.count());
  for (int i = 0; i < access.count(); ++i) values_.emplace(access.members[i], values[i]);
}

}  // namespace nnpass::portable
