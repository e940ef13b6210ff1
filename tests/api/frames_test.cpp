// Values, history and slices on every device. tests/python/test_frames.py compares them with ONNX Runtime.
#include <algorithm>
#include <array>
#include <limits>

#include "api/frame_networks.h"
#include "api/support.h"

namespace nnpass::api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST_P(OnEachDevice, EachRunKeepsTheValueThatItWasStartedWith) {
  const Graph graph;
  const Value steps = graph.node("Cast", {graph.input("steps", i64, {2})}, {{"to", f32}});
  graph.output("y", graph.input("x", f32, {2}) * graph.input("gain", f32, {}) + steps);
  const Bindings bindings(device.compile(graph, {.settings = {{"by-value", "gain"}, {"by-value", "steps"}}}));
  const Tensor x = filled({f32, {2}}, {1, 2});
  EXPECT_THAT(refusal([&] { run(bindings, x); }), HasSubstr("passed by value, and none is set"));
  EXPECT_THAT(refusal([&] { set_value(bindings, "gain", 1.0); }), HasSubstr("so 4 bytes, not 8"));
  EXPECT_THAT(refusal([&] { set_value(bindings, "x", 1.0); }), HasSubstr("it takes a tensor"));
  EXPECT_THAT(refusal([&] { bindings.set("gain", x); }), HasSubstr("give its elements with set_value"));
  EXPECT_THAT(refusal([&] {
                set_value(bindings, "steps", std::array{int64_t{0}, int64_t{1} << 40});
              }),
              HasSubstr("element 1 is beyond int32"));

  set_value(bindings, "steps", std::vector<int64_t>{-7, 100});
  std::vector<Tensor> results;
  for (const float gain : {0.5F, -3.0F, -0.0F, std::numeric_limits<float>::infinity()}) {
    set_value(bindings, "gain", gain);
    bindings.set("y", results.emplace_back(device.allocate({f32, {2}})));
    bindings.run();
  }
  EXPECT_THAT(results[0].download<float>(), ElementsAre(-6.5, 101));
  EXPECT_THAT(results[1].download<float>(), ElementsAre(-10, 94));
  EXPECT_THAT(results[2].download<float>(), ElementsAre(-7, 100));
  EXPECT_THAT(results[3].download<float>(), testing::Each(std::numeric_limits<float>::infinity()));
}

TEST_P(OnEachDevice, EachHistoryCarriesItsOwnStreamUntilAReset) {
  const Program program = device.compile(
      accumulator_graph({free_size}),
      {.shapes = {"x=1..3", "h=1..3"}, .settings = {{"feedback", "h=y,reset=100"}, {"by-value", "gain"}}});
  const Bindings bindings(program);
  set_value(bindings, "gain", 1.0F);
  const auto frame = [&](const History& history, const std::vector<float>& elements) {
    const Tensor x = filled({f32, {std::ssize(elements)}}, elements);
    bindings.set("x", x);
    history.advance(bindings);
    return run(bindings, x);
  };
  EXPECT_THAT(refusal([&] { run(bindings, filled({f32, {1}}, {0})); }), HasSubstr("advance a history"));
  const History left(program);
  const History right(program);
  EXPECT_THAT(frame(left, {1, 2}), ElementsAre(101, 102));
  EXPECT_THAT(frame(right, {5}), ElementsAre(105));
  EXPECT_THAT(frame(left, {1, 2}), ElementsAre(102, 104));
  EXPECT_THAT(frame(left, {1, 2}), ElementsAre(103, 106));
  left.reset();
  EXPECT_THAT(frame(left, {1, 2}), ElementsAre(101, 102));
  EXPECT_THAT(frame(right, {5}), ElementsAre(110));
  // Only a picture can be resampled.
  EXPECT_THAT(frame(right, {1, 2, 3}), ElementsAre(101, 102, 103));

  const Program other = device.compile(relu_graph({f32, {1}}));
  EXPECT_THAT(refusal([&] { left.advance(Bindings(other)); }), HasSubstr("of different programs"));
  EXPECT_THAT(refusal([&] { const History none(other); }), HasSubstr("with the option feedback"));
}

TEST_P(OnEachDevice, SlicesGiveTheBitsOfAWholeRun) {
  const Bindings bindings(device.compile(upscaler_graph(f32, 1, 8), {.shapes = {"1x3x12x16"}}));
  const Tensor x = filled({f32, {1, 3, 12, 16}}, seeded_floats(3 * 12 * 16));
  const std::vector<float> whole = run(bindings, x);
  const Tensor y = bindings.output("y");
  const std::vector<float> cleared(whole.size(), -1);
  const auto run_in_slices = [&](int count) {
    // What an earlier run left in scratch memory would hide a piece that no slice has.
    set_slice(bindings, 0, 1);
    x.upload(std::vector<float>(3 * 12 * 16));
    bindings.run();
    x.upload(seeded_floats(3 * 12 * 16));
    y.upload(cleared);
    for (int index = 0; index < count; ++index) {
      set_slice(bindings, index, count);
      bindings.run();
      if (index == 0 && count > 1) {
        EXPECT_TRUE(y.download<float>() != whole) << "the first slice did it all";
      }
    }
    EXPECT_TRUE(y.download<float>() == whole) << count << " slices";
  };
  for (const int count : {2, 7}) run_in_slices(count);
  EXPECT_EQ(measure_slices(bindings, 1000), 1);
  const int most = measure_slices(bindings, 1e-12);
  EXPECT_GE(most, 1);
  run_in_slices(most);

  EXPECT_THAT(refusal([&] { set_slice(bindings, 4, 4); }), HasSubstr("no slice 4 of 4"));
  EXPECT_THAT(refusal([&] { set_slice(bindings, 0, 0); }), HasSubstr("1 to 4096 slices"));
  EXPECT_THAT(refusal([&] { measure_slices(bindings, NAN); }), HasSubstr("more than 0 seconds"));
}

TEST(Slices, SurviveTheDebugLayersSearchForNans) {
  const Device device = Device::open("cpu");
  const Bindings bindings(device.compile(
      upscaler_graph(f32, 4, 8),
      {.shapes = {"1x3x4x4"}, .settings = {{"debug", "nan"}}, .log = [](void*, const char*) {}}));
  const Tensor x = device.allocate({f32, {1, 3, 4, 4}});
  const Tensor y = device.allocate({f32, {1, 3, 8, 8}});
  x.upload(seeded_floats(3 * 4 * 4));
  bindings.set("x", x);
  bindings.set("y", y);
  bindings.run();
  const std::vector<float> whole = y.download<float>();
  for (int index = 0; index < 3; ++index) {
    set_slice(bindings, index, 3);
    bindings.run();
  }
  EXPECT_EQ(y.download<float>(), whole);
}

TEST_P(OnEachDevice, ALongKernelIsCutWhereTheApiCan) {
  constexpr int64_t kCount = 1 << 23;
  const Graph graph;
  graph.output("y", graph.node("Expand", {graph.input("x", f32, {1}), graph.integers({kCount})}));
  const Bindings bindings(device.compile(graph));
  const Tensor y = device.allocate({f32, {kCount}});
  std::vector<float> elements(kCount);
  y.upload(elements);
  bindings.set("x", filled({f32, {1}}, {1}));
  bindings.set("y", y);
  const bool cuts = GetParam() == "vulkan" || GetParam() == "d3d12";
  for (int index = 0; index < 2; ++index) {
    set_slice(bindings, index, 2);
    bindings.run();
    y.download(elements.data(), sizeof(float) * kCount);
    const double done = static_cast<double>(std::count(elements.begin(), elements.end(), 1.0F)) / kCount;
    EXPECT_NEAR(done, cuts && index == 0 ? 0.5 : 1, cuts && index == 0 ? 0.125 : 0);
  }
}

TEST_P(OnEachDevice, AVideoFrameIsOneTensorWithAPitch) {
  const Bindings bindings(
      device.compile(relu_graph({f32, {1, 3, 2, 2}}), {.textures = {"x=nv12,matrix=bt601", "y=nv12"}}));
  constexpr int64_t kPitch = 128;
  const TensorDesc frame = {.type = u8, .sizes = {3, 2}, .strides = {kPitch, 1}};
  // Pure red is 81, 90, 240 in BT.601, and 63, 102, 240 in BT.709.
  std::vector<uint8_t> bytes(frame.bytes(), 81);
  bytes[2 * kPitch] = 90;
  bytes[2 * kPitch + 1] = 240;
  const Tensor x = device.allocate(frame);
  const Tensor y = device.allocate(frame);
  x.upload(bytes);
  y.upload(bytes);
  bindings.set("x", x);
  bindings.set("y", y);
  EXPECT_THAT(refusal([&] {
                bindings.set("x", device.allocate({u8, {2, 2, 3}}));
              }),
              HasSubstr("a frame is one tensor of HEIGHT*3/2 x WIDTH"));
  bindings.run();
  const std::vector<uint8_t> result = y.download<uint8_t>();
  for (const int64_t luma : {int64_t{0}, int64_t{1}, kPitch, kPitch + 1}) EXPECT_NEAR(result[luma], 63, 1);
  EXPECT_NEAR(result[2 * kPitch], 102, 1);
  EXPECT_NEAR(result[2 * kPitch + 1], 240, 1);
  EXPECT_EQ(result[2], 81) << "the gap between the rows was written to";
}

}  // namespace
}  // namespace nnpass::api_test
