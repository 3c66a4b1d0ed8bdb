// What is CUDA's own in running a program: who takes each dispatch, and how kernels are launched.
#include "device/cuda/cuda.h"

enum { FUNCTION_SHARED_BYTES = 8, LAUNCH_OVERLAPS = 6 };

// The first that takes a dispatch runs it.
static lamna_cuda_maker *const makers[LAMNA_OP_COUNT][6] = {
    [LAMNA_OP_MAP] = {lamna_cuda_pixels, lamna_cuda_streaming},
    [LAMNA_OP_FILTER] = {lamna_cuda_pixels},
    [LAMNA_OP_WARP] = {lamna_cuda_pixels},
    [LAMNA_OP_FLOOD] = {lamna_cuda_pixels},
    [LAMNA_OP_CANNY] = {lamna_cuda_pixels},
    [LAMNA_OP_RESAMPLE] = {lamna_cuda_pixels},
    [LAMNA_OP_GATHER] = {lamna_cuda_decoding, lamna_cuda_streaming},
    [LAMNA_OP_CACHE_WRITE] = {lamna_cuda_decoding},
    [LAMNA_OP_CACHE_ATTENTION] = {lamna_cuda_decoding},
    [LAMNA_OP_UNPACK] = {lamna_cuda_decoding},
    [LAMNA_OP_PACK] = {lamna_cuda_decoding},
    [LAMNA_OP_MATMUL] = {lamna_cuda_decoding, lamna_cuda_wgmma, lamna_cuda_matmul,
                         lamna_cuda_tiles},
    [LAMNA_OP_CONV] = {lamna_cuda_wgmma, lamna_cuda_conv, lamna_cuda_tiles},
    [LAMNA_OP_ATTENTION] = {lamna_cuda_wgmma_attention, lamna_cuda_sdpa, lamna_cuda_flash,
                            lamna_cuda_blocked_attention, lamna_cuda_tiles},
};

static bool make(lamna_gpu *gpu, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                 lamna_error *err) {
    if (dispatch->result.dtype == LAMNA_BF16 && !gpu->base.target.has_bf16)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "%s has no bf16; use fp16 or fp32",
                          gpu->base.name);
    if (dispatch->op == LAMNA_OP_CUSTOM) {
        lamna_gpu_method_custom(dispatch, method);
        return true;
    }
    lamna_cuda *cuda = (lamna_cuda *)gpu;
    lamna_cuda_maker *const *maker = makers[dispatch->op];
    if (!*maker) return lamna_cuda_streaming(cuda, dispatch, method, err);
    for (; *maker; maker++) {
        if ((*maker)(cuda, dispatch, method, err)) return true;
        lamna_gpu_method_release(gpu, method);
        if (err->code != LAMNA_UNSUPPORTED) break;
    }
    return false;
}

static void enter(lamna_gpu *gpu) {
    (void)lamna_nv.cuCtxSetCurrent(((lamna_cuda *)gpu)->context);
}

static const char *explain(int result) {
    const char *text = NULL;
    (void)lamna_nv.cuGetErrorString(result, &text);
    return text;
}

static int compiler_version(void) {
    int major = 0, minor = 0;
    (void)lamna_nv.nvrtcVersion(&major, &minor);
    return 1000 * major + minor;
}

static int allow_shared(void *function, uint32_t bytes) {
    return lamna_nv.cuFuncSetAttribute(function, FUNCTION_SHARED_BYTES, (int)bytes);
}

static int launch(lamna_gpu *gpu, const lamna_gpu_kernel *kernel, void **parameters,
                  bool overlaps) {
    const lamna_kernel *printed = &kernel->printed;
    lamna_cu_launch_attribute overlap = {LAUNCH_OVERLAPS, {1}};
    const lamna_cu_launch shape = {
        {printed->grid[0], printed->grid[1], printed->grid[2]},
        {printed->threads, 1, 1},
        printed->shared_bytes,
        gpu->stream,
        &overlap,
        overlaps && ((lamna_cuda *)gpu)->features & LAMNA_CUDA_OVERLAP,
    };
    return lamna_nv.cuLaunchKernelEx(&shape, kernel->module->function, parameters, NULL);
}

bool lamna_cuda_launch(lamna_gpu_call *call, const lamna_gpu_kernel *kernel,
                       lamna_cu_tensor_map *maps, size_t map_count, lamna_error *err) {
    void *parameters[LAMNA_GPU_PARAMETERS];
    for (size_t i = 0; i < map_count; i++) parameters[i] = &maps[i];
    return lamna_gpu_launch(call, kernel, parameters, map_count, err);
}

const lamna_gpu_driver lamna_cuda_driver = {
    .calls = &lamna_nv.calls,
    .extension = "cu",
    .chip_option = "--gpu-architecture=",
    .options = {"--std=c++17", "--device-as-default-execution-space", "-w"},
    .unknown_chip = "gpu-architecture",
    .remedy = "run `./lamna fetch-nvidia` for a newer NVRTC",
    .enter = enter,
    .explain = explain,
    .compiler_version = compiler_version,
    .make = make,
    .allow_shared = allow_shared,
    .launch = launch,
};
