// Files and folders. Paths are UTF-8, and every error names the path.
#pragma once

#include "base/buffer.h"
#include "base/mapping.h"

typedef struct {
    bool is_folder;
    uint64_t size;
    int64_t modified; // nanoseconds since 1970
} lamna_file_info;

// Follows links. Returns false where nothing is there.
bool lamna_file_stat(const char *path, lamna_file_info *info);
bool lamna_file_exists(const char *path);
bool lamna_is_folder(const char *path);

// The same place from the root, without "." or a last slash. Links stay. The caller frees it.
char *lamna_path_absolute(const char *path, lamna_error *err);

// Whether something is at `path` and, once every link is followed, lies below `folder`.
bool lamna_path_is_within(const char *path, const char *folder);

// Appends the file to `out`, and refuses one of more than `limit` bytes.
bool lamna_file_read(const char *path, size_t limit, lamna_buffer *out, lamna_error *err);

// A file in the making. Nobody sees it under its name until it is whole and on the disk.
typedef struct lamna_draft lamna_draft;

typedef enum {
    LAMNA_REPLACE,   // take the place of a file of that name
    LAMNA_KEEP,      // fail with LAMNA_BUSY if the name is taken
    LAMNA_DISPOSABLE // replace, without waiting for the disk: for caches that check themselves
} lamna_commit_mode;

bool lamna_draft_open(const char *path, lamna_draft **out, lamna_error *err);
bool lamna_draft_write(lamna_draft *draft, const void *data, size_t size, lamna_error *err);
bool lamna_draft_commit(lamna_draft *draft, lamna_commit_mode mode, lamna_error *err);
void lamna_draft_close(lamna_draft *draft); // removes what was not committed

// A whole draft in one call.
bool lamna_file_write(const char *path, const void *data, size_t size, lamna_commit_mode mode,
                      lamna_error *err);

void lamna_file_remove(const char *path);
void lamna_file_touch(const char *path); // sets the time of modification to now

bool lamna_folder_create(const char *path, lamna_error *err); // with its parents

// Visits each name but "." and "..", in byte order, until `visit` fails.
bool lamna_folder_list(const char *path,
                       bool (*visit)(void *context, const char *name, lamna_error *err),
                       void *context, lamna_error *err);
