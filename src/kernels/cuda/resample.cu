// Both filters of a resize or a blur (see compile/pictures.h), on the matrix unit for bytes, whose
// sums are exact. A block brings its tile's source to shared memory and filters it there twice.
// Each warp holds one strip's weights, and multiplies by them 16 by 16 results at a time.
//
// Either product is taken twice, for the even and the odd bytes of a row, so that a lane ends up
// with four neighbours: one word.

constexpr int WARPS = THREADS / 32;
constexpr u64 SOURCE_BYTES = (u64)IMAGES * FROM_ROWS * FROM_BYTES;

struct alignas(16) Strip {
    int first, end, matrix, shift;
};

// One of the two filters, as a warp sees it. Where a tile has fewer STRIPS than warps, several
// warps share each. A strip weighs at most REACH inputs, so its last step may be a half.
template <bool DOWN, int STRIPS, int DIGITS, int REACH> struct Filter {
    static constexpr int STEPS = (REACH + 31) / 32, WHOLE_STEPS = (REACH + 15) / 32;
    int first, end; // of the tile's inputs
    int start, shift;
    Vector<u32, 4> weights[DIGITS][STEPS];
    const Vector<u32, 4> *matrix;

    INLINE Filter(const Arguments &a, Index tile) {
        const Strip *strips = (const Strip *)a.operands[DOWN ? 1 : 3] + tile * STRIPS;
        const Strip own = strips[threadIdx.x / 32 % STRIPS];
        first = strips[0].first, end = strips[STRIPS - 1].end;
        start = own.first - first, shift = own.shift;
        matrix = (const Vector<u32, 4> *)a.operands[DOWN ? 2 : 4] +
                 (own.matrix * (DIGITS * STEPS * 32) + threadIdx.x % 32);
    }

    INLINE void load_weights() {
        UNROLL for (int i = 0; i < DIGITS * STEPS; i++) {
            if (i == STEPS && shift == SHORT_SHIFT) break;
            weights[i / STEPS][i % STEPS] = matrix[i * 32];
        }
    }

    // Across, 16 rows of 32 bytes are the left factor as they lie. Down, 32 rows of 16 bytes are
    // turned in pairs of bytes, and the pairs split into an even and an odd right factor.
    INLINE static Vector<u32, 4> read(u32 address) {
        u32 m[4];
#define LOAD(how)                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                                  \
                 : "r"(address)                                                                    \
                 : "memory")
        if (!DOWN) {
            LOAD("");
            return {m[0], m[1], m[2], m[3]};
        }
        LOAD(".trans");
        return {__byte_perm(m[0], m[1], 0x6420), __byte_perm(m[2], m[3], 0x6420),
                __byte_perm(m[0], m[1], 0x7531), __byte_perm(m[2], m[3], 0x7531)};
    }

    INLINE static void multiply(int (&sums)[4], const u32 *left, const u32 *right, bool whole) {
#define MULTIPLY(shape, types, factors)                                                            \
    asm("mma.sync.aligned." shape ".row.col.s32." types ".s32 {%0, %1, %2, %3}, " factors          \
        ", {%0, %1, %2, %3};"                                                                      \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
        if (whole && DOWN) MULTIPLY("m16n8k32", "s8.u8", "{%4, %5, %6, %7}, {%8, %9}");
        if (whole && !DOWN) MULTIPLY("m16n8k32", "u8.s8", "{%4, %5, %6, %7}, {%8, %9}");
        if (!whole && DOWN) MULTIPLY("m16n8k16", "s8.u8", "{%4, %5}, {%8}");
        if (!whole && !DOWN) MULTIPLY("m16n8k16", "u8.s8", "{%4, %5}, {%8}");
    }

    INLINE u32 bytes_of(int low, int high, u32 above) const {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
            : "+r"(above)
            : "r"(high >> shift), "r"(low >> shift));
        return above;
    }

    template <int USED, int FROM_PITCH, int TO_PITCH>
    INLINE void run_digits(u8 *from, u8 *to, int length) const {
        constexpr int SHARES = WARPS / STRIPS;
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, strip = warp % STRIPS * 16;
        from +=
            DOWN ? (start + lane) * FROM_PITCH : lane % 16 * FROM_PITCH + lane / 16 * 16 + start;
        to += lane / 4 * TO_PITCH + lane % 4 * 4 + strip * (DOWN ? TO_PITCH : 1);
        const int half = 1 << shift - 1 - 8 * (USED - 1);

#pragma unroll 2
        for (int at = warp / STRIPS % SHARES * 16; at < length; at += SHARES * 16) {
            Vector<u32, 4> pixels[STEPS];
            UNROLL for (int step = 0; step < STEPS; step++) pixels[step] = read(shared_address(
                from + (DOWN ? step * 32 * FROM_PITCH + at : at * FROM_PITCH + step * 32)));

            // Each digit has sums of its own, so that few products wait for one another.
            int sums[USED][2][4] = {{{half, half, half, half}, {half, half, half, half}}};
            UNROLL for (int i = 0; i < 2 * STEPS; i++)
                UNROLL for (int digit = 0; digit < USED; digit++) {
                const u32 *w = weights[digit][i / 2].at, *p = pixels[i / 2].at;
                multiply(sums[digit][i % 2], DOWN ? w : p, (DOWN ? p : w) + i % 2 * 2,
                         i / 2 < WHOLE_STEPS);
            }
            const auto total = [&](int odd, int i) {
                int sum = 0;
                UNROLL for (int digit = 0; digit < USED; digit++) sum =
                    sum * 256 + sums[digit][odd][i];
                return sum;
            };
            UNROLL for (int i = 0; i < 4; i += 2) {
                u8 *word = to + i * 4 * TO_PITCH + at * (DOWN ? 1 : TO_PITCH);
                *(u32 *)word = bytes_of(total(0, i), total(1, i),
                                        bytes_of(total(0, i + 1), total(1, i + 1), 0));
            }
        }
    }

    // Filters `length` rows across, or that many bytes of each row down.
    template <int FROM_PITCH, int TO_PITCH> INLINE void run(u8 *from, u8 *to, int length) const {
        if (DIGITS == 1 || shift == SHORT_SHIFT)
            run_digits<1, FROM_PITCH, TO_PITCH>(from, to, length);
        else
            run_digits<DIGITS, FROM_PITCH, TO_PITCH>(from, to, length);
    }
};

// Calls move(row, byte) for each UNIT of so many rows and bytes, of which there are at most MOST.
template <int UNIT, int MOST, class Move> INLINE void each_unit(int rows, int bytes, Move move) {
    constexpr u32 UNITS = (MOST + UNIT - 1) / UNIT, LANES = UNITS < THREADS ? UNITS : THREADS;
    if (threadIdx.x >= THREADS / LANES * LANES) return;
    for (int byte = threadIdx.x % LANES * UNIT; byte < bytes; byte += LANES * UNIT) {
#pragma unroll 1
        for (int row = threadIdx.x / LANES; row < rows; row += THREADS / LANES) move(row, byte);
        if (LANES == UNITS) return;
    }
}

INLINE void bring(u8 *to, const u8 *from) {
    if constexpr (READ == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                     "l"(from));
    else if constexpr (READ >= 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)),
                     "l"(from), "n"(READ));
    else
        *(Vector<u8, READ> *)to = load<READ>(from);
}

KERNEL(THREADS, BLOCKS)(const __grid_constant__ Arguments a) {
    extern __shared__ __align__(16) u8 room[];
    u8 *const source = room + SOURCE_AT, *const middle = room + MIDDLE_AT, *const result = source;
    const Index tile_x = blockIdx.x % TILES_ACROSS, tile_y = blockIdx.x / TILES_ACROSS % TILES_DOWN;
    const Index image = blockIdx.x / TILES_ACROSS / TILES_DOWN;
    // The first blocks ask for their pixels while the kernel before this one ends. That is safe
    // even if it still writes there.
    if (blockIdx.x < AT_ONCE) read_share(a.operands[0], SOURCE_BYTES, blockIdx.x);
    if (!SETTLED) follow_previous();
    Filter<true, STRIPS_DOWN, DIGITS_DOWN, REACH_DOWN> down(a, tile_y);
    Filter<false, STRIPS_ACROSS, DIGITS_ACROSS, REACH_ACROSS> across(a, tile_x);
    if (SETTLED) follow_previous();

    const int rows = down.end - down.first, bytes = across.end - across.first;
    const u8 *from =
        (const u8 *)a.operands[0] + ((image * FROM_ROWS + down.first) * FROM_BYTES + across.first);
    DOWN_FIRST ? down.load_weights() : across.load_weights();
    each_unit<READ, WINDOW>(rows, bytes, [&](u32 row, u32 byte) {
        bring(source + byte + row * SOURCE_PITCH, from + byte + (u64)row * FROM_BYTES);
    });
    read_ahead(a.operands[0], SOURCE_BYTES);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

    if (DOWN_FIRST) {
        down.run<SOURCE_PITCH, MIDDLE_PITCH>(source, middle, bytes);
        across.load_weights();
        __syncthreads();
        across.run<MIDDLE_PITCH, RESULT_PITCH>(middle, result, STRIPS_DOWN * 16);
    } else {
        across.run<SOURCE_PITCH, MIDDLE_PITCH>(source, middle, rows);
        down.load_weights();
        __syncthreads();
        down.run<MIDDLE_PITCH, RESULT_PITCH>(middle, result, STRIPS_ACROSS * 16);
    }
    __syncthreads();

    const int top = tile_y * STRIPS_DOWN * 16, left = tile_x * STRIPS_ACROSS * 16;
    u8 *to = (u8 *)a.result + ((image * TO_ROWS + top) * TO_BYTES + left);
    each_unit<WRITE, STRIPS_ACROSS * 16>(
        min(STRIPS_DOWN * 16, TO_ROWS - top), min(STRIPS_ACROSS * 16, TO_BYTES - left),
        [&](u32 row, u32 byte) {
            *(Vector<u8, WRITE> *)(to + byte + (u64)row * TO_BYTES) =
                load<WRITE>(result + byte + row * RESULT_PITCH);
        });
}
