#include "base/ledger.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_REWRITTEN = 4 << 20 };

static bool write_all(int file, const char *text) {
    for (size_t left = strlen(text); left > 0;) {
        ssize_t wrote = write(file, text, left);
        if (wrote < 0) return false;
        text += wrote;
        left -= (size_t)wrote;
    }
    return true;
}

static bool check_header(int file, const char *path, const char *header, lamna_error *err) {
    size_t size = strlen(header);
    char *found = lamna_alloc(size + 1, 1, err);
    if (!found) return false;
    bool same = pread(file, found, size, 0) >= 0 && strcmp(found, header) == 0;
    lamna_free(found);
    return same || lamna_fail(err, LAMNA_BUSY, "%s holds other records", path);
}

// Puts a longer copy in the file's place.
static bool rewrite(const char *path, size_t size, const char *header, const char *record,
                    lamna_error *err) {
    lamna_buffer whole = {0};
    bool ok = lamna_file_read(path, size, &whole, err);
    lamna_print(&whole, "%s%s", size > 0 ? "" : header, record);
    ok = ok && lamna_buffer_check(&whole, err) &&
         lamna_file_write(path, whole.data, whole.size, LAMNA_REPLACE, err);
    lamna_buffer_release(&whole);
    return ok;
}

static bool append(int file, const char *path, const char *header, const char *record,
                   lamna_error *err) {
    off_t size = lseek(file, 0, SEEK_END);
    if (size > 0 && !check_header(file, path, header, err)) return false;
    // A kill can cut a write short only where it crosses from one page to the next.
    const size_t used = size > 0 ? (size_t)size % PAGE : strlen(header);
    if (used + strlen(record) > PAGE && size >= 0 && size < MOST_REWRITTEN)
        return rewrite(path, (size_t)size, header, record, err);
    if ((size > 0 || write_all(file, header)) && write_all(file, record)) return true;

    lamna_error_system(err, errno, "writing %s", path);
    if (ftruncate(file, size) != 0) lamna_error_prefix(err, "a record was cut short");
    return false;
}

bool lamna_ledger_append(const char *path, const char *header, const char *record,
                         lamna_error *err) {
    for (;;) {
        int file = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        if (file < 0) return lamna_fail_system(err, errno, "writing %s", path);
        (void)flock(file, LOCK_EX); // where a file system has no locks, appending still keeps order
        struct stat own, named;
        const bool is_replaced =
            fstat(file, &own) == 0 && stat(path, &named) == 0 && own.st_ino != named.st_ino;
        const bool ok = !is_replaced && append(file, path, header, record, err);
        close(file);
        if (!is_replaced) return ok;
    }
}
