// What the runtime's files share.
#pragma once

#include "base/table.h"
#include "runtime/cache.h"
#include "runtime/flight.h"
#include "runtime/stream.h"

// One network's packed weights.
typedef struct lamna_store lamna_store;

typedef struct lamna_prepared lamna_prepared;

struct lamna_flight {
    lamna_engine *engine;
    lamna_prepared *prepared;
    bool taken;
    lamna_flight *next; // among the dropped
    lamna_block memory; // for the ports that its caller does not lend
    void *fence;        // passes when it has ended; NULL where the back end has none
};

// A plan with its kernels: what the plan cache holds.
struct lamna_prepared {
    lamna_cached cached;
    char *name;
    lamna_hash network, key;
    lamna_plan *plan;
    lamna_exec *execs[LAMNA_STAGE_COUNT];

    // Set by placing.
    lamna_address *regions;
    lamna_block kept;
    lamna_store *store;
    lamna_stream *stream; // where some of its weights stay on the host
    lamna_hash loaded;   // the source and the store's state that its weights were last checked with
    bool bound;          // whether the request and step programs know `regions`
    uint64_t arena_era;  // the arena that `regions` points into
    lamna_address state; // and the state

    lamna_flight flights[LAMNA_FLIGHTS];
    bool outdated; // lent ports have moved since it was bound
};

struct lamna_routine {
    lamna_engine *engine;
    lamna_prepared *prepared;
    lamna_weight_source weights;
    lamna_state state;
    bool in_turn, has_streamed;
};

struct lamna_engine {
    lamna_device *device;
    lamna_cache plans;
    char *dump;
    unsigned skipped_passes;
    size_t memory_limit; // or 0
    bool limit_is_total;

    lamna_lock job; // guards the device and the next fields
    lamna_arena arena;
    uint64_t arena_era; // counts the arena's moves
    lamna_store *stores;
    lamna_hash turn; // the key of the plan whose weights last took the place of all others
    lamna_prepared *streaming; // the one plan that has a stream; or NULL
    struct {
        double flops[LAMNA_DTYPE_COUNT], bytes; // a second; 0 until measured
    } ceilings;

    lamna_lock flying;     // guards the next field, and which flights are taken
    lamna_flight *dropped; // but not yet seen to end

    lamna_lock counting; // guards the rest
    lamna_engine_counters counters;
    size_t dumps;
};

static inline bool lamna_routine_is_placed(const lamna_routine *routine) {
    const lamna_prepared *prepared = routine->prepared;
    return prepared->bound && prepared->arena_era == routine->engine->arena_era &&
           prepared->state == routine->state.address;
}

// A CPU's weights are in the host's memory already.
static inline bool lamna_may_stream(const lamna_engine *engine, const lamna_weight_source *source) {
    return source->streams && engine->device->backend->is_gpu;
}

void lamna_engine_sweep(lamna_engine *engine); // destroys the plans that the cache has evicted
// Destroys the least recently used idle plan. Returns false if there is none.
bool lamna_engine_evict(lamna_engine *engine);
void lamna_engine_end_stream(lamna_engine *engine);
void lamna_engine_drop_arena(lamna_engine *engine); // every plan must then be recorded again

// Lets go of the arena and of every idle plan, which it shows to `visit` first.
bool lamna_engine_drain(lamna_engine *engine,
                        bool (*visit)(void *context, const lamna_prepared *, lamna_error *),
                        void *context, lamna_error *err);

// Lets go of the dropped flights that have ended, and so of their plans.
void lamna_flights_land(lamna_engine *engine);
void lamna_flights_destroy(lamna_engine *engine, lamna_prepared *prepared);

// Brings the routine's packed regions up to date with its weight source.
bool lamna_store_load(lamna_routine *routine, lamna_error *err);
// Frees what the stores keep only for speed. Returns whether there was any.
bool lamna_stores_shrink(lamna_engine *engine);
void lamna_store_leave(lamna_engine *engine, lamna_store *store); // accepts NULL
// Frees all packed weights on the device. Each plan loads its own again when it is next placed.
void lamna_stores_empty(lamna_engine *engine);

// Changes the counters under their lock.
#define LAMNA_TALLY(engine, change)                                                                \
    do {                                                                                           \
        lamna_lock_enter(&(engine)->counting);                                                     \
        (engine)->counters.change;                                                                 \
        lamna_lock_leave(&(engine)->counting);                                                     \
    } while (0)
