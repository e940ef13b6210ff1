#include "apps/directml/device.h"

#include <algorithm>

#include "apps/directml/binding_table.h"
#include "apps/directml/lowering.h"

namespace nnpass::directml {
namespace {

constexpr std::array<uint32_t, 15> kFeatureLevels = {
    DML_FEATURE_LEVEL_1_0, DML_FEATURE_LEVEL_2_0, DML_FEATURE_LEVEL_2_1, DML_FEATURE_LEVEL_3_0,
    DML_FEATURE_LEVEL_3_1, DML_FEATURE_LEVEL_4_0, DML_FEATURE_LEVEL_4_1, DML_FEATURE_LEVEL_5_0,
    DML_FEATURE_LEVEL_5_1, DML_FEATURE_LEVEL_5_2, DML_FEATURE_LEVEL_6_0, DML_FEATURE_LEVEL_6_1,
    DML_FEATURE_LEVEL_6_2, DML_FEATURE_LEVEL_6_3, DML_FEATURE_LEVEL_6_4};

class Operator final : public DeviceChild<IDMLOperator> {
 public:
  Operator(Device& device, std::shared_ptr<const Description> read)
      : DeviceChild(device), description(std::move(read)) {}
  const std::shared_ptr<const Description> description;
};

class CommandRecorder final : public DeviceChild<IDMLCommandRecorder> {
 public:
  using DeviceChild::DeviceChild;

  void STDMETHODCALLTYPE RecordDispatch(ID3D12CommandList* list, IDMLDispatchable* dispatchable,
                                        IDMLBindingTable* bindings) override {
    device().guard_or_remove("RecordDispatch", [&] {
      require(list != nullptr, "commandList is NULL");
      const D3D12_COMMAND_LIST_TYPE type = list->GetType();
      Com<d3d12::CommandList> commands;
      require(
          (type == D3D12_COMMAND_LIST_TYPE_DIRECT || type == D3D12_COMMAND_LIST_TYPE_COMPUTE) &&
              SUCCEEDED(list->QueryInterface(d3d12::id_of<d3d12::CommandList>(), commands.receive_void())),
          "commandList must be a direct or a compute list");
      device()
          .own<BindingTable>(bindings, "bindings")
          .record(commands.get(), device().own<Dispatchable>(dispatchable, "dispatchable"));
    });
  }
};

template <class Struct, class Void>
Struct& sized_struct(Void* data, UINT size, std::string_view what) {
  require(data != nullptr, "{} is NULL", what);
  require(size == sizeof(Struct), "{}Size must be {}, not {}", what, sizeof(Struct), size);
  return *static_cast<Struct*>(data);
}

}  // namespace

Device::Device(ID3D12Device* device, bool is_debug_layer)
    : compiler_(device, is_debug_layer), is_debug_layer_(is_debug_layer) {
  compiler_.log.note(fmt::format("version {} on {}", NNPASS_VERSION, context().summary.name));
}

HRESULT Device::QueryInterface(REFIID id, void** result) {
  if (result == nullptr || !is_debug_layer_ || !is_same_id(id, d3d12::id_of<IDMLDebugDevice>()))
    return Object::QueryInterface(id, result);
  *result = static_cast<IDMLDebugDevice*>(this);
  AddRef();
  return S_OK;
}

void Device::retire(const Program& program) noexcept try {
  const std::lock_guard lock(retired_mutex_);
  for (const auto& pipeline : program.run.pipelines()) {
    if (std::ranges::count(retired_, pipeline) == 0) retired_[retirements_++ % retired_.size()] = pipeline;
  }
} catch (const std::bad_alloc&) {
  // A caller that keeps to the rules does not need them.
}

HRESULT Device::guard(const char* method, void** result, const std::function<HRESULT()>& work) noexcept {
  if (result != nullptr) *result = nullptr;
  if (FAILED(GetDeviceRemovedReason())) return DXGI_ERROR_DEVICE_REMOVED;
  try {
    return with_context(method, work);
  } catch (...) {
    std::string message;
    const HRESULT failure = result_of_current_exception(message);
    compiler_.log.error(message);
    return FAILED(GetDeviceRemovedReason()) ? DXGI_ERROR_DEVICE_REMOVED : failure;
  }
}

void Device::guard_or_remove(const char* method, const std::function<void()>& work) noexcept {
  const HRESULT result = guard(method, nullptr, [&] {
    work();
    return S_OK;
  });
  HRESULT present = S_OK;
  if (FAILED(result) && result != DXGI_ERROR_DEVICE_REMOVED)
    removal_.compare_exchange_strong(present, result == E_INVALIDARG ? DXGI_ERROR_INVALID_CALL : result);
}

HRESULT Device::CheckFeatureSupport(DML_FEATURE feature, UINT query_size, const void* query, UINT answer_size,
                                    void* answer) {
  return guard("CheckFeatureSupport", nullptr, [&] {
    if (number_in(feature) == DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT) {
      const auto type = element_type(number_in(sized_struct<const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT>(
                                                   query, query_size, "featureQueryData")
                                                   .DataType));
      sized_struct<DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT>(answer, answer_size, "featureSupportData")
          .IsSupported = type.has_value();
      return S_OK;
    }
    if (number_in(feature) != DML_FEATURE_FEATURE_LEVELS)
      fail(Fault::unsupported, "there is no feature {}", number_in(feature));
    const auto& levels =
        sized_struct<const DML_FEATURE_QUERY_FEATURE_LEVELS>(query, query_size, "featureQueryData");
    auto& most = sized_struct<DML_FEATURE_DATA_FEATURE_LEVELS>(answer, answer_size, "featureSupportData");
    require(levels.RequestedFeatureLevelCount > 0, "RequestedFeatureLevelCount is 0");
    uint32_t highest = 0;
    for (const DML_FEATURE_LEVEL& level : list_at(
             levels.RequestedFeatureLevels, levels.RequestedFeatureLevelCount, "RequestedFeatureLevels")) {
      if (std::ranges::count(kFeatureLevels, number_in(level)) != 0)
        highest = std::max(highest, number_in(level));
    }
    if (highest == 0) fail(Fault::unsupported, "none of RequestedFeatureLevels is supported");
    most.MaxSupportedFeatureLevel = static_cast<DML_FEATURE_LEVEL>(highest);
    return S_OK;
  });
}

HRESULT Device::CreateOperator(const DML_OPERATOR_DESC* desc, REFIID id, void** result) {
  return guard("CreateOperator", result, [&] {
    auto description = std::make_shared<const Description>(read_description(pointee(desc, "desc")));
    // An operator's checks are part of its lowering.
    Lowering(graph_of(description)).lower();
    return hand_out<Operator>(id, result, *this, std::move(description));
  });
}

HRESULT Device::compile(const Graph& graph, const DML_EXECUTION_FLAGS& flags, std::string_view title,
                        REFIID id, void** result) {
  require(number_in(flags) < 2 * DML_EXECUTION_FLAG_DESCRIPTORS_VOLATILE, "flags has unknown bits");
  if (result == nullptr) return S_FALSE;
  return hand_out<CompiledOperator>(id, result, *this,
                                    programs_.find_or_compile(compiler_, graph, number_in(flags), title));
}

HRESULT Device::CompileOperator(IDMLOperator* op, DML_EXECUTION_FLAGS flags, REFIID id, void** result) {
  return guard("CompileOperator", result, [&] {
    const auto& description = own<Operator>(op, "op").description;
    return compile(graph_of(description), flags, description->name, id, result);
  });
}

HRESULT Device::CompileGraph(const DML_GRAPH_DESC* desc, DML_EXECUTION_FLAGS flags, REFIID id,
                             void** result) {
  return guard("CompileGraph", result, [&] {
    const auto description_of = [&](IDMLOperator* op) { return own<Operator>(op, "Operator").description; };
    return compile(read_graph(pointee(desc, "desc"), description_of), flags, "graph", id, result);
  });
}

HRESULT Device::CreateOperatorInitializer(UINT count, IDMLCompiledOperator* const* operators, REFIID id,
                                          void** result) {
  return guard("CreateOperatorInitializer", result,
               [&] { return hand_out<Initializer>(id, result, *this, count, operators); });
}

HRESULT Device::CreateCommandRecorder(REFIID id, void** result) {
  return guard("CreateCommandRecorder", result, [&] { return hand_out<CommandRecorder>(id, result, *this); });
}

HRESULT Device::CreateBindingTable(const DML_BINDING_TABLE_DESC* desc, REFIID id, void** result) {
  return guard("CreateBindingTable", result, [&] { return hand_out<BindingTable>(id, result, *this, desc); });
}

std::vector<ID3D12Pageable*> Device::pageables_of(UINT count, IDMLPageable* const* objects) const {
  std::vector<ID3D12Pageable*> all;
  read_each(objects, count, "ppObjects", [&](IDMLPageable* object, size_t) {
    const auto* compiled = dynamic_cast<const CompiledOperator*>(&own<Dispatchable>(object, "it"));
    if (compiled == nullptr) return;
    for (ID3D12Pageable* pageable : compiled->program->pageables()) all.push_back(pageable);
  });
  return all;
}

HRESULT Device::Evict(UINT count, IDMLPageable* const* objects) {
  return guard("Evict", nullptr, [&] {
    const std::vector<ID3D12Pageable*> all = pageables_of(count, objects);
    return all.empty() ? S_OK : context().device->Evict(static_cast<UINT>(all.size()), all.data());
  });
}

HRESULT Device::MakeResident(UINT count, IDMLPageable* const* objects) {
  return guard("MakeResident", nullptr, [&] {
    const std::vector<ID3D12Pageable*> all = pageables_of(count, objects);
    return all.empty() ? S_OK : context().device->MakeResident(static_cast<UINT>(all.size()), all.data());
  });
}

HRESULT Device::GetDeviceRemovedReason() {
  const HRESULT own_reason = removal_;
  return FAILED(own_reason) ? own_reason : context().device->GetDeviceRemovedReason();
}

HRESULT Device::GetParentDevice(REFIID id, void** result) {
  return result != nullptr ? context().device->QueryInterface(id, result) : E_POINTER;
}

}  // namespace nnpass::directml

#ifdef _WIN32
#define NNPASS_EXPORTED
#else
#define NNPASS_EXPORTED __attribute__((visibility("default")))
#endif

extern "C" NNPASS_EXPORTED HRESULT STDMETHODCALLTYPE DMLCreateDevice1(ID3D12Device* device,
                                                                      DML_CREATE_DEVICE_FLAGS flags,
                                                                      DML_FEATURE_LEVEL least, REFIID id,
                                                                      void** result) {
  using namespace nnpass;
  using namespace nnpass::directml;
  if (result != nullptr) *result = nullptr;
  const bool is_debug_layer = (number_in(flags) & DML_CREATE_DEVICE_FLAG_DEBUG) != 0;
  try {
    return with_context("DMLCreateDevice", [&] {
      require(device != nullptr, "d3d12Device is NULL");
      require(number_in(flags) <= DML_CREATE_DEVICE_FLAG_DEBUG, "flags has unknown bits");
      if (number_in(least) > kFeatureLevels.back())
        fail(Fault::unsupported, "minimumFeatureLevel is above 6.4");
      if (FAILED(device->GetDeviceRemovedReason())) return DXGI_ERROR_DEVICE_REMOVED;
      return hand_out<Device>(id, result, device, is_debug_layer);
    });
  } catch (...) {
    std::string message;
    const HRESULT failure = result_of_current_exception(message);
    Log(device, is_debug_layer).error(message);
    return failure;
  }
}

extern "C" NNPASS_EXPORTED HRESULT STDMETHODCALLTYPE DMLCreateDevice(ID3D12Device* device,
                                                                     DML_CREATE_DEVICE_FLAGS flags, REFIID id,
                                                                     void** result) {
  return DMLCreateDevice1(device, flags, DML_FEATURE_LEVEL_1_0, id, result);
}

#undef NNPASS_EXPORTED
