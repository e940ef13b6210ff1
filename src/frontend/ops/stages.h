// Running a model in which a size or a branch depends on data. Wherever lowering needs to know a tensor, the
// part of the growing graph that gives it runs as a stage.
#pragma once

#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "frontend/ops/lower.h"
#include "frontend/ops/model.h"
#include "ir/graph.h"

namespace nnpass::ops {

/// What `lower` throws for a model that can be lowered only once its inputs are there.
class NeedsInputs : public Error {
 public:
  explicit NeedsInputs(const Error& cause) : Error(cause) {}

  /// The named sizes that have to be fixed. None if it is data that is needed.
  std::set<int> sizes;
  /// What had been lowered by then.
  std::shared_ptr<const ir::Graph> so_far;
};

/// A row-major tensor that lies where the stages run.
class Resident {
 public:
  virtual ~Resident() = default;
};

using Residents = std::vector<std::shared_ptr<const Resident>>;

/// All that lowering can learn of a run, it learns here. So runs that give the same answers have the same
/// stages.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual Residents run(const ir::Graph& stage, const Residents& inputs) = 0;
  /// A copy on the host.
  virtual Bytes read(const Resident& tensor) = 0;
  /// An element of a tensor of integers, as a constant or in named sizes, which it may add to the graph.
  virtual ir::Expr read_size(const Resident& tensor, int64_t position, ir::Graph& graph) = 0;
  /// Of an expression of the named sizes.
  virtual int64_t value_of(const ir::Expr& expr) = 0;
};

/// Runs the model once. Inputs and outputs are in its order, and each output is one that `executor` gave.
/// `sizes` has every extent of every input.
Residents run_in_stages(const Model& model, const GivenSizes& sizes, const Residents& inputs,
                        Executor& executor);

class Stages {
 public:
  Stages(const ir::Graph& graph, Executor& executor) : graph_(graph), executor_(executor) {}

  Executor& executor() const { return executor_; }
  void set(ir::ValueId value, std::shared_ptr<const Resident> tensor) { tensors_[value] = std::move(tensor); }
  /// While this lives, a stage that computes the value keeps it, so that no later one computes it again.
  std::shared_ptr<void> hold(ir::ValueId value);
  void compute(const std::vector<ir::ValueId>& wanted);

  // Of a value that was just computed.
  const std::shared_ptr<const Resident>& tensor(ir::ValueId value) const { return tensors_.at(value); }
  /// Null if it has not been.
  const Bytes* content(ir::ValueId value);

 private:
  void catch_up();
  bool is_awaited(ir::ValueId value) const;
  std::set<ir::NodeId> nodes_for(std::vector<ir::ValueId> wanted) const;
  /// Those of the operators that the nodes came from.
  std::set<size_t> checks_of(const std::set<ir::NodeId>& nodes) const;
  /// With the nodes that give the indices of their checks, where no earlier stage has made those.
  std::set<ir::NodeId> nodes_with_checks_for(std::vector<ir::ValueId> wanted) const;

  const ir::Graph& graph_;
  Executor& executor_;
  std::unordered_map<ir::ValueId, std::shared_ptr<const Resident>> tensors_;
  std::unordered_map<ir::ValueId, Bytes> contents_;
  std::unordered_map<ir::ValueId, std::weak_ptr<void>> holders_;
  std::unordered_map<ir::ValueId, ir::NodeId> writers_;
  std::unordered_map<ir::ValueId, std::set<ir::NodeId>> waiting_readers_;
  std::set<size_t> checked_;
  ir::NodeId seen_ = 0;
};

}  // namespace nnpass::ops
