// What the GPU kernels for attention have in common.
#pragma once

#include <functional>

#include "optimize/attention.h"
#include "plan/kernel.h"

namespace nnpass::backends::shared {

/// Into how many pieces to cut the keys, so that `groups` workgroups for each piece fill the device.
int usual_key_pieces(const Target& target, const optimize::Attention& attention, int64_t groups);

/// Has `add_step` compute each piece of the keys as a batch of its own, and then joins the pieces. That step
/// must touch no key from `key_end` of a workgroup's last query on.
void add_in_key_pieces(plan::Builder& builder, const optimize::Attention& attention, int pieces,
                       const std::function<void(const optimize::Attention&)>& add_step);

/// What to subtract from scores before taking exponentials: the largest, unless that is minus infinity.
ir::Expr shift_for(const ir::Expr& largest);

}  // namespace nnpass::backends::shared
