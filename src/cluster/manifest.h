// A job as it crosses to another machine. Weights go by their identities, and pictures and textual
// inversions are inputs, which the worker fetches.
//
//   "settings"  each value as text, with "@N" for a file
//   "files"     for each N, {"weights": IDENTITY} or {"input": NUMBER}
//   "shelves"   for a folder whose files the prompt names, {FILE'S NAME: N}
//   "recorded"  the server's own values, which the pictures are to hold
#pragma once

#include "cluster/stock.h"
#include "studio/task.h"

// Starts as {0}.
typedef struct {
    json_t *job;
    json_t *needs, *titles; // identities, the model's first; and what people call each
    json_t *inputs;         // paths
} lamna_manifest;

// Release the manifest whether or not this succeeds.
bool lamna_manifest_write(const lamna_settings *settings, lamna_identities *identities,
                          lamna_manifest *out, lamna_error *err);
void lamna_manifest_release(lamna_manifest *manifest);

typedef struct {
    lamna_stock *stock;
    const char *folder; // an empty one, for the inputs
    bool (*fetch)(void *context, size_t input, lamna_buffer *out, lamna_error *err);
    void *context;
} lamna_landing;

// Fills in the task's two sets of settings.
bool lamna_manifest_read(const json_t *job, const lamna_landing *landing, lamna_task *task,
                         lamna_error *err);
