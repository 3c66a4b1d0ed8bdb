// Canny's edges, as src/image/canny.c defines them, in 16-bit lanes. A task takes a band from
// pixels to flooded marks, and keeps only three rows of each stage.
#include "device/cpu/flood.h"
#include "device/cpu/simd/bytes.h"
#include "device/cpu/simd/kernels.h"

enum {
    SHORTS = 2 * LANES,
    RUN = 2 * SHORTS, // pixels whose channels are parted at a time
    // A row's arrays: a plane for each channel, and then these.
    NORM = LAMNA_MAX_CHANNELS,
    ACROSS,
    DOWN,
    ARRAYS,
};

typedef uint8_t bvec __attribute__((vector_size(SHORTS)));

typedef struct {
    const uint8_t *pixels;
    lamna_cpu_marks marks;
    int channels;
    int16_t low, high;
} job;

// Each array has a vector's room on either side. That after it is filled, so that spare lanes
// cannot overflow on what another kernel left there.
static int64_t pitch_for(int64_t width) {
    return (int64_t)lamna_round_up((size_t)width, RUN) + (int64_t)2 * SHORTS;
}

static lamna_cpu_scratch scratch(const lamna_dispatch *dispatch, int threads) {
    (void)threads;
    const int64_t shorts = pitch_for(lamna_operand_dim(&dispatch->result, 2)) * ARRAYS * 3;
    return (lamna_cpu_scratch){.per_thread = (size_t)shorts * sizeof(int16_t)};
}

INLINE svec shorts_at(const int16_t *from) {
    return (svec)load(from);
}

INLINE svec choose(svec where, svec then, svec otherwise) {
    return (where & then) | (~where & otherwise);
}

// Loops of a fixed length, which compilers turn into shuffles.
INLINE void part_as(int channels, const uint8_t *restrict from, int64_t width,
                    int16_t *restrict row, int64_t pitch) {
    int64_t x = 0;
    for (; x + RUN <= width; x += RUN) {
        int16_t planes[LAMNA_MAX_CHANNELS][RUN];
        for (int64_t i = 0; i < RUN; i++)
            UNROLL (int c = 0; c < channels; c++) planes[c][i] = from[(x + i) * channels + c];
        UNROLL (int c = 0; c < channels; c++)
            memcpy(row + c * pitch + x, planes[c], sizeof *planes);
    }
    for (int c = 0; c < channels; c++) {
        int16_t *plane = row + c * pitch;
        for (int64_t i = x; i < width; i++) plane[i] = from[i * channels + c];
        plane[-1] = plane[0];
        for (int i = 0; i < SHORTS; i++) plane[width + i] = plane[width - 1];
    }
}

static void part_channels(int channels, const uint8_t *from, int64_t width, int16_t *row,
                          int64_t pitch) {
    switch (channels) {
    case 1: part_as(1, from, width, row, pitch); break;
    case 2: part_as(2, from, width, row, pitch); break;
    case 3: part_as(3, from, width, row, pitch); break;
    default: part_as(4, from, width, row, pitch);
    }
}

// Of the middle row: the slopes of the first channel with the largest norm.
static void find_slopes(int channels, int16_t *const rows[3], int64_t width, int64_t pitch) {
    const int16_t *above = rows[0], *below = rows[2];
    int16_t *row = rows[1];
    for (int64_t x = 0; x < width; x += SHORTS) {
        svec best = {0}, best_across = {0}, best_down = {0};
        for (int64_t at = x; at < channels * pitch; at += pitch) {
            const svec falling = shorts_at(below + at + 1) - shorts_at(above + at - 1);
            const svec rising = shorts_at(above + at + 1) - shorts_at(below + at - 1);
            const svec level = shorts_at(row + at + 1) - shorts_at(row + at - 1);
            const svec upright = shorts_at(below + at) - shorts_at(above + at);
            const svec across = falling + rising + level * 2, down = falling - rising + upright * 2;
            const svec norm = sizes_of(across) + sizes_of(down), wins = best < norm;
            best = choose(wins, norm, best);
            best_across = choose(wins, across, best_across);
            best_down = choose(wins, down, best_down);
        }
        *(svec *)(row + NORM * pitch + x) = best;
        *(svec *)(row + ACROSS * pitch + x) = best_across;
        *(svec *)(row + DOWN * pitch + x) = best_down;
    }
    row[NORM * pitch - 1] = 0;
    memset(row + NORM * pitch + width, 0, sizeof(svec));
}

// All ones where the norm of the middle row peaks along its slope.
INLINE svec peaks(int16_t *const rows[3], int64_t x, int64_t pitch) {
    const svec across = shorts_at(rows[1] + ACROSS * pitch + x);
    const svec down = shorts_at(rows[1] + DOWN * pitch + x);
    const svec run = sizes_of(across), rise = sizes_of(down);
    // The whole part of run * 13573 / 2^15, which is whole itself only at 0.
    const svec limit = (svec)(((usvec)run * 53 + ((usvec)run * 5 >> 8)) >> 7);
    const svec is_level = rise <= limit, is_upright = limit < rise - run * 2;
    const svec is_rising = (across ^ down) < 0;

    const int16_t *above = rows[0] + NORM * pitch + x, *row = rows[1] + NORM * pitch + x;
    const int16_t *below = rows[2] + NORM * pitch + x;
    svec before = choose(is_rising, shorts_at(above + 1), shorts_at(above - 1));
    svec after = choose(is_rising, shorts_at(below - 1), shorts_at(below + 1));
    before = choose(is_level, shorts_at(row - 1), choose(is_upright, shorts_at(above), before));
    after = choose(is_level, shorts_at(row + 1), choose(is_upright, shorts_at(below), after));
    return (before < shorts_at(row)) & (after + (is_level | is_upright) < shorts_at(row));
}

static void thin(const job *j, int16_t *const rows[3], int64_t pitch, uint8_t *marks) {
    const int64_t width = j->marks.width;
    for (int64_t x = 0; x < width; x += SHORTS) {
        const svec norm = shorts_at(rows[1] + NORM * pitch + x);
        const svec strength = -((norm > j->low) + (norm > j->high));
        const bvec bytes = __builtin_convertvector(strength & peaks(rows, x, pitch), bvec);
        if (x + SHORTS <= width)
            memcpy(marks + x, &bytes, sizeof bytes);
        else
            memcpy(marks + x, &bytes, (size_t)(width - x));
    }
}

// Row y's pixels complete the slopes of row y - 1, and those the marks of row y - 2.
static void mark_band(const void *context, int64_t index, void *own) {
    const job *j = context;
    const lamna_cpu_band band = lamna_cpu_band_of(j->marks, index);
    const int64_t width = j->marks.width, height = j->marks.height, pitch = pitch_for(width);
    int16_t *rows[4]; // the last is the first again
    for (int64_t i = 0; i < 3; i++) rows[i] = (int16_t *)own + i * ARRAYS * pitch + SHORTS;

    for (int64_t y = band.top - 2; y < band.bottom + 2; y++) {
        rows[3] = rows[0];
        const int64_t line = band.image * height + LAMNA_MIN(LAMNA_MAX(y, 0), height - 1);
        part_channels(j->channels, j->pixels + line * width * j->channels, width, rows[3], pitch);
        if (y <= 0 || y > height)
            memset(rows[2] + NORM * pitch - SHORTS, 0, (size_t)pitch * sizeof **rows);
        else if (y >= band.top)
            find_slopes(j->channels, rows + 1, width, pitch);
        if (y >= band.top + 2) thin(j, rows, pitch, band.marks + (y - 2 - band.top) * width);
        memmove(rows, rows + 1, 3 * sizeof *rows);
    }
    lamna_cpu_flood_band(j->marks, band);
}

static void whiten_band(const void *context, int64_t index, void *own) {
    (void)own;
    const lamna_cpu_marks m = ((const job *)context)->marks;
    const lamna_cpu_band band = lamna_cpu_band_of(m, index);
    uint8_t *marks = band.marks;
    int64_t count = (band.bottom - band.top) * m.width;
    for (; count >= RUN; count -= RUN, marks += RUN)
        for (int i = 0; i < RUN; i++) marks[i] = marks[i] == LAMNA_FLOOD_WET ? UINT8_MAX : 0;
    for (int i = 0; i < count; i++) marks[i] = marks[i] == LAMNA_FLOOD_WET ? UINT8_MAX : 0;
}

static void run(const lamna_cpu_call *call) {
    const lamna_dispatch *d = call->dispatch;
    const job j = {lamna_cpu_operand(call, 0), lamna_cpu_marks_of(call),
                   (int)lamna_operand_dim(&d->operands[0], 3), (int16_t)d->attributes.thresholds[0],
                   (int16_t)d->attributes.thresholds[1]};
    lamna_cpu_for(call, lamna_cpu_band_count(j.marks), mark_band, &j);
    lamna_cpu_flood_seams(call, j.marks);
    lamna_cpu_for(call, lamna_cpu_band_count(j.marks), whiten_band, &j);
}

const lamna_cpu_kernel canny_kernel = {"bands", run, scratch};
