#include "studio/json.h"

#include "base/unicode.h"

json_t *lamna_json_any_text(const char *text) {
    json_t *value = text ? json_string(text) : json_null();
    if (value) return value;
    lamna_buffer wide = {0};
    lamna_append_latin1(&wide, text);
    value = json_string(wide.data);
    lamna_buffer_release(&wide);
    return value;
}

const char *lamna_key_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double lamna_key_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

size_t lamna_key_count(const json_t *object, const char *key) {
    json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? (size_t)count : 0;
}
