// The Direct3D 12 that any renderer has. Nothing here knows of nnpass. On Linux it runs on vkd3d.
#pragma once

// Without it, GCC and MSVC disagree on how a method returns a struct.
#define WIDL_EXPLICIT_AGGREGATE_RETURNS
#ifdef _WIN32
#include <d3d12.h>
#else
#define NOMINMAX
#include <vkd3d.h>
#undef interface
#endif

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace renderer::d3d12 {

void check(HRESULT result);

/// `profile` is such as "ps_5_0". On Linux it runs the program that NNPASS_HLSL_COMPILER names.
std::string compile_shader(const std::string& source, const std::string& entry, const std::string& profile);
std::string serialize(const D3D12_ROOT_SIGNATURE_DESC& signature);

struct Commands {
  ID3D12CommandAllocator* allocator = nullptr;
  ID3D12GraphicsCommandList* list = nullptr;
  /// Each has its own, since vkd3d 1.2 can apply two signals of one fence in the wrong order.
  ID3D12Fence* fence = nullptr;
  uint64_t submission = 0;
};

/// One subresource of a texture, in a buffer that the host can reach.
struct HostPicture {
  ID3D12Resource* buffer = nullptr;
  UINT subresource = 0;
  D3D12_PLACED_SUBRESOURCE_FOOTPRINT layout = {};
  UINT64 row_bytes = 0;

  /// Both take dense rows.
  std::vector<uint8_t> read() const;
  void write(std::span<const uint8_t> rows) const;
  /// Records the copy from the texture, or to it. It must be in the state for that.
  void copy_from(ID3D12GraphicsCommandList* list, ID3D12Resource* texture) const;
  void copy_to(ID3D12GraphicsCommandList* list, ID3D12Resource* texture) const;
};

/// A device with one queue. All that it makes lasts as long as it does.
class Gpu {
 public:
  explicit Gpu(D3D12_COMMAND_LIST_TYPE type = D3D12_COMMAND_LIST_TYPE_DIRECT);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  ID3D12Device* device = nullptr;
  ID3D12CommandQueue* queue = nullptr;

  /// Calls a method of the device whose last two parameters take the new object.
  template <class Interface, class Method, class... Args>
  Interface* make(Method method, Args... arguments) {
    Interface* made = nullptr;
#ifdef _WIN32
    const GUID& id = __uuidof(Interface);
#else
    const GUID& id = __vkd3d_uuidof<Interface>();
#endif
    check((device->*method)(arguments..., id, reinterpret_cast<void**>(&made)));
    objects_.push_back(made);
    return made;
  }

  ID3D12Resource* make_resource(const D3D12_RESOURCE_DESC& desc, D3D12_RESOURCE_STATES state,
                                D3D12_HEAP_TYPE heap = D3D12_HEAP_TYPE_DEFAULT);
  /// `heap` is for uploads or for readback.
  HostPicture make_host_picture(ID3D12Resource* texture, D3D12_HEAP_TYPE heap, UINT subresource = 0);

  Commands make_commands();
  static void begin(const Commands& commands);
  void submit(Commands& commands);
  void wait(const Commands& commands) const noexcept;
  void wait_idle() const noexcept { wait(last_submitted_); }

 private:
  D3D12_COMMAND_LIST_TYPE type_;
  std::vector<IUnknown*> objects_;
  Commands last_submitted_;
};

D3D12_RESOURCE_DESC buffer_desc(UINT64 bytes, D3D12_RESOURCE_FLAGS flags = D3D12_RESOURCE_FLAG_NONE);
D3D12_RESOURCE_DESC texture_desc(DXGI_FORMAT format, UINT width, UINT height,
                                 D3D12_RESOURCE_FLAGS flags = D3D12_RESOURCE_FLAG_NONE);
void change_state(ID3D12GraphicsCommandList* list, ID3D12Resource* resource, D3D12_RESOURCE_STATES before,
                  D3D12_RESOURCE_STATES after);

}  // namespace renderer::d3d12
