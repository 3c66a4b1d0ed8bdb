// The calls that CUDA's driver and HIP's runtime have in common but for their names, and likewise
// NVRTC and hipRTC. Every function returns 0 for success; handles are pointers and enums are ints.
// The two also agree on the numbers below.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    LAMNA_GPU_OUT_OF_MEMORY = 2,
    LAMNA_GPU_WRONG_CHIP = 209,
    LAMNA_GPU_NOT_READY = 600,
    LAMNA_GPU_STREAM_NON_BLOCKING = 1,
    LAMNA_GPU_EVENT_UNTIMED = 2,
    LAMNA_GPU_CAPTURE_RELAXED = 2,
    LAMNA_GPU_FUNCTION_SHARED = 1,
    LAMNA_GPU_FUNCTION_SPILLED = 3,
    LAMNA_GPU_FUNCTION_REGISTERS = 4,
};

// F(name, CUDA's symbol, HIP's symbol, parameters...)
#define LAMNA_GPU_CALLS(F)                                                                         \
    F(memory_info, cuMemGetInfo_v2, hipMemGetInfo, size_t *, size_t *)                             \
    F(allocate, cuMemAlloc_v2, hipMalloc, uint64_t *, size_t)                                      \
    F(release, cuMemFree_v2, hipFree, uint64_t)                                                    \
    F(allocate_pinned, cuMemHostAlloc, hipHostMalloc, void **, size_t, unsigned)                   \
    F(release_pinned, cuMemFreeHost, hipHostFree, void *)                                          \
    F(set_bytes, cuMemsetD8Async, hipMemsetD8Async, uint64_t, unsigned char, size_t, void *)       \
    F(copy_up, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, uint64_t, const void *, size_t, void *)   \
    F(copy_down, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, void *, uint64_t, size_t, void *)       \
    F(copy, cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, uint64_t, uint64_t, size_t, void *)          \
    F(stream_create, cuStreamCreate, hipStreamCreateWithFlags, void **, unsigned)                  \
    F(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, void *)                                \
    F(stream_wait, cuStreamSynchronize, hipStreamSynchronize, void *)                              \
    F(stream_follow, cuStreamWaitEvent, hipStreamWaitEvent, void *, void *, unsigned)              \
    F(capture_begin, cuStreamBeginCapture_v2, hipStreamBeginCapture, void *, int)                  \
    F(capture_end, cuStreamEndCapture, hipStreamEndCapture, void *, void **)                       \
    F(event_create, cuEventCreate, hipEventCreateWithFlags, void **, unsigned)                     \
    F(event_destroy, cuEventDestroy_v2, hipEventDestroy, void *)                                   \
    F(event_record, cuEventRecord, hipEventRecord, void *, void *)                                 \
    F(event_query, cuEventQuery, hipEventQuery, void *)                                            \
    F(event_wait, cuEventSynchronize, hipEventSynchronize, void *)                                 \
    F(event_interval, cuEventElapsedTime, hipEventElapsedTime, float *, void *, void *)            \
    F(graph_destroy, cuGraphDestroy, hipGraphDestroy, void *)                                      \
    F(replay_create, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, void **, void *,   \
      unsigned long long)                                                                          \
    F(replay, cuGraphLaunch, hipGraphLaunch, void *, void *)                                       \
    F(replay_destroy, cuGraphExecDestroy, hipGraphExecDestroy, void *)                             \
    F(module_load, cuModuleLoadData, hipModuleLoadData, void **, const void *)                     \
    F(module_unload, cuModuleUnload, hipModuleUnload, void *)                                      \
    F(function_find, cuModuleGetFunction, hipModuleGetFunction, void **, void *, const char *)     \
    F(function_attribute, cuFuncGetAttribute, hipFuncGetAttribute, int *, int, void *)

#define LAMNA_COMPILER_CALLS(F)                                                                    \
    F(program_create, nvrtcCreateProgram, hiprtcCreateProgram, void **, const char *,              \
      const char *, int, const char *const *, const char *const *)                                 \
    F(program_compile, nvrtcCompileProgram, hiprtcCompileProgram, void *, int,                     \
      const char *const *)                                                                         \
    F(program_log_size, nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, void *, size_t *)         \
    F(program_log, nvrtcGetProgramLog, hiprtcGetProgramLog, void *, char *)                        \
    F(program_code_size, nvrtcGetCUBINSize, hiprtcGetCodeSize, void *, size_t *)                   \
    F(program_code, nvrtcGetCUBIN, hiprtcGetCode, void *, char *)                                  \
    F(program_destroy, nvrtcDestroyProgram, hiprtcDestroyProgram, void **)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define LAMNA_DECLARE_CALL(name, cuda, hip, ...) int (*name)(__VA_ARGS__);

typedef struct {
    LAMNA_GPU_CALLS(LAMNA_DECLARE_CALL)
    LAMNA_COMPILER_CALLS(LAMNA_DECLARE_CALL)
} lamna_gpu_calls;

// A function to find in a library, and the pointer that takes it. A list ends with {0}.
typedef struct {
    const char *name;
    void *slot;
} lamna_symbol;

// Returns the name of the first that the library lacks, or NULL.
const char *lamna_symbols_find(void *library, const lamna_symbol *symbols);
