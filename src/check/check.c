#include "check/check.h"

#include "base/thread.h"
#include "check/guards.h"
#include "check/op_cases.h"

#include <math.h>
#include <stdio.h>

enum { MOST_THREADS = 16 };

// A narrow type may be off by four of its roundings. In f32, sums and transforms count for more
// than storage does, and one op may use a tenth of the 1e-4 that a whole network is allowed.
static const double tolerances[] = {
    [LAMNA_F32] = 1e-5,
    [LAMNA_F16] = 4 * 0x1p-11,
    [LAMNA_BF16] = 4 * 0x1p-8,
};

typedef struct {
    char title[96];
    const op_case *c;
    lamna_dtype dtype;
    trial want; // made once, for all devices
} job;

struct check_table {
    LAMNA_LIST(job) jobs;
};

static bool is_chosen(const char *title, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const bool unwanted = *words[i] == '-';
        if ((strstr(title, words[i] + unwanted) != NULL) == unwanted) return false;
    }
    return true;
}

bool check_table_open(const char *const *words, size_t count, check_table **out, lamna_error *err) {
    check_table *table = lamna_alloc(1, sizeof *table, err);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < op_case_count * LAMNA_COUNT(tolerances); i++) {
        job j = {.c = &op_cases[i / LAMNA_COUNT(tolerances)], .dtype = i % LAMNA_COUNT(tolerances)};
        (void)snprintf(j.title, sizeof j.title, "%s %s", lamna_dtype_name(j.dtype), j.c->name);
        ok = !is_chosen(j.title, words, count) || LAMNA_PUSH(table->jobs, err, j);
    }
    if (ok && table->jobs.count == 0)
        ok = lamna_fail(err, LAMNA_INVALID,
                        "no case has all those words in its title; try \"f16 conv\"");
    if (!ok) check_table_close(table);
    *out = ok ? table : NULL;
    return ok;
}

void check_table_close(check_table *table) {
    if (!table) return;
    for (size_t i = 0; i < table->jobs.count; i++) trial_release(&table->jobs.items[i].want);
    lamna_free(table->jobs.items);
    lamna_free(table);
}

static trial new_trial(const job *j, lamna_dtype storage) {
    uint64_t seed = lamna_hash_text((lamna_hash){0}, j->title).low;
    return (trial){op_case_build, j->c, seed, .dtype = storage, .rounding = j->dtype};
}

// Subtracting a mean loses as many bits of an f32 as the mean has over the spread.
static double tolerance_of(const job *j) {
    if (j->c->with & EXACT) return 0;
    return fmax(tolerances[j->dtype], 4 * 0x1p-24 * fabsf(j->c->mean));
}

// The oracle gets the same numbers, but stores in f32 and goes through no pass.
static bool consult_oracle(job *j, lamna_error *err) {
    if (j->want.outputs.count) return true;
    j->want = new_trial(j, LAMNA_F32);
    if (trial_run_reference(&j->want, ALL_PASSES, err)) return true;
    trial_release(&j->want);
    return lamna_fail_within(err, "on ref");
}

typedef struct {
    check_table *table;
    const check_options *options;
    lamna_engine *engine;
    lamna_lock lock; // of the rest, and of the callbacks
    check_tally *tally;
    bool cancelled, lost;
} sitting;

static bool suits(const job *j, const lamna_target *target) {
    const bool casts_to_bf16 = j->c->graph == op_cast && j->c->sizes[1] == LAMNA_BF16;
    return target->has_bf16 || (j->dtype != LAMNA_BF16 && !casts_to_bf16);
}

static bool begin(sitting *s, const job *j) {
    const check_options *o = s->options;
    lamna_lock_enter(&s->lock);
    s->cancelled = s->cancelled || (o->cancelled && o->cancelled(o->context));
    const bool runs =
        !s->cancelled && !s->lost && suits(j, &lamna_engine_device(s->engine)->target);
    s->tally->skipped += !runs;
    if (runs && o->begins) o->begins(o->context, j->title);
    lamna_lock_leave(&s->lock);
    return runs;
}

static void run_job(void *context, size_t index) {
    sitting *s = context;
    job *j = &s->table->jobs.items[index];
    if (!begin(s, j)) return;

    lamna_error err = {0};
    trial got = new_trial(j, j->dtype);
    const bool passed = trial_run(&got, s->engine, &err) && consult_oracle(j, &err) &&
                        trial_compare(&got, &j->want, tolerance_of(j), &err);
    trial_release(&got);
    if (!passed && err.code == LAMNA_NOT_RUN) return;

    lamna_lock_enter(&s->lock);
    ++*(passed ? &s->tally->passed : &s->tally->failed);
    s->lost |= !passed && err.code == LAMNA_DEVICE_LOST;
    if (s->options->ended)
        s->options->ended(s->options->context, j->title, passed ? NULL : err.message, s->tally);
    lamna_lock_leave(&s->lock);
}

static void describe(const lamna_device *device, check_tally *out) {
    const lamna_target *t = &device->target;
    (void)snprintf(out->uri, sizeof out->uri, "%s", device->uri);
    (void)snprintf(out->name, sizeof out->name, "%s", device->name);
    const int length =
        snprintf(out->traits, sizeof out->traits, "%s, %d processors", t->name, t->processors);
    if (device->backend->is_gpu)
        (void)snprintf(out->traits + length, sizeof out->traits - (size_t)length,
                       ", subgroups of %d, blocks of %d, %zu KB shared, matrices of %dx%dx%d",
                       t->subgroup, t->most_threads, t->shared_bytes >> 10, t->matrix.m,
                       t->matrix.n, t->matrix.k);
}

bool check_table_run(check_table *table, const check_options *options, check_tally *out,
                     lamna_error *err) {
    const lamna_engine_options engine = {.device = options->device,
                                         .target = options->target,
                                         .dump = options->dump,
                                         .most_plans = MOST_THREADS + 1};
    sitting s = {table, options, .tally = out};
    *out = (check_tally){.total = table->jobs.count};
    if (!lamna_engine_open(&engine, &s.engine, err)) return false;
    describe(lamna_engine_device(s.engine), out);
    guards_install(lamna_engine_device(s.engine));

    // Threads overlap the oracle's work and the compiling of kernels.
    const size_t threads = options->begins ? 1 : LAMNA_MIN(lamna_processor_count(), MOST_THREADS);
    lamna_lock_init(&s.lock);
    lamna_parallel(table->jobs.count, threads, run_job, &s);
    lamna_lock_destroy(&s.lock);
    const bool ran = lamna_device_check_present(lamna_engine_device(s.engine), err);
    lamna_engine_close(s.engine);
    return s.cancelled ? lamna_fail(err, LAMNA_CANCELLED, "cancelled") : ran;
}
