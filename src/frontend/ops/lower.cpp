#include "frontend/ops/lower.h"

#include <algorithm>
#include <set>

#include "frontend/ops/extension.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/scope.h"

namespace nnpass::ops {
namespace {

std::string shape_text(const std::vector<Dimension>& shape) {
  std::string text;
  for (const Dimension& dimension : shape) {
    text += text.empty() ? "" : "x";
    text += dimension.size ? std::to_string(*dimension.size) : "?";
  }
  return shape.empty() ? "a scalar" : text;
}

std::string shape_text(const std::vector<ir::Interval>& ranges) {
  std::string text;
  for (const ir::Interval& range : ranges) {
    text += fmt::format("{}{}", text.empty() ? "" : "x", range.min);
    if (range.max != range.min) text += fmt::format("..{}", range.max);
  }
  return ranges.empty() ? "a scalar" : text;
}

void check_ranges(const Input& input, const std::vector<ir::Interval>& ranges) {
  for (const ir::Interval& range : ranges) {
    require(0 <= range.min && range.min <= range.max, "{} is not a shape", shape_text(ranges));
  }
  if (!input.shape) return;
  const std::vector<Dimension>& shape = *input.shape;
  const auto fits = [](const Dimension& dimension, const ir::Interval& range) {
    return !dimension.size || range.within(*dimension.size, *dimension.size);
  };
  require(std::ranges::equal(shape, ranges, fits), "the model takes {}, not {}", shape_text(shape),
          shape_text(ranges));
}

/// Gives the inputs their shapes. Free dimensions with one name share a size, unless the caller gave them
/// different ranges: exporters reuse names more freely than they should.
class InputSizes {
 public:
  InputSizes(Builder& builder, const GivenSizes& given) : builder_(builder), given_(given) {
    for (const ir::NamedSize& size : given.sizes) builder.add_size(size.name, size.range);
  }

  Shape from_ranges(const Input& input, const std::vector<ir::Interval>& ranges) {
    check_ranges(input, ranges);
    Shape shape;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const std::string name = input.shape ? (*input.shape)[i].name : "";
      const auto shared = by_name_.find(name);
      const bool is_taken = shared != by_name_.end();
      if (const Expr given = given_extent(input, i); given.defined()) {
        shape.push_back(given);
      } else if (is_taken && shared->second.bounds().min == ranges[i].min &&
                 shared->second.bounds().max == ranges[i].max) {
        shape.push_back(shared->second);
      } else if (ranges[i].min == ranges[i].max) {
        shape.emplace_back(ranges[i].min);
      } else {
        shape.push_back(builder_.add_size(
            name.empty() || is_taken ? fmt::format("{}[{}]", input.name, i) : name, ranges[i]));
      }
      if (!name.empty()) by_name_.emplace(name, shape.back());
    }
    return shape;
  }

  Shape from_model(const Input& input) const {
    constexpr std::string_view kAdvice = "declare them in order to compile it ahead or record it";
    if (!input.shape) builder_.await_inputs(fmt::format("the model leaves its sizes free; {}", kAdvice));
    Shape shape;
    for (const Dimension& dimension : *input.shape) {
      if (const Expr given = given_extent(input, shape.size()); given.defined()) {
        shape.push_back(given);
        continue;
      }
      if (!dimension.size && !by_name_.contains(dimension.name))
        builder_.await_inputs(
            fmt::format("its shape {} has free sizes; {}", shape_text(*input.shape), kAdvice));
      shape.push_back(dimension.size ? Expr(*dimension.size) : by_name_.at(dimension.name));
    }
    return shape;
  }

 private:
  Expr given_extent(const Input& input, size_t axis) const {
    const auto found = given_.extents.find(input.name);
    return found != given_.extents.end() && axis < found->second.size() ? found->second[axis] : Expr();
  }

  Builder& builder_;
  const GivenSizes& given_;
  std::map<std::string, Expr> by_name_;
};

std::vector<Binding> add_inputs(Builder& builder, const Model& model, const InputShapes& declared,
                                const GivenSizes& given, const ShapeChange& change = {}) {
  InputSizes sizes(builder, given);
  std::map<std::string, Shape> shapes;
  for (const Input& input : model.inputs) {
    if (!declared.contains(input.name)) continue;
    with_context("input " + quote(input.name),
                 [&] { shapes[input.name] = sizes.from_ranges(input, declared.at(input.name)); });
  }
  for (const auto& [name, ranges] : declared)
    require(shapes.contains(name), "the model has no input {}", quote(name));

  for (const Input& input : model.inputs) {
    with_context("input " + quote(input.name), [&] {
      if (!shapes.contains(input.name)) shapes.emplace(input.name, sizes.from_model(input));
      const size_t rank = shapes.at(input.name).size();
      require(rank <= kMaxRank, "its rank {} is above the limit of {}", rank, kMaxRank);
    });
  }
  if (change) change(shapes);

  std::vector<Binding> inputs;
  for (const Input& input : model.inputs) {
    with_context("input " + quote(input.name), [&] {
      inputs.push_back({builder.add_input(input.name, input.type, shapes.at(input.name)), input.four_bit});
      inputs.back().small_float = input.small_float;
    });
  }
  return inputs;
}

/// What nnpass itself has to support.
Model without_extension(Model model, const Extension& extension) {
  std::erase_if(model.operations, [&](const Operation& operation) { return extension.defines(operation); });
  for (Operation& operation : model.operations) {
    for (auto& [name, attribute] : operation.attributes) {
      if (auto* body = std::get_if<Subgraph>(&attribute))
        *body = std::make_shared<Model>(without_extension(**body, extension));
    }
  }
  return model;
}

}  // namespace

ir::Graph lower(const Model& model, const InputShapes& shapes, const ShapeChange& change,
                const Extension* extension, const GivenSizes& given, const std::set<std::string>& padded) {
  if (extension == nullptr) {
    check_support(model);
  } else {
    check_support(without_extension(model, *extension));
  }
  require(!model.outputs.empty(), "the model has no outputs");
  const auto lower_with = [&](Builder& builder) {
    std::vector<Binding> outputs;
    try {
      outputs = Scope(builder, model.opsets, extension)
                    .lower(model, add_inputs(builder, model, shapes, given, change));
    } catch (const Error& error) {
      if (!builder.awaits_inputs() || builder.has_counts()) throw;
      NeedsInputs needs(error);
      needs.sizes = builder.awaited_sizes();
      needs.so_far = std::make_shared<ir::Graph>(builder.finish());
      throw needs;
    }
    std::set<std::string> named;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = model.outputs[i];
      if (!named.insert(name).second) continue;
      // Only a Map is sure to fill the padding with zeros.
      const Operand& x = outputs[i].as_tensor();
      builder.add_output(name, padded.contains(name) ? builder.compute(ir::Map(), x) : x);
    }
    return builder.finish(padded);
  };

  Builder counting;
  counting.allow_counts();
  std::string obstacle;
  try {
    return lower_with(counting);
  } catch (const Error& error) {
    const bool is_about_model = error.fault() == Fault::unsupported || error.fault() == Fault::invalid;
    if (!padded.empty() && error.fault() == Fault::unsupported && counting.has_counts())
      fail(Fault::unsupported, "output {} cannot be padded: {}", quote(*padded.begin()), error.what());
    if (!counting.has_counts() || !is_about_model || !padded.empty()) throw;
    obstacle = error.what();
  }
  // This stops at the first count, and tells the caller that the model runs in stages.
  Builder plain;
  try {
    return lower_with(plain);
  } catch (const NeedsInputs& needs) {
    if (!needs.sizes.empty() || counting.awaits_inputs()) throw;
    NeedsInputs explained(
        {needs.fault(), fmt::format("{}. It cannot stay on the device: {}", needs.what(), obstacle)});
    explained.so_far = needs.so_far;
    throw explained;
  }
}

InputShapes ranges_of(const GivenSizes& given) {
  InputShapes shapes;
  for (const auto& [name, extents] : given.extents)
    std::ranges::transform(extents, std::back_inserter(shapes[name]), &Expr::bounds);
  return shapes;
}

Residents run_in_stages(const Model& model, const GivenSizes& sizes, const Residents& inputs,
                        Executor& executor) {
  Builder builder(executor);
  const std::vector<Binding> bound = add_inputs(builder, model, ranges_of(sizes), sizes);
  for (size_t i = 0; i < bound.size(); ++i) builder.supply(bound[i].tensor, inputs[i]);
  const std::vector<Binding> outputs = Scope(builder, model.opsets).lower(model, bound);
  for (size_t i = 0; i < outputs.size(); ++i) builder.add_output(model.outputs[i], outputs[i].as_tensor());
  return builder.results();
}

}  // namespace nnpass::ops
