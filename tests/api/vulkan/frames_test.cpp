// Frames that are recorded into the application's command buffers, and what they cost on a GPU.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <numeric>

#include "api/frame_networks.h"
#include "api/support.h"
#include "api/vulkan/watched_loader.h"
#include "nnpass/nnpass_vulkan.hpp"
#include "renderer/gpu.h"

namespace nnpass::api_test {
namespace {

class RecordedFrames : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(device_ids(), "vulkan") != 0) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "CI needs a Vulkan device";
    GTEST_SKIP() << "there is no Vulkan device";
  }

  void TearDown() override { stop_watching(); }

  Device adopt(PFN_vkGetInstanceProcAddr loader = nullptr) {
    gpu = std::make_unique<renderer::Gpu>(VK_QUEUE_COMPUTE_BIT);
    vulkan::DeviceDesc desc = {.instance = gpu->instance,
                               .physical_device = gpu->physical,
                               .create_info = &gpu->create_info,
                               .get_instance_proc_addr = loader};
    const vulkan::Request request = vulkan::request_features(desc, gpu->create_info);
    gpu->create_device();
    desc.device = gpu->device;
    desc.queue = gpu->queue;
    desc.queue_family = gpu->queue_family;
    return vulkan::adopt(desc);
  }

  /// A secondary command buffer with one run in it, which frames in flight may share.
  VkCommandBuffer recorded_once(const Bindings& bindings) const {
    VkCommandPool pool =
        gpu->make(vkCreateCommandPool, vkDestroyCommandPool,
                  {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, gpu->queue_family});
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                             VK_COMMAND_BUFFER_LEVEL_SECONDARY, 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    renderer::check(vkAllocateCommandBuffers(gpu->device, &one, &commands));
    const VkCommandBufferInheritanceInfo nothing = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
    const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                            VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, &nothing};
    renderer::check(vkBeginCommandBuffer(commands, &begin));
    vulkan::record(commands, bindings);
    renderer::check(vkEndCommandBuffer(commands));
    return commands;
  }

  std::unique_ptr<renderer::Gpu> gpu;
};

TEST_F(RecordedFrames, ANewSizeValueAndSliceOnEachFrameAllocateNothing) {
  const Device device = adopt(watched_loader);
  const Graph graph;
  const Sizes sizes = {1, 1, free_size, free_size};
  const Value same = conv(graph.input("x", f32, sizes), graph.constant({1, 1, 1, 1}, {1}));
  graph.output("y", same * graph.input("gain", f32, {1}) + graph.input("h", f32, sizes));
  const Program program = device.compile(graph, {.shapes = {"x=1x1x2..9x2..16", "h=1x1x2..9x2..16"},
                                                 .settings = {{"feedback", "h=y"}, {"by-value", "gain"}}});
  const Tensor ones = device.allocate(program.inputs()[0].desc);
  ones.upload(std::vector<float>(9 * 16, 1));
  const History history(program);
  const std::array frames = {Bindings(program), Bindings(program), Bindings(program)};
  const std::array commands = {gpu->make_commands(), gpu->make_commands(), gpu->make_commands()};
  std::vector<Tensor> results;
  for (int frame = 0; frame < 12; ++frame) {
    const TensorDesc size = {f32, {1, 1, 2 + frame * 3 % 8, 2 + frame * 7 % 15}};
    const Tensor x = ones.view(size);
    results.push_back(device.allocate(size));
    const Bindings& bindings = frames.at(frame % 3);
    gpu->wait(commands.at(frame % 3));
    gpu->begin(commands.at(frame % 3));

    watch_vulkan_calls();
    bindings.set("x", x);
    bindings.set("y", results.back());
    set_value(bindings, "gain", static_cast<float>(frame));
    history.advance(bindings);
    for (int slice = 0; slice < 2; ++slice) {
      set_slice(bindings, slice, 2);
      vulkan::record(commands.at(frame % 3).buffer, bindings);
    }
    const VulkanCalls calls = stop_watching();
    gpu->submit(commands.at(frame % 3));
    if (frame < 3) continue;
    EXPECT_EQ(calls.heap_allocations, 0) << "frame " << frame;
    for (const auto& [name, count] : calls.counts)
      EXPECT_TRUE(name.starts_with("vkCmd") || name == "vkUpdateDescriptorSets") << name;
  }
  for (const renderer::Commands& each : commands) gpu->wait(each);
  for (size_t frame = 0; frame < results.size(); ++frame) {
    const auto sum = static_cast<float>(frame * (frame + 1)) / 2;
    EXPECT_THAT(results[frame].download<float>(), testing::Each(testing::FloatNear(sum, 1e-3F)));
  }
}

TEST_F(RecordedFrames, OneRecordingServesAgainAndAgain) {
  const Device device = adopt();
  const Bindings bindings(device.compile(two_step_graph()));
  const Tensor x = device.allocate({f32, {1, 2}});
  bindings.set("x", x);
  bindings.set("y", device.allocate({f32, {1, 2}}));
  VkCommandBuffer run = recorded_once(bindings);
  const renderer::Commands commands = gpu->make_commands();
  for (const float scale : {1.0F, 2.0F}) {
    x.upload(std::vector{scale, 2 * scale});
    gpu->begin(commands);
    vkCmdExecuteCommands(commands.buffer, 1, &run);
    gpu->submit(commands);
    gpu->wait(commands);
    EXPECT_THAT(bindings.output("y").download<float>(), testing::ElementsAre(37 * scale, 54 * scale));
  }
}

TEST_F(RecordedFrames, TakeAndGiveImagesOfVideo) {
  const Device device = adopt();
  for (const auto& [format, name, step] :
       {std::tuple(VK_FORMAT_G8_B8R8_2PLANE_420_UNORM, "nv12", 1),
        std::tuple(VK_FORMAT_G10X6_B10X6R10X6_2PLANE_420_UNORM_3PACK16, "p010", 2)}) {
    constexpr VkImageUsageFlags kUsage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;
    VkFormatProperties properties = {};
    vkGetPhysicalDeviceFormatProperties(gpu->physical, format, &properties);
    if ((properties.optimalTilingFeatures & VK_FORMAT_FEATURE_TRANSFER_SRC_BIT) == 0)
      GTEST_SKIP() << "the driver has no images of " << name;
    const renderer::Image image = gpu->make_image(format, {12, 8}, kUsage);
    const Tensor part = vulkan::texture(device, {.image = image.image,
                                                 .format = format,
                                                 .extent = image.extent(),
                                                 .usage = kUsage,
                                                 .layout = VK_IMAGE_LAYOUT_GENERAL,
                                                 .rectangle = {{4, 2}, {6, 4}}});
    // One program writes a colour into the rectangle, and another reads it back.
    const Graph copy = relu_graph({f32, {1, 3, 4, 6}});
    const Bindings encode(device.compile(copy, {.textures = {std::string("y=") + name}}));
    const Bindings decode(device.compile(copy, {.textures = {std::string("x=") + name}}));
    std::vector<float> orange(3 * 24, 0);
    std::fill_n(orange.begin(), 24, 1);
    std::fill_n(orange.begin() + 24, 24, 0.5F);
    const Tensor before = device.allocate({f32, {1, 3, 4, 6}});
    const Tensor after = device.allocate({f32, {1, 3, 4, 6}});
    before.upload(orange);
    encode.set("x", before);
    encode.set("y", part);
    decode.set("x", part);
    decode.set("y", after);
    const renderer::Buffer pair = gpu->make_buffer(4, VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    const VkBufferImageCopy last_pair = {0,         0,        0, {VK_IMAGE_ASPECT_PLANE_1_BIT, 0, 0, 1},
                                         {4, 2, 0}, {1, 1, 1}};
    const renderer::Commands commands = gpu->make_commands();
    gpu->begin(commands);
    change_layout(commands.buffer, image, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
    vulkan::record(commands.buffer, encode);
    vulkan::record(commands.buffer, decode);
    vkCmdCopyImageToBuffer(commands.buffer, image.image, VK_IMAGE_LAYOUT_GENERAL, pair.buffer, 1, &last_pair);
    gpu->submit(commands);
    gpu->wait(commands);
    EXPECT_THAT(after.download<float>(), testing::Pointwise(testing::FloatNear(0.01F), orange));
    // In BT.709 this orange has a Cb of 59.2 and a Cr of 189.1.
    EXPECT_EQ(pair.bytes[step - 1], 59);
    EXPECT_EQ(pair.bytes[2 * step - 1], 189);
  }
}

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

TEST_F(FrameTimesOnAGpu, ARecordingOfResNet50IsQuickToReuse) {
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
  EXPECT_LT(reused, 100);
}

}  // namespace
}  // namespace nnpass::api_test
