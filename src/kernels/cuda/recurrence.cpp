// cuda.recurrence: see recurrence.cuh.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/integers.h"
#include "ir/recurrence.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cuda/kernel_writer.h"
#include "kernels/cuda/offers.h"
#include "plan/dense.h"

namespace nnpass::kernels::cuda {
namespace {

/// How a cluster shares a recurrent layer's weights.
struct ClusterShare {
  static constexpr int64_t kSlices = 8;
  static constexpr int64_t kChunkBytes = 16;

  ClusterShare(const ir::Node& node, int64_t cluster) : blocks(cluster) {
    // Beside the weights, for the gates.
    constexpr int64_t kOtherRegisters = 72;
    const int64_t all_units = *node.domain[4].as_int();
    width = round_up(all_units, 4 * std::max(kSlices, blocks));
    products = weights_in_group(node) / (all_units * all_units);
    const int64_t registers = std::min<int64_t>(65536 / round_up(threads(), 128), 248);
    register_chunks = std::clamp<int64_t>((registers - kOtherRegisters) / 4, 1, products * chunks());
  }

  int64_t threads() const { return width / blocks * kSlices; }
  /// Of one product, for each thread.
  int64_t chunks() const { return width / (4 * kSlices); }
  int64_t shared_bytes() const {
    return kChunkBytes + 8 * width + (products * chunks() - register_chunks) * threads() * kChunkBytes;
  }
  bool fits(const Target& target) const {
    return threads() <= target.max_workgroup_size && shared_bytes() <= target.max_shared_bytes;
  }

  int64_t blocks;
  int64_t width;  ///< The units, padded.
  int64_t products;
  int64_t register_chunks;
};

/// As (group, block, product, chunk, thread, element), with the products of all stages.
ir::ValueId pack_recurrent_weights(plan::Builder& builder, const ir::Node& node, const ClusterShare& share) {
  const ir::Recurrence& recurrence = *node.runs<ir::Recurrence>();
  const auto operands = node.as<ir::Routine>()->inputs.begin();
  const ir::Operand weights =
      ir::Concat{1, {operands + recurrence.variables, operands + recurrence.first_term()}}.joined();
  const ir::Shape shape = {weights.shape[0], share.blocks,    share.products,
                           share.chunks(),   share.threads(), 4};
  const ir::Index at = axes(shape);
  const ir::Index source = {at[0], at[2],
                            at[1] * (share.width / share.blocks) + at[4] / ClusterShare::kSlices,
                            (at[3] * ClusterShare::kSlices + at[4] % ClusterShare::kSlices) * 4 + at[5]};
  return builder.materialize(
      {DataType::f32, shape, guarded(inside(source, weights.shape), weights.at(source))},
      plan::MemoryFormat::row_major(shape.size()));
}

void write_updates(KernelWriter& writer, const ir::Recurrence& recurrence, int terms) {
  codegen::CudaExpressions code = writer.body();
  const auto bind_all = [&](std::string_view array, int first, int count) {
    for (int i = 0; i < count; ++i) {
      code.line(fmt::format("const float {0}{1} = {0}[{1}];", array, i));
      code.bind(ir::local(first + i, DataType::f32), fmt::format("{}{}", array, i));
    }
  };
  bind_all("variables", 0, recurrence.variables);
  bind_all("sums", recurrence.sum_local(0), ir::Recurrence::kMostProducts);
  bind_all("terms", recurrence.term_local(0), terms);
  for (size_t stage = 0; stage < recurrence.stages.size(); ++stage) {
    code.open(fmt::format("if (stage == {})", stage));
    for (int i = 0; i < recurrence.variables; ++i)
      code.line(fmt::format("variables[{}] = {};", i, code.text(recurrence.stages[stage].updates[i])));
    code.close();
  }
  writer.function("void", "update", "int stage, float* variables, const float* sums, const float* terms",
                  code);
}

void add_recurrence(plan::Builder& builder, const ir::Node& node, ir::ValueId result,
                    const ClusterShare& share) {
  const ir::Recurrence& recurrence = *node.runs<ir::Recurrence>();
  const std::span<const ir::Operand> inputs = node.as<ir::Routine>()->inputs;
  const std::span<const ir::Operand> terms = inputs.subspan(recurrence.first_term());
  const ir::ValueId weights = pack_recurrent_weights(builder, node, share);
  const int64_t first_products = *inputs[recurrence.variables].shape[1].as_int();

  KernelWriter writer(builder, "recurrence");
  writer.constant("Blocks", share.blocks);
  writer.constant("Units", share.width / share.blocks);
  writer.constant("AllUnits", *node.domain[4].as_int());
  writer.constant("Groups", *node.domain[2].as_int());
  writer.constant("Chunks", share.chunks());
  writer.constant("RegisterChunks", share.register_chunks);
  writer.constant("Variables", recurrence.variables);
  writer.constant("Terms", std::ssize(terms));
  writer.constant("FirstProducts", first_products);
  writer.constant("SecondProducts", share.products - first_products);
  writer.constant("FirstSource", recurrence.stages.front().source);
  writer.constant("SecondSource", recurrence.stages.back().source);
  writer.condition("HasConstantWeights", builder.graph().values[weights].constant.has_value());
  writer.size("steps", node.domain[0]);
  writer.input("weights", weights);
  write_updates(writer, recurrence, static_cast<int>(terms.size()));

  const ir::Expr step = writer.coordinate("step", node.domain[0]);
  const ir::Index unit = {writer.coordinate("group", node.domain[2]),
                          writer.coordinate("row", node.domain[3]),
                          writer.coordinate("unit", node.domain[4])};
  const auto write_loads = [&](std::string_view name, std::string_view parameters,
                               std::span<const ir::Operand> operands, const ir::Index& at) {
    codegen::CudaExpressions code = writer.body();
    for (size_t i = 0; i < operands.size(); ++i)
      code.line(fmt::format("to[{}] = {};", i, code.text(writer.signature().flatten(operands[i].at(at)))));
    writer.function("void", name, fmt::format("{}int group, int row, int unit, float* to", parameters), code);
  };
  write_loads("start", "", inputs.first(recurrence.variables), unit);
  write_loads("fetch_terms", "int step, ", terms, {step, unit[0], unit[1], unit[2]});
  codegen::CudaExpressions code = writer.body();
  for (int i = 0; i < node.domain[1].bounds().max; ++i) {
    const ir::Expr offset = ravel({step, i, unit[0], unit[1], unit[2]}, node.domain);
    code.line(fmt::format("*({}) = variables[{}];",
                          KernelWriter::address(code, writer.signature().write(result), offset), i));
  }
  writer.function("void", "store", "int step, int group, int row, int unit, const float* variables", code);

  writer.finish({.grid = {node.domain[2] * node.domain[3] * share.blocks, 1, 1},
                 .workgroup = {static_cast<int>(share.threads()), 1, 1},
                 .dynamic_shared_bytes = static_cast<int>(share.shared_bytes()),
                 .cluster = {static_cast<int>(share.blocks), 1, 1}},
                1);
}

/// Small blocks have the shortest steps, as long as all clusters run at once.
int64_t usual_cluster(const ir::Node& node, const Target& target, const std::vector<int64_t>& choices) {
  constexpr int64_t kLargestPortableCluster = 8;
  const int64_t sequences = (node.domain[2] * node.domain[3]).bounds().max;
  int64_t blocks = choices.front();
  for (const int64_t more : choices) {
    const bool is_worthwhile = ClusterShare(node, blocks).threads() > (blocks == 1 ? 512 : 256);
    if (is_worthwhile && more <= kLargestPortableCluster && sequences * more <= target.processors)
      blocks = more;
  }
  return blocks;
}

}  // namespace

plan::Answer offer_recurrence(plan::Site& site) {
  // With more sequences, a product of them all does better than one cluster after another.
  constexpr int64_t kMostWaves = 8;
  const ir::Node& node = site.node();
  if (node.runs<ir::Recurrence>() == nullptr) return plan::Decline{"takes only Recurrence"};
  if (ir::result_type(node, 0) != DataType::f32) return plan::Decline{"it is not in float32"};
  std::vector<int64_t> choices;
  for (int64_t blocks = 1; blocks <= (site.target.compute_capability >= 90 ? 16 : 1); blocks *= 2) {
    if (ClusterShare(node, blocks).fits(site.target)) choices.push_back(blocks);
  }
  if (choices.empty()) return plan::Decline{"its weights do not fit a cluster's registers and shared memory"};
  const ClusterShare share(node, site.knob("cluster", usual_cluster(node, site.target, choices), choices));
  const int64_t resident = std::max<int64_t>(256 / share.threads(), 1) * site.target.processors;
  if ((node.domain[2] * node.domain[3] * share.blocks).bounds().max > kMostWaves * resident)
    return plan::Decline{"there are too many sequences to hold the weights for each"};
  return plan::offer_with_dense_result(
      node, 1, [share](plan::Builder& builder, const ir::Node& own, ir::ValueId result) {
        add_recurrence(builder, own, result, share);
      });
}

}  // namespace nnpass::kernels::cuda
