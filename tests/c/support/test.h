// What every C test includes: cmocka, and a few checks of our own.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/memory.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

// Fails the test with the error's message unless `ok`.
#define assert_ok(ok, err)                                                                         \
    do {                                                                                           \
        if (!(ok)) fail_msg("%s: %s", #ok, (err)->message);                                        \
    } while (0)

// Checks that a call failed with that code, and that its message holds those words.
void assert_refused(bool ok, const lamna_error *err, lamna_code code, const char *words);

// A path in a new, empty folder that is removed when the program ends. It needs no freeing.
const char *scratch_path(const char *name);

// Says why, if not. With LAMNA_REQUIRE_GPU set, having no CUDA device at all fails the test.
bool test_has_hopper(void);
