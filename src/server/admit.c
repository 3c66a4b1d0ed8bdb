// A request's names of weights are only ever compared with a list of what the owner has, and its
// pictures must lie in the output folder.
#include "server/call.h"

#include "base/text.h"
#include "studio/enlarge.h"
#include "studio/gallery.h"
#include "studio/names.h"
#include "studio/order.h"

static void add_entry(json_t *entries, const char *name, const char *path) {
    json_t *entry;
    size_t i;
    json_array_foreach(entries, i, entry) {
        if (strcmp(json_string_value(json_object_get(entry, "path")), path) == 0) return;
    }
    json_array_append_new(entries, json_pack("{ss ss}", "name", name, "path", path));
}

typedef struct {
    const char *folder;
    json_t *entries;
} gathering;

static void gather(void *context, const char *path) {
    const gathering *g = context;
    const char *name = lamna_after(path, g->folder);
    if (name && *name == '/')
        name++;
    else
        name = *path == '/' ? strrchr(path, '/') + 1 : path;
    add_entry(g->entries, name, path);
}

json_t *lamna_catalogue(const lamna_server *server, lamna_held held) {
    gathering g = {server->models, json_array()};
    const char *chosen = held == LAMNA_HELD_MODELS  ? server->options.model
                         : held == LAMNA_HELD_CHATS ? server->options.chat_model
                                                    : NULL;
    if (chosen) gather(&g, chosen);
    if (held == LAMNA_HELD_UPSCALERS) {
        add_entry(g.entries, "Latent", "latent");
        add_entry(g.entries, "Lanczos", "resample");
    }
    lamna_library_list(server->models, held, gather, &g);

    // An empty path opens the library's default, which has something to fall back on.
    bool is_bare = json_array_size(g.entries) == 0;
    if (is_bare && held == LAMNA_HELD_MODELS) add_entry(g.entries, LAMNA_DEFAULT_MODEL, "");
    if (is_bare && held == LAMNA_HELD_CHATS) add_entry(g.entries, LAMNA_DEFAULT_CHAT_MODEL, "");
    if (held == LAMNA_HELD_MODELS) gather(&g, "sample");
    return g.entries;
}

// A name without its folders, its extension, and the " [hash]" that AUTOMATIC1111 adds.
static bool same_title(const char *a, const char *b) {
    char bare[2][256];
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        const char *name = i ? b : a;
        for (const char *at = name; *at; at++)
            if ((*at == '/' || *at == '\\') && at[1]) name = at + 1;
        snprintf(bare[i], sizeof bare[i], "%s", name);
        char *hash = strrchr(bare[i], '[');
        if (hash && hash > bare[i] && hash[-1] == ' ' && lamna_ends_with(hash, "]"))
            hash[-1] = '\0';
        lamna_library_title(bare[i], &sizes[i]);
    }
    return sizes[0] == sizes[1] && memcmp(bare[0], bare[1], sizes[0]) == 0;
}

json_t *lamna_catalogue_find(const json_t *catalogue, const char *name, lamna_error *err) {
    json_t *entry, *near = NULL;
    size_t i;
    json_array_foreach(catalogue, i, entry) {
        const char *own = json_string_value(json_object_get(entry, "name"));
        const char *path = json_string_value(json_object_get(entry, "path"));
        if (!name || !*name || strcmp(name, own) == 0 || strcmp(name, path) == 0) return entry;
        if (!near && same_title(name, own)) near = entry;
    }
    if (!near)
        lamna_error_set(err, LAMNA_NOT_FOUND,
                        "\"%s\" is not in the server's models folder; put it there, or choose one "
                        "that is listed",
                        name ? name : "");
    return near;
}

const char *lamna_catalogue_path(const json_t *catalogue, const char *name, lamna_error *err) {
    return json_string_value(json_object_get(lamna_catalogue_find(catalogue, name, err), "path"));
}

const char *lamna_catalogue_search(const json_t *catalogue, const char *word) {
    json_t *entry;
    size_t i;
    json_array_foreach(catalogue, i, entry) {
        if (strcasestr(json_string_value(json_object_get(entry, "name")), word))
            return json_string_value(json_object_get(entry, "path"));
    }
    return NULL;
}

static char *find_held(const lamna_server *server, lamna_held held, const char *name,
                       lamna_error *err) {
    json_t *catalogue = lamna_catalogue(server, held);
    const char *path = lamna_catalogue_path(catalogue, name, err);
    char *copy = path ? lamna_strdup(path, err) : NULL;
    json_decref(catalogue);
    return copy;
}

static char *find_picture(const lamna_server *server, const char *name, lamna_error *err) {
    const char *rest = lamna_after(name, server->output);
    const char *file = rest && *rest == '/' ? rest + 1 : name;
    lamna_mapping picture = {0};
    if (!lamna_gallery_open(server->output, file, &picture, err)) return NULL;
    lamna_file_unmap(&picture);
    return lamna_format(err, "%s/%s", server->output, file);
}

static char *find_named(void *server, lamna_named kind, const char *name, lamna_error *err) {
    static const lamna_held shelves[] = {
        [LAMNA_NAMES_MODEL] = LAMNA_HELD_MODELS,
        [LAMNA_NAMES_VAE] = LAMNA_HELD_VAES,
        [LAMNA_NAMES_LORA] = LAMNA_HELD_LORAS,
        [LAMNA_NAMES_CONTROLNET] = LAMNA_HELD_CONTROLNETS,
        [LAMNA_NAMES_UPSCALER] = LAMNA_HELD_UPSCALERS,
        [LAMNA_NAMES_SCRIPT] = LAMNA_HELD_SCRIPTS,
    };
    return kind == LAMNA_NAMES_PICTURE ? find_picture(server, name, err)
                                       : find_held(server, shelves[kind], name, err);
}

// Without a name, it is the default.
static bool choose_model(const lamna_server *server, lamna_held held, lamna_settings *settings,
                         lamna_error *err) {
    char *path = find_held(server, held, settings->values[LAMNA_SET_MODEL], err);
    bool ok = path && lamna_settings_set(settings, LAMNA_SET_MODEL, path, err);
    lamna_free(path);
    return ok;
}

// A name may be a path, so a setting that holds one is closed to requests until it is listed here,
// or studio/names.c brings it to be looked up.
bool lamna_setting_is_offered(lamna_setting_id id) {
    lamna_setting_type type = lamna_setting_table[id].type;
    if (type != LAMNA_AS_NAME && type != LAMNA_AS_NAMES) return id != LAMNA_SET_ONDEMAND;
    return lamna_names_cover(id) || id == LAMNA_SET_SCHEDULER || id == LAMNA_SET_OUTPAINT ||
           id == LAMNA_SET_DEVICE || id == LAMNA_SET_SCRIPT_OPTIONS;
}

double lamna_setting_most(const lamna_server *server, lamna_setting_id id) {
    switch (id) {
    case LAMNA_SET_WIDTH:
    case LAMNA_SET_HEIGHT: return server->options.most_side;
    case LAMNA_SET_HIRES_STEPS:
    case LAMNA_SET_STEPS: return LAMNA_MOST_STEPS;
    case LAMNA_SET_BATCH_SIZE: return LAMNA_MOST_BATCH;
    case LAMNA_SET_BATCH_COUNT: return LAMNA_MOST_PICTURES;
    default: return lamna_setting_table[id].most;
    }
}

double lamna_picture_count(const lamna_settings *settings) {
    return lamna_settings_number(settings, LAMNA_SET_BATCH_COUNT, 1) *
           lamna_settings_number(settings, LAMNA_SET_BATCH_SIZE, 1);
}

// No worker of a cluster has been heard yet while the jobs of an earlier run are restored.
static bool has_device(lamna_server *server, const char *device) {
    if (!server->office.queue) return lamna_crew_find(&server->crew, device);
    return !server->office.reports || lamna_roster_has(&server->office.roster, device);
}

static bool check_setting(lamna_server *server, const lamna_settings *settings, lamna_setting_id id,
                          lamna_error *err) {
    const lamna_setting *s = &lamna_setting_table[id];
    if (!lamna_settings_has(settings, id)) return true;
    if (id == LAMNA_SET_DEVICE && !has_device(server, settings->values[id]))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "this server does not use %s; leave it out, or list it in --device",
                          settings->values[id]);
    if (!lamna_setting_is_offered(id))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"%s\" cannot be given to the server; use `lamna generate`", s->key);
    double most = lamna_setting_most(server, id);
    if (lamna_is_enlargement(settings)) most *= LAMNA_ENLARGED_SIDES;
    return s->type != LAMNA_AS_WHOLE || lamna_settings_number(settings, id, 0) <= most ||
           lamna_fail(err, LAMNA_INVALID, "\"%s\" is over this server's limit of %g", s->key, most);
}

static bool check_enlargement(const lamna_settings *settings, lamna_error *err) {
    return (lamna_settings_has(settings, LAMNA_SET_HIRES_UPSCALER) &&
            !lamna_settings_is(settings, LAMNA_SET_HIRES_UPSCALER, "latent")) ||
           lamna_fail(err, LAMNA_INVALID,
                      "say what to draw in \"prompt\", or to only enlarge the picture, name "
                      "Lanczos or an ESRGAN as \"hires_upscaler\"");
}

bool lamna_admit(void *context, lamna_settings *settings, lamna_error *err) {
    lamna_server *server = context;
    // Saved settings name these, but the server's own take their place.
    settings->values[LAMNA_SET_LORA_FOLDER] = settings->values[LAMNA_SET_EMBEDDINGS] = NULL;
    settings->values[LAMNA_SET_TARGET] = NULL;
    settings->values[LAMNA_SET_MEMORY_LIMIT] = settings->values[LAMNA_SET_ONDEMAND] = NULL;
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
        if (!check_setting(server, settings, id, err)) return false;
    if (lamna_picture_count(settings) > LAMNA_MOST_PICTURES)
        return lamna_fail(err, LAMNA_INVALID, "a job makes at most %d pictures; split it",
                          LAMNA_MOST_PICTURES);

    const bool has_model = lamna_settings_has(settings, LAMNA_SET_MODEL);
    return lamna_order_check(settings, err) &&
           lamna_names_rewrite(settings, find_named, context, err) &&
           (lamna_is_enlargement(settings)
                ? check_enlargement(settings, err)
                : has_model || choose_model(server, LAMNA_HELD_MODELS, settings, err)) &&
           (!lamna_is_folder(server->models) ||
            lamna_library_resolve(settings, server->models, err));
}

bool lamna_call_submit(lamna_call *call, lamna_error *err) {
    lamna_settings *settings = &call->ticket->task.settings;
    return (call->ticket->task.is_chat ? choose_model(call->server, LAMNA_HELD_CHATS, settings, err)
                                       : lamna_admit(call->server, settings, err)) &&
           lamna_queue_submit(&call->server->queue, call->ticket, err);
}
