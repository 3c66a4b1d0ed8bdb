#include "compile/plan.h"

void lamna_plan_free(lamna_plan *plan) {
    if (!plan) return;
    lamna_free(plan->regions.items);
    lamna_free(plan->ports.items);
    lamna_pool_release(&plan->pool);
    lamna_free(plan);
}

const lamna_port *lamna_plan_port(const lamna_plan *plan, const char *name) {
    for (size_t i = 0; i < plan->ports.count; i++)
        if (strcmp(plan->ports.items[i].name, name) == 0) return &plan->ports.items[i];
    return NULL;
}

static lamna_hash hash_operand(lamna_hash hash, const lamna_operand *operand) {
    const lamna_layout *layout = &operand->layout;
    size_t axes = (size_t)layout->shape.rank * sizeof(int64_t);
    int64_t skew = (int64_t)lamna_dtype_bytes(operand->dtype, (size_t)layout->offset) % 16;
    int64_t traits[] = {operand->region != 0, operand->dtype, operand->packed, operand->settled,
                        skew};
    hash = lamna_hash_bytes(hash, traits, sizeof traits);
    hash = lamna_hash_bytes(hash, layout->shape.dims, axes);
    return lamna_hash_bytes(hash, layout->strides, axes);
}

lamna_hash lamna_dispatch_signature(const lamna_dispatch *dispatch) {
    lamna_hash hash = hash_operand((lamna_hash){dispatch->op}, &dispatch->result);
    hash = lamna_hash_bytes(hash, &dispatch->attributes, sizeof dispatch->attributes);
    for (size_t i = 0; i < dispatch->operand_count; i++)
        hash = hash_operand(hash, &dispatch->operands[i]);
    if (dispatch->schedule) hash = lamna_hash_text(hash, dispatch->schedule);
    if (dispatch->custom)
        return lamna_hash_bytes(hash, dispatch->custom, lamna_custom_bytes(dispatch->custom));
    if (!dispatch->formula) return hash;
    return lamna_hash_bytes(hash, dispatch->formula, lamna_formula_bytes(dispatch->formula));
}

static void describe_contraction(const lamna_dispatch *dispatch, lamna_buffer *out) {
    static const char *const addends[] = {
        [LAMNA_BIAS] = "bias", [LAMNA_IMAGE_BIAS] = "image_bias", [LAMNA_RESIDUAL] = "residual"};
    const lamna_attributes *attributes = &dispatch->attributes;
    if (attributes->doubles) lamna_print(out, " doubled");
    if (attributes->stride > 1) lamna_print(out, " /%d", attributes->stride);
    for (int i = LAMNA_BIAS; i <= LAMNA_RESIDUAL; i++)
        if (dispatch->operands[i].region) lamna_print(out, " +%s", addends[i]);
    for (int i = 0; i < attributes->shortcuts; i++)
        lamna_print(out, " +shortcut %s",
                    lamna_shape_text(lamna_shortcut_of(dispatch, i)[LAMNA_W].layout.shape).text);
    if (attributes->activation)
        lamna_print(out, " %s%s", attributes->gated ? "gated " : "",
                    lamna_fn_name(attributes->activation));
    if (attributes->attends) lamna_print(out, " attends");
    if (attributes->measures)
        lamna_print(out, " measures %s",
                    attributes->measures == LAMNA_MOMENTS_OF_ROWS ? "rows" : "columns");
}

void lamna_dispatch_describe(const lamna_dispatch *dispatch, lamna_buffer *out) {
    bool paired = lamna_op_is_contraction(dispatch->op) || dispatch->op == LAMNA_OP_ATTENTION;
    const lamna_operand *subject =
        paired || dispatch->op == LAMNA_OP_SUM || dispatch->op == LAMNA_OP_MAXIMUM
            ? &dispatch->operands[0]
            : &dispatch->result;
    lamna_print(out, "%s %s %s", lamna_op_name(dispatch->op), lamna_dtype_name(subject->dtype),
                lamna_shape_text(subject->layout.shape).text);
    if (paired)
        lamna_print(out, " x %s", lamna_shape_text(dispatch->operands[1].layout.shape).text);
    if (paired && dispatch->attributes.mixed)
        lamna_print(out, " %s", lamna_dtype_name(dispatch->operands[LAMNA_W].dtype));
    if (dispatch->attributes.measured) lamna_print(out, " measured");
    if (lamna_op_is_contraction(dispatch->op)) describe_contraction(dispatch, out);
    for (int i = 0; dispatch->formula && i < dispatch->formula->count; i++) {
        lamna_fn fn = dispatch->formula->terms[i].fn;
        if (lamna_fn_arity(fn)) lamna_print(out, " %s", lamna_fn_name(fn));
    }
}

static void print_operand(const lamna_plan *plan, const lamna_operand *operand, lamna_buffer *out) {
    static const char *const blocks[] = {[LAMNA_REGION_ARENA] = "arena",
                                         [LAMNA_REGION_KEPT] = "kept",
                                         [LAMNA_REGION_STATE] = "state"};
    const lamna_region *region = &plan->regions.items[operand->region];
    if (!operand->region) return;
    if (region->kind == LAMNA_REGION_PACKED || region->kind == LAMNA_REGION_LENT)
        lamna_print(out, " %s%u", region->kind == LAMNA_REGION_LENT ? "lent" : "packed",
                    operand->region);
    else
        lamna_print(out, " %s@%zu", blocks[region->kind], region->offset);
    if (operand->layout.offset || !lamna_layout_is_dense(&operand->layout))
        lamna_print(out, "(%s)", lamna_layout_text(&operand->layout).text);
}

void lamna_plan_print(const lamna_plan *plan, lamna_buffer *out) {
    lamna_print(out, "bytes: arena %zu, kept %zu, packed %zu, while loading %zu\n",
                plan->arena_bytes, plan->kept_bytes, plan->packed_bytes, plan->loading_bytes);
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++) {
        const lamna_program *program = &plan->programs[stage];
        double flops = 0;
        for (size_t i = 0; i < program->count; i++) flops += program->dispatches[i].flops;
        lamna_print(out, "\n%s: %zu dispatches, %.0f FLOP\n", lamna_stage_name(stage),
                    program->count, flops);
        for (size_t i = 0; i < program->count; i++) {
            const lamna_dispatch *dispatch = &program->dispatches[i];
            lamna_print(out, "%5zu ", i);
            lamna_dispatch_describe(dispatch, out);
            lamna_print(out, " :");
            print_operand(plan, &dispatch->result, out);
            lamna_print(out, " <-");
            for (size_t j = 0; j < dispatch->operand_count; j++)
                print_operand(plan, &dispatch->operands[j], out);
            lamna_print(out, "  ; %s\n", dispatch->name);
        }
    }
}
