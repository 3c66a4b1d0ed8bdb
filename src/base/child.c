#include "base/child.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAMS = 3 };

// Each stream is a file in memory: unlike a pipe, it never fills up or raises a signal. These
// return an errno, or 0.
static int open_streams(int streams[STREAMS], const char *input) {
    for (int i = 0; i < STREAMS; i++)
        if ((streams[i] = memfd_create("lamna", MFD_CLOEXEC)) < 0) return errno;
    for (size_t done = 0, size = strlen(input); done < size;) {
        const ssize_t written = pwrite(streams[0], input + done, size - done, (off_t)done);
        if (written < 0) return errno;
        done += (size_t)written;
    }
    return 0;
}

static int start(const char *const *words, const int streams[STREAMS], pid_t *child) {
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure) return failure;
    for (int i = 0; !failure && i < STREAMS; i++)
        failure = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (!failure)
        failure = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    (void)posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static bool collect(int stream, lamna_buffer *out, lamna_error *err) {
    char piece[1 << 14];
    ssize_t size;
    for (off_t at = 0; (size = pread(stream, piece, sizeof piece, at)) > 0; at += size)
        lamna_append(out, piece, (size_t)size);
    if (size < 0)
        return lamna_fail(err, LAMNA_IO, "reading a program's output: %s", strerror(errno));
    return lamna_buffer_check(out, err);
}

bool lamna_child_run(const char *const *words, const char *input, lamna_buffer *output,
                     lamna_buffer *complaints, lamna_error *err) {
    int streams[STREAMS] = {-1, -1, -1};
    pid_t child;
    int failure = open_streams(streams, input);
    if (!failure) failure = start(words, streams, &child);
    while (!failure && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;

    bool ok = failure ? lamna_fail(err, failure == ENOMEM ? LAMNA_NO_MEMORY : LAMNA_UNAVAILABLE,
                                   "running %s: %s", words[0], strerror(failure))
                      : collect(streams[1], output, err) && collect(streams[2], complaints, err);
    for (int i = 0; i < STREAMS; i++)
        if (streams[i] >= 0) (void)close(streams[i]);
    return ok;
}
