// The CPU back end: picks an instruction set, gives each dispatch a kernel, and owns their scratch.
#include "base/system.h"
#include "base/thread.h"
#include "device/cpu/kernel.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    PAGE = 4096,
    MOST_THREADS = 1024,
    // Below both, a dispatch ends sooner than a second thread can help.
    THREADED_FLOPS = 1 << 19,
    THREADED_BYTES = 1 << 16,
};

typedef struct {
    lamna_device base;
    const lamna_cpu_isa *isa;
    lamna_team *team;
    // Programs run one at a time, so they share the scratch. It grows when one is bound.
    lamna_cpu_scratch room;
    char *scratch;
} cpu_device;

typedef struct {
    lamna_exec base;
    const lamna_address *regions;
    lamna_cpu_scratch needs;
    const lamna_cpu_kernel *kernels[]; // by dispatch
} cpu_exec;

// Lists the instruction sets that this processor runs, best first, and returns how many.
static size_t usable_isas(const lamna_cpu_isa *isas[static 3]) {
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        isas[count++] = &lamna_avx512_isa;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        isas[count++] = &lamna_avx2_isa;
#endif
    isas[count++] = &lamna_generic_isa;
    return count;
}

static const lamna_cpu_isa *choose_isa(int index, lamna_error *err) {
    if (index != 0) {
        lamna_error_set(err, LAMNA_UNAVAILABLE, "the CPU is device 0, and there is no other");
        return NULL;
    }
    const char *wanted = lamna_environment("LAMNA_CPU_ISA");
    const lamna_cpu_isa *isas[3];
    for (size_t i = 0, count = usable_isas(isas); i < count; i++)
        if (!wanted || strcmp(wanted, isas[i]->name) == 0) return isas[i];
    lamna_error_set(err, LAMNA_UNAVAILABLE,
                    "LAMNA_CPU_ISA is \"%s\", which this processor lacks; unset it to use %s",
                    wanted, isas[0]->name);
    return NULL;
}

// Numerical programs share one variable for this, whether or not they use OpenMP.
static int thread_count(void) {
    const char *text = lamna_environment("OMP_NUM_THREADS");
    long asked = text ? strtol(text, NULL, 10) : 0;
    return asked > 0 ? (int)LAMNA_MIN(asked, MOST_THREADS) : (int)lamna_processor_count();
}

static const lamna_cpu_isa *describe(int index, int threads, char *name, size_t size,
                                     lamna_error *err) {
    const lamna_cpu_isa *isa = choose_isa(index, err);
    if (isa)
        (void)snprintf(name, size, "CPU (%s, %d thread%s)", isa->name, threads,
                       threads == 1 ? "" : "s");
    return isa;
}

static size_t packed_bytes(const lamna_target *target, lamna_type weights,
                           const lamna_attributes *attributes) {
    const lamna_cpu_isa *isas[3];
    size_t i = usable_isas(isas) - 1;
    while (i > 0 && strcmp(target->name, isas[i]->name) != 0) i--;
    return isas[i]->packed_bytes(weights, attributes);
}

static bool open_with(const lamna_backend *backend, int threads, int index, lamna_device **out,
                      lamna_error *err) {
    lamna_device base = {
        .backend = backend,
        .target = {.processors = threads,
                   .has_bf16 = true,
                   .has_canny = true,
                   .pack = packed_bytes},
        .precision = LAMNA_F32,
    };
    const lamna_cpu_isa *isa = describe(index, threads, base.name, sizeof base.name, err);
    cpu_device *device = isa ? lamna_alloc(1, sizeof *device, err) : NULL;
    if (!device) return false;
    (void)snprintf(base.target.name, sizeof base.target.name, "%s", isa->name);
    *device = (cpu_device){base, isa, lamna_team_create(threads, err)};
    *out = device->team ? &device->base : NULL;
    if (!*out) lamna_free(device);
    return *out != NULL;
}

static bool cpu_probe(int index, char *name, size_t size, lamna_error *err) {
    return describe(index, thread_count(), name, size, err) != NULL;
}

static bool sync_probe(int index, char *name, size_t size, lamna_error *err) {
    return describe(index, 1, name, size, err) != NULL;
}

static bool cpu_open(int index, __attribute__((unused)) const lamna_card *named, lamna_device **out,
                     lamna_error *err) {
    return open_with(&lamna_cpu_backend, thread_count(), index, out, err);
}

static bool sync_open(int index, __attribute__((unused)) const lamna_card *named,
                      lamna_device **out, lamna_error *err) {
    return open_with(&lamna_cpu_sync_backend, 1, index, out, err);
}

static void cpu_close(lamna_device *device) {
    lamna_team_free(((cpu_device *)device)->team);
    lamna_free(((cpu_device *)device)->scratch);
    lamna_free(device);
}

static int threads_for(const lamna_device *device, const lamna_dispatch *dispatch) {
    bool small = dispatch->flops < THREADED_FLOPS && dispatch->bytes < THREADED_BYTES;
    return small ? 1 : device->target.processors;
}

static lamna_cpu_scratch enough_for(lamna_cpu_scratch a, lamna_cpu_scratch b) {
    return (lamna_cpu_scratch){lamna_round_up(LAMNA_MAX(a.shared, b.shared), PAGE),
                               lamna_round_up(LAMNA_MAX(a.per_thread, b.per_thread), PAGE)};
}

static bool cpu_prepare(lamna_device *device, const lamna_program *program, const char *dump,
                        lamna_exec **out, lamna_error *err) {
    (void)dump; // no kernel is generated
    cpu_exec *exec = lamna_alloc(1, sizeof *exec + program->count * sizeof(void *), err);
    if (!exec) return false;
    exec->base = (lamna_exec){device, program};
    exec->needs.per_thread = PAGE; // so that the scratch is never NULL
    for (size_t i = 0; i < program->count; i++) {
        const lamna_dispatch *d = &program->dispatches[i];
        if (lamna_dispatch_is_upload(d)) continue;
        const lamna_cpu_kernel *kernel = exec->kernels[i] = ((cpu_device *)device)->isa->choose(d);
        if (!kernel) {
            lamna_free(exec);
            return lamna_fail(err, LAMNA_INTERNAL, "the CPU cannot run a %s", lamna_op_name(d->op));
        }
        if (kernel->scratch)
            exec->needs = enough_for(exec->needs, kernel->scratch(d, threads_for(device, d)));
    }
    *out = &exec->base;
    return true;
}

static bool cpu_bind(lamna_exec *base, const lamna_address *regions, lamna_error *err) {
    cpu_exec *exec = (cpu_exec *)base;
    cpu_device *device = (cpu_device *)base->device;
    exec->regions = regions;

    lamna_cpu_scratch room = enough_for(device->room, exec->needs);
    if (memcmp(&room, &device->room, sizeof room) == 0) return true;
    size_t threads = (size_t)device->base.target.processors;
    char *scratch = lamna_alloc_large(room.shared + threads * room.per_thread, err);
    if (!scratch) return false;
    lamna_free(device->scratch);
    device->scratch = scratch;
    device->room = room;
    return true;
}

typedef struct {
    const lamna_cpu_call *call;
    lamna_cpu_task *task;
    const void *job;
} loop;

static void run_task(const void *context, int64_t index, int member) {
    const loop *l = context;
    l->task(l->job, index, l->call->own + (size_t)member * l->call->own_pitch);
}

void lamna_cpu_for(const lamna_cpu_call *call, int64_t count, lamna_cpu_task *task,
                   const void *job) {
    if (call->threads > 1 && count > 1)
        lamna_team_run(call->team, count, run_task, &(loop){call, task, job});
    else
        for (int64_t i = 0; i < count; i++) task(job, i, call->own);
}

static void run_custom(const lamna_cpu_call *call) {
    lamna_host_custom(call->dispatch, call->regions);
}

const lamna_cpu_kernel lamna_cpu_custom = {"the caller's", run_custom};

static bool cpu_run(lamna_exec *base, size_t first, size_t count, lamna_error *err) {
    (void)err;
    const cpu_exec *exec = (cpu_exec *)base;
    const cpu_device *device = (cpu_device *)base->device;
    lamna_cpu_call call = {.regions = exec->regions,
                           .team = device->team,
                           .shared = device->scratch,
                           .own = device->scratch + device->room.shared,
                           .own_pitch = device->room.per_thread};
    for (size_t i = first; i < first + count; i++) {
        call.dispatch = &base->program->dispatches[i];
        call.threads = threads_for(base->device, call.dispatch);
        exec->kernels[i]->run(&call);
    }
    return true;
}

static void cpu_discard(lamna_exec *exec) {
    lamna_free(exec);
}

static const char *cpu_engine(lamna_exec *exec, size_t index) {
    const lamna_cpu_kernel *kernel = ((cpu_exec *)exec)->kernels[index];
    return kernel ? kernel->name : "";
}

#define CPU_BACKEND                                                                                \
    LAMNA_HOST_MEMORY, .close = cpu_close, .prepare = cpu_prepare, .bind = cpu_bind,               \
                       .run = cpu_run, .discard = cpu_discard, .engine = cpu_engine

const lamna_backend lamna_cpu_backend = {"cpu", .probe = cpu_probe, .open = cpu_open, CPU_BACKEND};
const lamna_backend lamna_cpu_sync_backend = {"cpu-sync", .probe = sync_probe, .open = sync_open,
                                              CPU_BACKEND};
