// How the portable matmul, convolution and attention are cut up.
#pragma once

#include "compile/plan.h"
#include "target/target.h"

typedef struct {
    int m, n;             // of a block's tile: rows and outputs, or queries and keys
    int teams_m, teams_n; // that share it

    // Of a contraction; see portable/contraction.inc.
    int units, buffers, splits;
    bool async;

    int64_t room;  // units of shared memory
    double cost;   // by a model, in clock cycles
    char name[48]; // "matrix 128x160x32, 4x2 teams, 2 deep, split 3"
} lamna_tiling;

enum { LAMNA_MOST_TILINGS = 64 };

// Those that fit, the cheapest first. There are none for other ops.
size_t lamna_tilings_list(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_tiling out[LAMNA_MOST_TILINGS]);

// The one that the dispatch's `schedule` names; or the first with that in its name; or the first.
bool lamna_tiling_choose(const lamna_dispatch *dispatch, const lamna_target *target,
                         lamna_tiling *out);

// A contraction as one matmul. `outputs` counts gates too.
typedef struct {
    int64_t rows, width, outputs, depth;
} lamna_product;

lamna_product lamna_product_of(const lamna_dispatch *dispatch);
