#include "base/system.h"
#include "device/host.h"
#include "runtime/private.h"

#include <stdio.h>

// What a driver takes after the engine has counted: for recordings, for kernels that it loads at
// their first launch, and to round allocations up.
enum { DRIVER_RESERVE = 64 << 20 };

static size_t less(size_t bytes, size_t taken) {
    return bytes - LAMNA_MIN(taken, bytes);
}

// What the limit has to cover besides the engine's own blocks.
static size_t drivers_share(lamna_engine *engine) {
    lamna_device *device = engine->device;
    if (!engine->limit_is_total || !device->backend->is_gpu) return 0;
    const size_t used = device->backend->used ? device->backend->used(device) : 0;
    const size_t own = lamna_engine_count(engine).device_bytes;
    const size_t guess = device->idle_bytes + device->target.workspace_bytes;
    return DRIVER_RESERVE + (used ? less(used, own) : guess);
}

static size_t room_on_device(lamna_engine *engine) {
    return engine->device->backend->available(engine->device) +
           lamna_engine_count(engine).device_bytes;
}

static size_t room_in_limit(lamna_engine *engine) {
    return engine->memory_limit ? less(engine->memory_limit, drivers_share(engine)) : SIZE_MAX;
}

size_t lamna_engine_room(lamna_engine *engine) {
    const size_t on_device = room_on_device(engine), in_limit = room_in_limit(engine);
    return LAMNA_MIN(on_device, in_limit);
}

size_t lamna_engine_spare(lamna_engine *engine) {
    return less(lamna_engine_room(engine), lamna_engine_count(engine).device_bytes);
}

bool lamna_engine_lacks(lamna_engine *engine, size_t needed, size_t available, lamna_error *err) {
    if (room_on_device(engine) < room_in_limit(engine))
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "this needs %.1f GB of memory, and %s has %.1f GB free; ask for a "
                          "smaller size or batch, use a smaller model, or close other programs",
                          (double)needed / 1e9, engine->device->name, (double)available / 1e9);
    char driver[64] = "";
    if (drivers_share(engine))
        (void)snprintf(driver, sizeof driver, " beside the driver's %.0f MB",
                       (double)drivers_share(engine) / 1e6);
    return lamna_fail(err, LAMNA_NO_MEMORY,
                      "this needs %.0f MB of memory, and the limit leaves %.0f MB%s; raise the "
                      "limit, ask for a smaller size or batch, or use a smaller model",
                      (double)needed / 1e6, (double)available / 1e6, driver);
}

// Another program may take the memory between the asking and the allocating.
static bool try_alloc(lamna_engine *engine, size_t bytes, lamna_address *out, lamna_error *err) {
    const size_t spare = lamna_engine_spare(engine);
    return spare < bytes ? lamna_engine_lacks(engine, bytes, spare, err)
                         : engine->device->backend->alloc(engine->device, bytes, out, err);
}

bool lamna_block_alloc(lamna_engine *engine, size_t bytes, lamna_block *out, lamna_error *err) {
    *out = (lamna_block){0};
    if (bytes == 0) return true;
    lamna_address address;
    for (lamna_error failure = {0}; !try_alloc(engine, bytes, &address, &failure);
         failure = (lamna_error){0})
        if (failure.code != LAMNA_NO_MEMORY ||
            !(lamna_stores_shrink(engine) || lamna_engine_evict(engine)))
            return lamna_error_pass(err, &failure);
    *out = (lamna_block){address, bytes};

    lamna_lock_enter(&engine->counting);
    lamna_engine_counters *counters = &engine->counters;
    counters->device_bytes += bytes;
    counters->peak_device_bytes = LAMNA_MAX(counters->peak_device_bytes, counters->device_bytes);
    lamna_lock_leave(&engine->counting);
    return true;
}

bool lamna_block_alloc_on_host(lamna_engine *engine, size_t bytes, lamna_block *out,
                               lamna_error *err) {
    lamna_device *device = engine->device;
    const size_t available = lamna_memory_available();
    void *memory = NULL, *pin = NULL;
    *out = (lamna_block){0};
    if (bytes > available)
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "%.1f GB of weights do not fit on %s, and the host has only %.1f GB free "
                          "to hold them; use a smaller model, or close other programs",
                          (double)bytes / 1e9, device->name, (double)available / 1e9);
    if (device->backend->pin) pin = device->backend->pin(device, bytes, &memory);
    if (!pin) memory = lamna_alloc_large(bytes, err);
    if (memory) *out = (lamna_block){(uintptr_t)memory, bytes, true, pin};
    return memory != NULL;
}

void lamna_block_free(lamna_engine *engine, lamna_block *block) {
    lamna_device *device = engine->device;
    if (block->pin) {
        device->backend->unpin(device, block->pin);
    } else if (block->is_on_host) {
        lamna_free(lamna_host_pointer(block->address));
    } else if (block->bytes) {
        device->backend->free(device, block->address);
        LAMNA_TALLY(engine, device_bytes -= block->bytes);
    }
    *block = (lamna_block){0};
}

bool lamna_arena_alloc(lamna_engine *engine, size_t bytes, lamna_arena *out, lamna_error *err) {
    const size_t largest = engine->device->target.largest_block;
    *out = (lamna_arena){0};
    while (out->bytes < bytes) {
        const size_t part = largest ? LAMNA_MIN(bytes - out->bytes, largest) : bytes;
        if (!LAMNA_PUSH(out->blocks, err, (lamna_block){0}) ||
            !lamna_block_alloc(engine, part, &out->blocks.items[out->blocks.count - 1], err)) {
            lamna_arena_free(engine, out);
            return false;
        }
        out->bytes += part;
    }
    return true;
}

lamna_address lamna_arena_at(const lamna_arena *arena, size_t offset) {
    for (size_t i = 0; i < arena->blocks.count; offset -= arena->blocks.items[i++].bytes)
        if (offset < arena->blocks.items[i].bytes) return arena->blocks.items[i].address + offset;
    return 0;
}

void lamna_arena_free(lamna_engine *engine, lamna_arena *arena) {
    for (size_t i = 0; i < arena->blocks.count; i++)
        lamna_block_free(engine, &arena->blocks.items[i]);
    lamna_free(arena->blocks.items);
    *arena = (lamna_arena){0};
}
