// The passes, in the order that `run` calls them.
#pragma once

#include "ir/graph.h"

namespace nnpass::passes {

void remove_dead_code(ir::Graph& graph);

/// Computes what depends on constants alone. What only a Conv or MatMul operand reads goes into that operand
/// instead, so that weights are rounded and copied once, when they are packed. Large results that
/// are equal are computed once.
void fold_constants(ir::Graph& graph);

void merge_common_subexpressions(ir::Graph& graph);

// Fusion. A fused 16-bit intermediate is no longer rounded.

/// Whatever reads a dequantised tensor reads its bytes. A product of two such multiplies quantised values,
/// and scales its sums.
void dequantize_late(ir::Graph& graph);
/// Maps and Reduces read through views.
void inline_views(ir::Graph& graph);
/// A minimum and a maximum of one tensor, as dynamic quantisation takes them, read it once.
void merge_sibling_extremes(ir::Graph& graph);
/// A Conv, MatMul or Reduce takes the Maps that follow it into its stores.
void absorb_epilogues(ir::Graph& graph);
/// Operands read through views; a Conv also takes over a zero padding or a joining of channels before it.
void inline_into_operands(ir::Graph& graph);
/// Maps and Reduces compute the Maps that they read, where that repeats no real work. So do the stores of a
/// Conv or MatMul, for a product of scales.
void inline_maps(ir::Graph& graph);
/// A Concat that would have to copy, as in a rotary embedding or a roll, becomes a choice in its one reader.
void inline_concats(ir::Graph& graph);
/// Where quantised values or their sums are quantised again, all the scales become one factor for each term.
void fold_requantization(ir::Graph& graph);

/// Stores and multiplies float32 as float16 around Convs and MatMuls, but for what could overflow and what
/// `mark_sensitive` found.
void narrow_to_float16(ir::Graph& graph, const std::vector<bool>& keeps_float32);

/// Moves a scale for each channel from a Conv's stores into its weights, and leaves one shift.
void fold_batch_norm(ir::Graph& graph);

/// The sum of two 1x1 convolutions, as where a residual block changes width, becomes one over both inputs.
void merge_summed_convolutions(ir::Graph& graph);

/// Products of one input with several matrices, as for queries, keys and values, become one with all their
/// columns.
void merge_sibling_products(ir::Graph& graph);

/// A convolution that cuts a picture of few channels into wide patches, as a vision transformer's first does,
/// becomes a 1x1 one with a channel for each element of a patch.
void flatten_patches(ir::Graph& graph);

/// A convolution of a picture that was doubled by repeating pixels becomes a smaller one of the picture
/// itself.
void shrink_upsampled_convolutions(ir::Graph& graph);

/// Turns each part of a store that is constant but for one axis into a small tensor.
void hoist_constants(ir::Graph& graph);

/// A MatMul reads 4-bit weights from constants that stay packed, in the form of match/four_bit.h.
void pack_four_bit_weights(ir::Graph& graph, bool is_host);

}  // namespace nnpass::passes
