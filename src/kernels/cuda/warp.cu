// Bilinear samples through an affine map, for images of HEIGHT rows; see graph/picture.h. The
// source is FROM_N pictures of FROM_H by FROM_W; if PACKED, FROM_N bytes that hold any up to that.

struct Source {
    Index first;       // element
    u32 width, height; // 0 for a bad record
};

INLINE Source source_of(const Arguments &a, Index image) {
#if PACKED
    const u32 *record = (const u32 *)a.operands[3] + image * 3;
    const u32 offset = record[0], width = record[1], height = record[2];
    const bool fits =
        width - 1 < FROM_W && height - 1 < FROM_H && offset + (u64)width * height * 3 <= FROM_N;
    return fits ? Source{offset, width, height} : Source{};
#else
    return {image % FROM_N * FROM_H * FROM_W * DEPTH, FROM_W, FROM_H};
#endif
}

INLINE float place(const float *map_row, float x, float y) {
    return __fadd_rn(__fadd_rn(__fmul_rn(map_row[0], x), __fmul_rn(map_row[1], y)), map_row[2]);
}

// Weights across carry the LIFT. Taken IN_TURN, those down can RESTORE the term.
constexpr float ONE_ACROSS = LIFT, ONE_DOWN = IN_TURN ? RESTORE : 1;

// Tap 0 is the top left, and tap 1 the top right. The fractions are the second taps' weights.
INLINE float weigh(T value, int which, float across, float down) {
    const float wx = which % 2 ? across : __fsub_rn(ONE_ACROSS, across);
    const float wy = which / 2 ? down : __fsub_rn(ONE_DOWN, down);
    return IN_TURN ? __fmul_rn(__fmul_rn(tap(value), wx), wy)
                   : __fmul_rn(tap(value), __fmul_rn(wx, wy));
}

INLINE void sample_anywhere(const Arguments &a, const Source &s, float x, float y, float *out) {
    if (!(fabsf(x) < 1e12f && fabsf(y) < 1e12f) || !s.width) return;
    // Any place far outside reads what one just outside does.
    const int left = min(max(__float2int_rd(x), -2), (int)s.width);
    const int top = min(max(__float2int_rd(y), -2), (int)s.height);
    const float across = __fmul_rn(__fsub_rn(x, floorf(x)), ONE_ACROSS);
    const float down = __fmul_rn(__fsub_rn(y, floorf(y)), ONE_DOWN);
    UNROLL for (int which = 0; which < 4; which++) {
        const int wanted_x = left + which % 2, at_x = min(max(wanted_x, 0), (int)s.width - 1);
        const int wanted_y = top + which / 2, at_y = min(max(wanted_y, 0), (int)s.height - 1);
        if (!CLAMPS && (at_x != wanted_x || at_y != wanted_y)) continue;
        const auto pixel = read_source<DEPTH, 0>(a, 0, s.first + (at_y * s.width + at_x) * DEPTH);
        UNROLL for (int c = 0; c < DEPTH; c++) out[c] =
            __fadd_rn(out[c], weigh(pixel.at[c], which, across, down));
    }
}

// Adding this, rounding down, leaves the floor of a place within NEAR in the low bits. Read as
// unsigned, a negative place or a NaN is far beyond any picture.
constexpr float NEAR = 0x1p22f, SHIFT = 3 * NEAR;
INLINE float shifted(float x) {
    return __fadd_rd(x, SHIFT);
}
INLINE u32 whole(float x) {
    return __float_as_uint(shifted(x)) - __float_as_uint(SHIFT);
}
INLINE float fraction(float x, float one) {
    return __fmaf_rn(x, one, __fmaf_rn(shifted(x), -one, SHIFT * one));
}

// `tap_at(which, channel)` gives the four taps.
template <class Taps> INLINE void blend(Taps tap_at, float x, float y, float *out) {
    UNROLL for (int which = 0; which < 4; which++) UNROLL for (int c = 0; c < DEPTH; c++) {
        const float term =
            weigh(tap_at(which, c), which, fraction(x, ONE_ACROSS), fraction(y, ONE_DOWN));
        out[c] = which ? __fadd_rn(out[c], term) : term;
    }
}

INLINE void sample_inside(const Arguments &a, const Source &s, float x, float y, float *out) {
    constexpr Index PITCH = PACKED ? 1 : FROM_W * DEPTH;
    const Index corner = s.first + (whole(y) * s.width + whole(x)) * DEPTH;
    const Run<T, 2 * DEPTH> pairs[] = {
        read_source<2 * DEPTH, PITCH>(a, 0, corner),
        read_source<2 * DEPTH, PITCH>(a, PACKED ? s.width * DEPTH : 1, corner)};
    blend([&](int which, int c) { return pairs[which / 2].at[which % 2 * DEPTH + c]; }, x, y, out);
}

typedef float Places[RUN_LENGTH];

INLINE void sample_source(const Arguments &a, const Source &s, const Places &x, const Places &y,
                          float (&it)[V]) {
    bool inside = s.width && FROM_W <= NEAR && FROM_H <= NEAR;
    UNROLL for (int p = 0; p < RUN_LENGTH; p++) inside &=
        whole(x[p]) < s.width - 1 & whole(y[p]) < s.height - 1;
    if (inside) {
        UNROLL for (int p = 0; p < RUN_LENGTH; p++) sample_inside(a, s, x[p], y[p], it + p * DEPTH);
    } else {
        UNROLL for (int p = 0; p < RUN_LENGTH; p++)
            sample_anywhere(a, s, x[p], y[p], it + p * DEPTH);
    }
}

// A block's tile is nearly square, since its source may lie at any angle.
constexpr int TILE_WIDTH = 16 * RUN_LENGTH, TILE_HEIGHT = 16 * LINES;

// Where it STAGES, a block first copies the pixels that it needs to shared memory, if they fit: a
// word each, with the border filled in. Then no tap needs a test or a shift. Of the pitches
// near the side, this one has a warp's taps meet least in a bank, over all angles.
constexpr int STAGE_SIDE = 96, STAGE_PITCH = 103;

struct Span {
    int first, count;

    INLINE bool lies_within(int size) const {
        return first >= 0 && first + count <= size;
    }
};

// Of the taps along one axis, for a tile with those corners. Rounding keeps the order of numbers,
// so no place lies beyond the corners'.
INLINE Span span_of(const float *map_row, const float (&x)[2], const float (&y)[2], int unit) {
    const float ax[] = {__fmul_rn(map_row[0], x[0]), __fmul_rn(map_row[0], x[1])};
    const float by[] = {__fmul_rn(map_row[1], y[0]), __fmul_rn(map_row[1], y[1])};
    const float least = __fadd_rn(fminf(ax[0], ax[1]), fminf(by[0], by[1])) + map_row[2];
    const float most = __fadd_rn(fmaxf(ax[0], ax[1]), fmaxf(by[0], by[1])) + map_row[2];
    const bool near =
        fabsf(ax[0]) + fabsf(ax[1]) + fabsf(by[0]) + fabsf(by[1]) + fabsf(map_row[2]) < NEAR / 2;
    const int first = whole(least) & -unit;
    return {first, near ? (int)whole(most) + 2 - first : STAGE_SIDE + 1};
}

// A thread copies four pixels from each of its rows, and asks for a batch before it waits for any.
template <bool INSIDE> INLINE void stage(u32 *to, const u8 *picture, Span across, Span down) {
    constexpr int BATCH = INSIDE ? LINES + 3 : (LINES + 4) / 2;
    const int fours = (across.count + 3) / 4;
    const auto over_fours = [&](u32 n) { return (int)__fdividef(n + 0.5f, fours); };
    const int rows = over_fours(THREADS), top = over_fours(threadIdx.x);
    const int left = 4 * (threadIdx.x - top * fours), x = across.first + left;
    const auto within = [](int place, int last) -> u32 {
        return INSIDE ? place : min(max(place, 0), last);
    };
    picture += within(x, FROM_W - 4) * DEPTH;
    if (top >= rows) return;
#pragma unroll 1
    for (int first = top; first < down.count; first += BATCH * rows) {
        u32 words[BATCH][DEPTH + 1];
        UNROLL for (int i = 0; i < BATCH; i++) {
            const int row = first + i * rows;
            if (row >= down.count) break;
            const u8 *from = picture + (u64)within(down.first + row, FROM_H - 1) * (FROM_W * DEPTH);
            UNROLL for (int j = 0; j < DEPTH; j++) words[i][j] = ((const u32 *)from)[j];
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            const int row = first + i * rows;
            if (row >= down.count) break;
            words[i][DEPTH] = 0;
            const auto pixel = [&](int p) {
                return __funnelshift_r(words[i][p * DEPTH / 4], words[i][p * DEPTH / 4 + 1],
                                       p * DEPTH * 8);
            };
            const u32 border = !CLAMPS ? 0 : x < 0 ? pixel(0) : pixel(3);
            const bool real =
                INSIDE || ((u32)x < FROM_W && (CLAMPS || (u32)(down.first + row) < FROM_H));
            UNROLL for (int p = 0; p < 4; p++) to[row * STAGE_PITCH + left + p] =
                real ? pixel(p) : border;
        }
    }
}

KERNEL(THREADS, BLOCKS)(const __grid_constant__ Arguments a) {
    constexpr Index ACROSS = (WIDTH + TILE_WIDTH - 1) / TILE_WIDTH;
    constexpr Index DOWN = (HEIGHT + TILE_HEIGHT - 1) / TILE_HEIGHT;
    const Index image = blockIdx.x / ACROSS / DOWN, top = blockIdx.x / ACROSS % DOWN * TILE_HEIGHT;
    const Index left = blockIdx.x % ACROSS * TILE_WIDTH;
    // A thread past an edge does the last box again, which is cheaper than a test for each row.
    const Index column = min(left + (threadIdx.x % 8 + threadIdx.x / 128 * 8) * RUN_LENGTH,
                             (Index)WIDTH - RUN_LENGTH);
    const auto row_of = [&](int line) {
        return min(top + threadIdx.x / 8 % 16 + 16 * line, (Index)HEIGHT - 1);
    };
    follow_previous();
    const Run<float, 6> map = read<6, 1>((const float *)a.operands[1] + image * 6);
    const float *grid = (const float *)a.operands[2];
    const Source s = source_of(a, image);
    const auto columns = read<RUN_LENGTH, READ>(grid + column);
    const auto do_row = [&](Index row, float line, auto sample) {
        Places x, y;
        UNROLL for (int p = 0; p < RUN_LENGTH; p++) {
            x[p] = place(map.at, columns.at[p], line);
            y[p] = place(map.at + 3, columns.at[p], line);
        }
        float it[V] = {};
        sample(x, y, it);
        if (!IN_TURN) UNROLL for (int i = 0; i < V; i++) it[i] *= RESTORE;
        finish(a, image * HEIGHT + row, column, it);
    };

#if STAGES
    __shared__ u32 staged[STAGE_SIDE * STAGE_PITCH];
    const float xs[] = {grid[left], grid[min(left + TILE_WIDTH, (Index)WIDTH) - 1]};
    const float ys[] = {grid[WIDTH + top], grid[WIDTH + min(top + TILE_HEIGHT, (Index)HEIGHT) - 1]};
    const Span across = span_of(map.at, xs, ys, 4), down = span_of(map.at + 3, xs, ys, 1);
    if (across.count <= STAGE_SIDE && down.count <= STAGE_SIDE) {
        const u8 *picture = (const u8 *)a.operands[0] + s.first;
        if (across.lies_within(FROM_W) && down.lies_within(FROM_H))
            stage<true>(staged, picture, across, down);
        else
            stage<false>(staged, picture, across, down);
        float lines[LINES];
        UNROLL for (int line = 0; line < LINES; line++) lines[line] = grid[WIDTH + row_of(line)];
        __syncthreads();
        read_ahead(a.operands[0], (u64)FROM_N * FROM_H * FROM_W * DEPTH);

        // Addresses wrap around, so the bits of a shifted place serve as they are.
        const auto offset = [](float x, float y) {
            return __float_as_uint(shifted(y)) * (4 * STAGE_PITCH) +
                   __float_as_uint(shifted(x)) * 4;
        };
        u32 origin = shared_address(staged) - offset(across.first, down.first);
        asm("" : "+r"(origin));
        UNROLL for (int line = 0; line < LINES; line++)
            do_row(row_of(line), lines[line], [&](const Places &x, const Places &y, float(&it)[V]) {
                UNROLL for (int p = 0; p < RUN_LENGTH; p++) {
                    const u32 *corner =
                        (u32 *)__cvta_shared_to_generic(origin + offset(x[p], y[p]));
                    const auto tap_at = [&](int which, int c) {
                        return byte_of(corner[which / 2 * STAGE_PITCH + which % 2], c);
                    };
                    blend(tap_at, x[p], y[p], it + p * DEPTH);
                }
            });
        return;
    }
#endif
#pragma unroll 1
    for (int line = 0; line < LINES; line++)
        do_row(row_of(line), grid[WIDTH + row_of(line)],
               [&](const Places &x, const Places &y, float(&it)[V]) {
                   sample_source(a, s, x, y, it);
               });
}
