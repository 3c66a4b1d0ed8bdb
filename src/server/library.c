// What the owner looks after: the models folder, downloads and the log.
#include "server/call.h"

#include <lamna/files.h>
#include <stdlib.h>

enum { MOST_DEPTH = 3 }; // of a model's folder; it also ends a loop of links

static const struct {
    const char *key;
    lamna_held held;
} shelves[] = {
    {"models", LAMNA_HELD_MODELS},
    {"vaes", LAMNA_HELD_VAES},
    {"loras", LAMNA_HELD_LORAS},
    {"embeddings", LAMNA_HELD_EMBEDDINGS},
    {"controlnets", LAMNA_HELD_CONTROLNETS},
    {"upscalers", LAMNA_HELD_UPSCALERS},
    {"chat_models", LAMNA_HELD_CHATS},
    {"scripts", LAMNA_HELD_SCRIPTS},
};

typedef struct {
    const char *folder;
    int depth;
    uint64_t bytes;
} tally;

static uint64_t bytes_at(const char *path, int depth);

static bool add_bytes(void *context, const char *name, lamna_error *err) {
    tally *t = context;
    char *path = lamna_format(err, "%s/%s", t->folder, name);
    if (path && *name != '.') t->bytes += bytes_at(path, t->depth + 1);
    lamna_free(path);
    return true;
}

static uint64_t bytes_at(const char *path, int depth) {
    lamna_file_info info = {0};
    if (!lamna_file_stat(path, &info) || !info.is_folder) return info.size;
    tally t = {path, depth};
    if (depth < MOST_DEPTH) lamna_folder_list(path, add_bytes, &t, NULL);
    return t.bytes;
}

static void add_place(void *places, const lamna_downloaded *model) {
    json_object_set_new(places, model->id, json_string(model->path));
}

// Where each hub id that was downloaded lies.
static json_t *find_places(const lamna_server *server) {
    json_t *places = json_object();
    lamna_downloaded_list(server->models, add_place, places);
    return places;
}

// An entry's file or folder; NULL for what is built in, or not downloaded yet.
static const char *place_of(const json_t *entry, const json_t *places) {
    const char *path = json_string_value(json_object_get(entry, "path"));
    return path && *path == '/' ? path : json_string_value(json_object_get(places, path));
}

static bool list(lamna_call *call, lamna_error *err) {
    json_t *answer = json_pack("{so}", "folder", lamna_json_any_text(call->server->models));
    json_t *places = find_places(call->server), *entry;
    for (size_t shelf = 0, i; shelf < LAMNA_COUNT(shelves); shelf++) {
        json_t *entries = lamna_catalogue(call->server, shelves[shelf].held);
        json_array_foreach(entries, i, entry) {
            const char *place = place_of(entry, places);
            if (place)
                json_object_set_new(entry, "bytes", json_integer((json_int_t)bytes_at(place, 0)));
        }
        json_object_set_new(answer, shelves[shelf].key, entries);
    }
    json_decref(places);
    return lamna_answer_json(call, answer, err);
}

static bool answer_inspection(lamna_call *call, const char *place, lamna_error *err) {
    lamna_inspection *inspection = NULL;
    if (!place) return lamna_fail(err, LAMNA_NOT_FOUND, "that model has no file to look at");
    if (!lamna_inspect(place, NULL, &inspection, err)) return false;
    const char *text = lamna_inspection_json(inspection);
    bool ok = lamna_answer(call, "application/json", text, strlen(text), err);
    lamna_inspection_free(inspection);
    return ok;
}

// The page finds a script's options in its text.
static bool answer_script(lamna_call *call, const json_t *entry, lamna_error *err) {
    const char *path = json_string_value(json_object_get(entry, "path"));
    lamna_buffer text = {0};
    for (size_t i = 0; lamna_script_example(i); i++)
        if (strcmp(lamna_script_example(i), path) == 0)
            lamna_print(&text, "%s", lamna_script_example_source(i));
    bool ok =
        (text.size || lamna_file_read(path, LAMNA_MOST_BODY, &text, err)) &&
        lamna_buffer_check(&text, err) &&
        lamna_answer_json(call, json_pack("{so}", "text", lamna_json_any_text(text.data)), err);
    lamna_buffer_release(&text);
    return ok;
}

static bool inspect(lamna_call *call, lamna_error *err) {
    size_t shelf = 0;
    while (shelf < LAMNA_COUNT(shelves) && strcmp(shelves[shelf].key, call->operand) != 0) shelf++;
    if (shelf == LAMNA_COUNT(shelves))
        return lamna_fail(err, LAMNA_NOT_FOUND, "there is no such kind; /api/library lists them");
    json_t *entries = lamna_catalogue(call->server, shelves[shelf].held);
    json_t *places = find_places(call->server);
    const json_t *entry = lamna_catalogue_find(entries, lamna_call_query(call, "name"), err);
    bool ok = entry && (shelves[shelf].held == LAMNA_HELD_SCRIPTS
                            ? answer_script(call, entry, err)
                            : answer_inspection(call, place_of(entry, places), err));
    json_decref(places);
    json_decref(entries);
    return ok;
}

static bool describe_download(lamna_call *call, lamna_error *err) {
    const lamna_download d = lamna_downloads_latest(&call->server->downloads);
    const char *state = !*d.id                            ? "none"
                        : d.is_running                    ? "running"
                        : d.error.code == LAMNA_OK        ? "done"
                        : d.error.code == LAMNA_CANCELLED ? "cancelled"
                                                          : "failed";
    // clang-format off
    return lamna_answer_json(call, json_pack("{ss ss sI sI so*}",
        "id", d.id,
        "state", state,
        "done", (json_int_t)d.done,
        "total", (json_int_t)d.total,
        "error", strcmp(state, "failed") == 0 ? lamna_json_error(&d.error) : NULL), err);
    // clang-format on
}

static bool start_download(lamna_call *call, lamna_error *err) {
    if (!lamna_call_json(call, err)) return false;
    const char *id = json_string_value(json_object_get(call->json, "id"));
    call->status = 202;
    return lamna_downloads_start(&call->server->downloads, id ? id : "", err) &&
           describe_download(call, err);
}

static bool cancel_download(lamna_call *call, lamna_error *err) {
    call->server->downloads.cancelled = true;
    return describe_download(call, err);
}

static void add_line(void *lines, const lamna_log_line *line) {
    json_array_append_new(lines, json_pack("{sI sI so}", "number", (json_int_t)line->number, "time",
                                           (json_int_t)line->time, "text",
                                           lamna_json_any_text(line->text)));
}

static bool read_log(lamna_call *call, lamna_error *err) {
    const char *after = lamna_call_query(call, "after");
    json_t *lines = json_array();
    lamna_log_read(&call->server->log, after ? strtoull(after, NULL, 10) : 0, add_line, lines);
    return lamna_answer_json(call, json_pack("{so}", "lines", lines), err);
}

const lamna_route lamna_library_routes[] = {
    {"GET", "/api/library", list, "List what the models folder holds, by kind, with sizes"},
    {"GET", "/api/library/{kind}", inspect,
     "Say what ?name=NAME is, as `lamna inspect` does; of a script, its text"},
    {"GET", "/api/download", describe_download, "Describe the latest download"},
    {"POST", "/api/download", start_download, "Download {\"id\": HUB_ID}, and list it"},
    {"POST", "/api/download/cancel", cancel_download, "Stop the download; the next one resumes"},
    {"GET", "/api/log", read_log, "Give the log's last lines: ?after=NUMBER leaves out the older"},
    {0},
};
