#include "kernels/cuda/convolution.h"

#include <algorithm>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cuda/vector_access.h"
#include "kernels/portable/parts/sources.h"
#include "match/few_rows.h"
#include "match/quantized_values.h"
#include "plan/cost.h"
#include "plan/int8_gemm.h"

namespace nnpass::kernels::cuda {
namespace {

using ir::Expr;
using ir::Index;
using ir::Operand;
using ir::Shape;

/// Low enough that rounding a count up to whole tiles cannot overflow 32 bits.
constexpr int64_t kLargestCount = int64_t{1} << 30;

Operand reindexed(const Operand& operand, Shape shape, const std::function<Index(const Index&)>& from) {
  const Expr element = operand.at(from(axes(shape)));
  return {operand.type, std::move(shape), element};
}

Convolution from_conv(const ir::Conv& conv, const Shape& domain, const std::vector<ir::Store>& stores) {
  return {match::gemm_shape_of({conv, domain}), conv, domain, stores};
}

Convolution with_one_row(const ir::Node& node) {
  const auto with_row = [](const Shape& shape) { return Shape{shape[0], shape[1], 1, shape[2]}; };
  const auto without_row = [](const Index& index) { return Index{index[0], index[1], index[3]}; };
  ir::Conv conv = *node.as<ir::Conv>();
  for (Operand& source : conv.sources) source = reindexed(source, with_row(source.shape), without_row);
  conv.weights = reindexed(conv.weights, with_row(conv.weights.shape), without_row);
  conv.strides.insert(conv.strides.begin(), 1);
  conv.dilations.insert(conv.dilations.begin(), 1);
  conv.pads_before.insert(conv.pads_before.begin(), 0);
  const Shape domain = with_row(node.domain);
  return from_conv(conv, domain, match::moved_stores(node.stores, without_row(axes(domain))));
}

/// The matrices become groups, side by side along the channels.
std::optional<Convolution> from_batched_gemm(const ir::Node& gemm) {
  const ir::MatMul& product = *gemm.as<ir::MatMul>();
  if (!fixed_sizes(product.b.shape)) return std::nullopt;
  const Expr& k = product.b.shape[1];
  const Expr& n = product.b.shape[2];
  ir::Conv conv = {.groups = *gemm.domain[0].as_int()};
  if (conv.groups == 0) return std::nullopt;
  const Shape domain = {gemm.domain[1], n * conv.groups};
  conv.sources = {reindexed(product.a, {domain[0], k * conv.groups}, [&](const Index& i) {
    return Index{i[1] / k, i[0], i[1] % k};
  })};
  conv.weights = reindexed(product.b, {domain[1], k}, [&](const Index& i) {
    return Index{i[0] / n, i[1], i[0] % n};
  });
  const Index at = axes(domain);
  return from_conv(conv, domain, match::moved_stores(gemm.stores, {at[1] / n, at[0], at[1] % n}));
}

bool has_workable_sizes(const Convolution& problem) {
  const auto fits = [](const Expr& count) {
    return count.bounds().max > 0 && count.bounds().max < kLargestCount;
  };
  const auto is_workable = [&](const Operand& source) {
    return source.shape[1].as_int() && byte_size(source.type) == byte_size(problem.type()) &&
           (source.type == problem.type() || match::is_byte(source.type)) &&
           std::ranges::all_of(source.shape, fits);
  };
  return fits(element_count(problem.positions())) && fits(element_count(problem.conv.weights.shape)) &&
         std::ranges::all_of(problem.conv.sources, is_workable);
}

/// Converts `index` from padded to unpadded coordinates. Returns whether it lies inside the picture.
Expr remove_padding(const Convolution& problem, Index& index) {
  Expr in_picture = ir::boolean(true);
  for (size_t i = 2; i < index.size(); ++i) {
    index[i] = index[i] - problem.conv.pads_before[i - 2];
    in_picture = in_picture & inside(index[i], problem.conv.sources[0].shape[i]);
  }
  return in_picture;
}

}  // namespace

int Convolution::vector_width() const { return kChunkBytes / byte_size(type()); }

int64_t Convolution::pixel_count() const { return element_count(positions()).bounds().max; }

int64_t Convolution::input_chunks() const {
  if (conv.groups > 1) return ceil_div(inputs_per_group(), vector_width());
  int64_t chunks = 0;
  for (const Operand& source : conv.sources) chunks += ceil_div(*source.shape[1].as_int(), vector_width());
  return chunks;
}

Expr Convolution::weight_or_zero(const Expr& group, Index index, const Expr& exists) const {
  const Expr wanted = exists & lt(index[0], outputs_per_group()) & lt(index[1], inputs_per_group());
  index[0] = group * outputs_per_group() + index[0];
  return guarded(wanted, conv.weights.at(index));
}

Expr Convolution::padded_input(Index index, const Expr& wanted) const {
  const Operand input = conv.input();
  const Expr in_picture = remove_padding(*this, index);
  return guarded(wanted & in_picture, input.at(index));
}

std::optional<Convolution> as_convolution(const ir::Node& node) {
  std::optional<Convolution> problem;
  if (const auto* conv = node.as<ir::Conv>())
    problem = conv->strides.size() == 1 ? with_one_row(node) : from_conv(*conv, node.domain, node.stores);
  if (node.as<ir::MatMul>() != nullptr) problem = from_batched_gemm(match::as_batched_gemm(node));
  return problem && has_workable_sizes(*problem) ? problem : std::nullopt;
}

std::optional<Convolution> as_convolution_of_any_type(const ir::Node& node) {
  const auto bytes = match::as_int8_gemm(node);
  std::optional<Convolution> problem = as_convolution(bytes ? bytes->node : node);
  if (problem && bytes) problem->zero = bytes->zero;
  return problem;
}

void correct_for_zero_point(plan::Builder& builder, Convolution& problem) {
  if (!problem.is_int8()) return;
  problem.stores =
      plan::stores_of_int8_gemm(builder, {problem.conv, problem.domain, problem.stores}, problem.zero);
}

std::optional<plan::Decline> check_tensor_cores(const plan::Site& site, const Convolution& problem,
                                                bool uses_wgmma) {
  if (site.target.compute_capability < 80) return plan::Decline{"needs sm_80"};
  if (uses_wgmma && site.target.architecture != "sm_90a") return plan::Decline{"needs sm_90a"};
  const DataType type = problem.type();
  if (problem.is_int8() || type == DataType::f16 || type == DataType::bf16 ||
      (type == DataType::f32 && (site.allows_tf32 || problem.is_in_parts)))
    return std::nullopt;
  return plan::Decline{"needs float16, bfloat16, int8, or float32 with TF32 allowed"};
}

std::map<ir::ValueId, plan::MemoryFormat> channel_block_preferences(const ir::Graph& graph,
                                                                    const ir::Node& node) {
  std::map<ir::ValueId, plan::MemoryFormat> layout_preferences;
  if (const auto* product = node.as<ir::MatMul>();
      product != nullptr && match::has_weights(graph, *product)) {
    const int last = static_cast<int>(node.domain.size()) - 1;
    portable::prefer_blocks(graph, product->a.element, last, layout_preferences);
    for (const ir::Store& store : node.stores) {
      portable::prefer_blocks(graph, graph.load(store.value, store.index), last, layout_preferences);
      portable::prefer_blocks(graph, store.element, last, layout_preferences);
    }
  }
  return node.as<ir::Conv>() == nullptr ? layout_preferences : portable::blocks_for_convolution(graph, node);
}

std::map<ir::ValueId, plan::MemoryFormat> channel_block_preferences(const plan::Site& site,
                                                                    ir::NodeId later) {
  auto layout_preferences = channel_block_preferences(site.graph, site.node());
  layout_preferences.merge(channel_block_preferences(site.graph, site.graph.nodes[later]));
  return layout_preferences;
}

void add_conversions(const plan::Site& site, const Convolution& problem, plan::Offer& offer) {
  portable::add_conversions(site, problem.conv, problem.vector_width(), offer, problem.reads_partial_chunks);
  // Weights that are not constant are packed in each run.
  const ir::Operand& weights = problem.conv.weights;
  if (!site.graph.is_constant(weights.element))
    offer.conversions.push_back(2 * plan::count_of(weights.shape) * byte_size(weights.type));
}

void read_in_chunks(plan::Builder& builder, Convolution& problem) {
  portable::read_in_vectors(builder, problem.conv, problem.vector_width(), problem.reads_partial_chunks);
  problem.k_per_tap = problem.conv.weights.shape[1];
}

bool has_pixels_end_to_end(const plan::Builder& builder, const Convolution& problem) {
  plan::Signature signature(builder);
  return std::ranges::all_of(problem.conv.sources, [&](const Operand& source) {
    // A bulk copy cannot mask the unused end of a last chunk, which may hold anything.
    if (source.element.op() == ir::Op::select) return false;
    Shape chunks = source.shape;
    chunks[1] = chunks[1] / problem.vector_width();
    Index index = axes(chunks);
    index[1] = index[1] * problem.vector_width();
    const Expr load = signature.flatten(source.at(index));
    if (load.op() != ir::Op::load || !condition_of(load).is(1)) return false;
    index.erase(index.begin() + 1);
    const Expr start = index_of(load)[0] - ravel(index, problem.positions()) * problem.vector_width();
    return (start.axes_used() & ~2U) == 0;
  });
}

void write_locate(plan::Builder& builder, KernelWriter& writer, const Convolution& problem,
                  std::string_view parameters, Index index, const Expr& wanted) {
  const Expr in_picture = remove_padding(problem, index);
  codegen::CudaExpressions code = writer.body();
  if (problem.is_int8() && !problem.zero.is(0) && !in_picture.is(1)) {
    const ir::ValueId padding =
        builder.materialize({problem.input_type(), {kChunkBytes}, cast(problem.input_type(), problem.zero)},
                            plan::MemoryFormat::row_major(1));
    code.line(fmt::format("if (!{}) return {{{}, true}};", code.text(in_picture),
                          KernelWriter::pointer(writer.signature().read(padding))));
  }
  Expr chunk = index[1];
  for (const Operand& source : problem.conv.sources) {
    const Expr chunks = source.shape[1] / problem.vector_width();
    index[1] = chunk * problem.vector_width();
    const auto [whole, channels] = portable::without_mask(source);
    const Expr load = writer.signature().flatten(whole.at(index));
    const Expr bytes = source.shape[1].is(channels)
                           ? kChunkBytes
                           : clamp(channels - index[1], 0, problem.vector_width()) * byte_size(source.type);
    const std::string rest = bytes.is(kChunkBytes) ? "" : ", " + code.text(bytes);
    const Expr is_here = lt(chunk, chunks);
    const std::string from =
        load.op() == ir::Op::load ? KernelWriter::address(code, load.id(), index_of(load)[0]) : "nullptr";
    const Expr is_read =
        load.op() == ir::Op::load ? wanted & in_picture & condition_of(load) : ir::boolean(false);
    if (&source == &problem.conv.sources.back()) {
      code.line(fmt::format("return {{{}, {}{}}};", from, code.text(is_read & is_here), rest));
    } else {
      const std::string is_wanted = code.text(is_read);
      code.line(fmt::format("if ({}) return {{{}, {}{}}};", code.text(is_here), from, is_wanted, rest));
    }
    chunk = chunk - chunks;
  }
  writer.function("Chunk", "locate", parameters, code);
}

void write_gather(KernelWriter& writer, std::string_view parameters, std::vector<Expr> elements,
                  const std::function<void(codegen::CudaExpressions&, const std::vector<Expr>&)>& use) {
  for (Expr& element : elements)
    element = codegen::with_coarse_comparisons(writer.signature().flatten(element));
  codegen::CudaExpressions code = writer.body();
  int count = 0;
  for (const VectorAccess& load : join_loads(elements, writer.signature())) {
    const std::string holder = fmt::format("loaded{}", count++);
    write_load(code, load, "const auto " + holder);
    bind_load(code, load, holder);
    bind_quantized_values(code, load, holder, elements);
  }
  use(code, elements);
  writer.function("void", "load", parameters, code);
}

Expr rounded_for_tensor_cores(DataType type, const Expr& weight) {
  if (type != DataType::f32) return weight;
  constexpr int64_t kDroppedBits = (1 << 13) - 1;
  const Expr bits = bitcast(DataType::u32, weight) + (kDroppedBits + 1) / 2;
  return select(eq(weight, weight), bitcast(type, bits & (UINT32_MAX - kDroppedBits)), weight);
}

bool write_weights(plan::Builder& builder, KernelWriter& writer, DataType type, const Shape& shape,
                   const std::function<Expr(const Index&)>& element, std::string_view name) {
  const ir::ValueId packed =
      builder.materialize({type, shape, element(axes(shape))}, plan::MemoryFormat::row_major(shape.size()));
  writer.input(name, packed);
  return builder.graph().values[packed].constant.has_value();
}

void write_geometry(KernelWriter& writer, const Convolution& problem) {
  writer.size("batch", problem.domain[0]);
  writer.size("height", problem.domain[2]);
  writer.size("width", problem.domain[3]);
  for (const size_t i : {0, 1}) {
    const std::string direction = i == 0 ? "Down" : "Across";
    writer.constant("Taps" + direction, problem.taps(i));
    writer.constant("Stride" + direction, problem.conv.strides[i]);
    writer.constant("Dilation" + direction, problem.conv.dilations[i]);
  }
}

Shape padded_picture_shape(const Convolution& problem) {
  // Tiles reach past the picture. The range must include that, or the simplifier would remove the bounds
  // check.
  constexpr int kOverhang = 1024;
  Shape shape = problem.conv.sources[0].shape;
  for (const size_t i : {0, 1}) shape[i + 2] = shape[i + 2] + max(problem.conv.pads_before[i], 0) + kOverhang;
  return shape;
}

Index position_in_padded_picture(KernelWriter& writer, const Convolution& problem) {
  const Shape shape = padded_picture_shape(problem);
  return {writer.coordinate("n", problem.domain[0]), 0, writer.coordinate("y", shape[2]),
          writer.coordinate("x", shape[3])};
}

}  // namespace nnpass::kernels::cuda
