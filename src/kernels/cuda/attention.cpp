// Flash attention on tensor cores: chooses the tiling, and generates the configuration of attention.cuh.
#include "match/attention.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/vector_access.h"
#include "kernels/portable/attention/attention_parts.h"
#include "kernels/portable/parts/sources.h"
#include "plan/cost.h"
#include "target/profile.h"

namespace nnpass::kernels::cuda {
namespace {

/// The coefficients of a schedule's estimate, in cycles.
struct AttentionCosts {
  Coefficients read;
  double wgmma_chunk = read("wgmma_chunk");
  double mma_chunk = read("mma_chunk");
  double mma_chunk_of_row_tile = read("mma_chunk_of_row_tile");
  double score = read("score");
  double row_tile = read("row_tile");
  double bytes_in_cycle = read("bytes_in_cycle");
  double exposed_issue = read("exposed_issue");
  double wgmma_key_tile = read("wgmma_key_tile");
  double mma_key_tile = read("mma_key_tile");
  double merge = read("merge");
  double merged_tile = read("merged_tile");
  double start = read("start");
  double start_of_few_wgmma_blocks = read("start_of_few_wgmma_blocks");
};

AttentionCosts attention_costs(const Target& target) { return {{&target, "cuda_attention"}}; }

using match::Attention;

constexpr int kHalvesInChunk = 8;

/// The tiling that attention.cuh describes. Sizes that vary are at their largest.
struct AttentionSchedule {
  int64_t batches = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int chunks = 0;
  int value_chunks = 0;

  bool reads_through_l1 = false;
  int uses_wgmma = 0;
  int row_tiles = 1;
  int query_warps = 1;
  int key_warps = 1;
  int warp_keys = 16;
  int stages = 1;

  int warps() const { return query_warps * key_warps; }
  int block_queries() const { return query_warps * row_tiles * 16; }
  int64_t blocks() const { return batches * ceil_div(queries, block_queries()); }
  int64_t key_tiles() const { return ceil_div(keys, key_warps * warp_keys); }
  int stage_bytes() const { return (chunks + value_chunks) * (key_warps * warp_keys + 1) * kChunkBytes; }
  int registers() const {
    // wgmma reads the queries from shared memory, and its addresses from uniform registers.
    const int accumulators = row_tiles * (4 * value_chunks + warp_keys / 2 + 8);
    return accumulators + (uses_wgmma != 0 ? 32 : 36 + row_tiles * 2 * chunks);
  }

  int shared_bytes() const {
    const int partial_bytes =
        key_warps == 1 ? 0 : warps() * row_tiles * (value_chunks + 1) * 32 * kChunkBytes;
    return std::max(chunks * (block_queries() + 1) * kChunkBytes + stages * stage_bytes(), partial_bytes);
  }

  int resident_blocks(const Target& target) const {
    // Registers are allocated to each quarter of a multiprocessor separately.
    const int warps_by_registers =
        4 * (profile_of(target).registers / 4 / 32 / static_cast<int>(round_up(registers(), 8)));
    const auto needed = static_cast<int>(std::min<int64_t>(ceil_div(blocks(), target.processors), 8));
    return std::min(
        {warps_by_registers / warps(), (target.max_shared_bytes + 1024) / (shared_bytes() + 1024), needed});
  }

  bool fits(const Target& target) const { return registers() <= 248 && resident_blocks(target) > 0; }

  /// A rough estimate of the run time, in cycles.
  double estimate(const Target& target, const AttentionCosts& costs) const {
    const auto on_processor = static_cast<double>(ceil_div(blocks(), target.processors));
    const double together = resident_blocks(target);
    const double chunks_per_key = chunks + value_chunks;
    const double issuing =
        warp_keys *
            (chunks_per_key * (uses_wgmma != 0 ? costs.wgmma_chunk
                                               : costs.mma_chunk + costs.mma_chunk_of_row_tile * row_tiles) +
             costs.score * row_tiles) +
        costs.row_tile * row_tiles;
    const double key_tile = std::max(std::ceil(together * warps() / 4) * issuing,
                                     together * stage_bytes() / costs.bytes_in_cycle) +
                            costs.exposed_issue * issuing +
                            (uses_wgmma != 0 ? costs.wgmma_key_tile : costs.mma_key_tile);
    const double merging =
        key_warps == 1 ? 0 : costs.merge + costs.merged_tile * row_tiles * (warps() + key_warps);
    return std::ceil(on_processor / together) *
           (static_cast<double>(key_tiles()) * key_tile + merging +
            (uses_wgmma != 0 && blocks() < target.processors / 2 ? costs.start_of_few_wgmma_blocks
                                                                 : costs.start));
  }
};

const std::vector<int64_t> kRowTiles = {1, 2};
const std::vector<int64_t> kQueryWarps = {1, 2, 3, 4, 5, 6, 8};
const std::vector<int64_t> kKeyWarps = {1, 2, 4, 8};
const std::vector<int64_t> kWarpKeys = {16, 32, 64, 128};

std::vector<AttentionSchedule> attention_schedules(AttentionSchedule s, const Target& target) {
  std::vector<AttentionSchedule> all;
  for (const int64_t row_tiles : kRowTiles) {
    for (const int64_t query_warps : kQueryWarps) {
      for (const int64_t key_warps : kKeyWarps) {
        for (const int64_t warp_keys : kWarpKeys) {
          s.row_tiles = static_cast<int>(row_tiles);
          s.query_warps = static_cast<int>(query_warps);
          s.key_warps = static_cast<int>(key_warps);
          s.warp_keys = static_cast<int>(warp_keys);
          s.stages = s.key_tiles() == 1 ? 1 : 3;
          if (s.stages == 3 && !s.fits(target)) s.stages = 2;
          if (s.warps() <= 16 && s.fits(target)) all.push_back(s);
        }
      }
    }
  }
  return all;
}

/// Each knob defaults to its value in the fastest schedule that agrees with the knobs before it.
std::optional<AttentionSchedule> choose_attention_schedule(plan::Site& site, const AttentionSchedule& sizes) {
  std::vector<AttentionSchedule> left = attention_schedules(sizes, site.target);
  for (AttentionSchedule s : std::vector(left)) {
    s.uses_wgmma = 1;
    if (site.target.architecture == "sm_90a" && s.row_tiles == 1 && s.query_warps % 4 == 0 &&
        s.fits(site.target))
      left.push_back(s);
  }
  const AttentionCosts costs = attention_costs(site.target);
  const auto settle = [&](const char* name, const std::vector<int64_t>& choices,
                          int AttentionSchedule::*member) {
    if (left.empty()) return;
    const auto best = std::ranges::min(
        left, {}, [&](const AttentionSchedule& s) { return s.estimate(site.target, costs); });
    const int64_t value = site.knob(name, best.*member, choices);
    std::erase_if(left, [&](const AttentionSchedule& s) { return s.*member != value; });
  };
  if (site.target.architecture == "sm_90a") settle("wgmma", {0, 1}, &AttentionSchedule::uses_wgmma);
  settle("row_tiles", kRowTiles, &AttentionSchedule::row_tiles);
  settle("query_warps", kQueryWarps, &AttentionSchedule::query_warps);
  settle("key_warps", kKeyWarps, &AttentionSchedule::key_warps);
  settle("warp_keys", kWarpKeys, &AttentionSchedule::warp_keys);
  return left.empty() ? std::nullopt : std::optional(left[0]);
}

/// Returns the operand as a plain load of 16-byte vectors of features, adding a conversion step if its layout
/// needs one. The last vector is safe to read in full.
ir::Operand in_whole_chunks(plan::Builder& builder, const ir::Operand& operand) {
  const auto swapped = [](const ir::Operand& x) {
    const ir::Shape shape = {x.shape[0], x.shape[2], x.shape[1]};
    const ir::Index at = axes(shape);
    return ir::Operand{x.type, shape, x.at({at[0], at[2], at[1]})};
  };
  ir::Conv reader = {{swapped(operand)}, {operand.type, {1, operand.shape[2]}, ir::number(operand.type, 0)}};
  portable::read_in_vectors(builder, reader, kHalvesInChunk, false);
  return {operand.type, operand.shape, swapped(reader.sources[0]).element};
}

class AttentionWriter {
 public:
  AttentionWriter(plan::Builder& builder, const Attention& attention, const AttentionSchedule& schedule)
      : attention_(attention),
        schedule_(schedule),
        writer_(builder, "attention"),
        batch_(writer_.coordinate("batch", attention.batches())),
        query_(writer_.coordinate("query", attention.queries())) {}

  void write() {
    writer_.element(attention_.type());
    writer_.condition("UsesWgmma", schedule_.uses_wgmma != 0);
    writer_.condition("QueriesAdjoin", has_rows_innermost(attention_.query));
    writer_.condition("KeysAdjoin", has_rows_innermost(attention_.key));
    writer_.condition("ReadsThroughL1", schedule_.reads_through_l1);
    writer_.constant("Chunks", schedule_.chunks);
    writer_.constant("ValueChunks", schedule_.value_chunks);
    writer_.constant("RowTiles", schedule_.row_tiles);
    writer_.constant("QueryWarps", schedule_.query_warps);
    writer_.constant("KeyWarps", schedule_.key_warps);
    writer_.constant("WarpKeys", schedule_.warp_keys);
    writer_.constant("Stages", schedule_.stages);
    writer_.size("batches", attention_.batches());
    writer_.size("queries", attention_.queries());
    write_location("locate_query", attention_.query, schedule_.chunks);
    write_location("locate_key", attention_.key, schedule_.chunks);
    write_location("locate_value", attention_.value, schedule_.value_chunks);
    write_value("int", "key_end", "int batch, int query", at(attention_.key_end, 0));
    write_score();
    write_finish();
    writer_.finish(
        {.grid = {attention_.batches() * ceil_div(attention_.queries(), schedule_.block_queries()), 1, 1},
         .workgroup = {schedule_.warps() * 32, 1, 1},
         .dynamic_shared_bytes = schedule_.shared_bytes()},
        schedule_.resident_blocks(writer_.builder().target()));
  }

 private:
  ir::Expr at(const ir::Expr& expr, const ir::Expr& last) const {
    return substitute(expr, ir::Variable::axis, {batch_, query_, last});
  }

  bool has_rows_innermost(const ir::Operand& operand) const {
    const plan::Layout layout = writer_.builder().layout(operand.element.id());
    return std::ranges::any_of(layout.axes, [](const plan::Layout::Axis& axis) { return axis.block > 1; });
  }

  void write_value(std::string_view type, std::string_view name, std::string_view parameters,
                   const ir::Expr& value) {
    const ir::Expr flat = writer_.signature().flatten(value);
    codegen::CudaExpressions code = writer_.body();
    code.bind(ir::result(0, DataType::f32), "product");
    code.line(fmt::format("return {};", code.text(flat)));
    writer_.function(type, name, parameters, code);
  }

  void write_location(std::string_view name, const ir::Operand& operand, int chunks) {
    const ir::Expr chunk = writer_.coordinate("chunk", chunks);
    const ir::Expr load = writer_.signature().flatten(
        operand.at({batch_, writer_.coordinate("row", operand.shape[1]), chunk * kHalvesInChunk}));
    codegen::CudaExpressions code = writer_.body();
    const std::string from = KernelWriter::address(code, load.id(), index_of(load)[0]);
    code.line(
        fmt::format("return {{{}, {}}};", from,
                    code.text(lt(chunk, ceil_div(operand.shape[2], kHalvesInChunk)) & condition_of(load))));
    writer_.function("Chunk", name, "int batch, int row, int chunk", code);
  }

  void write_score() {
    const std::optional<double> scale = attention_.plain_scale();
    writer_.condition("IsMasked", !scale);
    writer_.member(fmt::format("  static constexpr float Scale = {:.9e}f;\n", scale.value_or(1)));
    write_value("float", "score", "int batch, int query, int key, float product",
                scale ? ir::result(0, DataType::f32)
                      : at(attention_.score, writer_.coordinate("key", attention_.keys())));
  }

  /// Writes the epilogue, which handles two adjacent features in each call.
  void write_finish() {
    const int64_t features = attention_.value_features();
    const ir::Expr pair = writer_.coordinate("pair", schedule_.value_chunks * 4);
    const ir::Expr valid = writer_.flag("valid");
    const ir::Expr second_sum = ir::result(3, DataType::f32);
    std::vector<ir::Store> stores;
    for (int member = 0; member < 2; ++member) {
      const ir::Expr feature = pair * 2 + member;
      const ir::Expr wanted = valid & (features % 2 == 0 ? lt(pair, features / 2) : lt(feature, features));
      const auto placed = [&](const ir::Expr& expr) {
        const ir::Expr safe =
            replace_loads(at(expr, feature), [&](const ir::Expr& load) { return guarded(wanted, load); });
        return member == 0 ? safe : substitute(safe, ir::Variable::result, {second_sum});
      };
      for (ir::Store store : attention_.stores) {
        std::ranges::transform(store.index, store.index.begin(), placed);
        stores.push_back(writer_.signature().flatten(
            ir::Store{store.value, store.index, placed(store.element), wanted & placed(store.when)}));
      }
    }
    codegen::CudaExpressions code = writer_.body();
    code.bind(Attention::sum(), "sum[0]");
    code.bind(second_sum, "sum[1]");
    code.bind(Attention::total(), "total");
    code.bind(Attention::largest(), "largest");
    code.bind(1 / Attention::total(), "quick_divide(1.0f, total)");
    write_stores(code, stores, writer_.signature());
    writer_.function(
        "void", "finish",
        "int batch, int query, int pair, bool valid, const float* sum, float total, float largest", code);
  }

  const Attention& attention_;
  const AttentionSchedule& schedule_;
  KernelWriter writer_;
  ir::Expr batch_;
  ir::Expr query_;
};

}  // namespace

plan::Answer offer_attention(plan::Site& site) {
  const std::optional<Attention> found = match::attention_from(site.graph, site.uses, site.id);
  if (!found) return plan::Decline{"not the query-key product of an attention"};
  const Attention& attention = *found;
  if (site.target.compute_capability < 80) return plan::Decline{"needs sm_80"};
  if (attention.type() == DataType::f32) return plan::Decline{"needs float16 or bfloat16"};

  const auto chunks_of = [](int features) {
    return static_cast<int>(2 * ceil_div(features, 2 * kHalvesInChunk));
  };
  AttentionSchedule sizes = {attention.batches().bounds().max, attention.queries().bounds().max,
                             attention.keys().bounds().max, chunks_of(attention.features()),
                             chunks_of(attention.value_features())};
  const int usual_splits =
      portable::usual_key_pieces(site.target, attention, sizes.batches * ceil_div(sizes.queries, 16));
  const auto key_splits = static_cast<int>(site.knob("key_pieces", usual_splits, {1, 2, 4, 8, 16, 32}));
  sizes.batches *= key_splits;
  sizes.keys = ceil_div(sizes.keys, key_splits);
  // With an odd number of keys, every other chunk starts in the middle of a 32-byte sector, so L1 helps.
  sizes.reads_through_l1 = site.knob("through_l1", attention.keys().bounds().max % 2, {0, 1}) != 0;
  const auto schedule = choose_attention_schedule(site, sizes);
  if (!schedule) return plan::Decline{"the block needs too many registers or too much shared memory"};

  std::map<ir::ValueId, plan::MemoryFormat> layout_preferences;
  for (const ir::Operand* operand : {&attention.query, &attention.key, &attention.value})
    portable::prefer_blocks(site.graph, operand->element, 2, layout_preferences);
  const auto build = [attention, schedule = *schedule, key_splits](plan::Builder& builder) {
    Attention chunked = attention;
    for (ir::Operand* operand : {&chunked.query, &chunked.key, &chunked.value})
      *operand = in_whole_chunks(builder, *operand);
    portable::add_in_key_pieces(builder, chunked, key_splits, [&](const Attention& part) {
      AttentionWriter(builder, part, schedule).write();
    });
  };
  return plan::Offer{
      attention.later_nodes,
      std::move(layout_preferences),
      build,
      {.steps = key_splits > 1 ? 2 : 1,
       .counts = {{"schedule", schedule->estimate(site.target, attention_costs(site.target))}}}};
}

}  // namespace nnpass::kernels::cuda
