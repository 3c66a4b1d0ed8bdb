// For the tests that compile CUDA's kernels without a GPU.
#pragma once

#include "support/test.h"

#include "device/cuda/cuda.h"

// Frees their sources. NVRTC takes nearly all the time and is not sanitized, so a sanitized build
// gives it one kernel in eight.
static inline void assert_kernels_compile(lamna_kernel *kernels, size_t most,
                                          const lamna_target *target) {
#ifdef __SANITIZE_ADDRESS__
    enum { EVERY = 8 };
#else
    enum { EVERY = 1 };
#endif
    static size_t count;
    for (size_t i = 0; i < most && kernels[i].name; i++) {
        lamna_error err;
        lamna_buffer cubin = {0};
        if (count++ % EVERY == 0) {
            assert_ok(lamna_gpu_compile(&lamna_cuda_driver, &kernels[i], target, &cubin, &err),
                      &err);
            assert_memory_equal(cubin.data, "\177ELF", 4);
        }
        assert_in_range(kernels[i].shared_bytes, 0, target->shared_bytes);
        lamna_buffer_release(&cubin);
        lamna_buffer_release(&kernels[i].source);
    }
}
