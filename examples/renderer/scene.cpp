#include "renderer/scene.h"

#include <array>

#include "scene_frag.h"
#include "scene_vert.h"

namespace renderer {
namespace {

constexpr VkFormat kSceneFormat = VK_FORMAT_R8G8B8A8_UNORM;
constexpr VkPushConstantRange kSceneConstants = {VK_SHADER_STAGE_FRAGMENT_BIT, 0, 2 * sizeof(float)};

VkPipelineShaderStageCreateInfo shader_stage(Gpu& gpu, VkShaderStageFlagBits stage,
                                             std::span<const uint32_t> code) {
  VkShaderModule shader =
      gpu.make(vkCreateShaderModule, vkDestroyShaderModule,
               {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, code.size_bytes(), code.data()});
  return {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, stage, shader, "main"};
}

}  // namespace

Scene::Scene(Gpu& gpu, VkExtent2D extent)
    : gpu_(gpu),
      extent_(extent),
      pass_(make_pass()),
      layout_(gpu.make(
          vkCreatePipelineLayout, vkDestroyPipelineLayout,
          {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 0, nullptr, 1, &kSceneConstants})),
      pipeline_(make_pipeline()) {}

VkRenderPass Scene::make_pass() const {
  const VkAttachmentDescription attachment = {.format = kSceneFormat,
                                              .samples = VK_SAMPLE_COUNT_1_BIT,
                                              .loadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                              .stencilLoadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                              .finalLayout = VK_IMAGE_LAYOUT_GENERAL};
  const VkAttachmentReference colour = {0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
  const VkSubpassDescription subpass = {.colorAttachmentCount = 1, .pColorAttachments = &colour};
  const VkSubpassDependency to_transfers = {0,
                                            VK_SUBPASS_EXTERNAL,
                                            VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                                            VK_PIPELINE_STAGE_TRANSFER_BIT,
                                            VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT,
                                            VK_ACCESS_TRANSFER_READ_BIT};
  return gpu_.make(
      vkCreateRenderPass, vkDestroyRenderPass,
      {VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO, nullptr, 0, 1, &attachment, 1, &subpass, 1, &to_transfers});
}

VkPipeline Scene::make_pipeline() const {
  const std::array stages = {shader_stage(gpu_, VK_SHADER_STAGE_VERTEX_BIT, scene_vert),
                             shader_stage(gpu_, VK_SHADER_STAGE_FRAGMENT_BIT, scene_frag)};
  const VkPipelineVertexInputStateCreateInfo vertices = {
      VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO};
  const VkPipelineInputAssemblyStateCreateInfo assembly = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO,
      .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST};
  const VkViewport viewport = {0, 0, static_cast<float>(extent_.width), static_cast<float>(extent_.height),
                               0, 1};
  const VkRect2D scissor = {{}, extent_};
  const VkPipelineViewportStateCreateInfo view = {
      VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO, nullptr, 0, 1, &viewport, 1, &scissor};
  const VkPipelineRasterizationStateCreateInfo raster = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO, .lineWidth = 1};
  const VkPipelineMultisampleStateCreateInfo samples = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO,
      .rasterizationSamples = VK_SAMPLE_COUNT_1_BIT};
  const VkPipelineColorBlendAttachmentState all_channels = {.colorWriteMask = 0xf};
  const VkPipelineColorBlendStateCreateInfo blend = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO,
      .attachmentCount = 1,
      .pAttachments = &all_channels};
  const VkGraphicsPipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO,
                                             .stageCount = 2,
                                             .pStages = stages.data(),
                                             .pVertexInputState = &vertices,
                                             .pInputAssemblyState = &assembly,
                                             .pViewportState = &view,
                                             .pRasterizationState = &raster,
                                             .pMultisampleState = &samples,
                                             .pColorBlendState = &blend,
                                             .layout = layout_,
                                             .renderPass = pass_};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vkCreateGraphicsPipelines(gpu_.device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
  gpu_.at_end([device = gpu_.device, pipeline] { vkDestroyPipeline(device, pipeline, nullptr); });
  return pipeline;
}

Scene::Target Scene::make_target() const {
  const Image image = gpu_.make_image(
      kSceneFormat, extent_,
      VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
  VkImageView view = gpu_.make(vkCreateImageView, vkDestroyImageView,
                               {VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                nullptr,
                                0,
                                image.image,
                                VK_IMAGE_VIEW_TYPE_2D,
                                kSceneFormat,
                                {},
                                {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}});
  return {image, gpu_.make(vkCreateFramebuffer, vkDestroyFramebuffer,
                           {VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO, nullptr, 0, pass_, 1, &view,
                            extent_.width, extent_.height, 1})};
}

void Scene::draw(VkCommandBuffer commands, const Target& target, float seconds) const {
  const VkRenderPassBeginInfo begin = {
      VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, nullptr, pass_, target.framebuffer, {{}, extent_}};
  const std::array constants = {seconds,
                                static_cast<float>(extent_.width) / static_cast<float>(extent_.height)};
  vkCmdBeginRenderPass(commands, &begin, VK_SUBPASS_CONTENTS_INLINE);
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline_);
  vkCmdPushConstants(commands, layout_, kSceneConstants.stageFlags, 0, kSceneConstants.size,
                     constants.data());
  vkCmdDraw(commands, 3, 1, 0, 0);
  vkCmdEndRenderPass(commands);
}

}  // namespace renderer
