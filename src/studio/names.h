// The files that settings name, wherever in their values those stand.
#pragma once

#include "studio/settings.h"

typedef enum {
    LAMNA_NAMES_MODEL, // also a refiner
    LAMNA_NAMES_VAE,
    LAMNA_NAMES_LORA,
    LAMNA_NAMES_CONTROLNET,
    LAMNA_NAMES_UPSCALER, // or "latent" or "resample"
    LAMNA_NAMES_PICTURE,
    LAMNA_NAMES_SCRIPT, // or the name of an example
} lamna_named;

// Gives the name to use instead, for the caller to free; or fails with NULL.
typedef char *lamna_renamer(void *context, lamna_named kind, const char *name, lamna_error *err);

bool lamna_names_cover(lamna_setting_id id); // whether that setting is rewritten

// Passes each name that is not empty through `rename`. What a prompt names is left alone.
bool lamna_names_rewrite(lamna_settings *settings, lamna_renamer *rename, void *context,
                         lamna_error *err);
