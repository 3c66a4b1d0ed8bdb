// Names for weights that are the same on every machine, whatever the files are called there.
#pragma once

#include "base/hash.h"
#include "base/memory.h"

// "HASH-BYTES" of a file or a folder. What is not a path, such as "sample" or a hub id, has the
// hash of its name and no bytes.
typedef struct {
    char text[56];
} lamna_identity;

// What has been hashed, by its files' names, sizes and times. The cache folder remembers them too.
// Starts as {0}; one thread uses it.
typedef struct {
    LAMNA_LIST(struct lamna_hashed) known;
} lamna_identities;

bool lamna_identify(lamna_identities *all, const char *name, lamna_identity *out, lamna_error *err);
// Reads the weights only if their size is right.
bool lamna_is_identical(lamna_identities *all, const char *name, const char *identity);
void lamna_identities_release(lamna_identities *all);
