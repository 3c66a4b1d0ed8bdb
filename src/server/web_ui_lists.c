// What AUTOMATIC1111's clients ask to fill their menus.
#include "server/call.h"

#include "base/program.h"
#include "base/system.h"

#include <lamna/scheduler.h>

static const char *const schedules[][2] = {{"automatic", "Automatic"},
                                           {"uniform", "Uniform"},
                                           {"karras", "Karras"},
                                           {"exponential", "Exponential"},
                                           {"sgm_uniform", "SGM Uniform"}};

static bool list_held(lamna_call *call, lamna_held held, lamna_error *err) {
    json_t *entries = lamna_catalogue(call->server, held), *list = json_array(), *entry;
    size_t i, size;
    json_array_foreach(entries, i, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        const char *path = json_string_value(json_object_get(entry, "path"));
        const char *title = lamna_library_title(*path ? path : name, &size);
        json_array_append_new(list, held == LAMNA_HELD_LORAS
                                        ? json_pack("{ss% ss% ss s{}}", "name", title, size,
                                                    "alias", title, size, "path", path, "metadata")
                                        : json_pack("{ss ss% ss sn sn sn}", "title", name,
                                                    "model_name", title, size, "filename", path,
                                                    "hash", "sha256", "config"));
    }
    json_decref(entries);
    return lamna_answer_json(call, list, err);
}

static bool list_models(lamna_call *call, lamna_error *err) {
    return list_held(call, LAMNA_HELD_MODELS, err);
}

static bool list_vaes(lamna_call *call, lamna_error *err) {
    return list_held(call, LAMNA_HELD_VAES, err);
}

static bool list_loras(lamna_call *call, lamna_error *err) {
    return list_held(call, LAMNA_HELD_LORAS, err);
}

// The web UI lists "None" first, and the latent modes apart.
static bool list_upscalers(lamna_call *call, lamna_error *err) {
    json_t *entries = lamna_catalogue(call->server, LAMNA_HELD_UPSCALERS);
    json_array_set_new(entries, 0, json_pack("{ss}", "name", "None"));
    json_array_insert_new(entries, 2, json_pack("{ss}", "name", "Nearest"));
    json_t *entry;
    size_t i;
    json_array_foreach(entries, i, entry) {
        json_t *path = i > 2 ? json_object_get(entry, "path") : NULL;
        json_object_update_new(entry, json_pack("{sn sO? sn sn}", "model_name", "model_path", path,
                                                "model_url", "scale"));
    }
    return lamna_answer_json(call, entries, err);
}

static bool list_latent_modes(lamna_call *call, lamna_error *err) {
    return lamna_answer_json(call, json_pack("[{ss}]", "name", "Latent"), err);
}

static bool list_samplers(lamna_call *call, lamna_error *err) {
    json_t *list = json_array();
    const lamna_scheduler_info *s;
    for (size_t i = 0; (s = lamna_scheduler_at(i)); i++) {
        json_t *aliases = json_array();
        for (const char *const *alias = s->aliases; *alias; alias++)
            json_array_append_new(aliases, json_string(*alias));
        json_array_append_new(
            list, json_pack("{ss so s{}}", "name", s->name, "aliases", aliases, "options"));
    }
    return lamna_answer_json(call, list, err);
}

static bool list_schedules(lamna_call *call, lamna_error *err) {
    json_t *list = json_array();
    for (size_t i = 0; i < LAMNA_COUNT(schedules); i++)
        json_array_append_new(list, json_pack("{ss ss sn si sb}", "name", schedules[i][0], "label",
                                              schedules[i][1], "aliases", "default_rho", -1,
                                              "need_inner_model", false));
    return lamna_answer_json(call, list, err);
}

// The models folder is read anew for every request.
static bool refresh(lamna_call *call, lamna_error *err) {
    return lamna_answer_json(call, json_null(), err);
}

static bool list_embeddings(lamna_call *call, lamna_error *err) {
    json_t *entries = lamna_catalogue(call->server, LAMNA_HELD_EMBEDDINGS), *entry;
    json_t *loaded = json_object();
    size_t i, size;
    json_array_foreach(entries, i, entry) {
        const char *title =
            lamna_library_title(json_string_value(json_object_get(entry, "path")), &size);
        json_object_setn_new(loaded, title, size,
                             json_pack("{sn sn sn sn sn}", "step", "sd_checkpoint",
                                       "sd_checkpoint_name", "shape", "vectors"));
    }
    json_decref(entries);
    return lamna_answer_json(call, json_pack("{so s{}}", "loaded", loaded, "skipped"), err);
}

static bool list_scripts(lamna_call *call, lamna_error *err) {
    return lamna_answer_json(
        call, json_pack("{s[s] s[s]}", "txt2img", "controlnet", "img2img", "controlnet"), err);
}

// Clients ask for these as they start, and Lamna has none of them.
static bool list_nothing(lamna_call *call, lamna_error *err) {
    return lamna_answer_json(call, json_array(), err);
}

static bool list_flags(lamna_call *call, lamna_error *err) {
    const lamna_server *server = call->server;
    // clang-format off
    return lamna_answer_json(call, json_pack("{sb ss si sb so so so}",
        "api", true,
        "server_name", server->options.host,
        "port", server->listener.port,
        "listen", !server->listener.is_loopback,
        "cors_allow_origins", lamna_json_any_text(server->options.origins),
        "models_dir", lamna_json_any_text(server->models),
        "output_dir", lamna_json_any_text(server->output)), err);
    // clang-format on
}

static json_t *usage(size_t free, size_t used) {
    return json_pack("{sI sI sI}", "free", (json_int_t)free, "used", (json_int_t)used, "total",
                     (json_int_t)free + (json_int_t)used);
}

static bool memory(lamna_call *call, lamna_error *err) {
    lamna_worker *worker = call->server->crew.workers[0];
    lamna_residence *home = &worker->runner.residence;
    lamna_counters c = {sizeof c};
    lamna_lock_enter(&home->lock);
    lamna_session_counters(home->session, &c);
    const size_t room = lamna_session_room(home->session);
    lamna_lock_leave(&home->lock);
    json_t *card = lamna_is_cpu(worker->uri)
                       ? json_pack("{ss}", "error", "unavailable")
                       : json_pack("{so s{sI sI}}", "system", usage(room, c.device_bytes),
                                   "allocated", "current", (json_int_t)c.device_bytes, "peak",
                                   (json_int_t)c.peak_device_bytes);
    return lamna_answer_json(call,
                             json_pack("{so so}", "ram",
                                       usage(lamna_memory_available(), lamna_program_memory()),
                                       "cuda", card),
                             err);
}

static bool unload(lamna_call *call, lamna_error *err) {
    lamna_server_unload(call->server, NULL);
    return lamna_answer_json(call, json_object(), err);
}

const lamna_route lamna_web_ui_list_routes[] = {
    {"GET", "/sdapi/v1/sd-models", list_models, "AUTOMATIC1111: list the models"},
    {"GET", "/sdapi/v1/sd-vae", list_vaes, "AUTOMATIC1111: list the VAEs"},
    {"GET", "/sdapi/v1/loras", list_loras, "AUTOMATIC1111: list the LoRAs"},
    {"GET", "/sdapi/v1/upscalers", list_upscalers, "AUTOMATIC1111: list the upscalers"},
    {"GET", "/sdapi/v1/latent-upscale-modes", list_latent_modes,
     "AUTOMATIC1111: list the latent ones"},
    {"GET", "/sdapi/v1/samplers", list_samplers, "AUTOMATIC1111: list the samplers"},
    {"GET", "/sdapi/v1/schedulers", list_schedules, "AUTOMATIC1111: list the noise schedules"},
    {"POST", "/sdapi/v1/refresh-checkpoints", refresh, "AUTOMATIC1111: look for new models"},
    {"POST", "/sdapi/v1/refresh-vae", refresh, "AUTOMATIC1111: look for new VAEs"},
    {"POST", "/sdapi/v1/refresh-loras", refresh, "AUTOMATIC1111: look for new LoRAs"},
    {"POST", "/sdapi/v1/unload-checkpoint", unload, "AUTOMATIC1111: close every model"},
    {"GET", "/sdapi/v1/embeddings", list_embeddings, "AUTOMATIC1111: list the textual inversions"},
    {"GET", "/sdapi/v1/scripts", list_scripts, "AUTOMATIC1111: list the scripts"},
    {"GET", "/sdapi/v1/prompt-styles", list_nothing, "AUTOMATIC1111: there are no styles"},
    {"GET", "/sdapi/v1/hypernetworks", list_nothing, "AUTOMATIC1111: there are no hypernetworks"},
    {"GET", "/sdapi/v1/face-restorers", list_nothing, "AUTOMATIC1111: there are no face restorers"},
    {"GET", "/sdapi/v1/cmd-flags", list_flags, "AUTOMATIC1111: say how the server was started"},
    {"GET", "/sdapi/v1/memory", memory, "AUTOMATIC1111: say how much memory is used"},
    {0},
};
