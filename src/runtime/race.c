#include "runtime/race.h"

#include "runtime/private.h"

#include <math.h>

enum {
    OPERANDS = LAMNA_CONTRACTION_OPERANDS, // attention has fewer
    RESULT = 1 + OPERANDS,                 // a region; operand i has region 1 + i
    MOST_LAUNCHES = 24,
    LAPS = 3,
    PERIOD = 8191, // of the made-up numbers: a prime, so that no two rows are alike
    WINDOWS = 8,   // of the result, which are compared
    WINDOW = 16 << 10,
};

typedef struct {
    lamna_dispatch launches[MOST_LAUNCHES];
    lamna_program program;
    lamna_exec *exec;
} runner;

typedef struct {
    lamna_engine *engine;
    lamna_device *device;
    lamna_dispatch dispatch;
    size_t launches; // each with its own weights, which a network too finds in no cache
    lamna_operand operands[MOST_LAUNCHES][OPERANDS];
    lamna_block blocks[RESULT + 1];
    lamna_address regions[RESULT + 1];

    lamna_race_result *results;
    runner runners[LAMNA_MOST_TILINGS];
    float wanted[WINDOWS * WINDOW], got[WINDOWS * WINDOW];
} race;

typedef struct {
    char bytes[PERIOD * sizeof(float)];
    size_t size;
} pattern;

static void fill_with(void *context, void *to, size_t offset, size_t bytes) {
    const pattern *p = context;
    for (size_t done = 0, part; done < bytes; done += part) {
        const size_t at = (offset + done) % p->size;
        part = LAMNA_MIN(bytes - done, p->size - at);
        memcpy((char *)to + done, p->bytes + at, part);
    }
}

// Elements from the region's start to past the operand's last, in whole vectors.
static int64_t reach_of(const lamna_operand *operand) {
    const int64_t last = operand->layout.offset + lamna_layout_reach(&operand->layout);
    return (last / LAMNA_ALIGNMENT + 1) * LAMNA_ALIGNMENT;
}

static bool make_region(race *r, uint32_t region, lamna_dtype dtype, int64_t count,
                        lamna_error *err) {
    const size_t bytes = lamna_dtype_bytes(dtype, (size_t)count);
    if (!lamna_block_alloc(r->engine, bytes, &r->blocks[region], err)) return false;
    r->regions[region] = r->blocks[region].address;
    if (region == RESULT) return true;

    pattern p = {.size = lamna_dtype_bytes(dtype, PERIOD)};
    for (size_t i = 0; i < PERIOD; i++) {
        const uint64_t bits = lamna_hash_number((lamna_hash){region}, (int64_t)i).low;
        lamna_number_store(dtype, p.bytes, i, (double)(bits >> 40) * 0x1p-25 - 0.25);
    }
    return r->device->backend->upload(
        r->device, &(lamna_upload){r->regions[region], bytes, fill_with, &p}, 1, err);
}

static bool lay_track(race *r, lamna_error *err) {
    const lamna_target *target = &r->device->target;
    const lamna_operand *given = r->dispatch.operands, *w = &given[LAMNA_W];
    const bool weighted = lamna_op_is_contraction(r->dispatch.op);
    const double room = (double)LAMNA_MIN(target->largest_block - 1, (size_t)96 << 20);
    const double fit = room / (double)lamna_dtype_bytes(w->dtype, (size_t)reach_of(w));
    const double brief = 2e9 * target->processors / r->dispatch.flops;
    r->launches = (size_t)fmax(1, fmin(fmin(fit, brief), MOST_LAUNCHES));

    for (uint32_t i = 0; i < r->dispatch.operand_count; i++) {
        if (!given[i].region) continue;
        const int64_t reach = reach_of(&given[i]), apart = weighted && i == LAMNA_W ? reach : 0;
        for (size_t launch = 0; launch < r->launches; launch++) {
            lamna_operand *own = &r->operands[launch][i];
            *own = given[i];
            own->region = 1 + i;
            own->layout.offset += apart * (int64_t)launch;
        }
        if (!make_region(r, 1 + i, given[i].dtype, reach + apart * (int64_t)(r->launches - 1), err))
            return false;
    }
    r->dispatch.result.region = RESULT;
    return make_region(r, RESULT, r->dispatch.result.dtype, reach_of(&r->dispatch.result), err);
}

static void build(void *context, size_t index) {
    race *r = context;
    runner *it = &r->runners[index];
    if (!r->device->backend->prepare(r->device, &it->program, NULL, &it->exec,
                                     &r->results[index].refusal))
        it->exec = NULL;
}

// Runs it, and reads evenly spread windows of a result that was NaN before.
static bool sample(race *r, const runner *it, float *out, lamna_error *err) {
    const lamna_backend *backend = r->device->backend;
    const lamna_operand *result = &r->dispatch.result;
    const size_t count = (size_t)lamna_shape_count(result->layout.shape);
    const size_t width = LAMNA_MIN(count, WINDOW), bytes = lamna_dtype_bytes(result->dtype, width);
    char stored[WINDOW * sizeof(float)];
    lamna_address windows[WINDOWS];
    bool ok = true;
    for (size_t i = 0; ok && i < WINDOWS; i++) {
        windows[i] = lamna_operand_address(result, r->regions) +
                     lamna_dtype_bytes(result->dtype, (count - width) * i / (WINDOWS - 1));
        ok = backend->write(r->device, windows[i], memset(stored, 0xFF, bytes), bytes, err);
    }
    ok = ok && backend->bind(it->exec, r->regions, err) && backend->run(it->exec, 0, 1, err);
    for (size_t i = 0; ok && i < WINDOWS; i++) {
        ok = backend->read(r->device, stored, windows[i], bytes, err);
        lamna_convert(out + i * WINDOW, LAMNA_F32, stored, result->dtype, width);
    }
    return ok;
}

// Schedules add in different orders, and so may differ by a few roundings.
static bool agrees(const race *r) {
    const lamna_dtype dtype = r->dispatch.operands[LAMNA_X].dtype;
    const double tolerance = dtype == LAMNA_F32 ? 1e-4 : dtype == LAMNA_F16 ? 0x1p-9 : 0x1p-6;
    double errors = 0, squares = 0;
    for (size_t i = 0; i < LAMNA_COUNT(r->got); i++) {
        errors += (double)(r->got[i] - r->wanted[i]) * (r->got[i] - r->wanted[i]);
        squares += (double)r->wanted[i] * r->wanted[i];
    }
    return errors <= tolerance * tolerance * squares;
}

static bool qualify(race *r, size_t index, lamna_error *err) {
    lamna_error *refusal = &r->results[index].refusal;
    if (!r->runners[index].exec) return index > 0 || lamna_error_pass(err, refusal);
    if (!sample(r, &r->runners[index], index ? r->got : r->wanted, err)) return false;
    if (index && !agrees(r))
        lamna_error_set(refusal, LAMNA_NUMERIC, "its results differ from the usual schedule's");
    return true;
}

static bool run_lap(race *r, size_t index, lamna_error *err) {
    lamna_race_result *result = &r->results[index];
    double each[MOST_LAUNCHES], mean = 0;
    if (result->refusal.code != LAMNA_OK) return true;
    if (!r->device->backend->time(r->runners[index].exec, each, err)) return false;
    for (size_t i = 0; i < r->launches; i++) mean += each[i] / (double)r->launches;
    if (result->seconds == 0 || mean < result->seconds) result->seconds = mean;
    return true;
}

bool lamna_race(lamna_engine *engine, const lamna_dispatch *dispatch, const lamna_tiling *tilings,
                size_t count, lamna_race_result *results, lamna_error *err) {
    race *r = lamna_alloc(1, sizeof *r, err);
    if (!r) return false;
    r->engine = engine;
    r->device = engine->device;
    r->dispatch = *dispatch;
    r->results = memset(results, 0, count * sizeof *results);
    bool ok = lay_track(r, err);

    for (size_t i = 0; ok && i < count; i++) {
        runner *it = &r->runners[i];
        it->program = (lamna_program){LAMNA_STAGE_STEP, it->launches, r->launches};
        for (size_t launch = 0; launch < r->launches; launch++) {
            it->launches[launch] = r->dispatch;
            it->launches[launch].operands = r->operands[launch];
            it->launches[launch].schedule = tilings[i].name;
        }
    }
    if (ok) lamna_parallel(count, 0, build, r);
    for (size_t i = 0; ok && i < count; i++) ok = qualify(r, i, err);
    // Taking turns, so that none gains from a cool chip or loses to a cold one.
    for (int lap = 0; lap < LAPS; lap++)
        for (size_t i = 0; ok && i < count; i++) ok = run_lap(r, i, err);

    for (size_t i = 0; i < count; i++)
        if (r->runners[i].exec) r->device->backend->discard(r->runners[i].exec);
    for (size_t i = 0; i <= RESULT; i++) lamna_block_free(engine, &r->blocks[i]);
    lamna_free(r);
    return ok;
}
