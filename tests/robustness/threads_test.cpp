// scripts/sanitize runs these under ThreadSanitizer.
#include <functional>
#include <latch>
#include <thread>

#include "robustness/drivers/drivers.h"
#include "robustness/support.h"

namespace nnpass::robustness {
namespace {

constexpr int kThreads = 8;
using Result = std::vector<float>;

/// Eight threads at once give what one gives in turn. They go first, so that they race to fill any cache.
void expect_serial_results(const std::function<Result(int)>& work) {
  std::vector<Result> results(kThreads);
  std::latch start(kThreads);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        start.arrive_and_wait();
        EXPECT_NO_THROW(results[i] = work(i));
      });
    }
  }
  for (int i = 0; i < kThreads; ++i) EXPECT_EQ(results[i], work(i)) << i;
  EXPECT_NE(results[0], results[1]);
}

Result numbers(size_t count, int seed) {
  Result values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * 7 + seed * 3) % 11) / 8 - 0.5F;
  return values;
}

Graph network(int seed) {
  Graph graph;
  const Value x = graph.input("x", f32, {1, 4, 16, 16});
  const Value features = relu(conv(x, graph.constant({8, 4, 3, 3}, numbers(288, seed))));
  graph.output("y", graph.node("Softmax", {features}));
  return graph;
}

class Threads : public OnEachDevice {
 protected:
  void SetUp() override {
    if (GetParam() == "fake_cuda") GTEST_SKIP() << "it gives no results";
    device = Device::open(GetParam(), {{"threads", "3"}});
  }

  Device device = Device(nullptr);
};

INSTANTIATE_TEST_SUITE_P(Robustness, Threads, testing::ValuesIn(watchable_devices()),
                         [](const auto& each) { return each.param; });

TEST_P(Threads, CompileAndRunOnOneDevice) {
  expect_serial_results([&](int i) { return run_on(device, device.compile(network(i)), numbers(1024, i)); });
}

TEST_P(Threads, ShareAGraphAndASavedProgram) {
  const auto saved = compile_to_memory(network(0), device);
  const std::vector<Graph> graphs = {network(0), parse_saved(saved.data(), saved.size())};
  expect_serial_results(
      [&](int i) { return run_on(device, device.compile(graphs[i % 2]), numbers(1024, i)); });
}

TEST_P(Threads, ShareAProgram) {
  const Program program = device.compile(network(0));
  expect_serial_results([&](int i) {
    for (int repeat = 0; repeat < 3; ++repeat) run_on(device, program, numbers(1024, repeat));
    program.explain();
    return run_on(device, program, numbers(1024, i));
  });
}

TEST_P(Threads, ShareAProgramThatCompilesAsItRuns) {
  Graph graph;
  graph.output("y", relu(graph.input("x", f32, {free_size})));
  const Program program = device.compile(graph);
  expect_serial_results([&](int i) {
    const Bindings bindings(program);
    const Tensor x = device.allocate({f32, {4 + i % 2}});
    x.upload(numbers(4 + i % 2, i));
    bindings.set("x", x);
    bindings.run().wait();
    return bindings.output("y").download<float>();
  });
}

}  // namespace
}  // namespace nnpass::robustness
