// Runs the table of op cases on every back end, in every float type, against `ref`.
//
//     test_ops [DEVICE|all [WORDS...]]
//
// A case runs if its title, such as "f16 conv 96 odd", holds all the WORDS and none of the -WORDS.
// With LAMNA_TEST_VERBOSE=1, cases run one at a time and are named first, which locates a crash.
// LAMNA_TEST_DUMP names a folder for graphs and kernels. An absent device is skipped, unless it is
// a GPU and LAMNA_REQUIRE_GPU=1.
#include "check/check.h"

#include "base/memory.h"
#include "base/system.h"
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name, *device;
    const char *variable, *value; // of the environment, or NULL
    bool is_gpu;
} subject;

static subject subjects[] = {
    {"cpu", "cpu"},
    {"cpu-sync", "cpu-sync"},
    {"cpu-avx2", "cpu", "LAMNA_CPU_ISA", "avx2"},
    {"cpu-generic", "cpu", "LAMNA_CPU_ISA", "generic"},
    {"cuda", "cuda", .is_gpu = true},
};

static check_table *table;

static void name_case(__attribute__((unused)) void *context, const char *title) {
    (void)fprintf(stderr, "%s\n", title);
}

static void name_failure(void *context, const char *title, const char *failure,
                         __attribute__((unused)) const check_tally *so_far) {
    const subject *who = context;
    if (failure) (void)fprintf(stderr, "FAIL %s %s: %s\n", who->name, title, failure);
}

static void matches_reference(void **state) {
    const subject *who = *state;
    const check_options options = {who->device, lamna_environment("LAMNA_TEST_DUMP"),
                                   lamna_environment("LAMNA_TEST_VERBOSE") ? name_case : NULL,
                                   name_failure, .context = *state};
    lamna_error err = {0};
    check_tally tally;
    if (who->variable) setenv(who->variable, who->value, true);
    bool ran = check_table_run(table, &options, &tally, &err);
    if (who->variable) unsetenv(who->variable);

    bool required = who->is_gpu && lamna_environment("LAMNA_REQUIRE_GPU");
    if (!ran && err.code == LAMNA_UNAVAILABLE && !required) {
        print_message("%s is absent: %s\n", who->name, err.message);
        skip();
    }
    assert_ok(ran, &err);
    print_message("%s: %zu of %zu failed\n", who->name, tally.failed, tally.failed + tally.passed);
    assert_true(tally.passed > 0);
    assert_int_equal(tally.failed, 0);
}

int main(int argc, char **argv) {
    const int first_word = LAMNA_MIN(argc, 2);
    lamna_error err;
    if (!check_table_open((const char *const *)argv + first_word, (size_t)(argc - first_word),
                          &table, &err)) {
        (void)fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }

    subject named = {argv[1], argv[1], .is_gpu = true};
    struct CMUnitTest tests[LAMNA_COUNT(subjects)] = {{0}};
    size_t count = 0;
    for (size_t i = 0; i < LAMNA_COUNT(subjects); i++)
        if (argc < 2 || strcmp(argv[1], "all") == 0 || strcmp(argv[1], subjects[i].name) == 0)
            tests[count++] = (struct CMUnitTest){subjects[i].name, matches_reference,
                                                 .initial_state = &subjects[i]};
    if (count == 0)
        tests[count++] = (struct CMUnitTest){argv[1], matches_reference, .initial_state = &named};

    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    check_table_close(table);
    return failures;
}
