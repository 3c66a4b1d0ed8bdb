// Resizing, extending and blurring. Each is one filter along each axis, whose weights the host
// works out in double precision.
#include "image/arithmetic.h"

#include <math.h>

enum { PILLOW_BITS = 22, MOST_SIGMA = 256 };

// One axis: `from` pixels become `to`, which stand at `offset` among `length`; the rest are black.
typedef struct pass pass;
struct pass {
    int axis;
    int64_t from, to, offset, length;
    // Writes the weights of pixel i, from source pixel `*first` on, and returns how many. Those
    // past an edge fall on that edge. Calls come in order, from i = 0.
    int (*weigh)(pass *p, int64_t i, int64_t *first, double *weights);
    double (*curve)(double x);
    double reach; // of the curve, in source pixels
    double place; // the weigher's own
    int bits;     // weights are multiples of 2^-bits; 0 leaves them as they are
};

static double scale_of(const pass *p) {
    return (double)p->from / (double)p->to;
}

static void make_sum_one(double *weights, int count) {
    double sum = 0;
    for (int t = 0; t < count; t++) sum += weights[t];
    for (int t = 0; sum != 0 && t < count; t++) weights[t] /= sum;
}

// The weighers.

static int two_taps(pass *p, int64_t i, int64_t *first, double *weights) {
    const double scaled = ((double)i + 0.5) * scale_of(p);
    const double place = fmin(fmax(scaled - 0.5, 0), (double)p->from - 1);
    *first = (int64_t)place;
    weights[1] = place - (double)*first;
    weights[0] = 1 - weights[1];
    return 2;
}

// Pillow adds the scale up instead of multiplying, which decides the places that fall on a border.
static int nearest(pass *p, int64_t i, int64_t *first, double *weights) {
    p->place = i ? p->place + scale_of(p) : scale_of(p) / 2;
    *first = (int64_t)p->place;
    weights[0] = 1;
    return 1;
}

// A shrinking stretches the curve over the source. Pixels past an edge do not count.
static int along_curve(pass *p, int64_t i, int64_t *first, double *weights) {
    const double centre = ((double)i + 0.5) * scale_of(p), narrowing = 1 / fmax(scale_of(p), 1);
    *first = LAMNA_MAX((int64_t)(centre - p->reach + 0.5), 0);
    const int count = (int)(LAMNA_MIN((int64_t)(centre + p->reach + 0.5), p->from) - *first);
    for (int t = 0; t < count; t++)
        weights[t] = p->curve(((double)(*first + t) - centre + 0.5) * narrowing);
    make_sum_one(weights, count);
    return count;
}

static int shifted(pass *p, int64_t i, int64_t *first, double *weights) {
    *first = i - (int64_t)p->place;
    weights[0] = 1;
    return 1;
}

static int gaussian(pass *p, int64_t i, int64_t *first, double *weights) {
    const int radius = (int)p->reach, count = 2 * radius + 1;
    *first = i - radius;
    if (i > 0) return count; // the weights are still there
    for (int t = 0; t < count; t++) weights[t] = exp(-pow((t - radius) / p->place, 2) / 2);
    make_sum_one(weights, count);
    return count;
}

// Pillow's curves.

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double box(double x) {
    return x > -0.5 && x <= 0.5;
}

static double tent(double x) {
    return fmax(1 - fabs(x), 0);
}

static double hamming(double x) {
    return fabs(x) < 1 ? sinc(x) * (0.54 + 0.46 * cos(M_PI * x)) : 0;
}

// Keys's, with a = -1/2.
static double cubic(double x) {
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static double lanczos(double x) {
    return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const pass filters[] = {
    [LAMNA_FILTER_TWO_TAP] = {.weigh = two_taps},
    [LAMNA_FILTER_NEAREST] = {.weigh = nearest},
    [LAMNA_FILTER_BOX] = {.weigh = along_curve, box, 0.5},
    [LAMNA_FILTER_BILINEAR] = {.weigh = along_curve, tent, 1},
    [LAMNA_FILTER_HAMMING] = {.weigh = along_curve, hamming, 1},
    [LAMNA_FILTER_BICUBIC] = {.weigh = along_curve, cubic, 2},
    [LAMNA_FILTER_LANCZOS] = {.weigh = along_curve, lanczos, 3},
};

// From a pass to a filter.

static void fill_tables(pass *p, int64_t taps, double *row, int32_t *starts, float *weights) {
    for (int64_t i = 0, first; i < p->to; i++) {
        const int count = p->weigh(p, i, &first, row);
        const int64_t at = p->offset + i, start = LAMNA_MIN(LAMNA_MAX(first, 0), p->from - taps);
        starts[at] = (int32_t)start;
        for (int t = 0; t < count; t++) {
            const int64_t tap = LAMNA_MIN(LAMNA_MAX(first + t, 0), p->from - 1) - start;
            const double weight = p->bits ? ldexp(round(ldexp(row[t], p->bits)), -p->bits) : row[t];
            weights[tap * p->length + at] += (float)weight;
        }
    }
}

// With two taps, weights of 15 bits times bytes add up exactly in f32, in any order.
static lamna_value apply(lamna_graph *g, lamna_value x, pass p) {
    lamna_pool pool = {0};
    double *row = lamna_pool_alloc(&pool, (size_t)(2 * p.reach) + 2, sizeof *row, &g->error);
    int64_t taps = 1;
    for (int64_t i = 0, first; row && i < p.to; i++) {
        const int count = p.weigh(&p, i, &first, row);
        taps = LAMNA_MAX(taps, LAMNA_MIN(count, p.from));
    }
    int32_t *starts = lamna_pool_alloc(&pool, (size_t)p.length, sizeof *starts, &g->error);
    float *weights = lamna_pool_alloc(&pool, (size_t)(taps * p.length), sizeof *weights, &g->error);

    const lamna_dtype dtype = lamna_dtype_of(g, x);
    if (row && starts && weights) {
        fill_tables(&p, taps, row, starts, weights);
        x = (dtype == LAMNA_U8 ? lamna_filter_bytes : lamna_filter_axis)(
            g, x, p.axis, lamna_constant(g, (lamna_type){LAMNA_I32, LAMNA_SHAPE(p.length)}, starts),
            lamna_constant(g, (lamna_type){LAMNA_F32, LAMNA_SHAPE(taps, p.length)}, weights));
    }
    lamna_pool_release(&pool);
    return lamna_cast(g, x, dtype);
}

// A weight of 1 does not fit 15 bits.
static int two_tap_bits(pass *p) {
    for (int64_t i = 0, first; i < p->to; i++) {
        double weights[2];
        two_taps(p, i, &first, weights);
        if (round(fmax(weights[0], weights[1]) * 0x1p15) == 0x1p15) return 14;
    }
    return 15;
}

static lamna_value resize_axis(lamna_graph *g, lamna_value x, int axis, int start, int end,
                               int length, lamna_filter filter) {
    pass p = filters[filter];
    p.axis = axis;
    p.from = lamna_dim(g, x, axis);
    p.to = end - start, p.offset = start, p.length = length;
    if (p.from == p.to && p.to == length) return x;
    p.reach *= fmax(scale_of(&p), 1);
    if (lamna_dtype_of(g, x) == LAMNA_U8 && filter != LAMNA_FILTER_NEAREST)
        p.bits = filter == LAMNA_FILTER_TWO_TAP ? two_tap_bits(&p) : PILLOW_BITS;
    return apply(g, x, p);
}

// Each pass rounds, so their order is part of the result.
lamna_value lamna_resize_onto(lamna_graph *g, lamna_value x, int width, int height,
                              lamna_rectangle inside, lamna_filter filter) {
    if (!lamna_require_picture(g, "a resize", x) || !is_a_size(g, width, height) ||
        !lies_within(g, inside, width, height) ||
        !LAMNA_DEMAND(g, (size_t)filter < LAMNA_COUNT(filters), "there is no filter number %d",
                      (int)filter))
        return 0;
    const bool down_first = filter == LAMNA_FILTER_TWO_TAP;
    if (down_first) x = resize_axis(g, x, 1, inside.top, inside.bottom, height, filter);
    x = resize_axis(g, x, 2, inside.left, inside.right, width, filter);
    return down_first ? x : resize_axis(g, x, 1, inside.top, inside.bottom, height, filter);
}

lamna_value lamna_resize(lamna_graph *g, lamna_value x, int width, int height,
                         lamna_filter filter) {
    return lamna_resize_onto(g, x, width, height, (lamna_rectangle){0, 0, width, height}, filter);
}

lamna_value lamna_letterbox(lamna_graph *g, lamna_value x, int width, int height, bool centred,
                            lamna_filter filter) {
    if (!lamna_require_picture(g, "a letterbox", x) || !is_a_size(g, width, height)) return 0;
    const int64_t from_height = lamna_dim(g, x, 1), from_width = lamna_dim(g, x, 2);
    const int across = (int)LAMNA_MIN(from_width * height / from_height, width);
    const int down = (int)LAMNA_MIN(from_height * width / from_width, height);
    if (!LAMNA_DEMAND(g, across > 0 && down > 0, "a picture of %dx%d is too thin to fit in %dx%d",
                      (int)from_width, (int)from_height, width, height))
        return 0;
    const int left = centred ? (width - across) / 2 : 0, top = centred ? (height - down) / 2 : 0;
    return lamna_resize_onto(g, x, width, height,
                             (lamna_rectangle){left, top, left + across, top + down}, filter);
}

lamna_value lamna_extend(lamna_graph *g, lamna_value x, int width, int height, int left, int top) {
    if (!lamna_require_picture(g, "extending", x) || !is_a_size(g, width, height)) return 0;
    for (int axis = 1; axis <= 2; axis++) {
        const int64_t from = lamna_dim(g, x, axis), to = axis == 1 ? height : width;
        const int shift = axis == 1 ? top : left;
        if (shift || from != to)
            x = apply(g, x, (pass){axis, from, to, 0, to, shifted, .place = shift});
    }
    return x;
}

lamna_value lamna_blur(lamna_graph *g, lamna_value x, double sigma) {
    if (!lamna_require_picture(g, "a blur", x) ||
        !LAMNA_DEMAND(g, sigma >= 0 && sigma <= MOST_SIGMA,
                      "a blur's deviation must be from 0 to %d pixels, not %g", MOST_SIGMA, sigma))
        return 0;
    for (int axis = 2; sigma > 0 && axis >= 1; axis--) {
        const int64_t size = lamna_dim(g, x, axis);
        x = apply(g, x,
                  (pass){axis, size, size, 0, size, gaussian, .reach = ceil(3 * sigma), sigma});
    }
    return x;
}
