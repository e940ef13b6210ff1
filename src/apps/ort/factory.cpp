// What ONNX Runtime calls when it loads this library.
#include <algorithm>
#include <span>

#include "apps/ort/provider.h"
#include "nnpass/nnpass_ort.h"

namespace nnpass::ort {
namespace {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const OrtLogger& logger) : OrtEpFactory{}, logger_(logger) {
    ort_version_supported = kApiVersion;
    GetName = GetVendor = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return nnpass_version(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware, size_t count,
                             OrtEpDevice** devices, size_t most, size_t* listed) noexcept {
      return guard([&] { *listed = of(self).list({hardware, count}, {devices, most}); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const* metadata, size_t count, const OrtSessionOptions* options,
                  const OrtLogger* session_logger, OrtEp** provider) noexcept {
      return guard([&] { *provider = of(self).make_provider({metadata, count}, *options, *session_logger); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guard([&] { *allocator = info == nullptr ? nullptr : of(self).make_allocator(*info); });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<Allocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept {
      return guard([&] { *transfer = new Transfer(of(self).places_); });
    };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept -> OrtStatus* {
      *stream = nullptr;
      return nullptr;
    };
  }

 private:
  static Factory& of(OrtEpFactory* base) { return *static_cast<Factory*>(base); }

  template <class Matches>
  Place& place_where(const Matches& matches) {
    const auto place = std::ranges::find_if(places_, matches);
    if (place == places_.end()) refuse("that device is not one of nnpass's");
    return *place;
  }

  /// A selection policy that prefers a GPU gives one, and then the CPU to fall back on. onnxruntime-genai
  /// gives all devices. They are listed best first.
  Provider* make_provider(std::span<const OrtKeyValuePairs* const> devices, const OrtSessionOptions& options,
                          const OrtLogger& session_logger) {
    const auto place_of = [&](const OrtKeyValuePairs* metadata) -> Place& {
      return place_where([&](const Place& p) { return p.id == api().GetKeyValue(metadata, "device"); });
    };
    const auto is_cpu = [&](const OrtKeyValuePairs* metadata) {
      return place_of(metadata).addresses == Addresses::host;
    };
    if (devices.empty()) refuse("a session needs an nnpass device");
    Place& place = place_of(devices[0]);
    return new Provider(place, place.is_software && std::ranges::any_of(devices, is_cpu), options,
                        session_logger, logger_);
  }

  size_t list(std::span<const OrtHardwareDevice* const> hardware, std::span<OrtEpDevice*> devices) {
    const auto cpu = std::ranges::find(hardware, OrtHardwareDeviceType_CPU, api().HardwareDevice_Type);
    if (cpu == hardware.end() || devices.empty()) return 0;
    if (places_.empty()) list_places(devices.size(), places_);
    const size_t count = std::min(places_.size(), devices.size());
    for (size_t i = 0; i < count; ++i) {
      const Place& place = places_[i];
      OrtKeyValuePairs* pairs = nullptr;
      api().CreateKeyValuePairs(&pairs);
      const Owned<OrtKeyValuePairs> metadata(pairs, api().ReleaseKeyValuePairs);
      api().AddKeyValuePair(pairs, "device", place.id.c_str());
      api().AddKeyValuePair(pairs, "name", place.name.c_str());
      check(ep_api().CreateEpDevice(this, place.gpu() != nullptr ? place.gpu() : *cpu, pairs, nullptr,
                                    &devices[i]));
      if (place.memory_info != nullptr)
        check(ep_api().EpDevice_AddAllocatorInfo(devices[i], place.memory_info));
    }
    return count;
  }

  Allocator* make_allocator(const OrtMemoryInfo& info) {
    Place& place =
        place_where([&](const Place& p) { return p.holds(ep_api().MemoryInfo_GetMemoryDevice(&info)); });
    return new Allocator(*place.memory_info, logger_, [&place] { return place.engine(); });
  }

  const OrtLogger& logger_;
  Places places_;
};

}  // namespace
}  // namespace nnpass::ort

extern "C" {

NNPASS_ORT_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                            const OrtLogger* logger, OrtEpFactory** factories, size_t most,
                                            size_t* count) {
  if (OrtStatus* too_old = nnpass::ort::connect(*base)) return too_old;
  return nnpass::ort::guard([&] {
    *count = std::min<size_t>(most, 1);
    if (most > 0) factories[0] = new nnpass::ort::Factory(*logger);
  });
}

NNPASS_ORT_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<nnpass::ort::Factory*>(factory);
  return nullptr;
}
}
