// cpu.suppression: takes boxes off a heap of the candidates until the limit is reached, so the rest are never
// sorted.
#include <array>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

using Corners = std::array<float, 4>;

float area_of(const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

bool overlap_too_much(const Corners& a, const Corners& b, float threshold) {
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (std::min(width, height) <= 0) return false;
  const float shared = width * height;
  return shared > 0 && shared / (area_of(a) + area_of(b) - shared) > threshold;
}

/// Fills `kept` as far as it can, and gives how far that is. `heap` has room for all boxes.
int64_t suppress(const Corners* boxes, std::span<const float> scores, float threshold, uint64_t* heap,
                 std::span<int32_t> kept) {
  uint64_t* end = heap;
  for (uint32_t i = 0; i < scores.size(); ++i) {
    if (!std::isnan(scores[i])) *end++ = uint64_t{sort_key(scores[i])} << 32 | ~i;
  }
  std::make_heap(heap, end);
  size_t count = 0;
  for (; end != heap && count < kept.size(); --end) {
    std::pop_heap(heap, end);
    const auto box = static_cast<int32_t>(~end[-1]);
    const auto suppresses = [&](int32_t other) {
      return overlap_too_much(boxes[box], boxes[other], threshold);
    };
    if (std::ranges::none_of(kept.first(count), suppresses)) kept[count++] = box;
  }
  return static_cast<int64_t>(count);
}

void add_suppression(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  const std::vector<ir::Operand>& inputs = node.as<ir::Routine>()->inputs;
  const ir::Shape& shape = inputs[1].shape;
  const ir::Expr rows = shape[0] * shape[1];
  const int64_t pieces = pieces_for(builder.target(), rows, element_count(shape));
  const int64_t room = shape[2].bounds().max;
  plan::Signature signature(builder);
  std::array<int, 4> in = {};
  for (size_t i = 0; i < in.size(); ++i) in.at(i) = signature.read(plan::dense_input(builder, inputs[i]));
  const int out = signature.write(result);
  const int heaps = signature.write(builder.workspace(DataType::u64, {pieces, room}));
  const auto run = [=, most = node.domain[2]](const plan::HostTask::Call& call, const RowWork::Range& range) {
    const int64_t classes = evaluate(shape[1], call.sizes);
    const int64_t boxes = evaluate(shape[2], call.sizes);
    const int64_t places = evaluate(most, call.sizes);
    const auto limit = static_cast<size_t>(std::clamp<int64_t>(*buffer_of<int32_t>(call, in[3]), 0, places));
    for (int64_t row = range.begin; row < range.end; ++row) {
      int32_t* const kept = buffer_of<int32_t>(call, out) + row * places;
      const int64_t count =
          suppress(buffer_of<Corners>(call, in[0]) + row / classes * boxes,
                   {buffer_of<float>(call, in[1]) + row * boxes, static_cast<size_t>(boxes)},
                   *buffer_of<float>(call, in[2]), buffer_of<uint64_t>(call, heaps) + range.piece * room,
                   {kept, limit});
      std::fill(kept + count, kept + places, -1);
    }
  };
  add_row_work(builder, signature, {rows, pieces, run});
}

}  // namespace

plan::Answer offer_suppression(plan::Site& site) {
  if (site.node().runs<ir::Suppression>() == nullptr) return plan::Decline{"takes only Suppression"};
  return plan::offer_with_dense_result(site.node(), 1, add_suppression);
}

}  // namespace nnpass::cpu
