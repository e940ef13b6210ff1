#include "kernels/cpu/simd/multiply.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/integers.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

/// The accumulators take 24 of AVX-512's 32 registers, or 12 of the 16 that other instruction sets have.
constexpr int kMostVectors = kLanes == 16 ? 4 : 2;

enum class Mode : uint8_t { dense, depthwise, pairs, pairs_with_vnni };

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
/// Multiplies pairs of int16 and accumulates into int32 lanes. Highway 1.0 has no such operation.
template <Mode kMode>
HWY_INLINE Vector add_pairs(Vector sum, Vector input, Vector weights) {
  if constexpr (kMode == Mode::pairs_with_vnni) {
#if HWY_TARGET <= HWY_AVX3 && defined(__GNUC__)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(input.raw), "v"(weights.raw));
#endif
    return sum;
  }
  const auto a = hn::BitCast(Integers(), input).raw;
  const auto b = hn::BitCast(Integers(), weights).raw;
#if HWY_TARGET <= HWY_AVX3
  const hn::Vec<Integers> products = {_mm512_madd_epi16(a, b)};
#else
  const hn::Vec<Integers> products = {_mm256_madd_epi16(a, b)};
#endif
  return hn::BitCast(Floats(), hn::BitCast(Integers(), sum) + products);
}
#else
template <Mode kMode>
Vector add_pairs(Vector sum, Vector input, Vector weights) = delete;
#endif

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop the attributes of the vector type.

HWY_INLINE Vector leaky(Vector x, Vector slope) { return hn::IfThenElse(x < splat(0), x * slope, x); }

HWY_INLINE Vector load_first(const float* from, int64_t count) {
  if (count >= kLanes) return load_vector(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes] = {};
  std::copy_n(from, count, lanes);
  return load_vector(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#endif
}

HWY_INLINE void store_first(Vector value, float* to, int64_t count) {
  if (count >= kLanes) return store_vector(value, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store_vector(value, lanes);
  std::copy_n(lanes, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), to);
#endif
}

HWY_NOINLINE void finish_rows(const float* acc, int64_t stride, const Finish& how, int64_t first,
                              int64_t rows) {
  const Finish finish = how;
  const Vector low = splat(finish.low);
  const Vector high = splat(finish.high);
  for (int64_t row = first; row < first + rows; ++row, acc += stride) {
    for (int64_t column = 0; column < finish.columns; column += kLanes) {
      const int64_t left = finish.columns - column;
      Vector x = load_vector(acc + column);
      if (finish.bias != nullptr) x += load_vector(finish.bias + column);
      if (finish.residual != nullptr)
        x += load_first(finish.residual + row * finish.residual_stride + column, left);
      if (finish.slope != nullptr) x = leaky(x, load_vector(finish.slope + column));
      store_first(at_most(at_least(x, low), high), finish.out + row * finish.out_stride + column, left);
    }
  }
}

void finish_accumulators(const float* acc, int64_t stride, const Finish& finish) {
  finish_rows(acc, stride, finish, 0, finish.rows);
}

/// Prefetches the next panel, at a pace that reaches its end with the last block of rows.
struct Prefetcher {
  const char* next;
  int64_t step;
};

/// The register tile of accumulators.
template <int kRows, int kVectors>
struct Block {
  Vector acc[kRows][kVectors];

  template <class Visitor>
  HWY_INLINE void for_each(const Visitor& visitor) {
    HWY_UNROLL(6)
    for (int row = 0; row < kRows; ++row) {
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i) visitor(acc[row][i], row, i * kLanes);
    }
  }

  template <Mode kMode>
  HWY_INLINE void add_line(const float* const* rows, int64_t offset, const float* line) {
    Vector weights[kVectors];
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) weights[i] = load_vector(line + i * kLanes);
    for_each([&](Vector& sum, int row, int64_t column) HWY_ATTR {
      const Vector input =
          kMode == Mode::depthwise ? load_vector(rows[row] + offset + column) : splat(rows[row][offset]);
      if constexpr (kMode >= Mode::pairs) {
        sum = add_pairs<kMode>(sum, input, weights[column / kLanes]);
      } else {
        sum = hn::MulAdd(input, weights[column / kLanes], sum);
      }
    });
  }

  /// The same arithmetic as finish_rows.
  HWY_INLINE void finish(const Finish& how, int64_t first) {
    if (how.columns != kVectors * kLanes) {
      HWY_ALIGN float spilled[kRows][kVectors * kLanes];
      for_each([&](Vector& x, int row, int64_t column) HWY_ATTR { store_vector(x, spilled[row] + column); });
      return finish_rows(spilled[0], kVectors * kLanes, how, first, kRows);
    }
    if (const float* bias = how.bias) {
      for_each([&](Vector& x, int /*row*/, int64_t column) HWY_ATTR { x += load_vector(bias + column); });
    }
    if (const float* residual = how.residual) {
      for_each([&](Vector& x, int row, int64_t column)
                   HWY_ATTR { x += load_vector(residual + (first + row) * how.residual_stride + column); });
    }
    if (const float* slope = how.slope) {
      for_each([&](Vector& x, int /*row*/, int64_t column)
                   HWY_ATTR { x = leaky(x, load_vector(slope + column)); });
    }
    if (how.low != -INFINITY) {
      for_each([&](Vector& x, int /*row*/, int64_t /*column*/) HWY_ATTR { x = at_least(x, splat(how.low)); });
    }
    if (how.high != INFINITY) {
      for_each([&](Vector& x, int /*row*/, int64_t /*column*/) HWY_ATTR { x = at_most(x, splat(how.high)); });
    }
    const int64_t stride = how.out_stride;
    float* out = how.out + first * stride;
    for_each([&](Vector& x, int row, int64_t column)
                 HWY_ATTR { store_vector(x, out + row * stride + column); });
  }
};

template <Mode kMode, int kRows, int kVectors>
void multiply_block(const Product& product, const Finish& finish, int64_t first, Prefetcher& prefetcher) {
  constexpr bool kDepthwise = kMode == Mode::depthwise;
  Block<kRows, kVectors> block;
  block.for_each([](Vector& sum, int /*row*/, int64_t /*column*/) HWY_ATTR { sum = splat(0); });
  const float* rows[kRows];
  HWY_UNROLL(6)
  for (int row = 0; row < kRows; ++row) rows[row] = product.input + product.row_offsets[first + row];

  const float* line = product.panel;
  const char* next = prefetcher.next;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const int64_t start = product.segment_offsets[segment];
    const int64_t end = start + (kDepthwise ? 1 : product.k_size);
    for (int64_t offset = start; offset != end; ++offset, line += product.width) {
      block.template add_line<kMode>(rows, offset, line);
      if constexpr (!kDepthwise) hwy::Prefetch(std::exchange(next, next + prefetcher.step));
    }
  }
  prefetcher.next = next;
  if constexpr (kMode >= Mode::pairs) {
    block.for_each([](Vector& sum, int /*row*/, int64_t /*column*/)
                       HWY_ATTR { sum = hn::ConvertTo(Floats(), hn::BitCast(Integers(), sum)); });
  }
  block.finish(finish, first);
}

// NOLINTEND(*-avoid-c-arrays)

using BlockFunction = void (*)(const Product&, const Finish&, int64_t, Prefetcher&);

template <Mode kMode, int... kNumbers>
BlockFunction block_function(int64_t rows, int64_t vectors, std::integer_sequence<int, kNumbers...> /*all*/) {
  static constexpr std::array<BlockFunction, sizeof...(kNumbers)> kFunctions = {
      multiply_block<kMode, kNumbers / kMostVectors + 1, kNumbers % kMostVectors + 1>...};
  return kFunctions[(rows - 1) * kMostVectors + vectors - 1];
}

template <Mode kMode>
void multiply_rows(const Product& product, const Finish& finish) {
  const int64_t vectors = (finish.columns + kLanes - 1) / kLanes;
  const int64_t blocks = (finish.rows + kBlockRows - 1) / kBlockRows;
  Prefetcher prefetcher = {reinterpret_cast<const char*>(product.panel), 0};
  if (product.next_panel != nullptr) {
    const auto line_bytes = static_cast<int>(product.width * sizeof(float));
    prefetcher = {reinterpret_cast<const char*>(product.next_panel),
                  std::min(line_bytes / static_cast<int>(blocks), 64)};
  }
  for (int64_t first = 0, rows = 0; first < finish.rows; first += rows) {
    // The last two blocks split the remaining rows evenly, because a block of one row is bound by loading
    // weights.
    const int64_t left = finish.rows - first;
    rows = left <= kBlockRows ? left : left < 2 * kBlockRows ? left / 2 : kBlockRows;
    constexpr auto kAll = std::make_integer_sequence<int, kBlockRows * kMostVectors>();
    block_function<kMode>(rows, vectors, kAll)(product, finish, first, prefetcher);
  }
}

/// For weights whose columns are contiguous.
void add_scaled_lines(const Product& product, const float* input, int64_t columns, float* sums) {
  constexpr int kVectors = 4;
  int64_t column = 0;
  for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes) {
    Block<1, kVectors> block;
    block.for_each([](Vector& acc, int, int64_t) { acc = splat(0); });
    for (int64_t k = 0; k < product.k_size; ++k) {
      const float* line = product.panel + k * product.k_stride + column;
      const Vector x = splat(input[k]);
      block.for_each([&](Vector& acc, int, int64_t at) { acc = hn::MulAdd(x, load_vector(line + at), acc); });
    }
    block.for_each([&](Vector& acc, int, int64_t at) { store_vector(acc, sums + column + at); });
  }
  for (; column < columns; column += kLanes) {
    Vector acc = splat(0);
    for (int64_t k = 0; k < product.k_size; ++k) {
      const float* line = product.panel + k * product.k_stride + column;
      acc = hn::MulAdd(splat(input[k]), load_first(line, columns - column), acc);
    }
    store_vector(acc, sums + column);
  }
}

/// For weights that are contiguous along K.
void take_dot_products(const Product& product, const float* input, int64_t columns, float* sums) {
  for (int64_t column = 0; column < columns; ++column) {
    const float* weights = product.panel + column * product.column_stride;
    Vector acc = splat(0);
    for (int64_t k = 0; k < product.k_size; k += kLanes)
      acc = hn::MulAdd(load_first(input + k, product.k_size - k), load_first(weights + k, product.k_size - k),
                       acc);
    sums[column] = hn::GetLane(hn::SumOfLanes(Floats(), acc));
  }
}

void multiply_unpacked(const Product& product, const Finish& finish) {
  std::array<float, kUnpackedColumns> sums = {};
  for (int64_t row = 0; row < finish.rows; ++row) {
    const float* input = product.input + product.row_offsets[row];
    (product.k_stride == 1 ? take_dot_products : add_scaled_lines)(product, input, finish.columns,
                                                                   sums.data());
    finish_rows(sums.data(), 0, finish, row, 1);
  }
}

void make_pairs(float* values, int64_t count) {
  const hn::Rebind<int16_t, Floats> narrow;
  const Vector rounder = splat(kRounder);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto whole =
        hn::BitCast(Integers(), load_vector(values + i) + rounder) - hn::BitCast(Integers(), rounder);
    hn::StoreU(hn::DemoteTo(narrow, whole), narrow, reinterpret_cast<int16_t*>(values) + i);
  }
}

/// Both forms give the same sums, so this choice need not follow from the target.
MicroKernels::Multiply best_for_pairs() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && defined(__GNUC__)
  if (__builtin_cpu_supports("avx512vnni")) return multiply_rows<Mode::pairs_with_vnni>;
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return multiply_rows<Mode::pairs>;
#else
  return nullptr;
#endif
}

const MicroKernels& multiply_table() {
  static const MicroKernels kTable = {
      kLanes,           kMostVectors, multiply_rows<Mode::dense>, multiply_rows<Mode::depthwise>,
      best_for_pairs(), make_pairs,   finish_accumulators,        multiply_unpacked};
  return kTable;
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

int64_t MicroKernels::panel_width(int64_t columns) const {
  const int64_t vectors = std::max<int64_t>(ceil_div(columns, lanes), 1);
  return ceil_div(vectors, ceil_div(vectors, most_vectors)) * lanes;
}

const MicroKernels& micro_kernels(Isa isa) { return NNPASS_VERSION_FOR(isa, multiply_table)(); }

}  // namespace nnpass::cpu
#endif
