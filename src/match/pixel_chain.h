// Nodes that pass values to each other only within a pixel: maps, concatenations, reductions over channels
// and products with constant weights. A token of a transformer is a pixel too. Any of them may read other
// tensors anywhere, so a chain may begin with a gather or a small convolution.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace nnpass::match {

/// All nodes as expressions over one space of pixels, whose axes come first.
class PixelChain {
 public:
  /// The two factors of a product's terms, of which the second is the same for every pixel.
  struct Layer {
    DataType type = DataType::f16;
    ir::Expr input;
    ir::Expr weight;
  };

  struct Member {
    ir::NodeId id = -1;
    /// A Map or a Reduce. Its domain is the pixels and then the channels, which have fixed extents.
    ir::Node node;
    ir::Shape channels;
    ir::Shape terms;  ///< What a Reduce goes over.
    std::optional<Layer> layer;
    /// The values that it reads, and that no member writes.
    std::vector<ir::ValueId> outside_inputs;
    std::vector<ir::ValueId> inside_inputs;

    int64_t channel_count() const;
    int64_t term_count() const;
  };

  /// The longest chain from `first` on. It ends before the first node that reads one of its values and cannot
  /// join, or after which `fits` would say no.
  static std::optional<PixelChain> from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first,
                                        const std::function<bool(const PixelChain&)>& fits);

  const ir::Shape& pixels() const { return pixels_; }
  /// Writers come before their readers.
  const std::vector<Member>& members() const { return members_; }
  /// The position in `members` of the one that writes the value.
  std::optional<size_t> writer_of(ir::ValueId value) const;
  std::vector<size_t> readers_of(ir::ValueId value) const;
  /// Whether a member's value has to be stored.
  bool is_needed_outside(const ir::Uses& uses, ir::ValueId value) const;

  /// Whether it can differ between pixels by their coordinates.
  bool varies_with_pixel(const ir::Expr& expr) const { return (expr.axes_used() & pixel_axes()) != 0; }

 private:
  uint32_t pixel_axes() const { return (1U << pixels_.size()) - 1; }
  /// Whether it is known when compiling, for each channel and term.
  bool is_of_channel(const ir::Expr& expr) const;
  bool start(const ir::Graph& graph, ir::NodeId id, uint32_t channel_axes);
  void grow(const ir::Graph& graph, const ir::Uses& uses, const std::function<bool(const PixelChain&)>& fits);
  bool take_reader(const ir::Graph& graph, ir::NodeId id);
  bool take_writer(const ir::Graph& graph, ir::NodeId id, ir::ValueId value);
  void take_writers(const ir::Graph& graph, const ir::Uses& uses);
  bool take_matching(const ir::Graph& graph, ir::NodeId id, const ir::Index& own, const ir::Index& placed,
                     const ir::Shape& shape);
  bool add(const ir::Graph& graph, ir::NodeId id, ir::Index point);
  bool reads_within_pixel(const Member& reader, const Member& writer) const;

  ir::Shape pixels_;
  std::vector<Member> members_;
};

}  // namespace nnpass::match
