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

INLINE void feed(const Arguments &a, const Sizes &s, Shared shared, const TensorMap &x,
                 const TensorMap &w) {
    Tiles tiles(s);
    Tile tile;
    bool more = tiles.take(tile);
    const auto fetch_weights = [&](int stage, Step step) {
        const int column = step.tap * s.channels + step.channel;
        barrier_expect(shared.full(stage), STAGE_BYTES);
        UNROLL for (int i = 0; i < PIECES / CLUSTER; i++) {
            const int half = CLUSTER == 2 ? blockIdx.x % 2 : i;
            (CLUSTER == 2 ? copy_tile_to_pair : copy_tile)(shared.w(stage) + half * TILE_N * 64, w,
                                                           shared.full(stage), column,
                                                           tile.column + half * second_half(s));
        }
    };

    // Weights need not wait for the kernel before this one.
    int early = more && s.weights_settled ? min(STAGES, tile.steps) : 0;
    Step ahead(s, tile.first_step);
    for (int stage = 0; stage < early; stage++, ahead.advance(s)) fetch_weights(stage, ahead);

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
                fetch_weights(ring.stage, step);
            }
            if (CONV)
                copy_windows(shared.x(ring.stage), x, shared.full(ring.stage), step.channel,
                             corner_x, corner_y, image, step.tap_x + phase % 2,
                             step.tap_y + phase / 2);
            else
                copy_tile(shared.x(ring.stage), x, shared.full(ring.stage), step.channel, tile.row);
        }
    }
    prefetch_upcoming(a, blockIdx.x, gridDim.x);

    // A block must not leave while the other's signals are still on their way to it.
    for (int i = 0; CLUSTER == 2 && i < STAGES; i++, ring.advance())
        barrier_wait(shared.empty(ring.stage), ring.phase ^ 1);
}

// Calls `meanwhile` once, some way before the end.
template <class Task>
INLINE void multiply(Sums &sums, Shared shared, Ring &ring, int steps, int group, Task meanwhile) {
    // With few stages, a warpgroup returns each at once, and the other keeps the unit busy.
    constexpr int LAG = GROUPS == 2 && STAGES < 4 ? 0 : 1;
    const auto release = [&](int stage) {
        const int lane = threadIdx.x % 32;
        if (CLUSTER == 1 && lane == 0) barrier_arrive(shared.empty(stage));
        if (CLUSTER == 2 && lane < 2) barrier_arrive(shared.empty(stage), lane);
    };
    int previous = 0;
    for (int step = 0; step < steps; step++, ring.advance()) {
        const u64 x = tile_descriptor(shared.x(ring.stage) + group * SLABS * 64 * 128);
        const u64 w = tile_descriptor(shared.w(ring.stage));
        barrier_wait(shared.full(ring.stage), ring.phase);
        wgmma_begin();
        UNROLL for (int k = 0; k < 4; k++) UNROLL for (int slab = 0; slab < SLABS; slab++)
            WGMMA(sums[slab], x + slab * 512 + k * 2, w + k * 2, step > 0 || k > 0);
        wgmma_commit();
        if (step == max(steps / 2, steps - 12)) meanwhile();
        wgmma_wait<LAG>();
        if (step >= LAG) release(LAG ? previous : ring.stage);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    UNROLL for (int slab = 0; slab < SLABS; slab++) pin(sums[slab]);
    if (LAG) release(previous);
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
             const __grid_constant__ TensorMap residual) {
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
    if (CLUSTER == 2)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= WARPS) {
        if (LENDS_REGISTERS) give_registers<40>();
        if (threadIdx.x == WARPS * 32) feed(a, s, shared, x, w);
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
            const Epilogue epilogue(a, s, tile, warp, shared.warp(warp));
            const auto await_measurers = [&] { barrier_wait(shared.measured(), lap % 2 ^ 1); };
            multiply(sums, shared, ring, tile.steps, warp / 4, [&] {
                if (RESIDUAL && MEASURES_COLUMNS) await_measurers();
                if (RESIDUAL && leads)
                    epilogue.fetch_residual(residual, shared.residual_came(warp));
                __syncwarp();
            });
            if (RESIDUAL)
                barrier_wait(shared.residual_came(warp), lap % 2);
            else if (leads)
                await_stores();
            if (!RESIDUAL && MEASURES_COLUMNS) await_measurers();
            __syncwarp();
            if (!SPLIT || gather_splits(sums, a, tile, s.splits, warp))
                epilogue.write(sums, results);
            if (MEASURES_COLUMNS && leads) barrier_arrive(shared.written());
        }
        if (leads) await_stores();
    }
}
