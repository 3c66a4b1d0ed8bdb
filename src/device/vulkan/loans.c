// Passing imported memory between its exporter and our queue.
#include "device/vulkan/vulkan.h"

// A submission of its own, so that no recorded program names a buffer that its owner may free.
static bool pass(lamna_vulkan *vk, lamna_vulkan_loan *loan, bool takes, lamna_error *err) {
    const VkAccessFlags all = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    const uint32_t ours = vk->card.queue_family, theirs = VK_QUEUE_FAMILY_EXTERNAL;
    const VkBufferMemoryBarrier barrier = {VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                           .srcAccessMask = takes ? 0 : all,
                                           .dstAccessMask = takes ? all : 0,
                                           .srcQueueFamilyIndex = takes ? theirs : ours,
                                           .dstQueueFamilyIndex = takes ? ours : theirs,
                                           .buffer = loan->buffer,
                                           .offset = loan->offset,
                                           .size = loan->bytes};
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkCommandBuffer commands;
    if (!lamna_vulkan_begin_once(vk, &commands, err)) return false;
    lamna_vk.CmdPipelineBarrier(commands, stages, stages, 0, 0, NULL, 1, &barrier, 0, NULL);
    if (!lamna_vulkan_submit_once(vk, err)) return false;
    loan->is_taken = takes;
    return true;
}

bool lamna_vulkan_take(lamna_vulkan *vk, lamna_address address, lamna_error *err) {
    for (size_t i = 0; i < vk->loans.count; i++) {
        lamna_vulkan_loan *loan = &vk->loans.items[i];
        if (address - loan->address < loan->bytes)
            return loan->is_taken || pass(vk, loan, true, err);
    }
    return true;
}

bool lamna_vulkan_give_back(lamna_vulkan *vk, lamna_error *err) {
    for (size_t i = 0; i < vk->loans.count; i++)
        if (vk->loans.items[i].is_taken && !pass(vk, &vk->loans.items[i], false, err)) return false;
    return true;
}

void lamna_vulkan_end_loan(lamna_vulkan *vk, VkBuffer buffer) {
    for (size_t i = 0; i < vk->loans.count; i++)
        if (vk->loans.items[i].buffer == buffer)
            vk->loans.items[i] = vk->loans.items[--vk->loans.count];
}
