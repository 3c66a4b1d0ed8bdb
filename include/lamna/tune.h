// Tuning: timing the schedules of the portable GPU kernels on this card. See lamna.h for the rules.
#ifndef LAMNA_TUNE_H
#define LAMNA_TUNE_H

#include <lamna/session.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;    // "matrix 128x128x32, 2x2 teams, 2 deep, split 1"
    double seconds;      // 0 where it was refused
    const char *refusal; // it did not build, or gave other results than the first; or NULL
} lamna_timed_schedule;

typedef struct {
    const char *dispatch;                  // "conv f16 [2, 64, 64, 320] x [320, 3, 3, 320] +bias"
    size_t uses;                           // in one run of each plan
    const lamna_timed_schedule *schedules; // the first is the one that runs without tuning
    size_t count, kept;                    // of schedules; and which of them runs from now on
    size_t number, total;                  // of shapes, from 1
} lamna_tuned_shape;

typedef struct {
    size_t struct_size;
    size_t most_shapes;    // the costliest ones; 0 is 48
    size_t most_schedules; // for each, the most promising; 0 is 12
    // Hears of each shape once its result is stored. `shape` lives until it returns.
    void (*tuned)(void *context, const lamna_tuned_shape *shape);
    bool (*cancelled)(void *context); // asked before each shape
    void *context;
} lamna_tune_options;

// Tunes the matmuls, convolutions and attention of the jobs that the session has run, and keeps the
// results in the cache folder for every later session on such a card. The session's idle plans and
// their weights are let go. Where other kernels than the portable ones run, there is nothing to
// tune, and `tuned` is never called. `options` may be NULL.
bool lamna_session_tune(lamna_session *session, const lamna_tune_options *options,
                        lamna_error *err);

#ifdef __cplusplus
}
#endif
#endif
