#include "server/call.h"

#include "base/system.h"
#include "base/text.h"

#include <microhttpd.h>
#include <stdlib.h>

enum { MOST_CONNECTIONS = 512, IDLE_SECONDS = 30, FAREWELL_SECONDS = 5 };

static const lamna_route *const route_tables[] = {
    lamna_page_routes,    lamna_job_routes,    lamna_aid_routes,         lamna_gallery_routes,
    lamna_library_routes, lamna_preset_routes, lamna_chat_routes,        lamna_status_routes,
    lamna_openapi_routes, lamna_web_ui_routes, lamna_web_ui_list_routes, lamna_extras_routes,
    lamna_control_routes, lamna_shark_routes,  lamna_openai_routes,      lamna_openai_image_routes,
};

const lamna_route *lamna_route_at(size_t index) {
    for (size_t i = 0; i < LAMNA_COUNT(route_tables); i++)
        for (const lamna_route *route = route_tables[i]; route->path; route++)
            if (index-- == 0) return route;
    return NULL;
}

// `*size` is that of what the pattern's braces stand for.
static bool fits(const char *pattern, const char *path, size_t *size) {
    size_t before = strcspn(pattern, "{");
    *size = 0;
    if (strncmp(pattern, path, before) != 0) return false;
    if (!pattern[before]) return !path[before];
    *size = strcspn(path + before, lamna_after(pattern + before, "{file}") ? "" : "/");
    return *size > 0 && strcmp(strchr(pattern, '}') + 1, path + before + *size) == 0;
}

static bool find_route(lamna_call *call, lamna_error *err) {
    const char *method = strcmp(call->method, "HEAD") == 0 ? "GET" : call->method;
    const lamna_route *route, *other = NULL;
    for (size_t i = 0, size; (route = lamna_route_at(i)); i++) {
        if (!fits(route->path, call->path, &size)) continue;
        other = route;
        if (strcmp(route->method, method) != 0) continue;
        call->route = route;
        call->operand =
            lamna_format(err, "%.*s", (int)size, call->path + strcspn(route->path, "{"));
        return call->operand != NULL;
    }
    if (!other)
        return lamna_fail(err, LAMNA_NOT_FOUND, "there is no such route; /openapi.json lists them");
    call->status = MHD_HTTP_METHOD_NOT_ALLOWED;
    return lamna_fail(err, LAMNA_INVALID, "this route takes %s", other->method);
}

static bool body_fits(lamna_call *call, uint64_t size, lamna_error *err) {
    size_t most = call->route->most_body ? call->route->most_body : LAMNA_MOST_BODY;
    if (size <= most) return true;
    call->status = 413;
    return lamna_fail(err, LAMNA_INVALID, "the body is over %zu bytes; send less", most);
}

// Only what has really arrived counts, so a client that stalls takes no more than it sent.
static bool has_room_for(lamna_call *call, size_t size, lamna_error *err) {
    if (call->body.size + size <= LAMNA_MOST_BODY) return true;
    call->counted += size;
    return atomic_fetch_add(&call->server->body_bytes, size) + size <= LAMNA_MOST_BODIES ||
           lamna_fail(err, LAMNA_BUSY, "the server holds too many large requests; try again soon");
}

static unsigned status_of(lamna_code code) {
    static const unsigned statuses[] = {
        [LAMNA_INVALID] = 422,     [LAMNA_NOT_FOUND] = 404,   [LAMNA_DAMAGED] = 422,
        [LAMNA_UNSUPPORTED] = 422, [LAMNA_UNAVAILABLE] = 503, [LAMNA_DENIED] = 403,
        [LAMNA_CANCELLED] = 409,   [LAMNA_BUSY] = 429,        [LAMNA_DEVICE] = 503,
        [LAMNA_DEVICE_LOST] = 503,
    };
    return code < LAMNA_COUNT(statuses) && statuses[code] ? statuses[code] : 500;
}

bool lamna_speaks_web_ui(const char *path) {
    return lamna_after(path, "/sdapi/") || lamna_after(path, "/controlnet/");
}

static void answer_refusal(lamna_call *call) {
    if (call->status < 400) call->status = status_of(call->refusal.code);
    json_t *error = lamna_json_error(&call->refusal), *message = json_object_get(error, "message");
    json_t *answer = lamna_speaks_web_ui(call->path)
                         ? json_pack("{ss sO ss sO}", "error", "HTTPException", "detail", message,
                                     "body", "", "errors", message)
                         : json_pack("{sO}", "error", error);
    json_decref(error);
    lamna_answer_json(call, answer, NULL);
}

static void add_headers(const lamna_call *call) {
    const bool is_listed = lamna_origin_is_listed(call);
    const bool is_preflight = is_listed && strcmp(call->method, "OPTIONS") == 0;
    const char *const headers[][2] = {
        {"Cache-Control", call->is_lasting ? "private, max-age=86400" : "no-store"},
        {"Content-Security-Policy",
         "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
        {"X-Content-Type-Options", "nosniff"},
        {"Vary", "Origin"},
        {"Retry-After", call->status == 429 ? "1" : NULL},
        {"WWW-Authenticate", call->status == 401 ? "Basic realm=\"Lamna\"" : NULL},
        {"Access-Control-Allow-Origin", is_listed ? lamna_call_header(call, "Origin") : NULL},
        {"Access-Control-Allow-Methods", is_preflight ? "GET, POST, DELETE" : NULL},
        {"Access-Control-Allow-Headers",
         is_preflight ? lamna_call_header(call, "Access-Control-Request-Headers") : NULL},
    };
    for (size_t i = 0; i < LAMNA_COUNT(headers); i++)
        if (headers[i][1]) MHD_add_response_header(call->response, headers[i][0], headers[i][1]);
}

static enum MHD_Result send_answer(lamna_call *call, bool ok) {
    if (!ok) answer_refusal(call);
    if (!call->response) return MHD_NO;
    add_headers(call);
    enum MHD_Result result =
        MHD_queue_response(call->connection, call->status ? call->status : 200, call->response);
    MHD_destroy_response(call->response);
    call->response = NULL;
    return result;
}

static void count_call(lamna_server *server, bool opens) {
    lamna_lock_enter(&server->queue.lock);
    server->open_calls = opens ? server->open_calls + 1 : server->open_calls - 1;
    lamna_lock_leave(&server->queue.lock);
}

// What the headers alone can refuse is refused before any of the body is read.
static enum MHD_Result begin(lamna_call *call) {
    lamna_error *err = &call->refusal;
    if (!lamna_guard(call, err)) return send_answer(call, false);
    if (strcmp(call->method, "OPTIONS") == 0)
        return send_answer(call, lamna_answer(call, "text/plain", "", 0, err));
    const char *length = lamna_call_header(call, "Content-Length");
    if (find_route(call, err) && body_fits(call, length ? strtoull(length, NULL, 10) : 0, err))
        return MHD_YES;
    return send_answer(call, false);
}

// Runs once for the headers, once for each piece of the body, and once at its end.
static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *size, void **slot) {
    (void)version;
    lamna_call *call = *slot;
    if (!call) {
        if (!(*slot = call = lamna_alloc(1, sizeof *call, NULL))) return MHD_NO;
        *call = (lamna_call){server, connection, method, .path = lamna_strdup(path, NULL)};
        count_call(server, true);
        return call->path ? begin(call) : MHD_NO;
    }
    lamna_error *err = &call->refusal;
    if (*size > 0) {
        if (err->code == LAMNA_OK && body_fits(call, call->body.size + *size, err) &&
            has_room_for(call, *size, err))
            lamna_append(&call->body, piece, *size);
        *size = 0;
        return MHD_YES;
    }
    return send_answer(call, err->code == LAMNA_OK && lamna_buffer_check(&call->body, err) &&
                                 call->route->run(call, err));
}

static void on_end(void *server, struct MHD_Connection *connection, void **slot,
                   enum MHD_RequestTerminationCode reason) {
    (void)connection;
    (void)reason;
    lamna_call *call = *slot;
    if (!call) return;
    if (call->ticket && !call->ticket->is_listed)
        lamna_queue_cancel(&call->server->queue, call->ticket);
    lamna_ticket_release(call->ticket);
    for (size_t i = 0; i < call->scratch.count; i++) {
        lamna_file_remove(call->scratch.items[i]);
        lamna_free(call->scratch.items[i]);
    }
    lamna_free(call->scratch.items);
    call->server->body_bytes -= call->counted;
    json_decref(call->json);
    lamna_buffer_release(&call->body);
    lamna_free(call->operand);
    lamna_free(call->path);
    lamna_free(call);
    *slot = NULL;
    count_call(server, false);
}

static void on_notice(void *context, const char *text) {
    lamna_server *server = context;
    const lamna_session_options *owner = &server->options.session;
    lamna_log_say(&server->log, "%s", text);
    if (owner->notice) owner->notice(owner->context, text);
}

static void on_finished(void *context, const lamna_ticket *t) {
    lamna_server *server = context;
    const char *model = t->task.settings.values[LAMNA_SET_MODEL];
    size_t size;
    model = lamna_library_title(model && *model ? model : "the default model", &size);
    if (lamna_is_enlargement(&t->task.settings)) size = strlen(model = "an upscaler");
    lamna_log_say(&server->log, "Job %s, with %.*s on %s: %s after %.2f s%s%s.", t->id, (int)size,
                  model, *t->device ? t->device : "no device", lamna_job_state_name(t->state),
                  t->seconds, t->state == LAMNA_JOB_FAILED ? ": " : "",
                  t->state == LAMNA_JOB_FAILED ? t->error.message : "");
}

static bool open_crew(lamna_server *server, lamna_error *err) {
    const lamna_server_options *o = &server->options;
    server->crew = (lamna_crew){&server->queue,
                                {o->session, (size_t)o->kept_models, o->most_side, o->deadline},
                                o->patience,
                                o->nats.urls != NULL};
    server->crew.options.session.notice = on_notice;
    server->crew.options.session.context = server;
    server->queue.finished = on_finished;
    server->queue.context = server;
    return lamna_crew_open(&server->crew, err);
}

static void on_news(void *context, const char *text) {
    lamna_server *server = context;
    const lamna_link_options *owner = &server->options.nats;
    lamna_log_say(&server->log, "%s", text);
    if (owner->say) owner->say(owner->context, text);
}

static bool open_office(lamna_server *server, lamna_error *err) {
    const lamna_server_options *o = &server->options;
    lamna_link_options nats = o->nats;
    nats.say = on_news;
    nats.context = server;
    server->office = (lamna_office){&server->queue, o->lease, o->deadline, o->most_side};
    return lamna_office_open(&server->office, &nats, err);
}

bool lamna_server_open(lamna_server *server, const lamna_server_options *options,
                       lamna_error *err) {
    server->options = *options;
    lamna_log_init(&server->log);
    lamna_desk_init(&server->desk);
    if (!lamna_listen(options->host, options->port, &server->listener, err)) return false;
    if (!server->listener.is_loopback && !options->api_key && !options->is_open_to_all)
        return lamna_fail(err, LAMNA_INVALID,
                          "other machines can reach %s; give --api-key KEY, or --no-api-key to let "
                          "anyone in",
                          options->host);

    lamna_output_place output;
    if (!(server->models = lamna_path_absolute(options->models, err)) ||
        !(server->output = lamna_path_absolute(options->output, err)) ||
        !lamna_output_open(server->output, &output, err))
        return false;
    if (output.is_file)
        return lamna_fail(err, LAMNA_INVALID, "%s names a picture; give a folder", options->output);
    server->has_queue = true;
    return lamna_queue_open(&server->queue, server->output, (size_t)options->queue_limit, err) &&
           open_crew(server, err) && (!options->nats.urls || open_office(server, err));
}

static bool warm(lamna_server *server, const char *size, const lamna_callbacks *callbacks,
                 lamna_error *err) {
    lamna_settings settings = {0};
    bool ok = (!*size || lamna_settings_set_size(&settings, size, err)) &&
              lamna_admit(server, &settings, err) &&
              lamna_crew_warm(&server->crew, &settings, callbacks, err);
    lamna_settings_release(&settings);
    return ok;
}

// A model that the owner named is opened now, so that a wrong name stops the server from starting.
static bool warm_up(lamna_server *server, const lamna_callbacks *callbacks, lamna_error *err) {
    if (server->options.nats.urls) return true;
    if (server->options.model && !warm(server, "", callbacks, err)) return false;
    for (const char *list = server->options.warm; list && *(list += strspn(list, ", "));) {
        char size[32];
        const size_t length = strcspn(list, ",");
        snprintf(size, sizeof size, "%.*s", (int)length, list);
        if (!warm(server, size, callbacks, err)) return lamna_fail_within(err, "--warm %s", size);
        lamna_log_say(&server->log, "Warmed up at %s.", size);
        list += length;
    }
    return true;
}

bool lamna_server_start(lamna_server *server, const lamna_callbacks *callbacks, lamna_error *err) {
    json_object_seed(0); // before there are threads
    lamna_inputs_tidy(server->output);
    lamna_gallery_start(&server->gallery, server->output, &server->log);
    lamna_downloads_init(&server->downloads, server->models, &server->log);
    if (!warm_up(server, callbacks, err) ||
        !lamna_queue_restore(&server->queue, lamna_admit, server, err))
        return false;

    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, server->listener.descriptor,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_COMPLETED, on_end, server,
        MHD_OPTION_END);
    // clang-format on
    if (!server->daemon) return lamna_fail(err, LAMNA_INTERNAL, "libmicrohttpd did not start");
    server->listener.descriptor = -1; // the daemon's now
    return lamna_crew_start(&server->crew, err) &&
           (!server->office.queue || lamna_office_start(&server->office, err));
}

size_t lamna_server_unload(lamna_server *server, const char *name) {
    return lamna_crew_unload(&server->crew, name) + lamna_office_unload(&server->office, name);
}

bool lamna_server_watch(lamna_server *server) {
    lamna_crew_watch(&server->crew);
    return !server->office.queue || lamna_link_check(&server->office.link, NULL);
}

static void let_answers_out(lamna_server *server) {
    lamna_lock_enter(&server->queue.lock);
    for (double until = lamna_seconds() + FAREWELL_SECONDS;
         server->open_calls > 0 && lamna_seconds() < until;)
        lamna_lock_wait_for(&server->queue.lock, 0.01);
    lamna_lock_leave(&server->queue.lock);
}

bool lamna_server_stop(lamna_server *server, lamna_error *err) {
    if (!server->crew.queue) return true;
    const bool ok = lamna_crew_stop(&server->crew, err) &&
                    (!server->office.queue || lamna_office_stop(&server->office, err));
    let_answers_out(server);
    return ok;
}

void lamna_server_close(lamna_server *server) {
    if (server->daemon) MHD_stop_daemon(server->daemon);
    lamna_office_close(&server->office);
    lamna_crew_close(&server->crew);
    if (server->options.host) lamna_desk_release(&server->desk);
    lamna_downloads_release(&server->downloads);
    lamna_gallery_stop(&server->gallery);
    if (server->options.host) lamna_log_release(&server->log);
    if (server->has_queue) lamna_queue_release(&server->queue);
    if (server->listener.port) lamna_listener_close(&server->listener);
    lamna_settings_release(&server->web_ui_options);
    lamna_free(server->models);
    lamna_free(server->output);
}
