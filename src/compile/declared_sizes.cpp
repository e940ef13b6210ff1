#include "compile/declared_sizes.h"

#include <algorithm>

#include "base/error.h"

namespace nnpass::compile {
namespace {

/// Each is a compile, and a set of kernels to keep.
constexpr size_t kMostParts = 16;

ir::Expr extent_of(const std::string& name, const DeclaredSize& size, std::vector<ir::NamedSize>& variables) {
  const ir::Interval whole = {size.parts.front().min, size.parts.back().max};
  if (whole.min == whole.max) return whole.min;
  // A part of one size keeps the variable, so that all parts number theirs alike.
  const ir::Interval range = size.part ? size.parts.at(*size.part) : whole;
  const ir::Interval steps = {range.min / size.step, range.max / size.step};
  variables.push_back({size.step == 1 ? name : fmt::format("{}/{}", name, size.step), steps});
  if (range.min == range.max) return range.min;
  return ir::size_variable(static_cast<int>(variables.size()) - 1, steps) * size.step;
}

}  // namespace

std::string name_of_size(const ops::Input& input, size_t axis, const Options& options) {
  const std::string by_axis = fmt::format("{}[{}]", input.name, axis);
  const bool has_name = input.shape && axis < input.shape->size() && !(*input.shape)[axis].name.empty();
  return has_name && !options.sizes.contains(by_axis) ? (*input.shape)[axis].name : by_axis;
}

ops::GivenSizes declared_sizes_of(const ops::Model& model, const Options& options) {
  ops::GivenSizes given;
  if (options.sizes.empty()) return given;
  std::map<std::string, ir::Expr> extents;
  std::set<std::string> names;
  for (const ops::Input& input : model.inputs) {
    if (!input.shape) continue;
    ir::Shape& shape = given.extents[input.name] = ir::Shape(input.shape->size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if ((*input.shape)[axis].size) continue;
      const std::string& name = *names.insert(name_of_size(input, axis, options)).first;
      const auto declared = options.sizes.find(name);
      if (declared == options.sizes.end()) continue;
      if (!extents.contains(name)) extents[name] = extent_of(name, declared->second, given.sizes);
      shape[axis] = extents[name];
    }
  }
  for (const auto& [name, size] : options.sizes) {
    require(extents.contains(name), "the model has no free size {}; it has {}", quote(name),
            names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
  }
  return given;
}

std::vector<Options> options_of_parts(const Options& options) {
  std::vector<Options> all;
  for (const auto& [name, size] : options.sizes) {
    if (size.parts.size() == 1) continue;
    if (all.empty()) all.push_back(options);
    require(all.size() * size.parts.size() <= kMostParts,
            "the sizes' parts make more plans than the limit of {}", kMostParts);
    for (const Options& so_far : std::exchange(all, {})) {
      for (size_t part = 0; part < size.parts.size(); ++part)
        all.emplace_back(so_far).sizes[name].part = part;
    }
  }
  return all;
}

}  // namespace nnpass::compile
