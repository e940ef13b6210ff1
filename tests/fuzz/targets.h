// What is fuzzed. Each target takes any bytes, and returns if nnpass accepts or refuses them. It throws if
// nnpass reports a bug of its own.
#pragma once

#include <span>
#include <string_view>

#include "base/bytes.h"

namespace nnpass::fuzz {

struct Target {
  std::string_view name;
  void (*feed)(const Bytes& content);
};

std::span<const Target> targets();

/// The target "graph" takes this many bytes of edits, and then an ONNX model to make them to.
inline constexpr size_t kEditBytes = 32;
void feed_graph(const Bytes& content);

}  // namespace nnpass::fuzz
