// Draws a moving scene at low resolution, and upscales each frame in the same command buffer.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <nnpass/nnpass_vulkan.hpp>
#include <optional>

#include "renderer/pictures.h"
#include "renderer/scene.h"

namespace renderer {
namespace {

constexpr int kFramesInFlight = 3;
constexpr const char* kUsage =
    "usage: renderer MODEL FOLDER|--check [FRAMES [WIDTHxHEIGHT]]\n"
    "Upscales 100 frames of 480x270 with a model such as demo/upscale.onnx. It writes them to FOLDER as PNG\n"
    "files, or checks each against the CPU's result.\n";

struct Arguments {
  std::string model;
  std::string folder;  ///< Empty for a check.
  int frames = 100;
  VkExtent2D size = {480, 270};
};

struct Frame {
  Commands commands;
  Scene::Target small;
  Image large;
  nnpass::Bindings bindings;
  // Copies for the host. A game would present `large` instead.
  Buffer small_copy;
  Buffer large_copy;
};

// ---- All that takes nnpass: these three functions, and the two `record` calls below. ----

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

nnpass::CompileOptions options_for(VkExtent2D size) {
  return {.precision = nnpass::Precision::f16,
          .shapes = {"1x3x" + std::to_string(size.height) + "x" + std::to_string(size.width)},
          .textures = {"input=rgba8", "output=rgba8"}};
}

nnpass::Bindings bind(const nnpass::Device& device, const nnpass::Program& program, const Image& in,
                      const Image& out) {
  const auto texture = [&](const Image& image, VkImageLayout layout) {
    return nnpass::vulkan::texture(device, {.image = image.image,
                                            .format = image.info.format,
                                            .extent = image.extent(),
                                            .usage = image.info.usage,
                                            .layout = layout});
  };
  nnpass::Bindings bindings(program);
  bindings.set("input", texture(in, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL));
  bindings.set("output", texture(out, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL));
  return bindings;
}

// ---- The renderer ----

Frame make_frame(Gpu& gpu, const Scene& scene, const nnpass::Device& device, const nnpass::Program& program) {
  const nnpass::Sizes sizes = program.outputs().at(0).desc.sizes;
  const Scene::Target small = scene.make_target();
  const Image large = gpu.make_image(VK_FORMAT_R8G8B8A8_UNORM,
                                     {static_cast<uint32_t>(sizes[1]), static_cast<uint32_t>(sizes[0])},
                                     VK_IMAGE_USAGE_TRANSFER_DST_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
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
  change_layout(commands, frame.large, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
  nnpass::vulkan::record(commands, frame.bindings);
  change_layout(commands, frame.large, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL,
                VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
  copy_to_buffer(commands, frame.small.image, frame.small_copy);
  copy_to_buffer(commands, frame.large, frame.large_copy);
}

void render(const Arguments& arguments) {
  const nnpass::Graph graph = nnpass::load_onnx(arguments.model);
  Gpu gpu(VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
  const nnpass::Device device = create_and_adopt(gpu);
  const nnpass::Program program = device.compile(graph, options_for(arguments.size));
  const Scene scene(gpu, arguments.size);
  std::vector<Frame> frames;
  for (int i = 0; i < kFramesInFlight; ++i) frames.push_back(make_frame(gpu, scene, device, program));
  // However this function ends, the GPU is done before the bindings go.
  const std::shared_ptr<VkDevice_T> idle_at_end(gpu.device, vkDeviceWaitIdle);

  std::optional<CpuCheck> cpu;
  if (arguments.folder.empty()) cpu.emplace(graph, options_for(arguments.size));
  if (!cpu) std::filesystem::create_directories(arguments.folder);
  const auto finish = [&](const Frame& frame, int number) {
    gpu.wait(frame.commands);
    const std::string name = "frame" + std::to_string(100000 + number).substr(1);
    if (!cpu) {
      write_png(arguments.folder + "/" + name + ".png", frame.large_copy.bytes, frame.large.extent().width,
                frame.large.extent().height);
    } else if (const int levels = cpu->difference(frame.small_copy.bytes, frame.large_copy.bytes);
               levels > 1) {
      throw std::runtime_error(name + " is " + std::to_string(levels) + " levels from the CPU's result");
    }
  };

  for (int number = 0; number < arguments.frames + kFramesInFlight; ++number) {
    const Frame& frame = frames[number % kFramesInFlight];
    if (number >= kFramesInFlight) finish(frame, number - kFramesInFlight);
    if (number >= arguments.frames) continue;
    gpu.begin(frame.commands);
    record_frame(scene, program, frame, number);
    gpu.submit(frame.commands);
  }
  std::printf("%d frames on %s %s%s\n", arguments.frames, device.info().name,
              cpu ? "are each within one level of the CPU's" : "are in ", arguments.folder.c_str());
}

std::optional<Arguments> parse(int count, char** words) {
  if (count < 3 || count > 5) return std::nullopt;
  Arguments arguments = {words[1], words[2]};
  if (arguments.folder == "--check") {
    arguments.folder.clear();
  } else if (arguments.folder.empty() || arguments.folder[0] == '-') {
    return std::nullopt;
  }
  char more = 0;
  if (count > 3 && std::sscanf(words[3], "%5d%c", &arguments.frames, &more) != 1) return std::nullopt;
  if (count > 4 &&
      std::sscanf(words[4], "%4ux%4u%c", &arguments.size.width, &arguments.size.height, &more) != 2)
    return std::nullopt;
  const auto [least, most] = std::minmax(arguments.size.width, arguments.size.height);
  return arguments.frames > 0 && least > 0 && most <= 2048 ? std::optional(arguments) : std::nullopt;
}

}  // namespace
}  // namespace renderer

int main(int count, char** words) {
  const auto arguments = renderer::parse(count, words);
  if (!arguments) {
    std::fputs(renderer::kUsage, stderr);
    return 2;
  }
  try {
    renderer::render(*arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "renderer: %s\n", error.what());
    return 1;
  }
}
