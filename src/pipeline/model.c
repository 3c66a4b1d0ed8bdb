#include "pipeline/model.h"

#include "weights/json.h"

static const lamna_config_key index_keys[] = {
    {"force_zeros_for_empty_prompt", "true", LAMNA_KEY_INT,
     offsetof(lamna_model_index, empty_is_zero), 0, 1},
    {"max_noise_level", "350", LAMNA_KEY_INT, offsetof(lamna_model_index, max_noise_level), 0,
     1 << 16},
};

static const lamna_config_table index_table = {
    index_keys, LAMNA_COUNT(index_keys),
    "low_res_scheduler scheduler text_encoder text_encoder_2 tokenizer tokenizer_2 unet vae "
    // The UNet's width must agree with the text encoders on this, and is checked.
    "requires_aesthetics_score "
    // These look at a picture, or mark it, and take no part in making it.
    "add_watermarker feature_extractor image_encoder requires_safety_checker safety_checker "
    "watermarker"};

static const json_t *config_of(const lamna_model *model, lamna_part part) {
    return model->checkpoint->parts[part].config;
}

static bool within(lamna_part part, lamna_error *err) {
    return lamna_fail_within(err, "%s/config.json", lamna_part_name(part));
}

static bool open_tokenizer(const lamna_component *part, lamna_clip_tokenizer **out,
                           lamna_error *err) {
    if (part->folder) return lamna_clip_tokenizer_open(part->folder, out, err);
    const char *pad = json_string_value(json_object_get(part->config, "pad_token"));
    bool zero = pad && strcmp(pad, "!") == 0;
    return lamna_clip_tokenizer_builtin(zero ? LAMNA_PAD_WITH_ZERO : LAMNA_PAD_WITH_END, out, err);
}

static bool read_encoders(lamna_model *model, lamna_error *err) {
    const size_t absent = !config_of(model, LAMNA_PART_TEXT_ENCODER); // in a refiner
    model->encoder_count = (model->unet.text_time ? 2 : 1) - absent;
    if (model->unet.text_time != (config_of(model, LAMNA_PART_TEXT_ENCODER_2) != NULL))
        return lamna_fail(err, LAMNA_DAMAGED,
                          "a second text encoder and the UNet's \"addition_embed_type\" go "
                          "together, and this model has only one of them");

    for (size_t i = 0; i < model->encoder_count; i++) {
        lamna_text_encoder *encoder = &model->encoders[i];
        encoder->pools = i + absent == 1;
        encoder->part = encoder->pools ? LAMNA_PART_TEXT_ENCODER_2 : LAMNA_PART_TEXT_ENCODER;
        lamna_part tokenizer = encoder->pools ? LAMNA_PART_TOKENIZER_2 : LAMNA_PART_TOKENIZER;
        if (!lamna_clip_configure(config_of(model, encoder->part), &encoder->config, err))
            return within(encoder->part, err);
        if (!open_tokenizer(&model->checkpoint->parts[tokenizer], &encoder->tokenizer, err))
            return false;
    }
    return true;
}

static bool parse_scheduler(const json_t *json, const char *name, lamna_scheduler_config **out,
                            lamna_error *err) {
    lamna_buffer text = {0};
    lamna_json_print(&text, json, 0);
    bool ok = lamna_buffer_check(&text, err) &&
              lamna_scheduler_config_parse(text.data, text.size, name, out, err);
    lamna_buffer_release(&text);
    return ok;
}

// Where the x4 upscaler's second config is absent, its first serves: as published, they have the
// same betas.
static bool read_schedulers(lamna_model *model, lamna_error *err) {
    const char *name = "low_res_scheduler/scheduler_config.json";
    const json_t *first = config_of(model, LAMNA_PART_SCHEDULER);
    if (!parse_scheduler(first, "scheduler/scheduler_config.json", &model->scheduler, err))
        return false;
    if (!model->unet.classes) return true;

    json_t *second = NULL;
    bool ok = lamna_json_read_in(model->location.path, name, &second, err) &&
              parse_scheduler(second ? second : first, name, &model->low_res_scheduler, err);
    json_decref(second);
    return ok;
}

static bool check_latents(const lamna_model *model, lamna_error *err) {
    const lamna_unet_config *unet = &model->unet;
    if (unet->outputs != model->vae.latents)
        return lamna_fail(err, LAMNA_INVALID,
                          "the UNet makes latents of %d channels and the VAE takes %d: use a VAE "
                          "of this model's family",
                          unet->outputs, model->vae.latents);
    if (unet->classes && unet->inputs != unet->outputs + 3)
        return lamna_fail(
            err, LAMNA_UNSUPPORTED,
            "\"num_class_embeds\" is %d, but Lamna takes labels only in the x4 upscaler",
            unet->classes);
    if (!unet->classes && unet->inputs != unet->outputs && !lamna_inpaints(model))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "\"in_channels\" is %d, so this model takes more than a latent and a "
                          "mask: use a text-to-image or an inpainting model",
                          unet->inputs);
    return true;
}

static bool check_text(const lamna_model *model, lamna_error *err) {
    const lamna_unet_config *unet = &model->unet;
    const lamna_clip_config *last = &model->encoders[model->encoder_count - 1].config;
    int width = model->encoders[0].config.width + model->encoders[1].config.width;
    if (width != unet->context_width.items[0])
        return lamna_fail(err, LAMNA_DAMAGED,
                          "the UNet's \"cross_attention_dim\" is %d and the text is %d wide: they "
                          "come from different models",
                          unet->context_width.items[0], width);
    int added = last->projection + lamna_time_ids(model) * unet->id_width;
    if (unet->text_time && added != unet->added_width)
        return lamna_fail(err, LAMNA_DAMAGED,
                          "the UNet's \"projection_class_embeddings_input_dim\" is %d, but the "
                          "pooled text and the sizes are %d wide",
                          unet->added_width, added);
    return true;
}

static bool read_configs(lamna_model *model, lamna_error *err) {
    if (!lamna_unet_configure(config_of(model, LAMNA_PART_UNET), &model->unet, err))
        return within(LAMNA_PART_UNET, err);
    if (!lamna_vae_configure(config_of(model, LAMNA_PART_VAE), &model->vae, err))
        return within(LAMNA_PART_VAE, err);
    if (!check_latents(model, err) || !read_encoders(model, err) || !check_text(model, err))
        return false;
    if (!lamna_config_read(model->checkpoint->index, &index_table, &model->index,
                           sizeof model->index, err))
        return lamna_fail_within(err, "model_index.json");
    if (!model->unet.text_time) model->index.empty_is_zero = false;
    return read_schedulers(model, err) && lamna_model_introduce(model, err);
}

static bool open_checkpoint(lamna_model *model, const char *name,
                            const lamna_model_options *options, lamna_error *err) {
    lamna_callbacks callbacks;
    lamna_location vae = {0};
    bool ok = lamna_struct_read(&callbacks, sizeof callbacks, options->callbacks, err) &&
              lamna_locate(model->session, name, &callbacks, &model->location, err);
    if (ok && lamna_text_given(options->vae))
        ok = lamna_locate(model->session, options->vae, &callbacks, &vae, err);

    const lamna_checkpoint_options parts = {.vae = vae.path, .ema = options->ema};
    ok = ok && lamna_checkpoint_open(model->location.path, &parts, &model->checkpoint, err);
    lamna_location_release(&vae);
    return ok;
}

bool lamna_model_open(lamna_session *session, const char *name, const lamna_model_options *given,
                      lamna_model **out, lamna_error *err) {
    lamna_model_options options;
    *out = NULL;
    if (!lamna_struct_read(&options, sizeof options, given, err)) return false;
    lamna_model *model = lamna_alloc(1, sizeof *model, err);
    if (!model) return false;
    model->session = session;

    if (!open_checkpoint(model, name, &options, err) ||
        !(read_configs(model, err) || lamna_fail_within(err, "%s", model->location.name))) {
        lamna_model_close(model);
        return false;
    }

    const lamna_checkpoint *checkpoint = model->checkpoint;
    const char *notice = json_string_value(json_object_get(checkpoint->hints, "notice"));
    for (size_t i = 0; i < checkpoint->notices.count; i++)
        lamna_notify(session, "%s", checkpoint->notices.items[i]);
    if (notice) lamna_notify(session, "%s", notice);
    *out = model;
    return true;
}

bool lamna_model_is_outdated(const lamna_model *model) {
    for (lamna_part part = 0; part < LAMNA_PART_COUNT; part++)
        if (lamna_tensors_are_outdated(model->checkpoint->parts[part].tensors)) return true;
    return false;
}

void lamna_model_close(lamna_model *model) {
    if (!model) return;
    for (size_t i = 0; i < LAMNA_MAX_ENCODERS; i++)
        lamna_clip_tokenizer_close(model->encoders[i].tokenizer);
    lamna_scheduler_config_free(model->scheduler);
    lamna_scheduler_config_free(model->low_res_scheduler);
    lamna_checkpoint_close(model->checkpoint);
    lamna_location_release(&model->location);
    lamna_pool_release(&model->pool);
    lamna_free(model);
}
