// Values that several APIs read and write.
#include "server/call.h"

#include "base/text.h"

#include <openssl/evp.h>
#include <stdlib.h>

// A seed is a string, because JavaScript would round it.
static json_t *setting_value(lamna_setting_type type, const char *value) {
    if (type == LAMNA_AS_WHOLE) return json_integer(strtoll(value, NULL, 10));
    if (type == LAMNA_AS_NUMBER) return json_real(strtod(value, NULL));
    if (type == LAMNA_AS_SWITCH) return json_boolean(strcmp(value, "true") == 0);
    if (type != LAMNA_AS_NAMES) return lamna_json_any_text(value);
    json_t *list = json_array();
    const char *line;
    for (size_t size; (line = lamna_next_line(&value, &size));)
        json_array_append_new(list, json_stringn(line, size));
    return list;
}

json_t *lamna_json_settings(const lamna_settings *settings) {
    json_t *object = json_object();
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
        if (lamna_settings_has(settings, id))
            json_object_set_new(object, lamna_setting_table[id].key,
                                setting_value(lamna_setting_table[id].type, settings->values[id]));
    return object;
}

bool lamna_json_says(const json_t *object, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

json_t *lamna_json_choices(const char *text, size_t size) {
    json_t *list = json_array();
    for (const char *end = text + size, *bar; text < end; text = bar + 1) {
        if (!(bar = memchr(text, '|', (size_t)(end - text)))) bar = end;
        json_array_append_new(list, json_stringn(text, (size_t)(bar - text)));
    }
    return list;
}

json_t *lamna_json_defaults(const lamna_model *model) {
    lamna_request request = {sizeof request};
    lamna_settings settings = {0};
    lamna_model_defaults(model, &request);
    json_t *defaults =
        lamna_settings_complete(&settings, &request, NULL) ? lamna_json_settings(&settings) : NULL;
    lamna_settings_release(&settings);
    return defaults;
}

json_t *lamna_json_error(const lamna_error *error) {
    static const char *const types[] = {"ok",          "invalid",     "not_found", "damaged",
                                        "unsupported", "unavailable", "denied",    "no_memory",
                                        "io",          "cancelled",   "busy",      "numeric",
                                        "device",      "internal",    "device"};
    return json_pack("{so ss}", "message", lamna_json_any_text(error->message), "type",
                     error->code < LAMNA_COUNT(types) ? types[error->code] : "internal");
}

json_t *lamna_json_notices(const lamna_ticket *ticket) {
    json_t *list = json_array();
    for (size_t i = 0; i < ticket->task.settings.notices.count; i++)
        json_array_append_new(list, lamna_json_any_text(ticket->task.settings.notices.items[i]));
    for (size_t i = 0; i < ticket->notices.count; i++)
        json_array_append_new(list, lamna_json_any_text(ticket->notices.items[i]));
    return list;
}

json_t *lamna_json_base64(const void *data, size_t size) {
    unsigned char *text = lamna_alloc(size / 3 * 4 + 5, 1, NULL);
    if (!text) return NULL;
    int length = EVP_EncodeBlock(text, data, (int)size);
    json_t *value = json_stringn_nocheck((const char *)text, (size_t)length);
    lamna_free(text);
    return value;
}

bool lamna_json_read_base64(const json_t *value, lamna_buffer *out, lamna_error *err) {
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    if (lamna_after(text, "data:") && strchr(text, ',')) text = strchr(text, ',') + 1;
    size_t length = strlen(text);
    unsigned char *data = lamna_alloc(length + 1, 1, err);
    if (!data) return false;
    int size = EVP_DecodeBlock(data, (const unsigned char *)text, (int)length);
    size -= lamna_ends_with(text, "=") + lamna_ends_with(text, "==");
    if (size > 0) lamna_append(out, data, (size_t)size);
    lamna_free(data);
    if (size > 0) return lamna_buffer_check(out, err);
    return lamna_fail(err, LAMNA_INVALID, "a picture comes as base64; the server fetches no URL");
}

bool lamna_json_read_setting(const json_t *object, const char *key, lamna_settings *settings,
                             lamna_setting_id id, lamna_error *err) {
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return true;
    bool ok = json_is_string(value)
                  ? lamna_settings_set(settings, id, json_string_value(value), err)
              : json_is_integer(value)
                  ? lamna_settings_print(settings, id, err, "%lld", json_integer_value(value))
              : json_is_real(value)
                  ? lamna_settings_print(settings, id, err, "%.17g", json_real_value(value))
                  : lamna_fail(err, LAMNA_INVALID, "it must be one text or number");
    return ok || lamna_fail_within(err, "\"%s\"", key);
}

static bool is_harmless(const json_t *value, const char *harmless) {
    if (!json_is_true(value) && !json_is_number(value) && !json_string_length(value) &&
        !json_array_size(value) && !json_object_size(value))
        return true;
    json_t *usual = harmless ? json_loads(harmless, JSON_DECODE_ANY, NULL) : NULL;
    bool same = json_is_number(usual) && json_is_number(value)
                    ? json_number_value(usual) == json_number_value(value)
                    : json_equal(usual, value);
    json_decref(usual);
    return same;
}

bool lamna_json_refuse(const json_t *object, const lamna_unsupported *fields, size_t count,
                       lamna_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!is_harmless(json_object_get(object, fields[i].key), fields[i].harmless))
            return lamna_fail(err, LAMNA_UNSUPPORTED,
                              "\"%s\" would change the result and is not supported; leave it out",
                              fields[i].key);
    return true;
}
