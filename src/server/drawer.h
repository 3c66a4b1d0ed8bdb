// Small files that people keep by name, in a hidden folder of the output folder.
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *output;
    const char *folder; // ".chats"
    const char *what;   // "conversation"
} lamna_drawer;

// Fails with LAMNA_NOT_FOUND where there is none of that name.
bool lamna_drawer_read(lamna_drawer drawer, const char *name, lamna_buffer *out, lamna_error *err);
bool lamna_drawer_write(lamna_drawer drawer, const char *name, const char *text, lamna_error *err);
bool lamna_drawer_remove(lamna_drawer drawer, const char *name, lamna_error *err);

// Visits each that can be read, in the order of their names.
void lamna_drawer_list(lamna_drawer drawer,
                       void (*visit)(void *context, const char *name, const char *text),
                       void *context);
