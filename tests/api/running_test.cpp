#include <cmath>
#include <numeric>
#include <thread>

#include "api/support.h"
#include "nnpass/nnpass_cpu.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

TEST_P(OnEachDevice, ARunGivesMemoryToOutputsThatAreNotBound) {
  const Graph graph;
  const Value x = graph.input("x", f32, {free_size});
  graph.output("y", x + x);
  const Bindings bindings(device.compile(graph, {.shapes = {"x=1..3"}}));
  const Tensor input = device.allocate({f32, {3}});
  input.upload(std::vector<float>{1, 2, 3});
  const auto doubled = [&](const Tensor& given) {
    bindings.set("x", given);
    bindings.run().wait();
    return bindings.output("y");
  };
  EXPECT_THAT(doubled(input.view({f32, {2}})).download<float>(), ElementsAre(2, 4));
  const Tensor twice = doubled(input);
  EXPECT_THAT(doubled(twice).download<float>(), ElementsAre(4, 8, 12));
  EXPECT_THAT(twice.download<float>(), ElementsAre(2, 4, 6));
}

TEST_P(OnEachDevice, AGraphBuiltByHandRuns) {
  const Graph graph;
  const Value x = graph.input("x", f32, {1, 1, 2, 3});
  const Value box = graph.constant({1, 1, 3, 3}, std::vector<float>(9, 1));
  graph.output("y", relu(conv(x, box, graph.constant({1}, {-13}), {.pads = {1, 1, 1, 1}})) + x);

  // The sums of the neighbourhoods are 12, 21 and 16 in both rows.
  EXPECT_THAT(run(Bindings(device.compile(graph)), filled({f32, {1, 1, 2, 3}}, {1, 2, 3, 4, 5, 6})),
              ElementsAre(1, 10, 6, 4, 13, 9));
}

TEST_P(OnEachDevice, AnyOperatorIsOneCall) {
  const Graph graph;
  const auto halves = graph.node_with_outputs(2, "Split", {graph.input("x", f32, {4})}, {{"num_outputs", 2}});
  const Value swapped = graph.node("Concat", {halves[1], halves[0]}, {{"axis", 0}});
  const Value square = graph.node("Reshape", {swapped, graph.integers({2, 2})});
  const Value turned = graph.node("Transpose", {square}, {{"perm", {1, 0}}});
  graph.output("y", graph.node("LeakyRelu", {turned}, {{"alpha", 0.5F}}));
  EXPECT_THAT(run(Bindings(device.compile(graph)), filled({f32, {4}}, {1, -2, 3, -4})),
              ElementsAre(3, 1, -2, -1));
}

TEST_P(OnEachDevice, AttributesTakePlainLiterals) {
  const Graph graph;
  const Value factors = graph.node("Constant", {}, {{"value_floats", {1.5, 2.0}}});
  graph.output("y", graph.node("LeakyRelu", {graph.input("x", f32, {2})}, {{"alpha", 0.25}}) * factors);
  EXPECT_THAT(run(Bindings(device.compile(graph)), filled({f32, {2}}, {2, -4})), ElementsAre(3, -2));
}

TEST_P(OnEachDevice, WeightsAreCopiedAndTheGraphMayGo) {
  const Bindings bindings = [&] {
    std::vector<float> weights = {2, 3};
    const Graph graph;
    graph.output("y", graph.input("x", f32, {2}) * graph.constant({2}, weights));
    weights.assign(2, 0);
    return Bindings(device.compile(graph));
  }();
  EXPECT_THAT(run(bindings, filled({f32, {2}}, {5, 7})), ElementsAre(10, 21));
}

TEST_P(OnEachDevice, InputsLieAsTheyWereDescribed) {
  const TensorDesc interleaved{f32, {1, 2, 1, 2}, Layout::channels_last};
  EXPECT_THAT(run(Bindings(device.compile(relu_graph(interleaved))), filled(interleaved, {1, 2, 3, 4})),
              ElementsAre(1, 3, 2, 4));

  const TensorDesc pitched = TensorDesc{f32, {2, 2}}.with_aligned_rows();
  std::vector<float> elements(34);
  std::iota(elements.begin(), elements.end(), 0.0F);
  EXPECT_THAT(run(Bindings(device.compile(relu_graph(pitched))), filled(pitched, elements)),
              ElementsAre(0, 1, 32, 33));
}

TEST_P(OnEachDevice, AViewIsAPartOfItsTensor) {
  std::vector<float> elements(40);
  std::iota(elements.begin(), elements.end(), 0.0F);
  const Tensor part = filled({f32, {40}}, elements).view({f32, {2}}, 128);
  EXPECT_THAT(run(Bindings(device.compile(relu_graph({f32, {2}}))), part), ElementsAre(32, 33));
  EXPECT_THAT(refusal([&] { part.view({f32, {1000}}); }), HasSubstr("needs 4000 bytes"));
}

std::vector<float> test_picture(int64_t height, int64_t width) {
  std::vector<float> pixels(static_cast<size_t>(3 * height * width));
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = 0.5F + 0.4F * std::sin(static_cast<float>(i) * 0.37F);
  return pixels;
}

// The Python tests compare programs for one size, and for a range, with ONNX Runtime.
TEST_P(OnEachDevice, TheDemoNetworkRunsAtSeveralSizesAfterOneCompile) {
  const Graph graph = load_onnx(source_file("demo/upscale.onnx"));
  EXPECT_THAT(graph.inputs().at(0).desc.sizes, ElementsAre(1, 3, free_size, free_size));
  const Program program = device.compile(graph, {.shapes = {"input=1x3x4..40x4..64"}});
  EXPECT_THAT(program.outputs().at(0).desc.sizes, ElementsAre(1, 3, 80, 128));

  const auto upscale = [&](const Bindings& bindings, int64_t height, int64_t width) {
    bindings.set("input", filled({f32, {1, 3, height, width}}, test_picture(height, width)));
    const Tensor output = device.allocate({f32, {1, 3, 2 * height, 2 * width}});
    bindings.set("output", output);
    bindings.run();
    return output.download<float>();
  };
  const Bindings any_size(program);
  for (const Sizes& size : {Sizes{9, 21}, Sizes{40, 64}}) {
    const std::string shape = "1x3x" + std::to_string(size[0]) + "x" + std::to_string(size[1]);
    const Bindings one_size(device.compile(graph, {.shapes = {shape}}));
    EXPECT_THAT(upscale(any_size, size[0], size[1]),
                Pointwise(FloatNear(1e-5F), upscale(one_size, size[0], size[1])));
  }
  EXPECT_THAT(refusal([&] { upscale(any_size, 41, 64); }), HasSubstr("4..40"));
}

TEST(AdoptedCpu, RunsOnTheApplicationsPoolWhateverItsOrder) {
  size_t most_tasks = 0;
  const auto backwards = [](void* user, nnpass_cpu_task task, void* data, size_t count) {
    *static_cast<size_t*>(user) = std::max(*static_cast<size_t*>(user), count);
    while (count-- > 0) task(data, count);
  };
  nnpass_cpu_device_desc desc = {sizeof(desc), backwards, &most_tasks};
  const Device cpu(detail::make(nnpass_device_release, nnpass_cpu_adopt, &desc,
                                detail::options({{"threads", "3"}}).get()));
  const TensorDesc large = {f32, {1 << 20}};
  const Bindings bindings(cpu.compile(relu_graph(large)));
  const Tensor x = cpu.allocate(large);
  const Tensor y = cpu.allocate(large);
  x.upload(std::vector<float>(1 << 20, 2));
  bindings.set("x", x);
  bindings.set("y", y);
  bindings.run().wait();
  EXPECT_EQ(std::ranges::count(y.download<float>(), 2), 1 << 20);
  EXPECT_EQ(most_tasks, 3);

  desc.parallel_for = nullptr;
  nnpass_device* refused = nullptr;
  EXPECT_EQ(nnpass_cpu_adopt(&desc, nullptr, &refused), NNPASS_ERROR_INVALID);
  EXPECT_EQ(nnpass_cuda_wait_for_stream(cpu.get(), nullptr), NNPASS_ERROR_INVALID);
}

TEST_P(OnEachDevice, ThreadsShareAProgram) {
  const Program program = device.compile(relu_graph({f32, {2}}));
  std::vector<std::thread> threads;
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.emplace_back([&, value] {
      const Bindings bindings(program);
      for (int i = 0; i < 20; ++i)
        EXPECT_THAT(run(bindings, filled({f32, {2}}, {-value, value})), ElementsAre(0, value));
    });
  }
  for (auto& thread : threads) thread.join();
}

TEST_P(OnEachDevice, WrongBindingsAreRefusedAndDoNoHarm) {
  const Bindings bindings(device.compile(relu_graph({f32, {2}})));
  EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr("\"x\""));
  EXPECT_THAT(refusal([&] { bindings.set("z", device.allocate({f32, {2}})); }), HasSubstr("\"z\""));
  EXPECT_THAT(refusal([&] { bindings.set("x", device.allocate({f16, {2}})); }), HasSubstr("float16"));
  EXPECT_THAT(refusal([&] {
                bindings.set("x", Device::open("cpu").allocate({f32, {2}}));
              }),
              HasSubstr("device"));
  EXPECT_THAT(refusal([&] { filled({f32, {2}}, {1, 2, 3}); }), HasSubstr("has 8 bytes, not 12"));
  EXPECT_THAT(run(bindings, filled({f32, {2}}, {-1, 1})), ElementsAre(0, 1));
}

TEST(Api, TheCpuWorksInTheApplicationsMemory) {
  const Device cpu = Device::open("cpu", {{"threads", "1"}});
  const TensorDesc desc{f32, {3}};
  std::vector<float> x = {-1, 2, 3};
  std::vector<float> y(3);
  const Bindings bindings(cpu.compile(relu_graph(desc)));
  bindings.set("x", cpu.wrap_host(desc, x.data(), 12));
  bindings.set("y", cpu.wrap_host(desc, y.data(), 12));
  bindings.run().wait();
  EXPECT_THAT(y, ElementsAre(0, 2, 3));
  EXPECT_THAT(refusal([&] { cpu.wrap_host(desc, x.data(), 8); }), HasSubstr("needs 12 bytes"));
  EXPECT_THAT(refusal([&] { cuda::wrap(cpu, desc, x.data(), 12); }), HasSubstr("needs a cuda device"));
}

}  // namespace
}  // namespace nnpass::api_test
