// Buffers, each with memory of its own, which may be imported.
#include "base/system.h"
#include "device/vulkan/vulkan.h"

enum {
    ON_DEVICE = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    ON_HOST = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    OPAQUE_FD = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT,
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

static bool create_empty(lamna_vulkan *vk, size_t bytes, bool imported, lamna_vulkan_buffer *buffer,
                         lamna_error *err) {
    const uint32_t families[] = {vk->card.queue_family, vk->card.copy_family};
    const VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = OPAQUE_FD};
    const VkBufferCreateInfo about = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        imported ? &external : NULL,
        .size = LAMNA_MAX(bytes, 1),
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
        .sharingMode = imported || families[0] == families[1] ? VK_SHARING_MODE_EXCLUSIVE
                                                              : VK_SHARING_MODE_CONCURRENT,
        .queueFamilyIndexCount = LAMNA_COUNT(families),
        .pQueueFamilyIndices = families};
    *buffer = (lamna_vulkan_buffer){.bytes = about.size};
    if (vk->allocations >= vk->card.most_buffers)
        return lamna_fail(err, LAMNA_NO_MEMORY,
                          "the GPU's driver allows only %u allocations; free some arrays or models",
                          vk->card.most_buffers);
    return lamna_vk_check(lamna_vk.CreateBuffer(vk->device, &about, NULL, &buffer->buffer),
                          "allocating", err);
}

// `source` says what to import, or is NULL.
static VkResult attach(lamna_vulkan *vk, lamna_vulkan_buffer *buffer, VkDeviceSize bytes,
                       uint32_t type, const void *source) {
    const VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, source,
                                             VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo about = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, bytes,
                                        type};
    VkDeviceMemory memory;
    VkResult result = lamna_vk.AllocateMemory(vk->device, &about, NULL, &memory);
    if (result) return result;
    buffer->memory = memory;
    vk->allocations++;
    result = lamna_vk.BindBufferMemory(vk->device, buffer->buffer, memory, 0);
    if (!result)
        buffer->address = lamna_vk.GetBufferDeviceAddress(
            vk->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                     .buffer = buffer->buffer});
    return result;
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
    return type < 0 ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                    : attach(vk, buffer, needs.size, (uint32_t)type, NULL);
}

static bool create(lamna_vulkan *vk, size_t bytes, VkMemoryPropertyFlags where,
                   lamna_vulkan_buffer *buffer, lamna_error *err) {
    if (!create_empty(vk, bytes, false, buffer, err)) return false;
    VkResult result = give_memory(vk, buffer, where);
    if (!result && where == ON_HOST)
        result = lamna_vk.MapMemory(vk->device, buffer->memory, 0, VK_WHOLE_SIZE, 0,
                                    (void **)&buffer->mapped);
    if (result) destroy(vk, buffer);
    return lamna_vk_check(result, "allocating", err);
}

static bool keep(lamna_vulkan *vk, const lamna_vulkan_buffer *buffer, lamna_error *err) {
    if (!LAMNA_PUSH(vk->buffers, err, *buffer)) return false;
    vk->allocated += buffer->bytes;
    return true;
}

bool lamna_vulkan_alloc(lamna_device *device, size_t bytes, lamna_address *out, lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    lamna_vulkan_buffer buffer;
    if (!create(vk, bytes, ON_DEVICE, &buffer, err)) return false;
    if (!keep(vk, &buffer, err)) {
        destroy(vk, &buffer);
        return false;
    }
    *out = buffer.address;
    return true;
}

static bool attach_exported(lamna_vulkan *vk, lamna_vulkan_buffer *buffer,
                            const lamna_exported_memory *memory, lamna_error *err) {
    VkMemoryRequirements needs;
    lamna_vk.GetBufferMemoryRequirements(vk->device, buffer->buffer, &needs);
    if (memory->memory_type >= VK_MAX_MEMORY_TYPES ||
        !(needs.memoryTypeBits >> memory->memory_type & 1))
        return lamna_fail(err, LAMNA_INVALID, "memory of type %u cannot hold an array",
                          memory->memory_type);
    if (needs.size > memory->bytes)
        return lamna_fail(err, LAMNA_INVALID,
                          "the driver needs an allocation of %zu bytes for that",
                          (size_t)needs.size);

    const VkImportMemoryFdInfoKHR source = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, NULL,
                                            (VkExternalMemoryHandleTypeFlagBits)OPAQUE_FD,
                                            lamna_descriptor_copy(memory->descriptor, err)};
    if (source.fd < 0) return false;
    const VkResult result = attach(vk, buffer, memory->bytes, memory->memory_type, &source);
    if (!buffer->memory) lamna_descriptor_close(source.fd); // otherwise it is the driver's
    return lamna_vk_check(result, "importing memory", err);
}

bool lamna_vulkan_import(lamna_device *device, const lamna_exported_memory *memory, size_t bytes,
                         lamna_address *out, lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    if (!vk->card.imports)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "the driver of %s cannot import memory",
                          device->name);
    if (memcmp(memory->device_uuid, vk->card.uuid, VK_UUID_SIZE) != 0)
        return lamna_fail(err, LAMNA_INVALID, "that memory is on another card than %s (%s)",
                          device->uri, device->name);

    lamna_vulkan_buffer buffer;
    if (!create_empty(vk, memory->offset + bytes, true, &buffer, err)) return false;
    bool ok = attach_exported(vk, &buffer, memory, err);
    const lamna_vulkan_loan loan = {buffer.buffer, buffer.address + memory->offset, memory->offset,
                                    bytes};
    if (ok && LAMNA_PUSH(vk->loans, err, loan) && keep(vk, &buffer, err)) {
        *out = loan.address;
        return true;
    }
    lamna_vulkan_end_loan(vk, buffer.buffer);
    destroy(vk, &buffer);
    return false;
}

lamna_vulkan_buffer *lamna_vulkan_holder(const lamna_vulkan *vk, lamna_address address,
                                         size_t bytes, lamna_error *err) {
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
    lamna_vulkan_buffer *buffer = lamna_vulkan_holder(vk, address, 0, NULL);
    if (!buffer) return;
    lamna_vulkan_end_loan(vk, buffer->buffer);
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
    lamna_free(vk->loans.items);
    destroy(vk, &vk->up);
    destroy(vk, &vk->down);
}
