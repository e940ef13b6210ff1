#pragma once

#include "renderer/gpu.h"

namespace renderer {

/// Balls that bounce on a chequered floor, drawn by one render pass.
class Scene {
 public:
  struct Target {
    Image image;
    VkFramebuffer framebuffer;
  };

  Scene(Gpu& gpu, VkExtent2D extent);

  Target make_target() const;
  /// Leaves the image in VK_IMAGE_LAYOUT_GENERAL, and visible to transfers.
  void draw(VkCommandBuffer commands, const Target& target, float seconds) const;

 private:
  VkRenderPass make_pass() const;
  VkPipeline make_pipeline() const;

  Gpu& gpu_;
  VkExtent2D extent_;
  VkRenderPass pass_;
  VkPipelineLayout layout_;
  VkPipeline pipeline_;
};

}  // namespace renderer
