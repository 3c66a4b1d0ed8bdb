// Placing: giving plans their memory and their weights, together or in turn.
#include "base/system.h"
#include "runtime/private.h"

enum {
    CHANGE_ROOM = 4, // merging a LoRA takes up to this many times the bytes of its weight
    SLACK = 32,      // one part in so many stays free, for the driver and the small plans
    TRIES = 3,       // at a turn, while other programs take the memory that was free
};

void lamna_engine_drop_arena(lamna_engine *engine) {
    lamna_arena_free(engine, &engine->arena);
    engine->arena_era++;
}

static bool grow_arena(lamna_engine *engine, size_t bytes, lamna_error *err) {
    if (bytes <= engine->arena.bytes) return true;
    lamna_engine_drop_arena(engine);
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

void lamna_engine_end_stream(lamna_engine *engine) {
    if (!engine->streaming) return;
    lamna_stream_close(engine, engine->streaming->stream);
    engine->streaming->stream = NULL;
    engine->streaming = NULL;
    engine->turn = (lamna_hash){0};
}

// Leaves only what plans keep, and marks every plan as no longer placed.
static bool vacate(lamna_engine *engine, lamna_error *err) {
    if (!lamna_engine_wait(engine, 0, err)) return false;
    lamna_engine_end_stream(engine);
    lamna_stores_empty(engine);
    lamna_engine_drop_arena(engine);
    engine->turn = (lamna_hash){0};
    return true;
}

bool lamna_engine_place(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                        lamna_error *err) {
    lamna_engine_sweep(engine);
    for (size_t i = 0; i < count; i++) // a stream is for as long as memory is short
        if (routines[i]->prepared->stream && !routines[i]->in_turn && !vacate(engine, err))
            return false;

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

bool lamna_engine_place_in_turn(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                                lamna_error *err) {
    if (!vacate(engine, err)) return false;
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

// What a routine needs beside its weights: first to load them, and then to run.
static size_t working_bytes(const lamna_routine *routine) {
    const lamna_plan *plan = routine->prepared->plan;
    const lamna_program *load = &plan->programs[LAMNA_STAGE_LOAD];
    const bool changes = !lamna_hash_equal(routine->weights.changes, (lamna_hash){0});
    size_t largest = 0;
    for (const lamna_dispatch *d = load->dispatches; changes && d < load->dispatches + load->count;
         d++) {
        const size_t bytes =
            lamna_type_bytes((lamna_type){d->result.dtype, d->result.layout.shape});
        if (d->op == LAMNA_OP_WEIGHT) largest = LAMNA_MAX(largest, bytes);
    }
    return LAMNA_MAX(plan->arena_bytes, plan->loading_bytes + CHANGE_ROOM * largest);
}

static size_t room_for_weights(const lamna_routine *routine) {
    const size_t spare = lamna_engine_spare(routine->engine);
    return spare - LAMNA_MIN(working_bytes(routine) + spare / SLACK, spare);
}

// On a vacant device. It does nothing where all the weights fit, or where streaming saves nothing.
static bool start_stream(lamna_routine *routine, lamna_error *err) {
    lamna_engine *engine = routine->engine;
    lamna_prepared *prepared = routine->prepared;
    const lamna_plan *plan = prepared->plan;
    // Preparing an idle plan again costs less than streaming its share at every step.
    size_t room;
    while ((room = room_for_weights(routine)) < plan->packed_bytes && lamna_engine_evict(engine))
        continue;
    size_t least = plan->packed_bytes;
    if (least > room && !lamna_stream_least(plan, &least, err)) return false;
    if (least == plan->packed_bytes) return true;

    if (!lamna_stream_open(engine, plan, room, &prepared->stream, err)) return false;
    engine->streaming = prepared;
    return true;
}

// A graph without weights is small, and runs beside whichever network is there if it can.
static bool try_turn(lamna_routine *routine, bool afresh, lamna_error *err) {
    lamna_engine *engine = routine->engine;
    const lamna_prepared *prepared = routine->prepared;
    const bool displaces =
        routine->in_turn && routine->weights.find && !lamna_hash_equal(engine->turn, prepared->key);
    if (afresh || displaces) {
        if (!vacate(engine, err) ||
            (lamna_may_stream(engine, &routine->weights) && !start_stream(routine, err)))
            return false;
        engine->turn = prepared->key;
    }
    // The arena may move, and a program may be bound again.
    return (lamna_routine_is_placed(routine) || lamna_engine_wait(engine, 0, err)) &&
           lamna_engine_place(engine, &routine, 1, err);
}

bool lamna_routine_take_turn(lamna_routine *routine, lamna_error *err) {
    lamna_error failure = {0};
    for (int tried = 0; !try_turn(routine, tried > 0, &failure); failure = (lamna_error){0})
        if (!routine->in_turn || failure.code != LAMNA_NO_MEMORY || ++tried == TRIES)
            return lamna_error_pass(err, &failure);

    const lamna_stream *stream = routine->prepared->stream;
    if (stream && !routine->has_streamed)
        routine->weights.streams(routine->weights.context, stream->cut.host_bytes);
    routine->has_streamed |= stream != NULL;
    return true;
}
