#ifdef _WIN32

#include "devices/d3d12/platform.h"
// These come after com.h, which sets how methods are declared.
#include <d3dcompiler.h>
#include <dxgi1_6.h>

#include <algorithm>

#include "base/dynamic_library.h"
#include "base/error.h"
#include "base/system.h"
#include "devices/common/dxc.h"
#include "devices/d3d12/dxcore.h"

namespace nnpass::devices::d3d12 {
namespace {

// Without strictness the compiler reorders arithmetic, and assumes that there are no NaNs.
constexpr UINT kCompilerFlags = D3DCOMPILE_IEEE_STRICTNESS | D3DCOMPILE_OPTIMIZATION_LEVEL3;

template <class Pointer>
Pointer function_in(const std::string& library_name, const char* name) {
  const auto library = DynamicLibrary::try_open(library_name);
  const Pointer found = library ? library->find<Pointer>(name) : nullptr;
  if (found == nullptr) fail(Fault::device, "cannot load {} from {}", name, quote(library_name));
  return found;
}

Com<IDXGIFactory4> create_factory() {
  Com<IDXGIFactory4> factory;
  const auto create = function_in<decltype(&CreateDXGIFactory1)>("dxgi.dll", "CreateDXGIFactory1");
  check(create(id_of<IDXGIFactory4>(), factory.receive_void()), "start DXGI");
  return factory;
}

/// Null if it cannot have one.
Com<ID3D12Device> create_device_on(IUnknown* adapter) {
  constexpr auto kLevelOfComputeOnly = static_cast<D3D_FEATURE_LEVEL>(0x1000);
  const auto create = function_in<PFN_D3D12_CREATE_DEVICE>("d3d12.dll", "D3D12CreateDevice");
  Com<ID3D12Device> device;
  for (const D3D_FEATURE_LEVEL level : {D3D_FEATURE_LEVEL_11_0, kLevelOfComputeOnly}) {
    if (SUCCEEDED(create(adapter, level, id_of<ID3D12Device>(), device.receive_void()))) break;
  }
  return device;
}

bool is_same(const LUID& a, const LUID& b) { return a.LowPart == b.LowPart && a.HighPart == b.HighPart; }

/// DXGI's, with the fastest first, and then those that only DXCore knows.
std::vector<ListedAdapter> listed_adapters() {
  const Com<IDXGIFactory4> factory = create_factory();
  Com<IDXGIFactory6> ranking;
  factory->QueryInterface(id_of<IDXGIFactory6>(), ranking.receive_void());
  Com<IDXGIAdapter1> adapter;
  const auto find = [&](UINT i) {
    if (!ranking) return factory->EnumAdapters1(i, adapter.receive());
    return ranking->EnumAdapterByGpuPreference(i, DXGI_GPU_PREFERENCE_HIGH_PERFORMANCE,
                                               id_of<IDXGIAdapter1>(), adapter.receive_void());
  };
  std::vector<ListedAdapter> all;
  for (UINT i = 0; SUCCEEDED(find(i)); ++i) {
    DXGI_ADAPTER_DESC1 desc = {};
    check(adapter->GetDesc1(&desc), "describe the adapter");
    all.push_back({.object = Com<IUnknown>(adapter.get()),
                   .luid = desc.AdapterLuid,
                   .name = utf8_path(desc.Description),
                   .vendor = desc.VendorId,
                   .dedicated_bytes = static_cast<int64_t>(desc.DedicatedVideoMemory),
                   .shared_bytes = static_cast<int64_t>(desc.SharedSystemMemory),
                   .is_software = (desc.Flags & DXGI_ADAPTER_FLAG_SOFTWARE) != 0});
  }
  for (const ListedAdapter& other : core_adapters()) {
    if (std::ranges::none_of(all,
                             [&](const ListedAdapter& known) { return is_same(known.luid, other.luid); }))
      all.push_back(other);
  }
  return all;
}

Adapter describe_adapter(const ListedAdapter& adapter, const Com<ID3D12Device>& device) {
  // Dedicated memory does not tell: an integrated GPU may have gigabytes set aside for it.
  D3D12_FEATURE_DATA_ARCHITECTURE memory = {};
  const bool is_discrete =
      SUCCEEDED(device->CheckFeatureSupport(D3D12_FEATURE_ARCHITECTURE, &memory, sizeof(memory))) &&
      memory.UMA == FALSE;
  return {.name = adapter.name,
          .vendor = adapter.vendor,
          .memory_bytes = adapter.dedicated_bytes + (is_discrete ? 0 : adapter.shared_bytes),
          .is_software = adapter.is_software,
          .is_discrete = is_discrete,
          .create_device = [device] { return device; }};
}

std::string compiler_library() {
  return environment_variable("NNPASS_HLSL_COMPILER").value_or(system_file("d3dcompiler_47.dll"));
}
pD3DCompile compiler() { return function_in<pD3DCompile>(compiler_library(), "D3DCompile"); }

std::string_view text_of(const Com<ID3DBlob>& blob) {
  if (!blob) return {};
  return {static_cast<const char*>(blob->GetBufferPointer()), blob->GetBufferSize()};
}

}  // namespace

std::vector<Adapter> system_adapters() {
  std::vector<Adapter> adapters;
  for (const ListedAdapter& adapter : listed_adapters()) {
    if (const auto device = create_device_on(adapter.object.get()))
      adapters.push_back(describe_adapter(adapter, device));
  }
  return adapters;
}

Adapter adapter_of(ID3D12Device* device) {
  for (const ListedAdapter& adapter : listed_adapters()) {
    if (is_same(adapter.luid, device->GetAdapterLuid())) return describe_adapter(adapter, Com(device));
  }
  fail(Fault::device, "cannot find the device's adapter");
}

Com<ID3DBlob> serialize(const D3D12_ROOT_SIGNATURE_DESC& signature) {
  const auto write =
      function_in<decltype(&D3D12SerializeRootSignature)>("d3d12.dll", "D3D12SerializeRootSignature");
  Com<ID3DBlob> blob;
  check(write(&signature, D3D_ROOT_SIGNATURE_VERSION_1_0, blob.receive(), nullptr), "make a root signature");
  return blob;
}

void wait_for(ID3D12Device* /*device*/, ID3D12Fence* fence, uint64_t value) noexcept {
  // Without an event it blocks. Removing a device signals all its fences.
  if (fence->GetCompletedValue() < value) fence->SetEventOnCompletion(value, nullptr);
}

void require_compiler() { compiler(); }

std::string compiler_version() {
  return fmt::format("{} {}", DynamicLibrary::open(compiler_library()).build(), kCompilerFlags);
}

Bytes compile_hlsl(const plan::Code& code) {
  Com<ID3DBlob> bytecode;
  Com<ID3DBlob> messages;
  if (FAILED(compiler()(code.source.data(), code.source.size(), "kernel", nullptr, nullptr,
                        code.entry.c_str(), "cs_5_1", kCompilerFlags, 0, bytecode.receive(),
                        messages.receive()))) {
    fail_to_compile_hlsl(text_of(messages));
  }
  return Bytes::of<char>(text_of(bytecode));
}

}  // namespace nnpass::devices::d3d12

#endif
