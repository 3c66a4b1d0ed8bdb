// Quantising, on the host and as weights load. That the layouts are GGUF's is tested against the
// gguf package, in tests/python/test_chat_models.py.
#include "base/blocks.h"
#include "check/trial.h"
#include "graph/cache.h"
#include "support/test.h"

#include <math.h>

enum { WIDTH = 2 * LAMNA_LARGEST_BLOCK, ROWS = 8000, COUNT = ROWS * WIDTH };

static float *bell_numbers(size_t count) {
    trial t = {.seed = 1};
    float *x = test_calloc(count, sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] =
            (float)(trial_below(&t, 1001) + trial_below(&t, 1001) + trial_below(&t, 1001)) / 500 -
            3;
    return x;
}

static void round_trip(lamna_dtype dtype, const float *x, float *y, size_t count) {
    void *blocks = test_malloc(lamna_dtype_bytes(dtype, count));
    lamna_convert(blocks, dtype, x, LAMNA_F32, count);
    lamna_convert(y, LAMNA_F32, blocks, dtype, count);
    test_free(blocks);
}

static double error_of(lamna_dtype dtype) {
    enum { SAMPLE = 64 * WIDTH };
    float *x = bell_numbers(SAMPLE), *y = test_calloc(SAMPLE, sizeof *y);
    double squares = 0;
    round_trip(dtype, x, y, SAMPLE);
    for (size_t i = 0; i < SAMPLE; i++) squares += pow(x[i] - y[i], 2);
    test_free(x), test_free(y);
    return sqrt(squares / SAMPLE);
}

// Groups reach about 2.4 spreads out, and rounding to a grid errs by its step over sqrt(12).
TEST(errors_are_those_of_the_bits) {
    for (lamna_dtype dtype = LAMNA_Q8_0; dtype < LAMNA_DTYPE_COUNT; dtype++) {
        const lamna_block_format f = lamna_block_format_of(dtype);
        assert_true(error_of(dtype) < ldexp(4.8, -f.low.bits - f.high.bits) / sqrt(12));
    }
    assert_true(error_of(LAMNA_Q4_K) < 0.9 * error_of(LAMNA_Q4_0));
    assert_true(error_of(LAMNA_Q4_1) < 0.9 * error_of(LAMNA_Q4_0));
}

TEST(flat_and_broken_blocks_do_no_harm) {
    static const float levels[] = {0, 0.75F, -3, 1e-20F, NAN, INFINITY};
    for (lamna_dtype dtype = LAMNA_Q8_0; dtype < LAMNA_DTYPE_COUNT; dtype++)
        for (const float *level = levels; level < levels + LAMNA_COUNT(levels); level++) {
            float x[WIDTH], y[WIDTH];
            for (size_t i = 0; i < WIDTH; i++) x[i] = *level;
            round_trip(dtype, x, y, WIDTH);
            for (size_t i = 0; i < WIDTH; i++)
                assert_true(isfinite(*level) ? fabsf(y[i] - *level) < 3e-3F : !isfinite(y[i]));
        }
}

// Reads every row of the trial's one weight, which is stored as f32 and asked for quantised.
static void build_reader(trial *t) {
    const lamna_shape shape = LAMNA_SHAPE(ROWS, WIDTH);
    static float rows[ROWS];
    for (int i = 0; i < ROWS; i++) rows[i] = (float)i;
    lamna_value stored = trial_weight_of(t, (lamna_type){LAMNA_F32, shape}, t->context);
    lamna_value table =
        lamna_weight(t->g, lamna_node_of(t->g, stored)->name, (lamna_type){LAMNA_Q4_K, shape});
    lamna_value all = trial_input_of(t, (lamna_type){LAMNA_I32, LAMNA_SHAPE(ROWS)}, rows, ROWS);
    trial_output(t, lamna_gather_as(t->g, table, all, LAMNA_F32));
}

TEST(an_upload_may_cut_a_block_in_two) {
    float *x = bell_numbers(COUNT);
    trial t = {build_reader, x};
    lamna_error err;
    assert_true(lamna_dtype_bytes(LAMNA_Q4_K, COUNT) > 2 << 20); // more than one piece
    assert_ok(trial_run_reference(&t, 0, &err), &err);
    round_trip(LAMNA_Q4_K, x, x, COUNT);
    assert_memory_equal(t.outputs.items[0].data, x, COUNT * sizeof *x);
    trial_release(&t);
    test_free(x);
}

static void expect_refusal(lamna_graph *g, const char *words) {
    lamna_error err;
    assert_refused(lamna_graph_check(g, &err), &err, LAMNA_INVALID, words);
    g->error = (lamna_error){0};
}

TEST(graphs_refuse_what_no_kernel_reads) {
    lamna_graph *g = lamna_graph_create(NULL);
    lamna_value w = lamna_weight(g, "w", (lamna_type){LAMNA_Q4_0, LAMNA_SHAPE(8, 64)});
    lamna_weight(g, "ragged", (lamna_type){LAMNA_Q4_K, LAMNA_SHAPE(8, 576)});
    expect_refusal(g, "whole q4_k blocks");
    lamna_slice(g, w, 1, 0, 32);
    expect_refusal(g, "plain numbers");
    lamna_cast(g, w, LAMNA_F32);
    expect_refusal(g, "plain numbers");

    lamna_cache_step step = {
        lamna_input(g, "span", (lamna_type){LAMNA_I32, LAMNA_SHAPE(2)}, LAMNA_STAGE_STEP),
        lamna_input(g, "turns", (lamna_type){LAMNA_F32, LAMNA_SHAPE(5, 2, 8)}, LAMNA_STAGE_STEP),
        .sinks = 4, .window = 56};
    lamna_value cache =
        lamna_state_input(g, "c", (lamna_type){LAMNA_F32, LAMNA_SHAPE(2, 1, 64, 8)});
    lamna_value q =
        lamna_input(g, "q", (lamna_type){LAMNA_F32, LAMNA_SHAPE(5, 2, 8)}, LAMNA_STAGE_STEP);
    assert_true(lamna_cache_attention(g, cache, q, &step));
    step.window++; // now a step would overwrite what its first token sees
    lamna_cache_attention(g, cache, q, &step);
    expect_refusal(g, "does not suit a cache");
    lamna_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_those_of_the_bits),
        cmocka_unit_test(flat_and_broken_blocks_do_no_harm),
        cmocka_unit_test(an_upload_may_cut_a_block_in_two),
        cmocka_unit_test(graphs_refuse_what_no_kernel_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
