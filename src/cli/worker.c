#include "cli/nats.h"

#include "base/program.h"
#include "base/system.h"
#include "base/terminal.h"
#include "base/text.h"
#include "cli/console.h"
#include "cluster/member.h"
#include "studio/library.h"
#include "studio/worker.h"

#include <stdlib.h>

typedef struct {
    lamna_link_options link;
    lamna_runner_options running;
    int loyalty, patience;
    lamna_settings model; // that --model names
    char *folder, *name;
    const char *extra[2];
    lamna_runner runner;
    lamna_member member;
} worker;

static bool read_options(const lamna_arguments *a, worker *w, lamna_error *err) {
    const char *folder = lamna_argument(a, "--models"), *name = lamna_argument(a, "--name");
    int kept = 2;
    w->loyalty = 30;
    w->model.values[LAMNA_SET_MODEL] = a->settings.values[LAMNA_SET_MODEL];
    if (!lamna_read_link_options(a, &w->link, err) ||
        !lamna_read_session_options(a, &a->settings, &w->running.session, err) ||
        !lamna_argument_number(a, "--keep-models", 1, LAMNA_MOST_RESIDENTS, &kept, err) ||
        !lamna_argument_number(a, "--switch-after", 0, INT32_MAX, &w->loyalty, err) ||
        !lamna_argument_number(a, "--watchdog", 1, INT32_MAX, &w->patience, err))
        return false;
    if (!w->link.urls)
        return lamna_fail(err, LAMNA_INVALID, "say where the jobs are: --nats nats://HOST:4222");
    if (name && (!*name || *name == '/' || strlen(name) >= 64 || !lamna_is_printable(name)))
        return lamna_fail(err, LAMNA_INVALID, "--name takes 1 to 63 bytes of text, and no path");
    w->running.kept = (size_t)kept;
    w->link.say = lamna_console_tell;
    w->running.session.notice = NULL; // each job carries its own to its server
    if (!lamna_library_resolve(&w->model, folder, err)) return false;
    if (!folder) folder = lamna_environment("LAMNA_MODELS");
    return (w->folder = lamna_path_absolute(folder ? folder : "models", err)) != NULL;
}

static bool start(const lamna_arguments *arguments, worker *w, lamna_error *err) {
    const char *name = lamna_argument(arguments, "--name");
    const bool has_model = lamna_settings_has(&w->model, LAMNA_SET_MODEL);
    if (!lamna_residence_enter(&w->runner.residence, LAMNA_PRECISION_DEFAULT, err) ||
        (has_model && !lamna_runner_warm(&w->runner, &w->model, &lamna_console_callbacks, err)))
        return false;
    const lamna_device_info *device = lamna_session_device(w->runner.residence.session);
    w->name = name ? lamna_strdup(name, err)
                   : lamna_format(err, "%s on %.40s", device->uri, lamna_host_name().text);
    if (!w->name) return false;
    if (!w->patience) w->patience = lamna_usual_patience(device->uri);
    lamna_console_say("Lamna's worker on %s, with the models in %s. Ctrl-C stops it.", device->text,
                      w->folder);

    w->extra[0] = w->name;
    w->extra[1] = w->model.values[LAMNA_SET_MODEL];
    w->member =
        (lamna_member){w->name, &w->runner, {w->folder, w->extra, 1 + has_model}, w->loyalty};
    return lamna_member_start(&w->member, &w->link, err);
}

// A device that is lost or hung ends the program, for whatever started it to start it again. Its
// driver's own clean-up could wait for ever.
static void abandon(const char *why) {
    fprintf(stderr, "lamna: %s; another worker will take the job\n", why);
    _Exit(EXIT_FAILURE);
}

static void work_until_told(worker *w) {
    puts(w->name);
    fflush(stdout);
    for (; lamna_member_watch(&w->member); lamna_sleep(0.05)) {
        const double heard = w->runner.heard;
        if (heard > 0 && lamna_seconds() - heard > w->patience)
            abandon("the device has stopped answering");
        if (lamna_interruption()) lamna_member_stop(&w->member);
        lamna_program_stay_lean();
    }
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    worker w = {0};
    lamna_program_stay_lean();
    bool ok = read_options(arguments, &w, err);
    if (ok) {
        json_object_seed(0); // before there are threads
        ok = lamna_runner_open(&w.runner, &w.running, err) && start(arguments, &w, err);
        if (ok) work_until_told(&w);
        ok = lamna_member_close(&w.member, err) && ok;
        if (!ok && err->code == LAMNA_DEVICE_LOST) abandon(err->message);
        lamna_runner_close(&w.runner);
    }
    lamna_settings_release(&w.model);
    lamna_free(w.folder);
    lamna_free(w.name);
    return ok;
}

const lamna_command lamna_worker_command = {
    "worker",
    "",
    "draw the pictures that `lamna serve --nats` queues, on one device",
    .settings = LAMNA_SESSION_SETTINGS | 1U << LAMNA_SET_MODEL,
    .options =
        {
            {"--nats", "URL", "such as nats://HOST:4222; a NATS cluster's are joined by commas"},
            {"--models", "FOLDER", "the weights that it has; it takes only jobs that they cover"},
            {"--name", "NAME", "what jobs and the page call it; the default is DEVICE on HOST"},
            {"--keep-models", "N", "models that stay loaded; the default is 2"},
            {"--switch-after", "SECONDS", "how long another model's jobs may be passed over; 30"},
            {"--watchdog", "SECONDS", "exit when the device is silent for so long"},
            LAMNA_NATS_OPTIONS,
        },
    .run = run,
};
