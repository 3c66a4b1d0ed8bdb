#include "models/layers.h"

lamna_value lamna_parameter(lamna_graph *g, const char *name, lamna_dtype dtype,
                            lamna_shape shape) {
    return lamna_weight(g, lamna_scoped(g, name), (lamna_type){dtype, shape});
}

static lamna_value scaled(lamna_graph *g, lamna_value x, double factor) {
    return factor == 0 || factor == 1 ? x : lamna_scale(g, x, factor);
}

static lamna_value bias_of(lamna_graph *g, lamna_value x, lamna_layer layer) {
    if (layer.no_bias) return 0;
    lamna_value bias = lamna_parameter(g, "bias", lamna_dtype_of(g, x), LAMNA_SHAPE(layer.outputs));
    return scaled(g, bias, layer.bias_scale);
}

// [O, kernel, kernel, C], from PyTorch's [O, C, kernel, kernel].
static lamna_value filters_of(lamna_graph *g, lamna_value x, int64_t outputs, int kernel) {
    lamna_shape stored = LAMNA_SHAPE(outputs, lamna_dim(g, x, -1), kernel, kernel);
    lamna_value w = lamna_parameter(g, "weight", lamna_dtype_of(g, x), stored);
    return lamna_permute(g, w, (const int[]){0, 2, 3, 1});
}

static lamna_value pad_after(lamna_graph *g, lamna_value x, int axis, int count) {
    lamna_shape strip = lamna_shape_of(g, x);
    strip.dims[axis] = count;
    lamna_value zero = lamna_cast(g, lamna_scalar(g, 0), lamna_dtype_of(g, x));
    return lamna_join(g, x, lamna_broadcast(g, zero, strip), axis);
}

static lamna_value product(lamna_graph *g, lamna_value x, lamna_value bias, lamna_layer layer) {
    int pad = layer.kernel / 2;
    if (layer.pads_after) x = pad_after(g, pad_after(g, x, 2, pad), 1, pad);
    if (layer.kernel > 1)
        return lamna_conv(g, x, filters_of(g, x, layer.outputs, layer.kernel), bias,
                          LAMNA_MAX(layer.stride, 1), layer.pads_after ? 0 : pad);
    lamna_shape stored = LAMNA_SHAPE(layer.outputs, lamna_dim(g, x, -1));
    return lamna_matmul(g, x, lamna_parameter(g, "weight", lamna_dtype_of(g, x), stored), bias);
}

lamna_value lamna_apply(lamna_graph *g, const char *name, lamna_value x, lamna_layer layer) {
    lamna_scope_push(g, "%s", name);
    lamna_value y = scaled(g, product(g, x, bias_of(g, x, layer), layer), layer.scale);
    lamna_scope_pop(g);
    return y;
}

lamna_value lamna_linear(lamna_graph *g, const char *name, lamna_value x, int64_t outputs) {
    return lamna_apply(g, name, x, (lamna_layer){.outputs = outputs});
}

lamna_value lamna_conv3x3(lamna_graph *g, const char *name, lamna_value x, int64_t outputs) {
    return lamna_apply(g, name, x, (lamna_layer){.outputs = outputs, .kernel = 3});
}

// Three taps over doubled pixels meet only two of the originals: an even output sees (a, b, b) and
// an odd one (a, a, b). Returns those two taps along `axis`, for the even outputs and then the odd.
static lamna_value fold_taps(lamna_graph *g, lamna_value w, int axis) {
    lamna_value first = lamna_slice(g, w, axis, 0, 1), middle = lamna_slice(g, w, axis, 1, 1),
                last = lamna_slice(g, w, axis, 2, 1);
    lamna_value even = lamna_join(g, first, lamna_add(g, middle, last), axis);
    lamna_value odd = lamna_join(g, lamna_add(g, first, middle), last, axis);
    return lamna_join(g, even, odd, 0);
}

// One 2x2 convolution of the small image gives all four phases, in 4/9 of the arithmetic.
lamna_value lamna_double_conv3x3(lamna_graph *g, const char *name, lamna_value x,
                                 lamna_layer layer) {
    lamna_scope_push(g, "%s", name);
    lamna_value filters = lamna_cast(g, filters_of(g, x, layer.outputs, 3), LAMNA_F32);
    filters = lamna_cast(g, fold_taps(g, fold_taps(g, filters, 2), 1), lamna_dtype_of(g, x));
    x = scaled(g, lamna_double_conv(g, x, filters, bias_of(g, x, layer)), layer.scale);
    lamna_scope_pop(g);
    return x;
}

lamna_value lamna_affine(lamna_graph *g, const char *name, lamna_value x) {
    lamna_dtype dtype = lamna_dtype_of(g, x);
    lamna_shape channels = LAMNA_SHAPE(lamna_dim(g, x, -1));
    lamna_scope_push(g, "%s", name);
    x = lamna_mul(g, x, lamna_parameter(g, "weight", dtype, channels));
    x = lamna_add(g, x, lamna_parameter(g, "bias", dtype, channels));
    lamna_scope_pop(g);
    return x;
}

lamna_value lamna_attend(lamna_graph *g, lamna_value q, lamna_value k, lamna_value v, int heads,
                         bool causal) {
    lamna_shape shape = lamna_shape_of(g, q);
    lamna_shape split = LAMNA_SHAPE(lamna_dim(g, k, 0), -1, heads, lamna_dim(g, q, -1) / heads);
    q = lamna_reshape(g, q, split);
    k = lamna_reshape(g, k, split);
    v = lamna_reshape(g, v, split);
    return lamna_reshape(g, lamna_attention(g, q, k, v, causal), shape);
}

lamna_value lamna_repeat_rows(lamna_graph *g, lamna_value x, int64_t outer, int64_t inner) {
    if (outer * inner == 1 || !lamna_graph_ok(g)) return x;
    lamna_shape shape = lamna_shape_of(g, x);
    int64_t rows = shape.dims[0], rest = lamna_shape_count(shape) / rows;
    shape.dims[0] *= outer * inner;
    x = lamna_reshape(g, x, LAMNA_SHAPE(1, rows, 1, rest));
    x = lamna_broadcast(g, x, LAMNA_SHAPE(outer, rows, inner, rest));
    return lamna_reshape(g, lamna_copy(g, x), shape);
}
