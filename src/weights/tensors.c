#include "weights/assemble.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

lamna_tensors *lamna_tensors_new(const char *origin, lamna_error *err) {
    lamna_tensors *set = lamna_alloc(1, sizeof *set, err);
    if (!set) return NULL;
    set->owners = 1;
    set->origin = lamna_pool_strdup(&set->pool, origin, err);
    set->metadata = json_object();
    if (set->origin && set->metadata) return set;
    lamna_tensors_close(set);
    lamna_error_set(err, LAMNA_NO_MEMORY, "out of memory");
    return NULL;
}

lamna_tensors *lamna_tensors_retain(lamna_tensors *set) {
    atomic_fetch_add(&set->owners, 1);
    return set;
}

void lamna_tensors_close(lamna_tensors *set) {
    if (!set || atomic_fetch_sub(&set->owners, 1) > 1) return;
    for (size_t i = 0; i < set->lenders.count; i++) lamna_tensors_close(set->lenders.items[i]);
    lamna_free(set->lenders.items);
    lamna_file_unmap(&set->mapping);
    lamna_table_release(&set->by_name);
    lamna_free(set->tensors.items);
    json_decref(set->metadata);
    lamna_pool_release(&set->pool);
    lamna_free(set);
}

bool lamna_tensors_borrow(lamna_tensors *set, lamna_tensors *lender, lamna_error *err) {
    if (!LAMNA_PUSH(set->lenders, err, lender)) return false;
    lamna_tensors_retain(lender);
    set->identity = lamna_hash_bytes(set->identity, &lender->identity, sizeof lender->identity);
    return true;
}

bool lamna_tensors_join(lamna_tensors *set, lamna_tensors *part, lamna_error *err) {
    if (!lamna_tensors_borrow(set, part, err)) return false;
    for (size_t i = 0; i < part->tensors.count; i++) {
        const lamna_tensor *tensor = &part->tensors.items[i];
        if (!lamna_tensors_add(set, tensor->name, tensor->shape, tensor->host, err))
            return lamna_fail_within(err, "%s", part->origin);
    }
    return true;
}

lamna_tensors *lamna_tensors_derive(lamna_tensors *lender, const char *how, lamna_error *err) {
    lamna_tensors *set = lamna_tensors_new(lender->origin, err);
    if (!set || !lamna_tensors_borrow(set, lender, err)) {
        lamna_tensors_close(set);
        return NULL;
    }
    set->identity = lamna_hash_text(set->identity, how);
    json_decref(set->metadata);
    set->metadata = json_incref(lender->metadata);
    return set;
}

lamna_tensors *lamna_tensors_below(lamna_tensors *set, const char *prefix, lamna_error *err) {
    lamna_tensors *below = lamna_tensors_derive(set, prefix, err);
    for (size_t i = 0; below && i < set->tensors.count; i++) {
        const lamna_tensor *tensor = &set->tensors.items[i];
        const char *rest = lamna_after(tensor->name, prefix);
        if (!rest || lamna_tensors_add(below, rest, tensor->shape, tensor->host, err)) continue;
        lamna_tensors_close(below);
        return NULL;
    }
    return below;
}

static lamna_hash key_of(const char *name) {
    return lamna_hash_text((lamna_hash){0}, name);
}

bool lamna_tensors_add(lamna_tensors *set, const char *name, lamna_shape shape,
                       lamna_host_tensor host, lamna_error *err) {
    if (set->tensors.count == LAMNA_MOST_TENSORS)
        return lamna_fail(err, LAMNA_DAMAGED, "over the limit of %d tensors", LAMNA_MOST_TENSORS);
    if (strlen(name) > LAMNA_LONGEST_NAME || !lamna_is_printable(name))
        return lamna_fail(err, LAMNA_DAMAGED, "a tensor's name is not text of at most %d bytes",
                          LAMNA_LONGEST_NAME);
    if (lamna_tensors_find(set, name))
        return lamna_fail(err, LAMNA_DAMAGED, "two tensors are named %s", name);

    lamna_tensor tensor = {lamna_pool_strdup(&set->pool, name, err), shape, host};
    return tensor.name && LAMNA_PUSH(set->tensors, err, tensor) &&
           lamna_table_put(&set->by_name, key_of(name), set->tensors.count - 1, err);
}

size_t lamna_tensors_count(const lamna_tensors *set) {
    return set->tensors.count;
}

const lamna_tensor *lamna_tensors_at(const lamna_tensors *set, size_t index) {
    return &set->tensors.items[index];
}

const lamna_tensor *lamna_tensors_find(const lamna_tensors *set, const char *name) {
    size_t index;
    bool found = lamna_table_find(&set->by_name, key_of(name), &index);
    return found ? &set->tensors.items[index] : NULL;
}

const lamna_tensor *lamna_tensors_findf(const lamna_tensors *set, const char *format, ...) {
    char name[LAMNA_LONGEST_NAME + 1];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return length < (int)sizeof name ? lamna_tensors_find(set, name) : NULL;
}

int lamna_tensors_run(const lamna_tensors *set, const char *before, const char *after) {
    int count = 0;
    while (lamna_tensors_findf(set, "%s%d%s", before, count, after)) count++;
    return count;
}

// NOLINTNEXTLINE(misc-no-recursion): a set borrows only from those made before it.
bool lamna_tensors_are_outdated(const lamna_tensors *set) {
    if (!set) return false;
    for (size_t i = 0; i < set->lenders.count; i++)
        if (lamna_tensors_are_outdated(set->lenders.items[i])) return true;
    return !lamna_mapping_is_current(set->mapping.data);
}

const char *lamna_tensors_origin(const lamna_tensors *set) {
    return set->origin;
}

const json_t *lamna_tensors_metadata(const lamna_tensors *set) {
    return set->metadata;
}

bool lamna_shape_extend(lamna_shape *shape, int64_t size, lamna_error *err) {
    if (shape->rank == LAMNA_MAX_RANK)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "over the limit of %d axes; Lamna runs no such model", LAMNA_MAX_RANK);
    int64_t room = LAMNA_MOST_ELEMENTS;
    for (int axis = 0; axis < shape->rank; axis++) room /= LAMNA_MAX(shape->dims[axis], 1);
    if (size < 0 || size > room) return lamna_fail(err, LAMNA_DAMAGED, "its shape is impossible");
    shape->dims[shape->rank++] = size;
    return true;
}

bool lamna_shape_from_json(const json_t *sizes, lamna_shape *out, lamna_error *err) {
    *out = (lamna_shape){0};
    if (!json_is_array(sizes)) return lamna_fail(err, LAMNA_DAMAGED, "it has no shape");
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const json_t *size = json_array_get(sizes, i);
        if (!lamna_shape_extend(out, json_is_integer(size) ? json_integer_value(size) : -1, err))
            return false;
    }
    return true;
}

json_t *lamna_shape_to_json(lamna_shape shape) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++) {
        if (json_array_append_new(sizes, json_integer(shape.dims[axis])) == 0) continue;
        json_decref(sizes);
        return NULL;
    }
    return sizes;
}

static lamna_shape without_trailing_ones(lamna_shape shape) {
    while (shape.rank > 0 && shape.dims[shape.rank - 1] == 1) shape.dims[--shape.rank] = 0;
    return shape;
}

static bool find_weight(void *context, const char *name, lamna_shape shape, lamna_host_tensor *out,
                        lamna_error *err) {
    lamna_tensors *set = context;
    if (set->invent) return set->invent(set, name, shape, out, err);

    const lamna_tensor *tensor = lamna_tensors_find(set, name);
    if (!tensor)
        return lamna_fail(err, LAMNA_NOT_FOUND,
                          "%s: the tensor %s is missing; the file is incomplete or belongs to "
                          "another model, so download the model again",
                          set->origin, name);
    if (!lamna_shape_equal(without_trailing_ones(tensor->shape), without_trailing_ones(shape)))
        return lamna_fail(err, LAMNA_DAMAGED,
                          "%s: the tensor %s has the shape %s where the model needs %s; check "
                          "that the weights and their config belong together",
                          set->origin, name, lamna_shape_text(tensor->shape).text,
                          lamna_shape_text(shape).text);
    *out = tensor->host;
    return true;
}

lamna_weight_source lamna_tensors_source(lamna_tensors *set) {
    return (lamna_weight_source){.identity = set->identity, .context = set, .find = find_weight};
}
