// An ID3D12Device, nnpass's own or the application's.
#pragma once

#include <string_view>
#include <vector>

#include "devices/backend.h"
#include "devices/d3d12/platform.h"

namespace nnpass::devices::d3d12 {

struct Handles {
  Com<ID3D12Device> device;
  /// Without a queue, programs can only be recorded.
  Com<ID3D12CommandQueue> queue;
  /// Windows resets a GPU that spends two seconds on one submission. This takes half a second on one that
  /// manages only 100 GFLOP/s.
  double operations_in_submission = 5e10;
};

/// Discrete GPUs first, and software last.
std::vector<Adapter> list_adapters();
Com<ID3D12CommandQueue> create_queue(ID3D12Device* device);
/// With a queue, on one of `list_adapters()`.
Handles create_device(int index);

/// Those of `choose_compiler`. Without them, the target is shader model 5.1.
enum class Trials : uint8_t { run, skip };

class Context : public Handles {
 public:
  explicit Context(Handles handles, Trials trials = Trials::run);

  DeviceSummary summary;
  Target loadable_target;

  /// Throws an Error that says "cannot `action`" and why, if the device was removed.
  void require_present(std::string_view action) const;
  /// Throws an Error about `what`, unless the object was made on this device.
  void require_own(ID3D12DeviceChild* object, std::string_view what) const;

  /// Calls a method of the device whose last two parameters take the new object.
  template <class Interface, class Method, class... Args>
  Com<Interface> create(std::string_view action, Method method, Args... arguments) const {
    Com<Interface> made;
    const HRESULT result = (device.get()->*method)(arguments..., id_of<Interface>(), made.receive_void());
    require_present(action);
    check(result, action);
    return made;
  }
};

}  // namespace nnpass::devices::d3d12
