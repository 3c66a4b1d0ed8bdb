#include "cli/command.h"

#include "base/file.h"
#include "base/system.h"
#include "cli/console.h"
#include "studio/formats.h"
#include "studio/library.h"
#include "studio/order.h"
#include "studio/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MOST_PHASES = 16 };

typedef struct {
    const lamna_arguments *arguments;
    lamna_settings settings;
    lamna_output_place output;
    lamna_session *session;
    lamna_model *model;
    lamna_order order;

    size_t saved;
    lamna_buffer images, profile; // `images` is the inside of a JSON list
    double began, open_seconds, save_seconds, phase_seconds[MOST_PHASES];
} job;

static void show_notices(const lamna_settings *settings) {
    for (size_t i = 0; i < settings->notices.count; i++)
        lamna_console_notice(NULL, settings->notices.items[i]);
}

// The file first, then the command line over it.
static bool gather_settings(const lamna_arguments *arguments, lamna_settings *out,
                            lamna_error *err) {
    const char *file = lamna_argument(arguments, "--settings");
    const char *size = lamna_argument(arguments, "--size");
    const char *const *flags = arguments->settings.values;
    if (file && !(lamna_settings_load(out, file, err) && lamna_library_drop_absent(out, err)))
        return false;

    // Whoever changes the batch or the seed no longer wants that one picture of it.
    if (out->values[LAMNA_SET_BATCH_POSITION] &&
        (flags[LAMNA_SET_BATCH_SIZE] || flags[LAMNA_SET_BATCH_COUNT] || flags[LAMNA_SET_SEED]))
        out->values[LAMNA_SET_BATCH_POSITION] = out->values[LAMNA_SET_BATCH_SIZE] = NULL;

    if (size && !lamna_settings_set_size(out, size, err)) return lamna_fail_within(err, "--size");
    if (arguments->operands.count &&
        !lamna_settings_set(out, LAMNA_SET_PROMPT, arguments->operands.items[0], err))
        return lamna_fail_within(err, "the prompt");
    if (!out->values[LAMNA_SET_PROMPT])
        return lamna_fail(err, LAMNA_INVALID, "say what to draw: lamna generate \"a sailboat\"");
    return lamna_settings_merge(out, &arguments->settings, err) && lamna_order_check(out, err);
}

// What can fail quickly comes first.
// They are decoded only once the model is open, which may take a long download.
static bool find_picture(const lamna_settings *settings, lamna_setting_id id, lamna_error *err) {
    return !lamna_settings_has(settings, id) || lamna_file_exists(settings->values[id]) ||
           lamna_fail_system(err, errno, "%s", settings->values[id]);
}

static bool prepare(job *j, lamna_error *err) {
    const char *place = lamna_argument(j->arguments, "--output");
    if (!gather_settings(j->arguments, &j->settings, err)) return false;
    show_notices(&j->settings);
    if (!lamna_library_resolve(&j->settings, lamna_argument(j->arguments, "--models"), err) ||
        !find_picture(&j->settings, LAMNA_SET_INIT, err) ||
        !find_picture(&j->settings, LAMNA_SET_MASK, err) ||
        !lamna_output_open(place ? place : LAMNA_DEFAULT_OUTPUT, &j->output, err))
        return false;

    const lamna_model_options options = {
        sizeof options,
        .callbacks = &lamna_console_callbacks,
        .vae = j->settings.values[LAMNA_SET_VAE],
        .ema = lamna_settings_is(&j->settings, LAMNA_SET_EMA, "true"),
    };
    if (!lamna_open_session(j->arguments, &j->settings, &j->session, err) ||
        !lamna_model_open(j->session, j->settings.values[LAMNA_SET_MODEL], &options, &j->model,
                          err) ||
        !lamna_order_make(&j->settings, j->session, j->model, &j->order, err))
        return false;
    j->open_seconds = lamna_seconds() - j->began;
    show_notices(&j->order.settings);

    const lamna_request *r = &j->order.request;
    const lamna_device_info *device = lamna_session_device(j->session);
    lamna_console_say("%s, %dx%d, %d step%s, %s on %s => %s", lamna_model_describe(j->model)->title,
                      r->width, r->height, r->steps, r->steps == 1 ? "" : "s",
                      j->order.settings.values[LAMNA_SET_PRECISION], device->text, device->uri);
    return true;
}

static void announce(job *j, const char *path, const lamna_picture *picture) {
    lamna_print(&j->images, "%s{\"path\": ", j->saved++ ? ", " : "");
    lamna_write_json_string(&j->images, path, strlen(path));
    lamna_print(&j->images, ", \"seed\": %" PRIu64, picture->seed);
    if (j->order.request.variation_strength > 0)
        lamna_print(&j->images, ", \"variation_seed\": %" PRIu64, picture->variation_seed);
    lamna_print(&j->images, ", \"width\": %d, \"height\": %d}", picture->width, picture->height);
    if (lamna_argument(j->arguments, "--json")) return;
    lamna_console_clear();
    puts(path);
    fflush(stdout);
}

static bool save(job *j, const lamna_result *result, size_t index, lamna_error *err) {
    const lamna_picture *picture = lamna_result_picture(result, index);
    lamna_settings record = {0};
    char *path = NULL;
    double began = lamna_seconds();
    bool ok = lamna_order_record(&j->order, result, index, &record, err) &&
              lamna_output_save(&j->output, picture, &record, &path, err);
    j->save_seconds += lamna_seconds() - began;
    if (path) announce(j, path, picture);
    lamna_free(path);
    lamna_settings_release(&record);
    return ok;
}

static bool run_batch(job *j, size_t batch, lamna_error *err) {
    char title[64];
    snprintf(title, sizeof title, "batch %zu/%zu", batch + 1, j->order.batch_count);
    lamna_console_title(j->order.batch_count > 1 ? title : "");

    const lamna_request request = lamna_order_request(&j->order, batch);
    lamna_result *result = NULL;
    if (!lamna_generate(j->model, &request, &lamna_console_callbacks, &result, err)) return false;
    for (int phase = 0; phase < MOST_PHASES && lamna_phase_name(phase); phase++)
        j->phase_seconds[phase] += lamna_result_seconds(result, phase);
    if (batch == 0) lamna_print(&j->profile, "%s", lamna_result_profile(result));

    bool ok = true;
    for (size_t i = 0; ok && i < lamna_result_count(result); i++)
        if (j->order.only < 0 || (size_t)j->order.only == i) ok = save(j, result, i, err);
    lamna_result_free(result);
    return ok;
}

static void write_field(lamna_buffer *out, const char *key, const char *text) {
    lamna_print(out, ", \"%s\": ", key);
    lamna_write_json_string(out, text, strlen(text));
}

// Written out, because a seed is too large for Jansson's integers.
static bool print_json(job *j, lamna_error *err) {
    lamna_buffer out = {0};
    lamna_print(&out, "{\"images\": [%s], \"seconds\": {\"open\": %.4f", j->images.data,
                j->open_seconds);
    for (int phase = LAMNA_PHASE_PREPARE; phase < MOST_PHASES && lamna_phase_name(phase); phase++)
        lamna_print(&out, ", \"%s\": %.4f", lamna_phase_name(phase), j->phase_seconds[phase]);
    lamna_print(&out, ", \"save\": %.4f, \"total\": %.4f}", j->save_seconds,
                lamna_seconds() - j->began);
    write_field(&out, "model", j->order.settings.values[LAMNA_SET_MODEL]);
    write_field(&out, "device", lamna_session_device(j->session)->uri);
    if (j->profile.size) write_field(&out, "profile", j->profile.data);

    bool ok = lamna_buffer_check(&out, err);
    if (ok) printf("%s}\n", out.data);
    lamna_buffer_release(&out);
    return ok;
}

static bool report(job *j, lamna_error *err) {
    lamna_console_say("%zu picture%s in %.2f s", j->saved, j->saved == 1 ? "" : "s",
                      lamna_seconds() - j->began);
    if (!lamna_buffer_check(&j->images, err) || !lamna_buffer_check(&j->profile, err)) return false;
    if (lamna_argument(j->arguments, "--json")) return print_json(j, err);
    fputs(j->profile.data, stdout);
    return true;
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    job j = {arguments, .began = lamna_seconds()};
    bool ok = prepare(&j, err);
    for (size_t batch = 0; ok && batch < j.order.batch_count; batch++)
        ok = run_batch(&j, batch, err);
    // Pictures that were saved are reported even if a later one failed.
    if (j.saved > 0) ok = report(&j, ok ? err : NULL) && ok;

    lamna_buffer_release(&j.images);
    lamna_buffer_release(&j.profile);
    lamna_order_release(&j.order);
    lamna_model_close(j.model);
    lamna_session_close(j.session);
    lamna_settings_release(&j.settings);
    return ok;
}

const lamna_command lamna_generate_command = {
    "generate",
    "[PROMPT]",
    "draw pictures, and print where they were saved",
    .most = 1,
    .settings = UINT64_MAX,
    .options =
        {
            {"--output", "FILE|FOLDER",
             "a .png, .jpg or .webp file; the default is the folder " LAMNA_DEFAULT_OUTPUT, "-o"},
            {"--settings", "FILE|PRESET", "start from a JSON file, a picture or a preset"},
            {"--size", "WxH", "the width and the height at once"},
            {"--models", "FOLDER", "where to look for files that are given by name alone"},
            LAMNA_JSON_OPTION,
            LAMNA_SESSION_OPTIONS,
        },
    .run = run,
};
