#include "weights/architecture.h"

#include "base/text.h"
#include "weights/assemble.h"
#include "weights/json.h"

// architectures.json, where an entry may give only what differs from the one it is "like".
extern const char lamna_architectures[];
extern const size_t lamna_architectures_size;

static bool inherit(json_t *all, const char *name, json_t *into, lamna_error *err) {
    json_t *entry = json_object_get(all, name);
    if (!entry)
        return lamna_fail(err, LAMNA_INVALID,
                          "there is no architecture \"%s\"; choose sd15, sd21, sd21-base, "
                          "sd-turbo, sdxl or sdxl-turbo",
                          name);
    const char *like = lamna_json_text(entry, "like");
    if (*like && !inherit(all, like, into, err)) return false;
    return json_object_update_recursive(into, entry) == 0 || lamna_json_made(NULL, err);
}

json_t *lamna_architecture_load(const char *name, lamna_error *err) {
    json_t *all = lamna_json_parse(lamna_architectures, lamna_architectures_size, err);
    json_t *configs = json_object();
    bool ok = all && lamna_json_made(configs, err) && inherit(all, name, configs, err);
    json_decref(all);
    if (ok) return configs;
    json_decref(configs);
    return NULL;
}

int64_t lamna_context_width(const lamna_tensors *set) {
    static const char *const endings[] = {"to_k.weight", "down.weight", "lora_A.weight",
                                          "hada_w1_b"};
    for (size_t i = 0; i < set->tensors.count; i++) {
        const lamna_tensor *tensor = &set->tensors.items[i];
        if (!strstr(tensor->name, "attn2") || !strstr(tensor->name, "to_k")) continue;
        for (size_t e = 0; e < LAMNA_COUNT(endings); e++)
            if (lamna_ends_with(tensor->name, endings[e])) return lamna_tensor_dim(tensor, 1);
    }
    return 0;
}

bool lamna_projects_linearly(const lamna_tensors *unet) {
    for (size_t i = 0; i < unet->tensors.count; i++)
        if (lamna_ends_with(unet->tensors.items[i].name, "proj_in.weight"))
            return unet->tensors.items[i].shape.rank == 2;
    return false;
}

const char *lamna_architecture_guess(const lamna_tensors *unet) {
    int64_t width = lamna_context_width(unet);
    if (lamna_tensors_find(unet, "class_embedding.weight")) return "x4-upscaler";
    if (lamna_tensors_find(unet, "add_embedding.linear_1.weight"))
        return width == 1280 ? "sdxl-refiner" : "sdxl";
    return width == 1024 || (width != 768 && lamna_projects_linearly(unet)) ? "sd21-base" : "sd15";
}
