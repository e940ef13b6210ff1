#include "kernels/cpu/product/product_step.h"

#include <algorithm>
#include <memory>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/product/box_rows.h"
#include "kernels/cpu/product/window.h"
#include "kernels/cpu/product/work_partition.h"
#include "match/quantized_values.h"

namespace nnpass::cpu {
namespace {

/// A thread's work item (a piece) is one box of rows times a range of weight panels.
class ProductTask final : public plan::HostTask {
 public:
  ProductTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const ir::Node& node,
              const match::Gemm& gemm)
      : kernels_(micro_kernels(isa)),
        in_pairs_(suits_pairs(builder.target(), node)),
        partition_(builder.target(), micro_kernels(isa), element_count(gemm.positions()), gemm.groups,
                   gemm.columns, gemm.k_per_tap * gemm.all_taps()),
        panels_(builder, signature, gemm, partition_.panel_width(), in_pairs_),
        boxes_(boxes_for_windows(gemm, gemm.input_channels().bounds().max, partition_.boxes_wanted(),
                                 panels_.varying_axes)),
        window_(isa, builder, signature, gemm,
                {gemm, boxes_.extents(), round_up(gemm.input_channels().bounds().max, in_pairs_ ? 2 : 1)}),
        epilogue_(isa, builder, signature, node, gemm.column_axis),
        has_taps_(gemm.all_taps() > 1),
        segments_(window_.layout().tap_offsets()) {
    if (in_pairs_) halve(segments_);
    // Taps that are contiguous in the window are merged into one segment of K.
    const int64_t taps = gemm.axes.back().taps;
    if (taps > 1 && panels_.k_size.is(segments_[1])) {
      taps_in_segment_ = taps;
      for (size_t i = 0; i < segments_.size() / taps; ++i) segments_[i] = segments_[i * taps];
      segments_.resize(segments_.size() / taps);
    }
  }

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return partition_.pieces(boxes_.count(sizes), panels_.groups * panels_in_group(sizes));
  }

  int64_t thread_bytes() const override { return window_.thread_bytes() + epilogue_.thread_bytes(); }

  void run(const Call& call, int64_t piece) const override {
    const int64_t in_group = panels_in_group(call.sizes);
    const WorkPartition::Piece share =
        partition_.piece(boxes_.count(call.sizes), panels_.groups * in_group, piece);
    const Box box = boxes_.at(call.sizes, share.box);
    const Window::View view = input_of(call, box);
    const BoxRows rows(box, view.strides, boxes_.extents().size());
    Epilogue::Writer writer(epilogue_, call, call.thread_memory + window_.thread_bytes());

    const int64_t columns = evaluate(panels_.columns, call.sizes);
    const int64_t k_size = evaluate(panels_.k_size, call.sizes);
    Product product = {.segment_offsets = segments_.data(),
                       .segments = std::ssize(segments_),
                       .k_size = k_size * taps_in_segment_,
                       .width = panels_.width};
    int64_t panel_floats = product.segments * product.k_size * product.width;
    MicroKernels::Multiply kernel = in_pairs_ ? kernels_.dense_pairs : kernels_.dense;
    if (const auto& unpacked = panels_.unpacked) {
      product.k_stride = evaluate(unpacked->k_stride, call.sizes);
      product.column_stride = evaluate(unpacked->column_stride, call.sizes);
      panel_floats = product.column_stride * product.width;
      kernel = kernels_.unpacked;
    }
    const float* weights = panels_.data(call, box);
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      const int64_t group = panel / in_group;
      const int64_t column = panel % in_group * panels_.width;
      product.input = view.data + group * k_size;
      product.panel = weights + panel * panel_floats;
      product.next_panel = panel + 1 < share.end_of_prefetch ? product.panel + panel_floats : nullptr;
      rows.multiply(writer, kernel, product, group * columns + column,
                    std::min(panels_.width, columns - column));
    }
  }

 private:
  static void halve(std::span<int64_t> offsets) {
    for (int64_t& offset : offsets) offset /= 2;
  }

  Window::View input_of(const Call& call, const Box& box) const {
    if (!has_taps_ && !in_pairs_) return window_.find_or_fill(call, call.thread_memory, box);
    Window::View view = window_.fill(call, call.thread_memory, box);
    if (!in_pairs_) return view;
    // What pads an odd number of channels may be anything, since its weights are zeros.
    kernels_.make_pairs(reinterpret_cast<float*>(call.thread_memory), window_.layout().floats);
    halve(view.strides);
    return view;
  }

  int64_t panels_in_group(std::span<const int64_t> sizes) const {
    return ceil_div(evaluate(panels_.columns, sizes), panels_.width);
  }

  const MicroKernels& kernels_;
  bool in_pairs_;
  WorkPartition partition_;
  Panels panels_;
  BoxGrid boxes_;
  Window window_;
  Epilogue epilogue_;
  bool has_taps_;
  std::vector<int64_t> segments_;
  int64_t taps_in_segment_ = 1;
};

}  // namespace

bool suits_pairs(const Target& target, ir::Node node) {
  if (micro_kernels(parse_isa(target.architecture)).dense_pairs == nullptr) return false;
  const std::vector<ir::Operand*> factors = match::factors_of(node);
  if (!std::ranges::all_of(factors, match::holds_quantized_values, &ir::Operand::element)) return false;
  const match::GemmShape gemm = match::gemm_shape_of(node);
  const bool groups_split_pairs = gemm.groups != 1 && !(gemm.k_per_tap % 2).is(0);
  return !groups_split_pairs && match::can_sum_in_int32(node, UINT8_MAX);
}

void add_product_step(plan::Builder& builder, const ir::Node& node) {
  plan::Signature signature(builder);
  const Isa isa = parse_isa(builder.target().architecture);
  const auto task = std::make_shared<ProductTask>(isa, builder, signature, node, match::gemm_of(node));
  builder.add_step(signature, task);
}

}  // namespace nnpass::cpu
