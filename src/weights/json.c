#include "weights/json.h"

#include "base/file.h"
#include "base/text.h"

static const struct {
    const char *word, *json;
} python_words[] = {{"Infinity", "1e308"}, {"NaN", "null"}};

static void make_strict(const char *text, size_t size, lamna_buffer *out) {
    size_t copied = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') quoted = !quoted;
        if (quoted && text[i] == '\\') i++;
        for (size_t w = 0; !quoted && w < LAMNA_COUNT(python_words); w++) {
            size_t length = strlen(python_words[w].word);
            if (size - i < length || memcmp(text + i, python_words[w].word, length) != 0) continue;
            lamna_append(out, text + copied, i - copied);
            lamna_print(out, "%s", python_words[w].json);
            copied = i + length;
        }
    }
    lamna_append(out, text + copied, size - copied);
}

bool lamna_json_had_memory(const json_t *value, const json_error_t *fault, lamna_error *err) {
    return *fault->text || lamna_json_made(value, err);
}

json_t *lamna_json_parse(const char *text, size_t size, lamna_error *err) {
    size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    lamna_buffer strict = {0};
    make_strict(text + mark, size - mark, &strict);

    json_t *value = NULL;
    if (lamna_buffer_check(&strict, err)) {
        json_error_t fault;
        value = json_loadb(strict.data, strict.size, JSON_ALLOW_NUL, &fault);
        if (!value && lamna_json_had_memory(value, &fault, err))
            lamna_error_set(err, LAMNA_DAMAGED, "not valid JSON (line %d: %s)", fault.line,
                            lamna_is_printable(fault.text) ? fault.text : "unexpected bytes");
    }
    lamna_buffer_release(&strict);
    if (!value || json_is_object(value)) return value;
    json_decref(value);
    lamna_error_set(err, LAMNA_DAMAGED, "not a JSON object");
    return NULL;
}

json_t *lamna_json_read(const char *path, lamna_error *err) {
    lamna_buffer text = {0};
    json_t *value = NULL;
    if (lamna_file_read(path, LAMNA_LARGEST_JSON, &text, err)) {
        value = lamna_json_parse(text.data, text.size, err);
        if (!value && err)
            lamna_error_set(err, err->code, "%s: %s%s", path, err->message,
                            err->code == LAMNA_DAMAGED ? "; download it again" : "");
    }
    lamna_buffer_release(&text);
    return value;
}

bool lamna_json_read_in(const char *folder, const char *name, json_t **out, lamna_error *err) {
    *out = NULL;
    char *path = lamna_format(err, "%s/%s", folder, name);
    if (!path) return false;
    bool present = lamna_file_exists(path);
    if (present) *out = lamna_json_read(path, err);
    lamna_free(path);
    return !present || *out;
}

void lamna_json_print(lamna_buffer *out, const json_t *value, size_t flags) {
    if (json_dump_callback(value, lamna_append_piece, out, flags) != 0) out->failed = true;
}

void lamna_json_print_short(lamna_buffer *out, const json_t *object, size_t flags) {
    size_t rounded = flags | JSON_REAL_PRECISION(15);
    lamna_buffer trial = {0};
    lamna_json_print(&trial, object, rounded);
    json_t *again = trial.failed ? NULL : json_loadb(trial.data, trial.size, JSON_ALLOW_NUL, NULL);
    out->failed |= !again;
    lamna_json_print(out, object, json_equal(object, again) ? rounded : flags);
    json_decref(again);
    lamna_buffer_release(&trial);
}

bool lamna_json_write_in(const char *folder, const char *name, const json_t *object,
                         lamna_error *err) {
    lamna_buffer text = {0};
    lamna_json_print_short(&text, object, JSON_INDENT(2));
    lamna_print(&text, "\n");
    char *path = lamna_format(err, "%s/%s", folder, name);
    bool ok = path && lamna_buffer_check(&text, err) &&
              lamna_file_write(path, text.data, text.size, LAMNA_REPLACE, err);
    lamna_free(path);
    lamna_buffer_release(&text);
    return ok;
}

json_t *lamna_json_string(const char *text) {
    json_t *value = json_string(text);
    char *plain = value ? NULL : lamna_strdup(text, NULL);
    for (char *c = plain; c && *c; c++)
        if (*c & 0x80) *c = '?';
    if (plain) value = json_string(plain);
    lamna_free(plain);
    return value;
}

bool lamna_json_made(const json_t *value, lamna_error *err) {
    return value || lamna_fail(err, LAMNA_NO_MEMORY, "out of memory");
}

bool lamna_json_set(json_t *object, const char *key, json_t *value, lamna_error *err) {
    return json_object_set_new(object, key, value) == 0 || lamna_json_made(NULL, err);
}

bool lamna_json_push(json_t *array, json_t *value, lamna_error *err) {
    return json_array_append_new(array, value) == 0 || lamna_json_made(NULL, err);
}

const char *lamna_json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
