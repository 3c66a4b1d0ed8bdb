// From a prompt to pictures. See lamna.h for the rules.
#ifndef LAMNA_GENERATE_H
#define LAMNA_GENERATE_H

#include <lamna/array.h>
#include <lamna/image.h>
#include <lamna/model.h>
#include <lamna/operation.h>

#ifdef __cplusplus
extern "C" {
#endif

// Whose numbers a seed gives, whatever the device.
typedef enum {
    LAMNA_NOISE_CPU = 0, // PyTorch's on a CPU, as in diffusers and ComfyUI
    LAMNA_NOISE_GPU = 1, // PyTorch's on an NVIDIA card, as in AUTOMATIC1111
} lamna_noise_source;

// A LoRA, LoCon, LoHa, LoKr or DoRA, at a strength for each kind of network; 1 is as trained.
// This struct never grows.
typedef struct {
    const char *path;
    double unet_weight, text_weight;
} lamna_lora;

// What a mask's picture is painted in. In these enums, numbers never change.
typedef enum {
    LAMNA_AREA_RESIZED = 0, // the picture, resized to the request's size, which the result has too
    // In these two, the painting is resampled into the picture, and the result has the picture's
    // size.
    LAMNA_AREA_WHOLE = 1,
    LAMNA_AREA_MASKED = 2, // only the mask's surroundings, which thus get all the request's pixels
} lamna_area;

// Pixels on each side. This struct never grows.
typedef struct {
    int left, top, right, bottom;
} lamna_margins;

typedef enum {
    LAMNA_HINT_GIVEN = 0,    // the picture is the hint: a pose, a depth map, edges
    LAMNA_HINT_CANNY = 1,    // its edges are
    LAMNA_HINT_SCRIBBLE = 2, // its dark strokes are, as white on black
} lamna_hint;

typedef enum {
    LAMNA_CONTROL_BALANCED = 0,
    LAMNA_CONTROL_PROMPT = 1,     // the finer a level, the less it is steered, down to a tenth
    LAMNA_CONTROL_CONTROLNET = 2, // likewise, and the negative prompt is not steered at all
} lamna_control_mode;

// A ControlNet, and the picture that it follows.
typedef struct {
    size_t struct_size;
    const char *model;         // a diffusers folder, a single file or a hub id
    const lamna_bitmap *image; // RGB, of any size
    double weight;             // 1 is as trained
    double start, end;         // the part of the steps that it steers, from 0 to 1
    lamna_control_mode mode;
    lamna_hint hint;
    double low, high; // Canny's thresholds; two zeros are 100 and 200
} lamna_control;

#define LAMNA_MAX_CONTROLS 8

// What the ControlNet is shown in a job of that size, as RGB. A side of 0 is the picture's own. It
// reads only `image`, `hint`, `low` and `high`. Free the result with lamna_image_free().
bool lamna_control_hint(lamna_session *session, const lamna_control *control, int width, int height,
                        lamna_bitmap **out, lamna_error *err);

// The same request on the same device and libraries gives the same bytes. A plan is prepared only
// for another size, batch size, clip skip or number of 75-token chunks, or when guidance, a mask or
// a ControlNet goes on or off. For every text, NULL and "" are the same.
typedef struct {
    size_t struct_size;
    const char *prompt;          // in AUTOMATIC1111's syntax
    const char *negative_prompt; // what guidance steers away from
    int width, height;           // in pixels: multiples of the model's size_unit
    int steps;
    int batch_size;        // pictures made together; 0 is 1
    double guidance;       // at 1 or less there is none, and a step costs half
    uint64_t seed;         // picture i uses seed + i
    const char *scheduler; // "DPM++ 2M Karras"; NULL is the model's own

    const char *prediction;  // "epsilon" or "v"; NULL is the model's own
    double guidance_rescale; // 0 to 1: how far a guided prediction returns to its former spread
    // Which layer of the text encoder conditions the picture: 1 is the last and 2 the one before.
    // 0 is the model's own. Models that were trained on 2 (SD 2 and SDXL) take 1 as 2.
    int clip_skip;
    lamna_noise_source noise;
    // Above 0 and up to 1, turns the first noise towards that of another seed. The pictures of a
    // batch then share `seed`, and picture i uses variation_seed + i.
    double variation_strength;
    uint64_t variation_seed;
    const char *embeddings; // a folder of textual inversions, which a prompt names by their files
    const lamna_lora *loras;
    size_t lora_count;
    const char *lora_folder; // where to find those that the prompt names, as in <lora:ink:0.8>

    // Editing: see docs/editing.md. The bitmaps may have any size.
    const lamna_bitmap *init; // RGB, to start from; or NULL
    double strength;          // 0 to 1: the share of the steps that repaint it
    lamna_filter resample;    // for fitting `init` to the size, and for hires_upscaler "resample"
    const lamna_bitmap *mask; // one channel, which is 128 or more where to paint; or NULL
    double mask_blur;         // the painting fades out past the mask, with this deviation in pixels
    lamna_area area;
    int mask_padding;       // the pixels around the mask that LAMNA_AREA_MASKED takes in
    lamna_margins outpaint; // added around `init`, and painted

    const lamna_control *controls; // all of one struct_size
    size_t control_count;

    // From 1 up, the pictures are enlarged by this factor and then repainted. 0 is no second pass.
    double hires_scale;
    double hires_strength;
    int hires_steps;            // 0 is `steps`
    const char *hires_upscaler; // "latent", which NULL is too; "resample"; or an ESRGAN file

    const char *refiner;  // a model that takes the last steps, named as for lamna_model_open()
    double refiner_start; // the share of the noise levels that are left to the first model

    int noise_level; // for a model that `upscales`: the timestep to which it noises `init`

    // A custom pipeline, which makes the pictures in place of the usual one: see docs/scripts.md.
    // The result then has 1 to 256 of them, of any sizes.
    const char *script;         // the name of an example; or else a Lua file
    const char *script_options; // "NAME=VALUE", one a line
} lamna_request;

const char *lamna_script_example(size_t index); // the names of those built in; NULL past the last
const char *lamna_script_example_source(size_t index);

// Sets every field but the size to what suits the model.
void lamna_model_defaults(const lamna_model *model, lamna_request *request);

typedef struct lamna_result lamna_result;

// A picture that is not finite is the error LAMNA_NUMERIC. `callbacks` may be NULL.
bool lamna_generate(lamna_model *model, const lamna_request *request,
                    const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err);
void lamna_result_free(lamna_result *result);

typedef struct {
    int width, height;             // the request's, but for a second pass or an `area`
    const uint8_t *pixels;         // red, green, blue; rows from the top, without gaps
    uint64_t seed, variation_seed; // these make this picture alone
} lamna_picture;

size_t lamna_result_count(const lamna_result *result);
const lamna_picture *lamna_result_picture(const lamna_result *result, size_t index); // or NULL

// The scheduler that was used, in its standard spelling.
const char *lamna_result_scheduler(const lamna_result *result);
// By the host's clock. The phases follow each other without gaps.
double lamna_result_seconds(const lamna_result *result, lamna_phase phase);
// A table of each plan's dispatches by time; "" unless the session profiles.
const char *lamna_result_profile(const lamna_result *result);

// Only within a `progress` callback: a rough RGB sketch of where the batch's first picture is
// heading, with one pixel for each of the latent's. It waits for the step that is running, and
// changes no result. Free it with lamna_image_free().
bool lamna_progress_preview(const lamna_progress *progress, lamna_bitmap **out, lamna_error *err);

// Counts as AUTOMATIC1111 does, with the vocabulary that every Stable Diffusion model has: the
// longest wording's tokens, and its chunks of 75. A textual inversion counts as the words of its
// name. A counter is for one thread at a time.
typedef struct lamna_token_counter lamna_token_counter;

bool lamna_token_counter_open(lamna_token_counter **out, lamna_error *err);
void lamna_token_counter_close(lamna_token_counter *counter);
bool lamna_count_tokens(const lamna_token_counter *counter, const char *prompt, size_t *tokens,
                        size_t *chunks, lamna_error *err);

// What a model's tokenizers give, for its first text encoder and, with SDXL, its second.
typedef struct {
    size_t struct_size;
    int length; // of each list, up to 77: with the start and end tokens, and any padding
    const int32_t *prompt[2];
    const int32_t *negative[2]; // NULL is the model's empty prompt
} lamna_tokens;

// lamna_generate() from token ids, in place of the request's prompts, and from unit noise
// [batch, latent channels, height / size_unit, width / size_unit]. It fills the image
// [batch, 3, height, width] with values from 0 to 1, and returns when that is done. Both arrays are
// of any float type and stay on the device. The seed still gives any noise that later steps add.
bool lamna_tokens_to_image(lamna_model *model, const lamna_request *request,
                           const lamna_tokens *tokens, const lamna_array *noise, lamna_array *image,
                           const lamna_callbacks *callbacks, lamna_error *err);

#ifdef __cplusplus
}
#endif
#endif
