// A model that cannot be compiled ahead, because its sizes are undeclared or depend on data.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "compile/ladder.h"
#include "compile/options.h"
#include "plan/kernel.h"
#include "runtime/bindings.h"
#include "runtime/shared_weights.h"

namespace nnpass::compile {

class Traces;

/// The whole model on one set of rungs, or one stage of it.
struct Variant {
  std::shared_ptr<runtime::LoadedProgram> program;
  runtime::SharedWeights::Blocks weights;  ///< After `program`, which keeps their device alive.
  /// One count for all variants, so that no two draw the same numbers from a seed.
  std::shared_ptr<runtime::RandomStreams> streams;
};

/// Compiles variants as they are needed, and keeps those used last. Threads may share it.
class DeferredProgram {
 public:
  static constexpr size_t kMostShapes = 32;
  static constexpr size_t kMostStages = 256;

  /// `reason` is why it cannot be compiled ahead. The options' shapes have names.
  DeferredProgram(ops::Model model, Options options, std::shared_ptr<runtime::Device> device,
                  std::span<const plan::Kernel> kernels, std::string reason);

  const ops::Model& model() const { return model_; }
  const std::shared_ptr<runtime::Device>& device() const { return device_; }
  const std::string& reason() const { return reason_; }
  const std::shared_ptr<runtime::RandomStreams>& random_streams() const { return streams_; }
  /// Counts with another program. Call it before the first variant is compiled.
  void share_random_streams(std::shared_ptr<runtime::RandomStreams> streams) {
    streams_ = std::move(streams);
  }

  struct Choice {
    Rungs rungs;
    std::shared_ptr<const Variant> variant;  ///< None if the model has to run in stages.
    std::string reason_for_stages;
  };
  /// For inputs of these shapes.
  Choice for_shapes(const Shapes& shapes);
  /// Its ports are row-major, but for those that have a layout here.
  std::shared_ptr<const Variant> for_stage(const ir::Graph& stage,
                                           const std::map<std::string, plan::PortLayout>& layouts = {});
  bool needs_exact_sizes() const { return needs_exact_sizes_; }
  /// What runs in stages have done so far.
  std::shared_ptr<Traces> traces();

  /// How many variants it has compiled so far.
  int64_t compile_count() const;
  /// Those that all of them share: a setting that one stage has no use for may serve another.
  std::vector<std::string> notes() const;
  /// What the latest run was made of, in order.
  std::vector<std::shared_ptr<const Variant>> latest() const;
  void set_latest(std::vector<std::shared_ptr<const Variant>> variants);

 private:
  /// What lowering the model for some rungs showed.
  struct Probe {
    Rungs::Key key;
    std::set<int> awaited;
    SizeFacts facts;
    std::string reason_for_stages;
  };

  /// It has neither a variant nor a reason if those rungs do not suit the model.
  struct RungsEntry {
    Rungs::Key key;
    std::shared_ptr<const Variant> variant;
    std::string reason_for_stages;
  };

  struct StageEntry {
    ir::Graph stage;
    std::map<std::string, plan::PortLayout> layouts;
    std::shared_ptr<const Variant> variant;
  };

  Options options_on(const Rungs& rungs) const;
  /// If it has to lower the model, it leaves the graph in `lowered`.
  const Probe& probe(const Rungs& rungs, std::optional<ir::Graph>& lowered);
  const RungsEntry& entry_for(const Rungs& rungs, std::optional<ir::Graph> lowered);
  /// Of that graph, or else of the model with the options' custom kernels.
  std::shared_ptr<const Variant> compile(std::optional<ir::Graph> graph, const Options& options,
                                         bool has_ranges);

  const ops::Model model_;
  const Options options_;
  const std::shared_ptr<runtime::Device> device_;
  const std::vector<plan::Kernel> kernels_;
  const std::string reason_;
  const bool needs_exact_sizes_;
  std::shared_ptr<runtime::RandomStreams> streams_ = std::make_shared<runtime::RandomStreams>();

  mutable std::mutex mutex_;
  runtime::SharedWeights weights_;
  // Those used last come first.
  std::list<Probe> probes_;
  std::list<RungsEntry> by_rungs_;
  std::list<StageEntry> by_stage_;
  std::shared_ptr<Traces> traces_;
  std::vector<std::shared_ptr<const Variant>> latest_;
  int64_t compile_count_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace nnpass::compile
