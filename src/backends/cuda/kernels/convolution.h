// What the convolution kernels share: one form of the problem, its layouts, and how its input is read.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cuda/kernels/kernel_writer.h"

namespace nnpass::backends::cuda {

struct Convolution {
  ir::Conv conv;
  ir::Shape domain;
  std::vector<ir::Store> stores;
  /// Of a product of bytes, the input's zero point.
  ir::Expr zero;

  DataType type() const { return conv.weights.type; }
  bool is_of_bytes() const { return zero.defined(); }
  DataType input_type() const { return conv.sources[0].type; }
  DataType sum_type() const { return is_of_bytes() ? DataType::i32 : DataType::f32; }
  size_t spatial_rank() const { return conv.strides.size(); }
  /// Elements in 16 bytes.
  int lanes() const;
  int64_t inputs_per_group() const { return *conv.weights.shape[1].as_int(); }
  int64_t outputs_per_group() const { return *conv.weights.shape[0].as_int() / conv.groups; }
  int64_t taps(size_t dimension) const { return *conv.weights.shape[dimension + 2].as_int(); }
  int64_t all_taps() const;
  /// How many input pixels that many neighbouring outputs span.
  int64_t reach(int64_t outputs, size_t dimension) const {
    return (outputs - 1) * conv.strides[dimension] + (taps(dimension) - 1) * conv.dilations[dimension] + 1;
  }
  /// (batch, spatial...) of the output.
  ir::Shape pixels() const;
  /// At the largest sizes.
  int64_t pixel_count() const;
  /// Of one group, once `read_in_chunks` has padded the sources.
  int64_t input_chunks() const;
  bool is_depthwise() const { return inputs_per_group() == 1 && outputs_per_group() == 1; }

  bool is_pointwise() const { return conv.is_pointwise(domain); }

  /// The weight, or zero where `index` lies beyond the channels.
  ir::Expr weight_or_zero(const ir::Expr& group, ir::Index index,
                          const ir::Expr& exists = ir::boolean(true)) const;
  /// The input at (n, channel, position in the padded picture...), or zero.
  ir::Expr padded_input(ir::Index index, const ir::Expr& wanted) const;
};

/// A Conv, with a 1-D picture as one row of a 2-D one; or a MatMul, as a convolution of one pixel with a
/// group for each matrix. Nothing if it is neither, has open channel counts or is too large for 32 bits.
std::optional<Convolution> as_convolution(const ir::Node& node);

/// The same, but a product of levels is one of bytes where it can be. Call `correct_for_zero` on that.
std::optional<Convolution> as_convolution_of_any_type(const ir::Node& node);

/// Makes the stores take the sums of bytes, less what the input's zero point added to them.
void correct_for_zero(plan::Builder& builder, Convolution& problem);

/// Why the tensor cores of the site's device cannot run it, if they cannot.
std::optional<plan::Decline> check_tensor_cores(const plan::Site& site, const Convolution& problem,
                                                bool uses_wgmma);

/// Adds a wish for blocks of 16 bytes along that axis, for each tensor that `expr` reads along it.
void wish_for_chunks(const ir::Graph& graph, const ir::Expr& expr, int axis,
                     std::map<ir::ValueId, plan::Arrangement>& wishes);

/// Blocks of 16 bytes of channels for each tensor that a Conv node reads or writes channel by channel. The
/// channels of a MatMul are its depth and its columns.
std::map<ir::ValueId, plan::Arrangement> channel_block_wishes(const ir::Graph& graph, const ir::Node& node);

/// shared::read_in_vectors, for chunks of 16 bytes.
void read_in_chunks(plan::Builder& builder, Convolution& problem);

/// Of a pointwise problem that is read in chunks: whether each chunk is one run of all the batch's pixels.
bool has_pixels_end_to_end(const plan::Builder& builder, const Convolution& problem);

/// Writes `Chunk locate(a, parameters)` for (n, chunk, position in the padded picture...).
void write_locate(plan::Builder& builder, KernelWriter& writer, const Convolution& problem,
                  std::string_view parameters, ir::Index index, const ir::Expr& wanted);

/// Writes a function that loads `elements` with the widest accesses, and hands their text to `use`.
void write_gather(KernelWriter& writer, std::string_view parameters, std::vector<ir::Expr> elements,
                  const std::function<void(kernel::CudaExpressions&, const std::vector<ir::Expr>&)>& use);

/// Tensor cores cut off the bits of a float32 that TF32 lacks, which would shrink every sum a little.
ir::Expr rounded_for_tensor_cores(DataType type, const ir::Expr& weight);

/// Packs weights, and writes `name(a)` for them. True if they are constant.
bool write_weights(plan::Builder& builder, KernelWriter& writer, DataType type, const ir::Shape& shape,
                   const std::function<ir::Expr(const ir::Index&)>& element,
                   std::string_view name = "weights");

/// Writes `batch(a)`, `height(a)` and `width(a)`, and the taps, strides and dilations of a 2-D problem.
void write_geometry(KernelWriter& writer, const Convolution& problem);

/// Room for every position in the padded input picture that a tile may reach.
ir::Shape padded_picture_shape(const Convolution& problem);

/// (n, -, y, x) for generated functions with parameters of those names, in the padded input picture.
ir::Index position_in_padded_picture(KernelWriter& writer, const Convolution& problem);

}  // namespace nnpass::backends::cuda
