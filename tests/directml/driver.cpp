#include "driver.h"

#include "renderer/d3d12/gpu.h"

namespace {

using namespace renderer::d3d12;

struct Driver {
  Gpu gpu;
  Commands commands = gpu.make_commands();
  D3D12_DESCRIPTOR_HEAP_DESC heap_desc = {D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, 1024,
                                          D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE};
  ID3D12DescriptorHeap* heap =
      gpu.make<ID3D12DescriptorHeap>(&ID3D12Device::CreateDescriptorHeap, &heap_desc);
};

Driver& driver() {
  static auto* const one = new Driver;
  return *one;
}

}  // namespace

uint64_t call(void* function, const uint64_t* a) {
  using Function = uint64_t(STDMETHODCALLTYPE*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
  return reinterpret_cast<Function>(function)(a[0], a[1], a[2], a[3], a[4], a[5]);
}

ID3D12Device* device() { return driver().gpu.device; }
uint64_t cpu_handle() { return driver().heap->GetCPUDescriptorHandleForHeapStart().ptr; }
uint64_t gpu_handle() { return driver().heap->GetGPUDescriptorHandleForHeapStart().ptr; }

ID3D12Resource* make_buffer(uint64_t bytes, uint64_t heap) {
  const auto type = static_cast<D3D12_HEAP_TYPE>(heap);
  if (type == D3D12_HEAP_TYPE_DEFAULT) {
    return driver().gpu.make_resource(buffer_desc(bytes, D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS),
                                      D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
  }
  return driver().gpu.make_resource(
      buffer_desc(bytes),
      type == D3D12_HEAP_TYPE_UPLOAD ? D3D12_RESOURCE_STATE_GENERIC_READ : D3D12_RESOURCE_STATE_COPY_DEST,
      type);
}

void* map(ID3D12Resource* buffer) {
  void* mapped = nullptr;
  check(buffer->Map(0, nullptr, &mapped));
  return mapped;
}

ID3D12GraphicsCommandList* begin() {
  Gpu::begin(driver().commands);
  driver().commands.list->SetDescriptorHeaps(1, &driver().heap);
  return driver().commands.list;
}

void barrier() {
  const D3D12_RESOURCE_BARRIER all = {D3D12_RESOURCE_BARRIER_TYPE_UAV};
  driver().commands.list->ResourceBarrier(1, &all);
}

void copy(ID3D12Resource* on_device, ID3D12Resource* on_host, uint64_t uploads) {
  ID3D12GraphicsCommandList* list = driver().commands.list;
  const auto state = uploads != 0 ? D3D12_RESOURCE_STATE_COPY_DEST : D3D12_RESOURCE_STATE_COPY_SOURCE;
  change_state(list, on_device, D3D12_RESOURCE_STATE_UNORDERED_ACCESS, state);
  list->CopyResource(uploads != 0 ? on_device : on_host, uploads != 0 ? on_host : on_device);
  change_state(list, on_device, state, D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
}

void submit_and_wait() {
  driver().gpu.submit(driver().commands);
  driver().gpu.wait_idle();
}
