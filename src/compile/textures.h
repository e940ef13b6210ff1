// Textures in place of a model's inputs and outputs. Their decoding and encoding are ordinary primitives, so
// they work, and fuse, on every back end.
#pragma once

#include <span>
#include <string_view>

#include "compile/texture_option.h"
#include "ir/graph.h"
#include "ops/lower.h"

namespace nnpass::compile {

/// From "PORT=FORMAT,KEY=VALUE,...".
TextureOption parse_texture(std::string_view text);

/// Like ops::lower. `shapes` gives the sizes of the textures, before any padding.
ir::Graph lower_with_textures(const ops::Model& model, ops::InputShapes shapes,
                              std::span<const TextureOption> textures, const ops::Extension* extension);

/// Has the readers of a decoded texture decode it themselves. It comes after the optimiser, which does more
/// for plain loads.
void fuse_texture_decoding(ir::Graph& graph, std::span<const TextureOption> textures);

}  // namespace nnpass::compile
