// Diffusion models: text encoders, a UNet and a VAE, opened as one. See lamna.h for the rules.
#ifndef LAMNA_MODEL_H
#define LAMNA_MODEL_H

#include <lamna/session.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAMNA_DEFAULT_MODEL "stabilityai/sd-turbo"

typedef struct lamna_model lamna_model;

typedef struct {
    size_t struct_size;
    const lamna_callbacks *callbacks; // for downloads
    const char *vae;                  // a file, folder or hub id whose VAE replaces the model's own
    bool ema;                         // take the averaged weights, from a file that holds both sets
} lamna_model_options;

// Reads and checks the configs; the weights go to the device with the first job. `name` is one of:
//
//   a path           a diffusers folder, or a checkpoint in a single file
//   "owner/model"    a hub id, downloaded into the standard hub cache unless it is there
//   "sample"         the small model that ships with Lamna
//   "seeded:ARCH"    random weights at a published architecture (sd15, sd21, sdxl), for timing
//   NULL or ""       LAMNA_DEFAULT_MODEL; or, where the hub refuses it or cannot be reached, the
//                    sample, after a notice. No other name ever falls back.
//
// `options` may be NULL.
bool lamna_model_open(lamna_session *session, const char *name, const lamna_model_options *options,
                      lamna_model **out, lamna_error *err);
void lamna_model_close(lamna_model *model);

// Whether a file of its weights has been replaced or written to, so that opening it again would
// give another model. After a write, a job that needs the file fails with LAMNA_DAMAGED.
bool lamna_model_is_outdated(const lamna_model *model);

typedef struct {
    const char *name;   // what opens this model again: "sample" after a fallback
    const char *title;  // for people and pictures' metadata: the id, or the path's last part
    const char *family; // "sd1", "sd2" or "sdxl"
    int size_unit;      // widths and heights are multiples of this
    const char *const *subjects; // all that a small model can draw, where its folder lists that
    size_t subject_count;
    bool upscales; // it enlarges a request's `init` by size_unit, as the x4 upscaler does
} lamna_model_info;

const lamna_model_info *lamna_model_describe(const lamna_model *model);

#ifdef __cplusplus
}
#endif
#endif
