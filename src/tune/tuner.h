// Searches for the fastest kernel, knobs and register cap of each problem in a model.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compile/options.h"
#include "compile/planner.h"
#include "ops/model.h"
#include "plan/kernel.h"
#include "tune/paired.h"

namespace nnpass::tune {

struct Settings {
  /// For the search. Confirming its result comes after.
  double budget_seconds = 60;
  /// Called often, on the calling thread, with one line. False ends the search with what it has.
  std::function<bool(const std::string&)> progress;
};

struct Improvement {
  std::vector<std::string> nodes;
  plan::TuningEntry before;
  plan::TuningEntry after;
  double saving = 0;
};

struct Result {
  enum class End : uint8_t { converged, budget, interrupted, failure };

  /// The options' entries, without those for this model that a change of their kernel has retired, then the
  /// new.
  std::vector<plan::TuningEntry> entries;
  std::vector<Improvement> improvements;
  /// The whole program before, and after. Unless it is faster, no improvement is kept.
  std::optional<Comparison> confirmation;

  End end = End::converged;
  /// What ended the search, such as a kernel that brought the device down. The entries are then unconfirmed.
  std::exception_ptr failure;
  std::vector<std::string> notes;

  double program_seconds = 0;  ///< Before.
  int problems = 0;
  int candidates = 0;
  double seconds = 0;
  double compile_seconds = 0;
};

/// Starts from the options' own tuning entries. What they pin or set stays as it is.
Result tune(const ops::Model& model, const compile::Options& options,
            const std::shared_ptr<runtime::Device>& device, std::span<const plan::Kernel> kernels,
            const Settings& settings);
Result tune(const compile::Planner::Lower& lower, const compile::Options& options,
            const std::shared_ptr<runtime::Device>& device, std::span<const plan::Kernel> kernels,
            const Settings& settings);

}  // namespace nnpass::tune
