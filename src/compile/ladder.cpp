#include "compile/ladder.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_set>

#include "base/error.h"
#include "base/integers.h"
#include "compile/declared_sizes.h"
#include "ir/shape.h"
#include "ir/sizes.h"
#include "target/apis.h"

namespace nnpass::compile {
namespace {

/// The CPU's kernels hardly depend on a size this small, and its untouched memory is free.
constexpr int64_t kTopOfShortRung = 16;
constexpr int64_t kLargestStep = 256;
/// Of float16, in a GPU's widest load.
constexpr int64_t kVectorStep = 8;

bool is_in(const ir::Interval& range, int64_t size) { return range.min <= size && size <= range.max; }

/// Puts `formula` in place of that size.
ir::Expr with_size(const ir::Expr& expr, int id, const ir::Expr& formula) {
  ir::Shape values(id + 1);
  values[id] = formula;
  return substitute(expr, ir::Variable::size, values);
}

void learn_equality(SizeFacts& facts, ir::Expr a, ir::Expr b) {
  for (const auto& [id, formula] : facts.formulas) {
    a = with_size(a, id, formula);
    b = with_size(b, id, formula);
  }
  const auto number_of = [](const ir::Expr& side) {
    return side.is_variable(ir::Variable::size) ? side.id() : -1;
  };
  if (a.as_int() || number_of(b) > number_of(a)) std::swap(a, b);
  if (b.as_int().value_or(0) > 0 && ir::sizes_in({a}).size() == 1) facts.exact.merge(ir::sizes_in({a}));
  if (number_of(a) < 0 || b.as_int() || ir::sizes_in({b}).contains(a.id())) return;
  for (auto& [id, formula] : facts.formulas) formula = with_size(formula, a.id(), b);
  facts.formulas[a.id()] = b;
}

void learn_divisors(SizeFacts& facts, const ir::Expr& expr) {
  if (!expr.uses(ir::Variable::size)) return;
  visit(expr, [&](const ir::Expr& part) {
    if (part.op() != ir::Op::div && part.op() != ir::Op::mod) return;
    const int64_t divisor = part.arg(1).as_int().value_or(0);
    const std::set<int> divided = ir::sizes_in({part.arg(0)});
    if (divisor < 2 || divisor > kLargestStep || divided.size() != 1) return;
    int64_t& so_far = facts.divisors.emplace(*divided.begin(), 1).first->second;
    if (std::lcm(so_far, divisor) <= kLargestStep) so_far = std::lcm(so_far, divisor);
  });
}

}  // namespace

ir::Interval rung_of(int64_t size, const Target& target) {
  if (size < 2 || size > INT32_MAX) return {size, size};
  if (traits_of(target.api).is_host && size <= kTopOfShortRung) return {2, kTopOfShortRung};
  const auto top = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
  return {top / 2 + 1, top};
}

SizeFacts::SizeFacts(const ir::Graph& graph) {
  for (const ir::Requirement& requirement : graph.requirements) {
    const ir::Expr& condition = requirement.condition;
    if (condition.op() != ir::Op::eq || condition.arg(0).type() != DataType::index) continue;
    learn_equality(*this, condition.arg(0), condition.arg(1));
    learn_divisors(*this, condition);
  }
  for (const ir::Node& node : graph.nodes) {
    if (node.as<ir::Conv>() != nullptr && node.domain.size() >= 4)
      of_pictures.merge(ir::sizes_in({node.domain.begin() + 2, node.domain.end()}));
  }
  std::unordered_set<ir::Expr> seen;
  for (const ir::Value& value : graph.values) {
    for (const ir::Expr& extent : value.shape) {
      if (!extent.uses(ir::Variable::size) || !seen.insert(extent).second) continue;
      if (std::ranges::includes(of_pictures, ir::sizes_in({extent}))) learn_divisors(*this, extent);
    }
  }
}

Rungs::Rungs(const ops::Model& model, const Options& options, const Target& target, const Shapes& shapes)
    : model_(model), target_(target), shapes_(shapes), numbers_(shapes.size()) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    const ops::Input& input = model.inputs[i];
    const auto declared = options.shapes.find(input.name);
    const bool is_declared = declared != options.shapes.end();
    const auto refuse = [&] {
      fail(Fault::invalid, "input {}: it is {}, which is outside its declared shape", quote(input.name),
           to_string(ir::to_shape(shapes[i])));
    };
    if (is_declared && declared->second.size() != shapes[i].size()) refuse();
    for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const bool is_fixed =
          input.shape && (input.shape->size() != shapes[i].size() || (*input.shape)[axis].size);
      std::string name = is_fixed ? "" : name_of_size(input, axis, options);
      const ir::Interval limits =
          is_declared && !options.sizes.contains(name) ? declared->second[axis] : ir::Interval();
      if (!is_in(limits, shapes[i][axis])) refuse();
      numbers_[i].push_back(is_fixed ? -1 : size_for(std::move(name), shapes[i][axis], options, limits));
    }
  }
  for (int id = 0; id < std::ssize(sizes_); ++id) set_step(id, sizes_[id].step);
}

int Rungs::size_for(std::string name, int64_t value, const Options& options, const ir::Interval& limits) {
  // Exporters give one name to sizes that differ.
  auto size =
      std::ranges::find_if(sizes_, [&](const Size& old) { return old.value == value && old.name == name; });
  if (size == sizes_.end()) size = sizes_.insert(size, {std::move(name), value, rung_of(value, target_)});
  const auto keep_to = [&](const ir::Interval& range) {
    size->range = {std::max(size->range.min, range.min), std::min(size->range.max, range.max)};
  };
  keep_to(limits);
  if (const auto declared = options.sizes.find(size->name); declared != options.sizes.end()) {
    const auto& [parts, step, chosen] = declared->second;
    const auto part =
        std::ranges::find_if(parts, [&](const ir::Interval& range) { return is_in(range, value); });
    require(part != parts.end() && value % step == 0,
            "the size {} is {}, which is not among those declared for it", quote(size->name), value);
    keep_to(*part);
    size->step = step;
  }
  return static_cast<int>(size - sizes_.begin());
}

void Rungs::set_step(int id, int64_t step) {
  Size& size = sizes_[id];
  const ir::Interval steps = {ceil_div(size.range.min, step), size.range.max / step};
  size.step = step;
  size.extent = steps.min == steps.max ? ir::Expr(size.value) : ir::size_variable(id, steps) * step;
}

void Rungs::make_exact(const std::set<int>& sizes) {
  for (const int id : sizes) {
    sizes_.at(id).range = {sizes_[id].value, sizes_[id].value};
    sizes_[id].extent = sizes_[id].value;
  }
}

void Rungs::make_all_exact() {
  for (int id = 0; id < std::ssize(sizes_); ++id) make_exact({id});
}

void Rungs::refine(const SizeFacts& facts) {
  make_exact(facts.exact);
  ir::Shape variables;
  for (int id = 0; id < std::ssize(sizes_); ++id) {
    const Size& size = sizes_[id];
    const int64_t old_step = size.step;
    const auto found = facts.divisors.find(id);
    const int64_t divisor = found != facts.divisors.end() ? found->second : 1;
    const bool is_in_vectors = facts.of_pictures.contains(id) && !traits_of(target_.api).is_host;
    const int64_t vector = is_in_vectors ? kVectorStep : 1;
    // Each step that a size may get is one more compile, so there are few to choose from.
    for (const int64_t step :
         {std::lcm(divisor, vector), divisor, std::max(std::gcd(divisor, kVectorStep), vector)}) {
      if (size.value % (step * old_step) != 0) continue;
      set_step(id, step * old_step);
      break;
    }
    variables.push_back(size.extent / old_step);
  }
  const std::vector<int64_t> named = values();
  for (const auto& [id, formula] : facts.formulas) {
    const ir::Expr extent = substitute(formula, ir::Variable::size, variables);
    // If the inputs break the rule, the plan's requirements say so.
    if (evaluate(extent, named) == sizes_[id].value && extent.bounds().min >= 0) sizes_[id].extent = extent;
  }
}

bool Rungs::is_exact() const {
  return std::ranges::all_of(sizes_, [](const Size& size) { return size.extent.as_int().has_value(); });
}

Rungs::Key Rungs::key() const {
  Key key = {is_exact() ? 0 : sizes_.size()};
  for (size_t i = 0; i < shapes_.size(); ++i) {
    key.push_back(shapes_[i].size());
    for (size_t axis = 0; axis < shapes_[i].size(); ++axis) {
      const int id = numbers_[i][axis];
      key.push_back(id < 0 ? static_cast<uint64_t>(shapes_[i][axis]) : sizes_[id].extent.digest()[0]);
    }
  }
  return key;
}

ops::GivenSizes Rungs::given() const {
  ops::GivenSizes given;
  for (const Size& size : is_exact() ? std::span<const Size>() : sizes_) {
    const auto [min, max] = size.extent.bounds();
    given.sizes.push_back({size.step == 1 ? size.name : fmt::format("{}/{}", size.name, size.step),
                           {min / size.step, max / size.step}});
  }
  for (size_t i = 0; i < shapes_.size(); ++i) {
    ir::Shape& shape = given.extents[model_.inputs[i].name] = ir::to_shape(shapes_[i]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (numbers_[i][axis] >= 0) shape[axis] = sizes_[numbers_[i][axis]].extent;
    }
  }
  return given;
}

std::vector<int64_t> Rungs::values() const {
  std::vector<int64_t> values;
  for (const Size& size : is_exact() ? std::span<const Size>() : sizes_)
    values.push_back(size.value / size.step);
  return values;
}

}  // namespace nnpass::compile
