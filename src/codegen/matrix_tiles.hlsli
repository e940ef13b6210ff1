// The kernel language's matrix tiles: the types Left, Right and Sums, and four operations on them.
//
// The kernel first defines TILE_ROWS, TILE_COLUMNS and TILE_DEPTH, and TILE_BYTES as the size of a factor: 2 for
// float16 with float32 sums, or 1 for int8 with int32 sums. A tile is moved to or from a shared array, and `first`
// and `stride` count that array's elements, which have `bytes` each.

#ifndef __spirv__

// Shader model 6.10, as Microsoft's proposal "Linear Algebra Matrix" specifies it.
#include <dx/linalg.h>

#define TILE(Type, rows, columns, Use) \
  dx::linalg::Matrix<dx::linalg::ComponentType::Type, rows, columns, dx::linalg::MatrixUse::Use, dx::linalg::MatrixScope::Wave>
#if TILE_BYTES == 2
using Left = TILE(F16, TILE_ROWS, TILE_DEPTH, A);
using Right = TILE(F16, TILE_DEPTH, TILE_COLUMNS, B);
using Sums = TILE(F32, TILE_ROWS, TILE_COLUMNS, Accumulator);
#define CLEAR_TILE(sums) sums = Sums::Splat(0.0f)
#else
using Left = TILE(I8, TILE_ROWS, TILE_DEPTH, A);
using Right = TILE(I8, TILE_DEPTH, TILE_COLUMNS, B);
using Sums = TILE(I32, TILE_ROWS, TILE_COLUMNS, Accumulator);
#define CLEAR_TILE(sums) sums = Sums::Splat(0)
#endif

// Its offsets and strides count the matrix's elements, whatever the array's are.
static const uint kBytesInLeft = TILE_BYTES, kBytesInRight = TILE_BYTES, kBytesInSums = 4;
#define TILE_PLACE(Role, array, bytes, first, stride, by_columns)                     \
  array, (first) * (bytes / kBytesIn##Role), (stride) * (bytes / kBytesIn##Role), \
      by_columns ? dx::linalg::MatrixLayout::ColMajor : dx::linalg::MatrixLayout::RowMajor
#define LOAD_TILE(Role, tile, array, bytes, first, stride, by_columns) \
  tile = Role::Load(TILE_PLACE(Role, array, bytes, first, stride, by_columns))
#define STORE_TILE(Role, tile, array, bytes, first, stride, by_columns) \
  tile.Store(TILE_PLACE(Role, array, bytes, first, stride, by_columns))
#define MULTIPLY_TILES(sums, left, right) sums.MultiplyAccumulate(left, right)

#else

// SPV_KHR_cooperative_matrix, as inline SPIR-V.
#define WORD(value) vk::integral_constant<uint, value>
#define TILE(Type, rows, columns, use) \
  vk::SpirvOpaqueType</* OpTypeCooperativeMatrixKHR */ 4456, Type, /* Subgroup */ WORD(3), WORD(rows), WORD(columns), WORD(use)>
#if TILE_BYTES == 2
using Factor = float16_t;
using Sum = float;
#define FACTOR_CAPABILITY /* Float16 */ 9
#define SIGNED_TILES 0
#else
// DXC takes no inline type as the operand of another. The back end makes this int8 in the finished module.
using Factor = int16_t;
using Sum = int;
#define FACTOR_CAPABILITY /* Int16 */ 22
#define SIGNED_TILES 0xf
#endif
using Left = TILE(Factor, TILE_ROWS, TILE_DEPTH, 0);
using Right = TILE(Factor, TILE_DEPTH, TILE_COLUMNS, 1);
using Sums = TILE(Sum, TILE_ROWS, TILE_COLUMNS, 2);

[[vk::ext_instruction(/* OpCompositeConstruct */ 80)]] Sums splat_tile(Sum value);
template <class Tile, class Element>
[[vk::ext_instruction(/* OpCooperativeMatrixLoadKHR */ 4457)]]
Tile load_tile([[vk::ext_reference]] Element first, uint layout, uint stride, [[vk::ext_literal]] uint access, uint scope);
template <class Tile, class Element>
[[vk::ext_instruction(/* OpCooperativeMatrixStoreKHR */ 4458)]]
void store_tile([[vk::ext_reference]] Element first, Tile tile, uint layout, uint stride, [[vk::ext_literal]] uint access,
                uint scope);
[[vk::ext_extension("SPV_KHR_cooperative_matrix")]] [[vk::ext_capability(/* CooperativeMatrixKHR */ 6022)]]
[[vk::ext_capability(/* VulkanMemoryModel */ 5345)]] [[vk::ext_capability(FACTOR_CAPABILITY)]]
[[vk::ext_instruction(/* OpCooperativeMatrixMulAddKHR */ 4459)]]
Sums multiply_tiles(Left left, Right right, Sums sums, [[vk::ext_literal]] uint operands);

#define CLEAR_TILE(sums) sums = splat_tile(0)
// The accesses are NonPrivatePointer, with MakePointerVisible or MakePointerAvailable, in the Workgroup.
#define LOAD_TILE(Role, tile, array, bytes, first, stride, by_columns) \
  tile = load_tile<Role>(array[first], by_columns, stride, 0x30, 2)
#define STORE_TILE(Role, tile, array, bytes, first, stride, by_columns) \
  store_tile(array[first], tile, by_columns, stride, 0x28, 2)
#define MULTIPLY_TILES(sums, left, right) sums = multiply_tiles(left, right, sums, SIGNED_TILES)

#endif
