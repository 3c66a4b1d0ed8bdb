// Flights: runs that nobody has to wait for, on memory that the caller lends. They are for routines
// whose recipe has `lends_ports`. Any thread may make these calls, without entering the engine.
#pragma once

#include "runtime/engine.h"

enum { LAMNA_FLIGHTS = 3 }; // of one plan at a time

typedef struct lamna_flight lamna_flight;

// Places the routine and queues its step. `ports` has an address for each of the plan's ports;
// where one is 0, it receives memory that is the flight's own. Fails with LAMNA_BUSY, at once,
// while the plan has all its flights.
bool lamna_flight_start(lamna_routine *routine, lamna_address *ports, lamna_flight **out,
                        lamna_error *err);
bool lamna_flight_has_ended(lamna_flight *flight);
bool lamna_flight_wait(lamna_flight *flight, lamna_error *err);
// It counts as a flight, and keeps its plan in the cache, until it has also ended.
void lamna_flight_drop(lamna_flight *flight);

// Memory that outlives plans. Both enter the engine.
bool lamna_engine_alloc(lamna_engine *engine, size_t bytes, lamna_address *out, lamna_error *err);
void lamna_engine_free(lamna_engine *engine, lamna_address address, size_t bytes);

// The same for the caller's memory, which counts against no limit.
bool lamna_engine_import(lamna_engine *engine, const lamna_exported_memory *memory, size_t bytes,
                         lamna_address *out, lamna_error *err);
void lamna_engine_forget(lamna_engine *engine, lamna_address address);
