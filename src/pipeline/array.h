// An array's inside.
#pragma once

#include "pipeline/session.h"

#include <lamna/array.h>

struct lamna_array {
    lamna_session *session;
    lamna_type type;
    lamna_address address;
    enum { LAMNA_ARRAY_WRAPPED, LAMNA_ARRAY_OWN, LAMNA_ARRAY_IMPORTED } memory;
};

// Where that index of its first axis begins.
static inline lamna_address lamna_array_item(const lamna_array *array, size_t index) {
    return array->address +
           index * (lamna_type_bytes(array->type) / (size_t)array->type.shape.dims[0]);
}

// Between the public form of a type and the graph's.
bool lamna_type_import(lamna_array_type given, lamna_type *out, lamna_error *err);
lamna_array_type lamna_type_export(lamna_type type);

// Fails unless the array is one of that session, and of that type. `role` is "input 2".
bool lamna_array_check(const lamna_array *array, const lamna_session *session, lamna_type type,
                       const char *role, lamna_error *err);
