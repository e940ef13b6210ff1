// Flash attention in registers, for a target whose fragments have mma's layout (FlashAttention-2).
//
// Tiling: a subgroup keeps its queries and their outputs in fragments, and the workgroup stages tiles of keys
// and values. A quad of lanes holds each row of the scores, so their softmax needs two shuffles, and its
// result is the next product's left factor as it lies.
#pragma once

#include <optional>

#include "codegen/writer.h"
#include "match/attention.h"
#include "plan/kernel.h"

namespace nnpass::portable {

struct MmaAttentionBlock {
  int queries;
  int keys;       ///< In one key tile.
  int row_tiles;  ///< Of one subgroup, with 16 queries each.
  /// Above 1, float32 is multiplied as that many parts; see scaled_parts.h.
  int parts = 1;
};

/// Nothing if the target, the type or the width of the heads rules the kernel out. It declares the knobs.
std::optional<MmaAttentionBlock> choose_mma_attention_block(plan::Site& site,
                                                            const match::Attention& attention);

int threads_of(const MmaAttentionBlock& block);

/// `attention` is flattened.
void write_mma_attention(codegen::Writer& writer, const match::Attention& attention,
                         const MmaAttentionBlock& block);

}  // namespace nnpass::portable
