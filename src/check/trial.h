// A trial builds a graph with seeded inputs and weights, runs it on an engine, and keeps its
// outputs. Nothing here fails a test by itself, so trials can run on any thread.
#pragma once

#include "graph/build.h"
#include "runtime/engine.h"

enum { ALL_PASSES = LAMNA_PASS_SIMPLIFY | LAMNA_PASS_STAGE | LAMNA_PASS_FUSE | LAMNA_PASS_REUSE };

typedef struct {
    const char *name;
    lamna_type type;
    void *data;
} trial_tensor;

typedef struct trial trial;

struct trial {
    // The caller sets these, and leaves the rest 0.
    void (*build)(trial *);
    const void *context;
    uint64_t seed;
    lamna_dtype dtype; // in which the graph stores numbers
    lamna_dtype
        rounding; // seeded numbers fit this type, so an f32 trial can be a narrow one's oracle

    lamna_graph *g; // while it is being built
    LAMNA_LIST(trial_tensor) inputs, weights, outputs;
    lamna_pool pool;
};

uint32_t trial_below(trial *t, uint32_t bound); // the next seeded number

// For builders. Numbers are bell-shaped; unless stated, their mean is 0 and their spread 1.
lamna_value trial_input(trial *t, lamna_shape shape);
lamna_value trial_input_around(trial *t, lamna_shape shape, lamna_stage stage, float mean,
                               float spread);
lamna_value trial_input_of(trial *t, lamna_type type, const float *cycle, size_t period);
lamna_value trial_weight(trial *t, lamna_shape shape, float spread);
lamna_value trial_weight_of(trial *t, lamna_type type, const float *numbers);
void trial_output(trial *t, lamna_value value);

// Runs the request program, and the step program twice: both runs must give the same bytes.
bool trial_run(trial *t, lamna_engine *engine, lamna_error *err);
// The same on a `ref` engine of its own, without those passes. Keeps only the outputs.
bool trial_run_reference(trial *t, unsigned skipped_passes, lamna_error *err);
// Only builds and compiles.
bool trial_compile(trial *t, const lamna_target *target, unsigned skipped_passes, lamna_plan **out,
                   lamna_error *err);

// Each output's relative error, in the L2 norm, must be within `tolerance`; and each element's
// within eight times that, relative to its own size plus the output's typical size. Integers, NaNs
// and infinities must match exactly.
bool trial_compare(const trial *got, const trial *want, double tolerance, lamna_error *err);

void trial_release(trial *t);
