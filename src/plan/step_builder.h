#pragma once

#include <unordered_map>
#include <vector>

#include "plan/chooser.h"
#include "plan/kernel.h"
#include "plan/layouts.h"

namespace nnpass::plan {

/// Collects the steps of the chosen offers, in the order that they are built.
class StepBuilder final : public Builder {
 public:
  /// How many nodes it may add to the graph for a while. They must fit without moving the others.
  static constexpr size_t kSpareNodes = 4;

  StepBuilder(ir::Graph& graph, Layouts& layouts, Chooser& chooser, const Request& request, Program& program);

  void build(const Choice& choice);
  /// For each step.
  const std::vector<std::vector<Signature::Buffer>>& touched() const { return touched_; }

  const ir::Graph& graph() const override { return graph_; }
  const Target& target() const override { return program_.target; }
  Layout layout(ir::ValueId value) const override;
  ir::ValueId materialize(const ir::Operand& operand, const MemoryFormat& memory_format) override;
  ir::ValueId add_constant(DataType type, const ir::Shape& shape, Bytes content) override;
  ir::ValueId convert_constant(const ir::Operand& operand, DataType type, const ir::Shape& shape,
                               const std::function<Bytes(const Bytes&)>& convert) override;
  ir::ValueId workspace(DataType type, const ir::Shape& shape) override;
  void add_step(const Signature& signature, Launch launch) override;
  void add_node(ir::Node node) override;
  void add_loop(const ir::Loop& loop, std::vector<ir::ValueId> inputs,
                std::vector<ir::ValueId> outputs) override;

 private:
  struct Materialized {
    ir::Operand operand;
    MemoryFormat memory_format;
    ir::ValueId value;
  };

  /// The content of a constant operand, which will take `bytes` on the device.
  Bytes pack(const ir::Operand& operand, int64_t bytes);

  ir::Graph& graph_;
  Layouts& layouts_;
  Chooser& chooser_;
  const Request& request_;
  Program& program_;
  std::vector<const Choice*> building_;
  std::vector<int> steps_built_;  ///< By each of those.
  int groups_ = 0;
  int64_t original_bytes_;
  int64_t packed_bytes_ = 0;
  std::vector<std::vector<Signature::Buffer>> touched_;
  std::unordered_multimap<ir::Expr, Materialized> materialized_;
  std::unordered_multimap<ir::Expr, std::pair<ir::Operand, ir::ValueId>> converted_;
};

/// Whether the node stores nothing, at any size.
bool stores_nothing(const ir::Graph& graph, const ir::Node& node);

}  // namespace nnpass::plan
