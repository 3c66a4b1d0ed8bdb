#include <lamna/files.h>

#include "base/sized.h"
#include "base/text.h"
#include "weights/architecture.h"
#include "weights/assemble.h"
#include "weights/folder.h"
#include "weights/identify.h"
#include "weights/json.h"
#include "weights/network.h"
#include "weights/sources.h"

struct lamna_inspection {
    lamna_buffer json;
};

typedef struct {
    const char *path;
    bool list_tensors;
    json_t *report;
    lamna_error *err;
} inspector;

// Leaves the key out where there is nothing to say.
static bool say(const inspector *in, const char *key, const char *text) {
    return !text || !*text || lamna_json_set(in->report, key, lamna_json_string(text), in->err);
}

static bool list_tensors(const inspector *in, json_t *about, const lamna_tensors *set) {
    json_t *list = json_object();
    bool ok = lamna_json_set(about, "list", list, in->err);
    for (size_t i = 0; ok && i < set->tensors.count; i++) {
        const lamna_tensor *tensor = &set->tensors.items[i];
        ok = lamna_json_set(list, tensor->name,
                            json_pack("{ss so}", "type", lamna_dtype_name(tensor->host.dtype),
                                      "shape", lamna_shape_to_json(tensor->shape)),
                            in->err);
    }
    return ok;
}

static bool count_tensors(const inspector *in, json_t *about, const lamna_tensors *set) {
    json_int_t total = 0, each[LAMNA_DTYPE_COUNT] = {0};
    for (size_t i = 0; i < set->tensors.count; i++) {
        int64_t count = lamna_shape_count(set->tensors.items[i].shape);
        total += count;
        each[set->tensors.items[i].host.dtype] += count;
    }
    lamna_dtype most = 0;
    for (lamna_dtype dtype = 0; dtype < LAMNA_DTYPE_COUNT; dtype++)
        if (each[dtype] > each[most]) most = dtype;
    return lamna_json_set(about, "tensors", json_integer((json_int_t)set->tensors.count),
                          in->err) &&
           lamna_json_set(about, "parameters", json_integer(total), in->err) &&
           lamna_json_set(about, "type", json_string(lamna_dtype_name(most)), in->err) &&
           (!in->list_tensors || list_tensors(in, about, set));
}

static const char *family_by_width(int64_t width) {
    static const struct {
        int64_t width;
        const char *family;
    } families[] = {{768, "SD 1.x"}, {1024, "SD 2.x"}, {2048, "SDXL"}, {1280, "SDXL refiner"}};
    for (size_t i = 0; i < LAMNA_COUNT(families); i++)
        if (families[i].width == width) return families[i].family;
    return NULL;
}

static const char *family_of(const lamna_checkpoint *checkpoint) {
    const lamna_component *parts = checkpoint->parts;
    if (json_is_true(json_object_get(checkpoint->index, "requires_aesthetics_score")))
        return "SDXL refiner";
    const char *guess = lamna_architecture_guess(parts[LAMNA_PART_UNET].tensors);
    return lamna_after(guess, "sdxl") ? "SDXL" : lamna_after(guess, "sd1") ? "SD 1.x" : "SD 2.x";
}

// A textual inversion's vectors are as wide as the text encoder, and XL's come in pairs.
static const char *family_of_file(const lamna_tensors *file, const char *kind) {
    const char *foreign = lamna_identify_foreign(file);
    if (foreign) return foreign;
    if (strcmp(kind, "embedding") != 0) return family_by_width(lamna_context_width(file));
    if (lamna_tensors_find(file, "clip_g")) return "SDXL";
    const lamna_tensor *last = &file->tensors.items[file->tensors.count - 1];
    return last->shape.rank ? family_by_width(lamna_shape_dim(last->shape, -1)) : NULL;
}

static bool describe_components(const inspector *in, const lamna_checkpoint *checkpoint) {
    json_t *components = json_object();
    bool ok = lamna_json_set(in->report, "components", components, in->err);
    for (lamna_part part = 0; ok && part < LAMNA_PART_COUNT; part++) {
        const lamna_component *component = &checkpoint->parts[part];
        if (!component->config) continue;
        json_t *about = json_pack("{sO}", "config", component->config);
        ok = lamna_json_set(components, lamna_part_name(part), about, in->err) &&
             (!component->tensors || count_tensors(in, about, component->tensors));
    }
    return ok;
}

static bool describe_checkpoint(const inspector *in, const lamna_checkpoint *checkpoint) {
    const char *prediction =
        lamna_json_text(checkpoint->parts[LAMNA_PART_SCHEDULER].config, "prediction_type");
    lamna_error lack = {0};
    lamna_checkpoint_check(checkpoint, in->path, &lack);
    json_t *notices = json_array();
    bool ok = lamna_json_set(in->report, "notices", notices, in->err) &&
              say(in, "family", family_of(checkpoint)) &&
              say(in, "prediction",
                  !*prediction         ? "epsilon"
                  : *prediction == 'v' ? "v"
                                       : prediction) &&
              lamna_json_set(in->report, "inpainting",
                             json_boolean(lamna_checkpoint_inpaints(checkpoint)), in->err) &&
              say(in, "problem", lack.message) && describe_components(in, checkpoint);
    for (size_t i = 0; ok && i < checkpoint->notices.count; i++)
        ok = lamna_json_push(notices, lamna_json_string(checkpoint->notices.items[i]), in->err);
    return ok;
}

static bool inspect_checkpoint(const inspector *in) {
    lamna_checkpoint *checkpoint = NULL;
    lamna_error fault = {0};
    bool ok = say(in, "kind", "checkpoint");
    if (ok && lamna_checkpoint_open(in->path, &(lamna_checkpoint_options){.partial = true},
                                    &checkpoint, &fault))
        ok = describe_checkpoint(in, checkpoint);
    else if (ok)
        ok = fault.code == LAMNA_UNSUPPORTED ? say(in, "problem", fault.message)
                                             : lamna_error_pass(in->err, &fault);
    lamna_checkpoint_close(checkpoint);
    return ok;
}

static bool inspect_tensors(const inspector *in, const lamna_tensors *set) {
    json_object_del(set->metadata, LAMNA_CONFIGS_KEY);
    if (!say(in, "format", set->format ? set->format : "shards") ||
        !count_tensors(in, in->report, set) ||
        !lamna_json_set(in->report, "metadata", json_incref(set->metadata), in->err))
        return false;
    const char *kind = lamna_identify_kind(set)->kind, *foreign = lamna_identify_foreign(set);
    if (lamna_holds_unet(set) && !lamna_is_folder(in->path))
        return say(in, "family", foreign) && inspect_checkpoint(in);

    lamna_error fault = {0};
    lamna_identify_check(set, &fault);
    if (lamna_holds_unet(set)) kind = "unet";
    if (foreign && strcmp(kind, "lora") != 0 && strcmp(kind, "controlnet") != 0)
        kind = "checkpoint";
    return say(in, "kind", kind) && say(in, "family", family_of_file(set, kind)) &&
           say(in, "problem", fault.message);
}

static bool holds(const char *folder, const char *name) {
    char *path = lamna_format(NULL, "%s/%s", folder, name);
    bool found = path && lamna_file_exists(path);
    lamna_free(path);
    return found;
}

static bool inspect(const inspector *in) {
    bool folder = lamna_is_folder(in->path);
    if (folder && (holds(in->path, "model_index.json") || holds(in->path, "unet")))
        return say(in, "format", "diffusers") && inspect_checkpoint(in);
    lamna_tensors *set;
    bool ok = (folder ? lamna_tensors_open_folder : lamna_tensors_open)(in->path, &set, in->err) &&
              inspect_tensors(in, set);
    lamna_tensors_close(set);
    return ok;
}

bool lamna_inspect(const char *path, const lamna_inspect_options *options, lamna_inspection **out,
                   lamna_error *err) {
    lamna_inspect_options given;
    *out = NULL;
    if (!lamna_struct_read(&given, sizeof given, options, err)) return false;
    inspector in = {path, given.list_tensors, json_object(), err};
    lamna_inspection *made = lamna_alloc(1, sizeof *made, err);
    bool ok = made && lamna_json_made(in.report, err) && inspect(&in);
    if (ok) lamna_json_print_short(&made->json, in.report, 0);
    json_decref(in.report);
    if (ok && lamna_buffer_check(&made->json, err))
        *out = made;
    else
        lamna_inspection_free(made);
    return *out != NULL;
}

void lamna_inspection_free(lamna_inspection *inspection) {
    if (inspection) lamna_buffer_release(&inspection->json);
    lamna_free(inspection);
}

const char *lamna_inspection_json(const lamna_inspection *inspection) {
    return inspection->json.data;
}
