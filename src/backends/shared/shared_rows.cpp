#include "backends/shared/shared_rows.h"

namespace nnpass::backends::shared {

bool has_tiles_within_16(const Target& target) {
  const Target::MatrixTile& tile = target.matrix_tile;
  const auto divides_16 = [](int size) { return size >= 8 && 16 % size == 0; };
  return divides_16(tile.rows) && divides_16(tile.columns) && divides_16(tile.depth);
}

void multiply_on_tiles(kernel::Writer& w, const Target& target, const SharedRows& left,
                       const SharedRows& right, bool right_is_turned, const SharedRows& products) {
  const Target::MatrixTile& tile = target.matrix_tile;
  const int subgroups = w.threads() / target.subgroup_size;
  const int across = (right_is_turned ? right.rows : right.width) / tile.columns;
  const int tiles = left.rows / tile.rows * across;
  for (int first = 0; first < tiles; first += subgroups) {
    const ir::Expr number = w.thread() / target.subgroup_size + first;
    w.when(lt(number, tiles), [&] {
      const ir::Expr row = w.let(number / across) * tile.rows;
      const ir::Expr column = w.let(number % across) * tile.columns;
      const kernel::Tile sum = w.tile(kernel::Tile::Role::sum, tile);
      const kernel::Tile a = w.tile(kernel::Tile::Role::left, tile);
      const kernel::Tile b = w.tile(kernel::Tile::Role::right, tile);
      for (int depth = 0; depth < left.width; depth += tile.depth) {
        w.load_tile(a, left.piece(row, depth), left.pitch());
        w.load_tile(b, right_is_turned ? right.piece(column, depth) : right.piece(depth, column),
                    right.pitch(), right_is_turned);
        w.multiply(sum, a, b);
      }
      w.store_tile(sum, products.piece(row, column), products.pitch());
    });
  }
  w.barrier();
}

}  // namespace nnpass::backends::shared
