// The back ends' emitters. They are listed apart from the back ends, so that DirectML.dll links
// no back end but Direct3D.
#include "base/error.h"
#include "devices/common/hlsl.h"
#include "devices/cuda/emitter.h"
#include "devices/vulkan/emitter.h"
#include "kernels/portable/emitter.h"

namespace nnpass::portable {

Emitter emitter_of(Api api) {
  if (api == Api::cuda) return devices::cuda::emit;
#ifdef NNPASS_HAS_VULKAN
  if (api == Api::vulkan) return devices::vulkan::emit;
#endif
  if (api == Api::d3d12) return devices::emit_as_hlsl;
  fail(Fault::unsupported, "the kernel language has no emitter for {}", to_string(api));
}

}  // namespace nnpass::portable
