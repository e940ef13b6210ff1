#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "compile/options.h"
#include "ops/model.h"
#include "plan/planner.h"

namespace nnpass::compile {

/// Plans one model any number of times, and repeats little of the work. Threads may share it.
class Planner {
 public:
  struct Plan {
    plan::Program program;
    /// Two plans of one graph number its values alike.
    const ir::Graph* graph = nullptr;
  };

  /// Whether later plans are likely to need the weights as this one packs them.
  enum class Weights : uint8_t { remember, forget };

  /// All must outlive it.
  Planner(const ops::Model& model, const Options& options, const Target& target,
          std::span<const plan::Kernel> kernels);

  std::span<const plan::Kernel> kernels() const { return kernels_; }

  /// With `choices` in place of the options' own.
  Plan plan(const plan::Options& choices, const plan::Failures& failures,
            Weights weights = Weights::remember);

 private:
  struct Optimised {
    ir::Graph graph;
    std::unordered_multimap<ir::Expr, std::pair<ir::Operand, Bytes>> packed;
  };

  Bytes pack(Optimised& original, const ir::Graph& graph, const ir::Operand& operand, Weights weights);

  const Options& options_;
  const Target& target_;
  std::vector<plan::Kernel> kernels_;
  std::mutex mutex_;
  Optimised optimised_;
};

}  // namespace nnpass::compile
