// A float16 convolution as a matrix product. Each warp makes 16 pixels of TILES * 8 channels.
// convolutions.cpp defines the sizes.

__device__ float to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

extern "C" __global__ void __launch_bounds__(128) conv_tensor_cores(NNPASS_PARAMETERS) {
  // Both hold pairs of input channels.
  const auto* input = static_cast<const unsigned*>(NNPASS_BUFFER_1);    // [N][H][W][C]
  const auto* weights = static_cast<const unsigned*>(NNPASS_BUFFER_2);  // [tap][C / 8][output][8]

  // Of each tile, a thread has two neighbouring columns in the rows `row` and `row + 8`.
  const int row = threadIdx.x % 32 / 4;
  const int pair = threadIdx.x % 4;
  const int first_output = blockIdx.y * TILES * 8;
  int n[2], y[2], x[2];
  for (int half = 0; half < 2; ++half) {
    const int pixel = (blockIdx.x * 4 + threadIdx.x / 32) * 16 + half * 8 + row;
    x[half] = pixel % OUT_WIDTH;
    y[half] = pixel / OUT_WIDTH % OUT_HEIGHT;
    n[half] = pixel / (OUT_WIDTH * OUT_HEIGHT);
  }

  float sums[TILES][4] = {};
  for (int tap = 0; tap < TAPS_Y * TAPS_X; ++tap) {
    for (int block = 0; block < INPUTS / 8; ++block) {
      unsigned pixels[2] = {};
      for (int half = 0; half < 2; ++half) {
        const int from_y = y[half] * STRIDE_Y + tap / TAPS_X * DILATION_Y - PAD_Y;
        const int from_x = x[half] * STRIDE_X + tap % TAPS_X * DILATION_X - PAD_X;
        if (n[half] >= BATCH || from_y < 0 || from_y >= HEIGHT || from_x < 0 || from_x >= WIDTH) continue;
        pixels[half] = input[((n[half] * HEIGHT + from_y) * WIDTH + from_x) * (INPUTS / 2) + block * 4 + pair];
      }
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        float(&sum)[4] = sums[tile];
        const int output = first_output + tile * 8 + row;
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(pixels[0]), "r"(pixels[1]), "r"(weights[((tap * (INPUTS / 8) + block) * OUTPUTS + output) * 4 + pair]));
      }
    }
  }

#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    const int output = first_output + tile * 8 + pair * 2;
#if HAS_BIAS
    const auto* bias = static_cast<const unsigned short*>(NNPASS_BUFFER_3);
    for (int i = 0; i < 4; ++i) sums[tile][i] += to_float(bias[output + i % 2]);
#endif
    for (int half = 0; half < 2; ++half) NNPASS_STORE(sums[tile] + half * 2, n[half], output, y[half], x[half]);
  }
}
