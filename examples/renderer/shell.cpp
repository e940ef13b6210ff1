#include "renderer/shell.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

namespace renderer {
namespace {

constexpr const char* kUsage =
    "usage: renderer MODEL FOLDER|--check [FRAMES [WIDTHxHEIGHT]]\n"
    "Upscales 100 frames of 480x270 with a model such as demo/upscale.onnx. It writes them to FOLDER as PNG\n"
    "files, or checks each against the CPU's result.\n";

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

Results::Results(const nnpass::Graph& graph, const Arguments& arguments) : arguments_(arguments) {
  if (arguments.folder.empty()) cpu_.emplace(graph, options_for(arguments.size));
  // On Windows a plain string would not be taken for UTF-8.
  if (!cpu_)
    std::filesystem::create_directories(std::u8string(arguments.folder.begin(), arguments.folder.end()));
}

void Results::take(int number, std::span<uint8_t> input, std::span<const uint8_t> output,
                   Size output_size) const {
  const std::string name = "frame" + std::to_string(100000 + number).substr(1);
  if (!cpu_) {
    write_png(arguments_.folder + "/" + name + ".png", output, output_size.width, output_size.height);
  } else if (const int levels = cpu_->difference(input, output); levels > 1) {
    throw std::runtime_error(name + " is " + std::to_string(levels) + " levels from the CPU's result");
  }
}

void Results::report(const nnpass::Device& device) const {
  std::printf("%d frames on %s %s%s\n", arguments_.frames, device.info().name,
              cpu_ ? "are each within one level of the CPU's" : "are in ", arguments_.folder.c_str());
}

int run(int count, char** words, void (*render)(const Arguments&)) {
  const auto arguments = parse(count, words);
  if (!arguments) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  try {
    render(*arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "renderer: %s\n", error.what());
    return 1;
  }
  return 0;
}

}  // namespace renderer
