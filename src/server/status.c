// What the server says of itself.
#include "server/call.h"

#include "base/program.h"
#include "base/system.h"

#include <lamna/scheduler.h>

static bool health(lamna_call *call, lamna_error *err) {
    lamna_queue *queue = &call->server->queue;
    lamna_lock_enter(&queue->lock);
    const char *trouble = queue->fault.code == LAMNA_DEVICE_LOST ? "failed"
                          : queue->fault.code != LAMNA_OK        ? "hung"
                          : queue->is_closed                     ? "draining"
                                                                 : NULL;
    json_t *why = queue->fault.code != LAMNA_OK ? lamna_json_any_text(queue->fault.message) : NULL;
    json_int_t jobs = (json_int_t)queue->unfinished;
    lamna_lock_leave(&queue->lock);
    if (trouble) call->status = 503;
    json_t *answer =
        json_pack("{ss sI so*}", "status", trouble ? trouble : "ok", "jobs", jobs, "reason", why);
    lamna_office *cluster = &call->server->office;
    if (cluster->queue) {
        json_object_set_new(answer, "nats", json_boolean(lamna_link_is_up(&cluster->link)));
        json_object_set_new(answer, "workers",
                            json_integer((json_int_t)lamna_roster_size(&cluster->roster)));
    }
    return lamna_answer_json(call, answer, err);
}

static lamna_counters count(const lamna_residence *home) {
    lamna_counters counters = {sizeof counters};
    if (home->session) lamna_session_counters(home->session, &counters);
    return counters;
}

static bool metrics(lamna_call *call, lamna_error *err) {
    lamna_queue *queue = &call->server->queue;
    lamna_buffer out = {0};
    double memory = (double)lamna_program_memory(), models = 0, bytes = 0, seconds = 0, plans = 0;
    for (size_t i = 0; i < call->server->crew.count; i++) {
        lamna_runner *runner = &call->server->crew.workers[i]->runner;
        lamna_lock_enter(&runner->residence.lock);
        const lamna_counters counters = count(&runner->residence);
        models += (double)runner->residence.count;
        lamna_lock_leave(&runner->residence.lock);
        bytes += (double)counters.device_bytes;
        plans += (double)counters.preparations;
        seconds += runner->device_seconds;
    }
    lamna_office *cluster = &call->server->office;
    const size_t workers =
        cluster->queue ? lamna_roster_size(&cluster->roster) : call->server->crew.count;
    lamna_lock_enter(&queue->lock);
    const struct {
        const char *name, *type, *help;
        double value;
    } rows[] = {
        {"jobs", "gauge", "Jobs queued or running", (double)queue->unfinished},
        {"jobs_limit", "gauge", "Jobs that the queue holds", (double)queue->limit},
        {"jobs_refused_total", "counter", "Jobs that met a full queue", (double)queue->refused},
        {"pictures_total", "counter", "Pictures made", (double)queue->pictures},
        {"tokens_total", "counter", "Tokens made", (double)queue->tokens},
        {"busy_seconds_total", "counter", "Time spent on jobs that ended", queue->busy_seconds},
        {"workers", "gauge", "Devices that draw, here or on NATS", (double)workers},
        {"models_open", "gauge", "Models kept open", models},
        {"device_seconds_total", "counter", "Time in which a device worked on jobs", seconds},
        {"device_memory_bytes", "gauge", "What Lamna holds on its devices", bytes},
        {"plans_prepared_total", "counter", "Plans that the open sessions prepared", plans},
        {"memory_bytes", "gauge", "Host memory without mapped files", memory},
    };
    lamna_print(&out, "# HELP lamna_jobs_ended_total Jobs that ended\n"
                      "# TYPE lamna_jobs_ended_total counter\n");
    for (int state = LAMNA_JOB_DONE; state < LAMNA_JOB_STATES; state++)
        lamna_print(&out, "lamna_jobs_ended_total{state=\"%s\"} %.0f\n",
                    lamna_job_state_name(state), (double)queue->ended[state]);
    lamna_lock_leave(&queue->lock);

    for (size_t i = 0; i < LAMNA_COUNT(rows); i++)
        lamna_print(&out, "# HELP lamna_%s %s\n# TYPE lamna_%s %s\nlamna_%s %.15g\n", rows[i].name,
                    rows[i].help, rows[i].name, rows[i].type, rows[i].name, rows[i].value);
    bool ok = lamna_buffer_check(&out, err) &&
              lamna_answer(call, "text/plain; version=0.0.4", out.data, out.size, err);
    lamna_buffer_release(&out);
    return ok;
}

static json_t *schema_of(const lamna_server *server, lamna_setting_id id) {
    const lamna_setting *s = &lamna_setting_table[id];
    switch (s->type) {
    case LAMNA_AS_WHOLE:
    case LAMNA_AS_NUMBER:
        return json_pack("{ss sf sf}", "type", s->type == LAMNA_AS_WHOLE ? "integer" : "number",
                         "minimum", s->least, "maximum", lamna_setting_most(server, id));
    case LAMNA_AS_NAMES: return json_pack("{ss s{ss}}", "type", "array", "items", "type", "string");
    case LAMNA_AS_SEEDS: return json_pack("{s[ss]}", "type", "string", "integer");
    case LAMNA_AS_CHOICE:
        return json_pack("{ss so}", "type", "string", "enum",
                         lamna_json_choices(s->value_name, strlen(s->value_name)));
    case LAMNA_AS_SWITCH: return json_pack("{ss}", "type", "boolean");
    default: return json_pack("{ss}", "type", "string");
    }
}

json_t *lamna_setting_schemas(const lamna_server *server) {
    json_t *schemas = json_object();
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++) {
        if (!lamna_setting_is_offered(id)) continue;
        json_t *schema = schema_of(server, id);
        json_object_set_new(schema, "description", json_string(lamna_setting_table[id].help));
        json_object_set_new(schemas, lamna_setting_table[id].key, schema);
    }
    return schemas;
}

json_t *lamna_open_defaults(lamna_server *server, const char *path) {
    json_t *defaults = NULL;
    for (size_t w = 0; w < server->crew.count; w++) {
        lamna_residence *home = &server->crew.workers[w]->runner.residence;
        lamna_lock_enter(&home->lock);
        for (const lamna_resident *r = home->residents; r < home->residents + home->count; r++)
            if (!defaults && r->model && strcmp(r->name, path) == 0)
                defaults = lamna_json_defaults(r->model);
        lamna_lock_leave(&home->lock);
    }
    return defaults;
}

static json_t *describe_device(lamna_server *server, lamna_worker *worker) {
    static const char *const states[] = {"idle", "busy", "hung", "lost"};
    static const char *const kinds[] = {"model", "chat_model", "upscaler"};
    lamna_lock_enter(&server->queue.lock);
    const lamna_worker_state state = lamna_worker_state_of(worker);
    lamna_lock_leave(&server->queue.lock);

    lamna_residence *home = &worker->runner.residence;
    json_t *models = json_array();
    lamna_lock_enter(&home->lock);
    for (const lamna_resident *r = home->residents; r < home->residents + home->count; r++)
        json_array_append_new(models,
                              json_pack("{ss ss}", "path", r->name, "kind", kinds[r->trade]));
    // clang-format off
    json_t *device = json_pack("{ss so ss ss sI so}",
        "uri", worker->uri,
        "name", lamna_json_any_text(worker->name),
        "state", states[state],
        "precision", lamna_precision_name(home->options.precision),
        "memory_bytes", (json_int_t)count(home).device_bytes,
        "models", models);
    // clang-format on
    lamna_lock_leave(&home->lock);
    return device;
}

// A cluster's workers draw every picture, so they stand in the place of this machine's devices.
static void describe_workers(lamna_roster *roster, json_t *devices, json_t *precision) {
    json_t *workers = lamna_roster_list(roster), *w;
    size_t i;
    json_array_clear(devices);
    json_array_foreach(workers, i, w) {
        const char *name = lamna_key_text(w, "name");
        if (i == 0) json_string_set(precision, lamna_key_text(w, "precision"));
        // clang-format off
        json_array_append_new(devices, json_pack("{ss ss++ ss ss sI sO}",
            "uri", name,
            "name", name, ": ", lamna_key_text(w, "device"),
            "state", json_is_true(json_object_get(w, "busy")) ? "busy" : "idle",
            "precision", lamna_key_text(w, "precision"),
            "memory_bytes", (json_int_t)lamna_key_count(w, "memory_bytes"),
            "models", json_object_get(w, "models")));
        // clang-format on
    }
    json_decref(workers);
}

static json_t *holdings(lamna_server *server, lamna_held held) {
    json_t *entries = lamna_catalogue(server, held), *entry;
    size_t i;
    json_array_foreach(entries, i, entry) {
        json_t *defaults =
            lamna_open_defaults(server, json_string_value(json_object_get(entry, "path")));
        if (defaults) json_object_set_new(entry, "defaults", defaults);
    }
    return entries;
}

static bool studio(lamna_call *call, lamna_error *err) {
    lamna_server *server = call->server;
    json_t *schedulers = json_array(), *devices = json_array();
    for (size_t i = 0; i < server->crew.count; i++)
        json_array_append_new(devices, describe_device(server, server->crew.workers[i]));
    const json_t *first = json_array_get(devices, 0);
    json_t *name = server->office.queue ? json_string("Workers on NATS")
                                        : json_incref(json_object_get(first, "name"));
    json_t *precision = json_incref(json_object_get(first, "precision"));
    if (server->office.queue) describe_workers(&server->office.roster, devices, precision);
    for (size_t i = 0; lamna_scheduler_at(i); i++)
        json_array_append_new(schedulers, json_string(lamna_scheduler_at(i)->name));
    // clang-format off
    return lamna_answer_json(call, json_pack("{ss so so so so so so so so so so so so so}",
        "version", lamna_version(),
        "device", name,
        "precision", precision,
        "devices", devices,
        "output", lamna_json_any_text(server->output),
        "settings", lamna_setting_schemas(server),
        "schedulers", schedulers,
        "models", holdings(server, LAMNA_HELD_MODELS),
        "vaes", lamna_catalogue(server, LAMNA_HELD_VAES),
        "loras", lamna_catalogue(server, LAMNA_HELD_LORAS),
        "controlnets", lamna_catalogue(server, LAMNA_HELD_CONTROLNETS),
        "upscalers", lamna_catalogue(server, LAMNA_HELD_UPSCALERS),
        "scripts", lamna_catalogue(server, LAMNA_HELD_SCRIPTS),
        "chat_models", lamna_catalogue(server, LAMNA_HELD_CHATS)), err);
    // clang-format on
}

const lamna_route lamna_status_routes[] = {
    {"GET", "/api/studio", studio,
     "Describe the device, the settings, the schedulers and the models"},
    {"GET", "/health", health, "Answer 200 while jobs are taken and run, and 503 otherwise"},
    {"GET", "/metrics", metrics, "Give counters in Prometheus's format"},
    {0},
};
