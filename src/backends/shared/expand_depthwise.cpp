// shared.expand_depthwise: a 1x1 convolution and the depthwise one after it, with the wide tensor between
// them in shared memory.
//
// A workgroup takes a few channels of one tile of the result. It expands the region that the tile reads on
// matrix tiles, and then each thread filters four channels of a pixel.
#include <algorithm>
#include <unordered_map>

#include "backends/shared/depthwise.h"
#include "backends/shared/kernels.h"
#include "backends/shared/products.h"
#include "backends/shared/shared_rows.h"
#include "backends/shared/step.h"
#include "backends/shared/successors.h"
#include "base/integers.h"
#include "ir/shape.h"
#include "optimize/levels.h"
#include "optimize/row_chain.h"

namespace nnpass::backends::shared {
namespace {

constexpr int kChannelsInThread = 4;

struct Expansion {
  ir::Node pointwise;
  ir::Node depthwise;
  std::array<int, 2> tile;  ///< Height and width.
  int columns = 16;
  int threads = 256;

  const ir::Conv& filter() const { return *depthwise.as<ir::Conv>(); }
  const ir::Operand& mixer() const { return pointwise.as<ir::Conv>()->weights; }
  int64_t channels() const { return filter().groups; }
  int taps(int side) const { return static_cast<int>(filter().weights.shape[2 + side].bounds().max); }
  int region(int side) const {
    return static_cast<int>((tile.at(side) - 1) * filter().strides[side] +
                            (taps(side) - 1) * filter().dilations[side] + 1);
  }

  ir::Shape grid() const {
    const ir::Shape& domain = depthwise.domain;
    return {domain[0], ceil_div(domain[2], tile[0]), ceil_div(domain[3], tile[1]),
            ceil_div(channels(), columns)};
  }
  int64_t groups() const { return element_count(grid()).bounds().max; }

  enum Array : uint8_t { kInput, kWeights, kExpanded };
  std::array<SharedRows, 3> arrays() const {
    const auto pixels = static_cast<int>(round_up(region(0) * region(1), 16));
    const auto depth = static_cast<int>(round_up(mixer().shape[1].bounds().max, 16));
    return {
        {{DataType::f16, pixels, depth}, {DataType::f16, columns, depth}, {DataType::f32, pixels, columns}}};
  }

  bool fits(const Target& target) const {
    int bytes = 0;
    for (const SharedRows& array : arrays()) bytes += array.bytes();
    return bytes <= target.max_shared_bytes && threads <= target.max_workgroup_size &&
           threads % target.subgroup_size == 0;
  }
};

class ExpansionStep {
 public:
  ExpansionStep(plan::Builder& builder, const Expansion& shape)
      : s_(shape),
        step_(builder),
        input_(step_.flatten(s_.pointwise.as<ir::Conv>()->input().element)),
        mixer_(packed_mixer(builder)),
        filter_(step_.read(pack_filter(builder, s_.filter()))),
        between_(step_.flatten(s_.pointwise.stores[0].element)),
        stores_(step_.flatten(s_.depthwise.stores)),
        w_(step_.begin("expand_depthwise", element_count(s_.grid()), s_.threads)),
        group_(unravel(w_.group(), s_.grid())),
        arrays_(s_.arrays()) {
    for (size_t i = 0; i < group_.size(); ++i) group_[i] = w_.let_below(group_[i], s_.grid()[i]);
    for (SharedRows& array : arrays_) array.memory = w_.shared(array.bytes());
    own_column_ = w_.let_below(w_.thread() % across(), across()) * kChannelsInThread;
    const ir::Expr channel = group_[3] * s_.columns + own_column_;
    has_channels_ = lt(channel, s_.channels());
    const int64_t all = s_.channels() / kChannelsInThread;
    channel_ = w_.let_below(min(channel / kChannelsInThread, all - 1), all) * kChannelsInThread;
  }

  void write() && {
    // Every load is under way before anything waits for one.
    const ir::Operand region = region_of_input();
    const RowsInTransit pixels(w_, region, arrays_[Expansion::kInput]);
    const RowsInTransit weights(w_, mixer_, arrays_[Expansion::kWeights]);
    pixels.fetch(0, 0, region.shape[1]);
    weights.fetch(group_[3], 0, s_.columns);
    fetch_for_channels();
    pixels.publish();
    weights.publish();
    w_.barrier();
    multiply_on_tiles(w_, step_.target(), arrays_[Expansion::kInput], arrays_[Expansion::kWeights], true,
                      expanded());
    for_own_pixels(s_.region(0) * s_.region(1), [&](const ir::Expr& pixel) { finish_expanding(pixel); });
    w_.barrier();
    for_own_pixels(s_.tile[0] * s_.tile[1], [&](const ir::Expr& pixel) { filter(pixel); });
    step_.finish(std::move(w_));
  }

 private:
  const SharedRows& expanded() const { return arrays_[Expansion::kExpanded]; }
  /// The threads that share a pixel.
  int across() const { return s_.columns / kChannelsInThread; }

  /// Flattened, and over (block, column, depth).
  ir::Operand packed_mixer(plan::Builder& builder) {
    const ir::Shape shape = {s_.grid()[3], s_.columns, s_.arrays()[Expansion::kWeights].width};
    const ir::Index at = axes(shape);
    const ir::Index from = {at[0] * s_.columns + at[1], at[2], 0, 0};
    const ir::Operand padded = {DataType::f16, shape,
                                guarded(inside(from, s_.mixer().shape), s_.mixer().at(from))};
    const ir::ValueId packed = builder.materialize(padded, plan::Arrangement::row_major(3));
    return {DataType::f16, shape, step_.flatten(builder.graph().operand(packed).element)};
  }

  /// Where a pixel of the region is in the picture, or in its padding.
  ir::Index in_picture(const ir::Expr& pixel, const ir::Expr& channel) const {
    ir::Index point = {group_[0], channel, pixel / s_.region(1), pixel % s_.region(1)};
    for (int side = 0; side < 2; ++side) {
      point[2 + side] = point[2 + side] + group_[1 + side] * (s_.tile.at(side) * s_.filter().strides[side]) -
                        s_.filter().pads_before[side];
    }
    return point;
  }

  ir::Expr is_no_padding(const ir::Index& point) const {
    return inside(point[2], s_.pointwise.domain[2]) & inside(point[3], s_.pointwise.domain[3]);
  }

  ir::Operand region_of_input() const {
    const ir::Shape shape = {1, s_.region(0) * s_.region(1), s_.mixer().shape[1]};
    const ir::Index point = in_picture(axes(shape)[1], axes(shape)[2]);
    return {DataType::f16, shape,
            guarded(is_no_padding(point), substitute(input_, ir::Variable::axis, point))};
  }

  /// The filter, and what the epilogues read for each channel.
  void fetch_for_channels() {
    for (int tap = 0; tap < s_.taps(0) * s_.taps(1); ++tap)
      taps_.push_back(w_.load({filter_}, DataType::f32, channel_ + tap * s_.channels(), kChannelsInThread));
    std::vector<ir::Expr> loads = loads_in(between_);
    for (const ir::Store& store : stores_)
      std::ranges::copy(loads_in(store.element), std::back_inserter(loads));
    std::vector<ir::Expr> wanted;
    for (const ir::Expr& load : loads) {
      if ((load.axes_used() & ~2U) != 0 || load.uses(ir::Variable::result) || load.uses(ir::Variable::local))
        continue;
      for (int i = 0; i < kChannelsInThread; ++i)
        wanted.push_back(substitute(load, ir::Variable::axis, {ir::Expr(), channel_ + i}));
    }
    const std::vector<ir::Expr> values = load_together(w_, wanted);
    for (size_t i = 0; i < wanted.size(); ++i) fetched_.emplace(wanted[i], w_.let(values[i]));
  }

  void for_own_pixels(int pixels, const std::function<void(const ir::Expr&)>& body) {
    const int at_once = s_.threads / across();
    w_.loop(
        ceil_div(pixels, at_once),
        [&](const ir::Expr& turn) {
          const ir::Expr pixel = turn * at_once + w_.thread() / across();
          w_.when(lt(pixel, pixels), [&] { body(w_.let_below(pixel, pixels)); });
        },
        true);
  }

  std::vector<ir::Expr> own_values(const ir::Expr& pixel) {
    return w_.load(expanded().memory, DataType::f32, expanded().offset(pixel, own_column_),
                   kChannelsInThread);
  }

  void finish_expanding(const ir::Expr& pixel) {
    std::vector<ir::Expr> values = own_values(pixel);
    for (int i = 0; i < kChannelsInThread; ++i) {
      const ir::Index point = in_picture(pixel, channel_ + i);
      const ir::Expr element = kernel::with_loaded(substitute(between_, ir::Variable::axis, point), fetched_);
      values[i] = guarded(is_no_padding(point), substitute(element, ir::Variable::result, {values[i]}));
    }
    w_.store(expanded().memory, DataType::f32, expanded().offset(pixel, own_column_),
             load_together(w_, values));
  }

  void filter(const ir::Expr& pixel) {
    const ir::Conv& conv = s_.filter();
    const ir::Expr row = pixel / s_.tile[1];
    const ir::Expr column = pixel % s_.tile[1];
    std::vector<ir::Expr> sums(kChannelsInThread, ir::number(DataType::f32, 0));
    for (int tap = 0; tap < std::ssize(taps_); ++tap) {
      const ir::Expr down = row * conv.strides[0] + tap / s_.taps(1) * conv.dilations[0];
      const std::vector<ir::Expr> values =
          own_values(down * s_.region(1) + column * conv.strides[1] + tap % s_.taps(1) * conv.dilations[1]);
      for (int i = 0; i < kChannelsInThread; ++i) sums[i] = sums[i] + values[i] * taps_[tap][i];
    }
    std::vector<ir::Store> all;
    for (int i = 0; i < kChannelsInThread; ++i) {
      const ir::Index point = {group_[0], channel_ + i, group_[1] * s_.tile[0] + row,
                               group_[2] * s_.tile[1] + column};
      append_stores_at(all, stores_, point, {sums[i]}, has_channels_ & inside(point, s_.depthwise.domain));
    }
    for (ir::Store& store : all) store.element = kernel::with_loaded(store.element, fetched_);
    store_together(w_, all);
  }

  const Expansion& s_;
  Step step_;
  ir::Expr input_;
  ir::Operand mixer_;
  int filter_;
  ir::Expr between_;
  std::vector<ir::Store> stores_;
  kernel::Writer w_;
  ir::Index group_;
  std::array<SharedRows, 3> arrays_;
  ir::Expr own_column_;
  /// The first of this thread's. Spare threads repeat the last ones.
  ir::Expr channel_;
  ir::Expr has_channels_;
  std::vector<std::vector<ir::Expr>> taps_;
  std::unordered_map<ir::Expr, ir::Expr> fetched_;
};

bool is_small_depthwise(const ir::Node& node) {
  constexpr int kMostTaps = 25;
  constexpr int kLongestStep = 4;
  const ir::Conv& conv = *node.as<ir::Conv>();
  const auto is_short = [](int64_t step) { return step <= kLongestStep; };
  return is_depthwise(node) && conv.groups % kChannelsInThread == 0 &&
         (conv.weights.shape[2] * conv.weights.shape[3]).bounds().within(1, kMostTaps) &&
         std::ranges::all_of(conv.strides, is_short) && std::ranges::all_of(conv.dilations, is_short);
}

/// Small tiles while they leave multiprocessors idle; then larger ones, which read the input less often.
void schedule_expansion(plan::Site& site, Expansion& shape) {
  shape.tile = {tile_side_for(shape.depthwise.domain[2]), tile_side_for(shape.depthwise.domain[3])};
  const Target& target = site.target;
  if (wants_short_kernels(target)) shape.threads = 128;
  const auto shorten_to_fit = [&] {
    while (shape.tile[0] > 2 && !shape.fits(target)) shape.tile[0] = (shape.tile[0] + 1) / 2;
  };
  const auto grow = [&](int& size) {
    if (shape.groups() < 2 * int64_t{target.processors}) return;
    size *= 2;
    if (!shape.fits(target)) size /= 2;
  };
  shorten_to_fit();
  if (shape.channels() % 32 == 0) grow(shape.columns);
  grow(shape.tile[1]);
  shape.threads = static_cast<int>(site.knob("threads", shape.threads, {128, 256, 512}));
  shape.columns = static_cast<int>(site.knob("columns", shape.columns, {16, 32}));
  shape.tile[1] = static_cast<int>(site.knob("tile_width", shape.tile[1], {4, 7, 8, 14, 16}));
  shorten_to_fit();
  shape.tile[0] = static_cast<int>(site.knob("tile_height", shape.tile[0], {2, 4, 7, 8, 14}));
}

}  // namespace

plan::Answer offer_expand_depthwise(plan::Site& site) {
  constexpr int kMostInputs = 512;
  const ir::Node& node = site.node();
  if (!only_mixes(node)) return plan::Decline{"not an ungrouped 1x1 convolution"};
  const auto* conv = node.as<ir::Conv>();
  if (!has_tiles_within_16(site.target)) return plan::Decline{"the device has no cooperative matrices"};
  if (conv->weights.type != DataType::f16 || !conv->weights.shape[1].bounds().within(1, kMostInputs) ||
      !site.graph.is_constant(conv->weights.element) || optimize::holds_levels(conv->weights.element)) {
    return plan::Decline{"needs constant float16 weights, and up to 512 input channels"};
  }
  const auto next = convolution_after(site);
  if (!next || !is_small_depthwise(site.graph.nodes[*next]))
    return plan::Decline{"not followed by a small depthwise convolution alone"};
  Expansion shape = {node, site.graph.nodes[*next]};
  ir::Node both = node;
  std::ranges::copy(shape.depthwise.stores, std::back_inserter(both.stores));
  if (!optimize::suits_any_device(both)) return plan::Decline{"needs float64, or too many buffers"};

  schedule_expansion(site, shape);
  if (!shape.fits(site.target))
    return plan::Decline{"needs more threads or shared memory than a workgroup has"};
  plan::Offer offer = {{*next}, wishes_of_product(site), [shape](plan::Builder& builder) {
                         ExpansionStep(builder, shape).write();
                       }};
  offer.wishes.merge(wishes_of_product(site, shape.depthwise));
  offer.wishes.erase(node.stores[0].value);
  return offer;
}

}  // namespace nnpass::backends::shared
