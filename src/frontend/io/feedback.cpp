#include "frontend/io/feedback.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/sizes.h"

namespace nnpass::io {
namespace {

using ir::Expr;

bool is_fed_back(std::span<const FeedbackOption> feedback, const std::string& input) {
  return std::ranges::count(feedback, input, &FeedbackOption::input) != 0;
}

/// The leader's extent times or over a whole number, if that has this range.
std::optional<Padding> in_proportion(const Padding& leader, const ir::Interval& range) {
  const int64_t largest = leader.given.bounds().max;
  if (largest <= 0 || range.max <= 0) return std::nullopt;
  const int64_t times = range.max / largest;
  const int64_t over = std::max<int64_t>((largest + range.max / 2) / range.max, 1);
  for (const Padding& candidate : {Padding{leader.given * times, leader.padded * times},
                                   Padding{ceil_div(leader.given, over), ceil_div(leader.padded, over)}}) {
    if (candidate.given.bounds().min == range.min && candidate.given.bounds().max == range.max)
      return candidate;
  }
  return std::nullopt;
}

/// Dimension `axis` of a fed-back input, in terms of the inputs that lead. One that follows none stays as it
/// is.
Padding followed(const std::vector<Padding>& own, size_t axis,
                 const std::vector<std::vector<Padding>>& leaders) {
  const Expr& extent = own[axis].given;
  for (const std::vector<Padding>& leader : leaders) {
    const auto same = std::ranges::find(leader, extent, &Padding::given);
    if (same != leader.end() && !extent.as_int()) return *same;
  }
  const size_t from_end = own.size() - axis;
  for (const std::vector<Padding>& leader : leaders) {
    if (leader.size() < from_end) continue;
    if (const auto found = in_proportion(leader[leader.size() - from_end], extent.bounds())) return *found;
  }
  return own[axis];
}

class FeedbackAdder {
 public:
  FeedbackAdder(ir::Graph& graph, std::span<const FeedbackOption> feedback, const InputExtents& extents)
      : graph_(graph), extents_(extents), model_inputs_(graph.inputs), model_outputs_(graph.outputs) {
    // The sizes that fed-back inputs had before they followed others serve for the stored history.
    for (int id = 0; id < std::ssize(graph.sizes); ++id) {
      if (graph.sizes[id].range.min < graph.sizes[id].range.max) spare_sizes_.insert(id);
    }
    for (const auto& [name, paddings] : extents) {
      for (const Padding& padding : paddings) {
        for (const int id : ir::sizes_in({padding.given})) {
          spare_sizes_.erase(id);
          if (!is_fed_back(feedback, name)) leading_sizes_.insert(id);
        }
      }
    }
  }

  void add(const FeedbackOption& feedback) {
    const ir::ValueId seen = value_of(model_inputs_, feedback.input);
    const ir::Value value = graph_.values[seen];
    ir::Shape current;
    for (const Padding& padding : extents_.at(feedback.input)) current.push_back(padding.given);
    write_next(feedback, value, current);

    ir::Shape stored = {new_size(feedback.input + ".frames", {0, 1})};
    for (const Expr& extent : current) {
      const std::string name = fmt::format("{}.stored{}", feedback.input, stored.size() - 1);
      stored.push_back(extent.as_int() || is_own(extent) ? extent : new_size(name, extent.bounds()));
    }
    const ir::ValueId history = graph_.add_value(value.type, stored);
    std::ranges::find(graph_.inputs, feedback.input, &ir::Port::name)->value = history;

    const ir::Index at = axes(value.shape);
    const Expr element = guarded(inside(at, current), read(feedback, history, current, at));
    graph_.nodes.insert(graph_.nodes.begin(),
                        {ir::Map(), value.shape, {{seen, at, element}}, {feedback.input}});
  }

 private:
  static ir::ValueId value_of(const std::vector<ir::Port>& ports, const std::string& name) {
    return std::ranges::find(ports, name, &ir::Port::name)->value;
  }

  /// Whether only the history can tell the extent, as it does the length of a cache that grows.
  bool is_own(const Expr& extent) const {
    return !std::ranges::includes(leading_sizes_, ir::sizes_in({extent}));
  }

  Expr new_size(const std::string& name, const ir::Interval& range) {
    if (spare_sizes_.empty()) return graph_.add_size(name, range);
    const int id = spare_sizes_.extract(spare_sizes_.begin()).value();
    graph_.sizes[id] = {name, range};
    return ir::size_variable(id, range);
  }

  /// Padding is not stored.
  void write_next(const FeedbackOption& feedback, const ir::Value& input, ir::Shape current) {
    const ir::ValueId result = value_of(model_outputs_, feedback.output);
    const ir::Value output = graph_.values[result];
    const std::string mismatch =
        fmt::format("it is {} of {}, but output {} is {} of {}", to_string(input.type),
                    to_string(input.shape, graph_.size_names()), quote(feedback.output),
                    to_string(output.type), to_string(output.shape, graph_.size_names()));
    require(output.type == input.type && output.shape.size() == input.shape.size(), "{}", mismatch);
    for (size_t i = 0; i < input.shape.size(); ++i) {
      if (is_own(current[i])) {
        const auto [least, most] = current[i].bounds();
        require(output.shape[i] != current[i] &&
                    std::ranges::includes(ir::sizes_in({output.shape[i]}), ir::sizes_in({current[i]})),
                "its range of {}..{} must be a whole multiple or fraction of another input's, which it then "
                "follows, "
                "unless the output grows along it",
                least, most);
        graph_.requirements.push_back(
            {le(output.shape[i], most),
             fmt::format("input {}: it would outgrow its range of {}..{}; reset its history, or "
                         "declare a longer range",
                         quote(feedback.input), least, most)});
        current[i] = output.shape[i];
        continue;
      }
      const Expr is_equal = eq(input.shape[i], output.shape[i]);
      require(!is_equal.is(0), "{}", mismatch);
      if (!is_equal.is(1))
        graph_.requirements.push_back(
            {is_equal, fmt::format("input {}: {}", quote(feedback.input), mismatch)});
    }

    const auto copy = [&](const ir::Shape& shape) {
      const ir::ValueId made =
          graph_.add_map(output.type, shape, [&](const ir::Index& at) { return graph_.load(result, at); });
      graph_.nodes.back().names = {feedback.next_name()};
      return made;
    };
    // The history takes the result itself if it can, since the application's copy may fuse with its encoding.
    const auto own = std::ranges::find(graph_.outputs, feedback.output, &ir::Port::name);
    const bool takes_result = own != graph_.outputs.end() && own->value == result && output.shape == current;
    if (takes_result) own->value = copy(output.shape);
    graph_.outputs.push_back({feedback.next_name(), takes_result ? result : copy(current)});
  }

  /// How far the pixel was from where it is now, in pixels of the history.
  Sides<Expr> motion_at(const FeedbackOption& feedback, const ir::Shape& current, const ir::Index& at) const {
    const ir::ValueId motion = value_of(model_inputs_, feedback.motion);
    const std::vector<Padding>& shape = extents_.at(feedback.motion);
    require(shape.size() == 4 && is_float(graph_.values[motion].type) && shape[1].given.is(2) &&
                (shape[0].given.is(1) || shape[0].given == current[0]) && shape[2].given.bounds().min > 0 &&
                shape[3].given.bounds().min > 0,
            "motion {} must be floats of Nx2xHxW, and not empty", quote(feedback.motion));
    ir::Index index = {shape[0].given.is(1) ? Expr(0) : at[0], 0, rescaled(at[2], current[2], shape[2].given),
                       rescaled(at[3], current[3], shape[3].given)};
    Sides<Expr> shift;
    for (size_t side = 0; side < 2; ++side) {
      index[1] = 1 - side;
      const Expr& size = current[side + 2];
      const Expr unit = feedback.counts_in_uv ? Expr(1) : shape[side + 2].given;
      const Expr vector = as_single(graph_.load(motion, index));
      // One NaN would otherwise stay in the history, and spread.
      const Expr safe = select(eq(vector, vector), vector, single(0));
      shift.at(side) = size == unit ? safe : safe * (as_single(size) / as_single(unit));
    }
    return shift;
  }

  Expr read(const FeedbackOption& feedback, ir::ValueId history, const ir::Shape& current,
            const ir::Index& at) const {
    const DataType type = graph_.values[history].type;
    const ir::Shape& stored = graph_.values[history].shape;
    const bool is_picture = current.size() == 4 && is_float(type);
    require(is_picture || feedback.motion.empty(), "motion= needs a history of NxCxHxW floats");
    const bool is_sampled =
        is_picture && (!feedback.motion.empty() || stored[3] != current[2] || stored[4] != current[3]);

    // A change of any size that cannot be made up for is a reset.
    Expr is_valid = lt(0, stored[0]);
    for (size_t i = 0; i < current.size(); ++i)
      is_valid = is_valid & (is_sampled && i >= 2 ? lt(0, stored[i + 1]) : eq(stored[i + 1], current[i]));
    const Expr reset = ir::number(compute_type(type), feedback.reset);
    if (!is_sampled) {
      ir::Index index = at;
      index.insert(index.begin(), 0);
      return guarded(is_valid, graph_.load(history, index), reset);
    }

    const Sides<Expr> shift = feedback.motion.empty() ? Sides<Expr>() : motion_at(feedback, current, at);
    Sides<Taps> taps;
    for (size_t side = 0; side < 2; ++side) {
      const Expr& now = current[side + 2];
      const Expr& then = stored[side + 3];
      Expr place = as_single(at[side + 2]);
      if (!feedback.motion.empty()) place = place + shift.at(side);
      place = select(eq(then, now), place,
                     (place + single(0.5)) * (as_single(then) / as_single(now)) - single(0.5));
      const bool fades = !feedback.motion.empty() && !feedback.repeats_edge;
      Taps& pair = taps.at(side) = fades ? fading_taps(place, then) : clamped_taps(place, then);
      // What has not moved is read once, and exactly.
      pair[1].exists = pair[1].exists & lt(single(0), pair[1].weight);
    }
    const Expr sample = mix({taps[0], taps[1]}, [&](const ir::Index& pixel) {
      return graph_.load(history, {0, at[0], at[1], pixel[0], pixel[1]});
    });
    return guarded(is_valid, cast(compute_type(type), sample), reset);
  }

  ir::Graph& graph_;
  const InputExtents& extents_;
  const std::vector<ir::Port> model_inputs_;
  const std::vector<ir::Port> model_outputs_;
  std::set<int> spare_sizes_;
  std::set<int> leading_sizes_;
};

}  // namespace

void add_motion_inputs(ops::Model& model, ops::InputShapes& shapes,
                       std::span<const FeedbackOption> feedback) {
  const auto is_input = [&](const std::string& name) {
    return std::ranges::count(model.inputs, name, &ops::Input::name) != 0;
  };
  const auto is_output = [&](const std::string& name) {
    return std::ranges::count(model.outputs, name) != 0;
  };
  for (const FeedbackOption& each : feedback) {
    require(is_input(each.input), "feedback: the model has no input {}", quote(each.input));
    require(is_output(each.output), "feedback: the model has no output {}", quote(each.output));
    require(!is_input(each.next_name()) && !is_output(each.next_name()), "feedback: the name {} is taken",
            quote(each.next_name()));
  }
  for (const FeedbackOption& each : feedback) {
    require(!is_fed_back(feedback, each.motion), "feedback: motion {} is fed back itself",
            quote(each.motion));
    if (each.motion.empty() || is_input(each.motion)) continue;
    const auto writes_it = [&](const ops::Operation& operation) {
      return std::ranges::count(operation.outputs, each.motion) != 0;
    };
    require(!model.constants.contains(each.motion) && std::ranges::none_of(model.operations, writes_it),
            "feedback: the name {} is taken inside the model; call the motion vectors something else",
            quote(each.motion));
    // Unless they are given a shape, they have the history's.
    std::vector<ops::Dimension> shape(4);
    if (!shapes.contains(each.motion)) {
      shape = std::ranges::find(model.inputs, each.input, &ops::Input::name)->shape.value_or(shape);
      const auto declared = shapes.find(each.input);
      require(shape.size() == 4 && (declared == shapes.end() || declared->second.size() == 4),
              "feedback: motion= needs a history of NxCxHxW floats");
      if (declared != shapes.end()) (shapes[each.motion] = declared->second)[1] = {2, 2};
    }
    shape[1] = {2};
    model.inputs.push_back({each.motion, DataType::f32, shape});
  }
}

void keep_cache_sizes(ops::Model& model, std::span<const FeedbackOption> feedback) {
  for (ops::Operation& operation : model.operations) {
    if (operation.type == "GroupQueryAttention" && operation.domain == "com.microsoft" &&
        operation.inputs.size() > 3 && is_fed_back(feedback, operation.inputs[3]))
      operation.attributes.emplace("past_present_share_buffer", int64_t{1});
  }
}

void follow_other_inputs(const ops::Model& model, std::span<const FeedbackOption> feedback,
                         InputExtents& extents) {
  std::vector<std::vector<Padding>> leaders;
  for (const ops::Input& input : model.inputs) {
    if (!is_fed_back(feedback, input.name)) leaders.push_back(extents.at(input.name));
  }
  for (const ops::Input& input : model.inputs) {
    if (!is_fed_back(feedback, input.name)) continue;
    std::vector<Padding>& own = extents.at(input.name);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (!input.shape || !(*input.shape)[axis].size) own[axis] = followed(own, axis, leaders);
    }
  }
}

void add_feedback(ir::Graph& graph, std::span<const FeedbackOption> feedback, const InputExtents& extents) {
  FeedbackAdder adder(graph, feedback, extents);
  for (const FeedbackOption& each : feedback)
    with_context("input " + quote(each.input), [&] { adder.add(each); });
}

}  // namespace nnpass::io
