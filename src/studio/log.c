#include "studio/log.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void lamna_log_init(lamna_log *log) {
    *log = (lamna_log){0};
    lamna_lock_init(&log->lock);
}

void lamna_log_release(lamna_log *log) {
    for (size_t i = 0; i < LAMNA_LOG_LINES; i++) lamna_free(log->lines[i].text);
    lamna_lock_destroy(&log->lock);
}

void lamna_log_say(lamna_log *log, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *copy = lamna_strdup(text, NULL);
    if (!copy) return;

    lamna_lock_enter(&log->lock);
    lamna_log_line *line = &log->lines[log->count++ % LAMNA_LOG_LINES];
    lamna_free(line->text);
    *line = (lamna_log_line){log->count, time(NULL), copy};
    lamna_lock_leave(&log->lock);
}

void lamna_log_read(lamna_log *log, uint64_t after,
                    void (*visit)(void *context, const lamna_log_line *line), void *context) {
    lamna_lock_enter(&log->lock);
    uint64_t forgotten = log->count - LAMNA_MIN(log->count, LAMNA_LOG_LINES);
    for (uint64_t i = LAMNA_MAX(after, forgotten); i < log->count; i++)
        visit(context, &log->lines[i % LAMNA_LOG_LINES]);
    lamna_lock_leave(&log->lock);
}
