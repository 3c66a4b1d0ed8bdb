// What portable kernels need (see portable/elements.inc), in HIP. It uses clang's built-ins alone,
// so it compiles without ROCm's headers and libraries. hipRTC includes a header all the same, and
// the back end puts the whole source in a namespace, whose names hide that header's.

#define FUNCTION __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define WITH const Arguments &a,
#define PASS a,

typedef unsigned uint;
typedef unsigned u32;
typedef unsigned long long u64;
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));
typedef Vector<uint, 2> uvec2;
typedef Vector<uint, 4> uvec4;

FUNCTION uvec4 UNIT(uint x, uint y, uint z, uint w) {
    return uvec4{x, y, z, w};
}

// The start of lamna_kernel_arguments.
struct Arguments {
    u64 result, workspace, counters, upcoming, operands[20];
};

#define RESULT a.result
#define WORKSPACE a.workspace
#define OPERAND(i) a.operands[i]

#define THREAD int(__builtin_amdgcn_workitem_id_x())
#define BLOCK_X int(__builtin_amdgcn_workgroup_id_x())
#define BLOCK_Y int(__builtin_amdgcn_workgroup_id_y())
#define BLOCK_Z int(__builtin_amdgcn_workgroup_id_z())
#define MAIN                                                                                       \
    FUNCTION void block_main(const Arguments &a);                                                  \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(THREADS, THREADS))) void NAME(   \
        const Arguments a) {                                                                       \
        block_main(a);                                                                             \
    }                                                                                              \
    FUNCTION void block_main(const Arguments &a)

// Without its address space, an access would also have to wait for shared memory.
#define GLOBAL(Word, address) ((__attribute__((address_space(1))) Word *)(address))

FUNCTION uvec4 load_bytes(u64 address, int count) {
    if (count == 16) return *GLOBAL(uvec4, address);
    if (count == 8) {
        const uvec2 two = *GLOBAL(uvec2, address);
        return UNIT(two.x, two.y, 0, 0);
    }
    return UNIT(count == 4   ? *GLOBAL(uint, address)
                : count == 2 ? *GLOBAL(unsigned short, address)
                             : *GLOBAL(unsigned char, address),
                0, 0, 0);
}

FUNCTION void store_bytes(u64 address, int count, uvec4 unit) {
    if (count == 16) *GLOBAL(uvec4, address) = unit;
    if (count == 8) *GLOBAL(uvec2, address) = unit.xy;
    if (count == 4) *GLOBAL(uint, address) = unit.x;
    if (count == 2) *GLOBAL(unsigned short, address) = unit.x;
    if (count == 1) *GLOBAL(unsigned char, address) = unit.x;
}

FUNCTION uint load_changing(u64 address) {
    return __atomic_load_n(GLOBAL(uint, address), __ATOMIC_RELAXED);
}
FUNCTION uint atomic_or(u64 address, uint bits) {
    return __atomic_fetch_or(GLOBAL(uint, address), bits, __ATOMIC_RELAXED);
}
FUNCTION uint atomic_and(u64 address, uint bits) {
    return __atomic_fetch_and(GLOBAL(uint, address), bits, __ATOMIC_RELAXED);
}

// Threads.

FUNCTION void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

FUNCTION void subgroup_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

FUNCTION bool subgroup_any(bool mine) {
#if SUBGROUP == 64
    return __builtin_amdgcn_ballot_w64(mine) != 0;
#else
    return __builtin_amdgcn_ballot_w32(mine) != 0;
#endif
}

FUNCTION float shuffle_xor(float value, int step) {
    return __builtin_bit_cast(float, __builtin_amdgcn_ds_bpermute(4 * (THREAD % SUBGROUP ^ step),
                                                                  __builtin_bit_cast(int, value)));
}

// Numbers.

FUNCTION uint floatBitsToUint(float value) {
    return __builtin_bit_cast(uint, value);
}
FUNCTION float uintBitsToFloat(uint bits) {
    return __builtin_bit_cast(float, bits);
}
FUNCTION float from_f16(uint bits) {
    return __builtin_bit_cast(_Float16, (unsigned short)bits);
}
FUNCTION uint to_f16(float value) {
    return __builtin_bit_cast(unsigned short, _Float16(value));
}

template <class T> FUNCTION T min(T a, T b) {
    return a < b ? a : b;
}
template <class T> FUNCTION T max(T a, T b) {
    return a > b ? a : b;
}
FUNCTION float min(float a, float b) {
    return __builtin_fminf(a, b);
}
FUNCTION float max(float a, float b) {
    return __builtin_fmaxf(a, b);
}
FUNCTION float abs(float a) {
    return __builtin_fabsf(a);
}
FUNCTION int abs(int a) {
    return a < 0 ? -a : a;
}
FUNCTION bool isnan(float a) {
    return a != a;
}
FUNCTION float floor(float a) {
    return __builtin_floorf(a);
}
FUNCTION float roundEven(float a) {
    return __builtin_rintf(a);
}
FUNCTION float fma(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}
FUNCTION float sqrt(float a) {
    return __builtin_sqrtf(a);
}

// One instruction each, within one unit in the last place. They flush what is not normal.
FUNCTION float inversesqrt(float a) {
    return __builtin_amdgcn_rsqf(a);
}
FUNCTION float reciprocal(float a) {
    return __builtin_amdgcn_rcpf(a);
}
FUNCTION float exp2(float a) {
    return __builtin_amdgcn_exp2f(a);
}

FUNCTION float exp(float a) {
    return COARSE ? exp2(1.44269504f * a) : __builtin_expf(a);
}

FUNCTION float exact_add(float a, float b) {
#pragma clang fp contract(off)
    return a + b;
}
FUNCTION float exact_mul(float a, float b) {
#pragma clang fp contract(off)
    return a * b;
}
FUNCTION float exact_div(float a, float b) {
    return a / b;
}
