// A program on the GPU: a method for each kind of dispatch, and a graph that replays them all.
#include "device/gpu/gpu.h"
#include "device/kinds.h"

#include <stdio.h>

enum {
    MOST_PREFETCH = 16 << 20, // a third of an H100's L2
    LEAST_TIMED = 12,         // launches of one kind of small dispatch, for its time
};

#define EVERY_KIND SIZE_MAX

typedef struct {
    lamna_exec base;
    lamna_gpu *gpu;
    lamna_kinds kinds;
    lamna_gpu_method *methods; // by kind
    const lamna_address *regions;
    void *graph; // of the whole program, once it is bound
    char engine[128];
} exec;

void lamna_gpu_discard(lamna_exec *base) {
    exec *e = (exec *)base;
    const lamna_gpu_calls *calls = lamna_gpu_enter(base->device)->driver->calls;
    if (e->graph) (void)calls->replay_destroy(e->graph);
    for (size_t i = 0; e->methods && i < e->kinds.examples.count; i++)
        lamna_gpu_method_release(e->gpu, &e->methods[i]);
    lamna_kinds_release(&e->kinds);
    lamna_free(e->methods);
    lamna_free(e);
}

// Preparing.

typedef struct {
    exec *exec;
    const char *dump;
    bool waits;
} preparation;

static bool prepare_kind(void *context, size_t kind, lamna_error *err) {
    const preparation *p = context;
    lamna_gpu *gpu = lamna_gpu_enter(p->exec->base.device);
    lamna_gpu_method *method = &p->exec->methods[kind];
    bool ok =
        method->queue || gpu->driver->make(gpu, p->exec->kinds.examples.items[kind], method, err);
    for (size_t i = 0; ok && i < LAMNA_COUNT(method->kernels); i++)
        ok = lamna_gpu_kernel_load(gpu, &method->kernels[i], p->dump, p->waits, err);
    return ok;
}

bool lamna_gpu_prepare(lamna_device *device, const lamna_program *program, const char *dump,
                       lamna_exec **out, lamna_error *err) {
    exec *e = lamna_alloc(1, sizeof *e, err);
    if (!e) return false;
    *e = (exec){{device, program}, lamna_gpu_enter(device)};
    if (lamna_kinds_sort(program, &e->kinds, err))
        e->methods = lamna_alloc(e->kinds.examples.count, sizeof *e->methods, err);

    // No thread idles over a module that another is building; a second round collects those.
    if (!e->methods ||
        !lamna_kinds_each(&e->kinds, prepare_kind, &(preparation){e, dump, false}, err) ||
        !lamna_kinds_each(&e->kinds, prepare_kind, &(preparation){e, dump, true}, err)) {
        lamna_gpu_discard(&e->base);
        return false;
    }
    *out = &e->base;
    return true;
}

// Queueing.

static void aim_prefetch(const exec *e, size_t index, lamna_kernel_arguments *arguments) {
    const lamna_program *program = e->base.program;
    const lamna_dispatch *next = &program->dispatches[index + 1],
                         *end = program->dispatches + program->count;
    while (next < end && !lamna_op_is_contraction(next->op)) next++;
    if (next == end || !next->operands[LAMNA_W].settled) return;

    const lamna_operand *w = &next->operands[LAMNA_W];
    const size_t bytes = lamna_type_bytes((lamna_type){w->dtype, w->layout.shape});
    if (!lamna_layout_is_dense(&w->layout) || lamna_gpu_alignment(w) < 16) return;
    arguments->upcoming = lamna_operand_address(w, e->regions);
    arguments->upcoming_bytes = (uint32_t)LAMNA_MIN(bytes, MOST_PREFETCH);
}

static bool queue(const exec *e, size_t index, bool overlaps, lamna_error *err) {
    const lamna_dispatch *dispatch = &e->base.program->dispatches[index];
    const lamna_gpu_method *method = &e->methods[e->kinds.of[index]];
    lamna_gpu_call call = {e->gpu, dispatch, .overlaps = overlaps};
    call.arguments = (lamna_kernel_arguments){lamna_operand_address(&dispatch->result, e->regions),
                                              e->gpu->workspace, e->gpu->counters,
                                              .scale = dispatch->attributes.scale};
    for (size_t i = 0; i < dispatch->operand_count; i++)
        call.arguments.operands[i] = lamna_operand_address(&dispatch->operands[i], e->regions);
    if (method->prefetches && e->gpu->prefetches) aim_prefetch(e, index, &call.arguments);
    return method->queue(&call, method, err) || lamna_blame(dispatch, err);
}

// Records `laps` passes over the dispatches of one kind, or of EVERY_KIND.
static bool record(const exec *e, size_t kind, size_t laps, void **out, lamna_error *err) {
    static const char doing[] = "recording a graph";
    const size_t count = e->base.program->count;
    const lamna_gpu *gpu = e->gpu;
    const lamna_gpu_calls *calls = gpu->driver->calls;
    void *stream = gpu->stream, *graph = NULL;
    if (!lamna_gpu_check(gpu->driver, calls->capture_begin(stream, LAMNA_GPU_CAPTURE_RELAXED),
                         doing, err))
        return false;
    bool ok = true, overlaps = false;
    for (size_t i = 0; ok && i < laps * count; i++) {
        if (kind != EVERY_KIND && kind != e->kinds.of[i % count]) continue;
        ok = queue(e, i % count, overlaps, err);
        overlaps = true;
    }
    int result = calls->capture_end(stream, &graph);
    if (ok && !result) result = calls->replay_create(out, graph, 0);
    if (graph) (void)calls->graph_destroy(graph);
    return ok && lamna_gpu_check(gpu->driver, result, doing, err);
}

bool lamna_gpu_bind(lamna_exec *base, const lamna_address *regions, lamna_error *err) {
    exec *e = (exec *)base;
    const lamna_gpu_calls *calls = lamna_gpu_enter(base->device)->driver->calls;
    if (e->graph) (void)calls->replay_destroy(e->graph);
    e->graph = NULL;
    e->regions = regions;
    return base->program->stage == LAMNA_STAGE_LOAD || record(e, EVERY_KIND, 1, &e->graph, err);
}

bool lamna_gpu_run(lamna_exec *base, size_t first, size_t count, lamna_error *err) {
    const exec *e = (exec *)base;
    lamna_gpu *gpu = lamna_gpu_enter(base->device);
    const lamna_gpu_calls *calls = gpu->driver->calls;
    const bool replays = e->graph && count == base->program->count;
    for (size_t i = first; !replays && i < first + count; i++)
        if (!queue(e, i, i > first, err)) return false;
    int result = replays ? calls->replay(e->graph, gpu->stream) : 0;
    if (!result) result = calls->event_record(gpu->run_ended[gpu->runs++ % 2], gpu->stream);
    return lamna_gpu_check(gpu->driver, result, "running on the GPU", err);
}

// Such a program's settled operands were loaded and waited for, so even its first kernel may start
// before the last submit's has ended.
bool lamna_gpu_run_afresh(lamna_exec *base, lamna_error *err) {
    lamna_gpu_enter(base->device);
    for (size_t i = 0; i < base->program->count; i++)
        if (!queue((exec *)base, i, true, err)) return false;
    return true;
}

// Timing. An event between two kernels would cost as much as a small one, and keep them from
// overlapping. So all the dispatches of a kind run back to back, and share their time.

static bool time_kind(const exec *e, size_t index, void *const events[2], double *seconds,
                      lamna_error *err) {
    const size_t count = e->base.program->count;
    size_t members = 0;
    for (size_t i = 0; i < count; i++) members += e->kinds.of[i] == index;
    const lamna_dispatch *example = e->kinds.examples.items[index];
    const size_t wanted = example->flops > 1e11 || example->bytes > 4e8 ? 1 : LEAST_TIMED;
    const size_t laps = members ? (wanted + members - 1) / members : 0;

    const lamna_gpu *gpu = e->gpu;
    const lamna_gpu_calls *calls = gpu->driver->calls;
    void *graph = NULL, *stream = gpu->stream;
    if (!record(e, index, laps, &graph, err)) return false;
    int result = 0;
    for (int i = 0; !result && i < 2; i++) { // the first launch uploads the graph
        result = calls->replay(graph, stream);
        if (!result) result = calls->event_record(events[i], stream);
    }
    float milliseconds = 0;
    if (!result) result = calls->event_wait(events[1]);
    if (!result) result = calls->event_interval(&milliseconds, events[0], events[1]);
    (void)calls->replay_destroy(graph);

    for (size_t i = 0; i < count; i++)
        if (e->kinds.of[i] == index) seconds[i] = milliseconds / 1e3 / (double)(laps * members);
    return lamna_gpu_check(gpu->driver, result, "timing", err) || lamna_blame(example, err);
}

bool lamna_gpu_time(lamna_exec *base, double *seconds, lamna_error *err) {
    const exec *e = (exec *)base;
    const lamna_gpu *gpu = e->gpu;
    const lamna_gpu_calls *calls = gpu->driver->calls;
    void *events[2] = {0};
    bool ok = lamna_gpu_run(base, 0, base->program->count, err);
    for (int i = 0; ok && i < 2; i++)
        ok = lamna_gpu_check(gpu->driver, calls->event_create(&events[i], 0), "timing", err);
    for (size_t i = 0; ok && i < e->kinds.examples.count; i++)
        ok = time_kind(e, i, events, seconds, err);
    for (int i = 0; i < 2; i++)
        if (events[i]) (void)calls->event_destroy(events[i]);
    return ok;
}

const char *lamna_gpu_engine(lamna_exec *base, size_t index) {
    exec *e = (exec *)base;
    const lamna_gpu_method *method = &e->methods[e->kinds.of[index]];
    (void)snprintf(e->engine, sizeof e->engine, "%s", method->engine);
    lamna_gpu_kernel_describe(lamna_gpu_enter(base->device), method->kernels, e->engine,
                              sizeof e->engine);
    return e->engine;
}
