// From ONNX Runtime's nodes to a graph of ours.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "apps/ort/nodes.h"

namespace nnpass::ort {

/// Some nodes as a model of their own.
struct Model {
  std::span<const Node> nodes;
  Opsets opsets;
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;

  /// As an ONNX file, which unlike the graph API can name free sizes and hold 4-bit weights. It has the
  /// constants that `holds` picks.
  std::string to_onnx(bool (*holds)(const Edge&)) const;
  Graph to_graph() const;
};

}  // namespace nnpass::ort
