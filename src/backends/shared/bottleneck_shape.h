// How a workgroup of shared.bottleneck shares out its work and its memory.
#pragma once

#include "backends/shared/expansion.h"
#include "backends/shared/shared_rows.h"

namespace nnpass::backends::shared {

/// The columns and depths here count the device's matrix tiles.
struct Bottleneck : Expansion {
  ir::Node projection;
  const Target* target = nullptr;
  int most_subgroups = 12;

  /// The expanded channels, in whole tiles.
  int width() const;
  int pixels() const { return tile[0] * tile[1]; }
  int vectors_in_tile() const { return target->matrix_tile.columns * target->matrix_tile.depth / 8; }
  int64_t outputs() const { return projection.domain[1].bounds().max; }

  // In the expansion, a subgroup takes some columns of every few rows.
  int own_columns() const;
  int expander_tiles() const { return own_columns() * depth() / target->matrix_tile.depth; }
  int subgroups_across() const;
  int subgroups_down() const;
  int subgroups() const { return subgroups_across() * subgroups_down(); }
  int threads() const { return subgroups() * target->subgroup_size; }

  // In the filter, a thread takes two channels, which make a word, of a strip of a row.
  int pairs() const { return width() / 2; }
  int strip() const;

  // In the projection, it takes a piece of the depth of one column.
  int output_columns() const;
  int piece_depth() const;
  int pieces() const;

  /// They are one block of memory, in which each lies over others that are finished with.
  struct Arrays {
    SharedRows input;
    SharedRows expanded;
    /// Matrix tiles read on past its last pixel, for rows of sums that nobody wants.
    SharedRows filtered;
    SharedRows sums;  ///< Of each piece.
    int stage;        ///< Where a tile of weights for each subgroup starts, in 16 bytes.
    int bytes;
  };
  Arrays arrays() const;

  bool fits() const;
  /// How many times the device is filled.
  int64_t waves() const;
  int64_t weight_bytes() const { return 2 * width() * (depth() + outputs()); }
  /// Whether it is quicker than two kernels.
  bool pays() const;
};

/// Sets the tile, and the knobs. The result may not fit.
void schedule_bottleneck(plan::Site& site, Bottleneck& shape);

}  // namespace nnpass::backends::shared
