#include "kernels/portable/pixel_chain/subgroup_gemm.h"

#include <algorithm>

#include "base/integers.h"
#include "codegen/mma_layout.h"
#include "codegen/vectors.h"
#include "ir/rewrite.h"
#include "target/apis.h"

namespace nnpass::portable {
namespace {

using codegen::kVectorBytes;
using ir::Expr;
using Role = codegen::Fragment::Role;
namespace mma = codegen::mma;

constexpr int kHalvesInVector = kVectorBytes / 2;
constexpr int kSumsInVector = kVectorBytes / 4;
/// In vectors. It is odd, so that neighbouring rows lie in different banks.
constexpr int kRowPitch = SubgroupGemm::kChunk / kSumsInVector + 1;

}  // namespace

bool SubgroupGemm::suits(const Target& target) {
  const Target::MatrixTile& tile = target.matrix_tile;
  const auto divides_chunk = [](int size) { return size % kHalvesInVector == 0 && kChunk % size == 0; };
  // HLSL's tiles come from shared memory, whichever API runs them.
  const bool reads_buffers = traits_of(target.api).loads_fragments_from_buffers && target.shader_model == 0;
  return tile.rows != 0 && target.subgroup_size % tile.rows == 0 && divides_chunk(tile.depth) &&
         divides_chunk(tile.columns) && (target.has_mma_layout || reads_buffers);
}

int SubgroupGemm::shared_bytes(int threads) { return threads * kRowPitch * kVectorBytes; }

ir::Operand SubgroupGemm::packed(const Target& target, const ir::Operand& weights) {
  const Target::MatrixTile& tile = target.matrix_tile;
  const ir::Shape shape = {ceil_div(weights.shape[0], tile.depth), ceil_div(weights.shape[1], tile.columns),
                           tile.columns * tile.depth};
  const ir::Index at = axes(shape);
  Expr k = at[2] % tile.depth;
  Expr column = at[2] / tile.depth;
  if (target.has_mma_layout) {
    // Each lane loads its four registers as one vector.
    const Expr lane = at[2] / kHalvesInVector;
    const Expr word = at[2] % kHalvesInVector / 2;
    k = mma::place_of(lane, word) + at[2] % 2;
    column = mma::line_of(lane, word);
  }
  const ir::Index index = {at[0] * tile.depth + k, at[1] * tile.columns + column};
  return {DataType::f16, shape,
          guarded(lt(index[0], weights.shape[0]) & lt(index[1], weights.shape[1]), weights.at(index))};
}

SubgroupGemm::SubgroupGemm(codegen::Writer& writer, const Target& target, codegen::Memory shared,
                           codegen::Memory weights, Sizes sizes, Source source)
    : w_(writer),
      target_(target),
      tile_(target.matrix_tile),
      shared_(shared),
      weights_(weights),
      sizes_(sizes),
      source_(std::move(source)),
      k_tiles_(static_cast<int>(ceil_div(sizes.k, tile_.depth))),
      column_tiles_(static_cast<int>(ceil_div(sizes.n, tile_.columns))),
      right_(w_.fragment(Role::right, tile_)),
      sums_(sizes.n) {}

Expr SubgroupGemm::sum(int column) {
  if (sums_[column].defined()) return sums_[column];
  const int first = column / kChunk * kChunk;
  const int count = std::min(kChunk, sizes_.n - first);
  accumulators(first / tile_.columns);
  const Expr first_row = w_.thread() / target_.subgroup_size * target_.subgroup_size;
  for (int i = 0; i < count; i += tile_.columns) {
    const Fragments& tiles = accumulators((first + i) / tile_.columns);
    for (int j = 0; j < std::ssize(tiles); ++j)
      w_.store_fragment(tiles[j], in_shared_memory(first_row + j * tile_.rows, i / kSumsInVector), kRowPitch);
  }
  w_.subgroup_barrier();
  for (int i = 0; i < count; i += kSumsInVector) {
    const Exprs words = w_.load_words(in_shared_memory(w_.thread(), i / kSumsInVector));
    std::ranges::copy(w_.unpack(DataType::f32, words, std::min(kSumsInVector, count - i)),
                      sums_.begin() + first + i);
  }
  w_.subgroup_barrier();
  return sums_[column];
}

SubgroupGemm::Fragments SubgroupGemm::new_fragments(Role role) const {
  Fragments fragments(target_.subgroup_size / tile_.rows);
  for (codegen::Fragment& fragment : fragments) fragment = w_.fragment(role, tile_);
  return fragments;
}

codegen::Chunk SubgroupGemm::in_shared_memory(const Expr& row, int vector) const {
  return {shared_, row * kRowPitch + vector, kVectorBytes};
}

const SubgroupGemm::Fragments& SubgroupGemm::left(int k_tile) {
  if (!lefts_.contains(k_tile)) {
    source_.previous != nullptr ? take_previous_sums(k_tile)
                                : stage_inputs(k_tile * tile_.depth / kChunk * kChunk);
  }
  return lefts_.at(k_tile);
}

void SubgroupGemm::stage_inputs(int first) {
  const int count = std::min(kChunk, k_tiles_ * tile_.depth - first);
  // Computing an input may use the same shared memory for another product, so all come before the first
  // store.
  std::vector<Exprs> vectors;
  for (int k = first; k < first + count; k += kHalvesInVector) {
    Exprs inputs = k < sizes_.k ? source_.inputs(k, std::min(kHalvesInVector, sizes_.k - k)) : Exprs();
    inputs.resize(kHalvesInVector, ir::number(DataType::f32, 0));
    vectors.push_back(w_.pack(DataType::f16, inputs));
  }
  for (int i = 0; i < std::ssize(vectors); ++i) w_.store_words(in_shared_memory(w_.thread(), i), vectors[i]);
  w_.subgroup_barrier();
  const Expr first_row = w_.thread() / target_.subgroup_size * target_.subgroup_size;
  for (int i = 0; i < count; i += tile_.depth) {
    const Fragments& tiles = lefts_[(first + i) / tile_.depth] = new_fragments(Role::left);
    for (int j = 0; j < std::ssize(tiles); ++j)
      w_.load_fragment(tiles[j], in_shared_memory(first_row + j * tile_.rows, i / kHalvesInVector),
                       kRowPitch);
  }
  w_.subgroup_barrier();
}

/// In mma's layouts, a lane's sums of one tile are just the inputs that it holds of the next product's tile.
void SubgroupGemm::take_previous_sums(int k_tile) {
  const Fragments& from = source_.previous->accumulators(k_tile);
  Exprs sums;
  Exprs columns;
  for (const codegen::Fragment tile : from) {
    std::ranges::copy(w_.sums_of(tile), std::back_inserter(sums));
    for (int i = 0; i < mma::kSums; ++i)
      columns.push_back(k_tile * tile_.depth + mma::column_of_sum(w_.thread(), i));
  }
  Exprs inputs = source_.activate(sums, columns);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = select(lt(columns[i], sizes_.k), inputs[i], 0);
  const Fragments& to = lefts_[k_tile] = new_fragments(Role::left);
  for (size_t i = 0; i < to.size(); ++i)
    w_.set(to[i], w_.pack(DataType::f16, std::span(inputs).subspan(i * mma::kSums, mma::kSums)));
}

const SubgroupGemm::Fragments& SubgroupGemm::accumulators(int column_tile) {
  if (accumulators_.contains(column_tile)) return accumulators_.at(column_tile);
  const int together = sizes_.keeps_all_sums() ? column_tiles_ : kChunk / tile_.columns;
  const int first = column_tile / together * together;
  const int end = std::min(first + together, column_tiles_);
  for (int k_tile = 0; k_tile < k_tiles_; ++k_tile) {
    const Fragments& rows = left(k_tile);
    for (int i = first; i < end; ++i) {
      if (k_tile == 0) accumulators_[i] = new_fragments(Role::accumulator);
      load_weights(k_tile, i);
      for (size_t j = 0; j < rows.size(); ++j) w_.multiply(accumulators_[i][j], rows[j], right_);
    }
  }
  return accumulators_.at(column_tile);
}

void SubgroupGemm::load_weights(int k_tile, int column_tile) const {
  const int stride = tile_.depth / kHalvesInVector;
  const int first = (k_tile * column_tiles_ + column_tile) * tile_.columns * stride;
  if (!target_.has_mma_layout) return w_.load_fragment(right_, {weights_, first, kVectorBytes}, stride, true);
  w_.set(right_, w_.load_words({weights_, first + w_.thread() % target_.subgroup_size, kVectorBytes}));
}

}  // namespace nnpass::portable
