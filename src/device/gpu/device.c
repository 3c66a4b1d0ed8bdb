// A GPU's stream, memory and fences, and what its driver's results mean.
#include "base/system.h"
#include "device/disk_cache.h"
#include "device/gpu/gpu.h"

static const char running[] = "running on the GPU";

const char *lamna_symbols_find(void *library, const lamna_symbol *symbols) {
    for (; symbols->name; symbols++)
        if (!lamna_library_find(library, symbols->name, symbols->slot)) break;
    return symbols->name;
}

bool lamna_gpu_check(const lamna_gpu_driver *driver, int result, const char *doing,
                     lamna_error *err) {
    enum {
        BAD_MEMORY_CHIP = 214,
        BAD_ADDRESS = 700,
        TIMED_OUT = 702,
        FIRST_FAULT = 714,
        LAST_FAULT = 719
    };
    if (result == 0) return true;
    if (result == LAMNA_GPU_OUT_OF_MEMORY)
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "%s: the GPU is out of memory; ask for a smaller size or batch, or close "
                          "other programs that use it",
                          doing);
    if (result == LAMNA_GPU_WRONG_CHIP)
        return lamna_fail(err, LAMNA_DEVICE,
                          "%s: it was built for another chip; name this GPU's with --target",
                          doing);
    // A fault in a kernel, or in the card, ruins the context for the rest of the process.
    const bool lost = result == BAD_MEMORY_CHIP || result == BAD_ADDRESS || result == TIMED_OUT ||
                      (result >= FIRST_FAULT && result <= LAST_FAULT);
    const char *text = driver->explain(result);
    return lamna_fail(err, lost ? LAMNA_DEVICE_LOST : LAMNA_DEVICE, "%s: %s (driver error %d)%s",
                      doing, text ? text : "failed", result,
                      lost ? "; start the program again" : "");
}

bool lamna_gpu_start(lamna_gpu *gpu, lamna_error *err) {
    const lamna_gpu_calls *calls = gpu->driver->calls;
    const size_t counter_bytes = LAMNA_KERNEL_COUNTERS * sizeof(uint32_t);
    int result = calls->stream_create(&gpu->stream, LAMNA_GPU_STREAM_NON_BLOCKING);
    if (!result)
        result = calls->allocate(&gpu->counters, counter_bytes + gpu->base.target.workspace_bytes);
    if (!result) result = calls->set_bytes(gpu->counters, 0, counter_bytes, gpu->stream);
    gpu->workspace = gpu->counters + counter_bytes;
    if (!result)
        result = calls->allocate_pinned((void **)&gpu->slots,
                                        (size_t)LAMNA_GPU_SLOTS * LAMNA_GPU_SLOT_BYTES, 0);
    for (size_t i = 0; !result && i < LAMNA_GPU_SLOTS; i++)
        result = calls->event_create(&gpu->slot_emptied[i], LAMNA_GPU_EVENT_UNTIMED);
    for (size_t i = 0; !result && i < LAMNA_COUNT(gpu->run_ended); i++)
        result = calls->event_create(&gpu->run_ended[i], LAMNA_GPU_EVENT_UNTIMED);
    if (!result) result = calls->stream_create(&gpu->fetch_stream, LAMNA_GPU_STREAM_NON_BLOCKING);
    if (!result) result = calls->event_create(&gpu->handover, LAMNA_GPU_EVENT_UNTIMED);
    return lamna_gpu_check(gpu->driver, result, "opening the GPU", err);
}

void lamna_gpu_stop(lamna_gpu *gpu) {
    const lamna_gpu_calls *calls = gpu->driver->calls;
    if (gpu->stream) (void)calls->stream_wait(gpu->stream);
    for (size_t i = 0; i < LAMNA_GPU_SLOTS; i++)
        if (gpu->slot_emptied[i]) (void)calls->event_destroy(gpu->slot_emptied[i]);
    for (size_t i = 0; i < LAMNA_COUNT(gpu->run_ended); i++)
        if (gpu->run_ended[i]) (void)calls->event_destroy(gpu->run_ended[i]);
    if (gpu->handover) (void)calls->event_destroy(gpu->handover);
    if (gpu->fetch_stream) (void)calls->stream_destroy(gpu->fetch_stream);
    if (gpu->slots) (void)calls->release_pinned(gpu->slots);
    if (gpu->counters) (void)calls->release(gpu->counters);
    if (gpu->stream) (void)calls->stream_destroy(gpu->stream);
    if (gpu->cache_grew) lamna_disk_cache_trim(LAMNA_DISK_CACHE_BYTES);
    lamna_free(gpu->modules.items);
    lamna_lock_destroy(&gpu->lock);
}

size_t lamna_gpu_available(lamna_device *device) {
    size_t unused = 0, total;
    const lamna_gpu_calls *calls = lamna_gpu_enter(device)->driver->calls;
    // A device that has failed says so at its next allocation, which is clearer than "0 bytes".
    return calls->memory_info(&unused, &total) == 0 ? unused : SIZE_MAX / 2;
}

bool lamna_gpu_alloc(lamna_device *device, size_t bytes, lamna_address *out, lamna_error *err) {
    const lamna_gpu_driver *driver = lamna_gpu_enter(device)->driver;
    return lamna_gpu_check(driver, driver->calls->allocate(out, LAMNA_MAX(bytes, 1)), "allocating",
                           err);
}

void lamna_gpu_free(lamna_device *device, lamna_address address) {
    if (!address) return;
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    (void)gpu->driver->calls->stream_wait(gpu->stream);
    (void)gpu->driver->calls->stream_wait(gpu->fetch_stream);
    (void)gpu->driver->calls->release(address);
}

bool lamna_gpu_wait(lamna_device *device, int pending, lamna_error *err) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    if (pending) return lamna_gpu_await(device, gpu->run_ended[gpu->runs % 2], err);
    return lamna_gpu_check(gpu->driver, gpu->driver->calls->stream_wait(gpu->stream), running, err);
}

bool lamna_gpu_mark(lamna_device *device, void **fence, lamna_error *err) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    const lamna_gpu_calls *calls = gpu->driver->calls;
    int result = *fence ? 0 : calls->event_create(fence, LAMNA_GPU_EVENT_UNTIMED);
    if (!result) result = calls->event_record(*fence, gpu->stream);
    return lamna_gpu_check(gpu->driver, result, running, err);
}

bool lamna_gpu_has_passed(lamna_device *device, void *fence) {
    return lamna_gpu_enter(device)->driver->calls->event_query(fence) != LAMNA_GPU_NOT_READY;
}

bool lamna_gpu_await(lamna_device *device, void *fence, lamna_error *err) {
    const lamna_gpu_driver *driver = lamna_gpu_enter(device)->driver;
    return lamna_gpu_check(driver, driver->calls->event_wait(fence), running, err);
}

void lamna_gpu_unmark(lamna_device *device, void *fence) {
    (void)lamna_gpu_enter(device)->driver->calls->event_destroy(fence);
}
