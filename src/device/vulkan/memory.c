// Buffers, each with memory of its own, and copies through two staging buffers.
#include "device/vulkan/vulkan.h"

enum {
    ON_DEVICE = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    ON_HOST = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    PIECE_BYTES = 2 << 20, // that one thread fills at a time
};

typedef struct {
    VkPhysicalDeviceMemoryProperties2 all;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget;
} heaps;

// Drivers list the best first. Returns -1 if there is none.
static int type_with(const lamna_vulkan *vk, uint32_t allowed, VkMemoryPropertyFlags flags,
                     heaps *h) {
    *h = (heaps){{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2},
                 {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT}};
    if (vk->card.reports_budget) h->all.pNext = &h->budget;
    lamna_vk.GetPhysicalDeviceMemoryProperties2(vk->card.handle, &h->all);
    const VkPhysicalDeviceMemoryProperties *memory = &h->all.memoryProperties;
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++)
        if (allowed >> i & 1 && (memory->memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    return -1;
}

static uint32_t device_heap(const lamna_vulkan *vk, heaps *h) {
    const int type = type_with(vk, ~0U, ON_DEVICE, h);
    return h->all.memoryProperties.memoryTypes[LAMNA_MAX(type, 0)].heapIndex;
}

size_t lamna_vulkan_available(lamna_device *device) {
    const lamna_vulkan *vk = (lamna_vulkan *)device;
    heaps h;
    const uint32_t heap = device_heap(vk, &h);
    const bool known = vk->card.reports_budget;
    size_t room = known ? h.budget.heapBudget[heap] : h.all.memoryProperties.memoryHeaps[heap].size;
    size_t used = known ? h.budget.heapUsage[heap] : vk->allocated;
    return room > used ? room - used : 0;
}

// A card without memory of its own counts what is pinned too, and lavapipe all of the machine's.
size_t lamna_vulkan_used(lamna_device *device) {
    const lamna_vulkan *vk = (lamna_vulkan *)device;
    heaps h;
    const uint32_t heap = device_heap(vk, &h);
    const bool discrete = vk->card.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    return discrete ? h.budget.heapUsage[heap] : 0;
}

static void destroy(lamna_vulkan *vk, lamna_vulkan_buffer *buffer) {
    lamna_vk.DestroyBuffer(vk->device, buffer->buffer, NULL);
    vk->allocations -= buffer->memory != VK_NULL_HANDLE;
    lamna_vk.FreeMemory(vk->device, buffer->memory, NULL);
    *buffer = (lamna_vulkan_buffer){0};
}

static VkResult give_memory(lamna_vulkan *vk, lamna_vulkan_buffer *buffer,
                            VkMemoryPropertyFlags where) {
    VkMemoryRequirements needs;
    heaps h;
    lamna_vk.GetBufferMemoryRequirements(vk->device, buffer->buffer, &needs);
    int type = where == ON_HOST ? type_with(vk, needs.memoryTypeBits,
                                            where | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, &h)
                                : -1;
    if (type < 0) type = type_with(vk, needs.memoryTypeBits, where, &h);

    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo about = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                        (uint32_t)type};
    VkResult result = type < 0 ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                               : lamna_vk.AllocateMemory(vk->device, &about, NULL, &buffer->memory);
    if (result) return result;
    vk->allocations++;
    return lamna_vk.BindBufferMemory(vk->device, buffer->buffer, buffer->memory, 0);
}

static bool create(lamna_vulkan *vk, size_t bytes, VkMemoryPropertyFlags where,
                   lamna_vulkan_buffer *buffer, lamna_error *err) {
    const uint32_t families[] = {vk->card.queue_family, vk->card.copy_family};
    const VkBufferCreateInfo about = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = LAMNA_MAX(bytes, 1),
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
        .sharingMode =
            families[0] == families[1] ? VK_SHARING_MODE_EXCLUSIVE : VK_SHARING_MODE_CONCURRENT,
        .queueFamilyIndexCount = LAMNA_COUNT(families),
        .pQueueFamilyIndices = families};
    *buffer = (lamna_vulkan_buffer){.bytes = about.size};
    if (vk->allocations >= vk->card.most_buffers)
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "the GPU's driver allows only %u allocations; free some arrays or models",
                          vk->card.most_buffers);
    VkResult result = lamna_vk.CreateBuffer(vk->device, &about, NULL, &buffer->buffer);
    if (!result) result = give_memory(vk, buffer, where);
    if (!result && where == ON_HOST)
        result = lamna_vk.MapMemory(vk->device, buffer->memory, 0, VK_WHOLE_SIZE, 0,
                                    (void **)&buffer->mapped);
    if (result)
        destroy(vk, buffer);
    else
        buffer->address = lamna_vk.GetBufferDeviceAddress(
            vk->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                     .buffer = buffer->buffer});
    return lamna_vk_check(result, "allocating", err);
}

bool lamna_vulkan_alloc(lamna_device *device, size_t bytes, lamna_address *out, lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    lamna_vulkan_buffer buffer;
    if (!create(vk, bytes, ON_DEVICE, &buffer, err)) return false;
    if (!LAMNA_PUSH(vk->buffers, err, buffer)) {
        destroy(vk, &buffer);
        return false;
    }
    vk->allocated += buffer.bytes;
    *out = buffer.address;
    return true;
}

// The buffer that holds those bytes, or NULL.
static lamna_vulkan_buffer *holder(const lamna_vulkan *vk, lamna_address address, size_t bytes,
                                   lamna_error *err) {
    for (lamna_vulkan_buffer *b = vk->buffers.items; b < vk->buffers.items + vk->buffers.count; b++)
        if (address - b->address < b->bytes && bytes <= b->bytes - (address - b->address)) return b;
    lamna_error_set(err, LAMNA_INVALID, "that memory is not from this Vulkan device");
    return NULL;
}

static void destroy_when_idle(lamna_vulkan *vk, lamna_vulkan_buffer *buffer) {
    (void)lamna_vulkan_await(vk, vk->submitted, NULL);
    (void)lamna_vulkan_await_fetch(vk, vk->fetcher.sent, NULL);
    destroy(vk, buffer);
}

void lamna_vulkan_free(lamna_device *device, lamna_address address) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    lamna_vulkan_buffer *buffer = holder(vk, address, 0, NULL);
    if (!buffer) return;
    vk->allocated -= buffer->bytes;
    destroy_when_idle(vk, buffer);
    *buffer = vk->buffers.items[--vk->buffers.count];
}

void *lamna_vulkan_pin(lamna_device *device, size_t bytes, void **memory) {
    lamna_vulkan_buffer *buffer = lamna_alloc(1, sizeof *buffer, NULL);
    if (buffer && create((lamna_vulkan *)device, bytes, ON_HOST, buffer, NULL)) {
        *memory = buffer->mapped;
        return buffer;
    }
    lamna_free(buffer);
    return NULL;
}

void lamna_vulkan_unpin(lamna_device *device, void *pin) {
    destroy_when_idle((lamna_vulkan *)device, pin);
    lamna_free(pin);
}

bool lamna_vulkan_open_memory(lamna_vulkan *vk, lamna_error *err) {
    return create(vk, 2 * (size_t)LAMNA_VULKAN_STAGE_BYTES, ON_HOST, &vk->up, err) &&
           create(vk, LAMNA_VULKAN_STAGE_BYTES, ON_HOST, &vk->down, err) &&
           lamna_vulkan_alloc(&vk->base, vk->card.target.workspace_bytes, &vk->workspace, err);
}

void lamna_vulkan_close_memory(lamna_vulkan *vk) {
    while (vk->buffers.count) destroy(vk, &vk->buffers.items[--vk->buffers.count]);
    lamna_free(vk->buffers.items);
    destroy(vk, &vk->up);
    destroy(vk, &vk->down);
}

// Copies.

static void record_copy(VkCommandBuffer commands, const lamna_vulkan_buffer *target,
                        lamna_address to, const lamna_vulkan_buffer *source, lamna_address from,
                        size_t bytes) {
    const VkBufferCopy span = {from - source->address, to - target->address, bytes};
    if (bytes) lamna_vk.CmdCopyBuffer(commands, source->buffer, target->buffer, 1, &span);
}

bool lamna_vulkan_record_parcel(lamna_vulkan *vk, VkCommandBuffer commands,
                                const lamna_parcel *parcel, lamna_error *err) {
    const lamna_vulkan_buffer *source = parcel->pin;
    const lamna_vulkan_buffer *target = holder(vk, parcel->to, parcel->bytes, err);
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
        const lamna_vulkan_buffer *target = holder(s.vk, u->to, u->bytes, err);
        if (!target) return false;
        for (size_t offset = 0; offset < u->bytes; offset += PIECE_BYTES)
            if (!load(&s, (piece){u, target, offset, LAMNA_MIN(u->bytes - offset, PIECE_BYTES)},
                      err))
                return false;
    }
    return ship(&s, err);
}

bool lamna_vulkan_write(lamna_device *device, lamna_address to, const void *from, size_t bytes,
                        lamna_error *err) {
    return lamna_vulkan_upload(device, &(lamna_upload){to, bytes, lamna_fill_from, (void *)from}, 1,
                               err);
}

static bool copy_to(lamna_vulkan *vk, const lamna_vulkan_buffer *target, lamna_address to,
                    lamna_address from, size_t bytes, lamna_error *err) {
    const lamna_vulkan_buffer *source = target ? holder(vk, from, bytes, err) : NULL;
    VkCommandBuffer commands;
    if (!source || !lamna_vulkan_begin_once(vk, &commands, err)) return false;
    record_copy(commands, target, to, source, from, bytes);
    return lamna_vulkan_submit_once(vk, err);
}

bool lamna_vulkan_copy(lamna_device *device, lamna_address to, lamna_address from, size_t bytes,
                       lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    return copy_to(vk, holder(vk, to, bytes, err), to, from, bytes, err);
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
