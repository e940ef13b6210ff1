// What begins each kernel of shader model 6. The same text becomes DXIL for Direct3D or, with DXC's -spirv, a
// module for Vulkan, where it can be run and timed without Windows.

#ifndef __spirv__

#define INPUT(T, n) RWStructuredBuffer<T> buffer##n : register(u##n);
#define OUTPUT(T, n) INPUT(T, n)
// A raw buffer takes chunks of any size. Each of them is declared as a view.
#define RAW(n) RWByteAddressBuffer buffer##n : register(u##n);
#define RAW_INPUT(T, n)
#define RAW_OUTPUT(T, n)
#define LOAD(T, n, at) buffer##n.Load<T>((at) * sizeof(T))
#define STORE(T, n, at, value) buffer##n.Store<T>((at) * sizeof(T), value)
#define ATOMIC(Op, n, at, value) buffer##n.Interlocked##Op((at) * 4, value)

#define SIZES(members) struct Sizes { members uint first_group; }; ConstantBuffer<Sizes> sizes : register(b0);
#define NO_SIZES SIZES()
#define FIRST_GROUP sizes.first_group

#if __SHADER_TARGET_MINOR >= 6
#define WAVE_SIZE(lanes) [WaveSize(lanes)]
#else
#define WAVE_SIZE(lanes)
#endif
#if __SHADER_TARGET_MINOR >= 10
#define THREAD_IN_WAVES(index, lanes) (GetGroupWaveIndex() * lanes + WaveGetLaneIndex())
#else
// Direct3D does not promise that a wave's threads are consecutive, so that is tried when a device is opened.
#define THREAD_IN_WAVES(index, lanes) index
#endif
// It comes only before and after a matrix's load or store, for which the whole wave waits.
#define WAVE_BARRIER() GroupMemoryBarrier()

#if __HLSL_ENABLE_16_BIT
typedef uint16_t bits16;
uint widen(bits16 bits) { return bits; }
bits16 narrow(uint word) { return (bits16)word; }
uint word_of(float16_t2 halves) { return asuint16(halves.x) | (uint)asuint16(halves.y) << 16; }
float16_t2 halves_of(uint word) { return asfloat16(uint16_t2(word, word >> 16)); }
// How this rounds is tried too.
uint pack_f16(float low, float high) { return word_of((float16_t2)float2(low, high)); }
#endif
#define ROUND_TO_NEAREST()
#define KEEP_SUBNORMAL_HALVES()

#else

#define INPUT(T, n) [[vk::binding(n)]] StructuredBuffer<T> buffer##n;
#define OUTPUT(T, n) [[vk::binding(n)]] RWStructuredBuffer<T> buffer##n;
// DXC's raw buffers go word by word, and its 16-bit stores to them lose the other half of the word.
#define RAW(n)
#define RAW_INPUT(T, n) [[vk::binding(n)]] StructuredBuffer<T> buffer##n##_##T;
#define RAW_OUTPUT(T, n) [[vk::binding(n)]] RWStructuredBuffer<T> buffer##n##_##T;
#define LOAD(T, n, at) buffer##n##_##T[at]
#define STORE(T, n, at, value) buffer##n##_##T[at] = value
#define ATOMIC(Op, n, at, value) Interlocked##Op(buffer##n##_uint[at], value)

#define SIZES(members) struct Sizes { members }; [[vk::push_constant]] Sizes sizes;
#define NO_SIZES
#define FIRST_GROUP 0

#define WAVE_SIZE(lanes)
[[vk::ext_builtin_input(/* SubgroupId */ 40)]] static const uint wave_index;
#define THREAD_IN_WAVES(index, lanes) (wave_index * lanes + WaveGetLaneIndex())
[[vk::ext_instruction(/* OpControlBarrier */ 224)]] void control_barrier(uint waits, uint sees, uint semantics);
#define WAVE_BARRIER() control_barrier(/* Subgroup */ 3, 3, /* AcquireRelease | WorkgroupMemory */ 0x108)

#if __HLSL_ENABLE_16_BIT
// A 16-bit integer would need one more feature of the device.
typedef float16_t bits16;
[[vk::ext_instruction(/* OpBitcast */ 124)]] uint word_of(float16_t2 halves);
[[vk::ext_instruction(124)]] float16_t2 halves_of(uint word);
uint widen(bits16 bits) { return word_of(float16_t2(bits, 0)); }
bits16 narrow(uint word) { return halves_of(word).x; }
uint pack_f16(float low, float high) { return word_of((float16_t2)float2(low, high)); }
#endif
[[vk::ext_capability(/* RoundingModeRTE */ 4467)]] [[vk::ext_instruction(/* OpNop */ 0)]] void require_rounding_mode();
#define ROUND_TO_NEAREST() require_rounding_mode(); vk::ext_execution_mode(/* RoundingModeRTE */ 4462, 16)
[[vk::ext_capability(/* DenormPreserve */ 4464)]] [[vk::ext_instruction(0)]] void require_subnormals();
#define KEEP_SUBNORMAL_HALVES() require_subnormals(); vk::ext_execution_mode(/* DenormPreserve */ 4459, 16)

#endif
