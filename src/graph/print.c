// The text form of a graph:
//
//     %7 = conv(%4, %6, %3) stride=1 pad=1 : f16[2, 64, 64, 320] @step  ; conv_in
#include "graph/graph.h"

static void print_attributes(const lamna_attributes *a, lamna_buffer *out) {
    const struct {
        const char *name;
        double value, usual;
    } fields[] = {
        {"scale", a->scale, 1},      {"epsilon", a->epsilon},
        {"groups", a->groups},       {"axis", a->axis},
        {"stride", a->stride},       {"pad", a->pad},
        {"gated", a->gated},         {"causal", a->causal},
        {"uncentred", a->uncentred}, {"state", a->state},
        {"doubles", a->doubles},     {"measures", a->measures},
        {"measured", a->measured},   {"sinks", a->sinks},
        {"window", a->window},       {"interleaved", a->interleaved},
        {"sampling", a->sampling},   {"exact", a->exact},
        {"planar", a->planar},       {"top", a->corner[0]},
        {"left", a->corner[1]},      {"low", a->thresholds[0]},
        {"high", a->thresholds[1]},  {"attends", a->attends},
        {"shortcuts", a->shortcuts},
    };
    for (size_t i = 0; i < LAMNA_COUNT(fields); i++)
        if (fields[i].value != 0 && fields[i].value != fields[i].usual)
            lamna_print(out, " %s=%g", fields[i].name, fields[i].value);
    if (a->activation) lamna_print(out, " activation=%s", lamna_fn_name(a->activation));
}

// Terms are t0, t1, ...; the ones that a formula starts from are written where they are read.
static void print_term(const lamna_node *node, int index, lamna_buffer *out) {
    const lamna_term *term = &node->formula->terms[index];
    switch (term->fn) {
    case LAMNA_FN_RESULT: lamna_print(out, "it"); break;
    case LAMNA_FN_NUMBER: lamna_print(out, "%g", term->number); break;
    case LAMNA_FN_OPERAND:
        lamna_print(out, "%%%u", node->operands[lamna_op_own_operands(node->op) + term->a]);
        break;
    default: lamna_print(out, "t%d", index);
    }
}

static void print_formula(const lamna_node *node, lamna_buffer *out) {
    lamna_print(out, " {");
    for (int i = 0; i < node->formula->count; i++) {
        const lamna_term *term = &node->formula->terms[i];
        int arity = lamna_fn_arity(term->fn);
        if (arity == 0) continue;
        lamna_print(out, "t%d = %s(", i, lamna_fn_name(term->fn));
        print_term(node, term->a, out);
        lamna_print(out, arity == 2 ? ", " : "");
        if (arity == 2) print_term(node, term->b, out);
        lamna_print(out, "); ");
    }
    print_term(node, node->formula->count - 1, out);
    lamna_print(out, "}");
}

static void print_node(const lamna_node *node, lamna_buffer *out) {
    lamna_print(out, "%s", lamna_op_name(node->op));
    size_t shown = node->formula ? lamna_op_own_operands(node->op) : node->operand_count;
    for (size_t i = 0; i < shown; i++) {
        lamna_print(out, i ? ", " : "(");
        if (node->operands[i]) lamna_print(out, "%%%u", node->operands[i]);
        lamna_print(out, "%s%s", node->operands[i] ? "" : "-", i + 1 == shown ? ")" : "");
    }
    print_attributes(&node->attributes, out);
    if (node->formula) print_formula(node, out);
    if (node->layout) lamna_print(out, " %s", lamna_layout_text(node->layout).text);
    if (node->data && node->type.shape.rank == 0)
        lamna_print(out, " %g", lamna_number_load(node->type.dtype, node->data, 0));
    lamna_print(out, " : %s%s @%s%s%s\n", lamna_dtype_name(node->type.dtype),
                lamna_shape_text(node->type.shape).text, lamna_stage_name(node->stage),
                *node->name ? "  ; " : "", node->name);
}

void lamna_graph_print(const lamna_graph *graph, lamna_buffer *out) {
    for (lamna_value value = 1; value < graph->nodes.count; value++) {
        lamna_print(out, "%%%u = ", value);
        print_node(lamna_node_of(graph, value), out);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const lamna_graph_output *output = &graph->outputs.items[i];
        lamna_print(out, "%s %s = %%%u\n", output->into ? "carry" : "output", output->name,
                    output->value);
    }
}

const char *lamna_stage_name(lamna_stage stage) {
    static const char *const names[LAMNA_STAGE_COUNT] = {"load", "request", "step"};
    return names[stage];
}
