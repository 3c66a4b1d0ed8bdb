// What every CUDA kernel starts with. It includes no header, since users have none.
//
// A kernel's source is its definitions, this prelude, its formula if it has one, and a template.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__) NAME

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;
typedef int i32;
typedef float f32;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};
struct f8e4m3 {
    u8 bits;
};
typedef ELEMENT T;

// The twin of lamna_kernel_arguments.
struct Arguments {
    void *result, *workspace, *counters;
    const char *upcoming;
    const void *operands[20];
    int numbers[16];
    u32 upcoming_bytes;
    float scale;
};

// A kernel may start while the one before it still runs. It must call this before it reads
// anything but weights, or writes anything at all.
INLINE void follow_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE float infinity() {
    return __int_as_float(0x7F800000);
}
INLINE u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

// From Ampere on, ends a group of the copies into shared memory that a thread has started.
INLINE void close_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Until no more than that many closed groups are under way.
#define AWAIT_COPIES(groups) asm volatile("cp.async.wait_group %0;" ::"n"(groups) : "memory")

// Numbers.

INLINE float widen(f32 x) {
    return x;
}
INLINE float widen(i32 x) {
    return (float)x;
}
INLINE float widen(u8 x) {
    return (float)x;
}
INLINE float widen(bf16 x) {
    return __uint_as_float((u32)x.bits << 16);
}
INLINE float widen(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

INLINE void narrow(f32 &to, float x) {
    to = x;
}
INLINE void narrow(i32 &to, float x) {
    to = __float2int_rn(x);
}
INLINE void narrow(u8 &to, float x) {
    to = (u8)min(__float2uint_rn(x), 255u);
}
INLINE void narrow(f16 &to, float x) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
}
INLINE void narrow(bf16 &to, float x) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
}

// Two halves in one register, `low` first. The first argument only selects the type.
INLINE u32 pair(f16, float low, float high) {
    u32 both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
INLINE u32 pair(bf16, float low, float high) {
    u32 both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

INLINE u16 pair(f8e4m3, float low, float high) {
    u16 both;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
    return both;
}
INLINE void narrow(f8e4m3 &to, float x) {
    to.bits = (u8)pair(to, x, 0);
}

// N neighbouring elements, moved in as few instructions as their size allows.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
};

// Elements that are not 1 APART, or not aligned as a WHOLE, go element by element.
template <int N, i64 APART = 1, bool WHOLE = true, class T>
INLINE Vector<T, N> load(const T *from) {
    if (APART == 1 && WHOLE) return *(const Vector<T, N> *)from;
    Vector<T, N> vector;
    UNROLL for (int i = 0; i < N; i++) vector.at[i] = from[i * APART];
    return vector;
}

template <class T, int N> INLINE void narrow(Vector<T, N> &to, const float (&values)[N]) {
    UNROLL for (int i = 0; i < N; i++) narrow(to.at[i], values[i]);
}
INLINE void narrow(Vector<f8e4m3, 8> &to, const float (&values)[8]) {
    UNROLL for (int i = 0; i < 4; i++)((u16 *)to.at)[i] =
        pair(f8e4m3(), values[2 * i], values[2 * i + 1]);
}

template <i64 APART = 1, bool WHOLE = true, class T, int N>
INLINE void store(T *to, const float (&values)[N]) {
    Vector<T, N> vector;
    narrow(vector, values);
    if (APART == 1 && WHOLE) {
        *(Vector<T, N> *)to = vector;
    } else {
        UNROLL for (int i = 0; i < N; i++) to[i * APART] = vector.at[i];
    }
}

// The functions of graph/op.h. A result that is stored in 16 bits or 8 is COARSE, and may use the
// special-function unit, whose error is far below its rounding.

INLINE float exp2_fast(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// 1 / (1 + 2^x)
INLINE float logistic_fast(float x) {
    x = 1 + exp2_fast(x);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

constexpr float LOG2_E = 1.44269504f;

INLINE float fn_none(float a) {
    return a;
}
INLINE float fn_neg(float a) {
    return -a;
}
INLINE float fn_abs(float a) {
    return fabsf(a);
}
INLINE float fn_floor(float a) {
    return floorf(a);
}
INLINE float fn_round(float a) {
    return rintf(a);
}
INLINE float fn_byte(float a) {
    return fminf(fmaxf(a, 0), 255) + 0x1p23f - 0x1p23f;
}
INLINE float fn_exp(float a) {
    return expf(a);
}
INLINE float fn_sqrt(float a) {
    return sqrtf(a);
}
INLINE float fn_sin(float a) {
    return sinf(a);
}
INLINE float fn_cos(float a) {
    return cosf(a);
}
INLINE float fn_tanh(float a) {
    return tanhf(a);
}
INLINE float fn_relu(float a) {
    return a < 0 ? 0 : a;
}
INLINE float fn_sigmoid(float a) {
    return COARSE ? logistic_fast(-LOG2_E * a) : 1 / (1 + expf(-a));
}
INLINE float fn_silu(float a) {
    return a * fn_sigmoid(a);
}
INLINE float fn_quick_gelu(float a) {
    return a * fn_sigmoid(1.702f * a);
}
INLINE float fn_gelu(float a) {
    if (!COARSE) return 0.5f * a * (1 + erff(0.70710678f * a));
    // A minimax fit of the normal distribution's logit, within 2.6e-5 of GELU everywhere.
    const float square = fminf(a * a, 50);
    return a *
           logistic_fast(a * (-2.30112134f + square * (-0.106775724f + square * 1.01426308e-3f)));
}
INLINE float fn_add(float a, float b) {
    return EXACT ? __fadd_rn(a, b) : a + b;
}
INLINE float fn_sub(float a, float b) {
    return EXACT ? __fsub_rn(a, b) : a - b;
}
INLINE float fn_mul(float a, float b) {
    return EXACT ? __fmul_rn(a, b) : a * b;
}
INLINE float fn_div(float a, float b) {
    return a / b;
}
INLINE float fn_min(float a, float b) {
    return a < b || a != a ? a : b;
}
INLINE float fn_max(float a, float b) {
    return a > b || a != a ? a : b;
}
INLINE float fn_less(float a, float b) {
    return a < b;
}

// Combines a value over each RUN of threads, a power of two, in a fixed order. Past one
// warp the run must be the whole block.
template <int RUN, float (*combine)(float, float)> INLINE float across(float value) {
    UNROLL for (int step = (RUN < 32 ? RUN : 32) / 2; step > 0; step /= 2) value =
        combine(value, __shfl_xor_sync(~0u, value, step));
    if constexpr (RUN > 32) {
        __shared__ float warps[RUN / 32];
        __syncthreads();
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
        __syncthreads();
        return across<RUN / 32, combine>(warps[threadIdx.x % (RUN / 32)]);
    }
    return value;
}
