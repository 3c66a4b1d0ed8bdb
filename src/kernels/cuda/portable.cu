// What portable kernels need (see portable/elements.inc), in CUDA. It follows the prelude.

#define FUNCTION INLINE
#define SHARED __shared__
#define ROLLED _Pragma("unroll 1")
#define UNIT make_uint4
#define WITH const Arguments &a,
#define PASS a,
#define DECLARE_ROOM extern __shared__ __align__(128) uint4 room[] // sized at the launch

typedef u32 uint;
typedef uint4 uvec4;

#define RESULT u64(a.result)
#define WORKSPACE u64(a.workspace)
#define OPERAND(i) u64(a.operands[i])

#define THREAD int(threadIdx.x)
#define BLOCK_X int(blockIdx.x)
#define BLOCK_Y int(blockIdx.y)
#define BLOCK_Z int(blockIdx.z)
#define MAIN                                                                                       \
    INLINE void block_main(const Arguments &a);                                                    \
    KERNEL(THREADS)(const __grid_constant__ Arguments a) {                                         \
        follow_previous();                                                                         \
        block_main(a);                                                                             \
    }                                                                                              \
    INLINE void block_main(const Arguments &a)

template <class Word> INLINE Word &global(u64 address) {
    return *(Word *)__cvta_global_to_generic(address);
}

INLINE uvec4 load_bytes(u64 address, int count) {
    if (count == 16) return global<uint4>(address);
    if (count == 8) {
        const uint2 two = global<uint2>(address);
        return UNIT(two.x, two.y, 0, 0);
    }
    return UNIT(count == 4   ? global<u32>(address)
                : count == 2 ? global<u16>(address)
                             : global<u8>(address),
                0, 0, 0);
}

INLINE void store_bytes(u64 address, int count, uvec4 unit) {
    if (count == 16) global<uint4>(address) = unit;
    if (count == 8) global<uint2>(address) = make_uint2(unit.x, unit.y);
    if (count == 4) global<u32>(address) = unit.x;
    if (count == 2) global<u16>(address) = unit.x;
    if (count == 1) global<u8>(address) = unit.x;
}

INLINE void barrier() {
    __syncthreads();
}
INLINE void subgroup_sync() {
    __syncwarp();
}
INLINE bool subgroup_any(bool mine) {
    return __any_sync(~0u, mine);
}
INLINE float shuffle_xor(float value, int step) {
    return __shfl_xor_sync(~0u, value, step);
}

#define floatBitsToUint __float_as_uint
#define uintBitsToFloat __uint_as_float
#define roundEven rintf
#define inversesqrt rsqrtf
#define exp2 exp2_fast

INLINE float from_f16(uint bits) {
    return widen(f16{(u16)bits});
}

INLINE uint to_f16(float value) {
    f16 narrowed;
    narrow(narrowed, value);
    return narrowed.bits;
}
