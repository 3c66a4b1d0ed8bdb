// Multiplies in fp8 wherever the weights alone say how large the input can be, so that there is
// nothing to calibrate: after a norm, and after a gated matmul that follows a layer norm.
//
// Each channel of the input is stored as a share of its bound. The weights take the bound in its
// place, and each of their rows is stored as shares of its largest. All of that is worked out as
// weights load, and so again after a LoRA.
#include "compile/match.h"

#include <math.h>

enum {
    VECTOR = 16,       // channels that are read at once
    GROUP_REACH = 256, // deviations from its group's mean, past which a number saturates
};

static lamna_value magnitude(lamna_graph *g, lamna_value x) {
    return lamna_unary(g, LAMNA_FN_ABS, x);
}

static lamna_value at_least(lamna_graph *g, lamna_value x, double least) {
    return lamna_binary(g, LAMNA_FN_MAX, x, lamna_scalar(g, least));
}

// What takes a bound to the top of fp8.
static lamna_value stretch(lamna_graph *g, lamna_value bound) {
    return lamna_div(g, lamna_scalar(g, LAMNA_LARGEST_FP8), bound);
}

// A layer norm's row has a length of at most sqrt(C), and so has any of its numbers.
static double reach_of(const lamna_node *norm) {
    if (norm->op == LAMNA_OP_GROUP_NORM) return GROUP_REACH;
    return sqrt((double)lamna_shape_dim(norm->type.shape, -1));
}

// The bound of an old value that a norm gives, perhaps through an activation; or no value.
static lamna_value norm_bound(lamna_rewrite *r, lamna_value old) {
    lamna_graph *g = r->to;
    const lamna_node *node = lamna_node_of(r->from, old);
    if (lamna_fn_is_activation(lamna_function_of(node))) old = node->operands[0];
    const lamna_affine_norm x = lamna_match_affine_norm(r, old);
    if (!x.norm) return 0;
    const lamna_value bound = lamna_scale(g, magnitude(g, x.gain), reach_of(x.norm));
    return at_least(g, x.bias ? lamna_add(g, bound, magnitude(g, x.bias)) : bound, 0x1p-20);
}

// The same for a gated matmul that is in fp8 already. Each half is bounded by Cauchy and Schwarz,
// and no activation makes a number larger.
static lamna_value gated_bound(lamna_rewrite *r, lamna_value old) {
    lamna_graph *g = r->to;
    lamna_node matmul = *lamna_node_of(r->from, old);
    if (!matmul.attributes.gated || lamna_node_of(g, r->moved[old])->operand_count <= LAMNA_GAIN)
        return 0;
    const lamna_affine_norm x = lamna_match_affine_norm(r, matmul.operands[LAMNA_X]);
    if (!x.norm || x.norm->op != LAMNA_OP_LAYER_NORM) return 0;
    const lamna_value operands[] = {0, r->moved[matmul.operands[LAMNA_W]],
                                    r->moved[matmul.operands[LAMNA_BIAS]]};
    matmul.operands = operands;

    lamna_value w = lamna_mul(g, lamna_cast(g, operands[LAMNA_W], LAMNA_F32), x.gain);
    lamna_value halves = lamna_unary(g, LAMNA_FN_SQRT, lamna_sum(g, lamna_mul(g, w, w)));
    halves = lamna_scale(g, lamna_reshape(g, halves, LAMNA_SHAPE(-1)),
                         reach_of(x.norm) * fabsf(matmul.attributes.scale));
    halves = lamna_add(g, halves, magnitude(g, lamna_matmul_offset(g, &matmul, x)));
    halves = at_least(g, halves, 0x1p-4); // which keeps a stretched bias within f16

    const int64_t width = lamna_shape_dim(matmul.type.shape, -1);
    return lamna_mul(g, lamna_slice(g, halves, 0, 0, width),
                     lamna_slice(g, halves, 0, width, width));
}

// Has a gated matmul give fp8: its first half takes the factors.
static lamna_value narrow_gated(lamna_graph *g, lamna_value x, lamna_value factors) {
    lamna_node node = *lamna_node_of(g, x);
    lamna_value operands[LAMNA_GAIN + 1];
    memcpy(operands, node.operands, sizeof operands);
    const lamna_value ones = lamna_broadcast(g, lamna_scalar(g, 1), lamna_shape_of(g, factors));
    factors = lamna_join(g, factors, ones, 0);
    operands[LAMNA_GAIN] = lamna_mul(g, operands[LAMNA_GAIN], factors);
    if (operands[LAMNA_BIAS]) operands[LAMNA_BIAS] = lamna_mul(g, operands[LAMNA_BIAS], factors);
    node.operands = operands;
    node.type.dtype = LAMNA_F8_E4M3;
    return lamna_graph_add(g, &node);
}

// One row is bound by memory, and keeps its weights as they are. The last contraction gives the
// network's answer, in which no later sum would average the errors away.
static bool is_worth_it(const lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    if (!lamna_op_is_contraction(node->op) || old == *(const lamna_value *)r->state) return false;
    const lamna_shape x = lamna_shape_of(r->to, node->operands[LAMNA_X]);
    return node->type.dtype == LAMNA_F16 && !node->attributes.mixed &&
           lamna_is_stored(r->to, node->operands[LAMNA_W]) &&
           lamna_is_stored(r->to, node->operands[LAMNA_BIAS]) &&
           r->readers[lamna_node_of(r->from, old)->operands[LAMNA_X]] == 1 &&
           lamna_shape_dim(x, -1) % VECTOR == 0 && lamna_shape_dim(node->type.shape, -1) % 8 == 0 &&
           lamna_shape_count(x) > lamna_shape_dim(x, -1);
}

static lamna_value narrow(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    if (!is_worth_it(r, old, node)) return 0;
    lamna_graph *g = r->to;
    const lamna_value old_x = lamna_node_of(r->from, old)->operands[LAMNA_X];
    lamna_value x = node->operands[LAMNA_X], bound;
    if ((bound = norm_bound(r, old_x)))
        x = lamna_cast(g, lamna_mul(g, x, stretch(g, bound)), LAMNA_F8_E4M3);
    else if ((bound = gated_bound(r, old_x)))
        x = narrow_gated(g, x, stretch(g, bound));
    else
        return 0;

    const lamna_shape shape = lamna_shape_of(g, node->operands[LAMNA_W]);
    lamna_value w = lamna_mul(g, lamna_cast(g, node->operands[LAMNA_W], LAMNA_F32), bound);
    w = lamna_reshape(g, w, LAMNA_SHAPE(shape.dims[0], -1));
    const lamna_value top = at_least(g, lamna_maximum(g, magnitude(g, w)), 0x1p-60);
    w = lamna_cast(g, lamna_mul(g, w, stretch(g, top)), LAMNA_F8_E4M3);
    const lamna_value gain = lamna_cast(g, lamna_scale(g, top, 1.0 / LAMNA_LARGEST_FP8), LAMNA_F16);

    lamna_value operands[LAMNA_GAIN + 1];
    memcpy(operands, node->operands, LAMNA_GAIN * sizeof *operands);
    operands[LAMNA_X] = x;
    operands[LAMNA_W] = lamna_reshape(g, w, shape);
    operands[LAMNA_GAIN] = lamna_reshape(g, gain, LAMNA_SHAPE(-1));
    lamna_node narrowed = *node;
    narrowed.attributes.scale /= LAMNA_LARGEST_FP8;
    narrowed.operands = operands;
    narrowed.operand_count = LAMNA_COUNT(operands);
    return lamna_graph_add(g, &narrowed);
}

void lamna_narrow_to_fp8(lamna_rewrite *r) {
    lamna_value last = (lamna_value)r->from->nodes.count - 1;
    while (last && !(r->readers[last] && lamna_op_is_contraction(lamna_node_of(r->from, last)->op)))
        last--;
    r->state = &last;
    lamna_rewrite_run(r, r->from->fp8 ? narrow : NULL);
    r->state = NULL;
}
