// Draws a moving scene at low resolution, and upscales each frame in the same command buffer.
#include <memory>
#include <nnpass/nnpass_vulkan.hpp>

#include "renderer/scene.h"
#include "renderer/shell.h"

namespace renderer {
namespace {

struct Frame {
  Commands commands;
  Scene::Target small;
  Image large;
  nnpass::Bindings bindings;
  // Copies for the host. A game would present `large` instead.
  Buffer small_copy;
  Buffer large_copy;
};

// ---- All that takes nnpass: these two functions, `options_for`, and the two `record` calls below. ----

nnpass::Device create_and_adopt(Gpu& gpu) {
  const auto request = nnpass::vulkan::request_features(
      {.instance = gpu.instance, .physical_device = gpu.physical}, gpu.create_info);
  gpu.create_device();
  return nnpass::vulkan::adopt({.instance = gpu.instance,
                                .physical_device = gpu.physical,
                                .device = gpu.device,
                                .create_info = &gpu.create_info,
                                .has_debug_utils = VK_TRUE});
}

nnpass::Bindings bind(const nnpass::Device& device, const nnpass::Program& program, const Image& in,
                      const Image& out) {
  const auto texture = [&](const Image& image) {
    return nnpass::vulkan::texture(device, {.image = image.image,
                                            .format = image.info.format,
                                            .extent = image.extent(),
                                            .usage = image.info.usage,
                                            .layout = VK_IMAGE_LAYOUT_GENERAL});
  };
  nnpass::Bindings bindings(program);
  bindings.set("input", texture(in));
  bindings.set("output", texture(out));
  return bindings;
}

// ---- The renderer ----

Frame make_frame(Gpu& gpu, const Scene& scene, const nnpass::Device& device, const nnpass::Program& program) {
  const nnpass::Sizes sizes = program.outputs().at(0).desc.sizes;
  const Scene::Target small = scene.make_target();
  const Image large = gpu.make_image(VK_FORMAT_R8G8B8A8_UNORM,
                                     {static_cast<uint32_t>(sizes[1]), static_cast<uint32_t>(sizes[0])},
                                     VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
  const auto copy_for = [&](const Image& image) {
    return gpu.make_buffer(VkDeviceSize{4} * image.extent().width * image.extent().height,
                           VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  };
  return {gpu.make_commands(),   small,          large, bind(device, program, small.image, large),
          copy_for(small.image), copy_for(large)};
}

void record_frame(const Scene& scene, const nnpass::Program& program, const Frame& frame, int number) {
  VkCommandBuffer commands = frame.commands.buffer;
  if (number == 0) nnpass::vulkan::record_initialize(commands, program);
  scene.draw(commands, frame.small, static_cast<float>(number) / 30);
  change_layout(commands, frame.large, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_GENERAL);
  nnpass::vulkan::record(commands, frame.bindings);
  for (const Image& image : {frame.small.image, frame.large})
    change_layout(commands, image, VK_IMAGE_LAYOUT_GENERAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
  copy_to_buffer(commands, frame.small.image, frame.small_copy);
  copy_to_buffer(commands, frame.large, frame.large_copy);
}

void render(const Arguments& arguments) {
  const nnpass::Graph graph = nnpass::load_onnx(arguments.model);
  Gpu gpu(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
  const nnpass::Device device = create_and_adopt(gpu);
  const nnpass::Program program = device.compile(graph, options_for(arguments.size));
  const Scene scene(gpu, {arguments.size.width, arguments.size.height});
  std::vector<Frame> frames;
  for (int i = 0; i < kFramesInFlight; ++i) frames.push_back(make_frame(gpu, scene, device, program));
  // However this function ends, the GPU is done before the bindings go.
  const std::shared_ptr<VkDevice_T> idle_at_end(gpu.device, vkDeviceWaitIdle);

  const Results results(graph, arguments);
  for (int number = 0; number < arguments.frames + kFramesInFlight; ++number) {
    const Frame& frame = frames[number % kFramesInFlight];
    if (number >= kFramesInFlight) {
      gpu.wait(frame.commands);
      results.take(number - kFramesInFlight, frame.small_copy.bytes, frame.large_copy.bytes,
                   {frame.large.extent().width, frame.large.extent().height});
    }
    if (number >= arguments.frames) continue;
    gpu.begin(frame.commands);
    record_frame(scene, program, frame, number);
    gpu.submit(frame.commands);
  }
  results.report(device);
}

}  // namespace
}  // namespace renderer

int main(int count, char** words) { return renderer::run(count, words, renderer::render); }
