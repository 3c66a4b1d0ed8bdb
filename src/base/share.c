#include "base/share.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

void lamna_handle_close(lamna_handle *handle) {
    if (handle->open) close(handle->descriptor);
    *handle = (lamna_handle){0};
}

static bool open_to_write(const char *path, int flags, lamna_handle *out, lamna_error *err) {
    int descriptor = open(path, flags | O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    *out = (lamna_handle){descriptor >= 0, descriptor};
    return out->open || lamna_fail_system(err, errno, "writing %s", path);
}

bool lamna_file_lock(const char *path, lamna_handle *out, lamna_error *err) {
    if (!open_to_write(path, 0, out, err)) return false;
    bool taken = flock(out->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // Some holders remove the file as they let go, and a lock on a removed file excludes nobody.
    struct stat status;
    if (!taken && (fstat(out->descriptor, &status) != 0 || status.st_nlink > 0)) return true;
    lamna_handle_close(out);
    return lamna_fail(err, LAMNA_BUSY, "another program holds %s", path);
}

bool lamna_file_continue(const char *path, uint64_t kept, lamna_handle *out, lamna_error *err) {
    return open_to_write(path, O_APPEND, out, err) &&
           (ftruncate(out->descriptor, (off_t)kept) == 0 ||
            lamna_fail_system(err, errno, "writing %s", path));
}

bool lamna_handle_write(lamna_handle handle, const char *path, const void *data, size_t size,
                        lamna_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(handle.descriptor, (const char *)data + done, size - done);
        if (wrote < 0 && errno != EINTR) return lamna_fail_system(err, errno, "writing %s", path);
        if (wrote > 0) done += (size_t)wrote;
    }
    return true;
}

bool lamna_handle_sync(lamna_handle handle, const char *path, lamna_error *err) {
    return fsync(handle.descriptor) == 0 || lamna_fail_system(err, errno, "writing %s", path);
}

bool lamna_file_move(const char *from, const char *to, lamna_error *err) {
    return rename(from, to) == 0 || lamna_fail_system(err, errno, "writing %s", to);
}

bool lamna_file_link(const char *target, const char *path) {
    unlink(path);
    return symlink(target, path) == 0 || errno == EEXIST;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

static int remove_within(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    return walk->level > 0 ? remove_entry(path, status, kind, walk) : 0;
}

char *lamna_folder_draft(const char *path, lamna_handle *hold, lamna_error *err) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char *draft = lamna_format(err, "%.*s.%s.part", (int)(name - path), path, name);
    if (!draft) return NULL;
    const bool is_there = mkdir(draft, 0777) == 0 || errno == EEXIST;
    int folder = is_there ? open(draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    *hold = (lamna_handle){folder >= 0, folder};
    if (!hold->open) {
        lamna_error_system(err, errno, "creating %s", path);
    } else if (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        lamna_error_set(err, LAMNA_BUSY, "another program is writing %s", path);
    } else {
        nftw(draft, remove_within, 16, FTW_DEPTH | FTW_PHYS);
        return draft;
    }
    lamna_handle_close(hold);
    lamna_free(draft);
    return NULL;
}

void lamna_folder_remove(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

uint64_t lamna_disk_free(const char *folder) {
    struct statvfs status;
    bool known = statvfs(folder, &status) == 0 && status.f_blocks > 0;
    return known ? (uint64_t)status.f_bavail * status.f_frsize : UINT64_MAX;
}
