// Implicit GEMM on tensor cores, for any convolution or matrix product: generates the configuration of
// conv_gemm.cuh.
#include <algorithm>
#include <cfloat>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/four_bit.h"
#include "kernels/cuda/gemm_estimate.h"
#include "kernels/cuda/gemm_forms.h"
#include "kernels/cuda/offers.h"
#include "kernels/portable/parts/float32_parts.h"
#include "kernels/portable/parts/sources.h"
#include "match/pixel_shuffle.h"
#include "plan/cost.h"

namespace nnpass::kernels::cuda {
namespace {

constexpr int64_t kLargestGridHeight = 65535;

struct ConvGemm {
  Convolution problem;
  GemmSchedule schedule;
  bool reads_through_l1 = false;
  bool prefetches = false;
  /// With float32 in parts.
  bool splits_ahead = false;
  double least_sure_sum = 0;
  /// They are dequantised as they are staged.
  std::optional<match::FourBitWeights> int4_weights;

  const GemmProblem& form() const { return schedule.problem; }
  ir::Shape pixels() const { return pixels_with_padding(problem, form()); }
  int64_t all_k_tiles() const { return schedule.k_tiles() * schedule.cluster_size(); }

  /// A position along K: one 16-byte chunk of input channels at one filter tap.
  struct KChunk {
    ir::Expr chunk;
    ir::Index tap;  ///< 0 along the axis whose taps share an input tile.
    ir::Expr exists;
  };

  /// The tap varies fastest from one K tile to the next, so that consecutive tiles read nearly the same
  /// pixels.
  KChunk k_chunk_at(const ir::Expr& k_tile, const ir::Expr& chunk_in_tile) const {
    ir::Shape taps(problem.conv.weights.shape.begin() + 2, problem.conv.weights.shape.end());
    if (form().shared_taps > 1) taps.back() = 1;
    const ir::Expr chunk = k_tile / form().other_taps * schedule.k_tile_chunks + chunk_in_tile;
    return {chunk, unravel(k_tile % form().other_taps, taps), lt(chunk, form().chunks)};
  }

  void write_input(plan::Builder& builder, KernelWriter& writer) const {
    ir::Shape gathered = pixels();
    gathered.back() = gathered.back() * form().phases;
    const KChunk k = k_chunk_at(writer.coordinate("k_tile", all_k_tiles()),
                                writer.coordinate("chunk", schedule.k_tile_chunks));
    ir::Index index = unravel(writer.coordinate("pixel", element_count(gathered)), gathered);
    for (size_t i = 0; i < problem.spatial_rank() - (form().shared_taps > 1 ? 1 : 0); ++i) {
      index[i + 1] = index[i + 1] * problem.conv.strides[i] + k.tap[i] * problem.conv.dilations[i];
    }
    index.insert(index.begin() + 1,
                 writer.coordinate("group", problem.conv.groups) * problem.input_chunks() + k.chunk);
    write_locate(builder, writer, problem, "int group, int pixel, bool valid, int k_tile, int chunk", index,
                 writer.flag("valid") & k.exists);
  }

  void write_int4_weights(KernelWriter& writer, int run) const {
    writer.condition("HasConstantWeights", true);
    write_four_bit(writer, problem.type(), {&*int4_weights, 1});
    const ir::Expr column = writer.coordinate("column", schedule.tile_columns);
    codegen::CudaExpressions code = writer.body();
    code.line(fmt::format("return {};", code.text(channel_of_column(column, run))));
    writer.function("int", "channel_of_column", "int column", code);
  }

  void write_packed_weights(plan::Builder& builder, KernelWriter& writer, int run) const {
    ir::Shape packed = {problem.conv.groups, schedule.column_tiles(), all_k_tiles(), form().shared_taps};
    const auto weight = [&](const ir::Index& i, const ir::Expr& chunk, const ir::Expr& column,
                            const ir::Expr& element) {
      const KChunk k = k_chunk_at(i[2], chunk);
      ir::Index index = {i[1] * schedule.tile_columns + channel_of_column(column, run),
                         k.chunk * problem.vector_width() + element};
      index.insert(index.end(), k.tap.begin(), k.tap.end());
      index.back() = index.back() + i[3];
      return problem.weight_or_zero(i[0], index, k.exists);
    };
    if (!problem.is_in_parts) {
      packed.insert(packed.end(), {schedule.k_tile_chunks, schedule.tile_columns, problem.vector_width()});
      const auto element = [&](const ir::Index& i) {
        return rounded_for_tensor_cores(problem.type(), weight(i, i[4], i[5], i[6]));
      };
      return writer.condition("HasConstantWeights",
                              write_weights(builder, writer, problem.type(), packed, element));
    }
    // As split_cores.cuh lays them out: step, part, chunk, column, word and half.
    packed.insert(packed.end(), {schedule.k_tile_chunks / 4, 2, schedule.tile_columns, 4, 2});
    const ir::Index i = axes(packed);
    const ir::Operand whole = {DataType::f32, packed, weight(i, i[4] * 4 + i[5] * 2 + i[8], i[6], i[7])};
    writer.input("weights", portable::store_in_parts(builder, whole, 5));
    writer.condition("HasConstantWeights", true);
  }

  /// Whether the input is stored in channel blocks, so that a chunk's neighbour in memory is the next pixel.
  bool has_pixels_innermost(const plan::Builder& builder) const {
    const plan::Layout layout = builder.layout(loads_in(problem.conv.sources[0].element).back().id());
    return std::ranges::any_of(layout.axes, [](const plan::Layout::Axis& axis) { return axis.block > 1; });
  }

  bool loads_in_bulk(const plan::Builder& builder) const {
    return schedule.may_load_in_bulk() && has_pixels_end_to_end(builder, problem);
  }

  void write_constants(KernelWriter& writer, const plan::Builder& builder) const {
    writer.element(problem.input_type());
    writer.condition("UsesWgmma", form().uses_wgmma);
    writer.condition("InParts", problem.is_in_parts);
    if (problem.is_in_parts) {
      writer.constant("StepsInSum", schedule.steps_in_sum());
      writer.condition("SplitsAhead", splits_ahead);
      writer.member(fmt::format("  static constexpr float LeastSureSum = {:a}f;\n",
                                std::min<double>(least_sure_sum, FLT_MAX)));
    }
    writer.constant("TileRows", schedule.tile_rows);
    writer.constant("TileColumns", schedule.tile_columns);
    writer.constant("ColumnTiles", schedule.column_tiles());
    writer.constant("KTileChunks", schedule.k_tile_chunks);
    writer.constant("KTiles", schedule.k_tiles());
    writer.constant("Stages", schedule.stages);
    writer.constant("WarpTilesM", schedule.warp_tiles_m());
    writer.constant("WarpTilesN", schedule.warp_tiles_n());
    writer.constant("KSlices", schedule.k_slices());
    writer.constant("SplitK", schedule.cluster_size());
    writer.constant("SharedTaps", form().shared_taps);
    writer.constant("TapDistance", form().tap_distance);
    writer.condition("PrefetchesNext", prefetches);
    if (prefetches) writer.take_next_weights();
    writer.constant("Phases", form().phases);
    writer.constant("PhaseRows", schedule.phase_rows());
    writer.constant("ChannelBytes", schedule.channel_bytes());
    writer.condition("HasInt4Weights", int4_weights.has_value());
    const int split_ahead = splits_ahead ? kRegistersOfParts * schedule.steps_in_sum() : 0;
    writer.constant("SpareRegisters",
                    int4_weights ? 0 : std::max(schedule.spare_registers(builder.target()) - split_ahead, 0));
    writer.condition("HasPixelsInnermost", has_pixels_innermost(builder));
    writer.condition("LoadsInBulk", loads_in_bulk(builder));
    writer.condition("ReadsThroughL1",
                     reads_through_l1 || (form().is_pointwise && !has_pixels_innermost(builder)));
  }

  /// Whether to convert a row-major matrix to channel blocks first, so that bulk copies can load it.
  /// Gathering it again for each column tile takes twice as long as the GEMM itself.
  bool is_worth_rearranging(const plan::Builder& builder) const {
    return problem.spatial_rank() == 0 && schedule.may_load_in_bulk() && !loads_in_bulk(builder) &&
           !(has_pixels_innermost(builder) && problem.conv.sources[0].element.op() != ir::Op::load) &&
           form().rows >= 1024 && schedule.column_tiles() >= 4;
  }

  void build(plan::Builder& builder) {
    correct_for_zero_point(builder, problem);
    read_in_chunks(builder, problem);
    if (ir::Operand& input = problem.conv.sources[0]; is_worth_rearranging(builder))
      input = builder.graph().operand(
          builder.materialize(input, plan::MemoryFormat::channel_blocks(2, problem.vector_width())));
    const int run = schedule.run();
    const ir::Expr rows = element_count(pixels());
    KernelWriter writer(builder, "conv_gemm");
    write_constants(writer, builder);
    writer.size("rows", rows);
    write_input(builder, writer);
    int4_weights ? write_int4_weights(writer, run) : write_packed_weights(builder, writer, run);

    const ir::Expr is_output =
        lt(writer.coordinate("row", rows) % pixels().back(), problem.positions().back());
    codegen::CudaExpressions code = writer.body();
    code.line(fmt::format("return {};", form().shared_taps == 1 ? "true" : code.text(is_output)));
    writer.function("bool", "is_output", "int row", code);

    ir::Index index = unravel(writer.coordinate("p.x", rows), pixels());
    index.insert(index.begin() + 1, 0);
    write_epilogue(writer, {.stores = problem.stores,
                            .index = index,
                            .groups = problem.conv.groups,
                            .channels_per_group = problem.outputs_per_group(),
                            .computed_channels = schedule.column_tiles() * schedule.tile_columns,
                            .run = run,
                            .accumulator_type = problem.accumulator_type()});

    const ir::Expr tiles = ceil_div(rows, schedule.tile_rows) * schedule.column_tiles();
    writer.finish({.grid = {tiles * schedule.cluster_size(), problem.conv.groups, 1},
                   .workgroup = {schedule.threads(), 1, 1},
                   .dynamic_shared_bytes = schedule.shared_bytes(),
                   .cluster = {schedule.cluster_size(), 1, 1}},
                  schedule.resident_blocks(builder.target()));
  }
};

plan::Work work_of(const GemmSchedule& s, const Target& target) {
  const double blocks = plan::groups_per_processor(static_cast<double>(s.blocks()), target);
  const double k_tiles = blocks * static_cast<double>(s.k_tiles());
  const double chunks = k_tiles * s.steps() * s.problem.step_products() * 2;
  // Small matrices have a set of tile costs of their own.
  const bool is_small = s.problem.uses_wgmma && s.problem.is_small_matrix;
  const char* const schedule = s.problem.is_in_parts ? "parts_schedule"
                               : is_small            ? "small_schedule"
                                                     : "schedule";
  return {.matrix_operations = target.processors * chunks * kOperationsInChunk * s.tile_rows * s.tile_columns,
          .counts = {{schedule, estimate_time(s, target, gemm_costs(s.problem, target))},
                     {"blocks", blocks},
                     {"k_tiles", k_tiles},
                     {"serial", static_cast<double>(s.k_tiles())},
                     {"split_k", s.split > 1 ? 1 : 0},
                     {"shared_bytes", s.shared_bytes()},
                     {s.may_load_in_bulk() ? "bulk_bytes" : "copied_bytes", k_tiles * s.stage_bytes()}}};
}

}  // namespace

plan::Answer offer_conv_gemm(plan::Site& site, bool uses_wgmma) {
  const ir::Node node = match::with_channels_in_stored_order(site.graph, site.node());
  std::optional<Convolution> problem = as_convolution_of_any_type(node);
  if (!problem) return plan::Decline{"not a convolution or a matrix product with fixed channel counts"};
  problem->is_in_parts = !problem->is_int8() && !site.allows_tf32 && portable::may_split_float32(site);
  if (const auto decline = check_tensor_cores(site, *problem, uses_wgmma)) return *decline;
  problem->reads_partial_chunks = !problem->is_int8();
  if (problem->conv.groups > kLargestGridHeight) return plan::Decline{"too many groups"};

  std::vector<GemmProblem> forms = gemm_forms(*problem, uses_wgmma);
  // Each tile of rows dequantises the weights again. With more, a step that does it once takes less.
  constexpr int64_t kMostRowsForInt4 = 256;
  auto int4_weights = match::as_four_bit(site.graph, node);
  if (int4_weights && (int4_weights->block < kWeightsInChunk || byte_size(problem->type()) != 2 ||
                       forms[0].rows > kMostRowsForInt4))
    int4_weights.reset();
  for (GemmProblem& form : forms) form.has_int4_weights = int4_weights.has_value();
  ConvGemm kernel = {*problem, choose_schedule(site, forms)};
  if (const auto obstacle = kernel.schedule.obstacle(site.target)) return plan::Decline{*obstacle};
  if (kernel.schedule.k_tile_chunks % 4 == 0) kernel.int4_weights = int4_weights;
  kernel.prefetches = uses_wgmma && problem->spatial_rank() == 0 && problem->conv.groups == 1 &&
                      (kernel.int4_weights || site.graph.is_constant(problem->conv.weights.element));
  if (!forms[0].is_pointwise) kernel.reads_through_l1 = site.knob("through_l1", 1, {0, 1}) != 0;
  if (problem->is_in_parts && uses_wgmma) {
    const bool has_room =
        kernel.schedule.spare_registers(site.target) >= kRegistersOfParts * kernel.schedule.steps_in_sum();
    kernel.splits_ahead = site.knob("split_ahead", has_room ? 1 : 0, {0, 1}) != 0 && has_room;
  }
  const auto build = [kernel, node = site.node()](plan::Builder& builder) {
    const auto build_with = [&](double least_sure_sum) {
      ConvGemm copy = kernel;
      copy.least_sure_sum = least_sure_sum;
      copy.build(builder);
    };
    kernel.problem.is_in_parts ? portable::build_split(builder, node, build_with) : build_with(0);
  };
  plan::Offer offer = {.layout_preferences = channel_block_preferences(site.graph, site.node()),
                       .build = build,
                       .work = work_of(kernel.schedule, site.target)};
  if (kernel.int4_weights) {
    portable::add_conversions(site, problem->conv, problem->vector_width(), offer, true);
  } else {
    add_conversions(site, *problem, offer);
  }
  return offer;
}

}  // namespace nnpass::kernels::cuda
