#include "plan/ports.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "ir/shape.h"
#include "ir/sizes.h"
#include "plan/by_value.h"

namespace nnpass::plan {
namespace {

Layout given_strides(const Port& port, const std::vector<int64_t>& strides, bool is_output) {
  require(strides.size() == port.shape.size(), "it has {} dimensions, but {} strides are given",
          port.shape.size(), strides.size());
  Layout layout;
  for (const int64_t stride : strides) {
    require(stride >= 0 && stride < (int64_t{1} << 40), "a stride of {} is out of range", stride);
    layout.axes.push_back({stride});
  }
  require(!is_output || keeps_elements_apart(largest_sizes(port.shape), strides),
          "strides {} make elements overlap", fmt::join(strides, ","));
  return layout;
}

/// Within this many elements every offset has 32 bits, and a kernel sees the tensor through one binding.
int64_t easy_reach(const Port& port, const Target& target) {
  return std::min<int64_t>(INT32_MAX, target.max_binding_bytes / byte_size(port.type));
}

Layout open_strides(ir::Graph& graph, const Port& port, const Target& target) {
  const std::vector<int64_t> sizes = largest_sizes(port.shape);
  const int64_t count = element_count(port.shape).bounds().max;
  Layout layout;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] <= 1) {
      layout.axes.push_back({0});
      continue;
    }
    // As far as dense tensors allow, the range keeps every offset provably within easy reach.
    const int64_t roomy = easy_reach(port, target) / std::ssize(sizes) / sizes[i];
    const int64_t largest = std::min<int64_t>(std::max(roomy, count / sizes[i]), INT32_MAX);
    layout.axes.push_back({graph.add_size(fmt::format("{}.stride{}", port.name, i), {0, largest})});
  }
  return layout;
}

Layout pitched_rows(ir::Graph& graph, const Port& port, const Target& target) {
  const std::vector<int64_t> sizes = largest_sizes(port.shape);
  const int64_t roomy = easy_reach(port, target) / std::max<int64_t>(sizes.at(0), 1) / sizes.at(2);
  constexpr int64_t kWidestRowAlignment = 512;
  const int64_t largest = std::max(roomy, round_up(sizes[1], kWidestRowAlignment));
  const ir::Expr pitch = graph.add_size(port.name + ".pitch", {0, largest});
  return {{{pitch * sizes[2]}, {sizes[2]}, {1}}};
}

/// A history that grows has the strides of its largest shape, so that what it holds stays where it is.
void leave_room_to_grow(Port& input, Port& output) {
  if (std::ranges::none_of(ir::sizes_in(input.shape),
                           [&](int id) { return ir::sizes_in(output.shape).contains(id); }))
    return;
  input.layout = output.layout =
      MemoryFormat::row_major(input.shape.size()).of(ir::to_shape(largest_sizes(input.shape)));
  output.layout.axes.erase(output.layout.axes.begin());
}

Port make_port(ir::Graph& graph, const ir::Port& named, const Options& options, const Target& target,
               bool is_output) {
  const ir::Value& value = graph.values[named.value];
  Port port = {named.name, value.type, value.shape};
  const auto found = options.port_layouts.find(named.name);
  const PortLayout wanted = found == options.port_layouts.end() ? PortLayout() : found->second;
  const size_t rank = port.shape.size();
  switch (wanted.kind) {
    case PortLayout::Kind::row_major: port.layout = MemoryFormat::row_major(rank).of(port.shape); break;
    case PortLayout::Kind::channels_last:
      port.layout = MemoryFormat::channels_last(rank).of(port.shape);
      break;
    case PortLayout::Kind::strides:
      port.layout = with_context("layout of " + quote(port.name),
                                 [&] { return given_strides(port, wanted.strides, is_output); });
      break;
    case PortLayout::Kind::any:
      port.layout = open_strides(graph, port, target);
      port.takes_any_strides = true;
      break;
    case PortLayout::Kind::texture:
      port.layout = pitched_rows(graph, port, target);
      port.texture = wanted.format;
      break;
  }
  return port;
}

}  // namespace

void add_ports(ir::Graph& graph, const Options& options, Program& program) {
  for (const auto& [name, layout] : options.port_layouts) {
    const auto count = std::ranges::count(graph.inputs, name, &ir::Port::name) +
                       std::ranges::count(graph.outputs, name, &ir::Port::name);
    require(count != 0, "a layout is given for {}, which is neither an input nor an output", quote(name));
  }
  for (const ir::Port& port : graph.inputs)
    program.inputs.push_back(make_port(graph, port, options, program.target, false));
  for (const ir::Port& port : graph.outputs)
    program.outputs.push_back(make_port(graph, port, options, program.target, true));
  for (Port& input : program.inputs) {
    const auto fed = options.fed_by.find(input.name);
    if (fed == options.fed_by.end()) continue;
    const auto output = std::ranges::find(program.outputs, fed->second, &Port::name);
    NNPASS_ASSERT(output != program.outputs.end());
    require(!options.port_layouts.contains(input.name) && !options.port_layouts.contains(output->name),
            "input {} is fed back, and its history takes no layout", quote(input.name));
    input.fed_by = static_cast<int>(output - program.outputs.begin());
    leave_room_to_grow(input, *output);
  }
  pass_by_value(graph, options.by_value, program.inputs);
}

bool keeps_elements_apart(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  if (std::ranges::count(sizes, 0) != 0) return true;
  // Each stride must clear all that the smaller ones span. It runs for every frame, so it sorts no copy.
  for (size_t i = 0; i < sizes.size(); ++i) {
    int64_t span = 1;
    for (size_t inner = 0; inner < sizes.size(); ++inner) {
      if (inner != i && strides[inner] <= strides[i])
        span = saturating_add(span, saturating_mul(strides[inner], sizes[inner] - 1));
    }
    if (sizes[i] > 1 && strides[i] < span) return false;
  }
  return true;
}

}  // namespace nnpass::plan
