// The public graph API: on the devices named, or on the CPU and on CUDA where there is one.
// `./lamna test --sanitize` also runs it under ThreadSanitizer.
#include "base/system.h"
#include "base/thread.h"
#include "support/test.h"

#include <lamna/lamna.h>
#include <stdatomic.h>
#include <string.h>

enum { SIDE = 16, BYTES = SIDE * SIDE * 3, THREADS = 8, SLOTS = 3 };

static const lamna_array_type picture = {LAMNA_ELEMENT_U8, 4, {1, SIDE, SIDE, 3}};
static const lamna_array_type row = {LAMNA_ELEMENT_F32, 1, {4}};
static const char *device;
static _Thread_local lamna_error err;

static bool is_gpu(void) {
    return strcmp(device, "cpu") != 0 && strcmp(device, "ref") != 0;
}

static lamna_session *open_session(size_t most_plans) {
    const lamna_session_options options = {sizeof options, device, .most_plans = most_plans};
    lamna_session *session;
    bool ok = lamna_session_open(&options, &session, &err);
    if (!ok && err.code == LAMNA_UNAVAILABLE && !lamna_environment("LAMNA_REQUIRE_GPU")) skip();
    assert_ok(ok, &err);
    return session;
}

static lamna_counters counters(lamna_session *session) {
    lamna_counters c = {sizeof c};
    lamna_session_counters(session, &c);
    return c;
}

static lamna_array *array_of(lamna_session *session, lamna_array_type type, const void *data) {
    lamna_array *array;
    assert_ok(lamna_array_create(session, type, data, &array, &err), &err);
    return array;
}

static lamna_builder *builder(lamna_session *session) {
    lamna_builder *b;
    assert_ok(lamna_builder_create(session, &b, &err), &err);
    return b;
}

// Frees the builder.
static bool finish(lamna_builder *b, lamna_value output, lamna_executable **out) {
    lamna_build_output(b, output);
    bool ok = lamna_builder_finish(b, out, &err);
    lamna_builder_free(b);
    return ok;
}

static bool make_scaler(lamna_session *session, float factor, lamna_executable **out) {
    lamna_builder *b = builder(session);
    const lamna_value k = lamna_build_constant(b, (lamna_array_type){LAMNA_ELEMENT_F32}, &factor);
    return finish(b, lamna_build_function(b, "mul", lamna_build_input(b, row), k), out);
}

static bool submit(lamna_executable *e, const lamna_array *input, lamna_run **out) {
    return lamna_submit(e, &input, 1, NULL, 0, out, &err);
}

static void assert_holds(const lamna_array *array, const float want[4]) {
    float got[4];
    assert_ok(lamna_array_read(array, got, sizeof got, &err), &err);
    assert_memory_equal(got, want, sizeof got);
}

static void land(lamna_run *run) {
    assert_ok(lamna_run_wait(run, &err), &err);
    assert_true(lamna_run_has_ended(run));
    lamna_run_free(run);
}

TEST(a_recorded_chain_equals_its_operations_run_alone) {
    const lamna_operation chain[] = {
        {sizeof *chain, LAMNA_OPERATION_BLUR, .sigma = 1},
        {sizeof *chain, LAMNA_OPERATION_LETTERBOX, 12, 9, .centred = 1},
        {sizeof *chain, LAMNA_OPERATION_NORMALIZE, .deviation = {1, 2, 3}, .interleaved = 1},
    };
    uint8_t pixels[BYTES];
    for (int i = 0; i < BYTES; i++) pixels[i] = (uint8_t)(i * i / 7);
    lamna_session *session = open_session(0);
    lamna_array *frame = array_of(session, picture, pixels);
    lamna_builder *b = builder(session);
    lamna_value x = lamna_build_input(b, picture);
    const lamna_array *alone = frame;
    lamna_run *runs[4];
    for (int i = 0; i < 3; i++) {
        x = lamna_build_operation(b, &chain[i], &x, 1, NULL);
        assert_ok(lamna_submit_operation(session, &chain[i], &alone, 1, &runs[i], &err), &err);
        alone = lamna_run_output(runs[i], 0);
    }
    assert_int_equal(lamna_build_describe(b, x).dims[2], 12);
    lamna_executable *e;
    assert_ok(finish(b, x, &e) && submit(e, frame, &runs[3]), &err);
    lamna_executable_free(e);

    float got[12 * 9 * 3], want[LAMNA_COUNT(got)];
    assert_ok(lamna_array_read(lamna_run_output(runs[3], 0), got, sizeof got, &err), &err);
    assert_ok(lamna_array_read(alone, want, sizeof want, &err), &err);
    assert_memory_equal(got, want, sizeof got);
    assert_true(got[0] == 0 && got[18] > 0);
    for (int i = 0; i < 4; i++) lamna_run_free(runs[i]);
    lamna_array_free(frame);
    lamna_session_close(session);
}

static void subtract_reversed(void *context, void *output, const void *const *inputs) {
    const float *x = inputs[0], *y = inputs[1];
    for (int i = 0; i < 4; i++) ((float *)output)[i] = x[i] - y[3 - i];
    ++*(int *)context;
}

TEST(a_kernel_of_the_callers_runs_between_others) {
    int calls = 0;
    const lamna_user_kernel kernel = {
        sizeof kernel,
        row,
        subtract_reversed,
        &calls,
        "extern \"C\" __global__ void mine(float *out, const float *x, const float *y) {\n"
        "    out[blockIdx.x * 2 + threadIdx.x] = x[blockIdx.x * 2 + threadIdx.x] -\n"
        "                                        y[3 - blockIdx.x * 2 - threadIdx.x];\n"
        "}\n",
        "mine",
        2,
        2,
        "#extension GL_EXT_buffer_reference : require\n"
        "layout(local_size_x = 2) in;\n"
        "layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };\n"
        "layout(push_constant) uniform Arrays { Floats result, x, y; };\n"
        "void main() {\n"
        "    const uint i = gl_GlobalInvocationID.x;\n"
        "    result.at[i] = x.at[i] - y.at[3 - i];\n"
        "}\n",
        2};
    lamna_session *session = open_session(0);
    lamna_array *input = array_of(session, row, (float[]){1, 2, 3, 5});
    lamna_builder *b = builder(session);
    const lamna_value x = lamna_build_input(b, row);
    const lamna_value square = lamna_build_reshape(b, x, (int64_t[]){2, 2}, 2);
    const lamna_value operands[] = {lamna_build_function(b, "mul", x, x),
                                    lamna_build_permute(b, square, (int[]){1, 0}, 2)};
    const lamna_value y = lamna_build_kernel(b, &kernel, operands, 2);
    lamna_executable *e;
    lamna_run *run = NULL;
    assert_ok(finish(b, lamna_build_function(b, "neg", y, 0), &e) && submit(e, input, &run), &err);
    assert_holds(lamna_run_output(run, 0), (float[]){4, -2, -6, -24});
    assert_int_equal(calls, !is_gpu());
    lamna_run_free(run);
    lamna_executable_free(e);

    b = builder(session);
    const lamna_value other = lamna_build_input(b, row);
    const lamna_user_kernel formless = {sizeof formless, row};
    assert_refused(finish(b, lamna_build_kernel(b, &formless, &other, 1), &e), &err,
                   LAMNA_UNSUPPORTED, "no form for");

    lamna_user_kernel wrong = kernel;
    wrong.cuda_source = wrong.glsl_source = "\n\nvoid main() { unheard_of(); }";
    if (is_gpu()) {
        b = builder(session);
        const lamna_value z = lamna_build_input(b, row);
        assert_refused(finish(b, lamna_build_kernel(b, &wrong, &z, 1), &e), &err, LAMNA_DEVICE,
                       "unheard_of");
    }
    lamna_array_free(input);
    lamna_session_close(session);
}

// The ports move, stay, and move again, which on a GPU takes each way of queueing a plan.
TEST(wrapped_memory_is_read_and_written_in_place) {
    static const int places[] = {0, 1, 0, 0, 0, 1, 1};
    lamna_session *session = open_session(0);
    lamna_array *memory = array_of(session, (lamna_array_type){LAMNA_ELEMENT_F32, 1, {8}},
                                   (float[]){1, 2, 3, 4, 0, 0, 0, 0});
    lamna_array *halves[2], *odd;
    for (uint64_t i = 0; i < 2; i++)
        assert_ok(
            lamna_array_wrap(session, row, lamna_array_address(memory) + 16 * i, &halves[i], &err),
            &err);
    lamna_executable *e;
    lamna_run *run = NULL;
    assert_ok(make_scaler(session, 2, &e), &err);
    for (size_t i = 0; i < LAMNA_COUNT(places); i++) {
        const lamna_array *input = halves[places[i]];
        assert_ok(lamna_submit(e, &input, 1, &halves[!places[i]], 1, &run, &err), &err);
        land(run);
    }
    assert_holds(halves[0], (float[]){16, 32, 48, 64});
    assert_holds(halves[1], (float[]){8, 16, 24, 32});

    assert_refused(lamna_submit(e, (const lamna_array *const *)halves, 1, halves, 1, &run, &err),
                   &err, LAMNA_INVALID, "output 0 overlaps input 0");
    assert_refused(submit(e, memory, &run), &err, LAMNA_INVALID, "must be f32[4], but is f32[8]");
    assert_refused(lamna_submit(e, NULL, 0, NULL, 0, &run, &err), &err, LAMNA_INVALID,
                   "has 1 inputs");
    assert_refused(lamna_array_wrap(session, row, lamna_array_address(memory) + 4, &odd, &err),
                   &err, LAMNA_INVALID, "multiple of 16");
    lamna_executable_free(e);
    for (int i = 0; i < 2; i++) lamna_array_free(halves[i]);
    lamna_array_free(memory);
    lamna_session_close(session);
}

TEST(outputs_may_repeat_or_be_inputs) {
    lamna_session *session = open_session(0);
    lamna_array *input = array_of(session, row, (float[]){1, -2, 3, -4});
    lamna_builder *b = builder(session);
    const lamna_value x = lamna_build_input(b, row), y = lamna_build_function(b, "relu", x, 0);
    lamna_build_output(b, y);
    lamna_build_output(b, x);
    lamna_executable *e;
    lamna_run *run = NULL;
    assert_ok(finish(b, lamna_build_reshape(b, y, (int64_t[]){2, 2}, 2), &e) &&
                  submit(e, input, &run),
              &err);
    assert_holds(lamna_run_output(run, 0), (float[]){1, 0, 3, 0});
    assert_holds(lamna_run_output(run, 1), (float[]){1, -2, 3, -4});
    assert_holds(lamna_run_output(run, 2), (float[]){1, 0, 3, 0});
    assert_null(lamna_run_output(run, 3));
    lamna_run_free(run);
    lamna_executable_free(e);
    lamna_array_free(input);
    lamna_session_close(session);
}

TEST(a_builder_reports_its_first_mistake) {
    lamna_session *session = open_session(0);
    lamna_executable *e;
    lamna_builder *b = builder(session);
    lamna_value x = lamna_build_function(b, "sinh", lamna_build_input(b, row), 0);
    assert_refused(finish(b, lamna_build_slice(b, x, 7, 0, 1), &e), &err, LAMNA_INVALID,
                   "\"sinh\"");
    assert_refused(finish(builder(session), 99, &e), &err, LAMNA_INVALID, "another builder");
    b = builder(session);
    x = lamna_build_input(b, (lamna_array_type){LAMNA_ELEMENT_U8, 2, {65536, 32768}});
    assert_refused(finish(b, x, &e), &err, LAMNA_INVALID, "2^31 - 1 elements");
    assert_int_equal(counters(session).preparations, 0);
    lamna_session_close(session);
}

TEST(a_fourth_run_is_busy_and_warm_runs_allocate_nothing) {
    lamna_session *session = open_session(0);
    lamna_array *input = array_of(session, row, NULL);
    lamna_executable *e;
    lamna_run *runs[SLOTS] = {0}, *extra;
    assert_ok(make_scaler(session, 2, &e), &err);
    for (int i = 0; i < SLOTS; i++)
        assert_ok(lamna_array_write(input, (float[4]){(float)i}, 16, &err) &&
                      submit(e, input, &runs[i]),
                  &err);
    assert_ok(lamna_run_wait(runs[2], &err), &err);
    assert_refused(submit(e, input, &extra), &err, LAMNA_BUSY, "3 runs");

    const size_t bytes = counters(session).device_bytes;
    land(runs[1]);
    assert_ok(submit(e, input, &runs[1]), &err);
    assert_holds(lamna_run_output(runs[0], 0), (float[4]){0});
    assert_holds(lamna_run_output(runs[1], 0), (float[4]){4});
    assert_int_equal(counters(session).device_bytes, bytes);
    for (int i = 0; i < SLOTS; i++) lamna_run_free(runs[i]);
    lamna_executable_free(e);
    lamna_array_free(input);
    lamna_session_close(session);
}

static void assert_counts(lamna_session *session, size_t hits, size_t misses, size_t evictions) {
    const lamna_counters c = counters(session);
    assert_int_equal(c.plans, 2);
    assert_int_equal(c.hits, hits);
    assert_int_equal(c.preparations, misses);
    assert_int_equal(c.evictions, evictions);
}

TEST(a_full_cache_evicts_the_oldest_idle_plan_or_is_busy) {
    lamna_session *session = open_session(2);
    lamna_array *input = array_of(session, row, (float[4]){0});
    lamna_executable *first = NULL, *second = NULL, *third = NULL;
    lamna_run *run = NULL;
    assert_ok(make_scaler(session, 1, &first) && make_scaler(session, 2, &second), &err);
    assert_ok(submit(first, input, &run), &err);
    lamna_executable_free(first); // its run still holds it
    assert_refused(make_scaler(session, 3, &third), &err, LAMNA_BUSY, "all 2 plans");
    assert_counts(session, 0, 2, 0);

    lamna_executable_free(second);
    land(run);
    assert_ok(make_scaler(session, 3, &third) && make_scaler(session, 1, &first), &err);
    assert_counts(session, 1, 3, 1);
    lamna_executable_free(first);
    lamna_executable_free(third);
    lamna_array_free(input);
    lamna_session_close(session);
}

typedef struct {
    lamna_session *session;
    int sizes, laps;
    atomic_int done, busy, wrong;
} crowd;

// A flat picture stays flat, so each result shows whose input it came from.
static void resize_often(void *context, size_t thread) {
    crowd *c = context;
    uint8_t pixels[BYTES], got[BYTES];
    lamna_array *frame;
    c->wrong += !lamna_array_create(c->session, picture, NULL, &frame, &err);
    for (int lap = 0; frame && lap < c->laps; lap++) {
        const int side = 2 + (lap + (int)thread) % c->sizes;
        const lamna_operation resize = {sizeof resize, LAMNA_OPERATION_RESIZE, side, side};
        const size_t bytes = (size_t)side * (size_t)side * 3;
        lamna_run *run = NULL;
        memset(pixels, (int)thread * 31 + lap, BYTES);
        bool ok = lamna_array_write(frame, pixels, BYTES, &err) &&
                  lamna_submit_operation(c->session, &resize, (const lamna_array *[]){frame}, 1,
                                         &run, &err);
        if (!ok)
            ++*(err.code == LAMNA_BUSY ? &c->busy : &c->wrong);
        else if (lap % 4 == 3 || (lamna_array_read(lamna_run_output(run, 0), got, bytes, &err) &&
                                  memcmp(got, pixels, bytes) == 0))
            c->done++;
        else
            c->wrong++;
        lamna_run_free(run);
        c->wrong += counters(c->session).plans > 4;
    }
    lamna_array_free(frame);
}

TEST(many_threads_share_one_preparation) {
    crowd c = {open_session(4), .sizes = 1, .laps = 20};
    lamna_parallel(THREADS, THREADS, resize_often, &c);
    assert_int_equal(c.wrong, 0);
    assert_true(c.done >= SLOTS);
    assert_int_equal(counters(c.session).preparations, 1);
    assert_int_equal(counters(c.session).hits, THREADS * c.laps - 1);
    lamna_session_close(c.session);
}

TEST(many_threads_churn_a_small_cache) {
    crowd c = {open_session(4), .sizes = 7, .laps = 150};
    lamna_parallel(THREADS, THREADS, resize_often, &c);
    const lamna_counters after = counters(c.session);
    assert_int_equal(c.wrong, 0);
    assert_int_equal(c.done + c.busy, THREADS * c.laps);
    assert_true(after.evictions > 0);
    assert_int_equal(after.preparations, after.plans + after.evictions);
    assert_in_range(after.hits + after.preparations, c.done, THREADS * c.laps);
    lamna_session_close(c.session);
}

static void fail_to_prepare(void *context, __attribute__((unused)) size_t thread) {
    crowd *c = context;
    const lamna_operation flat = {sizeof flat, LAMNA_OPERATION_NORMALIZE};
    lamna_array *frame;
    lamna_run *run = NULL;
    if (lamna_array_create(c->session, picture, NULL, &frame, &err) &&
        !lamna_submit_operation(c->session, &flat, (const lamna_array *[]){frame}, 1, &run, &err))
        c->done += strstr(err.message, "deviations above 0") != NULL;
    lamna_array_free(frame);
}

TEST(a_failure_reaches_every_caller_and_is_not_kept) {
    crowd c = {open_session(0)};
    lamna_parallel(THREADS, THREADS, fail_to_prepare, &c);
    assert_int_equal(c.done, THREADS);
    assert_int_equal(counters(c.session).plans, 0);
    lamna_session_close(c.session);
}

int main(int argc, char **argv) {
    static const char *const usual[] = {"cpu", "ref", "cuda"};
    const char *const *devices = argc > 1 ? (const char *const *)argv + 1 : usual;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recorded_chain_equals_its_operations_run_alone),
        cmocka_unit_test(a_kernel_of_the_callers_runs_between_others),
        cmocka_unit_test(wrapped_memory_is_read_and_written_in_place),
        cmocka_unit_test(outputs_may_repeat_or_be_inputs),
        cmocka_unit_test(a_builder_reports_its_first_mistake),
        cmocka_unit_test(a_fourth_run_is_busy_and_warm_runs_allocate_nothing),
        cmocka_unit_test(a_full_cache_evicts_the_oldest_idle_plan_or_is_busy),
        cmocka_unit_test(many_threads_share_one_preparation),
        cmocka_unit_test(many_threads_churn_a_small_cache),
        cmocka_unit_test(a_failure_reaches_every_caller_and_is_not_kept),
    };
    int failures = 0;
    for (size_t i = 0; i < (argc > 1 ? (size_t)argc - 1 : LAMNA_COUNT(usual)); i++) {
        device = devices[i];
        failures += cmocka_run_group_tests_name(device, tests, NULL, NULL);
    }
    return failures;
}
