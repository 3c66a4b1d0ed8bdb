#include "cli/command.h"

#include "base/program.h"
#include "base/system.h"
#include "base/terminal.h"
#include "cli/console.h"
#include "cli/nats.h"
#include "server/server.h"
#include "studio/library.h"

#include <stdlib.h>
#include <string.h>

static const char *first_of(const char *a, const char *b, const char *c) {
    return a ? a : b ? b : c;
}

// Each worker has a thread of its own.
static void on_notice(void *context, const char *text) {
    static lamna_lock console = LAMNA_LOCK_INIT;
    lamna_lock_enter(&console);
    lamna_console_notice(context, text);
    lamna_lock_leave(&console);
}

// A browser sends its origin in one form, and any other would be refused without a word.
static void check_origins(const char *list) {
    while (list && *(list += strspn(list, ", "))) {
        const size_t size = strcspn(list, ", ");
        const char *host = memmem(list, size, "://", 3);
        const bool is_whole = host && strcspn(host + 3, "/*") >= (size_t)(list + size - host - 3);
        if (!is_whole && !(size == 4 && strncmp(list, "null", size) == 0))
            lamna_console_say("--allow-origin %.*s lets no page in; write each origin out, as in "
                              "http://localhost:5001.",
                              (int)size, list);
        list += size;
    }
}

static bool read_options(const lamna_arguments *a, lamna_server_options *o, lamna_error *err) {
    *o = (lamna_server_options){
        .host = first_of(lamna_argument(a, "--host"), NULL, "127.0.0.1"),
        .port = 7860,
        .api_key =
            first_of(lamna_argument(a, "--api-key"), lamna_environment("LAMNA_API_KEY"), NULL),
        .is_open_to_all = lamna_argument(a, "--no-api-key") != NULL,
        .hosts = lamna_argument(a, "--allow-host"),
        .origins = lamna_argument(a, "--allow-origin"),
        .models =
            first_of(lamna_argument(a, "--models"), lamna_environment("LAMNA_MODELS"), "models"),
        .output = first_of(lamna_argument(a, "--output"), NULL, LAMNA_DEFAULT_OUTPUT),
        .warm = lamna_argument(a, "--warm"),
        .queue_limit = 128,
        .kept_models = 2,
        .most_side = 2048,
        .lease = 15,
    };
    if (o->api_key && !*o->api_key)
        return lamna_fail(err, LAMNA_INVALID, "--api-key is empty; give a key");
    check_origins(o->origins);
    if (!lamna_read_session_options(a, &a->settings, &o->session, err)) return false;
    o->session.notice = on_notice;
    if (!lamna_read_link_options(a, &o->nats, err)) return false;
    if (o->nats.urls && o->warm)
        return lamna_fail(err, LAMNA_INVALID,
                          "with --nats this server draws nothing; leave out --warm");
    o->nats.say = lamna_console_tell;
    return lamna_argument_number(a, "--port", 0, UINT16_MAX, &o->port, err) &&
           lamna_argument_number(a, "--queue", 1, 10000, &o->queue_limit, err) &&
           lamna_argument_number(a, "--keep-models", 1, LAMNA_MOST_RESIDENTS, &o->kept_models,
                                 err) &&
           lamna_argument_number(a, "--max-side", 64, 16384, &o->most_side, err) &&
           lamna_argument_number(a, "--deadline", 1, INT32_MAX, &o->deadline, err) &&
           lamna_argument_number(a, "--lease", 1, 3600, &o->lease, err) &&
           lamna_argument_number(a, "--watchdog", 1, INT32_MAX, &o->patience, err);
}

// `names` then holds the path, or the hub id, for as long as the server needs it.
static bool find_model(const lamna_arguments *arguments, const char *name, lamna_settings *names,
                       const char **out, lamna_error *err) {
    names->values[LAMNA_SET_MODEL] = name;
    if (!lamna_library_resolve(names, lamna_argument(arguments, "--models"), err)) return false;
    *out = lamna_settings_has(names, LAMNA_SET_MODEL) ? names->values[LAMNA_SET_MODEL] : NULL;
    return true;
}

// The console is the workers' from here on, so these lines go straight to their streams.
static void serve_until_told(lamna_server *server) {
    const char *host = server->options.host;
    bool is_v6 = strchr(host, ':') != NULL;
    printf("http://%s%s%s:%d/\n", is_v6 ? "[" : "", host, is_v6 ? "]" : "", server->listener.port);
    fflush(stdout);
    for (; !lamna_interruption() && lamna_server_watch(server); lamna_sleep(0.05))
        lamna_program_stay_lean();

    lamna_queue_close(&server->queue);
    lamna_lock_enter(&server->queue.lock);
    size_t left = server->queue.unfinished;
    lamna_lock_leave(&server->queue.lock);
    if (left > 0)
        fprintf(stderr, "Finishing %zu job%s. Interrupt again to leave them for the next start.\n",
                left, left == 1 ? "" : "s");
}

static bool run(const lamna_arguments *arguments, lamna_error *err) {
    lamna_server_options options;
    lamna_settings names = {0};
    lamna_server server = {0};
    lamna_program_stay_lean();
    bool ok = read_options(arguments, &options, err);
    if (ok && options.nats.urls) lamna_program_share_heap(); // it draws nothing itself
    ok = ok &&
         find_model(arguments, arguments->settings.values[LAMNA_SET_MODEL], &names, &options.model,
                    err) &&
         find_model(arguments, lamna_argument(arguments, "--chat-model"), &names,
                    &options.chat_model, err) &&
         lamna_server_open(&server, &options, err);
    for (size_t i = 0; ok && i < server.crew.count; i++)
        if (!server.crew.workers[i]->is_spare)
            lamna_console_say("Lamna on %s, saving in %s. Ctrl-C stops it.",
                              server.crew.workers[i]->name, server.output);
    if (ok && options.nats.urls) lamna_console_say("Pictures are left to the workers on NATS.");
    ok = ok && lamna_server_start(&server, &lamna_console_callbacks, err);
    if (ok) serve_until_told(&server);

    lamna_error fault;
    if (!lamna_server_stop(&server, &fault)) {
        fprintf(stderr, "lamna: %s\n", fault.message);
        _Exit(EXIT_FAILURE); // a driver's own clean-up could wait for the device for ever
    }
    lamna_server_close(&server);
    lamna_settings_release(&names);
    return ok;
}

const lamna_command lamna_serve_command = {
    "serve",
    "",
    "serve the studio's page and its APIs, and print the address",
    .settings = LAMNA_SESSION_SETTINGS | 1U << LAMNA_SET_MODEL,
    .options =
        {
            {"--host", "ADDRESS", "where to listen; the default, 127.0.0.1, is this machine alone"},
            {"--port", "N", "the default is 7860; 0 takes any that is free"},
            {"--models", "FOLDER", "the models, VAEs and LoRAs that requests may name"},
            {"--output", "FOLDER", "the gallery; the default is " LAMNA_DEFAULT_OUTPUT, "-o"},
            {"--chat-model", "FOLDER|FILE|HUB_ID", "the default language model"},
            {"--api-key", "KEY", "what every request must bring; or set LAMNA_API_KEY"},
            {"--no-api-key", NULL, "let in anyone who can reach --host"},
            {"--allow-host", "NAMES", "names that the server goes by, as behind a proxy"},
            {"--allow-origin", "ORIGINS", "other sites whose pages may call the APIs"},
            {"--queue", "N", "jobs that may wait or run; the default is 128"},
            {"--keep-models", "N", "models that stay loaded; the default is 2"},
            {"--max-side", "N", "the largest width or height; the default is 2048"},
            {"--deadline", "SECONDS", "stop any job that runs for longer"},
            {"--watchdog", "SECONDS", "fail /health when a device is silent for so long"},
            {"--warm", "SIZES", "prepare the model at these, such as 512x512,1024x1024"},
            {"--nats", "URL", "leave pictures to each `lamna worker` on this NATS server"},
            {"--lease", "SECONDS", "a worker's silence before its job goes to another; 15"},
            LAMNA_NATS_OPTIONS,
        },
    .run = run,
};
