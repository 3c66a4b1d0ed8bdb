// Weights that cross from pinned memory on a second stream, while kernels run on the first.
#include "device/gpu/gpu.h"

void *lamna_gpu_pin(lamna_device *device, size_t bytes, void **memory) {
    return lamna_gpu_enter(device)->driver->calls->allocate_pinned(memory, bytes, 0) ? NULL
                                                                                     : *memory;
}

void lamna_gpu_unpin(lamna_device *device, void *pin) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    (void)gpu->driver->calls->stream_wait(gpu->fetch_stream);
    (void)gpu->driver->calls->release_pinned(pin);
}

// Makes what `follower` is given from now on wait for what `leader` has been given so far.
static int follow(const lamna_gpu *gpu, void *follower, void *leader) {
    const int result = gpu->driver->calls->event_record(gpu->handover, leader);
    return result ? result : gpu->driver->calls->stream_follow(follower, gpu->handover, 0);
}

bool lamna_gpu_fetch(lamna_device *device, const lamna_parcel *parcels, size_t count,
                     lamna_error *err) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    int result = follow(gpu, gpu->fetch_stream, gpu->stream);
    if (!result) result = follow(gpu, gpu->stream, gpu->fetch_stream);
    for (size_t i = 0; !result && i < count; i++)
        result = gpu->driver->calls->copy_up(parcels[i].to, parcels[i].from, parcels[i].bytes,
                                             gpu->fetch_stream);
    return lamna_gpu_check(gpu->driver, result, "copying to the GPU", err);
}
