// Row-streaming direct convolution, for stride 1 on large pictures: generates the configuration of
// conv_rows.cuh.
#include "kernels/cuda/conv_rows.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/vector_access.h"
#include "match/pixel_shuffle.h"
#include "plan/cost.h"
#include "target/profile.h"

namespace nnpass::kernels::cuda {
namespace {

constexpr int kWidestProduct = 256;
constexpr int kWarpgroupThreads = 128;

int64_t window_of(const ConvRows& rows) { return rows.columns() * rows.problem.taps(0); }

/// The shared memory of the resident weights, including the mbarriers before them.
int64_t weight_bytes(const ConvRows& rows) {
  return 128 + rows.problem.taps(1) * rows.k_tiles * rows.k_tile_chunks() * window_of(rows) * kChunkBytes;
}

/// The number of output rows, summed over all strips.
ir::Expr row_count(const ConvRows& rows) {
  const ir::Shape& domain = rows.problem.domain;
  return domain[0] * domain[2] * ceil_div(domain[3], rows.strip_width);
}

void write_epilogues(KernelWriter& writer, const ConvRows& rows) {
  Epilogue epilogue = {.stores = rows.problem.stores,
                       .index = place_in_picture(writer, rows.problem.domain),
                       .channels_per_group = rows.problem.outputs_per_group(),
                       .computed_channels = rows.column_tiles * rows.columns(),
                       .run = run_for(rows.columns()),
                       .keeps_values = rows.pool.has_value(),
                       .accumulator_type = rows.problem.accumulator_type()};
  write_epilogue(writer, epilogue);
  if (!rows.pool) return;
  epilogue.name = "Pooled";
  epilogue.stores = rows.pool->stores;
  epilogue.index = place_in_picture(writer, rows.pool->domain);
  epilogue.keeps_values = false;
  write_epilogue(writer, epilogue);
}

struct CopiedRows {
  ConvRows rows;
  int64_t stages = 3;

  int64_t pipeline_bytes() const { return rows.warpgroups * stages * rows.stage_bytes(); }
  bool fits(const Target& target) const { return rows.fits(target, pipeline_bytes(), 0); }

  /// Chooses the fewest K tiles for each row that need no padding and leave room for the pipeline.
  bool make_fit(const Target& target) {
    const int64_t pairs = ceil_div(rows.problem.input_chunks(), 2);
    rows.k_tiles = 1;
    while (rows.k_tiles < pairs && (pairs % rows.k_tiles != 0 || !fits(target))) ++rows.k_tiles;
    return fits(target);
  }

  /// Prefers a wide N, then a third warpgroup, then more stages. More warpgroups measured slower.
  void schedule(plan::Site& site) {
    const Target& target = site.target;
    // Padding each line to a multiple of 128 bytes measured up to 3% faster.
    rows.line_pixels = round_up(rows.line_pixels, 8);
    rows.defers = rows.uses_wgmma && site.knob("defer", 1, {0, 1}) != 0;
    int64_t& tiles = rows.column_tiles;
    // With a pixel shuffle, a quad of lanes fills whole sectors only if its columns come in sixteens.
    const ir::Index& stored = rows.problem.stores[0].index;
    constexpr uint32_t kChannelAndColumn = 1U << 1 | 1U << 3;
    const bool shuffles = !stored.empty() && stored.back().axes_used() == kChannelAndColumn;
    const auto splits_sectors = [&] {
      return shuffles && tiles > 1 && rows.problem.outputs_per_group() % 32 == 0 &&
             (rows.columns() % 16 != 0 || rows.columns() * tiles != rows.problem.outputs_per_group());
    };
    while (rows.columns() > (rows.problem.is_int8() ? 16 : 8) && (!make_fit(target) || splits_sectors()))
      ++tiles;
    tiles = site.knob("column_tiles", tiles, {tiles, tiles + 1, 2 * tiles + 1});

    rows.warpgroups = 3;
    const bool has_room =
        make_fit(target) && rows.k_tile_chunks() >= std::min<int64_t>(4, rows.problem.input_chunks());
    rows.warpgroups =
        site.knob("teams", has_room && (rows.uses_wgmma || rows.columns() < 64) ? 3 : 2, {1, 2, 3, 4, 5, 6});
    make_fit(target);
    // Short rows need more stages to keep enough bytes in flight: six made a layer of 32 channels a quarter
    // faster than four did. Eight are slower again.
    constexpr int64_t kBytesInFlight = 64 << 10;
    stages = std::clamp<int64_t>(ceil_div(kBytesInFlight, rows.warpgroups * rows.stage_bytes()) + 1, 4, 6);
    while (stages > 2 && !fits(target)) --stages;
    stages = site.knob("stages", stages, {2, 3, 4, 5, 6});
    make_fit(target);
  }

  void build(plan::Builder& builder) {
    Convolution& problem = rows.problem;
    correct_for_zero_point(builder, problem);
    read_in_chunks(builder, problem);
    KernelWriter writer(builder, "conv_rows");
    writer.constant("Stages", stages);
    writer.constant("PadLeft",
                    std::clamp<int64_t>(problem.conv.pads_before[1].bounds().max, 0, problem.taps(1) - 1));
    ir::Index index = position_in_padded_picture(writer, problem);
    index[1] = writer.coordinate("chunk", rows.k_tiles * rows.k_tile_chunks());
    write_locate(builder, writer, problem, "int n, int y, int x, int chunk", index, ir::boolean(true));
    rows.finish(builder, writer, pipeline_bytes());
  }
};

}  // namespace

bool ConvRows::takes(const Convolution& problem) {
  const std::vector<int64_t> ones = {1, 1};
  const ir::Conv& conv = problem.conv;
  return conv.groups == 1 && conv.strides == ones && conv.dilations == ones && problem.taps(0) > 1 &&
         problem.taps(1) <= 9;
}

int64_t ConvRows::columns() const {
  // The N of an int8 wgmma comes in steps of 16.
  return round_up(ceil_div(problem.outputs_per_group(), column_tiles), problem.is_int8() ? 16 : 8);
}

int64_t ConvRows::k_tile_chunks() const { return round_up(ceil_div(problem.input_chunks(), k_tiles), 2); }

int64_t ConvRows::stage_bytes() const { return k_tile_chunks() * line_pixels * kChunkBytes; }

bool ConvRows::fits(const Target& target, int64_t input_bytes, int64_t input_registers) const {
  const int64_t waiting_rows = (defers ? 1 : 0) + (pool ? 1 : 0);
  const int64_t registers = window_of(*this) / 2 + columns() / 2 * waiting_rows +
                            columns() / (problem.is_int8() ? 2 : 4) + 40 + input_registers;
  return window_of(*this) <= kWidestProduct && weight_bytes(*this) + input_bytes <= target.max_shared_bytes &&
         registers <= std::min<int64_t>(255, profile_of(target).registers / (warpgroups * kWarpgroupThreads));
}

plan::Work ConvRows::work(const Target& target) const {
  const double blocks =
      std::max(1.0, std::floor(1.0 * target.processors / static_cast<double>(column_tiles)));
  const double own_rows = std::ceil(plan::count_of({row_count(*this)}) / blocks);
  // Each warpgroup starts its stretch of a strip by reading the halo rows above it.
  const auto halo = static_cast<double>(problem.taps(0) - 1);
  const double rows = own_rows + halo * std::min(own_rows, static_cast<double>(warpgroups));
  const auto chunks = static_cast<double>(problem.taps(1) * k_tiles * k_tile_chunks());
  return {.matrix_operations = target.processors * rows * chunks * kOperationsInChunk * kRowPixels *
                               static_cast<double>(window_of(*this)),
          .counts = {{"rows", rows * static_cast<double>(k_tiles)},
                     {"instructions", rows * chunks},
                     {"accumulators", rows * static_cast<double>(window_of(*this))},
                     {"serial", (std::ceil(own_rows / static_cast<double>(warpgroups)) + halo) *
                                    static_cast<double>(k_tiles)},
                     {"weight_bytes", static_cast<double>(weight_bytes(*this))}}};
}

void ConvRows::finish(plan::Builder& builder, KernelWriter& writer, int64_t input_bytes) const {
  writer.element(problem.input_type());
  writer.condition("UsesWgmma", uses_wgmma);
  write_geometry(writer, problem);
  writer.constant("LinePixels", line_pixels);
  writer.constant("StripWidth", strip_width);
  writer.constant("Columns", columns());
  writer.constant("ColumnTiles", column_tiles);
  writer.constant("Warpgroups", warpgroups);
  writer.constant("KTiles", k_tiles);
  writer.constant("KTileChunks", k_tile_chunks());
  writer.condition("Pools", pool.has_value());
  writer.condition("Defers", defers);

  // The filter's rows are packed in reverse, because the oldest output row in the window meets the last of
  // them.
  const ir::Shape packed = {column_tiles,    problem.taps(1), k_tiles * k_tile_chunks(),
                            problem.taps(0), columns(),       problem.vector_width()};
  const auto element = [&](const ir::Index& i) {
    const ir::Expr channel = i[0] * columns() + channel_of_column(i[4], run_for(columns()));
    const ir::Index index = {channel, i[2] * problem.vector_width() + i[5], problem.taps(0) - 1 - i[3], i[1]};
    return rounded_for_tensor_cores(problem.type(), problem.weight_or_zero(0, index));
  };
  writer.condition("HasConstantWeights", write_weights(builder, writer, problem.type(), packed, element));
  write_epilogues(writer, *this);

  const ir::Expr blocks =
      min(row_count(*this), std::max<int64_t>(builder.target().processors / column_tiles, 1));
  writer.finish({.grid = {blocks * column_tiles, 1, 1},
                 .workgroup = {static_cast<int>(warpgroups) * kWarpgroupThreads, 1, 1},
                 .dynamic_shared_bytes = static_cast<int>(weight_bytes(*this) + input_bytes)},
                1);
}

plan::Answer offer_conv_rows(plan::Site& site, bool uses_wgmma) {
  std::optional<Convolution> problem =
      as_convolution_of_any_type(match::with_channels_in_stored_order(site.graph, site.node()));
  if (!problem || !ConvRows::takes(*problem))
    return plan::Decline{"not an ungrouped 2-D convolution of stride 1 with several rows of taps"};
  if (const auto decline = check_tensor_cores(site, *problem, uses_wgmma)) return *decline;
  problem->reads_partial_chunks = !problem->is_int8();

  const auto pool = problem->is_int8() ? std::nullopt : match::max_pool_after(site.graph, site.uses, site.id);
  CopiedRows kernel = {{*problem, pool, uses_wgmma}};
  const ConvRows& rows = kernel.rows;
  kernel.schedule(site);
  if (!kernel.fits(site.target) || (rows.column_tiles > 1 && rows.columns() < 24))
    return plan::Decline{"the weights do not fit in shared memory"};

  plan::Offer offer = {.layout_preferences = channel_block_preferences(site.graph, site.node()),
                       .build = [kernel](plan::Builder& builder) { CopiedRows(kernel).build(builder); }};
  offer.work = rows.work(site.target);
  add_conversions(site, *problem, offer);
  if (rows.pool) offer.also_covers = {rows.pool->node};
  return offer;
}

}  // namespace nnpass::kernels::cuda
