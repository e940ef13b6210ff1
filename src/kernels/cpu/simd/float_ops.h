// float32 operations on lanes. They read and write whole vectors, so lanes are padded to kWidestVector.
#pragma once

#include <cstdint>

#include "ir/op.h"
#include "kernels/cpu/simd/isa.h"

namespace nnpass::cpu {

/// One operation on `count` lanes. The result may take the place of an operand that is not uniform.
using LaneFunction = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

/// Which operand of two holds one value for all lanes.
enum class Uniform : uint8_t { neither, first, second };

/// Combines each row of a dense tile into one value.
using RowReduction = void (*)(float* out, const float* tile, int64_t rows, int64_t columns);

/// One key tile of an online softmax. Rows are keys, and columns are queries, padded to whole vectors.
struct SoftmaxKeyTile {
  /// The scores on entry, and the unnormalised weights on return.
  float* scores = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  /// Positive, and not yet applied to the scores.
  float scale = 1;

  // One for each column.
  float* largest = nullptr;
  float* totals = nullptr;
  /// The factor that rescales the accumulators of earlier key tiles.
  float* shrink = nullptr;
};

struct FloatOps {
  /// Null for an operation, or a form of it, that has no vector code.
  LaneFunction (*find)(ir::Op op, Uniform uniform);
  RowReduction (*find_reduction)(ir::Op op);
  /// The bytes are given as floats.
  LaneFunction (*find_cast_to_byte)(bool is_signed, bool to_nearest);

  /// Writes each of `rows` values `columns` times over.
  void (*repeat)(float* out, const float* values, int64_t rows, int64_t columns);
  void (*weigh)(const SoftmaxKeyTile& key_tile);
  // These touch exactly `count` elements.
  void (*widen)(float* out, const uint16_t* halves, int64_t count);
  void (*narrow)(uint16_t* halves, const float* in, int64_t count);
  /// For operands of that type, which is not held as float. These touch exactly `count` lanes too.
  LaneFunction (*find_for_integers)(ir::Op op, DataType type);
};

const FloatOps& float_ops(Isa isa);

}  // namespace nnpass::cpu
