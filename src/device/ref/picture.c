#include "graph/picture.h"

#include "device/ref/ops.h"

#include <math.h>

void lamna_ref_filter_pixel(const lamna_ref_call *c, int64_t pixel) {
    const lamna_ref_tensor *x = &c->in[0], *starts = &c->in[1], *weights = &c->in[2];
    const int64_t *from = x->shape.dims, *to = c->out.shape.dims, taps = weights->shape.dims[0];
    const int axis = c->dispatch->attributes.axis;
    int64_t at[3] = {pixel / to[2] / to[1], pixel / to[2] % to[1], pixel % to[2]};
    const int64_t i = at[axis];
    at[axis] = LAMNA_MIN(LAMNA_MAX((int64_t)starts->data[i], 0), from[axis] - taps);
    for (int64_t t = 0; t < taps; t++, at[axis]++) {
        const double *tap = x->data + ((at[0] * from[1] + at[1]) * from[2] + at[2]) * from[3];
        for (int64_t channel = 0; channel < to[3]; channel++)
            c->out.data[pixel * to[3] + channel] += weights->data[t * to[axis] + i] * tap[channel];
    }
}

typedef struct {
    const double *data; // NULL for a bad record
    int64_t size[2];    // width, height
} source;

static source source_of(const lamna_ref_call *c, int64_t image) {
    const lamna_ref_tensor *x = &c->in[LAMNA_WARP_SOURCE], *records = &c->in[LAMNA_WARP_RECORDS];
    const int64_t *dims = x->shape.dims;
    if (!records->data)
        return (source){x->data + image % dims[0] * dims[1] * dims[2] * dims[3],
                        {dims[2], dims[1]}};
    uint32_t record[3];
    for (int i = 0; i < 3; i++) record[i] = (uint32_t)(int32_t)records->data[image * 3 + i];
    if (!lamna_warp_record_fits(record, dims[0])) return (source){0};
    return (source){x->data + record[0], {record[1], record[2]}};
}

// Where one coordinate of a warp falls, along an axis of `size` pixels.
typedef struct {
    int64_t at[2];
    float weights[2];
    bool counts[2]; // whether the tap is read at all
} warp_taps;

static warp_taps locate(const float *map_row, float x, float y, int64_t size, unsigned rules) {
    // A statement for each product, so that no compiler fuses it with the sum.
    const float along = map_row[0] * x;
    const float down = map_row[1] * y;
    const float place = along + down + map_row[2];
    warp_taps taps = {0};
    if (!(fabsf(place) < 1e12F)) return taps;

    const int64_t first = (int64_t)place - (place < (float)(int64_t)place);
    taps.weights[1] = place - (float)first;
    taps.weights[0] = 1 - taps.weights[1];
    for (int i = 0; i < 2; i++) {
        taps.at[i] = LAMNA_MIN(LAMNA_MAX(first + i, 0), size - 1);
        taps.counts[i] = taps.at[i] == first + i || rules & LAMNA_WARP_CLAMPS;
    }
    return taps;
}

// A double holds the product of two floats exactly, so each cast is the one rounding of f32.
void lamna_ref_warp_pixel(const lamna_ref_call *c, int64_t pixel) {
    const int64_t *to = c->out.shape.dims, image = pixel / to[2] / to[1];
    const unsigned rules = (unsigned)c->dispatch->attributes.sampling;
    const double *grid = c->in[LAMNA_WARP_GRID].data;
    const source s = source_of(c, image);
    if (!s.data) return;

    warp_taps axes[2];
    for (int64_t i = 0; i < 2; i++) {
        const double *row = c->in[LAMNA_WARP_MAPS].data + image * 6 + i * 3;
        axes[i] = locate((float[]){(float)row[0], (float)row[1], (float)row[2]},
                         (float)grid[pixel % to[2]], (float)grid[to[2] + pixel / to[2] % to[1]],
                         s.size[i], rules);
    }
    double *out = c->out.data + pixel * to[3];
    for (int tap = 0; tap < 4; tap++) {
        const int x = tap % 2, y = tap / 2;
        if (!axes[0].counts[x] || !axes[1].counts[y]) continue;
        const double wx = axes[0].weights[x], wy = axes[1].weights[y];
        const double *v = s.data + (axes[1].at[y] * s.size[0] + axes[0].at[x]) * to[3];
        for (int64_t i = 0; i < to[3]; i++) {
            const float term = (float)(rules & LAMNA_WARP_IN_TURN ? (float)(v[i] * wx) * wy
                                                                  : v[i] * (float)(wx * wy));
            out[i] = (float)out[i] + term;
        }
    }
}

static bool touches_water(const double *marks, int64_t height, int64_t width, int64_t at) {
    for (int64_t y = LAMNA_MAX(at / width - 1, 0); y < LAMNA_MIN(at / width + 2, height); y++)
        for (int64_t x = LAMNA_MAX(at % width - 1, 0); x < LAMNA_MIN(at % width + 2, width); x++)
            if (marks[y * width + x] == LAMNA_FLOOD_WET) return true;
    return false;
}

void lamna_ref_flood_image(const lamna_ref_call *c, int64_t image) {
    const int64_t height = c->out.shape.dims[1], width = c->out.shape.dims[2];
    double *marks = c->out.data + image * height * width;
    memcpy(marks, c->in[0].data + image * height * width, (size_t)(height * width) * sizeof *marks);
    for (bool spread = true; spread;) {
        spread = false;
        for (int64_t at = 0; at < height * width; at++) {
            if (marks[at] != LAMNA_FLOOD_DRY || !touches_water(marks, height, width, at)) continue;
            marks[at] = LAMNA_FLOOD_WET;
            spread = true;
        }
    }
}
