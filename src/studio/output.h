// Where pictures go. Nothing is overwritten, but for a file that the user names.
//
// In a folder: YYYYMMDD/HHMMSS_<start of the prompt>_<seed>.png, the same name with .json, and a
// row in that day's imgs_details.csv. As a file: that PNG, JPEG or WebP alone, then NAME-2.png and
// so on.
#pragma once

#include "studio/settings.h"

#include <lamna/image.h>

#define LAMNA_DEFAULT_OUTPUT "generated_imgs"

typedef struct {
    const char *place; // borrowed
    bool is_file;
    lamna_image_format format;
    size_t number; // of the last name taken beside a named file
} lamna_output_place;

// Fails now if saving would. It leaves nothing on the disk.
bool lamna_output_open(const char *place, lamna_output_place *out, lamna_error *err);

// The PNG that saving would write. Free `*data` with lamna_image_free().
bool lamna_output_encode(const lamna_picture *picture, const lamna_settings *settings, void **data,
                         size_t *size, lamna_error *err);

// `*path` is set, for the caller to free, once the picture is saved: even if its JSON is not.
bool lamna_output_save(lamna_output_place *output, const lamna_picture *picture,
                       const lamna_settings *settings, char **path, lamna_error *err);

// Hears of a file's name, within the folder, before the file is written. It may refuse.
typedef bool lamna_output_claim(void *context, const char *file, lamna_error *err);

// Saves what lamna_output_encode() gave in a folder. `*file` is within that, and is set like
// `*path`.
bool lamna_output_keep(const char *folder, const void *png, size_t size,
                       const lamna_settings *settings, lamna_output_claim *claim, void *context,
                       char **file, lamna_error *err);
