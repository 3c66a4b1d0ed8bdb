// The CUDA back end beyond the op table: its kernels compile for each generation of card, which
// needs NVRTC but no GPU, and on Hopper every schedule gives the right answer.
#include "check/op_cases.h"
#include "support/nvrtc.h"

#include <stdatomic.h>
#include <stdio.h>

static trial trial_of(const char *name, lamna_dtype storage, lamna_dtype rounding) {
    const op_case *c = op_cases;
    while (strcmp(c->name, name) != 0) assert_true(++c < op_cases + op_case_count);
    return (trial){op_case_build, c, 1, .dtype = storage, .rounding = rounding};
}

static void compile_dispatch(const lamna_dispatch *dispatch, const lamna_target *target) {
    lamna_error err;
    lamna_kernel kernels[3] = {0};
    if (lamna_print_decoding(dispatch, target, kernels)) {
        assert_non_null(kernels[0].name);
    } else if (dispatch->op == LAMNA_OP_ATTENTION) {
        lamna_print_softmax(dispatch, 80, &kernels[0]);
        if (lamna_wgmma_attention_applies(dispatch, target))
            lamna_print_wgmma_attention(dispatch, target, &kernels[1]);
        else if (lamna_flash_applies(dispatch, target))
            lamna_print_flash(dispatch, target, &kernels[1]);
        else
            assert_ok(lamna_print_tiles(dispatch, target, &kernels[1], &err), &err);
    } else if (lamna_pixels_apply(dispatch)) {
        lamna_print_pixels(dispatch, target, kernels);
    } else if (!lamna_op_is_contraction(dispatch->op)) {
        assert_ok(lamna_print_streaming(dispatch, target, kernels, &err), &err);
    } else if (lamna_wgmma_applies(dispatch, target)) {
        lamna_print_wgmma(dispatch, target, lamna_schedule_choose(dispatch, target), kernels);
    } else {
        assert_ok(lamna_print_tiles(dispatch, target, kernels, &err), &err);
    }
    assert_kernels_compile(kernels, LAMNA_COUNT(kernels), target);
}

TEST(kernels_compile_for_turing_ampere_and_hopper) {
    static const struct {
        int generation, processors;
        size_t shared_bytes;
        lamna_dtype dtype;
    } cards[] = {{75, 40, 64 << 10, LAMNA_F16},
                 {86, 82, 99 << 10, LAMNA_BF16},
                 {90, 132, 227 << 10, LAMNA_F16}};
    static const char *const names[] = {"matmul GEGLU",
                                        "conv 96 everything",
                                        "conv after upsample",
                                        "attention 160",
                                        "attention 512",
                                        "attention causal",
                                        "view gather",
                                        "reduce softmax",
                                        "norm group of 4, large",
                                        "block small resnet",
                                        "block small transformer",
                                        "picture flood",
                                        "picture warp staged",
                                        "picture warp packed",
                                        "picture canny",
                                        "picture letterbox, normalized",
                                        "language q6_k row",
                                        "language q4_k table",
                                        "language plain gated row",
                                        "language cache, outgrown"};
    lamna_error err;
    if (!lamna_nvidia_load(LAMNA_NVRTC, &err)) {
        print_message("%s\n", err.message);
        skip();
    }
    for (size_t i = 0; i < LAMNA_COUNT(cards) * LAMNA_COUNT(names); i++) {
        const size_t card = i / LAMNA_COUNT(names);
        const lamna_target target =
            lamna_target_nvidia(cards[card].generation, cards[card].processors,
                                cards[card].shared_bytes, (size_t)8 << 30);
        trial t = trial_of(names[i % LAMNA_COUNT(names)], cards[card].dtype, cards[card].dtype);
        lamna_plan *plan;
        assert_ok(trial_compile(&t, &target, 0, &plan, &err), &err);
        const lamna_program *step = &plan->programs[LAMNA_STAGE_STEP];
        for (size_t j = 0; j < step->count; j++) compile_dispatch(&step->dispatches[j], &target);
        const lamna_program *load = &plan->programs[LAMNA_STAGE_LOAD];
        for (size_t j = 0; j < load->count; j++)
            if (load->dispatches[j].op == LAMNA_OP_PACK)
                compile_dispatch(&load->dispatches[j], &target);
        lamna_plan_free(plan);
        trial_release(&t);
    }
}

// Large and small tiles, each alone, in clusters and split.
static const lamna_hopper_schedule schedules[] = {
    {64, 32, 1, 1},   {64, 64, 1, 3},   {64, 256, 2, 1},  {128, 64, 1, 2},
    {128, 96, 2, 1},  {128, 128, 1, 1}, {128, 160, 2, 1}, {128, 192, 1, 2},
    {128, 256, 1, 1}, {128, 256, 2, 1}, {256, 64, 1, 3},  {256, 128, 2, 1},
};
static const char *const scheduled[] = {"matmul 2100 rows", "matmul GEGLU", "conv 96 everything",
                                        "conv 1280 at 8x8", "conv stride 2 odd"};

typedef struct {
    trial wanted[LAMNA_COUNT(scheduled)];
    atomic_int failures;
} examination;

static void try_schedule(void *context, size_t index) {
    examination *e = context;
    const lamna_hopper_schedule *s = &schedules[index];
    lamna_engine *engine;
    lamna_error err;
    bool opened = lamna_engine_open(&(lamna_engine_options){"cuda"}, &engine, &err);
    if (opened) {
        lamna_engine_device(engine)->target.schedule = s;
        lamna_engine_device(engine)->target.processors = 6; // so that blocks take several tiles
    }
    for (size_t i = 0; i < LAMNA_COUNT(scheduled); i++) {
        trial got = trial_of(scheduled[i], LAMNA_F16, LAMNA_F16);
        if (!opened || !trial_run(&got, engine, &err) ||
            !trial_compare(&got, &e->wanted[i], 4 * 0x1p-11, &err)) {
            (void)fprintf(stderr, "FAIL %s, %dx%d cluster %d splits %d: %s\n", scheduled[i],
                          s->tile_m, s->tile_n, s->cluster, s->splits, err.message);
            e->failures++;
        }
        trial_release(&got);
    }
    lamna_engine_close(engine);
}

TEST(every_schedule_matches_the_reference) {
    if (!test_has_hopper()) skip();
    lamna_error err;
    examination e = {0};
    for (size_t i = 0; i < LAMNA_COUNT(scheduled); i++) {
        e.wanted[i] = trial_of(scheduled[i], LAMNA_F32, LAMNA_F16);
        assert_ok(trial_run_reference(&e.wanted[i], ALL_PASSES, &err), &err);
    }
    lamna_parallel(LAMNA_COUNT(schedules), 0, try_schedule, &e);
    for (size_t i = 0; i < LAMNA_COUNT(scheduled); i++) trial_release(&e.wanted[i]);
    assert_int_equal(e.failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_matches_the_reference),
        cmocka_unit_test(kernels_compile_for_turing_ampere_and_hopper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
