#include "compile/match.h"

lamna_fn lamna_function_of(const lamna_node *node) {
    if (node->op != LAMNA_OP_MAP || node->formula->count == 1 || node->attributes.exact)
        return LAMNA_FN_NONE;
    return node->formula->terms[node->formula->count - 1].fn;
}

// Where *x is fn(y, a stored number for each channel), moves x to y and returns those numbers.
static lamna_value peel(const lamna_rewrite *r, lamna_value *x, lamna_fn fn) {
    const lamna_node *node = lamna_node_of(r->from, *x);
    if (lamna_function_of(node) != fn || r->readers[*x] != 1) return 0;
    const lamna_value y = node->operands[0], numbers = node->operands[1];
    const lamna_shape channels = LAMNA_SHAPE(lamna_dim(r->from, y, -1));
    if (!lamna_is_stored(r->from, numbers) ||
        !lamna_shape_equal(lamna_shape_of(r->from, numbers), channels))
        return 0;
    *x = y;
    return lamna_cast(r->to, r->moved[numbers], LAMNA_F32);
}

lamna_affine_norm lamna_match_affine_norm(lamna_rewrite *r, lamna_value old) {
    const lamna_value bias = peel(r, &old, LAMNA_FN_ADD), gain = peel(r, &old, LAMNA_FN_MUL);
    const lamna_node *norm = lamna_node_of(r->from, old);
    const bool found = gain && r->readers[old] == 1 &&
                       (norm->op == LAMNA_OP_LAYER_NORM || norm->op == LAMNA_OP_GROUP_NORM);
    return (lamna_affine_norm){found ? norm : NULL, gain, bias};
}

lamna_value lamna_matmul_offset(lamna_graph *g, const lamna_node *matmul, lamna_affine_norm x) {
    const lamna_value w = lamna_cast(g, matmul->operands[LAMNA_W], LAMNA_F32);
    const lamna_value bias = matmul->operands[LAMNA_BIAS];
    lamna_value y = lamna_sum(g, lamna_mul(g, w, x.bias ? x.bias : lamna_scalar(g, 0)));
    y = lamna_scale(g, lamna_reshape(g, y, LAMNA_SHAPE(-1)), matmul->attributes.scale);
    return bias ? lamna_add(g, y, bias) : y;
}

bool lamna_heads_are_distinct(const lamna_graph *g, const lamna_node *attention) {
    for (int i = 0; i < 3; i++) {
        const lamna_layout *view = lamna_node_of(g, attention->operands[i])->layout;
        if (view && !(view->strides[0] && view->strides[1] && view->strides[2])) return false;
    }
    return true;
}

bool lamna_runs_on_wgmma(const lamna_target *target, const lamna_graph *g, const lamna_node *node) {
    if (!lamna_op_is_contraction(node->op) || node->attributes.mixed) return false;
    const lamna_type weights = {node->type.dtype, lamna_shape_of(g, node->operands[LAMNA_W])};
    return lamna_target_has_wgmma(target, weights) &&
           lamna_wgmma_takes_window(node->op, &node->attributes, weights.shape);
}
