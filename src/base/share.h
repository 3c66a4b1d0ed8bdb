// Files that several processes work on: locks, links, and files that grow over several runs.
#pragma once

#include "base/file.h"

// An open file. It starts as {0}, and closing that does nothing.
typedef struct {
    bool open;
    int descriptor;
} lamna_handle;

void lamna_handle_close(lamna_handle *handle);

// Holds the file, as flock(1) and Python's filelock do, until the handle is closed or the process
// ends. Fails at once with LAMNA_BUSY where another holds it. A file system without locks grants
// all.
bool lamna_file_lock(const char *path, lamna_handle *out, lamna_error *err);

// Opens the file, or makes it, to write after its first `kept` bytes.
bool lamna_file_continue(const char *path, uint64_t kept, lamna_handle *out, lamna_error *err);
// `path` is for messages.
bool lamna_handle_write(lamna_handle handle, const char *path, const void *data, size_t size,
                        lamna_error *err);
bool lamna_handle_sync(lamna_handle handle, const char *path, lamna_error *err);

// Takes the place of a file, or of an empty folder.
bool lamna_file_move(const char *from, const char *to, lamna_error *err);
// Takes the place of a file. Returns false where the file system has no symbolic links.
bool lamna_file_link(const char *target, const char *path);

// Gives an empty, hidden folder beside `path`, to be moved there when it is whole: the one that a
// killed process left, if there is one. The caller frees the name, and closes `hold` when it is
// done.
char *lamna_folder_draft(const char *path, lamna_handle *hold, lamna_error *err);
void lamna_folder_remove(const char *path); // with all in it; links are not followed

uint64_t lamna_disk_free(const char *folder); // bytes; UINT64_MAX where it is not known
