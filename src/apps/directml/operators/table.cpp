#include "apps/directml/operators/table.h"

#include <algorithm>

#include "apps/directml/operators/float64.h"

namespace nnpass::directml {
namespace {

bool holds_integers(std::string_view field) {
  constexpr std::array kWords = {"Indices",   "Index", "Lengths",     "Mask",
                                 "Condition", "Count", "Coordinates", "Step"};
  return std::ranges::any_of(kWords, [&](const char* word) { return field.find(word) != field.npos; });
}

void check_types(const Description& description, const Rule& rule) {
  const Slot* first = nullptr;
  for (const std::vector<Slot>* slots : {&description.inputs, &description.outputs}) {
    for (const Slot& slot : *slots) {
      if (!slot.tensor) continue;
      require(!slot.tensor->is_float64 || (takes_float64(description) && !holds_integers(slot.field)),
              "{}'s DataType is FLOAT64, which can only be moved or cast", slot.field);
      const DataType type = slot.tensor->type;
      const Types allowed = holds_integers(slot.field) ? Types::integers
                            : first == nullptr         ? rule.types
                                                       : Types::any;
      require(accepts(allowed, type), "{}'s DataType is {}, but it takes {}", slot.field, to_string(type),
              to_string(allowed));
      if (holds_integers(slot.field)) continue;
      if (first == nullptr) first = &slot;
      require(rule.agreement == Agreement::mixed ||
                  (type == first->tensor->type && slot.tensor->four_bit == first->tensor->four_bit &&
                   slot.tensor->is_float64 == first->tensor->is_float64),
              "{}'s DataType must be that of {}", slot.field, first->field);
    }
  }
}

}  // namespace

const Rule& rule_for(const Description& description) {
  static const Rules table = [] {
    Rules all;
    for (const auto family :
         {attention_rules, elementwise_rules, generator_rules, indexing_rules, movement_rules,
          normalization_rules, optimizer_rules, pool_rules, product_rules, quantization_rules,
          recurrent_rules, reduction_rules, region_rules, resampling_rules, window_rules}) {
      for (const Rule& rule : family()) all.push_back(rule);
    }
    return all;
  }();
  const auto found =
      std::ranges::find_if(table, [&](const Rule& rule) { return number_in(rule.type) == description.type; });
  if (found == table.end()) fail(Fault::unsupported, "it is newer than feature level 6.4");
  return *found;
}

void lower_node(Node& node) {
  const Description& description = node.description;
  with_context(fmt::format("DML_{}_OPERATOR_DESC", description.name), [&] {
    const Rule& rule = rule_for(description);
    check_types(description, rule);
    node.outputs.resize(description.outputs.size());
    rule.lower(node);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      NNPASS_ASSERT(node.outputs[i].has_value() == description.outputs[i].tensor.has_value());
  });
}

bool updates_outputs(const Description& description) {
  return std::ranges::any_of(description.inputs, [](const Slot& slot) {
    return slot.tensor && slot.field == "PastSequenceLengthsTensor";
  });
}

bool reads_around_in_place(const Description& description) {
  constexpr std::array<uint32_t, 6> kTypes = {
      DML_OPERATOR_ADAM_OPTIMIZER,   DML_OPERATOR_CUMULATIVE_SUMMATION, DML_OPERATOR_CUMULATIVE_PRODUCT,
      DML_OPERATOR_RANDOM_GENERATOR, DML_OPERATOR_SCATTER_ELEMENTS,     DML_OPERATOR_SCATTER_ND};
  return std::ranges::count(kTypes, description.type) != 0;
}

}  // namespace nnpass::directml
