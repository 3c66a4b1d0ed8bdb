// Fragments (see portable/room.inc) of 16 × 16 × 16: on MFMA for waves of 64, and on WMMA for 32.
//
// Both instructions leave a thread part of a column of their result. They get their operands the
// other way round, so a thread holds HELD neighbours of row lane % 16, which move as whole units.

#define HELD (256 / TEAM)
#define FragmentC Vector<float, HELD>
#define AT(c, i) c[i]

FUNCTION FragmentC filled(float number) {
    return number;
}

// Piece i of the thread's row, from that unit on.
template <class Piece> FUNCTION Piece &piece(int first, int pitch, int row, int unit, int i) {
    return ((Piece *)&room[unit_at(first, pitch, row + LANE % 16, unit)])[i];
}

// N words that may alias the room's units.
template <int N> struct __attribute__((may_alias, aligned(N < 4 ? 4 * N : 16))) Words {
    uint at[N];
};

#define AS(type, count, words) __builtin_bit_cast(Vector<type, count>, words)

#if TEAM == 64
// A thread gives four neighbours of row lane % 16, from lane / 16 * 4 on.
#define FragmentA Words<2>
#define FragmentB Words<2>
#define load_b load_a

FUNCTION FragmentA load_a(int first, int pitch, int row, int unit) {
    return piece<FragmentA>(first, pitch, row, unit, LANE / 16);
}

FUNCTION FragmentC multiply(FragmentA a, FragmentB b, FragmentC c) {
    if (DTYPE == F16)
        return __builtin_amdgcn_mfma_f32_16x16x16f16(AS(_Float16, 4, b), AS(_Float16, 4, a), c, 0,
                                                     0, 0);
#ifdef __gfx908__ // it goes half as deep, and any order of depth will do where a and b agree
    UNROLL for (int i = 0; i < 2; i++) c = __builtin_amdgcn_mfma_f32_16x16x8bf16(
        AS(short, 2, b.at[i]), AS(short, 2, a.at[i]), c, 0, 0, 0);
    return c;
#else
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(AS(short, 4, b), AS(short, 4, a), c, 0, 0, 0);
#endif
}
#else
// A thread gives a whole row, and both halves of the wave give the same.
#define FragmentA Words<8>
#define FragmentB Words<8>

FUNCTION FragmentA load_a(int first, int pitch, int row, int unit) {
    return piece<FragmentA>(first, pitch, row, unit, 0);
}

// The even rows' results go to the wave's first half. Dealing the rows out makes them neighbours.
FUNCTION FragmentB load_b(int first, int pitch, int row, int unit) {
    // Left alone, the compiler loads so many fragments ahead that attention runs out of registers.
    const int ARITHMETIC_AND_GLOBAL_MEMORY = 0x16; // may still cross
    __builtin_amdgcn_sched_barrier(ARITHMETIC_AND_GLOBAL_MEMORY);
    return *(FragmentB *)&room[unit_at(first, pitch, row + LANE % 2 * 8 + LANE % 16 / 2, unit)];
}

FUNCTION FragmentC multiply(FragmentA a, FragmentB b, FragmentC c) {
    if (DTYPE == F16)
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(AS(_Float16, 16, b), AS(_Float16, 16, a),
                                                          c);
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(AS(short, 16, b), AS(short, 16, a), c);
}
#endif

FUNCTION FragmentC load_c(int first, int pitch, int row, int unit) {
    return AS(float, HELD, piece<Words<HELD>>(first, pitch, row, unit, LANE / 16));
}

FUNCTION void store_c(int first, int pitch, int row, int unit, FragmentC c) {
    piece<Words<HELD>>(first, pitch, row, unit, LANE / 16) = __builtin_bit_cast(Words<HELD>, c);
}

FUNCTION void store_operands(int first, int pitch, int row, int unit, FragmentC c) {
    Words<HELD / 2> halves;
    UNROLL for (int i = 0; i < HELD / 2; i++) halves.at[i] =
        to_bits(c[2 * i], DTYPE) | to_bits(c[2 * i + 1], DTYPE) << 16;
    piece<Words<HELD / 2>>(first, pitch, row, unit, LANE / 16) = halves;
}
