#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "frontend/ops/model.h"
#include "ir/graph.h"

namespace nnpass::ops {

class Extension;

/// For an input, by name, the range of each dimension. One with equal ends is baked in.
using InputShapes = std::map<std::string, std::vector<ir::Interval>>;

/// Named sizes that the caller has made, which the graph's own come after.
struct GivenSizes {
  std::vector<ir::NamedSize> sizes;
  /// By input. Each extent that is defined takes the place of the range that the input has otherwise.
  std::map<std::string, ir::Shape> extents;
};

/// Every extent must be defined.
InputShapes ranges_of(const GivenSizes& given);

/// Changes the shapes that the model sees its inputs in, by name.
using ShapeChange = std::function<void(std::map<std::string, ir::Shape>&)>;

/// Checks each operation and rewrites it in primitives. Every input with a free dimension needs an entry
/// in `shapes` or `given`. Each further named size is, by itself, a dimension of some input, before `change`.
/// For the outputs that are `padded`, see counts.h.
ir::Graph lower(const Model& model, const InputShapes& shapes = {}, const ShapeChange& change = {},
                const Extension* extension = nullptr, const GivenSizes& given = {},
                const std::set<std::string>& padded = {});

/// Refuses an unknown operator or attribute, or a wrong number of inputs. `lower` does this too.
void check_operation(const Operation& operation);

/// Refuses a model with unknown operators, naming them all after whatever else it `lacks`.
void check_support(const Model& model, std::vector<std::string> lacks = {});

}  // namespace nnpass::ops
