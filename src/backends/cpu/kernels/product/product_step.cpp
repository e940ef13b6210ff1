#include "backends/cpu/kernels/product/product_step.h"

#include <algorithm>
#include <memory>

#include "backends/cpu/kernels/product/box_rows.h"
#include "backends/cpu/kernels/product/window.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

/// A piece is one box of rows times some of the panels.
class ProductTask final : public plan::HostTask {
 public:
  ProductTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const ir::Node& node,
              size_t column_axis, const Patches& patches, const Weights& weights)
      : kernel_(micro_kernels(isa).dense),
        panels_(isa, builder, signature, patches, weights),
        pieces_wanted_(
            pieces_wanted(builder.target(), element_count(node.domain) * weights.depth * patches.taps())),
        boxes_(boxes_for(patches)),
        window_(isa, builder, signature, patches,
                {patches, boxes_.extents(), patches.channels().bounds().max}),
        epilogue_(isa, builder, signature, node, column_axis),
        has_taps_(patches.taps() > 1),
        segments_(window_.layout().tap_offsets()) {
    // Taps that adjoin in the window make one segment.
    const int64_t taps = patches.axes.back().taps;
    if (taps > 1 && weights.depth.is(segments_[1])) {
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
    const Window::View view = has_taps_ ? window_.fill(call, call.thread_memory, box)
                                        : window_.find_or_fill(call, call.thread_memory, box);
    const BoxRows rows(box, view.strides, boxes_.extents().size());
    Epilogue::Writer writer(epilogue_, call, call.thread_memory + window_.thread_bytes());

    const int64_t columns = evaluate(panels_.columns, call.sizes);
    const int64_t depth = evaluate(panels_.depth, call.sizes);
    Product product = {.segment_offsets = segments_.data(),
                       .segments = std::ssize(segments_),
                       .depth = depth * taps_in_segment_,
                       .width = panels_.width};
    const int64_t panel_floats = product.segments * product.depth * product.width;
    const float* weights = panels_.data(call, box);
    for (int64_t panel = panels * share / shares; panel < panels * (share + 1) / shares; ++panel) {
      const int64_t group = panel / in_group;
      const int64_t column = panel % in_group * panels_.width;
      product.input = view.data + group * depth;
      product.panel = weights + panel * panel_floats;
      product.next_panel = panel + 1 < panels ? product.panel + panel_floats : nullptr;
      rows.multiply(writer, kernel_, product, group * columns + column,
                    std::min(panels_.width, columns - column));
    }
  }

 private:
  BoxGrid boxes_for(const Patches& patches) const {
    // Threads share the larger operand out among them, and each reads all of the smaller.
    const int64_t panels = panels_.count_at_most();
    const bool rows_are_many = element_count(patches.positions()).bounds().max >= panels * panels_.width;
    return boxes_for_windows(patches, patches.channels().bounds().max,
                             rows_are_many ? pieces_wanted_ : ceil_div(pieces_wanted_, panels),
                             panels_.varying_axes);
  }

  int64_t panels_in_group(std::span<const int64_t> sizes) const {
    return ceil_div(evaluate(panels_.columns, sizes), panels_.width);
  }

  int64_t panel_shares(int64_t boxes, int64_t panels) const {
    return std::min(panels, ceil_div(pieces_wanted_, boxes));
  }

  MicroKernels::Multiply kernel_;
  Panels panels_;
  int64_t pieces_wanted_;
  BoxGrid boxes_;
  Window window_;
  Epilogue epilogue_;
  bool has_taps_;
  std::vector<int64_t> segments_;
  int64_t taps_in_segment_ = 1;
};

}  // namespace

void add_product_step(plan::Builder& builder, const ir::Node& node, size_t column_axis,
                      const Patches& patches, const Weights& weights) {
  plan::Signature signature(builder);
  const Isa isa = parse_isa(builder.target().architecture);
  const auto task =
      std::make_shared<ProductTask>(isa, builder, signature, node, column_axis, patches, weights);
  builder.add_step(signature, task);
}

}  // namespace nnpass::cpu
