#include "frontend/onnx/value_info.h"

#include "base/error.h"
#include "frontend/onnx/wire.h"
#include "frontend/ops/element_types.h"

namespace nnpass::onnx {
namespace {

ops::Dimension parse_dimension(std::string_view bytes) {
  ops::Dimension dimension;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) dimension.size = message.integer();
    if (field == 2) dimension.name = message.text();
  }
  // Some exporters write -1 or "?" for a free size that has no name.
  if (dimension.size < 0) dimension.size.reset();
  if (dimension.name == "?" || dimension.name == "None") dimension.name.clear();
  return dimension;
}

std::vector<ops::Dimension> parse_shape(std::string_view bytes) {
  std::vector<ops::Dimension> shape;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) shape.push_back(parse_dimension(message.bytes()));
  }
  return shape;
}

/// Gives the number of the element type.
int64_t parse_tensor_type(std::string_view bytes, ops::Input& input) {
  int64_t type = 0;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) type = message.integer();
    if (field == 2) input.shape = parse_shape(message.bytes());
  }
  return type;
}

/// False if it states no type.
bool parse_type(std::string_view bytes, bool is_port, ops::Input& input, Source& source) {
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) {
      const int64_t number = parse_tensor_type(message.bytes(), input);
      if (number == 0) return false;
      const auto type = ops::find_element_type(number);
      if (!type) source.lacks.insert("the element type " + ops::unsupported_type_name(number));
      input.type = type.value_or(ops::ElementType()).type;
      input.four_bit = type && type->four_bit;
      input.small_float = type ? type->small_float : ops::SmallFloat::none;
      return true;
    }
    if (field == 4 && !is_port) return true;
    const char* kind = field == 4   ? "sequences as inputs or outputs"
                       : field == 5 ? "maps"
                       : field == 8 ? "sparse tensors"
                       : field == 9 ? "optional values"
                                    : nullptr;
    if (kind != nullptr) {
      source.lacks.insert(kind);
      return true;
    }
  }
  return false;
}

}  // namespace

ops::Input parse_value_info(std::string_view bytes, Role role, Source& source) {
  ops::Input input;
  const bool is_port = role != Role::in_subgraph;
  bool has_type = false;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) input.name = message.text();
    if (field == 2) has_type = parse_type(message.bytes(), is_port, input, source);
  }
  require(has_type || role != Role::input, "input {} has no type", quote(input.name));
  return input;
}

}  // namespace nnpass::onnx
