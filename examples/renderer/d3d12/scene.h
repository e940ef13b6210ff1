// Three bouncing balls, traced in a pixel shader.
#pragma once

#include "renderer/d3d12/gpu.h"

namespace renderer::d3d12 {

class Scene {
 public:
  Scene(Gpu& gpu, UINT width, UINT height);

  /// RGBA8, in the state RENDER_TARGET before and after `draw`.
  ID3D12Resource* target() const { return target_; }
  void draw(ID3D12GraphicsCommandList* list, float seconds) const;

 private:
  UINT width_;
  UINT height_;
  ID3D12Resource* target_;
  D3D12_CPU_DESCRIPTOR_HANDLE view_ = {};
  ID3D12RootSignature* signature_ = nullptr;
  ID3D12PipelineState* pipeline_ = nullptr;
};

}  // namespace renderer::d3d12
