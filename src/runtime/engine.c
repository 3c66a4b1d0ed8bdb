// An engine's life: preparing plans, finding them memory, and letting them go.
#include "base/file.h"
#include "base/system.h"
#include "runtime/private.h"

enum { USUAL_PLANS = 128, USUAL_PLAN_BYTES = 512 << 20 };

static void destroy(lamna_engine *engine, lamna_prepared *prepared) {
    for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++)
        if (prepared->execs[stage]) engine->device->backend->discard(prepared->execs[stage]);
    lamna_flights_destroy(engine, prepared);
    lamna_store_leave(engine, prepared->store);
    lamna_block_free(engine, &prepared->kept);
    lamna_plan_free(prepared->plan);
    lamna_free(prepared->regions);
    lamna_free(prepared->name);
    lamna_free(prepared);
}

static void destroy_evicted(lamna_engine *engine) {
    lamna_cached *item = lamna_cache_collect(&engine->plans);
    if (item) (void)lamna_engine_wait(engine, 0, NULL);
    for (lamna_cached *next; item; item = next) {
        next = item->next_evicted;
        destroy(engine, (lamna_prepared *)item);
    }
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
    while (lamna_cache_evict(&engine->plans)) continue;
    destroy_evicted(engine);
    lamna_arena_free(engine, &engine->arena);
    engine->arena_era++;
    lamna_engine_leave(engine);
}

void lamna_engine_close(lamna_engine *engine) {
    if (!engine) return;
    if (engine->dropped) (void)lamna_engine_wait(engine, 0, NULL);
    lamna_flights_land(engine);
    while (lamna_cache_evict(&engine->plans)) continue;
    destroy_evicted(engine);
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

// Memory.

size_t lamna_engine_room(lamna_engine *engine) {
    size_t room = engine->device->backend->available(engine->device) +
                  lamna_engine_count(engine).device_bytes;
    return engine->memory_limit ? LAMNA_MIN(room, engine->memory_limit) : room;
}

static size_t spare_bytes(lamna_engine *engine) {
    size_t room = lamna_engine_room(engine), held = lamna_engine_count(engine).device_bytes;
    return room - LAMNA_MIN(held, room);
}

static bool too_large(lamna_engine *engine, size_t needed, size_t available, lamna_error *err) {
    if (lamna_engine_room(engine) == engine->memory_limit)
        return lamna_fail(
            err, LAMNA_NO_MEMORY,
            "this needs %.0f MB of memory, and the limit leaves %.0f MB; raise the limit, "
            "ask for a smaller size or batch, or use a smaller model",
            (double)needed / 1e6, (double)available / 1e6);
    return lamna_fail(err, LAMNA_NO_MEMORY,
                      "this needs %.1f GB of memory, and %s has %.1f GB free; ask for a smaller "
                      "size or batch, use a smaller model, or close other programs",
                      (double)needed / 1e9, engine->device->name, (double)available / 1e9);
}

bool lamna_block_alloc(lamna_engine *engine, size_t bytes, lamna_block *out, lamna_error *err) {
    lamna_device *device = engine->device;
    *out = (lamna_block){0};
    if (bytes == 0) return true;
    for (size_t available; (available = spare_bytes(engine)) < bytes;) {
        if (lamna_stores_shrink(engine)) continue;
        if (!lamna_cache_evict(&engine->plans)) return too_large(engine, bytes, available, err);
        destroy_evicted(engine);
    }
    if (!device->backend->alloc(device, bytes, &out->address, err)) return false;
    out->bytes = bytes;

    lamna_lock_enter(&engine->counting);
    lamna_engine_counters *counters = &engine->counters;
    counters->device_bytes += bytes;
    counters->peak_device_bytes = LAMNA_MAX(counters->peak_device_bytes, counters->device_bytes);
    lamna_lock_leave(&engine->counting);
    return true;
}

void lamna_block_free(lamna_engine *engine, lamna_block *block) {
    if (block->bytes) engine->device->backend->free(engine->device, block->address);
    LAMNA_TALLY(engine, device_bytes -= block->bytes);
    *block = (lamna_block){0};
}

bool lamna_arena_alloc(lamna_engine *engine, size_t bytes, lamna_arena *out, lamna_error *err) {
    const size_t largest = engine->device->target.largest_block;
    *out = (lamna_arena){0};
    while (out->bytes < bytes) {
        const size_t part = largest ? LAMNA_MIN(bytes - out->bytes, largest) : bytes;
        if (!LAMNA_PUSH(out->blocks, err, (lamna_block){0}) ||
            !lamna_block_alloc(engine, part, &out->blocks.items[out->blocks.count - 1], err)) {
            lamna_arena_free(engine, out);
            return false;
        }
        out->bytes += part;
    }
    return true;
}

lamna_address lamna_arena_at(const lamna_arena *arena, size_t offset) {
    for (size_t i = 0; i < arena->blocks.count; offset -= arena->blocks.items[i++].bytes)
        if (offset < arena->blocks.items[i].bytes) return arena->blocks.items[i].address + offset;
    return 0;
}

void lamna_arena_free(lamna_engine *engine, lamna_arena *arena) {
    for (size_t i = 0; i < arena->blocks.count; i++)
        lamna_block_free(engine, &arena->blocks.items[i]);
    lamna_free(arena->blocks.items);
    *arena = (lamna_arena){0};
}

// Preparing. It runs outside the job lock, on any thread.

// Whether the plan would fit if the engine let go of everything else.
static bool check_fit(lamna_engine *engine, const lamna_plan *plan, lamna_error *err) {
    size_t needed = plan->packed_bytes + plan->kept_bytes + plan->arena_bytes + plan->state_bytes;
    size_t available = lamna_engine_room(engine);
    return needed <= available || too_large(engine, needed, available, err);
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
    return ok && check_fit(engine, *plan, err);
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

static lamna_cached *prepare(void *context, lamna_error *err) {
    const order *o = context;
    lamna_engine *engine = o->engine;
    const double start = lamna_seconds();
    lamna_prepared *prepared = lamna_alloc(1, sizeof *prepared, err);
    if (!prepared) return NULL;
    prepared->network = o->recipe->network;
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
    lamna_hash key = lamna_hash_bytes(recipe->network, &recipe->variant, sizeof recipe->variant);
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

// Placing.

static bool grow_arena(lamna_engine *engine, size_t bytes, lamna_error *err) {
    if (bytes <= engine->arena.bytes) return true;
    lamna_arena_free(engine, &engine->arena);
    engine->arena_era++;
    return lamna_arena_alloc(engine, bytes, &engine->arena, err);
}

static bool record(lamna_engine *engine, const lamna_routine *routine, lamna_error *err) {
    lamna_prepared *prepared = routine->prepared;
    if (routine->state.bytes != prepared->plan->state_bytes)
        return lamna_fail(err, LAMNA_INVALID, "%s needs a state of %zu bytes, not %zu",
                          prepared->name, prepared->plan->state_bytes, routine->state.bytes);
    if (lamna_routine_is_placed(routine)) return true;
    const double start = lamna_seconds();
    const lamna_plan *plan = prepared->plan;
    for (size_t i = 1; i < plan->regions.count; i++) {
        const lamna_region *region = &plan->regions.items[i];
        if (region->kind == LAMNA_REGION_PACKED || region->kind == LAMNA_REGION_LENT ||
            region->stage == LAMNA_STAGE_LOAD)
            continue;
        const lamna_address own =
            region->kind == LAMNA_REGION_STATE ? routine->state.address : prepared->kept.address;
        prepared->regions[i] = region->kind == LAMNA_REGION_ARENA
                                   ? lamna_arena_at(&engine->arena, region->offset)
                                   : own + region->offset;
    }
    prepared->state = routine->state.address;
    prepared->bound = true;
    prepared->arena_era = engine->arena_era;
    for (lamna_stage stage = LAMNA_STAGE_REQUEST; stage < LAMNA_STAGE_COUNT; stage++)
        if (prepared->bound && prepared->execs[stage])
            prepared->bound =
                engine->device->backend->bind(prepared->execs[stage], prepared->regions, err);
    LAMNA_TALLY(engine, prepare_seconds += lamna_seconds() - start);
    return prepared->bound || lamna_fail_within(err, "%s", prepared->name);
}

static bool keep(lamna_engine *engine, lamna_prepared *prepared, lamna_error *err) {
    return prepared->kept.bytes ||
           lamna_block_alloc(engine, prepared->plan->kept_bytes, &prepared->kept, err);
}

bool lamna_engine_place(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                        lamna_error *err) {
    destroy_evicted(engine);
    size_t arena = 0;
    for (size_t i = 0; i < count; i++) {
        lamna_prepared *prepared = routines[i]->prepared;
        arena = LAMNA_MAX(arena, prepared->plan->arena_bytes);
        if (!keep(engine, prepared, err) || !lamna_store_load(routines[i], err)) return false;
    }
    if (!grow_arena(engine, arena, err)) return false;
    for (size_t i = 0; i < count; i++)
        if (!record(engine, routines[i], err)) return false;
    return true;
}

// Leaves only what plans keep, and marks every plan as no longer placed.
static bool vacate(lamna_engine *engine, lamna_hash next, lamna_error *err) {
    if (!lamna_engine_wait(engine, 0, err)) return false;
    lamna_stores_empty(engine);
    lamna_arena_free(engine, &engine->arena);
    engine->arena_era++;
    engine->turn = next;
    return true;
}

bool lamna_engine_place_in_turn(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                                lamna_error *err) {
    if (!vacate(engine, (lamna_hash){0}, err)) return false;
    for (size_t i = 0; i < count; i++) {
        lamna_prepared *prepared = routines[i]->prepared;
        const lamna_region *regions = prepared->plan->regions.items;
        if (!keep(engine, prepared, err)) return false;
        for (size_t r = 1; r < prepared->plan->regions.count; r++)
            if (regions[r].kind == LAMNA_REGION_KEPT)
                prepared->regions[r] = prepared->kept.address + regions[r].offset;
        routines[i]->in_turn = true;
    }
    return true;
}

// A graph without weights is small, and runs beside whichever network is there.
bool lamna_routine_take_turn(lamna_routine *routine, lamna_error *err) {
    lamna_engine *engine = routine->engine;
    const lamna_hash network = routine->prepared->network;
    if (routine->in_turn && routine->weights.find && !lamna_hash_equal(engine->turn, network) &&
        !vacate(engine, network, err))
        return false;
    // The arena may move, and a program may be bound again.
    return (lamna_routine_is_placed(routine) || lamna_engine_wait(engine, 0, err)) &&
           lamna_engine_place(engine, &routine, 1, err);
}
