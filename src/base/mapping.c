#include "base/mapping.h"

#include "base/memory.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// The signal handler walks these without the lock, so they are reused and never freed.
typedef struct view {
    struct view *next;
    _Atomic uintptr_t start; // 0 when the view is free
    atomic_size_t size;
    atomic_bool has_faulted;
    int file;
    struct timespec modified;
    char *path;
} view;

static view *_Atomic views;
static lamna_lock lock = LAMNA_LOCK_INIT;
static struct sigaction earlier;
static uintptr_t page_size;

static view *view_at(const void *address) {
    for (view *v = views; v; v = v->next) {
        const uintptr_t start = v->start;
        if (start && (uintptr_t)address - start < v->size && v->start == start) return v;
    }
    return NULL;
}

static bool put_zeros(view *v, char *address) {
    char *page = address - (uintptr_t)address % page_size;
    v->has_faulted = true;
    return mmap(page, v->start + v->size - (uintptr_t)page, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

// A fault elsewhere belongs to the program, and goes where it went before.
static void on_bus_error(int number, siginfo_t *info, void *context) {
    view *v = info->si_code == BUS_ADRERR ? view_at(info->si_addr) : NULL;
    if (v && put_zeros(v, info->si_addr)) return;
    if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
        sigaction(number, &earlier, NULL);
        raise(number);
    } else if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(number, info, context);
    } else {
        earlier.sa_handler(number);
    }
}

// With the lock held.
static view *free_view(lamna_error *err) {
    for (view *v = views; v; v = v->next)
        if (!v->start) return v;
    view *v = lamna_alloc(1, sizeof *v, err);
    if (!v) return NULL;
    if (!views) {
        const struct sigaction ours = {.sa_sigaction = on_bus_error,
                                       .sa_flags = SA_SIGINFO | SA_ONSTACK};
        page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
        sigaction(SIGBUS, &ours, &earlier);
    }
    v->next = views;
    views = v;
    return v;
}

// On success, the view keeps the file open.
static bool add_view(int file, const char *path, const struct stat *status, lamna_mapping *out,
                     lamna_error *err) {
    const size_t size = (size_t)status->st_size;
    void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED) return lamna_fail_system(err, errno, "%s", path);

    lamna_lock_enter(&lock);
    view *v = free_view(err);
    const bool ok = v && (v->path = lamna_strdup(path, err));
    if (ok) {
        v->file = file;
        v->modified = status->st_mtim;
        v->has_faulted = false;
        v->size = size;
        v->start = (uintptr_t)data;
        *out = (lamna_mapping){data, size};
    }
    lamna_lock_leave(&lock);
    if (!ok) munmap(data, size);
    return ok;
}

bool lamna_file_map(const char *path, lamna_mapping *out, lamna_error *err) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return lamna_fail_system(err, errno, "%s", path);
    struct stat status;
    bool ok = false;
    if (fstat(file, &status) != 0) {
        lamna_error_system(err, errno, "%s", path);
    } else if (!S_ISREG(status.st_mode)) {
        lamna_error_system(err, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE, "%s", path);
    } else if (status.st_size == 0) {
        *out = (lamna_mapping){(const unsigned char *)"", 0};
        ok = true;
    } else if (add_view(file, path, &status, out, err)) {
        return true;
    }
    close(file);
    return ok;
}

void lamna_file_unmap(lamna_mapping *mapping) {
    lamna_lock_enter(&lock);
    view *v = mapping->size ? view_at(mapping->data) : NULL;
    if (v) {
        v->start = 0;
        close(v->file);
        lamna_free(v->path);
    }
    lamna_lock_leave(&lock);
    if (v) munmap((void *)mapping->data, mapping->size);
    *mapping = (lamna_mapping){0};
}

bool lamna_mapping_check(const void *address, lamna_error *err) {
    const view *v = view_at(address);
    struct stat now;
    if (!v) return true;
    if (fstat(v->file, &now) == 0 &&
        ((size_t)now.st_size != v->size || now.st_mtim.tv_sec != v->modified.tv_sec ||
         now.st_mtim.tv_nsec != v->modified.tv_nsec))
        return lamna_fail(err, LAMNA_DAMAGED,
                          "%s was changed while it was in use; open it again once it is whole",
                          v->path);
    return !v->has_faulted ||
           lamna_fail(err, LAMNA_DAMAGED, "%s could not be read; check its disk, and open it again",
                      v->path);
}

bool lamna_mapping_is_current(const void *address) {
    const view *v = view_at(address);
    struct stat ours, named;
    const bool replaced = v && fstat(v->file, &ours) == 0 && stat(v->path, &named) == 0 &&
                          (ours.st_ino != named.st_ino || ours.st_dev != named.st_dev);
    return !replaced && lamna_mapping_check(address, NULL);
}
