// Runs the table of op cases on a device, in every float type, against `ref`.
//
// This folder is linked into the program and the tests, and is no part of the library.
#pragma once

#include <lamna/error.h>
#include <stdbool.h>
#include <stddef.h>

// Cases, with the oracle's answers once a run has needed them.
typedef struct check_table check_table;

// Takes each case whose title, such as "f16 conv 96 odd", holds all the WORDS and no -WORD.
bool check_table_open(const char *const *words, size_t count, check_table **out, lamna_error *err);
void check_table_close(check_table *table);

typedef struct {
    size_t passed, failed;
    size_t skipped; // in a type that the device lacks, or after it was lost
    size_t total;
    char uri[32], name[128];
    char traits[256]; // what shapes its kernels, in words
} check_tally;

typedef struct {
    const char *device; // as for a session
    const char *dump;   // a folder for graphs and kernels; or NULL

    // Any may be NULL. They are called on several threads, one at a time.
    void (*begins)(void *context, const char *title); // given this, cases run one after another
    void (*ended)(void *context, const char *title, const char *failure, const check_tally *so_far);
    bool (*cancelled)(void *context);
    void *context;
    const char *target; // as for a session
} check_options;

// Cases that fail are counted, and are no error. One run at a time in a process.
bool check_table_run(check_table *table, const check_options *options, check_tally *out,
                     lamna_error *err);
