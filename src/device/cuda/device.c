// Finding and opening NVIDIA's GPUs.
#include "base/system.h"
#include "device/cuda/cuda.h"

enum {
    ATTRIBUTE_PROCESSORS = 16,
    ATTRIBUTE_THREADS = 39, // of a processor
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76,
    ATTRIBUTE_SHARED_BYTES = 97,
    TURING = 75,
};

static int attribute(int ordinal, int which) {
    int value = 0;
    (void)lamna_nv.cuDeviceGetAttribute(&value, which, ordinal);
    return value;
}

static int generation_of(int ordinal) {
    return attribute(ordinal, ATTRIBUTE_MAJOR) * 10 + attribute(ordinal, ATTRIBUTE_MINOR);
}

static bool find(int index, int *ordinal, char *name, size_t size, lamna_error *err) {
    int count = 0;
    if (!lamna_nvidia_load(LAMNA_DRIVER, err) ||
        !lamna_cu_check(lamna_nv.cuDeviceGetCount(&count), "counting GPUs", err))
        return false;
    if (index >= count)
        return lamna_fail(err, LAMNA_UNAVAILABLE,
                          "the driver sees %d GPU%s; `lamna devices` lists what is there", count,
                          count == 1 ? "" : "s");
    if (!lamna_cu_check(lamna_nv.cuDeviceGet(ordinal, index), "finding the GPU", err) ||
        !lamna_cu_check(lamna_nv.cuDeviceGetName(name, (int)size, *ordinal), "naming the GPU", err))
        return false;
    if (generation_of(*ordinal) < TURING)
        return lamna_fail(err, LAMNA_UNAVAILABLE,
                          "%s is too old; CUDA needs Turing (RTX 20, GTX 16) or later", name);
    return lamna_nvidia_load(LAMNA_NVRTC, err);
}

static bool probe(int index, char *name, size_t size, lamna_error *err) {
    int ordinal;
    return find(index, &ordinal, name, size, err);
}

static unsigned features_of(int generation) {
    static const char *const names[] = {"wgmma",   "flash",    "sdpa",
                                        "overlap", "prefetch", "libraries"};
    const char *without = lamna_environment("LAMNA_CUDA_WITHOUT");
    unsigned features = 0;
    for (size_t i = 0; i < LAMNA_COUNT(names); i++)
        if (!without || !strstr(without, names[i])) features |= 1U << i;
    // Graphs record overlapping launches from CUDA 12.3 on.
    if (generation < 90 || lamna_nv.driver_version < 12030) features &= ~LAMNA_CUDA_OVERLAP;
    return features;
}

static void close_device(lamna_device *device) {
    lamna_cuda *cuda = (lamna_cuda *)lamna_gpu_enter(device);
    if (cuda->gpu.stream) (void)lamna_gpu_wait(device, 0, NULL);
    if (cuda->cublas) (void)lamna_nv.cublasLtDestroy(cuda->cublas);
    if (cuda->cudnn) (void)lamna_nv.cudnnDestroy(cuda->cudnn);
    lamna_gpu_stop(&cuda->gpu);
    if (cuda->context) (void)lamna_nv.cuDevicePrimaryCtxRelease(cuda->gpu.ordinal);
    lamna_free(cuda);
}

// Hopper's own kernels leave little to the libraries; other cards are slower without them.
static void find_libraries(lamna_cuda *cuda) {
    lamna_error missing = {0};
    if (cuda->features & LAMNA_CUDA_LIBRARIES && lamna_nvidia_load(LAMNA_CUBLAS, &missing) &&
        lamna_nvidia_load(LAMNA_CUDNN, &missing)) // which finds NVRTC and cuBLAS by name
        return;
    cuda->features &= ~(LAMNA_CUDA_LIBRARIES | LAMNA_CUDA_SDPA);
    lamna_target_forgo_libraries(&cuda->gpu.base.target);
    if (missing.code && !cuda->gpu.base.target.has_wgmma)
        lamna_device_note(&cuda->gpu.base, "this GPU could be faster: %s", missing.message);
}

// Takes the kernels and schedules of a named card, as far as this one can run them.
static void lower(lamna_target *target, const lamna_card *named) {
    const lamna_target like = lamna_card_target(named);
    target->generation = LAMNA_MIN(target->generation, like.generation);
    target->shared_bytes = LAMNA_MIN(target->shared_bytes, like.shared_bytes);
    target->matrix.bf16 = target->has_bf16 &= like.has_bf16;
    target->has_wgmma &= like.has_wgmma;
    target->fuses_pictures &= like.fuses_pictures;
}

static bool start(lamna_cuda *cuda, const lamna_card *named, lamna_error *err) {
    const int generation = generation_of(cuda->gpu.ordinal);
    size_t unused = 0, total = 0;
    int result = lamna_nv.cuDevicePrimaryCtxRetain(&cuda->context, cuda->gpu.ordinal);
    if (!result) result = lamna_nv.cuCtxSetCurrent(cuda->context);
    if (!result) result = lamna_nv.calls.memory_info(&unused, &total);

    lamna_target *target = &cuda->gpu.base.target;
    *target =
        lamna_target_nvidia(generation, attribute(cuda->gpu.ordinal, ATTRIBUTE_PROCESSORS),
                            (size_t)attribute(cuda->gpu.ordinal, ATTRIBUTE_SHARED_BYTES), total);
    if (named) lower(target, named);
    cuda->features = features_of(target->generation);
    // A context has a stack of 1 KiB for each thread that the chip can hold, besides its code.
    const int threads = target->processors * attribute(cuda->gpu.ordinal, ATTRIBUTE_THREADS);
    cuda->gpu.base.idle_bytes = (size_t)threads * 1024 + (320 << 20);
    target->has_wgmma &= (cuda->features & LAMNA_CUDA_WGMMA) != 0;
    target->has_fp8 &= target->has_wgmma;
    find_libraries(cuda);
    cuda->gpu.prefetches = cuda->features & LAMNA_CUDA_PREFETCH;
    return lamna_cu_check(result, "opening the GPU", err) && lamna_gpu_start(&cuda->gpu, err);
}

static bool open_device(int index, const lamna_card *named, lamna_device **out, lamna_error *err) {
    lamna_device base = {&lamna_cuda_backend, .precision = LAMNA_F16};
    int ordinal;
    if (!find(index, &ordinal, base.name, sizeof base.name, err)) return false;
    lamna_cuda *cuda = lamna_alloc(1, sizeof *cuda, err);
    if (!cuda) return false;
    *cuda = (lamna_cuda){{base, &lamna_cuda_driver, ordinal}};
    lamna_lock_init(&cuda->gpu.lock);

    if (!start(cuda, named, err)) {
        close_device(&cuda->gpu.base);
        return false;
    }
    *out = &cuda->gpu.base;
    return true;
}

static bool dump(const lamna_target *target, const lamna_dispatch *dispatch, const char *path,
                 lamna_error *err) {
    lamna_cuda cuda = {{{.target = *target}, &lamna_cuda_driver},
                       features_of(target->generation) & ~(LAMNA_CUDA_LIBRARIES | LAMNA_CUDA_SDPA)};
    return lamna_gpu_dump(&cuda.gpu, dispatch, path, err);
}

const lamna_backend lamna_cuda_backend = {
    "cuda",       .probe = probe,          .open = open_device, .close = close_device,
    .dump = dump, .used = lamna_cuda_used, LAMNA_GPU_BACKEND};
