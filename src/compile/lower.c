#include "compile/lower.h"

#include "compile/rewrite.h"

typedef struct {
    const lamna_graph *graph;
    const lamna_target *target;
    lamna_plan *plan;
    uint32_t *readers;
    lamna_stage *last_stage; // by value: the latest stage that reads its memory
    lamna_operand *homes;    // by value: where it lives
    LAMNA_LIST(lamna_dispatch) programs[LAMNA_STAGE_COUNT];
    lamna_error error; // the first one; later calls do nothing
} lowering;

static bool sound(const lowering *l) {
    return l->error.code == LAMNA_OK;
}

static void *keep(lowering *l, const void *data, size_t bytes) {
    return data && sound(l) ? lamna_pool_copy(&l->plan->pool, data, bytes, &l->error) : NULL;
}

static lamna_operand add_region(lowering *l, lamna_type type, lamna_region region) {
    if (!region.bytes) region.bytes = lamna_type_bytes(type);
    if (!sound(l) || !LAMNA_PUSH(l->plan->regions, &l->error, region)) return (lamna_operand){0};
    return (lamna_operand){(uint32_t)l->plan->regions.count - 1, type.dtype,
                           lamna_layout_dense(type.shape)};
}

static void add_port(lowering *l, const char *name, lamna_type type, uint32_t region) {
    if (sound(l) && lamna_plan_port(l->plan, name))
        lamna_error_set(&l->error, LAMNA_INVALID, "two inputs or outputs are named %s", name);
    lamna_port port = {keep(l, name, strlen(name) + 1), type, region};
    if (sound(l)) (void)LAMNA_PUSH(l->plan->ports, &l->error, port);
}

// Where values live.

// The value whose memory this one uses.
static lamna_value owner(const lamna_graph *graph, lamna_value value) {
    const lamna_node *node = lamna_node_of(graph, value);
    return node->op == LAMNA_OP_VIEW ? node->operands[0] : value;
}

// An output can be its own port if a request or a step computes it, in that order if not in that
// shape, and no earlier output has taken its memory.
static bool is_own_port(const lamna_graph *graph, const lamna_graph_output *output) {
    const lamna_value held_by = owner(graph, output->value);
    const lamna_node *node = lamna_node_of(graph, held_by);
    const lamna_layout *view = lamna_node_of(graph, output->value)->layout;
    if (view && (!lamna_layout_is_dense(view) ||
                 lamna_shape_count(view->shape) != lamna_shape_count(node->type.shape)))
        return false;
    for (const lamna_graph_output *other = graph->outputs.items; other < output; other++)
        if (!other->into && owner(graph, other->value) == held_by) return false;
    return !output->into && node->op > LAMNA_OP_VIEW && node->op != LAMNA_OP_CACHE_WRITE &&
           node->stage != LAMNA_STAGE_LOAD && !node->attributes.measures;
}

static void note_read(lowering *l, lamna_value value, lamna_stage stage) {
    lamna_stage *last = &l->last_stage[owner(l->graph, value)];
    *last = LAMNA_MAX(*last, stage);
}

// The part of a concat's home that its operand number `index` fills.
static lamna_operand share_of(const lowering *l, lamna_value concat, size_t index) {
    const lamna_node *node = lamna_node_of(l->graph, concat);
    const int axis = node->attributes.axis;
    lamna_operand share = l->homes[concat];
    for (size_t i = 0; i < index; i++)
        share.layout.offset +=
            lamna_dim(l->graph, node->operands[i], axis) * share.layout.strides[axis];
    share.layout.shape = lamna_shape_of(l->graph, node->operands[index]);
    return share;
}

// A part that only this concat reads is written straight into it.
static void house_parts(lowering *l, lamna_value concat) {
    const lamna_node *node = lamna_node_of(l->graph, concat);
    for (size_t i = 0; i < node->operand_count; i++) {
        lamna_value value = node->operands[i];
        const lamna_node *part = lamna_node_of(l->graph, value);
        lamna_operand share = share_of(l, concat, i);
        bool plain = lamna_layout_is_dense(&share.layout) &&
                     share.layout.offset % LAMNA_MAX(l->target->channel_unit, 1) == 0;
        if (l->readers[value] == 1 && part->stage == node->stage && part->op != LAMNA_OP_VIEW &&
            (part->op == LAMNA_OP_MAP || plain) && !l->homes[value].region)
            l->homes[value] = share;
    }
}

// The part of a paste's home that its second operand fills.
static lamna_operand window_in(const lowering *l, lamna_value paste) {
    const lamna_node *node = lamna_node_of(l->graph, paste);
    lamna_operand window = l->homes[paste];
    window.layout.offset += node->attributes.corner[0] * window.layout.strides[1] +
                            node->attributes.corner[1] * window.layout.strides[2];
    window.layout.shape = lamna_shape_of(l->graph, node->operands[1]);
    return window;
}

// Operands that only this paste reads are written straight into it, if they come in that order.
static void house_layers(lowering *l, lamna_value paste) {
    const lamna_node *node = lamna_node_of(l->graph, paste);
    for (size_t i = 0; i < 2; i++) {
        const lamna_value value = node->operands[i];
        const lamna_node *layer = lamna_node_of(l->graph, value);
        if (l->readers[value] > 1 || layer->stage != node->stage || l->homes[value].region ||
            !(layer->op == LAMNA_OP_MAP || lamna_op_samples(layer->op)) ||
            (i && value <= node->operands[0]))
            return;
        l->homes[value] = i ? window_in(l, paste) : l->homes[paste];
    }
}

static void house(lowering *l, lamna_value value) {
    const lamna_node *node = lamna_node_of(l->graph, value);
    lamna_region region = {.stage = node->stage, .hash = node->hash};
    if (node->op == LAMNA_OP_INPUT || l->last_stage[value] > node->stage)
        region.kind = node->stage == LAMNA_STAGE_LOAD ? LAMNA_REGION_PACKED : LAMNA_REGION_KEPT;
    if (node->attributes.state) region.kind = LAMNA_REGION_STATE;
    if (node->op == LAMNA_OP_PACK)
        region.bytes = l->target->pack(l->target, node->type, &node->attributes);
    if (node->attributes.measures)
        region.bytes = lamna_type_bytes(node->type) +
                       lamna_moments_bytes(node->type.shape, node->attributes.measures);
    l->homes[value] = add_region(l, node->type, region);
    l->homes[value].packed = node->op == LAMNA_OP_PACK;
}

// Readers come first, since they decide where a value goes.
static void house_all(lowering *l) {
    for (size_t i = 0; i < l->graph->outputs.count; i++) {
        const lamna_graph_output *output = &l->graph->outputs.items[i];
        note_read(l, output->value,
                  is_own_port(l->graph, output) ? LAMNA_STAGE_COUNT : LAMNA_STAGE_STEP);
    }
    for (lamna_value value = (lamna_value)l->graph->nodes.count; --value > 0;) {
        const lamna_node *node = lamna_node_of(l->graph, value);
        if (node->op == LAMNA_OP_VIEW) continue;
        if (!l->homes[value].region && node->op != LAMNA_OP_CACHE_WRITE) house(l, value);
        if (node->op == LAMNA_OP_CONCAT) house_parts(l, value);
        if (node->op == LAMNA_OP_PASTE) house_layers(l, value);
        for (size_t i = 0; i < node->operand_count; i++)
            note_read(l, node->operands[i], node->stage);
    }
}

// Dispatches.

// From [N, C, H, W] to [N, H, W, C], of the same memory.
static void interleave(lamna_layout *layout) {
    const lamna_layout planar = *layout;
    for (int axis = 1; axis < 4; axis++) {
        layout->shape.dims[axis] = planar.shape.dims[axis % 3 + 1];
        layout->strides[axis] = planar.strides[axis % 3 + 1];
    }
}

static void emit(lowering *l, lamna_stage stage, lamna_dispatch dispatch) {
    size_t count = dispatch.operand_count;
    lamna_operand *operands = keep(l, dispatch.operands, count * sizeof *operands);
    dispatch.name = keep(l, dispatch.name, strlen(dispatch.name) + 1);
    dispatch.formula = keep(l, dispatch.formula, sizeof *dispatch.formula);
    dispatch.custom = keep(l, dispatch.custom, lamna_custom_bytes(dispatch.custom));
    dispatch.data =
        keep(l, dispatch.data,
             lamna_type_bytes((lamna_type){dispatch.result.dtype, dispatch.result.layout.shape}));
    if (!sound(l)) return;

    for (size_t i = lamna_op_own_operands(dispatch.op); dispatch.formula && i < count; i++) {
        lamna_layout_broadcast(&operands[i].layout, dispatch.result.layout.shape,
                               &operands[i].layout);
        if (dispatch.attributes.planar) interleave(&operands[i].layout);
    }
    if (dispatch.attributes.planar) interleave(&dispatch.result.layout);
    for (size_t i = 0; i < count; i++)
        operands[i].settled =
            operands[i].region && l->plan->regions.items[operands[i].region].stage < stage;
    dispatch.operands = operands;
    lamna_dispatch_cost(&dispatch);
    (void)LAMNA_PUSH(l->programs[stage], &l->error, dispatch);
}

// No map reads quantised numbers, so they move as bytes.
static lamna_operand as_plain(lamna_operand operand) {
    if (!lamna_dtype_is_quantised(operand.dtype)) return operand;
    const size_t bytes = lamna_type_bytes((lamna_type){operand.dtype, operand.layout.shape});
    lamna_layout layout = lamna_layout_dense(LAMNA_SHAPE((int64_t)bytes));
    layout.offset = (int64_t)lamna_dtype_bytes(operand.dtype, (size_t)operand.layout.offset);
    return (lamna_operand){operand.region, LAMNA_U8, layout};
}

static void emit_copy(lowering *l, lamna_stage stage, const char *name, lamna_operand to,
                      lamna_operand from) {
    static const lamna_formula copy = {1, {{LAMNA_FN_OPERAND}}};
    emit(l, stage,
         (lamna_dispatch){LAMNA_OP_MAP, .formula = &copy, .result = to, .operands = &from,
                          .operand_count = 1, .name = name});
}

// Copies a part of a concat or a paste to its place, unless it was written there.
static void emit_part(lowering *l, const lamna_node *node, size_t index, lamna_operand place) {
    const lamna_operand part = l->homes[node->operands[index]];
    if (part.region != place.region || part.layout.offset != place.layout.offset)
        emit_copy(l, node->stage, node->name, as_plain(place), as_plain(part));
}

static void emit_node(lowering *l, lamna_value value) {
    const lamna_node *node = lamna_node_of(l->graph, value);
    if (node->op == LAMNA_OP_INPUT) {
        add_port(l, node->name, node->type, l->homes[value].region);
    } else if (node->op == LAMNA_OP_VIEW) {
        l->homes[value] = l->homes[node->operands[0]];
        l->homes[value].layout = *node->layout;
    } else if (node->op == LAMNA_OP_CONCAT) {
        for (size_t i = 0; i < node->operand_count; i++)
            emit_part(l, node, i, share_of(l, value, i));
    } else if (node->op == LAMNA_OP_PASTE) {
        emit_part(l, node, 0, l->homes[value]);
        emit_part(l, node, 1, window_in(l, value));
    } else {
        lamna_operand operands[LAMNA_MAX_OWN_OPERANDS + LAMNA_MAX_FORMULA_OPERANDS];
        for (size_t i = 0; i < node->operand_count; i++) operands[i] = l->homes[node->operands[i]];
        if (node->op == LAMNA_OP_CACHE_WRITE) l->homes[value] = l->homes[node->operands[0]];
        emit(l, node->stage,
             (lamna_dispatch){node->op, node->attributes, node->formula, l->homes[value], operands,
                              node->operand_count, node->name, node->data, node->custom});
    }
}

// Leaves in `source` where the output can be read once state starts to change.
static void emit_output(lowering *l, const lamna_graph_output *output, lamna_operand *source) {
    const lamna_type type = lamna_node_of(l->graph, output->value)->type;
    const lamna_op held_by = lamna_node_of(l->graph, owner(l->graph, output->value))->op;
    *source = l->homes[output->value];
    if (output->into ? held_by == LAMNA_OP_INPUT : !is_own_port(l->graph, output)) {
        lamna_region region = {output->into ? LAMNA_REGION_ARENA : LAMNA_REGION_KEPT,
                               .stage = LAMNA_STAGE_STEP};
        *source = add_region(l, type, region);
        emit_copy(l, LAMNA_STAGE_STEP, output->name, *source, l->homes[output->value]);
    }
    if (!output->into) add_port(l, output->name, type, source->region);
}

static void emit_all(lowering *l) {
    for (lamna_value value = 1; value < l->graph->nodes.count; value++) emit_node(l, value);

    const lamna_graph_output *outputs = l->graph->outputs.items;
    const size_t count = l->graph->outputs.count;
    lamna_operand *sources = lamna_alloc(count, sizeof *sources, &l->error);
    for (size_t i = 0; sources && i < count; i++) emit_output(l, &outputs[i], &sources[i]);
    for (size_t i = 0; sources && i < count; i++)
        if (outputs[i].into)
            emit_copy(l, LAMNA_STAGE_STEP, outputs[i].name, l->homes[outputs[i].into], sources[i]);
    lamna_free(sources);
}

bool lamna_lower(const lamna_graph *graph, const lamna_target *target, lamna_plan *plan,
                 lamna_error *err) {
    lowering l = {graph, target, plan};
    l.readers = lamna_count_readers(graph, &l.error);
    l.last_stage = lamna_alloc(graph->nodes.count, sizeof *l.last_stage, &l.error);
    l.homes = lamna_alloc(graph->nodes.count, sizeof *l.homes, &l.error);
    if (l.readers && l.last_stage && l.homes &&
        LAMNA_PUSH(plan->regions, &l.error, (lamna_region){0})) {
        house_all(&l);
        emit_all(&l);
    }
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++) {
        size_t count = l.programs[stage].count;
        plan->programs[stage] = (lamna_program){
            stage, keep(&l, l.programs[stage].items, count * sizeof(lamna_dispatch)), count};
        lamna_free(l.programs[stage].items);
    }
    lamna_free(l.homes);
    lamna_free(l.last_stage);
    lamna_free(l.readers);
    return lamna_error_pass(err, &l.error);
}
