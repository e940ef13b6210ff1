// A kernel in the kernel language, as plain data. Writer makes one, and an emitter turns it into code.
//
// Expressions are pure: their variables are sizes, or locals that one statement defines once, and their
// loads read buffers that the kernel does not write. Memory is moved as 32-bit words, whatever it holds.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"
#include "target/target.h"

namespace nnpass::codegen {

struct Buffer {
  DataType type = DataType::f32;
  bool written = false;
  /// No earlier kernel of the run changes it.
  bool is_constant = false;
  /// At the largest sizes.
  int64_t bytes = 0;
};

/// A buffer, or an array in the workgroup's shared memory.
struct Memory {
  int number = 0;
  bool is_shared = false;
};

/// The unit of one memory access: element `position` of the memory, seen as an array of chunks of `bytes` (1,
/// 2, 4, 8 or 16). Chunks of shared memory have at least 4 bytes.
struct Chunk {
  Memory memory;
  ir::Expr position;
  int bytes = 4;
};

/// A local that can be assigned to.
struct Variable {
  int number = 0;
};

/// A cooperative matrix: one matrix tile, spread over a subgroup's registers in an opaque layout. Its sizes
/// are the function's `fragment_shape`.
struct Fragment {
  enum class Role : uint8_t { left, right, accumulator };
  int number = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Let {
  ir::Expr name;
  ir::Expr value;
};

struct Get {
  ir::Expr name;
  Variable variable;
};

struct Set {
  Variable variable;
  ir::Expr value;
};

/// A chunk under 4 bytes lands in the low bits of its word. All words are 0 where `condition` is false.
struct Load {
  std::vector<ir::Expr> words;
  Chunk from;
  ir::Expr condition;
};

struct Store {
  enum class Mode : uint8_t { replace, atomic_and, atomic_or };
  Chunk to;
  std::vector<ir::Expr> words;
  Mode mode = Mode::replace;
};

/// An intrinsic that has no ir::Op.
struct Call {
  enum class Callee : uint8_t {
    pack_f16,         ///< Two float32 as the halves of a word, the first one low.
    low_f16,          ///< Of a word.
    high_f16,         ///< Of a word.
    shuffle_xor,      ///< (word, constant): that word of the thread whose number differs in those bits.
    add_dot_product,  ///< (word, word, sum): the sum and the products of the words' signed bytes, wrapping.
    /// (word, word, sum): the float32 sum and the products of the words' float16 halves.
    add_f16_dot_product,
    quick_max,  ///< Of two float32. If one is NaN, it gives either.
    /// (a, b, c): a * b + c for each half of the words, rounded once. Needs Target::has_float16_arithmetic.
    fma_f16,
    // Only `legalize` makes these.
    pack_f64,  ///< The float64 with these two words, the first one low.
    low_word,  ///< Of a float64.
    high_word,
  };
  ir::Expr name;
  Callee callee;
  std::vector<ir::Expr> args;
};

struct If {
  ir::Expr condition;
  Block then;
  Block otherwise;
};

struct Loop {
  ir::Expr counter;
  ir::Expr extent;
  Block body;
  bool unroll = false;
};

/// Every thread of the workgroup or subgroup waits here, and then sees the others' writes to shared memory.
struct Barrier {
  bool subgroup_only = false;
};

struct ClearFragment {
  Fragment fragment;
};

/// Loads or stores a fragment. Its rows (or columns) start at `first`, and are `stride` chunks apart. They
/// lie in shared memory, or in a buffer where ApiTraits::loads_fragments_from_buffers.
struct MoveFragment {
  Fragment fragment;
  Chunk first;
  ir::Expr stride;
  bool column_major = false;
  bool stores = false;
};

/// accumulator += left * right
struct MultiplyFragments {
  Fragment accumulator;
  Fragment left;
  Fragment right;
};

// These two need Target::has_mma_layout, and take a thread's part of the fragment in that order.

/// The float32 sums of an accumulator.
struct GetFragment {
  std::vector<ir::Expr> names;
  Fragment fragment;
};

/// To sums for an accumulator, and to words for a factor.
struct SetFragment {
  Fragment fragment;
  std::vector<ir::Expr> values;
};

struct Statement {
  std::variant<Let, Get, Set, Load, Store, Call, If, Loop, Barrier, ClearFragment, MoveFragment,
               MultiplyFragments, GetFragment, SetFragment>
      what;
};

struct Function {
  std::string name;
  int threads = 1;  ///< In a workgroup.
  std::array<ir::Expr, 2> grid;

  // The kernel's parameters and built-in variables.
  std::vector<Buffer> buffers;
  std::vector<ir::Expr> sizes;  ///< The size variables that it uses, passed as 32-bit integers.
  /// Constants that are passed after the sizes, so that kernels which differ only in them share their code.
  std::vector<std::pair<ir::Expr, float>> uniforms;
  ir::Expr thread;  ///< In the workgroup. A subgroup's threads have consecutive numbers.
  std::array<ir::Expr, 2> group;

  struct SharedArray {
    int bytes = 0;
    int widest_chunk = 4;
    int narrowest_chunk = 16;
  };
  std::vector<SharedArray> shared;
  std::vector<ir::Expr> variables;  ///< For each, an expression with its type and bounds.
  std::vector<Fragment::Role> fragments;
  Target::MatrixTile fragment_shape;
  bool uses_subgroups = false;
  bool uses_float16_arithmetic = false;

  Block body;
};

/// A CPU keeps them anyway, and its driver may refuse to be asked.
inline bool must_ask_for_subnormal_halves(const Function& function, const Target& target) {
  return function.uses_float16_arithmetic && target.architecture != "software";
}

}  // namespace nnpass::codegen
