// Importing and exporting. The first device exports.
#include <fcntl.h>

#include "sharing/support.h"

namespace sharing_test {
namespace {

using Handles = DevicePair;
INSTANTIATE_TEST_SUITE_P(Each, Handles, gpu_pairs(), pair_name);

nnpass::TensorDesc picture_desc(int64_t width, int64_t height) { return {nnpass::u8, {height, width, 4}}; }

/// Both take the tensor over and give it back, and return when the device is idle.
void put(const nnpass::Device& device, const nnpass::Tensor& tensor, const Texels& texels) {
  nnpass::begin_sharing(device, {}, {tensor});
  tensor.upload(texels);
  nnpass::end_sharing(device, {tensor}, {});
  tensor.download<uint8_t>();
}

Texels get(const nnpass::Device& device, const nnpass::Tensor& tensor) {
  nnpass::begin_sharing(device, {}, {tensor});
  Texels texels = tensor.download<uint8_t>();
  nnpass::end_sharing(device, {tensor}, {});
  return texels;
}

TEST_P(Handles, ANetworkReadsAndWritesTheOthersMemory) {
  const auto desc = picture_desc(20, 3);
  const auto input = nnpass::export_memory(*first_, desc, kWrite);
  const auto output = nnpass::export_memory(*first_, desc, kRead);
  const nnpass::Bindings bindings(counting::compile_add_one(*second_, 64, 64));
  bindings.set("input", nnpass::import_memory(*second_, input.shared, desc, kRead));
  bindings.set("output", nnpass::import_memory(*second_, output.shared, desc, kWrite));
  for (int frame = 0; frame < 3; ++frame) {
    put(*first_, input.object, pattern(20, 3, frame));
    nnpass::run_shared(bindings, {}, {}).wait();
    EXPECT_EQ(get(*first_, output.object), plus_one(pattern(20, 3, frame)));
  }
}

TEST_P(Handles, MemoryHasAnOffsetAndOutlivesItsMaker) {
  const Texels whole = pattern(64, 4, 1);
  auto made = std::optional(nnpass::export_memory(*first_, picture_desc(64, 4), kWrite));
  put(*first_, made->object, whole);
  made->shared.offset = 256;
  const auto part = nnpass::import_memory(*second_, made->shared, picture_desc(64, 1), kRead);
  made.reset();
  first_.reset();
  EXPECT_EQ(get(*second_, part), Texels(whole.begin() + 256, whole.begin() + 512));
}

TEST_P(Handles, TexturesCrossBothWays) {
  if (GetParam().first == std::string("cuda")) {
    EXPECT_REFUSED(nnpass::export_texture(*first_, "rgba8", 4, 4, kRead), "export it from the other API");
    return;
  }
  for (const char* format :
       {"r8", "rg8", "rgba8", "rgba8-srgb", "bgra8", "bgra8-srgb", "rgb10a2", "r11g11b10f", "r16", "rg16",
        "rgba16", "r16f", "rg16f", "rgba16f", "r32f", "rg32f", "rgba32f"}) {
    // Tiles differ with the size.
    for (const uint32_t height : {3, 150}) {
      SCOPED_TRACE(testing::Message() << format << ", " << height << " high");
      const auto made = nnpass::export_texture(*first_, format, 76, height, kRead | kWrite);
      const auto opened = nnpass::import_texture(*second_, made.shared, kRead | kWrite);
      const auto words = static_cast<uint32_t>(opened.desc().bytes() / 4);
      put(*first_, made.object, pattern(words, 1, 1));
      EXPECT_TRUE(get(*second_, opened) == pattern(words, 1, 1));
      put(*second_, opened, pattern(words, 1, 2));
      EXPECT_TRUE(get(*first_, made.object) == pattern(words, 1, 2));
    }
  }
}

TEST_P(Handles, FencesOrderRunsOnTheGpu) {
  if (!is_gpu(*first_)) GTEST_SKIP() << "lavapipe exports no fences";
  if (GetParam().first == std::string("cuda")) {
    EXPECT_REFUSED(nnpass::export_fence(*first_), "export it from the other API");
    return;
  }
  // The two devices add one in turn, so a run that comes too early loses a count.
  const auto there = nnpass::export_texture(*first_, "rgba8", 640, 480, kWrite);
  const auto back = nnpass::export_texture(*first_, "rgba8", 640, 480, kRead | kWrite);
  const auto fence = nnpass::export_fence(*first_);
  const auto opened_fence = nnpass::import_fence(*second_, fence.shared);
  const nnpass::Bindings mine(counting::compile_add_one(*first_, 640, 480));
  const nnpass::Bindings theirs(counting::compile_add_one(*second_, 640, 480));
  mine.set("input", back.object);
  mine.set("output", there.object);
  theirs.set("input", nnpass::import_texture(*second_, there.shared, kRead));
  theirs.set("output", nnpass::import_texture(*second_, back.shared, kWrite));
  Texels texels(size_t{4} * 640 * 480);
  put(*first_, back.object, texels);

  const LongWork work(*first_);
  const nnpass::Completion busy = work.start();
  constexpr uint64_t kRuns = 200;
  for (uint64_t run = 0; run < kRuns; run += 2) {
    nnpass::run_shared(mine, {{fence.object, run}}, {{fence.object, run + 1}});
    nnpass::run_shared(theirs, {{opened_fence, run + 1}}, {{opened_fence, run + 2}});
    EXPECT_TRUE(run > 4 || !busy.is_done()) << "the host waited";
  }
  nnpass::begin_sharing(*first_, {{fence.object, kRuns}}, {back.object});
  for (size_t i = 0; i < texels.size(); i += 4) texels[i] = kRuns;
  EXPECT_TRUE(back.object.download<uint8_t>() == texels);
}

TEST_P(Handles, AHandleStaysTheCallersAndNoneLeaks) {
  const nnpass::Device& vulkan = GetParam().first == std::string("vulkan") ? *first_ : *second_;
  const nnpass::Device& other = &vulkan == &*first_ ? *second_ : *first_;
  const auto cycle = [&] {
    auto memory = nnpass::export_memory(*first_, picture_desc(8, 8), kRead);
    const auto descriptor = static_cast<int>(memory.shared.handle);
    nnpass::import_memory(*second_, memory.shared, picture_desc(8, 8), kRead);
    EXPECT_REFUSED(nnpass::import_memory(*second_, memory.shared, picture_desc(8, 8), 0),
                   "NNPASS_ACCESS_READ");
    EXPECT_NE(fcntl(descriptor, F_GETFD), -1);
    nnpass_shared_close(&memory.shared);
    EXPECT_EQ(fcntl(descriptor, F_GETFD), -1);
    nnpass::import_texture(other, nnpass::export_texture(vulkan, "rgba8", 8, 8, kRead).shared, kRead);
    if (is_gpu(vulkan)) nnpass::import_fence(other, nnpass::export_fence(vulkan).shared);
  };
  cycle();
  const auto before = open_files();
  for (int i = 0; i < 10; ++i) cycle();
  EXPECT_EQ(open_files(), before);
}

TEST_P(Handles, DevicesAreMatched) {
  const std::string api = GetParam().second;
  nnpass::Identity gpu = nnpass::identity(*first_);
  EXPECT_THAT(nnpass::identity(nnpass::open_matching(api, gpu)).uuid, testing::ElementsAreArray(gpu.uuid));
  gpu.uuid[15] ^= 1;
  EXPECT_REFUSED(nnpass::open_matching(api, gpu), "no " + api + " device is the GPU with UUID");

  auto made = nnpass::export_memory(*first_, picture_desc(8, 8), kRead);
  made.shared.uuid[15] ^= 1;
  EXPECT_REFUSED(nnpass::import_memory(*second_, made.shared, picture_desc(8, 8), kRead),
                 "is on another GPU (UUID");
}

TEST(Refusals, NameTheRuleAndTheFix) {
  const auto device = try_open("vulkan");
  if (!device) GTEST_SKIP() << "this needs Vulkan";
  const auto desc = picture_desc(8, 8);
  const auto memory = nnpass::export_memory(*device, desc, kRead);
  const auto texture = nnpass::export_texture(*device, "rgba8", 8, 8, kRead | kWrite);
  const auto changed = [](nnpass_shared shared, const auto& change) { return change(shared), shared; };
  const auto import_with = [&](const auto& change) {
    nnpass::import_memory(*device, changed(memory.shared, change), desc, kRead);
  };

  EXPECT_REFUSED(nnpass::export_memory(nnpass::Device::open("cpu"), desc, kRead), "the CPU cannot share");
  EXPECT_REFUSED(nnpass::export_texture(*device, "bc7", 8, 8, kRead), "is not one of r8");
  EXPECT_REFUSED(nnpass::export_texture(*device, "d32f", 8, 8, kRead), "copy it into one of r32f");
  EXPECT_REFUSED(nnpass::export_texture(*device, "rgba8", 0, 8, kRead), "each side must be from 1");
  EXPECT_REFUSED(nnpass::export_memory(*device, picture_desc(1 << 22, 1 << 22), kRead), "memory");
  EXPECT_REFUSED(nnpass::import_memory(*device, texture.shared, desc, kRead), "use nnpass_import_texture");
  EXPECT_REFUSED(nnpass::import_texture(*device, memory.shared, kRead), "use nnpass_import_memory");
  EXPECT_REFUSED(nnpass::import_fence(*device, memory.shared), "not a fence");
  EXPECT_REFUSED(nnpass::import_memory(*device, memory.shared, picture_desc(4096, 4096), kRead),
                 "shared.bytes is");
  EXPECT_REFUSED(import_with([](auto& one) { one.kind = NNPASS_HANDLE_D3D11; }),
                 "Direct3D 11 cannot share a buffer");
  EXPECT_REFUSED(import_with([](auto& one) { one.kind = NNPASS_HANDLE_D3D12; }), "only on Windows");
  EXPECT_REFUSED(import_with([](auto& one) { one.kind = 0; }), "it was closed");
  EXPECT_REFUSED(import_with([](auto& one) { one.handle = -1; }), "not an open file descriptor");
  EXPECT_REFUSED(import_with([](auto& one) { one.offset = UINT64_MAX; }), "not a part of an allocation");
  EXPECT_REFUSED(
      nnpass::import_texture(
          *device, changed(texture.shared, [](auto& one) { one.width = one.height = 2048; }), kRead),
      "give the size of the whole allocation");
  EXPECT_REFUSED(nnpass::import_texture(
                     *device, changed(texture.shared, [](auto& one) { one.vulkan_usage = 4; }), kRead),
                 "VK_IMAGE_USAGE_TRANSFER_SRC_BIT");
  EXPECT_REFUSED(nnpass::d3d11::identity(nullptr), "needs Windows");

  const nnpass::Bindings bindings(counting::compile_add_one(*device, 64, 64));
  EXPECT_REFUSED(bindings.set("output", memory.object), "NNPASS_ACCESS_WRITE");
  EXPECT_REFUSED(bindings.set("input", nnpass::export_memory(*device, desc, kWrite).object),
                 "NNPASS_ACCESS_READ");
  EXPECT_REFUSED(bindings.set("input", nnpass::export_texture(*device, "bgra8", 8, 8, kRead).object),
                 "put bgra8 in its texture option");
  bindings.set("input", memory.object);
  EXPECT_REFUSED(nnpass::run_shared(bindings, {}, {}), "no tensor is bound");
  bindings.set("output", texture.object);
  EXPECT_REFUSED(bindings.run(), "use nnpass_run_shared");
  EXPECT_REFUSED(nnpass::end_sharing(*device, {texture.object}, {}), "not between");
  nnpass::begin_sharing(*device, {}, {memory.object, texture.object});
  EXPECT_REFUSED(nnpass::run_shared(bindings, {}, {}), "already between");
  bindings.run().wait();
}

}  // namespace
}  // namespace sharing_test
