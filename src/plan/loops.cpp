#include "plan/loops.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "ir/recurrence.h"
#include "ir/rewrite.h"
#include "plan/dense.h"
#include "plan/step_builder.h"

namespace nnpass::plan {
namespace {

/// The body's named sizes from the turn on, which the program around it does not have.
struct TurnSizes {
  size_t first;
  std::vector<int64_t> values;
};

/// A task of the body in one turn.
class TurnTask final : public HostTask {
 public:
  TurnTask(std::shared_ptr<const HostTask> task, TurnSizes own, ir::Expr is_reached)
      : task_(std::move(task)), own_(std::move(own)), is_reached_(std::move(is_reached)) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    std::vector<int64_t> all(size_count());
    return evaluate(is_reached_, sizes) != 0 ? task_->pieces(with_own(sizes, all.data())) : 0;
  }

  int64_t thread_bytes() const override { return size_bytes() + task_->thread_bytes(); }

  void run(const Call& call, int64_t piece) const override {
    task_->run({call.buffers, with_own(call.sizes, reinterpret_cast<int64_t*>(call.thread_memory)),
                call.thread_memory + size_bytes()},
               piece);
  }

 private:
  size_t size_count() const { return own_.first + own_.values.size(); }
  int64_t size_bytes() const {
    return round_up(static_cast<int64_t>(size_count() * sizeof(int64_t)), kAlignment);
  }

  std::span<const int64_t> with_own(std::span<const int64_t> sizes, int64_t* all) const {
    std::copy_n(sizes.begin(), std::min(sizes.size(), own_.first), all);
    std::ranges::copy(own_.values, all + own_.first);
    return {all, size_count()};
  }

  std::shared_ptr<const HostTask> task_;
  TurnSizes own_;
  ir::Expr is_reached_;
};

Launch in_turn(Launch launch, const TurnSizes& own, const ir::Expr& is_reached) {
  auto* dispatch = std::get_if<Dispatch>(&launch);
  if (dispatch == nullptr)
    return std::make_shared<TurnTask>(std::get<std::shared_ptr<const HostTask>>(launch), own, is_reached);
  std::vector<ir::Expr> sizes(own.first);
  sizes.insert(sizes.end(), own.values.begin(), own.values.end());
  dispatch->scalars = substitute(dispatch->scalars, ir::Variable::size, sizes);
  for (ir::Expr& extent : dispatch->grid) extent = substitute(extent, ir::Variable::size, sizes);
  dispatch->grid[0] = select(is_reached, dispatch->grid[0], 0);
  return launch;
}

ir::Shape for_all_turns(const ir::Loop& loop, ir::Shape shape) {
  shape.insert(shape.begin(), loop.turns);
  return shape;
}

/// The body, whose outputs after the states are those of all turns. It writes only this turn's part of them.
ir::Graph with_stacked_outputs(const ir::Loop& loop) {
  ir::Graph body = *loop.body;
  const ir::Uses uses(body);
  const ir::Expr turn = ir::size_variable(static_cast<int>(body.sizes.size()) - 1, body.sizes.back().range);
  for (ir::Port& output : std::span(body.outputs).subspan(loop.states)) {
    const ir::Operand part = body.operand(output.value);
    ir::NodeId writer = uses.writer[output.value];
    if (body.nodes[writer].as<ir::Map>() == nullptr || !uses.readers[output.value].empty()) {
      output.value = body.add_map(part.type, part.shape, [&](const ir::Index&) { return part.element; });
      body.nodes.back().names = body.nodes[writer].names;
      writer = static_cast<ir::NodeId>(body.nodes.size()) - 1;
    }
    ir::Index& index = std::ranges::find(body.nodes[writer].stores, output.value, &ir::Store::value)->index;
    index.insert(index.begin(), turn);
    body.values[output.value].shape = for_all_turns(loop, part.shape);
  }
  return body;
}

void add_loop_node(Builder& builder, const ir::Node& node) {
  const ir::Loop& loop = *node.runs<ir::Loop>();
  const auto add_copy = [&](ir::ValueId to, const ir::Shape& shape, const ir::Expr& element) {
    builder.add_node({ir::Map(), shape, {{to, axes(shape), element}}, node.names});
  };
  std::vector<ir::ValueId> inputs;
  for (const ir::Operand& input : node.as<ir::Routine>()->inputs) {
    const bool is_state = std::ssize(inputs) < loop.states;
    inputs.push_back(is_state ? builder.workspace(input.type, input.shape) : dense_input(builder, input));
    if (is_state) add_copy(inputs.back(), input.shape, input.element);
  }
  std::vector<ir::ValueId> outputs;
  std::vector<DenseResult> stacked;
  for (int i = 0; i < std::ssize(loop.body->outputs); ++i) {
    const ir::Value& value = loop.body->values[loop.body->outputs[i].value];
    const auto store = std::ranges::find(node.stores, ir::result(i, value.type), &ir::Store::element);
    if (i >= loop.states && store != node.stores.end()) {
      outputs.push_back(stacked.emplace_back(builder, node, *store).value());
    } else {
      outputs.push_back(
          builder.workspace(value.type, i < loop.states ? value.shape : for_all_turns(loop, value.shape)));
    }
  }
  builder.add_loop(loop, inputs, outputs);

  for (const DenseResult& result : stacked) result.finish();
  for (const ir::Store& store : node.stores) {
    const int state = store.element.id();
    if (state >= loop.states) continue;
    const ir::Operand even = builder.graph().operand(inputs[state]);
    const ir::Expr is_odd = eq(loop.turns % 2, 1);
    add_copy(store.value, even.shape,
             guarded(is_odd, builder.graph().operand(outputs[state]).element, even.element));
  }
}

}  // namespace

void StepBuilder::add_loop(const ir::Loop& loop, std::vector<ir::ValueId> inputs,
                           std::vector<ir::ValueId> outputs) {
  Options options = request_.options;
  options.port_layouts.clear();
  options.by_value.clear();
  options.fed_by.clear();
  // They are scheduled with the steps around them.
  options.branches = false;
  const Program body = make_program(with_stacked_outputs(loop), {options, request_.target, request_.kernels,
                                                                 request_.allows_tf32, request_.failures});

  const ir::ValueId scratch = workspace(DataType::u8, {body.scratch_bytes});
  std::map<std::tuple<Memory, int64_t, int64_t>, ir::ValueId> parts;
  const auto value_for = [&](const BufferUse& use) {
    if (use.memory == Memory::input) return inputs[use.port];
    if (use.memory == Memory::output) return outputs[use.port];
    const auto [part, is_new] = parts.try_emplace({use.memory, use.offset, use.bytes});
    if (is_new && use.memory == Memory::scratch) {
      part->second = graph_.add_value(DataType::u8, {use.bytes});
      layouts_.join(part->second, scratch, 0, use.offset);
    } else if (is_new) {
      NNPASS_ASSERT(use.memory == Memory::persistent);
      const Bytes& content =
          std::prev(std::ranges::upper_bound(body.weights, use.offset, {}, &Weights::offset))->content;
      part->second = add_constant(DataType::u8, {content.size()}, content);
    }
    return part->second;
  };
  // Any size that planning has added after the turn asks for the most work.
  TurnSizes own = {loop.body->sizes.size() - 1};
  for (const ir::NamedSize& size : std::span(body.sizes).subspan(own.first))
    own.values.push_back(size.range.max);
  for (int64_t turn = 0; turn < loop.turns.bounds().max; ++turn) {
    own.values[0] = turn;
    for (const Step& planned : body.steps) {
      std::vector<Signature::Buffer>& buffers = touched_.emplace_back();
      for (const BufferUse& use : planned.buffers) {
        const ir::ValueId id = value_for(use);
        buffers.push_back({id, graph_.values[id].type, use.written, graph_.values[id].constant.has_value()});
      }
      Step& step = program_.steps.emplace_back(planned);
      step.buffers.clear();
      step.launch = in_turn(std::move(step.launch), own, lt(turn, loop.turns));
      step.group += groups_ + 1;
    }
    if (!body.steps.empty()) groups_ += body.steps.back().group + 1;
    std::swap_ranges(inputs.begin(), inputs.begin() + loop.states, outputs.begin());
  }
  ++groups_;
}

Answer offer_loop(Site& site) {
  const bool is_recurrence = site.node().runs<ir::Recurrence>() != nullptr;
  if (!is_recurrence && site.node().runs<ir::Loop>() == nullptr)
    return Decline{"takes only Loop and Recurrence"};
  const ir::Node node = is_recurrence ? as_loop(site.graph, site.node()) : site.node();
  const ir::Loop& loop = *node.runs<ir::Loop>();
  return Offer{
      .build = [node](Builder& builder) { add_loop_node(builder, node); },
      .work = {.steps = static_cast<int>(1 + loop.turns.bounds().max * std::ssize(loop.body->nodes))}};
}

}  // namespace nnpass::plan
