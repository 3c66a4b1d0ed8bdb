// Canny's hysteresis. A block floods its SHARE of the marks' tiles, and follows the water on.
//
// Whoever wets a pixel goes on to its neighbours, and nothing ever dries. So warps may meet in a
// tile, or read it too early, without a lock or a fence: at worst two of them do the same work.

// A warp's tile is 32 cells across and 8 down. Neighbours overlap by one, or an edge that wavers
// along their border would cost a visit for each time that it crosses. The outer ones likewise
// reach past the picture, so no water comes to their outer rims.
constexpr u32 TILES = TILES_ACROSS * TILES_DOWN, WORDS = (TILES + 31) / 32; // of one picture
constexpr u32 WARPS = THREADS / 32, BLOCKS_OF_PICTURE = (TILES + SHARE - 1) / SHARE;

// A lane's eight columns of 64 pixels, and the first of the next lane's.
typedef u64 Columns[9];

// Turns a lane's eight cells into columns, by transposing their bytes.
INLINE void stack(Columns &c) {
    u32 w[8][2];
    UNROLL for (int i = 0; i < 8; i++) w[i][0] = c[i], w[i][1] = c[i] >> 32;
    UNROLL for (int apart = 1; apart <= 2; apart++) UNROLL for (int i = 0; i < 16; i++) {
        if (i / 2 & apart) continue;
        u32 &upper = w[i / 2][i % 2], &lower = w[i / 2 + apart][i % 2];
        const u32 old = upper;
        upper = __byte_perm(old, lower, apart == 1 ? 0x6240 : 0x5410);
        lower = __byte_perm(old, lower, apart == 1 ? 0x7351 : 0x7632);
    }
    UNROLL for (int i = 0; i < 8; i++) c[i] = (u64)w[i % 4 + 4][i / 4] << 32 | w[i % 4][i / 4];
    c[8] = __shfl_down_sync(~0u, c[0], 1);
    if (threadIdx.x % 32 == 31) c[8] = 0;
}

// Neighbouring lanes agree on the column that they share.
INLINE void hand_on(const Columns &edges, Columns &wet) {
    const u64 left = __shfl_up_sync(~0u, wet[8], 1), right = __shfl_down_sync(~0u, wet[0], 1);
    wet[0] |= threadIdx.x % 32 ? left : 0;
    wet[8] |= right & edges[8];
}

// In two columns, any pixels of neighbouring rows touch. So water fills a whole run of rows that
// have a pixel in either, as the carry of a sum does.
INLINE void pour(const Columns &edges, Columns &wet) {
    UNROLL for (int i = 0; i < 8; i++) {
        const u64 runs = edges[i] | edges[i + 1], springs = wet[i] | wet[i + 1];
        const u64 down = runs + springs, up = __brevll(__brevll(runs) + __brevll(springs));
        const u64 filled = runs & ~(down & up) | springs;
        wet[i] = filled & edges[i], wet[i + 1] = filled & edges[i + 1];
    }
    hand_on(edges, wet);
}

INLINE u64 around(u64 rows) {
    return rows | rows << 1 | rows >> 1;
}

// Water runs through all of a lane's columns both ways, a row up or down at most in each.
INLINE void seep(const Columns &edges, Columns &wet) {
    UNROLL for (int i = 1; i <= 8; i++) {
        wet[i] |= around(wet[i - 1]) & edges[i];
        wet[8 - i] |= around(wet[9 - i]) & edges[8 - i];
    }
    hand_on(edges, wet);
}

INLINE bool can_spread(const Columns &edges, const Columns &wet) {
    u64 next = 0;
    UNROLL for (int i = 0; i <= 8; i++) {
        next |= around(wet[max(i - 1, 0)] | wet[i] | wet[min(i + 1, 8)]) & edges[i] & ~wet[i];
    }
    return __any_sync(~0u, next != 0);
}

// Pouring is quick along steep edges, and seeping along flat ones.
INLINE void spread(const Columns &edges, Columns &wet) {
    while (pour(edges, wet), can_spread(edges, wet)) {
#pragma unroll 1
        for (int i = 0; i < 2; i++) seep(edges, wet);
    }
}

// The columns of a tile that have new water. A lane drops the others at the end, without a branch.
struct Gains {
    u64 rows[256 + 32];
    u8 columns[256 + 32];
};

// Lanes share this work evenly, a column of a cell each.
INLINE void write_wet(const Arguments &a, Index image, u32 left, u32 top, const Columns &fresh,
                      Gains &gains) {
    const u32 lane = threadIdx.x % 32;
    u32 count = 0;
    UNROLL for (int i = 0; i < 8; i++) {
        const u32 lanes = __ballot_sync(~0u, fresh[i] != 0);
        const u32 place = fresh[i] ? count + __popc(lanes & (1u << lane) - 1) : 256 + lane;
        gains.rows[place] = fresh[i], gains.columns[place] = lane * 8 + i;
        count += __popc(lanes);
    }
    const u32 down = top + lane % 8, y = down / BAND_CELLS * BAND + down % BAND_CELLS * 8;
    const u32 real = (down + 1) % BAND_CELLS ? 255 : (1 << LAST_ROWS) - 1;
    __syncwarp();
#pragma unroll 1
    for (u32 i = lane; i < count * 8; i += 32) {
        const u32 bits = ((const u8 *)gains.rows)[i], x = left * 8 + gains.columns[i / 8];
        if (!bits) continue;
        atomicOr(&cell_at(a, image, x / 8, down)->wet, (u64)bits << x % 8 * 8);
        u8 *to = (u8 *)a.result + ((image * HEIGHT + y) * WIDTH + x);
        UNROLL for (int j = 0; j < 8; j++) if ((bits & real) >> j & 1) to[j * (Index)WIDTH] = 255;
    }
}

// Wets all that it can of a tile. Returns a bit for each of the nine around that may have more to
// do.
INLINE u32 flood(const Arguments &a, Index image, u32 tile, Gains &gains) {
    const u32 lane = threadIdx.x % 32;
    const u32 left = tile / TILES_DOWN * 31 - 1, top = tile % TILES_DOWN * 7 - 1;
    Columns edges, wet, fresh;
    u64 dry = 0;
    const Cell *cells = cell_at(a, image, 0, 0) + (int)(top * CELLS_ACROSS + left + lane);
    UNROLL for (int i = 0; i < 8; i++) {
        edges[i] = wet[i] = 0;
        if (left + lane < CELLS_ACROSS && top + i < CELLS_DOWN)
            asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                         : "=l"(edges[i]), "=l"(wet[i])
                         : "l"(cells + i * CELLS_ACROSS)
                         : "memory");
        dry |= edges[i] ^ wet[i];
    }
    if (!__any_sync(~0u, dry != 0)) return 0;

    stack(edges), stack(wet);
    UNROLL for (int i = 0; i < 8; i++) fresh[i] = ~wet[i];
    spread(edges, wet);
    u64 any = 0;
    UNROLL for (int i = 0; i < 8; i++) any |= fresh[i] &= wet[i];
    write_wet(a, image, left, top, fresh, gains);

    // Water that has reached the rim goes on in the tile that has those pixels inside.
    const u64 side = lane == 0 ? fresh[0] : lane == 31 ? fresh[7] : 0;
    const u32 beside = side & 1 | (side != 0) << 3 | side >> 63 << 6;
    return __reduce_or_sync(~0u, (any & 1) << 1 | any >> 63 << 7 | beside << (lane ? 2 : 0));
}

// In a round, each warp floods a tile. Those that the water reaches wait in a queue, once each.
KERNEL(THREADS, 1)(const __grid_constant__ Arguments a) {
    __shared__ u16 queue[TILES];
    __shared__ u32 end, is_queued[WORDS];
    __shared__ Gains gains[WARPS];
    const u32 lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    for (u32 i = threadIdx.x; i < WORDS; i += THREADS) is_queued[i] = 0;
    if (threadIdx.x == 0) end = 0;
    u32 tile = warp < SHARE ? blockIdx.x % BLOCKS_OF_PICTURE * SHARE + warp : TILES;
    __syncthreads();
    follow_previous();

    for (u32 start = 0;;) {
        const u32 reached =
            tile < TILES ? flood(a, blockIdx.x / BLOCKS_OF_PICTURE, tile, gains[warp]) : 0;
        const u32 other = tile + (lane % 3 - 1) * TILES_DOWN + lane / 3 - 1, bit = 1 << other % 32;
        if (reached >> lane & 1 && !(atomicOr(is_queued + other / 32, bit) & bit))
            queue[atomicAdd(&end, 1) % TILES] = other;
        __syncthreads();

        const u32 count = min(end - start, WARPS);
        if (!count) return;
        tile = warp < count ? queue[(start + warp) % TILES] : TILES;
        if (lane == 0 && tile < TILES) atomicXor(is_queued + tile / 32, 1 << tile % 32);
        start += count;
        __syncthreads();
    }
}
