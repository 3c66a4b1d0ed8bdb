// {"version": 1, "device": NAME, "schedules": {DISPATCH: SCHEDULE, ...}}
#include "runtime/tuning.h"

#include "base/file.h"
#include "base/system.h"

#include <jansson.h>

enum { VERSION = 1, LARGEST_FILE = 16 << 20 };

// The version is part of the name, so that releases which share a cache keep their own.
static char *path_of(const lamna_device *device, bool creates, lamna_error *err) {
    lamna_hash card = lamna_hash_text((lamna_hash){VERSION}, device->name);
    card = lamna_hash_number(card, device->target.matrix.m);
    char *cache = lamna_cache_folder(err);
    char *folder = cache ? lamna_format(err, "%s/tuning", cache) : NULL;
    char *path = folder && (!creates || lamna_folder_create(folder, err))
                     ? lamna_format(err, "%s/%s-%.12s.json", folder, device->backend->name,
                                    lamna_hash_hex(card).text)
                     : NULL;
    lamna_free(folder);
    lamna_free(cache);
    return path;
}

// An object, or NULL.
static json_t *read_schedules(const char *path) {
    lamna_buffer text = {0};
    json_t *file = path && lamna_file_read(path, LARGEST_FILE, &text, NULL)
                       ? json_loadb(text.data, text.size, 0, NULL)
                       : NULL;
    json_t *schedules = json_object_get(file, "schedules");
    const bool known = json_integer_value(json_object_get(file, "version")) == VERSION &&
                       json_is_object(schedules);
    schedules = known ? json_incref(schedules) : NULL;
    json_decref(file);
    lamna_buffer_release(&text);
    return schedules;
}

static const char *stored_for(const json_t *schedules, const lamna_dispatch *dispatch) {
    lamna_buffer text = {0};
    lamna_dispatch_describe(dispatch, &text);
    const json_t *found =
        lamna_buffer_check(&text, NULL) ? json_object_get(schedules, text.data) : NULL;
    lamna_buffer_release(&text);
    return json_string_value(found);
}

bool lamna_tuning_apply(const lamna_device *device, lamna_plan *plan, lamna_error *err) {
    if (!device->backend->is_gpu) return true;
    const char *forced = lamna_environment("LAMNA_TILES");
    char *path = path_of(device, false, NULL);
    json_t *schedules = read_schedules(path);
    bool ok = true;
    for (lamna_stage stage = 0; (forced || schedules) && stage < LAMNA_STAGE_COUNT; stage++)
        for (size_t i = 0; ok && i < plan->programs[stage].count; i++) {
            // The plan is still the caller's alone.
            lamna_dispatch *d = (lamna_dispatch *)&plan->programs[stage].dispatches[i];
            if (!lamna_op_is_contraction(d->op) && d->op != LAMNA_OP_ATTENTION) continue;
            const char *schedule = forced ? forced : stored_for(schedules, d);
            if (schedule) d->schedule = lamna_pool_strdup(&plan->pool, schedule, err);
            ok = !schedule || d->schedule;
        }
    json_decref(schedules);
    lamna_free(path);
    return ok;
}

bool lamna_tuning_store(const lamna_device *device, const char *dispatch, const char *schedule,
                        lamna_error *err) {
    char *path = path_of(device, true, err);
    if (!path) return false;
    json_t *schedules = read_schedules(path);
    if (!schedules) schedules = json_object();
    json_t *file =
        json_pack("{si ss so}", "version", VERSION, "device", device->name, "schedules", schedules);
    if (file && !schedule) (void)json_object_del(schedules, dispatch);

    lamna_buffer text = {0};
    if (!file || (schedule && json_object_set_new(schedules, dispatch, json_string(schedule))) ||
        json_dump_callback(file, lamna_append_piece, &text, JSON_INDENT(2) | JSON_SORT_KEYS))
        text.failed = true;
    const bool ok = lamna_buffer_check(&text, err) &&
                    lamna_file_write(path, text.data, text.size, LAMNA_REPLACE, err);
    lamna_buffer_release(&text);
    json_decref(file);
    lamna_free(path);
    return ok;
}
