// Untouched copies, on the device, of the weights that a source has changed. With them, the next
// LoRA need not send gigabytes over the bus again. They are kept only on a GPU that has memory to
// spare, and are the first thing to go when it runs short.
#pragma once

#include "base/table.h"
#include "runtime/memory.h"

// Starts as {0}.
typedef struct {
    lamna_hash identity; // of the values that it holds
    lamna_table names;
    LAMNA_LIST(lamna_address) places;
    LAMNA_LIST(lamna_block) blocks;
} lamna_originals;

typedef struct {
    lamna_hash name; // of the tensor and its type
    lamna_address address;
    size_t bytes;
} lamna_original;

// Where the copy is, or 0.
lamna_address lamna_originals_find(const lamna_originals *originals, lamna_hash name);
// Copies the tensors if there is room. Failing to is no error.
void lamna_originals_keep(lamna_engine *engine, lamna_originals *originals,
                          const lamna_original *tensors, size_t count);
// Returns whether there were any.
bool lamna_originals_drop(lamna_engine *engine, lamna_originals *originals);
