#include "compile/planner.h"

#include <algorithm>

#include "compile/compile.h"
#include "compile/textures.h"
#include "eval/eval.h"
#include "ir/rewrite.h"

namespace nnpass::compile {

Planner::Planner(const ops::Model& model, const Options& options, const Target& target,
                 std::span<const plan::Kernel> kernels)
    : options_(options), target_(target), kernels_(kernels.begin(), kernels.end()) {
  optimised_.graph = lower(model, options);
  optimize::run(optimised_.graph, options.optimize, options.precision == Precision::f16);
  if (options.optimize.fusion) fuse_texture_decoding(optimised_.graph, options.textures);
}

Bytes Planner::pack(Optimised& original, const ir::Graph& graph, const ir::Operand& operand,
                    Weights weights) {
  // The values that one plan adds may be others in the next.
  const auto is_added = [&](const ir::Expr& load) { return load.id() >= std::ssize(original.graph.values); };
  if (std::ranges::any_of(loads_in(operand.element), is_added)) return eval::fold(graph, operand);

  std::unique_lock lock(mutex_);
  for (auto [entry, end] = original.packed.equal_range(operand.element); entry != end; ++entry) {
    if (entry->second.first == operand) return entry->second.second;
  }
  lock.unlock();
  Bytes content = eval::fold(graph, operand);
  lock.lock();
  if (weights == Weights::remember) original.packed.emplace(operand.element, std::pair(operand, content));
  return content;
}

Planner::Plan Planner::plan(const plan::Options& choices, const plan::Failures& failures, Weights weights) {
  plan::Request request = {choices, target_, kernels_, options_.precision != Precision::f32, failures};
  request.pack = [&](const ir::Graph& graph, const ir::Operand& operand) {
    return pack(optimised_, graph, operand, weights);
  };
  return {plan::make_program(optimised_.graph, request), &optimised_.graph};
}

}  // namespace nnpass::compile
