#include "kernels/cpu/attention_parts.h"

#include <algorithm>
#include <array>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/cpu/product/affine.h"

namespace nnpass::cpu {
namespace {

/// So that `evaluate` can be given a batch, after the named sizes.
ir::Expr with_batch_as_size(const ir::Graph& graph, const ir::Expr& expr) {
  return substitute(expr, ir::Variable::axis,
                    {ir::size_variable(static_cast<int>(graph.sizes.size()), {0, INT32_MAX})});
}

std::vector<ir::Store> flattened(plan::Signature& signature, std::vector<ir::Store> stores) {
  for (ir::Store& store : stores) store = signature.flatten(store);
  return stores;
}

}  // namespace

FeatureRows::FeatureRows(plan::Builder& builder, plan::Signature& signature, const ir::Operand& operand,
                         int64_t lanes, const ir::Expr& readers)
    : features_(*operand.shape[2].as_int()) {
  if (try_in_place(builder, signature, operand, lanes, readers)) return;
  const ir::Shape shape = {operand.shape[0], operand.shape[1], ceil_div(operand.shape[2], lanes) * lanes};
  const ir::Index at = axes(shape);
  const ir::ValueId copy =
      builder.materialize({DataType::f32, shape, guarded(lt(at[2], operand.shape[2]), operand.at(at))},
                          plan::MemoryFormat::row_major(3));
  buffer_ = signature.read(copy);
  pitch_ = shape[2];
  start_ = with_batch_as_size(builder.graph(), at[0] * shape[1] * pitch_);
}

FeatureRows::View FeatureRows::rows(const FloatOps& floats, const plan::HostTask::Call& call,
                                    std::span<const int64_t> place, int64_t first, int64_t count,
                                    float* spare) const {
  const int64_t pitch = evaluate(pitch_, place);
  const int64_t start = evaluate(start_, place) + first * pitch;
  if (!is_float16_) return {reinterpret_cast<const float*>(call.buffers[buffer_]) + start, pitch};
  const View widened = {spare, round_up(features_, kWidestVector)};
  const uint16_t* halves = reinterpret_cast<const uint16_t*>(call.buffers[buffer_]) + start;
  for (int64_t row = 0; row < count; ++row)
    floats.widen(spare + row * widened.pitch, halves + row * pitch, features_);
  return widened;
}

bool FeatureRows::try_in_place(plan::Builder& builder, plan::Signature& signature, const ir::Operand& operand,
                               int64_t lanes, const ir::Expr& readers) {
  const ir::Expr& load = operand.element;
  if (load.op() != ir::Op::load || !condition_of(load).is(1)) return false;
  const DataType type = builder.graph().values[load.id()].type;
  if (type != DataType::f16 && (type != DataType::f32 || features_ % lanes != 0)) return false;
  const ir::Expr offset = builder.layout(load.id()).offset(index_of(load));
  const ir::Expr start = substitute(offset, ir::Variable::axis, {ir::Expr(), 0, 0});
  const auto within = as_affine(offset - start, operand.shape);
  if (!within || start.has_load() || !within->strides[2].is(1)) return false;
  // Rows with other heads between them defeat the prefetcher, which soon costs more than a copy.
  constexpr int64_t kMostReadersInPlace = 256;
  if (readers.bounds().min > kMostReadersInPlace && !within->strides[1].is(features_)) return false;
  buffer_ = signature.read(load.id());
  is_float16_ = type == DataType::f16;
  pitch_ = within->strides[1];
  start_ = with_batch_as_size(builder.graph(), start);
  return true;
}

AttentionTapes::AttentionTapes(Isa isa, plan::Signature& signature, const match::Attention& attention,
                               TileAxes score_axes)
    : floats(float_ops(isa)),
      key_end(isa, signature, {.outputs = {signature.flatten(attention.key_end)}}),
      score(isa, signature,
            {.axes = score_axes,
             .inputs = {ir::result(0, DataType::f32)},
             .outputs = {signature.flatten(attention.score)}}),
      stores(isa, signature,
             {.axes = {1, 2},
              .inputs = {match::Attention::sum(), match::Attention::total()},
              .stores = flattened(signature, attention.stores)}) {}

int64_t AttentionTapes::frame_bytes() const {
  return round_up(std::max({key_end.frame_bytes(), score.frame_bytes(), stores.frame_bytes()}), kAlignment);
}

int64_t AttentionTapes::end_of_keys(const plan::HostTask::Call& call, int64_t batch, int64_t query) const {
  Frame frame(key_end, call, call.thread_memory);
  frame.run({{batch, query}});
  return *static_cast<const int64_t*>(frame.output(0));
}

void AttentionTapes::store(const plan::HostTask::Call& call, Tile tile, const float* sums,
                           const float* totals, float* spare) const {
  Frame frame(stores, call, call.thread_memory);
  const int64_t queries = tile.rows;
  for (int64_t row = 0; row < queries; row += tile.rows, tile.origin[1] += tile.rows) {
    tile.rows = std::min(kTileLanes / tile.columns, queries - row);
    floats.repeat(spare, totals + row, tile.rows, tile.columns);
    frame.run(tile, std::array<const void*, 2>{sums + row * tile.columns, spare});
  }
}

}  // namespace nnpass::cpu
