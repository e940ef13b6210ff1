#pragma once

#include <cstdint>

#include "backends/cpu/kernels/simd/multiply.h"
#include "ir/expr.h"
#include "target/target.h"

namespace nnpass::cpu {

/// How many pieces to aim for, so that threads finish together and each has something worth starting.
int64_t pieces_wanted(const Target& target, const ir::Expr& multiplications);

/// How threads divide rows times columns. They share the larger operand out, and each reads all of the
/// smaller. No choice here changes the order of a sum.
class Sharing {
 public:
  struct Piece {
    int64_t box;
    int64_t first_panel;
    int64_t end_panel;
    /// Up to here it pays to fetch panels ahead: the thread is likely to go on with them.
    int64_t end_of_prefetch;
  };

  /// `columns` are those of one group.
  Sharing(const Target& target, const MicroKernels& kernels, const ir::Expr& rows, int64_t groups,
          const ir::Expr& columns, const ir::Expr& depth);

  int64_t panel_width() const { return panel_width_; }
  int64_t boxes_wanted() const { return boxes_wanted_; }

  int64_t pieces(int64_t boxes, int64_t panels) const { return boxes * shares(boxes, panels); }
  Piece piece(int64_t boxes, int64_t panels, int64_t number) const;

 private:
  int64_t shares(int64_t boxes, int64_t panels) const;

  int64_t pieces_wanted_;
  bool shares_panels_;
  int64_t panel_width_;
  int64_t boxes_wanted_;
};

}  // namespace nnpass::cpu
