// The graphs of the op cases that language models need.
#include "check/op_cases.h"
#include "graph/cache.h"

#include <math.h>

static float *room_for(trial *t, int64_t count) {
    return lamna_pool_alloc(&t->pool, (size_t)count, sizeof(float), &t->g->error);
}

// Numbers that every float type holds, with another size and centre in each group of 16.
static lamna_value mixed_weights(trial *t, lamna_dtype dtype, int64_t rows, int64_t width) {
    float *numbers = room_for(t, rows * width), unit = 0, centre = 0;
    if (!numbers) return 0;
    for (int64_t i = 0; i < rows * width; i++) {
        if (i % 16 == 0) {
            unit = ldexpf(1, -10 - (int)trial_below(t, 3));
            centre = (float)trial_below(t, 61) + 70;
        }
        numbers[i] = ((float)trial_below(t, 201) - centre) * unit;
    }
    if (!lamna_dtype_is_quantised(dtype) && t->dtype != LAMNA_F32) dtype = t->dtype;
    return trial_weight_of(t, (lamna_type){dtype, LAMNA_SHAPE(rows, width)}, numbers);
}

// Each 32 numbers are bytes times one scale, so that rounding them costs no tolerance.
static lamna_value byte_input(trial *t, const op_case *c) {
    lamna_type type = {t->dtype};
    for (; c->x[type.shape.rank]; type.shape.rank++)
        type.shape.dims[type.shape.rank] = c->x[type.shape.rank];
    const int64_t count = lamna_shape_count(type.shape);
    float *numbers = room_for(t, count), unit = 0;
    if (!numbers) return 0;
    for (int64_t i = 0; i < count; i++) {
        if (i % 32 == 0) unit = ldexpf(trial_below(t, 2) ? 1 : -1, -5 - (int)trial_below(t, 3));
        numbers[i] = (i % 32 == i / 32 % 32 ? 127 : (float)trial_below(t, 255) - 127) * unit;
    }
    return trial_input_of(t, type, numbers, (size_t)count);
}

static lamna_value product(trial *t, const op_case *c, lamna_value x, int64_t dtype) {
    lamna_value w = mixed_weights(t, (lamna_dtype)dtype, c->sizes[0], lamna_dim(t->g, x, -1));
    return op_finish(t, c, lamna_matmul(t->g, x, w, 0));
}

lamna_value op_mixed_matmul(trial *t, const op_case *c) {
    lamna_value x = byte_input(t, c);
    if (c->sizes[2]) trial_output(t, product(t, c, x, c->sizes[2]));
    return product(t, c, x, c->sizes[1]);
}

lamna_value op_mixed_gather(trial *t, const op_case *c) {
    const float rows = (float)c->x[0], indices[] = {3, 0, rows - 1, -5, rows, 17, 20};
    lamna_value table = mixed_weights(t, (lamna_dtype)c->sizes[1], c->x[0], c->x[1]);
    lamna_value picks = trial_input_of(t, (lamna_type){LAMNA_I32, LAMNA_SHAPE(2, c->sizes[0])},
                                       indices, LAMNA_COUNT(indices));
    return lamna_gather_as(t->g, table, picks, t->dtype);
}

// Where the cache is narrower than the trial, quarter turns keep its keys exact.
static lamna_cache_step step_of(trial *t, const op_case *c, int64_t position, int64_t count) {
    const int64_t tokens = c->x[0], depth = c->x[2], half = depth / 2;
    const lamna_type type = {LAMNA_F32, LAMNA_SHAPE(tokens, 2, depth)};
    float *turns = room_for(t, 2 * tokens * depth);
    if (!turns) return (lamna_cache_step){0};
    for (int64_t i = 0; i < 2 * tokens * half; i++) {
        const int64_t own = position + i / depth, furthest = c->sizes[1] + c->sizes[2] - 1;
        const double place = (double)(i / half % 2 ? LAMNA_MIN(own, furthest) : own);
        double angle = place * pow(100, (double)(i % half) / (double)-half);
        if (c->with & NARROW) angle = M_PI_2 * floor(angle);
        turns[i / half * depth + i % half] = (float)cos(angle);
        turns[i / half * depth + i % half + half] = (float)sin(angle);
    }
    const float span[] = {(float)position, (float)count};
    return (lamna_cache_step){trial_input_of(t, (lamna_type){LAMNA_I32, LAMNA_SHAPE(2)}, span, 2),
                              trial_input_of(t, type, turns, (size_t)(2 * tokens * depth)),
                              (int)c->sizes[1], (int)c->sizes[2], c->with & INTERLEAVED};
}

// Writes a step's keys and values, and returns its queries. The three are slices of one tensor.
static lamna_value write_step(trial *t, const op_case *c, lamna_value *cache,
                              const lamna_cache_step *step) {
    const int64_t heads = c->x[1], key_heads = c->sizes[0];
    const lamna_dtype rounding = t->rounding;
    if (c->with & NARROW) t->rounding = LAMNA_BF16; // which f16 holds too
    lamna_value all = trial_input(t, LAMNA_SHAPE(c->x[0], heads + 2 * key_heads, c->x[2]));
    t->rounding = rounding;
    *cache = lamna_cache_write(t->g, *cache, lamna_slice(t->g, all, 1, heads, key_heads),
                               lamna_slice(t->g, all, 1, heads + key_heads, key_heads), step);
    return lamna_slice(t->g, all, 1, 0, heads);
}

// The cache starts as NaNs, so a slot that was never written must never count.
lamna_value op_cache(trial *t, const op_case *c) {
    const int64_t before = c->sizes[3], stride = LAMNA_MIN(c->sizes[2], 128);
    const int64_t slots = lamna_cache_slots(c->sizes[1], c->sizes[2], LAMNA_MAX(stride, c->x[0]));
    const lamna_dtype dtype = c->with & NARROW && t->dtype == LAMNA_F32 ? LAMNA_F16 : t->dtype;
    const lamna_type type = {dtype, LAMNA_SHAPE(2, c->sizes[0], slots, c->x[2])};
    lamna_value cache = trial_input_of(t, type, &(float){NAN}, 1);

    op_case earlier = *c;
    earlier.x[0] = stride;
    for (int64_t position = 0; position < before; position += stride) {
        const lamna_cache_step step =
            step_of(t, &earlier, position, LAMNA_MIN(stride, before - position));
        write_step(t, &earlier, &cache, &step);
    }
    const lamna_cache_step step = step_of(t, c, before, c->sizes[4]);
    lamna_value q = write_step(t, c, &cache, &step);
    return lamna_cache_attention(t->g, cache, q, &step);
}
