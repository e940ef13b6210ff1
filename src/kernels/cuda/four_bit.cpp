#include "kernels/cuda/four_bit.h"

#include "base/half.h"

namespace nnpass::kernels::cuda {

void write_matrices(KernelWriter& writer, std::string_view name, const std::vector<ir::ValueId>& values) {
  const std::string first = KernelWriter::pointer(writer.signature().read(values.front()));
  const std::string last = KernelWriter::pointer(writer.signature().read(values.back()));
  codegen::CudaExpressions code = writer.body();
  code.line(fmt::format("return reinterpret_cast<const uint4*>(matrix == 0 ? {} : {});", first, last));
  writer.function("const uint4*", name, "int matrix", code);
}

void write_four_bit(KernelWriter& writer, DataType type, std::span<const match::FourBitWeights> matrices) {
  const match::FourBitWeights& first = matrices.front();
  const match::FourBitWeights& last = matrices.back();
  write_matrices(writer, "weights", {first.words, last.words});
  write_matrices(writer, "scales", {first.scales, last.scales});
  if (first.zeros >= 0) write_matrices(writer, "zeros", {first.zeros, last.zeros});
  writer.condition("HasZeros", first.zeros >= 0);
  const auto zero = static_cast<float>(first.common_zero);
  writer.constant("CommonZero", type == DataType::f16 ? float_to_f16(zero) : float_to_bf16(zero));
  writer.constant("Panels", first.panels);
  writer.constant("PackedKTiles", first.k_tiles);
  writer.constant("Blocks", first.blocks());
  writer.constant("ChunksInBlock", first.block / kWeightsInChunk);
}

}  // namespace nnpass::kernels::cuda
