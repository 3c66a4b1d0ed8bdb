// Gives each op its operands in a form that the target can read (compile/plan.h lists the forms).
#include "compile/rewrite.h"
#include "graph/cache.h"

// Channels: matrix units read them in whole vectors, so RGB and latents are padded with zeros.

static lamna_value padded(lamna_graph *g, lamna_value x, int axis, int unit) {
    lamna_shape rest = lamna_shape_of(g, x);
    if (!x || rest.dims[axis] % unit == 0) return x;
    rest.dims[axis] = unit - rest.dims[axis] % unit;
    lamna_value zero = lamna_constant(g, (lamna_type){lamna_dtype_of(g, x)}, &(int32_t){0});
    return lamna_join(g, x, lamna_broadcast(g, zero, rest), axis);
}

static lamna_value pad(lamna_rewrite *r, __attribute__((unused)) lamna_value old,
                       const lamna_node *node) {
    lamna_graph *g = r->to;
    const int unit = r->target->channel_unit;
    if (node->op != LAMNA_OP_CONV || node->attributes.doubles || !unit) return 0;
    // Hopper's copy engine takes far longer over pixels of one vector than over those of 128 bytes.
    const bool few = r->target->has_wgmma && lamna_dim(g, node->operands[LAMNA_X], 3) <= unit;
    const int depth = few ? 8 * unit : unit;
    lamna_value x = padded(g, node->operands[LAMNA_X], 3, depth);
    lamna_value w = padded(g, padded(g, node->operands[LAMNA_W], 3, depth), 0, unit);
    lamna_value bias = padded(g, node->operands[LAMNA_BIAS], 0, unit);
    lamna_value y = lamna_conv(g, x, w, bias, node->attributes.stride, node->attributes.pad);
    return lamna_slice(g, y, 3, 0, node->type.shape.dims[3]);
}

void lamna_pad_channels(lamna_rewrite *r) {
    lamna_rewrite_run(r, pad);
}

// Layouts: a view that its reader cannot follow is copied, and weights are packed.

static bool can_read(const lamna_node *node, size_t operand, const lamna_layout *layout) {
    int64_t pitch;
    if (node->op == LAMNA_OP_VIEW) return false;
    if (node->op == LAMNA_OP_CONCAT || node->op == LAMNA_OP_PASTE) return true;
    if (node->formula && operand >= lamna_op_own_operands(node->op)) return true;
    if (node->op == LAMNA_OP_ATTENTION ||
        (node->attributes.attends && operand >= LAMNA_PROMPT_KEYS))
        return layout->strides[3] == 1;
    if (lamna_op_uses_cache(node->op) && operand >= LAMNA_HEADS) return layout->strides[2] == 1;
    if (lamna_op_is_contraction(node->op) && operand == LAMNA_IMAGE_BIAS)
        return lamna_layout_rows(layout, &pitch);
    if ((node->op == LAMNA_OP_MATMUL && operand <= LAMNA_W) ||
        (node->attributes.shortcuts && operand >= LAMNA_SHORTCUT))
        return lamna_layout_rows(layout, &pitch) && pitch >= lamna_shape_dim(layout->shape, -1);
    return lamna_layout_is_dense(layout);
}

static bool is_aligned(const lamna_node *node, const lamna_layout *layout, int unit) {
    bool matters = lamna_op_is_contraction(node->op) || node->op == LAMNA_OP_ATTENTION ||
                   lamna_op_uses_cache(node->op);
    if (!matters || !unit || lamna_shape_dim(layout->shape, -1) % unit) return true;
    for (int i = 0; i + 1 < layout->shape.rank; i++)
        if (layout->strides[i] % unit) return false;
    return layout->offset % unit == 0;
}

static lamna_value packed(lamna_rewrite *r, const lamna_node *node, lamna_value w) {
    const lamna_node *weights = lamna_node_of(r->to, w);
    const lamna_attributes *all = &node->attributes;
    lamna_node pack = {
        LAMNA_OP_PACK, .type = weights->type, .operands = &w, .operand_count = 1,
        .attributes = {
            .stride = all->stride, .pad = all->pad, .gated = all->gated, .mixed = all->mixed}};
    if (!w || !r->target->pack || !r->target->pack(r->target, pack.type, &pack.attributes))
        return w;
    if (weights->layout && !lamna_layout_is_dense(weights->layout)) w = lamna_copy(r->to, w);
    return lamna_graph_add(r->to, &pack);
}

// Widens mixed weights that the target cannot read, and packs what it prefers packed.
static lamna_value weights_for(lamna_rewrite *r, lamna_node *node, lamna_value w) {
    const lamna_type wide = {node->type.dtype, lamna_shape_of(r->to, w)};
    const int64_t rows =
        lamna_shape_count(node->type.shape) / lamna_shape_dim(node->type.shape, -1);
    const int most = r->target->quantised_rows;
    const bool quantised = lamna_dtype_is_quantised(lamna_dtype_of(r->to, w));
    if (node->attributes.mixed && !quantised && r->target->uniform_floats) {
        node->attributes.mixed = false;
        w = lamna_cast(r->to, w, wide.dtype);
    }
    if (node->op == LAMNA_OP_GATHER && !node->attributes.mixed) return w;

    w = packed(r, node, w);
    if (!quantised || node->op != LAMNA_OP_MATMUL || !most || rows <= most) return w;
    node->attributes.mixed = false;
    return lamna_graph_add(
        r->to, &(lamna_node){LAMNA_OP_UNPACK, .type = wide, .operands = &w, .operand_count = 1});
}

static lamna_value arrange(lamna_rewrite *r, __attribute__((unused)) lamna_value old,
                           const lamna_node *node) {
    lamna_graph *g = r->to;
    lamna_value *operands = lamna_pool_copy(&g->pool, node->operands,
                                            node->operand_count * sizeof *operands, &g->error);
    if (!operands) return 0;
    for (size_t i = 0; i < node->operand_count; i++) {
        const lamna_layout *layout = lamna_node_of(g, operands[i])->layout;
        if (layout &&
            !(can_read(node, i, layout) && is_aligned(node, layout, r->target->channel_unit)))
            operands[i] = lamna_copy(g, operands[i]);
    }
    if (!lamna_graph_ok(g)) return 0;
    lamna_node arranged = *node;
    const size_t w = node->op == LAMNA_OP_GATHER ? 0 : LAMNA_W;
    if (lamna_op_is_contraction(node->op) || node->attributes.mixed)
        operands[w] = weights_for(r, &arranged, operands[w]);
    arranged.operands = operands;
    return lamna_graph_add(g, &arranged);
}

void lamna_arrange_operands(lamna_rewrite *r) {
    lamna_rewrite_run(r, arrange);
}
