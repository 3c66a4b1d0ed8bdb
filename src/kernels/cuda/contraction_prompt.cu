// A contraction that ATTENDS: its tile is the queries of some heads of 64, for a prompt's KEYS.
// Each head's keys and values take one more stage of the ring, with zeros up to LENGTH rows.

constexpr int HEADS = TILE_N / 64, KEY_BYTES = LENGTH * 128;
static_assert(SLABS == 1 && HEADS <= STAGES);

INLINE void feed_heads(const Sizes &s, Shared shared, Ring &ring, const Tile &tile,
                       const OtherMaps &others) {
    for (int head = 0; head < HEADS; head++, ring.advance()) {
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
        barrier_expect(shared.full(ring.stage), 2 * KEY_BYTES);
        UNROLL for (int i = 0; i < 2; i++)
            copy_head(shared.x(ring.stage) + i * KEY_BYTES, others.at[i], shared.full(ring.stage),
                      0, tile.column / 64 + head, 0, tile.row / s.image_rows);
    }
}

// The softmax of a thread's two rows, as the left factor of a product.
INLINE void weigh(float (&scores)[LENGTH / 2], u32 (&weights)[LENGTH / 16][4]) {
    constexpr float SCALE = LOG2_E / 8;
    float level[2] = {-infinity(), -infinity()}, total[2] = {};
    UNROLL for (int i = 0; i < LENGTH / 2; i++) {
        if (i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 >= KEYS) scores[i] = -infinity();
        level[i / 2 % 2] = fmaxf(level[i / 2 % 2], scores[i]);
    }
    UNROLL for (float &row : level) row = across<4, fn_max>(row) * SCALE;
    UNROLL for (int i = 0; i < LENGTH / 2; i++) total[i / 2 % 2] += scores[i] =
        exp2_fast(scores[i] * SCALE - level[i / 2 % 2]);
    UNROLL for (float &row : total) row = __fdividef(1, across<4, fn_add>(row));
    UNROLL for (int i = 0; i < LENGTH / 4; i++) weights[i / 4][i % 4] =
        pair(T(), scores[2 * i] * total[i % 2], scores[2 * i + 1] * total[i % 2]);
}

// Turns the sums into the results. One head's are multiplied while the next head's are weighed.
INLINE void attend(Sums &sums, const Epilogue &epilogue, Shared shared, Ring &ring) {
    const float scales[] = {epilogue.scale_of(0, 0), epilogue.scale_of(0, 1)};
    u32 queries[HEADS][4][4], weights[HEADS][LENGTH / 16][4];
    float scores[HEADS][LENGTH / 2], out[HEADS][32];
    int stages[HEADS];
    UNROLL for (int head = 0; head < HEADS; head++, ring.advance()) {
        UNROLL for (int i = 0; i < 16; i++) {
            const auto query = [&](int which) {
                return epilogue.result(sums, scales[i % 2], 0, head * 8 + i / 2, i % 2, which);
            };
            queries[head][i / 4][i % 4] = pair(T(), query(0), query(1));
        }
        pin(queries[head]);
        const u64 keys = tile_descriptor(shared.x(stages[head] = ring.stage));
        barrier_wait(shared.full(ring.stage), ring.phase);
        wgmma_begin();
        UNROLL for (int i = 0; i < 4; i++)
            WGMMA_SCORES(scores[head], queries[head][i], keys + i * 2, i > 0);
        wgmma_commit();
    }
    wgmma_wait<0>();
    UNROLL for (int head = 0; head < HEADS; head++) {
        pin(scores[head]);
        weigh(scores[head], weights[head]);
        pin(weights[head]);
        const u64 values = tile_descriptor(shared.x(stages[head]) + KEY_BYTES, KEY_BYTES);
        wgmma_begin();
        UNROLL for (int i = 0; i < LENGTH / 16; i++)
            WGMMA_VALUES(out[head], weights[head][i], values + i * 128, i > 0);
        wgmma_commit();
    }
    wgmma_wait<0>();
    UNROLL for (int head = 0; head < HEADS; head++) {
        pin(out[head]);
        shared.release(stages[head]);
        UNROLL for (int i = 0; i < 32; i++) sums[0][head * 32 + i] = out[head][i];
    }
}
