// Frames that are recorded into the application's command buffers.
#include <array>
#include <tuple>

#include "api/frame_networks.h"
#include "api/vulkan/recorded_frames.h"
#include "nnpass/nnpass_saved.h"

namespace nnpass::api_test {
namespace {

TEST_F(RecordedFrames, EachPartOfASavedRangeIsRecordedWithoutAllocating) {
  const Device device = adopt(watched_loader);
  const Graph graph;
  graph.output("y", graph.node("MatMul", {graph.input("x", f32, {free_size, 2}),
                                          graph.constant({2, 2}, {1, 2, 3, 4})}));
  const CompileOptions options = {.settings = {{"size", "x[0]=1,2..40"}}};
  const auto saved = detail::make(nnpass_blob_release, nnpass_compile_to_memory, device.get(), graph.get(),
                                  detail::compile_options(options).get());
  const Program program =
      device.compile(Graph(detail::make(nnpass_graph_release, nnpass_graph_parse_saved,
                                        nnpass_blob_data(saved.get()), nnpass_blob_size(saved.get()))));
  EXPECT_EQ(program.info().compiles, 0);
  const Tensor ones = device.allocate(program.inputs()[0].desc);
  ones.upload(std::vector<float>(40 * 2, 1));
  const Bindings bindings(program);
  const renderer::Commands commands = gpu->make_commands();
  // Freeing one when the next is bound would count the validation layer's allocations.
  std::vector<Tensor> results;
  int frame = 0;
  for (const int64_t rows : {33, 1, 7, 1}) {
    const Tensor x = ones.view({f32, {rows, 2}});
    const Tensor y = results.emplace_back(device.allocate({f32, {rows, 2}}));
    gpu->begin(commands);
    watch_vulkan_calls();
    bindings.set("x", x);
    bindings.set("y", y);
    vulkan::record(commands.buffer, bindings);
    const VulkanCalls calls = stop_watching();
    gpu->submit(commands);
    gpu->wait(commands);
    EXPECT_TRUE(++frame <= 2 || calls.heap_allocations == 0) << calls.heap_allocations;
    std::vector<float> expected;
    for (int64_t row = 0; row < rows; ++row) expected.insert(expected.end(), {4, 6});
    EXPECT_EQ(y.download<float>(), expected);
  }
}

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
  const Bindings bindings(compile_two_steps(device));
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

}  // namespace
}  // namespace nnpass::api_test
