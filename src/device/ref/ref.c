// The oracle for tests. Each dispatch widens its operands to dense doubles, computes, and rounds
// once as it stores.
#include "base/thread.h"
#include "device/host.h"
#include "device/ref/ops.h"

#include <math.h>
#include <stdio.h>

enum { THREADED_FLOPS = 1 << 20 }; // less is done before a thread has started

static const char NAME[] = "Reference loops in double precision";

typedef struct {
    lamna_exec base;
    const lamna_address *regions;
} ref_exec;

static bool ref_probe(int index, char *name, size_t size, lamna_error *err) {
    if (index != 0) return lamna_fail(err, LAMNA_UNAVAILABLE, "ref has only device 0");
    (void)snprintf(name, size, "%s", NAME);
    return true;
}

static bool ref_open(int index, __attribute__((unused)) const lamna_card *named, lamna_device **out,
                     lamna_error *err) {
    lamna_device device = {
        .backend = &lamna_ref_backend,
        .target = {.name = "ref",
                   .processors = (int)lamna_processor_count(),
                   .has_bf16 = true,
                   .has_fp8 = true},
        .precision = LAMNA_F32,
    };
    if (!ref_probe(index, device.name, sizeof device.name, err)) return false;
    *out = lamna_alloc(1, sizeof device, err);
    if (*out) **out = device;
    return *out != NULL;
}

static void ref_close(lamna_device *device) {
    lamna_free(device);
}

static bool ref_prepare(lamna_device *device, const lamna_program *program, const char *dump,
                        lamna_exec **out, lamna_error *err) {
    (void)dump;
    ref_exec *exec = lamna_alloc(1, sizeof *exec, err);
    if (!exec) return false;
    exec->base = (lamna_exec){device, program};
    *out = &exec->base;
    return true;
}

static bool ref_bind(lamna_exec *exec, const lamna_address *regions, lamna_error *err) {
    (void)err;
    ((ref_exec *)exec)->regions = regions;
    return true;
}

static void ref_discard(lamna_exec *exec) {
    lamna_free(exec);
}

// Steps `index` on in row-major order, and returns the place of the element that it then names.
static int64_t advance(const lamna_layout *layout, int64_t *index, int64_t place) {
    for (int axis = layout->shape.rank; axis-- > 0; index[axis] = 0) {
        if (++index[axis] < layout->shape.dims[axis]) return place + layout->strides[axis];
        place -= (index[axis] - 1) * layout->strides[axis];
    }
    return place;
}

static void load(lamna_ref_tensor *to, const lamna_operand *from, const lamna_address *regions) {
    const void *data = lamna_host_operand(from, regions);
    int64_t count = lamna_shape_count(to->shape), index[LAMNA_MAX_RANK] = {0};
    if (lamna_dtype_is_quantised(from->dtype)) {
        lamna_convert(to->data, LAMNA_F64, data, from->dtype, (size_t)count);
        return;
    }
    for (int64_t i = 0, at = 0; i < count; i++, at = advance(&from->layout, index, at))
        to->data[i] = lamna_number_load(from->dtype, data, (size_t)at);
}

static void store(const lamna_operand *to, const lamna_ref_tensor *from,
                  const lamna_address *regions) {
    void *data = lamna_host_operand(to, regions);
    int64_t count = lamna_shape_count(from->shape), index[LAMNA_MAX_RANK] = {0};
    const double most = to->dtype == LAMNA_F8_E4M3 ? LAMNA_LARGEST_FP8 : INFINITY;
    for (int64_t i = 0, at = 0; i < count; i++, at = advance(&to->layout, index, at)) {
        const double x = from->data[i];
        lamna_number_store(to->dtype, data, (size_t)at, fabs(x) > most ? copysign(most, x) : x);
    }
}

static bool make_room(lamna_pool *pool, lamna_ref_tensor *tensor, const lamna_operand *like,
                      lamna_error *err) {
    tensor->shape = like->layout.shape;
    size_t count = (size_t)lamna_shape_count(tensor->shape);
    tensor->data = lamna_pool_alloc(pool, count, sizeof(double), err);
    return tensor->data != NULL;
}

static bool run_dispatch(const ref_exec *exec, const lamna_dispatch *d, lamna_error *err) {
    if (d->custom) {
        lamna_host_custom(d, exec->regions);
        return true;
    }
    lamna_pool pool = {0};
    bool ok = false;

    size_t slots = LAMNA_MAX(d->operand_count, LAMNA_GAIN + 1);
    lamna_ref_tensor *in = lamna_pool_alloc(&pool, slots, sizeof *in, err);
    lamna_ref_call call = {.dispatch = d, .in = in};
    if (!in || !make_room(&pool, &call.out, &d->result, err)) goto done;
    for (size_t i = 0; i < d->operand_count; i++) {
        if (!d->operands[i].region) continue;
        if (!make_room(&pool, &in[i], &d->operands[i], err)) goto done;
        load(&in[i], &d->operands[i], exec->regions);
    }
    size_t threads = d->flops < THREADED_FLOPS ? 1 : (size_t)exec->base.device->target.processors;
    ok = lamna_ref_compute(&call, threads, err);
    if (ok) store(&d->result, &call.out, exec->regions);
done:
    lamna_pool_release(&pool);
    return ok;
}

static bool ref_run(lamna_exec *exec, size_t first, size_t count, lamna_error *err) {
    for (size_t i = first; i < first + count; i++)
        if (!run_dispatch((ref_exec *)exec, &exec->program->dispatches[i], err)) return false;
    return true;
}

const lamna_backend lamna_ref_backend = {
    .name = "ref",
    .probe = ref_probe,
    .open = ref_open,
    .close = ref_close,
    LAMNA_HOST_MEMORY,
    .prepare = ref_prepare,
    .bind = ref_bind,
    .run = ref_run,
    .discard = ref_discard,
};
