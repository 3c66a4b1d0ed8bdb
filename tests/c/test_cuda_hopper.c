// What the compiler does for Hopper alone: moments that a contraction leaves for a norm, layer
// norms that vanish, convolutions that double or take shortcuts, matmuls that attend, and fp8. The
// reference, posing as Hopper, checks the algebra anywhere; a Hopper GPU checks the kernels.
#include "check/op_cases.h"
#include "support/nvrtc.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

static lamna_value weights(trial *t, lamna_shape shape) {
    return trial_weight(t, shape, sqrtf((float)shape.dims[0] / (float)lamna_shape_count(shape)));
}

static lamna_value linear(trial *t, lamna_value x, int64_t outputs, op_case epilogue) {
    const lamna_value w = weights(t, LAMNA_SHAPE(outputs, lamna_dim(t->g, x, -1)));
    return op_finish(t, &epilogue, lamna_matmul(t->g, x, w, 0));
}

static lamna_value layer_norm(trial *t, lamna_value x) {
    return op_finish(t, &(op_case){.with = GAIN | BIAS}, lamna_layer_norm(t->g, x, 1e-5));
}

static lamna_value group_norm(trial *t, lamna_value x, int groups) {
    const op_case after = {.with = GAIN | BIAS, .fn = LAMNA_FN_SILU};
    return op_finish(t, &after, lamna_group_norm(t->g, x, groups, 1e-5));
}

// The case's matmul, a layer norm, and a gated matmul of sizes[1] outputs.
static lamna_value between_matmuls(trial *t, const op_case *c) {
    const op_case gate = {.with = BIAS | GATE, .fn = LAMNA_FN_GELU};
    return linear(t, layer_norm(t, op_matmul(t, c)), c->sizes[1], gate);
}

// The case's matmul beside one of sizes[1] outputs, in sizes[2] groups.
static lamna_value joined_groups(trial *t, const op_case *c) {
    const op_case other = {.x = {c->x[0], c->x[1], c->x[2], 8}, .sizes = {c->sizes[1]}};
    const lamna_value left = op_matmul(t, c);
    return group_norm(t, lamna_join(t->g, left, op_matmul(t, &other), -1), (int)c->sizes[2]);
}

static lamna_value doubled_groups(trial *t, const op_case *c) {
    return group_norm(t, op_double_conv(t, c), 32);
}

static lamna_value input_of(trial *t, const op_case *c) {
    const lamna_shape shape = LAMNA_SHAPE(c->x[0], c->x[1], c->x[2], c->x[3]);
    return trial_input_around(t, shape, LAMNA_STAGE_STEP, c->mean, 1);
}

// A scaled convolution to sizes[0] channels, plus matmuls of sizes[1] channels and of any sizes[2].
static lamna_value with_shortcuts(trial *t, const op_case *c) {
    lamna_value sum = 0;
    for (int i = 1; i < 3 && c->sizes[i]; i++) {
        const lamna_value x = trial_input(t, LAMNA_SHAPE(c->x[0], c->x[1], c->x[2], c->sizes[i]));
        const lamna_value y = linear(t, x, c->sizes[0], (op_case){.with = BIAS});
        sum = sum ? lamna_add(t->g, y, sum) : y;
    }
    const lamna_value w = weights(t, LAMNA_SHAPE(c->sizes[0], 3, 3, c->x[3]));
    const lamna_value y = op_finish(t, c, lamna_conv(t->g, input_of(t, c), w, 0, 1, 1));
    return lamna_add(t->g, lamna_scale(t->g, y, 0.75), sum);
}

static lamna_value shortcuts_and_groups(trial *t, const op_case *c) {
    return group_norm(t, with_shortcuts(t, c), 32);
}

// Queries of sizes[0] channels, for a prompt of sizes[1] tokens whose keys and values lie together.
static lamna_value to_prompt(trial *t, const op_case *c, lamna_value x) {
    const int64_t images = c->x[0], width = c->sizes[0];
    const lamna_shape heads = LAMNA_SHAPE(images, -1, width / 64, 64);
    const lamna_value prompt = trial_input_around(t, LAMNA_SHAPE(images, c->sizes[1], 2 * width),
                                                  LAMNA_STAGE_REQUEST, 0, 1);
    const lamna_value q = lamna_reshape(t->g, linear(t, x, width, (op_case){.with = BIAS}), heads);
    const lamna_value k = lamna_reshape(t->g, lamna_slice(t->g, prompt, -1, 0, width), heads);
    const lamna_value v = lamna_reshape(t->g, lamna_slice(t->g, prompt, -1, width, width), heads);
    return lamna_attention(t->g, q, k, v, false);
}

static lamna_value plain_prompt(trial *t, const op_case *c) {
    return to_prompt(t, c, input_of(t, c));
}

static lamna_value measured_prompt(trial *t, const op_case *c) {
    return to_prompt(t, c, layer_norm(t, op_matmul(t, c)));
}

// The last contraction never takes fp8.
static lamna_value in_fp8(trial *t, lamna_value y) {
    t->g->fp8 = true;
    trial_output(t, y);
    return linear(t, trial_input(t, LAMNA_SHAPE(2, 8)), 8, (op_case){0});
}

static lamna_value fp8_matmul(trial *t, const op_case *c) {
    return in_fp8(t, linear(t, layer_norm(t, input_of(t, c)), c->sizes[0], *c));
}

static lamna_value fp8_prompt(trial *t, const op_case *c) {
    return in_fp8(t, to_prompt(t, c, layer_norm(t, input_of(t, c))));
}

static lamna_value fp8_conv(trial *t, const op_case *c) {
    const lamna_value x = group_norm(t, input_of(t, c), 8);
    const lamna_value w = weights(t, LAMNA_SHAPE(c->sizes[0], 3, 3, c->x[3]));
    return in_fp8(t, op_finish(t, c, lamna_conv(t->g, x, w, 0, 1, 1)));
}

static lamna_value feed_forward(trial *t, lamna_value x, int64_t hidden) {
    const op_case gate = {.with = BIAS | GATE, .fn = LAMNA_FN_GELU};
    return in_fp8(t, linear(t, linear(t, x, 2 * hidden, gate), 72, (op_case){.with = BIAS}));
}

static lamna_value fp8_feed_forward(trial *t, const op_case *c) {
    return feed_forward(t, layer_norm(t, input_of(t, c)), c->sizes[0]);
}

// One channel has a gain of 50, and one row is all in that channel. The hidden numbers of that
// row pass ten thousand, and no scale that suited the other rows by chance would hold them.
static lamna_value fp8_outliers(trial *t, const op_case *c) {
    float gains[256], spike[7 * 256] = {1000};
    for (size_t i = 0; i < LAMNA_COUNT(gains); i++) gains[i] = i ? 1 : 50;
    const lamna_type type = {t->dtype, LAMNA_SHAPE(c->x[0], c->x[1], c->x[2], 256)};
    lamna_value x = trial_input_of(t, type, spike, LAMNA_COUNT(spike));
    x = lamna_rms_norm(t->g, lamna_add(t->g, input_of(t, c), x), 1e-5);
    x = lamna_mul(t->g, x, trial_weight_of(t, (lamna_type){t->dtype, LAMNA_SHAPE(256)}, gains));
    return feed_forward(t, x, c->sizes[0]);
}

// Rounding to four bits errs by 2.7 % on average, and each factor of a result adds its share.
#define F16 (4 * 0x1p-11)
#define FP8_FACTORS(count) (0.03 * sqrt(count))

typedef struct {
    op_case c;
    const char *step; // words that the plan must have, for the case to test what it means to
    int fp8_factors;
} hopper_case;

static const hopper_case cases[] = {
    {{"rows", between_matmuls, {3, 347, 24}, {328, 112}, BIAS | RESIDUAL}, "measures rows"},
    {{"wide rows", between_matmuls, {1024, 8}, {1280, 16}, BIAS, .mean = 2}, "measured +bias"},
    {{"few rows", between_matmuls, {2, 31, 24}, {64, 48}, BIAS}, "layer_norm f16 [2, 31, 64] :"},
    {{"columns", joined_groups, {3, 56, 56, 8}, {232, 248, 8}, BIAS | RESIDUAL},
     "measured mul add silu"},
    {{"few columns", joined_groups, {2, 32, 32, 8}, {1280, 1280, 64}, BIAS}, "measures columns"},
    {{"doubled", doubled_groups, {2, 36, 32, 8}, {256}, BIAS}, "doubled +bias measures"},
    {{"shortcut", with_shortcuts, {2, 13, 11, 24}, {72, 40}}, "+bias +shortcut [72, 40]"},
    {{"shortcuts", with_shortcuts, {3, 9, 15, 72}, {200, 136, 264}, BIAS},
     "+shortcut [200, 264] +shortcut [200, 136]"},
    {{"measured shortcuts", shortcuts_and_groups, {2, 64, 64, 8}, {256, 8, 16}},
     "[256, 8] measures columns"},
    {{"prompt", plain_prompt, {3, 8, 16, 200}, {320, 77}}, "+bias attends"},
    {{"short prompt", plain_prompt, {2, 8, 8, 24}, {64, 1}}, "+bias attends"},
    {{"measured prompt", measured_prompt, {2, 16, 32, 8}, {256, 80}, BIAS},
     "measured +bias attends"},
    {{"long prompt", plain_prompt, {1, 8, 8, 24}, {64, 81}}, "attention f16"},
    {{"fp8 prompt", fp8_prompt, {2, 8, 16, 160}, {128, 77}}, "+bias attends", 2},
    {{"fp8 matmul", fp8_matmul, {2, 9, 15, 336}, {200}, BIAS | RESIDUAL}, "matmul f8e4m3", 2},
    {{"fp8 conv", fp8_conv, {2, 13, 11, 144}, {72}, BIAS | IMAGE_BIAS}, "conv f8e4m3", 2},
    {{"fp8 gate", fp8_feed_forward, {2, 9, 15, 160}, {208}}, "f8e4m3 [2, 9, 15, 208]", 8},
    {{"fp8 outliers", fp8_outliers, {1, 7, 10, 256}, {512}}, "f8e4m3 [1, 7, 10, 512]", 8},
};

static trial trial_of(size_t index, lamna_dtype storage) {
    return (trial){op_case_build, &cases[index].c, 1, .dtype = storage, .rounding = LAMNA_F16};
}

static trial exact[LAMNA_COUNT(cases)], posed[LAMNA_COUNT(cases)];

static int consult_the_reference(__attribute__((unused)) void **state) {
    lamna_error err;
    lamna_engine *engine;
    assert_ok(lamna_engine_open(&(lamna_engine_options){"ref"}, &engine, &err), &err);
    lamna_engine_device(engine)->target.has_wgmma = true;
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++) {
        exact[i] = trial_of(i, LAMNA_F32), posed[i] = trial_of(i, LAMNA_F16);
        assert_ok(trial_run_reference(&exact[i], ALL_PASSES, &err), &err);
        assert_ok(trial_run(&posed[i], engine, &err), &err);
    }
    lamna_engine_close(engine);
    return 0;
}

static int release_answers(__attribute__((unused)) void **state) {
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++)
        trial_release(&exact[i]), trial_release(&posed[i]);
    return 0;
}

TEST(the_rewritten_graphs_give_the_same_results) {
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++) {
        lamna_error err;
        const double tolerance = cases[i].fp8_factors ? FP8_FACTORS(cases[i].fp8_factors) : F16;
        if (!trial_compare(&posed[i], &exact[i], tolerance, &err))
            fail_msg("%s: %s", cases[i].c.name, err.message);
    }
}

static void compile_dispatch(const lamna_dispatch *d, const lamna_target *target) {
    lamna_error err;
    lamna_kernel kernels[2] = {0};
    if (lamna_op_is_contraction(d->op)) {
        assert_true(lamna_wgmma_applies(d, target));
        lamna_print_wgmma(d, target, lamna_schedule_choose(d, target), kernels);
    } else if (d->op == LAMNA_OP_ATTENTION) {
        lamna_print_wgmma_attention(d, target, kernels);
    } else {
        assert_ok(lamna_print_streaming(d, target, kernels, &err), &err);
    }
    assert_kernels_compile(kernels, LAMNA_COUNT(kernels), target);
}

TEST(the_plans_take_those_forms_and_their_kernels_compile) {
    const lamna_target target = lamna_target_nvidia(90, 132, 227 << 10, (size_t)80 << 30);
    lamna_error err;
    const bool compiles = lamna_nvidia_load(LAMNA_NVRTC, &err);
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++) {
        trial t = trial_of(i, LAMNA_F16);
        lamna_plan *plan;
        lamna_buffer text = {0};
        assert_ok(trial_compile(&t, &target, 0, &plan, &err), &err);
        lamna_plan_print(plan, &text);
        if (!strstr(text.data, cases[i].step)) fail_msg("no %s in\n%s", cases[i].step, text.data);

        const lamna_program *step = &plan->programs[LAMNA_STAGE_STEP];
        for (size_t j = 0; compiles && j < step->count; j++)
            if (step->dispatches[j].bytes > 1000) compile_dispatch(&step->dispatches[j], &target);
        lamna_buffer_release(&text);
        lamna_plan_free(plan);
        trial_release(&t);
    }
    if (!compiles) skip();
}

// The first fits nothing, and so leaves the choice to the cost model.
static const lamna_hopper_schedule schedules[] = {
    {256, 256, 1, 1}, {64, 64, 1, 1},   {64, 256, 1, 2},  {128, 64, 2, 1}, {128, 160, 2, 1},
    {128, 256, 2, 1}, {256, 128, 1, 1}, {128, 192, 2, 1}, {64, 192, 1, 1},
};

// In fp8 the GPU must round as the reference did, but for the few numbers that lie on a boundary.
static void try_schedule(void *failures, size_t index) {
    const lamna_hopper_schedule *s = &schedules[index];
    lamna_engine *engine;
    lamna_error err;
    const bool opened = lamna_engine_open(&(lamna_engine_options){"cuda"}, &engine, &err);
    if (opened && index) {
        lamna_engine_device(engine)->target.schedule = s;
        lamna_engine_device(engine)->target.processors = 6; // so that blocks take several tiles
    }
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++) {
        const int factors = cases[i].fp8_factors;
        trial got = trial_of(i, LAMNA_F16);
        if (!opened || !trial_run(&got, engine, &err) ||
            !trial_compare(&got, factors ? &posed[i] : &exact[i],
                           factors ? FP8_FACTORS(factors) / 6 : F16, &err)) {
            (void)fprintf(stderr, "FAIL %s, %dx%d cluster %d splits %d: %s\n", cases[i].c.name,
                          s->tile_m, s->tile_n, s->cluster, s->splits, err.message);
            ++*(atomic_int *)failures;
        }
        trial_release(&got);
    }
    lamna_engine_close(engine);
}

TEST(the_gpu_gives_them_too_with_every_schedule) {
    if (!test_has_hopper()) skip();
    atomic_int failures = 0;
    lamna_parallel(LAMNA_COUNT(schedules), 0, try_schedule, &failures);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rewritten_graphs_give_the_same_results),
        cmocka_unit_test(the_plans_take_those_forms_and_their_kernels_compile),
        cmocka_unit_test(the_gpu_gives_them_too_with_every_schedule),
    };
    return cmocka_run_group_tests(tests, consult_the_reference, release_answers);
}
