// The built-in profiles, and the targets and devices that they are for.
#include <gmock/gmock.h>

#include "base/error.h"
#include "devices/backend.h"
#include "target/profile_catalog.h"
#include "target/profile_format.h"
#include "target/profile_option.h"

namespace nnpass {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string profile_for(std::string_view device, Api api, const std::string& architecture) {
  return built_in_profiles().for_device(device, {.api = api, .architecture = architecture})->name;
}

TEST(Profiles, ADeviceGetsOneByItsNameThenByItsArchitecture) {
  EXPECT_EQ(profile_for("NVIDIA H100 80GB HBM3", Api::cuda, "sm_90a"), "h100");
  EXPECT_EQ(profile_for("NVIDIA H200", Api::vulkan, "nvidia"), "h200");
  EXPECT_EQ(profile_for("NVIDIA A100-SXM4-80GB", Api::cuda, "sm_80"), "a100");
  EXPECT_EQ(profile_for("NVIDIA GeForce RTX 4090", Api::d3d12, "nvidia"), "rtx4090");
  EXPECT_EQ(profile_for("NVIDIA RTX A1000", Api::cuda, "sm_86"), "rtx3090");
  EXPECT_EQ(profile_for("NVIDIA T400", Api::vulkan, "nvidia"), "nvidia");
  EXPECT_EQ(profile_for("Tesla V100-SXM2-16GB", Api::cuda, "sm_70"), "default");
  EXPECT_EQ(profile_for("AMD Radeon RX 7900 XTX", Api::vulkan, "amd"), "default");
  EXPECT_EQ(profile_for("llvmpipe (LLVM 15.0.6, 256 bits)", Api::vulkan, "software"), "software");
  EXPECT_EQ(profile_for("Microsoft Basic Render Driver", Api::d3d12, "software"), "software");
}

// That finds a misspelt figure in a new file.
TEST(Profiles, EachBuiltInFilePassesTheChecksOfAUsersFile) {
  for (const EmbeddedFile& file : profile_files()) {
    // It brings the CPU's figures, which its base lacks.
    if (file.name == std::string_view("default.json")) continue;
    EXPECT_NO_THROW(ProfileOption({file.name, file.text})) << file.name;
  }
}

TEST(Profiles, OneNewFileAddsATargetAndItsDevices) {
  std::vector<EmbeddedFile> files(profile_files().begin(), profile_files().end());
  files.push_back({"rx7900.json", R"({
    "format": "nnpass-profile", "version": 1, "base": "default", "devices": ["RX 7900"],
    "processors": 96, "memory_gb_per_s": 960,
    "apis": {"vulkan": {"stands_for": "amd", "target": {
      "architecture": "amd", "subgroup_size": 64, "max_shared_bytes": 65536, "float64": false,
      "int8_matrix": {"m": 16, "n": 16, "k": 16}}}}})"});
  const ProfileCatalog catalog(files);
  for (const char* name : {"rx7900", "amd"}) {
    const Target target = described_by(catalog.for_target(name, Api::vulkan, "Vulkan"), {.api = Api::vulkan});
    EXPECT_EQ(target.architecture, "amd");
    EXPECT_EQ(target.processors, 96);
    EXPECT_EQ(target.subgroup_size, 64);
    EXPECT_EQ(target.max_shared_bytes, 65536);
    EXPECT_FALSE(target.has_float64);
    EXPECT_EQ(target.byte_tile.depth, 16);
    EXPECT_EQ(profile_of(target).at("memory_gb_per_s"), 960);
    EXPECT_GT(schedule_figure(target, "map/elements"), 0);
  }
  EXPECT_EQ(catalog.for_device("AMD Radeon RX 7900 XTX", {.api = Api::d3d12})->name, "rx7900");
  EXPECT_EQ(catalog.for_device("AMD Radeon 780M", {.api = Api::vulkan, .architecture = "amd"})->name,
            "rx7900");
  EXPECT_THAT([&] { catalog.for_target("rx7900", Api::cuda, "CUDA"); },
              ThrowsMessage<Error>(HasSubstr("is not one of sm_75")));
}

TEST(Profiles, CudaTargetsHaveTheirCardsSizes) {
  const auto cuda = std::ranges::find(devices::all(), Api::cuda, &devices::Backend::api);
  if (cuda == devices::all().end()) GTEST_SKIP() << "this build has no CUDA back end";
  // From NVIDIA's data sheets, and the table of compute capabilities in CUDA's programming guide.
  for (const auto& [name, architecture, processors, shared_kb] :
       {std::tuple("t4", "sm_75", 40, 64), std::tuple("a100", "sm_80", 108, 163),
        std::tuple("rtx3090", "sm_86", 82, 99), std::tuple("rtx4090", "sm_89", 128, 99),
        std::tuple("h100", "sm_90a", 132, 227), std::tuple("h200", "sm_90a", 132, 227),
        std::tuple("b200", "sm_100", 148, 227), std::tuple("rtx5090", "sm_120", 170, 99)}) {
    for (const Target& target : {cuda->target_named(name), cuda->target_named(architecture)}) {
      EXPECT_EQ(target.architecture, architecture);
      EXPECT_EQ(target.processors, processors) << name;
      EXPECT_EQ(target.max_shared_bytes, shared_kb * 1024) << name;
    }
  }
}

}  // namespace
}  // namespace nnpass
