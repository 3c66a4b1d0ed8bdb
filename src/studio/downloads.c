#include "studio/downloads.h"

#include "base/file.h"

#include <jansson.h>
#include <lamna/chat.h>
#include <lamna/files.h>
#include <lamna/hub.h>
#include <stdlib.h>
#include <string.h>

// {"version": 1, "models": {ID: {"kind", "path"}}}
#define LIST "%s/.downloads.json"

enum { VERSION = 1 };

static json_t *read_list(const char *path, lamna_error *err) {
    if (!lamna_file_exists(path)) return json_pack("{si s{}}", "version", VERSION, "models");
    json_t *list = json_load_file(path, 0, NULL);
    if (json_integer_value(json_object_get(list, "version")) == VERSION &&
        json_is_object(json_object_get(list, "models")))
        return list;
    json_decref(list);
    lamna_error_set(err, LAMNA_DAMAGED, "%s is damaged, or is a newer Lamna's; move it away", path);
    return NULL;
}

void lamna_downloaded_list(const char *models,
                           void (*visit)(void *context, const lamna_downloaded *model),
                           void *context) {
    char *path = lamna_format(NULL, LIST, models);
    json_t *list = path ? read_list(path, NULL) : NULL, *entry;
    lamna_downloaded model;
    json_object_foreach(json_object_get(list, "models"), model.id, entry) {
        if (json_unpack(entry, "{ss ss}", "kind", &model.kind, "path", &model.path) == 0 &&
            lamna_file_exists(model.path))
            visit(context, &model);
    }
    json_decref(list);
    lamna_free(path);
}

static json_t *kind_of(const char *path, lamna_error *err) {
    if (lamna_is_chat_model(path)) return json_string("language-model");
    lamna_inspection *inspection = NULL;
    if (!lamna_inspect(path, NULL, &inspection, err)) return NULL;
    json_t *about = json_loads(lamna_inspection_json(inspection), 0, NULL), *kind = NULL;
    const char *problem = json_string_value(json_object_get(about, "problem"));
    if (problem)
        lamna_error_set(err, LAMNA_UNSUPPORTED, "%s", problem);
    else
        kind = json_incref(json_object_get(about, "kind"));
    json_decref(about);
    lamna_inspection_free(inspection);
    return kind;
}

static bool add_to_list(const char *models, const char *id, const char *place, lamna_error *err) {
    char *path = lamna_format(err, LIST, models), *text = NULL;
    json_t *list = path ? read_list(path, err) : NULL, *kind = list ? kind_of(place, err) : NULL;
    if (kind && json_object_set_new(json_object_get(list, "models"), id,
                                    json_pack("{so ss}", "kind", kind, "path", place)) == 0)
        text = json_dumps(list, JSON_INDENT(2));
    if (!text && err->code == LAMNA_OK) lamna_error_set(err, LAMNA_NO_MEMORY, "no memory for it");
    bool ok = text && lamna_folder_create(models, err) &&
              lamna_file_write(path, text, strlen(text), LAMNA_REPLACE, err);
    free(text);
    json_decref(list);
    lamna_free(path);
    return ok;
}

static void on_progress(void *context, const lamna_hub_progress *progress) {
    lamna_downloads *d = context;
    lamna_lock_enter(&d->lock);
    d->latest.done = progress->done;
    d->latest.total = progress->total;
    lamna_lock_leave(&d->lock);
}

static void on_notice(void *context, const char *text) {
    lamna_log_say(((lamna_downloads *)context)->log, "%s", text);
}

static bool is_cancelled(void *context) {
    return ((lamna_downloads *)context)->cancelled;
}

static void *download(void *context) {
    lamna_downloads *d = context;
    const char *id = d->latest.id; // which stays as it is while this runs
    const lamna_hub_options options = {sizeof options, on_progress, on_notice, is_cancelled, d};
    lamna_hub_model *model = NULL;
    lamna_error err = {0};
    if (lamna_hub_pull(id, &options, &model, &err) &&
        add_to_list(d->models, id, lamna_hub_model_path(model), &err)) {
        err = (lamna_error){0};
        lamna_log_say(d->log, "Downloaded %s.", id);
    } else {
        lamna_log_say(d->log, "Did not download %s: %s", id, err.message);
    }
    lamna_hub_model_free(model);

    lamna_lock_enter(&d->lock);
    d->latest.error = err;
    d->latest.is_running = false;
    lamna_lock_leave(&d->lock);
    return NULL;
}

bool lamna_downloads_start(lamna_downloads *d, const char *id, lamna_error *err) {
    if (strlen(id) >= sizeof d->latest.id || !lamna_hub_is_id(id))
        return lamna_fail(err, LAMNA_INVALID, "give a hub id, such as stabilityai/sd-turbo");
    lamna_lock_enter(&d->lock);
    bool ok =
        !d->latest.is_running ||
        lamna_fail(err, LAMNA_BUSY, "%s is still downloading; wait, or stop it", d->latest.id);
    if (ok) {
        lamna_thread_join(&d->thread);
        d->cancelled = false;
        d->latest = (lamna_download){0};
        snprintf(d->latest.id, sizeof d->latest.id, "%s", id);
        d->latest.is_running = lamna_thread_start(&d->thread, download, d, &d->latest.error);
        ok = lamna_error_pass(err, &d->latest.error);
    }
    lamna_lock_leave(&d->lock);
    return ok;
}

lamna_download lamna_downloads_latest(lamna_downloads *d) {
    lamna_lock_enter(&d->lock);
    lamna_download latest = d->latest;
    lamna_lock_leave(&d->lock);
    return latest;
}

void lamna_downloads_init(lamna_downloads *d, const char *models, lamna_log *log) {
    *d = (lamna_downloads){models, log};
    lamna_lock_init(&d->lock);
}

void lamna_downloads_release(lamna_downloads *d) {
    if (!d->models) return;
    d->cancelled = true;
    lamna_thread_join(&d->thread);
    lamna_lock_destroy(&d->lock);
}
