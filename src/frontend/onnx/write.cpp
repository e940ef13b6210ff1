#include "frontend/onnx/write.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "frontend/ops/limits.h"

namespace nnpass::onnx {
namespace {

/// A message's bytes. Unlike protozero's nested writers, it can be empty and still be there.
template <class Fill>
std::string message_of(const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

using Fields = protozero::pbf_writer;

/// Of an input or a tensor.
int type_number(const auto& typed) {
  if (typed.small_float != ops::SmallFloat::none) return static_cast<int>(typed.small_float);
  return !typed.four_bit ? onnx_number(typed.type) : typed.type == DataType::u8 ? 21 : 22;
}

Bytes two_elements_per_byte(const Bytes& content) {
  const auto elements = content.as<uint8_t>();
  Bytes packed = Bytes::allocate((elements.size() + 1) / 2);
  std::ranges::fill(packed.as<uint8_t>(), 0);
  for (size_t i = 0; i < elements.size(); ++i)
    packed.as<uint8_t>()[i / 2] |= (elements[i] & 15) << (i % 2 * 4);
  return packed;
}

std::string write_entry(const std::string& key, const std::string& value) {
  return message_of([&](Fields& entry) {
    entry.add_string(1, key);
    entry.add_string(2, value);
  });
}

std::string write_shape(const std::vector<ops::Dimension>& dimensions) {
  return message_of([&](Fields& shape) {
    for (const ops::Dimension& dimension : dimensions) {
      shape.add_message(1, message_of([&](Fields& fields) {
                          if (dimension.size) fields.add_int64(1, *dimension.size);
                          if (!dimension.name.empty()) fields.add_string(2, dimension.name);
                        }));
    }
  });
}

std::string write_input(const ops::Input& input) {
  const std::string tensor_type = message_of([&](Fields& fields) {
    fields.add_int32(1, type_number(input));
    if (input.shape) fields.add_message(2, write_shape(*input.shape));
  });
  return message_of([&](Fields& info) {
    info.add_string(1, input.name);
    info.add_message(2, message_of([&](Fields& type) { type.add_message(1, tensor_type); }));
  });
}

struct GraphWriter {
  const std::string& location;
  const PlaceData& place;
  std::map<std::string, int> opsets;

  std::string tensor(const std::string& name, const ops::Tensor& source) const {
    const Bytes content = source.four_bit ? two_elements_per_byte(source.content) : source.content;
    return message_of([&](Fields& fields) {
      fields.add_packed_int64(1, source.sizes.begin(), source.sizes.end());
      fields.add_int32(2, type_number(source));
      fields.add_string(8, name);
      if (std::ssize(content.span()) < kAlignment) {
        return fields.add_bytes(9, std::string(content.as<char>().begin(), content.as<char>().end()));
      }
      fields.add_message(13, write_entry("location", location));
      fields.add_message(13, write_entry("offset", std::to_string(place(content))));
      fields.add_message(13, write_entry("length", std::to_string(content.size())));
      fields.add_enum(14, 1);
    });
  }

  // Each adds an attribute's value, and gives the number of its type.

  static int add(Fields& fields, float value) { return fields.add_float(2, value), 1; }
  static int add(Fields& fields, int64_t value) { return fields.add_int64(3, value), 2; }
  static int add(Fields& fields, const std::string& value) { return fields.add_string(4, value), 3; }
  int add(Fields& fields, const ops::Tensor& value) const {
    return fields.add_message(5, tensor("", value)), 4;
  }
  int add(Fields& fields, const ops::Subgraph& value) { return fields.add_message(6, graph(*value)), 5; }

  static int add(Fields& fields, const std::vector<float>& values) {
    fields.add_packed_float(7, values.begin(), values.end());
    return 6;
  }

  static int add(Fields& fields, const std::vector<int64_t>& values) {
    fields.add_packed_int64(8, values.begin(), values.end());
    return 7;
  }

  static int add(Fields& fields, const std::vector<std::string>& values) {
    for (const std::string& value : values) fields.add_string(9, value);
    return 8;
  }

  std::string attribute(const std::string& name, const ops::Attribute& value) {
    return message_of([&](Fields& fields) {
      fields.add_string(1, name);
      fields.add_enum(20, std::visit([&](const auto& held) { return add(fields, held); }, value));
    });
  }

  std::string node(const ops::Operation& operation) {
    opsets.emplace(operation.domain, ops::kNewestOpset);
    return message_of([&](Fields& fields) {
      for (const std::string& name : operation.inputs) fields.add_string(1, name);
      for (const std::string& name : operation.outputs) fields.add_string(2, name);
      fields.add_string(3, operation.name);
      fields.add_string(4, operation.type);
      for (const auto& entry : operation.attributes)
        fields.add_message(5, attribute(entry.first, entry.second));
      fields.add_string(7, operation.domain);
    });
  }

  std::string graph(const ops::Model& model) {
    return message_of([&](Fields& fields) {
      for (const ops::Operation& operation : model.operations) fields.add_message(1, node(operation));
      fields.add_string(2, "graph");
      for (const auto& entry : model.constants) fields.add_message(5, tensor(entry.first, entry.second));
      for (const ops::Input& input : model.inputs) fields.add_message(11, write_input(input));
      for (const ops::Input& input : model.defaults) fields.add_message(11, write_input(input));
      for (const std::string& name : model.outputs)
        fields.add_message(12, message_of([&](Fields& info) { info.add_string(1, name); }));
    });
  }
};

}  // namespace

std::string write_model(const ops::Model& model, const std::string& location, const PlaceData& place) {
  constexpr int64_t kIrVersion = 10;
  GraphWriter writer = {location, place, model.opsets};
  writer.opsets.emplace("", ops::kNewestOpset);
  return message_of([&](Fields& fields) {
    fields.add_int64(1, kIrVersion);
    fields.add_message(7, writer.graph(model));
    for (const auto& opset : writer.opsets) {
      fields.add_message(8, message_of([&](Fields& id) {
                           id.add_string(1, opset.first);
                           id.add_int64(2, opset.second);
                         }));
    }
  });
}

}  // namespace nnpass::onnx
