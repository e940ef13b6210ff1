#pragma once

#include <string_view>

#include "onnx/tensor.h"

namespace nnpass::onnx {

/// A ValueInfoProto. One that states no type is refused if `needs_type`.
ops::Input parse_value_info(std::string_view bytes, bool needs_type, Source& source);

}  // namespace nnpass::onnx
