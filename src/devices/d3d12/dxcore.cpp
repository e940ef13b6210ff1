#ifdef _WIN32

#include "devices/d3d12/dxcore.h"

#include <array>

#include "base/dynamic_library.h"
#include "base/system.h"

namespace nnpass::devices::d3d12 {

// MinGW has no dxcore.h. These have the first methods of IDXCoreAdapter, its list and its factory. In an
// unnamed namespace, the compiler would take it that nothing implements them.
namespace dxcore {

enum class Property : uint32_t {
  luid = 0,
  description = 2,
  hardware_ids = 3,
  dedicated_memory = 7,
  shared_memory = 9,
  is_hardware = 11,
};

struct Adapter : IUnknown {
  virtual bool WINAPI is_valid() = 0;
  virtual bool WINAPI has_attribute(const GUID& attribute) = 0;
  virtual bool WINAPI has_property(Property property) = 0;
  virtual HRESULT WINAPI read(Property property, size_t bytes, void* value) = 0;
};
struct List : IUnknown {
  virtual HRESULT WINAPI adapter(uint32_t index, const GUID& id, void** adapter) = 0;
  virtual uint32_t WINAPI count() = 0;
};
struct Factory : IUnknown {
  virtual HRESULT WINAPI list(uint32_t count, const GUID* attributes, const GUID& id, void** list) = 0;
};

constexpr GUID kAdapterId = {0xf0db4c7f, 0xfe5a, 0x42a2, {0xbd, 0x62, 0xf2, 0xa6, 0xcf, 0x6f, 0xc8, 0x3e}};
constexpr GUID kListId = {0x526c7776, 0x40e9, 0x459b, {0xb7, 0x11, 0xf3, 0x2a, 0xd7, 0x6d, 0xfc, 0x28}};
constexpr GUID kFactoryId = {0x78ee5945, 0xc36e, 0x4b13, {0xa6, 0x69, 0x00, 0x5d, 0xd1, 0x1c, 0x0f, 0x06}};
constexpr GUID kCanCompute = {0x248e2800, 0xa793, 0x4724, {0xab, 0xaa, 0x23, 0xa6, 0xde, 0x1b, 0xe0, 0x90}};

/// Zeros, if the adapter does not have it.
template <class Value>
Value read(const Com<Adapter>& adapter, Property property) {
  Value value = {};
  return SUCCEEDED(adapter->read(property, sizeof(value), &value)) ? value : Value{};
}

}  // namespace dxcore

std::vector<ListedAdapter> core_adapters() {
  using dxcore::Property;
  using dxcore::read;
  using Create = HRESULT(WINAPI*)(const GUID&, void**);
  const auto library = DynamicLibrary::try_open(system_file("dxcore.dll"));
  const auto create = library ? library->find<Create>("DXCoreCreateAdapterFactory") : nullptr;
  Com<dxcore::Factory> factory;
  Com<dxcore::List> list;
  if (create == nullptr || FAILED(create(dxcore::kFactoryId, factory.receive_void())) ||
      FAILED(factory->list(1, &dxcore::kCanCompute, dxcore::kListId, list.receive_void())))
    return {};
  std::vector<ListedAdapter> adapters;
  for (uint32_t i = 0; i < list->count(); ++i) {
    Com<dxcore::Adapter> adapter;
    if (FAILED(list->adapter(i, dxcore::kAdapterId, adapter.receive_void()))) continue;
    adapters.push_back({.object = Com<IUnknown>(adapter.get()),
                        .luid = read<LUID>(adapter, Property::luid),
                        .name = read<std::array<char, 512>>(adapter, Property::description).data(),
                        .vendor = read<std::array<uint32_t, 4>>(adapter, Property::hardware_ids)[0],
                        .dedicated_bytes = read<int64_t>(adapter, Property::dedicated_memory),
                        .shared_bytes = read<int64_t>(adapter, Property::shared_memory),
                        .is_software = !read<bool>(adapter, Property::is_hardware)});
  }
  return adapters;
}

}  // namespace nnpass::devices::d3d12

#endif
