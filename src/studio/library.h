// A models folder as SHARK Studio, AUTOMATIC1111 or ComfyUI lays it out, where settings from those
// programs name files without their paths.
#pragma once

#include "studio/settings.h"

// Turns the settings' names of files into absolute paths, and leaves hub ids and "sample" alone.
// `folder` may be NULL: then it is $LAMNA_MODELS, or "models".
bool lamna_library_resolve(lamna_settings *settings, const char *folder, lamna_error *err);

// A settings file from another machine names that machine's folders. Leaves out, with a notice,
// those that are not here.
bool lamna_library_drop_absent(lamna_settings *settings, lamna_error *err);

// What people call a model: of an absolute path, the last part without its extension.
const char *lamna_library_title(const char *name, size_t *size);

// Reads "FILE", "FILE:WEIGHT" or "FILE:TEXT_WEIGHT:UNET_WEIGHT". The path belongs to the pool.
bool lamna_library_read_lora(const char *entry, size_t size, lamna_pool *pool, lamna_lora *out,
                             lamna_error *err);

typedef enum {
    LAMNA_HELD_MODELS,
    LAMNA_HELD_VAES,
    LAMNA_HELD_LORAS,
    LAMNA_HELD_CHATS,
    LAMNA_HELD_UPSCALERS,
    LAMNA_HELD_CONTROLNETS,
    LAMNA_HELD_EMBEDDINGS,
    LAMNA_HELD_SCRIPTS, // and, by their names, those that are built in
    LAMNA_HELD_KINDS
} lamna_held;

// Visits the path of each file or folder of that kind, and then those that the studio downloaded:
// by hub id, where settings take one. A folder that is absent holds nothing.
void lamna_library_list(const char *folder, lamna_held held,
                        void (*visit)(void *context, const char *path), void *context);
