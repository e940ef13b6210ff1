#pragma once

#include "plan/kernel.h"

namespace nnpass::portable {

/// Makes each source a plain load of whole, aligned vectors of `vector_width` channels. A source that is not
/// gets a converting step. Channels are padded with zeros to fill a vector, and the weights to match.
/// With `masks`, a source that lies in blocks is not copied for its last vector: a select hides the block's
/// end.
void read_in_vectors(plan::Builder& builder, ir::Conv& conv, int vector_width, bool masks);

/// Such a source without its select, and the channels that it really has.
std::pair<ir::Operand, int64_t> without_mask(const ir::Operand& source);

/// Lists the copies that `read_in_vectors` will make if the offer gets the layouts that it prefers.
void add_conversions(const plan::Site& site, const ir::Conv& conv, int vector_width, plan::Offer& offer,
                     bool masks);

}  // namespace nnpass::portable
