#include "kernels/cuda/vector_access.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/rewrite.h"
#include "match/quantized_values.h"

namespace nnpass::kernels::cuda {
namespace {

constexpr int kWordBytes = 4;

bool can_pack(DataType type) {
  return (is_float(type) && byte_size(type) <= kWordBytes) || match::is_byte(type) || type == DataType::i32;
}

std::string_view pair_prefix(DataType type) { return type == DataType::f16 ? "f16" : "bf16"; }

std::string_view vector_type(int bytes) {
  return bytes == kChunkBytes ? "uint4" : bytes == 8 ? "uint2" : "unsigned";
}

/// Vectors of whole words, the widest first, and otherwise in the order that they were given in.
std::vector<VectorAccess> join(const std::vector<VectorAccess>& singles) {
  std::vector<VectorAccess> joined = codegen::vectorize(singles, [](DataType type, int count) {
    return can_pack(type) && count * byte_size(type) >= kWordBytes;
  });
  std::ranges::sort(joined, {}, [](const VectorAccess& access) {
    return std::pair(access.count() > 1 ? -access.bytes() : 0, access.position);
  });
  return joined;
}

std::string stored_element(codegen::CudaExpressions& code, const VectorAccess& store) {
  const std::string value = code.text(store.members[0]);
  const bool narrows = compute_type(store.type) != store.type;
  return narrows ? fmt::format("float_to_{}({})", pair_prefix(store.type), value) : value;
}

/// The float that a byte was rounded from, or else the byte as a float.
std::string before_rounding(codegen::CudaExpressions& code, const ir::Expr& byte) {
  return code.text(rounded_from(byte).value_or(cast(DataType::f32, byte)));
}

std::string packed_word(codegen::CudaExpressions& code, DataType type, std::span<const ir::Expr> members) {
  std::vector<std::string> texts;
  for (const ir::Expr& member : members)
    texts.push_back(match::is_byte(type) ? before_rounding(code, member) : code.text(member));
  const std::string function = match::is_byte(type)    ? fmt::format("four_bytes<{}>", type == DataType::i8)
                               : type == DataType::i32 ? "unsigned"
                               : type == DataType::f32 ? "__float_as_uint"
                                                       : fmt::format("{}_pair", pair_prefix(type));
  return fmt::format("{}({})", function, fmt::join(texts, ", "));
}

std::string word_with(const VectorAccess& load, const std::string& holder, size_t member) {
  return load.bytes() == kWordBytes ? holder
                                    : holder + "." + "xyzw"[member * byte_size(load.type) / kWordBytes];
}

}  // namespace

std::optional<ir::Expr> rounded_from(const ir::Expr& byte) {
  const bool is_rounded = byte.op() == ir::Op::cast && byte.arg(0).op() == ir::Op::round_even &&
                          byte.arg(0).type() == DataType::f32;
  return is_rounded ? std::optional(byte.arg(0).arg(0)) : std::nullopt;
}

std::string_view holder_of(const VectorAccess& access) {
  return access.count() == 1 ? codegen::cuda_type(access.type) : vector_type(access.bytes());
}

std::vector<VectorAccess> join_loads(const std::vector<ir::Expr>& exprs, const plan::Signature& signature) {
  auto singles =
      codegen::scalar_loads(exprs, [&](int buffer) { return signature.buffers().at(buffer).type; });
  // These loads are issued before the values that they are combined with exist.
  const auto is_late = [](const ir::Expr& e) { return e.has_load() || e.uses(ir::Variable::result); };
  std::erase_if(singles, [&](const VectorAccess& load) {
    return !can_pack(load.type) || is_late(load.offset) || is_late(load.condition);
  });
  return join(singles);
}

void write_load(codegen::CudaExpressions& code, const VectorAccess& load, const std::string& holder) {
  const std::string from = KernelWriter::address(code, load.buffer, load.offset);
  const std::string wanted = code.text(load.condition);
  code.line(fmt::format("{} = load_if<{}>({}, {});", holder, holder_of(load), wanted, from));
}

void write_fetch(KernelWriter& writer, std::string_view type, std::string_view name,
                 std::string_view parameters, const std::vector<VectorAccess>& loads) {
  std::string fields;
  codegen::CudaExpressions code = writer.body();
  code.line(fmt::format("{} fetched;", type));
  for (size_t i = 0; i < loads.size(); ++i) {
    fields += fmt::format(" {} v{};", holder_of(loads[i]), i);
    write_load(code, loads[i], fmt::format("fetched.v{}", i));
  }
  code.line("return fetched;");
  writer.member(fmt::format("  struct {} {{{} }};\n", type, fields));
  writer.function(type, name, parameters, code);
}

void bind_load(codegen::CudaExpressions& code, const VectorAccess& load, const std::string& holder) {
  const bool is_16_bit = byte_size(load.type) == 2;
  if (load.members.size() == 1) {
    code.bind(load.members[0],
              is_16_bit ? fmt::format("{}_to_float({})", pair_prefix(load.type), holder) : holder);
    return;
  }
  for (size_t i = 0; i < load.members.size(); ++i) {
    const std::string word = word_with(load, holder, i);
    code.bind(load.members[i],
              is_16_bit ? fmt::format("{}_of_pair({}, {})", pair_prefix(load.type), word, i % 2)
              : load.type == DataType::f32
                  ? fmt::format("__uint_as_float({})", word)
                  : fmt::format("{} >> {}", word, i * byte_size(load.type) % kWordBytes * 8));
  }
}

void bind_quantized_values(codegen::CudaExpressions& code, const VectorAccess& load,
                           const std::string& holder, const std::vector<ir::Expr>& exprs) {
  if (!match::is_byte(load.type) || load.members.size() == 1) return;
  for (const ir::Expr& expr : exprs) {
    ir::visit(expr, [&](const ir::Expr& part) {
      const auto quantized = part.type() == DataType::f32 ? match::as_quantized_value(part) : std::nullopt;
      if (!quantized || !quantized->zero.as_int()) return;
      const size_t i = std::ranges::find(load.members, quantized->byte) - load.members.begin();
      if (i == load.members.size()) return;
      code.bind(part, fmt::format("byte_minus_zero_point<{}>({}, {}, {})", load.type == DataType::i8,
                                  word_with(load, holder, i), i % kWordBytes, *quantized->zero.as_int()));
    });
  }
}

std::string packed(codegen::CudaExpressions& code, DataType type, const std::vector<ir::Expr>& members) {
  const size_t in_word = kWordBytes / byte_size(type);
  std::vector<std::string> words;
  for (size_t i = 0; i < members.size(); i += in_word)
    words.push_back(packed_word(code, type, std::span(members).subspan(i, in_word)));
  if (words.size() == 1) return words[0];
  return fmt::format("make_{}({})", vector_type(kWordBytes * static_cast<int>(words.size())),
                     fmt::join(words, ", "));
}

void write_stores(codegen::CudaExpressions& code, const std::vector<ir::Store>& stores,
                  const plan::Signature& signature) {
  std::vector<VectorAccess> singles;
  for (const ir::Store& store : stores) {
    if (store.when.is(0)) continue;
    singles.push_back(
        {store.value, signature.buffers().at(store.value).type, store.when, store.index[0], {store.element}});
  }
  for (const VectorAccess& store : join(singles)) {
    const std::string value =
        store.members.size() == 1 ? stored_element(code, store) : packed(code, store.type, store.members);
    const std::string to = KernelWriter::address(code, store.buffer, store.offset);
    code.line(
        fmt::format("store_if<{}>({}, {}, {});", holder_of(store), code.text(store.condition), to, value));
  }
}

}  // namespace nnpass::kernels::cuda
