// A tape passes each element through its registers, which took twice as long as memcpy.
#include "kernels/cpu/copy.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/tape/frame.h"
#include "match/update.h"

namespace nnpass::cpu {
namespace {

/// A run is all of the axes from some one on. The expressions are of the axes before that, and count
/// elements.
struct Runs {
  ir::Shape outer;
  ir::Expr length;
  ir::Expr from;
  ir::Expr to;
  /// The rest of the run becomes zeros.
  ir::Expr copied;
};

/// A piece is a part of one run.
class CopyTask final : public plan::HostTask {
 public:
  CopyTask(Isa isa, plan::Signature& signature, const ir::Store& store, const Runs& runs)
      : runs_(runs),
        to_(signature.write(store.value)),
        from_(signature.read(store.element.id())),
        element_bytes_(byte_size(signature.buffers()[to_].type)),
        places_(isa, signature, {.outputs = {runs.from, runs.to, signature.flatten(runs.copied)}}) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return evaluate(ir::element_count(runs_.outer), sizes) *
           ceil_div(evaluate(runs_.length, sizes), kInPiece);
  }
  int64_t thread_bytes() const override { return places_.frame_bytes(); }

  void run(const Call& call, int64_t piece) const override {
    const int64_t length = evaluate(runs_.length, call.sizes);
    const int64_t parts = ceil_div(length, kInPiece);
    Tile tile;
    int64_t rest = piece / parts;
    for (size_t axis = runs_.outer.size(); axis-- > 0;) {
      const int64_t extent = evaluate(runs_.outer[axis], call.sizes);
      tile.origin[axis] = rest % extent;
      rest /= extent;
    }
    Frame frame(places_, call, call.thread_memory);
    frame.run(tile);
    const auto place = [&](size_t i) { return *static_cast<const int64_t*>(frame.output(i)); };
    const int64_t first = piece % parts * kInPiece;
    const int64_t count = std::min(kInPiece, length - first);
    const int64_t copied = std::clamp<int64_t>(place(2) - first, 0, count);
    std::byte* const to = call.buffers[to_] + (place(1) + first) * element_bytes_;
    // The application may have bound both to one tensor.
    if (copied > 0)
      std::memmove(to, call.buffers[from_] + (place(0) + first) * element_bytes_, copied * element_bytes_);
    std::memset(to + copied * element_bytes_, 0, (count - copied) * element_bytes_);
  }

 private:
  static constexpr int64_t kInPiece = 1 << 16;

  Runs runs_;
  int to_;
  int from_;
  int64_t element_bytes_;
  Tape places_;
};

std::optional<Runs> runs_from(const plan::Builder& builder, const ir::Node& map, int axis) {
  const ir::Store& store = map.stores[0];
  const ir::Index at = axes(map.domain);
  const ir::Shape inner(map.domain.begin() + axis, map.domain.end());
  const ir::Expr within = ravel({at.begin() + axis, at.end()}, inner);
  const auto end = match::end_along(condition_of(store.element), map.domain, axis);
  if (!end) return std::nullopt;
  const Runs runs = {{map.domain.begin(), map.domain.begin() + axis},
                     ir::element_count(inner),
                     builder.layout(store.element.id()).offset(index_of(store.element)) - within,
                     builder.layout(store.value).offset(store.index) - within,
                     *end * ir::element_count({inner.begin() + 1, inner.end()})};
  const auto is_start = [&](const ir::Expr& offset) {
    return offset.axes_used() >> axis == 0 && !offset.has_load();
  };
  return is_start(runs.from) && is_start(runs.to) ? std::optional(runs) : std::nullopt;
}

}  // namespace

std::shared_ptr<plan::HostTask> copy_task(Isa isa, const plan::Builder& builder, plan::Signature& signature,
                                          const ir::Node& map) {
  constexpr int64_t kShortestRun = 4096;
  if (map.stores.size() != 1) return nullptr;
  const ir::Store& store = map.stores[0];
  const std::vector<ir::Value>& values = builder.graph().values;
  if (store.element.op() != ir::Op::load || !store.when.is(1) ||
      values[store.element.id()].type != values[store.value].type)
    return nullptr;
  for (int axis = 0; axis < std::ssize(map.domain); ++axis) {
    const auto runs = runs_from(builder, map, axis);
    if (runs && runs->length.bounds().max >= kShortestRun)
      return std::make_shared<CopyTask>(isa, signature, store, *runs);
  }
  return nullptr;
}

}  // namespace nnpass::cpu
