#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compile/options.h"
#include "frontend/ops/model.h"
#include "plan/planner.h"

namespace nnpass::compile {

/// Plans one model any number of times, and repeats little of the work. Threads may share it.
///
/// A node for which there is a custom kernel starts out opaque, so that fusion cannot hide it. If the
/// built-in kernel then wins after all, the model is lowered again with that node as any other.
class Planner {
 public:
  struct Plan {
    plan::Program program;
    /// Two plans of one graph number its values alike.
    const ir::Graph* graph = nullptr;
    /// Those that were given, and the kernels whose code could not be loaded.
    plan::Failures failures;
  };

  /// Whether later plans are likely to need the weights as this one packs them.
  enum class Weights : uint8_t { remember, forget };

  using Pack = decltype(plan::Request::pack);

  /// The first two must outlive it.
  Planner(const ops::Model& model, const Options& options, const Target& target,
          std::span<const plan::Kernel> built_in);

  /// For a graph that is already lowered, and so gets none of the options' custom kernels.
  Planner(ir::Graph graph, const Options& options, const Target& target,
          std::span<const plan::Kernel> built_in);

  /// For a front end whose graphs are not models. It is called as `compile::lower` would be.
  using Lower = std::function<ir::Graph(const ops::Extension*)>;
  Planner(Lower lower, const Options& options, const Target& target, std::span<const plan::Kernel> built_in);

  /// Has `pack` take the interpreter's place in packing weights.
  void pack_with(Pack pack) { pack_ = std::move(pack); }

  /// With the options' own.
  std::span<const plan::Kernel> kernels() const { return kernels_; }

  /// Compiles or loads a plan's code. It may throw a runtime::StepError or plan::KernelsFailed.
  using Accept = std::function<void(Plan&)>;

  /// With `choices` in place of the options' own. Each time that a kernel fails to build, or `accept` blames
  /// one, it plans again without that kernel.
  Plan plan(const plan::Options& choices, plan::Failures failures, Weights weights = Weights::remember,
            const Accept& accept = {});

 private:
  struct Optimised {
    ir::Graph graph;
    std::unordered_multimap<ir::Expr, std::pair<ir::Operand, Bytes>> packed;
  };

  void find_rivals();
  Optimised& optimised_with(const std::map<std::string, std::string>& rivals);
  Bytes pack(Optimised& original, const ir::Graph& graph, const ir::Operand& operand, Weights weights);

  Lower lower_;
  Pack pack_;
  const Options& options_;
  Target target_;
  std::vector<plan::Kernel> kernels_;
  std::map<std::string, std::string> rivals_;

  std::mutex mutex_;
  /// By the rivals of the nodes that are opaque in it.
  std::map<std::map<std::string, std::string>, Optimised> graphs_;
};

}  // namespace nnpass::compile
