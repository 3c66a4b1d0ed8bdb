#include "pipeline/array.h"

#include "runtime/flight.h"

#include <inttypes.h>

enum { WRAPPED_ALIGNMENT = 16 };

static const lamna_dtype dtypes[] = {
    [LAMNA_ELEMENT_F32] = LAMNA_F32,   [LAMNA_ELEMENT_F16] = LAMNA_F16,
    [LAMNA_ELEMENT_BF16] = LAMNA_BF16, [LAMNA_ELEMENT_I32] = LAMNA_I32,
    [LAMNA_ELEMENT_U8] = LAMNA_U8,
};

bool lamna_type_import(lamna_array_type given, lamna_type *out, lamna_error *err) {
    if ((size_t)given.element >= LAMNA_COUNT(dtypes))
        return lamna_fail(err, LAMNA_INVALID, "there is no element type number %d",
                          (int)given.element);
    if (given.rank < 0 || given.rank > (int)LAMNA_COUNT(given.dims))
        return lamna_fail(err, LAMNA_INVALID, "an array has 0 to 6 axes, not %d", given.rank);

    *out = (lamna_type){dtypes[given.element], {given.rank}};
    double count = 1;
    for (int i = 0; i < given.rank; i++) {
        out->shape.dims[i] = given.dims[i];
        count *= (double)LAMNA_MAX(given.dims[i], 0);
    }
    return (count >= 1 && count <= INT32_MAX) ||
           lamna_fail(err, LAMNA_INVALID, "an array has 1 to 2^31 - 1 elements, which %s has not",
                      lamna_shape_text(out->shape).text);
}

lamna_array_type lamna_type_export(lamna_type type) {
    lamna_array_type out = {.rank = type.shape.rank};
    for (size_t i = 0; i < LAMNA_COUNT(dtypes); i++)
        if (dtypes[i] == type.dtype) out.element = (lamna_element)i;
    memcpy(out.dims, type.shape.dims, (size_t)out.rank * sizeof *out.dims);
    return out;
}

bool lamna_array_check(const lamna_array *array, const lamna_session *session, lamna_type type,
                       const char *role, lamna_error *err) {
    if (!array || array->session != session)
        return lamna_fail(err, LAMNA_INVALID, "%s is %s", role,
                          array ? "an array of another session" : "missing");
    if (array->type.dtype == type.dtype && lamna_shape_equal(array->type.shape, type.shape))
        return true;
    return lamna_fail(err, LAMNA_INVALID, "%s must be %s%s, but is %s%s", role,
                      lamna_dtype_name(type.dtype), lamna_shape_text(type.shape).text,
                      lamna_dtype_name(array->type.dtype),
                      lamna_shape_text(array->type.shape).text);
}

static lamna_array *new_array(lamna_session *session, lamna_array_type given, lamna_error *err) {
    lamna_type type;
    lamna_array *array =
        lamna_type_import(given, &type, err) ? lamna_alloc(1, sizeof *array, err) : NULL;
    if (array) *array = (lamna_array){session, type};
    return array;
}

bool lamna_array_create(lamna_session *session, lamna_array_type type, const void *data,
                        lamna_array **out, lamna_error *err) {
    lamna_array *array = *out = new_array(session, type, err);
    if (!array) return false;
    const size_t bytes = lamna_array_bytes(array);
    if (lamna_engine_alloc(session->engine, bytes, &array->address, err)) {
        array->memory = LAMNA_ARRAY_OWN;
        if (!data || lamna_array_write(array, data, bytes, err)) return true;
    }
    lamna_array_free(array);
    *out = NULL;
    return false;
}

bool lamna_array_wrap(lamna_session *session, lamna_array_type type, uint64_t address,
                      lamna_array **out, lamna_error *err) {
    *out = NULL;
    if (!address || address % WRAPPED_ALIGNMENT)
        return lamna_fail(err, LAMNA_INVALID,
                          "the address 0x%" PRIx64 " is null, or not a multiple of %d", address,
                          WRAPPED_ALIGNMENT);
    *out = new_array(session, type, err);
    if (*out) (*out)->address = address;
    return *out != NULL;
}

static bool import(lamna_array *array, const lamna_exported_memory *memory, lamna_error *err) {
    const size_t bytes = lamna_array_bytes(array);
    if (memory->offset % WRAPPED_ALIGNMENT)
        return lamna_fail(err, LAMNA_INVALID, "the offset %" PRIu64 " is not a multiple of %d",
                          memory->offset, WRAPPED_ALIGNMENT);
    if (memory->offset > memory->bytes || bytes > memory->bytes - memory->offset)
        return lamna_fail(err, LAMNA_INVALID,
                          "%zu bytes from %" PRIu64 " on do not fit in an allocation of %" PRIu64,
                          bytes, memory->offset, memory->bytes);
    array->memory = LAMNA_ARRAY_IMPORTED;
    return lamna_engine_import(array->session->engine, memory, bytes, &array->address, err);
}

bool lamna_array_import(lamna_session *session, lamna_array_type type,
                        const lamna_exported_memory *given, lamna_array **out, lamna_error *err) {
    lamna_exported_memory memory;
    *out = lamna_struct_read(&memory, sizeof memory, given, err) ? new_array(session, type, err)
                                                                 : NULL;
    if (*out && import(*out, &memory, err)) return true;
    lamna_free(*out);
    *out = NULL;
    return false;
}

void lamna_array_free(lamna_array *array) {
    if (array && array->memory == LAMNA_ARRAY_OWN)
        lamna_engine_free(array->session->engine, array->address, lamna_array_bytes(array));
    if (array && array->memory == LAMNA_ARRAY_IMPORTED)
        lamna_engine_forget(array->session->engine, array->address);
    lamna_free(array);
}

lamna_array_type lamna_array_describe(const lamna_array *array) {
    return lamna_type_export(array->type);
}

size_t lamna_array_bytes(const lamna_array *array) {
    return lamna_type_bytes(array->type);
}

uint64_t lamna_array_address(const lamna_array *array) {
    return array->address;
}

// One of `to` and `from` is the host's side, and the other is NULL.
static bool transfer(const lamna_array *array, void *to, const void *from, size_t bytes,
                     lamna_error *err) {
    if (bytes != lamna_array_bytes(array) || (!to && !from))
        return lamna_fail(err, LAMNA_INVALID, "the array holds %zu bytes, but got %zu",
                          lamna_array_bytes(array), to || from ? bytes : 0);
    lamna_engine *engine = array->session->engine;
    lamna_device *device = lamna_engine_device(engine);
    lamna_engine_enter(engine);
    bool ok = to ? device->backend->read(device, to, array->address, bytes, err)
                 : device->backend->write(device, array->address, from, bytes, err);
    lamna_engine_leave(engine);
    return ok;
}

bool lamna_array_write(lamna_array *array, const void *data, size_t bytes, lamna_error *err) {
    return transfer(array, NULL, data, bytes, err);
}

bool lamna_array_read(const lamna_array *array, void *data, size_t bytes, lamna_error *err) {
    return transfer(array, data, NULL, bytes, err);
}
