// Settings as one flat JSON object.
#include "studio/formats.h"

#include "base/text.h"

#include <jansson.h>
#include <stdlib.h>

#define DIGITS "0123456789"

// Keys match in any case, and with or without "_", "-" and spaces.
static bool same_key(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "_- ");
        b += strspn(b, "_- ");
        if (!*a || !*b || (*a | 0x20) != (*b | 0x20)) return !*a && !*b;
    }
}

// SHARK Studio writes "nothing" in many ways: null, "None", "", [null], {}, {"model": []}.
static bool is_nothing(json_t *value) {
    const char *text = json_string_value(value), *key;
    json_t *item;
    size_t i;
    json_array_foreach(value, i, item) {
        if (!is_nothing(item)) return false;
    }
    json_object_foreach(value, key, item) {
        if (!is_nothing(item)) return false;
    }
    return text ? !*text || strcmp(text, "None") == 0
                : !json_is_number(value) && !json_is_true(value);
}

static bool write_scalar(const json_t *value, lamna_buffer *out, lamna_error *err) {
    if (json_is_string(value))
        lamna_print(out, "%s", json_string_value(value));
    else if (json_is_integer(value))
        lamna_print(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        lamna_print(out, "%.17g", json_real_value(value));
    else if (json_is_boolean(value))
        lamna_print(out, "%s", json_is_true(value) ? "true" : "false");
    else if (!json_is_null(value))
        return lamna_fail(err, LAMNA_INVALID, "it must be one text or number");
    return lamna_buffer_check(out, err);
}

// Names in lists at any depth, or as {"name": weight}.
static bool read_names(lamna_settings *settings, lamna_setting_id id, json_t *value,
                       lamna_error *err) {
    const char *key;
    json_t *item;
    size_t i;
    json_array_foreach(value, i, item) {
        if (!read_names(settings, id, item, err)) return false;
    }
    json_object_foreach(value, key, item) {
        char *weighted = lamna_format(err, "%s:%.15g", key, json_number_value(item));
        bool ok =
            weighted && (json_is_number(item) ? lamna_settings_add(settings, id, weighted, err)
                                              : read_names(settings, id, item, err));
        lamna_free(weighted);
        if (!ok) return false;
    }
    if (json_is_number(value) || json_is_boolean(value))
        return lamna_fail(err, LAMNA_INVALID, "it must be a list of names");
    return !json_is_string(value) ||
           lamna_settings_add(settings, id, json_string_value(value), err);
}

static bool read_value(lamna_settings *settings, lamna_setting_id id, json_t *value,
                       lamna_error *err) {
    lamna_setting_type type = lamna_setting_table[id].type;
    if (type == LAMNA_AS_NAMES) return read_names(settings, id, value, err);
    if (json_array_size(value) == 1) value = json_array_get(value, 0);
    if (type != LAMNA_AS_TEXT && !json_is_false(value) && is_nothing(value)) return true;
    if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0)) return true;
    if (json_is_boolean(value) && type <= LAMNA_AS_NAME)
        return lamna_fail(err, LAMNA_INVALID, "it must be text");

    lamna_buffer text = {0};
    bool list = type == LAMNA_AS_SEEDS && json_is_array(value);
    bool ok = list || write_scalar(value, &text, err);
    for (size_t i = 0; ok && list && i < json_array_size(value); i++) {
        lamna_print(&text, ",");
        ok = write_scalar(json_array_get(value, i), &text, err);
    }
    ok = ok && lamna_settings_set(settings, id, text.data, err);
    lamna_buffer_release(&text);
    return ok;
}

static bool read_version(lamna_settings *settings, json_t *value, lamna_error *err) {
    (void)settings;
    double version =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
    return version <= LAMNA_SETTINGS_VERSION ||
           lamna_fail(err, LAMNA_UNSUPPORTED, "these settings need a newer Lamna; update it");
}

// It gives way to custom_weights, wherever in the file that stands.
static bool read_base_model(lamna_settings *settings, json_t *value, lamna_error *err) {
    if (lamna_settings_has(settings, LAMNA_SET_MODEL)) return true;
    if (!read_value(settings, LAMNA_SET_MODEL, value, err)) return false;
    return !lamna_settings_is(settings, LAMNA_SET_MODEL, "stabilityai/stable-diffusion-xl-1.0") ||
           lamna_settings_set(settings, LAMNA_SET_MODEL, "stabilityai/stable-diffusion-xl-base-1.0",
                              err);
}

// In SHARK Studio these are LoRAs, in a list or an object. One text is Lamna's flag of that name.
static bool read_embeddings(lamna_settings *settings, json_t *value, lamna_error *err) {
    return read_value(settings, json_is_string(value) ? LAMNA_SET_EMBEDDINGS : LAMNA_SET_LORAS,
                      value, err);
}

// Lists of models, hints and strengths, on whose scale 50 is as trained. The panel saves its mode
// and default strength even when no model is chosen.
static bool read_controlnets(lamna_settings *settings, json_t *value, lamna_error *err) {
    json_t *inner = json_object_get(value, "controlnets"), *model;
    if (inner) value = inner;
    json_t *models = json_is_object(value) ? json_object_get(value, "model") : value;
    const char *mode = json_string_value(json_object_get(value, "control_mode"));
    if (!json_is_array(models) && !is_nothing(models))
        return lamna_fail(err, LAMNA_INVALID, "its \"model\" must be a list");

    size_t i;
    json_array_foreach(models, i, model) {
        const char *hint = json_string_value(json_array_get(json_object_get(value, "hint"), i));
        const json_t *strength = json_array_get(json_object_get(value, "strength"), i);
        if (is_nothing(model)) continue;
        if (!hint || !json_is_string(model))
            return lamna_fail(err, LAMNA_INVALID, "each \"model\" needs a picture in \"hint\"");
        char *entry = lamna_format(err, "%s:%s:%.15g:mode=%s", json_string_value(model), hint,
                                   json_is_number(strength) ? json_number_value(strength) / 50 : 1,
                                   mode ? mode : "balanced");
        bool ok = entry && lamna_settings_add(settings, LAMNA_SET_CONTROLS, entry, err);
        lamna_free(entry);
        if (!ok) return false;
    }
    return true;
}

// SHARK Studio's keys, those of its 1.0 sidecars, and the names of Lamna's flags.
static const struct {
    const char *key;
    lamna_setting_id id;
} aliases[] = {
    {"custom_weights", LAMNA_SET_MODEL},
    {"custom_vae", LAMNA_SET_VAE},
    {"lora", LAMNA_SET_LORAS},
    {"neg_prompt", LAMNA_SET_NEGATIVE},
    {"negative", LAMNA_SET_NEGATIVE},
    {"cfg_scale", LAMNA_SET_GUIDANCE},
    {"guidance", LAMNA_SET_GUIDANCE},
    {"sd_init_image", LAMNA_SET_INIT},
    {"init", LAMNA_SET_INIT},
    {"resample", LAMNA_SET_RESAMPLE},
    {"control", LAMNA_SET_CONTROLS},
    {"hires", LAMNA_SET_HIRES_SCALE},
};

// Those without a reader do not change a picture.
static const struct {
    const char *key;
    bool (*read)(lamna_settings *settings, json_t *value, lamna_error *err);
} other_keys[] = {
    {"version", read_version},
    {"base_model_id", read_base_model},
    {"variant", read_base_model},
    {"embeddings", read_embeddings},
    {"controlnets", read_controlnets},
    {"compiled_pipeline"},
    {"repeatable_seeds"},
    {"use_base_vae"},
    {"max_length"},
    {"output"},
};

static bool read_key(lamna_settings *settings, const char *key, json_t *value, bool *known,
                     lamna_error *err) {
    *known = true;
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
        if (same_key(key, lamna_setting_table[id].key)) return read_value(settings, id, value, err);
    for (size_t i = 0; i < LAMNA_COUNT(aliases); i++)
        if (same_key(key, aliases[i].key)) return read_value(settings, aliases[i].id, value, err);
    for (size_t i = 0; i < LAMNA_COUNT(other_keys); i++)
        if (same_key(key, other_keys[i].key))
            return !other_keys[i].read || other_keys[i].read(settings, value, err);
    *known = false;
    return true;
}

static bool read_object(lamna_settings *settings, json_t *object, lamna_error *err) {
    lamna_buffer unknown = {0};
    const char *key;
    json_t *value;
    bool ok = true, any = json_object_size(object) == 0;
    json_object_foreach(object, key, value) {
        bool known;
        ok = read_key(settings, key, value, &known, err) || lamna_fail_within(err, "\"%s\"", key);
        if (!ok) break;
        if (!known) lamna_print(&unknown, "%s\"%s\"", unknown.size ? ", " : "", key);
        any |= known;
    }
    ok = ok && lamna_buffer_check(&unknown, err) &&
         (any || lamna_fail(err, LAMNA_INVALID,
                            "none of its keys is a setting, such as \"prompt\" or \"steps\""));
    if (ok && unknown.size)
        ok = lamna_settings_note(settings, err, "These settings are unknown and were left out: %s",
                                 unknown.data);
    lamna_buffer_release(&unknown);
    return ok;
}

// Jansson's integers have 63 bits and a seed has 64, so the longest numbers are put in quotes.
static void quote_long_numbers(const char *text, lamna_buffer *out) {
    for (bool quoted = false; *text;) {
        size_t size = quoted ? 1U + (*text == '\\' && text[1]) : strspn(text, DIGITS "+-.eE");
        size = LAMNA_MAX(size, 1);
        bool quote = size > 18 && strspn(text + 1, DIGITS) == size - 1;
        lamna_append(out, "\"", quote);
        lamna_append(out, text, size);
        lamna_append(out, "\"", quote);
        quoted ^= *text == '"';
        text += size;
    }
}

bool lamna_settings_read_json(lamna_settings *settings, const char *text, lamna_error *err) {
    lamna_buffer quoted = {0};
    quote_long_numbers(text, &quoted);
    if (!lamna_buffer_check(&quoted, err)) {
        lamna_buffer_release(&quoted);
        return false;
    }
    json_error_t fault;
    json_t *object = json_loads(quoted.data, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
    lamna_buffer_release(&quoted);

    bool ok = json_is_object(object) && read_object(settings, object, err);
    if (!object)
        lamna_error_set(err, LAMNA_DAMAGED, "line %d is not valid JSON (%s); correct it",
                        LAMNA_MAX(fault.line, 1), fault.text);
    else if (!json_is_object(object))
        lamna_error_set(err, LAMNA_DAMAGED, "settings are one JSON object, like {\"steps\": 20}");
    json_decref(object);
    return ok;
}

void lamna_write_json_string(lamna_buffer *out, const char *text, size_t size) {
    json_t *string = json_stringn(text, size);
    out->failed |= json_dump_callback(string, lamna_append_piece, out, JSON_ENCODE_ANY) != 0;
    json_decref(string);
}

static void write_value(lamna_setting_type type, const char *value, lamna_buffer *out) {
    bool list = type == LAMNA_AS_NAMES || (type == LAMNA_AS_SEEDS && strchr(value, '\n'));
    if (type == LAMNA_AS_TEXT || type == LAMNA_AS_NAME || type == LAMNA_AS_CHOICE) {
        lamna_write_json_string(out, value, strlen(value));
        return;
    }
    lamna_append(out, "[", list);
    size_t size;
    for (const char *line; (line = lamna_next_line(&value, &size));) {
        if (type == LAMNA_AS_NAMES)
            lamna_write_json_string(out, line, size);
        else
            lamna_append(out, line, size);
        if (*value) lamna_print(out, ", ");
    }
    lamna_append(out, "]", list);
}

void lamna_settings_write_json(const lamna_settings *settings, lamna_buffer *out) {
    lamna_print(out, "{\n  \"version\": %d", LAMNA_SETTINGS_VERSION);
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++) {
        const lamna_setting *s = &lamna_setting_table[id];
        if (!settings->values[id] || (!*settings->values[id] && s->type != LAMNA_AS_TEXT)) continue;
        lamna_print(out, ",\n  \"%s\": ", s->key);
        write_value(s->type, settings->values[id], out);
    }
    lamna_print(out, "\n}\n");
}
