// Operators that keep every element and only rearrange or repeat it.
#include <algorithm>

#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

void give_view(Call& call, const Operand& view) { call.output_as(call.binding(0).element_type(), view); }

/// The elements of `shape` over those of `others`. Equal sizes cancel first, which spares a division by a
/// named size.
Expr remaining_size(Shape shape, const Shape& others) {
  Expr divisor = 1;
  for (const Expr& extent : others) {
    const auto found = std::ranges::find(shape, extent);
    if (found == shape.end()) divisor = divisor * extent;
    if (found != shape.end()) shape.erase(found);
  }
  return ir::element_count(shape) / divisor;
}

void reshape(Call& call) {
  const Operand& x = call.input(0);
  const Shape asked = call.sizes(1);
  const auto mismatch = [&] {
    return fmt::format("cannot reshape {} to {}", call.graph.text(x.shape), call.graph.text(asked));
  };
  call.graph.expect(ir::boolean(asked.size() <= 32 && std::ranges::count(asked, Expr(-1)) <= 1), mismatch);
  Shape shape = asked;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].is(0) && !call.flag("allowzero")) {
      call.graph.expect(ir::boolean(i < x.shape.size()), mismatch);
      shape[i] = x.shape[i];
    }
    // A computed size that turns out to be 0 would stand for the input's.
    if (!call.flag("allowzero") && i < x.shape.size() && shape[i] != x.shape[i])
      call.graph.expect(ir::ne(shape[i], 0) | ir::eq(x.shape[i], 0), mismatch);
    if (!shape[i].is(-1)) call.graph.expect(ir::le(0, shape[i]), mismatch);
  }
  if (const auto open = std::ranges::find(shape, Expr(-1)); open != shape.end()) {
    *open = remaining_size(x.shape, erased(shape, static_cast<int>(open - shape.begin())));
  }
  call.graph.expect(ir::eq(ir::element_count(shape), ir::element_count(x.shape)), mismatch);
  give_view(call, reshaped(x, shape));
}

void flatten(Call& call) {
  const Operand& x = call.input(0);
  const int axis = call.integer("axis", 1) == rank_of(x) ? rank_of(x) : call.axis(rank_of(x), 1);
  give_view(call, reshaped(x, {ir::element_count(part_of(x.shape, 0, axis)),
                               ir::element_count(part_of(x.shape, axis))}));
}

void squeeze(Call& call) {
  Operand x = call.input(0);
  const Integers axes = checked_axes(call.integers(1, "axes"), rank_of(x));
  for (int i = rank_of(x) - 1; i >= 0; --i) {
    const Expr extent = x.shape[i];
    const bool goes = axes.empty() ? extent.is(1) : std::ranges::count(axes, i) != 0;
    if (goes || axes.empty()) {
      call.graph.expect(goes ? ir::eq(extent, 1) : ir::ne(extent, 1), [&] {
        return goes ? fmt::format("axis {} has size {}, not 1", i, call.graph.text(extent))
                    : fmt::format("with no axes given, a size of 1 for {} would change the rank",
                                  call.graph.text(extent));
      });
    }
    if (goes) x = picked(x, i, 0);
  }
  give_view(call, x);
}

void unsqueeze(Call& call) {
  const Operand& x = call.input(0);
  require(call.has_input(1) || call.has("axes"), "the axes are missing");
  const Integers listed = call.integers(1, "axes");
  require(listed.size() <= 32, "{} axes are too many", listed.size());
  Integers axes = checked_axes(listed, rank_of(x) + static_cast<int>(listed.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape;
  for (const int64_t axis : axes) shape = inserted(shape, static_cast<int>(axis), 1);
  give_view(call, reshaped(x, shape));
}

void transpose(Call& call) {
  const Operand& x = call.input(0);
  Integers order = integers_between(0, rank_of(x));
  std::ranges::reverse(order);
  if (call.has("perm")) order = checked_axes(call.integers("perm"), rank_of(x));
  require(order.size() == x.shape.size(), "perm has {} entries for a tensor of rank {}", order.size(),
          rank_of(x));
  give_view(call, transposed(x, order));
}

void expand(Call& call) {
  const Operand& x = call.input(0);
  give_view(call, stretched(x, call.graph.common_shape(x.shape, call.sizes(1))));
}

void tile(Call& call) {
  const Operand& x = call.input(0);
  Shape shape = call.sizes(1);
  require(shape.size() == x.shape.size(), "there are {} repeats for a tensor of rank {}", shape.size(),
          rank_of(x));
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] * x.shape[i];
  give_view(call, tabulate(x.type, shape, [&](Index at) {
              for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] % x.shape[i];
              return x.at(at);
            }));
}

void expect_multiple(Call& call, const Expr& size, int64_t factor, std::string_view what) {
  call.graph.expect(ir::eq(size % factor, 0), [&] {
    return fmt::format("{}, {}, is not a multiple of {}", what, call.graph.text(size), factor);
  });
}

void depth_to_space(Call& call) {
  const Operand& x = call.input(0, 4);
  const int64_t block = call.positive("blocksize");
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  expect_multiple(call, x.shape[1], block * block, "the number of channels");
  const Expr channels = x.shape[1] / (block * block);
  give_view(
      call,
      tabulate(x.type, {x.shape[0], channels, x.shape[2] * block, x.shape[3] * block}, [&](const Index& at) {
        const Expr phase = at[2] % block * block + at[3] % block;
        return x.at({at[0], depth_first ? phase * channels + at[1] : at[1] * (block * block) + phase,
                     at[2] / block, at[3] / block});
      }));
}

void space_to_depth(Call& call) {
  const Operand& x = call.input(0, 4);
  const int64_t block = call.positive("blocksize");
  const int64_t phases = block * block;
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  expect_multiple(call, x.shape[2], block, "the height");
  expect_multiple(call, x.shape[3], block, "the width");
  give_view(
      call,
      tabulate(x.type, {x.shape[0], x.shape[1] * phases, x.shape[2] / block, x.shape[3] / block},
               [&](const Index& at) {
                 const Expr phase = depth_first ? at[1] / x.shape[1] : at[1] % phases;
                 const Expr channel = depth_first ? at[1] % x.shape[1] : at[1] / phases;
                 return x.at({at[0], channel, at[2] * block + phase / block, at[3] * block + phase % block});
               }));
}

}  // namespace

Operators reshaping_operators() {
  using enum Types;
  return {
      {"Identity", 1, 1, any, "", [](Call& call) { call.pass_on(0, call.binding(0)); }},
      {"Reshape", 2, 2, any, "allowzero", reshape},
      {"Flatten", 1, 1, any, "axis", flatten},
      {"Squeeze", 1, 2, any, "axes", squeeze},
      {"Unsqueeze", 1, 2, any, "axes", unsqueeze},
      {"Transpose", 1, 1, any, "perm", transpose},
      {"Expand", 2, 2, any, "", expand},
      {"Tile", 2, 2, any, "", tile},
      {"DepthToSpace", 1, 1, any, "blocksize mode", depth_to_space},
      {"SpaceToDepth", 1, 1, any, "blocksize mode", space_to_depth},
  };
}

}  // namespace nnpass::ops
