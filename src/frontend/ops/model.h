// A network as its author wrote it: ONNX's operators, joined by names. Every front end makes one of these.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/data_type.h"
#include "frontend/ops/element_types.h"

namespace nnpass::ops {

/// Row-major, and never changed once it is in a model.
struct Tensor {
  DataType type = DataType::f32;
  std::vector<int64_t> sizes;
  Bytes content;
  /// ONNX's int4 and uint4 are held as int8 and uint8, one element in each byte.
  bool four_bit = false;
  SmallFloat small_float = SmallFloat::none;
};

struct Model;

/// The body of an If, Loop or Scan. It sees the names around it, and its opsets are those of the whole.
using Subgraph = std::shared_ptr<const Model>;

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                               std::vector<std::string>, Subgraph>;

struct Operation {
  std::string name;    ///< May be empty.
  std::string type;    ///< "Conv"
  std::string domain;  ///< Empty for ONNX's own.
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
};

/// Fixed, or free. Free dimensions with one name have one size.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

struct Input {
  std::string name;
  DataType type = DataType::f32;
  /// Absent if even the rank is free.
  std::optional<std::vector<Dimension>> shape;
  bool four_bit = false;
  SmallFloat small_float = SmallFloat::none;
};

struct Model {
  /// By domain. A domain that is not listed has its newest version.
  std::map<std::string, int> opsets;
  std::vector<Input> inputs;
  std::map<std::string, Tensor> constants;
  std::vector<Operation> operations;
  std::vector<std::string> outputs;
  /// Inputs that have a default. Each is among the constants, and not among the inputs.
  std::vector<Input> defaults;
};

}  // namespace nnpass::ops
