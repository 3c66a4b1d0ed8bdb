#include "weights/folder.h"

#include "base/text.h"
#include "weights/architecture.h"
#include "weights/assemble.h"
#include "weights/identify.h"
#include "weights/json.h"
#include "weights/network.h"
#include "weights/sources.h"

const char *const lamna_weights_stems[] = {"diffusion_pytorch_model", "model", "pytorch_model",
                                           NULL};

const lamna_weights_ending lamna_weights_endings[] = {
    {".safetensors"},
    {".safetensors.index.json", .is_index = true},
    {".fp16.safetensors", .is_variant = true},
    {".safetensors.index.fp16.json", .is_index = true, .is_variant = true},
    {".safetensors.fp16.index.json", .is_index = true, .is_variant = true},
    {".bf16.safetensors", .is_variant = true},
    {".safetensors.index.bf16.json", .is_index = true, .is_variant = true},
    {".bin"},
    {".bin.index.json", .is_index = true},
    {".fp16.bin", .is_variant = true},
    {".bin.index.fp16.json", .is_index = true, .is_variant = true},
    {".irpa"},
    {0},
};

json_t *lamna_shards_read(const char *index_path, lamna_error *err) {
    json_t *index = lamna_json_read(index_path, err), *shards = json_object(), *shard;
    bool ok = index && lamna_json_made(shards, err);
    const char *tensor;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) {
        const char *name = json_string_value(shard);
        if (ok && (!name || !lamna_is_printable(name) || strpbrk(name, "/\\")))
            ok = lamna_fail(err, LAMNA_DAMAGED,
                            "%s names a shard outside its folder; download the model again",
                            index_path);
        ok = ok && lamna_json_set(shards, name, json_true(), err);
    }
    if (ok && json_object_size(shards) == 0)
        ok = lamna_fail(err, LAMNA_DAMAGED, "%s names no shards; download it again", index_path);
    json_decref(index);
    if (ok) return shards;
    json_decref(shards);
    return NULL;
}

static bool add_shard(lamna_tensors *set, const char *folder, const char *name, lamna_error *err) {
    lamna_tensors *shard = NULL;
    char *path = lamna_format(err, "%s/%s", folder, name);
    bool ok = path && lamna_tensors_open(path, &shard, err) && lamna_tensors_join(set, shard, err);
    lamna_tensors_close(shard);
    lamna_free(path);
    return ok;
}

static bool open_shards(const char *folder, const char *index_path, lamna_tensors **out,
                        lamna_error *err) {
    json_t *shards = lamna_shards_read(index_path, err), *unused;
    *out = shards ? lamna_tensors_new(index_path, err) : NULL;
    bool ok = *out != NULL;
    const char *name;
    json_object_foreach(shards, name, unused) {
        ok = ok && add_shard(*out, folder, name, err);
    }
    json_decref(shards);
    if (ok) return true;
    lamna_tensors_close(*out);
    *out = NULL;
    return false;
}

// A clone may hold one variant whole and the others as Git LFS pointers, so a file that does not
// open gives way to the next. The first failure is the one reported.
bool lamna_tensors_open_folder(const char *folder, lamna_tensors **out, lamna_error *err) {
    lamna_error first = {0}, later;
    *out = NULL;
    for (const lamna_weights_ending *kind = lamna_weights_endings; kind->ending; kind++) {
        for (const char *const *stem = lamna_weights_stems; *stem; stem++) {
            char *path = lamna_format(err, "%s/%s%s", folder, *stem, kind->ending);
            if (!path) return false;
            lamna_error *report = first.code ? &later : &first;
            bool ok =
                lamna_file_exists(path) && (kind->is_index ? open_shards(folder, path, out, report)
                                                           : lamna_tensors_open(path, out, report));
            lamna_free(path);
            if (ok) return true;
        }
    }
    if (!lamna_error_pass(err, &first)) return false;
    return lamna_fail(err, LAMNA_NOT_FOUND,
                      "%s has no weights (.safetensors, .bin or .irpa); download the model again",
                      folder);
}

const char *lamna_model_index_class(const json_t *index, const char *component) {
    return json_string_value(json_array_get(json_object_get(index, component), 1));
}

bool lamna_model_index_check(const json_t *index, lamna_error *err) {
    const char *unet = lamna_model_index_class(index, "unet");
    const char *text = lamna_model_index_class(index, "text_encoder");
    if (!text) text = lamna_model_index_class(index, "text_encoder_2");
    if (unet && text && strcmp(unet, "UNet2DConditionModel") == 0 && lamna_after(text, "CLIPText"))
        return true;
    const char *name = lamna_json_text(index, "_class_name");
    return lamna_fail(err, LAMNA_UNSUPPORTED, "this model is a %.80s; " LAMNA_FAMILIES_RUN,
                      *name && lamna_is_printable(name) ? name : "pipeline of an unknown kind");
}

// Weights in which no known network is found keep their names, and the model refuses their config.
static bool read_network(lamna_component *component, lamna_part part, const char *folder,
                         lamna_error *err) {
    lamna_tensors *stored = NULL;
    lamna_found_network found = {0};
    bool ok = lamna_tensors_open_folder(folder, &stored, err) &&
              lamna_identify_check(stored, err) &&
              lamna_network_find(stored, (lamna_network_query){part, .bare = true}, &found, err);
    if (ok) component->tensors = found.tensors ? found.tensors : lamna_tensors_retain(stored);
    lamna_tensors_close(stored);
    return ok;
}

// The map of special tokens overrides the config: in the published 2.x models the two disagree.
static bool read_tokenizer(lamna_component *component, const char *folder, lamna_error *err) {
    json_t *special = NULL;
    if (!component->config) component->config = json_object();
    if (!lamna_json_read_in(folder, "special_tokens_map.json", &special, err)) return false;
    const char *pad = "<|endoftext|>";
    const json_t *sources[] = {component->config, special};
    for (size_t i = 0; i < LAMNA_COUNT(sources); i++) {
        const json_t *token = json_object_get(sources[i], "pad_token");
        if (json_is_object(token)) token = json_object_get(token, "content");
        if (json_is_string(token)) pad = json_string_value(token);
    }
    bool ok = lamna_json_set(component->config, "pad_token", json_string(pad), err);
    json_decref(special);
    return ok && (component->folder = lamna_strdup(folder, err));
}

const char *lamna_part_config_file(lamna_part part) {
    if (lamna_part_is_network(part)) return "config.json";
    return part == LAMNA_PART_SCHEDULER ? "scheduler_config.json" : "tokenizer_config.json";
}

bool lamna_component_read(lamna_component *component, lamna_part part, const char *folder,
                          lamna_error *err) {
    if (!lamna_json_read_in(folder, lamna_part_config_file(part), &component->config, err))
        return false;
    if (lamna_part_is_network(part)) return read_network(component, part, folder, err);
    return part == LAMNA_PART_SCHEDULER || read_tokenizer(component, folder, err);
}

// What the index lists must be there. A missing VAE is left to the caller, who may have another.
static bool read_part(lamna_checkpoint *checkpoint, lamna_part part, const char *path,
                      lamna_error *err) {
    const char *name = lamna_part_name(part);
    if (checkpoint->index && !lamna_model_index_class(checkpoint->index, name)) return true;
    char *folder = lamna_format(err, "%s/%s", path, name);
    if (!folder) return false;

    lamna_component *component = &checkpoint->parts[part];
    bool present = lamna_is_folder(folder);
    bool ok = !present || lamna_component_read(component, part, folder, err);
    if (ok && checkpoint->index && !component->config && (present || part != LAMNA_PART_VAE))
        ok = lamna_fail(err, LAMNA_NOT_FOUND, "%s/%s is missing; download the model again", folder,
                        lamna_part_config_file(part));
    lamna_free(folder);
    return ok;
}

static bool guess_configs(lamna_checkpoint *checkpoint, const char *path, lamna_error *err) {
    const lamna_tensors *unet = checkpoint->parts[LAMNA_PART_UNET].tensors;
    if (!unet)
        return lamna_fail(err, LAMNA_NOT_FOUND,
                          "%s is not a diffusers model, since it has no model_index.json; name "
                          "such a folder or a checkpoint file",
                          path);
    const char *family = lamna_architecture_guess(unet);
    json_t *configs = lamna_architecture_load(family, err);
    bool ok = configs && lamna_checkpoint_configure(checkpoint, configs, true, err);
    json_decref(configs);
    return ok && lamna_checkpoint_note(
                     checkpoint,
                     lamna_format(err, "%s has no model_index.json; what it lacks is taken from %s",
                                  path, family),
                     err);
}

bool lamna_checkpoint_read_folder(lamna_checkpoint *checkpoint, const char *path, bool other_vae,
                                  lamna_error *err) {
    if (!lamna_json_read_in(path, "model_index.json", &checkpoint->index, err) ||
        !lamna_json_read_in(path, "lamna.json", &checkpoint->hints, err))
        return false;
    if (checkpoint->index && !lamna_model_index_check(checkpoint->index, err))
        return lamna_fail_within(err, "%s", path);
    for (lamna_part part = 0; part < LAMNA_PART_COUNT; part++)
        if (!(part == LAMNA_PART_VAE && other_vae
                  ? lamna_json_read_in(path, "vae/config.json", &checkpoint->parts[part].config,
                                       err)
                  : read_part(checkpoint, part, path, err)))
            return false;
    return checkpoint->index || guess_configs(checkpoint, path, err);
}
