// Any 2-D convolution, a thread for each output. convolutions.cpp defines the sizes.

#if IS_HALF
using Element = unsigned short;
__device__ float to_float(Element bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
#else
using Element = float;
__device__ float to_float(Element value) { return value; }
#endif

extern "C" __global__ void conv_general(NNPASS_PARAMETERS) {
  const auto* input = static_cast<const Element*>(NNPASS_BUFFER_1);
  const auto* weights = static_cast<const Element*>(NNPASS_BUFFER_2);
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int x = thread % OUT_WIDTH;
  const int y = thread / OUT_WIDTH % OUT_HEIGHT;
  const int output = thread / (OUT_WIDTH * OUT_HEIGHT) % OUTPUTS;
  const int n = thread / (OUT_WIDTH * OUT_HEIGHT * OUTPUTS);
  if (n >= BATCH) return;

  float sum = 0;
#if HAS_BIAS
  sum = to_float(static_cast<const Element*>(NNPASS_BUFFER_3)[output]);
#endif
  constexpr int kInputsPerGroup = INPUTS / GROUPS;
  const int first_input = output / (OUTPUTS / GROUPS) * kInputsPerGroup;
  for (int i = 0; i < kInputsPerGroup; ++i) {
    for (int tap = 0; tap < TAPS_Y * TAPS_X; ++tap) {
      const int from_y = y * STRIDE_Y + tap / TAPS_X * DILATION_Y - PAD_Y;
      const int from_x = x * STRIDE_X + tap % TAPS_X * DILATION_X - PAD_X;
      if (from_y < 0 || from_y >= HEIGHT || from_x < 0 || from_x >= WIDTH) continue;
      sum += to_float(input[((n * INPUTS + first_input + i) * HEIGHT + from_y) * WIDTH + from_x]) *
             to_float(weights[(output * kInputsPerGroup + i) * TAPS_Y * TAPS_X + tap]);
    }
  }
  NNPASS_STORE(&sum, n, output, y, x);
}
