// Any convolution or matrix product on tensor cores: the host's side of conv_gemm.cuh.
#include "backends/cuda/kernels/convolution.h"
#include "backends/cuda/kernels/epilogue.h"
#include "backends/cuda/kernels/gemm_schedule.h"
#include "backends/cuda/kernels/offers.h"
#include "base/integers.h"
#include "ir/shape.h"

namespace nnpass::backends::cuda {
namespace {

constexpr int64_t kLargestGridHeight = 65535;

struct ConvGemm {
  Convolution problem;
  GemmSchedule schedule;
  bool reads_through_l1 = false;
  bool fences = true;
  bool prefetches = true;

  int64_t all_steps() const { return schedule.steps() * schedule.cluster_size(); }

  /// One chunk of the depth.
  struct Depth {
    ir::Expr chunk;
    ir::Index tap;
    ir::Expr exists;
  };

  /// Where a step holds whole chunks of one tap, consecutive steps go through the taps, so that they read
  /// nearly the same pixels.
  Depth depth_at(const ir::Expr& step, const ir::Expr& chunk_of_step) const {
    const int64_t chunks = problem.input_chunks();
    const int64_t together = chunks % schedule.step_chunks == 0 ? schedule.step_chunks : chunks;
    const ir::Expr position = step * schedule.step_chunks + chunk_of_step;
    const ir::Expr exists = lt(position, schedule.problem.chunks);
    ir::Shape order = problem.conv.weights.shape;
    order.erase(order.begin());
    order[0] = chunks / together;
    order.emplace_back(together);
    const ir::Index digits = unravel(position, order);
    return {digits.front() * together + digits.back(), {digits.begin() + 1, digits.end() - 1}, exists};
  }

  void write_input(KernelWriter& writer) const {
    const ir::Shape pixels = problem.pixels();
    const ir::Expr pixel = writer.coordinate("pixel", element_count(pixels));
    const Depth depth =
        depth_at(writer.coordinate("step", all_steps()), writer.coordinate("chunk", schedule.step_chunks));
    ir::Index index = unravel(pixel, pixels);
    for (size_t i = 0; i < problem.spatial_rank(); ++i) {
      index[i + 1] = index[i + 1] * problem.conv.strides[i] + depth.tap[i] * problem.conv.dilations[i];
    }
    index.insert(index.begin() + 1,
                 writer.coordinate("group", problem.conv.groups) * problem.input_chunks() + depth.chunk);
    write_locate(writer, problem, "int group, int pixel, bool valid, int step, int chunk", index,
                 writer.flag("valid") & depth.exists);
  }

  /// Whether neighbouring pixels of the input, and not its channels, lie side by side.
  bool has_pixels_innermost(const plan::Builder& builder) const {
    const plan::Layout layout = builder.layout(problem.conv.sources[0].element.id());
    return std::ranges::any_of(layout.axes, [](const plan::Layout::Axis& axis) { return axis.block > 1; });
  }

  void write_constants(KernelWriter& writer, const plan::Builder& builder) const {
    writer.element(problem.type());
    writer.condition("UsesWgmma", schedule.problem.uses_wgmma);
    writer.constant("TileRows", schedule.tile_rows);
    writer.constant("TileColumns", schedule.tile_columns);
    writer.constant("ColumnTiles", schedule.column_tiles());
    writer.constant("StepChunks", schedule.step_chunks);
    writer.constant("Steps", schedule.steps());
    writer.constant("Stages", schedule.stages);
    writer.constant("TeamsDown", schedule.teams_down());
    writer.constant("TeamsAcross", schedule.teams_across());
    writer.constant("TeamsDeep", schedule.teams_deep());
    writer.constant("Split", schedule.cluster_size());
    writer.constant("SpareRegisters", schedule.spare_registers(builder.target()));
    writer.constant("LaneRows", has_pixels_innermost(builder) ? schedule.tile_rows : 8);
    writer.condition("ReadsThroughL1", reads_through_l1);
    writer.condition("Fences", fences);
    writer.condition("PrefetchesWeights", prefetches);
  }

  void build(plan::Builder& builder) {
    read_in_chunks(builder, problem);
    const int run = run_for(schedule.tile_columns / schedule.teams_across());
    const ir::Expr rows = element_count(problem.pixels());
    KernelWriter writer(builder, "conv_gemm");
    write_constants(writer, builder);
    writer.size("rows", rows);
    write_input(writer);

    const ir::Shape packed = {problem.conv.groups,  schedule.column_tiles(), all_steps(),
                              schedule.step_chunks, schedule.tile_columns,   problem.lanes()};
    writer.condition("HasConstantWeights",
                     write_weights(builder, writer, problem.type(), packed, [&](const ir::Index& i) {
                       const Depth depth = depth_at(i[2], i[3]);
                       ir::Index index = {i[1] * schedule.tile_columns + channel_of_column(i[4], run),
                                          depth.chunk * problem.lanes() + i[5]};
                       index.insert(index.end(), depth.tap.begin(), depth.tap.end());
                       return problem.weight_or_zero(i[0], index, depth.exists);
                     }));

    ir::Index index = unravel(writer.coordinate("p.x", rows), problem.pixels());
    index.insert(index.begin() + 1, 0);
    write_epilogue(writer, {.stores = problem.stores,
                            .index = index,
                            .groups = problem.conv.groups,
                            .channels_per_group = problem.outputs_per_group(),
                            .computed_channels = schedule.column_tiles() * schedule.tile_columns,
                            .run = run});

    const ir::Expr tiles = ceil_div(rows, schedule.tile_rows) * schedule.column_tiles();
    writer.finish({.grid = {tiles * schedule.cluster_size(), problem.conv.groups, 1},
                   .workgroup = {schedule.threads(), 1, 1},
                   .dynamic_shared_bytes = schedule.shared_bytes(),
                   .cluster = {schedule.cluster_size(), 1, 1}},
                  schedule.resident_blocks(builder.target()));
  }
};

}  // namespace

plan::Answer offer_conv_gemm(plan::Site& site, bool uses_wgmma) {
  const std::optional<Convolution> problem = as_convolution(site.node());
  if (!problem) return plan::Decline{"not a convolution or a matrix product with fixed channel counts"};
  if (const auto decline = check_tensor_cores(site, *problem, uses_wgmma)) return *decline;
  if (problem->conv.groups > kLargestGridHeight) return plan::Decline{"too many groups"};

  ConvGemm kernel = {*problem, choose_schedule(site, {.groups = problem->conv.groups,
                                                      .rows = problem->pixel_count(),
                                                      .columns = problem->outputs_per_group(),
                                                      .chunks = problem->input_chunks() * problem->all_taps(),
                                                      .uses_wgmma = uses_wgmma,
                                                      .has_clusters = uses_wgmma})};
  if (const auto obstacle = kernel.schedule.obstacle(site.target)) return plan::Decline{*obstacle};
  if (problem->all_taps() > 1) kernel.reads_through_l1 = site.knob("through_l1", 0, {0, 1}) != 0;
  kernel.fences = site.knob("fences", 1, {0, 1}) != 0;
  kernel.prefetches = site.knob("prefetch", 1, {0, 1}) != 0;
  return plan::Offer{.wishes = channel_block_wishes(site.graph, site.node()),
                     .build = [kernel](plan::Builder& builder) { ConvGemm(kernel).build(builder); }};
}

}  // namespace nnpass::backends::cuda
