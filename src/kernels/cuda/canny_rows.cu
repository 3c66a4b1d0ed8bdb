// How a warp of canny.cu gets its rows: in order, from two above its BAND to two below.
//
// The picture's edges repeat, except that a lane outside gets any pixels where rows are of ALIGNED
// eights. Such rows come through a ring in shared memory, since the compiler would move a plain
// load down to its use.

typedef Vector<u32, 2 * DEPTH> Pixels; // a lane's eight

struct Reader {
    static constexpr int SLOTS = 4, PITCH = WIDTH * DEPTH;
    typedef u64 Ring[SLOTS][32 * DEPTH];

    Ring &ring;
    int x, first;  // the lane's first pixel, and the first u64 that it copies
    int y, last;   // the next row to send for, and the last that is wanted
    u32 place;     // of that u64 in the first slot
    const u8 *row; // that next one, at that u64

    // Asks the second cache for a start, which is safe while the kernel before still writes there.
    Reader(Ring &ring, const u8 *picture, int left, int top) : ring(ring) {
        x = left + threadIdx.x % 32 * 8, first = ALIGNED ? left / 8 * DEPTH + threadIdx.x % 32 : 0;
        place = shared_address(&ring[0][threadIdx.x % 32]);
        y = top - 2, last = min(top + BAND + 1, HEIGHT - 1);
        row = picture + (Index)max(y, 0) * PITCH + first * 8;
        UNROLL for (int i = 0; i < SLOTS; i++) {
            const u8 *early = picture + (Index)min(max(y + i, 0), last) * PITCH;
            early += (u32)min(max(x, 0), WIDTH - 1) * DEPTH;
            asm volatile("prefetch.global.L2 [%0];" ::"l"(early));
        }
    }

    INLINE void step() {
        row += (u64)((u32)y++ < last) * PITCH;
    }

    INLINE void send(int turn) {
        UNROLL for (int i = 0; i < 32 * DEPTH; i += 32) {
            const u32 to = place + turn % SLOTS * sizeof ring[0] + 8 * i;
            const u8 *from = row + 8 * i;
            if ((u32)(first + i) >= PITCH / 8) continue;
            asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to), "l"(from)
                         : "memory");
        }
        close_copies();
        step();
    }

    INLINE void start() {
        UNROLL for (int i = 0; ALIGNED && i < SLOTS - 1; i++) send(i);
    }

    // `turn` counts the rows, round the ring, as a constant.
    INLINE Pixels next(int turn) {
        Pixels p = {};
        if (!ALIGNED) {
            UNROLL for (int i = 0; i < 8 * DEPTH; i++) {
                const int column = min(max(x + i / DEPTH, 0), WIDTH - 1);
                p.at[i / 4] |= row[column * DEPTH + i % DEPTH] << i % 4 * 8;
            }
            step();
            return p;
        }
        AWAIT_COPIES(SLOTS - 2);
        __syncwarp();
        UNROLL for (int i = 0; i < DEPTH; i++) {
            const u64 words = ring[turn % SLOTS][threadIdx.x % 32 * DEPTH + i];
            p.at[2 * i] = words, p.at[2 * i + 1] = words >> 32;
        }
        send(turn + SLOTS - 1);
        return p;
    }
};
