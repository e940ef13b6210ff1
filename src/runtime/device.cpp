#include "runtime/device.h"

#include <algorithm>

namespace nnpass::runtime {

Region Arguments::locate(const plan::BufferUse& use) const {
  Region whole;
  switch (use.memory) {
    case plan::Memory::input: whole = inputs.at(use.port); break;
    case plan::Memory::output: whole = outputs.at(use.port); break;
    case plan::Memory::persistent: whole = persistent; break;
    case plan::Memory::scratch: whole = scratch; break;
  }
  return {whole.handle, whole.offset + use.offset, std::min(use.bytes, whole.bytes - use.offset)};
}

void Executable::fill_persistent(Device& device, const Region& persistent,
                                 std::span<const plan::Weights> weights) {
  for (const plan::Weights& part : weights) {
    const auto bytes = static_cast<int64_t>(part.content.size());
    if (bytes > 0)
      device.upload({persistent.handle, persistent.offset + part.offset, bytes}, part.content.span());
  }
}

}  // namespace nnpass::runtime
