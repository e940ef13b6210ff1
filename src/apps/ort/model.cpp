#include "apps/ort/model.h"

#include <cstring>
#include <protozero/pbf_writer.hpp>
#include <set>

// The numbers of fields are those of onnx.proto.
namespace nnpass::ort {
namespace {

using Writer = protozero::pbf_writer;

std::string_view bytes_of(const OrtValue& tensor) {
  const auto size = get<size_t>(api().GetTensorSizeInBytes, &tensor);
  return {size == 0 ? "" : static_cast<const char*>(data_of(tensor)), size};
}

void write_tensor(Writer tensor, const std::string& name, const OrtValue& value) {
  const TensorDesc desc = describe(value);
  for (const int64_t size : desc.sizes) tensor.add_int64(1, size);
  tensor.add_int32(2, desc.type);
  tensor.add_string(8, name);
  const std::string_view content = bytes_of(value);
  tensor.add_bytes(9, content.data(), content.size());
}

template <class T>
std::vector<T> elements_of(const std::string& content) {
  std::vector<T> elements(content.size() / sizeof(T));
  if (!elements.empty()) std::memcpy(elements.data(), content.data(), elements.size() * sizeof(T));
  return elements;
}

void write_attribute(Writer out, const OrtOpAttr& attribute) {
  const auto type = get<OrtOpAttrType>(api().OpAttr_GetType, &attribute);
  out.add_string(1, get<const char*>(api().OpAttr_GetName, &attribute));
  const std::string content = type == ORT_OP_ATTR_TENSOR ? "" : read_attribute(attribute);
  switch (type) {
    case ORT_OP_ATTR_FLOAT: return out.add_float(2, elements_of<float>(content).at(0));
    case ORT_OP_ATTR_INT: return out.add_int64(3, elements_of<int64_t>(content).at(0));
    case ORT_OP_ATTR_STRING: return out.add_bytes(4, content);
    case ORT_OP_ATTR_TENSOR:
      return write_tensor({out, 5}, "",
                          *make(api().ReleaseValue, api().OpAttr_GetTensorAttributeAsOrtValue, &attribute));
    // A list may be empty, so it states its type.
    case ORT_OP_ATTR_FLOATS:
      for (const float element : elements_of<float>(content)) out.add_float(7, element);
      return out.add_int32(20, 6);
    case ORT_OP_ATTR_INTS:
      for (const int64_t element : elements_of<int64_t>(content)) out.add_int64(8, element);
      return out.add_int32(20, 7);
    case ORT_OP_ATTR_STRINGS:
      for (size_t at = 0; at < content.size(); at += std::strlen(&content[at]) + 1)
        out.add_string(9, &content[at]);
      return out.add_int32(20, 8);
    default: throw Exception(NNPASS_ERROR_UNSUPPORTED, "it has an attribute of an unusual kind");
  }
}

void write_node(Writer out, const Node& node) {
  for (const Edge& input : node.inputs) out.add_string(1, input.name);
  for (const Edge& output : node.outputs) out.add_string(2, output.name);
  out.add_string(3, node.name);
  out.add_string(4, node.op_type);
  for (const OrtOpAttr* attribute : node.attributes()) write_attribute({out, 5}, *attribute);
  out.add_string(7, node.domain);
}

/// Protozero drops an empty message that is written in place, and a scalar's shape is one.
std::string shape_message(const Edge& input) {
  std::string shape;
  for (size_t axis = 0; axis < input.desc.sizes.size(); ++axis) {
    std::string dimension;
    if (input.desc.sizes[axis] >= 0) {
      Writer(dimension).add_int64(1, input.desc.sizes[axis]);
    } else if (!input.size_names[axis].empty()) {
      Writer(dimension).add_string(2, input.size_names[axis]);
    }
    Writer(shape).add_message(1, dimension);
  }
  return shape;
}

void write_value_info(Writer info, const Edge& input) {
  info.add_string(1, input.name);
  Writer type(info, 2);
  Writer tensor(type, 1);
  tensor.add_int32(1, input.desc.type);
  if (input.has_shape) tensor.add_message(2, shape_message(input));
}

std::vector<const Edge*> constants_of(std::span<const Node> nodes) {
  std::set<std::string> seen;
  std::vector<const Edge*> constants;
  for (const Node& node : nodes) {
    for (const Edge& input : node.inputs) {
      if (input.constant != nullptr && seen.insert(input.name).second) constants.push_back(&input);
    }
  }
  return constants;
}

}  // namespace

std::string Model::to_onnx(bool (*holds)(const Edge&)) const {
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, 10);
  {
    Writer graph(model, 7);
    for (const Node& node : nodes) write_node({graph, 1}, node);
    for (const Edge* constant : constants_of(nodes)) {
      if (holds(*constant)) write_tensor({graph, 5}, constant->name, constant->content());
    }
    for (const Edge& input : inputs) write_value_info({graph, 11}, input);
    for (const Edge& output : outputs) {
      // The declared shape tells whether a key-value cache grows.
      output.has_shape ? write_value_info({graph, 12}, output) : Writer(graph, 12).add_string(1, output.name);
    }
  }
  for (const auto& [domain, version] : opsets) {
    Writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  return bytes;
}

Graph Model::to_graph() const {
  const std::string onnx = to_onnx([](const Edge& constant) { return constant.is_four_bit(); });
  Graph graph = parse_onnx(onnx.data(), onnx.size());
  // These go straight in: that is one copy less, and a file has room for only 2 GB.
  for (const Edge* constant : constants_of(nodes)) {
    if (constant->is_four_bit()) continue;
    const TensorDesc desc = describe(constant->content());
    const auto c_desc = desc.to_c();
    const std::string_view content = bytes_of(constant->content());
    detail::check(nnpass_graph_add_constant(graph.get(), constant->name.c_str(), &c_desc, content.data(),
                                            content.size()));
  }
  return graph;
}

}  // namespace nnpass::ort
