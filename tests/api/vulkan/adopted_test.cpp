// nnpass as a guest on the application's Vulkan device, with the plainest queue that can compute.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <optional>

#include "api/support.h"
#include "api/vulkan/watched_loader.h"
#include "nnpass/nnpass_vulkan.hpp"
#include "renderer/gpu.h"

namespace nnpass::api_test {
namespace {

using renderer::Buffer;
using renderer::Image;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr VkBufferUsageFlags kCopiedBuffer =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
constexpr VkImageUsageFlags kCopiedImage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;

class Adopted : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(device_ids(), "vulkan") != 0) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "CI needs a Vulkan device";
    GTEST_SKIP() << "there is no Vulkan device";
  }

  void TearDown() override { stop_watching(); }

  /// With no queue, unless `change` gives one.
  Device adopt(VkQueueFlags flags = VK_QUEUE_COMPUTE_BIT,
               const std::function<void(vulkan::DeviceDesc&)>& change = {}) {
    gpu = std::make_unique<renderer::Gpu>(flags);
    // An application's own chain, which nnpass has to use rather than repeat.
    VkPhysicalDeviceVulkan12Features own = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    gpu->create_info.pNext = &own;
    vulkan::DeviceDesc desc = {.instance = gpu->instance,
                               .physical_device = gpu->physical,
                               .create_info = &gpu->create_info,
                               .get_instance_proc_addr = watched_loader,
                               .has_debug_utils = VK_TRUE};
    std::optional<vulkan::Request> request;
    if (wants_features) request = vulkan::request_features(desc, gpu->create_info);
    gpu->create_device();
    desc.device = gpu->device;
    if (change) change(desc);
    return vulkan::adopt(desc);
  }

  void submit(const std::function<void(VkCommandBuffer)>& record) const {
    const renderer::Commands commands = gpu->make_commands();
    gpu->begin(commands);
    record(commands.buffer);
    gpu->submit(commands);
    gpu->wait(commands);
  }

  /// Two floats, in a buffer that the host can see.
  struct Row {
    Tensor tensor;
    std::span<float> values;
  };

  Row row(const Device& device, float first = 0, float second = 0) const {
    constexpr VkDeviceSize kOffset = 256;
    const Buffer buffer = gpu->make_buffer(kOffset + 8, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
    const std::span values(reinterpret_cast<float*>(&buffer.bytes[kOffset]), 2);
    values[0] = first;
    values[1] = second;
    return {vulkan::buffer(device, {f32, {1, 2}},
                           {.buffer = buffer.buffer, .usage = buffer.usage, .offset = kOffset, .bytes = 8}),
            values};
  }

  static Bindings bound(Bindings bindings, const Tensor& x, const Tensor& y) {
    bindings.set("x", x);
    bindings.set("y", y);
    return bindings;
  }

  static vulkan::TextureDesc whole(const Image& image) {
    return {.image = image.image,
            .format = image.info.format,
            .extent = image.extent(),
            .usage = image.info.usage,
            .layout = VK_IMAGE_LAYOUT_GENERAL};
  }

  static void fill_last_mip_and_layer(VkCommandBuffer commands, const Image& image, const Buffer& texels,
                                      VkExtent2D size) {
    change_layout(commands, image, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
    const VkBufferImageCopy copy = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, image.info.mipLevels - 1,
                                                         image.info.arrayLayers - 1, 1},
                                    .imageExtent = {size.width, size.height, 1}};
    vkCmdCopyBufferToImage(commands, texels.buffer, image.image, VK_IMAGE_LAYOUT_GENERAL, 1, &copy);
  }

  bool wants_features = true;
  std::unique_ptr<renderer::Gpu> gpu;
};

TEST_F(Adopted, RecordsWithNoQueueNoWaitAndNoAllocation) {
  watch_vulkan_calls();
  const Device device = adopt();
  const Program program = compile_two_steps(device);
  const Row y = row(device);
  const Bindings bindings = bound(Bindings(program), row(device, 1, 2).tensor, y.tensor);
  const VulkanCalls before = stop_watching();
  for (const char* name : {"vkQueueSubmit", "vkGetDeviceQueue", "vkWaitForFences"})
    EXPECT_FALSE(before.counts.contains(name));
  EXPECT_THAT(refusal([&] { bindings.run(); }), HasSubstr("adopted without a queue"));

  submit([&](VkCommandBuffer commands) {
    EXPECT_THAT(refusal([&] { vulkan::record(commands, bindings); }),
                HasSubstr("call record_initialize first"));
    vulkan::record_initialize(commands, program);
    watch_vulkan_calls();
    vulkan::record(commands, bindings);
    const VulkanCalls during = stop_watching();
    // Both steps have the same pipeline.
    EXPECT_THAT(during.counts, ElementsAre(Pair("vkCmdBindDescriptorSets", 2), Pair("vkCmdBindPipeline", 1),
                                           Pair("vkCmdDispatch", 2), Pair("vkCmdPipelineBarrier", 2)));
    EXPECT_EQ(during.heap_allocations, 0);
    EXPECT_THAT(during.labels, ElementsAre("nnpass", HasSubstr("MatMul"), HasSubstr("MatMul")));
  });
  EXPECT_THAT(std::vector(y.values.begin(), y.values.end()), ElementsAre(37, 54));
}

TEST_F(Adopted, AReplayDrawsAnewAndItsIndicesCanBeAskedAbout) {
  const Device device = adopt();
  const Program program = device.compile(lookup_graph(true));
  const Row x = row(device, 0, 2);
  const Row y = row(device);
  const Bindings bindings = bound(Bindings(program), x.tensor, y.tensor);
  submit([&](VkCommandBuffer commands) { vulkan::record_initialize(commands, program); });
  const renderer::Commands commands = gpu->make_commands();
  const VkCommandBufferBeginInfo reusable = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  vkBeginCommandBuffer(commands.buffer, &reusable);
  vulkan::record(commands.buffer, bindings);
  vkEndCommandBuffer(commands.buffer);
  const auto replay = [&] {
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands.buffer};
    vkQueueSubmit(gpu->queue, 1, &info, VK_NULL_HANDLE);
    vkQueueWaitIdle(gpu->queue);
    return std::vector(y.values.begin(), y.values.end());
  };
  EXPECT_NE(replay(), replay());
  bindings.check_indices();
  x.values[1] = 3;
  replay();
  EXPECT_THAT(refusal([&] { bindings.check_indices(); }), HasSubstr(R"(node "lookup")"));
  x.values[1] = 1;
  EXPECT_NEAR(replay()[1], 20.5, 0.5);
  bindings.check_indices();
}

TEST_F(Adopted, ASuppressionIsRecorded) {
  // Two boxes that overlap, with the scores x. y is the position of the one that is kept, and then a zero.
  Graph graph;
  const Value scores = graph.node("Reshape", {graph.input("x", f32, {1, 2}), graph.integers({1, 1, 2})});
  const Value boxes = graph.constant({1, 2, 4}, {0, 0, 2, 2, 1, 1, 3, 3});
  const Value kept = graph.node("NonMaxSuppression", {boxes, scores, graph.integers({2})});
  const Value positions =
      graph.node("Transpose", {graph.node("Gather", {kept, graph.integers({2})}, {{"axis", 1}})});
  graph.output("y", graph.node("Cast", {positions}, {{"to", NNPASS_FLOAT32}}));

  const Device device = adopt();
  const Program program = device.compile(graph, {.settings = {{"padded", "y"}}});
  const Row y = row(device, 9, 9);
  Bindings bindings = bound(Bindings(program), row(device, 0.25, 0.75).tensor, y.tensor);
  const Buffer shape = gpu->make_buffer(16, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
  bindings.set("y.shape", vulkan::buffer(device, {i64, {2}},
                                         {.buffer = shape.buffer, .usage = shape.usage, .bytes = 16}));
  submit([&](VkCommandBuffer commands) {
    vulkan::record_initialize(commands, program);
    vulkan::record(commands, bindings);
  });
  EXPECT_THAT(std::vector(y.values.begin(), y.values.end()), ElementsAre(1, 0));
  EXPECT_EQ(reinterpret_cast<const int64_t*>(&shape.bytes[0])[1], 1);
}

TEST_F(Adopted, OverlapIsSeenThroughTwoHandles) {
  const Device device = adopt();
  const Buffer buffer = gpu->make_buffer(16, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
  const auto wrapped = [&] {
    return vulkan::buffer(device, {f32, {2, 2}},
                          {.buffer = buffer.buffer, .usage = buffer.usage, .bytes = 16});
  };
  Graph turning;
  turning.output("y", turning.node("Transpose", {turning.input("x", f32, {2, 2})}));
  const Bindings on_buffer = bound(Bindings(device.compile(turning)), wrapped(), wrapped());

  const Image image = gpu->make_image(VK_FORMAT_R8_UNORM, {8, 4}, kCopiedImage);
  const auto from_column = [&](int32_t x) {
    vulkan::TextureDesc part = whole(image);
    part.rectangle = {{x, 0}, {3, 2}};
    return vulkan::texture(device, part);
  };
  Graph forking;
  const Value x = forking.input("x", f32, {1, 1, 2, 3});
  forking.output("y", relu(x));
  forking.output("z", sigmoid(x));
  const Program program = device.compile(forking, {.textures = {"x=r8", "y=r8", "z=r8"}});
  const Bindings on_image = bound(Bindings(program), from_column(0), from_column(0));
  submit([&](VkCommandBuffer commands) {
    EXPECT_THAT(refusal([&] { vulkan::record(commands, on_buffer); }), HasSubstr("overlap"));
    on_image.set("z", from_column(2));
    EXPECT_THAT(refusal([&] { vulkan::record(commands, on_image); }),
                HasSubstr(R"("y" and output "z" overlap)"));
    on_image.set("z", from_column(3));
    change_layout(commands, image, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
    vulkan::record(commands, on_image);
  });
}

TEST_F(Adopted, ProgramsSharePipelinesAndScratchAndUseTheApplicationsAllocator) {
  int buffers = 0;
  struct Pool {
    renderer::Gpu* gpu;
    int* buffers;
  } pool = {nullptr, &buffers};
  {
    wants_features = false;
    const Device device = adopt(VK_QUEUE_COMPUTE_BIT, [&](vulkan::DeviceDesc& desc) {
      pool.gpu = gpu.get();
      desc.user_data = &pool;
      desc.create_buffer = [](void* user, const VkBufferCreateInfo* info, VkBuffer* buffer, void** mapped,
                              void** allocation) {
        const Buffer made = static_cast<Pool*>(user)->gpu->make_buffer(info->size, info->usage);
        *buffer = made.buffer;
        if (mapped != nullptr) *mapped = made.bytes.data();
        *allocation = static_cast<Pool*>(user)->buffers;
        ++*static_cast<int*>(*allocation);
        return VK_SUCCESS;
      };
      desc.destroy_buffer = [](void*, VkBuffer, void* allocation) { --*static_cast<int*>(allocation); };
    });
    const Program first = compile_two_steps(device);
    watch_vulkan_calls();
    const Program second = compile_two_steps(device);
    EXPECT_THAT(stop_watching().counts, testing::IsEmpty());

    const Tensor scratch = device.allocate({u8, {static_cast<int64_t>(first.info().scratch_bytes)}});
    const Tensor between = device.allocate({f32, {1, 2}});
    EXPECT_EQ(vulkan::buffer_of(between).bytes, 8);
    const Row y = row(device);
    const Bindings one = bound(Bindings(first, scratch), row(device, 1, 2).tensor, between);
    const Bindings two = bound(Bindings(second, scratch), between, y.tensor);
    const auto run_both = [&](VkCommandBuffer commands) {
      for (const Program& program : {first, second}) vulkan::record_initialize(commands, program);
      for (const Bindings& bindings : {one, two}) vulkan::record(commands, bindings);
    };
    submit(run_both);
    EXPECT_EQ(std::exchange(y.values[0], 0), 1069);

    const int resident = buffers;
    first.evict();
    EXPECT_EQ(buffers, resident - 1);
    first.make_resident();
    submit([&](VkCommandBuffer commands) {
      EXPECT_THAT(refusal([&] { vulkan::record(commands, one); }), HasSubstr("call record_initialize first"));
      run_both(commands);
    });
    EXPECT_EQ(y.values[0], 1069);
  }
  EXPECT_EQ(buffers, 0);
}

TEST_F(Adopted, KeepsPipelinesOnDisk) {
  const std::string folder = testing::TempDir() + "nnpass_pipelines_" + std::to_string(getpid());
  const char* const before = std::getenv("NNPASS_CACHE_DIR");
  const std::string usual = before != nullptr ? before : "";
  setenv("NNPASS_CACHE_DIR", folder.c_str(), 1);
  for (const bool is_first : {true, false}) {
    const Device device = adopt();
    watch_vulkan_calls();
    device.compile(relu_graph({f32, {4}}));
    EXPECT_EQ(stop_watching().counts.contains("vkGetPipelineCacheData"), is_first);
  }
  setenv("NNPASS_CACHE_DIR", usual.c_str(), 1);
  std::filesystem::remove_all(folder);
}

TEST_F(Adopted, RunsOnTheQueueThatItIsGiven) {
  const Device device = adopt(VK_QUEUE_COMPUTE_BIT, [&](vulkan::DeviceDesc& desc) {
    desc.queue = gpu->queue;
    desc.queue_family = gpu->queue_family;
  });
  const Tensor y = device.allocate({f32, {1, 2}});
  bound(Bindings(device.compile(two_step_graph())), row(device, 1, 2).tensor, y).run();
  EXPECT_THAT(y.download<float>(), ElementsAre(37, 54));
}

/// The layer's silence in all other tests means something only if it speaks here.
TEST_F(Adopted, TheValidationLayerNoticesAMissingBarrier) {
  if (std::getenv("VK_INSTANCE_LAYERS") == nullptr)
    GTEST_SKIP() << "only ctest switches the validation layer on";
  const Device device = adopt();
  const Program program = compile_two_steps(device);
  const Bindings bindings = bound(Bindings(program), row(device).tensor, row(device).tensor);
  submit([&](VkCommandBuffer commands) { vulkan::record_initialize(commands, program); });

  std::vector<std::string> messages;
  const VkDebugUtilsMessengerCreateInfoEXT info = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = [](VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                            const VkDebugUtilsMessengerCallbackDataEXT* data, void* user) -> VkBool32 {
        static_cast<std::vector<std::string>*>(user)->emplace_back(data->pMessageIdName);
        return VK_FALSE;
      },
      .pUserData = &messages};
  const auto function = [&](const char* name) { return vkGetInstanceProcAddr(gpu->instance, name); };
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(function("vkCreateDebugUtilsMessengerEXT"))(
      gpu->instance, &info, nullptr, &messenger);
  const renderer::Commands commands = gpu->make_commands();
  gpu->begin(commands);
  watch_vulkan_calls().drops_barriers = true;
  vulkan::record(commands.buffer, bindings);
  stop_watching();
  reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(function("vkDestroyDebugUtilsMessengerEXT"))(
      gpu->instance, messenger, nullptr);
  EXPECT_THAT(messages, Contains("SYNC-HAZARD-READ-AFTER-WRITE"));
}

Graph picture_graph(int64_t channels, int64_t height = 2, int64_t width = 3) {
  Graph graph;
  graph.output("y", graph.node("Identity", {graph.input("x", f32, {1, channels, height, width})}));
  return graph;
}

/// The driver's own clear and blit say what each format's texels mean.
TEST_F(Adopted, TexturesMeanWhatTheyDoToTheDriver) {
  struct Format {
    VkFormat format;
    std::string name;
    int channels;
    float step;
  };
  const std::vector<Format> formats = {{VK_FORMAT_R8_UNORM, "r8", 1, 0.004F},
                                       {VK_FORMAT_R8G8_UNORM, "rg8", 2, 0.004F},
                                       {VK_FORMAT_R8G8B8A8_UNORM, "rgba8", 4, 0.004F},
                                       {VK_FORMAT_R8G8B8A8_SRGB, "rgba8-srgb", 4, 0.01F},
                                       {VK_FORMAT_B8G8R8A8_UNORM, "bgra8", 4, 0.004F},
                                       {VK_FORMAT_B8G8R8A8_SRGB, "bgra8-srgb", 4, 0.01F},
                                       {VK_FORMAT_A2B10G10R10_UNORM_PACK32, "rgb10a2", 4, 0.001F},
                                       {VK_FORMAT_B10G11R11_UFLOAT_PACK32, "r11g11b10f", 3, 0.016F},
                                       {VK_FORMAT_R16G16_UNORM, "rg16", 2, 1e-4F},
                                       {VK_FORMAT_R16G16B16A16_SFLOAT, "rgba16f", 4, 0.001F},
                                       {VK_FORMAT_R32G32B32A32_SFLOAT, "rgba32f", 4, 0},
                                       {VK_FORMAT_D16_UNORM, "d16", 1, 1e-4F},
                                       {VK_FORMAT_D32_SFLOAT, "d32f", 1, 0}};
  const Device device = adopt(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
  const VkClearColorValue colour = {{0.1F, 0.45F, 0.8F, 2.0F / 3}};
  for (const Format& tested : formats) {
    SCOPED_TRACE(tested.name);
    const VkImageSubresourceRange all = {renderer::aspect_of(tested.format), 0, 1, 0, 1};
    const bool is_depth = all.aspectMask == VK_IMAGE_ASPECT_DEPTH_BIT;
    const Image in = gpu->make_image(tested.format, {3, 2}, kCopiedImage);
    const Image out = gpu->make_image(is_depth ? VK_FORMAT_R32_SFLOAT : tested.format, {3, 2}, kCopiedImage);
    const Image floats = gpu->make_image(VK_FORMAT_R32G32B32A32_SFLOAT, {3, 2}, kCopiedImage);
    const Buffer result = gpu->make_buffer(6 * sizeof(colour), kCopiedBuffer);
    // The scales keep a fault in decoding from being undone by the same one in encoding.
    constexpr std::array kScales = {0.5F, 0.25F, 0.75F, 0.5F};
    std::string scales;
    for (int i = 0; i < tested.channels; ++i)
      scales += (i == 0 ? ",scale=" : ":") + std::to_string(kScales.at(i));
    const Program program =
        device.compile(picture_graph(tested.channels),
                       {.textures = {"x=" + tested.name + scales, "y=" + (is_depth ? "r32f" : tested.name)}});
    const Bindings bindings =
        bound(Bindings(program), vulkan::texture(device, whole(in)), vulkan::texture(device, whole(out)));
    submit([&](VkCommandBuffer commands) {
      vulkan::record_initialize(commands, program);
      for (const Image& image : {in, out, floats})
        change_layout(commands, image, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
      const VkClearDepthStencilValue depth = {colour.float32[0]};
      if (is_depth) vkCmdClearDepthStencilImage(commands, in.image, VK_IMAGE_LAYOUT_GENERAL, &depth, 1, &all);
      if (!is_depth) vkCmdClearColorImage(commands, in.image, VK_IMAGE_LAYOUT_GENERAL, &colour, 1, &all);
      vulkan::record(commands, bindings);
      change_layout(commands, out, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_GENERAL);
      const VkImageSubresourceLayers layer = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1};
      const VkImageBlit blit = {layer, {{}, {3, 2, 1}}, layer, {{}, {3, 2, 1}}};
      vkCmdBlitImage(commands, out.image, VK_IMAGE_LAYOUT_GENERAL, floats.image, VK_IMAGE_LAYOUT_GENERAL, 1,
                     &blit, VK_FILTER_NEAREST);
      change_layout(commands, floats, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
      copy_to_buffer(commands, floats, result);
    });
    const auto* last = reinterpret_cast<const float*>(result.bytes.data()) + 5 * 4;
    for (int i = 0; i < tested.channels; ++i)
      EXPECT_NEAR(last[i], colour.float32[i] * kScales.at(i), tested.step) << "channel " << i;
  }
}

TEST_F(Adopted, BindsARectangleOfAMipAndLayer) {
  const Device device = adopt();
  const Image in = gpu->make_image(VK_FORMAT_R8_UNORM, {10, 8}, kCopiedImage, 2, 3);
  const Image out = gpu->make_image(VK_FORMAT_R8_UNORM, {5, 4}, kCopiedImage);
  const Buffer texels = gpu->make_buffer(20, kCopiedBuffer);
  const Buffer result = gpu->make_buffer(20, kCopiedBuffer);
  std::iota(texels.bytes.begin(), texels.bytes.end(), 0);
  vulkan::TextureDesc from = whole(in);
  from.mip = 1;
  from.layer = 2;
  from.rectangle = {{2, 1}, {3, 2}};
  vulkan::TextureDesc to = whole(out);
  to.rectangle = {{1, 2}, {3, 2}};
  const Program program = device.compile(picture_graph(1), {.textures = {"x=r8", "y=r8,scale=10"}});
  const Bindings bindings =
      bound(Bindings(program), vulkan::texture(device, from), vulkan::texture(device, to));
  submit([&](VkCommandBuffer commands) {
    for (const Image& image : {in, out}) fill_last_mip_and_layer(commands, image, texels, {5, 4});
    vulkan::record(commands, bindings);
    change_layout(commands, out, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
    copy_to_buffer(commands, out, result);
  });
  EXPECT_THAT(std::vector(result.bytes.begin(), result.bytes.end()),
              ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 70, 80, 90, 14, 15, 120, 130, 140, 19));
}

TEST_F(Adopted, ShadersMoveTheSameTexelsAsTransfers) {
  struct Format {
    VkFormat format;
    std::string name;
    int channels;
    uint32_t bytes;
  };
  const std::vector<Format> formats = {{VK_FORMAT_R8G8B8A8_UNORM, "rgba8", 4, 4},
                                       {VK_FORMAT_B8G8R8A8_UNORM, "bgra8", 4, 4},
                                       {VK_FORMAT_R16G16_UNORM, "rg16", 2, 4},
                                       {VK_FORMAT_R16G16B16A16_SFLOAT, "rgba16f", 4, 8},
                                       {VK_FORMAT_R32G32_SFLOAT, "rg32f", 2, 8}};
  const Device device = adopt();
  constexpr VkExtent2D kSize = {37, 19};
  for (const Format& tested : formats) {
    SCOPED_TRACE(tested.name);
    const Buffer texels =
        gpu->make_buffer(VkDeviceSize{kSize.width} * kSize.height * tested.bytes, kCopiedBuffer);
    // As floats, these are finite and normal.
    for (size_t i = 0; i < texels.bytes.size(); ++i)
      texels.bytes[i] = i % 2 == 0 ? i * 7 % 251 : 0x20 + i % 29;
    const Program program =
        device.compile(picture_graph(tested.channels, 18, 34),
                       {.textures = {"x=" + tested.name, "y=" + tested.name + ",scale=0.5"}});
    const auto result_with = [&](VkImageUsageFlags reading, VkImageUsageFlags writing) {
      const Image in =
          gpu->make_image(tested.format, {2 * kSize.width, 2 * kSize.height}, kCopiedImage | reading, 2, 2);
      const Image out = gpu->make_image(tested.format, kSize, kCopiedImage | writing);
      const Buffer result = gpu->make_buffer(texels.bytes.size(), kCopiedBuffer);
      vulkan::TextureDesc from = whole(in);
      from.mip = from.layer = 1;
      from.rectangle = {{2, 1}, {34, 18}};
      vulkan::TextureDesc to = whole(out);
      to.rectangle = {{1, 0}, {34, 18}};
      const Bindings bindings =
          bound(Bindings(program), vulkan::texture(device, from), vulkan::texture(device, to));
      submit([&](VkCommandBuffer commands) {
        for (const Image& image : {in, out}) fill_last_mip_and_layer(commands, image, texels, kSize);
        vulkan::record(commands, bindings);
        change_layout(commands, out, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
        copy_to_buffer(commands, out, result);
      });
      return std::vector(result.bytes.begin(), result.bytes.end());
    };
    const std::vector<uint8_t> transferred = result_with(0, 0);
    EXPECT_FALSE(std::ranges::equal(transferred, texels.bytes));
    EXPECT_TRUE(result_with(VK_IMAGE_USAGE_SAMPLED_BIT, 0) == transferred);
    if (tested.name != "bgra8") {
      EXPECT_TRUE(result_with(0, VK_IMAGE_USAGE_STORAGE_BIT) == transferred);
    }
  }
}

TEST_F(Adopted, RefusesATextureByNamingTheFix) {
  const Device device = adopt();
  const Bindings bindings(device.compile(picture_graph(1), {.textures = {"x=r8"}}));
  const vulkan::TextureDesc good = whole(gpu->make_image(VK_FORMAT_R8_UNORM, {3, 2}, kCopiedImage));
  const auto refused = [&](void (*spoil)(vulkan::TextureDesc&), nnpass_status status = NNPASS_ERROR_INVALID) {
    vulkan::TextureDesc desc = good;
    spoil(desc);
    return refusal([&] { bindings.set("x", vulkan::texture(device, desc)); }, status);
  };
  EXPECT_THAT(refused([](auto& d) { d.usage = VK_IMAGE_USAGE_SAMPLED_BIT; }),
              HasSubstr("input \"x\": create the image with VK_IMAGE_USAGE_TRANSFER_SRC_BIT"));
  EXPECT_THAT(refused([](auto& d) { d.format = VK_FORMAT_B8G8R8A8_SRGB; }),
              HasSubstr("put bgra8-srgb in its texture option"));
  EXPECT_THAT(refused([](auto& d) { d.format = VK_FORMAT_BC7_SRGB_BLOCK; }, NNPASS_ERROR_UNSUPPORTED),
              HasSubstr("use one of r8"));
  EXPECT_THAT(refused([](auto& d) { d.extent.width = 4; }),
              HasSubstr("takes 3 by 2; bind a rectangle of that size"));
  EXPECT_THAT(refused([](auto& d) {
                d.rectangle = {{1, 0}, {3, 2}};
              }),
              HasSubstr("is not a part of mip 0, which is 3x2"));
  EXPECT_THAT(refused([](auto& d) { d.mip = 2; }), HasSubstr("has no mip 2"));
  EXPECT_THAT(refused([](auto& d) { d.samples = VK_SAMPLE_COUNT_4_BIT; }), HasSubstr("resolve it first"));
  EXPECT_THAT(refused([](auto& d) { d.layout = VK_IMAGE_LAYOUT_UNDEFINED; }),
              HasSubstr("give it in VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL"));
  const Tensor texture = vulkan::texture(device, good);
  EXPECT_THAT(refusal([&] { bindings.set("y", texture); }),
              HasSubstr("compile with the option texture=y=r8"));
  EXPECT_THAT(refusal([&] { texture.view({u8, {1, 3, 1}}); }), HasSubstr("wrap a rectangle"));
  EXPECT_THAT(refusal([] { vulkan::texture(Device::open("cpu"), {}); }), HasSubstr("is NULL"));
}

TEST_F(Adopted, RefusesABufferByNamingTheFix) {
  const Device device = adopt();
  const Bindings bindings(device.compile(relu_graph({f32, {4}})));
  VkBuffer buffer = gpu->make_buffer(64, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT).buffer;
  const auto refused = [&](VkBufferUsageFlags usage, VkDeviceSize offset, VkDeviceSize bytes) {
    return refusal([&] {
      bindings.set("x", vulkan::buffer(device, {f32, {4}}, {0, buffer, usage, offset, bytes}));
    });
  };
  EXPECT_THAT(refused(VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, 0, 12),
              HasSubstr("has 12 bytes; give one of at least 16"));
  EXPECT_THAT(refused(VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, 0, VK_WHOLE_SIZE), HasSubstr("not VK_WHOLE_SIZE"));
  EXPECT_THAT(refused(VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, 2, 16), HasSubstr("must be a multiple of"));
  EXPECT_THAT(refused(kCopiedBuffer, 0, 16),
              HasSubstr("create the buffer with VK_BUFFER_USAGE_STORAGE_BUFFER_BIT"));
  EXPECT_THAT(refusal([&] {
                vulkan::buffer(Device::open("cpu"), {f32, {4}}, {0, buffer, 0, 0, 16});
              }),
              HasSubstr("needs a vulkan device"));
}

}  // namespace
}  // namespace nnpass::api_test
