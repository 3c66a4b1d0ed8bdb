// Shared memory for tiles: ROOM units of 16 bytes, in rows of an odd pitch, which spreads them over
// the banks. A unit holds PER_UNIT operands: halves for a matrix unit, and floats for plain tiles.
//
// A TEAM of threads multiplies fragments, through one of the files that come next:
//
//     FragmentA, FragmentB, FragmentC     [FRAG_M, FRAG_K], [FRAG_N, FRAG_K] and f32 [FRAG_M,
//     FRAG_N] load_a, load_b, load_c              (first unit, pitch, row, unit within the row)
//     store_c, store_operands             the same and a FragmentC: as floats, or as operands
//     multiply(a, b, c), filled(number)   AT(c, i) for i < HELD: the thread's own elements
//
// No kernel knows which elements a thread holds, since cooperative matrices do not tell.

#ifndef DECLARE_ROOM
#define DECLARE_ROOM SHARED uvec4 room[ROOM]
#endif
DECLARE_ROOM;

const int PER_UNIT = MATRIX == 1 ? 8 : 4;
#define LANE (THREAD % TEAM)

// Plain tiles read rows four apart together, so every other eight rows start one unit later. Rows
// of 4 or 8 units, for fragments that can follow, are spread by permuting their units instead.
FUNCTION int unit_at(int first, int pitch, int row, int unit) {
    if (pitch % 2 == 0) return first + row * pitch + (unit ^ ((row * pitch >> 3) & (pitch - 1)));
    return first + row * pitch + unit + (MATRIX == 1 ? 0 : row / 8 % 2);
}

// Eight floats that store_c() left.
FUNCTION Values read_room(int first, int pitch, int row, int column) {
    const int at = unit_at(first, pitch, row, column / 4);
    const uvec4 low = room[at], high = room[at + 1];
    Values values;
    UNROLL for (int i = 0; i < 4; i++) {
        values.at[i] = uintBitsToFloat(word_of(low, i));
        values.at[i + 4] = uintBitsToFloat(word_of(high, i));
    }
    return values;
}

// A unit's worth of a tensor of DTYPE, as it is stored, with zeros after the first `valid`. If
// ALIGNED, those are all or none.
FUNCTION uvec4 load_stored(u64 base, Index first, int valid) {
    const int size = size_of(DTYPE);
    if (ALIGNED == 1)
        return valid > 0 ? load_bytes(address_of(base, first, DTYPE), PER_UNIT * size)
                         : UNIT(0u, 0u, 0u, 0u);
    uint words[4] = {0u, 0u, 0u, 0u};
    UNROLL for (int i = 0; i < PER_UNIT; i++) if (i < valid) words[i * size / 4] |=
        load_bytes(address_of(base, first + Index(i), DTYPE), size).x << (i * size % 4 * 8);
    return UNIT(words[0], words[1], words[2], words[3]);
}

FUNCTION uvec4 as_operands(uvec4 stored) {
    if (MATRIX == 1) return stored;
    return UNIT(floatBitsToUint(element_of(stored, 0, DTYPE)),
                floatBitsToUint(element_of(stored, 1, DTYPE)),
                floatBitsToUint(element_of(stored, 2, DTYPE)),
                floatBitsToUint(element_of(stored, 3, DTYPE)));
}

// A team that spans subgroups meets the whole block, so every team must call these together.
#if SUBGROUP >= TEAM
FUNCTION void team_sync() {
    subgroup_sync();
}
FUNCTION bool team_any(bool mine) {
    return subgroup_any(mine);
}
#else
SHARED bool raised;

FUNCTION void team_sync() {
    barrier();
}

FUNCTION bool team_any(bool mine) {
    barrier();
    if (THREAD == 0) raised = false;
    barrier();
    if (mine) raised = true;
    barrier();
    return raised;
}
#endif
