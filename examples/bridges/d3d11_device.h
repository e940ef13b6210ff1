// A Direct3D 11 device with no window. Nothing here knows of nnpass.
#pragma once

#include <d3d11_4.h>
#include <wrl/client.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace headless {

using Microsoft::WRL::ComPtr;
using Texture = ComPtr<ID3D11Texture2D>;

inline void check(HRESULT result) {
  if (FAILED(result)) throw std::runtime_error("Direct3D 11 failed with HRESULT " + std::to_string(result));
}

struct Gpu {
  Gpu() {
    check(D3D11CreateDevice(nullptr, D3D_DRIVER_TYPE_HARDWARE, nullptr, 0, nullptr, 0, D3D11_SDK_VERSION,
                            device.GetAddressOf(), nullptr, context.GetAddressOf()));
  }

  Texture make_texture(UINT width, UINT height, UINT misc_flags = 0) const {
    const D3D11_TEXTURE2D_DESC desc = {width,
                                       height,
                                       1,
                                       1,
                                       DXGI_FORMAT_R8G8B8A8_UNORM,
                                       {1, 0},
                                       D3D11_USAGE_DEFAULT,
                                       D3D11_BIND_RENDER_TARGET | D3D11_BIND_SHADER_RESOURCE,
                                       0,
                                       misc_flags};
    Texture texture;
    check(device->CreateTexture2D(&desc, nullptr, texture.GetAddressOf()));
    return texture;
  }

  std::vector<uint8_t> read(const Texture& texture) const {
    D3D11_TEXTURE2D_DESC desc = {};
    texture->GetDesc(&desc);
    desc.Usage = D3D11_USAGE_STAGING;
    desc.BindFlags = desc.MiscFlags = 0;
    desc.CPUAccessFlags = D3D11_CPU_ACCESS_READ;
    Texture staging;
    check(device->CreateTexture2D(&desc, nullptr, staging.GetAddressOf()));
    context->CopyResource(staging.Get(), texture.Get());
    D3D11_MAPPED_SUBRESOURCE mapped = {};
    check(context->Map(staging.Get(), 0, D3D11_MAP_READ, 0, &mapped));
    const size_t row = size_t{4} * desc.Width;
    std::vector<uint8_t> texels(row * desc.Height);
    for (size_t y = 0; y < desc.Height; ++y)
      std::memcpy(&texels[y * row], static_cast<const uint8_t*>(mapped.pData) + y * mapped.RowPitch, row);
    context->Unmap(staging.Get(), 0);
    return texels;
  }

  ComPtr<ID3D11Device> device;
  ComPtr<ID3D11DeviceContext> context;
};

}  // namespace headless
