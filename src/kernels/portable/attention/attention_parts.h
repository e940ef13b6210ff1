// Split-K over the keys, and the other parts that the GPU attention kernels have in common.
#pragma once

#include <functional>

#include "codegen/writer.h"
#include "match/attention.h"
#include "plan/kernel.h"

namespace nnpass::portable {

/// The queries of this workgroup, in a kernel whose workgroups take that many each.
struct QueryBlock {
  QueryBlock(codegen::Writer& writer, const match::Attention& attention, int queries);

  ir::Expr batch;
  ir::Expr first_query;
  ir::Expr key_end;  ///< That of its last query.
};

/// How many splits of the keys fill the device, if each split takes `groups` workgroups.
int usual_key_pieces(const Target& target, const match::Attention& attention, int64_t groups);

/// Calls `add_step` with stores that have a batch for each split, then adds a step that merges the splits.
void add_with_merge(plan::Builder& builder, const match::Attention& attention, int splits,
                    const std::function<void(const std::vector<ir::Store>&)>& add_step);

/// Calls `add_step` with each split of the keys as a batch of its own, then adds a step that merges the
/// splits. The step of `add_step` must not read keys at or past the `key_end` of a workgroup's last query.
void add_in_key_pieces(plan::Builder& builder, const match::Attention& attention, int splits,
                       const std::function<void(const match::Attention&)>& add_step);

/// What to subtract from scores before taking exponentials: the largest, unless that is minus infinity.
ir::Expr shift_for(const ir::Expr& largest);

}  // namespace nnpass::portable
