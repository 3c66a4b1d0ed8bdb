#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool lamna_file_stat(const char *path, lamna_file_info *info) {
    struct stat status;
    if (stat(path, &status) != 0) return false;
    *info = (lamna_file_info){
        .is_folder = S_ISDIR(status.st_mode),
        .size = (uint64_t)status.st_size,
        .modified = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec,
    };
    return true;
}

bool lamna_file_exists(const char *path) {
    lamna_file_info info;
    return lamna_file_stat(path, &info);
}

bool lamna_is_folder(const char *path) {
    lamna_file_info info;
    return lamna_file_stat(path, &info) && info.is_folder;
}

char *lamna_path_absolute(const char *path, lamna_error *err) {
    lamna_buffer whole = {0};
    if (*path != '/') {
        char *here = getcwd(NULL, 0);
        if (!here) {
            lamna_error_system(err, errno, "the current folder");
            return NULL;
        }
        if (here[1]) lamna_print(&whole, "%s", here);
        free(here);
    }
    for (size_t size; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        if (size != 1 || *path != '.') lamna_print(&whole, "/%.*s", (int)size, path);
    }
    lamna_append(&whole, "/", whole.size == 0);
    if (!lamna_buffer_check(&whole, err)) lamna_buffer_release(&whole);
    return whole.data;
}

bool lamna_path_is_within(const char *path, const char *folder) {
    char *inner = realpath(path, NULL), *outer = realpath(folder, NULL);
    size_t size = outer && outer[1] ? strlen(outer) : 0;
    bool within = inner && outer && strncmp(inner, outer, size) == 0 && inner[size] == '/';
    free(inner);
    free(outer);
    return within;
}

bool lamna_file_read(const char *path, size_t limit, lamna_buffer *out, lamna_error *err) {
    FILE *file = fopen(path, "rbe");
    if (!file) return lamna_fail_system(err, errno, "%s", path);

    char chunk[1 << 14];
    size_t total = 0, got;
    while ((got = fread(chunk, 1, sizeof chunk, file)) && (total += got) <= limit)
        lamna_append(out, chunk, got);
    int fault = ferror(file) ? errno : 0;
    (void)fclose(file);

    if (fault) return lamna_fail_system(err, fault, "%s", path);
    if (total > limit)
        return lamna_fail(err, LAMNA_DAMAGED, "%s: over %zu bytes, too large for its kind of file",
                          path, limit);
    return lamna_buffer_check(out, err);
}

// Where the file system allows, a draft has no name until it is whole, so a process that is killed
// leaves nothing behind. Elsewhere it has a hidden one from the start.
struct lamna_draft {
    char *path, *temporary;
    int file;
};

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

// Links the nameless file, or else makes the file, under a hidden name beside its path.
static bool name_draft(lamna_draft *draft, lamna_error *err) {
    static atomic_uint serial;
    char nameless[32];
    snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", draft->file);
    for (;;) {
        char *name = lamna_format(err, "%.*s.lamna-%ld-%u.part", folder_length(draft->path),
                                  draft->path, (long)getpid(), atomic_fetch_add(&serial, 1));
        if (!name) return false;
        if (draft->file >= 0
                ? linkat(AT_FDCWD, nameless, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0
                : (draft->file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0) {
            draft->temporary = name;
            return true;
        }
        int fault = errno;
        lamna_free(name);
        if (fault != EEXIST) return lamna_fail_system(err, fault, "writing %s", draft->path);
    }
}

bool lamna_draft_open(const char *path, lamna_draft **out, lamna_error *err) {
    lamna_draft *draft = *out = lamna_alloc(1, sizeof *draft, err);
    if (!draft) return false;
    draft->file = -1;
    char *folder = lamna_format(err, "%.*s.", folder_length(path), path);
    if (folder && access("/proc/self/fd", X_OK) == 0)
        draft->file = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    bool ok = folder && (draft->path = lamna_strdup(path, err)) &&
              (draft->file >= 0 || name_draft(draft, err));
    lamna_free(folder);
    if (ok) return true;
    lamna_draft_close(draft);
    *out = NULL;
    return false;
}

bool lamna_draft_write(lamna_draft *draft, const void *data, size_t size, lamna_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(draft->file, (const char *)data + done, size - done);
        if (wrote < 0 && errno != EINTR)
            return lamna_fail_system(err, errno, "writing %s", draft->path);
        if (wrote > 0) done += (size_t)wrote;
    }
    return true;
}

// Some file systems cannot refuse a rename, and some cannot link; few can do neither.
static int rename_unless_taken(const char *from, const char *to) {
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0) return 0;
    return errno == EINVAL || errno == ENOSYS ? link(from, to) : -1;
}

bool lamna_draft_commit(lamna_draft *draft, lamna_commit_mode mode, lamna_error *err) {
    int (*move)(const char *, const char *) = mode == LAMNA_KEEP ? rename_unless_taken : rename;
    if (mode != LAMNA_DISPOSABLE && fsync(draft->file) != 0)
        return lamna_fail_system(err, errno, "writing %s", draft->path);
    if (!draft->temporary && !name_draft(draft, err)) return false;
    if (move(draft->temporary, draft->path) == 0) return true;
    if (errno == EEXIST) return lamna_fail(err, LAMNA_BUSY, "%s already exists", draft->path);
    return lamna_fail_system(err, errno, "writing %s", draft->path);
}

void lamna_draft_close(lamna_draft *draft) {
    if (!draft) return;
    if (draft->file >= 0) close(draft->file);
    if (draft->temporary) unlink(draft->temporary);
    lamna_free(draft->temporary);
    lamna_free(draft->path);
    lamna_free(draft);
}

bool lamna_file_write(const char *path, const void *data, size_t size, lamna_commit_mode mode,
                      lamna_error *err) {
    lamna_draft *draft;
    bool ok = lamna_draft_open(path, &draft, err) && lamna_draft_write(draft, data, size, err) &&
              lamna_draft_commit(draft, mode, err);
    lamna_draft_close(draft);
    return ok;
}

void lamna_file_remove(const char *path) {
    unlink(path);
}

void lamna_file_touch(const char *path) {
    utimensat(AT_FDCWD, path, NULL, 0);
}

bool lamna_folder_create(const char *path, lamna_error *err) {
    char *walk = lamna_format(err, "%s/", path);
    bool ok = walk != NULL;
    for (char *slash = walk; ok && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        int fault = mkdir(walk, 0777) == 0 ? 0 : errno == EEXIST ? ENOTDIR : errno;
        if (fault && !lamna_is_folder(walk))
            ok = lamna_fail_system(err, fault, "creating %s", walk);
    }
    lamna_free(walk);
    return ok;
}

// Each with its NUL, in one block: a long-running program's heap would keep the holes of thousands.
static bool read_names(const char *path, lamna_buffer *names, size_t *count, lamna_error *err) {
    DIR *folder = opendir(path);
    if (!folder) return lamna_fail_system(err, errno, "%s", path);
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        lamna_append(names, entry->d_name, strlen(entry->d_name) + 1);
        ++*count;
    }
    const int fault = errno;
    closedir(folder);
    return fault ? lamna_fail_system(err, fault, "%s", path) : lamna_buffer_check(names, err);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool lamna_folder_list(const char *path, bool (*visit)(void *, const char *, lamna_error *),
                       void *context, lamna_error *err) {
    lamna_buffer names = {0};
    size_t count = 0;
    const char **sorted =
        read_names(path, &names, &count, err) ? lamna_alloc(count + 1, sizeof *sorted, err) : NULL;
    bool ok = sorted != NULL;
    for (size_t i = 0, at = 0; ok && i < count; at += strlen(sorted[i++]) + 1)
        sorted[i] = names.data + at;
    if (ok) qsort(sorted, count, sizeof *sorted, by_name);
    for (size_t i = 0; ok && i < count; i++) ok = visit(context, sorted[i], err);
    lamna_free(sorted);
    lamna_buffer_release(&names);
    return ok;
}
