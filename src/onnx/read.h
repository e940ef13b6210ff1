#pragma once

#include <string>

#include "base/bytes.h"
#include "ops/model.h"

namespace nnpass::onnx {

/// External data is looked for in the file's own folder.
ops::Model read_model_file(const std::string& path);

/// External data is refused.
ops::Model read_model(const Bytes& content);

/// One TensorProto, as in the `.pb` files of ONNX's test data.
ops::Tensor read_tensor(const Bytes& content);

}  // namespace nnpass::onnx
