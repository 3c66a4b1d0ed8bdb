// The pictures in an output folder, whether Lamna, SHARK Studio or AUTOMATIC1111 wrote it. All
// three name their folders and files so that they sort by age, so only a search needs the index.
#pragma once

#include "studio/index.h"
#include "studio/settings.h"

#include <stdatomic.h>

// Starts as {0}, and stopping that does nothing.
typedef struct {
    const char *folder; // borrowed
    lamna_index index;
    lamna_thread reader; // fills the index
    atomic_bool is_closing;
    atomic_bool is_reading; // until the reader has seen every picture
    lamna_lock lock;        // of whoever starts or stops the reader
} lamna_gallery;

void lamna_gallery_start(lamna_gallery *gallery, const char *folder, lamna_log *log);
void lamna_gallery_rebuild(
    lamna_gallery *gallery); // forgets the index, and reads in the background
void lamna_gallery_stop(lamna_gallery *gallery);

typedef struct {
    const char *file; // within the folder
    lamna_file_info info;
    const lamna_settings *settings; // empty where the picture holds none
} lamna_exhibit;

typedef struct {
    const char *words; // each must be in the prompt, the model, the seed or the path; or NULL
    const char *after; // the file that an earlier page ended with; or NULL
    size_t limit;
    void (*visit)(void *context, const lamna_exhibit *exhibit);
    void *context;
} lamna_gallery_query;

// Visits the latest day first, and last what lies in no day's folder. `*next` is the next page's
// `after` for the caller to free, or NULL at the end. A search gives up its turn after some
// thousand files that the index does not know yet, so a page may be short.
bool lamna_gallery_page(lamna_gallery *gallery, const lamna_gallery_query *query, char **next,
                        lamna_error *err);

// Maps a picture, and refuses anything that is not one or that lies outside the folder.
bool lamna_gallery_open(const char *folder, const char *file, lamna_mapping *out, lamna_error *err);

// Keeps a picture that a job starts from, where the gallery does not show it. Without a `name` it
// is named by its bytes, and so is kept once. `*file` is for lamna_gallery_open(); the caller frees
// it.
bool lamna_gallery_add_input(const char *folder, const char *name, const lamna_buffer *picture,
                             char **file, lamna_error *err);

// Appends a small JPEG of a picture to `out`.
bool lamna_gallery_thumbnail(lamna_gallery *gallery, const char *file, lamna_buffer *out,
                             lamna_error *err);
