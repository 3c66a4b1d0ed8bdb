// Where a convolution's residual is a matmul, or the sum of two, it multiplies them as well. Their
// results then never reach memory.
#include "compile/match.h"

static bool is_plain(const lamna_rewrite *r, const lamna_node *node) {
    return lamna_runs_on_wgmma(r->target, r->from, node) && !node->attributes.activation &&
           !node->attributes.measured && node->operand_count == LAMNA_CONTRACTION_OPERANDS &&
           !node->operands[LAMNA_IMAGE_BIAS] &&
           lamna_is_stored(r->from, node->operands[LAMNA_BIAS]);
}

static lamna_value sum_of(lamna_graph *g, lamna_value a, lamna_value b) {
    if (a && b) return lamna_add(g, a, b);
    return a ? a : b;
}

static lamna_value take(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    const lamna_node *was = lamna_node_of(r->from, old);
    if (node->op != LAMNA_OP_CONV || !node->operands[LAMNA_RESIDUAL] || !is_plain(r, was)) return 0;
    lamna_value operands[LAMNA_SHORTCUT + 2 * LAMNA_MOST_SHORTCUTS] = {0};
    memcpy(operands, node->operands, LAMNA_RESIDUAL * sizeof *operands);
    lamna_node conv = *node;
    conv.operands = operands;
    conv.operand_count = LAMNA_SHORTCUT;

    for (lamna_value next; (next = was->operands[LAMNA_RESIDUAL]); conv.attributes.shortcuts++) {
        was = lamna_node_of(r->from, next);
        if (conv.attributes.shortcuts == LAMNA_MOST_SHORTCUTS || was->op != LAMNA_OP_MATMUL ||
            !is_plain(r, was) || was->attributes.scale != 1 || was->stage != node->stage ||
            r->readers[next] != 1)
            return 0;
        operands[conv.operand_count++] = r->moved[was->operands[LAMNA_X]];
        operands[conv.operand_count++] = r->moved[was->operands[LAMNA_W]];
        operands[LAMNA_BIAS] =
            sum_of(r->to, operands[LAMNA_BIAS], r->moved[was->operands[LAMNA_BIAS]]);
    }
    return lamna_graph_add(r->to, &conv);
}

void lamna_take_shortcuts(lamna_rewrite *r) {
    lamna_rewrite_run(r, take);
}
