// What the CPU back end promises beyond the right answers, which test_ops.c checks.
#include "check/op_cases.h"
#include "support/test.h"

#include <stdlib.h>

static bool open_with(const char *variable, const char *value, lamna_engine **out,
                      lamna_error *err) {
    setenv(variable, value, true);
    bool ok = lamna_engine_open(&(lamna_engine_options){"cpu", .most_plans = 2}, out, err);
    unsetenv(variable);
    return ok;
}

static lamna_engine *open_threads(const char *count) {
    lamna_error err = {0};
    lamna_engine *engine = NULL;
    bool opened = open_with("OMP_NUM_THREADS", count, &engine, &err);
    if (!opened && err.code == LAMNA_UNAVAILABLE) skip(); // built without it
    assert_ok(opened, &err);
    return engine;
}

TEST(the_number_of_threads_changes_no_bit) {
    lamna_engine *one = open_threads("1"), *many = open_threads("5");
    assert_int_equal(lamna_engine_device(one)->target.processors, 1);
    assert_int_equal(lamna_engine_device(many)->target.processors, 5);
    for (size_t i = 0; i < op_case_count; i++) {
        lamna_error err = {0};
        trial want = {op_case_build, &op_cases[i]}, got = want;
        if (!trial_run(&want, one, &err) || !trial_run(&got, many, &err) ||
            !trial_compare(&got, &want, 0, &err))
            fail_msg("%s: %s", op_cases[i].name, err.message);
        trial_release(&want);
        trial_release(&got);
    }
    lamna_engine_close(one);
    lamna_engine_close(many);
}

TEST(an_instruction_set_is_used_or_refused) {
    lamna_engine_close(open_threads("1"));
    lamna_error err = {0};
    lamna_engine *engine = NULL;
    assert_refused(open_with("LAMNA_CPU_ISA", "mmx", &engine, &err), &err, LAMNA_UNAVAILABLE,
                   "LAMNA_CPU_ISA is \"mmx\"");
    assert_ok(open_with("LAMNA_CPU_ISA", "generic", &engine, &err), &err);
    assert_string_equal(lamna_engine_device(engine)->target.name, "generic");
    lamna_engine_close(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_number_of_threads_changes_no_bit),
        cmocka_unit_test(an_instruction_set_is_used_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
