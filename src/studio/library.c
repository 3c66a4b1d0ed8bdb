#include "studio/library.h"

#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "studio/downloads.h"
#include "studio/edits.h"

#include <lamna/chat.h>
#include <lamna/hub.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { MOST_DEPTH = 6 }; // also ends a loop of links

typedef struct {
    const char *what, *inspected; // for people, and as lamna_inspect() names it
    const char *folders[4];       // within the models folder, in any case
    bool on_hub;                  // and so also in the models folder itself, like any whole model
} kind;

static const kind models = {
    "model", "checkpoint", {"checkpoints", "Stable-diffusion", "diffusers"}, true};
static const kind vaes = {"VAE", "vae", {"vae", "vae_approx", "VAE-taesd"}, true};
static const kind loras = {"LoRA", "lora", {"lora", "loras", "LyCORIS"}};
static const kind controlnets = {"ControlNet", "controlnet", {"controlnet", "controlnets"}, true};
static const kind upscalers = {"upscaler", "upscaler", {"ESRGAN", "RealESRGAN", "upscale_models"}};
static const kind chats = {"chat model", "language-model", {"llm", "chat"}, true};
static const kind embeddings = {"embedding", "embedding", {"embeddings"}};
static const kind scripts = {"script", "script", {"scripts"}};

// Folders whose files a prompt can name, and where each program keeps them.
static const struct {
    lamna_setting_id id;
    const char *places[4];
} shelves[] = {
    {LAMNA_SET_EMBEDDINGS, {"embeddings", "../embeddings"}},
    {LAMNA_SET_LORA_FOLDER, {"lora", "Lora", "loras"}},
};

static const char *last_part(const char *name) {
    const char *part = name;
    for (; *name; name++)
        if ((*name == '/' || *name == '\\') && name[1]) part = name + 1;
    return part;
}

static size_t size_without_extension(const char *name) {
    static const char *const extensions[] = {".safetensors", ".ckpt", ".pt", ".pth",
                                             ".bin",         ".irpa", ".lua"};
    for (size_t i = 0; i < LAMNA_COUNT(extensions); i++)
        if (lamna_ends_with(name, extensions[i])) return strlen(name) - strlen(extensions[i]);
    return strlen(name);
}

const char *lamna_library_title(const char *name, size_t *size) {
    if (*name == '/') name = last_part(name);
    *size = size_without_extension(name);
    return name;
}

static bool is_kinds_folder(const kind *k, const char *entry) {
    for (const char *const *folder = k->folders; *folder; folder++)
        if (strcasecmp(*folder, entry) == 0) return true;
    return false;
}

static bool is_diffusers_folder(const char *path) {
    static const char *const marks[] = {"model_index.json", "config.json", "unet"};
    bool found = false;
    for (size_t i = 0; !found && i < LAMNA_COUNT(marks); i++) {
        char *mark = lamna_format(NULL, "%s/%s", path, marks[i]);
        found = mark && lamna_file_exists(mark);
        lamna_free(mark);
    }
    return found;
}

typedef struct {
    const kind *kind;
    void (*visit)(void *context, const char *path);
    void *context;
    bool takes_top;     // what lies in the models folder itself
    const char *folder; // that is being listed
    int depth;
} walk;

static bool step(void *context, const char *entry, lamna_error *err) {
    if (*entry == '.') return true;
    walk w = *(const walk *)context;
    char *path = lamna_format(err, "%s/%s", w.folder, entry);
    if (!path) return false;

    w.folder = path;
    if (!lamna_is_folder(path) || is_diffusers_folder(path)) {
        if ((w.depth > 0 || w.takes_top) && lamna_ends_with(entry, ".lua") == (w.kind == &scripts))
            w.visit(w.context, path);
    } else if (w.depth++ == 0 ? is_kinds_folder(w.kind, entry) : w.depth <= MOST_DEPTH) {
        lamna_folder_list(path, step, &w, NULL); // a folder that cannot be read holds nothing
    }
    lamna_free(path);
    return true;
}

typedef struct {
    const char *name; // a file's, with or without its extension
    char *found;
} search;

static void compare(void *context, const char *path) {
    search *s = context;
    const char *entry = strrchr(path, '/') + 1;
    size_t size = size_without_extension(entry);
    if (!s->found && (strcmp(entry, s->name) == 0 ||
                      (size == strlen(s->name) && memcmp(entry, s->name, size) == 0)))
        s->found = lamna_strdup(path, NULL);
}

static char *look_up(const kind *k, const char *name, const char *folder) {
    search s = {last_part(name)};
    lamna_folder_list(folder, step, &(walk){k, compare, &s, k->on_hub, folder}, NULL);
    return s.found;
}

// Passes on what holds weights, and not the pictures and notes that lie beside them.
static void sift(void *context, const char *path) {
    const walk *w = context;
    bool has_weights = lamna_is_folder(path) || path[size_without_extension(path)];
    if (lamna_is_printable(path) &&
        (w->kind == &chats ? lamna_is_chat_model(path) : has_weights && !lamna_is_chat_model(path)))
        w->visit(w->context, path);
}

static void sift_download(void *context, const lamna_downloaded *model) {
    const walk *w = context;
    if (strcmp(model->kind, w->kind->inspected) == 0)
        w->visit(w->context, w->kind->on_hub ? model->id : model->path);
}

void lamna_library_list(const char *folder, lamna_held held,
                        void (*visit)(void *context, const char *path), void *context) {
    static const kind *const kinds[] = {&models,    &vaes,        &loras,      &chats,
                                        &upscalers, &controlnets, &embeddings, &scripts};
    walk sifted = {kinds[held], visit, context};
    bool whole = held == LAMNA_HELD_MODELS || held == LAMNA_HELD_CHATS;
    lamna_folder_list(folder, step, &(walk){kinds[held], sift, &sifted, whole, folder}, NULL);
    lamna_downloaded_list(folder, sift_download, &sifted);
    for (size_t i = 0; held == LAMNA_HELD_SCRIPTS && lamna_script_example(i); i++) {
        char *own = look_up(&scripts, lamna_script_example(i), folder);
        if (!own) visit(context, lamna_script_example(i));
        lamna_free(own);
    }

    // AUTOMATIC1111 keeps them beside its models folder.
    char *beside = held == LAMNA_HELD_EMBEDDINGS ? lamna_format(NULL, "%s/..", folder) : NULL;
    if (beside)
        lamna_folder_list(beside, step, &(walk){&embeddings, sift, &sifted, false, beside}, NULL);
    lamna_free(beside);
}

// A path that another machine saved is looked up by its last part.
static char *find(const kind *k, const char *name, const char *folder, lamna_error *err) {
    if (k->on_hub &&
        (strcmp(name, "sample") == 0 || lamna_after(name, "seeded:") || lamna_hub_is_id(name)))
        return lamna_strdup(name, err);

    char *found = lamna_file_exists(name) ? NULL : look_up(k, name, folder);
    if (!found && !lamna_file_exists(name)) {
        lamna_error_set(
            err, LAMNA_NOT_FOUND,
            "%s: no such file or folder, and no %s of that name in %s/; check the path, "
            "or give your models folder with --models",
            name, k->what, folder);
        return NULL;
    }
    char *path = lamna_path_absolute(found ? found : name, err);
    lamna_free(found);
    return path;
}

static bool resolve(lamna_settings *settings, lamna_setting_id id, const kind *k,
                    const char *folder, lamna_error *err) {
    if (!lamna_settings_has(settings, id)) return true;
    char *path = find(k, settings->values[id], folder, err);
    // Settings are text, so a name stays as it is where the way to it is not.
    bool ok = path && (!lamna_is_printable(path) || lamna_settings_set(settings, id, path, err));
    lamna_free(path);
    return ok;
}

// Takes ":WEIGHT" off the end, if it is there.
static bool cut_weight(char *entry, double *weight) {
    char *colon = strrchr(entry, ':'), *end;
    if (!colon) return false;
    double number = strtod(colon + 1, &end);
    if (!isfinite(number) || end == colon + 1 || *end) return false;
    *colon = '\0';
    *weight = number;
    return true;
}

bool lamna_library_read_lora(const char *entry, size_t size, lamna_pool *pool, lamna_lora *out,
                             lamna_error *err) {
    char *path = lamna_pool_alloc(pool, size + 1, 1, err);
    if (!path) return false;
    *out = (lamna_lora){memcpy(path, entry, size), 1, 1};
    if (cut_weight(path, &out->unet_weight) && !cut_weight(path, &out->text_weight))
        out->text_weight = out->unet_weight;
    return true;
}

static bool resolve_loras(lamna_settings *settings, const char *folder, lamna_error *err) {
    const char *rest = settings->values[LAMNA_SET_LORAS], *line;
    settings->values[LAMNA_SET_LORAS] = NULL;
    bool ok = true;
    for (size_t size; ok && (line = lamna_next_line(&rest, &size));) {
        lamna_lora lora;
        if (!lamna_library_read_lora(line, size, &settings->pool, &lora, err)) return false;
        size_t named = strlen(lora.path);
        char *path = find(&loras, lora.path, folder, err);
        char *entry =
            path ? lamna_format(err, "%s%.*s", path, (int)(size - named), line + named) : NULL;
        ok = entry && lamna_settings_add(settings, LAMNA_SET_LORAS, entry, err);
        lamna_free(entry);
        lamna_free(path);
    }
    return ok;
}

static bool resolve_controls(lamna_settings *settings, const char *folder, lamna_error *err) {
    const char *rest = settings->values[LAMNA_SET_CONTROLS], *line;
    settings->values[LAMNA_SET_CONTROLS] = NULL;
    bool ok = true;
    for (size_t size; ok && (line = lamna_next_line(&rest, &size));) {
        lamna_control_entry given;
        if (!lamna_control_entry_read(line, size, &settings->pool, &given, err)) return false;
        char *model = find(&controlnets, given.control.model, folder, err);
        char *image = model ? lamna_path_absolute(given.image, err) : NULL;
        char *entry = image ? lamna_format(err, "%s:%s%.*s", model, image,
                                           (int)(size - given.named), line + given.named)
                            : NULL;
        ok = entry && lamna_settings_add(settings, LAMNA_SET_CONTROLS, entry, err);
        lamna_free(entry);
        lamna_free(image);
        lamna_free(model);
    }
    return ok;
}

// AUTOMATIC1111 has "Latent (bicubic)" and the like, and calls resampling by its filter.
static bool resolve_upscaler(lamna_settings *settings, const char *folder, lamna_error *err) {
    const char **name = &settings->values[LAMNA_SET_HIRES_UPSCALER];
    if (*name && (strcasecmp(*name, "latent") == 0 || lamna_after(*name, "Latent (")))
        *name = "latent";
    else if (*name && (strcasecmp(*name, "resample") == 0 || strcasecmp(*name, "Lanczos") == 0))
        *name = "resample";
    else
        return resolve(settings, LAMNA_SET_HIRES_UPSCALER, &upscalers, folder, err);
    return true;
}

// A script in the models folder takes the place of an example of its name.
static bool resolve_script(lamna_settings *settings, const char *folder, lamna_error *err) {
    for (size_t i = 0; lamna_script_example(i); i++) {
        if (!lamna_settings_is(settings, LAMNA_SET_SCRIPT, lamna_script_example(i))) continue;
        char *own = look_up(&scripts, lamna_script_example(i), folder);
        bool ok = !own || (lamna_settings_set(settings, LAMNA_SET_SCRIPT, own, err) &&
                           resolve(settings, LAMNA_SET_SCRIPT, &scripts, folder, err));
        lamna_free(own);
        return ok;
    }
    return resolve(settings, LAMNA_SET_SCRIPT, &scripts, folder, err);
}

static bool set_absolute(lamna_settings *settings, lamna_setting_id id, const char *name,
                         lamna_error *err) {
    char *path = lamna_path_absolute(name, err);
    bool ok = path && lamna_settings_set(settings, id, lamna_is_printable(path) ? path : name, err);
    lamna_free(path);
    return ok;
}

static bool resolve_picture(lamna_settings *settings, lamna_setting_id id, lamna_error *err) {
    return !lamna_settings_has(settings, id) ||
           set_absolute(settings, id, settings->values[id], err);
}

static bool resolve_shelf(lamna_settings *settings, lamna_setting_id id, const char *const *places,
                          const char *folder, lamna_error *err) {
    const char *given = settings->values[id];
    if (given && *given && !lamna_is_folder(given))
        return lamna_fail(err, LAMNA_NOT_FOUND, "%s: no such folder; check the path of %s", given,
                          lamna_setting_table[id].flag);
    if (given) return !*given || set_absolute(settings, id, given, err);

    bool ok = true;
    for (; ok && *places && !settings->values[id]; places++) {
        char *place = lamna_format(err, "%s/%s", folder, *places);
        ok = place && (!lamna_is_folder(place) || set_absolute(settings, id, place, err));
        lamna_free(place);
    }
    return ok;
}

bool lamna_library_resolve(lamna_settings *settings, const char *folder, lamna_error *err) {
    if (!folder) folder = lamna_environment("LAMNA_MODELS");
    if (folder && !lamna_is_folder(folder))
        return lamna_fail(err, LAMNA_NOT_FOUND, "%s: no such models folder; check the path",
                          folder);
    if (!folder) folder = "models";

    for (size_t i = 0; i < LAMNA_COUNT(shelves); i++)
        if (!resolve_shelf(settings, shelves[i].id, shelves[i].places, folder, err)) return false;
    // A picture's record names no folder that it had no use for.
    const char *prompt = settings->values[LAMNA_SET_PROMPT];
    if (!prompt || !strchr(prompt, '<')) settings->values[LAMNA_SET_LORA_FOLDER] = NULL;
    return resolve(settings, LAMNA_SET_MODEL, &models, folder, err) &&
           resolve(settings, LAMNA_SET_VAE, &vaes, folder, err) &&
           resolve(settings, LAMNA_SET_REFINER, &models, folder, err) &&
           resolve_picture(settings, LAMNA_SET_INIT, err) &&
           resolve_picture(settings, LAMNA_SET_MASK, err) &&
           resolve_upscaler(settings, folder, err) && resolve_controls(settings, folder, err) &&
           resolve_loras(settings, folder, err) && resolve_script(settings, folder, err);
}

bool lamna_library_drop_absent(lamna_settings *settings, lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(shelves); i++) {
        const char *folder = settings->values[shelves[i].id];
        if (!folder || !*folder || lamna_is_folder(folder)) continue;
        settings->values[shelves[i].id] = NULL;
        if (!lamna_settings_note(settings, err, "The folder %s is not here; %s names another.",
                                 folder, lamna_setting_table[shelves[i].id].flag))
            return false;
    }
    return true;
}
