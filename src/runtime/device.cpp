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

}  // namespace nnpass::runtime
