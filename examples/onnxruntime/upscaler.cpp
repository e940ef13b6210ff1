#include "onnxruntime/upscaler.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

// An application would link ONNX Runtime. These open the one that they are given, such as pip's.
#define ORT_API_MANUAL_INIT
#include <nnpass/nnpass_ort.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

namespace upscaling {
namespace {

const OrtApiBase* ort = nullptr;

std::filesystem::path path_of(const std::string& text) { return std::u8string(text.begin(), text.end()); }

void open_onnxruntime(const std::string& file) {
  const std::filesystem::path path = std::filesystem::absolute(path_of(file));
#ifdef _WIN32
  const HMODULE library = LoadLibraryW(path.c_str());
  void* entry =
      library != nullptr ? reinterpret_cast<void*>(GetProcAddress(library, "OrtGetApiBase")) : nullptr;
#else
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
#endif
  if (entry == nullptr) throw std::runtime_error("cannot load ONNX Runtime from " + file);
  ort = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  if (ort->GetApi(ORT_API_VERSION) == nullptr) throw std::runtime_error("that ONNX Runtime is too old");
  Ort::InitApi(ort->GetApi(ORT_API_VERSION));
}

Ort::Env make_environment() {
  Ort::Env env;
  env.DisableTelemetryEvents();
  return env;
}

Ort::Session open_session(Ort::Env& env, const nnpass::Device& device, const std::string& model) {
  Ort::SessionOptions options;
  Ort::ThrowOnError(nnpass_ort_append(ort, env, options, device.get()));
  // A node on the CPU would take the frame through the host.
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  return {env, path_of(model).c_str(), options};
}

Ort::Value as_value(const nnpass::Device& device, const nnpass::Tensor& tensor) {
  OrtValue* value = nullptr;
  Ort::ThrowOnError(nnpass_ort_wrap(ort, device.get(), tensor.get(), &value));
  return Ort::Value(value);
}

/// From "from" to "to", one of which is the tensor and the other its texels.
nnpass::Bindings converter(const nnpass::Device& device, const nnpass::Tensor& tensor,
                           const std::string& texture) {
  const nnpass::Graph graph;
  graph.output("to", graph.input("from", nnpass::f32, tensor.desc().sizes));
  const nnpass::Bindings bindings(device.compile(graph, {.textures = {texture + "=rgba8"}}));
  bindings.set(texture == "from" ? "to" : "from", tensor);
  return bindings;
}

}  // namespace

struct Upscaler::State {
  State(const nnpass::Device& device, const Arguments& given)
      : arguments(given),
        small(device.allocate({nnpass::f32, {1, 3, given.height, given.width}})),
        large(device.allocate({nnpass::f32, {1, 3, 2 * given.height, 2 * given.width}})),
        decode(converter(device, small, "from")),
        encode(converter(device, large, "to")),
        session(open_session(env, device, given.model)),
        binding(session) {
    binding.BindInput(session.GetInputNames().at(0).c_str(), as_value(device, small));
    binding.BindOutput(session.GetOutputNames().at(0).c_str(), as_value(device, large));
    without_waiting.AddConfigEntry("disable_synchronize_execution_providers", "1");
  }

  const Arguments arguments;
  const nnpass::Tensor small;
  const nnpass::Tensor large;
  const nnpass::Bindings decode;
  const nnpass::Bindings encode;
  Ort::Env env = make_environment();
  Ort::Session session;
  Ort::IoBinding binding;
  Ort::RunOptions without_waiting;
};

Upscaler::Upscaler(const nnpass::Device& device, const Arguments& arguments)
    : state_(std::make_unique<State>(device, arguments)) {}

Upscaler::~Upscaler() = default;

void Upscaler::run(const nnpass::Bridge& bridge, nnpass_bridge_item input, nnpass_bridge_item output) {
  input.access = NNPASS_ACCESS_READ;
  output.access = NNPASS_ACCESS_WRITE;
  const std::vector<nnpass::Tensor> texels = bridge.begin({input, output});
  state_->decode.set("from", texels[0]);
  state_->encode.set("to", texels[1]);

  // All three go to the device's one queue, which keeps their order.
  state_->decode.run();
  state_->session.Run(state_->without_waiting, state_->binding);
  state_->encode.run();
  bridge.end();
}

std::vector<uint8_t> make_backdrop(const Arguments& arguments) {
  std::vector<uint8_t> texels;
  for (uint32_t y = 0; y < arguments.height; ++y) {
    for (uint32_t x = 0; x < arguments.width + arguments.frames; ++x) {
      const uint32_t square = (x / 5 + y / 7) % 2;
      for (const uint32_t level : {40 + 170 * square, x * 9, y * 3 + x, 255U})
        texels.push_back(static_cast<uint8_t>(level));
    }
  }
  return texels;
}

void Upscaler::check(const std::function<std::vector<uint8_t>(uint32_t)>& read) const {
  const Arguments& arguments = state_->arguments;
  const size_t pixels = size_t{arguments.width} * arguments.height;
  const std::vector<uint8_t> backdrop = make_backdrop(arguments);
  const nnpass::Sizes sizes = state_->small.desc().sizes;
  Ort::Session on_cpu(state_->env, path_of(arguments.model).c_str(), Ort::SessionOptions());
  Ort::Value input =
      Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), sizes.data(), sizes.size());
  Ort::IoBinding binding(on_cpu);
  binding.BindInput(on_cpu.GetInputNames().at(0).c_str(), input);
  binding.BindOutput(on_cpu.GetOutputNames().at(0).c_str(), input.GetTensorMemoryInfo());

  for (uint32_t frame = 0; frame < arguments.frames; ++frame) {
    for (size_t i = 0; i < 3 * pixels; ++i) {
      const size_t texel =
          i % pixels / arguments.width * (arguments.width + arguments.frames) + i % arguments.width + frame;
      input.GetTensorMutableData<float>()[i] = static_cast<float>(backdrop[4 * texel + i / pixels]) / 255;
    }
    on_cpu.Run(Ort::RunOptions(), binding);
    const std::vector<Ort::Value> expected = binding.GetOutputValues();
    const std::vector<uint8_t> texels = read(frame);
    for (size_t i = 0; i < 12 * pixels; ++i) {
      const float level = std::clamp(expected[0].GetTensorData<float>()[i], 0.0F, 1.0F) * 255;
      if (std::abs(static_cast<float>(texels.at(i % (4 * pixels) * 4 + i / (4 * pixels))) - level) > 0.6F)
        throw std::runtime_error("frame " + std::to_string(frame) + " is not what the CPU provider gives");
    }
  }
  std::printf("All %u frames are what the CPU provider gives.\n", arguments.frames);
}

int run(int count, char** words, void (*example)(const Arguments&)) {
  Arguments arguments;
  if (count > 1 && std::string(words[count - 1]) == "--allow-staging") {
    arguments.staging = NNPASS_STAGING_IF_NEEDED;
    --count;
  }
  const bool is_understood =
      count >= 3 && count <= 5 && (count < 4 || std::sscanf(words[3], "%4u", &arguments.frames) == 1) &&
      (count < 5 || std::sscanf(words[4], "%4ux%4u", &arguments.width, &arguments.height) == 2);
  if (!is_understood || std::min({arguments.frames, arguments.width, arguments.height}) == 0 ||
      std::max({arguments.frames, arguments.width, arguments.height}) > 4096) {
    std::fprintf(stderr, "usage: %s ONNXRUNTIME_LIBRARY MODEL [FRAMES [WIDTHxHEIGHT]] [--allow-staging]\n",
                 words[0]);
    return 2;
  }
  try {
    open_onnxruntime(words[1]);
    arguments.model = words[2];
    example(arguments);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace upscaling
