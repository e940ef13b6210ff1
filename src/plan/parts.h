// A program in parts has a plan for each part of its sizes' ranges, such as one token and a prompt.
//
// The whole has the ports and sizes of the full ranges, and all the weights. Each part has its own steps, and
// the same sizes with its own ranges. The parts share persistent and scratch memory.
#pragma once

#include <map>
#include <span>
#include <string>

#include "plan/program.h"

namespace nnpass::plan {

/// Its parts, or else the program itself.
inline std::span<const Program> plans_of(const Program& program) {
  return program.parts.empty() ? std::span(&program, 1) : std::span(program.parts);
}

/// The first of `weights`, which are in order, that holds that offset of persistent memory.
size_t weights_at(std::span<const Weights> weights, int64_t offset);
std::string digest_of(const Bytes& content);

class PartJoiner {
 public:
  /// `whole` has its target, sizes and ports.
  explicit PartJoiner(Program whole) : whole_(std::move(whole)) {}

  /// Keeps those of its weights that no earlier part has.
  void add(Program part);
  Program finish();

 private:
  Program whole_;
  std::map<std::string, int64_t> offsets_;  ///< By the digest of the content.
};

}  // namespace nnpass::plan
