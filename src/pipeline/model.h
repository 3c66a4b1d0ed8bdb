// A model's inside: its checkpoint, with every config read and checked against the others.
#pragma once

#include "models/clip.h"
#include "models/unet.h"
#include "models/vae.h"
#include "pipeline/locate.h"
#include "pipeline/scheduler.h"
#include "text/clip_tokenizer.h"
#include "weights/checkpoint.h"

#include <lamna/generate.h>
#include <stdatomic.h>

enum { LAMNA_MAX_ENCODERS = 2, LAMNA_COLORED_CHANNELS = 4 };

// What each of a latent's channels adds to red, green and blue, from -1 to 1; and then the offset.
typedef struct {
    float rows[LAMNA_COLORED_CHANNELS + 1][3];
} lamna_latent_colors;

typedef struct {
    lamna_part part;
    lamna_clip_config config;
    lamna_clip_tokenizer *tokenizer;
    bool pools; // whether it also gives the UNet one vector for the whole prompt
} lamna_text_encoder;

// What model_index.json says.
typedef struct {
    int empty_is_zero; // whether an empty negative prompt is zeros, instead of being encoded
    int max_noise_level;
} lamna_model_index;

struct lamna_model {
    lamna_session *session;
    lamna_location location;
    lamna_checkpoint *checkpoint;

    lamna_text_encoder encoders[LAMNA_MAX_ENCODERS];
    size_t encoder_count;
    lamna_unet_config unet;
    lamna_vae_config vae;
    lamna_scheduler_config *scheduler;
    lamna_scheduler_config *low_res_scheduler; // of the x4 upscaler; or NULL
    lamna_model_index index;

    lamna_model_info info;
    const char *family_title; // for messages: "SD 1.5"
    lamna_request defaults;
    lamna_latent_colors colors; // for previews
    lamna_pool pool;
    atomic_bool vae_overflows; // it did once in f16; all else is fixed once the model is open
};

static inline lamna_tensors *lamna_model_tensors(const lamna_model *model, lamna_part part) {
    return model->checkpoint->parts[part].tensors;
}

// The session's precision, or a wider one than f16 for a VAE that may overflow that.
lamna_dtype lamna_vae_dtype(const lamna_model *model, bool may_overflow);

// SDXL's refiner has only the second text encoder, which is then the first in `encoders`.
static inline bool lamna_is_refiner(const lamna_model *model) {
    return model->encoders[0].pools;
}

// Whether the UNet also takes a mask and the latent of what remains.
static inline bool lamna_inpaints(const lamna_model *model) {
    return model->unet.inputs == 2 * model->unet.outputs + 1;
}

// How many numbers an SDXL UNet is told about the picture.
static inline int lamna_time_ids(const lamna_model *model) {
    return lamna_is_refiner(model) ? 5 : 6;
}

const char *lamna_model_prediction(const lamna_model *model); // "epsilon" or "v"

// Fills `info` and `defaults` from the configs and the folder's lamna.json.
bool lamna_model_introduce(lamna_model *model, lamna_error *err);
