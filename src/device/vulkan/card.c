// What a physical device can do, as a target, and switching those things on.
#include "base/system.h"
#include "device/vulkan/vulkan.h"

#include <stdlib.h>

enum { MOST_CARDS = 32 };

// VK_KHR_cooperative_matrix, which is newer than Debian 12's headers.
static const char matrix_extension[] = "VK_KHR_cooperative_matrix";
enum { MATRIX_FEATURES = 1000506000, MATRIX_SHAPE = 1000506001 };
enum { COMPONENT_F16 = 0, COMPONENT_F32 = 1, SCOPE_SUBGROUP = 3 };

typedef struct {
    int kind;
    void *next;
    VkBool32 matrix, robust;
} matrix_features;

typedef struct {
    int kind;
    void *next;
    uint32_t m, n, k;
    int a, b, c, result;
    VkBool32 saturates;
    int scope;
} matrix_shape;

// All that the driver reports.
typedef struct {
    VkExtensionProperties extensions[512];
    uint32_t extension_count;
    VkPhysicalDeviceProperties2 general;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroups;
    VkPhysicalDeviceMaintenance4Properties buffers;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
    VkPhysicalDeviceFeatures2 has;
    VkPhysicalDeviceVulkan11Features has11;
    VkPhysicalDeviceVulkan12Features has12;
    VkPhysicalDeviceSubgroupSizeControlFeatures has_subgroups;
} report;

static bool offers(const report *r, const char *extension) {
    for (uint32_t i = 0; i < r->extension_count; i++)
        if (strcmp(r->extensions[i].extensionName, extension) == 0) return true;
    return false;
}

// Puts `member`, of that kind, in the chain that starts at `head`.
static void chain(void *head, void *member, int kind) {
    VkBaseOutStructure first, second = {(VkStructureType)kind};
    memcpy(&first, head, sizeof first);
    second.pNext = first.pNext;
    first.pNext = member;
    memcpy(member, &second, sizeof second);
    memcpy(head, &first, sizeof first);
}

#define KIND(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name

static void ask(VkPhysicalDevice handle, report *r) {
    r->extension_count = LAMNA_COUNT(r->extensions);
    if (lamna_vk.EnumerateDeviceExtensionProperties(handle, NULL, &r->extension_count,
                                                    r->extensions) < 0)
        r->extension_count = 0;
    r->general.sType = KIND(PROPERTIES_2);
    r->has.sType = KIND(FEATURES_2);
    chain(&r->general, &r->v11, KIND(VULKAN_1_1_PROPERTIES));
    chain(&r->general, &r->v12, KIND(VULKAN_1_2_PROPERTIES));
    chain(&r->has, &r->has11, KIND(VULKAN_1_1_FEATURES));
    chain(&r->has, &r->has12, KIND(VULKAN_1_2_FEATURES));
    if (offers(r, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
        chain(&r->general, &r->subgroups, KIND(SUBGROUP_SIZE_CONTROL_PROPERTIES));
        chain(&r->has, &r->has_subgroups, KIND(SUBGROUP_SIZE_CONTROL_FEATURES));
    }
    r->buffers.maxBufferSize = UINT64_MAX;
    if (offers(r, VK_KHR_MAINTENANCE_4_EXTENSION_NAME))
        chain(&r->general, &r->buffers, KIND(MAINTENANCE_4_PROPERTIES));
    if (offers(r, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        chain(&r->general, &r->nvidia, KIND(SHADER_SM_BUILTINS_PROPERTIES_NV));
    if (offers(r, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME))
        chain(&r->general, &r->amd, KIND(SHADER_CORE_PROPERTIES_AMD));
    lamna_vk.GetPhysicalDeviceProperties2(handle, &r->general);
    lamna_vk.GetPhysicalDeviceFeatures2(handle, &r->has);
}

static bool find_queue(lamna_vulkan_card *card) {
    VkQueueFamilyProperties families[16];
    uint32_t count = LAMNA_COUNT(families);
    lamna_vk.GetPhysicalDeviceQueueFamilyProperties(card->handle, &count, families);
    // One that cannot draw is better: long kernels on it leave the desktop responsive.
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        if (!found || !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT)) card->queue_family = i;
        found = true;
    }
    const VkQueueFlags work = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT;
    card->copy_family = card->queue_family;
    for (uint32_t i = count; i-- > 0;) // video queues can copy too, but come later
        if ((families[i].queueFlags & work) == VK_QUEUE_TRANSFER_BIT) card->copy_family = i;
    return found;
}

static bool check_needs(lamna_vulkan_card *card, const report *r, lamna_error *err) {
    const VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
    const VkPhysicalDeviceLimits *limits = &card->properties.limits;
    const struct {
        const char *name;
        bool met;
    } needs[] = {
        {"Vulkan 1.2", card->properties.apiVersion >= VK_API_VERSION_1_2},
        {"a compute queue", find_queue(card)},
        {"buffer device addresses", r->has12.bufferDeviceAddress},
        {"timeline semaphores", r->has12.timelineSemaphore},
        {"64-bit integers", r->has.features.shaderInt64},
        {"8- and 16-bit storage",
         r->has12.storageBuffer8BitAccess && r->has11.storageBuffer16BitAccess},
        {"subgroup shuffles", (r->v11.subgroupSupportedOperations & operations) == operations},
        {"workgroups of 256", limits->maxComputeWorkGroupInvocations >= 256},
        {"32 KB of shared memory", limits->maxComputeSharedMemorySize >= 32 << 10},
    };
    for (size_t i = 0; i < LAMNA_COUNT(needs); i++)
        if (!needs[i].met)
            return lamna_fail(err, LAMNA_UNAVAILABLE, "%s lacks %s; try a newer driver",
                              card->properties.deviceName, needs[i].name);
    return true;
}

static void choose_subgroup(lamna_vulkan_card *card, const report *r) {
    const uint32_t least = r->subgroups.minSubgroupSize, wanted = (uint32_t)card->target.subgroup;
    uint32_t lanes = LAMNA_MIN(LAMNA_MAX(wanted, least), r->subgroups.maxSubgroupSize);
    card->sets_subgroup = r->has_subgroups.subgroupSizeControl &&
                          r->has_subgroups.computeFullSubgroups &&
                          r->subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
                          lanes * r->subgroups.maxComputeWorkgroupSubgroups >= 256;
    // Where the driver chooses, this is all that it promises.
    if (!card->sets_subgroup) lanes = least ? least : r->v11.subgroupSize;
    card->target.subgroup = (int)LAMNA_MIN(lanes, 64);
    uint32_t threads = LAMNA_MIN(card->properties.limits.maxComputeWorkGroupInvocations, 1024);
    if (card->sets_subgroup)
        threads = LAMNA_MIN(threads, lanes * r->subgroups.maxComputeWorkgroupSubgroups);
    card->target.most_threads = (int)threads;
}

// The largest shape of f16 into f32 whose sides are 8 or 16.
static void choose_matrix(lamna_vulkan_card *card, const report *r) {
    typedef VkResult lister(VkPhysicalDevice, uint32_t *, matrix_shape *);
    lister *list = (lister *)lamna_vk.GetInstanceProcAddr(
        lamna_vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    lamna_target *target = &card->target;
    if (!offers(r, matrix_extension) || !list || !card->sets_subgroup || !target->has_f16 ||
        !r->has12.vulkanMemoryModel || !r->has12.vulkanMemoryModelDeviceScope)
        return;
    if (!lamna_shaderc_knows_matrices()) {
        card->slowed_by =
            "this shaderc is too old for the GPU's matrix unit; docs/devices.md says how to get a newer one";
        return;
    }
    matrix_shape shapes[128];
    uint32_t count = LAMNA_COUNT(shapes);
    for (uint32_t i = 0; i < count; i++) shapes[i] = (matrix_shape){MATRIX_SHAPE};
    if (list(card->handle, &count, shapes) < 0) return;
    for (const matrix_shape *s = shapes; s < shapes + count; s++) {
        const int m = (int)s->m, n = (int)s->n, k = (int)s->k;
        if (s->a == COMPONENT_F16 && s->b == COMPONENT_F16 && s->c == COMPONENT_F32 &&
            s->result == COMPONENT_F32 && s->scope == SCOPE_SUBGROUP && !((m | n | k) & ~24) &&
            m <= target->subgroup &&
            m * n * k > target->matrix.m * target->matrix.n * target->matrix.k)
            target->matrix = (lamna_matrix_unit){m, n, k};
    }
}

// $LAMNA_VULKAN_LIMITS, such as "matrix=0,shared=32768", stands in for a lesser card.
static size_t limited(const char *name, size_t reported) {
    const char *limits = lamna_environment("LAMNA_VULKAN_LIMITS");
    const char *found = limits ? strstr(limits, name) : NULL;
    if (!found || found[strlen(name)] != '=') return reported;
    return LAMNA_MIN(strtoull(found + strlen(name) + 1, NULL, 10), reported);
}

static lamna_card infer(const lamna_vulkan_card *card, const report *r) {
    const uint32_t least = r->subgroups.minSubgroupSize;
    return lamna_card_infer(&(lamna_card_report){
        card->properties.deviceName, card->properties.vendorID,
        (int)(least ? least : r->v11.subgroupSize), offers(r, matrix_extension)});
}

// The table gives what the driver does not report, and a named card may lower what it does.
static void describe(lamna_vulkan_card *card, const lamna_card *named, const report *r) {
    const VkPhysicalDeviceLimits *limits = &card->properties.limits;
    lamna_target *target = &card->target;
    const uint32_t units = r->nvidia.shaderSMCount + r->amd.shaderEngineCount *
                                                         r->amd.shaderArraysPerEngineCount *
                                                         r->amd.computeUnitsPerShaderArray;
    const lamna_card kind = named ? *named : infer(card, r);
    *target = lamna_card_target(&kind);
    card->is_unknown = kind.is_unknown;
    const bool wants_matrix = !named || target->matrix.m;
    const size_t wanted_shared = named ? target->shared_bytes : SIZE_MAX;

    if (units) target->processors = (int)units;
    target->matrix = (lamna_matrix_unit){0};
    target->shared_bytes =
        limited("shared", LAMNA_MIN(limits->maxComputeSharedMemorySize, wanted_shared));
    const size_t largest = LAMNA_MIN(r->v11.maxMemoryAllocationSize, r->buffers.maxBufferSize);
    target->largest_block =
        limited("allocation", LAMNA_MIN(largest, 4000U << 20)) / LAMNA_ALIGNMENT * LAMNA_ALIGNMENT;
    target->workspace_bytes = LAMNA_MIN(target->workspace_bytes, target->largest_block);
    target->has_f16 = limited("f16", r->has12.shaderFloat16 && r->v12.shaderRoundingModeRTEFloat16);
    target->in_step = r->v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
    choose_subgroup(card, r);
    if (limited("matrix", wants_matrix)) choose_matrix(card, r);

    card->most_groups = (uint32_t)limited("groups", limits->maxComputeWorkGroupCount[0]);
    card->most_buffers = (uint32_t)limited("buffers", limits->maxMemoryAllocationCount);
    // About a tenth of a second's, for a chip of this size.
    card->most_work =
        (double)LAMNA_MAX(limited("work", (size_t)1e10 * (size_t)target->processors), 1);
    card->reports_budget = offers(r, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    card->reports_statistics = offers(r, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
    card->imports = offers(r, VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
    memcpy(card->uuid, r->v11.deviceUUID, sizeof card->uuid);
    card->is_portability_subset = offers(r, "VK_KHR_portability_subset");
}

static bool locate(int index, lamna_vulkan_card *card, lamna_error *err) {
    static const VkPhysicalDeviceType order[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
        VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice handles[MOST_CARDS];
    uint32_t count = MOST_CARDS;
    if (!lamna_vulkan_load(err)) return false;
    if (lamna_vk.EnumeratePhysicalDevices(lamna_vk.instance, &count, handles) < 0) count = 0;

    *card = (lamna_vulkan_card){0};
    for (size_t i = 0; !card->handle && i < LAMNA_COUNT(order) * count; i++) {
        VkPhysicalDeviceProperties2 about = {KIND(PROPERTIES_2)};
        lamna_vk.GetPhysicalDeviceProperties2(handles[i % count], &about);
        if (about.properties.deviceType == order[i / count] && index-- == 0)
            *card = (lamna_vulkan_card){handles[i % count], about.properties};
    }
    return card->handle ||
           lamna_fail(err, LAMNA_UNAVAILABLE,
                      "Vulkan sees %u device%s; `lamna devices` lists what is there", count,
                      count == 1 ? "" : "s");
}

static bool is_intel(const lamna_vulkan_card *card) {
    return card->properties.vendorID == LAMNA_VENDOR_INTEL;
}

static bool is_metal(const lamna_vulkan_card *card) {
    VkPhysicalDeviceProperties2 about = {KIND(PROPERTIES_2)};
    VkPhysicalDeviceDriverProperties driver = {0};
    chain(&about, &driver, KIND(DRIVER_PROPERTIES));
    lamna_vk.GetPhysicalDeviceProperties2(card->handle, &about);
    return driver.driverID == VK_DRIVER_ID_MOLTENVK;
}

static bool find_among(bool (*is_wanted)(const lamna_vulkan_card *), const char *missing,
                       int *index, lamna_error *err) {
    lamna_vulkan_card card;
    if (!lamna_vulkan_load(err)) return lamna_fail_within(err, "%s", missing);
    for (int i = 0, left = *index; locate(i, &card, NULL); i++) {
        if (!is_wanted(&card) || left-- > 0) continue;
        *index = i;
        return true;
    }
    return lamna_fail(err, LAMNA_UNAVAILABLE, "%s; `lamna devices` lists what is there", missing);
}

bool lamna_vulkan_find_intel(int *index, lamna_error *err) {
    return find_among(is_intel, "Vulkan has no such Intel GPU", index, err);
}

bool lamna_vulkan_find_metal(int *index, lamna_error *err) {
    return find_among(is_metal, "Metal needs a Mac with MoltenVK, and Vulkan has no such GPU",
                      index, err);
}

bool lamna_vulkan_find_card(int index, const lamna_card *named, lamna_vulkan_card *card,
                            lamna_error *err) {
    if (!locate(index, card, err)) return false;
    report *r = lamna_alloc(1, sizeof *r, err);
    if (r) ask(card->handle, r);
    bool ok = r && check_needs(card, r, err) && lamna_shaderc_load(err);
    if (ok) describe(card, named, r);
    lamna_free(r);
    return ok;
}

bool lamna_vulkan_create_device(const lamna_vulkan_card *card, VkDevice *out, lamna_error *err) {
    const bool matrix = card->target.matrix.m > 0;
    VkPhysicalDeviceFeatures2 wants = {KIND(FEATURES_2), .features.shaderInt64 = true};
    VkPhysicalDeviceVulkan11Features v11 = {.storageBuffer16BitAccess = true};
    VkPhysicalDeviceVulkan12Features v12 = {.storageBuffer8BitAccess = true,
                                            .shaderFloat16 = card->target.has_f16,
                                            .timelineSemaphore = true,
                                            .bufferDeviceAddress = true,
                                            .vulkanMemoryModel = matrix,
                                            .vulkanMemoryModelDeviceScope = matrix};
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups = {.subgroupSizeControl = true,
                                                             .computeFullSubgroups = true};
    matrix_features matrices = {.matrix = true};
    chain(&wants, &v11, KIND(VULKAN_1_1_FEATURES));
    chain(&wants, &v12, KIND(VULKAN_1_2_FEATURES));
    if (card->sets_subgroup) chain(&wants, &subgroups, KIND(SUBGROUP_SIZE_CONTROL_FEATURES));
    if (matrix) chain(&wants, &matrices, MATRIX_FEATURES);

    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics = {.pipelineExecutableInfo =
                                                                              true};
    if (card->reports_statistics)
        chain(&wants, &statistics, KIND(PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR));

    const char *extensions[6];
    uint32_t count = 0;
    if (card->sets_subgroup) extensions[count++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    if (matrix) extensions[count++] = matrix_extension;
    if (card->reports_budget) extensions[count++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    if (card->reports_statistics)
        extensions[count++] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    if (card->imports) extensions[count++] = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
    if (card->is_portability_subset) extensions[count++] = "VK_KHR_portability_subset";

    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = card->queue_family, .queueCount = 1,
                                           .pQueuePriorities = &(float){1}};
    VkDeviceQueueCreateInfo queues[] = {queue, queue};
    queues[1].queueFamilyIndex = card->copy_family;
    const VkDeviceCreateInfo about = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                      &wants,
                                      .queueCreateInfoCount =
                                          card->copy_family == card->queue_family ? 1 : 2,
                                      .pQueueCreateInfos = queues,
                                      .enabledExtensionCount = count,
                                      .ppEnabledExtensionNames = extensions};
    return lamna_vk_check(lamna_vk.CreateDevice(card->handle, &about, NULL, out), "opening the GPU",
                          err);
}
