// What a key in a LoRA file means, in the spellings of kohya's scripts, LyCORIS, PEFT, ComfyUI
// and each generation of diffusers.
#pragma once

#include "base/table.h"
#include "weights/checkpoint.h"

// The four roles of a matrix's factors come in one order.
typedef enum {
    LAMNA_ROLE_WHOLE,
    LAMNA_ROLE_UP,
    LAMNA_ROLE_DOWN,
    LAMNA_ROLE_CORE,
    LAMNA_ROLE_SECOND, // plus one of those: the same for the second matrix
    LAMNA_ROLE_ALPHA = 2 * LAMNA_ROLE_SECOND,
    LAMNA_ROLE_MAGNITUDES,        // of outputs or of inputs, as their shape says
    LAMNA_ROLE_OUTPUT_MAGNITUDES, // whatever their shape
    LAMNA_ROLE_COUNT
} lamna_lora_role;

typedef struct {
    lamna_part part;
    const lamna_tensor *weight; // the model's
    lamna_lora_role role;
    int form; // a lamna_patch_form
} lamna_lora_key;

// Every name that a model's layers go by. Starts as {0}.
typedef struct {
    const lamna_checkpoint *model;
    lamna_table layers;
} lamna_lora_names;

// Release the names whether or not this succeeds.
bool lamna_lora_names_gather(const lamna_checkpoint *model, lamna_lora_names *out,
                             lamna_error *err);
void lamna_lora_names_release(lamna_lora_names *names);

// Fails where the key is of an unknown kind, or for a layer that the model lacks.
bool lamna_lora_key_read(const lamna_lora_names *names, const char *key, lamna_lora_key *out);
