// vulkan_build FILE...: has the driver of vulkan://0 build kernels that --dump wrote, and runs
// nothing. Prints the card's target, and then what the driver says of each.
#include "base/file.h"
#include "device/vulkan/vulkan.h"

#include <stdio.h>
#include <stdlib.h>

static lamna_vulkan vk;
static _Atomic int failures;

static uint32_t defined(const char *source, const char *definition) {
    const char *found = strstr(source, definition);
    return found ? (uint32_t)strtoul(found + strlen(definition), NULL, 10) : 0;
}

static void build(void *context, size_t index) {
    const char *path = ((char **)context)[index];
    lamna_error err;
    lamna_buffer file = {0};
    lamna_kernel kernel = {path};
    VkPipeline pipeline = VK_NULL_HANDLE;
    char figures[128] = "";
    bool ok = lamna_file_read(path, SIZE_MAX, &file, &err);
    if (ok) {
        kernel = (lamna_kernel){path,
                                .grid = {defined(file.data, "#define GRID_X "),
                                         defined(file.data, "#define GRID_Y "),
                                         defined(file.data, "#define GRID_Z ")},
                                defined(file.data, "#define THREADS ")};
        // The back end writes the version and the grid again.
        lamna_print(&kernel.source, "%s", strchr(strstr(file.data, "#define GRID_Z "), '\n') + 1);
        ok = lamna_vulkan_pipeline(&vk, &kernel, false, NULL, &pipeline, &err);
    }
    if (ok) lamna_vulkan_describe(&vk, pipeline, figures, sizeof figures);
    printf("%s%s%s\n", path, ok ? "" : ": ", ok ? figures : err.message);
    failures += !ok;
    lamna_vk.DestroyPipeline(vk.device, pipeline, NULL);
    lamna_buffer_release(&kernel.source);
    lamna_buffer_release(&file);
}

int main(int argc, char **argv) {
    lamna_error err;
    if (!lamna_vulkan_find_card(0, NULL, &vk.card, &err) ||
        !lamna_vulkan_create_device(&vk.card, &vk.device, &err) ||
        !lamna_vk_check(lamna_vulkan_create_layout(&vk), "opening the GPU", &err)) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    const lamna_target *target = &vk.card.target;
    printf("%s: subgroups of %d, %zu shared, matrix %d, f16 %d\n", target->name, target->subgroup,
           target->shared_bytes, target->matrix.m, target->has_f16);
    lamna_parallel((size_t)argc - 1, 0, build, argv + 1);
    lamna_vk.DestroyPipelineLayout(vk.device, vk.layout, NULL);
    lamna_vk.DestroyDevice(vk.device, NULL);
    return failures > 0;
}
