// The web UI's "extras": pictures that are only enlarged.
#include "server/web_ui_request.h"

static bool read_size(const json_t *body, lamna_settings *settings, lamna_error *err) {
    static const lamna_field factor[] = {{"upscaling_resize", LAMNA_SET_HIRES_SCALE, "2"}};
    static const lamna_field size[] = {{"upscaling_resize_w", LAMNA_SET_WIDTH, "512"},
                                       {"upscaling_resize_h", LAMNA_SET_HEIGHT, "512"}};
    static const char *const modes[] = {"Scale by", "Scale to", NULL};
    int mode = 0;
    if (!lamna_web_ui_choice(body, "resize_mode", modes, &mode, err)) return false;
    if (mode == 0) return lamna_web_ui_fields(body, factor, LAMNA_COUNT(factor), settings, err);
    if (!lamna_web_ui_is_on(body, "upscaling_crop", true))
        settings->values[LAMNA_SET_AREA] = "whole";
    return lamna_web_ui_fields(body, size, LAMNA_COUNT(size), settings, err);
}

// It takes the place of any job that the call has had.
static json_t *enlarge(lamna_call *call, const json_t *image, lamna_error *err) {
    static const lamna_unsupported unsupported[] = {{"gfpgan_visibility", "0"},
                                                    {"codeformer_visibility", "0"},
                                                    {"extras_upscaler_2_visibility", "0"}};
    lamna_ticket_release(call->ticket);
    lamna_ticket *ticket = call->ticket = lamna_ticket_create(err);
    if (!ticket) return NULL;
    ticket->keeps_pngs = true;
    lamna_settings *settings = &ticket->task.settings;
    if (!lamna_json_refuse(call->json, unsupported, LAMNA_COUNT(unsupported), err) ||
        !lamna_web_ui_upscaler(json_object_get(call->json, "upscaler_1"), settings, err) ||
        !read_size(call->json, settings, err) ||
        !lamna_web_ui_picture(call, image, (lamna_treatment){0}, LAMNA_SET_INIT, err) ||
        !lamna_call_submit(call, err) || !lamna_call_wait(call, false, err))
        return NULL;
    if (ticket->pictures.count == 0) {
        lamna_error_set(err, LAMNA_CANCELLED, "the job was skipped");
        return NULL;
    }
    const lamna_buffer *png = &ticket->pictures.items[0].png;
    return lamna_json_base64(png->data, png->size);
}

static bool enlarge_one(lamna_call *call, lamna_error *err) {
    if (!lamna_call_json(call, err)) return false;
    json_t *image = enlarge(call, json_object_get(call->json, "image"), err);
    return image &&
           lamna_answer_json(call, json_pack("{so ss}", "image", image, "html_info", ""), err);
}

static bool enlarge_each(lamna_call *call, lamna_error *err) {
    if (!lamna_call_json(call, err)) return false;
    const json_t *list = json_object_get(call->json, "imageList");
    if (json_array_size(list) == 0 || json_array_size(list) > LAMNA_MOST_BATCH)
        return lamna_fail(err, LAMNA_INVALID, "\"imageList\" takes 1 to %d pictures",
                          LAMNA_MOST_BATCH);

    json_t *images = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        json_t *image = enlarge(call, json_object_get(json_array_get(list, i), "data"), err);
        ok = json_array_append_new(images, image) == 0;
    }
    ok =
        ok && lamna_answer_json(call, json_pack("{sO ss}", "images", images, "html_info", ""), err);
    json_decref(images);
    return ok;
}

const lamna_route lamna_extras_routes[] = {
    {"POST", "/sdapi/v1/extra-single-image", enlarge_one, "AUTOMATIC1111: enlarge a picture",
     LAMNA_MOST_PICTURE_BODY},
    {"POST", "/sdapi/v1/extra-batch-images", enlarge_each,
     "AUTOMATIC1111: enlarge several pictures", LAMNA_MOST_PICTURE_BODY},
    {0},
};
