#include "devices/d3d12/context.h"

#include <algorithm>

#include "base/error.h"
#include "devices/d3d12/compiler_choice.h"
#include "devices/d3d12/device.h"

namespace nnpass::devices::d3d12 {

std::vector<Adapter> list_adapters() {
  std::vector<Adapter> adapters = system_adapters();
  std::ranges::stable_sort(adapters, {},
                           [](const Adapter& one) { return std::pair(one.is_software, !one.is_discrete); });
  return adapters;
}

Com<ID3D12CommandQueue> create_queue(ID3D12Device* device) {
  Com<ID3D12CommandQueue> queue;
  HRESULT result = S_OK;
  // An adapter that only computes has no direct queue.
  for (const auto type : {D3D12_COMMAND_LIST_TYPE_DIRECT, D3D12_COMMAND_LIST_TYPE_COMPUTE}) {
    const D3D12_COMMAND_QUEUE_DESC desc = {type};
    result = device->CreateCommandQueue(&desc, id_of<ID3D12CommandQueue>(), queue.receive_void());
    if (SUCCEEDED(result)) break;
  }
  check(result, "make a command queue");
  set_name(queue.get(), "nnpass");
  return queue;
}

Handles create_device(int index) {
  const std::vector<Adapter> all = list_adapters();
  if (index < 0 || index >= std::ssize(all)) {
    fail(Fault::device, "there is no d3d12:{}; this machine has {} Direct3D 12 device{}", index, all.size(),
         all.size() == 1 ? "" : "s");
  }
  const Com<ID3D12Device> device = all[index].create_device();
  return {device, create_queue(device.get())};
}

Context::Context(Handles handles, Trials trials) : Handles(std::move(handles)) {
  require_present("use it");
  const Adapter adapter = adapter_of(device.get());
  const Capabilities reported =
      trials == Trials::run ? capabilities_of(device.get(), adapter) : Capabilities();
  // The application's queue may be held up by work that waits for this call.
  const CompilerChoice choice = choose_compiler(adapter, reported, [&] {
    return std::make_unique<Device>(Handles{device, create_queue(device.get())}, Trials::skip);
  });
  summary = {adapter.name, choice.target, adapter.memory_bytes, adapter.is_software, choice.description};
  loadable_target = choice.loadable_target;
  if (!queue) return;
  require_own(queue.get(), "the queue");
  const D3D12_COMMAND_LIST_TYPE type = queue->GetDesc().Type;
  require(type == D3D12_COMMAND_LIST_TYPE_DIRECT || type == D3D12_COMMAND_LIST_TYPE_COMPUTE,
          "the queue must be a direct or a compute one");
}

void Context::require_present(std::string_view action) const {
  if (const HRESULT reason = device->GetDeviceRemovedReason(); FAILED(reason)) {
    fail(Fault::device,
         "cannot {}: the Direct3D device was removed (reason {:#010x}); make a new one and compile again",
         action, static_cast<uint32_t>(reason));
  }
}

void Context::require_own(ID3D12DeviceChild* object, std::string_view what) const {
  // In COM, only the IUnknown tells objects apart.
  Com<IUnknown> mine;
  Com<IUnknown> its;
  device->QueryInterface(id_of<IUnknown>(), mine.receive_void());
  object->GetDevice(id_of<IUnknown>(), its.receive_void());
  require(mine.get() == its.get(), "{} belongs to another ID3D12Device", what);
}

}  // namespace nnpass::devices::d3d12
