// An engine's memory: counted, and kept within its limit and what the device has.
#pragma once

#include "runtime/engine.h"

typedef struct {
    lamna_address address;
    size_t bytes;
    bool is_on_host; // its address is then a pointer
    void *pin;       // of host memory that the device can fetch from
} lamna_block;

// When the device's memory runs short, idle plans and their weights give way.
bool lamna_block_alloc(lamna_engine *engine, size_t bytes, lamna_block *out, lamna_error *err);
// Pinned, where the back end can and the system lets it.
bool lamna_block_alloc_on_host(lamna_engine *engine, size_t bytes, lamna_block *out,
                               lamna_error *err);
void lamna_block_free(lamna_engine *engine, lamna_block *block);

// Memory that may be too much for one allocation: blocks of the target's largest size, and the
// rest.
typedef struct {
    LAMNA_LIST(lamna_block) blocks;
    size_t bytes;
} lamna_arena;

bool lamna_arena_alloc(lamna_engine *engine, size_t bytes, lamna_arena *out, lamna_error *err);
lamna_address lamna_arena_at(const lamna_arena *arena, size_t offset);
void lamna_arena_free(lamna_engine *engine, lamna_arena *arena);

size_t lamna_engine_spare(lamna_engine *engine); // of its room, what it does not hold
// Fails with LAMNA_NO_MEMORY and the remedies.
bool lamna_engine_lacks(lamna_engine *engine, size_t needed, size_t available, lamna_error *err);
