// Convolutions of stride 1 on large pictures: the host's side of conv_rows.cuh.
#include <algorithm>

#include "backends/cuda/kernels/chains.h"
#include "backends/cuda/kernels/convolution.h"
#include "backends/cuda/kernels/epilogue.h"
#include "backends/cuda/kernels/offers.h"
#include "backends/cuda/kernels/vector_access.h"
#include "base/integers.h"

namespace nnpass::backends::cuda {
namespace {

constexpr int kStripWidth = 64;
constexpr int kWidestProduct = 256;
constexpr int kTeamThreads = 128;

struct ConvRows {
  Convolution problem;
  std::optional<MaxPool> pool;
  bool uses_wgmma = false;
  int64_t column_tiles = 1;
  int64_t teams = 2;
  int64_t parts = 1;
  int64_t stages = 2;
  bool defers = true;
  bool trims = true;
  bool fences = true;

  int64_t columns() const { return round_up(ceil_div(problem.outputs_per_group(), column_tiles), 8); }
  int64_t window() const { return columns() * problem.taps(0); }
  int64_t part_chunks() const { return round_up(ceil_div(problem.input_chunks(), parts), 2); }
  int64_t slot_bytes() const { return part_chunks() * (kStripWidth + problem.taps(1) - 1) * kChunkBytes; }
  int64_t weight_bytes() const { return problem.taps(1) * parts * part_chunks() * window() * kChunkBytes; }
  int64_t shared_bytes() const { return 128 + weight_bytes() + teams * stages * slot_bytes(); }
  int64_t needed_registers() const {
    return window() / 2 + columns() / 2 * ((defers ? 1 : 0) + (pool ? 1 : 0)) + columns() / 4 + 40;
  }

  bool fits(const Target& target) const {
    return window() <= kWidestProduct && shared_bytes() <= target.max_shared_bytes &&
           needed_registers() <= std::min<int64_t>(255, 65536 / (teams * kTeamThreads));
  }

  /// The fewest parts that leave room for the ring, and add no padding.
  void shrink_slots(const Target& target) {
    const int64_t pairs = ceil_div(problem.input_chunks(), 2);
    for (parts = 1; parts < pairs && (pairs % parts != 0 || !fits(target)); ++parts) {
    }
  }

  /// Wide products first, then enough warps to keep the tensor cores busy, then a deep ring.
  void schedule(plan::Site& site) {
    const Target& target = site.target;
    const auto try_fit = [&] {
      shrink_slots(target);
      return fits(target);
    };
    defers = uses_wgmma && site.knob("defer", 1, {0, 1}) != 0;
    trims = site.knob("trim", 1, {0, 1}) != 0;
    fences = site.knob("fences", 1, {0, 1}) != 0;
    stages = 3;
    while (columns() > 8 && !try_fit()) ++column_tiles;
    column_tiles =
        site.knob("column_tiles", column_tiles, {column_tiles, column_tiles + 1, 2 * column_tiles + 1});

    for (teams = 6;
         teams > 2 && !(try_fit() && part_chunks() >= std::min<int64_t>(4, problem.input_chunks()));
         --teams) {
    }
    teams = site.knob("teams", teams, {1, 2, 3, 4, 5, 6});
    shrink_slots(target);
    for (stages = 6; stages > 2 && !fits(target); --stages) {
    }
    stages = site.knob("stages", stages, {2, 3, 4, 5, 6});
    shrink_slots(target);
  }

  ir::Expr row_count() const {
    return problem.domain[0] * problem.domain[2] * ceil_div(problem.domain[3], kStripWidth);
  }

  void write_epilogues(KernelWriter& writer) const {
    Epilogue epilogue = {.stores = problem.stores,
                         .index = place_in_picture(writer, problem.domain),
                         .channels_per_group = problem.outputs_per_group(),
                         .computed_channels = column_tiles * columns(),
                         .run = run_for(columns()),
                         .keeps_values = pool.has_value()};
    write_epilogue(writer, epilogue);
    if (!pool) return;
    epilogue.name = "Pooled";
    epilogue.stores = pool->stores;
    epilogue.index = place_in_picture(writer, pool->domain);
    epilogue.keeps_values = false;
    write_epilogue(writer, epilogue);
  }

  void build(plan::Builder& builder) {
    read_in_chunks(builder, problem);
    KernelWriter writer(builder, "conv_rows");
    writer.element(problem.type());
    writer.condition("UsesWgmma", uses_wgmma);
    write_geometry(writer, problem);
    writer.constant("PadLeft",
                    std::clamp<int64_t>(problem.conv.pads_before[1].bounds().max, 0, problem.taps(1) - 1));
    writer.constant("Columns", columns());
    writer.constant("ColumnTiles", column_tiles);
    writer.constant("Teams", teams);
    writer.constant("Parts", parts);
    writer.constant("PartChunks", part_chunks());
    writer.constant("Stages", stages);
    writer.condition("Pools", pool.has_value());
    writer.condition("Defers", defers);
    writer.condition("TrimsEnds", trims);
    writer.condition("Fences", fences);

    ir::Index index = position_in_padded_picture(writer, problem);
    index[1] = writer.coordinate("chunk", parts * part_chunks());
    write_locate(writer, problem, "int n, int y, int x, int chunk", index, ir::boolean(true));

    // The oldest output row of the window meets the lowest tap.
    const ir::Shape packed = {column_tiles,    problem.taps(1), parts * part_chunks(),
                              problem.taps(0), columns(),       problem.lanes()};
    writer.condition(
        "HasConstantWeights", write_weights(builder, writer, problem.type(), packed, [&](const ir::Index& i) {
          const ir::Expr channel = i[0] * columns() + channel_of_column(i[4], run_for(columns()));
          return problem.weight_or_zero(
              0, {channel, i[2] * problem.lanes() + i[5], problem.taps(0) - 1 - i[3], i[1]});
        }));
    write_epilogues(writer);

    const ir::Expr blocks =
        min(row_count(), std::max<int64_t>(builder.target().processors / column_tiles, 1));
    writer.finish({.grid = {blocks * column_tiles, 1, 1},
                   .workgroup = {static_cast<int>(teams) * kTeamThreads, 1, 1},
                   .dynamic_shared_bytes = static_cast<int>(shared_bytes())},
                  1);
  }
};

bool is_direct(const Convolution& problem) {
  const std::vector<int64_t> ones = {1, 1};
  const ir::Conv& conv = problem.conv;
  return conv.groups == 1 && conv.strides == ones && conv.dilations == ones && problem.taps(0) > 1 &&
         problem.taps(1) <= 9;
}

}  // namespace

plan::Answer offer_conv_rows(plan::Site& site, bool uses_wgmma) {
  const std::optional<Convolution> problem = as_convolution(site.node());
  if (!problem || !is_direct(*problem))
    return plan::Decline{"not an ungrouped 2-D convolution of stride 1 with several rows of taps"};
  if (const auto decline = check_tensor_cores(site, *problem, uses_wgmma)) return *decline;

  ConvRows kernel = {*problem, following_max_pool(site), uses_wgmma};
  kernel.schedule(site);
  if (!kernel.fits(site.target) || (kernel.column_tiles > 1 && kernel.columns() < 24)) {
    return plan::Decline{"the weights do not fit in shared memory"};
  }
  const int64_t width = problem->domain[3].bounds().max;
  const int64_t rows_per_block =
      kernel.row_count().bounds().max * kernel.column_tiles / site.target.processors;
  const bool is_small = rows_per_block < 8 || width * 4 < round_up(width, kStripWidth) * 3;
  if (is_small && site.knob("small_pictures", 0, {0, 1}) == 0)
    return plan::Decline{"the picture is too small"};

  plan::Offer offer = {.wishes = channel_block_wishes(site.graph, site.node()),
                       .build = [kernel](plan::Builder& builder) { ConvRows(kernel).build(builder); }};
  if (kernel.pool) offer.also_covers = {kernel.pool->node};
  return offer;
}

}  // namespace nnpass::backends::cuda
