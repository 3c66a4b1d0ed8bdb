#include "cli/command.h"

#include "cli/console.h"

#include <stdlib.h>
#include <strings.h>

// "6GB", "1.5 GiB", "800M", or bytes.
static bool read_size(const char *text, size_t *out, lamna_error *err) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},     {"B", 1},        {"K", 1e3}, {"KB", 1e3}, {"KiB", 0x1p10}, {"M", 1e6},
                 {"MB", 1e6}, {"MiB", 0x1p20}, {"G", 1e9}, {"GB", 1e9}, {"GiB", 0x1p30}};
    char *unit;
    const double number = strtod(text, &unit);
    for (size_t i = 0; i < LAMNA_COUNT(units); i++) {
        const double bytes = number * units[i].bytes;
        if (strcasecmp(unit + (*unit == ' '), units[i].name) != 0 ||
            !(bytes >= 1e6 && bytes < 1e18))
            continue;
        *out = (size_t)bytes;
        return true;
    }
    return lamna_fail(err, LAMNA_INVALID,
                      "--memory-limit: \"%s\" is not a size of 1MB or more, such as 6GB", text);
}

bool lamna_read_session_options(const lamna_arguments *arguments, const lamna_settings *settings,
                                lamna_session_options *out, lamna_error *err) {
    lamna_session_options options = {
        sizeof options,
        .dump = lamna_argument(arguments, "--dump"),
        .skip_passes = lamna_argument(arguments, "--skip-passes"),
        .profile = lamna_argument(arguments, "--profile") != NULL,
        .notice = lamna_console_notice,
        .ondemand = lamna_settings_is(settings, LAMNA_SET_ONDEMAND, "true"),
        .driver_counts = true,
    };
    if (lamna_settings_has(settings, LAMNA_SET_MEMORY_LIMIT) &&
        !read_size(settings->values[LAMNA_SET_MEMORY_LIMIT], &options.memory_limit, err))
        return false;
    if (lamna_settings_has(settings, LAMNA_SET_PRECISION) &&
        !lamna_precision_parse(settings->values[LAMNA_SET_PRECISION], &options.precision, err))
        return false;
    if (lamna_settings_has(settings, LAMNA_SET_DEVICE))
        options.device = settings->values[LAMNA_SET_DEVICE];
    // A file's target goes with its device, and never stands for an absent card.
    const char *const *flags = arguments->settings.values;
    if (lamna_settings_has(settings, LAMNA_SET_TARGET) &&
        (flags[LAMNA_SET_TARGET] || (options.device && !flags[LAMNA_SET_DEVICE] && !options.dump)))
        options.target = settings->values[LAMNA_SET_TARGET];
    *out = options;
    return true;
}

bool lamna_open_session(const lamna_arguments *arguments, const lamna_settings *settings,
                        lamna_session **out, lamna_error *err) {
    lamna_session_options options;
    if (!lamna_read_session_options(arguments, settings, &options, err)) return false;
    if (lamna_session_open(&options, out, err)) return true;

    // A settings file may come from another machine, but a flag is meant for this one.
    const char *const *flags = arguments->settings.values;
    if (options.target && !flags[LAMNA_SET_TARGET]) {
        const lamna_error why = *err;
        options.target = NULL;
        if (lamna_session_open(&options, out, err)) {
            lamna_console_say("The settings' target is passed over (%s).", why.message);
            return true;
        }
    }
    if (!options.device || flags[LAMNA_SET_DEVICE]) return false;
    lamna_console_say(
        "The settings' device cannot be used (%s), so the best one here takes its place.",
        err->message);
    options.device = NULL;
    return lamna_session_open(&options, out, err);
}
