#include "custom/site.h"

#include <algorithm>

#include "api/common/boundary.h"
#include "api/common/descriptions.h"
#include "frontend/ops/limits.h"
#include "interpreter/interpreter.h"
#include "target/apis.h"

namespace nnpass::custom {
namespace {

constexpr size_t kMostCustomBuffers = 64;
constexpr size_t kLargestCustomBuffer = size_t{1} << 40;

plan::MemoryFormat memory_format_for(const nnpass_buffer& buffer, size_t rank) {
  plan::MemoryFormat memory_format = plan::MemoryFormat::row_major(rank);
  if (buffer.order != nullptr) {
    const std::span order(buffer.order, rank);
    require(std::ranges::is_permutation(order, memory_format.order),
            "order must name each of its {} dimensions once", rank);
    memory_format.order.assign(order.begin(), order.end());
  }
  require(buffer.block >= 0 && buffer.block <= 1024, "block is {}, and must be 0 to 1024", buffer.block);
  require(buffer.block <= 1 || rank >= 2, "it has no dimension 1 to split into blocks");
  memory_format.block = std::max<int64_t>(buffer.block, 1);
  return memory_format;
}

int extent_or_one(int64_t extent, std::string_view what) {
  require(extent >= 0 && extent <= INT32_MAX, "{} has an extent of {}", what, extent);
  return std::max(static_cast<int>(extent), 1);
}

}  // namespace

CustomSite::CustomSite(const compile::CustomNode& custom)
    : nnpass_site{sizeof(nnpass_site)}, custom_(custom), shaped_outputs_(custom.outputs.size()) {
  const ops::Operation& operation = custom.operation;
  for (const auto& [name, value] : operation.attributes) add_attribute(name, value);
  node_ = {.struct_size = sizeof(nnpass_node),
           .op_type = operation.type.c_str(),
           .inputs = list_of(operation.inputs),
           .input_count = operation.inputs.size(),
           .outputs = list_of(operation.outputs),
           .output_count = operation.outputs.size(),
           .attributes = attributes_.data(),
           .attribute_count = attributes_.size(),
           .name = operation.name.c_str(),
           .domain = operation.domain.c_str()};
  for (const auto& input : custom.inputs)
    inputs_.push_back(input ? describe(input->type, input->sizes) : nullptr);
  for (const auto& output : custom.outputs)
    outputs_.push_back(output ? describe(output->type, output->sizes) : nullptr);
  constants_.resize(inputs_.size());
  node = &node_;
  inputs = inputs_.data();
  constants = constants_.data();
  outputs = outputs_.data();
  architecture = "";
}

CustomSite::CustomSite(const ir::Graph& graph, const ir::Opaque& opaque, const Target& target, Knobs knobs)
    : CustomSite(custom_node_of(opaque)) {
  target_ = &target;
  knobs_ = std::move(knobs);
  auto operand = opaque.inputs.begin();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] == nullptr) continue;
    const ir::Operand& input = *operand++;
    if (!graph.is_constant(input.element)) continue;
    const bool is_stored = input.element.op() == ir::Op::load && input == graph.operand(input.element.id());
    folded_.push_back(is_stored ? graph.values[input.element.id()].constant.value()
                                : interpreter::fold(graph, input));
    constants_[i] = folded_.back().data();
  }
  architecture = target.architecture.c_str();
  processors = target.processors;
  // A custom kernel's HLSL is of shader model 5.1, which has neither, whatever the built-in kernels get.
  const bool is_hlsl = target.shader_model != 0;
  has_tensor_cores = !is_hlsl && (target.compute_capability >= 70 || target.matrix_tile.rows != 0) ? 1 : 0;
  subgroup_size = is_hlsl || traits_of(target.api).is_host ? 1 : target.subgroup_size;
  max_shared_bytes = traits_of(target.api).is_host ? 0 : target.max_shared_bytes;
}

const nnpass_tensor_desc* CustomSite::describe(DataType type, const std::vector<int64_t>& sizes) {
  return &descriptions_.emplace_back(nnpass_tensor_desc{sizeof(nnpass_tensor_desc), onnx_number(type),
                                                        NNPASS_LAYOUT_ROW_MAJOR, std::ssize(sizes),
                                                        sizes.data()});
}

const char* const* CustomSite::list_of(const std::vector<std::string>& texts) {
  std::vector<const char*>& list = lists_.emplace_back();
  for (const std::string& text : texts) list.push_back(text.c_str());
  return list.data();
}

void CustomSite::add_attribute(const std::string& name, const ops::Attribute& value) {
  const auto add = [&](nnpass_attribute_kind kind, const void* data, size_t count) {
    attributes_.push_back({sizeof(nnpass_attribute), name.c_str(), kind, data, count});
  };
  if (const auto* integer = std::get_if<int64_t>(&value)) add(NNPASS_ATTRIBUTE_INT, integer, 1);
  if (const auto* real = std::get_if<float>(&value)) add(NNPASS_ATTRIBUTE_FLOAT, real, 1);
  if (const auto* text = std::get_if<std::string>(&value)) add(NNPASS_ATTRIBUTE_STRING, text->c_str(), 1);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value))
    add(NNPASS_ATTRIBUTE_INTS, list->data(), list->size());
  if (const auto* list = std::get_if<std::vector<float>>(&value))
    add(NNPASS_ATTRIBUTE_FLOATS, list->data(), list->size());
  if (const auto* list = std::get_if<std::vector<std::string>>(&value)) {
    add(NNPASS_ATTRIBUTE_STRINGS, static_cast<const void*>(list_of(*list)), list->size());
  }
  if (const auto* tensor = std::get_if<ops::Tensor>(&value)) {
    add(NNPASS_ATTRIBUTE_TENSOR, tensor->content.data(), tensor->content.size());
    attributes_.back().tensor = describe(tensor->type, tensor->sizes);
  }
}

std::optional<std::string> CustomSite::ask(nnpass_site_function function, void* user) {
  const char* reason = function(user, this);
  if (failure_) std::rethrow_exception(failure_);
  if (reason != nullptr) return reason;
  if (target_ == nullptr) return std::nullopt;
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    const auto is_it = [i](const CustomBuffer& buffer) {
      return buffer.role == NNPASS_BUFFER_OUTPUT && buffer.index == i;
    };
    const auto writes_it = [&](const CustomLaunch& launch) {
      return std::ranges::any_of(launch.buffers, is_it);
    };
    require(outputs_[i] == nullptr || std::ranges::any_of(launches_, writes_it),
            "it accepts the node, but none of its launches has output {}", i);
  }
  return std::nullopt;
}

nnpass_status CustomSite::answer(const nnpass_site* site, const std::function<void(CustomSite&)>& work) {
  return api::guard([&] {
    // nnpass made it, and it is const only to the kernel.
    auto& self = static_cast<CustomSite&>(*const_cast<nnpass_site*>(&api::given(site, "site")));
    try {
      work(self);
    } catch (...) {
      if (!self.failure_) self.failure_ = std::current_exception();
      throw;
    }
  });
}

int64_t CustomSite::knob(const char* name, int64_t usual, const int64_t* choices, size_t count) {
  require(target_ != nullptr, "a shape rule has no knobs");
  const auto all = api::given_array(choices, count, "choices");
  return knobs_(api::given_text(name, "a knob's name"), usual, {all.begin(), all.end()});
}

CustomBuffer CustomSite::copy_of(const nnpass_buffer& buffer) const {
  CustomBuffer copy = {buffer.role, buffer.index};
  if (buffer.role == NNPASS_BUFFER_INPUT || buffer.role == NNPASS_BUFFER_OUTPUT) {
    const auto& tensors = buffer.role == NNPASS_BUFFER_INPUT ? inputs_ : outputs_;
    require(buffer.index >= 0 && buffer.index < std::ssize(tensors) && tensors[buffer.index] != nullptr,
            "the node has no {} {}", buffer.role == NNPASS_BUFFER_INPUT ? "input" : "output", buffer.index);
    copy.memory_format = memory_format_for(buffer, tensors[buffer.index]->rank);
    return copy;
  }
  require(buffer.role == NNPASS_BUFFER_WORKSPACE || buffer.role == NNPASS_BUFFER_DATA,
          "role is {}, which is no nnpass_buffer_role", buffer.role);
  if (is_chosen == 0) return copy;
  require(buffer.bytes > 0 && buffer.bytes <= kLargestCustomBuffer, "bytes is {}", buffer.bytes);
  copy.bytes = static_cast<int64_t>(buffer.bytes);
  if (buffer.role == NNPASS_BUFFER_DATA)
    copy.data = Bytes::copy_of(api::given_bytes(buffer.data, buffer.bytes));
  return copy;
}

void CustomSite::copy_gpu_part(const nnpass_launch& launch, CustomLaunch& copy) const {
  plan::Dispatch& dispatch = copy.dispatch;
  if (is_chosen != 0) {
    require(launch.code != nullptr && launch.code_bytes > 0, "the launch has no code");
    dispatch.code = {api::given_text(launch.entry, "launch.entry"),
                     {static_cast<const char*>(launch.code), launch.code_bytes}};
  }
  if (!traits_of(target_->api).has_launch_attributes) return;
  for (size_t i = 0; i < 3; ++i) {
    dispatch.workgroup.at(i) = extent_or_one(launch.workgroup[i], "the workgroup");
    dispatch.cluster.at(i) = extent_or_one(launch.cluster[i], "the cluster");
  }
  dispatch.dynamic_shared_bytes = launch.dynamic_shared_bytes;
  dispatch.starts_early = launch.starts_early != 0;
  if (launch.store_count == 0) return;
  require(outputs_.size() == 1 && outputs_[0] != nullptr, "NNPASS_STORE is for a node with one output");
  require(launch.store_count > 0 && launch.store_count <= 64, "store_count is {}, and must be 0 to 64",
          launch.store_count);
  require(launch.store_count == 1 || (launch.store_axis >= 0 && launch.store_axis < outputs_[0]->rank),
          "store_axis is {}, and the output has {} dimensions", launch.store_axis, outputs_[0]->rank);
  copy.store_count = launch.store_count;
  copy.store_axis = launch.store_axis;
}

void CustomSite::add_launch(const nnpass_launch& launch) {
  require(target_ != nullptr, "a shape rule launches nothing");
  require(launch.buffer_count <= kMostCustomBuffers, "a launch has {} buffers, above the limit of {}",
          launch.buffer_count, kMostCustomBuffers);
  CustomLaunch copy = {.function = launch.function};
  // The caller's release sets the distance between buffers, not ours.
  const auto* next = reinterpret_cast<const std::byte*>(launch.buffers);
  for (size_t i = 0; i < launch.buffer_count; ++i) {
    const auto& buffer = api::given_struct(reinterpret_cast<const nnpass_buffer*>(next), "buffer");
    next += buffer.struct_size;
    copy.buffers.push_back(with_context(fmt::format("buffer {}", i), [&] { return copy_of(buffer); }));
  }
  for (size_t i = 0; i < 3; ++i) copy.dispatch.grid.at(i) = extent_or_one(launch.grid[i], "the grid");
  if (traits_of(target_->api).is_host) {
    require(launch.function != nullptr, "the launch has no function");
    require(launch.grid[1] <= 1 && launch.grid[2] <= 1, "a grid on the CPU has one dimension");
  } else {
    copy_gpu_part(launch, copy);
  }
  launches_.push_back(std::move(copy));
}

void CustomSite::set_output(size_t index, const nnpass_tensor_desc* desc) {
  require(target_ == nullptr, "only a shape rule sets outputs");
  const runtime::TensorDescription description = api::from_c(desc);
  require(description.sizes.size() <= ops::kMaxRank, "output {} has a rank above {}", index, ops::kMaxRank);
  // A node need not ask for its operator's last outputs.
  if (index < custom_.outputs.size()) shaped_outputs_[index] = {description.type, description.sizes};
}

}  // namespace nnpass::custom

using namespace nnpass::api;
using namespace nnpass::custom;

int64_t nnpass_site_knob(const nnpass_site* site, const char* name, int64_t usual, const int64_t* choices,
                         size_t choice_count) {
  int64_t value = usual;
  CustomSite::answer(site, [&](CustomSite& self) { value = self.knob(name, usual, choices, choice_count); });
  return value;
}

nnpass_status nnpass_site_add_launch(const nnpass_site* site, const nnpass_launch* launch) {
  return CustomSite::answer(site, [&](CustomSite& self) { self.add_launch(given_struct(launch, "launch")); });
}

nnpass_status nnpass_site_set_output(const nnpass_site* site, size_t index, const nnpass_tensor_desc* desc) {
  return CustomSite::answer(site, [&](CustomSite& self) { self.set_output(index, desc); });
}
