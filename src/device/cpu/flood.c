#include "device/cpu/flood.h"

enum {
    BAND = 64, // rows
    STEPS = 9, // step s moves by (s % 3 - 1, s / 3 - 1)
    ON_PATH = 16,
};

// The rows that water may reach.
typedef struct {
    uint8_t *marks;
    int64_t height, width;
} basin;

lamna_cpu_marks lamna_cpu_marks_of(const lamna_cpu_call *call) {
    const int64_t *dims = call->dispatch->result.layout.shape.dims;
    return (lamna_cpu_marks){lamna_cpu_result(call), dims[0], dims[1], dims[2]};
}

int64_t lamna_cpu_band_count(lamna_cpu_marks marks) {
    return marks.images * lamna_ceil_div(marks.height, BAND);
}

lamna_cpu_band lamna_cpu_band_of(lamna_cpu_marks marks, int64_t index) {
    const int64_t bands = lamna_ceil_div(marks.height, BAND);
    const int64_t image = index / bands, top = index % bands * BAND;
    return (lamna_cpu_band){marks.data + (image * marks.height + top) * marks.width, image, top,
                            LAMNA_MIN(top + BAND, marks.height)};
}

// A bit for each step that leads to that mark.
static inline unsigned steps_to(basin b, int64_t x, int64_t y, uint8_t mark) {
    const bool is_inside = x > 0 && x < b.width - 1 && y > 0 && y < b.height - 1;
    unsigned steps = 0;
#pragma GCC unroll 9
    for (int step = 0; step < STEPS; step++) {
        const int64_t to_x = x + step % 3 - 1, to_y = y + step / 3 - 1;
        if (is_inside || (to_x >= 0 && to_x < b.width && to_y >= 0 && to_y < b.height))
            steps |= (unsigned)(b.marks[to_y * b.width + to_x] == mark) << step;
    }
    return steps;
}

// A depth-first walk that needs no stack: a pixel on the path holds the step that led to it.
static void soak(basin b, int64_t x, int64_t y) {
    b.marks[y * b.width + x] = LAMNA_FLOOD_WET;
    for (;;) {
        const unsigned steps = steps_to(b, x, y, LAMNA_FLOOD_DRY);
        if (steps) {
            const int step = __builtin_ctz(steps);
            x += step % 3 - 1, y += step / 3 - 1;
            b.marks[y * b.width + x] = (uint8_t)(ON_PATH + step);
        } else {
            const int step = b.marks[y * b.width + x] - ON_PATH;
            if (step < 0) return;
            b.marks[y * b.width + x] = LAMNA_FLOOD_WET;
            x -= step % 3 - 1, y -= step / 3 - 1;
        }
    }
}

// Soaks from each dry pixel of the row that has a wet neighbour.
static void soak_row(basin b, int64_t y) {
    const uint8_t *row = b.marks + y * b.width, *end = row + b.width;
    for (const uint8_t *dry = row; (dry = memchr(dry, LAMNA_FLOOD_DRY, (size_t)(end - dry))); dry++)
        if (steps_to(b, dry - row, y, LAMNA_FLOOD_WET)) soak(b, dry - row, y);
}

void lamna_cpu_flood_band(lamna_cpu_marks marks, lamna_cpu_band band) {
    const basin b = {band.marks, band.bottom - band.top, marks.width};
    for (int64_t y = 0; y < b.height; y++) soak_row(b, y);
}

static void soak_seams(const void *job, int64_t image, void *own) {
    (void)own;
    const lamna_cpu_marks *m = job;
    const basin b = {m->data + image * m->height * m->width, m->height, m->width};
    for (int64_t y = BAND; y < b.height; y += BAND) {
        soak_row(b, y - 1);
        soak_row(b, y);
    }
}

void lamna_cpu_flood_seams(const lamna_cpu_call *call, lamna_cpu_marks marks) {
    lamna_cpu_for(call, marks.images, soak_seams, &marks);
}

static void copy_and_flood(const void *job, int64_t index, void *own) {
    (void)own;
    const lamna_cpu_marks marks = lamna_cpu_marks_of(job);
    const lamna_cpu_band band = lamna_cpu_band_of(marks, index);
    memcpy(band.marks, (const uint8_t *)lamna_cpu_operand(job, 0) + (band.marks - marks.data),
           (size_t)((band.bottom - band.top) * marks.width));
    lamna_cpu_flood_band(marks, band);
}

static void flood(const lamna_cpu_call *call) {
    const lamna_cpu_marks marks = lamna_cpu_marks_of(call);
    lamna_cpu_for(call, lamna_cpu_band_count(marks), copy_and_flood, call);
    lamna_cpu_flood_seams(call, marks);
}

const lamna_cpu_kernel lamna_cpu_flood = {"walk", flood};
