// Weights that cross from pinned memory while kernels run. They take the card's copy engine where
// it has a queue for that, and otherwise their turn on the one queue.
#include "device/vulkan/vulkan.h"

static const char doing[] = "copying to the GPU";

static VkResult start(lamna_vulkan *vk, lamna_vulkan_fetcher *f) {
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = vk->card.copy_family};
    lamna_vk.GetDeviceQueue(vk->device, vk->card.copy_family, 0, &f->queue);
    VkResult result = lamna_vulkan_create_timeline(vk, &f->timeline);
    if (!result) result = lamna_vk.CreateCommandPool(vk->device, &pool, NULL, &f->pool);

    const VkCommandBufferAllocateInfo all = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = f->pool,
                                             .commandBufferCount = LAMNA_COUNT(f->commands)};
    return result ? result : lamna_vk.AllocateCommandBuffers(vk->device, &all, f->commands);
}

bool lamna_vulkan_open_fetcher(lamna_vulkan *vk, lamna_error *err) {
    return lamna_vk_check(start(vk, &vk->fetcher), "opening the GPU", err);
}

void lamna_vulkan_close_fetcher(lamna_vulkan *vk) {
    lamna_vk.DestroyCommandPool(vk->device, vk->fetcher.pool, NULL);
    lamna_vk.DestroySemaphore(vk->device, vk->fetcher.timeline, NULL);
}

bool lamna_vulkan_await_fetch(lamna_vulkan *vk, uint64_t fetch, lamna_error *err) {
    const VkSemaphoreWaitInfo about = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                       .pSemaphores = &vk->fetcher.timeline, .pValues = &fetch};
    return lamna_vk_check(lamna_vk.WaitSemaphores(vk->device, &about, UINT64_MAX), doing, err);
}

bool lamna_vulkan_fetch(lamna_device *device, const lamna_parcel *parcels, size_t count,
                        lamna_error *err) {
    lamna_vulkan *vk = (lamna_vulkan *)device;
    lamna_vulkan_fetcher *f = &vk->fetcher;
    f->needed = f->sent;
    if (count == 0) return true;

    const uint64_t number = f->sent + 1, turn = LAMNA_COUNT(f->commands);
    const VkCommandBufferBeginInfo once = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    VkCommandBuffer commands = f->commands[number % turn];
    if (!lamna_vulkan_await_fetch(vk, number - LAMNA_MIN(turn, number), err) ||
        !lamna_vk_check(lamna_vk.BeginCommandBuffer(commands, &once), doing, err))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = lamna_vulkan_record_parcel(vk, commands, &parcels[i], err);
    if (!lamna_vk_check(lamna_vk.EndCommandBuffer(commands), doing, err) || !ok ||
        !lamna_vulkan_submit_between(f->queue, commands,
                                     (lamna_vulkan_moment){vk->timeline, vk->submitted},
                                     (lamna_vulkan_moment){f->timeline, number}, err))
        return false;
    f->sent = number;
    return true;
}
