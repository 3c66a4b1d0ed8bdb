// From a printed kernel to a pipeline. The disk keeps its SPIR-V, and what the driver made of that.
#include "device/disk_cache.h"
#include "device/vulkan/vulkan.h"

#include <stdio.h>

static const char building[] = "building a kernel";

VkResult lamna_vulkan_create_layout(lamna_vulkan *vk) {
    const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                           (2 + LAMNA_VULKAN_OPERANDS) * sizeof(lamna_address)};
    const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &arguments};
    return lamna_vk.CreatePipelineLayout(vk->device, &layout, NULL, &vk->layout);
}

static bool to_spirv(lamna_vulkan *vk, const lamna_buffer *source, const char *name, lamna_hash key,
                     lamna_buffer *spirv, lamna_error *err) {
    if (lamna_disk_cache_get(key, spirv)) return true;
    if (!lamna_shaderc_compile(source->data, name, spirv, err)) return false;
    lamna_disk_cache_put(key, spirv->data, spirv->size);
    vk->cache_grew = true;
    return true;
}

static void save(lamna_vulkan *vk, VkPipelineCache cache, lamna_hash key) {
    size_t size = 0;
    (void)lamna_vk.GetPipelineCacheData(vk->device, cache, &size, NULL);
    void *data = lamna_alloc(size, 1, NULL);
    if (data && lamna_vk.GetPipelineCacheData(vk->device, cache, &size, data) == VK_SUCCESS)
        lamna_disk_cache_put(key, data, size);
    lamna_free(data);
    vk->cache_grew = true;
}

static VkResult create(lamna_vulkan *vk, const lamna_kernel *kernel, bool sliced,
                       VkShaderModule module, VkPipelineCache cache, VkPipeline *out) {
    const uint32_t lanes = (uint32_t)vk->card.target.subgroup;
    const bool sets = vk->card.sets_subgroup && kernel->threads % lanes == 0;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, lanes};
    const VkComputePipelineCreateInfo about = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, sets ? &subgroup : NULL,
                  sets ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main"},
        .flags = (sliced ? VK_PIPELINE_CREATE_DISPATCH_BASE_BIT : 0) |
                 (vk->card.reports_statistics ? VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR : 0),
        .layout = vk->layout,
    };
    return lamna_vk.CreateComputePipelines(vk->device, cache, 1, &about, NULL, out);
}

static bool to_pipeline(lamna_vulkan *vk, const lamna_kernel *kernel, bool sliced,
                        const lamna_buffer *spirv, lamna_hash key, VkPipeline *out,
                        lamna_error *err) {
    lamna_buffer saved = {0};
    key = lamna_hash_number(key, sliced);
    key = lamna_hash_bytes(key, vk->card.properties.pipelineCacheUUID, VK_UUID_SIZE);
    const bool known = lamna_disk_cache_get(key, &saved);
    const VkPipelineCacheCreateInfo earlier = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                               .initialDataSize = saved.size,
                                               .pInitialData = saved.data};
    const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = spirv->size,
                                           .pCode = (const void *)spirv->data};
    VkPipelineCache cache = VK_NULL_HANDLE;
    VkShaderModule module = VK_NULL_HANDLE;
    VkResult result = lamna_vk.CreatePipelineCache(vk->device, &earlier, NULL, &cache);
    if (!result) result = lamna_vk.CreateShaderModule(vk->device, &code, NULL, &module);
    if (!result) result = create(vk, kernel, sliced, module, cache, out);
    if (!result && !known) save(vk, cache, key);
    lamna_vk.DestroyShaderModule(vk->device, module, NULL);
    lamna_vk.DestroyPipelineCache(vk->device, cache, NULL);
    lamna_buffer_release(&saved);
    return lamna_vk_check(result, building, err);
}

static bool write_out(const lamna_kernel *kernel, const char *dump, lamna_buffer *source,
                      lamna_error *err) {
    source->failed = kernel->source.failed;
    lamna_print(source, "#version 460\n#define GRID_X %u\n#define GRID_Y %u\n#define GRID_Z %u\n",
                kernel->grid[0], kernel->grid[1], kernel->grid[2]);
    lamna_append(source, kernel->source.data, kernel->source.size);
    return lamna_buffer_check(source, err) &&
           lamna_kernel_dump(source, kernel->name, "comp", dump, err);
}

bool lamna_vulkan_print(const lamna_dispatch *dispatch, const lamna_target *target,
                        lamna_kernel kernels[LAMNA_MOST_KERNELS], lamna_error *err) {
    const lamna_custom *custom = dispatch->custom;
    if (!custom) return lamna_print_portable(dispatch, target, kernels, err);
    *kernels = (lamna_kernel){custom->name, .grid = {custom->blocks, 1, 1}, custom->threads};
    lamna_print(&kernels->source, "#line 1\n%s", custom->source);
    return true;
}

bool lamna_vulkan_dump(const lamna_target *target, const lamna_dispatch *dispatch, const char *dump,
                       lamna_error *err) {
    lamna_kernel kernels[LAMNA_MOST_KERNELS] = {0};
    bool ok = lamna_vulkan_print(dispatch, target, kernels, err);
    for (size_t i = 0; i < LAMNA_MOST_KERNELS && kernels[i].name; i++) {
        lamna_buffer source = {0};
        ok = ok && write_out(&kernels[i], dump, &source, err);
        lamna_buffer_release(&source);
        lamna_buffer_release(&kernels[i].source);
    }
    return ok;
}

bool lamna_vulkan_pipeline(lamna_vulkan *vk, const lamna_kernel *kernel, bool sliced,
                           const char *dump, VkPipeline *out, lamna_error *err) {
    lamna_buffer source = {0}, spirv = {0};
    bool ok = write_out(kernel, dump, &source, err);
    const lamna_hash key = lamna_hash_bytes((lamna_hash){0}, source.data, source.size);
    ok = ok && to_spirv(vk, &source, kernel->name, key, &spirv, err) &&
         to_pipeline(vk, kernel, sliced, &spirv, key, out, err);
    lamna_buffer_release(&spirv);
    lamna_buffer_release(&source);
    return ok;
}

void lamna_vulkan_describe(const lamna_vulkan *vk, VkPipeline pipeline, char *text, size_t size) {
    // As NVIDIA's, AMD's and Intel's drivers name them.
    static const struct {
        const char *name, *meaning;
    } wanted[] = {
        {"Register Count", "registers"},     {"VGPRs", "registers"},
        {"Shared Memory Size", "shared"},    {"LDS size", "shared"},
        {"Workgroup Memory Size", "shared"}, {"Local Memory Size", "spilled"},
        {"Scratch size", "spilled"},         {"Scratch Memory Size", "spilled"},
    };
    if (!vk->card.reports_statistics) return;
    PFN_vkGetPipelineExecutableStatisticsKHR get =
        (PFN_vkGetPipelineExecutableStatisticsKHR)lamna_vk.GetInstanceProcAddr(
            lamna_vk.instance, "vkGetPipelineExecutableStatisticsKHR");
    const VkPipelineExecutableInfoKHR which = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                               .pipeline = pipeline};
    VkPipelineExecutableStatisticKHR figures[32];
    uint32_t count = LAMNA_COUNT(figures);
    for (uint32_t i = 0; i < count; i++)
        figures[i] =
            (VkPipelineExecutableStatisticKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    if (!get || get(vk->device, &which, &count, figures) < 0) return;

    for (size_t i = 0; i < count * LAMNA_COUNT(wanted); i++) {
        const VkPipelineExecutableStatisticKHR *figure = &figures[i / LAMNA_COUNT(wanted)];
        const size_t end = strlen(text);
        if ((uint32_t)figure->value.u64 &&
            strcmp(figure->name, wanted[i % LAMNA_COUNT(wanted)].name) == 0)
            (void)snprintf(text + end, size - end, ", %u %s", (uint32_t)figure->value.u64,
                           wanted[i % LAMNA_COUNT(wanted)].meaning);
    }
}
