// A script stops when it is asked to, whatever it is doing and whatever it catches.
#include "support/sample.h"
#include "support/test.h"

#include "base/file.h"

#include <lamna/lamna.h>
#include <string.h>

static bool has_run_out(void *patience) {
    return --*(int *)patience < 0;
}

// It is cancelled once it has asked that often.
static bool run(const char *source, int patience, lamna_error *err) {
    lamna_error own;
    const lamna_request request = {sizeof request, "a fox",    .width = 8,
                                   .height = 8,    .steps = 1, .script = scratch_path("own.lua")};
    const lamna_callbacks callbacks = {sizeof callbacks, NULL, has_run_out, &patience};
    assert_ok(lamna_file_write(request.script, source, strlen(source), LAMNA_DISPOSABLE, &own),
              &own);
    lamna_result *result;
    const bool ok = lamna_generate(sample, &request, &callbacks, &result, err);
    assert_true(ok == (result != NULL));
    lamna_result_free(result);
    return ok;
}

TEST(an_endless_script_is_cancelled) {
    static const char *const sources[] = {
        "while true do end",
        "::again:: goto again",
        "local function f() return f() end f()",
        "while true do pcall(function() while true do end end) end",
        "local function f() pcall(f) pcall(f) end f()",
        "while true do pcall(denoise, { steps = 1000 }) end",
        "local x = tensor { 1 } while true do x = x + 1 end",
        "table.sort({ ('ba'):rep(500):byte(1, -1) }) error 'it did not ask'",
    };
    lamna_error err;
    assert_ok(run("return tensor({ 0 }, 1, 1, 1, 3)", 100, &err), &err);
    for (size_t i = 0; i < LAMNA_COUNT(sources); i++)
        assert_refused(run(sources[i], 100, &err), &err, LAMNA_CANCELLED, "");
}

TEST(it_stops_wherever_it_is_asked_to_and_harms_no_other) {
    const char *source = "return decode(denoise { text = encode() }):blur()";
    lamna_error err;
    int patience = 0;
    while (!run(source, patience++, &err)) assert_int_equal(err.code, LAMNA_CANCELLED);
    assert_true(patience > 10);
}

TEST(an_error_keeps_its_code) {
    lamna_error err;
    assert_refused(run("decode(tensor({ 0 / 0 }, 1, 1, 1, 4))", 1000, &err), &err, LAMNA_NUMERIC,
                   "own.lua:1: ");
    assert_refused(run("pcall(decode, tensor({ 0 / 0 }, 1, 1, 1, 4))\nerror 'mine'", 1000, &err),
                   &err, LAMNA_INVALID, "own.lua:2: mine");
    assert_refused(run("local s = ('x'):rep(1 << 26)", 1000, &err), &err, LAMNA_NO_MEMORY,
                   "64 MiB");
    assert_false(run("error()", 1000, NULL));
}

TEST(a_list_of_any_length_cannot_be_shifted) {
    lamna_buffer source = {0};
    lamna_print(&source, "local t = { [1] = 1");
    for (int bit = 1; bit < 60; bit++) lamna_print(&source, ", [1 << %d] = 1", bit);
    lamna_print(&source, "} table.insert(t, 1, 0)");
    lamna_error err;
    assert_refused(run(source.data, 1000, &err), &err, LAMNA_INVALID, "too long");
    lamna_buffer_release(&source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_endless_script_is_cancelled),
        cmocka_unit_test(it_stops_wherever_it_is_asked_to_and_harms_no_other),
        cmocka_unit_test(an_error_keeps_its_code),
        cmocka_unit_test(a_list_of_any_length_cannot_be_shifted),
    };
    return cmocka_run_group_tests(tests, open_sample, close_sample);
}
