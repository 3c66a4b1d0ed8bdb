// What the files of the CUDA back end share.
#pragma once

#include "device/cuda/api.h"
#include "device/gpu/gpu.h"

// What $LAMNA_CUDA_WITHOUT can switch off, to test the paths that other cards take.
typedef enum {
    LAMNA_CUDA_WGMMA = 1 << 0,     // "wgmma": Hopper's own kernels
    LAMNA_CUDA_FLASH = 1 << 1,     // "flash": attention in one kernel of our own
    LAMNA_CUDA_SDPA = 1 << 2,      // "sdpa": cuDNN's attention
    LAMNA_CUDA_OVERLAP = 1 << 3,   // "overlap": starting a kernel before the last has ended
    LAMNA_CUDA_PREFETCH = 1 << 4,  // "prefetch": of the next kernel's weights
    LAMNA_CUDA_LIBRARIES = 1 << 5, // "libraries": cuBLAS and cuDNN
} lamna_cuda_feature;

typedef struct {
    lamna_gpu gpu;
    unsigned features;
    void *context;
    void *cublas, *cudnn; // handles, made under the lock when first needed
} lamna_cuda;

size_t lamna_cuda_used(lamna_device *); // usage.c

// driver.c
extern const lamna_gpu_driver lamna_cuda_driver;

// Turns a driver call's result into an error that says what was being done.
static inline bool lamna_cu_check(int result, const char *doing, lamna_error *err) {
    return lamna_gpu_check(&lamna_cuda_driver, result, doing, err);
}

// `maps` are the kernel's tensor maps, if it has any.
bool lamna_cuda_launch(lamna_gpu_call *call, const lamna_gpu_kernel *kernel,
                       lamna_cu_tensor_map *maps, size_t map_count, lamna_error *err);

// Makers fill a zeroed method, and print its kernels but do not load them. One that does not take
// the dispatch fails with LAMNA_UNSUPPORTED, and the next is asked.
typedef bool lamna_cuda_maker(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                              lamna_gpu_method *method, lamna_error *err);

lamna_cuda_maker lamna_cuda_streaming, lamna_cuda_flash;          // own.c
lamna_cuda_maker lamna_cuda_pixels, lamna_cuda_decoding;          // own.c
lamna_cuda_maker lamna_cuda_wgmma, lamna_cuda_wgmma_attention;    // hopper.c
lamna_cuda_maker lamna_cuda_matmul, lamna_cuda_blocked_attention; // cublas.c
lamna_cuda_maker lamna_cuda_conv, lamna_cuda_sdpa;                // cudnn.c

// own.c: the portable kernels, which take what nothing faster does.
lamna_cuda_maker lamna_cuda_tiles;

static inline bool lamna_cuda_check_libraries(const lamna_cuda *cuda, lamna_error *err) {
    return cuda->features & LAMNA_CUDA_LIBRARIES ||
           lamna_fail(err, LAMNA_UNSUPPORTED, "it needs cuBLAS and cuDNN");
}

// own.c: what a library leaves undone of an epilogue, after its scale, as a kernel that works on
// the result in place.
bool lamna_cuda_print_finish(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                             lamna_gpu_method *method, lamna_error *err);
bool lamna_cuda_queue_finish(lamna_gpu_call *call, const lamna_gpu_method *method,
                             lamna_error *err);

// The libraries can add a bias and a residual, and no more.
static inline bool lamna_cuda_needs_finish(const lamna_dispatch *dispatch) {
    return dispatch->attributes.activation || dispatch->operands[LAMNA_IMAGE_BIAS].region;
}
