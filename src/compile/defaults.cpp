#include "compile/defaults.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "frontend/ops/limits.h"

namespace nnpass::compile {
namespace {

/// A free size is 1, but for the last, which takes all the elements that are given.
ops::Tensor tensor_of(const ops::Input& input, const std::vector<double>& elements) {
  ops::Tensor tensor = {input.type};
  int64_t count = 1;
  std::optional<size_t> last_free;
  for (const ops::Dimension& dimension :
       input.shape.value_or(std::vector<ops::Dimension>(elements.size() > 1))) {
    if (!dimension.size) last_free = tensor.sizes.size();
    count = saturating_mul(count, tensor.sizes.emplace_back(dimension.size.value_or(1)));
  }
  if (last_free && count > 0 && std::ssize(elements) > count)
    count *= tensor.sizes[*last_free] = std::ssize(elements) / count;
  require(elements.size() == 1 || std::ssize(elements) == count, "it has {} elements, but {} are given",
          count, elements.size());
  require(count <= ops::kMaxFoldedElements, "it is above the limit of {} elements", ops::kMaxFoldedElements);
  std::vector<ir::Scalar> typed;
  for (const double element : elements) {
    const ir::Expr number = ir::number(input.type, element);
    require(is_float(input.type) || ir::cast(DataType::f64, number).as_real() == element,
            "{} is not of its type, {}", element, to_string(input.type));
    typed.push_back(number.scalar());
  }
  tensor.content = Bytes::allocate(count * byte_size(input.type));
  for (int64_t i = 0; i < count; ++i)
    ir::write_element(input.type, tensor.content.data(), i, typed[i % typed.size()]);
  return tensor;
}

void fix_to_constant(ops::Model& model, const std::string& name, const std::vector<double>& elements) {
  for (std::vector<ops::Input>* inputs : {&model.inputs, &model.defaults}) {
    const auto input = std::ranges::find(*inputs, name, &ops::Input::name);
    if (input == inputs->end()) continue;
    with_context("input " + quote(name), [&] { model.constants[name] = tensor_of(*input, elements); });
    inputs->erase(input);
    return;
  }
  fail(Fault::invalid, "the model has no input {}", quote(name));
}

void add_shape_output(ops::Model& model, const std::string& output) {
  require(std::ranges::count(model.outputs, output) != 0, "padded: the model has no output {}",
          quote(output));
  const ops::Operation shape = {.type = "Shape", .inputs = {output}, .outputs = {output + ".shape"}};
  const auto is_it = [&](const ops::Operation& other) {
    return other.type == shape.type && other.inputs == shape.inputs && other.outputs == shape.outputs;
  };
  if (std::ranges::none_of(model.operations, is_it)) model.operations.push_back(shape);
  if (std::ranges::count(model.outputs, shape.outputs[0]) == 0) model.outputs.push_back(shape.outputs[0]);
}

}  // namespace

std::optional<ops::Model> with_defaults_as_inputs(const ops::Model& model, const Options& options) {
  for (const std::string& name : options.inputs) {
    require(std::ranges::count(model.defaults, name, &ops::Input::name) != 0 ||
                std::ranges::count(model.inputs, name, &ops::Input::name) != 0,
            "the model has no input {}", quote(name));
  }
  const auto is_named = [&](const ops::Input& input) {
    const std::string& name = input.name;
    return options.inputs.contains(name) || options.shapes.contains(name) ||
           options.plan.by_value.contains(name) || options.plan.fed_by.contains(name) ||
           std::ranges::count(options.textures, name, &io::TextureOption::port) != 0;
  };
  if (std::ranges::none_of(model.defaults, is_named) && options.constants.empty() && options.padded.empty())
    return std::nullopt;
  ops::Model opened = model;
  for (const ops::Input& input : model.defaults) {
    if (!is_named(input)) continue;
    opened.inputs.push_back(input);
    opened.constants.erase(input.name);
  }
  std::erase_if(opened.defaults, is_named);
  for (const auto& [name, elements] : options.constants) fix_to_constant(opened, name, elements);
  for (const std::string& output : options.padded) add_shape_output(opened, output);
  return opened;
}

}  // namespace nnpass::compile
