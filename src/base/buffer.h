// A growing run of bytes or text. It remembers a failure, so a writer checks once, at the end.
#pragma once

#include "base/memory.h"

// Starts as {0}. `data` always ends in a NUL that `size` does not count.
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} lamna_buffer;

void lamna_append(lamna_buffer *buffer, const void *data, size_t size);
LAMNA_PRINTF(2) void lamna_print(lamna_buffer *buffer, const char *format, ...);
// lamna_append() as a callback, in the form that Jansson's dumps take. Returns 0.
int lamna_append_piece(const char *data, size_t size, void *buffer);

// Fails if any write did. After it succeeds, `data` is not NULL.
bool lamna_buffer_check(lamna_buffer *buffer, lamna_error *err);
void lamna_buffer_release(lamna_buffer *buffer);
