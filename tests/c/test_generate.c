// The public API's promises that are not about what the picture shows.
#include "support/sample.h"
#include "support/test.h"

#include "base/thread.h"

#include <lamna/lamna.h>
#include <string.h>

enum { SIDE = 16, BYTES = SIDE * SIDE * 3 };

static lamna_request small_request(void) {
    return (lamna_request){sizeof(lamna_request), "a fox", .width = SIDE, .height = SIDE,
                           .steps = 2};
}

static bool draw(const lamna_request *request, uint8_t pixels[BYTES], lamna_error *err) {
    lamna_result *result = NULL;
    bool ok = lamna_generate(sample, request, NULL, &result, err);
    if (ok) memcpy(pixels, lamna_result_picture(result, 0)->pixels, BYTES);
    lamna_result_free(result);
    return ok;
}

TEST(the_sample_describes_itself) {
    const lamna_model_info *info = lamna_model_describe(sample);
    lamna_request request = {sizeof request};
    lamna_model_defaults(sample, &request);
    assert_string_equal(info->title, "sample");
    assert_int_equal(info->size_unit, 8);
    assert_true(info->subject_count > 100);
    assert_int_equal(request.width, 256);
}

TEST(a_turbo_model_gets_few_steps_and_no_guidance) {
    static const struct {
        const char *name, *family;
        int side, steps;
        double guidance;
    } cases[] = {
        {"seeded:sd15", "sd1", 512, 30, 7.5},     {"seeded:sd21", "sd2", 768, 30, 7.5},
        {"seeded:sdxl", "sdxl", 1024, 30, 7.5},   {"seeded:sd-turbo", "sd2", 512, 4, 1},
        {"seeded:sdxl-turbo", "sdxl", 512, 4, 1},
    };
    for (size_t i = 0; i < LAMNA_COUNT(cases); i++) {
        lamna_error err;
        lamna_model *other = NULL;
        lamna_request request = {sizeof request};
        assert_ok(lamna_model_open(sample_session, cases[i].name, NULL, &other, &err), &err);
        lamna_model_defaults(other, &request);
        assert_string_equal(lamna_model_describe(other)->family, cases[i].family);
        assert_int_equal(request.height, cases[i].side);
        assert_int_equal(request.steps, cases[i].steps);
        assert_true(request.guidance == cases[i].guidance);
        lamna_model_close(other);
    }
}

typedef struct {
    lamna_progress last;
    int reports, stop_at;
} watcher;

static void watch(void *context, const lamna_progress *progress) {
    watcher *w = context;
    assert_true(progress->phase > w->last.phase ||
                (progress->phase == w->last.phase && progress->done == w->last.done + 1));
    w->last = *progress;
    w->reports++;
}

static bool stop(void *context) {
    const watcher *w = context;
    return w->reports == w->stop_at;
}

TEST(a_job_stops_wherever_it_is_asked_to_and_harms_no_other) {
    const lamna_request request = small_request();
    uint8_t expected[BYTES];
    lamna_error err;
    lamna_result *result = NULL;
    watcher w = {0};
    const lamna_callbacks callbacks = {sizeof callbacks, watch, stop, &w};
    assert_ok(draw(&request, expected, &err), &err);

    for (int at = 1;; at++) {
        w = (watcher){.stop_at = at};
        if (lamna_generate(sample, &request, &callbacks, &result, &err)) break;
        assert_int_equal(err.code, LAMNA_CANCELLED);
        assert_int_equal(w.reports, at);
        assert_null(result);
    }
    // Preparing, loading and encoding; then before each step or picture, and after the last.
    assert_int_equal(w.reports, 3 + (request.steps + 1) + (1 + 1));
    assert_memory_equal(lamna_result_picture(result, 0)->pixels, expected, BYTES);
    assert_null(lamna_result_picture(result, 1));
    lamna_result_free(result);
}

TEST(structs_of_older_and_newer_callers_are_understood) {
    struct {
        lamna_request request;
        uint64_t later;
    } newer = {small_request()};
    lamna_request older = small_request();
    uint8_t pixels[2][BYTES];
    lamna_error err;

    newer.request.struct_size = sizeof newer;
    older.struct_size = offsetof(lamna_request, prediction);
    older.prediction = "beyond the older struct's end";
    assert_ok(draw(&newer.request, pixels[0], &err) && draw(&older, pixels[1], &err), &err);
    assert_memory_equal(pixels[0], pixels[1], BYTES);
    lamna_model_defaults(sample, &older);
    assert_non_null(older.prediction);

    newer.later = 1;
    assert_refused(draw(&newer.request, pixels[0], &err), &err, LAMNA_UNSUPPORTED, "newer");
    older.struct_size = 0;
    assert_refused(draw(&older, pixels[0], &err), &err, LAMNA_INVALID, "size");
}

static void draw_seed(void *pixels, size_t index) {
    lamna_request request = small_request();
    request.seed = index;
    request.guidance = 1 + (double)(index % 2);
    draw(&request, ((uint8_t(*)[BYTES])pixels)[index], NULL);
}

TEST(threads_take_turns) {
    uint8_t together[4][BYTES] = {0}, in_turn[4][BYTES] = {0};
    lamna_parallel(4, 4, draw_seed, together);
    lamna_parallel(4, 1, draw_seed, in_turn);
    assert_memory_equal(together, in_turn, sizeof together);
    assert_memory_not_equal(together[0], together[2], BYTES);
}

static void a_hint_can_be_looked_at(void **state) {
    (void)state;
    uint8_t stroke[BYTES];
    for (int i = 0; i < BYTES; i++) stroke[i] = i / 3 % SIDE < 4 && i % 3 == 1 ? 20 : 200;
    lamna_control control = {sizeof control, .image = &(lamna_bitmap){SIDE, SIDE, 3, stroke},
                             .hint = LAMNA_HINT_SCRIBBLE};
    lamna_bitmap *hint;
    lamna_error err;
    assert_true(lamna_control_hint(sample_session, &control, 0, 5, &hint, &err));
    assert_true(hint->width == SIDE && hint->height == 5 && hint->channels == 3);
    for (int i = 0; i < SIDE * 5 * 3; i++)
        assert_int_equal(hint->pixels[i], i / 3 % SIDE < 4 ? 255 : 0);
    lamna_image_free(hint);

    control.hint = LAMNA_HINT_CANNY;
    assert_true(lamna_control_hint(sample_session, &control, 0, 0, &hint, &err));
    for (int i = 0; i < BYTES; i++) assert_int_equal(hint->pixels[i], i / 3 % SIDE == 3 ? 255 : 0);
    lamna_image_free(hint);

    assert_false(lamna_control_hint(sample_session, &control, -1, 0, &hint, &err));
    control.low = 1;
    assert_false(lamna_control_hint(sample_session, &control, 0, 0, &hint, &err));
    assert_non_null(strstr(err.message, "threshold"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hint_can_be_looked_at),
        cmocka_unit_test(the_sample_describes_itself),
        cmocka_unit_test(a_turbo_model_gets_few_steps_and_no_guidance),
        cmocka_unit_test(a_job_stops_wherever_it_is_asked_to_and_harms_no_other),
        cmocka_unit_test(structs_of_older_and_newer_callers_are_understood),
        cmocka_unit_test(threads_take_turns),
    };
    return cmocka_run_group_tests(tests, open_sample, close_sample);
}
