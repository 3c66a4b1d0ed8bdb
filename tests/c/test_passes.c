// The compiler's passes change no result, never overlap live memory, and really do their jobs.
#include "check/guards.h"
#include "check/op_cases.h"
#include "support/random_graph.h"
#include "support/test.h"

#include <inttypes.h>
#include <lamna/operation.h>

enum { GRAPHS = 150 };

static const double TOLERANCE = 1e-4; // of a whole network in f32

static trial random_trial(uint64_t seed) {
    return (trial){random_graph, .seed = seed};
}

static unsigned few_epilogues(const lamna_target *target, lamna_op op, lamna_type weights) {
    (void)target, (void)weights;
    return op == LAMNA_OP_CONV ? LAMNA_JOIN_IMAGE_BIAS : LAMNA_JOIN_RESIDUAL | LAMNA_JOIN_SCALE;
}

typedef struct {
    const char *device;
    unsigned skipped;
    bool picky; // the target pads channels and takes few epilogues, as a GPU's library does
} setup;

static void expect_same_results(setup s) {
    lamna_error err = {0};
    lamna_engine *engine;
    lamna_engine_options options = {s.device, .skipped_passes = s.skipped, .most_plans = 2};
    bool opened = lamna_engine_open(&options, &engine, &err);
    if (!opened && err.code == LAMNA_UNAVAILABLE) skip();
    assert_ok(opened, &err);
    lamna_device *device = lamna_engine_device(engine);
    guards_install(device);
    if (s.picky) device->target.channel_unit = 8, device->target.epilogues = few_epilogues;

    static trial wanted[GRAPHS];
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        trial got = random_trial(seed), *want = &wanted[seed];
        if (!want->build) {
            *want = got;
            assert_ok(trial_run_reference(want, ALL_PASSES, &err), &err);
        }
        if (!trial_run(&got, engine, &err) || !trial_compare(&got, want, TOLERANCE, &err))
            fail_msg("graph %" PRIu64 " without passes %#x: %s", seed, s.skipped, err.message);
        trial_release(&got);
    }
    lamna_engine_close(engine);
}

TEST(each_pass_on_or_off_gives_the_same_result) {
    expect_same_results((setup){"ref"});
    for (unsigned pass = 1; pass < ALL_PASSES; pass <<= 1) {
        expect_same_results((setup){"ref", pass});
        expect_same_results((setup){"ref", ALL_PASSES - pass});
    }
}

TEST(a_picky_target_gives_the_same_result) {
    expect_same_results((setup){"ref", .picky = true});
}

TEST(the_cpu_gives_the_same_result) {
    expect_same_results((setup){"cpu"});
    expect_same_results((setup){"cpu", ALL_PASSES});
}

// The planner's recorded lifetimes play no part here: the dispatches are walked as they would run.

static bool overlap(const lamna_region *a, const lamna_region *b) {
    return a != b && a->kind == b->kind && a->kind != LAMNA_REGION_PACKED &&
           a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

static size_t place_of(const lamna_layout *layout, int64_t element) {
    int64_t place = layout->offset;
    for (int axis = layout->shape.rank; axis-- > 0; element /= layout->shape.dims[axis])
        place += element % layout->shape.dims[axis] * layout->strides[axis];
    return (size_t)place;
}

// One part of a concat may be copied from another, within their region.
static void expect_apart(const lamna_plan *plan, const lamna_operand *out,
                         const lamna_operand *in) {
    if (out->region != in->region) return;
    bool *written = test_calloc(plan->regions.items[out->region].bytes, sizeof *written);
    for (int64_t i = 0; i < lamna_shape_count(out->layout.shape); i++)
        written[place_of(&out->layout, i)] = true;
    for (int64_t i = 0; i < lamna_shape_count(in->layout.shape); i++)
        assert_false(written[place_of(&in->layout, i)]);
    test_free(written);
}

static void expect_within_bounds(const lamna_plan *plan, const lamna_operand *operand,
                                 lamna_stage stage) {
    const lamna_region *region = &plan->regions.items[operand->region];
    size_t last = place_of(&operand->layout, lamna_shape_count(operand->layout.shape) - 1);
    assert_true((last + 1) * lamna_dtype_size(operand->dtype) <= region->bytes);
    assert_int_equal(region->offset % LAMNA_ALIGNMENT, 0);

    size_t arena = stage == LAMNA_STAGE_LOAD ? plan->loading_bytes : plan->arena_bytes;
    if (region->kind == LAMNA_REGION_ARENA) assert_true(region->offset + region->bytes <= arena);
    if (region->kind == LAMNA_REGION_KEPT)
        assert_true(region->offset + region->bytes <= plan->kept_bytes);
}

static void expect_sound_program(const lamna_plan *plan, lamna_stage stage) {
    const lamna_region *regions = plan->regions.items;
    enum {
        UNWRITTEN,
        INTACT,
        OVERWRITTEN
    } *states = test_calloc(plan->regions.count, sizeof *states);
    for (size_t i = 0; i < plan->programs[stage].count; i++) {
        const lamna_dispatch *d = &plan->programs[stage].dispatches[i];
        const uint32_t result = d->result.region;
        expect_within_bounds(plan, &d->result, stage);
        assert_int_not_equal(states[result], OVERWRITTEN); // a concat writes in several parts
        states[result] = INTACT;
        for (size_t other = 1; other < plan->regions.count; other++) {
            if (!overlap(&regions[result], &regions[other])) continue;
            assert_int_equal(regions[other].kind, LAMNA_REGION_ARENA);
            if (states[other] == INTACT) states[other] = OVERWRITTEN;
        }
        for (const lamna_operand *in = d->operands; in < d->operands + d->operand_count; in++) {
            if (!in->region) continue;
            expect_within_bounds(plan, in, stage);
            expect_apart(plan, &d->result, in);
            if (regions[in->region].kind == LAMNA_REGION_ARENA)
                assert_int_equal(states[in->region], INTACT);
        }
    }
    test_free(states);
}

static lamna_plan *compile(trial t, unsigned skipped) {
    lamna_error err = {0};
    lamna_plan *plan = NULL;
    assert_ok(trial_compile(&t, &(lamna_target){"plain"}, skipped, &plan, &err), &err);
    trial_release(&t);
    return plan;
}

TEST(live_regions_never_overlap) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++)
        for (unsigned skipped = 0; skipped < LAMNA_PASS_REUSE; skipped++) {
            lamna_plan *plan = compile(random_trial(seed), skipped);
            for (lamna_stage stage = 0; stage < LAMNA_STAGE_COUNT; stage++)
                expect_sound_program(plan, stage);
            lamna_plan_free(plan);
        }
}

static const op_case transformer = {"", op_transformer, {2, 63, 128}, {2, 77, 48}};
static const op_case resnet = {"", op_resnet, {2, 9, 7, 64}, {64, 32}};

// Checks a program's dispatches, each written as its op, its result's width and its epilogue.
static void expect_program(const op_case *c, unsigned skipped, lamna_stage stage,
                           const char *want) {
    static const char *const joined[LAMNA_CONTRACTION_OPERANDS] = {"", "", "+b", "+i", "+r"};
    lamna_plan *plan = compile((trial){op_case_build, c}, skipped);
    lamna_buffer text = {0};
    for (size_t i = 0; i < plan->programs[stage].count; i++) {
        const lamna_dispatch *d = &plan->programs[stage].dispatches[i];
        lamna_print(&text, "%s%s:%" PRId64, i ? " " : "", lamna_op_name(d->op),
                    lamna_shape_dim(d->result.layout.shape, -1));
        for (size_t j = 0; lamna_op_is_contraction(d->op) && j < LAMNA_COUNT(joined); j++)
            if (d->operands[j].region) lamna_print(&text, "%s", joined[j]);
        if (d->attributes.activation)
            lamna_print(&text, "%c%s", d->attributes.gated ? '*' : '+',
                        lamna_fn_name(d->attributes.activation));
    }
    assert_true(lamna_buffer_check(&text, NULL));
    assert_string_equal(text.data, want);
    lamna_buffer_release(&text);
    lamna_plan_free(plan);
}

TEST(a_transformer_step_holds_only_what_must_repeat) {
    expect_program(&transformer, 0, LAMNA_STAGE_STEP,
                   "layer_norm:128 matmul:384 attention:64 matmul:128+b+r "
                   "layer_norm:128 matmul:128 attention:64 matmul:128+b+r "
                   "layer_norm:128 matmul:512+b*gelu matmul:128+b+r");
}

TEST(keys_and_values_of_a_prompt_are_made_once_a_request) {
    expect_program(&transformer, 0, LAMNA_STAGE_REQUEST, "matmul:256");
    expect_program(&transformer, LAMNA_PASS_SIMPLIFY, LAMNA_STAGE_REQUEST, "matmul:128 matmul:128");
    expect_program(&transformer, LAMNA_PASS_STAGE, LAMNA_STAGE_REQUEST, "");
}

TEST(a_skip_connection_is_never_copied) {
    expect_program(&resnet, 0, LAMNA_STAGE_STEP,
                   "group_norm:96 conv:64+b+i group_norm:64 matmul:64+b matmul:64+r conv:64+b+r");
}

TEST(a_whole_epilogue_joins_its_contraction) {
    const unsigned everything = SCALE | BIAS | IMAGE_BIAS | RESIDUAL;
    const op_case conv = {"", op_conv, {2, 5, 5, 8}, {16, 3, 1}, everything, LAMNA_FN_SILU};
    expect_program(&conv, 0, LAMNA_STAGE_STEP, "conv:16+b+i+r+silu");
    expect_program(&conv, LAMNA_PASS_FUSE, LAMNA_STAGE_STEP,
                   "conv:16 map:16 map:16 map:16 map:16 map:16");
}

TEST(the_arena_is_reused) {
    lamna_plan *shared = compile((trial){op_case_build, &transformer}, 0);
    lamna_plan *apart = compile((trial){op_case_build, &transformer}, LAMNA_PASS_REUSE);
    // At its fullest the step holds the stream, its norm, and the four times wider GEGLU.
    assert_int_equal(shared->arena_bytes, sizeof(float) * 2 * 63 * 128 * (1 + 1 + 4));
    assert_true(apart->arena_bytes > 2 * shared->arena_bytes);
    lamna_plan_free(shared);
    lamna_plan_free(apart);
}

static const op_case planes = {"", op_planes, {1, 31, 44, 3}, {19, 28}, EXACT};
static const op_case composite = {"", op_composite, {1, 21, 36, 3}, {5, 3, 30, 17}, EXACT};
static const op_case resize = {
    "", op_resize, {1, 150, 208, 3}, {97, 112, LAMNA_FILTER_LANCZOS}, EXACT};
static const op_case canny = {"", op_canny, {1, 70, 264, 3}, {100, 200}, EXACT};

static size_t count_steps(const op_case *c, lamna_target target) {
    lamna_error err = {0};
    lamna_plan *plan = NULL;
    trial t = {op_case_build, c};
    assert_ok(trial_compile(&t, &target, 0, &plan, &err), &err);
    const size_t count = plan->programs[LAMNA_STAGE_STEP].count;
    trial_release(&t);
    lamna_plan_free(plan);
    return count;
}

TEST(pictures_take_few_dispatches) {
    const lamna_target turing = lamna_target_nvidia(75, 40, 64 << 10, (size_t)8 << 30);
    const lamna_target ampere = lamna_target_nvidia(86, 82, 99 << 10, (size_t)8 << 30);
    expect_program(&planes, 0, LAMNA_STAGE_STEP, "warp:3");
    expect_program(&composite, 0, LAMNA_STAGE_STEP, "map:3 warp:1 warp:3");
    assert_int_equal(count_steps(&resize, turing), 2);
    assert_int_equal(count_steps(&resize, ampere), 1);
    assert_int_equal(count_steps(&canny, ampere), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pass_on_or_off_gives_the_same_result),
        cmocka_unit_test(a_picky_target_gives_the_same_result),
        cmocka_unit_test(the_cpu_gives_the_same_result),
        cmocka_unit_test(live_regions_never_overlap),
        cmocka_unit_test(a_transformer_step_holds_only_what_must_repeat),
        cmocka_unit_test(keys_and_values_of_a_prompt_are_made_once_a_request),
        cmocka_unit_test(a_skip_connection_is_never_copied),
        cmocka_unit_test(a_whole_epilogue_joins_its_contraction),
        cmocka_unit_test(the_arena_is_reused),
        cmocka_unit_test(pictures_take_few_dispatches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
