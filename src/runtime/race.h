// Races schedules of one dispatch against each other, on made-up numbers in memory of its own.
#pragma once

#include "kernels/tiling.h"
#include "runtime/engine.h"

typedef struct {
    double seconds;      // its best time
    lamna_error refusal; // or why it has none
} lamna_race_result;

// The first tiling gives the right answer, and must work. The caller has entered the engine.
bool lamna_race(lamna_engine *engine, const lamna_dispatch *dispatch, const lamna_tiling *tilings,
                size_t count, lamna_race_result *results, lamna_error *err);
