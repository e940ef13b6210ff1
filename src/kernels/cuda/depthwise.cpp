// Depthwise and depthwise-separable convolutions: generates the configurations of depthwise.cuh and
// separable.cuh.
#include <algorithm>
#include <numeric>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/offers.h"
#include "kernels/cuda/vector_access.h"
#include "match/conv_chain.h"
#include "plan/cost.h"

namespace nnpass::kernels::cuda {
namespace {

constexpr int kMostDepthwiseTaps = 49;
constexpr int kDepthwiseThreads = 128;

/// The depthwise convolution that both kernels compute.
struct DepthwiseColumn {
  Convolution problem;
  int64_t rows = 1;

  int64_t channels() const { return problem.conv.groups; }
  int64_t chunks() const { return ceil_div(channels(), problem.vector_width()); }

  plan::Work work(const Target& target) const {
    const double vectors = plan::count_of({problem.pixel_count(), chunks()}) / target.processors;
    const auto loads = static_cast<double>(problem.reach(rows, 0) * problem.taps(1));
    // Fewer channels than fill a vector are read one by one, and a partial last vector splits all in pieces.
    const auto loads_of_vector = static_cast<double>(
        chunks() == 1 && channels() < problem.vector_width()
            ? channels()
            : problem.vector_width() / std::gcd<int64_t>(channels(), problem.vector_width()));
    return {.counts = {{"vector_loads", vectors * loads_of_vector * loads / static_cast<double>(rows)},
                       {"taps", vectors * static_cast<double>(problem.all_taps() * problem.vector_width())},
                       {"serial", loads}}};
  }

  /// How many chunks of one pixel are contiguous in the input.
  int64_t inner_chunks(const plan::Builder& builder) const {
    const ir::Operand& source = problem.conv.sources[0];
    plan::Signature signature(builder);
    const auto offset_of = [&](int64_t chunk) {
      const ir::Expr load = signature.flatten(source.at({0, chunk * problem.vector_width(), 0, 0}));
      return load.op() == ir::Op::load ? index_of(load)[0] : ir::Expr(0);
    };
    int64_t together = 1;
    while (chunks() % (2 * together) == 0 && together < 8 &&
           (offset_of(together) - offset_of(0)).is(together * problem.vector_width())) {
      together *= 2;
    }
    return together;
  }

  Epilogue epilogue(KernelWriter& writer) const {
    return {.stores = problem.stores,
            .index = place_in_picture(writer, problem.domain),
            .channels_per_group = channels(),
            .computed_channels = chunks() * problem.vector_width(),
            .run = problem.vector_width()};
  }

  void write(plan::Builder& builder, KernelWriter& writer) const {
    const int vector_width = problem.vector_width();
    write_geometry(writer, problem);
    writer.constant("Rows", rows);
    writer.constant("VectorWidth", vector_width);
    writer.constant("Chunks", chunks());
    writer.constant("InnerChunks", inner_chunks(builder));
    writer.condition("IsBfloat", problem.type() == DataType::bf16);

    ir::Index index = position_in_padded_picture(writer, problem);
    const ir::Expr chunk = writer.coordinate("chunk", chunks());
    std::vector<ir::Expr> elements;
    for (int component = 0; component < vector_width; ++component) {
      index[1] = chunk * vector_width + component;
      elements.push_back(problem.padded_input(index, lt(index[1], channels())));
    }
    write_gather(writer, "int n, int chunk, int y, int x, float* input", elements,
                 [](codegen::CudaExpressions& code, const std::vector<ir::Expr>& values) {
                   for (size_t i = 0; i < values.size(); ++i)
                     code.line(fmt::format("input[{}] = {};", i, code.text(values[i])));
                 });
    const ir::Shape packed = {problem.taps(0), problem.taps(1), chunks() * vector_width};
    writer.condition("HasConstantWeights",
                     write_weights(builder, writer, problem.type(), packed, [&](const ir::Index& i) {
                       return problem.weight_or_zero(i[2], {0, 0, i[0], i[1]}, lt(i[2], channels()));
                     }));
  }
};

std::variant<DepthwiseColumn, plan::Decline> as_depthwise(const plan::Site& site) {
  const std::optional<Convolution> problem = as_convolution(site.node());
  if (!problem || problem->spatial_rank() != 2 || !problem->is_depthwise() || !problem->columns.is(1))
    return plan::Decline{"not a 2-D depthwise convolution"};
  if (compute_type(problem->type()) != DataType::f32)
    return plan::Decline{"needs float32, float16 or bfloat16"};
  if (problem->all_taps() > kMostDepthwiseTaps) return plan::Decline{"too many taps"};
  if (element_count(problem->domain).bounds().max > INT32_MAX) return plan::Decline{"too many elements"};
  return DepthwiseColumn{*problem};
}

void build_depthwise(plan::Builder& builder, const DepthwiseColumn& column) {
  KernelWriter writer(builder, "depthwise");
  column.write(builder, writer);
  write_epilogue(writer, column.epilogue(writer));
  const ir::Shape& domain = column.problem.domain;
  const ir::Expr threads = domain[0] * column.chunks() * ceil_div(domain[2], column.rows) * domain[3];
  writer.finish(
      {.grid = {ceil_div(threads, kDepthwiseThreads), 1, 1}, .workgroup = {kDepthwiseThreads, 1, 1}}, 1);
}

struct Separable {
  DepthwiseColumn column;
  Convolution pointwise;
  int64_t tile_width = 16;
  int64_t pixels_per_thread = 2;

  int64_t output_chunks() const { return ceil_div(pointwise.outputs_per_group(), 4); }
  int64_t threads() const { return tile_width * column.chunks(); }
  int64_t shared_bytes() const {
    return (column.chunks() * 4 * output_chunks() + tile_width * column.rows * (column.chunks() | 1)) *
           kChunkBytes;
  }

  void build(plan::Builder& builder) const {
    KernelWriter writer(builder, "separable");
    column.write(builder, writer);
    writer.constant("TileWidth", tile_width);
    writer.constant("OutputChunks", output_chunks());
    writer.constant("PixelsPerThread", pixels_per_thread);
    write_weights(
        builder, writer, DataType::f32, {column.chunks() * 4, output_chunks() * 4},
        [&](const ir::Index& i) {
          return pointwise.weight_or_zero(0, {i[1], i[0], 0, 0});
        },
        "pointwise_weights");
    Epilogue intermediate = column.epilogue(writer);
    intermediate.name = "Intermediate";
    intermediate.keeps_values = true;
    write_epilogue(writer, intermediate);
    write_epilogue(writer, {.stores = pointwise.stores,
                            .index = intermediate.index,
                            .channels_per_group = pointwise.outputs_per_group(),
                            .computed_channels = output_chunks() * 4,
                            .run = 4});
    const ir::Shape& domain = pointwise.domain;
    writer.finish(
        {.grid = {domain[0] * ceil_div(domain[2], column.rows) * ceil_div(domain[3], tile_width), 1, 1},
         .workgroup = {static_cast<int>(threads()), 1, 1},
         .dynamic_shared_bytes = static_cast<int>(shared_bytes())},
        1);
  }
};

}  // namespace

plan::Answer offer_depthwise(plan::Site& site) {
  auto found = as_depthwise(site);
  if (const auto* decline = std::get_if<plan::Decline>(&found)) return *decline;
  DepthwiseColumn column = std::get<DepthwiseColumn>(found);
  // More rows for each thread mean fewer loads, but also fewer threads to hide their latency.
  const int64_t threads_per_processor =
      column.problem.pixel_count() * column.chunks() / site.target.processors;
  const int64_t usual = threads_per_processor >= 2048 ? 4 : threads_per_processor >= 512 ? 2 : 1;
  column.rows =
      site.knob("rows", column.problem.domain[2].bounds().max >= usual ? usual : 1, {1, 2, 4, 7, 8});
  return plan::Offer{.layout_preferences = channel_block_preferences(site.graph, site.node()),
                     .build = [column](plan::Builder& builder) { build_depthwise(builder, column); },
                     .work = column.work(site.target)};
}

plan::Answer offer_separable(plan::Site& site) {
  auto found = as_depthwise(site);
  if (const auto* decline = std::get_if<plan::Decline>(&found)) return *decline;
  const DepthwiseColumn& column = std::get<DepthwiseColumn>(found);
  if (site.target.compute_capability < 80) return plan::Decline{"needs sm_80"};
  const auto pair = match::as_separable(site.graph, site.uses, site.id);
  const auto next = pair ? as_convolution(site.graph.nodes[pair->second_id]) : std::nullopt;
  if (!next) return plan::Decline{"its only reader is not a 1x1 convolution"};
  if (column.problem.type() != DataType::f32 || column.channels() % 4 != 0 || !pair->has_constant_weights)
    return plan::Decline{"needs float32, constant weights and a multiple of 4 channels"};

  Separable kernel = {column, *next};
  kernel.column.rows = site.knob("rows", 4, {1, 2, 4, 7, 8});
  kernel.tile_width = site.knob("tile_width", column.chunks() <= 16 ? 16 : 8, {8, 16, 32});
  kernel.pixels_per_thread = site.knob("pixels_per_thread", 4, {1, 2, 4, 8});
  if (kernel.threads() > 512 || kernel.shared_bytes() > 48 * 1024) return plan::Decline{"too many channels"};
  plan::Work work = kernel.column.work(site.target);
  work.counts["multiply_adds"] =
      plan::multiply_adds_in(site.graph.nodes[pair->second_id]) / site.target.processors;
  work.counts["serial"] += static_cast<double>(kernel.output_chunks() * kernel.column.rows);
  return plan::Offer{{pair->second_id},
                     channel_block_preferences(site, pair->second_id),
                     [kernel](plan::Builder& builder) { kernel.build(builder); },
                     work};
}

}  // namespace nnpass::kernels::cuda
