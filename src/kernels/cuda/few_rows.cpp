// Skinny GEMM (GEMV) for up to 16 rows: generates the configuration of few_rows.cuh.
#include "match/few_rows.h"

#include <algorithm>

#include "base/integers.h"
#include "codegen/approximations.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/four_bit.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/vector_access.h"
#include "kernels/portable/parts/sources.h"
#include "match/quantized_values.h"
#include "plan/cost.h"
#include "plan/prefetch.h"
#include "target/profile.h"

namespace nnpass::kernels::cuda {
namespace {

constexpr int kBlockColumns = match::kGpuFourBitTile.columns;

/// Writes the struct `Norm` that few_rows.cuh describes.
class NormWriter {
 public:
  NormWriter(KernelWriter& writer, const match::RowNorm& norm)
      : writer_(writer), type_(norm.normalized.type) {
    const ir::Shape& shape = norm.normalized.shape;
    const ir::Expr row = writer.coordinate("row", shape[0]);
    const ir::Expr chunk = writer.coordinate("chunk", shape[1] / kInChunk);
    std::vector<ir::Expr> all = norm.terms;
    all.push_back(codegen::approximated(norm.normalized.element));
    for (const ir::Expr& expr : all) {
      for (int i = 0; i < kInChunk; ++i) {
        const ir::Expr there = substitute(expr, ir::Variable::axis, {row, chunk * kInChunk + i});
        elements_.push_back(codegen::with_coarse_comparisons(writer.signature().flatten(there)));
      }
    }
    for (const VectorAccess& load : join_loads(elements_, writer.signature())) {
      bool has_row = false;
      ir::visit(load.members[0],
                [&](const ir::Expr& part) { has_row = has_row || (!row.is(0) && part == row); });
      (writer.signature().buffers()[load.buffer].is_constant && !has_row ? constants_ : inputs_)
          .push_back(load);
    }
  }

  void write() {
    const int sums = static_cast<int>(elements_.size()) / kInChunk - 1;
    writer_.member("  struct Norm {\n");
    writer_.constant("Sums", sums);
    write_fetch(writer_, "Constants", "fetch_constants", "int chunk", constants_);
    write_fetch(writer_, "Inputs", "fetch_inputs", "int row, int chunk", inputs_);
    const std::string parameters =
        "int row, int chunk, const Constants& constants, const Inputs& inputs, const float* sums";
    codegen::CudaExpressions terms = body(sums);
    for (int sum = 0; sum < sums; ++sum) {
      ir::Expr total = ir::number(DataType::f32, 0);
      for (int i = 0; i < kInChunk; ++i) total = total + elements_[sum * kInChunk + i];
      terms.open(sum + 1 < sums ? fmt::format("if (sum == {})", sum) : "");
      terms.line(fmt::format("return {};", terms.text(total)));
      terms.close();
    }
    writer_.function("float", "terms", parameters + ", int sum", terms);
    codegen::CudaExpressions code = body(sums);
    code.line(fmt::format("return {};", packed(code, type_, {elements_.end() - kInChunk, elements_.end()})));
    writer_.function("uint4", "normalized", parameters, code);
    writer_.member("  };\n");
  }

  static constexpr int kInChunk = 8;

 private:
  codegen::CudaExpressions body(int sums) const {
    codegen::CudaExpressions code = writer_.body();
    for (size_t i = 0; i < constants_.size(); ++i)
      bind_load(code, constants_[i], fmt::format("constants.v{}", i));
    for (size_t i = 0; i < inputs_.size(); ++i) bind_load(code, inputs_[i], fmt::format("inputs.v{}", i));
    for (int i = 0; i < sums; ++i) code.bind(ir::result(i, DataType::f32), fmt::format("sums[{}]", i));
    return code;
  }

  KernelWriter& writer_;
  DataType type_;
  /// A chunk of each sum's terms, and then one of the result.
  std::vector<ir::Expr> elements_;
  std::vector<VectorAccess> constants_;
  std::vector<VectorAccess> inputs_;
};

struct FewRows {
  std::optional<match::RowNorm> norm;
  /// They differ only in their weights.
  std::vector<Convolution> problems;
  std::vector<match::FourBitWeights> int4_weights;
  int warps = 4;
  int ahead = 4;
  bool stages_input = false;

  const Convolution& problem() const { return problems[0]; }
  int matrices() const { return static_cast<int>(problems.size()); }
  bool is_int4() const { return !int4_weights.empty(); }
  int k_per_lane() const { return is_int4() ? kWeightsInChunk : problem().vector_width(); }
  int64_t k_tiles() const { return ceil_div(problem().inputs_per_group(), 4 * k_per_lane()); }
  int64_t chunks() const { return k_tiles() * 4 * k_per_lane() / problem().vector_width(); }
  int64_t tiles() const { return ceil_div(problem().outputs_per_group(), kBlockColumns); }
  int row_tiles() const { return static_cast<int>(ceil_div(problem().pixel_count(), 8)); }
  int64_t staged_bytes() const { return problem().pixel_count() * (chunks() / 4 | 1) * 64; }

  void write_16_bit_weights(plan::Builder& builder, KernelWriter& writer) const {
    const ir::Shape shape = {tiles(), k_tiles(), 2, 8, 4, 8};
    const ir::Index i = axes(shape);
    std::vector<ir::ValueId> values;
    for (const Convolution& each : problems) {
      const ir::Expr weight =
          each.weight_or_zero(0, {i[0] * kBlockColumns + i[2] * 8 + i[3], (i[1] * 4 + i[4]) * 8 + i[5]});
      values.push_back(
          builder.materialize({each.type(), shape, weight}, plan::MemoryFormat::row_major(shape.size())));
    }
    write_matrices(writer, "weights", values);
  }

  void build(plan::Builder& builder) {
    if (!norm) read_in_chunks(builder, problems[0]);
    KernelWriter writer(builder, "few_rows");
    writer.element(problem().type());
    writer.condition("HasInt4Weights", is_int4());
    writer.condition("HasNorm", norm.has_value());
    writer.condition("StagesInput", stages_input);
    if (is_int4()) writer.take_next_weights(plan::kBytesToStream);
    writer.constant("MostRows", problem().pixel_count());
    writer.constant("Matrices", matrices());
    writer.constant("KTiles", k_tiles());
    writer.constant("Warps", warps);
    writer.constant("Prefetched", ahead);
    writer.constant("RowTiles", row_tiles());
    const ir::Expr rows = problem().domain[0];
    writer.size("rows", rows);
    if (norm) {
      writer.constant("InputChunks", problem().inputs_per_group() / NormWriter::kInChunk);
      NormWriter(writer, *norm).write();
    } else {
      const ir::Index index = {writer.coordinate("row", rows), writer.coordinate("chunk", chunks())};
      write_locate(builder, writer, problem(), "int row, bool valid, int chunk", index, writer.flag("valid"));
    }
    is_int4() ? write_four_bit(writer, problem().type(), int4_weights)
              : write_16_bit_weights(builder, writer);
    write_epilogue(writer, {.stores = problem().stores,
                            .index = {writer.coordinate("p.x", rows), 0},
                            .channels_per_group = problem().outputs_per_group(),
                            .computed_channels = tiles() * kBlockColumns,
                            .results = matrices()});
    const auto steps = static_cast<int>(std::min<int64_t>(ahead, ceil_div(k_tiles() * matrices(), warps)));
    // A spilled tile of weights would have to be waited for at once.
    const int registers = (is_int4() || norm ? 32 : 16) + 8 * steps + 16 * row_tiles();
    writer.finish(
        {.grid = {tiles(), 1, 1},
         .workgroup = {warps * 32, 1, 1},
         .dynamic_shared_bytes = warps * row_tiles() * 8 * kBlockColumns * 4 +
                                 static_cast<int>(stages_input ? staged_bytes() : 0)},
        std::clamp(profile_of(builder.target()).registers / 32 / (warps * registers), 1, 48 / warps));
  }
};

}  // namespace

plan::Answer offer_few_rows(plan::Site& site) {
  const auto chain = match::few_rows_from(site.graph, site.uses, site.id);
  const auto problem = chain ? as_convolution(chain->products[0]) : std::nullopt;
  if (!problem) return plan::Decline{"not a product of up to 16 rows with one constant matrix"};
  if (const auto decline = check_tensor_cores(site, *problem, false)) return *decline;
  if (match::as_int8_gemm(chain->products[0])) return plan::Decline{"has no int8 instructions"};
  if (problem->type() == DataType::f32) return plan::Decline{"needs float16 or bfloat16"};

  FewRows kernel = {chain->norm};
  for (const ir::Node& product : chain->products) {
    kernel.problems.push_back(*as_convolution(product));
    if (const auto weights = match::as_four_bit(site.graph, product)) kernel.int4_weights.push_back(*weights);
  }
  if (kernel.is_int4() && kernel.int4_weights[0].block < kWeightsInChunk)
    return plan::Decline{"its 4-bit weights are quantised in blocks of fewer than 32"};
  const int warps_to_fill = schedule_figure(site.target, "few_rows/warps_to_fill_processor");
  while (kernel.warps < 16 && kernel.warps < kernel.k_tiles() * kernel.matrices() &&
         kernel.tiles() * kernel.warps < warps_to_fill * site.target.processors) {
    kernel.warps *= 2;
  }
  kernel.warps = static_cast<int>(site.knob("warps", kernel.warps, {4, 8, 16}));
  kernel.ahead = static_cast<int>(site.knob("ahead", kernel.ahead, {1, 2, 4, 8}));
  // 4-bit weights load so quickly that the latency of reading the input from global memory would dominate.
  if (kernel.staged_bytes() <= 64 * 1024)
    kernel.stages_input = kernel.norm || site.knob("stage_input", kernel.is_int4() ? 1 : 0, {0, 1}) != 0;
  constexpr int kMostChunksInThread = 4;
  if (kernel.norm && (!kernel.stages_input || problem->inputs_per_group() % NormWriter::kInChunk != 0 ||
                      kernel.chunks() > int64_t{kMostChunksInThread} * 32 * kernel.warps))
    return plan::Decline{"the norm's rows are not whole vectors, or are too long for one block"};

  plan::Offer offer = {.also_covers = chain->later_nodes,
                       .layout_preferences = channel_block_preferences(site.graph, chain->products[0]),
                       .build = [kernel](plan::Builder& builder) { FewRows(kernel).build(builder); },
                       .work = plan::work_of_few_rows(site.graph, *chain, site.target)};
  const double blocks = plan::groups_per_processor(static_cast<double>(kernel.tiles()), site.target);
  const int64_t k_tiles = kernel.k_tiles() * kernel.matrices();
  offer.work.counts["k_tiles"] = blocks * static_cast<double>(k_tiles * kernel.row_tiles());
  offer.work.counts["serial"] = static_cast<double>(ceil_div(k_tiles, kernel.warps));
  if (!kernel.norm) portable::add_conversions(site, problem->conv, problem->vector_width(), offer, false);
  return offer;
}

}  // namespace nnpass::kernels::cuda
