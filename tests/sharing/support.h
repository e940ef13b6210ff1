// These tests see only the public API. They use Vulkan and CUDA, if NNPASS_TEST_DEVICES does not leave them
// out.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "bridges/counting.h"

namespace sharing_test {

using Texels = std::vector<uint8_t>;
constexpr nnpass_access kRead = NNPASS_ACCESS_READ;
constexpr nnpass_access kWrite = NNPASS_ACCESS_WRITE;

/// None if this machine has none, which in CI fails for Vulkan.
inline std::optional<nnpass::Device> try_open(const std::string& api) {
  const char* wanted = std::getenv("NNPASS_TEST_DEVICES");
  if (api != "cpu" && wanted != nullptr && std::string(wanted).find(api) == std::string::npos) return {};
  try {
    return nnpass::Device::open(api);
  } catch (const nnpass::Exception& error) {
    if (api == "vulkan" && std::getenv("CI") != nullptr) ADD_FAILURE() << error.what();
    return {};
  }
}

inline bool is_gpu(const nnpass::Device& device) {
  return device.info().api != std::string("cpu") && device.info().architecture != std::string("software");
}

/// Of rgba8. No two seeds give the same texel, and red is under 255.
inline Texels pattern(uint32_t width, uint32_t height, int seed) {
  Texels texels(size_t{4} * width * height);
  for (size_t i = 0; i < texels.size(); ++i) texels[i] = static_cast<uint8_t>((7 * i + 13 * seed) % 251);
  return texels;
}

/// What counting::compile_add_one makes of it.
inline Texels plus_one(Texels texels) {
  for (size_t i = 0; i < texels.size(); i += 4) ++texels[i];
  return texels;
}

inline auto open_files() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

/// Keeps a GPU busy for a tenth of a second or more.
class LongWork {
 public:
  explicit LongWork(const nnpass::Device& device) : bindings_(compile(device)) {
    for (const char* port : {"x", "y"}) bindings_.set(port, device.allocate({nnpass::f32, {kSide, kSide}}));
    bindings_.run().wait();
  }

  nnpass::Completion start() const {
    for (int i = 0; i < 30; ++i) bindings_.run();
    return bindings_.run();
  }

 private:
  static constexpr int64_t kSide = 4096;

  static nnpass::Program compile(const nnpass::Device& device) {
    nnpass::Graph graph;
    const auto x = graph.input("x", nnpass::f32, {kSide, kSide});
    graph.output("y", graph.node("MatMul", {x, x}));
    return device.compile(graph);
  }

  nnpass::Bindings bindings_;
};

/// What `call` throws.
template <class Call>
std::string refusal(const Call& call) {
  try {
    call();
  } catch (const nnpass::Exception& error) {
    return error.what();
  }
  return "nothing was refused";
}

#define EXPECT_REFUSED(call, text) EXPECT_THAT(sharing_test::refusal([&] { call; }), testing::HasSubstr(text))

/// A first and a second device, of these APIs.
class DevicePair : public testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  void SetUp() override {
    first_ = try_open(GetParam().first);
    second_ = try_open(GetParam().second);
    if (!first_ || !second_)
      GTEST_SKIP() << "this needs " << GetParam().first << " and " << GetParam().second;
  }

  std::optional<nnpass::Device> first_;
  std::optional<nnpass::Device> second_;
};

inline std::string pair_name(const testing::TestParamInfo<DevicePair::ParamType>& info) {
  return std::string(info.param.first) + "_to_" + info.param.second;
}

inline auto gpu_pairs() {
  return testing::Values(DevicePair::ParamType("vulkan", "vulkan"), DevicePair::ParamType("vulkan", "cuda"),
                         DevicePair::ParamType("cuda", "vulkan"));
}

}  // namespace sharing_test
