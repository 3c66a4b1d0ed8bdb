// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
#include "faults/faults.h"

#include "base/thread.h"
#include "device/device.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <jansson.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Two frames are ours, and up to three more are helpers such as lamna_strdup().
enum { TOLD_APART = 6, FRAMES = 16, MOST_FILES = 128 };

static lamna_lock lock = LAMNA_LOCK_INIT;
static struct {
    fault planned;
    bool armed, fired;
    size_t calls;
    void *frames[FRAMES];
    int frame_count;
    void *callers, *held; // trees of <search.h>, whose keys are plain numbers
    size_t held_count;
} state;
static _Thread_local bool parsing;

static int by_value(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static __attribute__((noinline)) bool fails(fault_kind kind) {
    lamna_lock_enter(&lock);
    bool now = state.armed && kind == state.planned.kind;
    if (now && state.fired) {
        now = state.planned.lasts;
    } else if (now) {
        if (state.planned.number) {
            now = ++state.calls == state.planned.number;
        } else {
            void *frames[TOLD_APART] = {0};
            backtrace(frames, TOLD_APART);
            void *key;
            const lamna_hash chain = lamna_hash_bytes((lamna_hash){0}, frames, sizeof frames);
            memcpy(&key, &chain, sizeof key);
            now = !tfind(key, &state.callers, by_value) && tsearch(key, &state.callers, by_value);
        }
        if (now) state.frame_count = backtrace(state.frames, FRAMES);
        state.fired = now;
    }
    lamna_lock_leave(&lock);
    if (now) errno = kind == FAULT_FILE ? ENOSPC : ENOMEM;
    return now;
}

static void *hold(void *thing) {
    lamna_lock_enter(&lock);
    if (thing && !tfind(thing, &state.held, by_value))
        state.held_count += tsearch(thing, &state.held, by_value) != NULL;
    lamna_lock_leave(&lock);
    return thing;
}

static void release(void *thing) {
    lamna_lock_enter(&lock);
    state.held_count -= tdelete(thing, &state.held, by_value) != NULL;
    lamna_lock_leave(&lock);
}

#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, calloc, size_t count, size_t size) {
    return fails(FAULT_HOST) ? NULL : hold(__real_calloc(count, size));
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size) {
    if (fails(FAULT_HOST)) return NULL;
    release(old);
    return hold(__real_reallocarray(old, count, size));
}

WRAP(int, posix_memalign, void **out, size_t alignment, size_t size) {
    const int result = fails(FAULT_HOST) ? ENOMEM : __real_posix_memalign(out, alignment, size);
    if (result == 0) hold(*out);
    return result;
}

WRAP(void, free, void *memory) {
    release(memory);
    __real_free(memory);
}

static bool pool_fails(lamna_error *err) {
    return fails(FAULT_POOL) && !lamna_fail_system(err, ENOMEM, "growing a pool");
}

WRAP(void *, lamna_pool_alloc, lamna_pool *pool, size_t count, size_t size, lamna_error *err) {
    return pool_fails(err) ? NULL : __real_lamna_pool_alloc(pool, count, size, err);
}

WRAP(void *, lamna_pool_copy, lamna_pool *pool, const void *data, size_t size, lamna_error *err) {
    return pool_fails(err) ? NULL : __real_lamna_pool_copy(pool, data, size, err);
}

WRAP(char *, lamna_pool_strdup, lamna_pool *pool, const char *text, lamna_error *err) {
    return pool_fails(err) ? NULL : __real_lamna_pool_strdup(pool, text, err);
}

WRAP(void *, mmap, void *at, size_t size, int access, int flags, int file, off_t offset) {
    if (fails(FAULT_HOST)) return MAP_FAILED;
    void *data = __real_mmap(at, size, access, flags, file, offset);
    return data == MAP_FAILED ? data : hold(data);
}

WRAP(int, munmap, void *data, size_t size) {
    release(data);
    return __real_munmap(data, size);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
     void *context) {
    return fails(FAULT_HOST) ? EAGAIN : __real_pthread_create(thread, how, run, context);
}

// Jansson's parser drops bytes when an allocation fails within it, so it fails as a whole.
WRAP(json_t *, json_loadb, const char *text, size_t size, size_t flags, json_error_t *error) {
    if (fails(FAULT_HOST)) {
        if (error) *error = (json_error_t){.line = -1}; // as Jansson leaves it
        return NULL;
    }
    parsing = true;
    json_t *value = __real_json_loadb(text, size, flags, error);
    parsing = false;
    return value;
}

WRAP(json_t *, json_loads, const char *text, size_t flags, json_error_t *error) {
    return __wrap_json_loadb(text, strlen(text), flags, error);
}

static void *json_alloc(size_t size) {
    return !parsing && fails(FAULT_HOST) ? NULL : hold(malloc(size));
}

static __attribute__((constructor)) void watch_jansson(void) {
    json_set_alloc_funcs(json_alloc, __wrap_free);
}

static lamna_backend watched;
static const lamna_backend *backend;

static bool device_alloc(lamna_device *device, size_t bytes, lamna_address *out, lamna_error *err) {
    if (fails(FAULT_DEVICE)) return lamna_fail(err, LAMNA_NO_MEMORY, "the device is out of memory");
    return backend->alloc(device, bytes, out, err) && hold((void *)(uintptr_t) ~*out);
}

static void device_free(lamna_device *device, lamna_address address) {
    release((void *)(uintptr_t)~address); // apart from the host's addresses
    backend->free(device, address);
}

WRAP(bool, lamna_device_open_as, const char *name, const char *target, bool dumps,
     lamna_device **out, lamna_error *err) {
    if (!__real_lamna_device_open_as(name, target, dumps, out, err)) return false;
    backend = (*out)->backend;
    watched = *backend;
    watched.alloc = device_alloc;
    watched.free = device_free;
    (*out)->backend = &watched;
    return true;
}

WRAP(int, open, const char *path, int flags, ...) {
    va_list more;
    va_start(more, flags);
    const bool makes = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    const int mode = makes ? va_arg(more, int) : 0;
    va_end(more);
    return makes && fails(FAULT_FILE) ? -1 : __real_open(path, flags, mode);
}

WRAP(ssize_t, write, int file, const void *data, size_t size) {
    return fails(FAULT_FILE) ? -1 : __real_write(file, data, size);
}

// Waiting for the disk would take most of a sweep's time.
WRAP(int, fsync, __attribute__((unused)) int file) {
    return fails(FAULT_FILE) ? -1 : 0;
}

WRAP(int, mkdir, const char *path, mode_t mode) {
    return access(path, F_OK) != 0 && fails(FAULT_FILE) ? -1 : __real_mkdir(path, mode);
}

WRAP(int, rename, const char *from, const char *to) {
    return fails(FAULT_FILE) ? -1 : __real_rename(from, to);
}

WRAP(int, renameat2, int from_folder, const char *from, int folder, const char *to, unsigned how) {
    return fails(FAULT_FILE) ? -1 : __real_renameat2(from_folder, from, folder, to, how);
}

WRAP(int, linkat, int from_folder, const char *from, int folder, const char *to, int how) {
    return fails(FAULT_FILE) ? -1 : __real_linkat(from_folder, from, folder, to, how);
}

void fault_arm(fault planned) {
    lamna_lock_enter(&lock);
    state.planned = planned;
    state.armed = true;
    state.fired = false;
    state.calls = 0;
    lamna_lock_leave(&lock);
}

bool fault_disarm(void) {
    lamna_lock_enter(&lock);
    state.armed = false;
    lamna_lock_leave(&lock);
    return state.fired;
}

static void keep_key(__attribute__((unused)) void *key) {}

void fault_forget_callers(void) {
    tdestroy(state.callers, keep_key);
    state.callers = NULL;
}

void fault_print_callers(void) {
    backtrace_symbols_fd(state.frames, state.frame_count, STDERR_FILENO);
}

size_t fault_resources(void) {
    size_t count = state.held_count;
    for (int file = 0; file < MOST_FILES; file++) count += fcntl(file, F_GETFD) >= 0;
    return count;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
