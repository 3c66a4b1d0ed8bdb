// The one queue, on which everything happens in order.
#include "device/vulkan/vulkan.h"

static const char running[] = "running on the GPU";

// What the `then` stages do waits for, and sees, what `stages` did before.
static void order(VkCommandBuffer commands, VkPipelineStageFlags stages,
                  VkPipelineStageFlags then) {
    const VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                                 VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    lamna_vk.CmdPipelineBarrier(commands, stages, then, 0, 1, &all, 0, NULL, 0, NULL);
}

void lamna_vulkan_barrier(VkCommandBuffer commands) {
    const VkMemoryBarrier results = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_SHADER_WRITE_BIT,
                                     VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    lamna_vk.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &results, 0, NULL, 0,
                                NULL);
}

bool lamna_vulkan_begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage,
                        lamna_error *err) {
    const VkCommandBufferBeginInfo about = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                            .flags = usage};
    const VkPipelineStageFlags work =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    if (!lamna_vk_check(lamna_vk.BeginCommandBuffer(commands, &about), "recording", err))
        return false;
    order(commands, work, work);
    return true;
}

VkResult lamna_vulkan_create_timeline(lamna_vulkan *vk, VkSemaphore *out) {
    const VkSemaphoreTypeCreateInfo counts = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                              .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo about = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &counts};
    return lamna_vk.CreateSemaphore(vk->device, &about, NULL, out);
}

bool lamna_vulkan_submit_between(VkQueue queue, VkCommandBuffer commands, lamna_vulkan_moment start,
                                 lamna_vulkan_moment end, lamna_error *err) {
    const uint32_t waits = start.value > 0;
    const VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkTimelineSemaphoreSubmitInfo values = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, waits, &start.value, 1, &end.value};
    const VkSubmitInfo about = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                &values,
                                waits,
                                &start.timeline,
                                &all,
                                1,
                                &commands,
                                1,
                                &end.timeline};
    return lamna_vk_check(lamna_vk.QueueSubmit(queue, 1, &about, VK_NULL_HANDLE), running, err);
}

bool lamna_vulkan_submit(lamna_vulkan *vk, VkCommandBuffer commands, lamna_error *err) {
    const uint64_t number = vk->submitted + 1;
    const lamna_vulkan_moment fetched = {vk->fetcher.timeline, vk->fetcher.needed};
    if (!lamna_vulkan_submit_between(vk->queue, commands, fetched,
                                     (lamna_vulkan_moment){vk->timeline, number}, err))
        return false;
    vk->submitted = number;
    return true;
}

bool lamna_vulkan_await(lamna_vulkan *vk, uint64_t submission, lamna_error *err) {
    const VkSemaphoreWaitInfo about = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                       .pSemaphores = &vk->timeline, .pValues = &submission};
    return lamna_vk_check(lamna_vk.WaitSemaphores(vk->device, &about, UINT64_MAX), running, err);
}

bool lamna_vulkan_mark(lamna_device *device, void **fence, lamna_error *err) {
    if (!*fence) *fence = lamna_alloc(1, sizeof(uint64_t), err);
    if (*fence) *(uint64_t *)*fence = ((lamna_vulkan *)device)->submitted;
    return *fence != NULL;
}

bool lamna_vulkan_has_passed(lamna_device *device, void *fence) {
    const lamna_vulkan *vk = (lamna_vulkan *)device;
    uint64_t ended;
    return lamna_vk.GetSemaphoreCounterValue(vk->device, vk->timeline, &ended) != VK_SUCCESS ||
           ended >= *(uint64_t *)fence;
}

bool lamna_vulkan_await_mark(lamna_device *device, void *fence, lamna_error *err) {
    return lamna_vulkan_await((lamna_vulkan *)device, *(uint64_t *)fence, err);
}

void lamna_vulkan_unmark(__attribute__((unused)) lamna_device *device, void *fence) {
    lamna_free(fence);
}

bool lamna_vulkan_begin_once(lamna_vulkan *vk, VkCommandBuffer *commands, lamna_error *err) {
    vk->next_one_off = (vk->next_one_off + 1) % LAMNA_VULKAN_ONE_OFFS;
    *commands = vk->one_offs[vk->next_one_off].commands;
    return lamna_vulkan_await(vk, vk->one_offs[vk->next_one_off].submission, err) &&
           lamna_vulkan_begin(*commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, err);
}

bool lamna_vulkan_submit_once(lamna_vulkan *vk, lamna_error *err) {
    VkCommandBuffer commands = vk->one_offs[vk->next_one_off].commands;
    order(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT); // it may be a read
    if (!lamna_vk_check(lamna_vk.EndCommandBuffer(commands), "recording", err) ||
        !lamna_vulkan_submit(vk, commands, err))
        return false;
    vk->one_offs[vk->next_one_off].submission = vk->submitted;
    return true;
}
