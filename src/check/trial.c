#include "check/trial.h"

#include "check/guards.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

enum { BATCH = 1024, ELEMENT_ALLOWANCE = 8 };

// SplitMix64.
static uint64_t next_bits(trial *t) {
    uint64_t z = t->seed += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

uint32_t trial_below(trial *t, uint32_t bound) {
    return (uint32_t)(next_bits(t) % bound);
}

// The sum of three numbers that are uniform in (-1, 1) has a spread of 1.
static float next_number(trial *t) {
    uint64_t bits = next_bits(t), mask = (1 << 21) - 1;
    int64_t sum = (int64_t)((bits & mask) + (bits >> 21 & mask) + (bits >> 42 & mask));
    return (float)sum * 0x1p-20F - 3;
}

static trial_tensor new_tensor(trial *t, const char *kind, size_t number, lamna_type type) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s%zu", kind, number);
    return (trial_tensor){lamna_pool_strdup(&t->pool, name, &t->g->error), type,
                          lamna_pool_alloc(&t->pool, lamna_type_bytes(type), 1, &t->g->error)};
}

static void scatter(trial *t, const trial_tensor *tensor, float mean, float spread) {
    size_t count = (size_t)lamna_shape_count(tensor->type.shape), size = lamna_dtype_size(t->dtype);
    for (size_t first = 0; tensor->data && first < count; first += BATCH) {
        size_t batch = LAMNA_MIN(BATCH, count - first);
        float exact[BATCH], rounded[BATCH];
        for (size_t i = 0; i < batch; i++) exact[i] = mean + spread * next_number(t);
        lamna_convert(rounded, t->rounding, exact, LAMNA_F32, batch);
        lamna_convert((char *)tensor->data + first * size, t->dtype, rounded, t->rounding, batch);
    }
}

static lamna_value add_input(trial *t, trial_tensor tensor, lamna_stage stage) {
    if (!LAMNA_PUSH(t->inputs, &t->g->error, tensor)) return 0;
    return lamna_input(t->g, tensor.name, tensor.type, stage);
}

lamna_value trial_input_around(trial *t, lamna_shape shape, lamna_stage stage, float mean,
                               float spread) {
    trial_tensor tensor = new_tensor(t, "in", t->inputs.count, (lamna_type){t->dtype, shape});
    scatter(t, &tensor, mean, spread);
    return add_input(t, tensor, stage);
}

lamna_value trial_input(trial *t, lamna_shape shape) {
    return trial_input_around(t, shape, LAMNA_STAGE_STEP, 0, 1);
}

lamna_value trial_input_of(trial *t, lamna_type type, const float *cycle, size_t period) {
    trial_tensor tensor = new_tensor(t, "in", t->inputs.count, type);
    for (size_t i = 0; tensor.data && i < (size_t)lamna_shape_count(type.shape); i++)
        lamna_number_store(type.dtype, tensor.data, i, cycle[i % period]);
    return add_input(t, tensor, LAMNA_STAGE_STEP);
}

lamna_value trial_weight(trial *t, lamna_shape shape, float spread) {
    trial_tensor tensor = new_tensor(t, "weight", t->weights.count, (lamna_type){t->dtype, shape});
    scatter(t, &tensor, 0, spread);
    if (!LAMNA_PUSH(t->weights, &t->g->error, tensor)) return 0;
    return lamna_weight(t->g, tensor.name, tensor.type);
}

lamna_value trial_weight_of(trial *t, lamna_type type, const float *numbers) {
    trial_tensor tensor = new_tensor(t, "weight", t->weights.count, type);
    if (!tensor.data || !LAMNA_PUSH(t->weights, &t->g->error, tensor)) return 0;
    lamna_convert(tensor.data, type.dtype, numbers, LAMNA_F32,
                  (size_t)lamna_shape_count(type.shape));
    return lamna_weight(t->g, tensor.name, type);
}

void trial_output(trial *t, lamna_value value) {
    trial_tensor tensor = new_tensor(t, "out", t->outputs.count, lamna_node_of(t->g, value)->type);
    if (LAMNA_PUSH(t->outputs, &t->g->error, tensor)) lamna_output(t->g, tensor.name, value);
}

static void build(lamna_graph *graph, void *context) {
    trial *t = context;
    t->g = graph;
    t->build(t);
    t->g = NULL;
}

static bool find_weight(void *context, const char *name, lamna_shape shape, lamna_host_tensor *out,
                        lamna_error *err) {
    const trial *t = context;
    for (size_t i = 0; i < t->weights.count; i++) {
        const trial_tensor *weight = &t->weights.items[i];
        if (strcmp(weight->name, name) != 0 || !lamna_shape_equal(weight->type.shape, shape))
            continue;
        *out = (lamna_host_tensor){.dtype = weight->type.dtype, .data = weight->data};
        return true;
    }
    return lamna_fail(err, LAMNA_NOT_FOUND, "no weight %s %s", name, lamna_shape_text(shape).text);
}

static bool write_inputs(const trial *t, lamna_routine *routine, lamna_error *err) {
    for (size_t i = 0; i < t->inputs.count; i++) {
        const trial_tensor *in = &t->inputs.items[i];
        if (!lamna_routine_write(routine, in->name, in->data, lamna_type_bytes(in->type), err))
            return false;
    }
    return true;
}

static bool step(const trial *t, lamna_routine *routine, lamna_error *err) {
    if (!lamna_routine_run(routine, LAMNA_STAGE_STEP, err)) return false;
    for (size_t i = 0; i < t->outputs.count; i++) {
        const trial_tensor *out = &t->outputs.items[i];
        if (!lamna_routine_read(routine, out->name, out->data, lamna_type_bytes(out->type), err))
            return false;
    }
    return true;
}

static lamna_hash outputs_hash(const trial *t) {
    lamna_hash hash = {0};
    for (size_t i = 0; i < t->outputs.count; i++)
        hash = lamna_hash_bytes(hash, t->outputs.items[i].data,
                                lamna_type_bytes(t->outputs.items[i].type));
    return hash;
}

static bool step_again(const trial *t, lamna_routine *routine, lamna_error *err) {
    lamna_hash first = outputs_hash(t);
    if (!step(t, routine, err)) return false;
    return lamna_hash_equal(first, outputs_hash(t)) ||
           lamna_fail(err, LAMNA_INTERNAL, "a second step gave other bytes than the first");
}

static bool run(trial *t, lamna_engine *engine, bool twice, lamna_error *err) {
    static atomic_int trials;
    lamna_hash name = lamna_hash_number((lamna_hash){0}, ++trials);
    lamna_recipe recipe = {.name = "trial",
                           .network = name,
                           .build = build,
                           .context = t,
                           .weights = {.identity = name, .context = t, .find = find_weight}};
    lamna_device *device = lamna_engine_device(engine);
    lamna_routine *routine;
    if (!lamna_engine_acquire(engine, &recipe, &routine, err)) return false;

    lamna_engine_enter(engine);
    guards_watch(device, lamna_routine_plan(routine));
    bool ok = lamna_engine_place(engine, &routine, 1, err) && write_inputs(t, routine, err) &&
              lamna_routine_run(routine, LAMNA_STAGE_REQUEST, err) &&
              guards_poison_arena(device, err) && step(t, routine, err) &&
              (!twice || step_again(t, routine, err)) && guards_check(device, err);
    lamna_engine_leave(engine);
    lamna_routine_release(routine);
    return ok;
}

bool trial_run(trial *t, lamna_engine *engine, lamna_error *err) {
    return run(t, engine, true, err);
}

static bool keep_only_outputs(trial *t, lamna_error *err) {
    lamna_pool pool = {0};
    bool ok = true;
    for (size_t i = 0; i < t->outputs.count; i++) {
        trial_tensor *out = &t->outputs.items[i];
        out->name = lamna_pool_strdup(&pool, out->name, err);
        out->data = lamna_pool_copy(&pool, out->data, lamna_type_bytes(out->type), err);
        ok &= out->name && out->data;
    }
    lamna_pool_release(&t->pool);
    t->pool = pool;
    t->inputs.count = t->weights.count = 0;
    return ok;
}

bool trial_run_reference(trial *t, unsigned skipped_passes, lamna_error *err) {
    lamna_engine_options options = {.device = "ref", .skipped_passes = skipped_passes};
    lamna_engine *engine;
    if (!lamna_engine_open(&options, &engine, err)) return false;
    bool ok = run(t, engine, false, err) && keep_only_outputs(t, err);
    lamna_engine_close(engine);
    return ok;
}

bool trial_compile(trial *t, const lamna_target *target, unsigned skipped_passes, lamna_plan **out,
                   lamna_error *err) {
    lamna_graph *graph = lamna_graph_create(err);
    if (!graph) return false;
    build(graph, t);
    lamna_compile_options options = {.skipped = skipped_passes};
    bool ok = lamna_graph_check(graph, err) && lamna_compile(graph, target, &options, out, err);
    lamna_graph_free(graph);
    return ok;
}

static double element(const trial_tensor *tensor, size_t index) {
    return lamna_number_load(tensor->type.dtype, tensor->data, index);
}

// The root mean square of the finite elements.
static double typical_size(const trial_tensor *tensor, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double value = element(tensor, i);
        if (isfinite(value)) sum += value * value;
    }
    return sqrt(sum / (double)count);
}

static double distance(double got, double want) {
    if (got == want || (isnan(got) && isnan(want))) return 0;
    return isfinite(got) && isfinite(want) ? fabs(got - want) : INFINITY;
}

static lamna_shape_name index_text(lamna_shape shape, size_t index) {
    for (int axis = shape.rank; axis-- > 0;) {
        size_t size = (size_t)shape.dims[axis];
        shape.dims[axis] = (int64_t)(index % size);
        index /= size;
    }
    return lamna_shape_text(shape);
}

static bool compare(const trial_tensor *got, const trial_tensor *want, double tolerance,
                    lamna_error *err) {
    const lamna_shape shape = want->type.shape;
    size_t count = (size_t)lamna_shape_count(shape), worst = 0, wrong = 0, first = 0, last = 0;
    double typical = typical_size(want, count), squares = 0, largest = 0;
    if (typical == 0) typical = 1;
    if (!lamna_dtype_is_float(want->type.dtype)) tolerance = 0;

    for (size_t i = 0; i < count; i++) {
        double wanted = element(want, i), off = distance(element(got, i), wanted);
        double relative = off / (typical + (isfinite(wanted) ? fabs(wanted) : 0));
        squares += off * off;
        if (relative > largest) largest = relative, worst = i;
        if (relative <= ELEMENT_ALLOWANCE * tolerance) continue;
        if (wrong++ == 0) first = i;
        last = i;
    }
    double error = sqrt(squares / (double)count) / typical;
    if (!wrong && error <= tolerance) return true;
    return lamna_fail(err, LAMNA_NUMERIC,
                      "%s %s: relative error %.2g (limit %.2g); worst at %s: %.8g, not %.8g; "
                      "%zu of %zu wrong, from %s to %s",
                      want->name, lamna_shape_text(shape).text, error, tolerance,
                      index_text(shape, worst).text, element(got, worst), element(want, worst),
                      wrong, count, index_text(shape, first).text, index_text(shape, last).text);
}

bool trial_compare(const trial *got, const trial *want, double tolerance, lamna_error *err) {
    if (!want->outputs.count || got->outputs.count != want->outputs.count)
        return lamna_fail(err, LAMNA_INTERNAL, "%zu outputs against %zu", got->outputs.count,
                          want->outputs.count);
    for (size_t i = 0; i < want->outputs.count; i++)
        if (!compare(&got->outputs.items[i], &want->outputs.items[i], tolerance, err)) return false;
    return true;
}

void trial_release(trial *t) {
    lamna_free(t->inputs.items);
    lamna_free(t->weights.items);
    lamna_free(t->outputs.items);
    lamna_pool_release(&t->pool);
    *t = (trial){0};
}
