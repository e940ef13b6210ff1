// Memory that one run would use for two things.
#include <algorithm>
#include <random>
#include <set>

#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph transposing_graph(const TensorDesc& x) {
  Graph graph;
  graph.output("y", graph.node("Transpose", {graph.input("x", x)}));
  return graph;
}

TEST_P(OnEachDevice, TwoBuffersMaySwapRoles) {
  const Bindings bindings(device.compile(transposing_graph({f32, {2, 2}})));
  const Tensor a = filled({f32, {2, 2}}, {1, 2, 3, 4});
  const Tensor b = device.allocate({f32, {2, 2}});
  bindings.set("x", a);
  bindings.set("y", b);
  bindings.run();
  bindings.set("x", b);
  EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr(R"(input "x" and output "y" overlap)"));
  a.upload(std::vector<float>(4));
  bindings.set("y", a);
  bindings.run().wait();
  EXPECT_THAT(a.download<float>(), ElementsAre(1, 2, 3, 4));
}

TEST_P(OnEachDevice, ElementWiseWorkIsInPlaceOnlyAtOneAddress) {
  const Bindings bindings(device.compile(relu_graph({f32, {128}})));
  const Tensor whole = filled({f32, {256}}, std::vector<float>(256, -1));
  bindings.set("x", whole.view({f32, {128}}));
  bindings.set("y", whole.view({f32, {128}}, 256));
  EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr("overlap by 256 bytes"));
  for (const size_t offset : {512, 0}) {
    bindings.set("y", whole.view({f32, {128}}, offset));
    bindings.run().wait();
  }
  EXPECT_EQ(whole.download<float>(), std::vector<float>(256, 0));
}

TEST_P(OnEachDevice, NoPortMayLieInScratchOrPersistentMemory) {
  const Program program = compile_two_steps(device);
  const Tensor memory = device.allocate({u8, {4096}});
  const Tensor row = filled({f32, {1, 2}}, {1, 2});
  const Bindings on_scratch(program, memory);
  on_scratch.set("x", memory.view({f32, {1, 2}}));
  on_scratch.set("y", row);
  EXPECT_THAT(refusal([&] { on_scratch.run(); }), HasSubstr(R"(input "x" and scratch memory overlap)"));

  program.make_resident(memory);
  const Bindings on_weights(program);
  on_weights.set("x", row);
  on_weights.set("y", memory.view({f32, {1, 2}}));
  EXPECT_THAT(refusal([&] { on_weights.run(); }), HasSubstr(R"(output "y" and persistent memory overlap)"));
}

TEST_P(OnEachDevice, ADeferredProgramTakesItsLastResultAsInput) {
  const Bindings bindings(device.compile(transposing_graph({f32, {free_size, free_size}})));
  bindings.set("x", filled({f32, {2, 2}}, {1, 2, 3, 4}));
  bindings.run();
  bindings.set("x", bindings.output("y"));
  bindings.run().wait();
  EXPECT_THAT(bindings.output("y").download<float>(), ElementsAre(1, 2, 3, 4));
}

TEST(Overlap, ViewsAreRefusedJustIfTheyShareAByte) {
  const Device device = Device::open("cpu");
  Graph graph;
  const Value wide = graph.node("Cast", {graph.input("x", i16, {3, 4})}, {{"to", NNPASS_INT32}});
  graph.output("y", graph.node("Transpose", {wide}));
  const Bindings bindings(device.compile(graph, {.settings = {{"layout", "x=any"}, {"layout", "y=any"}}}));
  const Tensor whole = device.allocate({u8, {1024}});
  whole.upload(std::vector<uint8_t>(1024));
  std::mt19937 random(1);
  const auto from = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto bind = [&](const char* name, const TensorDesc& desc, int64_t width) {
    const int64_t start = from(0, 30);
    bindings.set(name, whole.view(desc, start * width));
    std::set<int64_t> bytes;
    for (int64_t i = 0; i < 12 * width; ++i) {
      const int64_t element = i / width;
      bytes.insert(
          (start + element / desc.sizes[1] * desc.strides[0] + element % desc.sizes[1] * desc.strides[1]) *
              width +
          i % width);
    }
    return bytes;
  };
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto read = bind("x", {.type = i16, .sizes = {3, 4}, .strides = {from(0, 40), from(0, 12)}}, 2);
    const int64_t step = from(1, 6);
    const auto written =
        bind("y", {.type = i32, .sizes = {4, 3}, .strides = {2 * step + from(1, 12), step}}, 4);
    const bool meet = std::ranges::any_of(read, [&](int64_t byte) { return written.contains(byte); });
    ASSERT_EQ(nnpass_run(bindings.get(), nullptr), meet ? NNPASS_ERROR_INVALID : NNPASS_OK) << trial;
    refused += meet ? 1 : 0;
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(200), testing::Lt(1800)));
}

}  // namespace
}  // namespace nnpass::api_test
