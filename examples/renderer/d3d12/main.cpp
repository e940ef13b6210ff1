// Draws a moving scene at low resolution, and upscales each frame in the same command list.
#include <nnpass/nnpass_d3d12.hpp>

#include "renderer/d3d12/scene.h"
#include "renderer/shell.h"

namespace renderer::d3d12 {
namespace {

struct Frame {
  Commands commands;
  // Copies for the host. A game would present the large picture instead.
  HostPicture small_copy;
  HostPicture large_copy;
};

void render(const Arguments& arguments) {
  Gpu gpu;
  const Scene scene(gpu, arguments.size.width, arguments.size.height);

  // ---- All that takes nnpass: this, and the two `record` calls below. ----
  const nnpass::Graph graph = nnpass::load_onnx(arguments.model);
  const nnpass::Device device = nnpass::d3d12::adopt({.device = gpu.device});
  const nnpass::Program program = device.compile(graph, options_for(arguments.size));
  const nnpass::Sizes sizes = program.outputs().at(0).desc.sizes;
  const Size size = {static_cast<uint32_t>(sizes[1]), static_cast<uint32_t>(sizes[0])};
  ID3D12Resource* large = gpu.make_resource(texture_desc(DXGI_FORMAT_R8G8B8A8_UNORM, size.width, size.height),
                                            D3D12_RESOURCE_STATE_COPY_SOURCE);
  const nnpass::Bindings bindings(program);
  bindings.set("input", nnpass::d3d12::texture(device, {.resource = scene.target(),
                                                        .state = D3D12_RESOURCE_STATE_RENDER_TARGET}));
  bindings.set("output", nnpass::d3d12::texture(
                             device, {.resource = large, .state = D3D12_RESOURCE_STATE_COPY_SOURCE}));

  // ---- The renderer ----
  // However this function ends, the GPU is done before the bindings go.
  const std::shared_ptr<Gpu> idle_at_end(&gpu, [](const Gpu* used) { used->wait_idle(); });
  std::vector<Frame> frames;
  for (int i = 0; i < kFramesInFlight; ++i) {
    frames.push_back({gpu.make_commands(), gpu.make_host_picture(scene.target(), D3D12_HEAP_TYPE_READBACK),
                      gpu.make_host_picture(large, D3D12_HEAP_TYPE_READBACK)});
  }

  const Results results(graph, arguments);
  for (int number = 0; number < arguments.frames + kFramesInFlight; ++number) {
    Frame& frame = frames[number % kFramesInFlight];
    if (number >= kFramesInFlight) {
      gpu.wait(frame.commands);
      check(gpu.device->GetDeviceRemovedReason());
      std::vector<uint8_t> input = frame.small_copy.read();
      results.take(number - kFramesInFlight, input, frame.large_copy.read(), size);
    }
    if (number >= arguments.frames) continue;
    Gpu::begin(frame.commands);
    ID3D12GraphicsCommandList* list = frame.commands.list;
    if (number == 0) nnpass::d3d12::record_initialize(list, program);
    scene.draw(list, static_cast<float>(number) / 30);
    nnpass::d3d12::record(list, bindings);
    frame.large_copy.copy_from(list, large);
    change_state(list, scene.target(), D3D12_RESOURCE_STATE_RENDER_TARGET, D3D12_RESOURCE_STATE_COPY_SOURCE);
    frame.small_copy.copy_from(list, scene.target());
    change_state(list, scene.target(), D3D12_RESOURCE_STATE_COPY_SOURCE, D3D12_RESOURCE_STATE_RENDER_TARGET);
    gpu.submit(frame.commands);
  }
  results.report(device);
}

}  // namespace
}  // namespace renderer::d3d12

int main(int count, char** words) { return renderer::run(count, words, renderer::d3d12::render); }
