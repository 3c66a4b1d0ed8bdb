// A checkpoint in one file. It has no configs, so everything is found from what it holds.
#include "weights/sources.h"

#include "base/text.h"
#include "weights/architecture.h"
#include "weights/identify.h"
#include "weights/json.h"
#include "weights/naming.h"
#include "weights/network.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    lamna_checkpoint *checkpoint;
    lamna_tensors *file;
    lamna_found_network
        text; // the first text encoder as it was found; the checkpoint owns its tensors
} reader;

static bool note(reader *r, const char *text, lamna_error *err) {
    return lamna_checkpoint_note(r->checkpoint, lamna_format(err, "%s %s", r->file->origin, text),
                                 err);
}

static bool find_unet(reader *r, bool want_ema, lamna_error *err) {
    lamna_found_network plain = {0}, averaged = {0};
    bool ok = lamna_network_find(r->file, (lamna_network_query){LAMNA_PART_UNET, .bare = true},
                                 &plain, err) &&
              lamna_network_find(r->file, (lamna_network_query){LAMNA_PART_UNET, .ema = true},
                                 &averaged, err);
    bool both = plain.tensors && averaged.tensors;
    bool ema = averaged.tensors && (want_ema || !both);
    r->checkpoint->parts[LAMNA_PART_UNET].tensors = ema ? averaged.tensors : plain.tensors;
    lamna_tensors_close(ema ? plain.tensors : averaged.tensors);
    if (!ok) return false;

    if (!ema && !plain.tensors) {
        const lamna_weights_kind *kind = lamna_identify_kind(r->file);
        return lamna_fail(err, LAMNA_INVALID, "%s is %s; %s", r->file->origin, kind->what,
                          kind->advice);
    }
    if (both)
        return note(
            r,
            ema ? "holds two sets of weights; using the EMA set"
                : "holds two sets of weights; using the non-EMA set (--ema takes the other)",
            err);
    return !want_ema || note(r, LAMNA_ONE_SET, err);
}

static bool find_networks(reader *r, bool want_ema, lamna_error *err) {
    if (!find_unet(r, want_ema, err)) return false;
    for (lamna_part part = LAMNA_PART_VAE; lamna_part_is_network(part); part++) {
        lamna_found_network found;
        if (!lamna_network_find(r->file, (lamna_network_query){part}, &found, err)) return false;
        r->checkpoint->parts[part].tensors = found.tensors;
        if (part == LAMNA_PART_TEXT_ENCODER) r->text = found;
    }
    return true;
}

// Finds `parameterization: "v"` in the config that AUTOMATIC1111 expects beside a checkpoint.
static bool yaml_says_v(const char *path) {
    const char *dot = strrchr(path, '.');
    char *yaml = dot ? lamna_format(NULL, "%.*s.yaml", (int)(dot - path), path) : NULL;
    lamna_buffer text = {0};
    bool says = false;
    if (yaml && lamna_file_read(yaml, 1 << 20, &text, NULL))
        for (const char *line = text.data; line && !says; line = strchr(line, '\n')) {
            line += strspn(line, " \t\r\n");
            const char *value = lamna_after(line, "parameterization:");
            says = value && value[strspn(value, " \t\"'")] == 'v';
        }
    lamna_buffer_release(&text);
    lamna_free(yaml);
    return says;
}

// Nothing marks a 2.x file as v-predicting, but training for v widens this bias well past where
// the epsilon models have it. ComfyUI tells them apart by the same figure.
static bool trained_like_v(const lamna_tensors *unet) {
    const lamna_tensor *bias =
        lamna_tensors_find(unet, "up_blocks.3.attentions.2.transformer_blocks.0.norm1.bias");
    float values[320];
    size_t count = LAMNA_MIN((size_t)lamna_tensor_dim(bias, 0), LAMNA_COUNT(values));
    if (!count || bias->shape.rank != 1 ||
        lamna_tensor_dim(lamna_tensors_find(unet, "conv_in.weight"), 1) != 4)
        return false;
    lamna_tensor_read(&bias->host, values, LAMNA_F32, 0, count);
    double sum = 0, squares = 0, n = (double)count;
    for (size_t i = 0; i < count; i++) {
        sum += values[i];
        squares += (double)values[i] * values[i];
    }
    return sqrt(squares / n - sum * sum / n / n) > 0.09;
}

// Why the model is taken to predict v; NULL where it predicts the noise.
static const char *reason_for_v(const reader *r, bool second_generation) {
    const char *stated = lamna_json_text(r->file->metadata, "modelspec.prediction_type");
    if (lamna_tensors_find(r->file, "v_pred")) return "its v_pred mark";
    if (*stated) return *stated == 'v' ? "its metadata" : NULL;
    if (yaml_says_v(r->file->origin)) return "the .yaml beside it";
    if (second_generation && trained_like_v(r->checkpoint->parts[LAMNA_PART_UNET].tensors))
        return "its weights";
    return NULL;
}

static const char *family_of(const reader *r) {
    const lamna_component *parts = r->checkpoint->parts;
    const char *family = lamna_architecture_guess(parts[LAMNA_PART_UNET].tensors);
    // Only SD-Turbo and the refiner were published with OpenCLIP as the first of the embedders.
    bool open_first =
        r->text.tensors && strcmp(r->text.prefix, "conditioner.embedders.0.model.") == 0;
    if (strcmp(family, "sd21-base") == 0) return open_first ? "sd-turbo" : family;
    if (strcmp(family, "sdxl") != 0) return family;
    if (open_first) return "sdxl-refiner";
    const char *stated = lamna_json_text(r->file->metadata, "modelspec.architecture");
    return strstr(stated, "turbo") ? "sdxl-turbo" : family;
}

static json_t *guess_configs(reader *r, lamna_error *err) {
    const char *family = family_of(r);
    bool second_generation = strcmp(family, "sd21-base") == 0;
    const char *reason = reason_for_v(r, second_generation);
    json_t *configs = lamna_architecture_load(reason && second_generation ? "sd21" : family, err);
    json_t *scheduler = json_object_get(configs, "scheduler");
    bool ok = configs != NULL;
    if (ok && reason)
        ok = lamna_json_set(scheduler, "prediction_type", json_string("v_prediction"), err) &&
             lamna_checkpoint_note(
                 r->checkpoint,
                 lamna_format(err, "%s predicts v, going by %s (--prediction overrides)",
                              r->file->origin, reason),
                 err);
    if (ok && lamna_tensors_find(r->file, "ztsnr"))
        ok = lamna_json_set(scheduler, "rescale_betas_zero_snr", json_true(), err) &&
             lamna_json_set(scheduler, "_class_name", json_string("EulerDiscreteScheduler"), err);
    if (ok) return configs;
    json_decref(configs);
    return NULL;
}

// The first encoder's projection is never used. 2.x also stops before OpenCLIP's last layer, which
// some files have already lost.
static bool trim_text_encoder(reader *r, lamna_error *err) {
    enum { TRIMMED_LAYERS = 23 };
    lamna_tensors **encoder = &r->checkpoint->parts[LAMNA_PART_TEXT_ENCODER].tensors;
    int layers = lamna_tensors_run(*encoder, "text_model.encoder.layers.", ".layer_norm1.weight");
    char last[64];
    (void)snprintf(last, sizeof last, "text_model.encoder.layers.%d.", layers - 1);

    lamna_naming naming = {0};
    lamna_naming_drop(&naming, "text_projection");
    if (layers == TRIMMED_LAYERS + 1 || (r->text.original && layers != TRIMMED_LAYERS))
        lamna_naming_drop(&naming, last);
    lamna_naming_pair(&naming, "", "");
    lamna_tensors *trimmed = lamna_tensors_rename(*encoder, &naming, LAMNA_DIFFUSERS, err);
    lamna_naming_release(&naming);
    lamna_tensors_close(*encoder);
    *encoder = trimmed;
    return trimmed != NULL;
}

static json_t *stored_configs(const char *text, const char *path, lamna_error *err) {
    json_t *configs = lamna_json_parse(text, strlen(text), err);
    if (!configs) {
        lamna_error_prefix(err, "%s: its configs", path);
    } else if (json_integer_value(json_object_get(configs, "version")) != LAMNA_CONFIGS_VERSION) {
        lamna_error_set(err, LAMNA_UNSUPPORTED, "%s was written by a newer Lamna; update", path);
        json_decref(configs);
        return NULL;
    }
    return configs;
}

static bool configure(reader *r, lamna_error *err) {
    const char *stored = lamna_json_text(r->file->metadata, LAMNA_CONFIGS_KEY);
    json_t *configs =
        *stored ? stored_configs(stored, r->file->origin, err) : guess_configs(r, err);
    if (!configs) return false;

    lamna_component *parts = r->checkpoint->parts;
    bool ok = true;
    if (json_is_object(json_object_get(configs, "text_encoder"))) {
        ok = *stored || !r->text.tensors || trim_text_encoder(r, err);
    } else if (!parts[LAMNA_PART_TEXT_ENCODER_2].tensors) {
        parts[LAMNA_PART_TEXT_ENCODER_2] = parts[LAMNA_PART_TEXT_ENCODER];
        parts[LAMNA_PART_TEXT_ENCODER] = (lamna_component){0};
    }
    ok = ok && lamna_checkpoint_configure(r->checkpoint, configs, !*stored, err);
    json_decref(configs);
    return ok;
}

bool lamna_checkpoint_read_file(lamna_checkpoint *checkpoint, const char *path, bool ema,
                                lamna_error *err) {
    reader r = {checkpoint};
    bool ok = lamna_tensors_open(path, &r.file, err) && lamna_identify_check(r.file, err) &&
              find_networks(&r, ema, err) && configure(&r, err);
    lamna_tensors_close(r.file);
    return ok;
}
