// Small helpers over Jansson.
#pragma once

#include <jansson.h>

// A string, even of text that is not UTF-8; null for NULL.
json_t *lamna_json_any_text(const char *text);

const char *lamna_key_text(const json_t *object, const char *key); // "" if absent
double lamna_key_number(const json_t *object, const char *key);    // 0 if absent
size_t lamna_key_count(const json_t *object, const char *key);     // likewise
