// shared.tiled_product: GEMM, implicit GEMM and direct convolution for devices and types without cooperative
// matrices. It uses float32 multiply-adds, packed float16 ones, or dot products of two float16 or four int8.
//
// Tiling: a workgroup computes a block of up to 64 columns, and each thread up to 8x8 outputs of it. The
// forms, the schedule and the main loop are those of shared.matrix_product.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "ir/rewrite.h"
#include "kernels/portable/gemm/blocked_offer.h"
#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/gemm/int8.h"
#include "kernels/portable/gemm/shared_tile.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/filters.h"
#include "kernels/portable/parts/step_builder.h"
#include "match/pixel_shuffle.h"
#include "match/quantized_values.h"
#include "passes/weights.h"
#include "target/shader_model.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

/// The width of a block in a direct convolution.
constexpr int kThreadsInRow = 16;

/// The values of the knob `arithmetic`.
enum Float16Arithmetic : uint8_t { kInFloat32, kInPairDots, kInShortSums };

Multiplier multiplier_for_floats(plan::Site& site, const ir::MatMul& factors) {
  const Target& target = site.target;
  const Multiplier in_float32 = {{kThreadsInRow, 4, 4, DataType::f32}, Arithmetic::words};
  if (factors.a.type != DataType::f16 || factors.b.type != DataType::f16 || !target.has_float16_arithmetic)
    return in_float32;
  const bool may_sum = has_fixed_filters(site.graph, site.node());
  // Beside matrices this kernel gets only layers that are too small to gain.
  const Float16Arithmetic usual = target.matrix_tile.rows != 0 ? kInFloat32
                                  : may_sum && schedule_figure(target, "tiled_product/float16_sums") != 0
                                      ? kInShortSums
                                  : target.shader_model >= kModelWithDotProducts ? kInPairDots
                                                                                 : kInFloat32;
  const int64_t chosen = site.knob("arithmetic", usual, {kInFloat32, kInPairDots, kInShortSums});
  if (chosen == kInFloat32) return in_float32;
  return {{kThreadsInRow, kFloat16VectorWidth, kFloat16VectorWidth, DataType::f16},
          chosen == kInShortSums && may_sum ? Arithmetic::short_sums : Arithmetic::pair_dots};
}

/// Of inputs up to 1, in any order, and with room for its roundings.
float largest_short_sum(std::span<const float> filter) {
  std::array<float, kShortSumTerms> largest = {};
  const auto size = [](float weight) { return std::isnan(weight) ? 0 : std::abs(weight); };
  std::ranges::partial_sort_copy(filter, largest, std::greater(), size, size);
  return std::transform_reduce(largest.begin(), largest.end(), 0.0F, std::plus(), size) * 1.02F;
}

/// Scales each filter by a power of two, so that a short sum is never larger than its largest input and
/// cannot overflow. The epilogue undoes that. Gives nothing for weights whose sums users expect to be exact.
std::optional<ir::Node> scaled_for_short_sums(plan::Builder& builder, ir::Node node) {
  constexpr float kLeastNormalHalf = 0x1p-14F;
  std::vector<float> scales;
  bool may_round = true;
  for_each_filter(builder.graph(), node, [&](std::span<const float> filter) {
    const float largest = passes::largest_magnitude(filter);
    // A filter that has all but died away has few bits too.
    const bool is_alive = largest >= kLeastNormalHalf;
    may_round = may_round && largest <= 65504 && !(is_alive && passes::has_few_bits(filter));
    scales.push_back(std::ldexp(2.0F, std::ilogb(std::clamp(largest_short_sum(filter), 0x1p-64F, 0x1p64F))));
  });
  if (!may_round) return std::nullopt;

  const ir::ValueId stored = builder.add_constant(DataType::f32, {scales.size()}, Bytes::of<float>(scales));
  const auto scale_at = [&](size_t axis) {
    return builder.graph().load(stored, {ir::axis(static_cast<int>(axis), scales.size())});
  };
  const size_t filter_axis = filter_axis_of(node);
  Expr& weight = match::factors_of(node).back()->element;
  weight = weight / scale_at(filter_axis);
  const Expr sum = ir::result(0, DataType::f32) * scale_at(node.as<ir::Conv>() != nullptr ? 1 : filter_axis);
  for (ir::Store& store : node.stores) {
    for (Expr* expr : {&store.element, &store.when}) *expr = substitute(*expr, ir::Variable::result, {sum});
  }
  return node;
}

MatrixBlock with_tiled_knobs(plan::Site& site, const MatrixProblem& problem, MatrixBlock block) {
  const auto knob = [&](const char* name, int usual, std::vector<int64_t> choices) {
    return static_cast<int>(site.knob(name, usual, std::move(choices)));
  };
  const int columns =
      knob("columns", block.columns(), {kThreadColumnChoices.begin(), kThreadColumnChoices.end()});
  if (columns != block.columns()) {
    const int subgroups = block.subgroups();
    set_thread_columns(block, columns);
    while (block.subgroups_down > 1 && block.subgroups() > subgroups) block.subgroups_down /= 2;
  }
  block.row_tiles = knob("rows_per_thread", block.row_tiles, {1, 2, 4, 8});
  const int rows = knob("rows", block.rows(), {16, 32, 64, 128, 256, 512, 1024, 2048});
  block.subgroups_down = std::max(rows / block.tile.rows / block.row_tiles, 1);
  block.tile_k = block.tile.depth * knob("k_vectors", block.tile_k / block.tile.depth, {1, 2, 4});
  block.k_splits = knob("depth_pieces", block.k_splits, {kSplitKChoices.begin(), kSplitKChoices.end()});
  problem.complete(block);
  return block;
}

}  // namespace

plan::Answer offer_tiled_product(plan::Site& site) {
  const ir::Node& node = site.node();
  if (!match::is_gemm(node)) return plan::Decline{"takes only Conv and MatMul"};
  const auto int8_gemm = site.target.has_byte_dot_product ? match::as_int8_gemm(node) : std::nullopt;
  const ir::Node product = match::as_batched_gemm(node);
  const ir::MatMul& factors = *product.as<ir::MatMul>();
  if (!int8_gemm && factors.a.element.type() != DataType::f32)
    return plan::Decline{
        "takes only floats of up to 32 bits, or int8 where the device has int8 dot products"};
  if (is_empty_gemm(product)) return plan::Decline{"the product is empty"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);

  const Multiplier multiplier =
      int8_gemm ? Multiplier{{kThreadsInRow, 4, kVectorBytes, DataType::i8}, Arithmetic::words}
                : multiplier_for_floats(site, factors);
  const ir::Node whole = int8_gemm ? int8_gemm->node : match::with_channels_in_stored_order(site.graph, node);
  GemmCandidate candidate = choose_candidate(site, multiplier, direct_form_for(whole));
  candidate.block = with_tiled_knobs(site, candidate.problem, candidate.block);
  if (!candidate.problem.fits(candidate.block))
    candidate.block = with_tiled_knobs(site, candidate.problem, candidate.problem.short_block());
  if (!candidate.problem.fits(candidate.block))
    return plan::Decline{"cannot run with these knobs on this device"};

  plan::Offer offer = offer_of(site, whole, candidate);
  offer.build = [whole, int8_gemm, form = candidate.problem.form(),
                 block = candidate.block](plan::Builder& builder) {
    if (int8_gemm)
      return build_gemm(builder, on_int8(builder, *int8_gemm), form, block, padding_of(*int8_gemm));
    if (block.arithmetic != Arithmetic::short_sums) return build_gemm(builder, whole, form, block);
    if (const auto scaled = scaled_for_short_sums(builder, whole))
      return build_gemm(builder, *scaled, form, block);
    MatrixBlock exact = block;
    exact.arithmetic = Arithmetic::pair_dots;
    build_gemm(builder, whole, form, exact);
  };
  return offer;
}

}  // namespace nnpass::portable
