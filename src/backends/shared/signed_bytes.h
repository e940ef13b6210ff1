// The shared kernels multiply only signed bytes, and take a uint8 for the int8 that is 128 less.
#pragma once

#include "optimize/levels.h"
#include "plan/kernel.h"

namespace nnpass::backends::shared {

/// Of a word of four uint8.
inline ir::Expr as_signed_bytes(const ir::Expr& word) { return word ^ ir::number(DataType::u32, 0x80808080); }

/// The byte that lies round the input.
ir::Expr padding_of(const optimize::ByteProduct& product);

/// The node, with stores that take the int32 sums of signed bytes.
ir::Node on_signed_bytes(plan::Builder& builder, const optimize::ByteProduct& product);

}  // namespace nnpass::backends::shared
