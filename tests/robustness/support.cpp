#include "robustness/support.h"

#include <cstdlib>

#include "robustness/drivers/drivers.h"

namespace nnpass::robustness {

INSTANTIATE_TEST_SUITE_P(Robustness, OnEachDevice, testing::ValuesIn(watchable_devices()),
                         [](const auto& each) { return each.param; });

Graph small_graph() {
  Graph graph;
  const Value x = graph.input("x", f32, {2});
  graph.output("y", relu(x * graph.constant({2}, std::vector<float>{1, 3}) - graph.node("ReduceMean", {x})));
  return graph;
}

std::vector<std::byte> small_saved(const std::string& name, const Device& device) {
  return compile_to_memory(small_graph(), name == "fake_cuda" ? Targets{"cuda:sm_90a"} : device);
}

std::vector<float> run_on(const Device& device, const Program& program, const std::vector<float>& x) {
  const Bindings bindings(program);
  const Tensor input = device.allocate(program.inputs()[0].desc);
  input.upload(x);
  bindings.set("x", input);
  const Tensor output = device.allocate(bindings.describe_output("y"));
  bindings.set("y", output);
  bindings.run().wait();
  return output.download<float>();
}

bool is_thorough() { return std::getenv("NNPASS_ALL_CASES") != nullptr; }

}  // namespace nnpass::robustness
