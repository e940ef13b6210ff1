// Which shader model a device gets, and which saved plans it takes.
#include <array>

#include "compile/compile.h"
#include "d3d12/support.h"
#include "devices/d3d12/backend.h"
#include "devices/d3d12/compiler_choice.h"
#include "devices/d3d12/device.h"
#include "harness/cases.h"
#include "saved/fit.h"

namespace nnpass::d3d12_test {
namespace {

namespace direct3d = devices::d3d12;
using testing::HasSubstr;

/// An ID3D12Device that only answers CheckFeatureSupport.
struct Answers {
  std::array<void*, 14>* table = &methods;
  UINT known_to_run_time = 0x6a;
  UINT model = 0x6a;
  UINT least_lanes = 32;
  UINT most_lanes = 64;
  UINT float16_support = 1;

  direct3d::Capabilities capabilities(uint32_t vendor = 0x1002) {
    methods.back() = reinterpret_cast<void*>(&answer);
    return direct3d::capabilities_of(reinterpret_cast<ID3D12Device*>(this), {.vendor = vendor});
  }

  static HRESULT STDMETHODCALLTYPE answer(const Answers* self, UINT feature, UINT* data, UINT bytes) {
    if (feature == D3D12_FEATURE_SHADER_MODEL) {
      if (data[0] > self->known_to_run_time) return E_INVALIDARG;
      data[0] = std::min(data[0], self->model);
    } else if (feature == D3D12_FEATURE_D3D12_OPTIONS1) {
      std::ranges::copy(std::array{1U, self->least_lanes, self->most_lanes}, data);
    } else if (feature == D3D12_FEATURE_D3D12_OPTIONS4) {
      data[2] = 1;
    } else if (feature == 78 && bytes == 48) {
      const std::vector<UINT> question(data, data + 8);
      if (question == std::vector<UINT>{1, 32, 7, 7, 8, 16, 16, 16}) data[8] = self->float16_support;
      if (question == std::vector<UINT>{1, 32, 18, 18, 4, 16, 32, 16}) data[8] = 1;
    }
    return S_OK;
  }

  static inline std::array<void*, 14> methods = {};
};

Target target_for(Answers answers, uint32_t vendor = 0x1002) {
  return direct3d::target_of({.vendor = vendor}, answers.capabilities(vendor));
}

TEST(ShaderModel, UsesWhatTheDeviceReports) {
  const Target all = target_for({});
  EXPECT_EQ(all.shader_model, 610);
  EXPECT_EQ(std::tuple(all.subgroup_size, all.matrix_tile.depth, all.byte_tile.depth),
            std::tuple(32, 16, 32));
  EXPECT_EQ(target_for({.float16_support = 1 | 4}).matrix_tile.rows, 0) << "its sums are emulated";

  const Target on_old_windows = target_for({.known_to_run_time = 0x65});
  EXPECT_EQ(on_old_windows.shader_model, 604);
  EXPECT_TRUE(on_old_windows.has_byte_dot_product && on_old_windows.has_16bit_storage);
  EXPECT_EQ(target_for({.model = 0x68}).shader_model, 606);
  EXPECT_FALSE(target_for({.model = 0x61}).has_16bit_storage);
  EXPECT_EQ(target_for({.known_to_run_time = 0x51}).shader_model, 501);
}

TEST(ShaderModel, UsesWavesOnlyOfACertainSize) {
  EXPECT_EQ(target_for({.model = 0x65}).subgroup_size, 1);
  EXPECT_EQ(target_for({.model = 0x65, .least_lanes = 64}).subgroup_size, 64);
  EXPECT_EQ(target_for({.model = 0x65, .least_lanes = 16, .most_lanes = 16}, 0x8086).subgroup_size, 1);
  EXPECT_EQ(target_for({.model = 0x66, .least_lanes = 8, .most_lanes = 16}, 0x8086).subgroup_size, 16);
}

std::string best_baseline(const Target& device) {
  std::vector<plan::Program> programs;
  for (const char* name : {"baseline", "baseline-6.0", "baseline-6.10", "baseline-6.6", "baseline-6.4"})
    programs.push_back({.target = direct3d::target_named(name)});
  const plan::Program* best = saved::best_for(device, programs);
  return best != nullptr ? best->target.architecture : "none";
}

TEST(ShaderModel, TakesTheBestSavedPlanThatFits) {
  EXPECT_EQ(best_baseline(target_for({})), "baseline-6.10");
  EXPECT_EQ(best_baseline(target_for({.float16_support = 0})), "baseline-6.6");
  EXPECT_EQ(best_baseline(target_for({.model = 0x67, .least_lanes = 64})), "baseline-6.4");
  EXPECT_EQ(best_baseline(target_for({.model = 0x65, .most_lanes = 32})), "baseline-6.4");
  EXPECT_EQ(best_baseline(target_for({.model = 0x62})), "baseline-6.0");
  EXPECT_EQ(best_baseline(target_for({.model = 0x51})), "baseline");

  const std::array of_one_size = {plan::Program{.target = target_for({.model = 0x65, .most_lanes = 32})}};
  EXPECT_EQ(saved::best_for(target_for({}), of_one_size), nullptr) << "its waves may have 64 threads";
}

TEST(ShaderModel, WithoutDxcSavedCodeMayUseAllButMatrices) {
  const Variable dxc("NNPASS_DXC", "none");
  const auto choice = direct3d::choose_compiler({}, Answers().capabilities(), nullptr);
  EXPECT_EQ(choice.target.shader_model, 501);
  EXPECT_EQ(choice.description, "shader model 5.1; no model 6: NNPASS_DXC is none");
  EXPECT_EQ(best_baseline(choice.loadable_target), "baseline-6.6");
}

class BrokenDxc : public WithCompiler {};

TEST_F(BrokenDxc, LeavesModel5AndSaysWhy) {
  const Variable dxc("NNPASS_DXC", "/nowhere/dxc");
  const auto choice = direct3d::choose_compiler({}, Answers().capabilities(), [] {
    return std::make_unique<direct3d::Device>(direct3d::create_device(0), direct3d::Trials::skip);
  });
  EXPECT_EQ(choice.target.shader_model, 501);
  EXPECT_THAT(choice.description, HasSubstr("NNPASS_DXC: cannot run"));
}

// The rest need DXC, so scripts/wine runs them.

TEST(DISABLED_WithDxc, EveryCasePassesTheValidator) {
  for (const char* name : {"baseline-6.0", "baseline-6.4", "baseline-6.6"}) {
    const Target target = direct3d::target_named(name);
    const auto precompile = direct3d::backend().precompiler(target, false);
    for (const harness::Case& tested : harness::cases()) {
      plan::Program program =
          compile::for_target(tested.model, tested.setup.options, target, direct3d::backend().kernels());
      EXPECT_NO_THROW(precompile(program)) << tested.name << " for " << name;
    }
  }
}

/// Runs Direct3D's HLSL on Vulkan, which has the features that vkd3d lacks.
class ThroughVulkan : public runtime::Device {
 public:
  /// That kernel does not run.
  explicit ThroughVulkan(std::string broken) : broken_(std::move(broken)) {}

  const Target& target() const override { return vulkan_.target(); }
  std::string name() const override { return vulkan_.name(); }
  std::unique_ptr<runtime::Allocation> allocate(int64_t bytes) override { return vulkan_.allocate(bytes); }
  void upload(const runtime::Region& to, std::span<const std::byte> from) override {
    vulkan_.upload(to, from);
  }
  void download(const runtime::Region& from, std::span<std::byte> to) override { vulkan_.download(from, to); }
  std::unique_ptr<runtime::Executable> load(std::shared_ptr<const plan::Program> program) override {
    auto copy = std::make_shared<plan::Program>(*program);
    copy->target.api = Api::vulkan;
    if (copy->steps[0].kernel == broken_) std::get<plan::Dispatch>(copy->steps[0].launch).grid[0] = 0;
    return vulkan_.load(copy);
  }

 private:
  runtime::Device& vulkan_ = *harness::find_device("vulkan")->device;
  std::string broken_;
};

TEST(DISABLED_WithDxc, EachFailedTrialCostsOnlyItsFeature) {
  const Target real = ThroughVulkan("").target();
  const auto choose = [&](const char* broken) {
    return direct3d::choose_compiler({}, {610, true, real.subgroup_size, real.matrix_tile},
                                     [&] { return std::make_unique<ThroughVulkan>(broken); });
  };
  // This DXC ends at model 6.8.
  const auto usual = choose("");
  EXPECT_THAT(usual.description, HasSubstr("shader model 6.6; no float16 matrices: "));
  EXPECT_THAT(usual.description, HasSubstr("unable to parse shader model"));
  EXPECT_EQ(std::tuple(usual.target.subgroup_size, usual.target.has_float16, usual.target.matrix_tile.rows),
            std::tuple(real.subgroup_size, true, 0));

  const Target without_waves = choose("trial_of_subgroups").target;
  EXPECT_EQ(std::tuple(without_waves.subgroup_size, without_waves.has_float16), std::tuple(1, true));
  const Target truncating = choose("trial_of_rounding").target;
  EXPECT_EQ(std::tuple(truncating.has_16bit_storage, truncating.has_float16), std::tuple(true, false));
  EXPECT_EQ(choose("trial_of_integers").description,
            "shader model 5.1; no model 6: trial_of_integers: the result is wrong");
}

}  // namespace
}  // namespace nnpass::d3d12_test
