// Rewrites that leave less to compute on every target.
#include "base/table.h"
#include "compile/match.h"

// Common subexpressions: a node's hash covers all that it reads, so equal hashes are equal values.

static lamna_value share(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    size_t first;
    if (lamna_table_find(r->state, node->hash, &first)) return r->moved[first];
    (void)lamna_table_put(r->state, node->hash, old, &r->to->error);
    return 0;
}

static void run_sharing(lamna_rewrite *r, lamna_rule *rule) {
    lamna_table seen = {0};
    r->state = &seen;
    lamna_rewrite_run(r, rule);
    lamna_table_release(&seen);
    r->state = NULL;
}

void lamna_share_equals(lamna_rewrite *r) {
    run_sharing(r, share);
}

static lamna_value share_stored(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    return node->stage == LAMNA_STAGE_LOAD ? share(r, old, node) : 0;
}

// Tied embeddings are arranged once for their gather and once for their matmul.
void lamna_share_packs(lamna_rewrite *r) {
    run_sharing(r, share_stored);
}

// Siblings: matmuls of one input become one, over their stacked weights, and each reads its
// columns. That makes Q, K and V one dispatch, and a UNet's time projections another.

// Past three members, a family stops growing at this many weights. More would be no faster, and
// streamed weights need two slots that each hold the largest dispatch's.
enum { SMALL_FAMILY = 3, MOST_FAMILY_WEIGHTS = 32 << 20 };

static bool can_merge(const lamna_graph *graph, const lamna_node *node) {
    return node->op == LAMNA_OP_MATMUL && lamna_is_stored(graph, node->operands[LAMNA_W]) &&
           lamna_is_stored(graph, node->operands[LAMNA_BIAS]);
}

static bool is_sibling(const lamna_rewrite *r, const lamna_node *first, lamna_value other) {
    const lamna_node *node = lamna_node_of(r->from, other);
    return r->readers[other] && can_merge(r->from, node) &&
           node->operands[LAMNA_X] == first->operands[LAMNA_X] &&
           lamna_dtype_of(r->from, node->operands[LAMNA_W]) ==
               lamna_dtype_of(r->from, first->operands[LAMNA_W]) &&
           !node->operands[LAMNA_BIAS] == !first->operands[LAMNA_BIAS];
}

static lamna_value stack(lamna_rewrite *r, const lamna_value *family, size_t count, int operand) {
    lamna_value *parts = lamna_pool_alloc(&r->to->pool, count, sizeof *parts, &r->to->error);
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = lamna_rewrite_pull(r, lamna_node_of(r->from, family[i])->operands[operand]);
    return parts && parts[0] ? lamna_concat(r->to, parts, count, 0) : 0;
}

static lamna_value merge(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    const lamna_node *first = lamna_node_of(r->from, old);
    if (!can_merge(r->from, first) || r->readers[first->operands[LAMNA_X]] < 2) return 0;

    LAMNA_LIST(lamna_value) family = {0};
    int64_t weights = 0;
    for (lamna_value other = old; other < r->from->nodes.count; other++) {
        if (!is_sibling(r, first, other)) continue;
        weights += lamna_dim(r->from, other, -1) * lamna_dim(r->from, first->operands[LAMNA_X], -1);
        if ((family.count >= SMALL_FAMILY && weights > MOST_FAMILY_WEIGHTS) ||
            !LAMNA_PUSH(family, &r->to->error, other))
            break;
    }

    if (family.count > 1) {
        lamna_value w = stack(r, family.items, family.count, LAMNA_W);
        lamna_value bias = stack(r, family.items, family.count, LAMNA_BIAS);
        lamna_value all = lamna_matmul(r->to, node->operands[LAMNA_X], w, bias);
        int64_t start = 0;
        for (size_t i = 0; i < family.count; i++) {
            int64_t width = lamna_dim(r->from, family.items[i], -1);
            r->moved[family.items[i]] = lamna_slice(r->to, all, -1, start, width);
            start += width;
        }
    }
    lamna_free(family.items);
    return r->moved[old];
}

void lamna_merge_siblings(lamna_rewrite *r) {
    lamna_rewrite_run(r, merge);
}

// Forms: a 1×1 convolution is a matmul, and a UNet's skip connection is never copied, since the
// norm after it reads both halves and the shortcut multiplies each by its own columns.

// The two halves of a concat along channels, or NULL.
static const lamna_value *halves(const lamna_graph *g, lamna_value x) {
    const lamna_node *node = lamna_node_of(g, x);
    bool joined = node->op == LAMNA_OP_CONCAT && node->operand_count == 2 &&
                  node->attributes.axis == node->type.shape.rank - 1;
    return joined ? node->operands : NULL;
}

static lamna_value pointwise(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    lamna_graph *g = r->to;
    lamna_value x = node->operands[LAMNA_X], w = node->operands[LAMNA_W];
    lamna_value bias = node->operands[LAMNA_BIAS];
    int64_t width = lamna_dim(g, x, -1);
    w = lamna_reshape(g, w, LAMNA_SHAPE(-1, width));

    const lamna_value *half = halves(g, x);
    int64_t left = half ? lamna_dim(g, half[0], -1) : 0;
    uint32_t readers = r->readers[lamna_node_of(r->from, old)->operands[LAMNA_X]];
    if (!half || node->type.shape.rank != 4 || readers > 2 || left % 8 || width % 8)
        return lamna_matmul(g, x, w, bias);

    lamna_value sum = lamna_matmul(g, half[0], lamna_slice(g, w, 1, 0, left), bias);
    return lamna_add(g, lamna_matmul(g, half[1], lamna_slice(g, w, 1, left, width - left), 0), sum);
}

static bool is_pointwise(const lamna_graph *g, const lamna_node *node) {
    if (node->op != LAMNA_OP_CONV) return node->op == LAMNA_OP_MATMUL;
    lamna_value w = node->operands[LAMNA_W];
    return lamna_dim(g, w, 1) == 1 && lamna_dim(g, w, 2) == 1 && node->attributes.stride == 1 &&
           node->attributes.pad == 0;
}

static lamna_value reform(lamna_rewrite *r, lamna_value old, const lamna_node *node) {
    if (is_pointwise(r->to, node)) return pointwise(r, old, node);
    if (node->op != LAMNA_OP_GROUP_NORM || !halves(r->to, node->operands[0])) return 0;
    lamna_node norm = *node;
    norm.operands = halves(r->to, node->operands[0]);
    return lamna_graph_add(r->to, &norm);
}

void lamna_simplify_forms(lamna_rewrite *r) {
    lamna_rewrite_run(r, reform);
}
