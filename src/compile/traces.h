// What runs in stages have done, so that later ones need not lower the model again.
//
// Lowering learns of a run only through ops::Executor. Each call is an event, and what comes next depends
// only on its answer. So the runs form a tree, which a run walks for as long as its answers are known.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace nnpass::compile {

struct Variant;

/// A run numbers its tensors: the inputs, and then the outputs of each stage.
using Slots = std::vector<size_t>;

struct Event {
  struct Stage {
    std::weak_ptr<const Variant> variant;
    Slots inputs;
  };
  struct Read {
    size_t slot = 0;
  };
  struct ReadSize {
    size_t slot = 0;
    int64_t position = 0;
  };
  struct Evaluate {
    ir::Expr expr;
  };
  struct Finish {
    Slots outputs;
  };
  /// From here on the model cannot be lowered for ranges.
  struct GiveUp {};
  using Action = std::variant<Stage, Read, ReadSize, Evaluate, Finish, GiveUp>;

  Action action;
  /// The tensors that nothing needs from this event on.
  Slots released;
  int64_t number = 0;
};

/// Threads may share it.
class Traces {
 public:
  /// The number of an event, or 0 before the first, and its answer.
  using Branch = std::pair<int64_t, std::string>;

  /// Null if no run has gone that way.
  std::shared_ptr<const Event> find(const Branch& branch) const {
    const std::lock_guard lock(mutex_);
    const auto found = events_.find(branch);
    return found != events_.end() ? found->second : nullptr;
  }

  std::shared_ptr<const Event> add(const Branch& branch, Event event) {
    constexpr size_t kBytesOfEvent = 256;
    const std::lock_guard lock(mutex_);
    event.number = ++count_;
    bytes_ += kBytesOfEvent + branch.second.size();
    return events_[branch] = std::make_shared<const Event>(std::move(event));
  }

  /// Answers that never repeat, such as a scale that is data, would let it grow without end.
  bool is_full() const {
    constexpr size_t kMostBytes = size_t{16} << 20;
    const std::lock_guard lock(mutex_);
    return bytes_ > kMostBytes;
  }

 private:
  mutable std::mutex mutex_;
  std::map<Branch, std::shared_ptr<const Event>> events_;
  int64_t count_ = 0;
  size_t bytes_ = 0;
};

}  // namespace nnpass::compile
