// Attention whose heads are too deep for the target's kernel, as the VAE's are, becomes matmuls
// over blocks of queries. Logits and weighted sums stay in f32.
#include "compile/match.h"

enum { MOST_LOGITS = 32 << 20 }; // at a time

static lamna_value wide_matmul(lamna_graph *g, lamna_value x, lamna_value w, float scale) {
    const lamna_type type = {LAMNA_F32, LAMNA_SHAPE(lamna_dim(g, x, 0), lamna_dim(g, w, 0))};
    const lamna_value operands[LAMNA_CONTRACTION_OPERANDS] = {x, w};
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_MATMUL, .type = type,
                                            .attributes.scale = scale, .operands = operands,
                                            .operand_count = LAMNA_COUNT(operands)});
}

// [T, D] of x[B, T, heads, D].
static lamna_value head_of(lamna_graph *g, lamna_value x, int64_t batch, int64_t head) {
    x = lamna_slice(g, lamna_slice(g, x, 0, batch, 1), 2, head, 1);
    return lamna_reshape(g, x, LAMNA_SHAPE(-1, lamna_dim(g, x, 3)));
}

static lamna_value attend(lamna_graph *g, lamna_value q, lamna_value k, lamna_value transposed_v,
                          float scale) {
    const lamna_dtype dtype = lamna_dtype_of(g, q);
    lamna_value logits = wide_matmul(g, q, k, scale);
    lamna_value below = lamna_sub(g, logits, lamna_maximum(g, logits));
    lamna_value weights = lamna_cast(g, lamna_unary(g, LAMNA_FN_EXP, below), dtype);
    lamna_value total = lamna_sum(g, weights);
    return lamna_cast(g, lamna_div(g, wide_matmul(g, weights, transposed_v, 1), total), dtype);
}

static lamna_value spell_out(lamna_rewrite *r, __attribute__((unused)) lamna_value old,
                             const lamna_node *node) {
    lamna_graph *g = r->to;
    const int64_t *dims = node->type.shape.dims, deepest = r->target->deepest_head;
    if (node->op != LAMNA_OP_ATTENTION || !deepest || dims[3] <= deepest || node->attributes.causal)
        return 0;
    if (lamna_target_attends_deeply(r->target, node->type) && lamna_heads_are_distinct(g, node))
        return 0;
    const int64_t block = LAMNA_MAX(MOST_LOGITS / lamna_dim(g, node->operands[1], 1), 1);

    LAMNA_LIST(lamna_value) parts = {0};
    for (int64_t i = 0; i < dims[0] * dims[2] && lamna_graph_ok(g); i++) {
        lamna_value qkv[3];
        for (int j = 0; j < 3; j++)
            qkv[j] = head_of(g, node->operands[j], i / dims[2], i % dims[2]);
        lamna_value v = lamna_copy(g, lamna_permute(g, qkv[2], (int[]){1, 0}));
        for (int64_t first = 0; first < dims[1] && lamna_graph_ok(g); first += block) {
            lamna_value q = lamna_slice(g, qkv[0], 0, first, LAMNA_MIN(block, dims[1] - first));
            (void)LAMNA_PUSH(parts, &g->error, attend(g, q, qkv[1], v, node->attributes.scale));
        }
    }
    lamna_value all = lamna_concat(g, parts.items, parts.count, 0);
    lamna_free(parts.items);
    all = lamna_reshape(g, all, LAMNA_SHAPE(dims[0], dims[2], dims[1], dims[3]));
    return lamna_permute(g, all, (int[]){0, 2, 1, 3});
}

void lamna_spell_out_attention(lamna_rewrite *r) {
    lamna_rewrite_run(r, spell_out);
}
