// Mapped files, which other programs may cut short or overwrite at any time. A read past a new end
// gives zeros where it would raise SIGBUS, so whoever relies on what was read checks afterwards.
#pragma once

#include "base/error.h"

#include <stddef.h>

// A read-only view of a whole file. It starts as {0}, and unmapping that does nothing.
typedef struct {
    const unsigned char *data;
    size_t size;
} lamna_mapping;

bool lamna_file_map(const char *path, lamna_mapping *out, lamna_error *err);
void lamna_file_unmap(lamna_mapping *mapping);

// Fails with LAMNA_DAMAGED when `address` lies in a file that has been written to since it was
// mapped, or that could not be read. A file that was removed, or renamed over, stays whole.
bool lamna_mapping_check(const void *address, lamna_error *err);
// Whether it passes that check, and no other file has taken its name.
bool lamna_mapping_is_current(const void *address);
