#include "plan/dense.h"

#include <utility>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::plan {
namespace {

bool lies_densely(const Builder& builder, ir::ValueId value, const ir::Index& index, DataType type,
                  const ir::Shape& shape) {
  return builder.graph().values[value].type == type &&
         builder.layout(value).offset(index) == ravel(axes(shape), shape);
}

}  // namespace

ir::ValueId dense_input(Builder& builder, const ir::Operand& operand) {
  const ir::Expr& element = operand.element;
  if (element.op() == ir::Op::load && condition_of(element).is(1) &&
      lies_densely(builder, element.id(), index_of(element), operand.type, operand.shape)) {
    return element.id();
  }
  return builder.materialize(operand, MemoryFormat::row_major(operand.shape.size()));
}

DenseResult::DenseResult(Builder& builder, const ir::Node& node, const ir::Store& store)
    : builder_(builder), value_(store.value) {
  NNPASS_ASSERT(store.element.is_variable(ir::Variable::result) && store.when.is(1));
  const ir::Shape shape = builder.graph().values[store.value].shape;
  const DataType type = result_type(node, store.element.id());
  if (lies_densely(builder, store.value, store.index, type, shape)) return;
  value_ = builder.workspace(type, shape);
  copy_ = {
      ir::Map(), shape, {{store.value, store.index, builder.graph().load(value_, axes(shape))}}, node.names};
}

void DenseResult::finish() const {
  if (!copy_.stores.empty()) builder_.add_node(copy_);
}

Offer offer_with_dense_result(const ir::Node& node, int steps,
                              std::function<void(Builder&, const ir::Node&, ir::ValueId)> add_steps) {
  return {.build =
              [node, add_steps = std::move(add_steps)](Builder& builder) {
                const DenseResult result(builder, node, node.stores.at(0));
                add_steps(builder, node, result.value());
                result.finish();
              },
          .work = {.steps = steps}};
}

}  // namespace nnpass::plan
