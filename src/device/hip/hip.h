// The HIP back end: the parts of AMD's runtime that device/gpu does not call, declared here and
// loaded at run time, so that building needs no ROCm.
#pragma once

#include "device/gpu/gpu.h"

// F(name, parameters...)
#define LAMNA_HIP_FUNCTIONS(F)                                                                     \
    F(hipRuntimeGetVersion, int *)                                                                 \
    F(hipGetDeviceCount, int *)                                                                    \
    F(hipSetDevice, int)                                                                           \
    F(hipDeviceGetName, char *, int, int)                                                          \
    F(hipDeviceGetAttribute, int *, int, int)                                                      \
    F(hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
      unsigned, void *, void **, void **)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define LAMNA_HIP_DECLARE(name, ...) int (*name)(__VA_ARGS__);

typedef struct {
    lamna_gpu_calls calls;
    LAMNA_HIP_FUNCTIONS(LAMNA_HIP_DECLARE)
    int (*hipGetDeviceProperties)(void *properties, int ordinal);
    const char *(*hipGetErrorString)(int result);
} lamna_hip_api;

// api.c. Fills lamna_hip, once. Fails with LAMNA_UNAVAILABLE and the remedy.
extern lamna_hip_api lamna_hip;
bool lamna_hip_load(lamna_error *err);

// driver.c
extern const lamna_gpu_driver lamna_hip_driver;
