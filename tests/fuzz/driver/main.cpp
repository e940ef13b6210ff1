// libFuzzer's entry points. NNPASS_FUZZ names the target.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "base/system.h"
#include "fuzz/targets.h"

namespace {

const nnpass::fuzz::Target& chosen_target() {
  static const nnpass::fuzz::Target& target = []() -> const nnpass::fuzz::Target& {
    for (const auto& candidate : nnpass::fuzz::targets()) {
      if (candidate.name == nnpass::environment_variable("NNPASS_FUZZ")) return candidate;
    }
    std::fputs("set NNPASS_FUZZ to the name of a target, or use scripts/fuzz\n", stderr);
    std::exit(2);
  }();
  return target;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen_target().feed(nnpass::Bytes::of<uint8_t>({data, size}));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using nnpass::fuzz::kEditBytes;
  if (chosen_target().name != "graph" || size < kEditBytes) return LLVMFuzzerMutate(data, size, most);
  // One new edit, which is four bytes. The model stays as it is.
  std::mt19937 random(seed);
  std::generate_n(data + random() % (kEditBytes / 4) * 4, 4, [&] { return static_cast<uint8_t>(random()); });
  return size;
}
// NOLINTEND(readability-identifier-naming)
