// Copies: within the device, and to and from the host through two staging buffers.
#include "device/vulkan/vulkan.h"

enum { PIECE_BYTES = 2 << 20 }; // that one thread fills at a time

static void record_copy(VkCommandBuffer commands, const lamna_vulkan_buffer *target,
                        lamna_address to, const lamna_vulkan_buffer *source, lamna_address from,
                        size_t bytes) {
    const VkBufferCopy span = {from - source->address, to - target->address, bytes};
    if (bytes) lamna_vk.CmdCopyBuffer(commands, source->buffer, target->buffer, 1, &span);
}

bool lamna_vulkan_record_parcel(lamna_vulkan *vk, VkCommandBuffer commands,
                                const lamna_parcel *parcel, lamna_error *err) {
    const lamna_vulkan_buffer *source = parcel->pin;
    const lamna_vulkan_buffer *target = lamna_vulkan_holder(vk, parcel->to, parcel->bytes, err);
    const size_t offset = (size_t)((const char *)parcel->from - source->mapped);
    if (target)
        record_copy(commands, target, parcel->to, source, source->address + offset, parcel->bytes);
    return target != NULL;
}

typedef struct {
    const lamna_upload *upload;
    const lamna_vulkan_buffer *target;
    size_t offset, bytes, staged_at;
} piece;

typedef struct {
    lamna_vulkan *vk;
    piece pieces[256]; // all in one half of the staging buffer
    size_t count, bytes;
} shipment;

static void fill_piece(void *context, size_t index) {
    const shipment *s = context;
    const piece *p = &s->pieces[index];
    p->upload->fill(p->upload->context, s->vk->up.mapped + p->staged_at, p->offset, p->bytes);
}

static bool ship(shipment *s, lamna_error *err) {
    lamna_vulkan *vk = s->vk;
    VkCommandBuffer commands;
    if (s->count == 0) return true;
    lamna_parallel(s->count, s->bytes > PIECE_BYTES ? 0 : 1, fill_piece, s);
    if (!lamna_vulkan_begin_once(vk, &commands, err)) return false;
    for (const piece *p = s->pieces; p < s->pieces + s->count; p++)
        record_copy(commands, p->target, p->upload->to + p->offset, &vk->up,
                    vk->up.address + p->staged_at, p->bytes);
    if (!lamna_vulkan_submit_once(vk, err)) return false;
    vk->up_read_by[s->pieces[0].staged_at / LAMNA_VULKAN_STAGE_BYTES] = vk->submitted;
    s->count = s->bytes = 0;
    return true;
}

// Finds the piece a place: in this half, or in the other once the device has emptied it.
static bool load(shipment *s, piece p, lamna_error *err) {
    lamna_vulkan *vk = s->vk;
    const size_t half = LAMNA_VULKAN_STAGE_BYTES;
    const bool turns = vk->up_used % half == 0 || vk->up_used % half + p.bytes > half;
    if ((turns || s->count == LAMNA_COUNT(s->pieces)) && !ship(s, err)) return false;
    if (turns) {
        vk->up_used = lamna_round_up(vk->up_used, half) % (2 * half);
        if (!lamna_vulkan_await(vk, vk->up_read_by[vk->up_used / half], err)) return false;
    }
    p.staged_at = vk->up_used;
    vk->up_used += lamna_round_up(p.bytes, LAMNA_ALIGNMENT);
    s->bytes += p.bytes;
    s->pieces[s->count++] = p;
    return true;
}

bool lamna_vulkan_upload(lamna_device *device, const lamna_upload *uploads, size_t count,
                         lamna_error *err) {
    shipment s = {(lamna_vulkan *)device};
    for (const lamna_upload *u = uploads; u < uploads + count; u++) {
        const lamna_vulkan_buffer *target = lamna_vulkan_holder(s.vk, u->to, u->bytes, err);
        if (!target || !lamna_vulkan_take(s.vk, u->to, err)) return false;
        for (size_t offset = 0; offset < u->bytes; offset += PIECE_BYTES)
            if (!load(&s, (piece){u, target, offset, LAMNA_MIN(u->bytes - offset, PIECE_BYTES)},
                      err))
                return false;
    }
    return ship(&s, err) && lamna_vulkan_give_back(s.vk, err);
}

bool lamna_vulkan_write(lamna_device *device, lamna_address to, const void *from, size_t bytes,
                        lamna_error *err) {
    return lamna_vulkan_upload(device, &(lamna_upload){to, bytes, lamna_fill_from, (void *)from}, 1,
                               err);
}

static bool copy_to(lamna_vulkan *vk, const lamna_vulkan_buffer *target, lamna_address to,
                    lamna_address from, size_t bytes, lamna_error *err) {
    const lamna_vulkan_buffer *source = target ? lamna_vulkan_holder(vk, from, bytes, err) : NULL;
    VkCommandBuffer commands;
    if (!source || !lamna_vulkan_take(vk, to, err) || !lamna_vulkan_take(vk, from, err) ||
        !lamna_vulkan_begin_once(vk, &commands, err))
        return false;
    record_copy(commands, target, to, source, from, bytes);
    return lamna_vulkan_submit_once(vk, err) && lamna_vulkan_give_back(vk, err);
}

bool lamna_vulkan_copy(lamna_device *device, lamna_address to, lamna_address from, size_t bytes,
                       lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    return copy_to(vk, lamna_vulkan_holder(vk, to, bytes, err), to, from, bytes, err);
}

bool lamna_vulkan_read(lamna_device *device, void *to, lamna_address from, size_t bytes,
                       lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    for (size_t done = 0, part; done < bytes; done += part) {
        part = LAMNA_MIN(bytes - done, vk->down.bytes);
        if (!copy_to(vk, &vk->down, vk->down.address, from + done, part, err) ||
            !lamna_vulkan_await(vk, vk->submitted, err))
            return false;
        memcpy((char *)to + done, vk->down.mapped, part);
    }
    return true;
}
