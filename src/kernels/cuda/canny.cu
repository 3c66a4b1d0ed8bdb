// Canny's edges, as image/canny.c defines them, up to the hysteresis: writes the strong ones, and
// marks them all for canny_flood.cu.

// Two f16 in a word: pixels i and i + 4 of a lane's eight. No number here exceeds 2040, and up to
// 2048 the bits of a whole number are the f16 of that number times 2^-24. So all sums are exact.
typedef u32 Pair;

#define ON_PAIRS(name, instruction)                                                                \
    INLINE Pair name(Pair a, Pair b) {                                                             \
        asm(instruction " %0, %0, %1;" : "+r"(a) : "r"(b));                                        \
        return a;                                                                                  \
    }
ON_PAIRS(plus, "add.f16x2")
ON_PAIRS(minus, "sub.f16x2")
ON_PAIRS(times, "mul.rn.f16x2")
ON_PAIRS(larger, "max.f16x2")
ON_PAIRS(exceeds, "set.gt.u32.f16x2") // all ones, or 0

constexpr Pair both(u32 bits) {
    return bits * 0x10001;
}
INLINE Pair plus_times(Pair a, Pair b, u32 factor) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(both(factor)));
    return a;
}
INLINE Pair size_of(Pair a) {
    asm("abs.f16x2 %0, %0;" : "+r"(a));
    return a;
}
INLINE Pair signs_of(Pair a) {
    asm("prmt.b32 %0, %0, 0, 0xBB99;" : "+r"(a));
    return a;
}
INLINE Pair choose(Pair mask, Pair then, Pair otherwise) {
    asm("lop3.b32 %0, %0, %1, %2, 0xCA;" : "+r"(mask) : "r"(then), "r"(otherwise));
    return mask;
}

// As f16: 2 and -2, 2^15, and the tangent's 13573 in two negative parts.
constexpr u32 TWO = 0x4000, LESS_TWO = 0xC000, SCALE = 0x7800, COARSE_PART = 0xF2A0,
              FINE_PART = 0xC500;

// Has the sign of y - x tan 22.5°: the first step rounds only where the second cannot turn that.
INLINE Pair above_slope(Pair y, Pair x) {
    return plus_times(plus_times(times(y, both(SCALE)), x, COARSE_PART), x, FINE_PART);
}

typedef Vector<u32, 2 * DEPTH> Pixels; // eight of them

INLINE const u8 *row_of(const u8 *picture, int y) {
    return picture + (u64)(u32)min(max(y, 0), HEIGHT - 1) * (WIDTH * DEPTH);
}

// Asks the second cache for it, which is safe even while the kernel before this one writes there.
INLINE void read_early(const u8 *pixel) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(pixel));
}

// Edges repeat. If rows are of ALIGNED eights, a lane outside reads any of them.
INLINE Pixels read_row(const u8 *picture, int x, int y) {
    if (ALIGNED) picture += (u32)min(max(x, 0), WIDTH - 8) * DEPTH;
    const u8 *row = row_of(picture, y);
    Pixels p = {};
    UNROLL for (int i = 0; i < (ALIGNED ? DEPTH : 8 * DEPTH); i++) {
        if (ALIGNED) {
            const auto words = load<2>((const u32 *)row + 2 * i);
            p.at[2 * i] = words.at[0], p.at[2 * i + 1] = words.at[1];
        } else {
            p.at[i / 4] |= row[min(max(x + i / DEPTH, 0), WIDTH - 1) * DEPTH + i % DEPTH]
                           << i % 4 * 8;
        }
    }
    return p;
}

// The halves of Sobel's filters that lie along a row.
struct Row {
    Pair slope[DEPTH][4], sum[DEPTH][4];
};

INLINE Row along(const Pixels &p, int x) {
    constexpr int WORDS = 2 * DEPTH, REST = (4 - DEPTH) * 8;
    u32 words[WORDS + 2];
    UNROLL for (int i = 0; i < WORDS; i++) words[i + 1] = p.at[i];
    words[0] = __shfl_up_sync(~0u, words[WORDS], 1);
    words[WORDS + 1] = __shfl_down_sync(~0u, words[1], 1);
    if (x == 0) words[0] = words[1] << REST;
    if (x + 8 >= WIDTH) words[WORDS + 1] = words[WORDS] >> REST;

    const auto level = [&](int i, int channel) {
        const int at = 4 + i * DEPTH + channel;
        const u32 four =
            __byte_perm(words[at / 4], words[at / 4 + DEPTH], at & 2 ? 0x7632 : 0x5410);
        return at % 2 ? __byte_perm(four, 0, 0x4341) : four & both(255);
    };
    Row row;
    UNROLL for (int c = 0; c < DEPTH; c++) UNROLL for (int i = 0; i < 4; i++) {
        row.slope[c][i] = minus(level(i + 1, c), level(i - 1, c));
        row.sum[c][i] = plus_times(plus(level(i - 1, c), level(i + 1, c)), level(i, c), TWO);
    }
    return row;
}

// Of the steepest channel. The norms start a pixel early and end one late, and are 0 outside.
struct Gradients {
    Pair across[4], down[4], norms[6];
};

INLINE Gradients sobel(const Row &above, const Row &here, const Row &below, int x, int y) {
    Gradients g;
    UNROLL for (int i = 0; i < 4; i++) {
        Pair &best = g.norms[i + 1];
        UNROLL for (int c = 0; c < DEPTH; c++) {
            const Pair across =
                plus_times(plus(above.slope[c][i], below.slope[c][i]), here.slope[c][i], TWO);
            const Pair down = minus(below.sum[c][i], above.sum[c][i]);
            const Pair norm = plus(size_of(across), size_of(down));
            g.across[i] = c ? choose(exceeds(norm, best), across, g.across[i]) : across;
            g.down[i] = c ? choose(exceeds(norm, best), down, g.down[i]) : down;
            best = c ? larger(norm, best) : norm;
        }
        const u32 first = x + (ALIGNED ? 0 : i), second = x + (ALIGNED ? 0 : i + 4);
        best &= (u32)y >= HEIGHT ? 0 : (first < WIDTH) * 0xFFFF | (second < WIDTH) * 0xFFFF0000;
    }
    g.norms[0] = __byte_perm(__shfl_up_sync(~0u, g.norms[4], 1), g.norms[4], 0x5432);
    g.norms[5] = __byte_perm(g.norms[1], __shfl_down_sync(~0u, g.norms[1], 1), 0x5432);
    return g;
}

// What pair i's norm must exceed to be a peak. In a row or a column it may equal the next.
INLINE Pair rival(const Pair *above, const Gradients &g, const Pair *below, int i) {
    const Pair x = size_of(g.across[i]), y = size_of(g.down[i]), *here = g.norms;
    const Pair level = exceeds(0, above_slope(y, x));
    const Pair upright = exceeds(above_slope(plus_times(y, x, LESS_TWO), x), 0);
    const Pair slanted = choose(signs_of(g.across[i] ^ g.down[i]), larger(above[i + 2], below[i]),
                                larger(above[i], below[i + 2]));
    return choose(level, larger(here[i], minus(here[i + 2], both(1))),
                  choose(upright, larger(above[i + 1], minus(below[i + 1], both(1))), slanted));
}

INLINE void mark(const Arguments &a, Index image, int x, int y, const Pair *above,
                 const Gradients &g, const Pair *below) {
    Pair strong[4], bits = 0;
    UNROLL for (int i = 0; i < 4; i++) {
        const Pair norm = g.norms[i + 1];
        const Pair edge = exceeds(norm, larger(rival(above, g, below, i), both(LOW)));
        strong[i] = edge & exceeds(norm, both(HIGH));
        bits |= edge & 0x00100001 << i | strong[i] & 0x10000100 << i;
    }
    const bool writes = threadIdx.x - 1 < 30 & y < HEIGHT;
    if (writes & x < COLUMNS * 32)
        ((u16 *)marks_at(a, image, (u32)x / 32, 0) + (u32)x / 8 % 4)[(u64)(u32)y * 4] =
            bits + (bits >> 16);

    u8 *to = (u8 *)a.result + (image * HEIGHT * WIDTH + x) + (u64)(u32)y * WIDTH;
    const u32 front = __byte_perm(strong[0], strong[1], 0x6240);
    const u32 back = __byte_perm(strong[2], strong[3], 0x6240);
    if (ALIGNED & writes & x < WIDTH)
        *(Vector<u32, 2> *)to = {__byte_perm(front, back, 0x5410),
                                 __byte_perm(front, back, 0x7632)};
    UNROLL for (int i = 0; !ALIGNED && i < 8; i++) if (writes & x + i < WIDTH) to[i] =
        strong[i % 4] >> i / 4 * 16;
}

// A block is one warp, and walks down a BAND of rows, 240 pixels wide. Its outer lanes only lend
// their pixels.
KERNEL(THREADS, BLOCKS)(const __grid_constant__ Arguments a) {
    const Index image = blockIdx.x / ACROSS / BANDS;
    const int x = blockIdx.x % ACROSS * 240 + threadIdx.x * 8 - 8;
    const int top = blockIdx.x / ACROSS % BANDS * BAND;
    const u8 *picture = (const u8 *)a.operands[0] + image * HEIGHT * WIDTH * DEPTH;
    UNROLL for (int i = 0; i < EARLY; i++)
        read_early(row_of(picture, top - 2 + i) + (u32)min(max(x, 0), WIDTH - 1) * DEPTH);
    follow_previous();

    Pixels coming[3];
    Row rows[3];
    Gradients gradients[3];
    // Takes in row y. These arrays take turns with their registers, so `turn` is a constant.
    const auto advance = [&](int y, int turn, bool has_rows, bool has_gradients) {
        const int last = (turn + 2) % 3, before = (turn + 1) % 3;
        coming[last] = read_row(picture, x, min(y + 2, top + BAND + 1));
        rows[turn] = along(coming[turn], x);
        if (has_rows) gradients[turn] = sobel(rows[before], rows[last], rows[turn], x, y - 1);
        if (has_gradients)
            mark(a, image, x, y - 2, gradients[before].norms, gradients[last],
                 gradients[turn].norms);
    };
    UNROLL for (int i = 0; i < 2; i++) coming[i] = read_row(picture, x, top - 2 + i);
    UNROLL for (int i = 0; i < 4; i++) advance(top - 2 + i, i % 3, i >= 2, false);
#pragma unroll 1
    for (int y = top + 2; y < top + BAND + 2; y += 3) UNROLL for (int i = 0; i < 3; i++) {
            if (BAND % 3 && i == BAND % 3 && y + i == top + BAND + 2) return;
            advance(y + i, (i + 1) % 3, true, true);
        }
}
