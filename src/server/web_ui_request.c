#include "server/web_ui_request.h"

#include "studio/gallery.h"

#include <lamna/scheduler.h>
#include <strings.h>

typedef struct {
    const char *key;
    lamna_setting_id id;
    const char *usual; // where a request does not say
} field;

static const field fields[] = {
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

static const field options[] = {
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
};

static bool read_fields(const json_t *object, const field *table, size_t count,
                        lamna_settings *settings, lamna_error *err) {
    for (const field *f = table; f < table + count; f++) {
        if (!settings->values[f->id]) settings->values[f->id] = f->usual;
        if (!lamna_json_read_setting(object, f->key, settings, f->id, err)) return false;
    }
    return true;
}

bool lamna_web_ui_options(lamna_server *server, const json_t *object, lamna_settings *settings,
                          lamna_error *err) {
    lamna_lock_enter(&server->queue.lock);
    bool ok = lamna_settings_merge(settings, &server->web_ui_options, err);
    lamna_lock_leave(&server->queue.lock);
    ok = ok &&
         lamna_json_refuse(object, unsupported_options, LAMNA_COUNT(unsupported_options), err) &&
         read_fields(object, options, LAMNA_COUNT(options), settings, err);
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

static bool read_common(lamna_server *server, const json_t *body, lamna_settings *settings,
                        lamna_error *err) {
    if (json_number_value(json_object_get(body, "seed_resize_from_w")) > 0)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"seed_resize_from_w\" is not supported; leave it out");
    return lamna_json_refuse(body, unsupported_fields, LAMNA_COUNT(unsupported_fields), err) &&
           refuse_scripts(json_object_get(body, "alwayson_scripts"), err) &&
           lamna_web_ui_options(server, json_object_get(body, "override_settings"), settings,
                                err) &&
           read_fields(body, fields, LAMNA_COUNT(fields), settings, err) &&
           read_sampler(body, settings, err);
}

bool lamna_web_ui_txt2img(lamna_call *call, lamna_error *err) {
    static const field hires[] = {
        {"hr_scale", LAMNA_SET_HIRES_SCALE, "2"},
        {"hr_upscaler", LAMNA_SET_HIRES_UPSCALER},
        {"hr_second_pass_steps", LAMNA_SET_HIRES_STEPS},
        {"denoising_strength", LAMNA_SET_HIRES_STRENGTH, "0.75"},
    };
    static const lamna_unsupported unsupported[] = {
        {"hr_resize_x", "0"},   {"hr_resize_y", "0"},  {"firstphase_width", "0"},
        {"hr_checkpoint_name"}, {"hr_sampler_name"},   {"hr_scheduler"},
        {"hr_prompt"},          {"hr_negative_prompt"}};
    lamna_settings *settings = &call->ticket->task.settings;
    return read_common(call->server, call->json, settings, err) &&
           (!json_is_true(json_object_get(call->json, "enable_hr")) ||
            (lamna_json_refuse(call->json, unsupported, LAMNA_COUNT(unsupported), err) &&
             read_fields(call->json, hires, LAMNA_COUNT(hires), settings, err)));
}

static bool read_picture(lamna_call *call, const json_t *value, lamna_setting_id id,
                         lamna_error *err) {
    lamna_buffer picture = {0};
    char *file = NULL;
    bool ok = lamna_json_read_base64(value, &picture, err) &&
              lamna_call_keep_input(call, &picture, &file, err) &&
              lamna_settings_set(&call->ticket->task.settings, id, file, err);
    lamna_free(file);
    lamna_buffer_release(&picture);
    return ok;
}

static bool read_mask(lamna_call *call, const json_t *mask, lamna_error *err) {
    static const field masking[] = {{"mask_blur", LAMNA_SET_MASK_BLUR, "4"},
                                    {"inpaint_full_res_padding", LAMNA_SET_MASK_PADDING, "0"}};
    static const lamna_unsupported unsupported[] = {{"inpainting_mask_invert", "0"}};
    enum { FILL, ORIGINAL };
    lamna_settings *settings = &call->ticket->task.settings;
    const json_t *full = json_object_get(call->json, "inpaint_full_res");
    bool is_whole = json_is_false(full) || (json_is_number(full) && json_number_value(full) == 0);
    settings->values[LAMNA_SET_AREA] = is_whole ? "resized" : "masked";

    // Every client that does not choose sends FILL, so that one gets a notice.
    json_int_t fill = json_integer_value(json_object_get(call->json, "inpainting_fill"));
    if (fill != FILL && fill != ORIGINAL)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"inpainting_fill\" can only be 1, the original");
    return (fill == ORIGINAL ||
            lamna_settings_note(
                settings, err,
                "The masked area starts from the original, as with \"inpainting_fill\": 1.")) &&
           lamna_json_refuse(call->json, unsupported, LAMNA_COUNT(unsupported), err) &&
           read_fields(call->json, masking, LAMNA_COUNT(masking), settings, err) &&
           read_picture(call, mask, LAMNA_SET_MASK, err);
}

bool lamna_web_ui_img2img(lamna_call *call, lamna_error *err) {
    static const field strength[] = {{"denoising_strength", LAMNA_SET_STRENGTH, "0.75"}};
    static const lamna_unsupported unsupported[] = {{"resize_mode", "0"}, {"use_stencil"}};
    const json_t *body = call->json, *pictures = json_object_get(body, "init_images"),
                 *mask = json_object_get(body, "mask");
    lamna_settings *settings = &call->ticket->task.settings;
    if (json_array_size(pictures) == 0)
        return lamna_fail(err, LAMNA_NOT_FOUND, "Init image not found");
    if (json_array_size(pictures) > 1)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "\"init_images\" takes one picture a request");
    return read_common(call->server, body, settings, err) &&
           lamna_json_refuse(body, unsupported, LAMNA_COUNT(unsupported), err) &&
           read_fields(body, strength, LAMNA_COUNT(strength), settings, err) &&
           read_picture(call, json_array_get(pictures, 0), LAMNA_SET_INIT, err) &&
           (json_string_length(mask) == 0 || read_mask(call, mask, err));
}
