#include "backends/cpu/kernels/product/product_step.h"

#include <algorithm>
#include <array>
#include <memory>

#include "backends/cpu/kernels/product/epilogue.h"
#include "backends/cpu/kernels/product/window.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

using ir::Expr;

/// Weights as (position..., group, panel, tap..., channel, column in the panel), with zeros past the end.
struct Panels {
  Panels(Isa isa, plan::Builder& builder, plan::Signature& signature, const ProductSpec& spec)
      : groups(spec.groups),
        columns(spec.node.domain[spec.column_axis] / groups),
        depth(spec.is_depthwise ? 1 : spec.patches.channels() / groups),
        width(micro_kernels(isa).panel_width(columns.bounds().max)) {
    const auto rank = std::ssize(spec.patches.axes);
    ir::Shape shape = spec.patches.positions();
    shape.insert(shape.end(), {groups, ir::ceil_div(columns, width)});
    for (const Patches::Axis& axis : spec.patches.axes) shape.emplace_back(axis.taps);
    shape.insert(shape.end(), {depth, width});

    const ir::Index at = ir::axes(shape);
    const Expr column = at[rank + 1] * width + at.back();
    const Expr weight = spec.weight({at.begin(), at.begin() + rank}, {at.begin() + rank + 2, at.end() - 2},
                                    at.end()[-2], at[rank] * columns + column);
    varying_axes = weight.axes_used() & ((1U << rank) - 1);
    for (int i = 0; i < rank; ++i) {
      if ((varying_axes >> i & 1) == 0) shape[i] = 1;
    }
    const ir::ValueId value =
        builder.materialize({DataType::f32, shape, guarded(lt(column, columns), weight)},
                            plan::Arrangement::row_major(shape.size()));
    buffer = signature.read(value);
    const plan::Layout layout = builder.layout(value);
    for (int i = 0; i < rank; ++i) position_strides.push_back(shape[i].is(1) ? 0 : layout.axes[i].stride);
  }

  int64_t count_at_most() const { return groups * ceil_div(columns.bounds().max, width); }

  int64_t groups;
  Expr columns;  ///< Of a group.
  Expr depth;
  int64_t width;
  uint32_t varying_axes = 0;
  int buffer = 0;
  ir::Shape position_strides;
};

BoxGrid::Limits box_limits(const ProductSpec& spec, const Panels& panels, int64_t pieces) {
  // A quarter of a megabyte leaves room for two panels in the second-level cache.
  constexpr int64_t kWindowFloats = 64 * 1024;
  constexpr int64_t kFewestRows = 4 * kBlockRows;
  // Threads share the larger operand out among them, and each reads all of the smaller.
  const bool rows_are_many = spec.is_depthwise || element_count(spec.patches.positions()).bounds().max >=
                                                      panels.count_at_most() * panels.width;
  const int64_t boxes_wanted = rows_are_many ? pieces : ceil_div(pieces, panels.count_at_most());

  BoxGrid::Limits limits = {panels.varying_axes, std::vector<int64_t>(spec.patches.axes.size(), 1)};
  limits.multiples.back() = kBlockRows;
  limits.is_too_large = [&spec, boxes_wanted](const std::vector<int64_t>& box, int64_t rows, int64_t boxes) {
    return rows > kFewestRows &&
           (boxes < boxes_wanted || WindowLayout(spec.patches, box).floats > kWindowFloats);
  };
  return limits;
}

/// The rows of a box: where each reads, and the runs of them that have consecutive numbers.
struct BoxRows {
  struct Run {
    int64_t first;
    int64_t count;
  };

  BoxRows(const Box& box, const Point& strides,
          size_t rank) {  // NOLINT(*-member-init): filled as far as used.
    const size_t last = rank - 1;
    int64_t lines = 1;
    for (size_t i = 0; i < last; ++i) lines *= box.extents[i];
    for (int64_t line = 0; line < lines; ++line) {
      int64_t offset = 0;
      int64_t first = box.origin[last];
      int64_t rest = line;
      int64_t pitch = box.positions[last];
      for (size_t i = last; i-- > 0; rest /= box.extents[i], pitch *= box.positions[i]) {
        offset += rest % box.extents[i] * strides[i];
        first += (box.origin[i] + rest % box.extents[i]) * pitch;
      }
      const int64_t length = box.extents[last];
      for (int64_t x = 0; x < length; ++x) offsets[line * length + x] = offset + x * strides[last];
      if (line == 0 || runs[run_count - 1].first + runs[run_count - 1].count != first)
        runs[run_count++] = {first, 0};
      runs[run_count - 1].count += length;
    }
  }

  std::array<int64_t, kBoxRows> offsets;
  std::array<Run, kBoxRows> runs;
  size_t run_count = 0;
};

/// A piece is one box of rows times some of the panels.
class ProductTask final : public plan::HostTask {
 public:
  ProductTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const ProductSpec& spec)
      : is_depthwise_(spec.is_depthwise),
        kernel_(is_depthwise_ ? micro_kernels(isa).depthwise : micro_kernels(isa).dense),
        panels_(isa, builder, signature, spec),
        pieces_wanted_(pieces_wanted(
            builder.target().processors,
            (element_count(spec.node.domain) * panels_.depth * spec.patches.taps()).bounds().max)),
        boxes_(spec.patches, box_limits(spec, panels_, pieces_wanted_)),
        window_(isa, builder, signature, spec.patches, boxes_.extents(), !is_depthwise_),
        epilogue_(isa, builder, signature, spec.node, spec.column_axis),
        segments_(window_.tap_offsets()) {
    // Taps that adjoin in the window make one segment.
    const int64_t taps = spec.patches.axes.back().taps;
    if (!is_depthwise_ && taps > 1 && panels_.depth.is(segments_[1])) {
      taps_in_segment_ = taps;
      for (size_t i = 0; i < segments_.size() / taps; ++i) segments_[i] = segments_[i * taps];
      segments_.resize(segments_.size() / taps);
    }
  }

  int64_t pieces(std::span<const int64_t> sizes) const override {
    const int64_t boxes = boxes_.count(sizes);
    return boxes * panel_shares(boxes, panels_.groups * panels_in_group(sizes));
  }

  int64_t thread_bytes() const override { return window_.thread_bytes() + epilogue_.thread_bytes(); }

  void run(const Call& call, int64_t piece) const override {
    const int64_t in_group = panels_in_group(call.sizes);
    const int64_t panels = panels_.groups * in_group;
    const int64_t shares = panel_shares(boxes_.count(call.sizes), panels);
    const int64_t share = piece % shares;
    const Box box = boxes_.at(call.sizes, piece / shares);
    const Window::View view = window_.fill(call, call.thread_memory, box);
    const BoxRows rows(box, view.strides, boxes_.extents().size());
    Epilogue::Writer writer(epilogue_, call, call.thread_memory + window_.thread_bytes());

    const int64_t columns = evaluate(panels_.columns, call.sizes);
    const int64_t depth = evaluate(panels_.depth, call.sizes);
    Product product = {.segment_offsets = segments_.data(),
                       .segments = std::ssize(segments_),
                       .depth = depth * taps_in_segment_,
                       .width = panels_.width};
    const int64_t panel_floats = product.segments * product.depth * product.width;
    const float* weights = weights_for(call, box);
    for (int64_t panel = panels * share / shares; panel < panels * (share + 1) / shares; ++panel) {
      const int64_t group = panel / in_group;
      const int64_t column = panel % in_group * panels_.width;
      product.input = view.data + (is_depthwise_ ? column : group * depth);
      product.row_offsets = rows.offsets.data();
      product.panel = weights + panel * panel_floats;
      product.next_panel = panel + 1 < panels ? product.panel + panel_floats : nullptr;
      for (const BoxRows::Run& run : std::span(rows.runs).first(rows.run_count)) {
        const BlockRange range = {run.first, run.count, group * columns + column,
                                  std::min(panels_.width, columns - column)};
        writer.multiply(kernel_, product, range);
        product.row_offsets += run.count;
        product.next_panel = nullptr;
      }
    }
  }

 private:
  int64_t panels_in_group(std::span<const int64_t> sizes) const {
    return ceil_div(evaluate(panels_.columns, sizes), panels_.width);
  }

  /// Each share fills the window anew, which a depthwise convolution would spend most of its time on.
  int64_t panel_shares(int64_t boxes, int64_t panels) const {
    return std::min(panels, is_depthwise_ ? 1 : ceil_div(pieces_wanted_, boxes));
  }

  const float* weights_for(const Call& call, const Box& box) const {
    const auto* weights = reinterpret_cast<const float*>(call.buffers[panels_.buffer]);
    for (size_t i = 0; i < panels_.position_strides.size(); ++i) {
      weights += box.origin[i] * evaluate(panels_.position_strides[i], call.sizes);
    }
    return weights;
  }

  bool is_depthwise_;
  MicroKernels::Multiply kernel_;
  Panels panels_;
  int64_t pieces_wanted_;
  BoxGrid boxes_;
  Window window_;
  Epilogue epilogue_;
  std::vector<int64_t> segments_;
  int64_t taps_in_segment_ = 1;
};

}  // namespace

void add_product_step(plan::Builder& builder, const ProductSpec& spec) {
  plan::Signature signature(builder);
  const auto task =
      std::make_shared<ProductTask>(parse_isa(builder.target().architecture), builder, signature, spec);
  builder.add_step(signature, task);
}

}  // namespace nnpass::cpu
