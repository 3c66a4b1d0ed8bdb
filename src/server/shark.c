// The routes that SHARK Studio added to AUTOMATIC1111's.
#include "server/web_ui_request.h"

#include "studio/formats.h"

static bool is_given(const lamna_call *call, const char *key) {
    const json_t *value = json_object_get(call->json, key);
    return value && !json_is_null(value);
}

// It has another usual guidance than the web UI, and draws its noise on the CPU.
static bool read_common(lamna_call *call, const json_t *picture, lamna_error *err) {
    lamna_settings *settings = &call->ticket->task.settings;
    if (!picture) return lamna_fail(err, LAMNA_NOT_FOUND, "Init image not found");
    settings->values[LAMNA_SET_GUIDANCE] = "7.5";
    settings->values[LAMNA_SET_NOISE] = "cpu";
    return lamna_web_ui_common(call, err) &&
           lamna_web_ui_picture(call, picture, (lamna_treatment){0}, LAMNA_SET_INIT, err) &&
           lamna_web_ui_controls(call, &(lamna_treatment){0}, err);
}

static bool read_inpaint(lamna_call *call, lamna_error *err) {
    static const lamna_field fields[] = {{"full_res_padding", LAMNA_SET_MASK_PADDING, "32"}};
    lamna_settings *settings = &call->ticket->task.settings;
    const json_t *picture = json_object_get(call->json, "image");
    settings->values[LAMNA_SET_AREA] =
        lamna_web_ui_is_on(call->json, "is_full_res", false) ? "masked" : "resized";
    if (!is_given(call, "mask")) return lamna_fail(err, LAMNA_INVALID, "give a \"mask\"");
    return read_common(call, picture ? picture : lamna_web_ui_source(call), err) &&
           lamna_web_ui_fields(call->json, fields, LAMNA_COUNT(fields), settings, err) &&
           lamna_web_ui_picture(call, json_object_get(call->json, "mask"), (lamna_treatment){0},
                                LAMNA_SET_MASK, err);
}

static bool read_margins(const json_t *body, lamna_settings *settings, lamna_error *err) {
    static const char *const sides[] = {"left", "up", "right", "down"};
    json_t *directions = NULL, *direction;
    int pixels = 128, margins[LAMNA_COUNT(sides)] = {0};
    size_t i;
    bool ok = json_unpack((json_t *)body, "{s?i s?o}", "pixels", &pixels, "directions",
                          &directions) == 0 &&
              pixels > 0 && (!directions || json_array_size(directions) > 0);
    for (i = 0; !directions && i < LAMNA_COUNT(sides); i++) margins[i] = pixels;
    json_array_foreach(directions, i, direction) {
        const char *name = json_is_string(direction) ? json_string_value(direction) : "";
        size_t side = 0;
        while (side < LAMNA_COUNT(sides) && strcmp(name, sides[side]) != 0) side++;
        ok = ok && side < LAMNA_COUNT(sides);
        if (ok) margins[side] = pixels;
    }
    if (!ok)
        return lamna_fail(err, LAMNA_INVALID,
                          "\"pixels\" is a positive whole number, and \"directions\" lists any of "
                          "left, right, up and down");
    return lamna_settings_print(settings, LAMNA_SET_OUTPAINT, err, "%d,%d,%d,%d", margins[0],
                                margins[1], margins[2], margins[3]);
}

// The size then follows the picture.
static void forget_size(lamna_settings *settings) {
    settings->values[LAMNA_SET_WIDTH] = settings->values[LAMNA_SET_HEIGHT] = NULL;
}

static bool read_outpaint(lamna_call *call, lamna_error *err) {
    static const lamna_field fields[] = {{"mask_blur", LAMNA_SET_MASK_BLUR, "8"}};
    static const lamna_unsupported unsupported[] = {{"noise_q", "1"}, {"color_variation", "0.05"}};
    lamna_settings *settings = &call->ticket->task.settings;
    if (!lamna_json_refuse(call->json, unsupported, LAMNA_COUNT(unsupported), err) ||
        !read_common(call, lamna_web_ui_source(call), err))
        return false;
    forget_size(settings);
    return lamna_web_ui_fields(call->json, fields, LAMNA_COUNT(fields), settings, err) &&
           read_margins(call->json, settings, err);
}

static bool upscales(lamna_desk *desk, const char *path) {
    lamna_session *session = path && *path ? lamna_desk_enter(desk, NULL) : NULL;
    if (!session) return false;
    lamna_model *model = NULL;
    const bool does = lamna_model_open(session, path, NULL, &model, NULL) &&
                      lamna_model_describe(model)->upscales;
    lamna_model_close(model);
    lamna_desk_leave(desk);
    return does;
}

// Clients name their usual model here too, so one that cannot upscale gives way to one that can.
static bool choose_upscaler(lamna_server *server, lamna_settings *settings, lamna_error *err) {
    json_t *models = lamna_catalogue(server, LAMNA_HELD_MODELS);
    const char *path = lamna_catalogue_path(models, settings->values[LAMNA_SET_MODEL], NULL);
    bool ok = upscales(&server->desk, path);
    if (!ok) ok = upscales(&server->desk, path = lamna_catalogue_search(models, "upscal"));
    ok = ok ? lamna_settings_set(settings, LAMNA_SET_MODEL, path, err)
            : lamna_fail(err, LAMNA_NOT_FOUND,
                         "this route needs Stable Diffusion's x4 upscaler in the models folder; "
                         "extra-single-image needs none");
    json_decref(models);
    return ok;
}

static bool read_upscaler(lamna_call *call, lamna_error *err) {
    static const lamna_field fields[] = {{"noise_level", LAMNA_SET_NOISE_LEVEL, "20"}};
    lamna_settings *settings = &call->ticket->task.settings;
    if (!read_common(call, lamna_web_ui_source(call), err)) return false;
    forget_size(settings);
    return lamna_web_ui_fields(call->json, fields, LAMNA_COUNT(fields), settings, err) &&
           choose_upscaler(call->server, settings, err);
}

static bool draw(lamna_call *call, lamna_web_ui_reader *read, lamna_error *err) {
    if (!lamna_web_ui_run(call, read, err)) return false;
    const lamna_ticket *ticket = call->ticket;
    lamna_buffer text = {0};
    if (ticket->pictures.count > 0)
        lamna_settings_write_parameters(&ticket->pictures.items[0].record, &text);
    json_t *answer =
        json_pack("{so s{} ss so}", "images", lamna_web_ui_images(call), "properties", "info",
                  text.size ? text.data : "", "notices", lamna_json_notices(ticket));
    lamna_buffer_release(&text);
    return lamna_answer_json(call, answer, err);
}

static bool inpaint(lamna_call *call, lamna_error *err) {
    return draw(call, read_inpaint, err);
}

static bool outpaint(lamna_call *call, lamna_error *err) {
    return draw(call, read_outpaint, err);
}

static bool upscale(lamna_call *call, lamna_error *err) {
    return draw(call, read_upscaler, err);
}

const lamna_route lamna_shark_routes[] = {
    {"POST", "/sdapi/v1/inpaint", inpaint, "SHARK Studio: paint where a mask is white",
     LAMNA_MOST_PICTURE_BODY},
    {"POST", "/sdapi/v1/outpaint", outpaint, "SHARK Studio: extend a picture's sides",
     LAMNA_MOST_PICTURE_BODY},
    {"POST", "/sdapi/v1/upscaler", upscale, "SHARK Studio: enlarge with the x4 upscaler",
     LAMNA_MOST_PICTURE_BODY},
    {0},
};
