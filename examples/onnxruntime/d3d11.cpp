// Direct3D 11's frames go through an ONNX Runtime session on Direct3D 12, and back.
#include <cstdio>

#include "bridges/d3d11_device.h"
#include "onnxruntime/upscaler.h"

namespace {

void example(const upscaling::Arguments& arguments) {
  const headless::Gpu gpu;
  const UINT backdrop_width = arguments.width + arguments.frames;
  const headless::Texture backdrop = gpu.make_texture(backdrop_width, arguments.height);
  gpu.context->UpdateSubresource(backdrop.Get(), 0, nullptr, upscaling::make_backdrop(arguments).data(),
                                 4 * backdrop_width, 0);
  const headless::Texture scene = gpu.make_texture(arguments.width, arguments.height);
  std::vector<headless::Texture> results(arguments.frames);
  for (auto& result : results) result = gpu.make_texture(2 * arguments.width, 2 * arguments.height);

  const auto device = nnpass::open_matching("d3d12", nnpass::d3d11::identity(gpu.device.Get()));
  const auto bridge = nnpass::Bridge::from_d3d11(gpu.device.Get(), device, arguments.staging);
  upscaling::Upscaler upscaler(device, arguments);
  for (UINT frame = 0; frame < arguments.frames; ++frame) {
    const D3D11_BOX part = {frame, 0, 0, frame + arguments.width, arguments.height, 1};
    gpu.context->CopySubresourceRegion(scene.Get(), 0, 0, 0, 0, backdrop.Get(), 0, &part);
    upscaler.run(bridge, {.d3d11_texture = scene.Get()}, {.d3d11_texture = results[frame].Get()});
  }
  std::printf("%s: %s\n", device.info().name, bridge.info().description);
  upscaler.check([&](uint32_t frame) { return gpu.read(results[frame]); });
}

}  // namespace

int main(int count, char** words) { return upscaling::run(count, words, example); }
