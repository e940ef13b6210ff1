// Fails each allocation and each driver call in turn.
#include <functional>

#include "plan/tuning_file.h"
#include "robustness/drivers/drivers.h"
#include "robustness/sabotage.h"
#include "robustness/support.h"

namespace nnpass::robustness {
namespace {

/// What small_graph gives for {2, 4}.
const std::vector<float> kRight = {0, 9};

/// Calls `work` with each victim failing, or with every `stride`th, and gives their number.
int64_t fail_each(
    Victim victim, nnpass_status expected, const std::function<void()>& work,
    const std::function<void()>& settle = [] {}, int64_t stride = 1) {
  work();
  settle();
  const Usage before = usage();
  for (int64_t number = 0; !testing::Test::HasFailure(); number += stride) {
    try {
      const Watch watch(victim, number);
      work();
    } catch (const Exception& error) {
      EXPECT_EQ(error.status(), expected) << number << ": " << error.what();
    } catch (const std::bad_alloc&) {
      // Of the wrapper, or of this test. The C functions let no exception out.
    }
    const bool has_struck = Watch::has_struck();
    settle();
    EXPECT_EQ(usage().bytes, before.bytes) << number;
    EXPECT_EQ(usage().driver_objects, before.driver_objects) << number;
    if (!has_struck) return number;
  }
  return 0;
}

void expect_right(const std::string& device, const std::vector<float>& result) {
  const InsideDriver not_watched;
  if (device != "fake_cuda") {
    EXPECT_EQ(result, kRight);
  }
}

/// All that an application does with a program.
void use_saved(const std::string& name, const Device& device, const std::vector<std::byte>& saved) {
  const Program program = device.compile(parse_saved(saved.data(), saved.size()));
  expect_right(name, run_on(device, program, {2, 4}));
  program.evict();
  program.make_resident();
  expect_right(name, run_on(device, program, {2, 4}));
}

TEST(Faults, EachAllocationOfOpeningADeviceCanFail) {
  const auto open = [] { Device::open("cpu", {{"threads", "3"}}); };
  EXPECT_GT(fail_each(Victim::allocation, NNPASS_ERROR_OUT_OF_MEMORY, open), 5);
}

TEST(Faults, EachAllocationOfBuildingSavingCompilingAndRunningCanFail) {
  const Device device = Device::open("cpu", {{"threads", "1"}});
  const auto all = [&] { use_saved("cpu", device, compile_to_memory(small_graph(), device)); };
  EXPECT_GT(fail_each(
                Victim::allocation, NNPASS_ERROR_OUT_OF_MEMORY, all, [] {}, is_thorough() ? 1 : 13),
            1000);
}

TEST(Faults, EachAllocationOfWritingAndReadingTuningEntriesCanFail) {
  const auto both = [] {
    const std::vector<plan::TuningEntry> entries = {{"cpu:avx2:2", "Conv", "cpu.conv", "1", {{"rows", 4}}}};
    EXPECT_TRUE(plan::parse_tuning(plan::format_tuning(entries)) == entries);
  };
  EXPECT_GT(fail_each(Victim::allocation, NNPASS_ERROR_OUT_OF_MEMORY, both), 20);
}

class Sabotaged : public OnEachDevice {
 protected:
  void SetUp() override {
    device = Device(open_watched(GetParam()));
    saved = small_saved(GetParam(), device);
  }

  int64_t fail_each_of(Victim victim, nnpass_status expected, int64_t stride = 1) {
    const auto use = [&] { use_saved(GetParam(), device, saved); };
    // A device keeps a little from its latest work, so each count follows the same work that succeeded.
    const auto settle = [&] {
      {
        const Watch watch;
        const Program program = device.compile(parse_saved(saved.data(), saved.size()));
        device.allocate({f32, {2}}).upload(kRight);
      }
      count_driver_objects(*device.get());
      // There the driver's own allocations are counted too.
      if (GetParam() == "d3d12") usage().bytes = 0;
    };
    const int64_t count = fail_each(victim, expected, use, settle, stride);
    expect_right(GetParam(), run_on(device, device.compile(small_graph()), {2, 4}));
    return count;
  }

  Device device = Device(nullptr);
  std::vector<std::byte> saved;
};

std::vector<std::string> devices_with_drivers() {
  std::vector<std::string> names = watchable_devices();
  std::erase(names, "cpu");
  return names;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Sabotaged);
INSTANTIATE_TEST_SUITE_P(Robustness, Sabotaged, testing::ValuesIn(devices_with_drivers()),
                         [](const auto& each) { return each.param; });

TEST_P(Sabotaged, EachDriverCallCanFail) {
  EXPECT_GT(fail_each_of(Victim::driver_call, NNPASS_ERROR_OUT_OF_MEMORY), 8);
}

TEST_P(Sabotaged, EachAllocationCanFail) {
  if (GetParam() == "d3d12") GTEST_SKIP() << "the driver's own allocations cannot be told from nnpass's";
  EXPECT_GT(fail_each_of(Victim::allocation, NNPASS_ERROR_OUT_OF_MEMORY, is_thorough() ? 1 : 13), 100);
}

TEST_P(Sabotaged, TheDeviceCanBeLostAtAnyCallAndANewOneWorks) {
  if (GetParam() == "d3d12") GTEST_SKIP() << "d3d12_test removes a device for real";
  EXPECT_GT(fail_each_of(Victim::device, NNPASS_ERROR_DEVICE, is_thorough() ? 1 : 3), 8);
  device = Device(open_watched(GetParam()));
  use_saved(GetParam(), device, saved);
}

}  // namespace
}  // namespace nnpass::robustness
