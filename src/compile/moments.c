// Has a contraction measure its result for the norm after it. A group norm then reads its input
// once, not twice, and a layer norm between two matmuls vanishes into them.
#include "compile/match.h"

// Smaller results are cut into narrow tiles or split along their channels, to fill the chip.
enum { FEWEST_ROWS = 1024, FEWEST_NUMBERS = 2 << 20, WIDEST_PART = 256 };

// Whether old value x can come with those moments, to a reader of that stage.
static bool can_measure(const lamna_rewrite *r, lamna_value x, lamna_moments moments,
                        lamna_stage stage) {
    const lamna_node *node = lamna_node_of(r->from, x);
    if (!lamna_runs_on_wgmma(r->target, r->from, node) || node->attributes.gated ||
        node->attributes.attends || node->stage != stage)
        return false;
    const lamna_shape shape = node->type.shape;
    const int64_t count = lamna_shape_count(shape), width = lamna_shape_dim(shape, -1);
    const int64_t phases = node->attributes.doubles ? 4 : 1;
    if (moments == LAMNA_MOMENTS_OF_ROWS)
        return phases == 1 && count / width >= FEWEST_ROWS &&
               width <= (int64_t)LAMNA_ROW_PARTS * WIDEST_PART;
    return count >= FEWEST_NUMBERS &&
           count / width / shape.dims[0] % (phases * LAMNA_BAND_ROWS) == 0;
}

// A layer norm's gain and bias move into the matmul's weights and bias. Weights whose rows sum to
// zero ignore the mean, so only a factor for each row of x is left. The weights are the same where
// x cannot be measured and the norm stays, so that plans of all sizes share them.
static lamna_value fold(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    lamna_graph *g = r->to;
    if (node->op != LAMNA_OP_MATMUL || !lamna_runs_on_wgmma(r->target, g, node) ||
        !lamna_is_stored(g, node->operands[LAMNA_W]) ||
        !lamna_is_stored(g, node->operands[LAMNA_BIAS]))
        return 0;
    const lamna_affine_norm x =
        lamna_match_affine_norm(r, lamna_node_of(r->from, old)->operands[LAMNA_X]);
    if (!x.norm || x.norm->op != LAMNA_OP_LAYER_NORM || x.norm->attributes.uncentred) return 0;

    lamna_value w = lamna_mul(g, lamna_cast(g, node->operands[LAMNA_W], LAMNA_F32), x.gain);
    w = lamna_sub(g, w, lamna_scale(g, lamna_sum(g, w), 1 / (double)lamna_dim(g, w, -1)));

    lamna_value operands[LAMNA_CONTRACTION_OPERANDS];
    memcpy(operands, node->operands, sizeof operands);
    operands[LAMNA_X] = r->moved[x.norm->operands[0]];
    operands[LAMNA_W] = lamna_cast(g, w, node->type.dtype);
    operands[LAMNA_BIAS] = lamna_cast(g, lamna_matmul_offset(g, node, x), node->type.dtype);

    lamna_node folded = *node;
    folded.operands = operands;
    if (can_measure(r, x.norm->operands[0], LAMNA_MOMENTS_OF_ROWS, node->stage)) {
        folded.attributes.measured = true;
        folded.attributes.epsilon = x.norm->attributes.epsilon;
    } else {
        operands[LAMNA_X] = lamna_layer_norm(g, operands[LAMNA_X], x.norm->attributes.epsilon);
    }
    return lamna_graph_add(g, &folded);
}

void lamna_fold_layer_norms(lamna_rewrite *r) {
    lamna_rewrite_run(r, fold);
}

// Whether all of an old group norm's input can come measured.
static bool is_served(const lamna_rewrite *r, const lamna_moments *wanted, const lamna_node *node) {
    if (node->op != LAMNA_OP_GROUP_NORM ||
        lamna_shape_dim(node->type.shape, -1) / node->attributes.groups % 2)
        return false;
    for (int i = 0; i < 2 && node->operands[i]; i++)
        if (wanted[node->operands[i]] == LAMNA_MOMENTS_OF_ROWS ||
            !can_measure(r, node->operands[i], LAMNA_MOMENTS_OF_COLUMNS, node->stage))
            return false;
    return true;
}

static lamna_value mark(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    const lamna_moments *wanted = r->state;
    lamna_node marked = *node;
    marked.attributes.measures = wanted[old];
    marked.attributes.measured |= is_served(r, wanted, lamna_node_of(r->from, old));
    return wanted[old] || marked.attributes.measured ? lamna_graph_add(r->to, &marked) : 0;
}

void lamna_pass_moments_on(lamna_rewrite *r) {
    const size_t count = r->from->nodes.count;
    lamna_moments *wanted = lamna_alloc(count, sizeof *wanted, &r->to->error);
    if (!wanted) return;
    for (lamna_value old = 1; old < count; old++) {
        const lamna_node *node = lamna_node_of(r->from, old);
        if (r->readers[old] && node->attributes.measured)
            wanted[node->operands[LAMNA_X]] = LAMNA_MOMENTS_OF_ROWS;
    }
    for (lamna_value old = 1; old < count; old++) {
        const lamna_node *node = lamna_node_of(r->from, old);
        if (r->readers[old] && is_served(r, wanted, node))
            for (int i = 0; i < 2 && node->operands[i]; i++)
                wanted[node->operands[i]] = LAMNA_MOMENTS_OF_COLUMNS;
    }
    r->state = wanted;
    lamna_rewrite_run(r, mark);
    r->state = NULL;
    lamna_free(wanted);
}
