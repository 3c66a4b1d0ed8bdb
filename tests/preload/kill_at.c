// With KILL_AT=N, the program gets SIGKILL at its Nth change to the disk: just before the call,
// or, as the kernel may, at the first page boundary within a write.
// With KILL_AT=0 it runs on, and says how many it made.
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE = 4096 };

static atomic_long changes;

static bool is_fatal(void) {
    const char *at = getenv("KILL_AT");
    return at && ++changes == strtol(at, NULL, 10);
}

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "\nchanges: %ld\n", (long)changes);
}

#define FIND(name)                                                                                 \
    __typeof__(name) *real;                                                                        \
    memcpy(&real, &(void *){dlsym(RTLD_NEXT, #name)}, sizeof real)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
ssize_t write(int file, const void *data, size_t size) {
    FIND(write);
    struct stat status;
    if (file > STDERR_FILENO && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
        is_fatal()) {
        const size_t room = PAGE - (size_t)status.st_size % PAGE;
        if (room >= size || real(file, data, room) >= 0) raise(SIGKILL);
    }
    return real(file, data, size);
}

#define WATCH(name, parameters, arguments)                                                         \
    int name parameters {                                                                          \
        FIND(name);                                                                                \
        if (is_fatal()) raise(SIGKILL);                                                            \
        return real arguments;                                                                     \
    }

WATCH(fsync, (int file), (file))
WATCH(ftruncate, (int file, off_t size), (file, size))
WATCH(unlink, (const char *path), (path))
WATCH(symlink, (const char *from, const char *to), (from, to))
WATCH(rename, (const char *from, const char *to), (from, to))
WATCH(renameat2, (int a, const char *from, int b, const char *to, unsigned flags),
      (a, from, b, to, flags))
WATCH(linkat, (int a, const char *from, int b, const char *to, int flags), (a, from, b, to, flags))
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
