// What portable kernels need (see portable/elements.inc), in Vulkan's GLSL. The back end puts the
// version before the definitions, with GRID_X, GRID_Y and GRID_Z.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#if HAS_F16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if MATRIX
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif

#if HAS_F16 // RoundingModeRTE, for 16 bits
#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(capabilities = [4467], 4462, 16);
#endif

#define FUNCTION
#define SHARED shared
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define UNIT uvec4
#define WITH
#define PASS
#define u32 uint
#define u64 uint64_t

layout(local_size_x = THREADS) in;

// The twin of `arguments` in device/vulkan/exec.c.
layout(push_constant) uniform Arguments {
    u64 result, workspace, operands[14];
} arguments;

#define RESULT arguments.result
#define WORKSPACE arguments.workspace
#define OPERAND(i) arguments.operands[i]

// A grid is launched as one run of blocks, folded to stay within the device's limits.
#define BLOCK_NUMBER (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define THREAD int(gl_LocalInvocationID.x & uint(2047)) // so that it is known not to be negative
#define BLOCK_X int(BLOCK_NUMBER % uint(GRID_X))
#define BLOCK_Y int(BLOCK_NUMBER / uint(GRID_X) % uint(GRID_Y))
#define BLOCK_Z int(BLOCK_NUMBER / uint(GRID_X * GRID_Y))
#define MAIN                                                                                       \
    void block_main();                                                                             \
    void main() {                                                                                  \
        if (BLOCK_Z < GRID_Z) block_main();                                                        \
    }                                                                                              \
    void block_main()

layout(buffer_reference, buffer_reference_align = 1) buffer Bytes1 { uint8_t bits; };
layout(buffer_reference, buffer_reference_align = 2) buffer Bytes2 { uint16_t bits; };
layout(buffer_reference, buffer_reference_align = 4) buffer Bytes4 { uint bits; };
layout(buffer_reference, buffer_reference_align = 8) buffer Bytes8 { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) buffer Bytes16 { uvec4 bits; };

uvec4 load_bytes(u64 address, int count) {
    if (count == 16) return Bytes16(address).bits;
    if (count == 8) return uvec4(Bytes8(address).bits, 0, 0);
    if (count == 4) return uvec4(Bytes4(address).bits, 0, 0, 0);
    return uvec4(count == 2 ? uint(Bytes2(address).bits) : uint(Bytes1(address).bits), 0, 0, 0);
}

void store_bytes(u64 address, int count, uvec4 unit) {
    if (count == 16) Bytes16(address).bits = unit;
    if (count == 8) Bytes8(address).bits = unit.xy;
    if (count == 4) Bytes4(address).bits = unit.x;
    if (count == 2) Bytes2(address).bits = uint16_t(unit.x);
    if (count == 1) Bytes1(address).bits = uint8_t(unit.x);
}

layout(buffer_reference, buffer_reference_align = 4) volatile buffer Changing { uint bits; };

uint load_changing(u64 address) { return Changing(address).bits; }
uint atomic_or(u64 address, uint bits) { return atomicOr(Changing(address).bits, bits); }
uint atomic_and(u64 address, uint bits) { return atomicAnd(Changing(address).bits, bits); }

float shuffle_xor(float value, int step) { return subgroupShuffleXor(value, uint(step)); }
bool subgroup_any(bool mine) { return subgroupAny(mine); }

// lavapipe counts a subgroup's barrier as one of the block's, so a subgroup that meets more of them
// than its neighbours would fall behind.
#ifdef IN_STEP
void subgroup_sync() { subgroupMemoryBarrierShared(); }
#else
void subgroup_sync() { subgroupBarrier(); }
#endif

float from_f16(uint bits) { return unpackHalf2x16(bits).x; }

#if HAS_F16
uint to_f16(float value) { return packFloat2x16(f16vec2(value, 0)); }
#else // packHalf2x16() may truncate, so it gets a number that is rounded already
uint to_f16(float value) {
    const uint bits = floatBitsToUint(value);
    const float normal = uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & ~0x1FFFu);
    if (abs(value) < 6.103515625e-5)
        return bits >> 16 & 0x8000u | uint(roundEven(abs(value) * 16777216.0));
    if (abs(value) >= 65520.0) return bits >> 16 & 0x8000u | 0x7C00u;
    return isnan(value) ? 0x7E00u : packHalf2x16(vec2(normal, 0));
}
#endif

float reciprocal(float a) { return 1 / a; }

// These round, and never fuse with their neighbours.
float exact_add(float a, float b) { precise float sum = a + b; return sum; }
float exact_mul(float a, float b) { precise float product = a * b; return product; }
float exact_div(float a, float b) { // one correction, since Vulkan's division may be 2.5 units off
    precise float near = a / b, better = near + fma(-near, b, a) / b;
    return isnan(better) ? near : better;
}
