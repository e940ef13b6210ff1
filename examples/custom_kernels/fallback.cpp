// Shows which kernel each of three convolutions gets, and why. It needs no GPU.
#include <cstdio>
#include <nnpass/nnpass.hpp>

namespace {

/// In float16, with weights that do not matter here.
nnpass::Value layer(const std::string& name, const nnpass::Value& x, const nnpass::Sizes& weight_sizes,
                    const nnpass::Attributes& attributes) {
  const nnpass::TensorDesc desc = {nnpass::f16, weight_sizes};
  const std::vector<char> zeros(desc.bytes());
  const nnpass::Value weights = x.graph.constant(desc, zeros.data(), zeros.size());
  return relu(x.graph.node("Conv", {x, weights}, attributes, name));
}

}  // namespace

int main() try {
  const nnpass::Graph graph;
  nnpass::Value x = graph.input("x", nnpass::f16, {1, 3, 64, 64});
  x = layer("three_channels", x, {32, 3, 3, 3}, {{"pads", {1, 1, 1, 1}}});
  x = layer("round_channels", x, {32, 32, 3, 3}, {{"pads", {1, 1, 1, 1}}});
  graph.output("y", layer("auto_padded", x, {32, 32, 3, 3}, {{"auto_pad", "SAME_UPPER"}}));

  const nnpass::Program program =
      nnpass::compile_for_target("cuda:sm_90a", graph, {.settings = {{"plugin", EXAMPLE_PLUGIN}}});
  std::fputs(program.explain({{"format", "table"}}).c_str(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fallback: %s\n", error.what());
  return 1;
}
