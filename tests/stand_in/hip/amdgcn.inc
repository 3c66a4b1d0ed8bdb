// Goes before a kernel that is compiled for the host: clang's AMDGPU built-ins, as AMD documents
// them. A chip has only its own, as on the real thing. CHIP, LANES_IN_WAVE and __gfx942__ or the
// like are defined.
#include "machine.h"

#define shared section("lds")
#define address_space(n)
#define amdgpu_flat_work_group_size(least, most)
#define __global__

extern "C" char __start_lds[] __attribute__((weak)), __stop_lds[] __attribute__((weak));

namespace amdgcn {

static const stand_in_machine *machine;

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

inline int lane() {
    return int(machine->thread % LANES_IN_WAVE);
}

inline int bpermute(int byte, int value) {
    return machine->meet(&value, sizeof value)[byte / 4 % LANES_IN_WAVE].word;
}

inline unsigned long long ballot(int mine) {
    const stand_in_slot *wave = machine->meet(&mine, sizeof mine);
    unsigned long long all = 0;
    for (int i = 0; i < LANES_IN_WAVE; i++) all |= (wave[i].word ? 1ULL : 0) << i;
    return all;
}

inline float flushed(float x) {
    return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
}

inline float widen(_Float16 x) {
    return x;
}
inline float widen(short bf16) {
    return __builtin_bit_cast(float, unsigned(bf16) << 16);
}

// Shows the wave this lane's N elements of A, and then those of B.
template <class T, int N> const stand_in_slot *show(Vector<T, N> a, Vector<T, N> b) {
    float mine[2 * N];
    for (int e = 0; e < N; e++) mine[e] = widen(a[e]), mine[N + e] = widen(b[e]);
    return machine->meet(mine, sizeof mine);
}

// D = A[i][k] B[k][j] + C, laid out as AMD's Matrix Instruction Calculator gives it.

// A[i][k] is element k % N of lane 16 (k / N) + i, and B[k][j] of lane 16 (k / N) + j.
// D[i][j] is register i % 4 of lane 16 (i / 4) + j.
template <class T, int N>
__attribute__((noinline)) Vector<float, 4> mfma(Vector<T, N> a, Vector<T, N> b, Vector<float, 4> c,
                                                int, int, int) {
    const stand_in_slot *wave = show<T, N>(a, b);
    for (int r = 0; r < 4; r++) {
        const int i = 4 * (lane() / 16) + r, j = lane() % 16;
        for (int k = 0; k < 4 * N; k++)
            c[r] += wave[16 * (k / N) + i].floats[k % N] * wave[16 * (k / N) + j].floats[N + k % N];
    }
    return c;
}

// A[i][k] is element k of lanes i and i + 16, and B[k][j] of lanes j and j + 16.
// D[i][j] is register i / 2 of lane 16 (i % 2) + j.
template <class T>
__attribute__((noinline)) Vector<float, 8> wmma(Vector<T, 16> a, Vector<T, 16> b,
                                                Vector<float, 8> c) {
    const stand_in_slot *wave = show<T, 16>(a, b);
    if (__builtin_memcmp(&wave[lane()], &wave[lane() ^ 16], sizeof *wave))
        return __builtin_nanf("");
    for (int r = 0; r < 8; r++) {
        const int i = 2 * r + lane() / 16, j = lane() % 16;
        for (int k = 0; k < 16; k++) c[r] += wave[i].floats[k] * wave[j].floats[16 + k];
    }
    return c;
}

// The kernel, as the runtime calls it.
template <auto kernel> struct Entry;
template <class... Parameters, void (*kernel)(Parameters...)> struct Entry<kernel> {
    template <class, int... i> struct Call {
        static void with(void **parameters) {
            kernel(*(Parameters *)parameters[i]...);
        }
    };
    static void run(const stand_in_machine *given, void **parameters) {
        machine = given;
        __make_integer_seq<Call, int, sizeof...(Parameters)>::with(parameters);
    }
    static constexpr stand_in_module module(const char *name) {
        return {name, CHIP, LANES_IN_WAVE, {sizeof(Parameters)...}, __start_lds, __stop_lds, run};
    }
};

struct Three {
    unsigned x, y, z;
};

} // namespace amdgcn

#define __builtin_amdgcn_workitem_id_x() ::amdgcn::machine->thread
#define __builtin_amdgcn_workgroup_id_x() ::amdgcn::machine->block[0]
#define __builtin_amdgcn_workgroup_id_y() ::amdgcn::machine->block[1]
#define __builtin_amdgcn_workgroup_id_z() ::amdgcn::machine->block[2]
#define __builtin_amdgcn_fence(order, scope) (void)0
#define __builtin_amdgcn_sched_barrier(mask) (void)0
#define __builtin_amdgcn_s_barrier() ::amdgcn::machine->barrier()
#define __builtin_amdgcn_wave_barrier() ::amdgcn::machine->meet("", 0)
#define __builtin_amdgcn_ds_bpermute ::amdgcn::bpermute
#define __builtin_amdgcn_rcpf(x) ::amdgcn::flushed(1 / ::amdgcn::flushed(x))
#define __builtin_amdgcn_rsqf(x) (1 / __builtin_sqrtf(::amdgcn::flushed(x)))
#define __builtin_amdgcn_exp2f(x) ::amdgcn::flushed(__builtin_exp2f(x))

#if LANES_IN_WAVE == 64
#define __builtin_amdgcn_ballot_w64 ::amdgcn::ballot
#else
#define __builtin_amdgcn_ballot_w32 ::amdgcn::ballot
#endif
#if defined __gfx908__ || defined __gfx90a__ || defined __gfx942__
#define __builtin_amdgcn_mfma_f32_16x16x16f16 ::amdgcn::mfma<_Float16, 4>
#endif
#if defined __gfx908__ || defined __gfx90a__
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 ::amdgcn::mfma<short, 2>
#endif
#if defined __gfx90a__ || defined __gfx942__
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k ::amdgcn::mfma<short, 4>
#endif
#if defined __gfx1100__ || defined __gfx1103__
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 ::amdgcn::wmma<_Float16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 ::amdgcn::wmma<short>
#endif

// Of hipRTC's header, for an application's own kernel.
#define threadIdx (::amdgcn::Three{::amdgcn::machine->thread})
#define blockIdx (::amdgcn::Three{::amdgcn::machine->block[0]})
#define blockDim (::amdgcn::Three{::amdgcn::machine->threads, 1, 1})
#define gridDim (::amdgcn::Three{::amdgcn::machine->grid[0], 1, 1})
