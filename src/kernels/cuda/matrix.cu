// Fragments (see portable/room.inc) on mma.sync: 16 × 16 × 16. Of each 8 × 8 quarter, a thread
// holds columns 2 * (lane % 4) and the next, in row lane / 4.

struct Quarters {
    u32 at[4];
};
#define FragmentA Quarters
#define FragmentB Quarters
#define FragmentC Values
#define HELD 8
#define AT(c, i) c.at[i]
#define filled all_of

// Top left, bottom left, top right, bottom right.
INLINE Quarters load_a(int first, int pitch, int row, int unit) {
    Quarters q;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.at[0]), "=r"(q.at[1]), "=r"(q.at[2]), "=r"(q.at[3])
                 : "r"(shared_address(
                     &room[unit_at(first + row * pitch, pitch, LANE % 16, unit + LANE / 16)]))
                 : "memory");
    return q;
}
#define load_b load_a

INLINE FragmentC multiply(FragmentA a, FragmentB b, FragmentC c) {
    UNROLL for (int n = 0; n < 2; n++) {
        float *d = c.at + 4 * n;
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[n]),
              "r"(b.at[n + 2]));
#else
        UNROLL for (int k = 0; k < 4; k += 2) asm(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" :
            "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a.at[k]), "r"(a.at[k + 1]),
            "r"(b.at[n + k]));
#endif
    }
    return c;
}

// Where the thread's two elements of a quarter stand, as a Pair.
template <class Pair> INLINE Pair &pair_at(int first, int pitch, int row, int unit, int quarter) {
    return ((Pair *)&room[unit_at(first, pitch, row + quarter % 2 * 8 + LANE / 4,
                                  unit)])[quarter / 2 * 4 + LANE % 4];
}

INLINE FragmentC load_c(int first, int pitch, int row, int unit) {
    FragmentC c;
    UNROLL for (int i = 0; i < 4; i++) {
        const uint2 two = pair_at<uint2>(first, pitch, row, unit, i);
        c.at[2 * i] = uintBitsToFloat(two.x), c.at[2 * i + 1] = uintBitsToFloat(two.y);
    }
    return c;
}

INLINE void store_c(int first, int pitch, int row, int unit, FragmentC c) {
    UNROLL for (int i = 0; i < 4; i++) pair_at<uint2>(first, pitch, row, unit, i) =
        make_uint2(floatBitsToUint(c.at[2 * i]), floatBitsToUint(c.at[2 * i + 1]));
}

INLINE void store_operands(int first, int pitch, int row, int unit, FragmentC c) {
    UNROLL for (int i = 0; i < 4; i++) pair_at<u32>(first, pitch, row, unit, i) =
        to_bits(c.at[2 * i], DTYPE) | to_bits(c.at[2 * i + 1], DTYPE) << 16;
}

// From Ampere on, copies into the room need no registers. One that is not `wanted` brings zeros.
INLINE void copy_unit(int unit, u64 address, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&room[unit])),
                 "l"(address), "r"(wanted ? 16 : 0)
                 : "memory");
}
