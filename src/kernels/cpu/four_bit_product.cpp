// cpu.four_bit_product: a GEMM with 4-bit weights, which stay packed in memory. As floats, they would take
// eight times as long to read.
//
// A few rows dequantise the weights in registers, each for itself. More rows share a panel that is
// dequantised into the thread's memory, for the usual micro-kernel.
#include <algorithm>
#include <array>
#include <memory>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/product/box_rows.h"
#include "kernels/cpu/product/window.h"
#include "kernels/cpu/product/work_partition.h"
#include "kernels/cpu/simd/four_bit.h"
#include "match/four_bit.h"
#include "plan/cost.h"

namespace nnpass::cpu {
namespace {

static_assert(match::kHostFourBitTile.columns == kFourBitColumns);
constexpr int64_t kMostRowsInRegisters = 8;

/// A thread's work item (a piece) is one box of rows times a range of weight panels.
class FourBitTask final : public plan::HostTask {
 public:
  FourBitTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const ir::Node& node,
              const match::Gemm& gemm, const match::FourBitWeights& weights)
      : kernels_(four_bit_kernels(isa)),
        dense_(micro_kernels(isa)),
        columns_(*node.domain.back().as_int()),
        k_size_(*gemm.input_channels().as_int()),
        panels_(weights.panels),
        sizes_{.blocks = weights.blocks(),
               .block = weights.block,
               .common_zero = static_cast<float>(weights.common_zero)},
        shares_(std::min(panels_, pieces_wanted(builder.target(), element_count(node.domain) * k_size_))),
        boxes_(boxes_for_windows(gemm, k_size_, 1)),
        window_(isa, builder, signature, gemm, {gemm, boxes_.extents(), k_size_}),
        epilogue_(isa, builder, signature, node, node.domain.size() - 1),
        words_(signature.read(weights.words)),
        scales_(signature.read(weights.scales)) {
    if (weights.zeros >= 0) zeros_ = signature.read(weights.zeros);
  }

  int64_t pieces(std::span<const int64_t> sizes) const override { return boxes_.count(sizes) * shares_; }
  int64_t thread_bytes() const override {
    return window_.thread_bytes() + spare_bytes() + epilogue_.thread_bytes();
  }

  void run(const Call& call, int64_t piece) const override {
    const Box box = boxes_.at(call.sizes, piece / shares_);
    const int64_t share = piece % shares_;
    std::byte* const after_window = call.thread_memory + window_.thread_bytes();
    Piece work = {call,
                  box,
                  window_.find_or_fill(call, call.thread_memory, box),
                  panels_ * share / shares_,
                  panels_ * (share + 1) / shares_,
                  reinterpret_cast<float*>(after_window),
                  {epilogue_, call, after_window + spare_bytes()}};
    box.positions[0] <= kMostRowsInRegisters ? multiply_in_registers(work) : multiply_unpacked(work);
  }

 private:
  struct Piece {
    const Call& call;
    const Box& box;
    Window::View input;
    int64_t first_panel;
    int64_t end_panel;
    float* spare;
    Epilogue::Writer writer;
  };

  /// The epilogue gets the sums of this many columns at once, since each call of it has a cost.
  static constexpr int64_t kColumnsInRun = 4 * kFourBitColumns;

  int64_t row_floats() const { return sizes_.blocks * sizes_.block; }
  int64_t spare_bytes() const {
    const int64_t floats =
        std::max(kMostRowsInRegisters * (row_floats() + kColumnsInRun), row_floats() * kFourBitColumns);
    return round_up(floats * int64_t{sizeof(float)}, kAlignment);
  }

  FourBitPanel panel_at(const Call& call, int64_t number) const {
    const int64_t lines = number * sizes_.blocks * kFourBitColumns;
    FourBitPanel panel = sizes_;
    panel.words = reinterpret_cast<const int32_t*>(call.buffers[words_]) +
                  lines * (panel.block / match::kWeightsInWord);
    panel.scales = reinterpret_cast<const float*>(call.buffers[scales_]) + lines;
    if (zeros_) panel.zeros = reinterpret_cast<const float*>(call.buffers[*zeros_]) + lines;
    return panel;
  }

  void multiply_in_registers(Piece& piece) const {
    const int64_t rows = piece.box.extents[0];
    float* const sums = piece.spare + rows * row_floats();
    for (int64_t row = 0; row < rows; ++row)
      kernels_.prepare(panel_at(piece.call, 0), piece.input.data + row * piece.input.strides[0], k_size_,
                       piece.spare + row * row_floats());
    const int64_t end = std::min(piece.end_panel * kFourBitColumns, columns_);
    for (int64_t first = piece.first_panel * kFourBitColumns; first < end; first += kColumnsInRun) {
      const int64_t count = std::min(kColumnsInRun, end - first);
      for (int64_t column = 0; column < count; column += kFourBitColumns) {
        const FourBitPanel panel = panel_at(piece.call, (first + column) / kFourBitColumns);
        for (int64_t row = 0; row < rows; ++row)
          kernels_.multiply(panel, piece.spare + row * row_floats(), sums + row * kColumnsInRun + column);
      }
      piece.writer.write(sums, kColumnsInRun, {piece.box.origin[0], rows, first, count});
    }
  }

  void multiply_unpacked(Piece& piece) const {
    const int64_t width = std::min(kFourBitColumns, dense_.most_vectors * dense_.lanes);
    const BoxRows rows(piece.box, piece.input.strides, 1);
    const int64_t one_segment = 0;
    const Product product = {.input = piece.input.data,
                             .segment_offsets = &one_segment,
                             .k_size = k_size_,
                             .panel = piece.spare,
                             .width = width};
    const int64_t end = std::min(piece.end_panel * kFourBitColumns, columns_);
    for (int64_t column = piece.first_panel * kFourBitColumns; column < end; column += width) {
      kernels_.unpack(panel_at(piece.call, column / kFourBitColumns), column % kFourBitColumns, width,
                      piece.spare);
      rows.multiply(piece.writer, dense_.dense, product, column, std::min(width, end - column));
    }
  }

  const FourBitKernels& kernels_;
  const MicroKernels& dense_;
  int64_t columns_;
  int64_t k_size_;
  int64_t panels_;
  FourBitPanel sizes_;
  int64_t shares_;
  BoxGrid boxes_;
  Window window_;
  Epilogue epilogue_;
  int words_;
  int scales_;
  std::optional<int> zeros_;
};

}  // namespace

plan::Answer offer_four_bit_product(plan::Site& site) {
  const ir::Node& node = site.node();
  const auto weights = match::as_four_bit(site.graph, node);
  if (!weights || weights->tile != match::kHostFourBitTile)
    return plan::Decline{"not a product with one matrix of 4-bit blocks"};
  const ir::Operand input = match::as_batched_gemm(node).as<ir::MatMul>()->a;
  const ir::Shape shape = {input.shape[1], input.shape[2]};
  if (input.element.type() != DataType::f32) return plan::Decline{"the product is not in float32"};

  // The task reads only the rows, which it takes as one axis.
  const match::Gemm gemm = {{.axes = {match::GemmAxis{shape[0]}}},
                            {ir::Operand{input.type, shape, input.at({0, axes(shape)[0], axes(shape)[1]})}}};
  const auto build = [node, gemm, weights = *weights](plan::Builder& builder) {
    plan::Signature signature(builder);
    const Isa isa = parse_isa(builder.target().architecture);
    const auto task = std::make_shared<FourBitTask>(isa, builder, signature, node, gemm, weights);
    builder.add_step(signature, task);
  };
  return plan::Offer{.build = build, .work = plan::work_with_four_bit_weights(node, site.target)};
}

}  // namespace nnpass::cpu
