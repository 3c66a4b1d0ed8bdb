// What is HIP's own in running a program: it takes the portable kernels for everything.
#include "device/hip/hip.h"

#include <stdio.h>

// hipRTC's header declares min, exp and more, as hip/prelude.hip does.
static void enclose(lamna_kernel *kernel) {
    lamna_buffer whole = {.failed = kernel->source.failed};
    lamna_print(&whole, "namespace lamna {\n");
    lamna_append(&whole, kernel->source.data, kernel->source.size);
    lamna_print(&whole, "} // namespace lamna\n");
    lamna_buffer_release(&kernel->source);
    kernel->source = whole;
}

static bool make(lamna_gpu *gpu, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                 lamna_error *err) {
    if (dispatch->op == LAMNA_OP_CUSTOM) {
        lamna_gpu_method_custom(dispatch, method);
        return true;
    }
    lamna_kernel printed[LAMNA_MOST_KERNELS] = {0};
    const bool ok = lamna_print_portable(dispatch, &gpu->base.target, printed, err);
    *method = (lamna_gpu_method){lamna_gpu_queue_kernels};
    for (size_t i = 0; i < LAMNA_MOST_KERNELS && printed[i].name; i++) {
        enclose(&printed[i]);
        method->kernels[i].printed = printed[i];
    }
    if (ok)
        (void)snprintf(method->engine, sizeof method->engine, "%s",
                       *printed->schedule ? printed->schedule : printed->name);
    return ok;
}

static void enter(lamna_gpu *gpu) {
    (void)lamna_hip.hipSetDevice(gpu->ordinal);
}

static const char *explain(int result) {
    return lamna_hip.hipGetErrorString(result);
}

// hipRTC gives the same version in every release of ROCm.
static int compiler_version(void) {
    int version = 0;
    (void)lamna_hip.hipRuntimeGetVersion(&version);
    return version;
}

static int launch(lamna_gpu *gpu, const lamna_gpu_kernel *kernel, void **parameters,
                  __attribute__((unused)) bool overlaps) {
    const uint32_t *grid = kernel->printed.grid;
    return lamna_hip.hipModuleLaunchKernel(kernel->module->function, grid[0], grid[1], grid[2],
                                           kernel->printed.threads, 1, 1, 0, gpu->stream,
                                           parameters, NULL);
}

const lamna_gpu_driver lamna_hip_driver = {
    .calls = &lamna_hip.calls,
    .extension = "hip",
    .chip_option = "--offload-arch=",
    .options = {"-std=c++17", "-O3", "-w"},
    .unknown_chip = "invalid target ID",
    .remedy = "install a newer ROCm, or use vulkan",
    .enter = enter,
    .explain = explain,
    .compiler_version = compiler_version,
    .make = make,
    .launch = launch,
};
