#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "ir/graph.h"
#include "plan/kernel.h"
#include "plan/options.h"
#include "plan/program.h"

namespace nnpass::plan {

/// By problem and kernel, why that kernel's code turned out not to compile.
using Failures = std::map<std::pair<std::string, std::string>, std::string>;

struct Request {
  const Options& options;
  const Target& target;
  std::span<const Kernel> kernels;  ///< In any order.
  bool allows_tf32 = false;
  Failures failures;
  /// In place of the interpreter for packing weights, so that many plans of one graph can share them.
  std::function<Bytes(const ir::Graph&, const ir::Operand&)> pack;
};

/// Chooses kernels, settles layouts, packs weights and places memory.
Program make_program(const ir::Graph& graph, Request request);

}  // namespace nnpass::plan
