#include "check/op_cases.h"

#include <math.h>

void op_case_build(trial *t) {
    const op_case *c = t->context;
    trial_output(t, c->graph(t, c));
}

static lamna_shape shape_from(const int64_t *dims) {
    lamna_shape shape = {0};
    for (; dims[shape.rank]; shape.rank++) shape.dims[shape.rank] = dims[shape.rank];
    return shape;
}

static lamna_shape with_dim(lamna_shape shape, int axis, int64_t size) {
    shape.dims[axis < 0 ? axis + shape.rank : axis] = size;
    return shape;
}

// A step input, placed in memory as the case asks.
static lamna_value input(trial *t, const op_case *c, lamna_shape shape, float mean, float spread) {
    int64_t count = lamna_shape_count(shape), width = shape.rank ? lamna_shape_dim(shape, -1) : 1;
    lamna_shape stored = shape;
    if (c->with & SHIFTED) stored = LAMNA_SHAPE(count + 1);
    if (c->with & PITCHED) stored = with_dim(shape, -1, width + (c->with & SHIFTED ? 3 : 16));
    lamna_value x = trial_input_around(t, stored, LAMNA_STAGE_STEP, mean, spread);
    if (c->with & PITCHED) return lamna_slice(t->g, x, -1, c->with & SHIFTED ? 1 : 8, width);
    if (c->with & SHIFTED) return lamna_reshape(t->g, lamna_slice(t->g, x, 0, 1, count), shape);
    return x;
}

static lamna_value source(trial *t, const op_case *c, lamna_shape shape) {
    return input(t, c, shape, c->mean, c->with & CONSTANT ? 0 : c->spread != 0 ? c->spread : 1);
}

static lamna_value main_input(trial *t, const op_case *c) {
    return source(t, c, shape_from(c->x));
}

static lamna_value per_channel(trial *t, lamna_value x) {
    return trial_weight(t, LAMNA_SHAPE(lamna_dim(t->g, x, -1)), 1);
}

// Applies, in a network's order, all that the case adds to its op.
static lamna_value finish(trial *t, const op_case *c, lamna_value y) {
    lamna_graph *g = t->g;
    lamna_shape shape = lamna_shape_of(g, y);
    int64_t channels = lamna_dim(g, y, -1);
    if (c->with & SCALE) y = lamna_scale(g, y, 0.375);
    if (c->with & GAIN) y = lamna_mul(g, y, per_channel(t, y));
    if (c->with & BIAS) y = lamna_add(g, y, per_channel(t, y));
    if (c->with & IMAGE_BIAS) {
        lamna_shape each = shape;
        for (int axis = 1; axis < shape.rank - 1; axis++) each.dims[axis] = 1;
        lamna_value bias = input(t, c, LAMNA_SHAPE(shape.dims[0], channels), 0, 1);
        y = lamna_add(g, y, lamna_reshape(g, bias, each));
    }
    if (c->with & GATE) {
        lamna_value gate = lamna_unary(g, c->fn, lamna_slice(g, y, -1, channels / 2, channels / 2));
        return lamna_mul(g, lamna_slice(g, y, -1, 0, channels / 2), gate);
    }
    if (c->fn) y = lamna_unary(g, c->fn, y);
    return c->with & RESIDUAL ? lamna_add(g, input(t, c, shape, 0, 1), y) : y;
}

lamna_value op_finish(trial *t, const op_case *c, lamna_value y) {
    return finish(t, c, y);
}

lamna_value op_function(trial *t, const op_case *c) {
    lamna_value x = main_input(t, c);
    if (lamna_fn_arity(c->fn) == 1) return lamna_unary(t->g, c->fn, x);
    return lamna_binary(t->g, c->fn, x, source(t, c, shape_from(c->sizes)));
}

// The two operands have other periods, so that every pair of values meets.
lamna_value op_keeps_nan(trial *t, const op_case *c) {
    static const float values[] = {1.5F, NAN, -2, 0, 0.25F, 3};
    lamna_type type = {t->dtype, shape_from(c->x)};
    lamna_value x = trial_input_of(t, type, values, 5);
    if (lamna_fn_arity(c->fn) == 1) return lamna_unary(t->g, c->fn, x);
    return lamna_binary(t->g, c->fn, x, trial_input_of(t, type, values, 6));
}

// More terms and operands than one formula holds.
lamna_value op_long_chain(trial *t, const op_case *c) {
    lamna_value x = main_input(t, c);
    for (int i = 0; i < LAMNA_MAX_FORMULA_OPERANDS + 4; i++) {
        lamna_value other = i % 2 ? per_channel(t, x) : main_input(t, c);
        x = lamna_add(t->g, lamna_scale(t->g, lamna_unary(t->g, LAMNA_FN_TANH, x), 0.5), other);
    }
    return x;
}

// Guidance over the halves of a batch, with coefficients picked from an f32 vector.
lamna_value op_sampler(trial *t, const op_case *c) {
    lamna_graph *g = t->g;
    lamna_value pair = lamna_cast(g, main_input(t, c), LAMNA_F32);
    lamna_value k = trial_input_of(t, (lamna_type){LAMNA_F32, LAMNA_SHAPE(3)},
                                   (const float[]){0, 7.5F, -0.3F}, 3);
    lamna_value free = lamna_slice(g, pair, 0, 0, 1), led = lamna_slice(g, pair, 0, 1, 1);
    lamna_value push = lamna_mul(g, lamna_sub(g, led, free), lamna_slice(g, k, 0, 1, 1));
    lamna_value next = lamna_mul(g, lamna_add(g, free, push), lamna_slice(g, k, 0, 2, 1));
    trial_output(t, next);
    return lamna_cast(g, lamna_join(g, next, next, 0), t->dtype);
}

lamna_value op_pixels(trial *t, const op_case *c) {
    lamna_graph *g = t->g;
    lamna_value x = lamna_cast(g, main_input(t, c), LAMNA_F32);
    // Powers of two keep the arithmetic exact, so that ties fall alike everywhere.
    x = lamna_binary(g, LAMNA_FN_MIN, lamna_scale(g, x, 128), lamna_scalar(g, 300));
    return lamna_cast(g, x, LAMNA_U8);
}

lamna_value op_cast(trial *t, const op_case *c) {
    static const float values[] = {
        0,          0.5F,       1.5F,      2.5F,      -0.5F,    -1.5F,    0.49F,
        127.5F,     254.5F,     255.5F,    300,       -7,       1e-7F,    3e-5F,
        65504,      65519,      65520,     -1e6F,     NAN,      INFINITY, -INFINITY,
        0x1.002p0F, 0x1.006p0F, 0x1.01p0F, 0x1.03p0F, 3.14159F, 16777216,
    };
    lamna_type type = {(lamna_dtype)c->sizes[0], shape_from(c->x)};
    // An f32 holds neither of the limits that an i32 saturates to, so stop short of the infinities.
    size_t count = type.dtype == LAMNA_I32 ? 18 : LAMNA_COUNT(values);
    return lamna_cast(t->g, trial_input_of(t, type, values, count), (lamna_dtype)c->sizes[1]);
}

lamna_value op_permute(trial *t, const op_case *c) {
    int axes[LAMNA_MAX_RANK];
    for (int i = 0; i < LAMNA_MAX_RANK; i++) axes[i] = (int)c->sizes[i];
    return finish(t, c, lamna_permute(t->g, main_input(t, c), axes));
}

lamna_value op_slice(trial *t, const op_case *c) {
    lamna_value x = main_input(t, c);
    return finish(t, c, lamna_slice(t->g, x, (int)c->sizes[0], c->sizes[1], c->sizes[2]));
}

lamna_value op_broadcast(trial *t, const op_case *c) {
    return finish(t, c, lamna_broadcast(t->g, main_input(t, c), shape_from(c->sizes)));
}

lamna_value op_concat(trial *t, const op_case *c) {
    int axis = (int)c->sizes[0];
    lamna_value parts[LAMNA_MAX_RANK] = {main_input(t, c)};
    size_t count = 1;
    for (; c->sizes[count]; count++)
        parts[count] = source(t, c, with_dim(shape_from(c->x), axis, c->sizes[count]));
    return finish(t, c, lamna_concat(t->g, parts, count, axis));
}

lamna_value op_gather(trial *t, const op_case *c) {
    float rows = (float)c->x[0], indices[] = {3, 0, rows - 1, -5, 3, rows, 1, 1e9F, 2};
    lamna_value table = c->with & LIVE ? main_input(t, c) : trial_weight(t, shape_from(c->x), 1);
    lamna_type type = {LAMNA_I32, LAMNA_SHAPE(2, c->sizes[0])};
    lamna_value picks = trial_input_of(t, type, indices, LAMNA_COUNT(indices));
    return finish(t, c, lamna_gather(t->g, table, picks));
}

lamna_value op_upsample(trial *t, const op_case *c) {
    return finish(t, c, lamna_upsample(t->g, main_input(t, c), c->sizes[0], c->sizes[1]));
}

lamna_value op_sum(trial *t, const op_case *c) {
    return finish(t, c, lamna_sum(t->g, main_input(t, c)));
}

lamna_value op_maximum(trial *t, const op_case *c) {
    return finish(t, c, lamna_maximum(t->g, main_input(t, c)));
}

lamna_value op_softmax(trial *t, const op_case *c) {
    lamna_graph *g = t->g;
    lamna_value x = lamna_cast(g, main_input(t, c), LAMNA_F32);
    lamna_value powers = lamna_unary(g, LAMNA_FN_EXP, lamna_sub(g, x, lamna_maximum(g, x)));
    return lamna_cast(g, lamna_div(g, powers, lamna_sum(g, powers)), t->dtype);
}

lamna_value op_layer_norm(trial *t, const op_case *c) {
    if (c->with & UNCENTRED) return finish(t, c, lamna_rms_norm(t->g, main_input(t, c), 1e-5));
    return finish(t, c, lamna_layer_norm(t->g, main_input(t, c), 1e-5));
}

lamna_value op_group_norm(trial *t, const op_case *c) {
    lamna_value x = main_input(t, c);
    if (c->sizes[1]) {
        lamna_shape shape = with_dim(shape_from(c->x), -1, c->sizes[1]);
        x = lamna_join(t->g, x, input(t, c, shape, c->mean + 2, 3), -1);
    }
    return finish(t, c, lamna_group_norm(t->g, x, (int)c->sizes[0], 1e-5));
}

// A bias is the op's own operand, unless a scale must come before it.
static lamna_value own_bias(trial *t, op_case *c, int64_t outputs) {
    if ((c->with & (BIAS | SCALE)) != BIAS) return 0;
    c->with &= ~(unsigned)BIAS;
    return trial_weight(t, LAMNA_SHAPE(outputs), 1);
}

// Scaled so that a contraction keeps its input's spread.
static lamna_value weights(trial *t, const op_case *c, lamna_shape shape) {
    float spread = sqrtf((float)shape.dims[0] / (float)lamna_shape_count(shape));
    return c->with & LIVE ? input(t, c, shape, 0, spread) : trial_weight(t, shape, spread);
}

static lamna_value linear(trial *t, op_case c, lamna_value x, int64_t outputs) {
    lamna_value w = weights(t, &c, LAMNA_SHAPE(outputs, lamna_dim(t->g, x, -1)));
    lamna_value y = lamna_matmul(t->g, x, w, own_bias(t, &c, outputs));
    return finish(t, &c, y);
}

static lamna_value conv(trial *t, op_case c, lamna_value x, int64_t outputs, int64_t size,
                        int64_t stride) {
    lamna_value w = weights(t, &c, LAMNA_SHAPE(outputs, lamna_dim(t->g, x, -1), size, size));
    w = lamna_permute(t->g, w, (const int[]){0, 2, 3, 1});
    int pad = c.with & UNPADDED ? 0 : (int)size / 2;
    lamna_value y = lamna_conv(t->g, x, w, own_bias(t, &c, outputs), (int)stride, pad);
    return finish(t, &c, y);
}

lamna_value op_matmul(trial *t, const op_case *c) {
    return linear(t, *c, main_input(t, c), c->sizes[0]);
}

lamna_value op_siblings(trial *t, const op_case *c) {
    lamna_value x = main_input(t, c);
    for (int i = 1; c->sizes[i]; i++) trial_output(t, linear(t, *c, x, c->sizes[i]));
    return linear(t, *c, x, c->sizes[0]);
}

lamna_value op_conv(trial *t, const op_case *c) {
    return conv(t, *c, main_input(t, c), c->sizes[0], c->sizes[1], c->sizes[2]);
}

lamna_value op_upsample_conv(trial *t, const op_case *c) {
    lamna_value x = lamna_upsample(t->g, main_input(t, c), c->sizes[1], c->sizes[2]);
    return conv(t, *c, x, c->sizes[0], 3, 1);
}

lamna_value op_double_conv(trial *t, const op_case *c) {
    op_case rest = *c;
    lamna_value w = weights(t, c, LAMNA_SHAPE(4 * c->sizes[0], 2, 2, c->x[3]));
    lamna_value x = main_input(t, c),
                y = lamna_double_conv(t->g, x, w, own_bias(t, &rest, c->sizes[0]));
    return finish(t, &rest, y);
}

// [B, T, heads, D]
static lamna_value heads_input(trial *t, const op_case *c, int64_t tokens) {
    if (!(c->with & BY_HEAD)) return source(t, c, with_dim(shape_from(c->x), 1, tokens));
    lamna_value stored = source(t, c, LAMNA_SHAPE(c->x[0], c->x[2], tokens, c->x[3]));
    return lamna_permute(t->g, stored, (const int[]){0, 2, 1, 3});
}

lamna_value op_attention(trial *t, const op_case *c) {
    lamna_value qkv[3];
    lamna_shape shape = shape_from(c->x);
    int64_t width = c->x[2] * c->x[3];
    lamna_value fused =
        c->with & FUSED ? source(t, c, LAMNA_SHAPE(c->x[0], c->x[1], 3 * width)) : 0;
    for (int i = 0; i < 3; i++)
        qkv[i] = fused ? lamna_reshape(t->g, lamna_slice(t->g, fused, -1, i * width, width), shape)
                       : heads_input(t, c, i ? c->sizes[0] : c->x[1]);
    return lamna_attention(t->g, qkv[0], qkv[1], qkv[2], c->with & CAUSAL);
}

lamna_value op_resnet(trial *t, const op_case *c) {
    const op_case norm = {.with = GAIN | BIAS, .fn = LAMNA_FN_SILU}, plain = {.with = BIAS};
    lamna_graph *g = t->g;
    int64_t outputs = c->sizes[0];
    lamna_value x = main_input(t, c);
    x = lamna_join(g, x, trial_input(t, with_dim(shape_from(c->x), -1, c->sizes[1])), -1);

    lamna_value h = finish(t, &norm, lamna_group_norm(g, x, 8, 1e-5));
    h = conv(t, (op_case){.with = BIAS | IMAGE_BIAS}, h, outputs, 3, 1);
    h = finish(t, &norm, lamna_group_norm(g, h, 8, 1e-5));
    h = conv(t, plain, h, outputs, 3, 1);
    return lamna_add(g, conv(t, plain, x, outputs, 1, 1), h);
}

static lamna_value attend(trial *t, lamna_value x, lamna_value context, int64_t heads) {
    lamna_graph *g = t->g;
    int64_t batch = lamna_dim(g, x, 0), channels = lamna_dim(g, x, -1);
    lamna_value qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = lamna_reshape(g, linear(t, (op_case){0}, i ? context : x, channels),
                               LAMNA_SHAPE(batch, -1, heads, channels / heads));
    lamna_value y = lamna_attention(g, qkv[0], qkv[1], qkv[2], false);
    return linear(t, (op_case){.with = BIAS}, lamna_reshape(g, y, lamna_shape_of(g, x)), channels);
}

static lamna_value normalised(trial *t, lamna_value x) {
    lamna_value y = lamna_layer_norm(t->g, x, 1e-5);
    lamna_value gain = trial_weight(t, LAMNA_SHAPE(lamna_dim(t->g, x, -1)), 0.5F);
    return lamna_add(t->g, lamna_mul(t->g, y, gain), gain);
}

lamna_value op_transformer(trial *t, const op_case *c) {
    lamna_graph *g = t->g;
    lamna_value x = main_input(t, c);
    lamna_shape prompt = LAMNA_SHAPE(c->x[0], c->sizes[1], c->sizes[2]);
    lamna_value context = trial_input_around(t, prompt, LAMNA_STAGE_REQUEST, 0, 1);

    lamna_value h = normalised(t, x);
    x = lamna_add(g, x, attend(t, h, h, c->sizes[0]));
    x = lamna_add(g, x, attend(t, normalised(t, x), context, c->sizes[0]));
    h = linear(t, (op_case){.with = BIAS | GATE, .fn = LAMNA_FN_GELU}, normalised(t, x),
               8 * c->x[2]);
    return lamna_add(g, x, linear(t, (op_case){.with = BIAS}, h, c->x[2]));
}
