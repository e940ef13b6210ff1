// What differs between Windows (on_windows.cpp) and vkd3d (on_vkd3d.cpp).
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "devices/d3d12/com.h"
#include "plan/launch.h"

namespace nnpass::devices::d3d12 {

struct Adapter {
  std::string name;
  uint32_t vendor = 0;
  int64_t memory_bytes = 0;
  bool is_software = false;
  bool is_discrete = false;
  std::function<Com<ID3D12Device>()> create_device;
};

/// In the system's order, which on Windows has the fastest first. Throws an Error that says what is missing.
std::vector<Adapter> system_adapters();
Adapter adapter_of(ID3D12Device* device);

Com<ID3DBlob> serialize(const D3D12_ROOT_SIGNATURE_DESC& signature);

/// Returns when the fence has reached the value, or its device is removed.
void wait_for(ID3D12Device* device, ID3D12Fence* fence, uint64_t value) noexcept;

/// These three are of FXC, or what stands in for it. This throws an Error that says how to get it.
void require_compiler();
/// Changes if the compiler's output could.
std::string compiler_version();
/// To bytecode of shader model 5.1. Throws an Error with the compiler's message.
Bytes compile_hlsl(const plan::Code& code);

}  // namespace nnpass::devices::d3d12
