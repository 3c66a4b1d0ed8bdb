// A program on a Vulkan device: pipelines for each kind of dispatch, and recorded command buffers.
#include "device/kinds.h"
#include "device/vulkan/vulkan.h"

#include <stdio.h>

// The twin of Arguments in glsl/prelude.glsl.
typedef struct {
    lamna_address result, workspace, operands[LAMNA_VULKAN_OPERANDS];
} arguments;

typedef struct {
    lamna_kernel kernels[LAMNA_MOST_KERNELS];
    VkPipeline pipelines[LAMNA_MOST_KERNELS];
    int64_t slices; // of the first kernel's blocks, where they are too much for one submission
    char engine[128];
} method;

typedef struct {
    lamna_exec base;
    lamna_vulkan *vk;
    const char *dump; // while it is prepared
    lamna_kinds kinds;
    method *methods; // by kind
    const lamna_address *regions;
    LAMNA_LIST(VkCommandBuffer) segments; // of the whole program, once it is bound
} exec;

static void forget_recording(exec *e) {
    if (e->segments.count == 0) return;
    (void)lamna_vulkan_await(e->vk, e->vk->submitted, NULL);
    lamna_vk.FreeCommandBuffers(e->vk->device, e->vk->pool, (uint32_t)e->segments.count,
                                e->segments.items);
    e->segments.count = 0;
}

void lamna_vulkan_discard(lamna_exec *base) {
    exec *e = (exec *)base;
    forget_recording(e);
    for (size_t i = 0; e->methods && i < e->kinds.examples.count; i++)
        for (size_t j = 0; j < LAMNA_MOST_KERNELS; j++)
            lamna_vk.DestroyPipeline(e->vk->device, e->methods[i].pipelines[j], NULL);
    lamna_kinds_release(&e->kinds);
    lamna_free(e->segments.items);
    lamna_free(e->methods);
    lamna_free(e);
}

// A desktop resets a GPU whose submission takes seconds, so each holds about card.most_work.
static double work_of(const lamna_dispatch *dispatch) {
    return dispatch->flops + 20 * dispatch->bytes;
}

static int64_t blocks_of(const lamna_kernel *kernel) {
    return (int64_t)kernel->grid[0] * kernel->grid[1] * kernel->grid[2];
}

static bool prepare_kind(void *context, size_t kind, lamna_error *err) {
    const exec *e = context;
    method *m = &e->methods[kind];
    const lamna_dispatch *dispatch = e->kinds.examples.items[kind];
    const uint32_t most_groups = e->vk->card.most_groups;
    if (dispatch->custom &&
        (dispatch->custom->blocks > most_groups || dispatch->operand_count > LAMNA_VULKAN_OPERANDS))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "a kernel has at most %u groups and %d inputs here", most_groups,
                          LAMNA_VULKAN_OPERANDS);
    bool ok = lamna_vulkan_print(dispatch, &e->vk->base.target, m->kernels, err);
    const int64_t submissions =
        (int64_t)(work_of(e->kinds.examples.items[kind]) / e->vk->card.most_work);
    m->slices = LAMNA_MAX(LAMNA_MIN(submissions, blocks_of(m->kernels)), 1);
    for (size_t i = 0; i < LAMNA_MOST_KERNELS && m->kernels[i].name; i++) {
        ok = ok && lamna_vulkan_pipeline(e->vk, &m->kernels[i], i == 0 && m->slices > 1, e->dump,
                                         &m->pipelines[i], err);
        lamna_buffer_release(&m->kernels[i].source);
    }
    return ok;
}

bool lamna_vulkan_prepare(lamna_device *device, const lamna_program *program, const char *dump,
                          lamna_exec **out, lamna_error *err) {
    exec *e = lamna_alloc(1, sizeof *e, err);
    if (!e) return false;
    *e = (exec){{device, program}, (lamna_vulkan *)device, dump};
    if (lamna_kinds_sort(program, &e->kinds, err))
        e->methods = lamna_alloc(e->kinds.examples.count, sizeof *e->methods, err);
    if (!e->methods || !lamna_kinds_each(&e->kinds, prepare_kind, e, err)) {
        lamna_vulkan_discard(&e->base);
        return false;
    }
    *out = &e->base;
    return true;
}

typedef struct {
    size_t dispatch;
    int64_t slice;
} place;

static void record_slice(const exec *e, VkCommandBuffer commands, place at) {
    const lamna_dispatch *dispatch = &e->base.program->dispatches[at.dispatch];
    const method *m = &e->methods[e->kinds.of[at.dispatch]];
    arguments given = {lamna_operand_address(&dispatch->result, e->regions), e->vk->workspace};
    for (size_t i = 0; i < dispatch->operand_count; i++)
        given.operands[i] = lamna_operand_address(&dispatch->operands[i], e->regions);
    if (dispatch->custom) // the caller's kernel gets no workspace
        memmove((char *)&given + offsetof(arguments, workspace), given.operands,
                sizeof given.operands);

    const size_t kernels = at.slice == m->slices - 1 ? LAMNA_MOST_KERNELS : 1;
    for (size_t i = 0; i < kernels && m->pipelines[i]; i++) {
        const int64_t blocks = lamna_ceil_div(blocks_of(&m->kernels[i]), i ? 1 : m->slices);
        const int64_t folds = lamna_ceil_div(blocks, e->vk->card.most_groups);
        lamna_vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, m->pipelines[i]);
        lamna_vk.CmdPushConstants(commands, e->vk->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  sizeof given, &given);
        const uint32_t across = (uint32_t)lamna_ceil_div(blocks, folds), down = (uint32_t)folds;
        if (i == 0 && at.slice > 0)
            lamna_vk.CmdDispatchBase(commands, 0, (uint32_t)at.slice * down, 0, across, down, 1);
        else
            lamna_vk.CmdDispatch(commands, across, down, 1);
        lamna_vulkan_barrier(commands);
    }
}

// Records one submission's worth, and moves `at` past it. With `clock`, timestamp 2i comes before
// dispatch i and 2i + 1 after it.
static void record_some(const exec *e, VkCommandBuffer commands, place *at, size_t end,
                        VkQueryPool clock) {
    const VkPipelineStageFlagBits after = VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
    for (double left = e->vk->card.most_work; at->dispatch < end && left > 0;) {
        const int64_t slices = e->methods[e->kinds.of[at->dispatch]].slices;
        const uint32_t query = (uint32_t)(2 * at->dispatch);
        if (clock && at->slice == 0) lamna_vk.CmdWriteTimestamp(commands, after, clock, query);
        record_slice(e, commands, *at);
        left -= work_of(&e->base.program->dispatches[at->dispatch]) / (double)slices;
        if (++at->slice < slices) continue;
        if (clock) lamna_vk.CmdWriteTimestamp(commands, after, clock, query + 1);
        *at = (place){at->dispatch + 1};
    }
}

static bool record_segment(exec *e, place *at, lamna_error *err) {
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = e->vk->pool, .commandBufferCount = 1};
    if (!LAMNA_PUSH(e->segments, err, VK_NULL_HANDLE)) return false;
    VkCommandBuffer *commands = &e->segments.items[e->segments.count - 1];
    if (!lamna_vk_check(lamna_vk.AllocateCommandBuffers(e->vk->device, &one, commands), "recording",
                        err) ||
        !lamna_vulkan_begin(*commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, err))
        return false;
    record_some(e, *commands, at, e->base.program->count, VK_NULL_HANDLE);
    return lamna_vk_check(lamna_vk.EndCommandBuffer(*commands), "recording", err);
}

bool lamna_vulkan_bind(lamna_exec *base, const lamna_address *regions, lamna_error *err) {
    exec *e = (exec *)base;
    forget_recording(e);
    e->regions = regions;
    const size_t count = base->program->stage == LAMNA_STAGE_LOAD ? 0 : base->program->count;
    for (place at = {0}; at.dispatch < count;)
        if (!record_segment(e, &at, err)) return false;
    return true;
}

static bool take_loans(const exec *e, size_t first, size_t end, lamna_error *err) {
    bool ok = true;
    for (size_t i = first; ok && e->vk->loans.count && i < end; i++) {
        const lamna_dispatch *dispatch = &e->base.program->dispatches[i];
        ok = lamna_vulkan_take(e->vk, lamna_operand_address(&dispatch->result, e->regions), err);
        for (size_t j = 0; ok && j < dispatch->operand_count; j++)
            ok = lamna_vulkan_take(e->vk, lamna_operand_address(&dispatch->operands[j], e->regions),
                                   err);
    }
    return ok;
}

static bool run_once(const exec *e, size_t first, size_t end, VkQueryPool clock, lamna_error *err) {
    if (!take_loans(e, first, end, err)) return false;
    for (place at = {first}; at.dispatch < end;) {
        VkCommandBuffer commands;
        if (!lamna_vulkan_begin_once(e->vk, &commands, err)) return false;
        if (clock && at.dispatch == 0 && at.slice == 0)
            lamna_vk.CmdResetQueryPool(commands, clock, 0, (uint32_t)(2 * end));
        record_some(e, commands, &at, end, clock);
        if (!lamna_vulkan_submit_once(e->vk, err)) return false;
    }
    return lamna_vulkan_give_back(e->vk, err);
}

static bool replay(const exec *e, lamna_error *err) {
    bool ok = take_loans(e, 0, e->base.program->count, err);
    for (size_t i = 0; ok && i < e->segments.count; i++)
        ok = lamna_vulkan_submit(e->vk, e->segments.items[i], err);
    return ok && lamna_vulkan_give_back(e->vk, err);
}

bool lamna_vulkan_run(lamna_exec *base, size_t first, size_t count, lamna_error *err) {
    const exec *e = (exec *)base;
    const bool replays = e->segments.count && count == base->program->count;
    bool ok = replays ? replay(e, err) : run_once(e, first, first + count, VK_NULL_HANDLE, err);
    e->vk->runs[1] = e->vk->runs[0];
    e->vk->runs[0] = e->vk->submitted;
    return ok;
}

bool lamna_vulkan_run_afresh(lamna_exec *base, lamna_error *err) {
    return run_once((exec *)base, 0, base->program->count, VK_NULL_HANDLE, err);
}

bool lamna_vulkan_time(lamna_exec *base, double *seconds, lamna_error *err) {
    const exec *e = (exec *)base;
    lamna_vulkan *vk = e->vk;
    const size_t count = base->program->count;
    const VkQueryPoolCreateInfo about = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                         .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                         .queryCount = (uint32_t)(2 * count)};
    VkQueryPool clock = VK_NULL_HANDLE;
    uint64_t *ticks = lamna_alloc(2 * count, sizeof *ticks, err);
    bool ok =
        ticks &&
        lamna_vk_check(lamna_vk.CreateQueryPool(vk->device, &about, NULL, &clock), "timing", err) &&
        run_once(e, 0, count, clock, err) && lamna_vulkan_await(vk, vk->submitted, err) &&
        lamna_vk_check(lamna_vk.GetQueryPoolResults(
                           vk->device, clock, 0, about.queryCount, 2 * count * sizeof *ticks, ticks,
                           sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                       "timing", err);
    for (size_t i = 0; ok && i < count; i++)
        seconds[i] = (double)(ticks[2 * i + 1] - ticks[2 * i]) *
                     vk->card.properties.limits.timestampPeriod / 1e9;
    lamna_vk.DestroyQueryPool(vk->device, clock, NULL);
    lamna_free(ticks);
    return ok;
}

const char *lamna_vulkan_engine(lamna_exec *base, size_t index) {
    const exec *e = (exec *)base;
    method *m = &e->methods[e->kinds.of[index]];
    const lamna_kernel *kernel = &m->kernels[0];
    (void)snprintf(m->engine, sizeof m->engine, "%s",
                   *kernel->schedule ? kernel->schedule : kernel->name);
    lamna_vulkan_describe(e->vk, m->pipelines[0], m->engine, sizeof m->engine);
    return m->engine;
}
