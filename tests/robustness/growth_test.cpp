// Memory stays flat over time, and compiling grows no faster than the model. These count allocations and
// bytes, which do not depend on the machine's load; bench/scaling.py measures times.
#include <functional>

#include "robustness/drivers/drivers.h"
#include "robustness/sabotage.h"
#include "robustness/support.h"

namespace nnpass::robustness {
namespace {

/// After a tenth of the repeats, the rest leave nothing more behind.
void expect_flat(const Device& device, int repeats, const std::function<void()>& work) {
  const auto usage_after = [&](int times) {
    const Watch watch;
    for (int i = 0; i < times; ++i) work();
    count_driver_objects(*device.get());
    return usage();
  };
  const Usage early = usage_after(repeats / 10);
  const Usage late = usage_after(repeats - repeats / 10);
  // On Direct3D the driver's own allocations are counted too.
  if (std::string(device.info().api) != "d3d12") {
    EXPECT_LE(late.bytes, early.bytes);
  }
  EXPECT_LE(late.driver_objects, early.driver_objects);
}

TEST_P(OnEachDevice, RunsLeaveMemoryFlat) {
  const Device device(open_watched(GetParam()));
  const Bindings bindings(device.compile(small_graph()));
  const std::vector<Tensor> inputs = {device.allocate({f32, {2}}), device.allocate({f32, {2}})};
  bindings.set("y", device.allocate({f32, {2}}));
  size_t frame = 0;
  expect_flat(device, is_thorough() || GetParam() == "cpu" ? 100'000 : 1000, [&] {
    bindings.set("x", inputs[frame++ / 10 % 2]);
    bindings.run().wait();
  });
}

TEST_P(OnEachDevice, LoadingAndDestroyingLeavesMemoryFlat) {
  const Device device(open_watched(GetParam()));
  const auto saved = small_saved(GetParam(), device);
  expect_flat(device, is_thorough() || GetParam() == "cpu" ? 200 : 20, [&] {
    run_on(device, device.compile(parse_saved(saved.data(), saved.size())), {2, 4});
  });
}

/// The allocations, and the peak of memory, of building a graph and compiling it.
Usage cost_of(const std::function<Graph()>& build) {
  const Device device = Device::open("cpu", {{"threads", "1"}});
  const Usage before = usage();
  const Watch watch;
  device.compile(build());
  return {.allocations = usage().allocations - before.allocations,
          .peak_bytes = usage().peak_bytes - before.bytes};
}

void expect_linear(int size, const std::function<Graph(int)>& build) {
  const Usage small = cost_of([&] { return build(size); });
  const Usage large = cost_of([&] { return build(10 * size); });
  EXPECT_LE(large.allocations, 12 * small.allocations);
  EXPECT_LE(large.peak_bytes, 12 * small.peak_bytes);
}

TEST(Growth, AChainOfTenTimesTheNodes) {
  expect_linear(100, [](int nodes) {
    Graph graph;
    Value x = graph.input("x", f32, {4, 4});
    for (int i = 0; i < nodes; i += 2)
      x = sigmoid(matmul(x, graph.constant({4, 4}, std::vector<float>(16, i))));
    graph.output("y", x);
    return graph;
  });
}

TEST(Growth, TenTimesTheBranches) {
  expect_linear(100, [](int nodes) {
    Graph graph;
    const Value x = graph.input("x", f32, {1, 4});
    std::vector<Value> branches;
    for (int i = 0; i < nodes; ++i) branches.push_back(x * graph.constant({4}, std::vector<float>(4, i)));
    graph.output("y", graph.node("Concat", branches, {{"axis", 0}}));
    return graph;
  });
}

}  // namespace
}  // namespace nnpass::robustness
