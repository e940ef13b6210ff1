// The host's side of few_rows.cuh.
#include <algorithm>

#include "backends/cuda/kernels/convolution.h"
#include "backends/cuda/kernels/epilogue.h"
#include "backends/cuda/kernels/offers.h"
#include "base/half.h"
#include "base/integers.h"
#include "optimize/four_bit.h"
#include "optimize/levels.h"

namespace nnpass::backends::cuda {
namespace {

constexpr int kMostFewRows = 16;
constexpr int kBlockColumns = 16;
/// The depth of a lane's 16 bytes of levels.
constexpr int kLevelsInLane = 32;

struct FewRows {
  Convolution problem;
  std::optional<optimize::FourBitWeights> levels;
  int warps = 4;
  int ahead = 4;
  bool stages_input = false;

  int lane_depth() const { return levels ? kLevelsInLane : problem.lanes(); }
  int64_t items() const { return ceil_div(problem.inputs_per_group(), 4 * lane_depth()); }
  int64_t tiles() const { return ceil_div(problem.outputs_per_group(), kBlockColumns); }
  int row_tiles() const { return static_cast<int>(ceil_div(problem.pixel_count(), 8)); }

  int64_t staged_bytes() const {
    return problem.pixel_count() * (items() * lane_depth() / problem.lanes() | 1) * 64;
  }

  void write_levels(plan::Builder& builder, KernelWriter& writer) const {
    write_weights(builder, writer, DataType::u32, {tiles(), items(), 2, 8, 4, 4}, [&](const ir::Index& i) {
      return levels->word(i[0] * kBlockColumns + i[2] * 8 + i[3],
                          (i[1] * 4 + i[4]) * kLevelsInLane + i[5] * 8,
                          [](int level) { return level / 2 * 4 + level % 2 * 16; });
    });
    const int64_t blocks = ceil_div(items() * 4 * kLevelsInLane, levels->block);
    const auto write_pairs = [&](std::string_view name, const auto& element) {
      const auto in_pairs = [&](const ir::Index& i) {
        return element(i[0] * kBlockColumns + i[3] * 8 + i[2], i[1] * levels->block);
      };
      write_weights(builder, writer, problem.type(), {tiles(), blocks, 8, 2}, in_pairs, name);
    };
    write_pairs("scales",
                [&](const ir::Expr& column, const ir::Expr& k) { return levels->scale(column, k); });

    // The number whose last place is worth 1.
    const bool is_f16 = problem.type() == DataType::f16;
    const float base = is_f16 ? 1024 : 128;
    const auto bits_of = is_f16 ? float_to_f16 : float_to_bf16;
    if (!levels->common_zero) {
      write_pairs("zeros", [&](const ir::Expr& column, const ir::Expr& k) {
        return ir::number(DataType::f32, -base) - levels->zero(column, k);
      });
    }
    writer.constant("Base", bits_of(base));
    writer.constant("CommonZero", bits_of(-base - static_cast<float>(levels->common_zero.value_or(0))));
    writer.condition("HasZeros", !levels->common_zero);
    writer.constant("Blocks", blocks);
    writer.constant("LanesInBlock", levels->block / kLevelsInLane);
  }

  void build(plan::Builder& builder) {
    read_in_chunks(builder, problem);
    KernelWriter writer(builder, "few_rows");
    writer.element(problem.type());
    writer.condition("HasLevels", levels.has_value());
    writer.condition("StagesInput", stages_input);

    if (levels) writer.take_next_weights();
    writer.constant("MostRows", problem.pixel_count());
    writer.constant("Items", items());
    writer.constant("Warps", warps);
    writer.constant("Ahead", ahead);
    writer.constant("RowTiles", row_tiles());
    const ir::Expr rows = problem.domain[0];
    writer.size("rows", rows);
    if (levels) {
      write_levels(builder, writer);
    } else {
      write_weights(builder, writer, problem.type(), {tiles(), items(), 2, 8, 4, 8}, [&](const ir::Index& i) {
        return problem.weight_or_zero(0,
                                      {i[0] * kBlockColumns + i[2] * 8 + i[3], (i[1] * 4 + i[4]) * 8 + i[5]});
      });
    }
    const ir::Index index = {writer.coordinate("row", rows),
                             writer.coordinate("chunk", items() * 4 * lane_depth() / problem.lanes())};
    write_locate(builder, writer, problem, "int row, bool valid, int chunk", index, writer.flag("valid"));
    write_epilogue(writer, {.stores = problem.stores,
                            .index = {writer.coordinate("p.x", rows), 0},
                            .channels_per_group = problem.outputs_per_group(),
                            .computed_channels = tiles() * kBlockColumns});
    const int registers = 16 + 8 * ahead + 16 * row_tiles();
    writer.finish({.grid = {tiles(), 1, 1},
                   .workgroup = {warps * 32, 1, 1},
                   .dynamic_shared_bytes = warps * row_tiles() * 8 * kBlockColumns * 4 +
                                           static_cast<int>(stages_input ? staged_bytes() : 0)},
                  std::max(1, 2048 / (warps * registers)));
  }
};

}  // namespace

plan::Answer offer_few_rows(plan::Site& site) {
  const auto problem = site.node().as<ir::MatMul>() != nullptr ? as_convolution(site.node()) : std::nullopt;
  if (!problem || problem->conv.groups != 1 || !site.graph.is_constant(problem->conv.weights.element))
    return plan::Decline{"not a product with one constant matrix"};
  if (problem->pixel_count() > kMostFewRows) return plan::Decline{"has more than 16 rows"};
  if (const auto decline = check_tensor_cores(site, *problem, false)) return *decline;
  if (optimize::as_byte_product(site.node())) return plan::Decline{"would widen its int8 weights"};
  if (problem->type() == DataType::f32) return plan::Decline{"needs float16 or bfloat16"};

  FewRows kernel = {*problem, optimize::as_four_bit(site.graph, problem->conv.weights)};
  if (kernel.levels && kernel.levels->block < kLevelsInLane)
    return plan::Decline{"its levels come in blocks of fewer than 32"};
  constexpr int kWarpsToFillProcessor = 24;
  while (kernel.warps < 16 && kernel.warps < kernel.items() &&
         kernel.tiles() * kernel.warps < kWarpsToFillProcessor * site.target.processors) {
    kernel.warps *= 2;
  }
  kernel.warps = static_cast<int>(site.knob("warps", kernel.warps, {4, 8, 16}));
  kernel.ahead = static_cast<int>(site.knob("ahead", kernel.ahead, {1, 2, 4, 8}));
  // Levels take so little time to read that the wait for each chunk of the input would show.
  if (kernel.staged_bytes() <= 64 * 1024)
    kernel.stages_input = site.knob("stage_input", kernel.levels ? 1 : 0, {0, 1}) != 0;
  return plan::Offer{.wishes = channel_block_wishes(site.graph, site.node()),
                     .build = [kernel](plan::Builder& builder) { FewRows(kernel).build(builder); }};
}

}  // namespace nnpass::backends::cuda
