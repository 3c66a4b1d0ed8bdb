// Fuses chains of element-wise ops into one formula, which joins the norm or reduction before it.
#include "compile/rewrite.h"

static const int planar_axes[] = {0, 3, 1, 2};

typedef struct {
    lamna_formula formula;
    lamna_value operands[LAMNA_MAX_FORMULA_OPERANDS];
    int operand_count;
    const lamna_node *head; // the norm or reduction that the formula follows, or NULL
    bool exact, overflowed;
} draft;

// Appends a term, unless an equal one is there already. Returns its number.
static uint8_t add_term(draft *d, lamna_term term) {
    for (int i = 0; i < d->formula.count; i++) {
        const lamna_term *other = &d->formula.terms[i];
        if (other->fn == term.fn && other->a == term.a && other->b == term.b &&
            lamna_float_bits(other->number) == lamna_float_bits(term.number))
            return (uint8_t)i;
    }
    d->overflowed |= d->formula.count == LAMNA_MAX_TERMS;
    if (d->overflowed) return 0;
    d->formula.terms[d->formula.count] = term;
    return (uint8_t)d->formula.count++;
}

static uint8_t add_operand(draft *d, const lamna_graph *g, lamna_value value) {
    const lamna_node *node = lamna_node_of(g, value);
    const lamna_node *source = node->layout ? lamna_node_of(g, node->operands[0]) : node;
    if (source->data && lamna_shape_count(source->type.shape) == 1) {
        float number = (float)lamna_number_load(source->type.dtype, source->data, 0);
        return add_term(d, (lamna_term){LAMNA_FN_NUMBER, .number = number});
    }
    int index = 0;
    while (index < d->operand_count && d->operands[index] != value) index++;
    d->overflowed |= index == LAMNA_MAX_FORMULA_OPERANDS;
    if (d->overflowed) return 0;
    if (index == d->operand_count) d->operands[d->operand_count++] = value;
    return add_term(d, (lamna_term){LAMNA_FN_OPERAND, (uint8_t)index});
}

// Appends a formula whose operands stand at these terms. Returns the term of its value.
static uint8_t add_formula(draft *d, const lamna_formula *formula, const uint8_t *operand_terms) {
    uint8_t moved[LAMNA_MAX_TERMS] = {0};
    for (int i = 0; i < formula->count; i++) {
        lamna_term term = formula->terms[i];
        if (term.fn == LAMNA_FN_OPERAND) {
            moved[i] = operand_terms[term.a];
            continue;
        }
        if (lamna_fn_arity(term.fn) > 0) term.a = moved[term.a];
        if (lamna_fn_arity(term.fn) > 1) term.b = moved[term.b];
        moved[i] = add_term(d, term);
    }
    return moved[formula->count - 1];
}

static uint8_t add_producer(draft *d, const lamna_graph *g, const lamna_node *producer) {
    uint8_t terms[LAMNA_MAX_FORMULA_OPERANDS] = {0};
    size_t own = lamna_op_own_operands(producer->op);
    for (size_t i = own; i < producer->operand_count; i++)
        terms[i - own] = add_operand(d, g, producer->operands[i]);
    if (own) d->head = producer;
    d->exact |= producer->attributes.exact;
    const uint8_t value = add_formula(d, producer->formula, terms);
    if (producer->type.dtype != LAMNA_U8) return value;
    return add_term(d, (lamna_term){LAMNA_FN_BYTE, value});
}

// Fusing must not repeat work: not for a second reader, nor each step, nor along a broadcast.
static bool can_absorb(const draft *d, const lamna_node *map, const lamna_node *producer) {
    if (!producer->formula || producer->stage != map->stage || producer->type.dtype == LAMNA_I32)
        return false;
    if (producer->op != LAMNA_OP_MAP)
        return !d->head && lamna_shape_equal(producer->type.shape, map->type.shape);
    return lamna_shape_count(producer->type.shape) == lamna_shape_count(map->type.shape);
}

// Writes `map` with up to `most` of its producers inside it.
static draft compose(lamna_rewrite *r, lamna_value old, const lamna_node *map, size_t most) {
    const lamna_value *was = lamna_node_of(r->from, old)->operands;
    draft d = {.exact = map->attributes.exact};
    uint8_t terms[LAMNA_MAX_FORMULA_OPERANDS] = {0};
    for (size_t i = 0; i < map->operand_count; i++) {
        const lamna_node *producer = lamna_node_of(r->to, map->operands[i]);
        if (i > 0 && was[i] == was[0]) {
            terms[i] = terms[0];
        } else if (most && r->readers[was[i]] == 1 && can_absorb(&d, map, producer)) {
            terms[i] = add_producer(&d, r->to, producer);
            most--;
        } else {
            terms[i] = add_operand(&d, r->to, map->operands[i]);
        }
    }
    const size_t operands =
        (size_t)d.operand_count + (d.head ? lamna_op_own_operands(d.head->op) : 0);
    d.overflowed |= r->target->most_operands && operands > (size_t)r->target->most_operands;
    // The value must come last, and whatever follows it is unused.
    d.formula.count = add_formula(&d, map->formula, terms) + 1;
    return d;
}

static bool makes_planar(const lamna_layout *view, lamna_shape picture) {
    const lamna_layout dense = lamna_layout_dense(picture);
    bool alike = view->shape.rank == 4;
    for (int i = 0; alike && i < 4; i++) {
        const int axis = planar_axes[i];
        alike = view->shape.dims[i] == picture.dims[axis] &&
                (view->strides[i] == dense.strides[axis] || picture.dims[axis] == 1);
    }
    return alike;
}

// A filter or a warp that is read only as planes writes them, so that what follows can join it.
static lamna_value write_planes(lamna_rewrite *r, lamna_value old, const lamna_node *view) {
    lamna_graph *g = r->to;
    lamna_node node = *lamna_node_of(g, view->operands[0]);
    if (!lamna_op_samples(node.op) || node.attributes.planar ||
        r->readers[lamna_node_of(r->from, old)->operands[0]] > 1 ||
        !makes_planar(view->layout, node.type.shape))
        return 0;
    lamna_value operands[LAMNA_MAX_OWN_OPERANDS + LAMNA_MAX_FORMULA_OPERANDS];
    for (size_t i = 0; i < node.operand_count; i++)
        operands[i] = i < lamna_op_own_operands(node.op)
                          ? node.operands[i]
                          : lamna_permute(g, lamna_broadcast(g, node.operands[i], node.type.shape),
                                          planar_axes);
    node.operands = operands;
    node.type = view->type;
    node.attributes.planar = true;
    return lamna_graph_add(g, &node);
}

static lamna_value absorb(lamna_rewrite *r, lamna_value old, const lamna_node *map) {
    if (map->op == LAMNA_OP_VIEW) return write_planes(r, old, map);
    if (map->op != LAMNA_OP_MAP) return 0;
    size_t most = map->operand_count;
    draft d = compose(r, old, map, most);
    while (d.overflowed) d = compose(r, old, map, --most);

    lamna_node node = d.head ? *d.head : *map;
    lamna_value operands[LAMNA_MAX_OWN_OPERANDS + LAMNA_MAX_FORMULA_OPERANDS];
    size_t own = lamna_op_own_operands(node.op);
    memcpy(operands, node.operands, own * sizeof *operands);
    memcpy(operands + own, d.operands, sizeof d.operands);
    node.type = map->type;
    node.attributes.exact = d.exact;
    node.formula = &d.formula;
    node.operands = operands;
    node.operand_count = own + (size_t)d.operand_count;
    return lamna_graph_add(r->to, &node);
}

void lamna_fuse_formulas(lamna_rewrite *r) {
    lamna_rewrite_run(r, absorb);
}
