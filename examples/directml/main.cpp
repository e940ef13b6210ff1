// A program for DirectML that knows nothing of nnpass. In one command list it draws a scene, and runs a graph
// that finds the scene's edges and puts them beside it. It then checks that picture against the CPU's.
//
//     directml_graph [--bind-late] [PICTURE.ppm]
#include <DirectML.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "renderer/d3d12/scene.h"

namespace {

using namespace renderer::d3d12;

// A row of 64 texels takes the 256 bytes that a copy from a texture is aligned to.
constexpr UINT kWidth = 64;
constexpr UINT kHeight = 36;
constexpr UINT kPixels = kWidth * kHeight;
constexpr std::array<float, 9> kLaplacian = {0, -1, 0, -1, 4, -1, 0, -1, 0};

struct Releaser {
  void operator()(IUnknown* object) const { object->Release(); }
};
template <class Interface>
using Held = std::unique_ptr<Interface, Releaser>;

template <class Interface, class Method, class... Args>
Held<Interface> make(IDMLDevice1* device, Method method, Args... arguments) {
  Interface* made = nullptr;
  check((device->*method)(arguments..., IID_PPV_ARGS(&made)));
  return Held<Interface>(made);
}

struct Tensor {
  std::array<UINT, 4> sizes;
  std::array<UINT, 4> strides;
  UINT64 bytes;
  DML_TENSOR_DATA_TYPE type = DML_TENSOR_DATA_TYPE_FLOAT32;
  DML_TENSOR_FLAGS flags = DML_TENSOR_FLAG_NONE;
  DML_BUFFER_TENSOR_DESC buffer = {type, flags, 4, sizes.data(), strides.data(), bytes};
  DML_TENSOR_DESC desc = {DML_TENSOR_TYPE_BUFFER, &buffer};
};

const Tensor kTexels = {
    {1, 3, kHeight, kWidth}, {0, 1, 4 * kWidth, 4}, 4 * kPixels, DML_TENSOR_DATA_TYPE_UINT8};
const Tensor kPlanes = {{1, 3, kHeight, kWidth}, {0, kPixels, kWidth, 1}, 12 * kPixels};
const Tensor kFilter = {{3, 1, 3, 3},
                        {0, 0, 3, 1},
                        sizeof(kLaplacian),
                        DML_TENSOR_DATA_TYPE_FLOAT32,
                        DML_TENSOR_FLAG_OWNED_BY_DML};
const Tensor kResult = {{1, 3, kHeight, 2 * kWidth}, {0, 1, 6 * kWidth, 3}, 24 * kPixels};

/// Its operators are released on the way out.
Held<IDMLCompiledOperator> compile_graph(IDMLDevice1* device, DML_EXECUTION_FLAGS flags) {
  const std::array<UINT, 2> ones = {1, 1};
  const std::array<UINT, 2> zeros = {};
  const std::array halves = {kPlanes.desc, kPlanes.desc};
  const DML_CAST_OPERATOR_DESC cast = {&kTexels.desc, &kPlanes.desc};
  const DML_CONVOLUTION_OPERATOR_DESC convolution = {.InputTensor = &kPlanes.desc,
                                                     .FilterTensor = &kFilter.desc,
                                                     .OutputTensor = &kPlanes.desc,
                                                     .Mode = DML_CONVOLUTION_MODE_CROSS_CORRELATION,
                                                     .DimensionCount = 2,
                                                     .Strides = ones.data(),
                                                     .Dilations = ones.data(),
                                                     .StartPadding = ones.data(),
                                                     .EndPadding = ones.data(),
                                                     .OutputPadding = zeros.data(),
                                                     .GroupCount = 3};
  const DML_ACTIVATION_RELU_OPERATOR_DESC relu = {&kPlanes.desc, &kPlanes.desc};
  const DML_JOIN_OPERATOR_DESC join = {2, halves.data(), &kResult.desc, 3};
  const std::array<DML_OPERATOR_DESC, 4> descs = {{{DML_OPERATOR_CAST, &cast},
                                                   {DML_OPERATOR_CONVOLUTION, &convolution},
                                                   {DML_OPERATOR_ACTIVATION_RELU, &relu},
                                                   {DML_OPERATOR_JOIN, &join}}};
  const std::array<DML_INTERMEDIATE_GRAPH_EDGE_DESC, 4> links = {
      {{0, 0, 1, 0}, {1, 0, 2, 0}, {0, 0, 3, 0}, {2, 0, 3, 1}}};

  std::array<Held<IDMLOperator>, 4> operators;
  std::array<DML_OPERATOR_GRAPH_NODE_DESC, 4> node_descs = {};
  std::array<DML_GRAPH_NODE_DESC, 4> nodes = {};
  std::array<DML_GRAPH_EDGE_DESC, 4> edges = {};
  for (size_t i = 0; i < 4; ++i) {
    operators[i] = make<IDMLOperator>(device, &IDMLDevice::CreateOperator, &descs[i]);
    node_descs[i] = {operators[i].get()};
    nodes[i] = {DML_GRAPH_NODE_TYPE_OPERATOR, &node_descs[i]};
    edges[i] = {DML_GRAPH_EDGE_TYPE_INTERMEDIATE, &links[i]};
  }
  const DML_INPUT_GRAPH_EDGE_DESC scene = {0, 0, 0};
  const DML_INPUT_GRAPH_EDGE_DESC filter = {1, 1, 1};
  const std::array<DML_GRAPH_EDGE_DESC, 2> inputs = {
      {{DML_GRAPH_EDGE_TYPE_INPUT, &scene}, {DML_GRAPH_EDGE_TYPE_INPUT, &filter}}};
  const DML_OUTPUT_GRAPH_EDGE_DESC result = {3, 0, 0};
  const DML_GRAPH_EDGE_DESC output = {DML_GRAPH_EDGE_TYPE_OUTPUT, &result};
  const DML_GRAPH_DESC graph = {2, 1, 4, nodes.data(), 2, inputs.data(), 1, &output, 4, edges.data()};
  return make<IDMLCompiledOperator>(device, &IDMLDevice1::CompileGraph, &graph, flags);
}

struct Buffer {
  Buffer(Gpu& gpu, UINT64 bytes, D3D12_HEAP_TYPE heap = D3D12_HEAP_TYPE_DEFAULT) {
    const bool is_on_gpu = heap == D3D12_HEAP_TYPE_DEFAULT;
    const auto on_host =
        heap == D3D12_HEAP_TYPE_UPLOAD ? D3D12_RESOURCE_STATE_GENERIC_READ : D3D12_RESOURCE_STATE_COPY_DEST;
    if (bytes == 0) return;
    range = {gpu.make_resource(buffer_desc(bytes, is_on_gpu ? D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS
                                                            : D3D12_RESOURCE_FLAG_NONE),
                               is_on_gpu ? D3D12_RESOURCE_STATE_UNORDERED_ACCESS : on_host, heap),
             0, bytes};
    if (!is_on_gpu) check(range.Buffer->Map(0, nullptr, &mapped));
  }

  DML_BUFFER_BINDING range = {};
  DML_BINDING_DESC binding = {DML_BINDING_TYPE_BUFFER, &range};
  void* mapped = nullptr;
};

void check_picture(const std::vector<uint8_t>& scene, const float* picture) {
  const auto texel = [&](UINT x, UINT y, UINT channel) {
    return x < kWidth && y < kHeight ? static_cast<float>(scene[4 * (y * kWidth + x) + channel]) : 0;
  };
  int edges = 0;
  for (UINT i = 0; i < 6 * kPixels; ++i) {
    const UINT x = i / 3 % kWidth;
    const UINT y = i / 6 / kWidth;
    float expected = texel(x, y, i % 3);
    if (i / 3 % (2 * kWidth) >= kWidth) {
      float sum = 0;
      for (UINT tap = 0; tap < 9; ++tap)
        sum += kLaplacian[tap] * texel(x + tap % 3 - 1, y + tap / 3 - 1, i % 3);
      expected = std::max(sum, 0.0F);
      edges += sum > 30 ? 1 : 0;
    }
    if (picture[i] != expected) throw std::runtime_error("the picture is wrong");
  }
  if (edges < 100) throw std::runtime_error("the scene was not drawn");
}

void save_picture(const float* picture, const char* path) {
  std::ofstream file(path, std::ios::binary);
  file << "P6 " << 2 * kWidth << " " << kHeight << " 255\n";
  for (UINT i = 0; i < 6 * kPixels; ++i) file << static_cast<uint8_t>(std::min(picture[i], 255.0F));
  if (!file.flush()) throw std::runtime_error("cannot write the picture");
}

void run(bool binds_late, const char* path) {
  Gpu gpu;
  const Scene scene(gpu, kWidth, kHeight);
  IDMLDevice1* dml = nullptr;
  check(DMLCreateDevice1(gpu.device, DML_CREATE_DEVICE_FLAG_NONE, DML_FEATURE_LEVEL_2_1, IID_PPV_ARGS(&dml)));
  const Held<IDMLDevice1> device(dml);
  const auto graph =
      compile_graph(dml, binds_late ? DML_EXECUTION_FLAG_DESCRIPTORS_VOLATILE : DML_EXECUTION_FLAG_NONE);
  IDMLCompiledOperator* const compiled = graph.get();
  IDMLPageable* const pageable = compiled;
  check(dml->Evict(1, &pageable));
  check(dml->MakeResident(1, &pageable));

  const auto initializer =
      make<IDMLOperatorInitializer>(dml, &IDMLDevice::CreateOperatorInitializer, 1, &compiled);
  const auto recorder = make<IDMLCommandRecorder>(dml, &IDMLDevice::CreateCommandRecorder);
  const DML_BINDING_PROPERTIES first = initializer->GetBindingProperties();
  const DML_BINDING_PROPERTIES later = graph->GetBindingProperties();
  const D3D12_DESCRIPTOR_HEAP_DESC heap_desc = {
      D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV,
      std::max(first.RequiredDescriptorCount, later.RequiredDescriptorCount),
      D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE};
  auto* heap = gpu.make<ID3D12DescriptorHeap>(&ID3D12Device::CreateDescriptorHeap, &heap_desc);
  DML_BINDING_TABLE_DESC table_desc = {initializer.get(), heap->GetCPUDescriptorHandleForHeapStart(),
                                       heap->GetGPUDescriptorHandleForHeapStart(), heap_desc.NumDescriptors};
  const auto table = make<IDMLBindingTable>(dml, &IDMLDevice::CreateBindingTable, &table_desc);
  const Buffer persistent(gpu, later.PersistentResourceSize);
  const Buffer temporary(gpu, std::max(first.TemporaryResourceSize, later.TemporaryResourceSize));

  const Buffer filter(gpu, kFilter.bytes, D3D12_HEAP_TYPE_UPLOAD);
  std::memcpy(filter.mapped, kLaplacian.data(), sizeof(kLaplacian));
  const std::array owned = {DML_BUFFER_BINDING(), filter.range};
  const DML_BUFFER_ARRAY_BINDING owned_array = {2, owned.data()};
  const DML_BINDING_DESC owned_binding = {DML_BINDING_TYPE_BUFFER_ARRAY, &owned_array};
  table->BindInputs(1, &owned_binding);
  table->BindOutputs(1, &persistent.binding);
  table->BindTemporaryResource(&temporary.binding);
  Commands commands = gpu.make_commands();
  ID3D12GraphicsCommandList* list = commands.list;
  Gpu::begin(commands);
  list->SetDescriptorHeaps(1, &heap);
  recorder->RecordDispatch(list, initializer.get(), table.get());
  gpu.submit(commands);
  gpu.wait_idle();

  const Buffer texels(gpu, kTexels.bytes);
  const Buffer result(gpu, kResult.bytes);
  const Buffer picture(gpu, kResult.bytes, D3D12_HEAP_TYPE_READBACK);
  const HostPicture drawn = gpu.make_host_picture(scene.target(), D3D12_HEAP_TYPE_READBACK);
  table_desc.Dispatchable = compiled;
  check(table->Reset(&table_desc));
  const auto bind = [&] {
    const std::array inputs = {texels.binding, DML_BINDING_DESC()};
    table->BindInputs(2, inputs.data());
    table->BindOutputs(1, &result.binding);
    table->BindPersistentResource(&persistent.binding);
    table->BindTemporaryResource(&temporary.binding);
  };

  Gpu::begin(commands);
  scene.draw(list, 0.4F);
  change_state(list, scene.target(), D3D12_RESOURCE_STATE_RENDER_TARGET, D3D12_RESOURCE_STATE_COPY_SOURCE);
  drawn.copy_from(list, scene.target());
  change_state(list, texels.range.Buffer, D3D12_RESOURCE_STATE_UNORDERED_ACCESS,
               D3D12_RESOURCE_STATE_COPY_DEST);
  HostPicture{texels.range.Buffer, 0, drawn.layout}.copy_from(list, scene.target());
  change_state(list, texels.range.Buffer, D3D12_RESOURCE_STATE_COPY_DEST,
               D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
  list->SetDescriptorHeaps(1, &heap);
  if (!binds_late) bind();
  recorder->RecordDispatch(list, compiled, table.get());
  if (binds_late) bind();
  change_state(list, result.range.Buffer, D3D12_RESOURCE_STATE_UNORDERED_ACCESS,
               D3D12_RESOURCE_STATE_COPY_SOURCE);
  list->CopyResource(picture.range.Buffer, result.range.Buffer);
  gpu.submit(commands);
  gpu.wait_idle();
  check(dml->GetDeviceRemovedReason());

  check_picture(drawn.read(), static_cast<const float*>(picture.mapped));
  if (path != nullptr) save_picture(static_cast<const float*>(picture.mapped), path);
}

}  // namespace

int main(int count, char** arguments) try {
  const bool binds_late = count > 1 && std::strcmp(arguments[1], "--bind-late") == 0;
  run(binds_late, count > (binds_late ? 2 : 1) ? arguments[count - 1] : nullptr);
  std::puts("The picture is right.");
} catch (const std::exception& error) {
  std::fprintf(stderr, "directml_graph: %s\n", error.what());
  return 1;
}
