// The API of AUTOMATIC1111's web UI.
#include "server/web_ui_request.h"

#include "studio/formats.h"

#include <stdlib.h>

static bool get_options(lamna_call *call, lamna_error *err) {
    lamna_settings s = {0};
    json_t *models = lamna_catalogue(call->server, LAMNA_HELD_MODELS);
    bool ok = lamna_web_ui_options(call->server, NULL, &s, err);
    json_t *model = lamna_catalogue_find(models, s.values[LAMNA_SET_MODEL], NULL);
    // clang-format off
    ok = ok && lamna_answer_json(call, json_pack("{sO? ss si ss ss}",
        "sd_model_checkpoint", json_object_get(model, "name"),
        "sd_vae", lamna_settings_has(&s, LAMNA_SET_VAE) ? s.values[LAMNA_SET_VAE] : "Automatic",
        "CLIP_stop_at_last_layers", (int)lamna_settings_number(&s, LAMNA_SET_CLIP_SKIP, 1),
        "randn_source", lamna_settings_is(&s, LAMNA_SET_NOISE, "cpu") ? "CPU" : "GPU",
        "samples_format", "png"), err);
    // clang-format on
    json_decref(models);
    lamna_settings_release(&s);
    return ok;
}

static bool set_options(lamna_call *call, lamna_error *err) {
    lamna_server *server = call->server;
    lamna_settings chosen = {0}, trial = {0};
    bool ok = lamna_call_json(call, err) &&
              lamna_web_ui_options(server, call->json, &chosen, err) &&
              lamna_settings_merge(&trial, &chosen, err) && lamna_admit(server, &trial, err);
    lamna_settings_release(&trial);
    if (ok) {
        lamna_lock_enter(&server->queue.lock);
        trial = server->web_ui_options;
        server->web_ui_options = chosen;
        chosen = trial;
        lamna_lock_leave(&server->queue.lock);
    }
    lamna_settings_release(&chosen);
    return ok && lamna_answer_json(call, json_null(), err);
}

static json_t *seed_of(const lamna_settings *record, lamna_setting_id id) {
    return json_integer(record->values[id] ? strtoll(record->values[id], NULL, 10) : -1);
}

static void describe_picture(const lamna_settings *record, json_t *info) {
    lamna_buffer text = {0};
    lamna_settings_write_parameters(record, &text);
    const struct {
        const char *list, *first;
        json_t *value;
    } rows[] = {
        {"all_prompts", "prompt", json_string(record->values[LAMNA_SET_PROMPT])},
        {"all_negative_prompts", "negative_prompt",
         json_string(record->values[LAMNA_SET_NEGATIVE])},
        {"all_seeds", "seed", seed_of(record, LAMNA_SET_SEED)},
        {"all_subseeds", "subseed", seed_of(record, LAMNA_SET_VARIATION_SEED)},
        {"infotexts", NULL, json_string(text.data)},
    };
    for (size_t i = 0; i < LAMNA_COUNT(rows); i++) {
        if (!json_object_get(info, rows[i].list)) {
            json_object_set_new(info, rows[i].list, json_array());
            if (rows[i].first) json_object_set(info, rows[i].first, rows[i].value);
        }
        json_array_append_new(json_object_get(info, rows[i].list), rows[i].value);
    }
    lamna_buffer_release(&text);
}

// The web UI gives this object as a string.
static json_t *describe_job(const lamna_ticket *ticket) {
    const lamna_settings *s =
        ticket->pictures.count ? &ticket->pictures.items[0].record : &ticket->task.settings;
    size_t size;
    const char *model = lamna_library_title(s->values[LAMNA_SET_MODEL], &size);
    // clang-format off
    json_t *info = json_pack("{si si si si sf ss ss% si si so}",
        "width", (int)lamna_settings_number(s, LAMNA_SET_WIDTH, 0),
        "height", (int)lamna_settings_number(s, LAMNA_SET_HEIGHT, 0),
        "steps", (int)lamna_settings_number(s, LAMNA_SET_STEPS, 0),
        "batch_size", (int)lamna_settings_number(s, LAMNA_SET_BATCH_SIZE, 1),
        "cfg_scale", lamna_settings_number(s, LAMNA_SET_GUIDANCE, 0),
        "sampler_name", s->values[LAMNA_SET_SCHEDULER],
        "sd_model_name", model, size,
        "clip_skip", (int)lamna_settings_number(s, LAMNA_SET_CLIP_SKIP, 1),
        "index_of_first_image", 0,
        "notices", lamna_json_notices(ticket));
    // clang-format on
    for (size_t i = 0; i < ticket->pictures.count; i++)
        describe_picture(&ticket->pictures.items[i].record, info);
    char *text = json_dumps(info, JSON_REAL_PRECISION(15));
    json_t *value = json_string(text);
    free(text);
    json_decref(info);
    return value;
}

bool lamna_web_ui_run(lamna_call *call, lamna_web_ui_reader *read, lamna_error *err) {
    json_t *body = lamna_call_json(call, err);
    lamna_ticket *ticket = call->ticket = body ? lamna_ticket_create(err) : NULL;
    if (!ticket) return false;
    ticket->saves = lamna_web_ui_is_on(body, "save_images", false) &&
                    !lamna_web_ui_is_on(body, "do_not_save_samples", false);
    ticket->keeps_pngs = lamna_web_ui_is_on(body, "send_images", true);
    return read(call, err) && lamna_call_submit(call, err) &&
           (lamna_call_wait(call, false, err) || lamna_call_was_interrupted(call));
}

json_t *lamna_web_ui_images(lamna_call *call) {
    json_t *images = json_array();
    for (size_t i = 0; call->ticket->keeps_pngs && i < call->ticket->pictures.count; i++)
        json_array_append_new(images, lamna_call_attach(call));
    return images;
}

// "properties" is for SHARK Studio's clients.
static bool draw(lamna_call *call, lamna_web_ui_reader *read, lamna_error *err) {
    return lamna_web_ui_run(call, read, err) &&
           lamna_answer_json(call,
                             json_pack("{so sO so s{}}", "images", lamna_web_ui_images(call),
                                       "parameters", call->json, "info", describe_job(call->ticket),
                                       "properties"),
                             err);
}

static bool txt2img(lamna_call *call, lamna_error *err) {
    return draw(call, lamna_web_ui_txt2img, err);
}

static bool img2img(lamna_call *call, lamna_error *err) {
    return draw(call, lamna_web_ui_img2img, err);
}

static lamna_ticket *drawing(const lamna_queue *queue) {
    for (size_t i = 0; i < queue->tickets.count; i++) {
        lamna_ticket *ticket = queue->tickets.items[i];
        if (ticket->state == LAMNA_JOB_RUNNING && !ticket->task.is_chat) return ticket;
    }
    return NULL;
}

static bool progress(lamna_call *call, lamna_error *err) {
    static const lamna_ticket idle;
    lamna_queue *queue = &call->server->queue;
    lamna_lock_enter(&queue->lock);
    const lamna_ticket *t = drawing(queue) ? drawing(queue) : &idle;
    const char *omit = lamna_call_query(call, "skip_current_image");
    const bool shows = t->preview.size > 0 && !(omit && *omit && strchr("tT1", *omit));
    bool steps = t->standing.phase == LAMNA_PHASE_DENOISE;
    const int batches =
        (int)lamna_settings_number(&t->task.settings, LAMNA_SET_BATCH_COUNT, t != &idle);
    // clang-format off
    json_t *answer = json_pack("{sf sf so? ss? s{sb sb ss si si ss si si}}",
        "progress", t->standing.fraction,
        "eta_relative", t->standing.seconds_left,
        "current_image", shows ? lamna_json_base64(t->preview.data, t->preview.size) : NULL,
        "textinfo", t == &idle ? NULL : lamna_phase_name(t->standing.phase),
        "state",
            "skipped", (int)t->skips,
            "interrupted", (int)t->cancelled,
            "job", t == &idle ? "" : t->id,
            "job_count", batches,
            "job_no", (int)(t->standing.fraction * batches + 1e-9),
            "job_timestamp", "0",
            "sampling_step", steps ? (int)t->standing.done : 0,
            "sampling_steps", steps ? (int)t->standing.total : 0);
    // clang-format on
    lamna_lock_leave(&queue->lock);
    return lamna_answer_json(call, answer, err);
}

static bool interrupt(lamna_call *call, lamna_error *err) {
    lamna_lock_enter(&call->server->queue.lock);
    lamna_ticket *ticket = drawing(&call->server->queue);
    if (ticket) ticket->cancelled = true;
    lamna_lock_leave(&call->server->queue.lock);
    return lamna_answer_json(call, json_object(), err);
}

static bool skip(lamna_call *call, lamna_error *err) {
    lamna_lock_enter(&call->server->queue.lock);
    lamna_ticket *ticket = drawing(&call->server->queue);
    if (ticket) ticket->skips = true;
    lamna_lock_leave(&call->server->queue.lock);
    return lamna_answer_json(call, json_null(), err);
}

static bool png_info(lamna_call *call, lamna_error *err) {
    lamna_buffer file = {0};
    lamna_settings settings = {0};
    char *text = NULL;
    bool ok = lamna_call_json(call, err) &&
              lamna_json_read_base64(json_object_get(call->json, "image"), &file, err) &&
              lamna_image_find_text(file.data, file.size, LAMNA_PARAMETERS_KEY, &text, err);
    if (ok) {
        lamna_settings_read(&settings, file.data, file.size, NULL); // it may hold none
        json_t *parameters = json_pack(
            "{ss* ss* ss* ss*}", "Prompt", settings.values[LAMNA_SET_PROMPT], "Negative prompt",
            settings.values[LAMNA_SET_NEGATIVE], "Size-1", settings.values[LAMNA_SET_WIDTH],
            "Size-2", settings.values[LAMNA_SET_HEIGHT]);
        for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
            if (lamna_setting_table[id].label && lamna_settings_has(&settings, id))
                json_object_set_new(parameters, lamna_setting_table[id].label,
                                    json_string(settings.values[id]));
        ok = lamna_answer_json(call,
                               json_pack("{ss s{ss*} so}", "info", text ? text : "", "items",
                                         LAMNA_PARAMETERS_KEY, text, "parameters", parameters),
                               err);
    }
    lamna_image_free(text);
    lamna_settings_release(&settings);
    lamna_buffer_release(&file);
    return ok;
}

const lamna_route lamna_web_ui_routes[] = {
    {"POST", "/sdapi/v1/txt2img", txt2img, "AUTOMATIC1111: draw pictures, and wait for them",
     LAMNA_MOST_PICTURE_BODY},
    {"POST", "/sdapi/v1/img2img", img2img, "AUTOMATIC1111: repaint a picture, and wait for it",
     LAMNA_MOST_PICTURE_BODY},
    {"GET", "/sdapi/v1/options", get_options, "AUTOMATIC1111: get the options"},
    {"POST", "/sdapi/v1/options", set_options, "AUTOMATIC1111: set some options"},
    {"GET", "/sdapi/v1/progress", progress, "AUTOMATIC1111: describe the running job"},
    {"POST", "/sdapi/v1/interrupt", interrupt, "AUTOMATIC1111: stop the running job"},
    {"POST", "/sdapi/v1/skip", skip, "AUTOMATIC1111: go on to the running job's next batch"},
    {"POST", "/sdapi/v1/png-info", png_info, "AUTOMATIC1111: read a picture's settings",
     LAMNA_MOST_PICTURE_BODY},
    {0},
};
