// RNN, GRU and LSTM: one product for the whole input, and then one Recurrence, with a group for each
// direction.
#include <algorithm>
#include <cctype>
#include <span>
#include <utility>

#include "frontend/ops/algebra.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"

namespace nnpass::ops {
namespace {

using Activation = std::function<Expr(const Expr&)>;

/// Those that take an alpha or a beta use up the lists of these in order.
std::vector<Activation> activations_of(const Call& call, std::vector<std::string> names) {
  if (call.has("activations")) names = call.texts("activations");
  std::vector<double> alphas = call.reals("activation_alpha");
  std::vector<double> betas = call.reals("activation_beta");
  const auto next = [](std::vector<double>& list, double fallback) {
    if (list.empty()) return fallback;
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  const auto named = [&](std::string name) -> Activation {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "sigmoid") return sigmoid;
    if (name == "tanh") return tanh;
    if (name == "softplus") return softplus;
    if (name == "relu") return [](const Expr& x) { return ir::max(x, 0); };
    if (name == "softsign") return [](const Expr& x) { return x / (1 + abs(x)); };
    if (name == "elu") return [a = next(alphas, 1)](const Expr& x) { return elu(x, a); };
    if (name == "leakyrelu")
      return [a = next(alphas, 0.01)](const Expr& x) { return leaky_relu(x, like(x, a)); };
    if (name == "thresholdedrelu")
      return [a = next(alphas, 1)](const Expr& x) { return ir::select(ir::lt(like(x, a), x), x, 0); };
    if (name == "hardsigmoid")
      return [a = next(alphas, 0.2), b = next(betas, 0.5)](const Expr& x) { return hard_sigmoid(x, a, b); };
    if (name == "affine")
      return [a = next(alphas, 1), b = next(betas, 0)](const Expr& x) { return x * like(x, a) + like(x, b); };
    if (name == "scaledtanh")
      return [a = next(alphas, 1), b = next(betas, 1)](const Expr& x) {
        return like(x, a) * tanh(x * like(x, b));
      };
    fail(Fault::invalid, "there is no activation {}", quote(name));
  };
  std::vector<Activation> activations;
  for (const std::string& name : names) activations.push_back(named(name));
  return activations;
}

class Layer;

/// One stage of a step, for one direction.
struct Gates {
  Layer& layer;
  std::span<const Activation> activations;

  Expr variable(int i) const;
  /// What the stage's weights give, by the place of the gate among the stage's own.
  Expr sum(int i) const;
  /// What the input and the biases give a gate.
  Expr input(int gate) const;
  Expr activate(size_t which, const Expr& x) const;
};

/// It multiplies the variable `source` by the weights of `gates` gates, and gives all variables' next values.
struct CellStage {
  int source;
  int gates;
  std::vector<Expr> (*update)(const Gates&);
};

struct Cell {
  int states;
  /// The states, and then what one stage leaves for the next.
  int variables;
  std::vector<std::string> activations;
  std::vector<CellStage> stages;
  /// From this gate on, the step itself adds the recurrence's bias.
  int first_late_bias = ir::Recurrence::kMostProducts;
};

class Layer {
 public:
  Layer(Call& call, Cell cell)
      : call(call),
        type(compute_type(call.input(0).type)),
        graph_(call.graph),
        cell_(std::move(cell)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        x_(converted(time_first(call.input(0, 3)), type)),
        hidden_(graph_.fixed({call.input(2, 3).shape[is_quantized() ? 1 : 2]}, "the hidden size")[0]),
        space_{x_.shape[0], direction_ == "bidirectional" ? 2 : 1, x_.shape[1], hidden_},
        at_(ir::axes(space_)) {
    for (const CellStage& stage : cell_.stages) width_ += stage.gates * hidden_;
    if (call.has("hidden_size"))
      graph_.same(hidden_, call.integer("hidden_size"), "the weights and hidden_size");
    std::vector<std::string> twice = cell_.activations;
    twice.insert(twice.end(), cell_.activations.begin(), cell_.activations.end());
    activations_ = activations_of(call, twice);
    const int64_t needed = std::ssize(cell_.activations) * directions();
    require(std::ssize(activations_) >= needed, "it needs {} activations", needed);
    recurrence_.variables = cell_.variables;
  }

  Call& call;
  const DataType type;

  const ir::Recurrence& recurrence() const { return recurrence_; }

  /// A local for an expression of (step, direction, batch, unit).
  Expr term(const Expr& element) {
    auto found = std::ranges::find(terms_, element, &Operand::element);
    if (found == terms_.end()) found = terms_.insert(found, {type, space_, element});
    return ir::local(recurrence_.term_local(static_cast<int>(found - terms_.begin())), type);
  }
  Expr input_term(int gate) {
    return term(
        projected_.at({in_direction(at_[0], at_[1]), at_[2], at_[1] * width_ + gate * hidden_ + at_[3]}));
  }
  Expr late_bias(int gate) { return term(bias().at({at_[1], width_ + gate * hidden_ + at_[3]})); }
  Expr peephole(int gate) {
    return term(parameter(7, {3 * hidden_}, "P").at({at_[1], gate * hidden_ + at_[3]}));
  }

  void lower() {
    check_steps(graph_, space_[0]);
    project_input();
    Operand ends = {DataType::index, {space_[2]}, space_[0]};
    if (call.has_input(4)) {
      const Operand lengths = graph_.shaped(call.indices(4), ends.shape, "sequence_lens");
      graph_.expect_indices(lengths, 0, space_[0], "the length");
      ends.element = as_position(lengths.element, space_[0] + 1);
    }
    const std::vector<Operand> inputs = add_stages(ends);
    const int kept = cell_.states > 1 && call.wants(2) ? 2 : 1;
    const Operand steps = graph_.compute(ir::Routine{recurrence_, inputs},
                                         {type, inserted(space_, 1, kept), ir::result(0, type)});

    const DataType given = call.input(0).type;
    const Expr y = steps.at({in_direction(at_[0], at_[1]), 0, at_[1], at_[2], at_[3]});
    const Operand all = {given, space_,
                         call.has_input(4) ? ir::select(ir::lt(at_[0], ends.at({at_[2]})), y, 0) : y};
    call.output(call.flag("layout") ? transposed(all, {2, 0, 1, 3}) : all);
    for (int i = 0; i < kept; ++i) {
      const Operand last = tabulate(given, inputs[i].shape, [&](const Index& at) {
        // ONNX is silent on a sequence of length 0. ONNX Runtime gives zeros, not the initial state.
        return ir::guarded(ir::lt(0, ends.at({at[1]})), steps.at(joined({space_[0] - 1, i}, at)),
                           call.has_input(4) ? 0 : inputs[i].element);
      });
      call.output(1 + i, time_first(last));
    }
  }

 private:
  bool is_quantized() const { return call.has_input(8); }
  int64_t directions() const { return space_[1].bounds().max; }
  Operand time_first(const Operand& x) const { return call.flag("layout") ? transposed(x, {1, 0, 2}) : x; }

  /// The time of a step, and the step of a time.
  Expr in_direction(const Expr& t, const Expr& direction) const {
    return t + (direction_ == "reverse" ? Expr(1) : direction) * (space_[0] - 1 - 2 * t);
  }

  /// An input with that shape for each direction, or zeros.
  Operand parameter(int input, const Shape& each, std::string_view what) const {
    const Shape shape = inserted(each, 0, directions());
    if (!call.has_input(input)) return {type, shape, ir::number(type, 0)};
    const bool is_state = input == 5 || input == 6;
    return converted(
        graph_.shaped(is_state ? time_first(call.input(input, 3)) : call.input(input), shape, what), type);
  }
  /// W or R. Quantised ones are transposed, with a scale and a zero point for each direction or each column.
  Operand weights(int input, const Expr& depth, std::string_view what) const {
    if (!is_quantized()) return parameter(input, {width_, depth}, what);
    const auto for_columns = [&](int i) {
      const Operand given = converted(call.input(i), type);
      return graph_
          .broadcast_to(rank_of(given) == 1 ? reshaped(given, {given.shape[0], 1}) : given,
                        {directions(), width_}, "a scale or zero point")
          .element;
    };
    const Operand levels = transposed(parameter(input, {depth, width_}, what), {0, 2, 1});
    return graph_.store(
        with_element(levels, (levels.element - for_columns(7 + 2 * input)) * for_columns(6 + 2 * input)));
  }
  Operand bias() const { return parameter(3, {2 * width_}, "B"); }

  void project_input() {
    const Operand biases = tabulate(type, {directions(), width_}, [&](const Index& at) {
      return bias().at(at) + ir::select(ir::lt(at[1], cell_.first_late_bias * hidden_),
                                        bias().at({at[0], width_ + at[1]}), 0);
    });
    const Expr columns = directions() * width_;
    const Operand sum =
        call.has_input(3) ? graph_.store(reshaped(biases, {columns})) : reshaped(biases, {columns});
    const Operand matrix = reshaped(weights(1, x_.shape[2], "W"), {columns, x_.shape[2]});
    projected_ = matmul(graph_, x_, transposed(matrix, {1, 0}), type,
                        [&](const Expr& product, const Index& at) { return product + sum.at({at[2]}); });
  }

  std::vector<Expr> updates_of(const CellStage& stage) {
    const auto in = [&](size_t direction) {
      const size_t count = cell_.activations.size();
      return stage.update({*this, std::span(activations_).subspan(direction * count, count)});
    };
    std::vector<Expr> updates = in(0);
    const std::vector<Expr> of_second = in(directions() - 1);
    for (size_t i = 0; i < updates.size(); ++i) {
      if (updates[i] != of_second[i])
        updates[i] = ir::select(ir::eq(term(ir::cast(type, at_[1])), 0), updates[i], of_second[i]);
    }
    return updates;
  }

  /// Gives the Recurrence's operands. Past the end of its own sequence, a row's states stay as they are.
  std::vector<Operand> add_stages(const Operand& ends) {
    std::vector<Operand> inputs(cell_.variables, {type, part_of(space_, 1), ir::number(type, 0)});
    for (int i = 0; i < cell_.states; ++i)
      inputs[i] = parameter(5 + i, part_of(space_, 2), "an initial state");
    const Operand matrix = weights(2, hidden_, "R");
    int gate = 0;
    for (const CellStage& stage : cell_.stages) {
      inputs.push_back(tabulate(type, {directions(), stage.gates, hidden_, hidden_}, [&](const Index& at) {
        return matrix.at({at[0], (gate + at[1]) * hidden_ + at[2], at[3]});
      }));
      gate += stage.gates;
      std::vector<Expr> updates = updates_of(stage);
      for (int i = 0; i < cell_.states && call.has_input(4); ++i) {
        const Expr goes_on = term(ir::cast(type, ir::lt(in_direction(at_[0], at_[1]), ends.at({at_[2]}))));
        updates[i] = ir::select(ir::eq(goes_on, 0), ir::local(i, type), updates[i]);
      }
      recurrence_.stages.push_back({stage.source, std::move(updates)});
    }
    inputs.insert(inputs.end(), terms_.begin(), terms_.end());
    return inputs;
  }

  Builder& graph_;
  Cell cell_;
  std::string direction_;
  Operand x_;
  int64_t hidden_;
  Shape space_;  ///< (step, direction, batch, unit)
  Index at_;
  int64_t width_ = 0;
  std::vector<Activation> activations_;
  Operand projected_;
  ir::Recurrence recurrence_;
  std::vector<Operand> terms_;
};

Expr Gates::variable(int i) const { return ir::local(i, layer.type); }
Expr Gates::sum(int i) const { return ir::local(layer.recurrence().sum_local(i), layer.type); }
Expr Gates::input(int gate) const { return layer.input_term(gate); }

Expr Gates::activate(size_t which, const Expr& x) const {
  const Call& call = layer.call;
  return activations[which](
      call.has("clip") ? ir::clamp(x, like(x, -call.real("clip")), like(x, call.real("clip"))) : x);
}

/// A gate of the first stage that uses the first activation.
Expr plain_gate(const Gates& gates, int i) { return gates.activate(0, gates.input(i) + gates.sum(i)); }

std::vector<Expr> rnn_step(const Gates& gates) { return {plain_gate(gates, 0)}; }

Expr gru_state(const Gates& gates, const Expr& update, const Expr& recalled) {
  return (1 - update) * gates.activate(1, gates.input(2) + recalled) + update * gates.variable(0);
}

std::vector<Expr> gru_step_with_late_reset(const Gates& gates) {
  const Expr update = plain_gate(gates, 0);
  const Expr reset = plain_gate(gates, 1);
  return {gru_state(gates, update, reset * (gates.sum(2) + gates.layer.late_bias(2)))};
}

std::vector<Expr> gru_gates(const Gates& gates) {
  return {gates.variable(0), plain_gate(gates, 1) * gates.variable(0), plain_gate(gates, 0)};
}

std::vector<Expr> gru_candidate(const Gates& gates) {
  return {gru_state(gates, gates.variable(2), gates.sum(0)), gates.variable(1), gates.variable(2)};
}

std::vector<Expr> lstm_step(const Gates& gates) {
  const Call& call = gates.layer.call;
  const auto opening = [&](int i, const Expr& memory) {
    const Expr total = gates.input(i) + gates.sum(i);
    return gates.activate(0, call.has_input(7) ? total + gates.layer.peephole(i) * memory : total);
  };
  const Expr before = gates.variable(1);
  const Expr write = opening(0, before);
  const Expr keep = call.flag("input_forget") ? 1 - write : opening(2, before);
  const Expr memory = keep * before + write * gates.activate(1, gates.input(3) + gates.sum(3));
  return {opening(1, memory) * gates.activations[2](memory), memory};
}

void rnn(Call& call) { Layer(call, {1, 1, {"Tanh"}, {{0, 1, rnn_step}}}).lower(); }

void gru(Call& call) {
  const std::vector<std::string> activations = {"Sigmoid", "Tanh"};
  Layer(call, call.flag("linear_before_reset")
                  ? Cell{1, 1, activations, {{0, 3, gru_step_with_late_reset}}, 2}
                  : Cell{1, 3, activations, {{0, 2, gru_gates}, {1, 1, gru_candidate}}})
      .lower();
}

void lstm(Call& call) { Layer(call, {2, 2, {"Sigmoid", "Tanh", "Tanh"}, {{0, 4, lstm_step}}}).lower(); }

}  // namespace

Operators recurrent_operators() {
  using enum Types;
  return {
      {"RNN", 3, 6, floats, "activation_alpha activation_beta activations clip direction hidden_size layout",
       rnn},
      {"GRU", 3, 6, floats,
       "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
       gru},
      {"LSTM", 3, 8, floats,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget layout", lstm},
      {"com.microsoft.DynamicQuantizeLSTM", 12, 12, floats,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget", lstm,
       "Only the weights are quantised: its inputs and states are not rounded to bytes."},
  };
}

}  // namespace nnpass::ops
