#version 450
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Input { float x[]; };
layout(binding = 1) writeonly buffer Output { float y[]; };
layout(binding = 2) readonly buffer Parameters { uint count; float threshold; };

void main() {
  const uint i = gl_GlobalInvocationID.x;
  if (i < count) y[i] = x[i] - clamp(x[i], -threshold, threshold);
}
