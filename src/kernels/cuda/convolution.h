// What the convolution kernels share: their view of the GEMM, its layouts, and how its input is read.
//
// A chunk is a 16-byte vector of consecutive channels: the unit of cp.async, and one row of an ldmatrix tile.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kernels/cuda/kernel_writer.h"
#include "kernels/portable/parts/channel_blocks.h"
#include "match/gemm.h"

namespace nnpass::kernels::cuda {

/// A dot product of two chunks takes as long in any type as its 8 multiply-adds of float16.
inline constexpr double kOperationsInChunk = 16;

/// A GEMM with fixed channel counts. `conv` holds its operands with the channels as their second axis.
struct Convolution : match::GemmShape {
  ir::Conv conv;
  ir::Shape domain;
  std::vector<ir::Store> stores;
  /// The input's zero point. Only an int8 GEMM has one.
  ir::Expr zero;
  /// Set by a kernel that honours Chunk::bytes, and so needs no copy of an input whose last chunk is partial.
  bool reads_partial_chunks = false;
  /// Set by a kernel that multiplies float32 as bfloat16 parts.
  bool is_in_parts = false;

  DataType type() const { return conv.weights.type; }
  bool is_int8() const { return zero.defined(); }
  DataType input_type() const { return conv.sources[0].type; }
  DataType accumulator_type() const { return is_int8() ? DataType::i32 : DataType::f32; }
  /// The number of elements in a 16-byte vector.
  int vector_width() const;
  int64_t inputs_per_group() const { return *k_per_tap.as_int(); }
  int64_t outputs_per_group() const { return *columns.as_int(); }
  /// The number of output pixels, at the largest sizes.
  int64_t pixel_count() const;
  /// The input chunks of one group, after `read_in_chunks` has padded the sources.
  int64_t input_chunks() const;

  /// The weight, or zero where `index` lies beyond the channels.
  ir::Expr weight_or_zero(const ir::Expr& group, ir::Index index,
                          const ir::Expr& exists = ir::boolean(true)) const;
  /// The input at (n, channel, position in the padded picture...), or zero.
  ir::Expr padded_input(ir::Index index, const ir::Expr& wanted) const;
};

/// Describes a Conv or a MatMul as a convolution. A 1-D picture becomes one row of a 2-D one. A MatMul has no
/// spatial dimensions, and one group for each right-hand matrix. Returns nothing for other nodes, for channel
/// counts that vary, and for sizes that need more than 32 bits.
std::optional<Convolution> as_convolution(const ir::Node& node);

/// Like `as_convolution`, but quantised operands give an int8 GEMM where possible. Call
/// `correct_for_zero_point` on the result.
std::optional<Convolution> as_convolution_of_any_type(const ir::Node& node);

/// For an int8 GEMM, makes the epilogue subtract the input zero point's contribution from the accumulators.
void correct_for_zero_point(plan::Builder& builder, Convolution& problem);

/// Why the tensor cores of the site's device cannot run it, if they cannot.
std::optional<plan::Decline> check_tensor_cores(const plan::Site& site, const Convolution& problem,
                                                bool uses_wgmma);

/// Prefers 16-byte channel blocks for each tensor that the node reads or writes along its channels. For a
/// MatMul, the channels are K and N.
std::map<ir::ValueId, plan::MemoryFormat> channel_block_preferences(const ir::Graph& graph,
                                                                    const ir::Node& node);

/// Those of the site's node, together with those of the node `later`.
std::map<ir::ValueId, plan::MemoryFormat> channel_block_preferences(const plan::Site& site, ir::NodeId later);

/// Lists the copies that `read_in_chunks` will make.
void add_conversions(const plan::Site& site, const Convolution& problem, plan::Offer& offer);

/// Makes the input readable in aligned 16-byte chunks, through portable::read_in_vectors.
void read_in_chunks(plan::Builder& builder, Convolution& problem);

/// Whether each chunk of channels is contiguous over all pixels of the batch, as a bulk copy needs. The
/// problem must be pointwise, and have been through `read_in_chunks`.
bool has_pixels_end_to_end(const plan::Builder& builder, const Convolution& problem);

/// Writes `Chunk locate(a, parameters)` for (n, chunk, position in the padded picture...).
void write_locate(plan::Builder& builder, KernelWriter& writer, const Convolution& problem,
                  std::string_view parameters, ir::Index index, const ir::Expr& wanted);

/// Writes a function that loads `elements` with the widest accesses, and hands their text to `use`.
void write_gather(KernelWriter& writer, std::string_view parameters, std::vector<ir::Expr> elements,
                  const std::function<void(codegen::CudaExpressions&, const std::vector<ir::Expr>&)>& use);

/// Rounds float32 weights to the nearest TF32. Tensor cores would truncate them, which biases every sum
/// toward zero.
ir::Expr rounded_for_tensor_cores(DataType type, const ir::Expr& weight);

/// Packs weights, and writes `name(a)` for them. True if they are constant.
bool write_weights(plan::Builder& builder, KernelWriter& writer, DataType type, const ir::Shape& shape,
                   const std::function<ir::Expr(const ir::Index&)>& element,
                   std::string_view name = "weights");

/// Writes `batch(a)`, `height(a)` and `width(a)`, and the taps, strides and dilations of a 2-D problem.
void write_geometry(KernelWriter& writer, const Convolution& problem);

/// A shape that covers every position of the padded input picture that a tile may reach.
ir::Shape padded_picture_shape(const Convolution& problem);

/// (n, -, y, x) for generated functions with parameters of those names, in the padded input picture.
ir::Index position_in_padded_picture(KernelWriter& writer, const Convolution& problem);

}  // namespace nnpass::kernels::cuda
