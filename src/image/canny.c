// Canny's edges (1986), with OpenCV's choices, since ControlNets were trained on those: a 3x3
// Sobel on each channel, the L1 norm, and no blur. Every number is a whole one that f32 holds.
#include "image/arithmetic.h"

#include <math.h>

enum { MOST_NORM = 2040 };

// tan 22.5 degrees, in 15 bits.
static const double tangent = 13573 * 0x1p-15;

typedef struct {
    lamna_value across, down; // none exceeds 1020, so f16 holds them and their norm
} gradient;

// Of a picture with a border of one pixel: each inner pixel's neighbour in that direction.
static lamna_value beside(lamna_graph *g, lamna_value x, int across, int down) {
    x = lamna_slice(g, x, 1, 1 + down, lamna_dim(g, x, 1) - 2);
    return lamna_slice(g, x, 2, 1 + across, lamna_dim(g, x, 2) - 2);
}

// The slope towards (across, down), which is (1, 0) or (0, 1).
static lamna_value sobel(lamna_graph *g, lamna_value x, int across, int down) {
    lamna_value sum = lamna_scalar(g, 0);
    for (int ahead = -1; ahead <= 1; ahead += 2)
        for (int aside = -1; aside <= 1; aside++) {
            const lamna_value tap =
                beside(g, x, ahead * across + aside * down, ahead * down + aside * across);
            const lamna_fn fn = ahead < 0 ? LAMNA_FN_SUB : LAMNA_FN_ADD;
            sum = lamna_binary(g, fn, aside ? sum : lamna_binary(g, fn, sum, tap), tap);
        }
    return lamna_cast(g, sum, LAMNA_F16);
}

static lamna_value size_of(lamna_graph *g, lamna_value x) {
    return lamna_unary(g, LAMNA_FN_ABS, x);
}

static lamna_value norm(lamna_graph *g, gradient d) {
    return lamna_add(g, size_of(g, d.across), size_of(g, d.down));
}

// `choice` is 0 or 1.
static lamna_value choose(lamna_graph *g, lamna_value choice, lamna_value then,
                          lamna_value otherwise) {
    return lamna_add(g, lamna_mul(g, lamna_sub(g, then, otherwise), choice), otherwise);
}

// The first channel with the largest norm.
static gradient steepest(lamna_graph *g, gradient all) {
    gradient best = {lamna_slice(g, all.across, 3, 0, 1), lamna_slice(g, all.down, 3, 0, 1)};
    for (int64_t c = 1; c < lamna_dim(g, all.across, 3); c++) {
        const gradient next = {lamna_slice(g, all.across, 3, c, 1),
                               lamna_slice(g, all.down, 3, c, 1)};
        const lamna_value wins = is_less(g, norm(g, best), norm(g, next));
        best = (gradient){choose(g, wins, next.across, best.across),
                          choose(g, wins, next.down, best.down)};
    }
    return best;
}

// 1 where the norm peaks along that direction. Of two equal pixels in a row or a column the first
// wins, and on a diagonal neither does.
static lamna_value peaks(lamna_graph *g, lamna_value norms, int across, int down) {
    const lamna_value here = beside(g, norms, 0, 0), after = beside(g, norms, across, down);
    const lamna_value rival = lamna_add(g, after, lamna_scalar(g, across && down ? 0 : -1));
    return is_less(g, lamna_binary(g, LAMNA_FN_MAX, beside(g, norms, -across, -down), rival), here);
}

static lamna_value thinned(lamna_graph *g, gradient d, lamna_value norms) {
    const lamna_value x = size_of(g, d.across), y = size_of(g, d.down);
    const lamna_value limit = times(g, lamna_scalar(g, tangent), x);
    const lamna_value level = is_less(g, y, limit);
    const lamna_value upright = is_less(g, limit, minus(g, y, lamna_scale(g, x, 2)));
    const lamna_value rising = is_less(g, lamna_mul(g, d.across, d.down), lamna_scalar(g, 0));

    const lamna_value slanted = choose(g, rising, peaks(g, norms, -1, 1), peaks(g, norms, 1, 1));
    return choose(g, level, peaks(g, norms, 1, 0),
                  choose(g, upright, peaks(g, norms, 0, 1), slanted));
}

lamna_value lamna_canny(lamna_graph *g, lamna_value x, double low, double high) {
    if (!is_of_bytes(g, "Canny", x) ||
        !LAMNA_DEMAND(g, low >= 0 && low <= high && isfinite(high),
                      "Canny's thresholds must rise from 0, but are %g and %g", low, high))
        return 0;
    const int width = (int)lamna_dim(g, x, 2), height = (int)lamna_dim(g, x, 1);
    if (!is_a_size(g, width, height)) return 0;
    const lamna_value framed = lamna_extend(g, x, width + 2, height + 2, 1, 1);
    const gradient d = steepest(g, (gradient){sobel(g, framed, 1, 0), sobel(g, framed, 0, 1)});
    const lamna_value norms =
        lamna_resize_onto(g, norm(g, d), width + 2, height + 2,
                          (lamna_rectangle){1, 1, width + 1, height + 1}, LAMNA_FILTER_NEAREST);

    const lamna_value here = beside(g, norms, 0, 0);
    const lamna_value marks = lamna_add(g, is_less(g, lamna_scalar(g, floor(low)), here),
                                        is_less(g, lamna_scalar(g, floor(high)), here));
    lamna_value edges =
        lamna_flood(g, lamna_cast(g, lamna_mul(g, marks, thinned(g, d, norms)), LAMNA_U8));
    edges = is_less(g, lamna_scalar(g, LAMNA_FLOOD_DRY), edges);
    edges = lamna_cast(g, lamna_scale(g, edges, 255), LAMNA_U8);
    return lamna_canny_shortcut(g, x, (int)fmin(low, MOST_NORM), (int)fmin(high, MOST_NORM), edges);
}
