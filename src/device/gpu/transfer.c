// Copies to and from the GPU. What goes there passes through pinned slots, so that the host never
// waits for the kernels queued ahead of it.
#include "device/gpu/gpu.h"

#include <stdatomic.h>

// Sends one slot's worth of an upload, from its byte `offset` on.
static int send(lamna_gpu *gpu, size_t slot, const lamna_upload *upload, size_t offset) {
    const lamna_gpu_calls *calls = gpu->driver->calls;
    char *pinned = gpu->slots + slot * LAMNA_GPU_SLOT_BYTES;
    const size_t bytes = LAMNA_MIN(upload->bytes - offset, LAMNA_GPU_SLOT_BYTES);
    int result = calls->event_wait(gpu->slot_emptied[slot]);
    if (!result) upload->fill(upload->context, pinned, offset, bytes);
    if (!result) result = calls->copy_up(upload->to + offset, pinned, bytes, gpu->stream);
    return result ? result : calls->event_record(gpu->slot_emptied[slot], gpu->stream);
}

static size_t pieces_of(const lamna_upload *upload) {
    return (upload->bytes + LAMNA_GPU_SLOT_BYTES - 1) / LAMNA_GPU_SLOT_BYTES;
}

typedef struct {
    lamna_gpu *gpu;
    const lamna_upload *uploads;
    size_t pieces, lanes;
    atomic_size_t next;
    atomic_int result;
} shipment;

// Fills one of its two slots while the other travels.
static void run_lane(void *context, size_t lane) {
    shipment *s = context;
    lamna_gpu *gpu = lamna_gpu_enter(&s->gpu->base);
    const lamna_upload *upload = s->uploads;
    size_t passed = 0; // pieces of the uploads before `upload`
    for (size_t turn = 0, piece; !s->result && (piece = s->next++) < s->pieces; turn++) {
        while (piece - passed >= pieces_of(upload)) passed += pieces_of(upload++);
        size_t slot = (gpu->next_slot + turn % 2 * s->lanes + lane) % LAMNA_GPU_SLOTS;
        int result = send(gpu, slot, upload, (piece - passed) * LAMNA_GPU_SLOT_BYTES);
        if (result) s->result = result;
    }
}

bool lamna_gpu_upload(lamna_device *device, const lamna_upload *uploads, size_t count,
                      lamna_error *err) {
    shipment s = {(lamna_gpu *)device, uploads};
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        s.pieces += pieces_of(&uploads[i]);
        bytes += uploads[i].bytes;
    }
    s.lanes = LAMNA_MIN(bytes / LAMNA_GPU_SLOT_BYTES + 1, LAMNA_GPU_SLOTS / 2);
    lamna_parallel(s.lanes, 0, run_lane, &s);
    s.gpu->next_slot += LAMNA_MIN(s.pieces, 2 * s.lanes);
    return lamna_gpu_check(s.gpu->driver, s.result, "copying to the GPU", err);
}

bool lamna_gpu_write(lamna_device *device, lamna_address to, const void *from, size_t bytes,
                     lamna_error *err) {
    return lamna_gpu_upload(device, &(lamna_upload){to, bytes, lamna_fill_from, (void *)from}, 1,
                            err);
}

bool lamna_gpu_read(lamna_device *device, void *to, lamna_address from, size_t bytes,
                    lamna_error *err) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    const lamna_gpu_calls *calls = gpu->driver->calls;
    int result = calls->copy_down(to, from, bytes, gpu->stream);
    return lamna_gpu_check(gpu->driver, result ? result : calls->stream_wait(gpu->stream),
                           "running on the GPU", err);
}

bool lamna_gpu_copy(lamna_device *device, lamna_address to, lamna_address from, size_t bytes,
                    lamna_error *err) {
    const lamna_gpu *gpu = lamna_gpu_enter(device);
    const lamna_gpu_calls *calls = gpu->driver->calls;
    return lamna_gpu_check(gpu->driver, calls->copy(to, from, bytes, gpu->stream),
                           "copying on the GPU", err);
}
