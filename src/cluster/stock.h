// The weights that a worker has, found by their identities.
#pragma once

#include "cluster/identity.h"

#include <jansson.h>

// Its owner fills in the first part, and the rest starts as zero. One thread uses it.
typedef struct {
    const char *folder;       // of models: absolute, and read again as files come and go
    const char *const *extra; // names beside those
    size_t extra_count;

    bool is_stale; // a file that was found holds other weights now; for the owner to clear
    lamna_identities identities;
    json_t *found;  // {IDENTITY: NAME}
    json_t *missed; // {IDENTITY: when the folder was last searched for it}
} lamna_stock;

// The path or name, until the next call; or NULL.
const char *lamna_stock_find(lamna_stock *stock, const char *identity);
bool lamna_stock_has(lamna_stock *stock, const char *name);
void lamna_stock_release(lamna_stock *stock);
