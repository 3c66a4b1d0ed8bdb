// Opening and closing a Vulkan device.
#include "device/disk_cache.h"
#include "device/vulkan/vulkan.h"

#include <stdio.h>

static bool probe(int index, char *name, size_t size, lamna_error *err) {
    lamna_vulkan_card card;
    if (!lamna_vulkan_find_card(index, NULL, &card, err)) return false;
    (void)snprintf(name, size, "%s", card.properties.deviceName);
    return true;
}

static void close_device(lamna_device *device) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    if (vk->device) {
        (void)lamna_vk.DeviceWaitIdle(vk->device);
        lamna_vulkan_close_memory(vk);
        lamna_vulkan_close_fetcher(vk);
        lamna_vk.DestroyPipelineLayout(vk->device, vk->layout, NULL);
        lamna_vk.DestroyCommandPool(vk->device, vk->pool, NULL);
        lamna_vk.DestroySemaphore(vk->device, vk->timeline, NULL);
        lamna_vk.DestroyDevice(vk->device, NULL);
    }
    if (vk->cache_grew) lamna_disk_cache_trim(LAMNA_DISK_CACHE_BYTES);
    lamna_free(vk);
}

static VkResult start(lamna_vulkan *vk) {
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = vk->card.queue_family};

    lamna_vk.GetDeviceQueue(vk->device, vk->card.queue_family, 0, &vk->queue);
    VkResult result = lamna_vulkan_create_timeline(vk, &vk->timeline);
    if (!result) result = lamna_vk.CreateCommandPool(vk->device, &pool, NULL, &vk->pool);
    if (!result) result = lamna_vulkan_create_layout(vk);

    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = vk->pool, .commandBufferCount = 1};
    for (size_t i = 0; !result && i < LAMNA_VULKAN_ONE_OFFS; i++)
        result = lamna_vk.AllocateCommandBuffers(vk->device, &one, &vk->one_offs[i].commands);
    return result;
}

static bool open_device(int index, const lamna_card *named, lamna_device **out, lamna_error *err) {
    lamna_vulkan *vk = lamna_alloc(1, sizeof *vk, err);
    if (!vk) return false;
    if (!lamna_vulkan_find_card(index, named, &vk->card, err) ||
        !lamna_vulkan_create_device(&vk->card, &vk->device, err) ||
        !lamna_vk_check(start(vk), "opening the GPU", err) || !lamna_vulkan_open_fetcher(vk, err) ||
        !lamna_vulkan_open_memory(vk, err)) {
        close_device(&vk->base);
        return false;
    }
    lamna_device *device = *out = &vk->base;
    *device = (lamna_device){&lamna_vulkan_backend, vk->card.target, .precision = LAMNA_F16,
                             .is_emulated =
                                 vk->card.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU};
    (void)snprintf(device->name, sizeof device->name, "%.127s", vk->card.properties.deviceName);
    if (vk->card.is_unknown) lamna_device_note_unknown(device);
    if (vk->card.slowed_by) lamna_device_note(device, "%s", vk->card.slowed_by);
    return true;
}

static bool wait_for_runs(lamna_device *device, int pending, lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    return lamna_vulkan_await(vk, pending ? vk->runs[1] : vk->submitted, err);
}

const lamna_backend lamna_vulkan_backend = {
    .name = "vulkan",
    .is_gpu = true,
    .probe = probe,
    .open = open_device,
    .close = close_device,
    .available = lamna_vulkan_available,
    .alloc = lamna_vulkan_alloc,
    .free = lamna_vulkan_free,
    .write = lamna_vulkan_write,
    .upload = lamna_vulkan_upload,
    .read = lamna_vulkan_read,
    .copy = lamna_vulkan_copy,
    .prepare = lamna_vulkan_prepare,
    .bind = lamna_vulkan_bind,
    .run = lamna_vulkan_run,
    .discard = lamna_vulkan_discard,
    .dump = lamna_vulkan_dump,
    .wait = wait_for_runs,
    .import = lamna_vulkan_import,
    .run_afresh = lamna_vulkan_run_afresh,
    .mark = lamna_vulkan_mark,
    .has_passed = lamna_vulkan_has_passed,
    .await = lamna_vulkan_await_mark,
    .unmark = lamna_vulkan_unmark,
    .used = lamna_vulkan_used,
    .pin = lamna_vulkan_pin,
    .unpin = lamna_vulkan_unpin,
    .fetch = lamna_vulkan_fetch,
    .time = lamna_vulkan_time,
    .engine = lamna_vulkan_engine,
};
