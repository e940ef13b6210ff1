// Writes the small source file that specialises a hand-written template.
//
// The template `NAME.cuh` has a function `NAME<Config>(arguments)`. The file defines that Config, with
// constants and generated functions as its members, and a kernel that calls the function.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "codegen/cuda_expressions.h"
#include "plan/kernel.h"
#include "plan/prefetch.h"

namespace nnpass::kernels::cuda {

class KernelWriter {
 public:
  KernelWriter(plan::Builder& builder, std::string name);

  const plan::Builder& builder() const { return builder_; }
  plan::Signature& signature() { return signature_; }
  const plan::Signature& signature() const { return signature_; }

  /// A variable that generated functions spell `text`, and that runs from 0 to `extent` - 1.
  ir::Expr coordinate(std::string text, const ir::Expr& extent);
  ir::Expr flag(std::string text);

  /// An empty function body, in which the arguments are `a` and the variables above are bound.
  codegen::CudaExpressions body() const;
  /// The pointer to a buffer of the signature, and the address of one of its elements.
  static std::string pointer(int buffer) { return fmt::format("a.b{}", buffer); }
  static std::string address(codegen::CudaExpressions& code, int buffer, const ir::Expr& offset);

  // Members of Config.
  void constant(std::string_view name, int64_t value);
  void condition(std::string_view name, bool value);
  void element(DataType type);
  /// `int name(a)`
  void size(std::string_view name, const ir::Expr& value);
  /// `const uint4* name(a)`: the start of a value.
  void input(std::string_view name, ir::ValueId value);
  /// `result name(a, parameters)`, with the lines of `code`.
  void function(std::string_view result, std::string_view name, std::string_view parameters,
                codegen::CudaExpressions& code);
  void member(const std::string& text) { members_ += text; }

  /// The arguments gain `next_weights` and `next_bytes`, which plan/prefetch.h fills.
  void take_next_weights(int64_t request = plan::kBytesToPrefetch) { prefetch_request_ = request; }

  /// Adds the step. `dispatch` has its grid, workgroup, cluster and shared memory.
  void finish(plan::Dispatch dispatch, int blocks_per_processor);

 private:
  ir::Expr named(ir::Expr variable, std::string text);
  int next_variable() const { return static_cast<int>(variables_.size()); }

  plan::Builder& builder_;
  std::string name_;
  plan::Signature signature_;
  ir::Shape sizes_;
  std::vector<std::pair<ir::Expr, std::string>> variables_;
  std::string members_;
  std::optional<int64_t> prefetch_request_;
};

}  // namespace nnpass::kernels::cuda
