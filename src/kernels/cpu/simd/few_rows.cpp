#include "kernels/cpu/simd/few_rows.h"

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
void multiply_rows(const FewRowsProduct& product, int64_t first_row) {
  const int64_t stride = product.stride;
  const float* const input = product.input + first_row * stride;
  for (int first = 0; first < kFewRowsVectors; first += kVectors) {
    // NOLINTNEXTLINE(*-avoid-c-arrays): std::array would drop the attributes of the vector type.
    Vector acc[kRows][kVectors];
    HWY_UNROLL(12)
    for (int i = 0; i < kRows * kVectors; ++i) acc[i / kVectors][i % kVectors] = splat(0);
    const float* line = product.panel + first * kLanes;
    for (int64_t k = 0; k < product.k_size; ++k, line += kFewRowsVectors * kLanes) {
      HWY_UNROLL(8)
      for (int i = 0; i < kVectors; ++i) {
        const Vector weights = load_vector(line + i * kLanes);
        HWY_UNROLL(3)
        for (int row = 0; row < kRows; ++row)
          acc[row][i] = hn::MulAdd(splat(input[row * stride + k]), weights, acc[row][i]);
      }
    }
    HWY_UNROLL(12)
    for (int i = 0; i < kRows * kVectors; ++i) {
      store_vector(acc[i / kVectors][i % kVectors],
                   product.out + product.offsets[first + i % kVectors] + (first_row + i / kVectors) * stride);
    }
  }
}

void multiply_few_rows(const FewRowsProduct& product) {
  int64_t row = 0;
  for (; product.rows - row >= 3 && product.rows - row != 4; row += 3) multiply_rows<3, 4>(product, row);
  for (; product.rows - row >= 2; row += 2) multiply_rows<2, 4>(product, row);
  if (row < product.rows) multiply_rows<1, kFewRowsVectors>(product, row);
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

MultiplyFewRows few_rows_kernel(Isa isa) { return NNPASS_VERSION_FOR(isa, multiply_few_rows); }

}  // namespace nnpass::cpu
#endif
