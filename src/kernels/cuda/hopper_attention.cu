// Flash attention on wgmma: QUERIES queries against KEYS keys, in HEADS heads of DEPTH elements of
// T.
//
// A unit is 64 queries of one head, and each warpgroup takes one through the keys, TILE at a time.
// With several warpgroups on a multiprocessor, some multiply while others exponentiate. A block's
// units are consecutive, wherever heads end, so that work divides evenly over the chip; it
// therefore reads up to two STREAMS of keys and values, each fed by the first thread that needs it.

constexpr int GROUPS = THREADS / 128;
constexpr int HEAD_UNITS = (QUERIES + 63) / 64, UNITS = BATCH * HEADS * HEAD_UNITS;
constexpr int PANELS = (DEPTH + 63) / 64; // of 128 bytes to a row
constexpr int QUERY_PANEL = 64 * 128, KEY_PANEL = TILE * 128, STAGE_BYTES = 2 * PANELS * KEY_PANEL;
constexpr int SLACK = STAGES > 3 ? 2 : 1; // tiles that others may lag before the feeder must wait

struct Shared {
    u32 base;
    INLINE u32 queries(int group) const {
        return base + group * PANELS * QUERY_PANEL;
    }
    INLINE u32 keys(int slot) const {
        return queries(GROUPS) + slot * STAGE_BYTES;
    }
    INLINE u32 values(int slot) const {
        return keys(slot) + PANELS * KEY_PANEL;
    }
    INLINE u32 queries_came(int group) const {
        return keys(STREAMS * STAGES) + group * 8;
    }
    INLINE u32 full(int slot) const {
        return queries_came(GROUPS) + slot * 8;
    }
    INLINE u32 empty(int slot) const {
        return full(STREAMS * STAGES + slot);
    }
};

// Left alone, the warpgroups fall into step: all exponentiate at once, and then all multiply. So
// they exponentiate in turn, round a ring of named barriers, and each lets the next start halfway.
struct Turns {
    int group, groups;

    INLINE void await() const {
        if (TILES > 1 && groups > 1) asm volatile("bar.sync %0, 256;" ::"r"(8 + group) : "memory");
    }

    // No sum is negative, but the test keeps the compiler from signalling before it has the sum.
    INLINE void pass(int tile, float sum) const {
        const bool wraps = group == groups - 1;
        if (TILES > 1 && groups > 1 && (wraps ? tile + 1 < TILES : tile >= 0))
            asm volatile("{ .reg .pred p; setp.geu.f32 p, %1, 0.0; @p bar.arrive %0, 256; }" ::"r"(
                             8 + (wraps ? 0 : group + 1)),
                         "f"(sum)
                         : "memory");
    }
};

// Through the warp's own queries in shared memory, so that it stores whole rows.
INLINE void write(const float (&out)[DEPTH / 2], const Softmax &softmax, u8 *own, T *to, int rows) {
    const int lane = threadIdx.x % 32;
    const auto run = [&](int row, int i) {
        return own + i / 8 * QUERY_PANEL + row * 128 + (i % 8 ^ row % 8) * 16;
    };
    UNROLL for (int half = 0; half < 2; half++) {
        const float gain = __fdividef(1, across<4, fn_add>(softmax.total[half]));
        UNROLL for (int i = 0; i < DEPTH / 8; i++)((u32 *)run(half * 8 + lane / 4, i))[lane % 4] =
            pair(T(), out[i * 4 + half * 2] * gain, out[i * 4 + half * 2 + 1] * gain);
    }
    __syncwarp();
    UNROLL for (int i = lane; i < 2 * DEPTH; i += 32) {
        const int row = i / (DEPTH / 8), column = i % (DEPTH / 8);
        if (row < rows)
            ((uint4 *)(to + row * HEADS * DEPTH))[column] = *(const uint4 *)run(row, column);
    }
}

KERNEL(THREADS, 1)
(const __grid_constant__ Arguments a, const __grid_constant__ TensorMap q,
 const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
    extern __shared__ __align__(1024) u8 memory[];
    const Shared shared = {shared_address(memory)};
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32,
              group = warp / 4;
    const int first = blockIdx.x * GROUPS, unit = first + group, lead = unit % HEAD_UNITS;
    const int head = unit / HEAD_UNITS % HEADS, batch = unit / HEAD_UNITS / HEADS;
    const int slots = STREAMS == 2 && lead < group ? STAGES : 0; // the first of its stream's
    const bool feeds = threadIdx.x % 128 == 0 && unit < UNITS && (group == 0 || lead == 0);

    if (feeds) {
        prefetch_map(q), prefetch_map(k), prefetch_map(v);
        const int readers = min(GROUPS - group, HEAD_UNITS - lead);
        for (int i = 0; i < readers; i++) barrier_init(shared.queries_came(group + i), 1);
        for (int i = 0; i < STAGES; i++) {
            barrier_init(shared.full(slots + i), 1);
            barrier_init(shared.empty(slots + i), readers * 4);
        }
        publish_barriers();
    }
    __syncthreads();
    if (unit >= UNITS) return;

    const auto fetch_tile = [&](int tile) {
        const int slot = slots + tile % STAGES;
        barrier_expect(shared.full(slot), STAGE_BYTES);
        UNROLL for (int i = 0; i < 2 * PANELS; i++)
            copy_head(shared.keys(slot) + i * KEY_PANEL, i < PANELS ? k : v, shared.full(slot),
                      i % PANELS * 64, head, tile * TILE, batch);
    };
    // A prompt's keys were ready long ago, so they can come while the queries are still being made.
    for (int tile = 0; KEYS_SETTLED && feeds && tile < STAGES; tile++) fetch_tile(tile);
    follow_previous();
    if (threadIdx.x % 128 == 0) {
        barrier_expect(shared.queries_came(group), PANELS * QUERY_PANEL);
        UNROLL for (int i = 0; i < PANELS; i++)
            copy_head(shared.queries(group) + i * QUERY_PANEL, q, shared.queries_came(group),
                      i * 64, head, lead * 64, batch);
    }
    for (int tile = 0; !KEYS_SETTLED && feeds && tile < STAGES; tile++) fetch_tile(tile);
    __syncwarp();
    barrier_wait(shared.queries_came(group), 0);

    float out[DEPTH / 2] = {};
    Softmax softmax;
    const Turns turns = {group, UNITS % GROUPS ? min(GROUPS, UNITS - first) : GROUPS};
    turns.pass(-1, 0);
    Ring ring;
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++, ring.advance()) {
        const int slot = slots + ring.stage;
        const u64 queries = tile_descriptor(shared.queries(group));
        const u64 keys = tile_descriptor(shared.keys(slot));
        const u64 values = tile_descriptor(shared.values(slot), KEY_PANEL);

        float scores[TILE / 2];
        barrier_wait(shared.full(slot), ring.phase);
        wgmma_begin();
        UNROLL for (int i = 0; i < (DEPTH + 15) / 16; i++)
            WGMMA_SCORES(scores, queries + i / 4 * (QUERY_PANEL / 16) + i % 4 * 2,
                         keys + i / 4 * (KEY_PANEL / 16) + i % 4 * 2, i > 0);
        wgmma_commit();
        if (const int done = tile - SLACK;
            TILES > STAGES && feeds && done >= 0 && done + STAGES < TILES) {
            barrier_wait(shared.empty(slots + done % STAGES), done / STAGES % 2);
            fetch_tile(done + STAGES);
        }
        __syncwarp();
        wgmma_wait<0>();
        pin(scores);

        u32 weights[TILE / 16][4];
        softmax.take(scores, weights, out, a.scale * LOG2_E, tile, turns);
        pin(out);
        wgmma_begin();
        UNROLL for (int i = 0; i < TILE / 16; i++)
            WGMMA_VALUES(out, weights[i], values + i * 128, TILES > 1 || i > 0);
        wgmma_commit();
        wgmma_wait<0>();
        pin(out);
        if (TILES > STAGES && lane == 0) barrier_arrive(shared.empty(slot));
    }

    asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); // all have read their queries
    const int row = lead * 64 + warp % 4 * 16;
    write(out, softmax, memory + group * PANELS * QUERY_PANEL + warp % 4 * 16 * 128,
          (T *)a.result + (((i64)batch * QUERIES + row) * HEADS + head) * DEPTH, QUERIES - row);
}
