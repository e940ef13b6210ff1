// What an operator's function is given: the inputs and attributes of one operation, and a graph to add to.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "frontend/ops/builder.h"
#include "frontend/ops/element_types.h"

namespace nnpass::ops {

class Scope;

class Call {
 public:
  Call(Builder& builder, const Scope& scope, const Operation& operation, int opset);

  Builder& graph;
  const int opset;

  // Inputs. Those that are optional may be left out.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count() && inputs_[i].has_value(); }
  const Binding& binding(int i) const;
  const Operand& input(int i) const { return binding(i).as_tensor(); }
  /// Must have that rank.
  const Operand& input(int i, int rank) const;
  /// Must have that rank or more.
  const Operand& input_of_rank_from(int i, int rank) const;
  /// Must have the type of input `like`.
  const Operand& input_like(int i, int like = 0) const;
  /// Must hold integers.
  const Operand& indices(int i) const;
  /// The element of an input that has exactly one.
  Expr scalar(int i) const;

  // The contents of small inputs that shapes depend on.

  Shape sizes(int i) const;
  Expr size(int i) const;
  Integers integers(int i) const;
  std::vector<double> reals(int i) const;
  /// From input `i` if that is given, else from the attribute that older opsets have in its place.
  Integers integers(int i, const std::string& attribute) const;

  // Attributes. One without a fallback must be present.

  bool has(const std::string& name) const { return operation_.attributes.contains(name); }
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {}) const;
  /// From 1 to the largest int32.
  int64_t positive(const std::string& name, std::optional<int64_t> fallback = {}) const;
  bool flag(const std::string& name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(const std::string& name, std::optional<double> fallback = {}) const;
  std::string text(const std::string& name, std::optional<std::string> fallback = {}) const;
  /// The first choice is the fallback.
  std::string choice(const std::string& name, std::initializer_list<std::string_view> choices) const;
  /// The lists are empty if they are absent.
  Integers integers(const std::string& name) const;
  std::vector<double> reals(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  const Tensor& tensor(const std::string& name) const;

  ElementType type(const std::string& name, std::optional<DataType> fallback = {}) const;
  /// The attribute "axis", counted from the front of a tensor of that rank.
  int axis(int rank, std::optional<int64_t> fallback) const;

  /// Lowers the graph in an attribute, and gives its outputs.
  std::vector<Binding> lower_body(const std::string& name, const std::vector<Binding>& inputs) const;

  // Outputs.

  int output_count() const { return static_cast<int>(operation_.outputs.size()); }
  bool wants(int i) const { return i < output_count() && !operation_.outputs[i].empty(); }
  /// Stores it, if it is wanted.
  void output(int i, const Operand& x, bool four_bit = false);
  /// The same, where `x` holds elements of that type.
  void output_as(ElementType type, const Operand& x, int i = 0);
  void pass_on(int i, const Binding& x);
  void output(const Operand& x) { output(0, x); }
  const std::vector<std::optional<Binding>>& outputs() const { return outputs_; }

 private:
  template <class T>
  const T& attribute(const std::string& name, std::string_view kind) const;
  std::string input_name(int i) const;

  const Scope& scope_;
  const Operation& operation_;
  std::vector<std::optional<Binding>> inputs_;
  std::vector<std::optional<Binding>> outputs_;
};

/// Counted from the front. A negative one counts from the back.
int checked_axis(int64_t axis, int rank);
/// The same for a list, in which none may occur twice.
Integers checked_axes(const Integers& axes, int rank);

}  // namespace nnpass::ops
