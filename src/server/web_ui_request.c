#include "server/web_ui_request.h"

#include "base/text.h"

#include <lamna/scheduler.h>
#include <math.h>
#include <strings.h>

static const lamna_field fields[] = {
    {"prompt", LAMNA_SET_PROMPT, ""},
    {"negative_prompt", LAMNA_SET_NEGATIVE, ""},
    {"seed", LAMNA_SET_SEED, "-1"},
    {"subseed", LAMNA_SET_VARIATION_SEED, "-1"},
    {"subseed_strength", LAMNA_SET_VARIATION_STRENGTH, "0"},
    {"steps", LAMNA_SET_STEPS, "50"},
    {"cfg_scale", LAMNA_SET_GUIDANCE, "7"},
    {"width", LAMNA_SET_WIDTH, "512"},
    {"height", LAMNA_SET_HEIGHT, "512"},
    {"batch_size", LAMNA_SET_BATCH_SIZE, "1"},
    {"n_iter", LAMNA_SET_BATCH_COUNT, "1"},
    {"sampler_index", LAMNA_SET_SCHEDULER, "Euler"},
    {"sampler_name", LAMNA_SET_SCHEDULER},
    {"refiner_checkpoint", LAMNA_SET_REFINER},
    {"refiner_switch_at", LAMNA_SET_REFINER_START},
    {"hf_model_id", LAMNA_SET_MODEL}, // SHARK Studio's
};

static const lamna_field options[] = {
    {"sd_model_checkpoint", LAMNA_SET_MODEL},
    {"sd_vae", LAMNA_SET_VAE},
    {"CLIP_stop_at_last_layers", LAMNA_SET_CLIP_SKIP, "1"},
    {"randn_source", LAMNA_SET_NOISE, "gpu"},
};

static const lamna_unsupported unsupported_fields[] = {
    {"restore_faces"},
    {"tiling"},
    {"styles"},
    {"script_name"},
    {"infotext"},
    {"eta", "1"},
    {"s_churn", "0"},
    {"s_noise", "1"},
    {"s_min_uncond", "0"},
    {"initial_noise_multiplier", "1"},
    {"firstpass_image"},
    {"controlnet_units"},
};

static const lamna_unsupported unsupported_options[] = {
    {"eta_noise_seed_delta", "0"},
    {"eta_ancestral", "1"},
    {"eta_ddim", "0"},
    {"token_merging_ratio", "0"},
    {"s_min_uncond", "0"},
    {"s_churn", "0"},
    {"s_noise", "1"},
    {"sigma_min", "0"},
    {"sigma_max", "0"},
    {"rho", "0"},
    {"emphasis", "\"Original\""},
    {"sd_hypernetwork", "\"None\""},
    {"face_restoration"},
    {"tiling"},
    {"always_discard_next_to_last_sigma"},
    {"initial_noise_multiplier", "1"},
    {"img2img_color_correction"},
    {"img2img_extra_noise", "0"},
    {"img2img_fix_steps"},
    {"inpainting_mask_weight", "1"},
    {"skip_early_cond", "0"},
};

bool lamna_web_ui_fields(const json_t *object, const lamna_field *table, size_t count,
                         lamna_settings *settings, lamna_error *err) {
    for (const lamna_field *f = table; f < table + count; f++) {
        if (!settings->values[f->id]) settings->values[f->id] = f->usual;
        if (!lamna_json_read_setting(object, f->key, settings, f->id, err)) return false;
    }
    return true;
}

bool lamna_web_ui_choice(const json_t *object, const char *key, const char *const *names, int *out,
                         lamna_error *err) {
    const json_t *value = json_object_get(object, key);
    if (!value || json_is_null(value)) return true;
    lamna_buffer all = {0};
    int found = -1;
    for (int i = 0; names[i]; i++) {
        if (json_is_string(value) ? strcasecmp(json_string_value(value), names[i]) == 0
                                  : json_is_number(value) && json_number_value(value) == i)
            found = i;
        lamna_print(&all, "%s\"%s\"", i ? ", " : "", names[i]);
    }
    if (found >= 0)
        *out = found;
    else if (lamna_buffer_check(&all, err))
        lamna_error_set(err, LAMNA_UNSUPPORTED, "\"%s\" must be one of %s, or its place from 0",
                        key, all.data);
    lamna_buffer_release(&all);
    return found >= 0;
}

bool lamna_web_ui_is_on(const json_t *object, const char *key, bool usual) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    const json_t *value = json_object_get(object, key);
    for (size_t i = 0; json_is_string(value) && i < LAMNA_COUNT(words); i++)
        if (strcasecmp(json_string_value(value), words[i]) == 0) return i % 2;
    return json_is_boolean(value)  ? json_is_true(value)
           : json_is_number(value) ? json_number_value(value) != 0
                                   : usual;
}

bool lamna_web_ui_upscaler(const json_t *name, lamna_settings *settings, lamna_error *err) {
    static const char *const files[][2] = {{"None", "Lanczos"},
                                           {"Nearest", "Lanczos"},
                                           {"R-ESRGAN 4x+", "RealESRGAN_x4plus"},
                                           {"R-ESRGAN 4x+ Anime6B", "RealESRGAN_x4plus_anime_6B"},
                                           {"R-ESRGAN 2x+", "RealESRGAN_x2plus"}};
    const char *text = json_is_string(name) ? json_string_value(name) : "None";
    if (lamna_after(text, "Latent (")) {
        if (!lamna_settings_note(settings, err, "%s is taken as Latent, which is bilinear.", text))
            return false;
        text = "Latent";
    }
    if (strcmp(text, "Nearest") == 0) settings->values[LAMNA_SET_RESAMPLE] = "nearest";
    for (size_t i = 0; i < LAMNA_COUNT(files); i++)
        if (strcmp(text, files[i][0]) == 0) text = files[i][1];
    return lamna_settings_set(settings, LAMNA_SET_HIRES_UPSCALER, text, err);
}

bool lamna_web_ui_options(lamna_server *server, const json_t *object, lamna_settings *settings,
                          lamna_error *err) {
    lamna_lock_enter(&server->queue.lock);
    bool ok = lamna_settings_merge(settings, &server->web_ui_options, err);
    lamna_lock_leave(&server->queue.lock);
    ok = ok &&
         lamna_json_refuse(object, unsupported_options, LAMNA_COUNT(unsupported_options), err) &&
         lamna_web_ui_fields(object, options, LAMNA_COUNT(options), settings, err);
    if (lamna_settings_is(settings, LAMNA_SET_VAE, "Automatic"))
        settings->values[LAMNA_SET_VAE] = "";
    return ok;
}

// A sampler and a schedule make one of Lamna's scheduler names.
static bool read_sampler(const json_t *body, lamna_settings *settings, lamna_error *err) {
    const char *sampler = settings->values[LAMNA_SET_SCHEDULER];
    const char *schedule = json_string_value(json_object_get(body, "scheduler"));
    char name[64], joined[256];
    if (!lamna_scheduler_spell(sampler, name, sizeof name, NULL))
        return lamna_fail(err, LAMNA_NOT_FOUND, "Sampler not found");
    if (!schedule || !*schedule || strcasecmp(schedule, "automatic") == 0)
        schedule = strstr(name, " Karras") || strstr(name, " Exponential") ? "" : "Automatic";
    snprintf(joined, sizeof joined, "%s %s", name, schedule);
    return lamna_scheduler_spell(joined, name, sizeof name, err) &&
           lamna_settings_set(settings, LAMNA_SET_SCHEDULER, name, err);
}

// Clients send the scripts that they know of, switched off.
static bool refuse_scripts(json_t *scripts, lamna_error *err) {
    const char *name;
    json_t *script, *argument;
    size_t i;
    json_object_foreach(scripts, name, script) {
        if (strcasecmp(name, "controlnet") == 0) continue;
        json_array_foreach(json_object_get(script, "args"), i, argument) {
            if (i == 0 && json_is_false(argument)) break;
            if (!json_is_false(json_object_get(argument, "enabled")) &&
                !json_is_false(json_object_get(argument, "enable")))
                return lamna_fail(err, LAMNA_UNSUPPORTED,
                                  "the script \"%s\" is not supported; leave it out", name);
        }
    }
    return true;
}

bool lamna_web_ui_common(lamna_call *call, lamna_error *err) {
    lamna_server *server = call->server;
    const json_t *body = call->json;
    lamna_settings *settings = &call->ticket->task.settings;
    if (json_number_value(json_object_get(body, "seed_resize_from_w")) > 0)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"seed_resize_from_w\" is not supported; leave it out");
    return lamna_json_refuse(body, unsupported_fields, LAMNA_COUNT(unsupported_fields), err) &&
           refuse_scripts(json_object_get(body, "alwayson_scripts"), err) &&
           lamna_web_ui_options(server, json_object_get(body, "override_settings"), settings,
                                err) &&
           lamna_web_ui_fields(body, fields, LAMNA_COUNT(fields), settings, err) &&
           read_sampler(body, settings, err);
}

lamna_treatment lamna_web_ui_frame(const lamna_settings *settings, lamna_fitting fitting) {
    return (lamna_treatment){fitting, (int)lamna_settings_number(settings, LAMNA_SET_WIDTH, 0),
                             (int)lamna_settings_number(settings, LAMNA_SET_HEIGHT, 0)};
}

// A size for the second pass stands in for its factor, where it keeps the proportions.
static bool read_hires_size(const json_t *body, lamna_settings *settings, lamna_error *err) {
    const double x = json_number_value(json_object_get(body, "hr_resize_x")),
                 y = json_number_value(json_object_get(body, "hr_resize_y"));
    const lamna_treatment first = lamna_web_ui_frame(settings, LAMNA_STRETCH);
    if (x <= 0 && y <= 0) return true;
    if (x > 0 && y > 0 && x * first.height != y * first.width)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"hr_resize_x\" and \"hr_resize_y\" must keep the proportions of "
                          "\"width\" and \"height\"; leave one at 0");
    const double scale = fmax(x / first.width, y / first.height);
    return lamna_settings_print(settings, LAMNA_SET_HIRES_SCALE, err, "%.6f",
                                ceil(scale * 1e6) / 1e6) ||
           lamna_fail_within(err, "\"hr_resize_x\" over \"width\"");
}

static bool read_hires(json_t *body, lamna_settings *settings, lamna_error *err) {
    static const lamna_field hires[] = {
        {"hr_scale", LAMNA_SET_HIRES_SCALE, "2"},
        {"hr_second_pass_steps", LAMNA_SET_HIRES_STEPS},
        {"denoising_strength", LAMNA_SET_HIRES_STRENGTH, "0.75"},
    };
    static const lamna_unsupported unsupported[] = {
        {"firstphase_width", "0"},
        {"hr_checkpoint_name", "\"Use same checkpoint\""},
        {"hr_sampler_name", "\"Use same sampler\""},
        {"hr_scheduler", "\"Use same scheduler\""}};
    static const char *const prompts[][2] = {{"hr_prompt", "prompt"},
                                             {"hr_negative_prompt", "negative_prompt"}};
    for (size_t i = 0; i < LAMNA_COUNT(prompts); i++)
        if (!json_equal(json_object_get(body, prompts[i][0]),
                        json_object_get(body, prompts[i][1])) &&
            !lamna_json_refuse(body, &(lamna_unsupported){prompts[i][0]}, 1, err))
            return false;
    const json_t *upscaler = json_object_get(body, "hr_upscaler");
    return lamna_json_refuse(body, unsupported, LAMNA_COUNT(unsupported), err) &&
           lamna_web_ui_fields(body, hires, LAMNA_COUNT(hires), settings, err) &&
           (!json_is_string(upscaler) || lamna_web_ui_upscaler(upscaler, settings, err)) &&
           read_hires_size(body, settings, err);
}

bool lamna_web_ui_txt2img(lamna_call *call, lamna_error *err) {
    return lamna_web_ui_common(call, err) && lamna_web_ui_controls(call, NULL, err) &&
           (!lamna_web_ui_is_on(call->json, "enable_hr", false) ||
            read_hires(call->json, &call->ticket->task.settings, err));
}

bool lamna_web_ui_picture(lamna_call *call, const json_t *value, lamna_treatment treatment,
                          lamna_setting_id id, lamna_error *err) {
    lamna_buffer picture = {0};
    bool ok = lamna_json_read_base64(value, &picture, err) &&
              lamna_call_name_input(call, &picture, treatment, id, err);
    lamna_buffer_release(&picture);
    return ok;
}

// Every client that does not choose sends FILL, so that one gets a notice. At a strength of 1,
// nothing is left of whatever the area starts from.
static bool read_fill(const json_t *body, lamna_settings *settings, lamna_error *err) {
    static const char *const fills[] = {"fill", "original", "latent noise", "latent nothing", NULL};
    enum { FILL, ORIGINAL };
    int fill = FILL;
    if (!lamna_web_ui_choice(body, "inpainting_fill", fills, &fill, err)) return false;
    if (fill > ORIGINAL && !lamna_settings_is(settings, LAMNA_SET_STRENGTH, "1"))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"inpainting_fill\" can only be 1, the original, unless "
                          "\"denoising_strength\" is 1");
    return fill == ORIGINAL ||
           lamna_settings_note(
               settings, err,
               "The masked area starts from the original, as with \"inpainting_fill\": 1.");
}

// Where only the mask's surroundings are painted, the picture keeps its own frame.
static bool read_mask(lamna_call *call, const json_t *mask, lamna_treatment *frame,
                      lamna_error *err) {
    static const lamna_field masking[] = {
        {"mask_blur", LAMNA_SET_MASK_BLUR, "4"},
        {"inpaint_full_res_padding", LAMNA_SET_MASK_PADDING, "0"}};
    lamna_settings *settings = &call->ticket->task.settings;
    const bool is_whole = !lamna_web_ui_is_on(call->json, "inpaint_full_res", true);
    settings->values[LAMNA_SET_AREA] = is_whole ? "resized" : "masked";
    if (!is_whole) frame->fitting = LAMNA_STRETCH;

    lamna_treatment own = *frame;
    own.inverts = lamna_web_ui_is_on(call->json, "inpainting_mask_invert", false);
    if (own.inverts) own.kind = LAMNA_PIXELS_MASK;
    return read_fill(call->json, settings, err) &&
           lamna_web_ui_fields(call->json, masking, LAMNA_COUNT(masking), settings, err) &&
           lamna_web_ui_picture(call, mask, own, LAMNA_SET_MASK, err);
}

bool lamna_web_ui_img2img(lamna_call *call, lamna_error *err) {
    static const lamna_field strength[] = {{"denoising_strength", LAMNA_SET_STRENGTH, "0.75"}};
    static const char *const fittings[] = {"Just resize", "Crop and resize", "Resize and fill",
                                           NULL};
    const json_t *body = call->json, *pictures = json_object_get(body, "init_images"),
                 *mask = json_object_get(body, "mask");
    lamna_settings *settings = &call->ticket->task.settings;
    int fitting = LAMNA_STRETCH;
    if (json_array_size(pictures) == 0)
        return lamna_fail(err, LAMNA_NOT_FOUND, "Init image not found");
    if (json_array_size(pictures) > 1U + json_is_string(json_object_get(body, "use_stencil")))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "\"init_images\" takes one picture a request");
    if (!lamna_web_ui_common(call, err) ||
        !lamna_web_ui_choice(body, "resize_mode", fittings, &fitting, err) ||
        !lamna_web_ui_fields(body, strength, LAMNA_COUNT(strength), settings, err))
        return false;
    lamna_treatment frame = lamna_web_ui_frame(settings, (lamna_fitting)fitting);
    return (json_string_length(mask) == 0 || read_mask(call, mask, &frame, err)) &&
           lamna_web_ui_picture(call, json_array_get(pictures, 0), frame, LAMNA_SET_INIT, err) &&
           lamna_web_ui_controls(call, &frame, err);
}
