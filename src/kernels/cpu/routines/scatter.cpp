// cpu.scatter: copies the data, and applies the updates in their order. Threads share a row by its positions,
// so that order is the same however many there are.
#include <cstring>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

/// The updates of one row, for its positions from `begin` to `end` - 1.
struct RowUpdates {
  std::byte* row;
  const int32_t* targets;
  const std::byte* updates;
  int64_t count;
  int64_t rest;
  int64_t begin;
  int64_t end;
};

using ApplyUpdates = void (*)(const RowUpdates&);

/// `kOp` is `select` for updates that replace.
template <ir::Op kOp, class T>
void apply_updates(const RowUpdates& given) {
  const auto [bytes, targets, update_bytes, count, rest, begin, end] = given;
  auto* const row = reinterpret_cast<T*>(bytes);
  const auto* update = reinterpret_cast<const T*>(update_bytes);
  for (int64_t i = 0; i < count; ++i, update += rest) {
    if (targets[i] < begin || targets[i] >= end) continue;
    T* const to = row + targets[i] * rest;
    if constexpr (kOp != ir::Op::select) {
      fill_in_vectors(to, given.rest, [to, update](int64_t j) { return combine_two<kOp>(to[j], update[j]); });
    } else if (rest == 1) {
      std::memcpy(to, update, sizeof(T));
    } else {
      std::memcpy(to, update, rest * sizeof(T));
    }
  }
}

ApplyUpdates applier_for(const ir::Scatter& scatter, DataType type) {
  using ir::Op;
  if (!scatter.combine.defined()) {
    switch (byte_size(type)) {
      case 1: return apply_updates<Op::select, uint8_t>;
      case 2: return apply_updates<Op::select, uint16_t>;
      case 4: return apply_updates<Op::select, uint32_t>;
      default: return apply_updates<Op::select, uint64_t>;
    }
  }
  return with_wide_type(type, [&]<class T>(T) -> ApplyUpdates {
    switch (scatter.combine.op()) {
      case Op::add: return apply_updates<Op::add, T>;
      case Op::mul: return apply_updates<Op::mul, T>;
      case Op::min: return apply_updates<Op::min, T>;
      default: NNPASS_ASSERT(scatter.combine.op() == Op::max); return apply_updates<Op::max, T>;
    }
  });
}

void add_scatter(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const std::vector<ir::Operand>& inputs = node.as<ir::Routine>()->inputs;
  const ir::Shape& shape = inputs[0].shape;
  const size_t axis = inputs[1].shape.size() - 1;
  plan::Signature signature(builder);
  const int data = signature.read(plan::dense_input(builder, inputs[0]));
  const int targets = signature.read(plan::dense_input(builder, inputs[1]));
  const int updates = signature.read(plan::dense_input(builder, inputs[2]));
  const int out = signature.write(result);
  const ApplyUpdates apply = applier_for(*node.runs<ir::Scatter>(), inputs[0].type);
  const int64_t bytes = byte_size(inputs[0].type);
  const ir::Shape extents = {shape[axis], inputs[1].shape.back(), extents_between(shape, axis + 1)};

  const auto run = [=](const plan::HostTask::Call& call, const RowWork::Range& range) {
    const int64_t positions = evaluate(extents[0], call.sizes);
    const int64_t count = evaluate(extents[1], call.sizes);
    const int64_t rest = evaluate(extents[2], call.sizes);
    const int64_t stride = rest * bytes;
    for (int64_t row = range.begin / positions; row * positions < range.end && rest > 0; ++row) {
      const int64_t first = row * positions;
      const int64_t begin = std::max(range.begin, first);
      const int64_t end = std::min(range.end, first + positions);
      std::memcpy(call.buffers[out] + begin * stride, call.buffers[data] + begin * stride,
                  (end - begin) * stride);
      apply({call.buffers[out] + first * stride, buffer_of<int32_t>(call, targets) + row * count,
             call.buffers[updates] + row * count * stride, count, rest, begin - first, end - first});
    }
  };
  const ir::Expr places = extents_between(shape, 0, axis + 1);
  add_row_work(builder, signature,
               {places, pieces_for(builder.target(), places, element_count(shape) / 4), run});
}

}  // namespace

plan::Answer offer_scatter(plan::Site& site) {
  if (site.node().runs<ir::Scatter>() == nullptr) return plan::Decline{"takes only Scatter"};
  return plan::offer_with_dense_result(site.node(), 1, add_scatter);
}

}  // namespace nnpass::cpu
