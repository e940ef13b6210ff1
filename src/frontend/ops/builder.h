// Adds primitives to a graph on behalf of the operators.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "frontend/ops/counts.h"
#include "frontend/ops/known.h"
#include "frontend/ops/model.h"
#include "frontend/ops/value_ranges.h"
#include "frontend/ops/views.h"
#include "ir/graph.h"

namespace nnpass::ops {

/// The user's node that is being lowered.
struct Origin {
  std::string name;
  std::string place;  ///< As a message begins: `node "up2" (Resize)`.
};

/// What a name of the model stands for.
struct Binding {
  Operand tensor;
  bool four_bit = false;
  std::shared_ptr<void> hold;  ///< See Stages::hold.
  /// In place of a tensor.
  std::shared_ptr<const std::vector<Binding>> sequence;
  SmallFloat small_float = SmallFloat::none;

  ElementType element_type() const { return {as_tensor().type, four_bit, small_float}; }

  /// Refuses a sequence.
  const Operand& as_tensor() const {
    if (sequence != nullptr) fail(Fault::unsupported, "a sequence stands where a tensor is needed");
    return tensor;
  }
};

class Builder {
 public:
  Builder() = default;
  /// For running in stages.
  explicit Builder(Executor& executor) : stages_(std::make_unique<Stages>(graph_, executor)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Expr add_size(std::string name, ir::Interval range) { return graph_.add_size(std::move(name), range); }
  Operand add_input(std::string name, DataType type, const Shape& shape);
  void add_output(std::string name, const Operand& x);
  /// See keep_counts_on_device.
  ir::Graph finish(const std::set<std::string>& padded = {});

  // When running in stages.

  void supply(const Operand& input, std::shared_ptr<const Resident> tensor);
  /// Computes the outputs that were added.
  Residents results();

  /// Fails in a way that `lower` reports as NeedsInputs.
  [[noreturn]] void await_inputs(const std::string& reason);
  /// The same, because `what` depends on the named sizes in `culprits`, or else on any.
  [[noreturn]] void await_sizes(std::string_view what, const Shape& culprits = {});
  const std::set<int>& awaited_sizes() const { return awaited_sizes_; }
  /// Their values, which `what` needs. Unless it runs in stages, it awaits those that vary.
  Integers fixed(const Shape& sizes, std::string_view what);
  bool awaits_inputs() const { return awaits_inputs_; }

  /// Gives the one before. Each call counts against the limit on nodes.
  Origin set_origin(Origin origin);
  /// Differs for each operation that is lowered.
  int64_t serial_number() const { return origins_; }
  /// How often it was called before for this node, as in the steps of a loop.
  int64_t count_visit() { return visits_[origin_.name]++; }
  /// Indices are checked only where this holds of the named sizes. Gives the condition before.
  Expr set_reached(Expr condition) { return std::exchange(reached_, std::move(condition)); }
  const Expr& reached() const { return reached_; }

  /// See ir::Graph::draw.
  Operand draw();

  /// Stores `x`, for a name to stand for it.
  Binding bind(const Operand& x, bool four_bit = false);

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
  /// Expects each element to be from `low` to `high`. What cannot be told now, or from the named sizes, each
  /// run checks. Call it before the nodes that use the indices are added.
  void expect_indices(const Operand& indices, const Expr& low, const Expr& high,
                      std::string_view what = "the index");
  /// The same for positions along `extent`, where a negative one counts from the end.
  void expect_positions(const Operand& indices, const Expr& extent) {
    expect_indices(indices, -extent, extent - 1);
  }
  /// Stores `x`, and takes it for granted that its elements are positions below `extent`.
  Operand store_positions(const Operand& x, const Expr& extent);
  /// Stores `x`; see ir::Value::has_unused_places.
  Operand store_cache(const Operand& x);
  /// Whether the elements are known only once there are inputs.
  bool depends_on_data(const Operand& x) { return known_.depends_on_data(x.element); }
  /// Refuses negative sizes and tensors above the limit.
  void check_shape(const Shape& shape);
  /// Expects two sizes to be equal, and gives the simpler.
  Expr same(const Expr& a, const Expr& b, std::string_view what);
  /// Expects `x` to have that shape, and gives it under that shape.
  Operand shaped(const Operand& x, const Shape& shape, std::string_view what);
  /// What the two broadcast to, as in NumPy. Take them there with `stretched`.
  Shape common_shape(const Shape& a, const Shape& b);
  /// Expects `x` to broadcast to `shape`, and does it.
  Operand broadcast_to(const Operand& x, const Shape& shape, std::string_view what);

  /// The elements, each a constant or an expression of the named sizes. `what` needs them, to have a shape.
  std::vector<Expr> elements(const Operand& x, std::string_view what);
  /// The same for integers, each as an `index`. Those that are data become named sizes, and not constants.
  Shape sizes(const Operand& x, std::string_view what);
  /// The one element of an integer tensor, likewise.
  Expr size(const Operand& x, std::string_view what);
  /// An integer expression of the named sizes, as an `index` with bounds.
  Expr as_size(const Expr& integer);

  /// An integer scalar from 0 to `bound`, as a size. If it is data, it needs no stage once counts are
  /// allowed.
  Expr count(const Operand& x, const Expr& bound);
  void allow_counts() { allows_counts_ = true; }
  bool has_counts() const { return !counts_.empty(); }

  /// Gives the next states, and then what the turn adds to each sequence.
  using LoopStep = std::function<std::vector<Operand>(const Expr& turn, const std::vector<Operand>& states)>;
  /// A Loop node: the last states, and then each sequence along a new first axis. Gives nothing, and leaves
  /// no trace, if the caller has to unroll the loop.
  std::optional<std::vector<Operand>> loop(const Expr& turns, const std::vector<Operand>& first,
                                           const LoopStep& step);
  bool may_loop() const { return stages_ == nullptr && !is_in_loop_; }

  /// See Known::content.
  std::optional<Bytes> content(const Operand& x) { return known_.content(x); }
  /// The same indices, as a formula with no loads if they step evenly along each axis. Then reading at them
  /// is a view, and writing at them can be inverted.
  Operand simplified_indices(const Operand& indices);

  std::string text(const Shape& shape) const;
  std::string text(const Expr& size) const;

 private:
  struct Trial;

  /// One that `finish` takes away again.
  Expr add_temporary_size(std::string name, ir::Interval range);
  std::vector<Operand> add_loop(Trial& trial, const std::vector<Operand>& first, const LoopStep& step);
  std::optional<ir::ValueId> whole_value(const Operand& x) const;
  void expect_broadcast(const Expr& from, const Expr& to, const std::function<std::string()>& message);
  ir::ValueId add_node(ir::Core core, const Operand& stored);

  ir::Graph graph_;
  std::unique_ptr<Stages> stages_;
  Known known_{graph_, stages_.get()};
  ValueRanges ranges_{graph_};
  Origin origin_;
  Expr reached_ = ir::boolean(true);
  /// Those from this one on are of the operation that is being lowered.
  size_t first_open_check_ = 0;
  std::unordered_map<std::string, int64_t> visits_;
  int64_t origins_ = 0;
  bool awaits_inputs_ = false;
  std::set<int> awaited_sizes_;
  std::unordered_set<Expr> expected_;
  std::unordered_set<ir::ValueId> ports_;

  std::optional<int> first_temporary_size_;
  bool allows_counts_ = false;
  std::vector<Count> counts_;
  bool is_in_loop_ = false;
  /// The values of loops' bodies.
  std::set<ir::ValueId> dropped_;
};

}  // namespace nnpass::ops
