#include "bridges/counting.h"

#ifdef _WIN32
#include <windows.h>
// It takes Windows' types for granted.
#include <psapi.h>
#else
#include <unistd.h>

#include <filesystem>
#include <fstream>
#endif

#include <cstdio>
#include <stdexcept>

namespace counting {
namespace {

/// Red counts up to this, so that there is room for one more.
constexpr int kBase = 255;
constexpr int kMostFrames = kBase * kBase;

int number_at(std::span<const uint8_t> texels, size_t index) {
  return texels[4 * index] + kBase * texels[4 * index + 1];
}

void expect_next(int frame, int found) {
  if (found != frame + 1)
    throw std::runtime_error("frame " + std::to_string(frame) + " reads " + std::to_string(found) + ", not " +
                             std::to_string(frame + 1));
}

/// Open handles, and KiB of memory.
std::pair<int64_t, int64_t> process_usage() {
#ifdef _WIN32
  DWORD handles = 0;
  GetProcessHandleCount(GetCurrentProcess(), &handles);
  PROCESS_MEMORY_COUNTERS memory = {};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &memory, sizeof(memory));
  return {handles, memory.WorkingSetSize / 1024};
#else
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return {std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}),
          pages * sysconf(_SC_PAGESIZE) / 1024};
#endif
}

bool parse(const std::string& word, Arguments& arguments) {
  char rest = 0;
  if (word == "--allow-staging" || word == "--staging") {
    arguments.staging = word == "--staging" ? NNPASS_STAGING_ALWAYS : NNPASS_STAGING_IF_NEEDED;
    return true;
  }
  if (word == "cpu" || word == "cuda" || word == "vulkan" || word == "d3d12") {
    arguments.api = word;
    return true;
  }
  if (word.find('x') != std::string::npos) {
    return std::sscanf(word.c_str(), "%5ux%5u%c", &arguments.width, &arguments.height, &rest) == 2 &&
           arguments.width - 1 < 8192 && arguments.height - 1 < 8192;
  }
  return std::sscanf(word.c_str(), "%6d%c", &arguments.frames, &rest) == 1 && arguments.frames > 0 &&
         arguments.frames <= kMostFrames;
}

}  // namespace

std::array<float, 4> colour_of(int number) {
  const int high = number / kBase;
  return {static_cast<float>(number % kBase) / 255, static_cast<float>(high) / 255, 0, 1};
}

nnpass::Program compile_add_one(const nnpass::Device& device, uint32_t width, uint32_t height) {
  nnpass::Graph graph;
  const auto input = graph.input("input", nnpass::f32, {1, 4, nnpass::free_size, nnpass::free_size});
  const auto one = graph.constant({1, 4, 1, 1}, std::vector<float>{1.0F / 255, 0, 0, 0});
  graph.output("output", graph.node("Add", {input, one}));
  return device.compile(graph,
                        {.shapes = {"1x4x1.." + std::to_string(height) + "x1.." + std::to_string(width)},
                         .textures = {"input=rgba8", "output=rgba8"}});
}

std::array<Note, 2> notes_for(int frame, const Arguments& arguments) {
  const uint32_t x = 2 * frame % kLogSide;
  const uint32_t y = 2 * frame / kLogSide;
  return {{{0, 0, x, y}, {arguments.width - 1, arguments.height - 1, x + 1, y}}};
}

void Check::reach(int frame) {
  if (frame != arguments_.frames / 10 && frame != arguments_.frames) return;
  const auto time = std::chrono::steady_clock::now();
  const auto [handles, kibibytes] = process_usage();
  (frame == arguments_.frames ? end_ : warm_) = {frame, time, handles, kibibytes};
}

void Check::finish(const nnpass::Bridge& bridge, std::span<const uint8_t> log,
                   std::span<const uint8_t> last_output) const {
  std::printf("the way: %s\n", bridge.info().description);
  for (int i = 0; i < 2 * arguments_.frames; ++i) expect_next(i / 2, number_at(log, i));
  for (size_t i = 0; i < last_output.size() / 4; ++i)
    expect_next(arguments_.frames - 1, number_at(last_output, i));
  const int frames = end_.frame - warm_.frame;
  const auto handles = static_cast<int>(end_.handles - warm_.handles);
  const auto kibibytes = static_cast<int>(end_.kibibytes - warm_.kibibytes);
  std::printf("all %d frames of %ux%u read n + 1\n", arguments_.frames, arguments_.width, arguments_.height);
  std::printf("the last %d took %.0f us each, and %d more handles and %d more KiB\n", frames,
              std::chrono::duration<double, std::micro>(end_.time - warm_.time).count() / frames, handles,
              kibibytes);
  // Drivers take a few of each as they warm up. A leak takes some in every frame.
  if (frames >= 5000 && (handles > 16 || kibibytes > 2048))
    throw std::runtime_error("handles or memory are leaking");
}

int run(int count, char** words, const char* default_api, void (*example)(const Arguments&)) {
  Arguments arguments = {.api = default_api};
  for (int i = 1; i < count; ++i) {
    if (parse(words[i], arguments)) continue;
    std::fprintf(stderr,
                 "usage: %s [FRAMES] [WIDTHxHEIGHT] [cpu|cuda|vulkan|d3d12] [--allow-staging|--staging]\n"
                 "with at most %d frames of 8192x8192\n",
                 words[0], kMostFrames);
    return 2;
  }
  try {
    example(arguments);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace counting
