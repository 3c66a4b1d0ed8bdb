// OpenAI's API for pictures.
#include "server/call.h"

#include <time.h>

static bool read_request(const json_t *body, lamna_settings *settings, lamna_error *err) {
    static const lamna_unsupported unsupported[] = {{"style"},
                                                    {"stream", "\"false\""},
                                                    {"background", "\"auto\""},
                                                    {"output_format", "\"png\""}};
    // The first are OpenAI's, and the rest Lamna's own.
    static const struct {
        const char *key;
        lamna_setting_id id;
    } fields[] = {
        {"prompt", LAMNA_SET_PROMPT},       {"model", LAMNA_SET_MODEL},
        {"n", LAMNA_SET_BATCH_COUNT},       {"seed", LAMNA_SET_SEED},
        {"steps", LAMNA_SET_STEPS},         {"negative_prompt", LAMNA_SET_NEGATIVE},
        {"scheduler", LAMNA_SET_SCHEDULER}, {"guidance_scale", LAMNA_SET_GUIDANCE},
    };
    if (!lamna_json_refuse(body, unsupported, LAMNA_COUNT(unsupported), err)) return false;
    for (size_t i = 0; i < LAMNA_COUNT(fields); i++)
        if (!lamna_json_read_setting(body, fields[i].key, settings, fields[i].id, err))
            return false;
    if (!settings->values[LAMNA_SET_PROMPT])
        return lamna_fail(err, LAMNA_INVALID, "say what to draw in \"prompt\"");
    if (json_is_string(json_object_get(body, "quality")) &&
        !lamna_json_says(body, "quality", "auto") &&
        !lamna_settings_note(settings, err, "\"quality\" has no effect; \"steps\" has."))
        return false;
    const char *size = json_string_value(json_object_get(body, "size"));
    return !size || strcmp(size, "auto") == 0 || lamna_settings_set_size(settings, size, err);
}

static bool begin(lamna_call *call, const json_t *body, lamna_error *err) {
    lamna_ticket *ticket = call->ticket = body ? lamna_ticket_create(err) : NULL;
    if (!ticket) return false;
    ticket->saves = lamna_json_says(body, "response_format", "url");
    ticket->keeps_pngs = !ticket->saves;
    return read_request(body, &ticket->task.settings, err);
}

static bool draw(lamna_call *call, lamna_error *err) {
    if (!lamna_call_submit(call, err) || !lamna_call_wait(call, false, err)) return false;
    const lamna_ticket *ticket = call->ticket;
    json_t *data = json_array();
    for (size_t i = 0; i < ticket->pictures.count; i++) {
        // Lamna's own file names hold nothing that a URL must escape.
        const char *file = ticket->pictures.items[i].file;
        json_array_append_new(
            data, file ? json_pack("{so}", "url", lamna_call_url(call, "api/pictures/", file))
                       : json_pack("{so}", "b64_json", lamna_call_attach(call)));
    }
    return lamna_answer_json(call,
                             json_pack("{sI so so}", "created", (json_int_t)time(NULL), "data",
                                       data, "notices", lamna_json_notices(ticket)),
                             err);
}

static bool generate(lamna_call *call, lamna_error *err) {
    return begin(call, lamna_call_json(call, err), err) && draw(call, err);
}

static void copy_field(const lamna_call *call, const char *key, lamna_buffer *out) {
    const json_t *value = json_object_get(call->json, key);
    if (value) lamna_append(out, json_string_value(value), json_string_length(value));
}

// What is transparent is painted: in the mask, or without one in the picture itself. Where nothing
// is, all of the picture changes, by "strength".
static bool read_pictures(lamna_call *call, lamna_error *err) {
    const lamna_treatment holes = {.kind = LAMNA_PIXELS_RGBA, .inverts = true};
    const bool has_mask = json_object_get(call->json, "mask") != NULL;
    lamna_buffer picture = {0}, mask = {0};
    copy_field(call, "image", &picture);
    copy_field(call, has_mask ? "mask" : "image", &mask);
    bool ok = (picture.size > 0 || lamna_fail(err, LAMNA_INVALID, "give a picture as \"image\"")) &&
              lamna_call_name_input(call, &picture, (lamna_treatment){0}, LAMNA_SET_INIT, err);
    if (ok && lamna_is_translucent(&mask))
        ok = lamna_call_name_input(call, &mask, holes, LAMNA_SET_MASK, err);
    else if (ok && has_mask)
        ok = lamna_fail(err, LAMNA_INVALID,
                        "\"mask\" must be a picture that is transparent where to paint");
    lamna_buffer_release(&mask);
    lamna_buffer_release(&picture);
    return ok;
}

static bool edit(lamna_call *call, lamna_error *err) {
    return begin(call, lamna_call_form(call, err), err) &&
           lamna_json_read_setting(call->json, "strength", &call->ticket->task.settings,
                                   LAMNA_SET_STRENGTH, err) &&
           read_pictures(call, err) && draw(call, err);
}

const lamna_route lamna_openai_image_routes[] = {
    {"POST", "/v1/images/generations", generate, "OpenAI: draw pictures, and wait for them"},
    {"POST", "/v1/images/edits", edit, "OpenAI: repaint a picture, and wait for it",
     LAMNA_MOST_PICTURE_BODY},
    {0},
};
