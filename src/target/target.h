#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/data_type.h"

namespace nnpass {

enum class Api : uint8_t { cpu, cuda, vulkan, d3d12 };

struct Profile;

/// What a device can do. Plans depend on this alone, so compiling needs no device.
struct Target {
  Api api = Api::cpu;
  /// What code is generated for: "sm_90a", "avx2".
  std::string architecture;
  /// Multiprocessors of a GPU; threads of a CPU.
  int processors = 1;

  // GPUs.
  int subgroup_size = 32;  ///< 1 if kernels cannot use subgroups.
  int max_workgroup_size = 1024;
  int max_shared_bytes = 48 * 1024;  ///< For one workgroup.
  int max_groups = INT32_MAX;        ///< In one dimension of a grid.
  /// The most of a buffer that a kernel can see through one binding.
  int64_t max_binding_bytes = INT64_MAX;
  bool has_float64 = true;
  /// One instruction sums the products of four pairs of bytes.
  bool has_byte_dot_product = false;
  /// It multiplies and adds pairs of float16, rounds to nearest, and keeps subnormals.
  bool has_float16_arithmetic = false;
  // Kernels make up for these where they are missing.
  bool has_float16 = true;  ///< With rounding to nearest.
  bool has_8bit_storage = true;
  bool has_16bit_storage = true;
  /// Vulkan: a kernel may insist on NaNs and infinities, which the compiler could otherwise assume away.
  bool can_keep_nans = true;

  /// A product that a subgroup can do in the kernel language. Its sizes are zeros if there is none.
  struct MatrixTile {
    int rows = 0;
    int columns = 0;
    int depth = 0;
    DataType type = DataType::f16;  ///< Of the factors.

    DataType sum_type() const { return type == DataType::i8 ? DataType::i32 : DataType::f32; }
  };
  MatrixTile matrix_tile;
  MatrixTile byte_tile = {.type = DataType::i8};
  /// `matrix_tile` is 16x16x16, and lies in a subgroup's registers as codegen/mma_layout.h says.
  bool has_mma_layout = false;
  /// It also multiplies bfloat16, in that layout.
  bool has_bfloat16_matrices = false;

  /// CUDA: 10 * major + minor.
  int compute_capability = 0;
  /// Of the HLSL that kernels are written in, as 100 * major + minor. 0 if they are in another language.
  int shader_model = 0;

  /// How fast it is. That guides the choice of kernels and tiles, and no kernel relies on it.
  std::shared_ptr<const Profile> profile;
};

/// "cpu", "cuda", ...
std::string_view to_string(Api api);

}  // namespace nnpass
