// What frames cost on a GPU.
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>

#include "api/frame_networks.h"
#include "api/vulkan/recorded_frames.h"

namespace nnpass::api_test {
namespace {

/// For scripts/gpu-check, which gives them the GPU to themselves.
class FrameTimesOnAGpu : public RecordedFrames {
 protected:
  void SetUp() override {
    if (std::getenv("NNPASS_TEST_TIMES") == nullptr) GTEST_SKIP() << "NNPASS_TEST_TIMES is not set";
    RecordedFrames::SetUp();
  }

  std::vector<Device> gpus() {
    std::vector<Device> devices = {adopt()};
    if (std::ranges::count(device_ids(), "cuda") != 0) devices.push_back(Device::open("cuda"));
    return devices;
  }

  static Bindings bound_at(const Device& device, const Program& program, const Sizes& sizes) {
    const Bindings bindings(program);
    const Tensor x = device.allocate({f16, sizes});
    // Halves from 0.125 to 1.
    std::vector<uint16_t> halves(x.desc().bytes() / 2);
    std::minstd_rand generator(1);
    for (uint16_t& half : halves) half = static_cast<uint16_t>(0x3000 + generator() % 0xc00);
    x.upload(halves);
    bindings.set("x", x);
    bindings.set("y", device.allocate(bindings.describe_output("y")));
    return bindings;
  }

  static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  /// The microseconds of the host's time for `prepare`, and for recording or starting a run after it.
  double host_time(const Device& device, const Bindings& bindings, const std::function<void(int)>& prepare,
                   VkCommandBuffer recorded = VK_NULL_HANDLE) const {
    const bool records = std::string(device.info().api) == "vulkan";
    const renderer::Commands commands = gpu->make_commands();
    std::vector<double> times;
    for (int frame = 0; frame < 41; ++frame) {
      if (records) gpu->begin(commands);
      const auto start = std::chrono::steady_clock::now();
      prepare(frame);
      if (recorded != VK_NULL_HANDLE) vkCmdExecuteCommands(commands.buffer, 1, &recorded);
      if (records && recorded == VK_NULL_HANDLE) vulkan::record(commands.buffer, bindings);
      const std::optional<Completion> run = records ? std::nullopt : std::optional(bindings.run());
      times.push_back(
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
      if (records) gpu->submit(commands);
      // A thread that slept would be timed while its core wakes up, which a busy render thread's does not.
      while (run ? !run->is_done() : vkGetFenceStatus(gpu->device, commands.fence) == VK_NOT_READY) continue;
    }
    return median(times);
  }

  const Graph upscaler = upscaler_graph(f16, 16, 64);
};

TEST_F(FrameTimesOnAGpu, ARangeOfSizesCostsLittle) {
  for (const Device& device : gpus()) {
    const char* api = device.info().api;
    const Program ranged = device.compile(upscaler, {.shapes = {"1x3x360..1080x640..1920"}});
    for (const auto& [height, width] : {std::pair(360, 640), {540, 960}, {703, 1250}, {1080, 1920}}) {
      const std::string shape = "1x3x" + std::to_string(height) + "x" + std::to_string(width);
      const Sizes sizes = {1, 3, height, width};
      const Bindings free = bound_at(device, ranged, sizes);
      const Bindings fixed = bound_at(device, device.compile(upscaler, {.shapes = {shape}}), sizes);
      std::vector<double> ratios(7);
      for (double& ratio : ratios) ratio = free.time(3) / fixed.time(3);
      std::printf("%s %s: %.0f us alone, and %.3f times that in a range\n", api, shape.c_str(),
                  fixed.time(5) / 5 * 1e6, median(ratios));
      EXPECT_LT(median(ratios), 1.15) << api << " " << shape;
    }

    const Bindings bindings = bound_at(device, ranged, {1, 3, 1080, 1920});
    const Tensor x = device.allocate(ranged.inputs()[0].desc);
    const Tensor y = bindings.output("y");
    const double time = host_time(device, bindings, [&](int frame) {
      bindings.set("x", x.view({f16, {1, 3, 360 + frame, 640 + frame}}));
      bindings.set("y", y.view(bindings.describe_output("y")));
    });
    std::printf("%s: %.1f us of the host's time for a frame of a new size\n", api, time);
    EXPECT_LT(time, 100) << api;
  }
}

TEST_F(FrameTimesOnAGpu, FourSlicesAreEven) {
  for (const Device& device : gpus()) {
    const Bindings bindings =
        bound_at(device, device.compile(upscaler, {.shapes = {"1x3x540x960"}}), {1, 3, 540, 960});
    const Tensor y = bindings.output("y");
    bindings.run();
    const std::vector<uint16_t> expected = y.download<uint16_t>();
    for (const char* basis : {"estimated", "measured"}) {
      y.upload(std::vector<uint16_t>(expected.size()));
      for (int slice = 0; slice < 4; ++slice) {
        set_slice(bindings, slice, 4);
        bindings.run();
      }
      EXPECT_TRUE(y.download<uint16_t>() == expected);

      // The whole run comes last.
      std::array<std::vector<double>, 5> times;
      for (int i = 0; i < 5 * 7; ++i) {
        set_slice(bindings, i % 5 % 4, i % 5 == 4 ? 1 : 4);
        times.at(i % 5).push_back(bindings.time(3) / 3 * 1e6);
      }
      const double share = median(times[4]) / 4;
      std::printf("%s, %s: slices of %.0f, %.0f, %.0f and %.0f us, for a share of %.0f us\n",
                  device.info().api, basis, median(times[0]), median(times[1]), median(times[2]),
                  median(times[3]), share);
      for (int slice = 0; slice < 4; ++slice) EXPECT_LT(median(times.at(slice)), share * 1.25);
      EXPECT_THAT(measure_slices(bindings, share * 1.25e-6), testing::AnyOf(4, 5));
    }
  }
}

TEST_F(FrameTimesOnAGpu, ImagesCostLittleMoreThanTensors) {
  const Device device = adopt();
  const Bindings tensors =
      bound_at(device, device.compile(upscaler, {.shapes = {"1x3x540x960"}}), {1, 3, 540, 960});
  const Bindings images(
      device.compile(upscaler, {.shapes = {"1x3x540x960"}, .textures = {"x=rgba8", "y=rgba8"}}));
  const renderer::Commands commands = gpu->make_commands();
  gpu->begin(commands);
  for (const auto& [name, scale] : {std::pair("x", 1U), {"y", 2U}}) {
    const renderer::Image image = gpu->make_image(VK_FORMAT_R8G8B8A8_UNORM, {960 * scale, 540 * scale},
                                                  VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT);
    change_layout(commands.buffer, image, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
    images.set(name, vulkan::texture(device, {.image = image.image,
                                              .format = image.info.format,
                                              .extent = image.extent(),
                                              .usage = image.info.usage,
                                              .layout = VK_IMAGE_LAYOUT_GENERAL}));
  }
  gpu->submit(commands);
  gpu->wait(commands);
  std::vector<double> ratios(7);
  for (double& ratio : ratios) ratio = images.time(3) / tensors.time(3);
  std::printf("vulkan: %.0f us with tensors, and %.3f times that with images\n", tensors.time(5) / 5 * 1e6,
              median(ratios));
  EXPECT_LT(median(ratios), 1.05);
}

TEST_F(FrameTimesOnAGpu, RecordingResNet50IsQuick) {
  const Graph graph;
  Value y = relu(seeded_conv(graph.input("x", f16, {1, 3, 224, 224}), f16, 3, 64, 7, 2));
  y = graph.node("MaxPool", {y}, {{"kernel_shape", {3, 3}}, {"strides", {2, 2}}, {"pads", {1, 1, 1, 1}}});
  int64_t channels = 64;
  for (const auto& [width, blocks] : {std::pair<int64_t, int>(64, 3), {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block, channels = 4 * width) {
      const int64_t stride = block == 0 && width > 64 ? 2 : 1;
      const Value narrow =
          relu(seeded_conv(relu(seeded_conv(y, f16, channels, width, 1)), f16, width, width, 3, stride));
      y = relu(seeded_conv(narrow, f16, width, 4 * width, 1) +
               (block == 0 ? seeded_conv(y, f16, channels, 4 * width, 1, stride) : y));
    }
  }
  graph.output("y", seeded_conv(graph.node("GlobalAveragePool", {y}), f16, channels, 1000, 1));
  const Device device = adopt();
  const Bindings bindings = bound_at(device, device.compile(graph), {1, 3, 224, 224});
  const auto unchanged = [](int) {};
  const double afresh = host_time(device, bindings, unchanged);
  const double reused = host_time(device, bindings, unchanged, recorded_once(bindings));
  std::printf("vulkan: %.1f us of the host's time to record ResNet-50, and %.1f us to reuse that\n", afresh,
              reused);
  EXPECT_LT(afresh, 100);
  EXPECT_LT(reused, afresh);
}

}  // namespace
}  // namespace nnpass::api_test
