// Row-major memory for the operands and results of kernels that take no other.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "plan/kernel.h"

namespace nnpass::plan {

/// A value whose buffer holds the operand in row-major order and in its type. It may have another shape.
ir::ValueId dense_input(Builder& builder, const ir::Operand& operand);

/// Where to write one result of a Routine: the store's own value if that is row-major and of the result's
/// type, or else a workspace, which `finish` copies.
class DenseResult {
 public:
  DenseResult(Builder& builder, const ir::Node& node, const ir::Store& store);

  ir::ValueId value() const { return value_; }
  void finish() const;

 private:
  Builder& builder_;
  ir::Node copy_;
  ir::ValueId value_;
};

inline Kernel routine_kernel(std::string name, double priority, std::function<Answer(Site&)> offer) {
  return {std::move(name), priority, std::move(offer), "", "", true};
}

/// An offer for a Routine with one result, which `add_steps` writes to the row-major value that it is given.
Offer offer_with_dense_result(const ir::Node& node, int steps,
                              std::function<void(Builder&, const ir::Node&, ir::ValueId)> add_steps);

}  // namespace nnpass::plan
