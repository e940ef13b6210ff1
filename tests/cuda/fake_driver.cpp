#include "cuda/fake_driver.h"

// Built for Wine, as nvcuda.dll, it has no GoogleTest.
#if __has_include(<gtest/gtest.h>)
#include <gtest/gtest.h>
#define NNPASS_COMPLAIN(text) ADD_FAILURE() << (text)
#else
#include <iostream>
#define NNPASS_COMPLAIN(text) std::cerr << "the driver was misused: " << (text) << '\n'
#endif

#include <set>
#include <span>
#include <utility>

namespace nnpass::cuda_test {
namespace {

using devices::cuda::Driver;

FakeDriver* fake = nullptr;
/// What a call does besides being recorded. Those that are null just succeed.
Driver effects;

template <class Handle>
Handle handle_numbered(size_t number) {
  return reinterpret_cast<Handle>(number + 1);
}

size_t index_of_node(CUgraphNode node) { return reinterpret_cast<size_t>(node) - 1; }
FakeDriver::Kernel& node_at(CUgraphNode node) { return fake->nodes.at(index_of_node(node)); }

CUresult record_call(const std::string& name) {
  static const std::set<std::string> kInfallible = {
      "context_push",  "context_pop",   "exchange_capture_mode", "error_name",     "error_text",
      "memory_free",   "host_free",     "event_destroy",         "stream_destroy", "primary_release",
      "module_unload", "graph_destroy", "instance_destroy"};
  const bool needs_context = !name.starts_with("device_") && !name.starts_with("primary_") &&
                             !name.starts_with("error_") && name != "context_push" &&
                             name != "driver_version" && name != "init";
  if (needs_context && fake->alive["context"] <= 0) NNPASS_COMPLAIN(name + " needs a current context");
  fake->calls.push_back(name);
  const bool fails = !kInfallible.contains(name) && fake->fallible_calls++ == fake->failing_call;
  return fails ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

template <auto kMember, class... Parameters>
void intercept(CUresult (*&function)(Parameters...), const char* name) {
  static const char* const kName = name;
  function = [](Parameters... parameters) {
    const CUresult result = record_call(kName);
    if (result != CUDA_SUCCESS || effects.*kMember == nullptr) return result;
    return (effects.*kMember)(parameters...);
  };
}

CUresult count_alive(const char* kind, int change) {
  fake->alive[kind] += change;
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult create_handle(Handle* handle, const char* kind) {
  *handle = handle_numbered<Handle>(0);
  return count_alive(kind, 1);
}

void fake_resources() {
  effects.context_push = [](CUcontext) { return count_alive("context", 1); };
  effects.context_pop = [](CUcontext*) { return count_alive("context", -1); };
  effects.primary_retain = [](CUcontext* context, CUdevice) { return create_handle(context, "primary"); };
  effects.primary_release = [](CUdevice) { return count_alive("primary", -1); };
  effects.stream_create = [](CUstream* stream, unsigned) { return create_handle(stream, "stream"); };
  effects.stream_destroy = [](CUstream) { return count_alive("stream", -1); };
  effects.event_create = [](CUevent* event, unsigned) { return create_handle(event, "event"); };
  effects.event_destroy = [](CUevent) { return count_alive("event", -1); };
  effects.memory_allocate = [](CUdeviceptr*, size_t) { return count_alive("memory", 1); };
  effects.host_allocate = [](void** data, size_t bytes, unsigned) {
    *data = new std::byte[bytes];
    return count_alive("host memory", 1);
  };
  effects.host_free = [](void* data) {
    delete[] static_cast<std::byte*>(data);
    return count_alive("host memory", -1);
  };
  effects.memory_free = [](CUdeviceptr) { return count_alive("memory", -1); };
  effects.module_load = [](CUmodule* module, const void*) { return create_handle(module, "module"); };
  effects.module_unload = [](CUmodule) { return count_alive("module", -1); };
  effects.module_function = [](CUfunction* function, CUmodule, const char*) {
    *function = handle_numbered<CUfunction>(0);
    return CUDA_SUCCESS;
  };
  effects.graph_create = [](CUgraph* graph, unsigned) {
    fake->nodes.clear();
    fake->edges.clear();
    return create_handle(graph, "graph");
  };
  effects.graph_destroy = [](CUgraph) { return count_alive("graph", -1); };
  effects.graph_instantiate = [](CUgraphExec* instance, CUgraph, unsigned long long) {
    return create_handle(instance, "instance");
  };
  effects.instance_destroy = [](CUgraphExec) { return count_alive("instance", -1); };
}

void fake_properties() {
  effects.error_name = [](CUresult, const char**) { return CUDA_ERROR_INVALID_VALUE; };
  effects.driver_version = [](int* version) {
    *version = 13000;
    return CUDA_SUCCESS;
  };
  effects.device_attribute = [](int* value, CUdevice_attribute attribute, CUdevice) {
    std::map<CUdevice_attribute, int> values = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448}};
    *value = values[attribute];
    return CUDA_SUCCESS;
  };
  effects.stream_is_capturing = [](CUstream, CUstreamCaptureStatus* status) {
    *status = fake->is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  };
}

CUresult set_kernel(FakeDriver::Kernel& kernel, unsigned blocks, void** parameters) {
  kernel.blocks = blocks;
  kernel.output = *static_cast<uint64_t*>(parameters[1]);
  return blocks > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void fake_launches() {
  effects.graph_add_kernel = [](CUgraphNode* node, CUgraph, const CUgraphNode* after, size_t count,
                                const CUDA_KERNEL_NODE_PARAMS* kernel) {
    for (size_t i = 0; i < count; ++i) fake->edges.push_back({index_of_node(after[i]), fake->nodes.size()});
    *node = handle_numbered<CUgraphNode>(fake->nodes.size());
    return set_kernel(fake->nodes.emplace_back(), kernel->gridDimX, kernel->kernelParams);
  };
  effects.graph_set_kernel_attribute = [](CUgraphNode node, CUkernelNodeAttrID,
                                          const CUkernelNodeAttrValue* value) {
    node_at(node).cluster = value->clusterDim.x;
    return CUDA_SUCCESS;
  };
  effects.graph_add_edges = [](CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                               const CUgraphEdgeData* edge, size_t) {
    node_at(*to).is_early = edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    fake->edges.push_back({index_of_node(*from), index_of_node(*to), node_at(*to).is_early});
    return CUDA_SUCCESS;
  };
  effects.instance_set_kernel = [](CUgraphExec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
    return set_kernel(node_at(node), kernel->gridDimX, kernel->kernelParams);
  };
  effects.instance_enable_node = [](CUgraphExec, CUgraphNode node, unsigned enabled) {
    node_at(node).is_enabled = enabled != 0;
    return CUDA_SUCCESS;
  };
  effects.instance_launch = [](CUgraphExec, CUstream) {
    for (const FakeDriver::Kernel& node : fake->nodes) {
      if (node.is_enabled) fake->launched.push_back(node);
    }
    return CUDA_SUCCESS;
  };
  effects.launch_kernel = [](const CUlaunchConfig* config, CUfunction, void** parameters, void**) {
    FakeDriver::Kernel& kernel = fake->launched.emplace_back();
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        kernel.cluster = attribute.value.clusterDim.x;
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) kernel.is_early = true;
    }
    return set_kernel(kernel, config->gridDimX, parameters);
  };
}

}  // namespace

FakeDriver::FakeDriver() {
  fake = this;
  fake_resources();
  fake_properties();
  fake_launches();
#define NNPASS_INTERCEPT(member, symbol) intercept<&Driver::member>(driver.member, #member);
  NNPASS_CUDA_FUNCTIONS(NNPASS_INTERCEPT)
  NNPASS_INTERCEPT(graph_add_edges, )
#undef NNPASS_INTERCEPT
}

FakeDriver::~FakeDriver() {
  for (const auto& [kind, count] : alive) {
    if (count != 0) NNPASS_COMPLAIN(std::to_string(count) + " leaked: " + kind);
  }
  fake = nullptr;
}

std::vector<std::string> FakeDriver::take_calls() {
  std::erase_if(calls, [](const std::string& name) {
    return name == "context_push" || name == "context_pop" || name == "exchange_capture_mode";
  });
  return std::exchange(calls, {});
}

}  // namespace nnpass::cuda_test
