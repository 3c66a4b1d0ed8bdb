// Joins the element-wise ops after a matmul or a convolution to it, where the target takes them.
// Every map is still a single function here: formulas are fused afterwards.
#include "compile/match.h"

// A contraction in the new graph that is about to take one more op.
typedef struct {
    lamna_graph *graph;
    lamna_node node;
    lamna_value operands[LAMNA_CONTRACTION_OPERANDS];
    unsigned open; // the lamna_epilogues that the target allows and that can still follow
} draft;

// Starts from old value `old`, if it is a contraction that `readers` nodes read and that runs as
// often as `map` does.
static bool begin(draft *d, lamna_rewrite *r, lamna_value old, uint32_t readers,
                  const lamna_node *map) {
    const lamna_node *node = lamna_node_of(r->to, r->moved[old]);
    if (!lamna_op_is_contraction(node->op) || r->readers[old] != readers ||
        node->stage != map->stage || node->type.dtype != map->type.dtype)
        return false;

    *d = (draft){r->to, *node, .open = LAMNA_JOIN_ALL};
    memcpy(d->operands, node->operands, sizeof d->operands);
    d->node.operands = d->operands;
    // Mixed weights may yet be widened, so they count as that.
    const lamna_type weights = {node->type.dtype, lamna_shape_of(r->to, d->operands[LAMNA_W])};
    if (r->target->epilogues) d->open = r->target->epilogues(r->target, node->op, weights);
    if (node->attributes.doubles) d->open &= LAMNA_JOIN_SCALE;

    // An epilogue has one order, so each part closes those before it.
    if (d->operands[LAMNA_IMAGE_BIAS]) d->open &= LAMNA_JOIN_ACTIVATION | LAMNA_JOIN_RESIDUAL;
    if (node->attributes.activation) d->open &= LAMNA_JOIN_RESIDUAL;
    if (node->attributes.gated || d->operands[LAMNA_RESIDUAL]) d->open = 0;
    return true;
}

static bool take_factor(draft *d, lamna_value factor) {
    const lamna_node *constant = lamna_node_of(d->graph, factor);
    if (!(d->open & LAMNA_JOIN_SCALE) || !constant->data || constant->type.shape.rank) return false;
    double number = lamna_number_load(constant->type.dtype, constant->data, 0);
    d->node.attributes.scale *= (float)number;
    if (d->operands[LAMNA_BIAS])
        d->operands[LAMNA_BIAS] = lamna_scale(d->graph, d->operands[LAMNA_BIAS], number);
    return true;
}

static bool take_addend(draft *d, lamna_value addend) {
    lamna_graph *g = d->graph;
    const lamna_shape result = d->node.type.shape, shape = lamna_shape_of(g, addend);
    const int64_t images = result.dims[0], width = lamna_shape_dim(result, -1);
    if (lamna_dtype_of(g, addend) != d->node.type.dtype || lamna_dim(g, addend, -1) != width)
        return false;

    int64_t rows = lamna_shape_count(shape) / width;
    bool linear = !d->node.attributes.activation && !d->operands[LAMNA_RESIDUAL];
    bool by_image = rows == 1 || (shape.rank == result.rank && rows == shape.dims[0]);
    if (rows == 1 && linear && !d->operands[LAMNA_BIAS]) {
        d->operands[LAMNA_BIAS] = lamna_reshape(g, addend, LAMNA_SHAPE(width));
    } else if (lamna_shape_equal(shape, result) && d->open & LAMNA_JOIN_RESIDUAL) {
        d->operands[LAMNA_RESIDUAL] = addend;
    } else if (by_image && result.rank > 1 && d->open & LAMNA_JOIN_IMAGE_BIAS) {
        addend = lamna_reshape(g, addend, LAMNA_SHAPE(rows, width));
        d->operands[LAMNA_IMAGE_BIAS] = lamna_broadcast(g, addend, LAMNA_SHAPE(images, width));
    } else {
        return false;
    }
    return true;
}

static bool take(draft *d, lamna_fn fn, lamna_value other) {
    if (fn == LAMNA_FN_ADD) return take_addend(d, other);
    if (fn == LAMNA_FN_MUL) return take_factor(d, other);
    if (!lamna_fn_is_activation(fn) || !(d->open & LAMNA_JOIN_ACTIVATION)) return false;
    d->node.attributes.activation = fn;
    return true;
}

// What `value` is the first (0) or second (1) half of, along the last axis; or no value.
static lamna_value halved(const lamna_rewrite *r, lamna_value value, int which) {
    const lamna_node *view = lamna_node_of(r->from, value);
    if (view->op != LAMNA_OP_VIEW || r->readers[value] != 1) return 0;

    lamna_layout half = lamna_layout_dense(lamna_shape_of(r->from, view->operands[0]));
    int last = half.shape.rank - 1;
    if (last < 0 || half.shape.dims[last] % 2) return 0;
    half.shape.dims[last] /= 2;
    if (!lamna_shape_equal(half.shape, view->type.shape) ||
        view->layout->offset != which * half.shape.dims[last])
        return 0;
    for (int i = 0; i <= last; i++)
        if (half.shape.dims[i] > 1 && half.strides[i] != view->layout->strides[i]) return 0;
    return view->operands[0];
}

// Matches first_half(y) * activation(second_half(y)), where y is a matmul.
static bool take_gate(draft *d, lamna_rewrite *r, const lamna_node *map, lamna_value values,
                      lamna_value gates) {
    const lamna_node *gate = lamna_node_of(r->from, gates);
    lamna_value whole = halved(r, values, 0);
    if (!whole || !lamna_fn_is_activation(lamna_function_of(gate)) || r->readers[gates] != 1 ||
        halved(r, gate->operands[0], 1) != whole || !begin(d, r, whole, 2, map) ||
        d->node.op != LAMNA_OP_MATMUL || !(d->open & LAMNA_JOIN_GATE))
        return false;
    d->node.type = map->type;
    d->node.attributes.activation = lamna_function_of(gate);
    d->node.attributes.gated = true;
    return true;
}

static lamna_value join(lamna_rewrite *r, lamna_value old, const lamna_node *map) {
    const lamna_value *was = lamna_node_of(r->from, old)->operands;
    const lamna_fn fn = lamna_function_of(map);
    const bool binary = lamna_fn_arity(fn) == 2;
    if (!fn || (binary && was[0] == was[1])) return 0;

    for (size_t i = 0; i < map->operand_count; i++) {
        draft d;
        if ((begin(&d, r, was[i], 1, map) &&
             lamna_shape_equal(d.node.type.shape, map->type.shape) &&
             take(&d, fn, binary ? map->operands[1 - i] : 0)) ||
            (fn == LAMNA_FN_MUL && take_gate(&d, r, map, was[i], was[1 - i])))
            return lamna_graph_add(r->to, &d.node);
    }
    return 0;
}

void lamna_fuse_epilogues(lamna_rewrite *r) {
    lamna_rewrite_run(r, join);
}
