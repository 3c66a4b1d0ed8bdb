// Has the matmul that makes an attention's queries attend by itself, where the keys are as few as a
// prompt's. The queries then never leave its registers.
#include "compile/match.h"

#include <math.h>

// The old value that this one is only another shape of, where neither has a second reader.
static lamna_value reshaped(const lamna_rewrite *r, lamna_value old) {
    const lamna_node *view = lamna_node_of(r->from, old);
    if (view->op != LAMNA_OP_VIEW || r->readers[old] != 1 || r->readers[view->operands[0]] != 1)
        return 0;
    const bool is_whole = lamna_shape_count(view->type.shape) ==
                          lamna_shape_count(lamna_shape_of(r->from, view->operands[0]));
    return is_whole && lamna_layout_is_dense(view->layout) ? view->operands[0] : 0;
}

static bool is_to_a_prompt(const lamna_graph *g, const lamna_node *node) {
    const int64_t *dims = node->type.shape.dims;
    return node->op == LAMNA_OP_ATTENTION && !node->attributes.causal &&
           dims[3] == LAMNA_PROMPT_DEPTH && dims[1] % LAMNA_PROMPT_ROWS == 0 &&
           node->attributes.scale == 1 / sqrtf(LAMNA_PROMPT_DEPTH) &&
           lamna_dim(g, node->operands[1], 1) <= LAMNA_PROMPT_LENGTH &&
           lamna_heads_are_distinct(g, node);
}

static bool can_attend(const lamna_rewrite *r, const lamna_node *matmul, const lamna_node *node) {
    const lamna_attributes *a = &matmul->attributes;
    const lamna_shape y = matmul->type.shape, heads = node->type.shape;
    if (matmul->op != LAMNA_OP_MATMUL || matmul->stage != node->stage || a->gated ||
        a->activation || a->attends || matmul->operands[LAMNA_IMAGE_BIAS] ||
        matmul->operands[LAMNA_RESIDUAL])
        return false;
    return lamna_runs_on_wgmma(r->target, r->to, matmul) && y.dims[0] == heads.dims[0] &&
           lamna_shape_dim(y, -1) == heads.dims[2] * heads.dims[3];
}

static lamna_value join(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    lamna_graph *g = r->to;
    if (!is_to_a_prompt(g, node)) return 0;
    const lamna_value queries = reshaped(r, lamna_node_of(r->from, old)->operands[0]);
    lamna_node matmul = *lamna_node_of(g, r->moved[queries]);
    if (!can_attend(r, &matmul, node)) return 0;

    lamna_value operands[] = {[LAMNA_PROMPT_KEYS] = node->operands[1], node->operands[2]};
    memcpy(operands, matmul.operands, matmul.operand_count * sizeof *operands);
    matmul.operands = operands;
    matmul.operand_count = LAMNA_COUNT(operands);
    matmul.attributes.attends = true;
    return lamna_reshape(g, lamna_graph_add(g, &matmul), node->type.shape);
}

void lamna_attend_in_matmuls(lamna_rewrite *r) {
    lamna_rewrite_run(r, join);
}
