// What the kernels for Conv and MatMul have in common.
#pragma once

#include <map>
#include <optional>

#include "kernel/writer.h"
#include "plan/kernel.h"

namespace nnpass::backends::shared {

/// The same computation as a MatMul whose domain is (batch, row, column). For a Conv these are its groups,
/// pixels and output channels, and the depth runs over the taps, and within each over the input channels.
/// `padding` lies round its input.
ir::Node as_batched_product(const ir::Node& node, const ir::Expr& padding = 0);

/// Why a node that `as_batched_product` gave is better left to a reduction, if it is.
std::optional<plan::Decline> is_too_thin(const ir::Node& product);

/// The same stores, given where each point of the old domain is in the new one.
std::vector<ir::Store> moved_stores(const std::vector<ir::Store>& stores, const ir::Index& old_point,
                                    const ir::Expr& wanted = ir::boolean(true));

/// For a Conv, asks for 16 bytes of channels side by side in the pictures that it reads and writes.
std::map<ir::ValueId, plan::Arrangement> wishes_of_product(const plan::Site& site, const ir::Node& node);
inline auto wishes_of_product(const plan::Site& site) { return wishes_of_product(site, site.node()); }

/// How many pieces to cut the depth into, so that few workgroups still fill the device.
int64_t usual_depth_pieces(const Target& target, int64_t groups, int64_t rounds, int64_t fewest_rounds);

/// For each round: `fetch` it into registers, `publish` that in shared memory, and `multiply`. A round is
/// fetched while the one before is multiplied.
void pipeline_rounds(kernel::Writer& writer, const ir::Expr& rounds,
                     const std::function<void(const ir::Expr&)>& fetch, const kernel::Writer::Body& publish,
                     const kernel::Writer::Body& multiply);

/// The sums over pieces of the depth, between the step that computes them and the one that adds them up.
class PartialSums {
 public:
  PartialSums(plan::Builder& builder, ir::Shape domain, int column_axis, int pieces,
              DataType type = DataType::f32);

  /// What the first step carries out instead of the node's stores.
  ir::Store store(const ir::Expr& piece) const;
  void add_last_step(const std::vector<ir::Store>& stores) const;

 private:
  ir::Index place(const ir::Expr& piece) const;

  plan::Builder& builder_;
  ir::Shape domain_;
  int column_axis_;
  int pieces_;
  DataType type_;
  ir::ValueId value_;
};

}  // namespace nnpass::backends::shared
