#include "compile/edges.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/integers.h"
#include "compile/declared_sizes.h"
#include "frontend/io/feedback.h"
#include "frontend/io/textures.h"
#include "frontend/ops/stages.h"

namespace nnpass::compile {
namespace {

int64_t pad_of(const Options& options, const std::string& input) {
  int64_t pad = 1;
  for (const io::TextureOption& texture : options.textures)
    pad = std::max(pad, texture.port == input ? texture.pad : 1);
  return pad;
}

/// A model that was exported at the padded size takes that size.
ops::InputShapes as_exported(const ops::Model& model, ops::InputShapes shapes, const Options& options) {
  for (const ops::Input& input : model.inputs) {
    const auto declared = shapes.find(input.name);
    if (declared == shapes.end() || declared->second.size() != 4 || !input.shape || input.shape->size() != 4)
      continue;
    for (size_t i = 2; i < 4; ++i) {
      ir::Interval& range = declared->second[i];
      const int64_t fixed = (*input.shape)[i].size.value_or(0);
      if (range.min == range.max && range.max < fixed &&
          round_up(range.max, pad_of(options, input.name)) == fixed)
        range = {fixed, fixed};
    }
  }
  return shapes;
}

io::InputExtents padded_extents(const std::map<std::string, ir::Shape>& shapes,
                                const ops::InputShapes& declared, const Options& options) {
  io::InputExtents extents;
  for (const auto& [name, shape] : shapes) {
    std::vector<io::Padding>& paddings = extents[name];
    const auto ranges = declared.find(name);
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t pad = i == 2 || i == 3 ? pad_of(options, name) : 1;
      const bool is_declared =
          ranges != declared.end() && shape[i].as_int() && ranges->second[i].min == ranges->second[i].max;
      paddings.push_back(
          {is_declared ? ir::Expr(ranges->second[i].max) : shape[i], ceil_div(shape[i], pad) * pad});
    }
  }
  return extents;
}

/// Whether an input that is neither fed back nor declared has a size of that name.
bool is_free_elsewhere(const ops::Model& model, const ops::InputShapes& declared, const Options& options,
                       const std::string& name) {
  return !name.empty() && std::ranges::any_of(model.inputs, [&](const ops::Input& input) {
    return input.shape && std::ranges::count(*input.shape, name, &ops::Dimension::name) != 0 &&
           std::ranges::count(options.feedback, input.name, &io::FeedbackOption::input) == 0 &&
           !declared.contains(input.name);
  });
}

/// Recurrent networks take a state of ones in their first frame, and broadcast it. So lowering for those
/// shows what the outputs make of each state that has free sizes and no declared shape. False if that fails.
bool find_state_shapes(const ops::Model& model, const Options& options,
                       const std::function<ir::Graph()>& lowered, ops::InputShapes& declared,
                       std::map<std::string, ir::Shape>& found) {
  std::vector<const io::FeedbackOption*> open;
  for (const io::FeedbackOption& feedback : options.feedback) {
    const auto& shape = std::ranges::find(model.inputs, feedback.input, &ops::Input::name)->shape;
    const auto is_fixed = [](const ops::Dimension& dimension) { return dimension.size.has_value(); };
    if (declared.contains(feedback.input) || !shape || std::ranges::all_of(*shape, is_fixed)) continue;
    for (const ops::Dimension& dimension : *shape) {
      // A 1 would become that input's size too.
      if (!dimension.size && is_free_elsewhere(model, declared, options, dimension.name)) return false;
      declared[feedback.input].push_back({dimension.size.value_or(1), dimension.size.value_or(1)});
    }
    open.push_back(&feedback);
  }
  if (open.empty()) return false;
  try {
    const ir::Graph graph = lowered();
    for (const io::FeedbackOption* feedback : open) {
      const ir::Port& output = *std::ranges::find(graph.outputs, feedback->output, &ir::Port::name);
      if (graph.values[output.value].shape.size() != declared.at(feedback->input).size()) return false;
      found[feedback->input] = graph.values[output.value].shape;
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::invalid && error.fault() != Fault::unsupported) throw;
    return false;
  }
  return true;
}

/// An output that is fed back is the history's alone, unless the application shows that it wants it too.
void drop_fed_outputs(ir::Graph& graph, const ops::Model& model, const Options& options) {
  std::erase_if(graph.outputs, [&](const ir::Port& output) {
    bool is_fed = false;
    bool is_wanted = model.outputs.size() == 1 ||
                     std::ranges::count(options.textures, output.name, &io::TextureOption::port) != 0;
    for (const io::FeedbackOption& feedback : options.feedback) {
      is_fed = is_fed || feedback.output == output.name;
      is_wanted = is_wanted || (feedback.output == output.name && feedback.keeps_output);
    }
    return is_fed && !is_wanted;
  });
}

}  // namespace

ir::Graph lower_with_edges(const ops::Model& model, ops::InputShapes shapes, const Options& options,
                           const ops::Extension* extension) {
  const ops::GivenSizes given = options.rung ? *options.rung : declared_sizes_of(model, options);
  if (options.textures.empty() && options.feedback.empty())
    return ops::lower(model, shapes, {}, extension, given, options.padded);
  ops::Model with_motion = model;
  io::add_motion_inputs(with_motion, shapes, options.feedback);
  io::keep_cache_sizes(with_motion, options.feedback);
  io::check_texture_names(with_motion, options.textures);
  for (const io::FeedbackOption& feedback : options.feedback) {
    for (const io::TextureOption& texture : options.textures) {
      require(texture.port != feedback.input, "input {} is fed back, and so cannot be a texture",
              quote(feedback.input));
      require(texture.name != feedback.next_name(), "feedback: the name {} is taken", quote(texture.name));
    }
  }

  io::InputExtents extents;
  std::map<std::string, ir::Shape> from_outputs;
  const auto pad_and_follow = [&](std::map<std::string, ir::Shape>& seen) {
    extents = padded_extents(seen, shapes, options);
    io::follow_other_inputs(model, options.feedback, extents);
    for (const auto& [name, shape] : from_outputs)
      std::ranges::transform(shape, extents.at(name).begin(), [](const ir::Expr& e) {
        return io::Padding{e, e};
      });
    for (auto& [name, shape] : seen)
      std::ranges::transform(extents.at(name), shape.begin(), &io::Padding::padded);
  };
  const auto lowered = [&] {
    return ops::lower(with_motion, as_exported(with_motion, shapes, options), pad_and_follow, extension,
                      given, options.padded);
  };
  ir::Graph graph;
  try {
    graph = lowered();
  } catch (const ops::NeedsInputs&) {
    if (!find_state_shapes(model, options, lowered, shapes, from_outputs)) throw;
    graph = lowered();
  }
  io::add_feedback(graph, options.feedback, extents);
  drop_fed_outputs(graph, model, options);
  io::add_textures(graph, options.textures, extents);
  return graph;
}

}  // namespace nnpass::compile
