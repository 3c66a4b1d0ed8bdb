// Printed kernels: compiling them or finding them on disk, and loading them.
#include "device/disk_cache.h"
#include "device/gpu/gpu.h"

#include <stdio.h>

static bool explain(const lamna_gpu_driver *driver, void *program, const lamna_kernel *kernel,
                    const lamna_target *target, lamna_error *err) {
    size_t size = 0;
    (void)driver->calls->program_log_size(program, &size);
    char *log = lamna_alloc(size + 1, 1, err);
    if (!log) return false;
    if (size) (void)driver->calls->program_log(program, log);
    if (strstr(log, driver->unknown_chip))
        lamna_error_set(err, LAMNA_UNAVAILABLE, "the compiler does not know %s; %s", target->name,
                        driver->remedy);
    else
        lamna_error_set(err, LAMNA_DEVICE, "compiling %s: %s", kernel->name, log);
    lamna_free(log);
    return false;
}

bool lamna_gpu_compile(const lamna_gpu_driver *driver, const lamna_kernel *kernel,
                       const lamna_target *target, lamna_buffer *code, lamna_error *err) {
    const lamna_gpu_calls *calls = driver->calls;
    char chip[64];
    (void)snprintf(chip, sizeof chip, "%s%s", driver->chip_option, target->name);
    const char *options[1 + LAMNA_COUNT(driver->options)] = {chip};
    memcpy(options + 1, driver->options, sizeof driver->options);

    void *program;
    if (calls->program_create(&program, kernel->source.data, kernel->name, 0, NULL, NULL))
        return lamna_fail(err, LAMNA_DEVICE, "the compiler could not take %s", kernel->name);
    bool ok = (calls->program_compile(program, LAMNA_COUNT(options), options) == 0 &&
               calls->program_code_size(program, &code->size) == 0) ||
              explain(driver, program, kernel, target, err);
    ok = ok && lamna_reserve(&code->data, &code->capacity, code->size + 1, 1, err) &&
         (calls->program_code(program, code->data) == 0 ||
          explain(driver, program, kernel, target, err));
    (void)calls->program_destroy(&program);
    return ok;
}

// Several plans prepare at once, and each compiler takes a processor and much memory.
static bool compile_in_turn(lamna_gpu *gpu, const lamna_kernel *kernel, lamna_buffer *code,
                            lamna_error *err) {
    const size_t processors = lamna_processor_count();
    lamna_lock_enter(&gpu->lock);
    while (gpu->compiling >= processors) lamna_lock_wait(&gpu->lock);
    gpu->compiling++;
    gpu->cache_grew = true;
    lamna_lock_leave(&gpu->lock);

    bool ok = lamna_gpu_compile(gpu->driver, kernel, &gpu->base.target, code, err);

    lamna_lock_enter(&gpu->lock);
    gpu->compiling--;
    lamna_lock_wake(&gpu->lock);
    lamna_lock_leave(&gpu->lock);
    return ok;
}

static bool build(lamna_gpu *gpu, const lamna_kernel *kernel, lamna_gpu_module *module,
                  lamna_error *err) {
    const lamna_gpu_calls *calls = gpu->driver->calls;
    const int version = gpu->driver->compiler_version();
    lamna_hash key = lamna_hash_text(module->source, gpu->base.target.name);
    key = lamna_hash_bytes(key, &version, sizeof version);

    lamna_buffer code = {0};
    bool ok = lamna_disk_cache_get(key, &code);
    if (!ok && (ok = compile_in_turn(gpu, kernel, &code, err)))
        lamna_disk_cache_put(key, code.data, code.size);
    if (ok) {
        int result = calls->module_load(&module->module, code.data);
        if (!result) result = calls->function_find(&module->function, module->module, kernel->name);
        if (!result && kernel->shared_bytes)
            result = gpu->driver->allow_shared(module->function, kernel->shared_bytes);
        ok = lamna_gpu_check(gpu->driver, result, "loading a kernel", err);
    }
    lamna_buffer_release(&code);
    return ok;
}

// Under the lock. Returns the source's module with one more user; it may not be built yet.
static lamna_gpu_module *share(lamna_gpu *gpu, lamna_hash source, lamna_error *err) {
    lamna_gpu_module *module = NULL;
    for (size_t i = 0; !module && i < gpu->modules.count; i++)
        if (lamna_hash_equal(gpu->modules.items[i]->source, source)) module = gpu->modules.items[i];
    if (!module) {
        module = lamna_alloc(1, sizeof *module, err);
        if (!module || !LAMNA_PUSH(gpu->modules, err, module)) {
            lamna_free(module);
            return NULL;
        }
        module->source = source;
    }
    module->users++;
    return module;
}

bool lamna_gpu_kernel_load(lamna_gpu *gpu, lamna_gpu_kernel *kernel, const char *dump, bool waits,
                           lamna_error *err) {
    lamna_kernel *printed = &kernel->printed;
    if (!printed->name || (kernel->module && !printed->source.data)) return true;
    if (!lamna_buffer_check(&printed->source, err)) return false;
    lamna_hash source =
        lamna_hash_bytes((lamna_hash){0}, printed->source.data, printed->source.size);
    if (!kernel->module &&
        !lamna_kernel_dump(&printed->source, printed->name, gpu->driver->extension, dump, err))
        return false;

    lamna_lock_enter(&gpu->lock);
    if (!kernel->module) kernel->module = share(gpu, source, err);
    lamna_gpu_module *module = kernel->module;
    while (module && module->state == LAMNA_MODULE_BUILDING && waits) lamna_lock_wait(&gpu->lock);

    bool ok = module != NULL;
    if (ok && module->state == LAMNA_MODULE_ABSENT) {
        module->state = LAMNA_MODULE_BUILDING;
        lamna_lock_leave(&gpu->lock);
        if (module->module)
            (void)gpu->driver->calls->module_unload(module->module); // of a failed try
        module->module = NULL;
        ok = build(gpu, printed, module, err);
        lamna_lock_enter(&gpu->lock);
        module->state = ok ? LAMNA_MODULE_READY : LAMNA_MODULE_ABSENT;
        lamna_lock_wake(&gpu->lock);
    }
    if (ok && module->state == LAMNA_MODULE_READY) lamna_buffer_release(&printed->source);
    lamna_lock_leave(&gpu->lock);
    return ok;
}

void lamna_gpu_kernel_release(lamna_gpu *gpu, lamna_gpu_kernel *kernel) {
    lamna_gpu_module *module = kernel->module;
    lamna_buffer_release(&kernel->printed.source);
    *kernel = (lamna_gpu_kernel){0};
    if (!module) return;

    lamna_lock_enter(&gpu->lock);
    if (--module->users == 0) {
        size_t at = 0;
        while (gpu->modules.items[at] != module) at++;
        gpu->modules.items[at] = gpu->modules.items[--gpu->modules.count];
        if (module->module) (void)gpu->driver->calls->module_unload(module->module);
        lamna_free(module);
    }
    lamna_lock_leave(&gpu->lock);
}

void lamna_gpu_kernel_describe(lamna_gpu *gpu, const lamna_gpu_kernel *kernel, char *text,
                               size_t size) {
    static const struct {
        int attribute;
        const char *meaning;
    } figures[] = {{LAMNA_GPU_FUNCTION_REGISTERS, "registers"},
                   {LAMNA_GPU_FUNCTION_SHARED, "shared"},
                   {LAMNA_GPU_FUNCTION_SPILLED, "spilled"}};
    for (size_t i = 0; kernel->module && i < LAMNA_COUNT(figures); i++) {
        const size_t end = strlen(text);
        int value = 0;
        (void)gpu->driver->calls->function_attribute(&value, figures[i].attribute,
                                                     kernel->module->function);
        if (figures[i].attribute == LAMNA_GPU_FUNCTION_SHARED)
            value += (int)kernel->printed.shared_bytes;
        if (value) (void)snprintf(text + end, size - end, ", %d %s", value, figures[i].meaning);
    }
}
