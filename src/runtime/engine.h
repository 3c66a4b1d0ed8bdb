// An engine is one device with its plans, their weights, and the arena that they share.
//
//     lamna_engine_acquire(engine, &recipe, &unet, err);   // from the cache, or built and compiled
//     lamna_engine_place(engine, &unet, 1, err);           // memory, weights, recording
//     lamna_routine_write(unet, "context", data, bytes, err);
//     lamna_routine_run(unet, LAMNA_STAGE_REQUEST, err);
//     for (each step) lamna_routine_run(unet, LAMNA_STAGE_STEP, err);
//     lamna_routine_read(unet, "latent", data, bytes, err);
//     lamna_routine_release(unet);
//
// Any thread may acquire and release routines. Everything else is for one thread at a time: where
// there are several, hold lamna_engine_enter() from placing to the last read, but not to acquire.
#pragma once

#include "compile/compile.h"
#include "device/device.h"

#include <lamna/tune.h>

typedef struct lamna_engine lamna_engine;
typedef struct lamna_routine lamna_routine; // a prepared plan

typedef struct {
    const char *device;      // as for lamna_device_open()
    const char *dump;        // a folder for graphs, plans and kernel sources; or NULL
    unsigned skipped_passes; // lamna_pass bits
    size_t most_plans;       // 0: 128
    size_t most_plan_bytes;  // of the plans' own memory; 0: 512 MiB
    size_t memory_limit;     // on all that it allocates on the device; 0: none
    const char *target;      // as for lamna_device_open_as()
    bool limit_is_total;     // the limit also covers what a GPU's driver takes for this process
} lamna_engine_options;

bool lamna_engine_open(const lamna_engine_options *options, lamna_engine **out, lamna_error *err);
void lamna_engine_close(lamna_engine *engine);
lamna_device *lamna_engine_device(lamna_engine *engine);
void lamna_engine_enter(lamna_engine *engine);
void lamna_engine_leave(lamna_engine *engine);

// A tensor on the host, in any stored type.
typedef struct {
    lamna_dtype dtype;
    const void *data; // dense, at any alignment; or NULL where `make` gives the elements
    // Writes `count` elements from `first` on, as `dtype`, which is not quantised. Several threads
    // may call it at once.
    void (*make)(const void *context, void *to, lamna_dtype dtype, size_t first, size_t count);
    const void *context;
    lamna_hash change; // names what the source will do to it on the device, such as a LoRA; or 0
} lamna_host_tensor;

// Where a routine's weights come from.
typedef struct {
    lamna_hash identity; // differs whenever the values do; the weights are then loaded again
    void *context;
    // Finds the tensor, checked against the graph's shape. It stays valid until placing ends.
    bool (*find)(void *context, const char *name, lamna_shape shape, lamna_host_tensor *out,
                 lamna_error *err);
    // Optional: asked between uploads; true ends placing with LAMNA_CANCELLED.
    bool (*cancelled)(void *context);

    // Optional: changes on top of those values. When `changes` differs, only the tensors whose own
    // `change` differs are loaded again. `change` gets each that has one, dense and freshly
    // uploaded at `address`, and may acquire, place and run other routines to rewrite it there.
    lamna_hash changes;
    bool (*change)(void *context, const char *name, lamna_type type, lamna_address address,
                   lamna_error *err);

    // Optional: lets a routine that is placed in turn leave on the host the weights that a GPU has
    // no room for. It hears their bytes when that first happens.
    void (*streams)(void *context, size_t bytes);
} lamna_weight_source;

typedef struct {
    const char *name;   // "unet": for dumps, profiles and errors
    lamna_hash network; // architecture and precision; routines of one network share packed weights
    lamna_hash variant; // all else that shapes the graph, such as the size
    void (*build)(lamna_graph *graph, void *context); // called only when the plan is not cached
    void *context;
    lamna_weight_source weights; // for the next placing; {0} for a graph without weights
    const lamna_graph *graph;    // one that is built already, in place of `build`
    bool lends_ports;            // it runs on the caller's memory: see runtime/flight.h
} lamna_recipe;

// Callers of one recipe share one preparation. Fails with LAMNA_BUSY when the cache is full of
// routines in use, and with LAMNA_NO_MEMORY, before any kernel is built, when the plan cannot fit.
bool lamna_engine_acquire(lamna_engine *engine, const lamna_recipe *recipe, lamna_routine **out,
                          lamna_error *err);
void lamna_routine_release(lamna_routine *routine); // accepts NULL

// Device memory for a plan's state inputs. It starts with any contents, and keeps them while the
// plans that use it come and go.
typedef struct {
    lamna_address address;
    size_t bytes;
} lamna_state;

bool lamna_state_create(lamna_routine *like, lamna_state *out, lamna_error *err);
void lamna_state_free(lamna_engine *engine, lamna_state *state);   // accepts {0}
void lamna_routine_use(lamna_routine *routine, lamna_state state); // from its next placing on

// Makes a job's routines ready to run together: sizes the arena, loads the weights that are missing
// or stale, and records the programs. It does nothing when all is in place. Inputs, outputs and
// what the request program made keep their values. Idle routines give way when memory is short.
bool lamna_engine_place(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                        lamna_error *err);

// The same for routines that do not fit together. Their ports get memory now, and each one's
// weights take the place of all others whenever it is run. Those that still do not fit stream.
bool lamna_engine_place_in_turn(lamna_engine *engine, lamna_routine *const *routines, size_t count,
                                lamna_error *err);
// Places one routine, in its turn if it was placed that way.
bool lamna_routine_take_turn(lamna_routine *routine, lamna_error *err);
// Fails with LAMNA_NO_MEMORY if it could not take its turn beside that many bytes of other plans.
bool lamna_routine_check_fit(const lamna_routine *routine, size_t others, lamna_error *err);
// The bytes that plans would have if the engine let go of everything.
size_t lamna_engine_room(lamna_engine *engine);

// Frees the plans that nobody holds, their weights, and the arena. It enters the engine.
void lamna_engine_trim(lamna_engine *engine);

// Inputs and outputs by name. `bytes` must be the port's size. Only reading waits for the device.
const lamna_plan *lamna_routine_plan(const lamna_routine *routine);
bool lamna_routine_write(lamna_routine *routine, const char *port, const void *data, size_t bytes,
                         lamna_error *err);
bool lamna_routine_read(lamna_routine *routine, const char *port, void *data, size_t bytes,
                        lamna_error *err);
// Where a port is, for the device's own copy and upload. It stays there while the routine is held.
bool lamna_routine_locate(lamna_routine *routine, const char *port, lamna_address *address,
                          size_t *bytes, lamna_error *err);
// Copies a whole port into another, at that byte offset, on the device.
bool lamna_routine_pass(lamna_routine *to, const char *to_port, size_t offset, lamna_routine *from,
                        const char *from_port, lamna_error *err);

// Queues the request program or the step program.
bool lamna_routine_run(lamna_routine *routine, lamna_stage stage, lamna_error *err);
// Returns when no more than `pending` runs (0 or 1) are unfinished. A loop that waits with 1 after
// each run keeps the device busy, and can still stop within a step.
bool lamna_engine_wait(lamna_engine *engine, int pending, lamna_error *err);

// Runs the step program a few times, which disturbs carried state, and appends a table of its
// dispatches by time, each with its share of the device's measured ceiling. Place the job's other
// routines again after it.
bool lamna_routine_profile(lamna_routine *routine, lamna_buffer *out, lamna_error *err);

// As lamna_session_tune().
bool lamna_engine_tune(lamna_engine *engine, const lamna_tune_options *options, lamna_error *err);

typedef struct {
    size_t plans, hits, misses, evictions; // of the plan cache; a miss is a preparation
    size_t loads;                          // how often weights were loaded
    size_t weight_bytes, device_bytes, peak_device_bytes; // as allocated by the engine
    double prepare_seconds, load_seconds;                 // summed; recording counts as preparing
} lamna_engine_counters;

lamna_engine_counters lamna_engine_count(lamna_engine *engine);
