// A SPIR-V module with one compute shader, as it is being written.
#pragma once

#include <spirv/unified1/spirv.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/data_type.h"

namespace nnpass::codegen::spirv {

using Id = uint32_t;
using Operands = std::vector<uint32_t>;

class Module {
 public:
  Id new_id() { return next_id_++; }
  void require(uint32_t capability) { capabilities_.insert(capability); }
  void require_extension(std::string_view name) { extensions_.emplace(name); }
  void execution_mode(const Operands& mode) { modes_.insert(mode); }
  void decorate(Id target, const Operands& decoration);
  void decorate_member(Id structure, uint32_t member, const Operands& decoration);

  /// Equal types and constants are declared once. `is_new` says whether this call did that.
  Id type(uint32_t op, const Operands& operands = {}, bool* is_new = nullptr);
  Id constant(uint32_t op, Id type, const Operands& operands = {});
  /// Integers of 32 bits and `index` are all one unsigned type.
  Id scalar_type(DataType type);
  Id vector_type(Id element, uint32_t count) {
    return count == 1 ? element : type(SpvOpTypeVector, {element, count});
  }
  Id pointer_type(uint32_t storage, Id pointee) { return type(SpvOpTypePointer, {storage, pointee}); }
  Id word_type() { return scalar_type(DataType::u32); }
  Id word(uint32_t value) { return constant(SpvOpConstant, word_type(), {value}); }

  Id variable(uint32_t storage, Id pointee);

  /// Instructions in the shader's body, with and without a result.
  Id value(uint32_t op, Id type, const Operands& operands);
  void statement(uint32_t op, const Operands& operands);
  /// From GLSL.std.450.
  Id standard(uint32_t function, Id type, const Operands& operands);
  void begin_block(Id label);
  Id current_block() const { return block_; }

  /// The bytes of the whole, as SPIR-V 1.5.
  std::string finish(std::string_view entry, uint32_t memory_model);

 private:
  Id next_id_ = 1;
  Id standard_set_ = new_id();
  Id first_block_ = new_id();
  Id block_ = first_block_;
  std::set<uint32_t> capabilities_ = {SpvCapabilityShader};
  std::set<std::string> extensions_;
  std::set<Operands> modes_;
  std::map<Operands, Id> declared_;
  Operands globals_;
  Operands decorations_;
  Operands declarations_;
  Operands locals_;
  Operands body_;
};

}  // namespace nnpass::codegen::spirv
