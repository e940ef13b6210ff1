#include "devices/d3d12/backend.h"

#include <cstring>

#include "devices/common/dxc.h"
#include "devices/d3d12/capabilities.h"
#include "devices/d3d12/device.h"
#include "kernels/portable/kernels.h"

namespace nnpass::devices::d3d12 {
namespace {

DeviceSummary summary_of(const Adapter& adapter) {
  try {
    return Context({adapter.create_device()}).summary;
  } catch (const Error& error) {
    if (error.fault() == Fault::out_of_memory) throw;
    // The adapters after it keep their numbers, and can still be used.
    return {adapter.name, target_of(adapter), adapter.memory_bytes, adapter.is_software, error.what()};
  }
}

std::vector<DeviceSummary> list_devices() {
  with_context("it can run only saved programs", require_compiler);
  std::vector<DeviceSummary> summaries;
  for (const Adapter& adapter : list_adapters()) summaries.push_back(summary_of(adapter));
  return summaries;
}

std::shared_ptr<runtime::Device> open_device(const DeviceOptions& options) {
  return std::make_shared<Device>(create_device(options.index));
}

Backend::Precompiler hlsl_precompiler(const Target& target, bool /*is_present*/) {
  target.shader_model > kModelOfFxc ? require_dxc() : require_compiler();
  return [shaders = std::make_shared<Shaders>()](plan::Program& program) { shaders->precompile(program); };
}

/// Leaves HLSL as a compiler takes it, and refuses bytecode that is not whole.
void check_shader(plan::Dispatch& dispatch, size_t /*buffers*/, const Target& /*target*/) {
  const std::string& source = dispatch.code.source;
  if (!source.starts_with("DXBC")) return trim_source(dispatch.code);
  constexpr size_t kSizeField = 24;
  uint32_t size = 0;
  if (source.size() > kSizeField + sizeof(size)) std::memcpy(&size, &source[kSizeField], sizeof(size));
  if (size != source.size()) fail(Fault::unsupported, "its bytecode is not a whole container");
}

}  // namespace

Backend backend() {
  return {Api::d3d12,        list_devices,     open_device, target_named,
          portable::kernels, hlsl_precompiler, check_shader};
}

}  // namespace nnpass::devices::d3d12
