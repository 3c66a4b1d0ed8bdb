// Tuning, on `ref` dressed up as a GPU whose schedules take made-up times and have made-up faults.
#include "base/file.h"
#include "base/system.h"
#include "check/op_cases.h"
#include "kernels/tiling.h"
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>

enum { USUAL, WRONG, UNBUILDABLE, FAST, SLOW, SCHEDULES };

static struct {
    lamna_backend backend;
    lamna_engine *engine;
    double seconds[SCHEDULES];
    const char *folder;
    char file[512];
    size_t kept, refused, heard;
    _Atomic size_t prepared; // the place of the last matmul's schedule in the cost model's order
} card;

static size_t place_of(const lamna_dispatch *dispatch, const lamna_target *target) {
    lamna_tiling all[LAMNA_MOST_TILINGS], chosen;
    size_t place = lamna_tilings_list(dispatch, target, all);
    if (!lamna_tiling_choose(dispatch, target, &chosen)) return USUAL;
    while (strcmp(all[--place].name, chosen.name) != 0) continue;
    return place;
}

static size_t place_in(const lamna_exec *exec) {
    return place_of(exec->program->dispatches, &exec->device->target);
}

static bool prepare(lamna_device *device, const lamna_program *program, const char *dump,
                    lamna_exec **out, lamna_error *err) {
    const size_t place = place_of(program->dispatches, &device->target);
    if (program->stage == LAMNA_STAGE_STEP) card.prepared = place;
    return place == UNBUILDABLE ? lamna_fail(err, LAMNA_DEVICE, "it does not build")
                                : lamna_ref_backend.prepare(device, program, dump, out, err);
}

static bool run(lamna_exec *exec, size_t first, size_t count, lamna_error *err) {
    return place_in(exec) == WRONG || lamna_ref_backend.run(exec, first, count, err);
}

static bool time_it(lamna_exec *exec, double *seconds, __attribute__((unused)) lamna_error *err) {
    for (size_t i = 0; i < exec->program->count; i++) seconds[i] = card.seconds[place_in(exec)];
    return true;
}

static const char *engine_of(lamna_exec *exec, size_t index) {
    static lamna_tiling tiling;
    const lamna_dispatch *dispatch = &exec->program->dispatches[index];
    return lamna_tiling_choose(dispatch, &exec->device->target, &tiling) ? tiling.name : "";
}

static int plug_in(__attribute__((unused)) void **state) {
    memcpy(card.seconds, (double[]){10, 1, 1, 5, 20}, sizeof card.seconds);
    card.folder = scratch_path("cache");
    if (setenv("LAMNA_CACHE", card.folder, true) ||
        !lamna_engine_open(&(lamna_engine_options){"ref"}, &card.engine, NULL))
        return -1;
    card.backend = lamna_ref_backend;
    card.backend.is_gpu = true;
    card.backend.prepare = prepare;
    card.backend.run = run;
    card.backend.time = time_it;
    card.backend.engine = engine_of;
    lamna_engine_device(card.engine)->backend = &card.backend;
    lamna_engine_device(card.engine)->target = lamna_target_portable(LAMNA_DIALECT_GLSL, 8);
    return 0;
}

static int unplug(__attribute__((unused)) void **state) {
    lamna_engine_close(card.engine);
    return 0;
}

// Returns which schedule it ran with.
static size_t run_matmul(void) {
    static const op_case matmul = {"matmul", op_matmul, {77, 64}, {96}, BIAS};
    trial t = {op_case_build, &matmul, 1};
    lamna_error err;
    assert_ok(trial_run(&t, card.engine, &err), &err);
    trial_release(&t);
    return card.prepared;
}

static void hear(__attribute__((unused)) void *context, const lamna_tuned_shape *shape) {
    card.heard++;
    card.kept = shape->kept;
    for (size_t i = 0; i < shape->count; i++)
        card.refused |= (size_t)(shape->schedules[i].refusal != NULL) << i;
}

static void tune(void) {
    lamna_error err;
    card.heard = card.refused = 0;
    const lamna_tune_options options = {.most_schedules = SCHEDULES, .tuned = hear};
    assert_ok(lamna_engine_tune(card.engine, &options, &err), &err);
    assert_int_equal(card.heard, 1);
}

TEST(the_fastest_right_schedule_is_kept_until_it_stops_winning) {
    assert_int_equal(run_matmul(), USUAL);
    tune();
    assert_int_equal(card.refused, 1 << WRONG | 1 << UNBUILDABLE);
    assert_int_equal(card.kept, FAST);
    assert_int_equal(lamna_engine_count(card.engine).device_bytes, 0);
    assert_int_equal(run_matmul(), FAST);

    card.seconds[FAST] = 0.99 * card.seconds[USUAL];
    tune();
    assert_int_equal(run_matmul(), USUAL);
}

static bool note_file(void *folder, const char *name, __attribute__((unused)) lamna_error *err) {
    return snprintf(card.file, sizeof card.file, "%s/%s", (char *)folder, name) > 0;
}

TEST(a_file_that_cannot_be_used_is_passed_over_and_written_again) {
    static const char *const damages[][2] = {
        {"\"version\": 1", "\"version\": 2"}, {"teams", "teens"}, {"{", "["}};
    char folder[256];
    (void)snprintf(folder, sizeof folder, "%s/tuning", card.folder);
    assert_int_equal(run_matmul(), USUAL);
    for (size_t i = 0; i < LAMNA_COUNT(damages); i++) {
        lamna_buffer text = {0};
        tune();
        assert_int_equal(run_matmul(), FAST);
        assert_true(lamna_folder_list(folder, note_file, folder, NULL) &&
                    lamna_file_read(card.file, 1 << 20, &text, NULL));
        char *spot = text.data ? strstr(text.data, damages[i][0]) : NULL;
        if (spot) memcpy(spot, damages[i][1], strlen(damages[i][1]));
        assert_true(lamna_file_write(card.file, text.data, text.size, LAMNA_REPLACE, NULL));
        lamna_buffer_release(&text);
        assert_int_equal(run_matmul(), USUAL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_fastest_right_schedule_is_kept_until_it_stops_winning,
                                        plug_in, unplug),
        cmocka_unit_test_setup_teardown(a_file_that_cannot_be_used_is_passed_over_and_written_again,
                                        plug_in, unplug),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
