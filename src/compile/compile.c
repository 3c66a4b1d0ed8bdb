#include "compile/compile.h"

#include "base/file.h"
#include "compile/lower.h"
#include "compile/rewrite.h"

static void copy(lamna_rewrite *r) {
    lamna_rewrite_run(r, NULL);
}

// From here on, a value takes the stage of the latest thing that it reads.
static void assign_stages(lamna_rewrite *r) {
    r->to->staged = true;
    copy(r);
}

// The last step of each pass leaves no dead node behind.
static const struct {
    const char *name;
    lamna_pass bit; // 0: it always runs
    void (*steps[8])(lamna_rewrite *);
} passes[] = {
    {"simplify",
     LAMNA_PASS_SIMPLIFY,
     {lamna_share_equals, lamna_merge_siblings, lamna_simplify_forms, copy}},
    {"pad",
     0,
     {lamna_spell_out_attention, lamna_join_pictures, lamna_reform_convolutions, lamna_pad_channels,
      copy}},
    {"stage", LAMNA_PASS_STAGE, {assign_stages}},
    {"fuse",
     LAMNA_PASS_FUSE,
     {lamna_fuse_epilogues, lamna_narrow_to_fp8, lamna_fold_layer_norms, lamna_attend_in_matmuls,
      lamna_take_shortcuts, lamna_fuse_formulas, lamna_pass_moments_on}},
    {"arrange", 0, {lamna_arrange_operands, lamna_share_packs, copy}},
    {"reuse", LAMNA_PASS_REUSE}, // the memory planner's
};

bool lamna_passes_parse(const char *names, unsigned *bits, lamna_error *err) {
    *bits = 0;
    for (size_t length; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        unsigned bit = 0;
        for (size_t i = 0; i < LAMNA_COUNT(passes); i++)
            if (strlen(passes[i].name) == length && strncmp(passes[i].name, names, length) == 0)
                bit = passes[i].bit;
        if (!bit)
            return lamna_fail(err, LAMNA_INVALID,
                              "\"%.*s\" is not a pass; choose from simplify, stage, fuse and reuse",
                              (int)length, names);
        *bits |= bit;
    }
    return true;
}

typedef struct {
    const lamna_target *target;
    lamna_compile_options options;
    const lamna_graph *graph; // the caller's, or `owned`
    lamna_graph *owned;
    int dumped;
} compilation;

static bool run_step(compilation *c, void (*step)(lamna_rewrite *), lamna_error *err) {
    lamna_rewrite r = {c->graph, lamna_graph_create(err), c->target};
    r.moved = lamna_alloc(c->graph->nodes.count, sizeof *r.moved, err);
    r.readers = lamna_count_readers(c->graph, err);
    bool ok = r.to && r.moved && r.readers;
    if (ok) {
        r.to->staged = c->graph->staged;
        r.to->fp8 = c->graph->fp8;
        step(&r);
        ok = lamna_graph_check(r.to, err);
    }
    lamna_free(r.readers);
    lamna_free(r.moved);
    lamna_graph_free(c->owned);
    c->graph = c->owned = r.to;
    return ok;
}

// Writes the plan, or without one the graph.
static bool dump(compilation *c, const char *name, const lamna_plan *plan, lamna_error *err) {
    if (!c->options.dump) return true;
    lamna_buffer text = {0};
    if (plan)
        lamna_plan_print(plan, &text);
    else
        lamna_graph_print(c->graph, &text);
    char *path = lamna_format(err, "%s.%d-%s.txt", c->options.dump, c->dumped++, name);
    bool ok = path && lamna_buffer_check(&text, err) &&
              lamna_file_write(path, text.data, text.size, LAMNA_DISPOSABLE, err);
    lamna_free(path);
    lamna_buffer_release(&text);
    return ok;
}

static bool run_passes(compilation *c, lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(passes); i++) {
        if (c->options.skipped & passes[i].bit || !passes[i].steps[0]) continue;
        for (size_t step = 0; passes[i].steps[step]; step++)
            if (!run_step(c, passes[i].steps[step], err)) return false;
        if (!dump(c, passes[i].name, NULL, err)) return false;
    }
    return true;
}

static bool lower(const compilation *c, lamna_plan *plan, lamna_error *err) {
    if (!lamna_lower(c->graph, c->target, plan, err)) return false;
    for (size_t i = 0; c->options.lends_ports && i < plan->ports.count; i++)
        plan->regions.items[plan->ports.items[i].region].kind = LAMNA_REGION_LENT;
    return true;
}

bool lamna_compile(const lamna_graph *graph, const lamna_target *target,
                   const lamna_compile_options *options, lamna_plan **out, lamna_error *err) {
    compilation c = {target, .graph = graph};
    if (options) c.options = *options;

    lamna_plan *plan = lamna_alloc(1, sizeof *plan, err);
    bool ok = plan && lamna_graph_check(graph, err) && dump(&c, "built", NULL, err) &&
              run_passes(&c, err) && lower(&c, plan, err) &&
              lamna_plan_memory(plan, !(c.options.skipped & LAMNA_PASS_REUSE),
                                target->largest_block, err) &&
              dump(&c, "plan", plan, err);
    lamna_graph_free(c.owned);
    if (!ok) lamna_plan_free(plan);
    *out = ok ? plan : NULL;
    return ok;
}
