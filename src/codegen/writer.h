// The builder for kernels. The C++ runs at planning time, and each call appends a statement that will run on
// the device.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "codegen/function.h"
#include "target/target.h"

namespace nnpass::codegen {

class Writer {
 public:
  using Body = std::function<void()>;
  using Exprs = std::vector<ir::Expr>;

  /// A kernel that runs as `groups` workgroups of `threads` threads.
  Writer(std::string name, const Target& target, std::vector<Buffer> buffers, const ir::Expr& groups,
         int threads);
  /// A writer with the grid, shared memory and fragments of `other`, whose thread and group indices are
  /// uint32.
  static Writer like(const Function& other, std::vector<Buffer> buffers);
  Function finish() &&;

  const ir::Expr& thread() const { return function_.thread; }
  const ir::Expr& group() const { return group_; }
  const Function& function() const { return function_; }
  int threads() const { return function_.threads; }
  const Buffer& buffer(int number) const { return function_.buffers.at(number); }

  /// Computes `value` here, and hides its structure from later simplification.
  ir::Expr let(const ir::Expr& value);
  /// Likewise, with the promise that it lies from 0 to `extent` - 1 wherever it is used.
  ir::Expr let_below(const ir::Expr& value, const ir::Expr& extent);

  /// A new parameter with that value. There may be up to ApiTraits::most_uniforms.
  ir::Expr uniform(float value) {
    return function_.uniforms.emplace_back(new_local(DataType::f32), value).first;
  }

  Variable variable(const ir::Expr& initial);
  ir::Expr get(Variable variable);
  void set(Variable variable, const ir::Expr& value);

  void when(const ir::Expr& condition, const Body& then, const Body& otherwise = nullptr);
  void loop(const ir::Expr& extent, const std::function<void(const ir::Expr&)>& body, bool unroll = false);

  Memory shared(int bytes);
  void barrier() { add({Barrier()}); }
  void subgroup_barrier();

  Exprs load_words(const Chunk& from, const ir::Expr& condition = ir::boolean(true));
  void store_words(const Chunk& to, Exprs words, Store::Mode mode = Store::Mode::replace);

  /// `count` elements, a power of two within 16 bytes, from an offset that is a multiple of it.
  Exprs load(Memory from, DataType type, const ir::Expr& offset, int count,
             const ir::Expr& condition = ir::boolean(true));
  void store(Memory to, DataType type, const ir::Expr& offset, std::span<const ir::Expr> elements);

  /// Elements as the words that they are stored in, and back.
  Exprs pack(DataType type, std::span<const ir::Expr> elements);
  Exprs unpack(DataType type, std::span<const ir::Expr> words, int count);

  /// `value` of the thread whose number differs by `bits`, which are below the subgroup's size.
  ir::Expr shuffle_xor(const ir::Expr& value, int bits);
  /// An int32 `sum` plus the products of the four signed bytes of two words, if the target has that.
  ir::Expr add_dot_product(const ir::Expr& left, const ir::Expr& right, const ir::Expr& sum);
  ir::Expr call(Call::Callee callee, Exprs args);

  /// Declares a fragment; an accumulator starts at zero. All of a kernel's fragments use the same one of the
  /// target's shapes.
  Fragment fragment(Fragment::Role role, const Target::MatrixTile& shape);
  void load_fragment(Fragment fragment, const Chunk& first, const ir::Expr& stride,
                     bool column_major = false);
  void store_fragment(Fragment fragment, const Chunk& first, const ir::Expr& stride,
                      bool column_major = false);
  void multiply(Fragment accumulator, Fragment left, Fragment right) {
    add({MultiplyFragments{accumulator, left, right}});
  }
  /// The thread's own part of a fragment. These need Target::has_mma_layout.
  Exprs sums_of(Fragment accumulator);
  void set(Fragment fragment, Exprs sums_or_words);

  /// For passes that rewrite a function.
  void add(Statement statement) { function_.body.push_back(std::move(statement)); }
  Block block(const Body& body);
  ir::Expr new_local(DataType type, ir::Interval bounds = {}) { return ir::local(locals_++, type, bounds); }

 private:
  Writer() = default;
  /// Records the size variables that `expr` uses, and returns it.
  const ir::Expr& used(const ir::Expr& expr);
  const Chunk& used(const Chunk& chunk);

  Function function_;
  ir::Expr group_;
  ir::Expr is_wanted_group_ = ir::boolean(true);
  int locals_ = 0;
  std::unordered_set<ir::Expr> seen_;
  /// The float16 values that `unpack` gave, each with its word.
  std::array<std::unordered_map<ir::Expr, ir::Expr>, 2> words_of_halves_;
};

}  // namespace nnpass::codegen
