// Adapters that only compute, such as cards in a server's mode. DXGI does not list them, but DXCore does.
#pragma once

#include <vector>

#include "devices/d3d12/platform.h"

namespace nnpass::devices::d3d12 {

/// As DXCore or DXGI lists it, before it has a device.
struct ListedAdapter {
  Com<IUnknown> object;
  LUID luid = {};
  std::string name;
  uint32_t vendor = 0;
  int64_t dedicated_bytes = 0;
  int64_t shared_bytes = 0;
  bool is_software = false;
};

/// All that can run compute shaders. There are none on a Windows that has no DXCore.
std::vector<ListedAdapter> core_adapters();

}  // namespace nnpass::devices::d3d12
