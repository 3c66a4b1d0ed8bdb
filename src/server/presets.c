// Settings that are kept under a name. Each is the JSON that its author wrote, so `lamna generate
// --settings` reads the file too.
#include "server/call.h"

#include "base/unicode.h"
#include "server/drawer.h"
#include "studio/formats.h"

static lamna_drawer presets_of(const lamna_call *call) {
    return (lamna_drawer){call->server->output, ".presets", "preset"};
}

// One that was spoilt by hand is listed with its error, so that it can be mended.
static json_t *describe(const char *name, const char *text, bool is_built_in) {
    lamna_settings settings = {0};
    lamna_error err = {0};
    bool ok = lamna_settings_read_json(&settings, text, &err);
    json_t *notices = json_array();
    for (size_t i = 0; i < settings.notices.count; i++)
        json_array_append_new(notices, lamna_json_any_text(settings.notices.items[i]));
    // clang-format off
    json_t *preset = json_pack("{ss so sb so so* so*}",
        "name", name,
        "text", lamna_json_any_text(text),
        "built_in", is_built_in,
        "notices", notices,
        "settings", ok ? lamna_json_settings(&settings) : NULL,
        "error", ok ? NULL : lamna_json_error(&err));
    // clang-format on
    lamna_settings_release(&settings);
    return preset;
}

static void add_saved(void *presets, const char *name, const char *text) {
    json_object_set_new(presets, name, describe(name, text, false));
}

static void add_built_in(json_t *presets, const char *name) {
    lamna_settings settings = {0};
    lamna_buffer text = {0};
    if (lamna_preset_load(&settings, name, NULL)) lamna_settings_write_json(&settings, &text);
    if (text.size && lamna_buffer_check(&text, NULL))
        json_object_set_new(presets, name, describe(name, text.data, true));
    lamna_buffer_release(&text);
    lamna_settings_release(&settings);
}

// One that is saved under a built-in name stands in for it, until it is deleted.
static bool list(lamna_call *call, lamna_error *err) {
    json_t *by_name = json_object(), *presets = json_array(), *preset;
    for (size_t i = 0; lamna_preset_at(i); i++) add_built_in(by_name, lamna_preset_at(i));
    lamna_drawer_list(presets_of(call), add_saved, by_name);
    const char *name;
    json_object_foreach(by_name, name, preset) json_array_append(presets, preset);
    json_decref(by_name);
    return lamna_answer_json(call, json_pack("{so}", "presets", presets), err);
}

static bool save(lamna_call *call, lamna_error *err) {
    const char *text = call->body.data;
    lamna_settings settings = {0};
    bool ok = (lamna_is_utf8(text, call->body.size) ||
               lamna_fail(err, LAMNA_INVALID, "a preset is JSON in UTF-8")) &&
              lamna_settings_read_json(&settings, text, err) &&
              lamna_drawer_write(presets_of(call), call->operand, text, err);
    lamna_settings_release(&settings);
    return ok && lamna_answer_json(call, describe(call->operand, text, false), err);
}

static bool delete_one(lamna_call *call, lamna_error *err) {
    return lamna_drawer_remove(presets_of(call), call->operand, err) &&
           lamna_answer_json(call, json_object(), err);
}

const lamna_route lamna_preset_routes[] = {
    {"GET", "/api/presets", list, "List the presets, each as text and as settings"},
    {"POST", "/api/presets/{name}", save, "Keep the body, settings as JSON, as a preset"},
    {"DELETE", "/api/presets/{name}", delete_one, "Delete a preset"},
    {0},
};
