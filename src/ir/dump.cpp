// Expressions and graphs as text.
#include <fmt/format.h>

#include "base/error.h"
#include "ir/graph.h"
#include "ir/shape.h"

namespace nnpass::ir {
namespace {

using Names = std::vector<std::string>;

std::string_view symbol_of(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: return "/";
    case Op::mod: return "%";
    case Op::eq: return "==";
    case Op::lt: return "<";
    case Op::le: return "<=";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    default: return "";
  }
}

class Printer {
 public:
  explicit Printer(const Names& size_names) : size_names_(size_names) {}

  std::string text(const Expr& expr) {
    // Shared parts are written out each time, which could otherwise take exponential space.
    if (--parts_left_ < 0) return "...";
    if (const auto value = expr.as_int()) return fmt::to_string(*value);
    if (const auto value = expr.as_real()) return fmt::format("{:#g}", *value);
    if (expr.op() == Op::variable) return variable(expr);
    if (expr.op() == Op::load) {
      const std::string access = fmt::format("v{}[{}]", expr.id(), list(std::span(expr.args()).subspan(1)));
      return expr.arg(0).is(1) ? access : fmt::format("({} if {})", access, text(expr.arg(0)));
    }
    const std::string_view symbol = symbol_of(expr.op());
    if (!symbol.empty()) {
      const std::string left = text(expr.arg(0));
      return fmt::format("({} {} {})", left, symbol, text(expr.arg(1)));
    }
    return fmt::format("{}({})", expr.op() == Op::cast ? to_string(expr.type()) : to_string(expr.op()),
                       list(expr.args()));
  }

  std::string list(std::span<const Expr> exprs) {
    Names texts;
    for (const Expr& expr : exprs) texts.push_back(text(expr));
    return fmt::to_string(fmt::join(texts, ", "));
  }

 private:
  std::string variable(const Expr& expr) const {
    if (expr.is_variable(Variable::size) && expr.id() < std::ssize(size_names_))
      return size_names_[expr.id()];
    constexpr std::string_view kLetters = "sirt";
    return fmt::format("{}{}", kLetters[static_cast<size_t>(expr.variable_kind())], expr.id());
  }

  const Names& size_names_;
  int parts_left_ = 2000;
};

std::string describe(const Graph& graph, ValueId id, const Names& sizes) {
  const Value& value = graph.values[id];
  return fmt::format("v{}: {} {}", id, to_string(value.type), to_string(value.shape, sizes));
}

std::string describe(const Graph& graph, const Node& node, const Names& sizes) {
  std::string text = fmt::format("{} over {}", kind_of(node), to_string(node.domain, sizes));
  for (const std::string& name : node.names) text += " " + quote(name);
  if (const auto* conv = node.as<Conv>()) {
    text += fmt::format("\n  groups {}, strides {}, dilations {}, pads {}", conv->groups,
                        fmt::join(conv->strides, "x"), fmt::join(conv->dilations, "x"),
                        Printer(sizes).list(conv->pads_before));
  }
  Node core_alone = {.core = node.core, .domain = node.domain};
  for_each_expr(core_alone, [&](const Expr& expr, const Shape& space) {
    text += fmt::format("\n  reads {} over {}", to_string(expr, sizes), to_string(space, sizes));
  });
  for (const Store& store : node.stores) {
    text += fmt::format("\n  {} [{}] = {}", describe(graph, store.value, sizes),
                        Printer(sizes).list(store.index), to_string(store.element, sizes));
    if (!store.when.is(1)) text += " if " + to_string(store.when, sizes);
  }
  return text + "\n";
}

}  // namespace

std::string to_string(const Expr& expr, const Names& size_names) {
  return expr.defined() ? Printer(size_names).text(expr) : "(none)";
}

std::string to_string(const Graph& graph) {
  const Names sizes = graph.size_names();
  const Uses uses(graph);
  std::string text;
  for (const NamedSize& size : graph.sizes) {
    text += fmt::format("size {} {}..{}\n", quote(size.name), size.range.min, size.range.max);
  }
  for (const Port& port : graph.inputs) {
    text += fmt::format("input {} {}\n", quote(port.name), describe(graph, port.value, sizes));
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].constant && !uses.readers[id].empty())
      text += "constant " + describe(graph, id, sizes) + "\n";
  }
  for (const Node& node : graph.nodes) text += describe(graph, node, sizes);
  for (const Port& port : graph.outputs) text += fmt::format("output {} v{}\n", quote(port.name), port.value);
  return text;
}

}  // namespace nnpass::ir
