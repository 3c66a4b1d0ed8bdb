// The last things that a server has to tell its owner. Any thread may write and read.
#pragma once

#include "base/thread.h"

#include <stdint.h>

enum { LAMNA_LOG_LINES = 500 };

typedef struct {
    uint64_t number; // from 1
    int64_t time;    // seconds since 1970
    char *text;
} lamna_log_line;

typedef struct {
    lamna_lock lock;
    lamna_log_line lines[LAMNA_LOG_LINES]; // a ring
    uint64_t count;
} lamna_log;

void lamna_log_init(lamna_log *log);
void lamna_log_release(lamna_log *log);

// A line for which there is no memory is dropped.
LAMNA_PRINTF(2) void lamna_log_say(lamna_log *log, const char *format, ...);

// Visits the lines whose number is over `after`, oldest first.
void lamna_log_read(lamna_log *log, uint64_t after,
                    void (*visit)(void *context, const lamna_log_line *line), void *context);
