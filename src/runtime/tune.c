// Tuning: the costliest shapes of an engine's plans, each raced, and the winners stored.
#include "runtime/private.h"
#include "runtime/race.h"
#include "runtime/tuning.h"

#include <stdlib.h>

enum { USUAL_SHAPES = 48, USUAL_SCHEDULES = 12 };

static const double least_gain = 1.03; // below which a win may be noise

typedef struct {
    const char *description;
    lamna_dispatch dispatch;
    size_t uses;
} shape;

typedef struct {
    LAMNA_LIST(shape) shapes;
    lamna_table known; // by description
    lamna_pool pool;
} survey;

// Another kernel may have taken the dispatch, such as a library's.
static bool runs_in_tiles(lamna_exec *exec, size_t index) {
    const lamna_device *device = exec->device;
    lamna_tiling tiling;
    return device->backend->time && device->backend->engine && device->backend->is_gpu &&
           lamna_tiling_choose(&exec->program->dispatches[index], &device->target, &tiling) &&
           strstr(device->backend->engine(exec, index), tiling.name);
}

static bool add_shape(survey *s, const lamna_dispatch *d, const char *description, lamna_hash key,
                      lamna_error *err) {
    const shape found = {lamna_pool_strdup(&s->pool, description, err),
                         {d->op, d->attributes, .result = d->result,
                          .operands = lamna_pool_copy(&s->pool, d->operands,
                                                      d->operand_count * sizeof *d->operands, err),
                          .operand_count = d->operand_count, .flops = d->flops, .bytes = d->bytes},
                         1};
    return found.description && found.dispatch.operands &&
           lamna_table_put(&s->known, key, s->shapes.count, err) &&
           LAMNA_PUSH(s->shapes, err, found);
}

static bool note_dispatch(survey *s, lamna_exec *exec, size_t index, lamna_error *err) {
    const lamna_dispatch *d = &exec->program->dispatches[index];
    lamna_buffer text = {0};
    lamna_dispatch_describe(d, &text);
    bool ok = lamna_buffer_check(&text, err);
    const lamna_hash key = lamna_hash_bytes((lamna_hash){0}, text.data, text.size);
    size_t at;
    if (ok && lamna_table_find(&s->known, key, &at))
        s->shapes.items[at].uses++;
    else if (ok && runs_in_tiles(exec, index))
        ok = add_shape(s, d, text.data, key, err);
    lamna_buffer_release(&text);
    return ok;
}

static bool note_plan(void *context, const lamna_prepared *prepared, lamna_error *err) {
    lamna_exec *exec = prepared->execs[LAMNA_STAGE_STEP];
    for (size_t i = 0; exec && i < exec->program->count; i++)
        if (!note_dispatch(context, exec, i, err)) return false;
    return true;
}

// A GPU does about 200 operations in the time that it moves a byte.
static double weight_of(const shape *s) {
    return (double)s->uses * (s->dispatch.flops + 200 * s->dispatch.bytes);
}

static int heavier_first(const void *left, const void *right) {
    const double a = weight_of(left), b = weight_of(right);
    return a != b ? (a < b) - (a > b)
                  : strcmp(((const shape *)left)->description, ((const shape *)right)->description);
}

static bool tune_shape(lamna_engine *engine, const shape *s, const lamna_tune_options *options,
                       lamna_tuned_shape report, lamna_error *err) {
    lamna_tiling tilings[LAMNA_MOST_TILINGS];
    lamna_race_result results[LAMNA_MOST_TILINGS];
    lamna_timed_schedule timed[LAMNA_MOST_TILINGS];
    report.schedules = timed;
    report.count = lamna_tilings_list(&s->dispatch, &engine->device->target, tilings);
    report.count = LAMNA_MIN(report.count,
                             options->most_schedules ? options->most_schedules : USUAL_SCHEDULES);
    if (!lamna_race(engine, &s->dispatch, tilings, report.count, results, err))
        return lamna_fail_within(err, "tuning %s", s->description);

    double to_beat = results[0].seconds / least_gain;
    for (size_t i = 0; i < report.count; i++) {
        const bool refused = results[i].refusal.code != LAMNA_OK;
        timed[i] = (lamna_timed_schedule){tilings[i].name, results[i].seconds,
                                          refused ? results[i].refusal.message : NULL};
        if (!refused && results[i].seconds < to_beat) to_beat = results[i].seconds, report.kept = i;
    }
    if (!lamna_tuning_store(engine->device, s->description,
                            report.kept ? tilings[report.kept].name : NULL, err))
        return false;
    if (options->tuned) options->tuned(options->context, &report);
    return true;
}

bool lamna_engine_tune(lamna_engine *engine, const lamna_tune_options *options, lamna_error *err) {
    survey s = {0};
    bool ok = lamna_engine_drain(engine, note_plan, &s, err);
    if (s.shapes.count) qsort(s.shapes.items, s.shapes.count, sizeof(shape), heavier_first);
    const size_t total =
        LAMNA_MIN(s.shapes.count, options->most_shapes ? options->most_shapes : USUAL_SHAPES);
    for (size_t i = 0; ok && i < total; i++) {
        const shape *next = &s.shapes.items[i];
        const lamna_tuned_shape report = {next->description, next->uses, .number = i + 1,
                                          .total = total};
        ok = options->cancelled && options->cancelled(options->context)
                 ? lamna_fail(err, LAMNA_CANCELLED, "cancelled")
                 : tune_shape(engine, next, options, report, err);
    }
    lamna_free(s.shapes.items);
    lamna_table_release(&s.known);
    lamna_pool_release(&s.pool);
    return ok;
}
