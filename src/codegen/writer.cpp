#include "codegen/writer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "codegen/mma_layout.h"

namespace nnpass::codegen {

using ir::Expr;

Writer::Writer(std::string name, const Target& target, std::vector<Buffer> buffers, const Expr& groups,
               int threads) {
  function_.name = std::move(name);
  function_.threads = threads;
  function_.buffers = std::move(buffers);
  function_.thread = ir::counter(locals_++, threads);

  // More groups than a dimension of the grid can hold go on in the next row.
  const bool fits = groups.bounds().max <= target.max_groups;
  function_.grid = {fits ? groups : min(groups, target.max_groups),
                    fits ? Expr(1) : ceil_div(groups, target.max_groups)};
  for (size_t i = 0; i < 2; ++i) function_.group[i] = ir::counter(locals_++, function_.grid[i]);
  group_ = groups.is(1) ? Expr(0) : function_.group[0];
  if (fits) return;
  const Expr number = function_.group[1] * target.max_groups + function_.group[0];
  is_wanted_group_ = lt(number, groups);
  group_ = let_below(number, groups);
}

Writer Writer::like(const Function& other, std::vector<Buffer> buffers) {
  Writer writer;
  writer.function_ = {.name = other.name,
                      .threads = other.threads,
                      .grid = other.grid,
                      .buffers = std::move(buffers),
                      .fragments = other.fragments,
                      .fragment_shape = other.fragment_shape,
                      .uses_subgroups = other.uses_subgroups};
  for (const Function::SharedArray& array : other.shared) writer.shared(array.bytes);
  writer.function_.thread = writer.new_local(DataType::u32);
  for (Expr& group : writer.function_.group) group = writer.new_local(DataType::u32);
  return writer;
}

Function Writer::finish() && {
  if (!is_wanted_group_.is(1)) {
    Block body = std::exchange(function_.body, {});
    add({If{used(is_wanted_group_), std::move(body)}});
  }
  std::ranges::sort(function_.sizes, {}, &Expr::id);
  return std::move(function_);
}

const Expr& Writer::used(const Expr& expr) {
  if (expr.op() == ir::Op::constant || !seen_.insert(expr).second) return expr;
  if (expr.is_variable(ir::Variable::size)) function_.sizes.push_back(expr);
  if (expr.op() == ir::Op::variable) return expr;
  if (expr.op() == ir::Op::fold) used(expr.arg(0).arg(0));
  for (const Expr& arg : expr.args()) used(arg);
  return expr;
}

const Chunk& Writer::used(const Chunk& chunk) {
  NNPASS_ASSERT(std::has_single_bit(static_cast<unsigned>(chunk.bytes)) && chunk.bytes <= 16);
  used(chunk.position);
  if (chunk.memory.is_shared) {
    NNPASS_ASSERT(chunk.bytes >= 4);
    Function::SharedArray& array = function_.shared.at(chunk.memory.number);
    array.widest_chunk = std::max(array.widest_chunk, chunk.bytes);
    array.narrowest_chunk = std::min(array.narrowest_chunk, chunk.bytes);
  }
  return chunk;
}

Expr Writer::let(const Expr& value) {
  if (value.op() == ir::Op::constant || value.op() == ir::Op::variable) return value;
  Expr name = new_local(value.type(), value.bounds());
  add({Let{name, used(value)}});
  return name;
}

Expr Writer::let_below(const Expr& value, const Expr& extent) {
  if (extent.is(1)) return 0;
  if (value.op() == ir::Op::constant) return value;
  Expr name = ir::counter(locals_++, extent);
  add({Let{name, used(value)}});
  return name;
}

Variable Writer::variable(const Expr& initial) {
  const Variable variable = {static_cast<int>(function_.variables.size())};
  function_.variables.push_back(new_local(initial.type()));
  set(variable, initial);
  return variable;
}

Expr Writer::get(Variable variable) {
  Expr name = new_local(function_.variables.at(variable.number).type());
  add({Get{name, variable}});
  return name;
}

void Writer::set(Variable variable, const Expr& value) {
  NNPASS_ASSERT(value.type() == function_.variables.at(variable.number).type());
  add({Set{variable, used(value)}});
}

Block Writer::block(const Body& body) {
  Block outer = std::exchange(function_.body, {});
  if (body) body();
  return std::exchange(function_.body, std::move(outer));
}

void Writer::when(const Expr& condition, const Body& then, const Body& otherwise) {
  if (condition.is(1)) {
    then();
  } else if (!condition.is(0)) {
    add({If{used(condition), block(then), block(otherwise)}});
  } else if (otherwise) {
    otherwise();
  }
}

void Writer::loop(const Expr& extent, const std::function<void(const Expr&)>& body, bool unroll) {
  if (extent.bounds().max <= 0) return;
  if (extent.bounds().max == 1) return when(lt(0, extent), [&] { body(0); });
  const Expr counter =
      extent.type() == DataType::index ? ir::counter(locals_++, extent) : new_local(extent.type());
  add({Loop{counter, used(extent), block([&] { body(counter); }), unroll}});
}

Memory Writer::shared(int bytes) {
  function_.shared.push_back({(bytes + 15) / 16 * 16});
  return {static_cast<int>(function_.shared.size()) - 1, true};
}

void Writer::subgroup_barrier() {
  function_.uses_subgroups = true;
  add({Barrier{.subgroup_only = true}});
}

Writer::Exprs Writer::load_words(const Chunk& from, const Expr& condition) {
  Exprs words(std::max(from.bytes / 4, 1), ir::number(DataType::u32, 0));
  if (condition.is(0)) return words;
  for (Expr& word : words) word = new_local(DataType::u32);
  add({Load{words, used(from), used(condition)}});
  return words;
}

void Writer::store_words(const Chunk& to, Exprs words, Store::Mode mode) {
  NNPASS_ASSERT(std::ssize(words) == std::max(to.bytes / 4, 1));
  for (const Expr& word : words) NNPASS_ASSERT(used(word).type() == DataType::u32);
  add({Store{used(to), std::move(words), mode}});
}

Writer::Exprs Writer::load(Memory from, DataType type, const Expr& offset, int count, const Expr& condition) {
  return unpack(type, load_words({from, offset / count, count * byte_size(type)}, condition), count);
}

void Writer::store(Memory to, DataType type, const Expr& offset, std::span<const Expr> elements) {
  const int count = static_cast<int>(elements.size());
  store_words({to, offset / count, count * byte_size(type)}, pack(type, elements));
}

Expr Writer::call(Call::Callee callee, Exprs args) {
  const bool gives_float = callee == Call::Callee::low_f16 || callee == Call::Callee::high_f16 ||
                           callee == Call::Callee::add_f16_dot_product || callee == Call::Callee::quick_max;
  Expr name = new_local(gives_float                        ? DataType::f32
                        : callee == Call::Callee::pack_f64 ? DataType::f64
                                                           : DataType::u32);
  for (const Expr& arg : args) used(arg);
  function_.uses_subgroups = function_.uses_subgroups || callee == Call::Callee::shuffle_xor;
  function_.uses_float16_arithmetic = function_.uses_float16_arithmetic || callee == Call::Callee::fma_f16;
  add({Call{name, callee, std::move(args)}});
  return name;
}

Expr Writer::shuffle_xor(const Expr& value, int bits) {
  Exprs words = pack(value.type(), {&value, 1});
  for (Expr& word : words) word = call(Call::Callee::shuffle_xor, {word, bits});
  return unpack(value.type(), words, 1)[0];
}

Expr Writer::add_dot_product(const Expr& left, const Expr& right, const Expr& sum) {
  return bitcast(DataType::i32,
                 call(Call::Callee::add_dot_product, {left, right, bitcast(DataType::u32, sum)}));
}

Fragment Writer::fragment(Fragment::Role role, const Target::MatrixTile& shape) {
  function_.fragment_shape = shape;
  const Fragment fragment = {static_cast<int>(function_.fragments.size())};
  function_.fragments.push_back(role);
  function_.uses_subgroups = true;
  if (role == Fragment::Role::accumulator) add({ClearFragment{fragment}});
  return fragment;
}

void Writer::load_fragment(Fragment fragment, const Chunk& first, const Expr& stride, bool column_major) {
  add({MoveFragment{fragment, used(first), used(stride), column_major, false}});
}

void Writer::store_fragment(Fragment fragment, const Chunk& first, const Expr& stride, bool column_major) {
  add({MoveFragment{fragment, used(first), used(stride), column_major, true}});
}

Writer::Exprs Writer::sums_of(Fragment accumulator) {
  Exprs sums(mma::kSums);
  for (Expr& sum : sums) sum = new_local(DataType::f32);
  add({GetFragment{sums, accumulator}});
  return sums;
}

void Writer::set(Fragment fragment, Exprs sums_or_words) {
  const bool takes_sums = function_.fragments.at(fragment.number) == Fragment::Role::accumulator;
  NNPASS_ASSERT(std::ssize(sums_or_words) == (takes_sums ? mma::kSums : mma::kWords));
  for (const Expr& value : sums_or_words)
    NNPASS_ASSERT(used(value).type() == (takes_sums ? DataType::f32 : DataType::u32));
  add({SetFragment{fragment, std::move(sums_or_words)}});
}

}  // namespace nnpass::codegen
