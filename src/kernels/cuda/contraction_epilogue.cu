// What contraction.cu does with a tile's sums, and the moments that it leaves behind its result.
//
//     of rows     [rows / 16][8][ROW_PARTS] of (sum, squares) for row r and for row r + 8
//     of columns  [rows / 64][width / 2] of (sum, squares)
//
// Plain f32 sums lose less to a large mean than storing the result in 16 bits does.

// The parts of this lane's two rows among the 16 from `row` on.
INLINE float4 *row_moments(const void *tensor, int rows, int width, int row) {
    return (float4 *)((T *)tensor + (i64)rows * width) +
           (row / 2 + threadIdx.x % 32 / 4) * ROW_PARTS;
}

// A box's rows are four runs of 16 bytes, swizzled as the copy engine wants them.
INLINE u32 run_at(u32 box, int row, int run) {
    return box + row * 64 + (run ^ row / 2 % 4) * 16;
}

INLINE float widen_half(u32 both, int i) {
    return widen(T{(u16)(both >> 16 * i)});
}

// One warp's share of a tile: 16 rows of each slab, in boxes of BOX_N columns. The copy engine
// brings the residual into the warp's boxes and takes the results from them while the next tile
// multiplies.
struct Epilogue {
    const Arguments &a;
    const Sizes &s;
    const int lane = threadIdx.x % 32, row, column, phase;
    const u32 boxes;
    u32 gain[TILE_N / 8] = {}, bias[TILE_N / 8] = {}, image_bias[TILE_N / 8] = {}; // by fragment
    float4 parts[SLABS][ROW_PARTS / 4] = {}; // of x's moments; four lanes share a row

    // The lane's two columns of fragment j, from a row with a number for each output.
    INLINE u32 pair_at(const void *from, int j) const {
        const int gate = j * 8 / OUT_N, x = column + j * 8 % OUT_N + lane % 4 * 2;
        const T *at = (const T *)from + gate * s.width - phase * (s.width / 4) + x;
        return from && x < s.width ? *(const u32 *)at : 0;
    }

    INLINE const T *image_row(int y) const {
        return (const T *)a.operands[3] + (i64)(min(y, s.rows - 1) / s.image_rows) * s.image_pitch;
    }

    INLINE Epilogue(const Arguments &a, const Sizes &s, const Tile &tile, int warp, u32 boxes)
        : a(a), s(s), row(tile.row + warp / 4 * SLABS * 64 + warp % 4 * 16), column(tile.column),
          phase(phase_of(s, column)), boxes(boxes) {
        UNROLL for (int j = 0; j < TILE_N / 8; j++) {
            bias[j] = pair_at(a.operands[2], j);
            if (IMAGE_BIAS && !RAGGED) image_bias[j] = pair_at(image_row(row), j);
            if (FP8) gain[j] = pair_at(a.operands[5], j);
        }
        UNROLL for (int slab = 0; MEASURED && slab < SLABS; slab++) {
            const float4 *all = row_moments(a.operands[0], s.rows, s.channels, row + slab * 64);
            UNROLL for (int i = 0; i < ROW_PARTS / 4; i++) if (row + slab * 64 < s.rows)
                parts[slab][i] = __ldcg(all + i * 4 + lane % 4);
        }
    }

    // A doubled result's rows are pairs of pixels, and its lines take turns between two phases.
    INLINE int box_column(int box) const {
        return column - phase / 2 * (s.width / 2) + box % CHUNKS * BOX_N;
    }
    INLINE int box_row(int box) const {
        const int y = row + box / CHUNKS * 64;
        return DOUBLES ? y + (y / s.out_w + phase / 2) * s.out_w : y;
    }

    INLINE void fetch_residual(const TensorMap &residual, u32 came) const {
        await_stores();
        barrier_expect(came, WARP_BYTES);
        UNROLL for (int box = 0; box < SLABS * CHUNKS; box++)
            copy_tile(boxes + box * 1024, residual, came, box_column(box), box_row(box));
    }

    // The factor of the sums in row half * 8 + lane / 4 of a slab.
    INLINE float scale_of(int slab, int half) const {
        if (!MEASURED) return SHORTCUTS ? 1 : a.scale;
        float sum = 0, squares = 0;
        UNROLL for (const float4 &part : parts[slab]) {
            sum += half ? part.z : part.x;
            squares += half ? part.w : part.y;
        }
        const float share = __fdividef(1, s.channels), mean = across<4, fn_add>(sum) * share;
        const float variance = across<4, fn_add>(squares) * share - mean * mean;
        return a.scale * rsqrtf(fn_relu(variance) + s.epsilon);
    }

    // Result i (0 or 1) of the lane's pair in fragment j, in that row.
    INLINE float result(const Sums &sums, float scale, int slab, int j, int half, int i) const {
        const auto linear = [&](int j) {
            const float factor = FP8 ? scale * widen_half(gain[j], i) : scale;
            float y = sums[slab][j * 4 + half * 2 + i] * factor + widen_half(bias[j], i);
            if (RAGGED) // the warp's rows may belong to several images
                return y +
                       widen_half(pair_at(image_row(row + slab * 64 + half * 8 + lane / 4), j), i);
            return IMAGE_BIAS ? y + widen_half(image_bias[j], i) : y;
        };
        return GATED ? linear(j) * ACTIVATION(linear(j + OUT_N / 8)) : ACTIVATION(linear(j));
    }

    // The first tile of a row also clears the parts that no tile has.
    INLINE void leave_moments(int slab, const float (&sum)[2], const float (&squares)[2]) const {
        const float4 own = {across<4, fn_add>(sum[0]), across<4, fn_add>(squares[0]),
                            across<4, fn_add>(sum[1]), across<4, fn_add>(squares[1])};
        float4 *all = row_moments(a.result, s.rows, s.width, row + slab * 64);
        if (row + slab * 64 >= s.rows) return;
        UNROLL for (int part = lane % 4; part < ROW_PARTS; part += 4) {
            if (part * OUT_N == column) all[part] = own;
            if (part * OUT_N >= s.width && column == 0) all[part] = float4{};
        }
    }

    INLINE void send(const TensorMap &results, int box) const {
        publish_tile();
        __syncwarp();
        if (lane == 0) store_tile(results, boxes + box * 1024, box_column(box), box_row(box));
    }

    INLINE void write(const Sums &sums, int slab, const TensorMap &results) const {
        const float scales[] = {scale_of(slab, 0), scale_of(slab, 1)};
        float sum[2] = {}, squares[2] = {};
        UNROLL for (int j = 0; j < OUT_N / 8; j += 2) {
            const u32 box = boxes + (slab * CHUNKS + j * 8 / BOX_N) * 1024;
            const u32 at = run_at(box, lane % 16, j % 4 + lane / 16);
            u32 r[4];
            if (RESIDUAL) load_matrices(r, at);
            UNROLL for (int m = 0; m < 4; m++) {
                float y[2];
                UNROLL for (int i = 0; i < 2; i++) {
                    y[i] = ATTENDS ? sums[slab][j * 4 + m * 2 + i]
                                   : result(sums, scales[m % 2], slab, j + m / 2, m % 2, i);
                    if (RESIDUAL) y[i] += widen_half(r[m], i);
                    sum[m % 2] += y[i], squares[m % 2] += y[i] * y[i];
                }
                if (GIVES_FP8)
                    store_shared(run_at(box, m % 2 * 8 + lane / 4, j / 2 % 4) + m / 2 * 8 +
                                     lane % 4 * 2,
                                 pair(f8e4m3(), y[0], y[1]));
                else
                    r[m] = pair(T(), y[0], y[1]);
            }
            if (!GIVES_FP8) store_matrices(at, r);
            if ((j + 2) * 8 % BOX_N == 0) send(results, slab * CHUNKS + j * 8 / BOX_N);
        }
        if (MEASURES_ROWS) leave_moments(slab, sum, squares);
    }
};

// Of 64 rows by 32 columns, which lie in one box of four warps: number lane % 4 * 8 + lane / 4 of
// their moments.
INLINE float measure_box(u32 box) {
    const int lane = threadIdx.x % 32;
    float moments[8] = {};
#pragma unroll 4
    for (int i = 0; i < 8; i++) {
        u32 pairs[4];
        load_shared(pairs, run_at(box + i / 2 * WARP_BYTES, i % 2 * 8 + lane / 4, lane % 4));
        UNROLL for (int j = 0; j < 8; j++) {
            const float x = widen_half(pairs[j / 2], j % 2);
            moments[j / 2 * 2] += x, moments[j / 2 * 2 + 1] += x * x;
        }
    }
    // Each exchange halves both the rows that are left to add and the moments that a lane holds.
    UNROLL for (int held = 4; held > 0; held /= 2) UNROLL for (int i = 0; i < held; i++) {
        const bool upper = lane & held * 4;
        const float given = upper ? moments[i] : moments[i + held];
        moments[i] =
            (upper ? moments[i + held] : moments[i]) + __shfl_xor_sync(~0u, given, held * 4);
    }
    return moments[0];
}

// Spare warps read each tile from the boxes, while the next one multiplies.
INLINE void measure_columns(const Arguments &a, const Sizes &s, Shared shared, int measurer) {
    const int lane = threadIdx.x % 32;
    float *moments = (float *)((T *)a.result + (i64)s.rows * s.width);
    Tiles tiles(s);
    Tile tile;
    for (int lap = 0; tiles.take(tile); lap++) {
        barrier_wait(shared.written(), lap % 2);
#pragma unroll 1
        for (int i = measurer; i < GROUPS * SLABS * CHUNKS; i += MEASURERS) {
            const int band = tile.row / 64 + i / CHUNKS, own = SLABS * CHUNKS;
            const int column = tile.column + i % CHUNKS * 32 + lane % 4 * 8 + lane / 4;
            const float moment = measure_box(shared.warp(i / own * 4) + i % own * 1024);
            if (band * 64 < s.rows && column < s.width)
                moments[(i64)band * s.width + column] = moment;
        }
        __syncwarp();
        if (lane == 0) barrier_arrive(shared.measured());
    }
}
