#include "passes/optimize.h"

#include "passes/passes.h"
#include "passes/sensitivity.h"

namespace nnpass::passes {

void run(ir::Graph& graph, const Options& options, Precision precision, bool is_host) {
  if (options.dead_code) remove_dead_code(graph);
  if (options.constant_folding) fold_constants(graph);
  if (options.common_subexpressions) merge_common_subexpressions(graph);
  if (options.fusion) {
    dequantize_late(graph);
    inline_views(graph);
    merge_sibling_extremes(graph);
    absorb_epilogues(graph);
    inline_into_operands(graph);
    inline_maps(graph);
    inline_concats(graph);
    fold_requantization(graph);
  }
  if (precision != Precision::f32) {
    const std::vector<bool> keeps_float32 = mark_sensitive(graph, options.float32_nodes);
    if (precision == Precision::f16) narrow_to_float16(graph, keeps_float32);
  }
  if (options.batch_norm) fold_batch_norm(graph);
  if (options.fusion) {
    merge_summed_convolutions(graph);
    merge_sibling_products(graph);
    flatten_patches(graph);
    if (!is_host) shrink_upsampled_convolutions(graph);
  }
  if (options.constant_folding) hoist_constants(graph);
  if (options.dead_code) remove_dead_code(graph);
  pack_four_bit_weights(graph, is_host);

  for (ir::Node& node : graph.nodes) {
    if (node.runs<ir::Loop>() == nullptr) continue;
    std::shared_ptr<const ir::Graph>& body =
        std::get<ir::Loop>(std::get<ir::Routine>(node.core).algorithm).body;
    ir::Graph optimised = *body;
    run(optimised, options, precision, is_host);
    body = std::make_shared<const ir::Graph>(std::move(optimised));
  }
}

}  // namespace nnpass::passes
