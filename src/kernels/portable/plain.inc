// Fragments without a matrix unit: 16 × 16 × 4, in f32, for a team of 32. A thread holds the rows
// OWN_ROW and 8 more, and the four columns of OWN_UNIT. Each four lanes make a square, as NVIDIA's
// cards read shared memory twice as fast when such lanes ask for just two addresses.

#define OWN_ROW (LANE / 8 * 2 + LANE / 2 % 2)
#define OWN_UNIT (LANE / 4 % 2 * 2 + LANE % 2)

struct FragmentB {
    float at[16];
};
#define FragmentA Values
#define FragmentC Values
#define HELD 8
#define AT(c, i) c.at[i]

#define SPREAD(unit, to, first)                                                                    \
    to.at[first] = uintBitsToFloat(unit.x), to.at[first + 1] = uintBitsToFloat(unit.y),            \
    to.at[first + 2] = uintBitsToFloat(unit.z), to.at[first + 3] = uintBitsToFloat(unit.w)

FUNCTION FragmentC filled(float number) {
    return all_of(number);
}

FUNCTION FragmentA load_a(int first, int pitch, int row, int unit) {
    FragmentA a;
    UNROLL for (int i = 0; i < 2; i++) {
        const uvec4 four = room[unit_at(first + row * pitch, pitch, OWN_ROW + 8 * i, unit)];
        SPREAD(four, a, 4 * i);
    }
    return a;
}

FUNCTION FragmentB load_b(int first, int pitch, int row, int unit) {
    FragmentB b;
    const int at = unit_at(first + row * pitch, pitch, OWN_UNIT * 4, unit);
    UNROLL for (int j = 0; j < 4; j++) {
        const uvec4 four = room[at + j * pitch];
        SPREAD(four, b, 4 * j);
    }
    return b;
}

FUNCTION FragmentC multiply(FragmentA a, FragmentB b, FragmentC c) {
    UNROLL for (int k = 0; k < 4; k++) UNROLL for (int i = 0; i < 8; i++) c.at[i] =
        fma(a.at[i / 4 * 4 + k], b.at[i % 4 * 4 + k], c.at[i]);
    return c;
}

FUNCTION FragmentC load_c(int first, int pitch, int row, int unit) {
    return load_a(first, pitch, row, unit + OWN_UNIT);
}

FUNCTION void store_c(int first, int pitch, int row, int unit, FragmentC c) {
    UNROLL for (int i = 0; i < 8; i += 4)
        room[unit_at(first + row * pitch, pitch, OWN_ROW + 2 * i, unit + OWN_UNIT)] =
            UNIT(floatBitsToUint(c.at[i]), floatBitsToUint(c.at[i + 1]),
                 floatBitsToUint(c.at[i + 2]), floatBitsToUint(c.at[i + 3]));
}

#define store_operands store_c
