// shared.matrix_product: GEMM, implicit GEMM and direct convolution on cooperative matrices (tensor cores).
// Operands are float16 with float32 accumulators, int8 with int32 accumulators, or float32 in three parts.
//
// Tiling: a workgroup computes a block of the output, and each subgroup up to 4x4 matrix tiles of it. The
// main loop stages one K tile of each operand in shared memory while it prefetches the next into registers. K
// may be divided among workgroups (split-K) and among subgroups (sliced-K). This is the hierarchy of
// CUTLASS's "Efficient GEMM in CUDA".
//
// This file makes the offer. matrix_forms.h maps the node onto a GEMM, matrix_schedule.h chooses the block,
// and matrix_step.h writes the kernel.
#include <algorithm>

#include "ir/rewrite.h"
#include "kernels/portable/gemm/blocked_offer.h"
#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/gemm/int8.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/filters.h"
#include "kernels/portable/parts/float32_parts.h"
#include "kernels/portable/parts/step_builder.h"
#include "match/conv_chain.h"
#include "match/pixel_shuffle.h"
#include "match/quantized_values.h"

namespace nnpass::portable {
namespace {

/// The convolution with a 2x2 max pool fused into its epilogue. Results 0 to 3 are the accumulators of a
/// pooling window, in row-major order.
ir::Node with_pool(const ir::Graph& graph, const ir::Node& conv, const match::MaxPool& pool) {
  const ir::Index at = axes(pool.domain);
  ir::Expr largest;
  for (int i = 0; i < 4; ++i) {
    const ir::Expr there = substitute(conv.stores[0].element, ir::Variable::axis,
                                      {at[0], at[1], at[2] * 2 + i / 2, at[3] * 2 + i % 2});
    const ir::Expr element = substitute(there, ir::Variable::result, {ir::result(i, DataType::f32)});
    largest = i == 0 ? element : max(largest, element);
  }
  if (graph.values[conv.stores[0].value].type == DataType::f16) largest = make(ir::Op::round_f16, {largest});
  ir::Node node = {conv.core, pool.domain, pool.stores};
  for (ir::Store& store : node.stores)
    store.element = substitute(store.element, ir::Variable::result, {largest});
  return node;
}

/// The node as an int8 GEMM, if the device has int8 matrices and float16 would not be quicker.
std::optional<match::Int8Gemm> as_int8_gemm(const plan::Site& site) {
  if (site.target.byte_tile.rows == 0) return std::nullopt;
  if (site.target.matrix_tile.rows != 0 && weights_of(site.node()).type == DataType::f16 &&
      direct_form_for(site.node()) == Form::unfolded) {
    return std::nullopt;
  }
  return match::as_int8_gemm(site.node());
}

MatrixBlock with_knobs(plan::Site& site, const MatrixProblem& problem, MatrixBlock block) {
  const auto knob = [&](const char* name, int& value, std::vector<int64_t> choices) {
    value = static_cast<int>(site.knob(name, value, std::move(choices)));
  };
  const int k_step = block.tile.depth;
  knob("row_tiles", block.row_tiles, {1, 2, 4});
  knob("column_tiles", block.column_tiles, {1, 2, 3, 4});
  knob("subgroups_down", block.subgroups_down, {1, 2, 4, 8});
  knob("subgroups_across", block.subgroups_across, {1, 2, 4});
  knob("subgroups_deep", block.k_slices, {1, 2, 4});
  knob("depth", block.tile_k, {k_step, 2 * k_step, 4 * k_step, 8 * k_step, 16 * k_step});
  knob("depth_pieces", block.k_splits, {kSplitKChoices.begin(), kSplitKChoices.end()});
  knob("blocks_in_turn", block.blocks_per_workgroup,
       {kBlocksPerWorkgroupChoices.begin(), kBlocksPerWorkgroupChoices.end()});
  knob("stores_together", block.stores_together, {1, 2, 4});
  problem.complete(block);
  return block;
}

}  // namespace

plan::Answer offer_matrix_product(plan::Site& site) {
  const ir::Node& node = site.node();
  if (!match::is_gemm(node)) return plan::Decline{"takes only Conv and MatMul"};
  const auto int8_gemm = as_int8_gemm(site);
  Multiplier multiplier = {int8_gemm ? site.target.byte_tile : site.target.matrix_tile};
  if (multiplier.tile.rows == 0) return plan::Decline{"the device has no cooperative matrices"};
  const ir::Node product = match::as_batched_gemm(node);
  const ir::MatMul& factors = *product.as<ir::MatMul>();
  if (!int8_gemm && may_split_float32(site)) {
    multiplier.tile.type = DataType::f32;
    multiplier.arithmetic = Arithmetic::split_matrices;
  } else if (!int8_gemm && (factors.a.type != DataType::f16 || factors.b.type != DataType::f16)) {
    return plan::Decline{"takes only float16, and int8 or float32 where the device has matrices for them"};
  }
  if (is_empty_gemm(product)) return plan::Decline{"the product is empty"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);

  ir::Node whole = int8_gemm ? int8_gemm->node : match::with_channels_in_stored_order(site.graph, node);
  if (!int8_gemm && site.target.has_mma_layout && has_fixed_filters(site.graph, node))
    multiplier.may_store_from_registers = site.knob("store_from_registers", 1, {0, 1}) != 0;
  const auto pool = int8_gemm ? std::nullopt : match::max_pool_after(site.graph, site.uses, site.id);
  const bool could_pool = pool && multiplier.stages_right() && !too_much_for_one_kernel(site, {pool->node});
  GemmCandidate candidate = choose_candidate(site, multiplier, direct_form_for(whole), could_pool);
  candidate.block = with_knobs(site, candidate.problem, candidate.block);
  // If the user's knobs do not fit with the best block's other values, try them with the smallest block's.
  if (!candidate.problem.fits(candidate.block))
    candidate.block = with_knobs(site, candidate.problem, candidate.problem.short_block());
  if (!candidate.problem.fits(candidate.block))
    return plan::Decline{"cannot run with these knobs on this device"};

  if (candidate.problem.pools()) whole = with_pool(site.graph, node, *pool);
  plan::Offer offer = offer_of(site, whole, candidate);
  if (candidate.problem.pools()) offer.also_covers = {pool->node};
  offer.build = [whole, int8_gemm, form = candidate.problem.form(),
                 block = candidate.block](plan::Builder& builder) {
    if (int8_gemm)
      return build_gemm(builder, on_int8(builder, *int8_gemm), form, block, padding_of(*int8_gemm));
    if (block.arithmetic == Arithmetic::matrices) return build_gemm(builder, whole, form, block);
    build_split(builder, whole,
                [&](double least_sure_sum) { build_gemm(builder, whole, form, block, 0, least_sure_sum); });
  };
  return offer;
}

}  // namespace nnpass::portable
