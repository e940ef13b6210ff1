#include "renderer/d3d12/scene.h"

#include <array>

#include "scene_hlsl.h"

namespace renderer::d3d12 {

Scene::Scene(Gpu& gpu, UINT width, UINT height)
    : width_(width),
      height_(height),
      target_(gpu.make_resource(
          texture_desc(DXGI_FORMAT_R8G8B8A8_UNORM, width, height, D3D12_RESOURCE_FLAG_ALLOW_RENDER_TARGET),
          D3D12_RESOURCE_STATE_RENDER_TARGET)) {
  const D3D12_DESCRIPTOR_HEAP_DESC heap = {D3D12_DESCRIPTOR_HEAP_TYPE_RTV, 1};
  view_ = gpu.make<ID3D12DescriptorHeap>(&ID3D12Device::CreateDescriptorHeap, &heap)
              ->GetCPUDescriptorHandleForHeapStart();
  gpu.device->CreateRenderTargetView(target_, nullptr, view_);

  D3D12_ROOT_PARAMETER constants = {D3D12_ROOT_PARAMETER_TYPE_32BIT_CONSTANTS};
  constants.Constants = {0, 0, 4};
  const std::string signature = serialize({1, &constants});
  signature_ = gpu.make<ID3D12RootSignature>(&ID3D12Device::CreateRootSignature, 0, signature.data(),
                                             signature.size());

  const std::string vertex = compile_shader(scene_hlsl, "cover", "vs_5_0");
  const std::string pixel = compile_shader(scene_hlsl, "shade", "ps_5_0");
  D3D12_GRAPHICS_PIPELINE_STATE_DESC desc = {
      signature_, {vertex.data(), vertex.size()}, {pixel.data(), pixel.size()}};
  desc.BlendState.RenderTarget[0].RenderTargetWriteMask = D3D12_COLOR_WRITE_ENABLE_ALL;
  desc.SampleMask = ~0U;
  desc.RasterizerState = {
      .FillMode = D3D12_FILL_MODE_SOLID, .CullMode = D3D12_CULL_MODE_NONE, .DepthClipEnable = TRUE};
  desc.PrimitiveTopologyType = D3D12_PRIMITIVE_TOPOLOGY_TYPE_TRIANGLE;
  desc.NumRenderTargets = 1;
  desc.RTVFormats[0] = DXGI_FORMAT_R8G8B8A8_UNORM;
  desc.SampleDesc = {1, 0};
  pipeline_ = gpu.make<ID3D12PipelineState>(&ID3D12Device::CreateGraphicsPipelineState, &desc);
}

void Scene::draw(ID3D12GraphicsCommandList* list, float seconds) const {
  const std::array constants = {seconds, static_cast<float>(width_), static_cast<float>(height_)};
  const D3D12_VIEWPORT viewport = {0, 0, constants[1], constants[2], 0, 1};
  const D3D12_RECT scissor = {0, 0, static_cast<LONG>(width_), static_cast<LONG>(height_)};
  list->SetGraphicsRootSignature(signature_);
  list->SetPipelineState(pipeline_);
  list->SetGraphicsRoot32BitConstants(0, 3, constants.data(), 0);
  list->OMSetRenderTargets(1, &view_, FALSE, nullptr);
  list->RSSetViewports(1, &viewport);
  list->RSSetScissorRects(1, &scissor);
  list->IASetPrimitiveTopology(D3D_PRIMITIVE_TOPOLOGY_TRIANGLELIST);
  list->DrawInstanced(3, 1, 0, 0);
}

}  // namespace renderer::d3d12
