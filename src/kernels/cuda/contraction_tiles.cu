// How contraction.cu cuts up its result, and its shared memory.

// The twin of the list in contraction.c.
struct Sizes {
    int rows, width, channels, taps, splits; // `width` is the result's, times 4 if it DOUBLES
    int image_rows, image_pitch;             // of the image bias
    int out_h, out_w, window_w, stride, pad;
    int weights_settled;
    float epsilon;
    int first_shortcut_steps, shortcut_steps;
};

constexpr int SLABS = TILE_M / 64 / GROUPS; // of 64 rows, for each warpgroup
constexpr int OUT_N = GATED ? TILE_N / 2 : TILE_N, BOX_N = GIVES_FP8 ? 64 : 32;
constexpr int CHUNKS = OUT_N / BOX_N, STEP_CHANNELS = FP8 ? 128 : 64;
constexpr int X_BYTES = TILE_M * 128, W_BYTES = TILE_N * 128;
constexpr int WARPS = GROUPS * 4, WARP_BYTES = SLABS * CHUNKS * 1024;
constexpr int PIECES = GATED || CLUSTER == 2 ? 2 : 1; // in which a tile's weights come
constexpr int BAND = 16 / CLUSTER; // rows of tiles that run together, and so share weights in L2
constexpr int MEASURERS = 3;       // the warps that the feeder's group has to spare
constexpr int ROW_PARTS = 8;

typedef float Sums[SLABS][TILE_N / 2];

struct Tile {
    int number, row, column; // `column` is the result's
    int split, first_step, steps;
};

// The keys and the values, or each shortcut's x and w.
struct OtherMaps {
    TensorMap at[4];
};

// Where a split's share of the shortcuts' steps starts.
INLINE int shortcut_share(const Sizes &s, int split) {
    return s.shortcut_steps * split / (SPLIT ? s.splits : 1);
}

INLINE int steps_a_tap(const Sizes &s) {
    return (s.channels + STEP_CHANNELS - 1) / STEP_CHANNELS;
}

// Which of a doubled pixel's four a column belongs to.
INLINE int phase_of(const Sizes &s, int column) {
    return DOUBLES ? column / (s.width / 4) : 0;
}

// The tiles of this block, in the same order for the feeder and for the multipliers.
struct Tiles {
    int down, across, steps, splits, next;

    INLINE Tiles(const Sizes &s)
        : down((s.rows + TILE_M * CLUSTER - 1) / (TILE_M * CLUSTER)),
          across((s.width + OUT_N - 1) / OUT_N), steps(steps_a_tap(s) * s.taps),
          splits(SPLIT ? s.splits : 1), next(blockIdx.x / CLUSTER) {}

    INLINE bool take(Tile &tile) {
        tile.number = next / splits;
        tile.split = next % splits;
        if (tile.number >= down * across) return false;
        next += gridDim.x / CLUSTER;

        const int top = tile.number / (BAND * across) * BAND, height = min(BAND, down - top);
        const int within = tile.number - top * across;
        tile.row = ((top + within % height) * CLUSTER + blockIdx.x % CLUSTER) * TILE_M;
        tile.column = within / height * OUT_N;
        tile.first_step = steps * tile.split / splits;
        tile.steps = steps * (tile.split + 1) / splits - tile.first_step;
        return true;
    }
};

struct Shared {
    u32 base;
    INLINE u32 x(int stage) const {
        return base + stage * STAGE_BYTES;
    }
    INLINE u32 w(int stage) const {
        return x(stage) + X_BYTES;
    }
    INLINE u32 warp(int index) const {
        return x(STAGES) + index * WARP_BYTES;
    }
    INLINE u32 full(int stage) const {
        return warp(WARPS) + stage * 8;
    }
    INLINE u32 empty(int stage) const {
        return full(STAGES + stage);
    }
    INLINE void release(int stage) const {
        const int lane = threadIdx.x % 32;
        if (CLUSTER == 1 && lane == 0) barrier_arrive(empty(stage));
        if (CLUSTER == 2 && lane < 2) barrier_arrive(empty(stage), lane);
    }
    INLINE u32 residual_came(int warp) const {
        return empty(STAGES + warp);
    }
    INLINE u32 written() const {
        return residual_came(WARPS);
    }
    INLINE u32 measured() const {
        return written() + 8;
    }
};
