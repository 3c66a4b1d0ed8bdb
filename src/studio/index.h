// What the gallery has learnt of its files, in SQLite. It only ever saves work: a search skips the
// files that the index rules out, and reads the others. So nothing here fails. An index that is
// damaged or of another version is begun anew, and one that cannot be written knows nothing.
#pragma once

#include "base/file.h"
#include "base/thread.h"
#include "studio/log.h"

typedef struct {
    const char *output; // borrowed, as is the log
    lamna_log *log;
    lamna_lock lock; // guards the rest
    struct sqlite3 *database;
    int fault; // SQLite's code for the first failure since the lock was taken
} lamna_index;

void lamna_index_open(lamna_index *index, const char *output, lamna_log *log);
void lamna_index_close(lamna_index *index);
void lamna_index_clear(lamna_index *index);

// Below, `folder` and `file` lie within the output folder, whose own name is "". A folder's ends in
// a slash.

typedef struct {
    bool (*counts)(const char *name); // whether a file is worth knowing; all folders are
    bool (*may_match)(void *context, const char *text);
    bool (*visit)(void *context, const char *name, lamna_error *err);
    void *context;
} lamna_sieve;

// Visits, in byte order, the folders, the files that may match, and those that have no text yet.
// Returns false where the index cannot tell: then forget what was visited, and list the folder.
bool lamna_index_sift(lamna_index *index, const char *folder, const lamna_sieve *sieve);

// Keeps the text by which a file is found, for as long as the file stays as `info` says.
void lamna_index_note(lamna_index *index, const char *file, lamna_file_info info, const char *text);

// The last few thousand thumbnails. Finding one appends it to `out`.
bool lamna_index_find_thumbnail(lamna_index *index, const char *file, lamna_file_info info,
                                lamna_buffer *out);
void lamna_index_keep_thumbnail(lamna_index *index, const char *file, lamna_file_info info,
                                const lamna_buffer *jpeg);
