#include "kernels/portable/parts/filters.h"

#include "interpreter/interpreter.h"
#include "ir/shape.h"

namespace nnpass::portable {

const ir::Operand& weights_of(const ir::Node& product) {
  const auto* conv = product.as<ir::Conv>();
  return conv != nullptr ? conv->weights : product.as<ir::MatMul>()->b;
}

size_t filter_axis_of(const ir::Node& product) {
  return product.as<ir::Conv>() != nullptr ? 0 : product.domain.size() - 1;
}

ir::Operand distinct_weights_of(const ir::Node& product) {
  ir::Operand weights = weights_of(product);
  weights.type = DataType::f32;
  for (size_t axis = 0; product.as<ir::MatMul>() != nullptr && axis + 2 < weights.shape.size(); ++axis) {
    if ((weights.element.axes_used() >> axis & 1) == 0) weights.shape[axis] = 1;
  }
  return weights;
}

bool has_fixed_filters(const ir::Graph& graph, const ir::Node& product) {
  constexpr int64_t kMostWeights = int64_t{1} << 28;
  if (!graph.is_constant(weights_of(product).element)) return false;
  const std::optional<int64_t> count = element_count(distinct_weights_of(product).shape).as_int();
  return count && *count > 0 && *count <= kMostWeights;
}

void for_each_filter(const ir::Graph& graph, const ir::Node& product,
                     const std::function<void(std::span<const float>)>& visit) {
  ir::Operand filters = distinct_weights_of(product);
  std::swap(filters.shape[0], filters.shape[filter_axis_of(product)]);
  ir::Index at = axes(filters.shape);
  std::swap(at[0], at[filter_axis_of(product)]);
  filters.element = filters.at(at);
  const Bytes content = interpreter::fold(graph, filters);
  const std::span<const float> all = content.as<float>();
  const size_t length = all.size() / *filters.shape[0].as_int();
  for (size_t first = 0; first < all.size(); first += length) visit(all.subspan(first, length));
}

}  // namespace nnpass::portable
