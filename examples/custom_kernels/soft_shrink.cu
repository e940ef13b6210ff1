struct Parameters {
  unsigned count;
  float threshold;
};

extern "C" __global__ void soft_shrink(const float* x, float* y, const Parameters* parameters) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < parameters->count) y[i] = x[i] - fminf(fmaxf(x[i], -parameters->threshold), parameters->threshold);
}
