// What a model says about itself: its family, and the request that suits it.
#include "base/file.h"
#include "pipeline/model.h"

static const struct {
    const char *name, *title;
} families[] = {{"sd1", "SD 1.5"}, {"sd2", "SD 2.1"}, {"sdxl", "SDXL"}};

// Least-squares fits to the published VAEs, as ComfyUI lists them.
// clang-format off
static const lamna_latent_colors
    sd_colors = {{{0.3512F, 0.2297F, 0.3227F}, {0.3250F, 0.4974F, 0.2350F},
                  {-0.2829F, 0.1762F, 0.2721F}, {-0.2120F, -0.2616F, -0.7177F}}},
    sdxl_colors = {{{0.3651F, 0.4232F, 0.4341F}, {-0.2533F, -0.0042F, 0.1068F},
                    {0.1076F, 0.1111F, -0.0362F}, {-0.3165F, -0.2492F, -0.2188F},
                    {0.1084F, -0.0175F, -0.0011F}}},
    x4_colors = {{{-0.2340F, -0.3863F, -0.3257F}, {0.0994F, 0.0885F, -0.0908F},
                  {-0.2833F, -0.2349F, -0.3741F}, {0.2523F, -0.0055F, -0.1651F}}};
// clang-format on

// SD 2 changed OpenAI's text encoder for OpenCLIP's, which has the exact GELU.
static int family_of(const lamna_model *model) {
    return model->unet.text_time ? 2 : model->encoders[0].config.activation;
}

static bool scheduler_says(const lamna_model *model, const char *key, const char *value) {
    const json_t *config = model->checkpoint->parts[LAMNA_PART_SCHEDULER].config;
    const char *text = json_string_value(json_object_get(config, key));
    return text && strcmp(text, value) == 0;
}

const char *lamna_model_prediction(const lamna_model *model) {
    return scheduler_says(model, "prediction_type", "v_prediction") ? "v" : "epsilon";
}

// Nothing in a Turbo model's weights tells it from its teacher. Its folder starts sampling at the
// very last timestep, at 512 pixels; a single file has only its name.
static bool is_turbo(const lamna_model *model) {
    return strcasestr(model->info.title, "turbo") ||
           (scheduler_says(model, "timestep_spacing", "trailing") &&
            scheduler_says(model, "prediction_type", "epsilon") && model->defaults.width == 512);
}

static void choose_defaults(lamna_model *model) {
    const lamna_ints *size = &model->unet.size;
    lamna_request *r = &model->defaults;
    *r = (lamna_request){sizeof *r,
                         .prompt = "",
                         .steps = 30,
                         .batch_size = 1,
                         .guidance = 7.5,
                         .strength = 0.8,
                         .resample = LAMNA_FILTER_LANCZOS,
                         .mask_padding = 32,
                         .hires_strength = 0.6,
                         .refiner_start = 0.8};
    r->height = (size->items[0] ? size->items[0] : 64) * model->info.size_unit;
    r->width = (size->items[1] ? size->items[1] : 64) * model->info.size_unit;

    if (model->info.upscales) r->noise_level = LAMNA_MIN(20, model->index.max_noise_level);
    if (model->unet.guidance_width) {
        r->steps = 4;
    } else if (is_turbo(model) || scheduler_says(model, "_class_name", "LCMScheduler")) {
        r->steps = 4;
        r->guidance = 1;
    }
    // A single file has its teacher's scheduler, whose few steps would start far from pure noise.
    if (is_turbo(model) && !lamna_is_folder(model->location.path) &&
        !scheduler_says(model, "timestep_spacing", "trailing"))
        r->scheduler = "Euler Trailing";
}

static bool read_default(const json_t *defaults, const char *key, int *out, lamna_error *err) {
    const json_t *value = json_object_get(defaults, key);
    if (!value) return true;
    if (json_integer_value(value) < 1 || json_integer_value(value) > 1 << 16)
        return lamna_fail(err, LAMNA_DAMAGED, "\"%s\" must be a positive whole number", key);
    *out = (int)json_integer_value(value);
    return true;
}

static bool read_colors(lamna_model *model, const json_t *rows, lamna_error *err) {
    model->colors = model->info.upscales    ? x4_colors
                    : model->unet.text_time ? sdxl_colors
                                            : sd_colors;
    for (size_t row = 0; rows && row <= LAMNA_COLORED_CHANNELS; row++)
        for (size_t c = 0; c < 3; c++) {
            const json_t *value = json_array_get(json_array_get(rows, row), c);
            if (!json_is_number(value))
                return lamna_fail(err, LAMNA_DAMAGED,
                                  "\"latent_colors\" must be five rows of three numbers");
            model->colors.rows[row][c] = (float)json_number_value(value);
        }
    return true;
}

static bool read_hints(lamna_model *model, const json_t *hints, lamna_error *err) {
    const json_t *defaults = json_object_get(hints, "defaults");
    const json_t *guidance = json_object_get(defaults, "guidance");
    const json_t *subjects = json_object_get(hints, "subjects");
    lamna_request *r = &model->defaults;

    if (json_integer_value(json_object_get(hints, "version")) > 1)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "its \"version\" needs a newer Lamna");
    if (guidance && !json_is_number(guidance))
        return lamna_fail(err, LAMNA_DAMAGED, "\"guidance\" must be a number");
    if (guidance) r->guidance = json_number_value(guidance);

    size_t count = json_array_size(subjects);
    const char **names = lamna_pool_alloc(&model->pool, count + 1, sizeof *names, err);
    if (!names) return false;
    for (size_t i = 0; i < count; i++) {
        names[i] = json_string_value(json_array_get(subjects, i));
        if (!names[i]) return lamna_fail(err, LAMNA_DAMAGED, "\"subjects\" must list texts");
    }
    model->info.subjects = names;
    model->info.subject_count = count;

    return read_colors(model, json_object_get(hints, "latent_colors"), err) &&
           read_default(defaults, "width", &r->width, err) &&
           read_default(defaults, "height", &r->height, err) &&
           read_default(defaults, "steps", &r->steps, err);
}

bool lamna_model_introduce(lamna_model *model, lamna_error *err) {
    model->info = (lamna_model_info){
        .name = model->location.name,
        .title = lamna_location_title(&model->location, &model->pool, err),
        .family = families[family_of(model)].name,
        .size_unit = lamna_vae_factor(&model->vae),
        .upscales = model->unet.classes > 0,
    };
    model->family_title = families[family_of(model)].title;
    if (!model->info.title) return false;
    choose_defaults(model);
    return read_hints(model, model->checkpoint->hints, err) || lamna_fail_within(err, "lamna.json");
}

const lamna_model_info *lamna_model_describe(const lamna_model *model) {
    return &model->info;
}

void lamna_model_defaults(const lamna_model *model, lamna_request *request) {
    lamna_struct_write(request, &model->defaults, sizeof model->defaults);
}
