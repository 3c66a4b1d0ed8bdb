// One call of lamna_generate(): its request, and the stages that take it to pixels.
//
//     words --encode--> context --denoise--> latent --decode--> pixels
//
// Each stage has a plan, and hands its result to the next on the device. The first latent is noise,
// or comes from a picture (source.c). Hires fix and a refiner are further passes: each is a job of
// its own, which starts from what the one before it left.
#pragma once

#include "pipeline/array.h"
#include "pipeline/canvas.h"
#include "pipeline/upscaler.h"
#include "pipeline/words.h"
#include "weights/lora.h"

enum {
    LAMNA_PHASE_COUNT = LAMNA_PHASE_DECODE + 1,
    LAMNA_MAX_LIGHTER = 3, // UNets without some of a job's ControlNets
    LAMNA_MAX_NETWORKS = 12 + LAMNA_MAX_LIGHTER + LAMNA_MAX_CONTROLS,
};

struct lamna_result {
    lamna_picture *pictures;
    size_t count;
    uint8_t *pixels; // of all the pictures
    double seconds[LAMNA_PHASE_COUNT];
    lamna_phase phase; // that the time is charged to
    double phase_began;
    bool in_turn;       // whether the device holds one network at a time
    size_t evaluations; // of the UNet
    char scheduler[64];
    lamna_buffer profile;
};

typedef struct {
    lamna_lora_file *file;
    double unet_weight, text_weight;
    lamna_hash identity;
} lamna_job_lora;

typedef struct lamna_job lamna_job;

// One network's share in a job.
typedef struct {
    lamna_job *job;
    lamna_part part;
    lamna_dtype dtype;
    lamna_weight_source weights;
    lamna_recipe recipe; // its context is this struct
    lamna_routine *routine;
    int tile;          // of a VAE, as lamna_vae_config has it
    unsigned controls; // of a UNet: a bit for each of the job's ControlNets that it holds
    bool is_briefed;   // of a UNet: its request program has run on the current words
    lamna_error error; // of preparing, which happens on a thread of its own
} lamna_network;

typedef struct {
    lamna_control asked;
    lamna_component files;
    lamna_controlnet_config config;
    lamna_weight_source weights;
    char scope[16], hint_port[24], scales_port[24]; // in the UNet's graph
    lamna_network hint;                             // from its picture to its hint
} lamna_job_control;

// What a stage of a script takes on the device, each of which may be NULL, and what it makes.
typedef struct lamna_handover {
    const lamna_array *text;   // in the place of the prompts' encoding
    const lamna_array *latent; // to start from, or to decode; or the moments to sample it from
    // The pixels of the request's bitmaps, which then give only their sizes.
    const lamna_array *init, *controls[LAMNA_MAX_CONTROLS];
    bool (*create)(struct lamna_handover *handover, lamna_type type, lamna_error *err); // `made`
    lamna_array *made;
} lamna_handover;

// Where the first latent comes from.
typedef enum {
    LAMNA_FROM_NOISE,
    LAMNA_FROM_PICTURE, // the request's `init`
    // The pass before:
    LAMNA_FROM_PIXELS, // its pictures, enlarged
    LAMNA_FROM_LATENT, // its latents, enlarged; or a script's
    LAMNA_FROM_MIDWAY, // its latents as they are, still noisy
} lamna_origin;

struct lamna_job {
    lamna_model *model;
    lamna_engine *engine;
    lamna_request request;
    lamna_callbacks callbacks;
    unsigned parts; // lamna_job_parts

    lamna_shape latent; // [pictures, height, width, channels]
    lamna_seeds seeds;
    lamna_schedule schedule;
    size_t handed_on; // evaluations that were cut from its end, for a refiner to take
    lamna_words words;
    LAMNA_LIST(lamna_job_lora) loras;
    lamna_job_control controls[LAMNA_MAX_CONTROLS];
    size_t control_count;
    lamna_network encoders[LAMNA_MAX_ENCODERS], unet, vae;
    lamna_network lighter[LAMNA_MAX_LIGHTER]; // for the steps outside a ControlNet's span
    size_t lighter_count;
    lamna_sampler *sampler;
    size_t preview_slot;

    lamna_origin origin;
    lamna_job *before;
    lamna_model *base; // the one that was asked; a refiner's pass uses its VAE and its scheduler
    lamna_upscaler *upscaler;
    lamna_enlargement enlargement;
    lamna_size earlier; // of the pictures that come from the pass before, through any upscaler
    lamna_canvas canvas;
    lamna_network enlarge, fit, vae_encoder, noising, paste;

    lamna_network *networks[LAMNA_MAX_NETWORKS]; // all that were described
    size_t network_count;

    // Of lamna_tokens_to_image(); otherwise NULL.
    const lamna_tokens *tokens;
    const lamna_array *noise, *image;
    lamna_network start; // from that noise to the first latent

    lamna_handover *handover; // of a script's stage; otherwise NULL
    lamna_result *result;     // which the passes share
};

// What a job does. Decoding alone takes noise for its latents, unless it is handed some.
typedef enum {
    LAMNA_DO_DENOISE = 1 << 0,
    LAMNA_DO_DECODE = 1 << 1,
    LAMNA_DO_PROFILE = 1 << 2,
    // Each of these goes alone, and needs a handover.
    LAMNA_DO_TEXT = 1 << 3,    // encodes the prompts
    LAMNA_DO_MOMENTS = 1 << 4, // encodes `init`
    LAMNA_DO_PICTURES = LAMNA_DO_DENOISE | LAMNA_DO_DECODE,
} lamna_job_parts;

// lamna_generate(), or a part of it to be timed.
bool lamna_job_run(lamna_model *model, const lamna_request *request,
                   const lamna_callbacks *callbacks, lamna_job_parts parts, lamna_result **out,
                   lamna_error *err);

// The same for a job of which the model, the parts and the caller's arrays are set.
bool lamna_job_perform(lamna_job *job, const lamna_request *request,
                       const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err);
// Checks those arrays, and puts the tokens in the place of the words that were read.
bool lamna_tokens_interpret(lamna_job *job, lamna_error *err);

// handover.c
static inline const lamna_array *lamna_given_text(const lamna_job *job) {
    return job->handover && job->model == job->base ? job->handover->text : NULL;
}

static inline const lamna_array *lamna_given_latent(const lamna_job *job) {
    return job->handover && !job->before ? job->handover->latent : NULL;
}

bool lamna_handover_interpret(lamna_job *job, lamna_error *err); // once the words are read
bool lamna_handover_open(lamna_job *job, lamna_error *err);      // creates `made`
// From the encoders to `made` where that is the job, and otherwise from `text` to the UNet.
bool lamna_handover_text(const lamna_job *job, lamna_error *err);
// Copies a port to `made`.
bool lamna_handover_keep(const lamna_job *job, const lamna_network *from, const char *port,
                         lamna_error *err);
// Fills a port from an array, starting at that index of its first axis.
bool lamna_handover_give(const lamna_network *to, const char *port, const lamna_array *array,
                         size_t first, lamna_error *err);

// Charges the time so far to the last phase, reports the progress, and fails if asked to stop.
bool lamna_job_advance(lamna_job *job, lamna_phase phase, size_t done, size_t total,
                       lamna_error *err);

// budget.c. Acquires the networks of all a job's passes. A VAE that would not fit is tiled, and
// where they would not fit together, the result's `in_turn` is set.
bool lamna_networks_fit(lamna_network *const *networks, size_t count, lamna_error *err);
// Makes all of a pass's networks ready to run. It does nothing where they are.
bool lamna_job_place(lamna_job *job, lamna_error *err);

// passes.c: everything that can be settled without the device. `passes` has room for
// LAMNA_MAX_PASSES, and the first has its request. Release the `*count` of them whether or not this
// succeeds.
enum { LAMNA_MAX_PASSES = 3 };
bool lamna_passes_interpret(lamna_job *passes, size_t *count, lamna_error *err);
lamna_seeds lamna_request_seeds(const lamna_request *request);
void lamna_pass_release(lamna_job *job);

// control.c. Close the ControlNets whether or not opening succeeds.
bool lamna_control_read(const lamna_request *request, size_t index, lamna_control *out,
                        lamna_error *err);
bool lamna_controls_open(lamna_job *job, lamna_error *err);
void lamna_controls_close(lamna_job *job);
void lamna_controls_describe(lamna_job *job);  // their hints
void lamna_controls_vary(lamna_network *unet); // adds its ControlNets to its recipe
// Declares the ports of each in the UNet's graph, and returns how many there are.
size_t lamna_controls_declare(lamna_graph *g, const lamna_network *unet,
                              lamna_controlnet_inputs *out);
// A bit for each whose span holds that evaluation.
unsigned lamna_controls_steering(const lamna_job *job, size_t evaluation);
bool lamna_controls_start(lamna_job *job, lamna_error *err);
bool lamna_controls_feed(lamna_job *job, size_t evaluation, lamna_error *err);

// source.c: the first latent, and for a mask the UNet's ports that say what stays.
void lamna_source_describe(lamna_job *job);
void lamna_source_vary(lamna_network *unet); // adds those ports to its recipe
// Declares those ports in the UNet's graph, and returns the UNet's input.
lamna_value lamna_source_declare(lamna_graph *g, const lamna_job *job,
                                 lamna_sampler_ports *sampler);
bool lamna_source_start(lamna_job *job, lamna_error *err); // which makes job->sampler
bool lamna_source_feed(lamna_job *job, size_t evaluation, lamna_error *err);
// 1, or the batch size where each picture starts from its own.
size_t lamna_source_count(const lamna_job *job);
// Gives a network the inputs of lamna_canvas_frame(), for that picture of the batch.
bool lamna_source_write(const lamna_network *network, size_t index, lamna_error *err);
// Fills noising's port "moments": the mean and, unless it is certain, the deviation of each latent.
bool lamna_source_gather(lamna_job *job, lamna_error *err);
lamna_shape lamna_moments_shape(const lamna_job *job);

// Mixes the two by the step input "level", which takes a lamna_evaluation's.
lamna_value lamna_at_level(lamna_graph *g, lamna_value clean, lamna_value noise);

// low_res.c: the small picture that the x4 upscaler is shown beside its latent.
void lamna_low_res_describe(lamna_job *job);
void lamna_low_res_declare(lamna_graph *g, const lamna_job *job, lamna_unet_inputs *in);
bool lamna_low_res_start(lamna_job *job, lamna_error *err); // before the first noise is drawn

// Once the words are read. Close the LoRAs whether or not this succeeds.
bool lamna_loras_open(lamna_job *job, lamna_error *err);
void lamna_loras_close(lamna_job *job);
// Names what they do to that weight, or with NULL to any in the network; 0 is nothing.
lamna_hash lamna_loras_change(const lamna_job *job, lamna_part part, const char *name);
bool lamna_loras_apply(const lamna_job *job, lamna_part part, const char *name, lamna_type type,
                       lamna_address address, lamna_error *err);

// A network's recipe, but for its variant. `config` is hashed as bytes.
void lamna_network_describe(lamna_network *network, lamna_job *job, lamna_part part,
                            lamna_dtype dtype, const void *config, size_t size,
                            void (*build)(lamna_graph *graph, void *network));
// The same for a graph without weights.
void lamna_network_describe_plain(lamna_network *network, lamna_job *job, const char *name,
                                  const void *config, size_t size,
                                  void (*build)(lamna_graph *graph, void *network));
// Gives it weights of its own on the device, apart from those of another with its architecture.
void lamna_network_set_apart(lamna_network *network, const char *name);
// Adds a number that shapes the network's graph to its plan's key.
void lamna_network_vary(lamna_network *network, int64_t number);
// Each network's plan comes from the cache, or all that are missing are prepared at once.
bool lamna_networks_acquire(lamna_network *const *networks, size_t count, lamna_error *err);

// The stages. Each describes its network, and once that is placed, queues its work.
void lamna_encode_describe(lamna_job *job, size_t index);
// Gives the UNet's ports, or else the handover, the prompts as they read at that step.
bool lamna_encode(lamna_job *job, int step, lamna_error *err);
// The UNet's ports that it fills: "context.0" and so on, and "pooled".
const char *lamna_context_port(size_t encoder);

void lamna_start_describe(lamna_job *job);
bool lamna_start(lamna_job *job, lamna_sampler *sampler, lamna_error *err);

// preview.c. Before the first step, it has the schedule keep what a preview shows.
void lamna_preview_reserve(lamna_job *job);

void lamna_denoise_describe(lamna_job *job);
bool lamna_denoise(lamna_job *job, lamna_error *err);

void lamna_decode_describe(lamna_job *job);
// From the UNet's port "latent", unless `latents` on the host are given.
bool lamna_decode(lamna_job *job, const float *latents, lamna_error *err);
// Leaves that picture in the VAE's port "pixels", for another pass.
bool lamna_decode_picture(lamna_job *job, size_t index, lamna_error *err);
// Fails where the network's port "row_sums" shows a NaN. `what` names the network.
bool lamna_check_rows(const lamna_network *network, int height, const char *what, lamna_error *err);
