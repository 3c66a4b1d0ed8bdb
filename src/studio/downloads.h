// Fetching models from the hub in the background, one at a time. The files go to the hub's cache,
// and the models folder keeps a list of them, by which requests may name them.
#pragma once

#include "studio/log.h"

#include <stdatomic.h>

typedef struct {
    char id[256];         // "" before the first
    bool is_running;      // once it is not, `error` is the outcome
    uint64_t done, total; // bytes
    lamna_error error;
} lamna_download;

// Starts as {0}, and releasing that does nothing.
typedef struct {
    const char *models; // borrowed, as is the log
    lamna_log *log;
    atomic_bool cancelled;
    lamna_lock lock; // guards the rest
    lamna_thread thread;
    lamna_download latest;
} lamna_downloads;

void lamna_downloads_init(lamna_downloads *downloads, const char *models, lamna_log *log);
void lamna_downloads_release(lamna_downloads *downloads); // stops one that runs; the next resumes

// Fails with LAMNA_BUSY while another runs.
bool lamna_downloads_start(lamna_downloads *downloads, const char *id, lamna_error *err);
lamna_download lamna_downloads_latest(lamna_downloads *downloads);

typedef struct {
    const char *id;
    const char *kind; // as lamna_inspect() names it
    const char *path; // in the cache
} lamna_downloaded;

// Visits those that are still in the cache.
void lamna_downloaded_list(const char *models,
                           void (*visit)(void *context, const lamna_downloaded *model),
                           void *context);
