#include "cli/command.h"

#include "cli/console.h"
#include "studio/library.h"
#include "studio/order.h"

#include <lamna/tune.h>

typedef struct {
    json_t *list; // or NULL, to print each shape
    size_t shapes, changed, refused;
    double usual_seconds, tuned_seconds;
} summary;

static json_t *describe_shape(const lamna_tuned_shape *shape) {
    json_t *schedules = json_array();
    for (const lamna_timed_schedule *s = shape->schedules; s < shape->schedules + shape->count; s++)
        json_array_append_new(
            schedules, s->refusal ? json_pack("{ss ss}", "name", s->name, "refusal", s->refusal)
                                  : json_pack("{ss sf}", "name", s->name, "seconds", s->seconds));
    return json_pack("{ss sI ss so}", "dispatch", shape->dispatch, "uses", (json_int_t)shape->uses,
                     "kept", shape->schedules[shape->kept].name, "schedules", schedules);
}

static void note_shape(void *context, const lamna_tuned_shape *shape) {
    summary *all = context;
    const lamna_timed_schedule *usual = shape->schedules, *kept = &shape->schedules[shape->kept];
    all->shapes++;
    all->changed += kept != usual;
    all->usual_seconds += usual->seconds * (double)shape->uses;
    all->tuned_seconds += kept->seconds * (double)shape->uses;
    for (const lamna_timed_schedule *s = usual; s < usual + shape->count; s++) {
        all->refused += s->refusal != NULL;
        if (s->refusal)
            lamna_console_say("%s: refused %s: %s", shape->dispatch, s->name, s->refusal);
    }
    lamna_console_clear();
    if (all->list) {
        json_array_append_new(all->list, describe_shape(shape));
        return;
    }
    if (shape->number == 1)
        printf("%7s %10s %10s %5s  %s\n", "shape", "us before", "us now", "runs", "dispatch");
    printf("%3zu/%-3zu %10.1f %10.1f %5zu  %s  (%s)\n", shape->number, shape->total,
           usual->seconds * 1e6, kept->seconds * 1e6, shape->uses, shape->dispatch, kept->name);
    fflush(stdout);
}

// A short run of such a job leaves the session with its plans.
static bool rehearse(const lamna_arguments *arguments, lamna_session **session, lamna_error *err) {
    const char *size = lamna_argument(arguments, "--size");
    lamna_settings settings = {0};
    lamna_order order = {0};
    lamna_model *model = NULL;
    lamna_result *result = NULL;
    lamna_model_options options = {sizeof options, .callbacks = &lamna_console_callbacks};
    bool ok = (!size || lamna_settings_set_size(&settings, size, err) ||
               lamna_fail_within(err, "--size")) &&
              lamna_settings_set(&settings, LAMNA_SET_PROMPT, "a sailboat", err) &&
              lamna_settings_set(&settings, LAMNA_SET_STEPS, "2", err) &&
              lamna_settings_merge(&settings, &arguments->settings, err) &&
              lamna_order_check(&settings, err) &&
              lamna_library_resolve(&settings, lamna_argument(arguments, "--models"), err) &&
              lamna_open_session(arguments, &settings, session, err) &&
              lamna_model_open(*session, settings.values[LAMNA_SET_MODEL], &options, &model, err) &&
              lamna_order_make(&settings, *session, model, &order, err) &&
              lamna_generate(model, &order.request, &lamna_console_callbacks, &result, err);
    lamna_result_free(result);
    lamna_order_release(&order);
    lamna_model_close(model);
    lamna_settings_release(&settings);
    return ok;
}

static bool conclude(const summary *all, const lamna_device_info *device, lamna_error *err) {
    if (all->shapes == 0)
        lamna_console_say(
            "%s => %s has nothing to tune: it does not run this on the portable kernels",
            device->text, device->uri);
    else
        lamna_console_say(
            "%zu of %zu shapes got faster on %s => %s; all together take %.1f ms, from %.1f",
            all->changed, all->shapes, device->text, device->uri, all->tuned_seconds * 1e3,
            all->usual_seconds * 1e3);
    if (all->refused)
        lamna_console_say("Some schedules failed, so `lamna devices --check` is worth running.");
    return !all->list || lamna_print_json(json_pack("{ss ss sO}", "device", device->uri, "name",
                                                    device->text, "shapes", all->list),
                                          err);
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    int shapes = 0, schedules = 0;
    if (!lamna_argument_number(arguments, "--shapes", 1, 1000, &shapes, err) ||
        !lamna_argument_number(arguments, "--schedules", 1, 64, &schedules, err))
        return false;
    summary all = {lamna_argument(arguments, "--json") ? json_array() : NULL};
    const lamna_tune_options options = {sizeof options,
                                        (size_t)shapes,
                                        (size_t)schedules,
                                        note_shape,
                                        lamna_console_callbacks.cancelled,
                                        &all};
    lamna_session *session = NULL;
    const bool ok = rehearse(arguments, &session, err) &&
                    lamna_session_tune(session, &options, err) &&
                    conclude(&all, lamna_session_device(session), err);
    lamna_session_close(session);
    json_decref(all.list);
    return ok;
}

const lamna_command lamna_tune_command = {
    "tune",
    "",
    "time kernels for a model and a size on this GPU, and keep the fastest",
    .settings = LAMNA_SESSION_SETTINGS | 1ULL << LAMNA_SET_MODEL | 1ULL << LAMNA_SET_WIDTH |
                1ULL << LAMNA_SET_HEIGHT | 1ULL << LAMNA_SET_GUIDANCE |
                1ULL << LAMNA_SET_BATCH_SIZE,
    .options = {{"--size", "WxH", "the width and the height at once"},
                {"--models", "FOLDER", "where to look for a model that is given by name alone"},
                {"--shapes", "N", "how many of the costliest shapes to tune; the default is 48"},
                {"--schedules", "N", "how many to try for each; the default is 12"},
                LAMNA_JSON_OPTION},
    .run = run,
};
