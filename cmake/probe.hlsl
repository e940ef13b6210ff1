// What nnpass's kernels need and older releases of vkd3d-compiler lack. scripts/setup.sh tries a compiler on it.
RWStructuredBuffer<uint> words : register(u0);
groupshared uint tile[64];

[numthreads(64, 1, 1)]
void main(uint3 thread : SV_GroupThreadID) {
  tile[thread.x] = words[thread.x];
  GroupMemoryBarrierWithGroupSync();
  words[thread.x] = f32tof16(asfloat(tile[63 - thread.x]));
}
