// What helps to write a job, and answers without waiting for one.
#include "server/call.h"

static bool count_tokens(lamna_call *call, lamna_error *err) {
    if (!lamna_call_json(call, err)) return false;
    const char *prompt = json_string_value(json_object_get(call->json, "prompt"));
    size_t tokens, chunks;
    if (!prompt) return lamna_fail(err, LAMNA_INVALID, "give a text as \"prompt\"");
    return lamna_desk_count_tokens(&call->server->desk, prompt, &tokens, &chunks, err) &&
           lamna_answer_json(
               call, json_pack("{si si}", "tokens", (int)tokens, "chunks", (int)chunks), err);
}

static bool make_hint(lamna_call *call, lamna_error *err) {
    lamna_control control = {sizeof control, .low = 100, .high = 200};
    const char *image, *hint;
    if (!lamna_call_json(call, err)) return false;
    if (json_unpack(call->json, "{ss ss s?F s?F}", "image", &image, "hint", &hint, "low",
                    &control.low, "high", &control.high) != 0 ||
        (strcmp(hint, "canny") != 0 && strcmp(hint, "scribble") != 0))
        return lamna_fail(err, LAMNA_INVALID,
                          "give {\"image\": FILE, \"hint\": \"canny\" or \"scribble\"}");
    control.hint = strcmp(hint, "canny") == 0 ? LAMNA_HINT_CANNY : LAMNA_HINT_SCRIBBLE;

    lamna_mapping source = {0};
    lamna_buffer png = {0};
    char *file = NULL;
    bool ok = lamna_gallery_open(call->server->output, image, &source, err);
    if (ok) lamna_append(&png, source.data, source.size);
    ok = ok && lamna_buffer_check(&png, err) &&
         lamna_treat_picture(call->server, &png, (lamna_treatment){0}, &control, err) &&
         lamna_call_keep_input(call, &png, (lamna_treatment){0}, &file, err) &&
         lamna_answer_json(call, json_pack("{ss}", "file", file), err);
    lamna_free(file);
    lamna_buffer_release(&png);
    lamna_file_unmap(&source);
    return ok;
}

// Opening a model reads only its configs.
static json_t *read_defaults(lamna_desk *desk, const char *path, lamna_error *err) {
    if (!*path) {
        lamna_error_set(err, LAMNA_NOT_FOUND, "the default model comes with the first job");
        return NULL;
    }
    lamna_session *session = lamna_desk_enter(desk, err);
    if (!session) return NULL;
    lamna_model *model = NULL;
    json_t *defaults =
        lamna_model_open(session, path, NULL, &model, err) ? lamna_json_defaults(model) : NULL;
    lamna_model_close(model);
    lamna_desk_leave(desk);
    return defaults;
}

static bool get_defaults(lamna_call *call, lamna_error *err) {
    json_t *models = lamna_catalogue(call->server, LAMNA_HELD_MODELS);
    const char *path = lamna_catalogue_path(models, lamna_call_query(call, "model"), err);
    json_t *defaults = path ? lamna_open_defaults(call->server, path) : NULL;
    if (path && !defaults) defaults = read_defaults(&call->server->desk, path, err);
    json_decref(models);
    return defaults && lamna_answer_json(call, defaults, err);
}

static bool unload(lamna_call *call, lamna_error *err) {
    static const lamna_held kinds[] = {LAMNA_HELD_MODELS, LAMNA_HELD_CHATS, LAMNA_HELD_UPSCALERS};
    if (!lamna_call_json(call, err)) return false;
    const json_t *asked = json_object_get(call->json, "model");
    const char *name = json_string_value(asked);
    if (asked && !name) return lamna_fail(err, LAMNA_INVALID, "\"model\" must be a name");

    size_t count = lamna_server_unload(call->server, name);
    for (size_t i = 0; name && count == 0 && i < LAMNA_COUNT(kinds); i++) {
        json_t *catalogue = lamna_catalogue(call->server, kinds[i]);
        const char *path = lamna_catalogue_path(catalogue, name, NULL);
        if (path) count = lamna_server_unload(call->server, path);
        json_decref(catalogue);
    }
    if (count > 0) lamna_log_say(&call->server->log, "Unloaded %s.", name ? name : "all models");
    return lamna_answer_json(call, json_pack("{si}", "unloaded", (int)count), err);
}

const lamna_route lamna_aid_routes[] = {
    {"POST", "/api/tokens", count_tokens, "Count a prompt's tokens"},
    {"POST", "/api/hints", make_hint, "Keep what a ControlNet would be shown of a picture"},
    {"GET", "/api/defaults", get_defaults, "Give the settings that a model suggests"},
    {"POST", "/api/unload", unload, "Close a model, or all, and free their memory"},
    {0},
};
