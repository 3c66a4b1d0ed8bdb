// Tensor names come in two traditions: the original one, of the research code and of single-file
// checkpoints, and that of diffusers. A naming pairs their prefixes, and so translates either way.
#pragma once

#include "weights/assemble.h"

typedef enum { LAMNA_ORIGINAL, LAMNA_DIFFUSERS } lamna_tradition;

typedef struct {
    char text[96];
} lamna_name_prefix;

LAMNA_PRINTF(1) lamna_name_prefix lamna_prefixf(const char *format, ...);

// Starts as {0}. The first pair that matches counts. Like a buffer, it remembers a failure.
typedef struct {
    LAMNA_LIST(struct lamna_name_pair) pairs;
    bool failed;
} lamna_naming;

void lamna_naming_pair(lamna_naming *naming, const char *original, const char *diffusers);
void lamna_naming_drop(lamna_naming *naming, const char *dropped); // a prefix, either way
void lamna_naming_release(lamna_naming *naming);

// Each adds the pairs for the network whose tensors these are, in either tradition.
void lamna_naming_as_is(lamna_naming *naming, const lamna_tensors *set); // every name stays
void lamna_naming_unet(lamna_naming *naming, const lamna_tensors *unet);
void lamna_naming_controlnet(lamna_naming *naming, const lamna_tensors *controlnet);
void lamna_naming_vae(lamna_naming *naming, const lamna_tensors *vae);
void lamna_naming_open_clip(lamna_naming *naming, const lamna_tensors *encoder);

typedef struct {
    char text[LAMNA_LONGEST_NAME + 128];
} lamna_tensor_name;

// Fails where no pair matches. A dropped name becomes empty.
bool lamna_rename(const lamna_naming *naming, const char *name, lamna_tradition to,
                  lamna_tensor_name *out);

// The same tensors under their other names. One that has no pair is an error, unless it is a
// scalar: trainers leave their counters among the weights.
lamna_tensors *lamna_tensors_rename(lamna_tensors *set, const lamna_naming *naming,
                                    lamna_tradition to, lamna_error *err);
