#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "nnpass/nnpass.hpp"

namespace nnpass::api_test {

/// The first device of each API that is present.
std::vector<std::string> device_ids();

/// A file of the repository. NNPASS_SOURCE_DIR says where that is, if it has moved since the build.
std::string source_file(const std::string& path);

/// A test that runs on each of them.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  Tensor filled(const TensorDesc& desc, const std::vector<float>& elements) const;
  /// Runs a program that takes "x" and gives "y".
  std::vector<float> run(const Bindings& bindings, const Tensor& x) const;

  Device device = Device::open(GetParam());
};

/// The message of the Exception that `work` must throw.
template <class Work>
std::string refusal(const Work& work, nnpass_status status = NNPASS_ERROR_INVALID) {
  try {
    work();
  } catch (const Exception& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  return "it was not refused";
}

/// y = x * [[1, 2], [3, 4]] * [[1, 2], [3, 4]], for one row: it has weights.
inline Graph two_step_graph() {
  Graph graph;
  const auto matrix = graph.constant({2, 2}, std::vector<float>{1, 2, 3, 4});
  graph.output("y",
               graph.node("MatMul", {graph.node("MatMul", {graph.input("x", f32, {1, 2}), matrix}), matrix}));
  return graph;
}

/// With a kernel for each product, so that it needs scratch memory and a barrier.
inline Program compile_two_steps(const Device& device) {
  return device.compile(two_step_graph(), {.settings = {{"without", "chains"}}});
}

/// y = [10, 20, 30][x], for a row of two floats. With `is_noisy`, plus a random number below 1.
inline Graph lookup_graph(bool is_noisy = false) {
  Graph graph;
  const Value indices = graph.node("Cast", {graph.input("x", f32, {1, 2})}, {{"to", NNPASS_INT32}});
  const Value found = graph.node("Gather", {graph.constant({3}, {10, 20, 30}), indices}, {}, "lookup");
  graph.output("y", is_noisy ? found + graph.node("RandomUniformLike", {found}) : found);
  return graph;
}

/// y = relu(x)
inline Graph relu_graph(const TensorDesc& x) {
  Graph graph;
  graph.output("y", relu(graph.input("x", x)));
  return graph;
}

}  // namespace nnpass::api_test
