// An engine's life: preparing plans, and letting them go.
#include "base/file.h"
#include "base/system.h"
#include "runtime/private.h"
#include "runtime/tuning.h"

enum { USUAL_PLANS = 128, USUAL_PLAN_BYTES = 512 << 20 };

static void destroy(lamna_engine *engine, lamna_prepared *prepared) {
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++)
        if (prepared->execs[stage]) engine->device->backend->discard(prepared->execs[stage]);
    lamna_flights_destroy(engine, prepared);
    if (prepared->stream) lamna_engine_end_stream(engine);
    lamna_store_leave(engine, prepared->store);
    lamna_block_free(engine, &prepared->kept);
    lamna_plan_free(prepared->plan);
    lamna_free(prepared->regions);
    lamna_free(prepared->name);
    lamna_free(prepared);
}

void lamna_engine_sweep(lamna_engine *engine) {
    lamna_cached *item = lamna_cache_collect(&engine->plans);
    if (item) (void)lamna_engine_wait(engine, 0, NULL);
    for (lamna_cached *next; item; item = next) {
        next = item->next_evicted;
        destroy(engine, (lamna_prepared *)item);
    }
}

bool lamna_engine_evict(lamna_engine *engine) {
    const bool any = lamna_cache_evict(&engine->plans);
    lamna_engine_sweep(engine);
    return any;
}

bool lamna_engine_drain(lamna_engine *engine,
                        bool (*visit)(void *context, const lamna_prepared *, lamna_error *),
                        void *context, lamna_error *err) {
    while (lamna_cache_evict(&engine->plans)) continue;
    bool ok = lamna_engine_wait(engine, 0, err);
    for (lamna_cached *item = lamna_cache_collect(&engine->plans), *next; item; item = next) {
        next = item->next_evicted;
        ok = ok && visit(context, (lamna_prepared *)item, err);
        destroy(engine, (lamna_prepared *)item);
    }
    lamna_engine_drop_arena(engine);
    return ok;
}

bool lamna_engine_open(const lamna_engine_options *options, lamna_engine **out, lamna_error *err) {
    const lamna_engine_options given = options ? *options : (lamna_engine_options){0};
    lamna_engine *engine = *out = lamna_alloc(1, sizeof *engine, err);
    if (!engine) return false;
    lamna_lock_init(&engine->job);
    lamna_lock_init(&engine->flying);
    lamna_lock_init(&engine->counting);
    engine->skipped_passes = given.skipped_passes;
    engine->memory_limit = given.memory_limit;
    engine->limit_is_total = given.limit_is_total;

    bool ok =
        lamna_cache_init(&engine->plans, given.most_plans ? given.most_plans : USUAL_PLANS,
                         given.most_plan_bytes ? given.most_plan_bytes : USUAL_PLAN_BYTES, err) &&
        lamna_device_open_as(given.device, given.target, given.dump != NULL, &engine->device, err);
    if (ok && given.dump) {
        engine->dump = lamna_strdup(given.dump, err);
        ok = engine->dump && lamna_folder_create(given.dump, err);
    }
    if (ok) return true;
    lamna_engine_close(engine);
    *out = NULL;
    return false;
}

void lamna_engine_trim(lamna_engine *engine) {
    lamna_engine_enter(engine);
    (void)lamna_engine_wait(engine, 0, NULL);
    lamna_flights_land(engine);
    while (lamna_engine_evict(engine)) continue;
    lamna_engine_drop_arena(engine);
    lamna_engine_leave(engine);
}

void lamna_engine_close(lamna_engine *engine) {
    if (!engine) return;
    if (engine->dropped) (void)lamna_engine_wait(engine, 0, NULL);
    lamna_flights_land(engine);
    while (lamna_engine_evict(engine)) continue;
    lamna_arena_free(engine, &engine->arena);
    lamna_device_close(engine->device);
    lamna_cache_release(&engine->plans);
    lamna_lock_destroy(&engine->counting);
    lamna_lock_destroy(&engine->flying);
    lamna_lock_destroy(&engine->job);
    lamna_free(engine->dump);
    lamna_free(engine);
}

lamna_device *lamna_engine_device(lamna_engine *engine) {
    return engine->device;
}

void lamna_engine_enter(lamna_engine *engine) {
    lamna_lock_enter(&engine->job);
}

void lamna_engine_leave(lamna_engine *engine) {
    lamna_lock_leave(&engine->job);
}

bool lamna_engine_wait(lamna_engine *engine, int pending, lamna_error *err) {
    return engine->device->backend->wait(engine->device, pending, err);
}

lamna_engine_counters lamna_engine_count(lamna_engine *engine) {
    lamna_cache_counters cache = lamna_cache_count(&engine->plans);
    lamna_lock_enter(&engine->counting);
    lamna_engine_counters counters = engine->counters;
    lamna_lock_leave(&engine->counting);
    counters.plans = cache.entries;
    counters.hits = cache.hits;
    counters.misses = cache.misses;
    counters.evictions = cache.evictions;
    return counters;
}

// Preparing. It runs outside the job lock, on any thread.

// Whether the plan would fit if the engine let go of everything but `others` bytes.
static bool check_fit(lamna_engine *engine, const lamna_weight_source *source,
                      const lamna_plan *plan, size_t others, lamna_error *err) {
    const size_t room = lamna_engine_room(engine);
    const size_t rest = others + plan->kept_bytes + plan->arena_bytes + plan->state_bytes;
    size_t weights = plan->packed_bytes;
    if (weights + rest > room && lamna_may_stream(engine, source) &&
        !lamna_stream_least(plan, &weights, err))
        return false;
    return weights + rest <= room || lamna_engine_lacks(engine, weights + rest, room, err);
}

bool lamna_routine_check_fit(const lamna_routine *routine, size_t others, lamna_error *err) {
    return check_fit(routine->engine, &routine->weights, routine->prepared->plan, others, err) ||
           lamna_fail_within(err, "%s", routine->prepared->name);
}

static bool compile(lamna_engine *engine, const lamna_recipe *recipe, const char *dump,
                    lamna_plan **plan, lamna_error *err) {
    lamna_graph *graph = lamna_graph_create(err);
    if (!graph) return false;
    if (!recipe->graph) recipe->build(graph, recipe->context);
    lamna_compile_options options = {engine->skipped_passes, dump, recipe->lends_ports};
    bool ok = lamna_compile(recipe->graph ? recipe->graph : graph, &engine->device->target,
                            &options, plan, err);
    lamna_graph_free(graph);
    return ok && lamna_tuning_apply(engine->device, *plan, err) &&
           check_fit(engine, &recipe->weights, *plan, 0, err);
}

typedef struct {
    lamna_engine *engine;
    const lamna_recipe *recipe;
} order;

static bool prepare_programs(const order *o, lamna_prepared *prepared, const char *dump,
                             lamna_error *err) {
    lamna_device *device = o->engine->device;
    if (!compile(o->engine, o->recipe, dump, &prepared->plan, err)) return false;
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++) {
        const lamna_program *program = &prepared->plan->programs[stage];
        if (program->count &&
            !device->backend->prepare(device, program, dump, &prepared->execs[stage], err))
            return false;
    }
    prepared->cached.bytes = prepared->plan->kept_bytes;
    prepared->regions = lamna_alloc(prepared->plan->regions.count, sizeof *prepared->regions, err);
    return prepared->regions != NULL;
}

static lamna_hash key_of(const lamna_recipe *recipe) {
    return lamna_hash_bytes(recipe->network, &recipe->variant, sizeof recipe->variant);
}

static lamna_cached *prepare(void *context, lamna_error *err) {
    const order *o = context;
    lamna_engine *engine = o->engine;
    const double start = lamna_seconds();
    lamna_prepared *prepared = lamna_alloc(1, sizeof *prepared, err);
    if (!prepared) return NULL;
    prepared->network = o->recipe->network;
    prepared->key = key_of(o->recipe);
    prepared->name = lamna_strdup(o->recipe->name ? o->recipe->name : "graph", err);

    lamna_lock_enter(&engine->counting);
    size_t serial = engine->dumps++;
    lamna_lock_leave(&engine->counting);
    char *dump = engine->dump && prepared->name
                     ? lamna_format(err, "%s/%zu-%s", engine->dump, serial, prepared->name)
                     : NULL;

    bool ok = prepared->name && (dump || !engine->dump) && prepare_programs(o, prepared, dump, err);
    lamna_free(dump);
    LAMNA_TALLY(engine, prepare_seconds += lamna_seconds() - start);
    if (ok) return &prepared->cached;
    if (prepared->name) lamna_error_prefix(err, "%s", prepared->name);
    destroy(engine, prepared);
    return NULL;
}

bool lamna_engine_acquire(lamna_engine *engine, const lamna_recipe *recipe, lamna_routine **out,
                          lamna_error *err) {
    const lamna_hash key = key_of(recipe);
    lamna_flights_land(engine);
    lamna_routine *routine = lamna_alloc(1, sizeof *routine, err);
    lamna_cached *item =
        routine ? lamna_cache_hold(&engine->plans, key, prepare, &(order){engine, recipe}, err)
                : NULL;
    if (item) *routine = (lamna_routine){engine, (lamna_prepared *)item, recipe->weights};
    if (!item) lamna_free(routine);
    *out = item ? routine : NULL;
    return item != NULL;
}

void lamna_routine_release(lamna_routine *routine) {
    if (!routine) return;
    lamna_cache_drop(&routine->engine->plans, &routine->prepared->cached);
    lamna_free(routine);
}
