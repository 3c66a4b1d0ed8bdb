// Canny's edges, as image/canny.c defines them, up to the hysteresis: writes the strong ones, and
// marks them all for canny_flood.cu.

// Two f16 in a word: pixels i and i + 4 of a lane's eight. No sum here exceeds 1020, and up to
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
// By how much a times b exceeds `limit`, or 0.
INLINE Pair excess(Pair a, Pair b, u32 limit) {
    asm("fma.rn.relu.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(both(0x8000 | limit)));
    return a;
}
INLINE Pair size_of(Pair a) {
    asm("abs.f16x2 %0, %0;" : "+r"(a));
    return a;
}
// Two pairs' signs as bytes of all ones or 0: the two first pixels', and then the two second ones'.
INLINE u32 signs_of(Pair a, Pair b) {
    asm("prmt.b32 %0, %0, %1, 0xFBD9;" : "+r"(a) : "r"(b));
    return a;
}
INLINE Pair choose(Pair mask, Pair then, Pair otherwise) {
    asm("lop3.b32 %0, %0, %1, %2, 0xCA;" : "+r"(mask) : "r"(then), "r"(otherwise));
    return mask;
}

// As f16: 1, 2^15, which also exceeds any norm, and that times the root of 2 in two parts, of
// which the first is negated.
constexpr u32 ONE = 0x3C00, SCALE = 0x7800, COARSE_PART = 0xF9A8, FINE_PART = 0x44F3;

// Item i is of pair i's pixels and those to their left: in one row, or as 2x2 boxes in two.
struct Sums {
    Pair at[DEPTH][5];
};

INLINE Sums along(const Pixels &p, int x) {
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
        const u32 odd = __byte_perm(four, 0, 0x4341);
        return at % 2 ? odd : four + odd * -256; // a mask would crowd the unit that compares
    };
    Sums sums;
    UNROLL for (int c = 0; c < DEPTH; c++) {
        UNROLL for (int i = 0; i < 5; i++) sums.at[c][i] = plus(level(i - 1, c), level(i, c));
    }
    return sums;
}

INLINE Sums boxes_of(const Sums &above, const Sums &below) {
    Sums boxes;
    UNROLL for (int c = 0; c < DEPTH; c++) {
        UNROLL for (int i = 0; i < 5; i++) boxes.at[c][i] = plus(above.at[c][i], below.at[c][i]);
    }
    return boxes;
}

// Sobel's gradient, turned by 45°. Half the sum and half the difference of its two parts are the
// differences of 2x2 boxes along the diagonals, and the larger of those is half its L1 norm.
struct Gradients {
    Pair falling[4], rising[4], norms[4]; // of the steepest channel
    Pair heights[6]; // of the norms over LOW, from a pixel early to one late; 0 outside
};

INLINE Gradients sobel(const Sums &above, const Sums &below, int x, int y) {
    Gradients g;
    UNROLL for (int i = 0; i < 4; i++) {
        Pair &best = g.norms[i];
        UNROLL for (int c = 0; c < DEPTH; c++) {
            const Pair falling = minus(below.at[c][i + 1], above.at[c][i]);
            const Pair rising = minus(above.at[c][i + 1], below.at[c][i]);
            const Pair norm = larger(size_of(falling), size_of(rising));
            g.falling[i] = c ? choose(exceeds(norm, best), falling, g.falling[i]) : falling;
            g.rising[i] = c ? choose(exceeds(norm, best), rising, g.rising[i]) : rising;
            best = c ? larger(norm, best) : norm;
        }
        const u32 first = x + (ALIGNED ? 0 : i), second = x + (ALIGNED ? 0 : i + 4);
        const Pair inside = (first < WIDTH) * ONE | (second < WIDTH) * ONE << 16;
        g.heights[i + 1] = excess(best, inside, (u32)y < HEIGHT ? LOW / 2 : SCALE);
    }
    g.heights[0] = __byte_perm(__shfl_up_sync(~0u, g.heights[4], 1), g.heights[4], 0x5432);
    g.heights[5] = __byte_perm(g.heights[1], __shfl_down_sync(~0u, g.heights[1], 1), 0x5432);
    return g;
}

// What pair i's height must exceed to be a peak. In a row or a column it may equal the next.
//
// The gradient is within 22.5° of a diagonal where its parts' sum is under the root of 2 times the
// larger. No two parts of this size fall between that root and OpenCV's rounded tangent.
INLINE Pair rival(const Pair *above, const Gradients &g, const Pair *below, int i) {
    const Pair falling = size_of(g.falling[i]), rising = size_of(g.rising[i]), *here = g.heights;
    const Pair sum = plus(falling, rising), norm = g.norms[i];
    const Pair is_slanted = exceeds(times(norm, both(FINE_PART)),
                                    plus_times(times(sum, both(SCALE)), norm, COARSE_PART));
    const Pair is_upright = exceeds(sum, size_of(plus(g.falling[i], g.rising[i])));
    return choose(is_slanted,
                  choose(exceeds(falling, rising), larger(above[i], below[i + 2]),
                         larger(above[i + 2], below[i])),
                  choose(is_upright, larger(above[i + 1], minus(below[i + 1], both(1))),
                         larger(here[i], minus(here[i + 2], both(1)))));
}

// A byte for each of the eight pixels, all ones where its number is negative.
INLINE u64 negatives(const Pair (&p)[4]) {
    const u32 front = signs_of(p[0], p[1]), back = signs_of(p[2], p[3]);
    return (u64)__byte_perm(front, back, 0x7632) << 32 | __byte_perm(front, back, 0x5410);
}

// Of one row, with a byte for each pixel.
INLINE Cell thin(const Pair *above, const Gradients &g, const Pair *below) {
    Pair over_rival[4], over_high[4];
    UNROLL for (int i = 0; i < 4; i++) {
        over_rival[i] = minus(rival(above, g, below, i), g.heights[i + 1]);
        over_high[i] = minus(both(HIGH / 2 - LOW / 2), g.heights[i + 1]);
    }
    const u64 edges = negatives(over_rival);
    return {edges, edges & negatives(over_high)};
}

// A warp walks down a BAND of rows, 240 pixels wide. Its outer lanes only lend their pixels.
KERNEL(THREADS, 1)(const __grid_constant__ Arguments a) {
    __shared__ Reader::Ring rings[THREADS / 32];
    const u32 lane = threadIdx.x % 32;
    // The reduction tells the compiler that all lanes have the same.
    const u32 warp = blockIdx.x * (THREADS / 32) + __reduce_or_sync(~0u, threadIdx.x / 32);
    const Index image = warp / ACROSS / BANDS;
    const int top = warp / ACROSS % BANDS * BAND, left = warp % ACROSS * 240 - 8;
    const int x = left + lane * 8;
    if (image >= IMAGES) return;
    Reader reader(rings[threadIdx.x / 32],
                  (const u8 *)a.operands[0] + image * HEIGHT * WIDTH * DEPTH, left, top);
    follow_previous();
    reader.start();

    Sums sums = {}, boxes = {};
    Gradients above, here = {}, below = {};
    // Takes in the row that makes `here` row y.
    const auto advance = [&](int y, int turn) {
        const Sums new_sums = along(reader.next(turn), x), new_boxes = boxes_of(sums, new_sums);
        above = here, here = below, below = sobel(boxes, new_boxes, x, y + 1);
        sums = new_sums, boxes = new_boxes;
    };
    UNROLL for (int i = 0; i < 4; i++) advance(top - 4 + i, i);

    const bool writes = lane - 1 < 30 & x < WIDTH;
    u8 *to = (u8 *)a.result + (image * HEIGHT + top) * WIDTH + x;
    Cell *cells = cell_at(a, image, x / 8, top / BAND * BAND_CELLS);
#pragma unroll(ALIGNED ? BAND_CELLS : 1)
    for (int c = 0; c < BAND_CELLS; c++) {
        const int y = top + 8 * c, shown = writes ? HEIGHT - y : 0;
        Cell cell = {};
        UNROLL for (int i = 0; i < 8; i++, to += WIDTH) {
            advance(y + i, 4 + i);
            const Cell row = thin(above.heights, here, below.heights);
            const bool is_last = c == BAND_CELLS - 1 && i == LAST_ROWS - 1;
            const u64 bits = 0x0101010101010101 * (u8)((is_last ? 255 : 1) << i);
            cell = {cell.edges | row.edges & bits, cell.wet | row.wet & bits};

            if (ALIGNED & i < shown) *(u64 *)to = row.wet;
            UNROLL for (int j = 0; !ALIGNED && j < 8; j++) {
                if (i < shown & x + j < WIDTH) to[j] = row.wet >> 8 * j;
            }
            if (is_last) break;
        }
        if (shown > 0) cells[c * CELLS_ACROSS] = cell;
    }
}
