// Values are computed on demand, a run of channels at a time, starting from the last member's stores. So a
// wide value with one reader, such as the hidden layer of an MLP, is never in registers all at once.
#include "kernels/portable/pixel_chain/chain_step.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "base/error.h"
#include "base/integers.h"
#include "codegen/approximations.h"
#include "codegen/coalesce.h"
#include "interpreter/interpreter.h"
#include "ir/editor.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/pixel_chain/chain_work.h"
#include "kernels/portable/pixel_chain/pixel_loader.h"
#include "target/apis.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::PixelChain;
using Exprs = std::vector<Expr>;

constexpr int kChannelsInRun = 8;

/// Puts the float constants that are the same for all pixels in one buffer, in the order of their use.
class ConstantTable {
 public:
  /// What `tabulated` loads from, until the table is a value.
  static constexpr ir::ValueId kPlaceholder = -1;

  ConstantTable(plan::Builder& builder, const PixelChain& chain) : builder_(builder), chain_(chain) {}

  /// `extents` are those of the axes after the pixels'.
  Expr tabulated(const Expr& expr, const ir::Shape& extents) {
    return replace(expr, [&](const Expr& part) -> std::optional<Expr> {
      if (!part.has_load()) return part;
      const ir::Graph& graph = builder_.graph();
      // The interpreter reads constants as row-major.
      const auto is_row_major = [&](const Expr& load) {
        const ir::Shape& shape = graph.values[load.id()].shape;
        return builder_.layout(load.id()) == plan::MemoryFormat::row_major(shape.size()).of(shape);
      };
      if (part.type() != DataType::f32 || chain_.varies_with_pixel(part) || !graph.is_constant(part) ||
          !std::ranges::all_of(loads_in(part), is_row_major)) {
        return std::nullopt;
      }
      ir::Shape shape(chain_.pixels().size(), 1);
      for (const Expr& extent : extents)
        shape.push_back((part.axes_used() >> shape.size() & 1) != 0 ? extent : 1);
      const Expr offset = std::ssize(content_) + ravel(axes(shape), shape);
      const Bytes values = interpreter::fold(graph, ir::Operand{DataType::f32, shape, part});
      std::ranges::copy(values.as<const float>(), std::back_inserter(content_));
      // A product reads those of its columns up to the end of a tile.
      content_.resize(round_up(std::ssize(content_), SubgroupGemm::kChunk));
      return ir::load(kPlaceholder, DataType::f32, {offset});
    });
  }

  const std::vector<float>& content() const { return content_; }

  std::optional<ir::ValueId> as_value() const {
    if (content_.empty()) return std::nullopt;
    const Bytes bytes = Bytes::allocate(content_.size() * sizeof(float));
    std::ranges::copy(content_, bytes.as<float>().begin());
    return builder_.add_constant(DataType::f32, {content_.size()}, bytes);
  }

 private:
  plan::Builder& builder_;
  const PixelChain& chain_;
  std::vector<float> content_;
};

/// A member, as the kernel computes it.
struct Stage {
  ir::Node node;
  std::optional<SubgroupGemm::Sizes> gemm;
  Expr gemm_input;
  codegen::Memory weights;

  template <class Visitor>
  void for_each_formula(const Visitor& visitor) {
    if (gemm) visitor(gemm_input);
    for_each_expr(node, [&](Expr& expr, const ir::Shape&) { visitor(expr); });
  }
};

/// Where the tensors that the kernel reads and writes lie.
struct ChainBuffer {
  int number = 0;
  plan::Layout layout;
  ir::Shape shape;
};

class ChainWriter {
 public:
  ChainWriter(codegen::Writer& writer, const Target& target, const ChainStep& step, std::vector<Stage> stages,
              std::map<ir::ValueId, ChainBuffer> buffers, const std::vector<float>& table)
      : w_(writer),
        target_(target),
        step_(step),
        chain_(step.chain),
        stages_(std::move(stages)),
        buffers_(std::move(buffers)),
        table_(table),
        loader_(writer, blocks()),
        states_(stages_.size()) {
    const Expr count = element_count(chain_.pixels());
    const Expr number = w_.group() * step.threads + w_.thread();
    has_pixel_ = lt(number, count);
    // Spare threads repeat the last pixel, since all take part in the products.
    pixel_ = unravel(w_.let_below(min(number, count - 1), count), chain_.pixels());
    if (std::ranges::any_of(stages_, [](const Stage& stage) { return stage.gemm.has_value(); }))
      shared_ = w_.shared(SubgroupGemm::shared_bytes(step.threads));
  }

  void write() {
    prefetch();
    for (size_t member = stages_.size(); member-- > 0;) {
      const auto is_stored = [&](const ir::Store& store) { return step_.stored.contains(store.value); };
      if (std::ranges::none_of(stages_[member].node.stores, is_stored)) continue;
      for (int channel = 0; channel < channel_count(member); channel += kChannelsInRun)
        compute(member, channel);
    }
    store_pending();
  }

 private:
  struct State {
    std::unique_ptr<SubgroupGemm> gemm;
    /// For each store, the channel at which it writes each index.
    std::map<ir::ValueId, std::map<std::vector<int64_t>, int>> channel_at;
    /// By channel, and then by store.
    std::map<int, Exprs> values;
  };

  int channel_count(size_t member) const {
    return static_cast<int>(chain_.members()[member].channel_count());
  }

  std::vector<int> blocks() const {
    std::vector<int> blocks(w_.function().buffers.size(), 1);
    for (const auto& [value, buffer] : buffers_) {
      for (const plan::Layout::Axis& axis : buffer.layout.axes)
        blocks[buffer.number] = std::max(blocks[buffer.number], static_cast<int>(axis.block));
    }
    return blocks;
  }

  ir::Index point_at(size_t member, const Expr& channel, int64_t term = 0) const {
    const PixelChain::Member& own = chain_.members()[member];
    ir::Index point = pixel_;
    std::ranges::copy(unravel(channel, own.channels), std::back_inserter(point));
    std::ranges::copy(unravel(term, own.terms), std::back_inserter(point));
    return point;
  }

  Expr flattened(const Expr& load) const {
    const ChainBuffer& buffer = buffers_.at(load.id());
    return ir::load(buffer.number, load.type(), {buffer.layout.offset(index_of(load))}, condition_of(load));
  }

  /// A load of a constant costs as much as one of data, so constants are uniforms where the API has room. A
  /// filter's other taps, which are many, become literals. Biases stay loads, so that equal layers share
  /// code.
  Expr from_table(const Expr& load, bool is_tap) {
    const auto position = load.arg(1).as_int();
    if (!position) return flattened(load);
    if (!uniforms_.contains(*position) && std::ssize(uniforms_) < traits_of(target_.api).most_uniforms)
      uniforms_[*position] = w_.uniform(table_.at(*position));
    if (uniforms_.contains(*position)) return uniforms_[*position];
    return is_tap ? ir::number(DataType::f32, table_.at(*position)) : flattened(load);
  }

  /// The expression at a point, with the chain's own values computed and all other loads flattened.
  Expr placed(const Expr& expr, const ir::Index& point, bool is_tap = false) {
    return replace_loads(substitute(expr, ir::Variable::axis, point), [&](const Expr& load) {
      if (load.id() == ConstantTable::kPlaceholder) return from_table(load, is_tap);
      const auto writer = chain_.writer_of(load.id());
      return writer ? select(condition_of(load), value_of(*writer, load), 0) : flattened(load);
    });
  }

  /// Issues the first loads whose addresses are known, since none can be moved above a store or a barrier.
  void prefetch() {
    int registers = 0;
    for (size_t member = 0; member < stages_.size(); ++member) {
      const PixelChain::Member& own = chain_.members()[member];
      Exprs loads;
      stages_[member].for_each_formula([&](const Expr& expr) {
        std::ranges::copy_if(loads_in(expr), std::back_inserter(loads), [&](const Expr& load) {
          return chain_.varies_with_pixel(load) && !chain_.writer_of(load.id()) &&
                 std::ranges::none_of(load.args(), &Expr::has_load) && !load.uses(ir::Variable::result);
        });
      });
      const size_t first_term = own.node.domain.size();
      for (const Expr& load : loads) {
        const int64_t terms = load.axes_used() >> first_term != 0 ? own.term_count() : 1;
        const bool has_channel = (load.axes_used() & ((1U << first_term) - 1)) >> chain_.pixels().size() != 0;
        const int64_t count = terms * (has_channel ? own.channel_count() : 1);
        // Filters and other windows would take too many registers.
        if (terms > 1 && has_channel) return;
        for (int64_t first = 0; first < count; first += kChannelsInRun) {
          if (registers >= step_.prefetch_registers) return;
          Exprs run;
          for (int64_t i = first; i < std::min(first + kChannelsInRun, count); ++i) {
            const Expr there = placed(load, point_at(member, i / terms, i % terms));
            if (there.op() == ir::Op::load) run.push_back(there);
          }
          registers += loader_.fetch(run);
        }
      }
    }
  }

  Expr value_of(size_t member, const Expr& load) {
    const std::vector<ir::Store>& stores = stages_[member].node.stores;
    const auto store = std::ranges::find(stores, load.id(), &ir::Store::value);
    const auto key_of = [&](const ir::Index& index) {
      std::vector<int64_t> key;
      for (size_t i = 0; i < index.size(); ++i) {
        if (!chain_.varies_with_pixel(store->index[i])) key.push_back(index[i].as_int().value());
      }
      return key;
    };
    auto& channel_at = states_[member].channel_at[load.id()];
    for (int channel = static_cast<int>(channel_at.size()); channel < channel_count(member); ++channel)
      channel_at[key_of(substitute(store->index, ir::Variable::axis, point_at(member, channel)))] = channel;
    const auto found = channel_at.find(key_of(index_of(load)));
    // Outside the tensor, the load's condition is false.
    if (found == channel_at.end()) return ir::number(load.type(), 0);
    const int channel = found->second;
    compute(member, channel / kChannelsInRun * kChannelsInRun);
    return states_[member].values.at(channel)[store - stores.begin()];
  }

  /// Computes the run of channels that starts at `first`, unless that has been done.
  void compute(size_t member, int first) {
    if (states_[member].values.contains(first)) return;
    const int count = std::min(kChannelsInRun, channel_count(member) - first);
    const std::vector<Exprs> results = results_of(member, first, count);
    const std::vector<ir::Store>& stores = stages_[member].node.stores;
    Exprs elements;
    for (int i = 0; i < count; ++i) {
      for (const ir::Store& store : stores) {
        // Where nothing is stored, the point may lie outside what the element reads.
        const Expr element = store.when.is(1) ? store.element : guarded(store.when, store.element);
        for (const Expr& expr : {element, store.when})
          elements.push_back(
              placed(substitute(expr, ir::Variable::result, results[i]), point_at(member, first + i)));
      }
    }
    elements = loader_.resolve(std::move(elements));
    auto next = elements.begin();
    for (int i = 0; i < count; ++i) {
      for (const ir::Store& store : stores) {
        const Expr value = w_.let(*next++);
        const Expr when = *next++;
        states_[member].values[first + i].push_back(value);
        if (step_.stored.contains(store.value))
          add_store(store.value, substitute(store.index, ir::Variable::axis, point_at(member, first + i)),
                    value, when);
      }
    }
    constexpr size_t kMostPending = 32;
    if (pending_.size() >= kMostPending) store_pending();
  }

  /// What the member's core gives for each of these channels.
  std::vector<Exprs> results_of(size_t member, int first, int count) {
    std::vector<Exprs> results(count);
    if (stages_[member].gemm) {
      for (int i = 0; i < count; ++i) results[i] = {gemm_of(member).sum(first + i)};
      return results;
    }
    const auto* reduce = stages_[member].node.as<ir::Reduce>();
    if (reduce == nullptr) return results;
    constexpr int kElementsAtOnce = 72;
    const int64_t terms = chain_.members()[member].term_count();
    const int64_t together = kElementsAtOnce / count;
    for (int64_t start = 0; start < terms; start += together) {
      Exprs elements;
      for (int64_t term = start; term < std::min(start + together, terms); ++term) {
        for (int i = 0; i < count; ++i) {
          for (const Expr& element : reduce->elements)
            elements.push_back(placed(element, point_at(member, first + i, term), true));
        }
      }
      elements = loader_.resolve(std::move(elements));
      const auto width = std::ssize(reduce->elements);
      for (ptrdiff_t i = 0; i < std::ssize(elements) / width; ++i) {
        Exprs& so_far = results[i % count];
        if (so_far.empty()) so_far = reduce->identities;
        so_far.insert(so_far.end(), elements.begin() + i * width, elements.begin() + (i + 1) * width);
        so_far = substitute(reduce->combine, ir::Variable::local, so_far);
        for (Expr& value : so_far) value = w_.let(value);
      }
    }
    return results;
  }

  SubgroupGemm& gemm_of(size_t member) {
    std::unique_ptr<SubgroupGemm>& gemm = states_[member].gemm;
    if (gemm != nullptr) return *gemm;
    SubgroupGemm::Source source;
    if (step_.linked.contains(member)) {
      source.previous = &gemm_of(member - 1);
      source.activate = [this, member](const Exprs& sums, const Exprs& columns) {
        Exprs inputs;
        for (size_t i = 0; i < sums.size(); ++i) {
          ir::Index point = pixel_;
          point.push_back(columns[i]);
          const Expr& element = stages_[member - 1].node.stores[0].element;
          inputs.push_back(placed(substitute(element, ir::Variable::result, {sums[i]}), point));
        }
        return loader_.resolve(std::move(inputs));
      };
    } else {
      source.inputs = [this, member](int first, int count) {
        Exprs inputs;
        for (int k = first; k < first + count; ++k)
          inputs.push_back(placed(stages_[member].gemm_input, point_at(member, 0, k)));
        return loader_.resolve(std::move(inputs));
      };
    }
    gemm = std::make_unique<SubgroupGemm>(w_, target_, shared_, stages_[member].weights,
                                          *stages_[member].gemm, std::move(source));
    return *gemm;
  }

  void add_store(ir::ValueId value, ir::Index index, const Expr& element, const Expr& when) {
    const ChainBuffer& buffer = buffers_.at(value);
    pending_.push_back({buffer.number, {buffer.layout.offset(index)}, element, has_pixel_ & when});
    // Fill the end of a last block, so that it is written as one vector.
    for (size_t i = 0; i < index.size(); ++i) {
      const auto extent = buffer.shape[i].as_int();
      if (!extent || !index[i].is(*extent - 1)) continue;
      for (int64_t position = *extent; position % buffer.layout.axes[i].block != 0; ++position) {
        index[i] = position;
        pending_.push_back(
            {buffer.number, {buffer.layout.offset(index)}, ir::number(element.type(), 0), has_pixel_ & when});
      }
    }
  }

  void store_pending() { store_together(w_, std::exchange(pending_, {})); }

  codegen::Writer& w_;
  const Target& target_;
  const ChainStep& step_;
  const PixelChain& chain_;
  std::vector<Stage> stages_;
  std::map<ir::ValueId, ChainBuffer> buffers_;
  const std::vector<float>& table_;
  std::map<int64_t, Expr> uniforms_;
  PixelLoader loader_;
  std::vector<State> states_;
  ir::Index pixel_;
  Expr has_pixel_;
  codegen::Memory shared_;
  std::vector<ir::Store> pending_;
};

/// The (K, N) matrix of a member's product.
ir::Operand matrix_of(const PixelChain& chain, const PixelChain::Member& member) {
  const ir::Shape shape = {member.term_count(), member.channel_count()};
  ir::Index point(chain.pixels().size());
  std::ranges::copy(unravel(ir::axis(1, shape[1]), member.channels), std::back_inserter(point));
  std::ranges::copy(unravel(ir::axis(0, shape[0]), member.terms), std::back_inserter(point));
  return {DataType::f16, shape, substitute(member.layer->weight, ir::Variable::axis, point)};
}

/// Approximates the values whose type is a 16-bit float.
void approximate(const ir::Graph& graph, const PixelChain& chain, Stage& stage) {
  const auto is_inexact = [&](const Expr& load) {
    const auto writer = chain.writer_of(load.id());
    return writer && chain.members()[*writer].node.stores[0].element.op() == ir::Op::sqrt;
  };
  for (ir::Store& store : stage.node.stores) {
    const DataType type = graph.values[store.value].type;
    if (compute_type(type) == type) continue;
    const Expr quick = codegen::approximated(store.element, is_inexact);
    // A store or a product rounds the error away. Other members would see it in the registers.
    const bool is_seen = quick != store.element &&
                         std::ranges::any_of(chain.readers_of(store.value),
                                             [&](size_t reader) { return !chain.members()[reader].layer; });
    store.element = is_seen ? cast(type, quick) : quick;
  }
}

/// Reads each constant picture, such as a texture of latents, from a copy with its channels last.
Expr with_channels_last(plan::Builder& builder, const PixelChain& chain, const Expr& expr) {
  return replace_loads(expr, [&](const Expr& load) {
    if (load.id() == ConstantTable::kPlaceholder || !builder.graph().values[load.id()].constant) return load;
    const auto dimension = channel_dimension(chain, index_of(load));
    if (!dimension || !chain.varies_with_pixel(load)) return load;
    plan::MemoryFormat format = plan::MemoryFormat::row_major(load.args().size() - 1);
    const auto channels = format.order.begin() + static_cast<ptrdiff_t>(*dimension);
    std::rotate(channels, channels + 1, format.order.end());
    const ir::ValueId copy = builder.materialize(builder.graph().operand(load.id()), format);
    return ir::load(copy, load.type(), index_of(load), condition_of(load));
  });
}

}  // namespace

std::optional<size_t> channel_dimension(const PixelChain& chain, const ir::Index& index) {
  for (size_t i = index.size(); i-- > 0;) {
    if (index[i].axes_used() != 0 && !chain.varies_with_pixel(index[i]) && !index[i].has_load()) return i;
  }
  return std::nullopt;
}

void add_chain_step(plan::Builder& builder, const ChainStep& step) {
  const PixelChain& chain = step.chain;
  const Target& target = builder.target();
  StepBuilder signature(builder);
  ConstantTable table(builder, chain);
  std::vector<Stage> stages;
  for (const PixelChain::Member& member : chain.members()) {
    Stage& stage = stages.emplace_back(Stage{member.node, as_subgroup_gemm(target, member)});
    if (stage.gemm) {
      stage.node.core = ir::Map();
      stage.gemm_input = member.layer->input;
      const ir::Operand packed = SubgroupGemm::packed(target, matrix_of(chain, member));
      stage.weights = {signature.read(builder.materialize(packed, plan::MemoryFormat::row_major(3)))};
    }
    approximate(builder.graph(), chain, stage);
    ir::Shape extents = member.channels;
    extents.insert(extents.end(), member.terms.begin(), member.terms.end());
    stage.for_each_formula([&](Expr& expr) { expr = table.tabulated(expr, extents); });
  }

  std::map<ir::ValueId, ChainBuffer> buffers;
  const auto buffer_of = [&](ir::ValueId value, int number) {
    return ChainBuffer{number, builder.layout(value), builder.graph().values[value].shape};
  };
  if (const auto value = table.as_value()) {
    buffers[ConstantTable::kPlaceholder] = {signature.read(*value), {{{4, 4}}}};
  }
  for (Stage& stage : stages) {
    stage.for_each_formula([&](Expr& expr) {
      expr = with_channels_last(builder, chain, expr);
      for (const Expr& load : loads_in(expr)) {
        if (!buffers.contains(load.id()) && !chain.writer_of(load.id()))
          buffers[load.id()] = buffer_of(load.id(), signature.read(load.id()));
      }
    });
  }
  for (const ir::ValueId value : step.stored) buffers[value] = buffer_of(value, signature.write(value));
  if (buffers.size() +
          std::ranges::count_if(stages, [](const Stage& stage) { return stage.gemm.has_value(); }) >
      ir::kMostBuffers) {
    fail(Fault::unsupported, "it needs too many buffers");
  }

  codegen::Writer w =
      signature.begin("pixel_chain", ceil_div(element_count(chain.pixels()), step.threads), step.threads);
  ChainWriter(w, target, step, std::move(stages), std::move(buffers), table.content()).write();
  signature.finish(std::move(w));
}

}  // namespace nnpass::portable
