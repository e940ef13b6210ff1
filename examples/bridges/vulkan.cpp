// Vulkan draws, and the network runs on CUDA.
#include <algorithm>
#include <nnpass/nnpass_vulkan.hpp>

#include "bridges/counting.h"
#include "renderer/gpu.h"

namespace {

constexpr VkImageLayout kLayout = VK_IMAGE_LAYOUT_GENERAL;
constexpr VkImageSubresourceLayers kTopMip = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1};

void submit_and_wait(renderer::Gpu& gpu, const std::function<void(VkCommandBuffer)>& record) {
  const renderer::Commands commands = gpu.make_commands();
  gpu.begin(commands);
  record(commands.buffer);
  gpu.submit(commands);
  gpu.wait(commands);
}

renderer::Image make_image(renderer::Gpu& gpu, VkExtent2D size) {
  const auto image = gpu.make_image(VK_FORMAT_R8G8B8A8_UNORM, size,
                                    VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT);
  submit_and_wait(gpu, [&](VkCommandBuffer commands) {
    renderer::change_layout(commands, image, VK_IMAGE_LAYOUT_UNDEFINED, kLayout);
  });
  return image;
}

std::span<const uint8_t> read_image(renderer::Gpu& gpu, const renderer::Image& image) {
  const auto buffer = gpu.make_buffer(VkDeviceSize{4} * image.extent().width * image.extent().height,
                                      VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  submit_and_wait(gpu, [&](VkCommandBuffer commands) {
    renderer::change_layout(commands, image, kLayout, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
    renderer::copy_to_buffer(commands, image, buffer);
  });
  return buffer.bytes;
}

void paint(VkCommandBuffer commands, const renderer::Image& image, int frame) {
  VkClearColorValue colour = {};
  std::ranges::copy(counting::colour_of(frame), colour.float32);
  const VkImageSubresourceRange whole = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};
  vkCmdClearColorImage(commands, image.image, kLayout, &colour, 1, &whole);
}

void note(VkCommandBuffer commands, const renderer::Image& output, const renderer::Image& log,
          counting::Note place) {
  const VkImageCopy texel = {
      kTopMip, {int(place.x), int(place.y), 0}, kTopMip, {int(place.log_x), int(place.log_y), 0}, {1, 1, 1}};
  vkCmdCopyImage(commands, output.image, kLayout, log.image, kLayout, 1, &texel);
}

void example(const counting::Arguments& arguments) {
  renderer::Gpu gpu(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
  nnpass::vulkan::DeviceDesc mine = {
      .instance = gpu.instance, .physical_device = gpu.physical, .create_info = &gpu.create_info};
  const auto request = nnpass::vulkan::request_features(mine, gpu.create_info);
  gpu.create_device();
  mine.device = gpu.device;
  mine.queue = gpu.queue;
  mine.queue_family = gpu.queue_family;
  const renderer::Image input = make_image(gpu, {arguments.width, arguments.height});
  const renderer::Image output = make_image(gpu, input.extent());
  const renderer::Image log = make_image(gpu, {counting::kLogSide, counting::kLogSide});

  const auto source = nnpass::vulkan::adopt(mine);
  const auto device = nnpass::open_matching(arguments.api, nnpass::identity(source));
  const auto bridge = nnpass::Bridge::from_device(source, device, arguments.staging);
  const nnpass::Bindings bindings(counting::compile_add_one(device, arguments.width, arguments.height));
  const auto wrap = [&](const renderer::Image& image) {
    return nnpass::vulkan::texture(source, {.image = image.image,
                                            .format = image.info.format,
                                            .extent = image.extent(),
                                            .usage = image.info.usage,
                                            .layout = kLayout});
  };
  const nnpass::Tensor input_texture = wrap(input);
  const nnpass::Tensor output_texture = wrap(output);

  counting::Check check(arguments);
  std::array<std::array<renderer::Commands, 2>, counting::kFramesInFlight> frames;
  for (auto& commands : frames) commands = {gpu.make_commands(), gpu.make_commands()};
  for (int frame = 0; frame < arguments.frames; ++frame) {
    check.reach(frame);
    // As a swap chain would, this keeps the host from getting more than three frames ahead.
    const auto& [before, after] = frames.at(frame % frames.size());
    gpu.wait(before);
    gpu.wait(after);

    gpu.begin(before);
    paint(before.buffer, input, frame);
    gpu.submit(before);
    bridge.run(bindings, {{.name = "input", .tensor = input_texture.get()},
                          {.name = "output", .tensor = output_texture.get()}});
    gpu.begin(after);
    for (const counting::Note& place : counting::notes_for(frame, arguments))
      note(after.buffer, output, log, place);
    gpu.submit(after);
  }
  renderer::check(vkQueueWaitIdle(gpu.queue));
  check.reach(arguments.frames);
  check.finish(bridge, read_image(gpu, log), read_image(gpu, output));
}

}  // namespace

int main(int count, char** words) { return counting::run(count, words, "cuda", example); }
