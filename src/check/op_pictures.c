// The graphs of the op table's rows for pictures and exact arithmetic.
#include "check/op_cases.h"
#include "graph/picture.h"
#include "image/ops.h"

#include <math.h>

enum { PERIOD = 4099 }; // a prime, so that no picture repeats along an axis

static lamna_shape shape_of(const op_case *c) {
    lamna_shape shape = {0};
    for (; c->x[shape.rank]; shape.rank++) shape.dims[shape.rank] = c->x[shape.rank];
    return shape;
}

// Multiples of `step`, from `least` on.
static lamna_value drawn(trial *t, lamna_type type, uint32_t choices, float least, float step) {
    float cycle[PERIOD];
    for (int i = 0; i < PERIOD; i++) cycle[i] = least + (float)trial_below(t, choices) * step;
    return trial_input_of(t, type, cycle, PERIOD);
}

static lamna_value picture(trial *t, const op_case *c) {
    const lamna_shape shape = shape_of(c);
    const int64_t count = lamna_shape_count(shape), shift = !!(c->with & SHIFTED);
    const lamna_shape stored = LAMNA_SHAPE(count + shift);
    const lamna_value x = c->with & EXACT ? drawn(t, (lamna_type){LAMNA_U8, stored}, 256, 0, 1)
                                          : trial_input(t, stored);
    return lamna_reshape(t->g, lamna_slice(t->g, x, 0, shift, count), shape);
}

static lamna_value finish(trial *t, const op_case *c, lamna_value y) {
    const lamna_type each = {LAMNA_F32, LAMNA_SHAPE(lamna_dim(t->g, y, -1))};
    if (c->with & BIAS) y = lamna_add(t->g, y, drawn(t, each, 9, -4, 1));
    if (c->with & RESIDUAL)
        y = lamna_add(t->g, y, drawn(t, (lamna_type){LAMNA_U8, lamna_shape_of(t->g, y)}, 9, 0, 1));
    return lamna_cast(t->g, y, c->with & EXACT ? LAMNA_U8 : t->dtype);
}

lamna_value op_steps(trial *t, const op_case *c) {
    static const float values[] = {-2.5F,    -1.5F, -1,      -0.25F, 0,          0.5F,
                                   1.5F,     2.5F,  2.75F,   254.5F, 255.5F,     300,
                                   INFINITY, NAN,   8388609, -1e20F, 0.49999997F};
    const lamna_type type = {LAMNA_F32, shape_of(c)};
    const lamna_value x = trial_input_of(t, type, values, LAMNA_COUNT(values));
    if (lamna_fn_arity(c->fn) == 1) return lamna_unary(t->g, c->fn, x);
    return lamna_binary(t->g, c->fn, x, trial_input_of(t, type, values, LAMNA_COUNT(values) - 1));
}

// x * y - z nearly cancels, so a fused multiply-add would change most of its bits.
lamna_value op_unfused(trial *t, const op_case *c) {
    const lamna_type type = {LAMNA_F32, shape_of(c)};
    const lamna_value x = drawn(t, type, 1000, 1, 1e-7F), y = drawn(t, type, 1000, 1, 1e-7F);
    const lamna_value rest = lamna_exact(t->g, LAMNA_FN_SUB, lamna_exact(t->g, LAMNA_FN_MUL, x, y),
                                         lamna_scalar(t->g, 1));
    return lamna_scale(t->g, rest, 1024);
}

// The chain fuses, and must still round and saturate in its middle.
lamna_value op_through_bytes(trial *t, const op_case *c) {
    lamna_value x = drawn(t, (lamna_type){LAMNA_F32, shape_of(c)}, 1300, -20, 0.25F);
    x = lamna_cast(t->g, lamna_cast(t->g, x, LAMNA_U8), LAMNA_F32);
    return lamna_scale(t->g, x, 0.5);
}

// Some starts lie outside, and the weights are few enough bits for every sum of bytes to be exact.
lamna_value op_filter(trial *t, const op_case *c) {
    const int64_t axis = c->sizes[0], length = c->sizes[1], taps = c->sizes[2];
    const lamna_value x = picture(t, c);
    const lamna_value starts =
        drawn(t, (lamna_type){LAMNA_I32, LAMNA_SHAPE(length)}, (uint32_t)c->x[axis] + 4, -2, 1);
    const lamna_value weights =
        drawn(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(taps, length)}, 40, -0x1p-3F, 0x1p-6F);
    return finish(t, c, lamna_filter_axis(t->g, x, (int)axis, starts, weights));
}

static lamna_value warp(trial *t, const op_case *c, lamna_value x, lamna_value records) {
    static const float maps[] = {
        0.83F, 0.21F, -2.3F, -0.19F, 0.77F, 1.6F, // turned, and partly outside
        0.5F,  0,     0,     0,      0.5F,  0,    // full of ties
        1,     0,     -1e6F, 0,      1,     3e9F, // far outside
        1e11F, 0,     0,     0,      1,     0,    // soon too far
        1,     0,     0,     0,      NAN,   0,
    };
    float grid[PERIOD];
    const int64_t height = c->sizes[0], width = c->sizes[1];
    for (int64_t i = 0; i < width + height; i++) grid[i] = (float)(i < width ? i : i - width);
    const int64_t count = records ? 10 : c->x[0] == 1 ? 5 : c->x[0];
    const lamna_warp_inputs in = {
        x,
        trial_input_of(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(count, 2, 3)}, maps,
                       records ? 12 : LAMNA_COUNT(maps)),
        lamna_constant(t->g, (lamna_type){LAMNA_F32, LAMNA_SHAPE(width + height)}, grid),
        records,
        width,
        (unsigned)c->sizes[2],
    };
    return finish(t, c, lamna_warp(t->g, &in));
}

lamna_value op_warp(trial *t, const op_case *c) {
    return warp(t, c, picture(t, c), 0);
}

// Of 1000 bytes. The last six records are bad.
lamna_value op_packed(trial *t, const op_case *c) {
    static const float records[] = {0, 17, 13,  7,     1,  1,  100, 20, 15,    1,
                                    2, 9,  101, 20,    15, -3, 1,   1,  0,     0,
                                    5, 0,  1,   32768, 0,  5,  -1,  0,  32767, 32767};
    const lamna_value x = picture(t, c);
    const lamna_type type = {LAMNA_I32, LAMNA_SHAPE(10, 3)};
    return warp(t, c, x, trial_input_of(t, type, records, LAMNA_COUNT(records)));
}

lamna_value op_planes(trial *t, const op_case *c) {
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    return lamna_normalize(t->g, op_warp(t, c), mean, deviation, true);
}

lamna_value op_resize(trial *t, const op_case *c) {
    return lamna_resize(t->g, picture(t, c), (int)c->sizes[1], (int)c->sizes[0],
                        (lamna_filter)c->sizes[2]);
}

lamna_value op_composite(trial *t, const op_case *c) {
    static const float map[] = {0.43F, 0.1F, -2.3F, -0.1F, 0.47F, 1.6F};
    const int64_t *r = c->sizes;
    lamna_composition in = {picture(t, c), .region = {(int)r[0], (int)r[1], (int)r[2], (int)r[3]},
                            LAMNA_BLENDING_QUANTIZED, 0.75F};
    in.crop = drawn(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(1, 7, 9, c->x[3])}, 1020, 0, 0.25F);
    in.mask = drawn(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(1, 7, 9, 1)}, 9, 0, 0.125F);
    in.maps = trial_input_of(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(c->x[0], 2, 3)}, map, 6);
    return lamna_composite(t->g, &in);
}

// Noise is all edges, of which these thresholds leave few strong.
lamna_value op_canny(trial *t, const op_case *c) {
    return lamna_canny(t->g, picture(t, c), (double)c->sizes[0], (double)c->sizes[1]);
}

// With two pixels in five dry, paths are long and winding, and some are cut off.
lamna_value op_flood(trial *t, const op_case *c) {
    float cycle[PERIOD];
    for (int i = 0; i < PERIOD; i++)
        cycle[i] = trial_below(t, (uint32_t)c->sizes[0]) == 0 ? LAMNA_FLOOD_WET
                   : trial_below(t, 5) < 2                    ? LAMNA_FLOOD_DRY
                                                              : LAMNA_FLOOD_WALL;
    return lamna_flood(t->g, trial_input_of(t, (lamna_type){LAMNA_U8, shape_of(c)}, cycle, PERIOD));
}

lamna_value op_views(trial *t, const op_case *c) {
    const int factor = (int)c->sizes[0];
    const lamna_value views = lamna_split_views(t->g, picture(t, c), factor, LAMNA_RANGE_SYMMETRIC);
    trial_output(t, views);
    return lamna_merge_views(t->g, views, factor, LAMNA_RANGE_UNIT);
}

lamna_value op_normalized(trial *t, const op_case *c) {
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    const lamna_value x = picture(t, c);
    trial_output(t, lamna_normalize(t->g, x, mean, deviation, true));
    const lamna_value fitted =
        lamna_letterbox(t->g, x, (int)c->sizes[1], (int)c->sizes[0], true, LAMNA_FILTER_TWO_TAP);
    return lamna_normalize(t->g, fitted, mean, deviation, false);
}
