// Host memory: single allocations, growing arrays, and pools that are freed at once.
#pragma once

#include "base/error.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define LAMNA_COUNT(array) (sizeof(array) / sizeof *(array))
#define LAMNA_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LAMNA_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t lamna_ceil_div(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t lamna_round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

// Zeroed. A count of 0 succeeds.
void *lamna_alloc(size_t count, size_t size, lamna_error *err);
// Not zeroed, aligned for any vector unit, and on huge pages where it is large.
void *lamna_alloc_large(size_t bytes, lamna_error *err);
void lamna_free(void *memory);

char *lamna_strdup(const char *text, lamna_error *err);
LAMNA_PRINTF(2) char *lamna_format(lamna_error *err, const char *format, ...);
char *lamna_vformat(lamna_error *err, const char *format, va_list arguments);

// A growing array: `LAMNA_LIST(int) sizes = {0};`, released by `lamna_free(sizes.items)`.
#define LAMNA_LIST(type)                                                                           \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

// Makes room for `needed` items in the array whose pointer stands at `items`.
bool lamna_reserve(void *items, size_t *capacity, size_t needed, size_t size, lamna_error *err);

// Appends an item, or returns false.
#define LAMNA_PUSH(list, err, ...)                                                                 \
    (lamna_reserve(&(list).items, &(list).capacity, (list).count + 1, sizeof *(list).items, err)   \
         ? ((list).items[(list).count] = (__VA_ARGS__), (list).count++, true)                      \
         : false)

// Starts as {0}. What it hands out is zeroed, and stays in place until the pool is released.
typedef struct {
    struct lamna_pool_block *newest;
} lamna_pool;

void *lamna_pool_alloc(lamna_pool *pool, size_t count, size_t size, lamna_error *err);
void *lamna_pool_copy(lamna_pool *pool, const void *data, size_t bytes, lamna_error *err);
char *lamna_pool_strdup(lamna_pool *pool, const char *text, lamna_error *err);
void lamna_pool_release(lamna_pool *pool);
