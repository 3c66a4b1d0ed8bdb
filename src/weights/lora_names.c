#include "weights/lora_names.h"

#include "base/text.h"
#include "weights/lora.h"
#include "weights/naming.h"

#include <stdio.h>

// A key is one of these beginnings, a layer, and one of these endings. The first that fits counts.
static const struct {
    const char *text;
    lamna_part part;
} beginnings[] = {
    {"lora_te_", LAMNA_PART_TEXT_ENCODER},
    {"lora_te1_", LAMNA_PART_TEXT_ENCODER},
    {"text_encoder.", LAMNA_PART_TEXT_ENCODER},
    {"text_encoders.clip_l.transformer.", LAMNA_PART_TEXT_ENCODER},
    {"lora_te2_", LAMNA_PART_TEXT_ENCODER_2},
    {"text_encoder_2.", LAMNA_PART_TEXT_ENCODER_2},
    {"text_encoders.clip_g.transformer.", LAMNA_PART_TEXT_ENCODER_2},
    {"lora_unet_", LAMNA_PART_UNET},
    {"lycoris_", LAMNA_PART_UNET},
    {"unet.", LAMNA_PART_UNET},
    {"diffusion_model.", LAMNA_PART_UNET},
    {"model.diffusion_model.", LAMNA_PART_UNET},
    {"", LAMNA_PART_UNET},
};

static const struct {
    const char *text;
    int role;
    lamna_patch_form form;
    bool bias; // whether it changes the layer's bias, instead of its weight
} endings[] = {
    {".lora_up.weight", LAMNA_ROLE_UP},
    {".lora_down.weight", LAMNA_ROLE_DOWN},
    {".lora_mid.weight", LAMNA_ROLE_CORE},
    {".lora_B.weight", LAMNA_ROLE_UP},
    {".lora_A.weight", LAMNA_ROLE_DOWN},
    {".lora_B.default.weight", LAMNA_ROLE_UP},
    {".lora_A.default.weight", LAMNA_ROLE_DOWN},
    {".lora.up.weight", LAMNA_ROLE_UP},
    {".lora.down.weight", LAMNA_ROLE_DOWN},
    {"_lora.up.weight", LAMNA_ROLE_UP},
    {"_lora.down.weight", LAMNA_ROLE_DOWN},
    {".lora_linear_layer.up.weight", LAMNA_ROLE_UP},
    {".lora_linear_layer.down.weight", LAMNA_ROLE_DOWN},
    {".diff", LAMNA_ROLE_WHOLE},
    {".w_norm", LAMNA_ROLE_WHOLE},
    {".diff_b", LAMNA_ROLE_WHOLE, .bias = true},
    {".b_norm", LAMNA_ROLE_WHOLE, .bias = true},

    {".hada_w1_a", LAMNA_ROLE_UP, LAMNA_PATCH_HADAMARD},
    {".hada_w1_b", LAMNA_ROLE_DOWN, LAMNA_PATCH_HADAMARD},
    {".hada_t1", LAMNA_ROLE_CORE, LAMNA_PATCH_HADAMARD},
    {".hada_w2_a", LAMNA_ROLE_SECOND + LAMNA_ROLE_UP, LAMNA_PATCH_HADAMARD},
    {".hada_w2_b", LAMNA_ROLE_SECOND + LAMNA_ROLE_DOWN, LAMNA_PATCH_HADAMARD},
    {".hada_t2", LAMNA_ROLE_SECOND + LAMNA_ROLE_CORE, LAMNA_PATCH_HADAMARD},

    {".lokr_w1", LAMNA_ROLE_WHOLE, LAMNA_PATCH_KRONECKER},
    {".lokr_w1_a", LAMNA_ROLE_UP, LAMNA_PATCH_KRONECKER},
    {".lokr_w1_b", LAMNA_ROLE_DOWN, LAMNA_PATCH_KRONECKER},
    {".lokr_w2", LAMNA_ROLE_SECOND + LAMNA_ROLE_WHOLE, LAMNA_PATCH_KRONECKER},
    {".lokr_w2_a", LAMNA_ROLE_SECOND + LAMNA_ROLE_UP, LAMNA_PATCH_KRONECKER},
    {".lokr_w2_b", LAMNA_ROLE_SECOND + LAMNA_ROLE_DOWN, LAMNA_PATCH_KRONECKER},
    {".lokr_t2", LAMNA_ROLE_SECOND + LAMNA_ROLE_CORE, LAMNA_PATCH_KRONECKER},

    {".alpha", LAMNA_ROLE_ALPHA},
    {".dora_scale", LAMNA_ROLE_MAGNITUDES},
    {".lora_magnitude_vector", LAMNA_ROLE_OUTPUT_MAGNITUDES},
    {".lora_magnitude_vector.weight", LAMNA_ROLE_OUTPUT_MAGNITUDES},
    {".lora_magnitude_vector.default.weight", LAMNA_ROLE_OUTPUT_MAGNITUDES},
};

// What differs between the spellings of one layer, once dots have become underscores.
static const char *const respellings[][2] = {
    {"base_model_model_", ""}, {"text_model_", ""}, {"processor_", ""}, {"to_out_0", "to_out"},
    {"out_proj", "to_out"},    {"q_proj", "to_q"},  {"k_proj", "to_k"}, {"v_proj", "to_v"},
};

static lamna_hash layer_hash(lamna_part part, const char *layer, size_t length) {
    lamna_tensor_name name;
    (void)snprintf(name.text, sizeof name.text, "%.*s", (int)length, layer);
    for (char *dot = name.text; (dot = strchr(dot, '.'));) *dot = '_';

    for (size_t i = 0; i < LAMNA_COUNT(respellings); i++) {
        char *at = strstr(name.text, respellings[i][0]);
        if (!at) continue;
        const char *rest = at + strlen(respellings[i][0]);
        size_t shorter = strlen(respellings[i][1]);
        memcpy(at, respellings[i][1], shorter);
        memmove(at + shorter, rest, strlen(rest) + 1);
    }
    return lamna_hash_text(lamna_hash_number((lamna_hash){0}, part), name.text);
}

static bool add_layer(lamna_lora_names *names, lamna_part part, const char *weight, size_t index,
                      lamna_error *err) {
    size_t length = strlen(weight) - strlen(".weight");
    return lamna_table_put(&names->layers, layer_hash(part, weight, length), index, err);
}

static bool add_part(lamna_lora_names *names, lamna_part part, lamna_error *err) {
    const lamna_tensors *set = names->model->parts[part].tensors;
    if (!set) return true;
    lamna_naming naming = {0};
    if (part == LAMNA_PART_UNET) lamna_naming_unet(&naming, set);

    bool ok = !naming.failed || lamna_fail(err, LAMNA_NO_MEMORY, "out of memory");
    for (size_t i = 0; ok && i < lamna_tensors_count(set); i++) {
        const char *name = lamna_tensors_at(set, i)->name;
        lamna_tensor_name original;
        // The token table never goes to the device, where patches are applied.
        if (!lamna_ends_with(name, ".weight") || strstr(name, "token_embedding")) continue;
        ok = add_layer(names, part, name, i, err) &&
             (!lamna_rename(&naming, name, LAMNA_ORIGINAL, &original) ||
              add_layer(names, part, original.text, i, err));
    }
    lamna_naming_release(&naming);
    return ok;
}

bool lamna_lora_names_gather(const lamna_checkpoint *model, lamna_lora_names *out,
                             lamna_error *err) {
    out->model = model;
    return add_part(out, LAMNA_PART_UNET, err) && add_part(out, LAMNA_PART_TEXT_ENCODER, err) &&
           add_part(out, LAMNA_PART_TEXT_ENCODER_2, err);
}

void lamna_lora_names_release(lamna_lora_names *names) {
    lamna_table_release(&names->layers);
}

bool lamna_lora_key_read(const lamna_lora_names *names, const char *key, lamna_lora_key *out) {
    size_t b = 0, e = 0, index = 0;
    while (!lamna_after(key, beginnings[b].text)) b++;
    const char *layer = lamna_after(key, beginnings[b].text);
    while (e < LAMNA_COUNT(endings) && !lamna_ends_with(layer, endings[e].text)) e++;
    if (e == LAMNA_COUNT(endings)) return false;

    lamna_part part = beginnings[b].part;
    lamna_hash hash = layer_hash(part, layer, strlen(layer) - strlen(endings[e].text));
    if (!lamna_table_find(&names->layers, hash, &index)) return false;

    const lamna_tensors *set = names->model->parts[part].tensors;
    const lamna_tensor *weight = lamna_tensors_at(set, index);
    if (endings[e].bias)
        weight = lamna_tensors_findf(set, "%.*s.bias",
                                     (int)(strlen(weight->name) - strlen(".weight")), weight->name);
    *out = (lamna_lora_key){part, weight, (lamna_lora_role)endings[e].role, (int)endings[e].form};
    return weight != NULL;
}
