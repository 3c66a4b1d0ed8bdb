#include "base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, FIRST_BLOCK = 1 << 10, POOL_BLOCK = 64 << 10 };

static void *exhausted(size_t count, size_t size, lamna_error *err) {
    lamna_error_system(err, ENOMEM, "allocating %.1f MB", (double)count * (double)size / 1e6);
    return NULL;
}

void *lamna_alloc(size_t count, size_t size, lamna_error *err) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    return memory ? memory : exhausted(count, size, err);
}

void *lamna_alloc_large(size_t bytes, lamna_error *err) {
    void *memory = NULL;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : CACHE_LINE, bytes ? bytes : 1) != 0)
        return exhausted(bytes, 1, err);
    if (huge) (void)madvise(memory, bytes, MADV_HUGEPAGE); // only a hint
    return memory;
}

void lamna_free(void *memory) {
    free(memory);
}

char *lamna_strdup(const char *text, lamna_error *err) {
    return lamna_format(err, "%s", text);
}

char *lamna_vformat(lamna_error *err, const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    int length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    if (length < 0) return exhausted(INT32_MAX, 1, err);

    char *text = lamna_alloc((size_t)length + 1, 1, err);
    if (text) (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *lamna_format(lamna_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = lamna_vformat(err, format, arguments);
    va_end(arguments);
    return text;
}

bool lamna_reserve(void *items, size_t *capacity, size_t needed, size_t size, lamna_error *err) {
    if (needed <= *capacity) return true;
    size_t grown = LAMNA_MAX(needed, *capacity * 2 + 8);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, grown, size);
    if (!memory) return exhausted(grown, size, err);
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}

struct lamna_pool_block {
    struct lamna_pool_block *older;
    size_t used, size;
    _Alignas(max_align_t) unsigned char data[];
};

void *lamna_pool_alloc(lamna_pool *pool, size_t count, size_t size, lamna_error *err) {
    if (size && count > SIZE_MAX / 2 / size) return exhausted(count, size, err);
    size_t bytes = lamna_round_up(count * size, _Alignof(max_align_t));

    struct lamna_pool_block *block = pool->newest;
    if (!block || block->size - block->used < bytes) {
        // Many pools hold only a few names, and some programs keep thousands of those.
        size_t room =
            LAMNA_MAX(bytes, block ? LAMNA_MIN(4 * block->size, POOL_BLOCK) : FIRST_BLOCK);
        block = lamna_alloc(1, sizeof *block + room, err);
        if (!block) return NULL;
        block->older = pool->newest;
        block->size = room;
        pool->newest = block;
    }
    block->used += bytes;
    return block->data + block->used - bytes;
}

void *lamna_pool_copy(lamna_pool *pool, const void *data, size_t bytes, lamna_error *err) {
    void *copy = lamna_pool_alloc(pool, bytes, 1, err);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *lamna_pool_strdup(lamna_pool *pool, const char *text, lamna_error *err) {
    return lamna_pool_copy(pool, text, strlen(text) + 1, err);
}

void lamna_pool_release(lamna_pool *pool) {
    while (pool->newest) {
        struct lamna_pool_block *block = pool->newest;
        pool->newest = block->older;
        lamna_free(block);
    }
}
