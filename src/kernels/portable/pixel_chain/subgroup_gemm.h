// A product with constant weights in which each thread of a subgroup has one row: it gives K inputs, and gets
// N sums. Both pass through the subgroup's own shared memory, so no other subgroup is waited for. The weights
// come from their buffer, through the cache, a fragment at a time.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "codegen/writer.h"
#include "ir/node.h"

namespace nnpass::portable {

class SubgroupGemm {
 public:
  using Exprs = std::vector<ir::Expr>;
  /// How many inputs or sums of a row pass through shared memory at once.
  static constexpr int kChunk = 32;

  struct Sizes {
    int k = 0;
    int n = 0;

    /// Otherwise it keeps all inputs, and computes each chunk of sums when that is asked for.
    bool keeps_all_sums() const { return n <= k / 2 + kChunk; }
    int registers() const { return keeps_all_sums() ? n : k / 2 + kChunk; }
  };

  /// Either gives a thread's inputs, or takes them from another product's sums, which then stay in registers.
  struct Source {
    std::function<Exprs(int first, int count)> inputs;
    SubgroupGemm* previous = nullptr;
    /// The inputs, given some of those sums and their columns.
    std::function<Exprs(const Exprs& sums, const Exprs& columns)> activate;
  };

  static bool suits(const Target& target);
  static int shared_bytes(int threads);
  /// Rearranges float16 weights of the shape (K, N) into fragments.
  static ir::Operand packed(const Target& target, const ir::Operand& weights);

  SubgroupGemm(codegen::Writer& writer, const Target& target, codegen::Memory shared, codegen::Memory weights,
               Sizes sizes, Source source);

  /// The sum in that column of this thread's row. Every thread must ask, in the same order.
  ir::Expr sum(int column);

 private:
  /// One for each tile of the subgroup's rows.
  using Fragments = std::vector<codegen::Fragment>;

  Fragments new_fragments(codegen::Fragment::Role role) const;
  codegen::Chunk in_shared_memory(const ir::Expr& row, int vector) const;
  const Fragments& left(int k_tile);
  void stage_inputs(int first);
  void take_previous_sums(int k_tile);
  const Fragments& accumulators(int column_tile);
  void load_weights(int k_tile, int column_tile) const;

  codegen::Writer& w_;
  const Target& target_;
  const Target::MatrixTile& tile_;
  codegen::Memory shared_;
  codegen::Memory weights_;
  Sizes sizes_;
  Source source_;
  int k_tiles_;
  int column_tiles_;
  codegen::Fragment right_;
  std::map<int, Fragments> lefts_;
  std::map<int, Fragments> accumulators_;
  Exprs sums_;
};

}  // namespace nnpass::portable
