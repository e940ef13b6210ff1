#include "devices/cuda/executable.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "devices/cuda/kernel_chain.h"
#include "plan/branches.h"

namespace nnpass::devices::cuda {
namespace {

struct LoadedProgram {
  std::shared_ptr<const plan::Program> program;
  std::vector<Function> functions;
};

bool can_be_empty(const plan::Dispatch& dispatch) {
  return std::any_of(dispatch.grid.begin(), dispatch.grid.end(),
                     [](const ir::Expr& extent) { return extent.bounds().min <= 0; });
}

/// Of a run that went into the application's graph, and so leaves nothing in the stream to wait for.
class CapturedRun final : public runtime::Completion {
 public:
  bool is_done() override { return true; }
  void wait() override {}
};

class GraphRunner final : public runtime::Runner {
 public:
  GraphRunner(Context& context, std::shared_ptr<const LoadedProgram> loaded)
      : context_(context),
        loaded_(std::move(loaded)),
        steps_(loaded_->program->steps),
        copies_(std::ranges::count(steps_, true, &plan::Step::is_copy_for_update)) {}
  GraphRunner(const GraphRunner&) = delete;
  GraphRunner& operator=(const GraphRunner&) = delete;

  ~GraphRunner() override {
    const Context::Scope scope(context_);
    chain_.reset();
  }

  void set(const runtime::Arguments& arguments) override {
    const Context::Scope scope(context_);
    // If this fails part of the way, the next call looks at every step.
    const bool was_set = std::exchange(is_set_, false);
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (was_set && !is_affected(steps_[i], arguments_, arguments)) continue;
      with_context(steps_[i].kernel, [&] { set_step(i, arguments); });
    }
    // A graph only adds to the cost of a single kernel, and keeps it from starting before the one ahead ends.
    if (!chain_ && steps_.size() > copies_ + 1) build_chain();
    arguments_ = arguments;
    is_set_ = true;
  }

  std::unique_ptr<runtime::Completion> run() override {
    NNPASS_ASSERT(is_set_);
    const Context::Scope scope(context_);
    if (context_.is_capturing()) {
      enqueue_steps(steps_.size());
      return std::make_unique<CapturedRun>();
    }
    launch();
    return context_.mark();
  }

  double time(int runs) override {
    NNPASS_ASSERT(is_set_);
    const Context::Scope scope(context_);
    context_.refuse_capture("time a program");
    return time_launches(context_, runs, [this] { launch(); });
  }

  std::vector<double> time_steps() override {
    NNPASS_ASSERT(is_set_);
    const Context::Scope scope(context_);
    context_.refuse_capture("time a program");
    std::vector<double> seconds(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (launches_[i].values().is_empty()) continue;
      seconds[i] = with_context(steps_[i].kernel, [&] { return time_step(i); });
    }
    // Repeating a step that works in place has left wrong values behind.
    launch();
    context_.mark()->wait();
    return seconds;
  }

 private:
  static bool is_affected(const plan::Step& step, const runtime::Arguments& before,
                          const runtime::Arguments& after) {
    return before.sizes != after.sizes ||
           std::any_of(step.buffers.begin(), step.buffers.end(),
                       [&](const plan::BufferUse& use) { return before.locate(use) != after.locate(use); });
  }

  void set_step(size_t i, const runtime::Arguments& arguments) {
    evaluate_launch(steps_[i], arguments, values_);
    if (i == launches_.size())
      launches_.emplace_back(dispatch_of(steps_[i]), loaded_->functions[i].get(), values_);
    if (launches_[i].values() == values_) return;
    launches_[i].set(values_);
    try {
      if (chain_ && i >= copies_) chain_->update(i - copies_, launches_[i]);
    } catch (const Error&) {
      // The graph no longer agrees with the launches, so the next call makes another.
      chain_.reset();
      throw;
    }
  }

  /// CUDA does not say what a programmatic edge orders once a node on it is switched off, so a step that
  /// can be empty has ordinary edges on both sides.
  bool may_start_early(size_t step, size_t previous) const {
    const plan::Dispatch& dispatch = dispatch_of(steps_[step]);
    return has_early_starts() && dispatch.starts_early && !can_be_empty(dispatch) &&
           !can_be_empty(dispatch_of(steps_[previous]));
  }

  /// In a stream, where all branches run in turn.
  bool starts_early(size_t i) const {
    return i == 0 ? steps_.size() == 1 && may_start_early(0, 0) : may_start_early(i, i - 1);
  }

  bool has_early_starts() const {
    return loaded_->program->target.compute_capability >= 90 && context_.driver().graph_add_edges != nullptr;
  }

  void launch() const {
    if (chain_ && slice() == runtime::Slice()) {
      enqueue_steps(copies_);
      chain_->launch();
    } else {
      enqueue_steps(steps_.size());
    }
  }

  /// Programmatic edges form plain chains, as in a stream: CUDA leaves it to the runtime which grids
  /// `griddepcontrol.wait` waits for, so a join has ordinary edges, as have all branches of a fork but the
  /// first. Order carries along a chain because a kernel cannot end before its own wait has.
  void build_chain() {
    std::vector<KernelChain::Link> links;
    std::vector<bool> is_continued(steps_.size());
    for (std::vector<size_t>& after : plan::predecessors_of(std::span(steps_).subspan(copies_))) {
      const size_t i = copies_ + links.size();
      const bool early =
          after.size() == 1 && !is_continued[after[0]] && may_start_early(i, copies_ + after[0]);
      if (early) is_continued[after[0]] = true;
      links.push_back({&launches_[i], std::move(after), early});
    }
    chain_.emplace(context_, links);
  }

  void enqueue_steps(size_t end) const {
    const Driver& driver = context_.driver();
    for (size_t i = 0; i < end; ++i) {
      if (launches_[i].values().is_empty() || !slice().touches(i)) continue;
      with_context(steps_[i].kernel, [&] {
        driver.check(launches_[i].enqueue(driver, context_.stream(), starts_early(i)), "launch the kernel");
      });
    }
  }

  /// A graph of the step repeated, so that the time includes what a launch costs inside a graph.
  double time_step(size_t i) const {
    constexpr double kGraphSeconds = 1e-3;
    constexpr double kMostRepeats = 64;
    std::vector<KernelChain::Link> links = {{&launches_[i], {}, false}};
    const double alone = KernelChain(context_, links).time(1);
    const auto repeats = static_cast<size_t>(std::min(kGraphSeconds / alone, kMostRepeats));
    if (repeats < 2) return alone;
    const bool early = has_early_starts() && dispatch_of(steps_[i]).starts_early;
    while (links.size() < repeats) links.push_back({&launches_[i], {links.size() - 1}, early});
    const KernelChain chain(context_, links);
    return std::min(chain.time(1), chain.time(1)) / static_cast<double>(repeats);
  }

  Context& context_;
  std::shared_ptr<const LoadedProgram> loaded_;
  const std::vector<plan::Step>& steps_;
  /// The first steps, which usually have no work. They stay out of the graph, where even a node that is
  /// switched off is passed through.
  size_t copies_;
  runtime::Arguments arguments_;
  bool is_set_ = false;
  LaunchValues values_;  ///< Kept for its capacity.
  std::vector<KernelLaunch> launches_;
  std::optional<KernelChain> chain_;
};

class GraphExecutable final : public runtime::Executable {
 public:
  GraphExecutable(Context& context, LoadedProgram loaded)
      : context_(context), loaded_(std::make_shared<const LoadedProgram>(std::move(loaded))) {}

  std::unique_ptr<runtime::Runner> make_runner() override {
    return std::make_unique<GraphRunner>(context_, loaded_);
  }

 private:
  Context& context_;
  std::shared_ptr<const LoadedProgram> loaded_;
};

}  // namespace

std::unique_ptr<runtime::Executable> make_executable(Context& context,
                                                     std::shared_ptr<const plan::Program> program,
                                                     std::vector<Function> functions) {
  return std::make_unique<GraphExecutable>(context, LoadedProgram{std::move(program), std::move(functions)});
}

}  // namespace nnpass::devices::cuda
