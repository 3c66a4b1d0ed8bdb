// ControlNets as the web UI's extension offers them, and as SHARK Studio's stencils.
#include "server/web_ui_request.h"

#include <math.h>
#include <strings.h>

enum { NONE, CANNY, SCRIBBLE, INVERT, LONG_INVERT };
enum { EXTENSION_VERSION = 3, MOST_DETECTED = 16 };

static const char *const modules[] = {
    "none", "canny", "scribble", "invert", "invert (from white bg & black line)", NULL};

static double number_or(const json_t *object, const char *key, double usual) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : usual;
}

// A threshold of -1 is the default, and OpenCV takes the two in either order.
static lamna_control control_of(int module, double a, double b) {
    a = a < 0 ? 100 : a;
    b = b < 0 ? 200 : b;
    return (lamna_control){sizeof(lamna_control),
                           .weight = 1,
                           .end = 1,
                           .hint = module == CANNY      ? LAMNA_HINT_CANNY
                                   : module == SCRIBBLE ? LAMNA_HINT_SCRIBBLE
                                                        : LAMNA_HINT_GIVEN,
                           .low = fmin(a, b),
                           .high = fmax(a, b)};
}

static bool add_control(lamna_call *call, const lamna_control *c, const json_t *image,
                        lamna_treatment treatment, lamna_error *err) {
    static const char *const hints[] = {"given", "canny", "scribble"};
    static const char *const modes[] = {"balanced", "prompt", "controlnet"};
    json_t *catalogue = lamna_catalogue(call->server, LAMNA_HELD_CONTROLNETS);
    const char *model = lamna_catalogue_path(catalogue, c->model, err);
    lamna_buffer picture = {0}, entry = {0};
    char *file = NULL;
    bool ok = model && lamna_json_read_base64(image, &picture, err) &&
              lamna_call_keep_input(call, &picture, treatment, &file, err);
    if (ok)
        lamna_print(&entry, "%s:%s/%s:%.15g:start=%.15g:end=%.15g:mode=%s:hint=%s", model,
                    call->server->output, file, c->weight, c->start, c->end, modes[c->mode],
                    hints[c->hint]);
    if (c->hint == LAMNA_HINT_CANNY) lamna_print(&entry, ":low=%.15g:high=%.15g", c->low, c->high);
    ok = ok && lamna_buffer_check(&entry, err) &&
         lamna_settings_add(&call->ticket->task.settings, LAMNA_SET_CONTROLS, entry.data, err);
    lamna_free(file);
    lamna_buffer_release(&entry);
    lamna_buffer_release(&picture);
    json_decref(catalogue);
    return ok;
}

static const json_t *picture_of(const lamna_call *call, const json_t *unit) {
    const json_t *image = json_object_get(unit, "image");
    if (json_is_object(image)) image = json_object_get(image, "image");
    if (json_string_length(image) == 0) image = json_object_get(unit, "input_image");
    return json_string_length(image) > 0 ? image : lamna_web_ui_source(call);
}

static bool note_resolution(const json_t *unit, lamna_settings *settings, lamna_error *err) {
    const double asked = number_or(unit, "processor_res", -1);
    const double side = fmin(lamna_settings_number(settings, LAMNA_SET_WIDTH, 0),
                             lamna_settings_number(settings, LAMNA_SET_HEIGHT, 0));
    return asked <= 0 || asked == side || lamna_web_ui_is_on(unit, "pixel_perfect", false) ||
           lamna_settings_note(settings, err,
                               "Edges are found at the job's size, as with \"pixel_perfect\", and "
                               "not at \"processor_res\".");
}

static bool read_unit(lamna_call *call, json_t *unit, const lamna_treatment *source,
                      lamna_error *err) {
    static const char *const fittings[] = {"Just Resize", "Crop and Resize", "Resize and Fill",
                                           NULL};
    static const char *const modes[] = {"Balanced", "My prompt is more important",
                                        "ControlNet is more important", NULL};
    static const lamna_unsupported unsupported[] = {{"mask"},
                                                    {"mask_image"},
                                                    {"effective_region_mask"},
                                                    {"advanced_weighting"},
                                                    {"ipadapter_input"},
                                                    {"hr_option", "\"Both\""}};
    lamna_settings *settings = &call->ticket->task.settings;
    const char *model = json_string_value(json_object_get(unit, "model"));
    int module = NONE, fitting = LAMNA_CROP;
    int mode = lamna_web_ui_is_on(unit, "guessmode", false) ? LAMNA_CONTROL_CONTROLNET : 0;
    if (!lamna_web_ui_is_on(unit, "enabled", true)) return true;
    if (!lamna_web_ui_choice(unit, "module", modules, &module, err)) return false;
    if (!model || !*model || strcasecmp(model, "None") == 0)
        return (json_is_object(unit) && module == NONE &&
                picture_of(call, unit) == lamna_web_ui_source(call)) ||
               lamna_fail(err, LAMNA_INVALID, "it needs a \"model\" from /controlnet/model_list");
    if (!picture_of(call, unit)) return lamna_fail(err, LAMNA_INVALID, "it needs an \"image\"");

    lamna_control c =
        control_of(module, number_or(unit, "threshold_a", -1), number_or(unit, "threshold_b", -1));
    if (json_unpack(unit, "{s?F s?F s?F}", "weight", &c.weight, "guidance_start", &c.start,
                    "guidance_end", &c.end) != 0)
        return lamna_fail(err, LAMNA_INVALID, "its weight, start and end must be numbers");
    if (!lamna_json_refuse(unit, unsupported, LAMNA_COUNT(unsupported), err) ||
        !lamna_web_ui_choice(unit, "resize_mode", fittings, &fitting, err) ||
        !lamna_web_ui_choice(unit, "control_mode", modes, &mode, err) ||
        (module == CANNY && !note_resolution(unit, settings, err)))
        return false;
    c.model = model;
    c.mode = (lamna_control_mode)mode;
    lamna_treatment treatment = source ? *source : lamna_web_ui_frame(settings, fitting);
    treatment.inverts = module >= INVERT;
    return add_control(call, &c, picture_of(call, unit), treatment, err);
}

// SHARK Studio finds the hint by the model's name. A second picture is a hint that the user drew.
static bool read_stencil(lamna_call *call, const char *name, lamna_treatment treatment,
                         lamna_error *err) {
    const json_t *drawn = json_array_get(json_object_get(call->json, "init_images"), 1);
    const int module = strcasestr(name, "canny")      ? CANNY
                       : strcasestr(name, "scribble") ? SCRIBBLE
                                                      : NONE;
    if (module == NONE && !drawn)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"use_stencil\" finds only canny and scribble hints; give any other as "
                          "the second of \"init_images\"");
    json_t *catalogue = lamna_catalogue(call->server, LAMNA_HELD_CONTROLNETS);
    lamna_control c = control_of(module, -1, -1);
    c.model = lamna_catalogue_path(catalogue, name, NULL);
    if (!c.model) c.model = lamna_catalogue_search(catalogue, name);
    if (!c.model) c.model = name;
    const bool ok =
        add_control(call, &c, drawn ? drawn : lamna_web_ui_source(call), treatment, err);
    json_decref(catalogue);
    return ok;
}

bool lamna_web_ui_controls(lamna_call *call, const lamna_treatment *source, lamna_error *err) {
    const char *name, *stencil = json_string_value(json_object_get(call->json, "use_stencil"));
    json_t *script, *unit;
    size_t i;
    json_object_foreach(json_object_get(call->json, "alwayson_scripts"), name, script) {
        if (strcasecmp(name, "controlnet") != 0) continue;
        json_array_foreach(json_object_get(script, "args"), i, unit) {
            if (i == 0 && json_is_false(unit)) break;
            if (i == 2 * LAMNA_MAX_CONTROLS)
                return lamna_fail(err, LAMNA_INVALID, "there are over %zu ControlNet units", i);
            if (!read_unit(call, unit, source, err))
                return lamna_fail_within(err, "ControlNet unit %zu", i);
        }
    }
    return !source || !stencil || !*stencil || strcasecmp(stencil, "None") == 0 ||
           read_stencil(call, stencil, *source, err);
}

static bool detect_one(lamna_call *call, const json_t *image, int module, json_t *images,
                       lamna_error *err) {
    lamna_control c = control_of(module, number_or(call->json, "controlnet_threshold_a", -1),
                                 number_or(call->json, "controlnet_threshold_b", -1));
    const double side = number_or(call->json, "controlnet_processor_res", -1);
    const lamna_treatment treatment = {.short_side = (int)fmin(fmax(side, 0), INT16_MAX),
                                       .inverts = module >= INVERT};
    lamna_buffer file = {0};
    const bool ok = lamna_json_read_base64(image, &file, err) &&
                    lamna_treat_picture(call->server, &file, treatment, &c, err);
    if (ok) json_array_append_new(images, lamna_json_base64(file.data, file.size));
    lamna_buffer_release(&file);
    return ok;
}

static bool detect(lamna_call *call, lamna_error *err) {
    int module = NONE;
    if (!lamna_call_json(call, err) ||
        !lamna_web_ui_choice(call->json, "controlnet_module", modules, &module, err))
        return false;
    const json_t *given = json_object_get(call->json, "controlnet_input_images");
    if (!given) given = json_object_get(call->json, "controlnet_images");
    if (json_array_size(given) == 0 || json_array_size(given) > MOST_DETECTED)
        return lamna_fail(err, LAMNA_INVALID, "give 1 to %d \"controlnet_input_images\"",
                          MOST_DETECTED);

    json_t *images = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(given); i++)
        ok = detect_one(call, json_array_get(given, i), module, images, err);
    ok = ok &&
         lamna_answer_json(call, json_pack("{sO ss}", "images", images, "info", "Success"), err);
    json_decref(images);
    return ok;
}

static bool list_models(lamna_call *call, lamna_error *err) {
    json_t *entries = lamna_catalogue(call->server, LAMNA_HELD_CONTROLNETS), *entry;
    json_t *names = json_array();
    size_t i;
    json_array_foreach(entries, i, entry) {
        json_array_append(names, json_object_get(entry, "name"));
    }
    json_decref(entries);
    return lamna_answer_json(call, json_pack("{so}", "model_list", names), err);
}

static bool list_modules(lamna_call *call, lamna_error *err) {
    json_t *names = json_array();
    for (int i = 0; i <= INVERT; i++) json_array_append_new(names, json_string(modules[i]));
    return lamna_answer_json(call, json_pack("{so s{}}", "module_list", names, "module_detail"),
                             err);
}

static bool version(lamna_call *call, lamna_error *err) {
    return lamna_answer_json(call, json_pack("{si}", "version", EXTENSION_VERSION), err);
}

const lamna_route lamna_control_routes[] = {
    {"GET", "/controlnet/model_list", list_models, "AUTOMATIC1111: list the ControlNets"},
    {"GET", "/controlnet/module_list", list_modules, "AUTOMATIC1111: list the ways to find a hint"},
    {"GET", "/controlnet/version", version, "AUTOMATIC1111: give the extension's API version"},
    {"POST", "/controlnet/detect", detect, "AUTOMATIC1111: find the hints in pictures",
     LAMNA_MOST_PICTURE_BODY},
    {0},
};
