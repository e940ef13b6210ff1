#include "frontend/onnx/tensor.h"

#include <map>

#include "base/error.h"
#include "base/integers.h"
#include "frontend/onnx/external_data.h"
#include "frontend/onnx/wire.h"
#include "frontend/ops/element_types.h"
#include "frontend/ops/limits.h"
#include "ir/op.h"

namespace nnpass::onnx {
namespace {

struct TensorFields {
  std::string name;
  int64_t type = 0;
  std::vector<int64_t> sizes;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

std::pair<std::string, std::string> parse_entry(std::string_view bytes) {
  std::pair<std::string, std::string> entry;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    if (field == 1) entry.first = message.text();
    if (field == 2) entry.second = message.text();
  }
  return entry;
}

TensorFields parse_tensor_fields(std::string_view bytes) {
  TensorFields fields;
  Message message(bytes);
  while (const uint32_t field = message.next()) {
    switch (field) {
      case 1: message.append(fields.sizes); break;
      case 2: fields.type = message.integer(); break;
      case 4: message.append(fields.floats); break;
      case 5:
      case 7:
      case 11: message.append(fields.integers); break;
      case 8: fields.name = message.text(); break;
      case 9: fields.raw = message.bytes(); break;
      case 10: message.append(fields.doubles); break;
      case 13: fields.external.insert(parse_entry(message.bytes())); break;
      case 14: fields.is_external = message.integer() == 1; break;
      default: break;
    }
  }
  return fields;
}

/// The bytes as raw_data would hold them.
Bytes stored_bytes(const TensorFields& fields, DataType type, int64_t size, Source& source) {
  if (fields.is_external) {
    if (source.file) {
      const Bytes part = external_part(*source.file, fields.external, size);
      // Flags are made 0 or 1 in place.
      return type == DataType::boolean ? Bytes::copy_of(part.span()) : part;
    }
    if (!source.path)
      fail(Fault::invalid, "its data is in another file, so the model must be loaded by its path");
    return read_external_data(*source.path, fields.external, size, source.external_bytes);
  }
  if (fields.raw) return Bytes::copy_of(std::as_bytes(std::span(*fields.raw)));
  if (type == DataType::f32) return Bytes::of<float>(fields.floats);
  if (type == DataType::f64) return Bytes::of<double>(fields.doubles);
  // The 16-bit floats are listed as their bits.
  const DataType bits = is_float(type) ? DataType::u16 : type;
  Bytes content = Bytes::allocate(fields.integers.size() * byte_size(bits));
  for (int64_t i = 0; i < std::ssize(fields.integers); ++i)
    ir::write_element(bits, content.data(), i, {.integer = fields.integers[i]});
  return content;
}

Bytes one_element_per_byte(const Bytes& packed, int64_t count, bool is_signed) {
  Bytes content = Bytes::allocate(static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    const int nibble = packed.as<uint8_t>()[i / 2] >> (i % 2 * 4) & 15;
    content.as<int8_t>()[i] = static_cast<int8_t>(is_signed ? (nibble ^ 8) - 8 : nibble);
  }
  return content;
}

ops::Tensor to_tensor(const TensorFields& fields, ops::ElementType type, Source& source) {
  int64_t count = 1;
  for (const int64_t size : fields.sizes) {
    require(size >= 0, "it has the size {}", size);
    count = saturating_mul(count, size);
  }
  require(count <= ops::kMaxElements, "it is above the limit of {} elements", ops::kMaxElements);
  const int64_t size = type.four_bit ? ceil_div(count, 2) : count * byte_size(type.type);
  Bytes content = stored_bytes(fields, type.type, size, source);
  require(std::cmp_equal(content.size(), size), "it has {} bytes of data, but its shape needs {}",
          content.size(), size);
  if (type.four_bit) content = one_element_per_byte(content, count, type.type == DataType::i8);
  if (type.type == DataType::boolean) {
    for (uint8_t& flag : content.as<uint8_t>()) flag = flag != 0 ? 1 : 0;
  }
  return {type.type, fields.sizes, content, type.four_bit, type.small_float};
}

}  // namespace

NamedTensor parse_tensor(std::string_view bytes, Source& source) {
  const TensorFields fields = parse_tensor_fields(bytes);
  require(fields.type != 0, "a tensor has no element type");
  const auto type = ops::find_element_type(fields.type);
  if (!type) {
    source.lacks.insert("the element type " + ops::unsupported_type_name(fields.type));
    return {fields.name};
  }
  const ops::ElementType known = *type;
  return {fields.name,
          with_context("tensor " + quote(fields.name), [&] { return to_tensor(fields, known, source); })};
}

}  // namespace nnpass::onnx
