#include <algorithm>
#include <unordered_map>

#include "interpreter/cost.h"
#include "interpreter/interpreter.h"
#include "ir/editor.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/equal_constants.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

/// A larger result is left to the device.
constexpr int64_t kMostFoldedElements = int64_t{1} << 28;
/// So is what comes after this much work, to which a model's own weights add.
constexpr int64_t kLeastWorkAllowed = int64_t{1} << 29;
constexpr int kDeepestPostponed = 24;
/// Below this many elements, repeating work costs less than avoiding it.
constexpr int64_t kLargeConstant = 1 << 16;

int64_t count_of(const ir::Shape& shape) { return element_count(shape).bounds().max; }

/// The extent of a loop counts, too, which Expr::uses does not see.
bool depends_on_sizes(const ir::Expr& expr) {
  bool depends = expr.uses(ir::Variable::size);
  if (depends || !expr.has_fold()) return depends;
  visit(expr, [&](const ir::Expr& part) {
    if (part.op() == ir::Op::variable && !part.args().empty() && !part.arg(0).as_int()) depends = true;
  });
  return depends;
}

/// Whether `expr` is one that kernels pack, if it is constant.
bool is_packed(const ir::Node& node, const ir::Expr& expr) {
  if (const auto* conv = node.as<ir::Conv>()) return &expr == &conv->weights.element;
  const auto* product = node.as<ir::MatMul>();
  return product != nullptr && (&expr == &product->a.element || &expr == &product->b.element);
}

class ConstantFolder {
 public:
  explicit ConstantFolder(ir::Graph& graph)
      : graph_(graph),
        equal_constants_(graph),
        uses_(graph),
        work_left_(kLeastWorkAllowed + interpreter::kMaxGrowth * interpreter::constant_bytes(graph)) {}

  /// Leaves a node that is no longer needed without stores.
  void fold(ir::NodeId id) {
    ir::Node& node = graph_.nodes[id];
    const std::vector<ir::ValueId> inputs = inputs_of(node);
    const bool is_constant_map = node.as<ir::Map>() != nullptr && is_foldable(node);
    for_each_expr(node, [&](ir::Expr& expr, const ir::Shape& space) {
      const bool is_weights = is_packed(node, expr) && reads_only_constants(expr);
      expr = replace_loads(expr, [&](const ir::Expr& load) {
        return resolve(load, is_weights || (is_constant_map && !would_repeat_work(load.id(), space)));
      });
    });
    for (const ir::ValueId input : inputs) {
      // Every reader has taken its formula, so it will never be computed.
      if (uses_.readers[input].back() == id && postponed_.erase(input) != 0)
        work_left_ += count_of(graph_.values[input].shape);
    }
    if (!is_constant_map && !is_foldable(node)) return postpone_if_filled(node);
    work_left_ -= interpreter::work_of(node);

    const auto formula = ir::as_formula(graph_, node);
    if (formula && count_of(node.domain) > 1 && formula->element.depth() <= kDeepestPostponed) {
      postponed_[node.stores[0].value] = *formula;
    } else if (formula) {
      compute(node.stores[0].value, *formula);
    } else {
      const std::vector<Bytes> contents = interpreter::fold(graph_, node);
      for (size_t i = 0; i < contents.size(); ++i) graph_.values[node.stores[i].value].constant = contents[i];
    }
    node.stores.clear();
  }

 private:
  /// Readers take the number itself, so the tensor may be of any size, and of one that varies.
  void postpone_if_filled(ir::Node& node) {
    const auto formula = ir::as_formula(graph_, node);
    if (!formula || formula->element.op() != ir::Op::constant || uses_.is_output[node.stores[0].value])
      return;
    filled_[node.stores[0].value] = *formula;
    node.stores.clear();
  }

  bool reads_only_constants(const ir::Expr& expr) const {
    return !depends_on_sizes(expr) && std::ranges::all_of(loads_in(expr), [&](const ir::Expr& load) {
      return graph_.values[load.id()].constant || postponed_.contains(load.id()) ||
             twins_.contains(load.id());
    });
  }

  bool is_foldable(const ir::Node& node) const {
    if (node.as<ir::Opaque>() != nullptr || node.runs<ir::Loop>() != nullptr) return false;
    bool foldable = std::ranges::all_of(node.stores, [&](const ir::Store& store) {
      const ir::Shape& shape = graph_.values[store.value].shape;
      return !uses_.is_output[store.value] && fixed_sizes(shape) && count_of(shape) <= kMostFoldedElements;
    });
    if (const auto* conv = node.as<ir::Conv>()) foldable = foldable && fixed_sizes(conv->pads_before);
    for_each_expr(node, [&](const ir::Expr& expr, const ir::Shape& space) {
      foldable = foldable && fixed_sizes(space) && reads_only_constants(expr);
    });
    return foldable && interpreter::work_of(node) <= work_left_;
  }

  /// Whether storing it would only take more memory: a filled tensor, or a broadcast one.
  bool is_better_unstored(const ir::Operand& formula) const {
    if (formula.element.op() == ir::Op::constant) return true;
    const auto load = ir::as_view(formula.element);
    return load && condition_of(*load).is(1) &&
           count_of(graph_.values[load->id()].shape) < count_of(formula.shape);
  }

  /// Whether the value has a formula that a reader over `space` would evaluate many times for each element.
  bool would_repeat_work(ir::ValueId value, const ir::Shape& space) const {
    constexpr int64_t kMostRepeats = 8;
    const auto found = postponed_.find(value);
    if (found == postponed_.end() || count_of(space) < kLargeConstant) return false;
    const ir::Operand& formula = found->second;
    // Storing a 16-bit float would round it.
    return formula.type == compute_type(formula.type) &&
           count_of(space) / kMostRepeats > count_of(formula.shape);
  }

  /// Makes the value a constant, or the twin of one that has the same formula.
  void compute(ir::ValueId value, const ir::Operand& formula) {
    if (count_of(formula.shape) >= kLargeConstant) {
      std::vector<ir::ValueId>& earlier = computed_[equal_constants_.canonical(formula.element)];
      const auto twin = std::ranges::find_if(earlier, [&](ir::ValueId other) {
        return graph_.values[other].type == formula.type && graph_.values[other].shape == formula.shape;
      });
      if (twin != earlier.end()) {
        twins_[value] = *twin;
        work_left_ += count_of(formula.shape);
        return;
      }
      earlier.push_back(value);
    }
    graph_.values[value].constant = interpreter::fold(graph_, formula);
  }

  ir::Expr resolve(const ir::Expr& load, bool takes_formulas) {
    if (const auto found = filled_.find(load.id()); found != filled_.end())
      return ir::read_through(load, found->second);
    if (const auto found = postponed_.find(load.id()); found != postponed_.end()) {
      if (takes_formulas || is_better_unstored(found->second)) return ir::read_through(load, found->second);
      compute(load.id(), found->second);
      postponed_.erase(found);
    }
    if (const auto twin = twins_.find(load.id()); twin != twins_.end())
      return resolve(graph_.load(twin->second, index_of(load), condition_of(load)), false);
    const ir::Value& value = graph_.values[load.id()];
    if (!value.constant) return load;
    const ir::Index index = index_of(load);
    const bool is_single = count_of(value.shape) == 1;
    if (!is_single && !(fixed_sizes(index) && inside(index, value.shape).is(1))) return load;
    const int64_t position = is_single ? 0 : ravel(index, value.shape).scalar().integer;
    return guarded(condition_of(load),
                   constant(value.type, ir::read_element(value.type, value.constant->data(), position)));
  }

  ir::Graph& graph_;
  EqualConstants equal_constants_;
  ir::Uses uses_;
  int64_t work_left_;
  /// Constants that are computed only once something needs them in memory.
  std::unordered_map<ir::ValueId, ir::Operand> postponed_;
  std::unordered_map<ir::ValueId, ir::Operand> filled_;
  /// The large ones that have been computed, by their element.
  std::unordered_map<ir::Expr, std::vector<ir::ValueId>> computed_;
  std::unordered_map<ir::ValueId, ir::ValueId> twins_;
};

}  // namespace

void fold_constants(ir::Graph& graph) {
  ConstantFolder folder(graph);
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) folder.fold(id);
  std::erase_if(graph.nodes, [](const ir::Node& node) { return node.stores.empty(); });
}

}  // namespace nnpass::passes
