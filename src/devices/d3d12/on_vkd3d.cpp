#ifndef _WIN32

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/dynamic_library.h"
#include "base/error.h"
#include "base/process.h"
#include "base/system.h"
#include "devices/common/dxc.h"
#include "devices/d3d12/platform.h"

namespace nnpass::devices::d3d12 {
namespace {

template <class Pointer>
Pointer function_in(const char* library_name, const char* name) {
  const auto library = DynamicLibrary::try_open(library_name);
  const Pointer found = library ? library->find<Pointer>(name) : nullptr;
  if (found == nullptr) fail(Fault::device, "{} is not installed, or cannot be loaded", library_name);
  return found;
}

#define NNPASS_VKD3D(name) function_in<PFN_##name>("libvkd3d.so.1", #name)
#define NNPASS_VULKAN(instance, name) \
  reinterpret_cast<PFN_##name>(       \
      function_in<PFN_vkGetInstanceProcAddr>("libvulkan.so.1", "vkGetInstanceProcAddr")(instance, #name))

/// One for the process, since NVIDIA's driver stops starting after a few have come and gone.
vkd3d_instance* own_instance() {
  static vkd3d_instance* const instance = [] {
    const vkd3d_instance_create_info info = {.type = VKD3D_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                             .pfn_signal_event = [](HANDLE) { return S_OK; },
                                             .wchar_size = sizeof(WCHAR)};
    vkd3d_instance* made = nullptr;
    check(NNPASS_VKD3D(vkd3d_create_instance)(&info, &made), "start vkd3d");
    return made;
  }();
  return instance;
}

Adapter describe_adapter(vkd3d_instance* instance, VkPhysicalDevice physical) {
  VkInstance vulkan = NNPASS_VKD3D(vkd3d_instance_get_vk_instance)(instance);
  VkPhysicalDeviceProperties properties = {};
  NNPASS_VULKAN(vulkan, vkGetPhysicalDeviceProperties)(physical, &properties);
  VkPhysicalDeviceMemoryProperties memory = {};
  NNPASS_VULKAN(vulkan, vkGetPhysicalDeviceMemoryProperties)(physical, &memory);
  Adapter adapter = {.name = fmt::format("{} through vkd3d", properties.deviceName),
                     .vendor = properties.vendorID,
                     .is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
                     .is_discrete = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      adapter.memory_bytes = std::max(adapter.memory_bytes, static_cast<int64_t>(heap.size));
  }
  adapter.create_device = [instance, physical] {
    const vkd3d_device_create_info info = {.type = VKD3D_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                           .minimum_feature_level = D3D_FEATURE_LEVEL_11_0,
                                           .instance = instance,
                                           .vk_physical_device = physical};
    Com<ID3D12Device> device;
    check(NNPASS_VKD3D(vkd3d_create_device)(&info, id_of<ID3D12Device>(), device.receive_void()),
          "open the Direct3D device");
    return device;
  };
  return adapter;
}

std::string compiler_program() {
  const auto program = environment_variable("NNPASS_HLSL_COMPILER");
  if (!program)
    fail(Fault::device, "there is no HLSL compiler: set NNPASS_HLSL_COMPILER to vkd3d-compiler 2.1 or later");
  return *program;
}

Bytes run_compiler(std::vector<std::string> arguments, std::string_view input) {
  arguments.insert(arguments.begin(), compiler_program());
  const ProcessResult result =
      with_context("NNPASS_HLSL_COMPILER", [&] { return run_process(arguments, input); });
  if (!result.succeeded || result.output.empty()) fail_to_compile_hlsl(result.errors);
  return Bytes::of<char>(result.output);
}

}  // namespace

std::vector<Adapter> system_adapters() {
  VkInstance vulkan = NNPASS_VKD3D(vkd3d_instance_get_vk_instance)(own_instance());
  std::vector<VkPhysicalDevice> devices(64);
  auto count = static_cast<uint32_t>(devices.size());
  if (NNPASS_VULKAN(vulkan, vkEnumeratePhysicalDevices)(vulkan, &count, devices.data()) < VK_SUCCESS)
    count = 0;
  std::vector<Adapter> adapters;
  for (uint32_t i = 0; i < count; ++i) adapters.push_back(describe_adapter(own_instance(), devices[i]));
  return adapters;
}

Adapter adapter_of(ID3D12Device* device) {
  return describe_adapter(NNPASS_VKD3D(vkd3d_instance_from_device)(device),
                          NNPASS_VKD3D(vkd3d_get_vk_physical_device)(device));
}

Com<ID3DBlob> serialize(const D3D12_ROOT_SIGNATURE_DESC& signature) {
  Com<ID3DBlob> blob;
  check(NNPASS_VKD3D(vkd3d_serialize_root_signature)(&signature, D3D_ROOT_SIGNATURE_VERSION_1_0,
                                                     blob.receive(), nullptr),
        "make a root signature");
  return blob;
}

void wait_for(ID3D12Device* device, ID3D12Fence* fence, uint64_t value) noexcept {
  // What an event is, is up to whoever started vkd3d, and version 1.2 cannot wait without one.
  using std::chrono::microseconds;
  for (microseconds pause(10);
       fence->GetCompletedValue() < value && SUCCEEDED(device->GetDeviceRemovedReason());
       pause = std::min(pause + pause / 8, microseconds(2000))) {
    std::this_thread::sleep_for(pause);
  }
}

void require_compiler() { compiler_program(); }

std::string compiler_version() {
  const Bytes text = run_compiler({"--version"}, "");
  return {text.as<char>().data(), text.size()};
}

Bytes compile_hlsl(const plan::Code& code) {
  return run_compiler({"-x", "hlsl", "-b", "dxbc-tpf", "-p", "cs_5_1", "-e", code.entry, "-o", "-"},
                      code.source);
}

#undef NNPASS_VKD3D
#undef NNPASS_VULKAN

}  // namespace nnpass::devices::d3d12

#endif
