// Winograd's F(4x4, 3x3): a 4x4 tile of output from 36 products instead of 144.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/simd/isa.h"

namespace nnpass::cpu {

inline constexpr int64_t kWinogradOut = 4;
inline constexpr int64_t kWinogradIn = 6;
inline constexpr int64_t kWinogradPlanes = kWinogradIn * kWinogradIn;

/// The polynomials are evaluated at 0, at plus and minus each of these, and at infinity.
inline constexpr float kNearPoint = 0.625F;
inline constexpr float kFarPoint = 1.5F;

/// A square of points, each with its channels in a run. Both transforms work on whole vectors of those.
template <class Float>
struct Square {
  Float* data;
  int64_t line_stride;
  int64_t stride;
};

struct WinogradTransforms {
  /// 6x6 pixels to 6x6 planes.
  void (*input)(Square<const float> from, Square<float> to, int64_t channels);
  /// 6x6 planes to 4x4 pixels.
  void (*output)(Square<const float> from, Square<float> to, int64_t channels);
};

const WinogradTransforms& winograd_transforms(Isa isa);

}  // namespace nnpass::cpu
