#include "backends/cpu/kernels/product/window.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

using ir::Expr;

/// The one load that a row is, over (position..., channel), if it is no more than that.
std::optional<Expr> as_plain_load(const Patches& patches, const ir::Graph& graph, const ir::Shape& space) {
  if (patches.sources.size() != 1 || patches.taps() != 1) return std::nullopt;
  const ir::Operand& source = patches.sources[0];
  ir::Index index = ir::axes(space);
  for (size_t i = 0; i < patches.axes.size(); ++i) {
    index[i] = index[i] * patches.axes[i].stride - patches.axes[i].pad;
    if (!inside(index[i], source.shape[i]).is(1)) return std::nullopt;
  }
  const Expr load = source.at(index);
  const bool is_plain =
      load.op() == ir::Op::load && condition_of(load).is(1) && graph.values[load.id()].type == DataType::f32;
  return is_plain ? std::optional(load) : std::nullopt;
}

}  // namespace

WindowLayout::WindowLayout(const Patches& patches, const std::vector<int64_t>& box)
    : axes(box.size()), floats(std::max<int64_t>(patches.channels().bounds().max, 1)) {
  for (size_t i = box.size(); i-- > 0;) {
    const Patches::Axis& axis = patches.axes[i];
    const int64_t pitch = floats;
    if (axis.taps * box[i] < axis.reach(box[i])) {
      axes[i] = {true, pitch, pitch, saturating_mul(pitch, box[i])};
    } else {
      axes[i] = {false, pitch, saturating_mul(pitch, axis.stride), saturating_mul(pitch, axis.dilation)};
    }
    floats = saturating_mul(pitch, std::min(axis.taps * box[i], axis.reach(box[i])));
  }
}

Window::Window(Isa isa, const plan::Builder& builder, plan::Signature& signature, const Patches& patches,
               const std::vector<int64_t>& box, bool may_read_in_place)
    : axes_(patches.axes), layout_(patches, box) {
  ir::Shape space = patches.positions();
  space.push_back(patches.channels());
  if (const auto load = may_read_in_place ? as_plain_load(patches, builder.graph(), space) : std::nullopt) {
    const Expr flat = signature.flatten(*load);
    buffer_ = flat.id();
    in_place_ = as_contiguous_rows(flat.arg(1), space);
    if (in_place_) return;
  }
  Expr first_channel = 0;
  for (const ir::Operand& source : patches.sources) {
    const LoopNest nest = copy_of(source, first_channel, signature);
    const Tiling tiling = choose_tiling(nest);
    copies_.push_back(
        {source.shape.back(), tiling, Tape(isa, signature, {.axes = tiling.axes, .stores = nest.stores})});
    frame_bytes_ = std::max(frame_bytes_, copies_.back().tape.frame_bytes());
    first_channel = first_channel + source.shape.back();
  }
}

/// The axes are (coordinate..., channel, tap...) over the whole input. One more, outside the space, says
/// where the box starts in a window of all that.
LoopNest Window::copy_of(const ir::Operand& source, const Expr& first_channel,
                         plan::Signature& signature) const {
  const size_t rank = axes_.size();
  ir::Shape space(2 * rank + 1, 1);
  space[rank] = source.shape.back();
  for (size_t i = 0; i < rank; ++i) {
    space[i] = layout_.axes[i].by_tap ? axes_[i].positions : axes_[i].reach(axes_[i].positions);
    if (layout_.axes[i].by_tap) space[rank + 1 + i] = axes_[i].taps;
  }

  const ir::Index at = ir::axes(space);
  ir::Index index;
  Expr is_inside = ir::boolean(true);
  Expr offset = first_channel + at[rank] - ir::axis(static_cast<int>(space.size()), INT64_MAX);
  for (size_t i = 0; i < rank; ++i) {
    const Expr& tap = at[rank + 1 + i];
    index.push_back(at[i] * (layout_.axes[i].by_tap ? axes_[i].stride : 1) + tap * axes_[i].dilation -
                    axes_[i].pad);
    is_inside = is_inside & inside(index[i], source.shape[i]);
    offset = offset + at[i] * layout_.axes[i].pitch + tap * layout_.axes[i].tap_stride;
  }
  index.push_back(at[rank]);
  return {.space = space,
          .stores = {{kLocalBuffer, {offset}, signature.flatten(guarded(is_inside, source.at(index)))}}};
}

std::vector<int64_t> Window::tap_offsets() const {
  std::vector<int64_t> offsets = {0};
  for (size_t i = 0; i < axes_.size(); ++i) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t tap = 0; tap < axes_[i].taps; ++tap)
        finer.push_back(offset + tap * layout_.axes[i].tap_stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

int64_t Window::window_bytes() const {
  return in_place_ ? 0 : round_up((layout_.floats + kWidestVector) * int64_t{sizeof(float)}, kAlignment);
}

Window::View Window::fill(const plan::HostTask::Call& call, std::byte* memory, const Box& box) const {
  const size_t rank = axes_.size();
  if (in_place_) {
    View view = {
        reinterpret_cast<const float*>(call.buffers[buffer_]) + evaluate(in_place_->start, call.sizes),
        extents_for(in_place_->strides, call.sizes)};
    for (size_t i = 0; i < rank; ++i) view.data += box.origin[i] * view.strides[i];
    return view;
  }

  auto* window = reinterpret_cast<float*>(memory);
  View view = {window};
  Point begin = {};
  Point extents = {};
  Point end = {};
  int64_t start = 0;
  for (size_t i = 0; i < rank; ++i) {
    const bool by_tap = layout_.axes[i].by_tap;
    begin[i] = by_tap ? box.origin[i] : box.origin[i] * axes_[i].stride;
    extents[i] = by_tap ? box.extents[i] : axes_[i].reach(box.extents[i]);
    end[i] = begin[i] + extents[i];
    end[rank + 1 + i] = extents[rank + 1 + i] = axes_[i].taps;
    start += begin[i] * layout_.axes[i].pitch;
    view.strides[i] = layout_.axes[i].position_stride;
  }
  for (const Copy& copy : copies_) {
    end[rank] = extents[rank] = evaluate(copy.channels, call.sizes);
    const TileWalk walk(copy.tiling.order, copy.tiling.axes, copy.tiling.tile_for(extents), begin, end);
    Frame frame(copy.tape, call, memory + window_bytes(), window);
    Tile tile;
    tile.origin[2 * rank + 1] = start;
    walk.seek(0, tile);
    for (int64_t left = walk.count(); left > 0; --left) {
      frame.run(tile);
      walk.advance(tile);
    }
  }
  return view;
}

}  // namespace nnpass::cpu
