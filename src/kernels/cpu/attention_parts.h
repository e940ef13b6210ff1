// What the two forms of cpu.attention share.
#pragma once

#include <memory>

#include "kernels/cpu/tape/frame.h"
#include "match/attention.h"

namespace nnpass::cpu {

/// An operand as float32 rows of features, which can be read up to a multiple of `lanes`.
class FeatureRows {
 public:
  /// Each row is read once for every few of the `readers`.
  FeatureRows(plan::Builder& builder, plan::Signature& signature, const ir::Operand& operand, int64_t lanes,
              const ir::Expr& readers = 1);

  struct View {
    const float* data;
    int64_t pitch;
  };

  /// `place` is the named sizes and then the batch. Rows of float16 are widened into `spare`.
  View rows(const FloatOps& floats, const plan::HostTask::Call& call, std::span<const int64_t> place,
            int64_t first, int64_t count, float* spare) const;

 private:
  bool try_in_place(plan::Builder& builder, plan::Signature& signature, const ir::Operand& operand,
                    int64_t lanes, const ir::Expr& readers);

  int64_t features_;
  bool is_float16_ = false;
  int buffer_ = 0;
  ir::Expr start_;
  ir::Expr pitch_;
};

/// An attention's expressions.
struct AttentionTapes {
  /// `score_axes` are those of a tile of scores.
  AttentionTapes(Isa isa, plan::Signature& signature, const match::Attention& attention, TileAxes score_axes);

  /// For the frames of all three, which start at the thread's memory.
  int64_t frame_bytes() const;
  int64_t end_of_keys(const plan::HostTask::Call& call, int64_t batch, int64_t query) const;
  /// Stores the results of `tile.rows` queries. `spare` has room for a tile.
  void store(const plan::HostTask::Call& call, Tile tile, const float* sums, const float* totals,
             float* spare) const;

  const FloatOps& floats;
  Tape key_end;
  Tape score;
  Tape stores;
};

/// The form for a few queries. Null if the attention has more, or heads that are not whole vectors.
std::shared_ptr<plan::HostTask> decoding_task(Isa isa, plan::Builder& builder, plan::Signature& signature,
                                              const match::Attention& attention);

}  // namespace nnpass::cpu
