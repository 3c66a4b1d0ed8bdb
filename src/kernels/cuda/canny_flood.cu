// Canny's hysteresis. A warp floods its tile of the marks, and then follows the water into others.
//
// Whoever wets a pixel goes on to its neighbours, and nothing ever dries. So warps may meet in a
// tile, or read it too early, without a lock or a fence: at worst two of them do the same work.

// A tile is 32 pixels wide, and each inner lane holds ROWS of its rows. The warp also floods a
// margin of 16 pixels at each side, and of its outer lanes' rows. Without that, an edge that wavers
// along the border of two tiles would cost a visit for each time that it crosses.
constexpr u32 TILE_HEIGHT = 30 * ROWS, DOWN = (HEIGHT + TILE_HEIGHT - 1) / TILE_HEIGHT;
constexpr u32 TILES = COLUMNS * DOWN, WORDS = (TILES + 31) / 32; // of one picture

template <class Bits> struct Marks { Bits dry[ROWS], wet[ROWS]; };

INLINE Marks<u32> read_marks(const Arguments &a, Index image, u32 column, u32 y) {
    Marks<u32> marks = {};
    if (column >= COLUMNS || y >= HEIGHT) return marks;
    u64 rows[ROWS];
    UNROLL for (int i = 0; i < ROWS; i += 2) asm volatile(
        "ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(rows[i]),
        "=l"(rows[i + 1]) : "l"(marks_at(a, image, column, y + i)) : "memory");
    UNROLL for (int i = 0; i < ROWS; i++) {
        if (HEIGHT % ROWS && y + i >= HEIGHT) break;
        marks.wet[i] = __byte_perm(rows[i], rows[i] >> 32, 0x7531);
        marks.dry[i] = __byte_perm(rows[i], rows[i] >> 32, 0x6420) & ~marks.wet[i];
    }
    return marks;
}

INLINE void write_wet(const Arguments &a, Index image, u32 column, u32 y, u32 fresh) {
    if (fresh)
        atomicOr(marks_at(a, image, column, y),
                 (u64)__byte_perm(fresh, 0, 0x3424) << 32 | __byte_perm(fresh, 0, 0x1404));
    for (; fresh; fresh &= fresh - 1)
        ((u8 *)a.result)[(image * HEIGHT + y) * WIDTH + column * 32 + __ffs(fresh) - 1] = 255;
}

INLINE u64 with_margins(u32 left, u32 own, u32 right) {
    return left >> 16 | (u64)own << 16 | (u64)right << 48;
}

// Wets what it can of a row from the row before it, and returns the row.
INLINE u64 soak(Marks<u64> &m, int row, u64 before) {
    const u64 near = before | m.wet[row];
    return m.wet[row] |= (near | near << 1 | near >> 1) & m.dry[row];
}

// In a round, water runs through all of a lane's rows, down and then up.
INLINE void spread(Marks<u64> &m) {
    const u32 lane = threadIdx.x % 32;
    while (true) {
        u64 down = __shfl_up_sync(~0u, m.wet[ROWS - 1], 1), up = __shfl_down_sync(~0u, m.wet[0], 1);
        if (lane == 0) down = 0;
        if (lane == 31) up = 0;
        u64 before[ROWS], grown = 0;
        UNROLL for (int i = 0; i < ROWS; i++) before[i] = m.wet[i];
        UNROLL for (int i = 0; i < ROWS; i++) down = soak(m, i, down);
        UNROLL for (int i = ROWS - 1; i >= 0; i--) up = soak(m, i, up);
        UNROLL for (int i = 0; i < ROWS; i++) grown |= m.wet[i] ^ before[i];
        if (!__any_sync(~0u, grown != 0)) return;
    }
}

// Wets all that it can of a tile. Returns a bit for each of the nine around that may have more to
// do.
INLINE u32 flood(const Arguments &a, Index image, u32 tile, bool is_first) {
    const u32 lane = threadIdx.x % 32, column = tile / DOWN;
    const u32 y = tile % DOWN * TILE_HEIGHT + (lane - 1) * ROWS;
    const Marks<u32> own = read_marks(a, image, column, y);
    u32 any = 0;
    UNROLL for (u32 row : own.dry) any |= row;
    if (is_first && !__any_sync(~0u, any)) return 0;

    const Marks<u32> left = read_marks(a, image, column - 1, y);
    const Marks<u32> right = read_marks(a, image, column + 1, y);
    Marks<u64> all;
    UNROLL for (int i = 0; i < ROWS; i++) {
        all.dry[i] = with_margins(left.dry[i], own.dry[i], right.dry[i]);
        all.wet[i] = with_margins(left.wet[i], own.wet[i], right.wet[i]);
    }
    spread(all);

    // Water that has reached the rim goes on in the tile to which that pixel belongs.
    u32 touched = 0;
    UNROLL for (int i = 0; i < ROWS; i++) {
        const u64 fresh = all.wet[i] & all.dry[i];
        const u32 parts[] = {(u32)fresh << 16, (u32)(fresh >> 16), (u32)(fresh >> 48)};
        const bool is_rim = lane * ROWS + i == 0 || lane * ROWS + i == 32 * ROWS - 1;
        const u32 across =
            is_rim ? !!parts[0] | !!parts[1] << 1 | !!parts[2] << 2 : fresh & 1 | fresh >> 63 << 2;
        touched |= across << (lane == 0 ? 0 : lane < 31 ? 3 : 6);
        UNROLL for (int j = 0; j < 3; j++) write_wet(a, image, column + j - 1, y + i, parts[j]);
    }
    return __reduce_or_sync(~0u, touched);
}

// Takes the first tile out of a set, or returns one that is none.
INLINE u32 take(u32 *set) {
    u32 first = TILES;
    __syncwarp();
    for (u32 i = threadIdx.x % 32; i < WORDS; i += 32)
        if (set[i]) first = min(first, i * 32 + __ffs(set[i]) - 1);
    first = __reduce_min_sync(~0u, first);
    if (first < TILES && threadIdx.x % 32 == first / 32 % 32) set[first / 32] ^= 1 << first % 32;
    __syncwarp();
    return first;
}

KERNEL(THREADS)(const __grid_constant__ Arguments a) {
    __shared__ u32 sets[THREADS / 32][WORDS];
    const u32 lane = threadIdx.x % 32, warp = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    u32 *const waiting = sets[threadIdx.x / 32];
    for (u32 i = lane; i < WORDS; i += 32) waiting[i] = 0;
    __syncwarp();
    follow_previous();
    if (warp >= IMAGES * TILES) return;

    bool is_first = true;
    for (u32 tile = warp % TILES; tile < TILES; tile = take(waiting), is_first = false) {
        const u32 other = tile + (lane % 3 - 1) * DOWN + lane / 3 - 1;
        if (flood(a, warp / TILES, tile, is_first) >> lane & 1)
            atomicOr(waiting + other / 32, 1 << other % 32);
    }
}
