// scheduler_config.json. Every key is in the table below, or is refused by name.
#include "pipeline/scheduler_solver.h"
#include "weights/json.h"

#include <float.h>
#include <stddef.h>
#include <string.h>

enum { UNSAID = -1 };

struct lamna_scheduler_config {
    json_t *json;
    char *name;
    double *trained_betas;
};

// The keys as they are read, before a scheduler's habits apply.
typedef struct {
    lamna_scheduler_options options;
    int karras, exponential, clips, final, variance;
} reading;

typedef enum {
    FLAG,
    WHOLE,   // from `least` to `most`
    NUMBER,  // likewise
    WORD,    // one of `words`, stored as its place from 1
    ONLY,    // `words` has the one value that Lamna supports, as JSON
    CURVE,   // a kind of curve that Lamna lacks; naming another one gets past it
    HARMLESS // read elsewhere, or without effect unless a key that is refused is set
} key_type;

typedef struct {
    const char *name;
    key_type type;
    size_t place;
    const char *words;
    double least, most;
} key;

#define AT(field) offsetof(reading, field)

enum { FINAL_SIGMA_MIN = 2, FIXED_LARGE = 3, DEIS = 4 }; // places among the words below

static const key keys[] = {
    {"num_train_timesteps", WHOLE, AT(options.training_steps), NULL, 2, LAMNA_MAX_TRAINING_STEPS},
    {"beta_start", NUMBER, AT(options.beta_start), NULL, 1e-7, 0.999},
    {"beta_end", NUMBER, AT(options.beta_end), NULL, 1e-7, 0.999},
    {"beta_schedule", WORD, AT(options.betas), "linear, scaled_linear, squaredcos_cap_v2"},
    {"rescale_betas_zero_snr", FLAG, AT(options.zero_snr)},
    {"prediction_type", WORD, AT(options.prediction), "epsilon, v_prediction, sample"},
    {"timestep_spacing", WORD, AT(options.spacing), "linspace, leading, trailing"},
    {"steps_offset", WHOLE, AT(options.offset), NULL, 0, LAMNA_MAX_TRAINING_STEPS},
    {"use_karras_sigmas", FLAG, AT(karras)},
    {"use_exponential_sigmas", FLAG, AT(exponential)},
    {"sigma_min", NUMBER, AT(options.sigma_min), NULL, 1e-6, 1e6},
    {"sigma_max", NUMBER, AT(options.sigma_max), NULL, 1e-6, 1e6},
    {"lambda_min_clipped", NUMBER, AT(options.lambda_min), NULL, -DBL_MAX, 0},
    {"final_sigmas_type", WORD, AT(final), "zero, sigma_min"},
    {"set_alpha_to_one", FLAG, AT(options.ends_at_one)},
    {"clip_sample", FLAG, AT(clips)},
    {"clip_sample_range", NUMBER, AT(options.clamp), NULL, 0, FLT_MAX},
    {"solver_order", WHOLE, AT(options.order), NULL, 1, LAMNA_MAX_ORDER},
    {"algorithm_type", WORD, AT(options.dpm), "dpmsolver++, dpmsolver, sde-dpmsolver++, deis"},
    {"solver_type", WORD, AT(options.variant), "midpoint, heun, bh1, bh2, logrho"},
    {"lower_order_final", FLAG, AT(options.lower_order_final)},
    {"euler_at_final", FLAG, AT(options.euler_at_final)},
    {"predict_x0", FLAG, AT(options.predicts_clean)},
    {"skip_prk_steps", FLAG, AT(options.skips_warm_up)},
    {"variance_type", WORD, AT(variance), "fixed_small, fixed_small_log, fixed_large"},
    {"original_inference_steps", WHOLE, AT(options.distilled_steps), NULL, 1, LAMNA_MAX_STEPS},
    {"timestep_scaling", NUMBER, AT(options.timestep_scaling), NULL, 0, 1e6},
    {"thresholding", ONLY, .words = "false"},
    {"interpolation_type", ONLY, .words = "\"linear\""},
    {"timestep_type", ONLY, .words = "\"discrete\""},
    {"use_flow_sigmas", ONLY, .words = "false"},
    {"use_dynamic_shifting", ONLY, .words = "false"},
    {"shift_terminal", ONLY, .words = "null"},
    {"disable_corrector", ONLY, .words = "[]"},
    {"solver_p", ONLY, .words = "null"},
    {"predict_epsilon", ONLY, .words = "true"},
    {"use_beta_sigmas", CURVE},
    {"use_lu_lambdas", CURVE},
    {"trained_betas", HARMLESS},
    {"dynamic_thresholding_ratio", HARMLESS},
    {"sample_max_value", HARMLESS},
    {"flow_shift", HARMLESS},
    {"time_shift_type", HARMLESS},
    {"tensor_format", HARMLESS},
    {"noise_sampler_seed", ONLY, .words = "null"},
};

// A key that is missing has diffusers' default, with one exception: diffusers' DDIM and DDPM clip
// unless told not to, which ruins latents.
static const reading defaults = {
    .options = {.training_steps = 1000,
                .prediction = LAMNA_EPSILON,
                .ends_at_one = UNSAID,
                .lambda_min = -DBL_MAX,
                .clamp = 1,
                .order = 2,
                .lower_order_final = UNSAID,
                .predicts_clean = true,
                .distilled_steps = 50,
                .timestep_scaling = 10},
};

// The place of a word in "a, b, c" from 1, or 0.
static int place_in(const char *words, const char *word) {
    for (int place = 1; word && *words; place++) {
        size_t size = strcspn(words, ",");
        if (size == strlen(word) && memcmp(words, word, size) == 0) return place;
        words += size + strspn(words + size, ", ");
    }
    return 0;
}

static bool check_only(const key *k, const json_t *value, lamna_error *err) {
    json_t *expected = json_loads(k->words, JSON_DECODE_ANY, NULL);
    bool ok =
        lamna_json_made(expected, err) &&
        (json_equal(value, expected) ||
         lamna_fail(err, LAMNA_UNSUPPORTED, "Lamna supports %s only as %s", k->name, k->words));
    json_decref(expected);
    return ok;
}

static bool read_key(const key *k, const json_t *value, bool curve_named, reading *r,
                     lamna_error *err) {
    void *place = (char *)r + k->place;
    double number = json_number_value(value);
    switch (k->type) {
    case FLAG:
        *(int *)place = json_is_true(value);
        return json_is_boolean(value) ||
               lamna_fail(err, LAMNA_DAMAGED, "%s must be true or false", k->name);
    case WHOLE:
    case NUMBER:
        if (!json_is_number(value) || number < k->least || number > k->most ||
            (k->type == WHOLE && number != floor(number)))
            return lamna_fail(err, LAMNA_UNSUPPORTED, "%s must be a %snumber from %g to %g",
                              k->name, k->type == WHOLE ? "whole " : "", k->least, k->most);
        if (k->type == WHOLE) *(int *)place = (int)number;
        if (k->type == NUMBER) *(double *)place = number;
        return true;
    case WORD:
        *(int *)place = place_in(k->words, json_string_value(value));
        return *(int *)place ||
               lamna_fail(err, LAMNA_UNSUPPORTED, "%s must be one of %s", k->name, k->words);
    case ONLY: return check_only(k, value, err);
    case CURVE:
        return json_is_false(value) || curve_named ||
               lamna_fail(err, LAMNA_UNSUPPORTED,
                          "Lamna does not support %s; name a scheduler with its schedule, such as "
                          "\"DPM++ 2M Karras\"",
                          k->name);
    default: return true;
    }
}

static bool read_keys(json_t *json, bool curve_named, reading *r, lamna_error *err) {
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        if (*name == '_' || json_is_null(value)) continue;
        const key *k = keys;
        while (k < keys + LAMNA_COUNT(keys) && strcmp(k->name, name) != 0) k++;
        if (k == keys + LAMNA_COUNT(keys))
            return lamna_fail(err, LAMNA_UNSUPPORTED,
                              "Lamna does not know the key %s, which may change the picture; "
                              "remove it to go on without it",
                              name);
        if (!read_key(k, value, curve_named, r, err)) return false;
    }
    return true;
}

static bool check_betas(const lamna_scheduler_config *config, const lamna_scheduler_options *o,
                        lamna_error *err) {
    size_t count = json_array_size(json_object_get(config->json, "trained_betas"));
    if (config->trained_betas && count != (size_t)o->training_steps)
        return lamna_fail(err, LAMNA_DAMAGED, "trained_betas must hold num_train_timesteps values");
    if (config->trained_betas || o->betas == LAMNA_COSINE_BETAS ||
        (o->betas && o->beta_start > 0 && o->beta_end > 0))
        return true;
    return lamna_fail(err, LAMNA_DAMAGED, "it must give beta_schedule, beta_start and beta_end");
}

static bool choose_by_class(const json_t *json, lamna_scheduler_options *o, lamna_error *err) {
    const char *class_name = json_string_value(json_object_get(json, "_class_name"));
    o->choice.scheduler = lamna_scheduler_of_class(class_name, (lamna_dpm)o->dpm);
    return o->choice.scheduler ||
           lamna_fail(err, LAMNA_UNSUPPORTED,
                      "Lamna does not have the scheduler %s; name another one, such as Euler",
                      class_name ? class_name : "of a config without _class_name");
}

static void settle_levels(reading *r) {
    lamna_scheduler_options *o = &r->options;
    const lamna_scheduler *s = o->choice.scheduler;

    // The choice gains the config's curve, so that its name tells the whole story.
    lamna_curve own = !(s->habits & LAMNA_READS_CURVE) ? LAMNA_UNIFORM
                      : r->karras                      ? LAMNA_KARRAS
                      : r->exponential                 ? LAMNA_EXPONENTIAL
                                                       : LAMNA_UNIFORM;
    if (!o->choice.curve && own != LAMNA_UNIFORM) o->choice.curve = own;
    o->curve = o->choice.curve ? (int)o->choice.curve : LAMNA_UNIFORM;

    // k-diffusion has no leading spacing, and it is the models made for trailing that need theirs.
    if ((s->habits & LAMNA_IGNORES_SPACING) ||
        (s->grid == LAMNA_GRID_K_DIFFUSION && o->spacing == LAMNA_LEADING))
        o->spacing = 0;
    if (o->choice.spacing) o->spacing = (int)o->choice.spacing;
    if (!o->spacing) o->spacing = s->grid == LAMNA_GRID_DDPM ? LAMNA_LEADING : LAMNA_LINSPACE;

    o->zero_snr |= o->choice.zero_snr;
    if (!(s->habits & LAMNA_READS_RANGE)) o->sigma_min = o->sigma_max = 0;
    if (!(s->habits & LAMNA_READS_LAMBDA)) o->lambda_min = -DBL_MAX;
    // A solver that extrapolates the noise cannot reach 0.
    o->ends_noisy = (s->habits & LAMNA_ENDS_NOISY) || o->dpm == LAMNA_DPM_NOISE ||
                    ((s->habits & LAMNA_READS_FINAL) && r->final == FINAL_SIGMA_MIN);
}

static void settle_solver(reading *r) {
    lamna_scheduler_options *o = &r->options;
    const lamna_scheduler *s = o->choice.scheduler;
    if (s->solve == lamna_solve_unipc)
        o->dpm = o->predicts_clean ? LAMNA_DPM_CLEAN : LAMNA_DPM_NOISE;
    else if (s->solve != lamna_solve_dpm_singlestep)
        o->dpm = (int)s->dpm;
    if (s->habits & LAMNA_USES_HEUN_VARIANT) o->variant = LAMNA_HEUN;
    if (!r->clips || !(s->habits & LAMNA_READS_CLIP)) o->clamp = FLT_MAX;
    if (o->ends_at_one == UNSAID) o->ends_at_one = s->solve != lamna_solve_pndm;
    if (o->lower_order_final == UNSAID)
        o->lower_order_final = s->solve != lamna_solve_dpm_singlestep;
    o->large_variance = r->variance == FIXED_LARGE;
}

static bool read_prediction(const char *text, int *out, lamna_error *err) {
    int place = place_in("epsilon, v, v_prediction", text);
    *out = LAMNA_MIN(place, LAMNA_VELOCITY);
    return place || lamna_fail(err, LAMNA_INVALID,
                               "there is no prediction \"%s\"; choose epsilon or v", text);
}

bool lamna_scheduler_settle(const lamna_scheduler_config *config,
                            const lamna_schedule_request *request, lamna_scheduler_options *out,
                            lamna_error *err) {
    reading r = defaults;
    lamna_scheduler_options *o = &r.options;
    bool named = request->scheduler && *request->scheduler;
    if (named && !lamna_scheduler_parse(request->scheduler, &o->choice, err)) return false;

    if (!read_keys(config->json, o->choice.curve != 0, &r, err) || !check_betas(config, o, err))
        return lamna_fail_within(err, "%s", config->name);
    if (!o->dpm || o->dpm == DEIS) o->dpm = LAMNA_DPM_CLEAN;
    if (!named && !choose_by_class(config->json, o, err))
        return lamna_fail_within(err, "%s", config->name);
    if (request->prediction && *request->prediction &&
        !read_prediction(request->prediction, &o->prediction, err))
        return false;

    o->trained_betas = config->trained_betas;
    settle_solver(&r);
    settle_levels(&r);
    *out = *o;
    return true;
}

static bool read_trained_betas(lamna_scheduler_config *config, lamna_error *err) {
    const json_t *list = json_object_get(config->json, "trained_betas"), *item;
    if (!list || json_is_null(list)) return true;
    config->trained_betas = lamna_alloc(json_array_size(list), sizeof(double), err);
    if (!config->trained_betas) return false;

    size_t i;
    json_array_foreach(list, i, item) {
        config->trained_betas[i] = json_number_value(item);
        if (config->trained_betas[i] <= 0 || config->trained_betas[i] >= 1)
            return lamna_fail(err, LAMNA_DAMAGED, "%s: trained_betas must lie between 0 and 1",
                              config->name);
    }
    return true;
}

static bool parse_json(lamna_scheduler_config *config, const char *json, size_t size,
                       lamna_error *err) {
    lamna_buffer text = {0};
    lamna_append(&text, json, size);
    if (!lamna_buffer_check(&text, err)) return false;
    // Python writes this for lambda_min_clipped, although JSON has no such number.
    for (char *at = text.data; (at = strstr(at, "-Infinity"));)
        memcpy(at, "-1.00e300", sizeof "-Infinity" - 1);

    json_error_t fault;
    config->json = json_loadb(text.data, text.size, 0, &fault);
    lamna_buffer_release(&text);
    if (!lamna_json_had_memory(config->json, &fault, err)) return false;
    return json_is_object(config->json) ||
           lamna_fail(err, LAMNA_DAMAGED, "%s is damaged (%s); download the model again",
                      config->name, config->json ? "not a JSON object" : fault.text);
}

bool lamna_scheduler_config_parse(const char *json, size_t size, const char *name,
                                  lamna_scheduler_config **out, lamna_error *err) {
    lamna_scheduler_config *config = lamna_alloc(1, sizeof *config, err);
    bool ok = config && (config->name = lamna_strdup(name, err)) &&
              parse_json(config, json, size, err) && read_trained_betas(config, err);
    if (!ok) lamna_scheduler_config_free(config);
    *out = ok ? config : NULL;
    return ok;
}

void lamna_scheduler_config_free(lamna_scheduler_config *config) {
    if (!config) return;
    json_decref(config->json);
    lamna_free(config->name);
    lamna_free(config->trained_betas);
    lamna_free(config);
}
