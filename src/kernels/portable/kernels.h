// The kernels that every GPU API shares. They are written in the kernel language.
#pragma once

#include <vector>

#include "plan/kernel.h"

namespace nnpass::portable {

std::vector<plan::Kernel> kernels();

// Each kernel is in the file of its name.
plan::Answer offer_attention(plan::Site& site);
plan::Answer offer_bottleneck(plan::Site& site);
plan::Answer offer_decode_attention(plan::Site& site);
plan::Answer offer_expand_depthwise(plan::Site& site);
plan::Answer offer_four_bit_product(plan::Site& site);
plan::Answer offer_moments(plan::Site& site);
plan::Answer offer_pixel_chain(plan::Site& site);
plan::Answer offer_rows(plan::Site& site);
plan::Answer offer_map(plan::Site& site);
plan::Answer offer_separable(plan::Site& site);
plan::Answer offer_matrix_product(plan::Site& site);
plan::Answer offer_reduce(plan::Site& site);
plan::Answer offer_tiled_product(plan::Site& site);

// For routines.
plan::Answer offer_compaction(plan::Site& site);
plan::Answer offer_recurrence(plan::Site& site);
plan::Answer offer_scan(plan::Site& site);
plan::Answer offer_scatter(plan::Site& site);
plan::Answer offer_sort(plan::Site& site);
plan::Answer offer_suppression(plan::Site& site);

/// Adds the step for a Map. Its stores may write any part of a value.
void add_map(plan::Builder& builder, const ir::Node& node);
/// Adds the steps for a node whose core is a Reduce.
void add_reduce(plan::Builder& builder, const ir::Node& node);
/// What they do, where that node stands for the site's.
plan::Work reduce_work(const plan::Site& site, const ir::Node& definition);

}  // namespace nnpass::portable
