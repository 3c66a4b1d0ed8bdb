#include "runtime/private.h"

static const lamna_backend *backend_of(const lamna_engine *engine) {
    return engine->device->backend;
}

// A fault ends a flight too, and waiting reports it.
bool lamna_flight_has_ended(lamna_flight *flight) {
    lamna_device *device = flight->engine->device;
    return !flight->fence || device->backend->has_passed(device, flight->fence);
}

bool lamna_flight_wait(lamna_flight *flight, lamna_error *err) {
    lamna_device *device = flight->engine->device;
    return !flight->fence || device->backend->await(device, flight->fence, err);
}

void lamna_flights_land(lamna_engine *engine) {
    lamna_lock_enter(&engine->flying);
    for (lamna_flight **link = &engine->dropped, *flight; (flight = *link);) {
        if (!lamna_flight_has_ended(flight)) {
            link = &flight->next;
            continue;
        }
        *link = flight->next;
        flight->taken = false;
        lamna_cache_drop(&engine->plans, &flight->prepared->cached);
    }
    lamna_lock_leave(&engine->flying);
}

void lamna_flight_drop(lamna_flight *flight) {
    lamna_engine *engine = flight->engine;
    lamna_lock_enter(&engine->flying);
    flight->next = engine->dropped;
    engine->dropped = flight;
    lamna_lock_leave(&engine->flying);
    lamna_flights_land(engine);
}

void lamna_flights_destroy(lamna_engine *engine, lamna_prepared *prepared) {
    for (lamna_flight *flight = prepared->flights; flight < prepared->flights + LAMNA_FLIGHTS;
         flight++) {
        if (flight->fence) backend_of(engine)->unmark(engine->device, flight->fence);
        lamna_block_free(engine, &flight->memory);
    }
}

static lamna_flight *take(const lamna_routine *routine, lamna_error *err) {
    lamna_engine *engine = routine->engine;
    lamna_prepared *prepared = routine->prepared;
    lamna_flight *flight = NULL;
    lamna_flights_land(engine);
    lamna_lock_enter(&engine->flying);
    for (size_t i = LAMNA_FLIGHTS; i-- > 0;)
        if (!prepared->flights[i].taken) flight = &prepared->flights[i];
    if (flight) {
        flight->engine = engine;
        flight->prepared = prepared;
        flight->taken = true;
        lamna_cache_keep(&engine->plans, &prepared->cached);
    }
    lamna_lock_leave(&engine->flying);
    if (!flight)
        lamna_error_set(err, LAMNA_BUSY,
                        "%s has %d runs already; wait for one to end, free it, and try again",
                        prepared->name, LAMNA_FLIGHTS);
    return flight;
}

// The rest runs within the engine.

static size_t room_for(const lamna_port *port) {
    return lamna_round_up(lamna_type_bytes(port->type), LAMNA_ALIGNMENT);
}

// Its memory stays with the plan, so a warm flight allocates nothing.
static bool provide(lamna_flight *flight, lamna_address *ports, lamna_error *err) {
    const lamna_plan *plan = flight->prepared->plan;
    size_t bytes = 0, had = flight->memory.bytes;
    for (size_t i = 0; i < plan->ports.count; i++)
        bytes += ports[i] ? 0 : room_for(&plan->ports.items[i]);
    if (bytes > had) {
        lamna_block_free(flight->engine, &flight->memory);
        bool ok = lamna_block_alloc(flight->engine, bytes, &flight->memory, err);
        lamna_cache_resize(&flight->engine->plans, &flight->prepared->cached,
                           flight->prepared->cached.bytes - had + flight->memory.bytes);
        if (!ok) return false;
    }
    lamna_address next = flight->memory.address;
    for (size_t i = 0; i < plan->ports.count; i++) {
        if (ports[i]) continue;
        ports[i] = next;
        next += room_for(&plan->ports.items[i]);
    }
    return true;
}

// Returns whether any port has moved.
static bool lend(lamna_prepared *prepared, const lamna_address *ports) {
    bool moved = false;
    for (size_t i = 0; i < prepared->plan->ports.count; i++) {
        lamna_address *region = &prepared->regions[prepared->plan->ports.items[i].region];
        moved |= *region != ports[i];
        *region = ports[i];
    }
    return moved;
}

// Recording a program takes longer than most image operations run. So while its ports keep moving
// it is queued afresh, and it is recorded again once they have stayed for a run.
static bool queue(lamna_routine *routine, const lamna_address *ports, lamna_error *err) {
    const lamna_backend *backend = backend_of(routine->engine);
    lamna_prepared *prepared = routine->prepared;
    const bool moved = lend(prepared, ports);
    if (moved ? !backend->run_afresh : prepared->outdated) prepared->bound = false;
    prepared->outdated = moved && lamna_routine_is_placed(routine);
    if (!lamna_engine_place(routine->engine, &routine, 1, err)) return false;
    return prepared->outdated ? backend->run_afresh(prepared->execs[LAMNA_STAGE_STEP], err)
                              : lamna_routine_run(routine, LAMNA_STAGE_STEP, err);
}

bool lamna_flight_start(lamna_routine *routine, lamna_address *ports, lamna_flight **out,
                        lamna_error *err) {
    lamna_engine *engine = routine->engine;
    const lamna_backend *backend = backend_of(engine);
    lamna_flight *flight = take(routine, err);
    *out = NULL;
    if (!flight) return false;

    lamna_engine_enter(engine);
    bool ok = provide(flight, ports, err) && queue(routine, ports, err) &&
              (backend->mark ? backend->mark(engine->device, &flight->fence, err)
                             : lamna_engine_wait(engine, 0, err));
    lamna_engine_leave(engine);
    if (ok)
        *out = flight;
    else
        lamna_flight_drop(flight);
    return ok;
}

bool lamna_engine_alloc(lamna_engine *engine, size_t bytes, lamna_address *out, lamna_error *err) {
    lamna_block block;
    lamna_engine_enter(engine);
    bool ok = lamna_block_alloc(engine, bytes, &block, err);
    lamna_engine_leave(engine);
    *out = block.address;
    return ok;
}

void lamna_engine_free(lamna_engine *engine, lamna_address address, size_t bytes) {
    lamna_engine_enter(engine);
    lamna_block_free(engine, &(lamna_block){address, bytes});
    lamna_engine_leave(engine);
}

bool lamna_engine_import(lamna_engine *engine, const lamna_exported_memory *memory, size_t bytes,
                         lamna_address *out, lamna_error *err) {
    if (!backend_of(engine)->import)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "only Vulkan imports memory; on %s, wrap an address",
                          engine->device->uri);
    lamna_engine_enter(engine);
    bool ok = backend_of(engine)->import(engine->device, memory, bytes, out, err);
    lamna_engine_leave(engine);
    return ok;
}

void lamna_engine_forget(lamna_engine *engine, lamna_address address) {
    lamna_engine_enter(engine);
    backend_of(engine)->free(engine->device, address);
    lamna_engine_leave(engine);
}
