// Generates the epilogue struct that epilogue.cuh describes, from a node's stores.
#pragma once

#include "codegen/mma_layout.h"
#include "kernels/cuda/kernel_writer.h"

namespace nnpass::kernels::cuda {

using codegen::mma::channel_of_column;

struct Epilogue {
  std::string name = "Epilogue";
  std::vector<ir::Store> stores;
  /// The domain's coordinates, in the writer's variables. The channel's entry is ignored.
  ir::Index index;
  int64_t groups = 1;
  int64_t channels_per_group = 0;
  /// How many channels the kernel computes for each group, its padding included.
  int64_t computed_channels = 0;
  /// How many consecutive channels a thread has.
  int run = 2;
  /// Writes the first store's value back to the accumulators instead of storing it, for a fused kernel's
  /// intermediate result.
  bool keeps_values = false;
  DataType accumulator_type = DataType::f32;
  /// How many results the stores use. The accumulators have a run for each.
  int results = 1;
};

void write_epilogue(KernelWriter& writer, const Epilogue& epilogue);

/// (n, -, y, x) of the `Place` that the struct's functions take, for a domain with two spatial dimensions.
ir::Index place_in_picture(KernelWriter& writer, const ir::Shape& domain);

/// The longest run that tensor-core tiles of that many columns can give a thread.
int run_for(int64_t columns);

}  // namespace nnpass::kernels::cuda
