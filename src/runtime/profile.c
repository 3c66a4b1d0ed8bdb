// Where a step's time goes, against what the device can do at best.
#include "base/system.h"
#include "graph/build.h"
#include "runtime/private.h"

#include <stdlib.h>

// Each dispatch's least time over a few runs.
static double *measure(lamna_routine *routine, lamna_error *err) {
    lamna_exec *exec = routine->prepared->execs[LAMNA_STAGE_STEP];
    const lamna_backend *backend = exec->device->backend;
    const size_t count = exec->program->count;
    double *least = lamna_alloc(2 * count, sizeof *least, err), *latest = least + count;
    bool ok = least != NULL;

    const double deadline = lamna_seconds() + 1;
    for (int run = 0; ok && run < 5 && (run == 0 || lamna_seconds() < deadline); run++) {
        if (backend->time) ok = backend->time(exec, latest, err);
        for (size_t i = 0; ok && !backend->time && i < count; i++) {
            double start = lamna_seconds();
            ok = backend->run(exec, i, 1, err) && backend->wait(exec->device, 0, err);
            latest[i] = lamna_seconds() - start;
        }
        for (size_t i = 0; ok && i < count; i++)
            least[i] = run ? LAMNA_MIN(least[i], latest[i]) : latest[i];
    }
    if (!ok) lamna_free(least);
    return ok ? least : NULL;
}

// The ceilings are a large matmul and a large copy, through the same compiler and back end.

typedef struct {
    lamna_dtype dtype;
    int64_t side; // of the matmul; the copy moves 16 such matrices in f32
} yardstick;

// Uneven values, since chips multiply zeros faster.
static lamna_value scrambled(lamna_graph *g, const char *name, const yardstick *y) {
    float *ramp = lamna_pool_alloc(&g->pool, (size_t)y->side, sizeof *ramp, &g->error);
    for (int64_t i = 0; ramp && i < y->side; i++) ramp[i] = (float)(i + name[0]) * 0.37F;
    lamna_value row = lamna_constant(g, (lamna_type){LAMNA_F32, LAMNA_SHAPE(1, y->side)}, ramp);
    lamna_value grid = lamna_mul(g, row, lamna_reshape(g, row, LAMNA_SHAPE(y->side, 1)));
    return lamna_cast(g, lamna_unary(g, LAMNA_FN_SIN, grid),
                      y->dtype == LAMNA_F8_E4M3 ? LAMNA_F16 : y->dtype);
}

static void build_yardstick(lamna_graph *g, void *context) {
    const yardstick *y = context;
    lamna_value gain = lamna_input(g, "gain", (lamna_type){LAMNA_F32}, LAMNA_STAGE_STEP);
    lamna_value x = lamna_mul(g, scrambled(g, "x", y), gain), w = scrambled(g, "w", y);
    if ((g->fp8 = y->dtype == LAMNA_F8_E4M3)) { // which follows a norm, and is never the last
        lamna_value gains = lamna_reshape(g, lamna_slice(g, w, 0, 0, 1), LAMNA_SHAPE(-1));
        x = lamna_matmul(g, lamna_mul(g, lamna_layer_norm(g, x, 1), gains), w, 0);
    }
    lamna_output(g, "product", lamna_matmul(g, x, w, 0));

    lamna_type bulk = {LAMNA_F32, LAMNA_SHAPE(LAMNA_MIN(16 * y->side * y->side, 64 << 20))};
    lamna_output(g, "copy", lamna_copy(g, lamna_input(g, "bulk", bulk, LAMNA_STAGE_STEP)));
}

static lamna_dtype arithmetic_of(const lamna_dispatch *d) {
    return lamna_op_is_contraction(d->op) ? d->operands[LAMNA_X].dtype : d->result.dtype;
}

static bool measure_ceilings(lamna_engine *engine, lamna_dtype dtype, lamna_error *err) {
    if (engine->ceilings.flops[dtype] > 0) return true;
    yardstick y = {dtype, engine->device->backend->is_gpu ? 8192 : 1024};
    lamna_recipe recipe = {"ceilings", lamna_hash_text((lamna_hash){dtype}, "ceilings"),
                           .build = build_yardstick, .context = &y};
    lamna_routine *routine;
    bool ready = lamna_engine_acquire(engine, &recipe, &routine, err) &&
                 lamna_engine_place(engine, &routine, 1, err) &&
                 lamna_routine_write(routine, "gain", &(float){1}, sizeof(float), err);
    double *seconds = ready ? measure(routine, err) : NULL;

    for (size_t i = 0; seconds && i < routine->prepared->plan->programs[LAMNA_STAGE_STEP].count;
         i++) {
        const lamna_dispatch *d =
            &routine->prepared->plan->programs[LAMNA_STAGE_STEP].dispatches[i];
        if (d->flops > 0 && arithmetic_of(d) == dtype)
            engine->ceilings.flops[dtype] = d->flops / seconds[i];
        if (d->operand_count == 1) engine->ceilings.bytes = d->bytes / seconds[i];
    }
    bool ok = seconds != NULL;
    lamna_free(seconds);
    lamna_routine_release(routine);
    return ok;
}

// The table has a row for each kind of dispatch.

typedef struct {
    lamna_hash signature;
    size_t first, count;
    double seconds;
} row;

static int slower_first(const void *left, const void *right) {
    const row *a = left, *b = right;
    if (a->seconds != b->seconds) return a->seconds > b->seconds ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

static size_t gather_rows(const lamna_program *program, const double *seconds, row *rows) {
    size_t count = 0;
    for (size_t i = 0; i < program->count; i++) {
        lamna_hash signature = lamna_dispatch_signature(&program->dispatches[i]);
        size_t at = 0;
        while (at < count && !lamna_hash_equal(rows[at].signature, signature)) at++;
        if (at == count) rows[count++] = (row){signature, i};
        rows[at].count++;
        rows[at].seconds += seconds[i];
    }
    qsort(rows, count, sizeof *rows, slower_first);
    return count;
}

static void print_row(const lamna_routine *routine, const row *r, double total, lamna_buffer *out) {
    lamna_exec *exec = routine->prepared->execs[LAMNA_STAGE_STEP];
    const lamna_dispatch *dispatch = &exec->program->dispatches[r->first];
    const double peak = routine->engine->ceilings.flops[arithmetic_of(dispatch)];
    const double each = r->seconds / (double)r->count;
    const double arithmetic = dispatch->flops > 0 ? dispatch->flops / peak : 0;
    const double traffic = dispatch->bytes / routine->engine->ceilings.bytes;

    lamna_print(out, "%9.3f %5.1f%% %5zu %10.1f %5.0f%% %-10s  ", r->seconds * 1e3,
                100 * r->seconds / total, r->count, each * 1e6,
                100 * LAMNA_MAX(arithmetic, traffic) / each,
                arithmetic > traffic ? "arithmetic" : "bandwidth");
    lamna_dispatch_describe(dispatch, out);
    if (exec->device->backend->engine)
        lamna_print(out, "  (%s)", exec->device->backend->engine(exec, r->first));
    lamna_print(out, "\n");
}

static void print_table(const lamna_routine *routine, const double *seconds, row *rows,
                        lamna_buffer *out) {
    const lamna_engine *engine = routine->engine;
    const lamna_program *program = &routine->prepared->plan->programs[LAMNA_STAGE_STEP];
    double total = 0, flops = 0;
    for (size_t i = 0; i < program->count; i++) {
        total += seconds[i];
        flops += program->dispatches[i].flops;
    }
    lamna_print(out, "%s on %s: %zu dispatches, %.3f TFLOP, %.3f ms when each is timed alone\n",
                routine->prepared->name, engine->device->name, program->count, flops / 1e12,
                total * 1e3);
    lamna_print(out, "measured ceilings: copy %.0f GB/s", engine->ceilings.bytes / 1e9);
    for (lamna_dtype dtype = 0; dtype < LAMNA_DTYPE_COUNT; dtype++)
        if (engine->ceilings.flops[dtype] > 0)
            lamna_print(out, ", %s matmul %.2f TFLOP/s", lamna_dtype_name(dtype),
                        engine->ceilings.flops[dtype] / 1e12);
    lamna_print(out, "\n%9s %6s %5s %10s %-17s  %s\n", "ms", "share", "runs", "us each",
                "  of the ceiling", "dispatch");
    for (size_t i = 0, count = gather_rows(program, seconds, rows); i < count; i++)
        print_row(routine, &rows[i], total, out);
}

bool lamna_routine_profile(lamna_routine *routine, lamna_buffer *out, lamna_error *err) {
    const lamna_program *program = &routine->prepared->plan->programs[LAMNA_STAGE_STEP];
    if (program->count == 0) return true;
    bool ok = measure_ceilings(routine->engine, routine->engine->device->precision, err);
    for (size_t i = 0; ok && i < program->count; i++)
        if (program->dispatches[i].flops > 0)
            ok = measure_ceilings(routine->engine, arithmetic_of(&program->dispatches[i]), err);

    // The yardstick may have moved the arena.
    ok = ok && lamna_engine_place(routine->engine, &routine, 1, err);
    double *seconds = ok ? measure(routine, err) : NULL;
    row *rows = seconds ? lamna_alloc(program->count, sizeof *rows, err) : NULL;
    ok = rows != NULL;
    if (ok) print_table(routine, seconds, rows, out);
    lamna_free(rows);
    lamna_free(seconds);
    return ok && lamna_buffer_check(out, err);
}
