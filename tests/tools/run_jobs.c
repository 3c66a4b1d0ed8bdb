// run_jobs DEVICE PRECISION FOLDER
//
// Runs the requests that FOLDER/jobs.json lists through the public API, in one session. Job i's
// pixels go to FOLDER/i.rgb, and a JSON list of what became of each job to standard output.
#include "base/file.h"

#include <jansson.h>
#include <lamna/lamna.h>
#include <stdio.h>

static const char *text(const json_t *job, const char *key) {
    return json_string_value(json_object_get(job, key));
}

static double number(const json_t *job, const char *key, double otherwise) {
    const json_t *value = json_object_get(job, key);
    return value ? json_number_value(value) : otherwise;
}

static void hear(void *notices, const char *message) {
    json_array_append_new(notices, json_string(message));
}

enum { MAX_LORAS = 8 };

static void read_request(const json_t *job, lamna_request *r, lamna_lora loras[MAX_LORAS]) {
    r->prompt = text(job, "prompt");
    r->negative_prompt = text(job, "negative");
    r->width = (int)number(job, "width", r->width);
    r->height = (int)number(job, "height", r->height);
    r->steps = (int)number(job, "steps", r->steps);
    r->batch_size = (int)number(job, "batch", 1);
    r->guidance = number(job, "guidance", r->guidance);
    r->seed = (uint64_t)number(job, "seed", 0);
    r->scheduler = text(job, "scheduler");
    r->prediction = text(job, "prediction");
    r->guidance_rescale = number(job, "rescale", 0);
    r->clip_skip = (int)number(job, "clip_skip", 0);
    r->noise = (lamna_noise_source)number(job, "noise", 0);
    r->variation_seed = (uint64_t)number(job, "variation_seed", 0);
    r->variation_strength = number(job, "variation_strength", 0);
    r->embeddings = text(job, "embeddings");
    r->lora_folder = text(job, "lora_folder");
    r->script = text(job, "script");
    r->script_options = text(job, "options");
    r->loras = loras;
    for (lamna_lora *l = loras; l < loras + MAX_LORAS; l++, r->lora_count++)
        if (json_unpack(json_array_get(json_object_get(job, "loras"), r->lora_count), "[sFF]",
                        &l->path, &l->unet_weight, &l->text_weight) != 0)
            break;
}

// A job names its pictures by their files.
typedef struct {
    lamna_bitmap *bitmaps[LAMNA_MAX_CONTROLS + 2];
    size_t count;
    lamna_control controls[LAMNA_MAX_CONTROLS];
} pictures;

static const lamna_bitmap *picture_at(const char *path, lamna_pixels kind, pictures *p) {
    return path && lamna_image_read(path, kind, &p->bitmaps[p->count], NULL)
               ? p->bitmaps[p->count++]
               : NULL;
}

static void read_edits(const json_t *job, lamna_request *r, pictures *p) {
    lamna_margins *m = &r->outpaint;
    r->init = picture_at(text(job, "init"), LAMNA_PIXELS_RGB, p);
    r->mask = picture_at(text(job, "mask"), LAMNA_PIXELS_MASK, p);
    r->strength = number(job, "strength", r->strength);
    r->mask_blur = number(job, "mask_blur", 0);
    r->area = (lamna_area)number(job, "area", 0);
    r->mask_padding = (int)number(job, "padding", 0);
    json_unpack(json_object_get(job, "outpaint"), "[iiii]", &m->left, &m->top, &m->right,
                &m->bottom);
    r->hires_scale = number(job, "hires", 0);
    r->hires_steps = (int)number(job, "hires_steps", 0);
    r->hires_upscaler = text(job, "upscaler");
    r->noise_level = (int)number(job, "noise_level", r->noise_level);
    r->refiner = text(job, "refiner");
    r->refiner_start = number(job, "refiner_start", r->refiner_start);

    const json_t *list = json_object_get(job, "controls"), *c;
    r->controls = p->controls;
    while (r->control_count < LAMNA_MAX_CONTROLS && (c = json_array_get(list, r->control_count)))
        p->controls[r->control_count++] =
            (lamna_control){sizeof(lamna_control),
                            text(c, "model"),
                            picture_at(text(c, "image"), LAMNA_PIXELS_RGB, p),
                            number(c, "weight", 1),
                            number(c, "start", 0),
                            number(c, "end", 1),
                            (lamna_control_mode)number(c, "mode", 0),
                            (lamna_hint)number(c, "hint", 0)};
}

static bool save(const lamna_result *result, const char *path, json_t *report, lamna_error *err) {
    lamna_buffer pixels = {0};
    const lamna_picture *picture = lamna_result_picture(result, 0);
    json_object_set_new(report, "shape",
                        json_pack("[i, i, i, i]", -1, picture->height, picture->width, 3));
    for (size_t i = 0; (picture = lamna_result_picture(result, i)); i++)
        lamna_append(&pixels, picture->pixels,
                     3 * (size_t)picture->width * (size_t)picture->height);
    bool ok = lamna_buffer_check(&pixels, err) &&
              lamna_file_write(path, pixels.data, pixels.size, LAMNA_DISPOSABLE, err);
    lamna_buffer_release(&pixels);
    return ok;
}

static bool run(const json_t *job, lamna_model *model, const char *path, json_t *report,
                lamna_error *err) {
    lamna_request request = {sizeof request};
    lamna_lora loras[MAX_LORAS];
    lamna_result *result = NULL;
    lamna_model_defaults(model, &request);
    read_request(job, &request, loras);
    pictures read = {0};
    read_edits(job, &request, &read);
    bool ok =
        lamna_generate(model, &request, NULL, &result, err) && save(result, path, report, err);
    lamna_result_free(result);
    for (size_t i = 0; i < read.count; i++) lamna_image_free(read.bitmaps[i]);
    return ok;
}

static bool same(const json_t *job, const json_t *other, const char *key) {
    const json_t *a = json_object_get(job, key), *b = json_object_get(other, key);
    return a == b || json_equal(a, b);
}

static void run_all(lamna_session *session, const json_t *jobs, const char *folder, json_t *notices,
                    json_t *reports) {
    lamna_model *model = NULL;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i), *last = json_array_get(jobs, i - 1);
        const lamna_model_options options = {sizeof options, .vae = text(job, "vae"),
                                             .ema = json_is_true(json_object_get(job, "ema"))};
        lamna_counters before = {sizeof before}, after = {sizeof after};
        lamna_error err = {0};
        json_t *report = json_object();
        char path[4096];
        snprintf(path, sizeof path, "%s/%zu.rgb", folder, i);

        lamna_session_counters(session, &before);
        if (!model || !same(job, last, "model") || !same(job, last, "vae") ||
            !same(job, last, "ema")) {
            lamna_model_close(model);
            lamna_model_open(session, text(job, "model"), &options, &model, &err);
        }
        if (!model || !run(job, model, path, report, &err))
            json_object_set_new(report, "error", json_string(err.message));
        lamna_session_counters(session, &after);

        json_object_update_new(report, json_pack("{s:o, s:i, s:i, s:I}", "notices",
                                                 json_copy(notices), "preparations",
                                                 (int)(after.preparations - before.preparations),
                                                 "loads", (int)(after.loads - before.loads),
                                                 "device_bytes", (json_int_t)after.device_bytes));
        json_object_set_new(report, "peak_bytes",
                            json_integer((json_int_t)after.peak_device_bytes));
        json_array_append_new(reports, report);
        json_array_clear(notices);
    }
    lamna_model_close(model);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    char path[4096];
    snprintf(path, sizeof path, "%s/jobs.json", argv[3]);
    json_t *jobs = json_load_file(path, 0, NULL), *notices = json_array(), *reports = json_array();
    lamna_session_options options = {sizeof options, argv[1], .notice = hear, .context = notices};
    options.memory_limit = (size_t)number(json_array_get(jobs, 0), "memory_limit", 0);
    options.ondemand = json_is_true(json_object_get(json_array_get(jobs, 0), "ondemand"));
    lamna_session *session = NULL;
    lamna_error err = {LAMNA_INVALID, "jobs.json cannot be read"};

    bool ok = jobs && lamna_precision_parse(argv[2], &options.precision, &err) &&
              lamna_session_open(&options, &session, &err);
    json_array_clear(notices);
    if (ok) run_all(session, jobs, argv[3], notices, reports);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    json_dumpf(reports, stdout, 0);

    lamna_session_close(session);
    json_decref(jobs);
    json_decref(notices);
    json_decref(reports);
    return ok ? 0 : 1;
}
