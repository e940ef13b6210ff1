#include "codegen/spirv/module.h"

#include <cstring>

#include "base/error.h"

namespace nnpass::codegen::spirv {
namespace {

void append(Operands& section, uint32_t op, const Operands& first, const Operands& rest = {}) {
  section.push_back(static_cast<uint32_t>(1 + first.size() + rest.size()) << SpvWordCountShift | op);
  section.insert(section.end(), first.begin(), first.end());
  section.insert(section.end(), rest.begin(), rest.end());
}

Operands literal_string(std::string_view text) {
  Operands words(text.size() / 4 + 1, 0);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

Operands concatenated(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

void Module::decorate(Id target, const Operands& decoration) {
  append(decorations_, SpvOpDecorate, {target}, decoration);
}

void Module::decorate_member(Id structure, uint32_t member, const Operands& decoration) {
  append(decorations_, SpvOpMemberDecorate, {structure, member}, decoration);
}

Id Module::type(uint32_t op, const Operands& operands, bool* is_new) {
  const auto [entry, added] = declared_.emplace(concatenated({op}, operands), next_id_);
  if (added) append(declarations_, op, {new_id()}, operands);
  if (is_new != nullptr) *is_new = added;
  return entry->second;
}

Id Module::constant(uint32_t op, Id type, const Operands& operands) {
  const auto [entry, added] = declared_.emplace(concatenated({op, type}, operands), next_id_);
  if (added) append(declarations_, op, {type, new_id()}, operands);
  return entry->second;
}

Id Module::scalar_type(DataType type) {
  switch (type) {
    case DataType::boolean: return this->type(SpvOpTypeBool);
    case DataType::f32: return this->type(SpvOpTypeFloat, {32});
    case DataType::f16: require(SpvCapabilityFloat16); return this->type(SpvOpTypeFloat, {16});
    case DataType::f64: require(SpvCapabilityFloat64); return this->type(SpvOpTypeFloat, {64});
    case DataType::u8: require(SpvCapabilityStorageBuffer8BitAccess); return this->type(SpvOpTypeInt, {8, 0});
    case DataType::u16:
      require(SpvCapabilityStorageBuffer16BitAccess);
      return this->type(SpvOpTypeInt, {16, 0});
    case DataType::i32:
    case DataType::u32:
    case DataType::index: return this->type(SpvOpTypeInt, {32, 0});
    default: fail(Fault::internal, "a bug in nnpass: {} was not legalised", to_string(type));
  }
}

Id Module::variable(uint32_t storage, Id pointee) {
  const Id pointer = pointer_type(storage, pointee);
  const Id id = new_id();
  const bool is_local = storage == SpvStorageClassFunction;
  append(is_local ? locals_ : declarations_, SpvOpVariable, {pointer, id, storage});
  if (!is_local) globals_.push_back(id);
  return id;
}

Id Module::value(uint32_t op, Id type, const Operands& operands) {
  const Id id = new_id();
  append(body_, op, {type, id}, operands);
  return id;
}

void Module::statement(uint32_t op, const Operands& operands) { append(body_, op, operands); }

Id Module::standard(uint32_t function, Id type, const Operands& operands) {
  return value(SpvOpExtInst, type, concatenated({standard_set_, function}, operands));
}

void Module::begin_block(Id label) {
  statement(SpvOpLabel, {label});
  block_ = label;
}

std::string Module::finish(std::string_view entry, uint32_t memory_model) {
  constexpr uint32_t kVersion = 0x00010500;
  const Id nothing = type(SpvOpTypeVoid);
  const Id signature = type(SpvOpTypeFunction, {nothing});
  const Id main = new_id();

  Operands words = {SpvMagicNumber, kVersion, 0, next_id_, 0};
  for (const uint32_t capability : capabilities_) append(words, SpvOpCapability, {capability});
  for (const std::string& extension : extensions_) append(words, SpvOpExtension, literal_string(extension));
  append(words, SpvOpExtInstImport, {standard_set_}, literal_string("GLSL.std.450"));
  append(words, SpvOpMemoryModel, {SpvAddressingModelLogical, memory_model});
  append(words, SpvOpEntryPoint, {SpvExecutionModelGLCompute, main},
         concatenated(literal_string(entry), globals_));
  for (const Operands& mode : modes_) append(words, SpvOpExecutionMode, {main}, mode);
  words = concatenated(concatenated(std::move(words), decorations_), declarations_);
  append(words, SpvOpFunction, {nothing, main, SpvFunctionControlMaskNone, signature});
  append(words, SpvOpLabel, {first_block_});
  words = concatenated(concatenated(std::move(words), locals_), body_);
  append(words, SpvOpReturn, {});
  append(words, SpvOpFunctionEnd, {});
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

}  // namespace nnpass::codegen::spirv
