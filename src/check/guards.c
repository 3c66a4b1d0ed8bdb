#include "check/guards.h"

#include "base/thread.h"

enum { GUARD = 16 << 10, POISON = 0xFF }; // all ones is NaN in every float type

typedef struct {
    lamna_address start;
    size_t bytes;
} allocation;

static struct {
    lamna_lock lock; // of the allocations, which any thread's eviction may free
    LAMNA_LIST(allocation) allocations;
    const lamna_backend *real;
    lamna_backend guarded;
    const lamna_plan *plan;
    const lamna_address *regions; // of that plan
} guards = {.lock = LAMNA_LOCK_INIT};

static bool poison(lamna_device *device, lamna_address to, size_t bytes, lamna_error *err) {
    void *fill = lamna_alloc_large(bytes, err);
    bool ok = fill && guards.real->write(device, to, memset(fill, POISON, bytes), bytes, err);
    lamna_free(fill);
    return ok;
}

static bool guarded_alloc(lamna_device *device, size_t bytes, lamna_address *out,
                          lamna_error *err) {
    if (!guards.real->alloc(device, bytes + GUARD, out, err)) return false;
    lamna_lock_enter(&guards.lock);
    bool ok = poison(device, *out, bytes + GUARD, err) &&
              LAMNA_PUSH(guards.allocations, err, (allocation){*out, bytes});
    lamna_lock_leave(&guards.lock);
    if (!ok) guards.real->free(device, *out);
    return ok;
}

static void guarded_free(lamna_device *device, lamna_address start) {
    lamna_lock_enter(&guards.lock);
    allocation *items = guards.allocations.items;
    for (size_t i = 0; i < guards.allocations.count; i++)
        if (items[i].start == start) items[i] = items[--guards.allocations.count];
    lamna_lock_leave(&guards.lock);
    guards.real->free(device, start);
}

static bool guarded_bind(lamna_exec *exec, const lamna_address *regions, lamna_error *err) {
    if (exec->program == &guards.plan->programs[LAMNA_STAGE_STEP]) guards.regions = regions;
    return guards.real->bind(exec, regions, err);
}

void guards_install(lamna_device *device) {
    guards.real = device->backend;
    guards.guarded = *guards.real;
    guards.guarded.alloc = guarded_alloc;
    guards.guarded.free = guarded_free;
    guards.guarded.bind = guarded_bind;
    device->backend = &guards.guarded;
}

void guards_watch(lamna_device *device, const lamna_plan *plan) {
    if (device->backend != &guards.guarded) return;
    guards.plan = plan;
    guards.regions = NULL;
}

bool guards_poison_arena(lamna_device *device, lamna_error *err) {
    if (device->backend != &guards.guarded) return true;
    if (!guards.regions) return lamna_fail(err, LAMNA_INTERNAL, "the step program is not bound");
    for (size_t i = 1; i < guards.plan->regions.count; i++) {
        const lamna_region *region = &guards.plan->regions.items[i];
        if (region->kind == LAMNA_REGION_ARENA && region->stage != LAMNA_STAGE_LOAD &&
            !poison(device, guards.regions[i], region->bytes, err))
            return false;
    }
    return true;
}

// Poisons damaged bytes again, so that only the culprit fails.
static bool check_after(lamna_device *device, allocation block, size_t guard, const char *what,
                        lamna_error *err) {
    unsigned char bytes[GUARD];
    lamna_address end = block.start + block.bytes;
    if (guard && !guards.real->read(device, bytes, end, guard, err)) return false;
    for (size_t i = 0; i < guard; i++)
        if (bytes[i] != POISON)
            return poison(device, end, guard, err) &&
                   lamna_fail(err, LAMNA_INTERNAL, "a write %zu bytes past %s of %zu bytes", i,
                              what, block.bytes);
    return true;
}

bool guards_check(lamna_device *device, lamna_error *err) {
    if (device->backend != &guards.guarded) return true;
    bool ok = true;
    lamna_lock_enter(&guards.lock);
    for (size_t i = 0; i < guards.allocations.count; i++)
        ok &= check_after(device, guards.allocations.items[i], GUARD, "an allocation", err);
    lamna_lock_leave(&guards.lock);

    for (size_t i = 1; ok && i < guards.plan->regions.count; i++) {
        const lamna_region *region = &guards.plan->regions.items[i];
        size_t padding = lamna_round_up(region->bytes, LAMNA_ALIGNMENT) - region->bytes;
        if (region->kind == LAMNA_REGION_KEPT)
            ok = check_after(device, (allocation){guards.regions[i], region->bytes}, padding,
                             "a kept region", err);
    }
    return ok;
}
