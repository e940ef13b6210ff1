// A persistent RNN: a cluster takes one sequence through all its steps, with the weights in its registers
// and, beyond those, in its shared memory.
//
// Tiling: a block owns `Units` units, and eight lanes share each unit's products by chunks of four along K.
// Before each stage, every warp sends its units' values to all blocks, through distributed shared memory. The
// vector and its mbarrier exist twice. A warp can send the next vector but one only when all have sent the
// next, and by then they have read this one.
#pragma once

#include "ptx.cuh"
#if __CUDA_ARCH__ >= 900
#include "ptx_hopper.cuh"
#endif

template <class C>
struct Sequence {
  static constexpr int Slices = 8;
  static constexpr int Threads = C::Units * Slices;
  static constexpr int Width = C::Chunks * Slices * 4;
  static constexpr int AllChunks = (C::FirstProducts + C::SecondProducts) * C::Chunks;
  // In shared memory: two mbarriers, two vectors, and the weights.
  static constexpr int VectorsAt = 16;
  static constexpr int WeightsAt = VectorsAt + 2 * Width * 4;

  const typename C::Arguments& a;
  int rank;
  int group;
  int row;
  int unit;
  int exchanges;
  float4 weights[C::RegisterChunks];
  float variables[C::Variables];

  NNPASS_INLINE float4* vector(int side) const {
    return reinterpret_cast<float4*>(dynamic_shared() + VectorsAt) + side * (Width / 4);
  }
  NNPASS_INLINE float4& shared_weights(int chunk) const {
    return reinterpret_cast<float4*>(dynamic_shared() +
                                     WeightsAt)[(chunk - C::RegisterChunks) * Threads + threadIdx.x];
  }
  NNPASS_INLINE unsigned barrier(int side) const { return shared_address(dynamic_shared()) + side * 8; }

  NNPASS_INLINE void fetch_weights() {
    const float4* from = reinterpret_cast<const float4*>(C::weights(a)) +
                         (group * C::Blocks + rank) * AllChunks * Threads + threadIdx.x;
#pragma unroll
    for (int chunk = 0; chunk < C::RegisterChunks; ++chunk) weights[chunk] = from[chunk * Threads];
    for (int chunk = C::RegisterChunks; chunk < AllChunks; ++chunk)
      shared_weights(chunk) = from[chunk * Threads];
  }

  NNPASS_INLINE void prepare_exchanges() const {
#if __CUDA_ARCH__ >= 900
    if constexpr (C::Blocks > 1) {
      if (threadIdx.x == 0) {
        barrier_init(barrier(0), 1);
        barrier_init(barrier(1), 1);
      }
      __syncthreads();
      cluster_arrive();
      cluster_wait();
    }
#endif
  }

  /// Gives the vector of all units' values.
  NNPASS_INLINE const float4* exchange(float value) {
    const int side = exchanges % 2;
    if (unit >= C::AllUnits) value = 0;
    if constexpr (C::Blocks == 1) {
      if (threadIdx.x % Slices == 0) reinterpret_cast<float*>(vector(side))[unit] = value;
      __syncthreads();
    } else {
#if __CUDA_ARCH__ >= 900
      if (threadIdx.x == 0) barrier_arrive_expecting(barrier(side), Width * 4);
      const float4 of_warp = {shuffle(value, 0), shuffle(value, 8), shuffle(value, 16), shuffle(value, 24)};
      const int lane = threadIdx.x % 32;
      if (lane < C::Blocks)
        store_distributed_shared(lane, shared_address(vector(side) + unit / 4), of_warp, barrier(side));
      barrier_wait(barrier(side), exchanges / 2 % 2);
#endif
    }
    ++exchanges;
    return vector(side);
  }

  template <int Stage, int Source, int FirstProduct, int Products>
  NNPASS_INLINE void run_stage(const float* terms) {
    const float4* source = exchange(variables[Source]) + threadIdx.x % Slices;
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < C::Chunks; ++i) {
      const float4 x = source[i * Slices];
#pragma unroll
      for (int product = 0; product < Products; ++product) {
        const int chunk = (FirstProduct + product) * C::Chunks + i;
        const float4 w =
            chunk < C::RegisterChunks ? weights[chunk % C::RegisterChunks] : shared_weights(chunk);
        sums[product] = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sums[product]))));
      }
    }
#pragma unroll
    for (int distance = 1; distance < Slices; distance *= 2) {
#pragma unroll
      for (int product = 0; product < Products; ++product)
        sums[product] += shuffle_xor(sums[product], distance);
    }
    C::update(a, Stage, variables, sums, terms);
  }

  NNPASS_INLINE void run() {
    // Lanes past the last unit read what it reads.
    const int real_unit = unit < C::AllUnits ? unit : C::AllUnits - 1;
    const int steps = C::steps(a);
    float terms[C::Terms];
    float next_terms[C::Terms] = {};
    C::start(a, group, row, real_unit, variables);
    if (steps > 0) C::fetch_terms(a, 0, group, row, real_unit, next_terms);
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int i = 0; i < C::Terms; ++i) terms[i] = next_terms[i];
      if (step + 1 < steps) C::fetch_terms(a, step + 1, group, row, real_unit, next_terms);
      run_stage<0, C::FirstSource, 0, C::FirstProducts>(terms);
      if constexpr (C::SecondProducts > 0)
        run_stage<1, C::SecondSource, C::FirstProducts, C::SecondProducts>(terms);
      if (threadIdx.x % Slices == 0 && unit < C::AllUnits) C::store(a, step, group, row, unit, variables);
    }
  }
};

template <class C>
NNPASS_INLINE void recurrence(const typename C::Arguments& a) {
  const int rank = blockIdx.x % C::Blocks;
  const int number = blockIdx.x / C::Blocks;
  Sequence<C> sequence = {a, rank, number % C::Groups, number / C::Groups,
                          rank * C::Units + int(threadIdx.x) / Sequence<C>::Slices};
  if (C::HasConstantWeights) sequence.fetch_weights();
  sequence.prepare_exchanges();
  wait_for_previous_kernel();
  if (!C::HasConstantWeights) sequence.fetch_weights();
  sequence.run();
}
