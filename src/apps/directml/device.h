#pragma once

#include <array>
#include <functional>

#include "apps/directml/object.h"
#include "apps/directml/program_pool.h"

namespace nnpass::directml {

/// Threads may share it.
class Device final : public Object<IDMLDevice1, IDMLDevice>, public IDMLDebugDevice {
 public:
  Device(ID3D12Device* device, bool is_debug_layer);

  HRESULT STDMETHODCALLTYPE QueryInterface(REFIID id, void** result) override;
  ULONG STDMETHODCALLTYPE AddRef() override { return Object::AddRef(); }
  ULONG STDMETHODCALLTYPE Release() override { return Object::Release(); }

  HRESULT STDMETHODCALLTYPE CheckFeatureSupport(DML_FEATURE feature, UINT query_size, const void* query,
                                                UINT answer_size, void* answer) override;
  HRESULT STDMETHODCALLTYPE CreateOperator(const DML_OPERATOR_DESC* desc, REFIID id, void** result) override;
  HRESULT STDMETHODCALLTYPE CompileOperator(IDMLOperator* op, DML_EXECUTION_FLAGS flags, REFIID id,
                                            void** result) override;
  HRESULT STDMETHODCALLTYPE CompileGraph(const DML_GRAPH_DESC* desc, DML_EXECUTION_FLAGS flags, REFIID id,
                                         void** result) override;
  HRESULT STDMETHODCALLTYPE CreateOperatorInitializer(UINT count, IDMLCompiledOperator* const* operators,
                                                      REFIID id, void** result) override;
  HRESULT STDMETHODCALLTYPE CreateCommandRecorder(REFIID id, void** result) override;
  HRESULT STDMETHODCALLTYPE CreateBindingTable(const DML_BINDING_TABLE_DESC* desc, REFIID id,
                                               void** result) override;
  HRESULT STDMETHODCALLTYPE Evict(UINT count, IDMLPageable* const* objects) override;
  HRESULT STDMETHODCALLTYPE MakeResident(UINT count, IDMLPageable* const* objects) override;
  HRESULT STDMETHODCALLTYPE GetDeviceRemovedReason() override;
  HRESULT STDMETHODCALLTYPE GetParentDevice(REFIID id, void** result) override;
  void STDMETHODCALLTYPE SetMuteDebugOutput(BOOL mute) override { compiler_.log.mute(mute != 0); }

  const d3d12::Context& context() const { return compiler_.context; }

  /// Keeps a released operator's pipelines for a while. ONNX Runtime releases some before their commands have
  /// run, against DirectML's rules, and compiles them again for each run.
  void retire(const Program& program) noexcept;

  /// Does a method's work unless the device is removed, and logs its error. `result` starts out null.
  HRESULT guard(const char* method, void** result, const std::function<HRESULT()>& work) noexcept;
  /// For a method that returns nothing, and so can only fail by removing the device.
  void guard_or_remove(const char* method, const std::function<void()>& work) noexcept;

  /// The object behind an interface. Throws an Error about `what`, unless it is of that kind and of this
  /// device.
  template <class Child>
  Child& own(IUnknown* object, std::string_view what) const {
    require(object != nullptr, "{} is NULL", what);
    void* owned = nullptr;
    const bool is_ours = SUCCEEDED(object->QueryInterface(kOwnedId, &owned));
    auto* child = is_ours ? dynamic_cast<Child*>(static_cast<Owned*>(owned)) : nullptr;
    if (child == nullptr || &child->device() != this)
      fail(Fault::invalid, "{} is not of this IDMLDevice", what);
    return *child;
  }

 private:
  HRESULT compile(const Graph& graph, const DML_EXECUTION_FLAGS& flags, std::string_view title, REFIID id,
                  void** result);
  std::vector<ID3D12Pageable*> pageables_of(UINT count, IDMLPageable* const* objects) const;

  Compiler compiler_;
  ProgramPool programs_;
  bool is_debug_layer_;
  std::atomic<HRESULT> removal_ = S_OK;
  std::mutex retired_mutex_;
  std::array<std::shared_ptr<const d3d12::Pipeline>, 1024> retired_;
  size_t retirements_ = 0;
};

/// It keeps its device alive.
template <class Interface, class... Bases>
class DeviceChild : public Object<Interface, IDMLDeviceChild, Bases...> {
 public:
  explicit DeviceChild(Device& device) : device_(&device) {}

  HRESULT STDMETHODCALLTYPE GetDevice(REFIID id, void** result) override {
    return device_->QueryInterface(id, result);
  }
  Device& device() const { return *device_.get(); }

 private:
  Com<Device> device_;
};

}  // namespace nnpass::directml
