// Launching a method's kernels, and the method that runs an application's own kernel.
#include "device/gpu/gpu.h"

bool lamna_gpu_launch(lamna_gpu_call *call, const lamna_gpu_kernel *kernel, void *const *parameters,
                      size_t count, lamna_error *err) {
    const lamna_gpu_driver *driver = call->gpu->driver;
    void *all[1 + LAMNA_GPU_PARAMETERS] = {&call->arguments};
    for (size_t i = 0; i < count; i++) all[1 + i] = parameters[i];
    memcpy(call->arguments.numbers, kernel->printed.numbers, sizeof kernel->printed.numbers);
    const int result = driver->launch(call->gpu, kernel, all, call->overlaps);
    call->overlaps = true;
    return lamna_gpu_check(driver, result, "launching a kernel", err);
}

bool lamna_gpu_queue_kernels(lamna_gpu_call *call, const lamna_gpu_method *method,
                             lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(method->kernels) && method->kernels[i].module; i++)
        if (!lamna_gpu_launch(call, &method->kernels[i], NULL, 0, err)) return false;
    return true;
}

// The caller's kernel takes plain pointers, and knows nothing of overlapping with the one before.
static bool queue_custom(lamna_gpu_call *call, const lamna_gpu_method *method, lamna_error *err) {
    const lamna_gpu_driver *driver = call->gpu->driver;
    void *parameters[1 + LAMNA_KERNEL_OPERANDS] = {&call->arguments.result};
    for (size_t i = 0; i < LAMNA_KERNEL_OPERANDS; i++)
        parameters[1 + i] = &call->arguments.operands[i];
    return lamna_gpu_check(driver, driver->launch(call->gpu, method->kernels, parameters, false),
                           "launching the kernel", err);
}

void lamna_gpu_method_custom(const lamna_dispatch *dispatch, lamna_gpu_method *method) {
    const lamna_custom *custom = dispatch->custom;
    *method = (lamna_gpu_method){queue_custom, .engine = "the caller's"};
    lamna_kernel *kernel = &method->kernels[0].printed;
    *kernel =
        (lamna_kernel){custom->name, .grid = {custom->blocks, 1, 1}, .threads = custom->threads};
    lamna_print(&kernel->source, "%s", custom->source);
}

void lamna_gpu_method_release(lamna_gpu *gpu, lamna_gpu_method *method) {
    if (method->release) method->release(method->state);
    for (size_t i = 0; i < LAMNA_COUNT(method->kernels); i++)
        lamna_gpu_kernel_release(gpu, &method->kernels[i]);
    *method = (lamna_gpu_method){0};
}

bool lamna_gpu_dump(lamna_gpu *gpu, const lamna_dispatch *dispatch, const char *dump,
                    lamna_error *err) {
    lamna_gpu_method method = {0};
    bool ok = gpu->driver->make(gpu, dispatch, &method, err);
    for (size_t i = 0; ok && i < LAMNA_COUNT(method.kernels); i++) {
        lamna_kernel *kernel = &method.kernels[i].printed;
        ok = !kernel->name ||
             (lamna_buffer_check(&kernel->source, err) &&
              lamna_kernel_dump(&kernel->source, kernel->name, gpu->driver->extension, dump, err));
    }
    lamna_gpu_method_release(gpu, &method);
    return ok;
}
