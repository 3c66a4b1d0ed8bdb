#include "weights/checkpoint.h"

#include "base/text.h"
#include "weights/architecture.h"
#include "weights/assemble.h"
#include "weights/json.h"
#include "weights/network.h"
#include "weights/seeded.h"
#include "weights/sources.h"

#include <stdio.h>
#include <stdlib.h>

const char *lamna_part_name(lamna_part part) {
    static const char *const names[LAMNA_PART_COUNT] = {
        [LAMNA_PART_UNET] = "unet",
        [LAMNA_PART_VAE] = "vae",
        [LAMNA_PART_TEXT_ENCODER] = "text_encoder",
        [LAMNA_PART_TEXT_ENCODER_2] = "text_encoder_2",
        [LAMNA_PART_TOKENIZER] = "tokenizer",
        [LAMNA_PART_TOKENIZER_2] = "tokenizer_2",
        [LAMNA_PART_SCHEDULER] = "scheduler",
    };
    return names[part];
}

bool lamna_checkpoint_note(lamna_checkpoint *checkpoint, char *text, lamna_error *err) {
    if (text && LAMNA_PUSH(checkpoint->notices, err, text)) return true;
    lamna_free(text);
    return false;
}

static void release(lamna_component *component) {
    json_decref(component->config);
    lamna_tensors_close(component->tensors);
    lamna_free(component->folder);
    *component = (lamna_component){0};
}

void lamna_checkpoint_close(lamna_checkpoint *checkpoint) {
    if (!checkpoint) return;
    for (lamna_part part = 0; part < LAMNA_PART_COUNT; part++) release(&checkpoint->parts[part]);
    for (size_t i = 0; i < checkpoint->notices.count; i++) lamna_free(checkpoint->notices.items[i]);
    lamna_free(checkpoint->notices.items);
    json_decref(checkpoint->index);
    json_decref(checkpoint->hints);
    lamna_free(checkpoint);
}

static int64_t number(const json_t *config, const char *key) {
    return json_integer_value(json_object_get(config, key));
}

bool lamna_checkpoint_inpaints(const lamna_checkpoint *checkpoint) {
    return number(checkpoint->parts[LAMNA_PART_UNET].config, "in_channels") == 9;
}

static json_t *object_in(json_t *configs, const char *key) {
    json_t *config = json_object_get(configs, key);
    return json_is_object(config) ? config : NULL;
}

// An XL UNet is given the pooled text and six numbers, or five for the refiner, each embedded.
static bool measure_added_width(lamna_checkpoint *checkpoint, lamna_error *err) {
    json_t *unet = checkpoint->parts[LAMNA_PART_UNET].config;
    int64_t pooled = number(checkpoint->parts[LAMNA_PART_TEXT_ENCODER_2].config, "projection_dim");
    int64_t numbers =
        json_is_true(json_object_get(checkpoint->index, "requires_aesthetics_score")) ? 5 : 6;
    int64_t width = (number(unet, "projection_class_embeddings_input_dim") - pooled) / numbers;
    return pooled <= 0 || width <= 0 ||
           lamna_json_set(unet, "addition_time_embed_dim", json_integer(width), err);
}

bool lamna_checkpoint_configure(lamna_checkpoint *checkpoint, json_t *configs, bool measured,
                                lamna_error *err) {
    bool guessed_unet = measured && !checkpoint->parts[LAMNA_PART_UNET].config;
    if (!checkpoint->index) checkpoint->index = json_incref(object_in(configs, "model_index"));
    if (!checkpoint->hints) checkpoint->hints = json_incref(object_in(configs, "hints"));
    for (lamna_part part = 0; part < LAMNA_PART_COUNT; part++) {
        lamna_component *component = &checkpoint->parts[part];
        if (component->config || (lamna_part_is_network(part) && !component->tensors)) continue;
        component->config = json_incref(object_in(configs, lamna_part_name(part)));
        if (!component->config)
            release(component);
        else if (measured && component->tensors &&
                 !lamna_config_measure(part, component->tensors, component->config, err))
            return false;
    }
    return !guessed_unet || measure_added_width(checkpoint, err);
}

// `name` reads "sdxl" or "sdxl:7".
static bool make_seeded(lamna_checkpoint *checkpoint, const char *name, lamna_error *err) {
    char family[32], *end = "";
    int length = (int)strcspn(name, ":");
    uint64_t seed = name[length] ? strtoull(name + length + 1, &end, 10) : 0;
    if (*end) return lamna_fail(err, LAMNA_INVALID, "the seed in \"%s\" is not a number", name);
    (void)snprintf(family, sizeof family, "%.*s", length, name);

    json_t *configs = lamna_architecture_load(family, err);
    bool ok = configs != NULL;
    for (lamna_part part = 0; ok && lamna_part_is_network(part); part++) {
        char label[64];
        (void)snprintf(label, sizeof label, "seeded %s %s", family, lamna_part_name(part));
        ok = (checkpoint->parts[part].tensors = lamna_tensors_seeded(label, seed, err)) != NULL;
    }
    ok = ok && lamna_checkpoint_configure(checkpoint, configs, false, err);
    json_decref(configs);
    return ok;
}

static bool read_vae_file(lamna_component *vae, const char *path, lamna_error *err) {
    lamna_tensors *file = NULL;
    lamna_found_network found = {0};
    bool ok =
        lamna_tensors_open(path, &file, err) &&
        lamna_network_find(file, (lamna_network_query){LAMNA_PART_VAE, .bare = true}, &found, err);
    if (ok && !found.tensors)
        ok = lamna_fail(err, LAMNA_INVALID,
                        "%s holds no VAE for Stable Diffusion; name another file", path);
    vae->tensors = found.tensors;
    lamna_tensors_close(file);
    return ok;
}

// A folder is the VAE's own or a whole model's.
static bool read_vae(lamna_component *vae, const char *path, lamna_error *err) {
    if (!lamna_is_folder(path)) return read_vae_file(vae, path, err);
    char *inner = lamna_format(err, "%s/vae", path);
    bool ok = inner &&
              lamna_component_read(vae, LAMNA_PART_VAE, lamna_is_folder(inner) ? inner : path, err);
    lamna_free(inner);
    return ok;
}

// A VAE without a config works on latents scaled as the model's own VAE, or its family, has them.
static bool configure_vae(lamna_checkpoint *checkpoint, const json_t *own, lamna_error *err) {
    lamna_component *vae = &checkpoint->parts[LAMNA_PART_VAE];
    bool xl = checkpoint->parts[LAMNA_PART_TEXT_ENCODER_2].config;
    json_t *configs = lamna_architecture_load(xl ? "sdxl" : "sd15", err);
    vae->config = json_incref(object_in(configs, "vae"));
    json_decref(configs);
    if (!vae->config) return false;

    static const char *const kept[] = {"scaling_factor", "latents_mean", "latents_std"};
    bool same_kind = strcmp(lamna_json_text(own, "_class_name"), "AutoencoderKL") == 0;
    for (size_t i = 0; same_kind && i < LAMNA_COUNT(kept); i++) {
        json_t *value = json_object_get(own, kept[i]);
        if (value && !lamna_json_set(vae->config, kept[i], json_incref(value), err)) return false;
    }
    return lamna_config_measure(LAMNA_PART_VAE, vae->tensors, vae->config, err);
}

static bool replace_vae(lamna_checkpoint *checkpoint, const char *path, lamna_error *err) {
    lamna_component *vae = &checkpoint->parts[LAMNA_PART_VAE], own = *vae;
    *vae = (lamna_component){0};
    bool ok =
        read_vae(vae, path, err) && (vae->config || configure_vae(checkpoint, own.config, err));
    release(&own);
    if (!ok) return false;

    int64_t has = number(vae->config, "latent_channels");
    int64_t needs = number(checkpoint->parts[LAMNA_PART_UNET].config, "out_channels");
    if (!has || !needs || has == needs) return true;
    return lamna_fail(err, LAMNA_INVALID,
                      "%s is a VAE of another family: its latents have %lld channels and the "
                      "model's %lld; choose one made for this model",
                      path, (long long)has, (long long)needs);
}

// Some copies of the refiner call their one encoder the first.
static void place_lone_encoder(lamna_checkpoint *checkpoint) {
    lamna_component *parts = checkpoint->parts;
    if (parts[LAMNA_PART_TEXT_ENCODER_2].config || parts[LAMNA_PART_TOKENIZER_2].config ||
        !strstr(lamna_json_text(checkpoint->index, "_class_name"), "StableDiffusionXL"))
        return;
    parts[LAMNA_PART_TEXT_ENCODER_2] = parts[LAMNA_PART_TEXT_ENCODER];
    parts[LAMNA_PART_TOKENIZER_2] = parts[LAMNA_PART_TOKENIZER];
    parts[LAMNA_PART_TEXT_ENCODER] = parts[LAMNA_PART_TOKENIZER] = (lamna_component){0};
}

bool lamna_checkpoint_check(const lamna_checkpoint *checkpoint, const char *name,
                            lamna_error *err) {
    const lamna_component *parts = checkpoint->parts;
    bool any_text = false;
    for (int i = 0; i < 2; i++) {
        bool encoder = parts[LAMNA_PART_TEXT_ENCODER + i].config;
        any_text |= encoder;
        if (encoder == (parts[LAMNA_PART_TOKENIZER + i].config != NULL)) continue;
        lamna_part missing = (encoder ? LAMNA_PART_TOKENIZER : LAMNA_PART_TEXT_ENCODER) + i;
        return lamna_fail(err, LAMNA_NOT_FOUND, "%s has no %s; use a whole checkpoint", name,
                          lamna_part_name(missing));
    }
    if (!any_text || !parts[LAMNA_PART_SCHEDULER].config)
        return lamna_fail(err, LAMNA_NOT_FOUND, "%s has no %s; use a whole checkpoint", name,
                          any_text ? "scheduler" : "text_encoder");
    if (parts[LAMNA_PART_VAE].config) return true;
    return lamna_fail(err, LAMNA_NOT_FOUND,
                      "%s has no VAE; supply one with --vae FILE, or with --vae stabilityai/%s",
                      name, parts[LAMNA_PART_TEXT_ENCODER_2].config ? "sdxl-vae" : "sd-vae-ft-mse");
}

static bool read_source(lamna_checkpoint *checkpoint, const char *name,
                        lamna_checkpoint_options options, lamna_error *err) {
    const char *seeded = lamna_after(name, "seeded:");
    if (seeded) return make_seeded(checkpoint, seeded, err);
    if (!lamna_is_folder(name))
        return lamna_checkpoint_read_file(checkpoint, name, options.ema, err);
    return lamna_checkpoint_read_folder(checkpoint, name, options.vae != NULL, err) &&
           (!options.ema ||
            lamna_checkpoint_note(checkpoint, lamna_format(err, "%s " LAMNA_ONE_SET, name), err));
}

static bool fill(lamna_checkpoint *checkpoint, const char *name, lamna_checkpoint_options options,
                 lamna_error *err) {
    if (!read_source(checkpoint, name, options, err)) return false;
    if (!checkpoint->index || !checkpoint->parts[LAMNA_PART_UNET].config)
        return lamna_fail(err, LAMNA_DAMAGED, "%s does not describe its UNet; download it again",
                          name);
    if (!checkpoint->hints) checkpoint->hints = json_object();
    place_lone_encoder(checkpoint);
    return lamna_json_made(checkpoint->hints, err) &&
           (!options.vae || replace_vae(checkpoint, options.vae, err)) &&
           (options.partial || lamna_checkpoint_check(checkpoint, name, err));
}

bool lamna_checkpoint_open(const char *name, const lamna_checkpoint_options *options,
                           lamna_checkpoint **out, lamna_error *err) {
    *out = lamna_alloc(1, sizeof **out, err);
    if (*out && fill(*out, name, options ? *options : (lamna_checkpoint_options){0}, err))
        return true;
    lamna_checkpoint_close(*out);
    *out = NULL;
    return false;
}
