#pragma once

#include <optional>

#include "kernels/cpu/product/boxes.h"
#include "plan/kernel.h"

namespace nnpass::cpu {

/// Packed weights, as (position..., group, panel, tap..., channel, column in the panel), padded with zeros.
/// For int16 pairs, each 32-bit element holds the weights of two channels.
struct Panels {
  Panels(plan::Builder& builder, plan::Signature& signature, const match::Gemm& gemm, int64_t width,
         bool in_pairs = false);

  const float* data(const plan::HostTask::Call& call, const Box& box) const;

  int64_t groups;
  ir::Expr columns;
  ir::Expr k_size;  ///< In floats.
  int64_t width;
  /// Bit i: they differ along axis i of the GEMM.
  uint32_t varying_axes = 0;
  int buffer = 0;
  ir::Shape position_strides;

  /// Weights that a run computes, and that few rows read, are used where they lie: packing the keys and
  /// values of a decoder took ten times as long as its products with one token.
  struct Unpacked {
    ir::Expr start;
    ir::Expr k_stride;
    ir::Expr column_stride;
  };
  std::optional<Unpacked> unpacked;

 private:
  bool leave_unpacked(const plan::Builder& builder, plan::Signature& signature, const match::Gemm& gemm);
};

}  // namespace nnpass::cpu
