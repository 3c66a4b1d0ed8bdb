#include "cli/command.h"

#include "check/check.h"
#include "cli/console.h"

#include <stdio.h>

static void print_device(void *context, const lamna_device_info *device) {
    (void)context;
    if (device->present)
        printf("%s => %s\n", device->text, device->uri);
    else
        printf("%s is absent: %s\n", device->uri, device->text);
}

static void collect_device(void *list, const lamna_device_info *device) {
    json_array_append_new(list,
                          json_pack("{ss sb ss}", "device", device->uri, "present", device->present,
                                    device->present ? "name" : "missing", device->text));
}

static bool list_devices(const lamna_arguments *arguments, lamna_error *err) {
    if (!lamna_argument(arguments, "--json")) {
        lamna_devices(print_device, NULL);
        return true;
    }
    json_t *list = json_array();
    lamna_devices(collect_device, list);
    return lamna_print_json(json_pack("{so}", "devices", list), err);
}

// A failure is printed at once, since a faulty driver may take the program down with the next case.
static void note_case(void *failures, const char *title, const char *failure,
                      const check_tally *so_far) {
    const size_t done = so_far->passed + so_far->failed;
    if (failure && failures) {
        json_array_append_new(failures, json_pack("{ss ss}", "case", title, "error", failure));
    } else if (failure) {
        printf("FAILED %s: %s\n", title, failure);
        fflush(stdout);
    }
    if (done % 100 == 0) lamna_console_say("checked %zu of %zu", done, so_far->total);
}

static bool print_tally(const check_tally *tally, json_t *failures, lamna_error *err) {
    if (failures)
        return lamna_print_json(json_pack("{ss ss ss ss sI sI sO}", "version", lamna_version(),
                                          "device", tally->uri, "name", tally->name, "target",
                                          tally->traits, "passed", (json_int_t)tally->passed,
                                          "skipped", (json_int_t)tally->skipped, "failures",
                                          failures),
                                err);
    printf("lamna %s on %s => %s\n%s\n%zu passed, %zu failed, %zu skipped\n", lamna_version(),
           tally->name, tally->uri, tally->traits, tally->passed, tally->failed, tally->skipped);
    return true;
}

static bool check_device(const lamna_arguments *arguments, lamna_error *err) {
    json_t *failures = lamna_argument(arguments, "--json") ? json_array() : NULL;
    const check_options options = {arguments->settings.values[LAMNA_SET_DEVICE],
                                   lamna_argument(arguments, "--dump"),
                                   .ended = note_case,
                                   .cancelled = lamna_console_callbacks.cancelled,
                                   .context = failures,
                                   .target = arguments->settings.values[LAMNA_SET_TARGET]};
    size_t count;
    const char *const *words = lamna_argument_list(arguments, "--only", &count);
    check_table *table;
    check_tally tally;
    bool ok = check_table_open(words, count, &table, err) &&
              check_table_run(table, &options, &tally, err) && print_tally(&tally, failures, err);
    check_table_close(table);
    json_decref(failures);
    return ok &&
           (tally.failed == 0 ||
            lamna_fail(err, LAMNA_DEVICE, "%s failed the check; please attach this report to a bug",
                       tally.name));
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    if (lamna_argument(arguments, "--check")) return check_device(arguments, err);
    if (arguments->settings.values[LAMNA_SET_DEVICE] ||
        arguments->settings.values[LAMNA_SET_TARGET] || lamna_argument(arguments, "--only") ||
        lamna_argument(arguments, "--dump"))
        return lamna_fail(err, LAMNA_INVALID,
                          "--device, --target, --only and --dump go with --check");
    return list_devices(arguments, err);
}

const lamna_command lamna_devices_command = {
    "devices",
    "",
    "list the devices, best first, and what absent drivers need",
    .settings = 1ULL << LAMNA_SET_DEVICE | 1ULL << LAMNA_SET_TARGET,
    .options = {{"--check", NULL, "test every op on one device, and print a report for a bug"},
                {"--only", "WORDS", "check only the cases with this in their title, such as conv"},
                {"--dump", "FOLDER", "write the checked graphs, and each kernel's source"},
                LAMNA_JSON_OPTION},
    .run = run,
};
