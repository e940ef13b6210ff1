#include "devices/cpu/backend.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <unistd.h>
#endif

#include "base/error.h"
#include "base/parallel.h"
#include "devices/cpu/device.h"
#include "kernels/cpu/kernels.h"
#include "plan/dense.h"
#include "plan/loops.h"

namespace nnpass::cpu {
namespace {

int64_t physical_memory() {
#ifdef _WIN32
  MEMORYSTATUSEX status = {sizeof(status)};
  return GlobalMemoryStatusEx(&status) ? static_cast<int64_t>(status.ullTotalPhys) : 0;
#else
  return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
#endif
}

std::vector<devices::DeviceSummary> list_processors() {
  return {{processor_name(), target_for(supported_isas()[0], available_cores()), physical_memory()}};
}

std::shared_ptr<runtime::Device> open_processor(const devices::DeviceOptions& options) {
  if (options.index != 0) fail(Fault::device, "there is no cpu:{}; the CPU is one device", options.index);
  return adopt(nullptr, options.threads);
}

Target processor_named(std::string_view architecture) {
  return target_for(architecture.empty() ? supported_isas()[0] : parse_isa(architecture), available_cores());
}

std::vector<plan::Kernel> host_kernels() {
  return {
      {"cpu.conv_expand_depthwise", plan::priority::kChain, offer_expand_depthwise},
      {"cpu.attention", plan::priority::kChain, offer_attention},
      {"cpu.conv_winograd", plan::priority::kSpecialised, offer_winograd},
      {"cpu.conv_depthwise", plan::priority::kSpecialised, offer_depthwise},
      {"cpu.four_bit_product", plan::priority::kSpecialised, offer_four_bit_product},
      {"cpu.conv", plan::priority::kTuned, offer_conv},
      {"cpu.matmul", plan::priority::kTuned, offer_matmul},
      {"cpu.map", plan::priority::kLastResort, offer_map},
      {"cpu.reduce", plan::priority::kLastResort, offer_reduce},
      plan::routine_kernel("cpu.sort", plan::priority::kLastResort, offer_sort),
      plan::routine_kernel("cpu.scan", plan::priority::kLastResort, offer_scan),
      plan::routine_kernel("cpu.scatter", plan::priority::kLastResort, offer_scatter),
      plan::routine_kernel("cpu.compaction", plan::priority::kLastResort, offer_compaction),
      plan::routine_kernel("cpu.suppression", plan::priority::kLastResort, offer_suppression),
      plan::routine_kernel("cpu.recurrence", plan::priority::kTuned, offer_recurrence),
      plan::routine_kernel("cpu.loop", plan::priority::kLastResort, plan::offer_loop),
  };
}

}  // namespace

std::shared_ptr<runtime::Device> adopt(ParallelFor pool, int threads) {
  return open_device(supported_isas()[0], threads == 0 ? available_cores() : threads, std::move(pool));
}

devices::Backend backend() {
  return {Api::cpu, list_processors, open_processor, processor_named, host_kernels};
}

}  // namespace nnpass::cpu
