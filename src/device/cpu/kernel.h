// What the CPU back end asks of a kernel, and what it gives one.
#pragma once

#include "base/team.h"
#include "device/host.h"

// Working memory, in bytes. Kernels never allocate.
typedef struct {
    size_t shared, per_thread;
} lamna_cpu_scratch;

typedef struct {
    const lamna_dispatch *dispatch;
    const lamna_address *regions;
    lamna_team *team;
    int threads;  // 1, or the whole team
    void *shared; // scratch; like each thread's own, it starts on a cache line and holds anything
    char *own;
    size_t own_pitch;
} lamna_cpu_call;

typedef struct {
    const char *name;
    void (*run)(const lamna_cpu_call *call);
    lamna_cpu_scratch (*scratch)(const lamna_dispatch *dispatch, int threads); // NULL: none
} lamna_cpu_kernel;

// The kernels of one instruction set.
typedef struct {
    const char *name;
    const lamna_cpu_kernel *(*choose)(const lamna_dispatch *dispatch);
    size_t (*packed_bytes)(lamna_type weights, const lamna_attributes *attributes);
} lamna_cpu_isa;

extern const lamna_cpu_isa lamna_generic_isa, lamna_avx2_isa, lamna_avx512_isa;

// Runs `count` tasks in any order, on the call's threads. `own` is the running thread's scratch.
// No result may depend on which thread ran what, or on how many there are.
typedef void lamna_cpu_task(const void *job, int64_t index, void *own);
void lamna_cpu_for(const lamna_cpu_call *call, int64_t count, lamna_cpu_task *task,
                   const void *job);

static inline const void *lamna_cpu_operand(const lamna_cpu_call *call, size_t index) {
    return lamna_host_operand(&call->dispatch->operands[index], call->regions);
}

// NULL where the operand is absent.
static inline const void *lamna_cpu_optional(const lamna_cpu_call *call, size_t index) {
    return call->dispatch->operands[index].region ? lamna_cpu_operand(call, index) : NULL;
}

static inline void *lamna_cpu_result(const lamna_cpu_call *call) {
    return lamna_host_operand(&call->dispatch->result, call->regions);
}

static inline int64_t lamna_operand_dim(const lamna_operand *operand, int axis) {
    return lamna_shape_dim(operand->layout.shape, axis);
}

// How many runs along the last axis it has.
static inline int64_t lamna_operand_rows(const lamna_operand *operand) {
    return lamna_shape_count(operand->layout.shape) / lamna_operand_dim(operand, -1);
}

// The kernels that need no instruction set.
extern const lamna_cpu_kernel lamna_cpu_gather, lamna_cpu_upsample, lamna_cpu_flood,
    lamna_cpu_custom;
