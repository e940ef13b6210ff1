#include "plan/step_builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "interpreter/cost.h"
#include "interpreter/interpreter.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "plan/cost.h"
#include "target/apis.h"

namespace nnpass::plan {
namespace {

/// The operand as a tensor whose row-major order is the memory format, with zeros in the end of a last block.
ir::Operand in_memory_order(const ir::Operand& operand, const MemoryFormat& memory_format) {
  const auto block_of = [&](int axis) {
    return axis == memory_format.blocked_axis ? memory_format.block : 1;
  };
  ir::Shape shape;
  for (const int axis : memory_format.order) shape.push_back(ceil_div(operand.shape[axis], block_of(axis)));
  if (memory_format.block > 1) shape.emplace_back(memory_format.block);

  const ir::Index stored = axes(shape);
  ir::Index index(operand.shape.size());
  for (size_t i = 0; i < index.size(); ++i) {
    const int axis = memory_format.order[i];
    index[axis] = block_of(axis) == 1 ? stored[i] : stored[i] * memory_format.block + stored.back();
  }
  return {operand.type, shape, guarded(inside(index, operand.shape), operand.at(index))};
}

}  // namespace

bool stores_nothing(const ir::Graph& graph, const ir::Node& node) {
  return std::ranges::all_of(node.stores, [&](const ir::Store& store) {
    return std::ranges::any_of(graph.values[store.value].shape,
                               [](const ir::Expr& extent) { return extent.bounds().max <= 0; });
  });
}

StepBuilder::StepBuilder(ir::Graph& graph, Layouts& layouts, Chooser& chooser, const Request& request,
                         Program& program)
    : graph_(graph),
      layouts_(layouts),
      chooser_(chooser),
      request_(request),
      program_(program),
      original_bytes_(interpreter::constant_bytes(graph)) {}

void StepBuilder::build(const Choice& choice) {
  building_.push_back(&choice);
  steps_built_.push_back(0);
  try {
    choice.offer.build(*this);
  } catch (const Error& error) {
    if (error.fault() == Fault::unsupported) {
      throw KernelsFailed{{{{choice.step.problem, choice.step.kernel}, error.what()}}};
    }
    fail(error.fault(), "{}, kernel {}: {}", describe_node(graph_.nodes[choice.node]), choice.step.kernel,
         error.what());
  }
  building_.pop_back();
  steps_built_.pop_back();
  if (building_.empty()) ++groups_;
}

void StepBuilder::add_node(ir::Node node) {
  if (stores_nothing(graph_, node)) return;
  NNPASS_ASSERT(building_.size() < kSpareNodes && graph_.nodes.size() < graph_.nodes.capacity());
  graph_.nodes.push_back(std::move(node));
  build(chooser_.choose(static_cast<ir::NodeId>(graph_.nodes.size()) - 1));
  graph_.nodes.pop_back();
}

Layout StepBuilder::layout(ir::ValueId value) const {
  const Layout* layout = layouts_.find(value);
  NNPASS_ASSERT(layout != nullptr);
  return *layout;
}

Bytes StepBuilder::pack(const ir::Operand& operand, int64_t bytes) {
  packed_bytes_ = saturating_add(packed_bytes_, bytes);
  interpreter::check_computed_bytes(packed_bytes_, original_bytes_);
  return request_.pack ? request_.pack(graph_, operand) : interpreter::fold(graph_, operand);
}

ir::ValueId StepBuilder::materialize(const ir::Operand& operand, const MemoryFormat& memory_format) {
  if (operand.element.op() == ir::Op::load) {
    const ir::ValueId source = operand.element.id();
    if (operand == graph_.operand(source) && layout(source) == memory_format.of(operand.shape)) return source;
  }
  for (auto [entry, end] = materialized_.equal_range(operand.element); entry != end; ++entry) {
    const Materialized& earlier = entry->second;
    if (earlier.operand == operand && earlier.memory_format == memory_format) return earlier.value;
  }

  // The interpreter reads constants as row-major, which those packed here need not be.
  const auto is_row_major = [&](const ir::Expr& load) {
    const ir::Shape& shape = graph_.values[load.id()].shape;
    return layout(load.id()) == MemoryFormat::row_major(shape.size()).of(shape);
  };
  const bool is_known = fixed_sizes(operand.shape) && graph_.is_constant(operand.element) &&
                        std::ranges::all_of(loads_in(operand.element), is_row_major);
  const ir::ValueId value = graph_.add_value(operand.type, operand.shape);
  layouts_.add(value, memory_format);
  if (is_known) {
    graph_.values[value].constant = pack(in_memory_order(operand, memory_format), layouts_.bytes(value));
  } else {
    add_node({ir::Map(),
              operand.shape,
              {{value, axes(operand.shape), operand.element}},
              building_.back()->step.nodes});
  }
  materialized_.emplace(operand.element, Materialized{operand, memory_format, value});
  return value;
}

ir::ValueId StepBuilder::add_constant(DataType type, const ir::Shape& shape, Bytes content) {
  const ir::ValueId value = graph_.add_constant(type, shape, std::move(content));
  layouts_.add(value, MemoryFormat::row_major(shape.size()));
  return value;
}

ir::ValueId StepBuilder::convert_constant(const ir::Operand& operand, DataType type, const ir::Shape& shape,
                                          const std::function<Bytes(const Bytes&)>& convert) {
  for (auto [entry, end] = converted_.equal_range(operand.element); entry != end; ++entry) {
    const auto& [earlier, value] = entry->second;
    if (earlier == operand && graph_.values[value].type == type && graph_.values[value].shape == shape)
      return value;
  }
  const int64_t bytes = saturating_mul(element_count(shape).bounds().max, byte_size(type));
  const ir::ValueId value = add_constant(type, shape, convert(pack(operand, bytes)));
  converted_.emplace(operand.element, std::pair(operand, value));
  return value;
}

ir::ValueId StepBuilder::workspace(DataType type, const ir::Shape& shape) {
  const MemoryFormat memory_format = MemoryFormat::row_major(shape.size());
  const ir::ValueId value = graph_.add_value(type, shape);
  layouts_.add(value, memory_format);
  return value;
}

void StepBuilder::add_step(const Signature& signature, Launch launch) {
  const Choice& choice = *building_.back();
  if (choice.max_registers != 0 && traits_of(target().api).has_register_caps)
    std::get<Dispatch>(launch).max_registers = choice.max_registers;
  Step& step = program_.steps.emplace_back(choice.step);
  step.launch = std::move(launch);
  step.group = groups_;
  step.seconds = seconds_of_step(choice.offer.work, choice.step.seconds, steps_built_.back()++, target());
  touched_.push_back(signature.buffers());
}

}  // namespace nnpass::plan
