// Direct3D 11 draws, and the network runs on Direct3D 12, Vulkan or CUDA. It checks each kind of texture in
// turn.
#include <cstdio>
#include <stdexcept>

#include "bridges/counting.h"
#include "bridges/d3d11_device.h"

namespace {

using namespace headless;

/// Holds a texture's keyed mutex, if it has one.
class Lock {
 public:
  explicit Lock(const Texture& texture) {
    if (SUCCEEDED(texture.As(&mutex_)) && mutex_->AcquireSync(0, 5000) != S_OK)
      throw std::runtime_error("the keyed mutex was not released");
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (mutex_) mutex_->ReleaseSync(0);
  }

 private:
  ComPtr<IDXGIKeyedMutex> mutex_;
};

void run_frames(const Gpu& gpu, const nnpass::Bridge& bridge, const nnpass::Bindings& bindings,
                const Texture& input, const Texture& output, const counting::Arguments& arguments) {
  const Texture log = gpu.make_texture(counting::kLogSide, counting::kLogSide);
  ComPtr<ID3D11RenderTargetView> target;
  check(gpu.device->CreateRenderTargetView(input.Get(), nullptr, target.GetAddressOf()));
  std::array<ComPtr<ID3D11Query>, counting::kFramesInFlight> ends;
  const D3D11_QUERY_DESC event = {D3D11_QUERY_EVENT};
  for (auto& end : ends) check(gpu.device->CreateQuery(&event, end.GetAddressOf()));

  const auto wait_for = [&](int frame) {
    while (gpu.context->GetData(ends.at(frame % ends.size()).Get(), nullptr, 0, 0) == S_FALSE) Sleep(0);
  };

  counting::Check result(arguments);
  for (int frame = 0; frame < arguments.frames; ++frame) {
    result.reach(frame);
    // As a swap chain would, this keeps the host from getting more than three frames ahead.
    if (frame >= counting::kFramesInFlight) wait_for(frame - counting::kFramesInFlight);
    {
      const Lock lock(input);
      gpu.context->ClearRenderTargetView(target.Get(), counting::colour_of(frame).data());
    }
    bridge.run(bindings, {{.name = "input", .d3d11_texture = input.Get()},
                          {.name = "output", .d3d11_texture = output.Get()}});
    const Lock lock(output);
    for (const counting::Note& note : counting::notes_for(frame, arguments)) {
      const D3D11_BOX texel = {note.x, note.y, 0, note.x + 1, note.y + 1, 1};
      gpu.context->CopySubresourceRegion(log.Get(), 0, note.log_x, note.log_y, 0, output.Get(), 0, &texel);
    }
    gpu.context->End(ends.at(frame % ends.size()).Get());
  }
  wait_for(arguments.frames - 1);
  result.reach(arguments.frames);
  const Lock lock(output);
  result.finish(bridge, gpu.read(log), gpu.read(output));
}

void example(const counting::Arguments& arguments) {
  const Gpu gpu;
  const auto device = nnpass::open_matching(arguments.api, nnpass::d3d11::identity(gpu.device.Get()));
  const auto bridge = nnpass::Bridge::from_d3d11(gpu.device.Get(), device, arguments.staging);
  const nnpass::Bindings bindings(counting::compile_add_one(device, arguments.width, arguments.height));

  const auto check_kind = [&](const char* kind, const auto& make) {
    std::printf("%s\n", kind);
    run_frames(gpu, bridge, bindings, make(), make(), arguments);
  };
  const auto with_flags = [&](UINT flags) {
    return [&gpu, &arguments, flags] { return gpu.make_texture(arguments.width, arguments.height, flags); };
  };
  check_kind("Ordinary textures", with_flags(0));
  if (bridge.info().way == NNPASS_BRIDGE_STAGED) return;
  check_kind("Textures with NT handles",
             with_flags(D3D11_RESOURCE_MISC_SHARED_NTHANDLE | D3D11_RESOURCE_MISC_SHARED));
  check_kind("Textures with keyed mutexes",
             with_flags(D3D11_RESOURCE_MISC_SHARED_NTHANDLE | D3D11_RESOURCE_MISC_SHARED_KEYEDMUTEX));
  if (arguments.api != "d3d12") return;
  check_kind("Textures that Direct3D 12 made", [&] {
    const auto made =
        nnpass::export_texture(device, "rgba8", arguments.width, arguments.height, NNPASS_ACCESS_READ);
    Texture texture;
    nnpass::d3d11::open(gpu.device.Get(), made.shared, texture.GetAddressOf());
    return texture;
  });
}

}  // namespace

int main(int count, char** words) { return counting::run(count, words, "d3d12", example); }
