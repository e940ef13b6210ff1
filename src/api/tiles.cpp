#include <nlohmann/json.hpp>

#include "api/common/boundary.h"
#include "api/programs.h"
#include "compile/compile.h"
#include "compile/declared_sizes.h"
#include "nnpass/nnpass_tiles.h"
#include "tiling/tiling.h"

namespace nnpass::api {
namespace {

/// A size that the model fixes is the tile's.
void fit_tiles_to(const ops::Input& input, tiling::Request& request) {
  const size_t rank = request.sizes.size();
  require(!input.shape || input.shape->size() == rank, "input {} does not have rank {}", quote(input.name),
          rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t fixed = input.shape ? (*input.shape)[axis].size.value_or(0) : 0;
    const int64_t size = request.sizes[axis];
    int64_t& tile = request.largest_tile[axis];
    require(0 < size && size <= INT32_MAX && tile > 0, "axis {} cannot have a size of {} and tiles of {}",
            axis, size, tile);
    require(fixed <= std::min(size, tile), "the model fixes axis {} at {}, which is more than {}", axis,
            fixed, std::min(size, tile));
    if (fixed > 0) tile = fixed;
    request.is_fixed.push_back(fixed > 0);
  }
}

nlohmann::json cut_as_json(const tiling::Cut& cut, const std::vector<std::string>& outputs) {
  nlohmann::json json = {{"axis", cut.axis}};
  for (size_t i = 0; i < outputs.size(); ++i) json["output_axes"][outputs[i]] = cut.output_axes[i];
  for (const tiling::Tile& tile : cut.tiles) {
    nlohmann::json entry = {{"start", tile.start}, {"size", tile.size}};
    for (size_t i = 0; i < outputs.size(); ++i) {
      const tiling::Piece& piece = tile.pieces[i];
      entry["outputs"][outputs[i]] = {{"size", piece.size}, {"skip", piece.skip}, {"count", piece.count}};
    }
    json["tiles"].push_back(std::move(entry));
  }
  return json;
}

nnpass_text report_tiles(const nnpass_graph& graph, nnpass_options options, tiling::Request request) {
  const auto input = std::ranges::find(graph.model.inputs, request.input, &ops::Input::name);
  require(input != graph.model.inputs.end(), "the model has no input {}", quote(request.input));
  fit_tiles_to(*input, request);
  for (const auto& [key, value] : options.settings) {
    if (key == "output") request.outputs.push_back(value);
  }
  std::erase_if(options.settings, [](const auto& setting) { return setting.first == "output"; });
  if (request.outputs.empty()) request.outputs = graph.model.outputs;

  compile::Options settings = compile_options(graph, &options);
  settings.shapes.erase("");
  for (size_t axis = 0; axis < request.sizes.size(); ++axis)
    settings.sizes.erase(compile::name_of_size(*input, axis, settings));
  ops::Model model = graph.model;
  auto& declared = model.inputs[input - graph.model.inputs.begin()].shape;
  for (size_t axis = 0; declared && axis < declared->size(); ++axis) (*declared)[axis].size.reset();
  request.lower = [&](const std::vector<int64_t>& sizes) {
    std::vector<ir::Interval>& shape = settings.shapes[input->name] = {};
    for (const int64_t size : sizes) shape.push_back({size, size});
    return compile::lower(model, settings);
  };
  nlohmann::json cuts = nlohmann::json::array();
  for (const tiling::Cut& cut : tiling::plan_cuts(request)) cuts.push_back(cut_as_json(cut, request.outputs));
  return {nlohmann::json{{"cuts", cuts}}.dump(2, ' ', false, nlohmann::json::error_handler_t::replace)};
}

}  // namespace
}  // namespace nnpass::api

nnpass_status nnpass_graph_plan_tiles(const nnpass_graph* graph, const nnpass_options* options,
                                      const char* input, size_t rank, const int64_t* sizes,
                                      const int64_t* tile_sizes, nnpass_text** report) {
  using namespace nnpass::api;
  return create(report, [&] {
    const auto whole = given_array(sizes, rank, "sizes");
    const auto tile = given_array(tile_sizes, rank, "tile_sizes");
    return report_tiles(given(graph, "graph"), options != nullptr ? *options : nnpass_options(),
                        {.input = given_text(input, "input"),
                         .sizes = {whole.begin(), whole.end()},
                         .largest_tile = {tile.begin(), tile.end()}});
  });
}
