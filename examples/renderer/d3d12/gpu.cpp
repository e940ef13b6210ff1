#include "renderer/d3d12/gpu.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <thread>

#ifdef _WIN32
#include <d3dcompiler.h>
#endif

namespace renderer::d3d12 {
namespace {

std::string take_bytes(ID3DBlob* blob) {
  std::string bytes(static_cast<const char*>(blob->GetBufferPointer()), blob->GetBufferSize());
  blob->Release();
  return bytes;
}

D3D12_TEXTURE_COPY_LOCATION in_texture(const HostPicture& picture, ID3D12Resource* texture) {
  D3D12_TEXTURE_COPY_LOCATION location = {texture, D3D12_TEXTURE_COPY_TYPE_SUBRESOURCE_INDEX};
  location.SubresourceIndex = picture.subresource;
  return location;
}

D3D12_TEXTURE_COPY_LOCATION in_buffer(const HostPicture& picture) {
  return {picture.buffer, D3D12_TEXTURE_COPY_TYPE_PLACED_FOOTPRINT, {picture.layout}};
}

uint8_t* map(ID3D12Resource* buffer) {
  void* mapped = nullptr;
  check(buffer->Map(0, nullptr, &mapped));
  return static_cast<uint8_t*>(mapped);
}

}  // namespace

void check(HRESULT result) {
  if (SUCCEEDED(result)) return;
  std::array<char, 64> text = {};
  std::snprintf(text.data(), text.size(), "Direct3D failed with HRESULT 0x%08x",
                static_cast<unsigned>(result));
  throw std::runtime_error(text.data());
}

std::string compile_shader(const std::string& source, const std::string& entry, const std::string& profile) {
#ifdef _WIN32
  ID3DBlob* blob = nullptr;
  check(D3DCompile(source.data(), source.size(), nullptr, nullptr, nullptr, entry.c_str(), profile.c_str(), 0,
                   0, &blob, nullptr));
  return take_bytes(blob);
#else
  const std::string command = "\"${NNPASS_HLSL_COMPILER:?}\" -x hlsl -b dxbc-tpf -o - -p " + profile +
                              " -e " + entry + " <<'END_OF_SHADER'\n" + source + "\nEND_OF_SHADER\n";
  std::FILE* output = popen(command.c_str(), "r");
  if (output == nullptr) throw std::runtime_error("cannot run the HLSL compiler");
  std::string bytecode;
  for (int byte = 0; (byte = std::fgetc(output)) != EOF;) bytecode += static_cast<char>(byte);
  if (pclose(output) != 0) throw std::runtime_error("cannot compile " + entry);
  return bytecode;
#endif
}

std::string serialize(const D3D12_ROOT_SIGNATURE_DESC& signature) {
  ID3DBlob* blob = nullptr;
#ifdef _WIN32
  check(D3D12SerializeRootSignature(&signature, D3D_ROOT_SIGNATURE_VERSION_1_0, &blob, nullptr));
#else
  check(vkd3d_serialize_root_signature(&signature, D3D_ROOT_SIGNATURE_VERSION_1_0, &blob, nullptr));
#endif
  return take_bytes(blob);
}

std::vector<uint8_t> HostPicture::read() const {
  const uint8_t* mapped = map(buffer);
  std::vector<uint8_t> rows(row_bytes * layout.Footprint.Height);
  for (size_t y = 0; y < layout.Footprint.Height; ++y)
    std::copy_n(mapped + y * layout.Footprint.RowPitch, row_bytes, &rows[y * row_bytes]);
  buffer->Unmap(0, nullptr);
  return rows;
}

void HostPicture::write(std::span<const uint8_t> rows) const {
  uint8_t* mapped = map(buffer);
  for (size_t y = 0; y < layout.Footprint.Height; ++y)
    std::copy_n(&rows[y * row_bytes], row_bytes, mapped + y * layout.Footprint.RowPitch);
  buffer->Unmap(0, nullptr);
}

void HostPicture::copy_from(ID3D12GraphicsCommandList* list, ID3D12Resource* texture) const {
  const std::array ends = {in_buffer(*this), in_texture(*this, texture)};
  list->CopyTextureRegion(&ends.front(), 0, 0, 0, &ends.back(), nullptr);
}

void HostPicture::copy_to(ID3D12GraphicsCommandList* list, ID3D12Resource* texture) const {
  const std::array ends = {in_texture(*this, texture), in_buffer(*this)};
  list->CopyTextureRegion(&ends.front(), 0, 0, 0, &ends.back(), nullptr);
}

Gpu::Gpu(D3D12_COMMAND_LIST_TYPE type) : type_(type) {
#ifdef _WIN32
  check(D3D12CreateDevice(nullptr, D3D_FEATURE_LEVEL_11_0, __uuidof(ID3D12Device),
                          reinterpret_cast<void**>(&device)));
#else
  // One instance, since NVIDIA's driver stops starting after a few have come and gone.
  static vkd3d_instance* instance = nullptr;
  const vkd3d_instance_create_info start = {.type = VKD3D_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                            .pfn_signal_event = [](HANDLE) { return S_OK; },
                                            .wchar_size = sizeof(WCHAR)};
  if (instance == nullptr) check(vkd3d_create_instance(&start, &instance));
  const vkd3d_device_create_info info = {.type = VKD3D_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                         .minimum_feature_level = D3D_FEATURE_LEVEL_11_0,
                                         .instance = instance};
  check(vkd3d_create_device(&info, __vkd3d_uuidof<ID3D12Device>(), reinterpret_cast<void**>(&device)));
#endif
  objects_.push_back(device);
  const D3D12_COMMAND_QUEUE_DESC desc = {type};
  queue = make<ID3D12CommandQueue>(&ID3D12Device::CreateCommandQueue, &desc);
}

Gpu::~Gpu() {
  wait_idle();
  std::for_each(objects_.rbegin(), objects_.rend(), [](IUnknown* object) { object->Release(); });
}

ID3D12Resource* Gpu::make_resource(const D3D12_RESOURCE_DESC& desc, D3D12_RESOURCE_STATES state,
                                   D3D12_HEAP_TYPE heap) {
  const D3D12_HEAP_PROPERTIES properties = {heap};
  return make<ID3D12Resource>(&ID3D12Device::CreateCommittedResource, &properties, D3D12_HEAP_FLAG_NONE,
                              &desc, state, nullptr);
}

HostPicture Gpu::make_host_picture(ID3D12Resource* texture, D3D12_HEAP_TYPE heap, UINT subresource) {
  const D3D12_RESOURCE_DESC desc = texture->GetDesc();
  HostPicture picture = {.subresource = subresource};
  UINT64 bytes = 0;
  device->GetCopyableFootprints(&desc, subresource, 1, 0, &picture.layout, nullptr, &picture.row_bytes,
                                &bytes);
  const bool uploads = heap == D3D12_HEAP_TYPE_UPLOAD;
  picture.buffer = make_resource(
      buffer_desc(bytes), uploads ? D3D12_RESOURCE_STATE_GENERIC_READ : D3D12_RESOURCE_STATE_COPY_DEST, heap);
  return picture;
}

Commands Gpu::make_commands() {
  Commands commands = {make<ID3D12CommandAllocator>(&ID3D12Device::CreateCommandAllocator, type_)};
  commands.list = make<ID3D12GraphicsCommandList>(&ID3D12Device::CreateCommandList, 0, type_,
                                                  commands.allocator, nullptr);
  commands.fence = make<ID3D12Fence>(&ID3D12Device::CreateFence, 0, D3D12_FENCE_FLAG_NONE);
  check(commands.list->Close());
  return commands;
}

void Gpu::begin(const Commands& commands) {
  check(commands.allocator->Reset());
  check(commands.list->Reset(commands.allocator, nullptr));
}

void Gpu::submit(Commands& commands) {
  check(commands.list->Close());
  ID3D12CommandList* list = commands.list;
  queue->ExecuteCommandLists(1, &list);
  check(queue->Signal(commands.fence, commands.submission + 1));
  ++commands.submission;
  last_submitted_ = commands;
}

void Gpu::wait(const Commands& commands) const noexcept {
  if (commands.submission == 0) return;
  // On Windows alone, you would wait for an event.
  while (commands.fence->GetCompletedValue() < commands.submission &&
         SUCCEEDED(device->GetDeviceRemovedReason()))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

D3D12_RESOURCE_DESC buffer_desc(UINT64 bytes, D3D12_RESOURCE_FLAGS flags) {
  return {D3D12_RESOURCE_DIMENSION_BUFFER, 0,    bytes, 1, 1, 1, DXGI_FORMAT_UNKNOWN, {1, 0},
          D3D12_TEXTURE_LAYOUT_ROW_MAJOR,  flags};
}

D3D12_RESOURCE_DESC texture_desc(DXGI_FORMAT format, UINT width, UINT height, D3D12_RESOURCE_FLAGS flags) {
  return {D3D12_RESOURCE_DIMENSION_TEXTURE2D, 0,    width, height, 1, 1, format, {1, 0},
          D3D12_TEXTURE_LAYOUT_UNKNOWN,       flags};
}

void change_state(ID3D12GraphicsCommandList* list, ID3D12Resource* resource, D3D12_RESOURCE_STATES before,
                  D3D12_RESOURCE_STATES after) {
  D3D12_RESOURCE_BARRIER barrier = {D3D12_RESOURCE_BARRIER_TYPE_TRANSITION};
  barrier.Transition = {resource, D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, before, after};
  list->ResourceBarrier(1, &barrier);
}

}  // namespace renderer::d3d12
