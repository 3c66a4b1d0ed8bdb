// The parts of NVIDIA's driver, NVRTC, cuBLASLt and cuDNN that Lamna calls. They are declared here
// and loaded at run time, so that building needs no toolkit and one binary runs with or without
// them. Every function returns 0 for success; handles are pointers and enums are ints.
#pragma once

#include "base/error.h"
#include "device/gpu/calls.h"

typedef struct {
    int id;
    union {
        int value;
        void *pointer;
        char room[64];
    };
} lamna_cu_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    lamna_cu_launch_attribute *attributes;
    unsigned attribute_count;
} lamna_cu_launch;

typedef struct {
    _Alignas(64) uint64_t opaque[16];
} lamna_cu_tensor_map;

typedef struct {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} lamna_lt_choice;

// F(name, symbol's suffix, parameters...)
#define LAMNA_DRIVER_FUNCTIONS(F)                                                                  \
    F(cuInit, , unsigned)                                                                          \
    F(cuDriverGetVersion, , int *)                                                                 \
    F(cuGetErrorString, , int, const char **)                                                      \
    F(cuDeviceGetCount, , int *)                                                                   \
    F(cuDeviceGet, , int *, int)                                                                   \
    F(cuDeviceGetName, , char *, int, int)                                                         \
    F(cuDeviceGetPCIBusId, , char *, int, int)                                                     \
    F(cuDeviceGetAttribute, , int *, int, int)                                                     \
    F(cuDevicePrimaryCtxRetain, , void **, int)                                                    \
    F(cuDevicePrimaryCtxRelease, _v2, int)                                                         \
    F(cuCtxSetCurrent, , void *)                                                                   \
    F(cuFuncSetAttribute, , void *, int, int)                                                      \
    F(cuLaunchKernelEx, , const lamna_cu_launch *, void *, void **, void **)                       \
    F(cuTensorMapEncodeTiled, , lamna_cu_tensor_map *, int, uint32_t, uint64_t, const uint64_t *,  \
      const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)                    \
    F(cuTensorMapEncodeIm2col, , lamna_cu_tensor_map *, int, uint32_t, uint64_t, const uint64_t *, \
      const uint64_t *, const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int,  \
      int, int)

#define LAMNA_NVRTC_FUNCTIONS(F) F(nvrtcVersion, , int *, int *)

#define LAMNA_CUBLAS_FUNCTIONS(F)                                                                  \
    F(cublasLtCreate, , void **)                                                                   \
    F(cublasLtDestroy, , void *)                                                                   \
    F(cublasLtMatmulDescCreate, , void **, int, int)                                               \
    F(cublasLtMatmulDescSetAttribute, , void *, int, const void *, size_t)                         \
    F(cublasLtMatmulDescDestroy, , void *)                                                         \
    F(cublasLtMatrixLayoutCreate, , void **, int, uint64_t, uint64_t, int64_t)                     \
    F(cublasLtMatrixLayoutSetAttribute, , void *, int, const void *, size_t)                       \
    F(cublasLtMatrixLayoutDestroy, , void *)                                                       \
    F(cublasLtMatmulPreferenceCreate, , void **)                                                   \
    F(cublasLtMatmulPreferenceSetAttribute, , void *, int, const void *, size_t)                   \
    F(cublasLtMatmulPreferenceDestroy, , void *)                                                   \
    F(cublasLtMatmulAlgoGetHeuristic, , void *, void *, void *, void *, void *, void *, void *,    \
      int, lamna_lt_choice *, int *)                                                               \
    F(cublasLtMatmul, , void *, void *, const void *, uint64_t, void *, uint64_t, void *,          \
      const void *, uint64_t, void *, uint64_t, void *, const void *, uint64_t, size_t, void *)

#define LAMNA_CUDNN_FUNCTIONS(F)                                                                   \
    F(cudnnGetProperty, , int, int *)                                                              \
    F(cudnnCreate, , void **)                                                                      \
    F(cudnnDestroy, , void *)                                                                      \
    F(cudnnSetStream, , void *, void *)                                                            \
    F(cudnnBackendCreateDescriptor, , int, void **)                                                \
    F(cudnnBackendSetAttribute, , void *, int, int, int64_t, const void *)                         \
    F(cudnnBackendGetAttribute, , void *, int, int, int64_t, int64_t *, void *)                    \
    F(cudnnBackendFinalize, , void *)                                                              \
    F(cudnnBackendDestroyDescriptor, , void *)                                                     \
    F(cudnnBackendExecute, , void *, void *, void *)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define LAMNA_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);

typedef struct {
    LAMNA_DRIVER_FUNCTIONS(LAMNA_DECLARE)
    lamna_gpu_calls calls; // those that HIP has too
    LAMNA_NVRTC_FUNCTIONS(LAMNA_DECLARE)
    LAMNA_CUBLAS_FUNCTIONS(LAMNA_DECLARE)
    LAMNA_CUDNN_FUNCTIONS(LAMNA_DECLARE)
    int driver_version; // 1000 * major + 10 * minor
} lamna_nvidia_api;

extern lamna_nvidia_api lamna_nv;

typedef enum { LAMNA_DRIVER, LAMNA_NVRTC, LAMNA_CUBLAS, LAMNA_CUDNN } lamna_nvidia_library;

// Fills that library's part of lamna_nv, once. Fails with LAMNA_UNAVAILABLE and the remedy.
bool lamna_nvidia_load(lamna_nvidia_library library, lamna_error *err);
