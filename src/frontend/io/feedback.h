// An output as the next frame's input. The program gets the stored history as an input with one more
// dimension in front, which is 0 after a reset and otherwise 1, and writes the next as an output.
#pragma once

#include <span>
#include <string_view>

#include "frontend/io/feedback_option.h"
#include "frontend/io/pictures.h"
#include "frontend/ops/lower.h"
#include "ir/graph.h"

namespace nnpass::io {

/// From "INPUT=OUTPUT,KEY=VALUE,...".
FeedbackOption parse_feedback(std::string_view text);

/// Checks the names, and adds the motion vectors that the model does not take itself.
void add_motion_inputs(ops::Model& model, ops::InputShapes& shapes, std::span<const FeedbackOption> feedback);

/// A key-value cache that is fed back cannot grow to a length that is data, so it keeps its number of places.
void keep_cache_sizes(ops::Model& model, std::span<const FeedbackOption> feedback);

/// Nothing that is bound says what size a fed-back input has in this frame, so it follows another input.
/// A size that follows none must be one along which the state grows.
void follow_other_inputs(const ops::Model& model, std::span<const FeedbackOption> feedback,
                         InputExtents& extents);

void add_feedback(ir::Graph& graph, std::span<const FeedbackOption> feedback, const InputExtents& extents);

}  // namespace nnpass::io
