// JSON as Python writes it, which allows Infinity and NaN.
#pragma once

#include "base/buffer.h"

#include <jansson.h>

enum { LAMNA_LARGEST_JSON = 32 << 20 }; // bytes; Jansson limits nesting to 2048 levels

// Each gives an object. Infinities are read as 1e308 with their sign, and NaN as null.
json_t *lamna_json_parse(const char *text, size_t size, lamna_error *err);
json_t *lamna_json_read(const char *path, lamna_error *err);
// Leaves NULL in `out`, and succeeds, where the folder has no such file.
bool lamna_json_read_in(const char *folder, const char *name, json_t **out, lamna_error *err);

// After Jansson has parsed to `value`: false if it ran out of memory, which it does not say itself.
bool lamna_json_had_memory(const json_t *value, const json_error_t *fault, lamna_error *err);

// Appends the value, formatted by Jansson's `flags`.
void lamna_json_print(lamna_buffer *out, const json_t *value, size_t flags);
// The same, but 0.00085 is not written 0.00084999999999999995 unless some number needs such digits.
void lamna_json_print_short(lamna_buffer *out, const json_t *object, size_t flags);
bool lamna_json_write_in(const char *folder, const char *name, const json_t *object,
                         lamna_error *err);

// A string of any bytes, such as a path. Where they are not UTF-8, all but ASCII becomes "?".
json_t *lamna_json_string(const char *text);

// Takes `value` over. Fails where that is NULL, as Jansson's constructors return without memory.
bool lamna_json_set(json_t *object, const char *key, json_t *value, lamna_error *err);
bool lamna_json_push(json_t *array, json_t *value, lamna_error *err);
bool lamna_json_made(const json_t *value, lamna_error *err);

// The string under `key`; empty where there is none.
const char *lamna_json_text(const json_t *object, const char *key);
