#include "kernels/cpu/product/panels.h"

#include "ir/rewrite.h"
#include "kernels/cpu/product/affine.h"
#include "kernels/cpu/simd/multiply.h"

namespace nnpass::cpu {

Panels::Panels(plan::Builder& builder, plan::Signature& signature, const match::Gemm& gemm, int64_t width,
               bool in_pairs)
    : groups(gemm.groups),
      columns(gemm.columns),
      k_size(in_pairs ? ir::ceil_div(gemm.k_per_tap, 2) : gemm.k_per_tap),
      width(width) {
  if (!in_pairs && leave_unpacked(builder, signature, gemm)) return;
  const auto rank = std::ssize(gemm.axes);
  const int in_float = in_pairs ? 2 : 1;
  ir::Shape shape = gemm.positions();
  shape.insert(shape.end(), {groups, ir::ceil_div(columns, width)});
  for (const match::GemmAxis& axis : gemm.axes) shape.emplace_back(axis.taps);
  shape.insert(shape.end(), {k_size, width, in_float});

  const ir::Index at = ir::axes(shape);
  const ir::Expr column = at[rank + 1] * width + at.end()[-2];
  const ir::Expr channel = at.end()[-3] * in_float + at.back();
  ir::Index index(at.begin(), at.begin() + rank);
  index.insert(index.end(), at.begin() + rank + 2, at.end() - 3);
  index.insert(index.end(), {channel, at[rank] * columns + column});
  const ir::Expr weight = gemm.weights.at(index);
  varying_axes = weight.axes_used() & ((1U << rank) - 1);
  for (int i = 0; i < rank; ++i) {
    if ((varying_axes >> i & 1) == 0) shape[i] = 1;
  }
  const DataType type = in_pairs ? DataType::i16 : DataType::f32;
  const ir::Expr exists = lt(column, columns) & (in_pairs ? lt(channel, gemm.k_per_tap) : ir::boolean(true));
  const ir::ValueId value = builder.materialize({type, shape, guarded(exists, cast(type, weight))},
                                                plan::MemoryFormat::row_major(shape.size()));
  buffer = signature.read(value);
  const plan::Layout layout = builder.layout(value);
  for (int i = 0; i < rank; ++i)
    position_strides.push_back(shape[i].is(1) ? 0 : layout.axes[i].stride / in_float);
}

bool Panels::leave_unpacked(const plan::Builder& builder, plan::Signature& signature,
                            const match::Gemm& gemm) {
  constexpr int64_t kMostRows = 4;
  const ir::Expr& load = gemm.weights.element;
  if (gemm.spatial_rank() > 0 || load.op() != ir::Op::load || !condition_of(load).is(1)) return false;
  const ir::Value& value = builder.graph().values[load.id()];
  if (value.constant || value.type != DataType::f32) return false;
  const ir::Shape positions = gemm.positions();
  const uint32_t varying = load.axes_used() & ((1U << positions.size()) - 1);
  ir::Expr rows = 1;
  for (size_t i = 0; i < positions.size(); ++i) rows = rows * ((varying >> i & 1) == 0 ? positions[i] : 1);
  if (rows.bounds().max > kMostRows) return false;
  const auto offset = as_affine(builder.layout(load.id()).offset(index_of(load)), gemm.weights.shape);
  if (!offset || (!offset->strides.end()[-2].is(1) && !offset->strides.back().is(1))) return false;
  unpacked = {offset->start, offset->strides.end()[-2], offset->strides.back()};
  position_strides.assign(offset->strides.begin(), offset->strides.begin() + std::ssize(positions));
  varying_axes = varying;
  width = kUnpackedColumns;
  buffer = signature.read(load.id());
  return true;
}

const float* Panels::data(const plan::HostTask::Call& call, const Box& box) const {
  const auto* first = reinterpret_cast<const float*>(call.buffers[buffer]);
  if (unpacked) first += evaluate(unpacked->start, call.sizes);
  for (size_t i = 0; i < position_strides.size(); ++i)
    first += box.origin[i] * evaluate(position_strides[i], call.sizes);
  return first;
}

}  // namespace nnpass::cpu
