// What an application cannot see: submissions, pipeline states and the cache.
#include "devices/d3d12/device.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "d3d12/support.h"
#include "devices/d3d12/backend.h"
#include "devices/d3d12/executable.h"
#include "harness/harness.h"
#include "harness/model_builder.h"

namespace nnpass::d3d12_test {
namespace {

namespace direct3d = devices::d3d12;

class OwnDevice : public WithCompiler {
 protected:
  static harness::Outcome run_on(const std::shared_ptr<direct3d::Device>& device) {
    harness::ModelBuilder m;
    const std::string y = m.max_pool(m.op("Sigmoid", {m.input({1, 4, 64, 128})}));
    return harness::run({"d3d12", device, direct3d::backend().kernels()}, m.finish({y}));
  }

  static std::shared_ptr<direct3d::Device> open() {
    return std::make_shared<direct3d::Device>(direct3d::create_device(0));
  }
};

/// For as long as it lives, a queue's signals are noted in place of being carried out.
class HeldSignals {
 public:
  explicit HeldSignals(ID3D12CommandQueue* queue) : table_(*reinterpret_cast<void***>(queue)), real_(table_) {
    constexpr int kSignal = 14;
    std::copy_n(real_, methods_.size(), methods_.begin());
    methods_[kSignal] = reinterpret_cast<void*>(&hold);
    table_ = methods_.data();
    held.clear();
  }
  ~HeldSignals() { table_ = real_; }

  static inline std::vector<direct3d::Queue::FenceValue> held;

 private:
  static HRESULT STDMETHODCALLTYPE hold(ID3D12CommandQueue* /*queue*/, ID3D12Fence* fence, UINT64 value) {
    held.push_back({fence, value});
    return S_OK;
  }

  void**& table_;
  void** real_;
  std::array<void*, 19> methods_ = {};
};

TEST_F(OwnDevice, SubmissionsEndThoughTheirSignalsArriveInReverse) {
  const direct3d::Handles handles = direct3d::create_device(0);
  direct3d::Device device(handles);
  direct3d::Queue& queue = device.queue();
  const auto submit = [&] { return direct3d::Queue::Batch(queue, "test").submit(); };
  uint64_t last = 0;
  {
    const HeldSignals signals(handles.queue.get());
    submit();
    last = submit();
  }
  ASSERT_EQ(HeldSignals::held.size(), 2);
  EXPECT_FALSE(queue.is_done(last));
  queue.wait(submit());
  for (const int i : {1, 0}) HeldSignals::held[i].fence->Signal(HeldSignals::held[i].value);
  EXPECT_TRUE(queue.is_done(last - 1));
  EXPECT_TRUE(queue.is_done(last));
  submit();
}

TEST_F(OwnDevice, CutsEvenOneKernelIntoShortSubmissions) {
  const auto usual = open();
  const harness::Outcome whole = run_on(usual);
  ASSERT_TRUE(whole.matches);
  int64_t groups = 0;
  for (const plan::Step& step : whole.program.steps)
    groups += devices::dispatch_of(step).grid[0].bounds().max;
  ASSERT_GT(groups, std::ssize(whole.program.steps));

  direct3d::Handles handles = direct3d::create_device(0);
  handles.operations_in_submission = 1;
  const auto impatient = std::make_shared<direct3d::Device>(handles);
  EXPECT_TRUE(run_on(impatient).matches);
  EXPECT_GE(impatient->queue().submissions(), usual->queue().submissions() + groups - 1);
}

TEST_F(OwnDevice, SharesPipelineStatesAndNamesThem) {
  const auto device = open();
  const auto program = std::make_shared<const plan::Program>(run_on(device).program);
  const std::array executables = {device->load(program), device->load(program)};
  const auto state_of = [&](size_t i) {
    return static_cast<direct3d::Executable&>(*executables.at(i)).passes().back().pipeline->state.get();
  };
  EXPECT_EQ(state_of(0), state_of(1));

  constexpr GUID kDebugObjectName = {
      0x429b8c22, 0x9188, 0x4b0c, {0x87, 0x42, 0xac, 0xb0, 0xbf, 0x85, 0xc2, 0x00}};
  std::array<char, 200> name = {};
  UINT size = name.size() - 1;
  EXPECT_EQ(state_of(0)->GetPrivateData(kDebugObjectName, &size, name.data()), S_OK);
  EXPECT_THAT(name.data(), testing::HasSubstr("MaxPool"));
}

TEST_F(OwnDevice, KeepsBytecodeOnDisk) {
  const std::string folder = fmt::format("{}nnpass-bytecode-{}", testing::TempDir(), getpid());
  std::filesystem::create_directories(folder);
  const std::string refuser = folder + "/refuser";
  std::ofstream(refuser) << "#!/bin/sh\n[ $1 = --version ] && exec '" << std::getenv("NNPASS_HLSL_COMPILER")
                         << "' $1\necho no, thanks >&2\nexit 1\n";
  std::filesystem::permissions(refuser, std::filesystem::perms::owner_all);
  const Variable cache("NNPASS_CACHE_DIR", folder);
  const auto run_with = [](const std::string& compiler) {
    const Variable chosen("NNPASS_HLSL_COMPILER", compiler);
    return run_on(open()).matches;
  };
  EXPECT_THAT(run_with(folder + "/missing").message(),
              testing::HasSubstr("NNPASS_HLSL_COMPILER: cannot run"));
  EXPECT_THAT(run_with(refuser).message(), testing::HasSubstr("the HLSL compiler failed: no, thanks"));
  EXPECT_TRUE(run_on(open()).matches);
  EXPECT_TRUE(run_with(refuser));
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace nnpass::d3d12_test
