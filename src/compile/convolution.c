// Convolutions that are better, or only possible, in another form.
#include "compile/rewrite.h"

enum { FEW_PRODUCTS = 40, MANY_CHANNELS = 64 };

// A convolution down to RGB or to latents would read its input once for each tap, and leave most of
// a matrix unit idle. One pass gives every tap's products, and a map adds them up, each shifted.
static lamna_value thin(lamna_graph *g, const lamna_node *node) {
    const lamna_value bias = node->operands[LAMNA_BIAS];
    const int64_t *out = node->type.shape.dims;
    lamna_value w = node->operands[LAMNA_W];
    const lamna_shape filters = lamna_shape_of(g, w);
    const int64_t across = filters.dims[2], taps = filters.dims[1] * across;
    if (node->attributes.stride != 1 || taps == 1 || taps * out[3] > FEW_PRODUCTS ||
        filters.dims[3] < MANY_CHANNELS)
        return 0;

    w = lamna_permute(g, w, (const int[]){1, 2, 0, 3});
    w = lamna_reshape(g, w, LAMNA_SHAPE(-1, 1, 1, filters.dims[3]));
    const lamna_value all = lamna_conv(g, node->operands[LAMNA_X], w, 0, 1, node->attributes.pad);
    lamna_value sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        lamna_value part = lamna_slice(g, all, 3, tap * out[3], out[3]);
        part = lamna_slice(g, part, 1, tap / across, out[1]);
        part = lamna_slice(g, part, 2, tap % across, out[2]);
        sum = sum ? lamna_add(g, sum, part) : part;
    }
    return bias ? lamna_add(g, sum, bias) : sum;
}

// One plain convolution gives all four phases, and a map weaves them together.
static lamna_value woven(lamna_graph *g, const lamna_node *node) {
    const lamna_value x = node->operands[LAMNA_X], bias = node->operands[LAMNA_BIAS];
    const int64_t n = lamna_dim(g, x, 0), h = lamna_dim(g, x, 1), w = lamna_dim(g, x, 2);
    const int64_t o = node->type.shape.dims[3], pixel = 4 * o, row = (w + 1) * pixel;
    const lamna_layout layout = {LAMNA_SHAPE(n, h, 2, w, 2, o),
                                 {(h + 1) * row, row, row + 2 * o, pixel, pixel + o, 1}};
    lamna_value y = lamna_view(g, lamna_conv(g, x, node->operands[LAMNA_W], 0, 1, 1), &layout);
    return lamna_reshape(g, bias ? lamna_add(g, y, bias) : lamna_copy(g, y), node->type.shape);
}

// Hopper's kernel stores boxes of 16 pixels by 32 channels, none of which may straddle two lines or
// two phases.
static bool can_double(const lamna_rewrite *r, const lamna_node *node) {
    return lamna_target_has_wgmma(r->target, lamna_node_of(r->to, node->operands[LAMNA_W])->type) &&
           lamna_dim(r->to, node->operands[LAMNA_X], 2) % 16 == 0 &&
           node->type.shape.dims[3] % 32 == 0;
}

static lamna_value reform(lamna_rewrite *r, __attribute__((unused)) lamna_value old,
                          const lamna_node *node) {
    if (node->op != LAMNA_OP_CONV) return 0;
    if (node->attributes.doubles) return can_double(r, node) ? 0 : woven(r->to, node);
    return thin(r->to, node);
}

void lamna_reform_convolutions(lamna_rewrite *r) {
    lamna_rewrite_run(r, reform);
}
