#include "devices/vulkan/pipelines.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "devices/common/dxc.h"
#include "devices/vulkan/through_dxc.h"

namespace nnpass::devices::vulkan {
namespace {

void check_limits(const plan::Step& step, const VkPhysicalDeviceLimits& limits) {
  const auto within = [](int64_t needed, int64_t limit, const char* what) {
    if (needed > limit)
      fail(Fault::unsupported, "it needs {} {}, and the device allows {}", needed, what, limit);
  };
  const plan::Dispatch& dispatch = dispatch_of(step);
  within(count_bindings(step), limits.maxPerStageDescriptorStorageBuffers, "storage buffers");
  within(std::ssize(dispatch.scalars) * 4, limits.maxPushConstantsSize, "bytes of push constants");
  for (size_t i = 0; i < 3; ++i)
    within(dispatch.grid.at(i).bounds().max, limits.maxComputeWorkGroupCount[i], "workgroups");
}

}  // namespace

Owned<VkPipelineLayout> make_pipeline_layout(const Context& context, VkDescriptorSetLayout set_layout,
                                             size_t constant_bytes) {
  const VkPushConstantRange scalars = {VK_SHADER_STAGE_COMPUTE_BIT, 0, static_cast<uint32_t>(constant_bytes)};
  const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             nullptr,
                                             0,
                                             1,
                                             &set_layout,
                                             scalars.size > 0 ? 1U : 0U,
                                             &scalars};
  return context.create(context.vk.CreatePipelineLayout, context.vk.DestroyPipelineLayout, layout,
                        "make a pipeline layout");
}

Owned<VkPipeline> compile_pipeline(const Context& context, const plan::Dispatch& dispatch,
                                   VkPipelineLayout layout, VkPipelineCache cache) {
  const Functions& vk = context.vk;
  const Properties& properties = context.properties;
  const Bytes words = spirv_of(dispatch.code);
  const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                         words.size(), words.as<uint32_t>().data()};
  const auto shader = context.create(vk.CreateShaderModule, vk.DestroyShaderModule, code, "load a shader");

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(properties.summary.target.subgroup_size)};
  VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                      .layout = layout};
  info.stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader.get(),
                .pName = dispatch.code.entry.c_str()};
  if (dispatch.is_divisible) info.flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
  if (dispatch.uses_subgroups) info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (dispatch.uses_subgroups && properties.must_name_subgroup_size) info.stage.pNext = &subgroups;
  VkPipeline handle = VK_NULL_HANDLE;
  check(vk.CreateComputePipelines(context.device, cache, 1, &info, context.host_allocator, &handle),
        "compile a shader");
  return {handle, [&context](VkPipeline made) {
            context.vk.DestroyPipeline(context.device, made, context.host_allocator);
          }};
}

std::vector<std::shared_ptr<const Pipeline>> Pipelines::load(const plan::Program& program) {
  require_dxc_for(program);
  return pool_.load(
      program, [this](const plan::Step& step) { check_limits(step, context_.properties.basic.limits); },
      [this](const plan::Step& step, const std::string& key) { return create(step, key); });
}

Pipeline Pipelines::create(const plan::Step& step, const std::string& key) {
  const Functions& vk = context_.vk;
  const plan::Dispatch& dispatch = dispatch_of(step);
  Pipeline made = {count_bindings(step)};
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t i = 0; i < made.bindings; ++i)
    bindings.push_back({i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT});
  const VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr,
                                               0, made.bindings, bindings.data()};
  made.set_layout = context_.create(vk.CreateDescriptorSetLayout, vk.DestroyDescriptorSetLayout, set,
                                    "make a descriptor set layout");

  made.layout = make_pipeline_layout(context_, made.set_layout.get(), 4 * dispatch.scalars.size());
  made.pipeline = compile(dispatch, made.layout.get(), key);
  context_.set_name(VK_OBJECT_TYPE_PIPELINE, reinterpret_cast<uint64_t>(made.pipeline.get()), label_of(step));
  return made;
}

Owned<VkPipeline> Pipelines::compile(const plan::Dispatch& dispatch, VkPipelineLayout layout,
                                     const std::string& key) {
  const Functions& vk = context_.vk;
  const VkPhysicalDeviceProperties& device = context_.properties.basic;
  const std::string disk_key =
      fmt::format("vulkan {} {} {} {:02x} {}", device.vendorID, device.deviceID, device.driverVersion,
                  fmt::join(device.pipelineCacheUUID, ""), key);
  const Bytes saved = disk_.find(disk_key).value_or(Bytes());
  const VkPipelineCacheCreateInfo start = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0,
                                           saved.size(), saved.data()};
  const auto cache =
      context_.create(vk.CreatePipelineCache, vk.DestroyPipelineCache, start, "make a pipeline cache");

  Owned<VkPipeline> pipeline = compile_pipeline(context_, dispatch, layout, cache.get());

  size_t size = 0;
  if (saved.size() == 0 &&
      vk.GetPipelineCacheData(context_.device, cache.get(), &size, nullptr) == VK_SUCCESS) {
    const Bytes compiled = Bytes::allocate(size);
    if (vk.GetPipelineCacheData(context_.device, cache.get(), &size, compiled.data()) == VK_SUCCESS)
      disk_.store(disk_key, compiled.span().first(size));
  }
  return pipeline;
}

}  // namespace nnpass::devices::vulkan
