// Streamed weights, on a stand-in for a small GPU that shares its memory with other programs.
#include "support/test.h"

#include "device/host.h"
#include "graph/build.h"
#include "runtime/engine.h"

#include <math.h>
#include <stdio.h>

enum {
    WIDTH = 32,
    LAYERS = 24,
    MATRIX_BYTES = WIDTH * WIDTH * sizeof(float),
    PLENTY = 1 << 20,
    SHORT = LAYERS / 2 * MATRIX_BYTES,
};

// The card: the reference back end, with a bus and with only so much memory.

static struct {
    size_t capacity, used;
    size_t taken_unseen; // by another program, just before the next allocation of a slot or more
    struct {
        lamna_address address;
        size_t bytes;
    } blocks[64];
    bool refuses_pins;
    size_t pins, fetched;
    lamna_parcel travelling[64];
    size_t travelling_count;
} card;

static size_t available(__attribute__((unused)) lamna_device *device) {
    return card.capacity - LAMNA_MIN(card.used, card.capacity);
}

static size_t used(__attribute__((unused)) lamna_device *device) {
    return card.used + SHORT;
}

static size_t block_at(lamna_address address) {
    size_t i = 0;
    while (card.blocks[i].address != address) i++;
    return i;
}

static bool allocate(lamna_device *device, size_t bytes, lamna_address *out, lamna_error *err) {
    if (bytes >= MATRIX_BYTES) card.capacity -= card.taken_unseen, card.taken_unseen = 0;
    if (bytes > available(device)) return lamna_fail(err, LAMNA_NO_MEMORY, "out of memory");
    assert_ok(lamna_host_alloc(device, bytes, out, err), err);
    const size_t i = block_at(0);
    card.blocks[i].address = *out, card.blocks[i].bytes = bytes, card.used += bytes;
    return true;
}

static void release(lamna_device *device, lamna_address address) {
    const size_t i = block_at(address);
    card.used -= card.blocks[i].bytes, card.blocks[i].address = 0;
    lamna_host_free(device, address);
}

static void *pin(__attribute__((unused)) lamna_device *device, size_t bytes, void **memory) {
    card.pins += !card.refuses_pins;
    return card.refuses_pins ? NULL : (*memory = lamna_alloc_large(bytes, NULL));
}

static void unpin(__attribute__((unused)) lamna_device *device, void *memory) {
    card.pins--;
    lamna_free(memory);
}

// The worst that the contract allows: a parcel spoils its place at once, and arrives at the last.
static bool fetch(__attribute__((unused)) lamna_device *device, const lamna_parcel *parcels,
                  size_t count, __attribute__((unused)) lamna_error *err) {
    for (const lamna_parcel *p = card.travelling; p < card.travelling + card.travelling_count; p++)
        memcpy(lamna_host_pointer(p->to), p->from, p->bytes);
    for (size_t i = 0; i < count; i++) {
        memset(lamna_host_pointer(parcels[i].to), 0xFF, parcels[i].bytes);
        card.travelling[i] = parcels[i];
        card.fetched += parcels[i].bytes;
    }
    card.travelling_count = count;
    return true;
}

// The network: a chain of layers, each with a term that depends on the request alone.

typedef struct {
    lamna_backend backend;
    lamna_engine *engine;
    float gain; // of one layer's weights, applied on the device as a LoRA would be
    size_t streamed, notices;
    float result[WIDTH];
} rig;

static lamna_value weight(lamna_graph *g, char kind, int layer, lamna_shape shape) {
    char name[8];
    (void)snprintf(name, sizeof name, "%c%d", kind, layer);
    return lamna_weight(g, name, (lamna_type){LAMNA_F32, shape});
}

static void build(lamna_graph *g, __attribute__((unused)) void *context) {
    const lamna_type row = {LAMNA_F32, LAMNA_SHAPE(1, WIDTH)};
    const lamna_shape square = LAMNA_SHAPE(WIDTH, WIDTH);
    lamna_value prompt = lamna_input(g, "prompt", row, LAMNA_STAGE_REQUEST);
    const lamna_value state = lamna_input(g, "state", row, LAMNA_STAGE_STEP);
    const lamna_value tied = weight(g, 't', 0, square);
    lamna_value x = lamna_matmul(g, state, tied, 0);
    for (int i = 0; i < LAYERS; i++) {
        lamna_value w = weight(g, 'w', i, square);
        if (i % 3 == 0) w = lamna_permute(g, w, (int[]){1, 0}); // which the load program must copy
        if (i % 6 == 0) prompt = lamna_matmul(g, prompt, weight(g, 'p', i, square), 0);
        x = lamna_matmul(g, x, w, weight(g, 'b', i, LAMNA_SHAPE(WIDTH)));
        x = lamna_unary(g, LAMNA_FN_SIN, lamna_add(g, x, prompt));
    }
    lamna_carry(g, state, lamna_matmul(g, x, tied, 0));
}

static void make(const void *name, void *to, lamna_dtype dtype, size_t first, size_t count) {
    const double phase = (double)(lamna_hash_text((lamna_hash){0}, name).low % 1000);
    for (size_t i = 0; i < count; i++)
        lamna_number_store(dtype, to, i, sin(phase + pow((double)(first + i), 2)) / 4);
}

static bool find(void *context, const char *name, __attribute__((unused)) lamna_shape shape,
                 lamna_host_tensor *out, __attribute__((unused)) lamna_error *err) {
    const rig *r = context;
    *out = (lamna_host_tensor){LAMNA_F32, .make = make, .context = name};
    if (*name == 'w') out->change.low = (uint64_t)r->gain;
    return true;
}

static bool change(void *context, __attribute__((unused)) const char *name, lamna_type type,
                   lamna_address address, __attribute__((unused)) lamna_error *err) {
    float *values = lamna_host_pointer(address);
    for (int64_t i = 0; i < lamna_shape_count(type.shape); i++) values[i] *= ((rig *)context)->gain;
    return true;
}

static void streams(void *context, size_t bytes) {
    rig *r = context;
    r->streamed = bytes;
    r->notices++;
}

static void start(rig *r, size_t capacity, lamna_engine_options options) {
    lamna_error err;
    *r = (rig){lamna_ref_backend};
    r->backend.is_gpu = true, r->backend.available = available, r->backend.used = used;
    r->backend.alloc = allocate, r->backend.free = release;
    r->backend.pin = pin, r->backend.unpin = unpin, r->backend.fetch = fetch;
    memset(&card, 0, sizeof card);
    card.capacity = capacity;
    options.device = "ref";
    assert_ok(lamna_engine_open(&options, &r->engine, &err), &err);
    lamna_engine_device(r->engine)->backend = &r->backend;
}

static void stop(rig *r) {
    lamna_engine_close(r->engine);
    assert_int_equal(card.used + card.pins + card.travelling_count, 0);
}

// One request of three steps.
static bool attempt(rig *r, bool in_turn, lamna_error *err) {
    const lamna_recipe recipe = {
        "chain",
        {1},
        .build = build,
        .weights = {{1}, r, find, NULL, {(uint64_t)r->gain}, change, streams}};
    lamna_routine *routine;
    r->streamed = r->notices = card.fetched = 0;
    make("start", r->result, LAMNA_F32, 0, WIDTH);
    bool ok =
        lamna_engine_acquire(r->engine, &recipe, &routine, err) &&
        (in_turn ? lamna_engine_place_in_turn : lamna_engine_place)(r->engine, &routine, 1, err) &&
        lamna_routine_write(routine, "prompt", r->result, sizeof r->result, err) &&
        lamna_routine_write(routine, "state", r->result, sizeof r->result, err) &&
        lamna_routine_run(routine, LAMNA_STAGE_REQUEST, err);
    for (int i = 0; ok && i < 3; i++) ok = lamna_routine_run(routine, LAMNA_STAGE_STEP, err);
    ok = ok && lamna_routine_read(routine, "state", r->result, sizeof r->result, err);
    lamna_routine_release(routine);
    return ok;
}

static float expected[3][WIDTH]; // by gain

static int compute_with_all_weights_there(__attribute__((unused)) void **state) {
    rig r;
    start(&r, PLENTY, (lamna_engine_options){0});
    for (size_t gain = 0; gain < LAMNA_COUNT(expected); gain += 2) {
        r.gain = (float)gain;
        if (!attempt(&r, false, NULL) || !isfinite(r.result[0])) return 1;
        memcpy(expected[gain], r.result, sizeof r.result);
    }
    stop(&r);
    return expected[0][0] == expected[2][0];
}

static void check(rig *r, bool in_turn) {
    lamna_error err;
    assert_ok(attempt(r, in_turn, &err), &err);
    assert_memory_equal(r->result, expected[(int)r->gain], sizeof r->result);
    assert_int_equal(r->notices, r->streamed > 0);
}

TEST(the_less_room_the_more_streams_and_the_bytes_stay) {
    const size_t all_but_tied = (LAYERS + LAYERS / 6) * MATRIX_BYTES + LAYERS * LAMNA_ALIGNMENT;
    size_t before = 0;
    for (size_t limit = (size_t)2 * LAYERS * MATRIX_BYTES; limit > (size_t)5 * MATRIX_BYTES;
         limit -= 5000) {
        rig r;
        start(&r, PLENTY, (lamna_engine_options){.memory_limit = limit});
        check(&r, true);
        assert_in_range(lamna_engine_count(r.engine).peak_device_bytes, 1, limit);
        assert_in_range(r.streamed, before, all_but_tied);
        // The request program's weights cross once, and the others at each step.
        if (r.streamed)
            assert_in_range(card.fetched, r.streamed, 3 * r.streamed - 2 * MATRIX_BYTES);
        before = r.streamed;
        stop(&r);
    }
    assert_true(before > (size_t)LAYERS * MATRIX_BYTES);
}

TEST(a_change_reaches_the_weights_on_the_host_and_is_undone) {
    rig r;
    start(&r, SHORT, (lamna_engine_options){0});
    for (int i = 0; i < 4; i++) {
        r.gain = i == 1 || i == 2 ? 2 : 0;
        check(&r, true);
        assert_true(card.fetched > 0);
    }
    stop(&r);
}

TEST(weights_stream_without_pinned_memory_too) {
    for (int lacks_entries = 0; lacks_entries < 2; lacks_entries++) {
        rig r;
        start(&r, SHORT, (lamna_engine_options){0});
        card.refuses_pins = true;
        if (lacks_entries) r.backend.pin = NULL, r.backend.unpin = NULL, r.backend.fetch = NULL;
        check(&r, true);
        assert_true(r.streamed > 0 && card.fetched == 0);
        stop(&r);
    }
}

TEST(another_program_comes_and_goes) {
    rig r;
    lamna_error err;
    start(&r, PLENTY, (lamna_engine_options){0});
    card.taken_unseen = PLENTY - SHORT;
    check(&r, true);
    assert_true(r.streamed > 0);

    card.capacity = (size_t)3 * MATRIX_BYTES;
    assert_refused(attempt(&r, true, &err), &err, LAMNA_NO_MEMORY, "close other programs");

    card.capacity = SHORT;
    check(&r, true);
    card.capacity = PLENTY;
    check(&r, false);
    assert_int_equal(card.fetched + card.pins, 0);
    stop(&r);
}

static void build_bystander(lamna_graph *g, __attribute__((unused)) void *context) {
    const lamna_type large = {LAMNA_F32, LAMNA_SHAPE(2, WIDTH, WIDTH)};
    lamna_output(g, "y", lamna_scale(g, lamna_input(g, "x", large, LAMNA_STAGE_STEP), 2));
}

TEST(an_idle_plan_makes_no_more_weights_stream) {
    rig r;
    lamna_error err;
    lamna_routine *bystander;
    start(&r, SHORT, (lamna_engine_options){0});
    check(&r, true);
    const size_t alone = r.streamed;
    assert_ok(lamna_engine_acquire(r.engine, &(lamna_recipe){"idle", {2}, .build = build_bystander},
                                   &bystander, &err) &&
                  lamna_engine_place(r.engine, &bystander, 1, &err),
              &err);
    check(&r, true);
    assert_true(r.streamed > alone); // while it is held
    lamna_routine_release(bystander);
    check(&r, true);
    assert_int_equal(r.streamed, alone);
    stop(&r);
}

TEST(a_total_limit_covers_what_the_driver_takes) {
    const size_t reserve = 64 << 20;
    rig r;
    lamna_error err;
    start(&r, PLENTY,
          (lamna_engine_options){.memory_limit = reserve + (size_t)2 * SHORT,
                                 .limit_is_total = true});
    check(&r, true);
    assert_in_range(lamna_engine_count(r.engine).peak_device_bytes, SHORT / 2, SHORT);
    stop(&r);

    start(&r, PLENTY, (lamna_engine_options){.memory_limit = SHORT, .limit_is_total = true});
    assert_refused(attempt(&r, true, &err), &err, LAMNA_NO_MEMORY, "beside the driver's");
    assert_int_equal(lamna_engine_count(r.engine).loads, 0);
    stop(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_less_room_the_more_streams_and_the_bytes_stay),
        cmocka_unit_test(a_change_reaches_the_weights_on_the_host_and_is_undone),
        cmocka_unit_test(weights_stream_without_pinned_memory_too),
        cmocka_unit_test(another_program_comes_and_goes),
        cmocka_unit_test(an_idle_plan_makes_no_more_weights_stream),
        cmocka_unit_test(a_total_limit_covers_what_the_driver_takes),
    };
    return cmocka_run_group_tests(tests, compute_with_all_weights_there, NULL);
}
