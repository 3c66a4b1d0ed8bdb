// What the files of the Vulkan back end share.
#pragma once

#include "base/thread.h"
#include "device/device.h"
#include "kernels/kernel.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// clang-format off
#define LAMNA_VULKAN_FUNCTIONS(F)                                                                  \
    F(EnumeratePhysicalDevices) F(EnumerateDeviceExtensionProperties)                              \
    F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceFeatures2)                                  \
    F(GetPhysicalDeviceMemoryProperties2) F(GetPhysicalDeviceQueueFamilyProperties)                \
    F(CreateDevice) F(DestroyDevice) F(DeviceWaitIdle) F(GetDeviceQueue) F(QueueSubmit)            \
    F(CreateBuffer) F(DestroyBuffer) F(GetBufferMemoryRequirements) F(GetBufferDeviceAddress)      \
    F(AllocateMemory) F(FreeMemory) F(BindBufferMemory) F(MapMemory)                               \
    F(CreateSemaphore) F(DestroySemaphore) F(WaitSemaphores) F(GetSemaphoreCounterValue)           \
    F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers) F(FreeCommandBuffers)     \
    F(BeginCommandBuffer) F(EndCommandBuffer) F(CmdCopyBuffer) F(CmdPipelineBarrier)               \
    F(CmdBindPipeline) F(CmdPushConstants) F(CmdDispatch) F(CmdDispatchBase)                       \
    F(CreateQueryPool) F(DestroyQueryPool) F(CmdResetQueryPool) F(CmdWriteTimestamp)               \
    F(GetQueryPoolResults) F(CreateShaderModule) F(DestroyShaderModule)                            \
    F(CreatePipelineLayout) F(DestroyPipelineLayout) F(CreateComputePipelines) F(DestroyPipeline)  \
    F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData)
// clang-format on

#define LAMNA_VULKAN_DECLARE(name) PFN_vk##name name;

// instance.c: the loader and the process's one instance, made when first needed.
typedef struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    VkInstance instance;
    LAMNA_VULKAN_FUNCTIONS(LAMNA_VULKAN_DECLARE)
} lamna_vulkan_api;

extern lamna_vulkan_api lamna_vk;

bool lamna_vulkan_load(lamna_error *err);
// Turns a result into an error that says what was being done.
bool lamna_vk_check(VkResult result, const char *doing, lamna_error *err);

// card.c: what a physical device is and can do.
typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    lamna_target target;
    bool is_unknown;                    // to the table of targets
    uint32_t queue_family, copy_family; // the same where the card has no queue for copies alone
    uint32_t most_groups;               // along one axis of a dispatch
    uint32_t most_buffers;              // that have memory at once
    double most_work;                   // of one submission, in operations
    bool sets_subgroup;                 // kernels ask for target.subgroup lanes, in full subgroups
    bool reports_budget, reports_statistics, imports, is_portability_subset;
    uint8_t uuid[VK_UUID_SIZE];
    const char *slowed_by; // what the card's driver or our compiler lacks; or NULL
} lamna_vulkan_card;

// Cards are numbered the best first: discrete, integrated, and the rest.
// `named` is as for a back end's `open`, but gives nothing that the driver does not.
bool lamna_vulkan_find_card(int index, const lamna_card *named, lamna_vulkan_card *card,
                            lamna_error *err);
bool lamna_vulkan_create_device(const lamna_vulkan_card *card, VkDevice *out, lamna_error *err);

// shaderc.c: from GLSL to SPIR-V. `spirv` starts as {0}.
bool lamna_shaderc_load(lamna_error *err);
bool lamna_shaderc_knows_matrices(void);
bool lamna_shaderc_compile(const char *source, const char *name, lamna_buffer *spirv,
                           lamna_error *err);

typedef struct {
    VkBuffer buffer;
    VkDeviceMemory memory;
    lamna_address address;
    size_t bytes;
    char *mapped; // where the host can see it
} lamna_vulkan_buffer;

// The part of an imported buffer that is an array.
typedef struct {
    VkBuffer buffer;
    lamna_address address;
    size_t offset, bytes;
    bool is_taken; // by our queue, for now
} lamna_vulkan_loan;

enum {
    LAMNA_VULKAN_ONE_OFFS = 64,          // command buffers, taken in turn
    LAMNA_VULKAN_STAGE_BYTES = 32 << 20, // of each half of the way up, and of the way down
};

// Fetches are numbered from 1, and each sets the timeline to its number when it ends.
typedef struct {
    VkQueue queue;
    VkCommandPool pool;
    VkCommandBuffer commands[32]; // taken in turn
    VkSemaphore timeline;
    uint64_t sent, needed; // the last fetch; and the last that submissions wait for
} lamna_vulkan_fetcher;

typedef struct {
    lamna_device base;
    lamna_vulkan_card card;
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
    VkPipelineLayout layout;

    // Submissions are numbered from 1, and each sets the timeline to its number when it ends.
    VkSemaphore timeline;
    uint64_t submitted,
        runs[2]; // the last submission; and those of the last two runs, latest first
    struct {
        VkCommandBuffer commands;
        uint64_t submission;
    } one_offs[LAMNA_VULKAN_ONE_OFFS];
    size_t next_one_off;
    lamna_vulkan_fetcher fetcher;

    LAMNA_LIST(lamna_vulkan_buffer) buffers;
    LAMNA_LIST(lamna_vulkan_loan) loans;
    _Atomic size_t allocated, allocations; // bytes on the device; and buffers, the host's too
    lamna_address workspace;
    lamna_vulkan_buffer up, down;
    size_t up_used;         // counts on through both halves
    uint64_t up_read_by[2]; // the last submission that reads each half
    _Atomic bool cache_grew;
} lamna_vulkan;

typedef struct {
    VkSemaphore timeline;
    uint64_t value;
} lamna_vulkan_moment;

// queue.c. Recorded commands start by waiting for all that was submitted before them.
bool lamna_vulkan_begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage,
                        lamna_error *err);
void lamna_vulkan_barrier(VkCommandBuffer commands); // between two kernels
VkResult lamna_vulkan_create_timeline(lamna_vulkan *vk, VkSemaphore *out);
bool lamna_vulkan_submit_between(VkQueue queue, VkCommandBuffer commands, lamna_vulkan_moment start,
                                 lamna_vulkan_moment end, lamna_error *err);
bool lamna_vulkan_submit(lamna_vulkan *vk, VkCommandBuffer commands, lamna_error *err);
bool lamna_vulkan_await(lamna_vulkan *vk, uint64_t submission, lamna_error *err);
// A fence holds a submission's number.
bool lamna_vulkan_mark(lamna_device *, void **fence, lamna_error *);
bool lamna_vulkan_has_passed(lamna_device *, void *fence);
bool lamna_vulkan_await_mark(lamna_device *, void *fence, lamna_error *);
void lamna_vulkan_unmark(lamna_device *, void *fence);
// Commands that run once: record between the two.
bool lamna_vulkan_begin_once(lamna_vulkan *vk, VkCommandBuffer *commands, lamna_error *err);
bool lamna_vulkan_submit_once(lamna_vulkan *vk, lamna_error *err);

// memory.c
bool lamna_vulkan_open_memory(lamna_vulkan *vk, lamna_error *err);
void lamna_vulkan_close_memory(lamna_vulkan *vk);
size_t lamna_vulkan_available(lamna_device *);
bool lamna_vulkan_alloc(lamna_device *, size_t bytes, lamna_address *out, lamna_error *);
bool lamna_vulkan_import(lamna_device *, const lamna_exported_memory *, size_t bytes,
                         lamna_address *out, lamna_error *);
void lamna_vulkan_free(lamna_device *, lamna_address);
size_t lamna_vulkan_used(lamna_device *);
void *lamna_vulkan_pin(lamna_device *, size_t bytes, void **memory);
void lamna_vulkan_unpin(lamna_device *, void *pin);
// The buffer that holds those bytes, or NULL.
lamna_vulkan_buffer *lamna_vulkan_holder(const lamna_vulkan *vk, lamna_address address,
                                         size_t bytes, lamna_error *err);

// copy.c
bool lamna_vulkan_write(lamna_device *, lamna_address to, const void *from, size_t bytes,
                        lamna_error *);
bool lamna_vulkan_upload(lamna_device *, const lamna_upload *uploads, size_t count, lamna_error *);
bool lamna_vulkan_read(lamna_device *, void *to, lamna_address from, size_t bytes, lamna_error *);
bool lamna_vulkan_copy(lamna_device *, lamna_address to, lamna_address from, size_t bytes,
                       lamna_error *);
bool lamna_vulkan_record_parcel(lamna_vulkan *vk, VkCommandBuffer commands,
                                const lamna_parcel *parcel, lamna_error *err);

// loans.c: imported memory is our queue's only while work uses it. Take each address before
// submitting that work, and give all back after. Addresses of our own memory need nothing.
bool lamna_vulkan_take(lamna_vulkan *vk, lamna_address address, lamna_error *err);
bool lamna_vulkan_give_back(lamna_vulkan *vk, lamna_error *err);
void lamna_vulkan_end_loan(lamna_vulkan *vk, VkBuffer buffer);

// fetch.c
bool lamna_vulkan_open_fetcher(lamna_vulkan *vk, lamna_error *err);
void lamna_vulkan_close_fetcher(lamna_vulkan *vk);
bool lamna_vulkan_await_fetch(lamna_vulkan *vk, uint64_t fetch, lamna_error *err);
bool lamna_vulkan_fetch(lamna_device *, const lamna_parcel *parcels, size_t count, lamna_error *);

// pipeline.c: the layout that all kernels share.
VkResult lamna_vulkan_create_layout(lamna_vulkan *vk);
// A printed kernel, compiled or found on disk. A `sliced` one can start at any block.
// Any thread may call it.
bool lamna_vulkan_pipeline(lamna_vulkan *vk, const lamna_kernel *kernel, bool sliced,
                           const char *dump, VkPipeline *out, lamna_error *err);

// A back end's `dump`.
bool lamna_vulkan_dump(const lamna_target *, const lamna_dispatch *, const char *dump,
                       lamna_error *);

// The portable kernels of a dispatch, or the caller's own.
bool lamna_vulkan_print(const lamna_dispatch *dispatch, const lamna_target *target,
                        lamna_kernel kernels[LAMNA_MOST_KERNELS], lamna_error *err);

// Adds its registers and shared memory to the text, where the driver tells.
void lamna_vulkan_describe(const lamna_vulkan *vk, VkPipeline pipeline, char *text, size_t size);

// exec.c
bool lamna_vulkan_prepare(lamna_device *, const lamna_program *, const char *dump, lamna_exec **out,
                          lamna_error *);
bool lamna_vulkan_bind(lamna_exec *, const lamna_address *regions, lamna_error *);
bool lamna_vulkan_run(lamna_exec *, size_t first, size_t count, lamna_error *);
bool lamna_vulkan_run_afresh(lamna_exec *, lamna_error *);
void lamna_vulkan_discard(lamna_exec *);
bool lamna_vulkan_time(lamna_exec *, double *seconds, lamna_error *);
const char *lamna_vulkan_engine(lamna_exec *, size_t index);
