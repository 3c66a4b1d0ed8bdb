#include "cli/command.h"

#include "base/text.h"
#include "cli/console.h"

#include <lamna/bench.h>
#include <stdio.h>
#include <stdlib.h>

static const lamna_bench_case *find_case(const char *name, lamna_error *err) {
    const lamna_bench_case *c;
    for (size_t i = 0; (c = lamna_bench_case_at(i)); i++)
        if (strcmp(c->name, name) == 0) return c;
    lamna_error_set(err, LAMNA_INVALID, "there is no case \"%s\"; `lamna help cases` lists them",
                    name);
    return NULL;
}

static void print_figure(const lamna_figure *figure) {
    static const struct {
        const char *ending, *unit;
        double scale;
    } units[] = {{"_seconds", " ms", 1e3},
                 {"_bytes", " MB", 1e-6},
                 {"_bytes_per_second", " GB/s", 1e-9},
                 {"", "", 1}};
    size_t i = 0;
    while (!lamna_ends_with(figure->name, units[i].ending)) i++;
    printf("  %-26.*s %12.*f%s\n", (int)(strlen(figure->name) - strlen(units[i].ending)),
           figure->name, *units[i].unit ? 2 : 0, figure->value * units[i].scale, units[i].unit);
}

static void print_report(const lamna_bench_case *c, const lamna_bench_report *report) {
    lamna_console_clear();
    printf("%s: %s\n", c->name, c->description);
    for (size_t i = 0; i < report->figure_count; i++) print_figure(&report->figures[i]);
    fputs(report->profile, stdout);
    fflush(stdout);
}

static json_t *describe_report(const lamna_bench_case *c, const lamna_bench_report *report) {
    json_t *result = json_pack("{ss ss ss*}", "name", c->name, "description", c->description,
                               "profile", *report->profile ? report->profile : NULL);
    for (size_t i = 0; i < report->figure_count; i++)
        json_object_set_new(result, report->figures[i].name, json_real(report->figures[i].value));
    return result;
}

// Each report goes to `cases`, or where that is NULL to standard output.
static bool run_cases(const lamna_arguments *arguments, lamna_bench *bench, json_t *cases,
                      lamna_error *err) {
    bool ok = true;
    for (size_t i = 0; i < arguments->operands.count; i++) {
        const lamna_bench_case *c = find_case(arguments->operands.items[i], err);
        const lamna_bench_report *report;
        ok = lamna_bench_run(bench, c->name, &report, err);
        if (!ok && err->code == LAMNA_NOT_RUN) continue;
        if (!ok) break;
        if (cases)
            json_array_append_new(cases, describe_report(c, report));
        else
            print_report(c, report);
    }
    return ok;
}

static bool read_options(const lamna_arguments *arguments, lamna_bench_options *options,
                         lamna_error *err) {
    if (arguments->operands.count == 0)
        return lamna_fail(err, LAMNA_INVALID, "name a case to time; `lamna help cases` lists them");
    for (size_t i = 0; i < arguments->operands.count; i++)
        if (!find_case(arguments->operands.items[i], err)) return false;
    if (lamna_settings_has(&arguments->settings, LAMNA_SET_MODEL))
        options->model = arguments->settings.values[LAMNA_SET_MODEL];

    const char *text = lamna_argument(arguments, "--runs");
    char *end;
    long runs = text ? strtol(text, &end, 10) : 0;
    options->runs = (int)LAMNA_MIN(runs, INT32_MAX);
    return !text || (runs > 0 && !*end) ||
           lamna_fail(err, LAMNA_INVALID, "--runs: \"%s\" is not a whole number above 0", text);
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    // Drawing progress takes time, and that time would count.
    const lamna_callbacks callbacks = {sizeof callbacks,
                                       .cancelled = lamna_console_callbacks.cancelled};
    lamna_bench_options options = {sizeof options, .callbacks = &callbacks};
    lamna_session *session = NULL;
    lamna_bench *bench = NULL;
    bool ok = read_options(arguments, &options, err) &&
              lamna_open_session(arguments, &arguments->settings, &session, err) &&
              lamna_bench_open(session, &options, &bench, err);
    if (ok) {
        const lamna_device_info *device = lamna_session_device(session);
        const char *precision = lamna_precision_name(lamna_session_precision(session));
        const char *model = options.model ? options.model : "seeded weights";
        lamna_console_say("%s => %s, %s, %s", device->text, device->uri, precision, model);

        json_t *cases = lamna_argument(arguments, "--json") ? json_array() : NULL;
        ok = run_cases(arguments, bench, cases, err) &&
             (!cases || lamna_print_json(json_pack("{ss ss ss ss? sO}", "device", device->uri,
                                                   "name", device->text, "precision", precision,
                                                   "model", options.model, "cases", cases),
                                         err));
        json_decref(cases);
    }
    lamna_bench_close(bench);
    lamna_session_close(session);
    return ok;
}

const lamna_command lamna_bench_command = {
    "bench",
    "CASE...",
    "time the engine, on seeded weights unless --model names others",
    .most = SIZE_MAX,
    .settings = LAMNA_SESSION_SETTINGS | 1ULL << LAMNA_SET_MODEL,
    .options = {{"--runs", "N", "warm runs to take the median of"},
                LAMNA_JSON_OPTION,
                LAMNA_SESSION_OPTIONS},
    .run = run,
};
