// The input of one box of rows, as float32 with the channels innermost and the padding written out.
//
// A tape copies it into thread memory, so the micro-kernels know nothing of borders, layouts, types, views or
// joined sources. Input that needs none of that is read where it lies.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels/product/affine.h"
#include "backends/cpu/kernels/product/patches.h"
#include "backends/cpu/kernels/tiling.h"

namespace nnpass::cpu {

/// Where the positions and taps of a box lie in a window, in floats.
struct WindowLayout {
  WindowLayout(const Patches& patches, const std::vector<int64_t>& box);

  struct Axis {
    /// Each tap has its own copy of the positions, as that is smaller than the stretch which they span.
    bool by_tap;
    int64_t pitch;
    int64_t position_stride;
    int64_t tap_stride;
  };

  std::vector<Axis> axes;
  int64_t floats;
};

class Window {
 public:
  struct View {
    const float* data;  ///< The first tap of the box's first position.
    Point strides;      ///< Between positions.
  };

  Window(Isa isa, const plan::Builder& builder, plan::Signature& signature, const Patches& patches,
         const std::vector<int64_t>& box, bool may_read_in_place);

  /// From a row's first tap to each of its taps, in row-major order.
  std::vector<int64_t> tap_offsets() const;
  int64_t thread_bytes() const { return window_bytes() + frame_bytes_; }
  View fill(const plan::HostTask::Call& call, std::byte* memory, const Box& box) const;

 private:
  struct Copy {
    ir::Expr channels;
    Tiling tiling;
    Tape tape;
  };

  int64_t window_bytes() const;
  LoopNest copy_of(const ir::Operand& source, const ir::Expr& first_channel,
                   plan::Signature& signature) const;

  std::vector<Patches::Axis> axes_;
  WindowLayout layout_;
  std::vector<Copy> copies_;
  int64_t frame_bytes_ = 0;
  std::optional<Affine> in_place_;
  int buffer_ = 0;
};

}  // namespace nnpass::cpu
