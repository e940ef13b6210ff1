#include "kernels/cuda/gemm_forms.h"

#include <algorithm>

#include "ir/index_algebra.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::kernels::cuda {
namespace {

/// The largest distance, in pixels, between the first and last taps that share an input tile.
constexpr int64_t kLongestReach = 16;
/// The largest M for which the small-matrix costs were fitted.
constexpr int64_t kMostRowsOfSmallMatrix = 1536;

/// The ordinary implicit GEMM, with one row for each output pixel.
GemmProblem plain_form(const Convolution& problem, bool uses_wgmma) {
  const auto reads_pixels = [&](const ir::Store& store) {
    return std::ranges::any_of(loads_in(store.element),
                               [](const ir::Expr& load) { return (load.axes_used() & ~2U) != 0; });
  };
  const auto skips_pixels = [&](const ir::Operand& source) {
    if (problem.spatial_rank() == 0) return false;
    if (problem.conv.strides.back() > 1) return true;
    if (source.element.op() != ir::Op::load) return false;
    const ir::Index index = index_of(source.element);
    return !index.empty() && !index.back().as_int() && provably_multiple(index.back(), 2);
  };
  const bool is_strided = std::ranges::any_of(problem.conv.sources, skips_pixels);
  return {.groups = problem.conv.groups,
          .rows = problem.pixel_count(),
          .columns = problem.outputs_per_group(),
          .chunks = problem.input_chunks(),
          .other_taps = problem.all_taps(),
          .is_pointwise = problem.conv.is_pointwise(problem.domain) && !is_strided,
          .is_strided = is_strided,
          .has_residual = std::ranges::any_of(problem.stores, reads_pixels),
          .is_int8 = problem.is_int8(),
          .is_in_parts = problem.is_in_parts,
          .is_small_matrix = problem.spatial_rank() == 0 && problem.conv.groups == 1 && !problem.is_int8() &&
                             problem.pixel_count() <= kMostRowsOfSmallMatrix,
          .uses_wgmma = uses_wgmma,
          .has_clusters = uses_wgmma};
}

std::optional<GemmProblem> form_with_shared_taps(const Convolution& problem, GemmProblem form) {
  if (problem.spatial_rank() == 0) return std::nullopt;
  const int64_t taps = problem.taps(problem.spatial_rank() - 1);
  const int64_t stride = problem.conv.strides.back();
  const int64_t dilation = problem.conv.dilations.back();
  const bool uses_every_phase = stride == 1 || (stride == 2 && dilation == 1);
  if (taps == 1 || !uses_every_phase || (taps - 1) * dilation > kLongestReach) return std::nullopt;
  form.shared_taps = static_cast<int>(taps);
  form.tap_distance = static_cast<int>(dilation);
  form.phases = static_cast<int>(stride);
  form.is_strided = false;
  form.other_taps /= taps;
  form.rows = element_count(pixels_with_padding(problem, form)).bounds().max;
  return form.rows * stride < INT32_MAX / 2 ? std::optional(form) : std::nullopt;
}

}  // namespace

std::vector<GemmProblem> gemm_forms(const Convolution& problem, bool uses_wgmma) {
  std::vector<GemmProblem> forms = {plain_form(problem, uses_wgmma)};
  if (const auto shared = form_with_shared_taps(problem, forms[0])) forms.push_back(*shared);
  return forms;
}

ir::Shape pixels_with_padding(const Convolution& problem, const GemmProblem& form) {
  ir::Shape pixels = problem.positions();
  if (form.shared_taps == 1) return pixels;
  const ir::Expr whole = pixels.back() + form.halo();
  // The left padding of one picture row also serves as the right padding of the row above.
  const ir::Expr& before = problem.conv.pads_before.back();
  const ir::Expr after = whole - problem.conv.sources[0].shape.back() - before;
  const int64_t common =
      form.phases == 1 ? std::min({before.bounds().min, after.bounds().min, int64_t{form.halo()}}) : 0;
  pixels.back() = whole - std::max<int64_t>(common, 0);
  return pixels;
}

}  // namespace nnpass::kernels::cuda
