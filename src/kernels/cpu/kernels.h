#pragma once

#include <map>

#include "plan/kernel.h"

namespace nnpass::cpu {

/// A pointwise convolution and the depthwise one after it.
/// The counts of `outputs` dot products of `k` terms, in runs of `columns` that are padded to whole vectors.
plan::Work work_of_product(const plan::Site& site, double outputs, double k, int64_t columns);

plan::Answer offer_expand_depthwise(plan::Site& site);
plan::Answer offer_attention(plan::Site& site);
plan::Answer offer_winograd(plan::Site& site);
plan::Answer offer_depthwise(plan::Site& site);
plan::Answer offer_four_bit_product(plan::Site& site);
plan::Answer offer_conv(plan::Site& site);
plan::Answer offer_matmul(plan::Site& site);

// The fallbacks: together these two can run any node, through its definition.
plan::Answer offer_map(plan::Site& site);
plan::Answer offer_reduce(plan::Site& site);

// For routines.
plan::Answer offer_compaction(plan::Site& site);
plan::Answer offer_recurrence(plan::Site& site);
plan::Answer offer_scan(plan::Site& site);
plan::Answer offer_scatter(plan::Site& site);
plan::Answer offer_sort(plan::Site& site);
plan::Answer offer_suppression(plan::Site& site);

/// Null unless the node is a convolution that computes in float32 and has weights.
const ir::Conv* as_float_conv(const ir::Node& node);
/// The layout preferences for every tensor that a convolution reads or writes.
std::map<ir::ValueId, plan::MemoryFormat> channels_last_preferences(const plan::Site& site,
                                                                    const ir::Node& node);

}  // namespace nnpass::cpu
