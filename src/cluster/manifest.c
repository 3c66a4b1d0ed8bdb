#include "cluster/manifest.h"

#include "base/share.h"
#include "base/text.h"
#include "studio/json.h"
#include "studio/library.h"
#include "studio/names.h"

#include <stdlib.h>
#include <strings.h>

enum { MOST_DEPTH = 8 }; // as far as a prompt finds files

static const lamna_setting_id shelves[] = {LAMNA_SET_LORA_FOLDER, LAMNA_SET_EMBEDDINGS};
static const lamna_setting_id wordings[] = {LAMNA_SET_PROMPT, LAMNA_SET_NEGATIVE,
                                            LAMNA_SET_SCRIPT_OPTIONS};

static bool stored(int status, lamna_error *err) {
    return status == 0 || lamna_fail(err, LAMNA_NO_MEMORY, "describing the job: out of memory");
}

typedef struct {
    lamna_manifest *manifest;
    lamna_identities *identities;
    const lamna_settings *settings;
    json_t *files;
} packing;

static bool add_need(const packing *p, const char *name, lamna_identity *need, lamna_error *err) {
    size_t size;
    const char *title = lamna_library_title(name, &size);
    return lamna_identify(p->identities, name, need, err) &&
           stored(json_array_append_new(p->manifest->needs, json_string(need->text)), err) &&
           stored(json_array_append_new(p->manifest->titles, json_stringn(title, size)), err);
}

static bool add_file(const packing *p, const char *path, bool travels, lamna_error *err) {
    json_t *inputs = p->manifest->inputs;
    lamna_identity need;
    if (!(travels ? stored(json_array_append_new(inputs, json_string(path)), err)
                  : add_need(p, path, &need, err)))
        return false;
    json_t *file = travels ? json_pack("{si}", "input", (int)json_array_size(inputs) - 1)
                           : json_pack("{ss}", "weights", need.text);
    return stored(json_array_append_new(p->files, file), err);
}

static char *pack_name(void *context, lamna_named kind, const char *name, lamna_error *err) {
    const packing *p = context;
    if (*name == '/' || kind == LAMNA_NAMES_PICTURE)
        return add_file(p, name, kind == LAMNA_NAMES_PICTURE, err)
                   ? lamna_format(err, "@%zu", json_array_size(p->files) - 1)
                   : NULL;
    const bool is_method = kind == LAMNA_NAMES_UPSCALER;
    return is_method || add_need(p, name, &(lamna_identity){0}, err) ? lamna_strdup(name, err)
                                                                     : NULL;
}

static bool is_plain(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

// By its ASCII letters and digits alone, since a tokenizer overlooks much of the rest. An inversion
// too many only travels for nothing.
static bool holds_inversion(const char *text, const char *name, size_t size) {
    for (;; text++) {
        size_t i = 0;
        for (const char *at = text;; at++, i++) {
            while (i < size && !is_plain(name[i])) i++;
            if (i == size) return true;
            while (at > text && *at && !is_plain(*at)) at++;
            if (!is_plain(*at) || (*at | 0x20) != (name[i] | 0x20)) break;
        }
        if (!*text) return false;
    }
}

// As in <lora:NAME> or <lora:NAME:0.8>.
static bool holds_lora(const char *text, const char *name, size_t size) {
    while ((text = strchr(text, ':'))) {
        text += 1 + strspn(text + 1, " ");
        if (strncmp(text, name, size) == 0 && strchr(":>", text[size + strspn(text + size, " ")]))
            return true;
    }
    return false;
}

typedef struct {
    const packing *packing;
    bool of_loras;
    json_t *named;
    const char *folder;
    int depth;
} browsing;

static bool is_named(const browsing *b, const char *file) {
    static const char *const endings[] = {".safetensors", ".pt", ".bin", ".ckpt"};
    const char *dot = strrchr(file, '.');
    bool has_weights = false, found = false;
    for (size_t i = 0; dot && i < LAMNA_COUNT(endings); i++)
        has_weights |= strcasecmp(dot, endings[i]) == 0;
    for (size_t i = 0; has_weights && !found && i < LAMNA_COUNT(wordings); i++) {
        const char *text = b->packing->settings->values[wordings[i]];
        found =
            text && (b->of_loras ? holds_lora : holds_inversion)(text, file, (size_t)(dot - file));
    }
    return found;
}

static bool browse(void *context, const char *name, lamna_error *err) {
    browsing b = *(const browsing *)context;
    if (*name == '.' || !lamna_is_printable(name)) return true;
    char *path = lamna_format(err, "%s/%s", b.folder, name);
    bool ok = (b.folder = path) != NULL;
    if (ok && lamna_is_folder(path)) {
        ok = b.depth++ == MOST_DEPTH || lamna_folder_list(path, browse, &b, err);
    } else if (ok && is_named(&b, name) && !json_object_get(b.named, name)) {
        const json_int_t number = (json_int_t)json_array_size(b.packing->files);
        ok = add_file(b.packing, path, !b.of_loras, err) &&
             stored(json_object_set_new(b.named, name, json_integer(number)), err);
    }
    lamna_free(path);
    return ok;
}

static bool pack_shelf(const packing *p, lamna_settings *sent, lamna_setting_id id,
                       lamna_error *err) {
    if (!lamna_settings_has(sent, id)) return true;
    browsing b = {p, id == LAMNA_SET_LORA_FOLDER, json_object(), sent->values[id]};
    sent->values[id] = NULL;
    return stored(json_object_set_new(json_object_get(p->manifest->job, "shelves"),
                                      lamna_setting_table[id].key, b.named),
                  err) &&
           lamna_folder_list(b.folder, browse, &b, err);
}

static bool put_value(json_t *job, const char *part, int id, const char *value, lamna_error *err) {
    return !value || stored(json_object_set_new(json_object_get(job, part),
                                                lamna_setting_table[id].key, json_string(value)),
                            err);
}

bool lamna_manifest_write(const lamna_settings *settings, lamna_identities *identities,
                          lamna_manifest *out, lamna_error *err) {
    *out =
        (lamna_manifest){json_pack("{s{} s[] s{} s{}}", "settings", "files", "shelves", "recorded"),
                         json_array(), json_array(), json_array()};
    packing p = {out, identities, settings, json_object_get(out->job, "files")};
    lamna_settings sent = {0};
    bool ok = stored(!out->job, err) && lamna_settings_merge(&sent, settings, err) &&
              lamna_names_rewrite(&sent, pack_name, &p, err);
    for (size_t i = 0; ok && i < LAMNA_COUNT(shelves); i++)
        ok = pack_shelf(&p, &sent, shelves[i], err);
    // A worker has its own name in stock, so a job that asks for it goes to no other.
    if (ok && lamna_settings_has(settings, LAMNA_SET_DEVICE))
        ok = add_need(&p, settings->values[LAMNA_SET_DEVICE], &(lamna_identity){0}, err);

    for (int id = 0; ok && id < LAMNA_SET_DEVICE; id++) {
        const char *own = settings->values[id];
        ok = put_value(out->job, "settings", id, sent.values[id], err) &&
             (!own || lamna_settings_is(&sent, id, own) ||
              put_value(out->job, "recorded", id, own, err));
    }
    lamna_settings_release(&sent);
    return ok;
}

void lamna_manifest_release(lamna_manifest *manifest) {
    json_decref(manifest->job);
    json_decref(manifest->needs);
    json_decref(manifest->titles);
    json_decref(manifest->inputs);
    *manifest = (lamna_manifest){0};
}

static bool unpack_value(const char *text, lamna_settings *out, lamna_setting_id id,
                         lamna_error *err) {
    if (lamna_setting_table[id].type != LAMNA_AS_NAMES || !*text)
        return lamna_settings_set(out, id, text, err);
    bool ok = true;
    const char *line;
    for (size_t size; ok && (line = lamna_next_line(&text, &size));) {
        char *entry = lamna_format(err, "%.*s", (int)size, line);
        ok = entry && lamna_settings_add(out, id, entry, err);
        lamna_free(entry);
    }
    return ok;
}

// A setting that was left out would change the picture without a word.
static bool unpack_values(json_t *values, lamna_settings *out, lamna_error *err) {
    const char *key;
    const json_t *value;
    json_object_foreach(values, key, value) {
        int id = 0;
        while (id < LAMNA_SET_DEVICE && strcmp(lamna_setting_table[id].key, key) != 0) id++;
        if (id == LAMNA_SET_DEVICE || !json_is_string(value))
            return lamna_fail(err, LAMNA_UNSUPPORTED,
                              "the worker does not know the setting \"%s\"; run one release on "
                              "every machine",
                              key);
        if (!unpack_value(json_string_value(value), out, id, err))
            return lamna_fail_within(err, "\"%s\"", key);
    }
    return true;
}

typedef struct {
    const lamna_landing *landing;
    const json_t *files;
} unpacking;

// Gives the path of the file on this machine. An input is put at `place`.
static const char *land(const unpacking *u, size_t number, const char *place, lamna_error *err) {
    const lamna_landing *l = u->landing;
    const json_t *file = json_array_get(u->files, number);
    if (!json_object_get(file, "input")) {
        const char *path = lamna_stock_find(l->stock, lamna_key_text(file, "weights"));
        if (!path)
            lamna_error_set(err, LAMNA_NOT_FOUND, "the worker no longer has the job's weights");
        return path;
    }
    lamna_buffer bytes = {0};
    bool ok = l->fetch(l->context, lamna_key_count(file, "input"), &bytes, err) &&
              lamna_file_write(place, bytes.data, bytes.size, LAMNA_DISPOSABLE, err);
    lamna_buffer_release(&bytes);
    return ok ? place : NULL;
}

static char *unpack_name(void *context, lamna_named kind, const char *name, lamna_error *err) {
    const unpacking *u = context;
    if (*name != '@') {
        const bool is_known =
            kind == LAMNA_NAMES_UPSCALER
                ? strcmp(name, "latent") == 0 || strcmp(name, "resample") == 0
                : kind != LAMNA_NAMES_PICTURE && lamna_stock_has(u->landing->stock, name);
        if (is_known) return lamna_strdup(name, err);
        lamna_error_set(err, LAMNA_NOT_FOUND, "the worker does not offer \"%s\"", name);
        return NULL;
    }
    const size_t number = strtoull(name + 1, NULL, 10);
    char *place = lamna_format(err, "%s/input-%zu", u->landing->folder, number);
    const char *path = place ? land(u, number, place, err) : NULL;
    char *own = path ? lamna_strdup(path, err) : NULL;
    lamna_free(place);
    return own;
}

// The folder has just the files that the prompt names, and by the server's names for them.
static bool unpack_shelf(const unpacking *u, json_t *named, lamna_settings *settings,
                         lamna_setting_id id, lamna_error *err) {
    settings->values[id] = NULL;
    if (!named) return true;
    if (!lamna_settings_print(settings, id, err, "%s/%s", u->landing->folder,
                              lamna_setting_table[id].key) ||
        !lamna_folder_create(settings->values[id], err))
        return false;

    const char *name;
    const json_t *number;
    json_object_foreach(named, name, number) {
        if (strchr(name, '/')) return lamna_fail(err, LAMNA_DAMAGED, "\"%s\" is no name", name);
        char *place = lamna_format(err, "%s/%s", settings->values[id], name);
        const char *path = place ? land(u, (size_t)json_integer_value(number), place, err) : NULL;
        const bool ok = path && (path == place || lamna_file_link(path, place) ||
                                 lamna_fail(err, LAMNA_IO,
                                            "%s cannot be made a link; set "
                                            "LAMNA_CACHE to a folder on another disk",
                                            place));
        lamna_free(place);
        if (!ok) return false;
    }
    return true;
}

bool lamna_manifest_read(const json_t *job, const lamna_landing *landing, lamna_task *task,
                         lamna_error *err) {
    unpacking u = {landing, json_object_get(job, "files")};
    bool ok = unpack_values(json_object_get(job, "settings"), &task->settings, err) &&
              unpack_values(json_object_get(job, "recorded"), &task->recorded, err) &&
              lamna_names_rewrite(&task->settings, unpack_name, &u, err);
    for (size_t i = 0; ok && i < LAMNA_COUNT(shelves); i++) {
        json_t *named =
            json_object_get(json_object_get(job, "shelves"), lamna_setting_table[shelves[i]].key);
        ok = unpack_shelf(&u, named, &task->settings, shelves[i], err);
    }
    return ok;
}
