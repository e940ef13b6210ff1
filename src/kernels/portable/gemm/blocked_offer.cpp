#include "kernels/portable/gemm/blocked_offer.h"

#include <algorithm>

#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/gemm/shared_tile.h"
#include "kernels/portable/parts/sources.h"

namespace nnpass::portable {
namespace {

/// Whether a convolution reads several concatenated sources, one of them wide. Those are worth padding to
/// whole vectors: a single unaligned source would force scalar loads for all of them.
bool has_wide_source_among_others(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->sources.size() < 2) return false;
  const auto channels = [](const ir::Operand& source) { return source.shape[1].as_int().value_or(0); };
  return std::ranges::all_of(conv->sources, channels) &&
         channels(std::ranges::max(conv->sources, {}, channels)) >= 32;
}

int source_vector_width(const ir::Conv& conv) {
  return conv.weights.type == DataType::f32 ? kVectorBytes / 4 : kFloat16VectorWidth;
}

}  // namespace

GemmCandidate choose_candidate(plan::Site& site, const Multiplier& multiplier, Form form, bool could_pool) {
  const GemmCandidate implicit_gemm(site, multiplier, Form::implicit_gemm, false);
  if (form == Form::implicit_gemm) return implicit_gemm;
  const GemmCandidate direct(site, multiplier, form, false);
  // Without the cost model, the direct form is taken whenever it fits.
  const bool is_better = direct.problem.searches() ? direct.estimate() < implicit_gemm.estimate()
                                                   : direct.problem.fits(direct.block);
  if (site.knob("direct", is_better ? 1 : 0, {0, 1}) == 0) return implicit_gemm;
  if (!could_pool || form != Form::direct) return direct;
  const GemmCandidate pooling(site, multiplier, form, true);
  return site.knob("pool", pooling.problem.fits(pooling.block) ? 1 : 0, {0, 1}) == 1 ? pooling : direct;
}

plan::Offer offer_of(const plan::Site& site, const ir::Node& node, const GemmCandidate& candidate) {
  plan::Offer offer = {
      .layout_preferences = preferences_of_product(site, candidate.problem.pools() ? node : site.node()),
      .work = candidate.problem.work(candidate.block)};
  if (has_wide_source_among_others(node)) {
    const ir::Conv& conv = *node.as<ir::Conv>();
    add_conversions(site, conv, source_vector_width(conv), offer, false);
  }
  return offer;
}

void build_gemm(plan::Builder& builder, ir::Node node, Form form, const MatrixBlock& block,
                const ir::Expr& padding, double least_sure_sum) {
  if (has_wide_source_among_others(node)) {
    auto& conv = std::get<ir::Conv>(node.core);
    read_in_vectors(builder, conv, source_vector_width(conv), false);
  }
  node = in_form(node, form, padding);
  const auto add_step_with = [&](const std::vector<ir::Store>& stores) {
    BlockedGemm product = blocked_gemm({node.core, node.domain, stores}, form, block, padding);
    product.least_sure_sum = least_sure_sum;
    add_matrix_step(builder, std::move(product), block);
  };
  if (block.k_splits == 1) return add_step_with(node.stores);
  const SplitKWorkspace partial(builder, node.domain, form == Form::implicit_gemm ? 2 : 1, block.k_splits,
                                block.tile.sum_type());
  add_step_with({partial.store(ir::axis(static_cast<int>(node.domain.size()), block.k_splits))});
  partial.add_reduction_step(node.stores);
}

}  // namespace nnpass::portable
