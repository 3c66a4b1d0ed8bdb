// Affine warps, and pasting a crop back through one.
#include "image/arithmetic.h"

#include <math.h>

// Pixels. Rows that start at such a column are read and written in whole words.
enum { COLUMN_UNIT = 4 };

static lamna_value rounded_half_up(lamna_graph *g, lamna_value x) {
    return lamna_unary(g, LAMNA_FN_FLOOR, lamna_add(g, x, lamna_scalar(g, 0.5)));
}

// The coordinates of `area`'s pixels. Columns outside `wanted` are NaN, for which a warp gives 0.
static lamna_value grid_of(lamna_graph *g, lamna_rectangle area, lamna_rectangle wanted) {
    const int count = area.right - area.left + area.bottom - area.top;
    float *lines = lamna_alloc((size_t)count, sizeof *lines, &g->error), *next = lines;
    if (!lines) return 0;
    for (int x = area.left; x < area.right; x++)
        *next++ = x >= wanted.left && x < wanted.right ? (float)x : NAN;
    for (int y = area.top; y < area.bottom; y++) *next++ = (float)y;
    const lamna_value grid = lamna_constant(g, (lamna_type){LAMNA_F32, LAMNA_SHAPE(count)}, lines);
    lamna_free(lines);
    return grid;
}

lamna_value lamna_warp_affine(lamna_graph *g, lamna_value x, lamna_value maps, lamna_value records,
                              int width, int height, lamna_sampling sampling) {
    const bool black = sampling == LAMNA_SAMPLING_BLACK_TIES_EVEN;
    if (!(records || is_of_bytes(g, "an affine warp", x)) || !is_a_size(g, width, height) ||
        !LAMNA_DEMAND(g, black || sampling == LAMNA_SAMPLING_REPLICATE_HALF_UP,
                      "there is no sampling number %d", (int)sampling))
        return 0;
    const lamna_rectangle all = {0, 0, width, height};
    x = lamna_warp(g, &(lamna_warp_inputs){x, maps, grid_of(g, all, all), records, width,
                                           black ? LAMNA_WARP_IN_TURN : LAMNA_WARP_CLAMPS});
    return lamna_cast(g, black ? x : rounded_half_up(g, x), LAMNA_U8);
}

static bool check_composition(lamna_graph *g, const lamna_composition *c) {
    if (!is_of_bytes(g, "a composite", c->frame) ||
        !lamna_require_picture(g, "a composite's crop", c->crop) ||
        !lamna_require_picture(g, "a composite's mask", c->mask))
        return false;
    const lamna_shape frame = lamna_shape_of(g, c->frame), crop = lamna_shape_of(g, c->crop);
    const lamna_shape mask = lamna_shape_of(g, c->mask);
    const bool fits =
        crop.dims[3] == frame.dims[3] &&
        lamna_shape_equal(mask, LAMNA_SHAPE(crop.dims[0], crop.dims[1], crop.dims[2], 1));
    return LAMNA_DEMAND(g, fits,
                        "a composite needs a crop with the frame's channels, and a mask of the "
                        "crop's size with one, but got %s, %s and %s",
                        lamna_shape_text(frame).text, lamna_shape_text(crop).text,
                        lamna_shape_text(mask).text) &&
           LAMNA_DEMAND(g, lamna_dim(g, c->maps, 0) == frame.dims[0],
                        "a composite needs one map for each frame") &&
           LAMNA_DEMAND(g, (unsigned)c->blending <= LAMNA_BLENDING_QUANTIZED,
                        "there is no blending number %d", (int)c->blending) &&
           LAMNA_DEMAND(g, c->blend >= 0 && c->blend <= 1, "the blend must be from 0 to 1, not %g",
                        c->blend) &&
           is_a_size(g, (int)frame.dims[2], (int)frame.dims[1]) &&
           lies_within(g, c->region, frame.dims[2], frame.dims[1]);
}

// `old` is the frame's pixels in `area`. Where both warps give 0, they come back as they were.
static lamna_value mix(lamna_graph *g, const lamna_composition *c, lamna_rectangle area,
                       lamna_value old) {
    const bool quantized = c->blending == LAMNA_BLENDING_QUANTIZED;
    lamna_warp_inputs in = {c->mask, c->maps, grid_of(g, area, c->region),
                            .width = area.right - area.left};
    const lamna_value alpha =
        lamna_broadcast(g, clamped(g, lamna_warp(g, &in), 0, 1), lamna_shape_of(g, old));
    in.source = c->crop;
    in.rules = LAMNA_WARP_CLAMPS;
    lamna_value crop = lamna_warp(g, &in);
    if (quantized) crop = rounded_half_up(g, crop);

    const lamna_value kept = times(g, minus(g, lamna_scalar(g, 1), alpha), old);
    lamna_value mixed = clamped(g, plus(g, kept, times(g, crop, alpha)), 0, 255);
    mixed = lamna_unary(g, LAMNA_FN_FLOOR, mixed);
    if (quantized)
        mixed = plus(g, times(g, lamna_scalar(g, 1 - c->blend), old),
                     times(g, mixed, lamna_scalar(g, c->blend)));
    return lamna_cast(g, mixed, LAMNA_U8);
}

lamna_value lamna_composite(lamna_graph *g, const lamna_composition *c) {
    if (!check_composition(g, c)) return 0;
    lamna_rectangle area = c->region;
    area.left -= area.left % COLUMN_UNIT;
    area.right = (int)LAMNA_MIN((int64_t)lamna_round_up((size_t)area.right, COLUMN_UNIT),
                                lamna_dim(g, c->frame, 2));
    const lamna_value band = lamna_slice(g, c->frame, 1, area.top, area.bottom - area.top);
    const lamna_value old = lamna_slice(g, band, 2, area.left, area.right - area.left);
    // With the copy first, both it and the new pixels are written straight to the result.
    const lamna_value copy = lamna_copy(g, c->frame);
    return lamna_paste(g, copy, mix(g, c, area, old), area.top, area.left);
}
