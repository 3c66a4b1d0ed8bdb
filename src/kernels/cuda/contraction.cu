// A matmul or an implicit-GEMM convolution on wgmma, with its whole epilogue.
//
// Blocks stay resident and take TILE_M × TILE_N tiles of the result in turn. One thread feeds a
// ring of STAGES buffers, 128 bytes of channels at a time, through the copy engine; GROUPS
// warpgroups multiply. The two blocks of a CLUSTER take neighbouring rows and each fetches half the
// weights for both. With SPLIT, several blocks share a tile's channels, and the last to finish adds
// the parts in order. Sizes are run-time numbers, so that one kernel serves every picture size.

// Where the second half of a tile's weights starts: after the first, or at its gates.
INLINE int second_half(const Sizes &s) {
    return GATED ? s.width : TILE_N / 2;
}

// Where a step reads: it walks the channels of each tap of the window.
struct Step {
    int channel, tap, tap_x, tap_y;

    INLINE Step(const Sizes &s, int step) {
        const int per_tap = steps_a_tap(s);
        tap = CONV && SPLIT ? step / per_tap : 0;
        channel = (step - tap * per_tap) * STEP_CHANNELS;
        tap_y = CONV ? tap / s.window_w : 0;
        tap_x = tap - tap_y * s.window_w;
    }

    INLINE void advance(const Sizes &s) {
        channel += STEP_CHANNELS;
        if (!CONV || channel < s.channels) return;
        channel = 0, tap++;
        if (++tap_x == s.window_w) tap_x = 0, tap_y++;
    }
};

// Starts a stage, whose rows of x are still to be asked for.
INLINE void fetch_weights(const Sizes &s, Shared shared, int stage, const Tile &tile,
                          const TensorMap &w, int column) {
    barrier_expect(shared.full(stage), X_BYTES + W_BYTES);
    UNROLL for (int i = 0; i < PIECES / CLUSTER; i++) {
        const int half = CLUSTER == 2 ? blockIdx.x % 2 : i;
        (CLUSTER == 2 ? copy_tile_to_pair : copy_tile)(shared.w(stage) + half * TILE_N * 64, w,
                                                       shared.full(stage), column,
                                                       tile.column + half * second_half(s));
    }
}

INLINE void feed_shortcuts(const Sizes &s, Shared shared, Ring &ring, const Tile &tile,
                           const OtherMaps &others) {
    const int end = shortcut_share(s, tile.split + 1);
    for (int step = shortcut_share(s, tile.split); step < end; step++, ring.advance()) {
        const bool second = step >= s.first_shortcut_steps;
        const int channel = (step - second * s.first_shortcut_steps) * STEP_CHANNELS;
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
        fetch_weights(s, shared, ring.stage, tile, others.at[2 * second + 1], channel);
        copy_tile(shared.x(ring.stage), others.at[2 * second], shared.full(ring.stage), channel,
                  tile.row);
    }
}

INLINE void feed(const Arguments &a, const Sizes &s, Shared shared, const TensorMap &x,
                 const TensorMap &w, const OtherMaps &others) {
    Tiles tiles(s);
    Tile tile;
    bool more = tiles.take(tile);
    const auto start = [&](int stage, Step step) {
        fetch_weights(s, shared, stage, tile, w, step.tap * s.channels + step.channel);
    };

    // Weights need not wait for the kernel before this one.
    int early = more && s.weights_settled ? min(STAGES, tile.steps) : 0;
    Step ahead(s, tile.first_step);
    for (int stage = 0; stage < early; stage++, ahead.advance(s)) start(stage, ahead);

    Ring ring;
    for (bool first = true; more; more = tiles.take(tile), first = false) {
        const int line = CONV ? tile.row / s.out_w : 0, image = CONV ? line / s.out_h : 0;
        const int corner_x = (tile.row - line * s.out_w) * s.stride - s.pad;
        const int corner_y = (line - image * s.out_h) * s.stride - s.pad;
        const int phase = phase_of(s, tile.column);
        Step step(s, tile.first_step);
        if (first) follow_previous();

        for (int i = 0; i < tile.steps; i++, step.advance(s), ring.advance()) {
            if (early > 0) {
                early--;
            } else {
                barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
                start(ring.stage, step);
            }
            if (CONV)
                copy_windows(shared.x(ring.stage), x, shared.full(ring.stage), step.channel,
                             corner_x, corner_y, image, step.tap_x + phase % 2,
                             step.tap_y + phase / 2);
            else
                copy_tile(shared.x(ring.stage), x, shared.full(ring.stage), step.channel, tile.row);
        }
        if (SHORTCUTS) feed_shortcuts(s, shared, ring, tile, others);
#if ATTENDS
        feed_heads(s, shared, ring, tile, others);
#endif
    }
    prefetch_upcoming(a, blockIdx.x, gridDim.x);

    // A block must not leave while the other's signals are still on their way to it.
    for (int i = 0; CLUSTER == 2 && i < STAGES; i++, ring.advance())
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
}

// Starts from the sums if it ADDS. Calls `meanwhile` once, some way before the end.
template <bool ADDS, class Task>
INLINE void multiply(Sums &sums, Shared shared, Ring &ring, int steps, int group, Task meanwhile) {
    // With few stages, a warpgroup returns each at once, and the other keeps the unit busy.
    constexpr int LAG = GROUPS == 2 && STAGES < 4 ? 0 : 1;
    int previous = 0;
    for (int step = 0; step < steps; step++, ring.advance()) {
        const u64 x = tile_descriptor(shared.x(ring.stage) + group * SLABS * 64 * 128);
        const u64 w = tile_descriptor(shared.w(ring.stage));
        barrier_wait(shared.full(ring.stage), ring.phase);
        wgmma_begin();
        UNROLL for (int k = 0; k < 4; k++) UNROLL for (int slab = 0; slab < SLABS; slab++)
            WGMMA(sums[slab], x + slab * 512 + k * 2, w + k * 2, ADDS || step > 0 || k > 0);
        wgmma_commit();
        if (step == max(steps / 2, steps - 12)) meanwhile();
        wgmma_wait<LAG>();
        if (step >= LAG) shared.release(LAG ? previous : ring.stage);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    UNROLL for (int slab = 0; slab < SLABS; slab++) pin(sums[slab]);
    if (LAG) shared.release(previous);
}

INLINE void add_shortcuts(Sums &sums, float scale, const Sizes &s, Shared shared, Ring &ring,
                          const Tile &tile, int group) {
    UNROLL for (int slab = 0; slab < SLABS; slab++) {
        UNROLL for (float &sum : sums[slab]) sum *= scale;
        pin(sums[slab]);
    }
    const int steps = shortcut_share(s, tile.split + 1) - shortcut_share(s, tile.split);
    if (steps) multiply<true>(sums, shared, ring, steps, group, [] {});
}

// Leaves this warp's part in the workspace. Returns true, with the total, if it was the last.
INLINE bool gather_splits(Sums &sums, const Arguments &a, const Tile &tile, int splits, int warp) {
    constexpr int QUADS = SLABS * TILE_N / 8;
    const int lane = threadIdx.x % 32, slot = tile.number * WARPS + warp;
    float4 *parts = (float4 *)a.workspace + (u64)slot * splits * QUADS * 32 + lane;
    float *flat = sums[0];
    UNROLL for (int i = 0; i < QUADS; i++)
        __stcg(parts + (tile.split * QUADS + i) * 32,
               make_float4(flat[4 * i], flat[4 * i + 1], flat[4 * i + 2], flat[4 * i + 3]));
    __syncwarp();

    u32 before; // the counter wraps to 0, ready for the next kernel
    if (lane == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"((u32 *)a.counters + slot), "r"(splits - 1)
                     : "memory");
    __syncwarp();
    if (__shfl_sync(~0u, before, 0) != splits - 1) return false;

    UNROLL for (int i = 0; i < QUADS * 4; i++) flat[i] = 0;
#pragma unroll(QUADS <= 8 ? 2 : 1)
    for (int split = 0; split < splits; split++) UNROLL for (int i = 0; i < QUADS; i++) {
            const float4 part = __ldcg(parts + (split * QUADS + i) * 32);
            flat[4 * i] += part.x, flat[4 * i + 1] += part.y;
            flat[4 * i + 2] += part.z, flat[4 * i + 3] += part.w;
        }
    return true;
}

extern "C" __global__ void
#if CLUSTER == 2
__cluster_dims__(2, 1, 1)
#endif
    __launch_bounds__(THREADS, 1)
        NAME(const __grid_constant__ Arguments a, const __grid_constant__ TensorMap x,
             const __grid_constant__ TensorMap w, const __grid_constant__ TensorMap results,
             const __grid_constant__ TensorMap residual, const __grid_constant__ OtherMaps others) {
    extern __shared__ __align__(1024) u8 memory[];
    const Sizes &s = *(const Sizes *)a.numbers;
    const Shared shared = {shared_address(memory)};
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    if (threadIdx.x == WARPS * 32) {
        prefetch_map(w);
        prefetch_map(x);
        for (int stage = 0; stage < STAGES; stage++) {
            barrier_init(shared.full(stage), 1);
            barrier_init(shared.empty(stage), WARPS * CLUSTER);
        }
        for (int i = 0; RESIDUAL && i < WARPS; i++) barrier_init(shared.residual_came(i), 1);
        if (MEASURES_COLUMNS) barrier_init(shared.written(), WARPS);
        if (MEASURES_COLUMNS) barrier_init(shared.measured(), MEASURERS);
        publish_barriers();
    }
    if (threadIdx.x == 0) prefetch_map(results);
    if (threadIdx.x == 0 && RESIDUAL) prefetch_map(residual);
    if (threadIdx.x == 0 && (ATTENDS || SHORTCUTS))
        prefetch_map(others.at[0]), prefetch_map(others.at[1]);
    if (CLUSTER == 2)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= WARPS) {
        if (LENDS_REGISTERS) give_registers<40>();
        if (threadIdx.x == WARPS * 32) feed(a, s, shared, x, w, others);
        if (MEASURES_COLUMNS && warp > WARPS) measure_columns(a, s, shared, warp - WARPS - 1);
    } else {
        if (LENDS_REGISTERS) take_registers<232>();
        const bool leads = threadIdx.x % 32 == 0;
        Tiles tiles(s);
        Ring ring;
        Tile tile;
        for (int lap = 0; tiles.take(tile); lap++) {
            if (lap == 0) follow_previous();
            Sums sums;
            // Left unset, they would count as alive all round the loop, and leave no room to
            // attend.
            UNROLL for (int i = 0; ATTENDS && i < TILE_N / 2; i++) sums[0][i] = 0;
            const Epilogue epilogue(a, s, tile, warp, shared.warp(warp));
            const auto await_measurers = [&] { barrier_wait(shared.measured(), lap % 2 ^ 1); };
            multiply<false>(sums, shared, ring, tile.steps, warp / 4, [&] {
                if (RESIDUAL && MEASURES_COLUMNS) await_measurers();
                if (RESIDUAL && leads)
                    epilogue.fetch_residual(residual, shared.residual_came(warp));
                __syncwarp();
            });
            if (SHORTCUTS) add_shortcuts(sums, a.scale, s, shared, ring, tile, warp / 4);
#if ATTENDS
            attend(sums, epilogue, shared, ring);
#endif
            if (RESIDUAL)
                barrier_wait(shared.residual_came(warp), lap % 2);
            else if (leads)
                await_stores();
            if (!RESIDUAL && MEASURES_COLUMNS) await_measurers();
            __syncwarp();
            if (!SPLIT || gather_splits(sums, a, tile, s.splits, warp))
                UNROLL for (int slab = 0; slab < SLABS; slab++) epilogue.write(sums, slab, results);
            if (MEASURES_COLUMNS && leads) barrier_arrive(shared.written());
        }
        if (leads) await_stores();
    }
}
