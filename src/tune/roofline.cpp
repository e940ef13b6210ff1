#include "tune/roofline.h"

#include <algorithm>
#include <functional>

#include "compile/compile.h"
#include "runtime/bindings.h"
#include "runtime/sample_data.h"

namespace nnpass::tune {
namespace {

/// Long enough that the launch does not count, and too much for a GPU's caches.
constexpr double kLongEnoughSeconds = 2e-4;

/// Times a graph that has one input, and an output of the same shape and type.
double time_of_graph(runtime::Device& device, std::span<const plan::Kernel> kernels, ir::Graph graph,
                     ir::ValueId result) {
  graph.outputs = {{"result", result}};
  // The caller keeps the device alive.
  const std::shared_ptr<runtime::Device> borrowed(&device, [](runtime::Device*) {});
  runtime::Bindings bindings(compile::for_device(std::move(graph), {}, borrowed, kernels));
  const runtime::TensorDescription description = bindings.describe_output(0);
  const auto input = device.allocate(description.bytes());
  const auto output = device.allocate(description.bytes());
  fill_with_noise(device, description.type,
                  {input->region().handle, input->region().offset, description.bytes()});
  bindings.set_input(0, {description, input->region()});
  bindings.set_output(0, {description, output->region()});
  runtime::Runner& runner = bindings.runner();
  const int runs = runner.time(1) > 0.02 ? 1 : 3;
  return std::min(runner.time(runs), runner.time(runs)) / runs;
}

}  // namespace

void fill_with_noise(runtime::Device& device, DataType type, const runtime::Region& memory) {
  constexpr int64_t kPieceBytes = 1 << 22;
  const Bytes content =
      runtime::random_content(type, std::min(memory.bytes, kPieceBytes) / byte_size(type), 1);
  for (int64_t at = 0; at < memory.bytes; at += kPieceBytes) {
    const int64_t bytes = std::min(memory.bytes - at, kPieceBytes);
    device.upload({memory.handle, memory.offset + at, bytes}, content.span().first(bytes));
  }
}

double launching_seconds(runtime::Device& device, std::span<const plan::Kernel> kernels) {
  constexpr int kLaunches = 64;
  ir::Graph graph;
  const ir::Shape shape = {64};
  ir::ValueId x = graph.add_input("x", DataType::f32, shape);
  // Each element is read twice, so the steps are not fused.
  for (int i = 0; i < kLaunches; ++i) {
    x = graph.add_map(DataType::f32, shape,
                      [&](const ir::Index& at) { return graph.load(x, at) - graph.load(x, {63 - at[0]}); });
  }
  return time_of_graph(device, kernels, graph, x) / kLaunches;
}

double copying_rate(runtime::Device& device, std::span<const plan::Kernel> kernels) {
  for (int64_t bytes = 1 << 25;; bytes *= 4) {
    ir::Graph graph;
    const ir::ValueId x = graph.add_input("x", DataType::f32, {bytes / 4});
    const ir::ValueId y =
        graph.add_map(DataType::f32, {bytes / 4}, [&](const ir::Index& i) { return graph.load(x, i); });
    const double seconds = time_of_graph(device, kernels, graph, y);
    if (seconds > kLongEnoughSeconds || bytes == 1 << 29) return 2 * static_cast<double>(bytes) / seconds;
  }
}

double multiplying_rate(runtime::Device& device, std::span<const plan::Kernel> kernels, DataType type) {
  for (int64_t side = 256;; side *= 4) {
    ir::Graph graph;
    const ir::ValueId a = graph.add_input("a", type, {side, side});
    const ir::ValueId b =
        graph.add_constant(type, {side, side}, runtime::random_content(type, side * side, 2));
    const ir::ValueId product =
        graph.add_node(type, {side, side}, ir::MatMul{graph.operand(a), graph.operand(b)});
    // The rate of float32 is that of the ordinary units.
    graph.nodes.back().needs_float32 = type == DataType::f32;
    const double seconds = time_of_graph(device, kernels, graph, product);
    if (seconds > 5 * kLongEnoughSeconds || side == 4096)
      return 2 * static_cast<double>(side * side * side) / seconds;
  }
}

plan::Roofline measure_roofline(runtime::Device& device, std::span<const plan::Kernel> kernels,
                                std::span<const plan::Pace> paces, std::span<const double> seconds) {
  plan::Roofline roofline = {copying_rate(device, kernels)};
  for (size_t i = 0; i < paces.size(); ++i) {
    double& rate = paces[i].has_16bit_floats ? roofline.operations_16bit : roofline.operations_32bit;
    if (rate == 0)
      rate = multiplying_rate(device, kernels, paces[i].has_16bit_floats ? DataType::f16 : DataType::f32);
    if (seconds[i] > 0) rate = std::max(rate, paces[i].operations / seconds[i]);
  }
  return roofline;
}

}  // namespace nnpass::tune
