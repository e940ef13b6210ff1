// The table of DirectML's operators. Each family's file ends with its part.
#pragma once

#include "apps/directml/operators/node.h"
#include "frontend/ops/operator.h"

namespace nnpass::directml {

using ops::Types;

/// How an operator's tensors agree in type. Indices, counts, masks and conditions are always integers.
enum class Agreement : uint8_t { one_type, mixed };

struct Rule {
  DML_OPERATOR_TYPE type;
  Types types;  ///< Of its first tensor.
  void (*lower)(Node&);
  Agreement agreement = Agreement::one_type;
  /// An element-wise operator has one of these two: ONNX's that it is, or its result from its inputs'
  /// elements.
  std::string_view onnx;
  Expr (*formula)(const Node&, const std::vector<Expr>&) = nullptr;
};

using Rules = std::vector<Rule>;

/// Refuses an operator that is newer than feature level 6.4.
const Rule& rule_for(const Description& description);

/// Checks the description, and gives the node its outputs.
void lower_node(Node& node);

/// Whether it leaves parts of its outputs as they were, and reads them.
bool updates_outputs(const Description& description);
/// Whether it may run in place, although an output depends on other elements or outputs than its own.
bool reads_around_in_place(const Description& description);

Rules attention_rules();
Rules elementwise_rules();
Rules generator_rules();
Rules indexing_rules();
Rules movement_rules();
Rules normalization_rules();
Rules optimizer_rules();
Rules pool_rules();
Rules product_rules();
Rules quantization_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules region_rules();
Rules resampling_rules();
Rules window_rules();

}  // namespace nnpass::directml
