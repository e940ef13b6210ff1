// The ways in which a Conv or MatMul maps onto a blocked GEMM.
#pragma once

#include <cstdint>

#include "kernels/portable/gemm/matrix_step.h"

namespace nnpass::portable {

enum class Form : uint8_t {
  /// Any MatMul, or any Conv as an implicit GEMM: the im2col matrix is gathered as it is loaded.
  implicit_gemm,
  /// Direct 2-D convolution with a stride of 1. A workgroup stages its input pixels and their halo once, and
  /// each tap multiplies them at a different offset.
  direct,
  /// Direct convolution for up to 8 channels of floats, where K would be mostly padding, with any strides.
  /// The
  /// horizontal taps are unfolded into channels. All padding is then zero in both operands, so it cannot
  /// spread a NaN.
  unfolded,
};

/// The direct form that suits the node, or `implicit_gemm` if neither does.
Form direct_form_for(const ir::Node& node);

/// A node's largest sizes in one form. M is pictures x height x width; an implicit GEMM has a width of 1.
struct GemmSizes {
  int64_t pictures = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t columns = 1;
  int64_t k = 1;  ///< For one tap, in the direct forms.
};

/// Rewrites the node for a form. The functions below take the rewritten node.
ir::Node in_form(const ir::Node& node, Form form, const ir::Expr& padding = 0);

GemmSizes gemm_sizes(const ir::Node& node, Form form);
SharedTileSizes shared_tile_sizes(const ir::Node& node, Form form, const MatrixBlock& block);
/// In the node's stores, the axis after the domain's axes is the split-K index. `padding` is the value
/// outside a convolution's input.
BlockedGemm blocked_gemm(const ir::Node& node, Form form, const MatrixBlock& block, const ir::Expr& padding);

}  // namespace nnpass::portable
