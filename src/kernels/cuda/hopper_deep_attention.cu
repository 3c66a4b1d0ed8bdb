// Flash attention on wgmma for heads of 512, as the VAE's are: QUERIES queries against KEYS keys.
//
// The results of 64 queries fill the registers of two warpgroups, so each has half the channels.
// They score alternate tiles of keys, and hand each other the weights and the running softmax; one
// multiplies while the other exponentiates. Each has a ring of STAGES buffers, which are filled
// once for both blocks of a cluster.

constexpr int QUERY_BYTES = 64 * 512 * 2, STAGE_BYTES = 16 << 10, PANEL = 64 * 128;
constexpr int KEY_STAGES = 4, VALUE_STAGES = 2; // of a tile: [64 keys, 128] and [32 keys, 256]

// What a thread leaves for its twin in the other warpgroup.
struct Baton {
    Vector<u32, 4> weights[TILE / 16][128];
    float4 softmax[128];
};

struct Shared {
    u32 queries;
    int group;
    INLINE u32 stage(int index) const {
        return queries + QUERY_BYTES + (group * STAGES + index) * STAGE_BYTES;
    }
    static constexpr int BATON_AT = QUERY_BYTES + 2 * STAGES * STAGE_BYTES;
    INLINE u32 queries_came() const {
        return queries + BATON_AT + sizeof(Baton);
    }
    INLINE u32 full(int index) const {
        return queries_came() + 8 + (group * STAGES + index) * 16;
    }
    INLINE u32 empty(int index) const {
        return full(index) + 8;
    }
};

// A warpgroup's work in order, the same for it and for its feeder.
template <class Score, class Blend> INLINE void each_task(int group, Score score, Blend blend) {
#pragma unroll 1
    for (int tile = group; tile <= TILES; tile += 2) {
        if (tile < TILES) score(tile);
        if (tile > 0) blend(tile - 1, false);
        if (tile < TILES) blend(tile, true);
    }
}

INLINE void feed(Shared shared, const TensorMap &k, const TensorMap &v) {
    const int half = blockIdx.x % 2;
    Ring ring;
    const auto fill = [&](const TensorMap &map, int boxes, int column, int row) {
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
        barrier_expect(shared.full(ring.stage), STAGE_BYTES);
        for (int i = half; i < boxes; i += 2)
            copy_head_to_pair(shared.stage(ring.stage) + i * (STAGE_BYTES / boxes), map,
                              shared.full(ring.stage), column + i * 64, blockIdx.y, row,
                              blockIdx.z);
        ring.advance();
    };
    each_task(
        shared.group,
        [&](int tile) {
            for (int i = 0; i < KEY_STAGES; i++) fill(k, 2, i * 128, tile * TILE);
        },
        [&](int tile, bool) {
            for (int i = 0; i < VALUE_STAGES; i++)
                fill(v, 4, shared.group * 256, tile * TILE + i * 32);
        });

    // A block must not leave while the other's signals are still on their way to it.
    for (int i = 0; i < STAGES; i++, ring.advance())
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
}

// Calls multiply(i, buffer) for the next COUNT stages, and waits for the products.
template <int COUNT, class Multiply>
INLINE void consume(Shared shared, Ring &ring, Multiply multiply) {
    const auto release = [&](int stage) {
        if (threadIdx.x % 32 < 2) barrier_arrive(shared.empty(stage), threadIdx.x % 32);
    };
    int previous = 0;
    UNROLL for (int i = 0; i < COUNT; i++, ring.advance()) {
        barrier_wait(shared.full(ring.stage), ring.phase);
        wgmma_begin();
        multiply(i, shared.stage(ring.stage));
        wgmma_commit();
        wgmma_wait<1>();
        if (i > 0) release(previous);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    release(previous);
}

struct NoTurns {
    INLINE void await() const {}
    INLINE void pass(int, float) const {}
};

// Each warp has a named barrier at which it meets its twin's hand.
INLINE void hand_over(Baton &baton, const Softmax &softmax, const u32 (&weights)[TILE / 16][4]) {
    const int thread = threadIdx.x % 128;
    UNROLL for (int i = 0; i < TILE / 16; i++)
        baton.weights[i][thread] = {weights[i][0], weights[i][1], weights[i][2], weights[i][3]};
    baton.softmax[thread] = {softmax.level[0], softmax.level[1], softmax.total[0],
                             softmax.total[1]};
    asm volatile("bar.arrive %0, 64;" ::"r"(1 + (threadIdx.x / 32 ^ 4)) : "memory");
}

INLINE void take_over(const Baton &baton, Softmax &softmax, u32 (&weights)[TILE / 16][4],
                      float (&out)[128]) {
    const int thread = threadIdx.x % 128;
    asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 32) : "memory");
    UNROLL for (int i = 0; i < TILE / 4; i++) weights[i / 4][i % 4] =
        baton.weights[i / 4][thread].at[i % 4];
    const float4 now = baton.softmax[thread];
    if (__any_sync(~0u, now.x != softmax.level[0] || now.y != softmax.level[1])) {
        const float fade[] = {exp2_fast(softmax.level[0] - now.x),
                              exp2_fast(softmax.level[1] - now.y)};
        UNROLL for (int i = 0; i < 128; i++) out[i] *= fade[i / 2 % 2];
    }
    softmax = {{now.x, now.y}, {now.z, now.w}};
    pin(weights);
}

INLINE void attend(const Arguments &a, Shared shared, Baton &baton) {
    float out[128] = {}, scores[TILE / 2];
    Softmax softmax;
    Ring ring;
    barrier_wait(shared.queries_came(), 0);
    each_task(
        shared.group,
        [&](int) {
            consume<KEY_STAGES>(shared, ring, [&](int part, u32 keys) {
                UNROLL for (int i = 0; i < 8; i++) {
                    const int within = i / 4 * (PANEL / 16) + i % 4 * 2;
                    WGMMA_SCORES(scores,
                                 tile_descriptor(shared.queries + part * 2 * PANEL) + within,
                                 tile_descriptor(keys) + within, part > 0 || i > 0);
                }
            });
            pin(scores);
        },
        [&](int tile, bool is_own) {
            u32 weights[TILE / 16][4];
            if (is_own) {
                softmax.take(scores, weights, out, a.scale * LOG2_E, tile, NoTurns());
                hand_over(baton, softmax, weights);
            } else {
                take_over(baton, softmax, weights, out);
            }
            pin(out);
            consume<VALUE_STAGES>(shared, ring, [&](int part, u32 values) {
                UNROLL for (int i = 0; i < 2; i++) WGMMA_VALUES(
                    out, weights[part * 2 + i], tile_descriptor(values, PANEL / 2) + i * 128, true);
            });
            pin(out);
        });

    UNROLL for (int half = 0; half < 2; half++) {
        const float gain = __fdividef(1, across<4, fn_add>(softmax.total[half]));
        const int row =
            blockIdx.x * 64 + threadIdx.x % 128 / 32 * 16 + half * 8 + threadIdx.x % 32 / 4;
        u32 *to = (u32 *)a.result +
                  (((i64)blockIdx.z * QUERIES + row) * gridDim.y + blockIdx.y) * 256 +
                  shared.group * 128 + threadIdx.x % 4;
        UNROLL for (int i = 0; i < 32 && row < QUERIES; i++) to[i * 4] =
            pair(T(), out[i * 4 + half * 2] * gain, out[i * 4 + half * 2 + 1] * gain);
    }
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1)
    NAME(const __grid_constant__ Arguments a, const __grid_constant__ TensorMap q,
         const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
    extern __shared__ __align__(1024) u8 memory[];
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const Shared shared = {shared_address(memory), warp < 8 ? warp / 4 : warp % 2};
    const bool feeds = threadIdx.x == 256 || threadIdx.x == 288;
    if (feeds) {
        if (shared.group == 0) barrier_init(shared.queries_came(), 1);
        for (int i = 0; i < STAGES; i++)
            barrier_init(shared.full(i), 1), barrier_init(shared.empty(i), 8);
        publish_barriers();
    }
    cluster_sync();
    follow_previous();

    if (warp >= 8) {
        give_registers<40>();
        if (threadIdx.x == 256) {
            barrier_expect(shared.queries_came(), QUERY_BYTES);
            for (int i = 0; i < 8; i++)
                copy_head(shared.queries + i * PANEL, q, shared.queries_came(), i * 64, blockIdx.y,
                          blockIdx.x * 64, blockIdx.z);
        }
        if (feeds) feed(shared, k, v);
    } else {
        take_registers<232>();
        attend(a, shared, *(Baton *)(memory + Shared::BATON_AT));
    }
}
