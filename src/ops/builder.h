// Adds primitives to a graph on behalf of the operators.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "ops/known.h"
#include "ops/model.h"
#include "ops/views.h"

namespace nnpass::ops {

/// The user's node that is being lowered.
struct Origin {
  std::string name;
  std::string place;  ///< As a message begins: `node "up2" (Resize)`.
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Expr add_size(std::string name, ir::Interval range) { return graph_.add_size(std::move(name), range); }
  Operand add_input(std::string name, DataType type, const Shape& shape);
  void add_output(std::string name, const Operand& x);
  ir::Graph finish();

  /// Gives the one before.
  Origin set_origin(Origin origin);

  // Each of these gives a plain load of the whole of a value, or a constant if there is just one element.

  Operand constant(const Tensor& tensor);
  /// A tensor of the given elements, which are `index` expressions or have its compute type.
  Operand list(DataType type, const Shape& shape, const std::vector<Expr>& elements);
  /// A Map, unless `x` is a whole value already.
  Operand store(const Operand& x);
  /// A node over the shape of `stored`, whose element uses the core's results.
  Operand compute(ir::Core core, const Operand& stored);
  /// The parts agree in type, and in every dimension but `axis`.
  Operand concat(const std::vector<Operand>& parts, int axis);

  /// Refuses the model if `condition` is never true. If it depends on the named sizes, binding checks it.
  void expect(const Expr& condition, const std::function<std::string()>& message);
  /// Refuses negative sizes and tensors above the limit.
  void check_shape(const Shape& shape);
  /// Expects two sizes to be equal, and gives the simpler.
  Expr same(const Expr& a, const Expr& b, std::string_view what);
  /// Expects `x` to have that shape, and gives it under that shape.
  Operand shaped(const Operand& x, const Shape& shape, std::string_view what);
  /// What the two broadcast to, as in NumPy.
  Shape common_shape(const Shape& a, const Shape& b);
  /// Expects `x` to broadcast to `shape`, and does it.
  Operand broadcast_to(const Operand& x, const Shape& shape, std::string_view what);

  /// The elements, each a constant or an expression of the named sizes. `what` needs them, to have a shape.
  std::vector<Expr> elements(const Operand& x, std::string_view what);
  /// The same, or nothing if they depend on data.
  std::optional<std::vector<Expr>> known_elements(const Operand& x) { return known_.elements(x); }
  /// An integer expression of the named sizes, as an `index` with bounds.
  Expr as_size(const Expr& integer);

  std::string text(const Shape& shape) const;
  std::string text(const Expr& size) const;

 private:
  std::optional<ir::ValueId> whole_value(const Operand& x) const;
  ir::ValueId add_node(ir::Core core, const Operand& stored);

  ir::Graph graph_;
  Known known_{graph_};
  Origin origin_;
  std::unordered_set<Expr> expected_;
  std::unordered_set<ir::ValueId> ports_;
};

}  // namespace nnpass::ops
