// From a request to the passes that serve it: the first, perhaps a larger one, and perhaps a
// refiner's.
#include "pipeline/job.h"

#include <math.h>
#include <strings.h>

enum { MAX_SIDE = 16384, MAX_BATCH = 256, MAX_BLUR = 256, MAX_HIRES_SCALE = 8 };

static bool check_range(const char *what, double value, double least, double most,
                        lamna_error *err) {
    if (value >= least && value <= most) return true;
    return lamna_fail(err, LAMNA_INVALID, "%s must be from %g to %g, not %g", what, least, most,
                      value);
}

static bool check_request(const lamna_model *model, const lamna_request *r, lamna_error *err) {
    int unit = model->info.size_unit;
    if (r->width % unit || r->height % unit)
        return lamna_fail(err, LAMNA_INVALID,
                          "the size is %dx%d, but both sides must be multiples of %d", r->width,
                          r->height, unit);
    return check_range("the width", r->width, unit, MAX_SIDE, err) &&
           check_range("the height", r->height, unit, MAX_SIDE, err) &&
           check_range("the steps", r->steps, 1, LAMNA_MAX_STEPS, err) &&
           check_range("the batch size", r->batch_size, 1, MAX_BATCH, err) &&
           check_range("the guidance", r->guidance, 0, 1000, err) &&
           check_range("the guidance rescale", r->guidance_rescale, 0, 1, err) &&
           check_range("the clip skip", r->clip_skip, 0, model->encoders[0].config.layers, err) &&
           check_range("the noise source", r->noise, LAMNA_NOISE_CPU, LAMNA_NOISE_GPU, err) &&
           check_range("the variation strength", r->variation_strength, 0, 1, err) &&
           check_range("the strength", r->strength, 0, 1, err) &&
           check_range("the filter", r->resample, 0, LAMNA_FILTER_LANCZOS, err) &&
           check_range("the mask's blur", r->mask_blur, 0, MAX_BLUR, err) &&
           check_range("the mask's padding", r->mask_padding, 0, MAX_SIDE, err) &&
           check_range("the area", r->area, LAMNA_AREA_RESIZED, LAMNA_AREA_MASKED, err);
}

static bool check_upscaling(const lamna_job *job, bool masked, lamna_error *err) {
    const lamna_request *r = &job->request;
    if (!r->init || masked || r->control_count || r->hires_scale != 0 ||
        lamna_text_given(r->refiner))
        return lamna_fail(
            err, LAMNA_INVALID,
            "this model only enlarges a picture: give it one with --init, and no mask, ControlNet, hires fix or refiner");
    if (lamna_source_count(job) > 1)
        return lamna_fail(err, LAMNA_INVALID, "this model enlarges one picture at a time");
    return check_range("the noise level", r->noise_level, 0, job->model->index.max_noise_level,
                       err) &&
           lamna_bitmap_check(r->init, 3, "the picture to enlarge", err);
}

static bool check_modes(const lamna_job *job, lamna_error *err) {
    const lamna_request *r = &job->request;
    const lamna_margins *m = &r->outpaint;
    const bool masked = r->mask || m->left || m->top || m->right || m->bottom;
    if (!(job->parts & LAMNA_DO_DENOISE)) return true;
    if (job->model->info.upscales) return check_upscaling(job, masked, err);
    if (r->noise_level)
        lamna_notify(job->model->session, "The noise level has no effect, but on the x4 upscaler.");
    if (masked && !r->init)
        return lamna_fail(
            err, LAMNA_INVALID,
            "a mask or a margin to outpaint needs a picture to start from: give one with --init");
    if (!masked && lamna_inpaints(job->model))
        return lamna_fail(
            err, LAMNA_INVALID,
            "this is an inpainting model: give it a picture with --init, and --mask or --outpaint");
    if (job->origin == LAMNA_FROM_NOISE && lamna_is_refiner(job->model))
        return lamna_fail(
            err, LAMNA_INVALID,
            "this is a refiner, which only finishes pictures: pass it with --refiner beside the base model, or give it one with --init");
    if (job->image && (r->init || r->hires_scale != 0 || lamna_text_given(r->refiner) ||
                       lamna_text_given(r->script)))
        return lamna_fail(
            err, LAMNA_INVALID,
            "a picture from tokens and noise takes no source picture, hires fix, refiner or script");
    return true;
}

// The last `strength` of the steps are taken, as in diffusers, but never none.
static int skipped_steps(const lamna_job *job) {
    const lamna_request *r = &job->request;
    if (job->origin == LAMNA_FROM_NOISE) return 0;
    if (job->origin == LAMNA_FROM_MIDWAY)
        return job->before->schedule.evaluations[job->before->schedule.count].step;
    int taken = (int)(r->steps * r->strength);
    if (taken == 0)
        lamna_notify(job->model->session,
                     "A strength of %g leaves none of the %d steps, so the last one is taken.",
                     r->strength, r->steps);
    return r->steps - LAMNA_MAX(taken, 1);
}

static bool make_schedule(lamna_job *job, lamna_error *err) {
    const lamna_request *r = &job->request;
    const lamna_schedule_request schedule = {
        .scheduler = r->scheduler,
        .prediction = r->prediction,
        .steps = r->steps,
        .guidance = r->guidance,
        .guidance_rescale = r->guidance_rescale,
        .skipped = skipped_steps(job),
        .resumes = job->origin == LAMNA_FROM_MIDWAY,
    };
    if (!lamna_schedule_make(job->base->scheduler, &schedule, &job->schedule, err)) return false;
    if (job->schedule.warning && job->origin == LAMNA_FROM_NOISE &&
        (job->parts & LAMNA_DO_PICTURES) == LAMNA_DO_PICTURES)
        lamna_notify(job->model->session, "%s", job->schedule.warning);
    return true;
}

lamna_seeds lamna_request_seeds(const lamna_request *r) {
    return (lamna_seeds){
        .kind = r->noise == LAMNA_NOISE_GPU ? LAMNA_NOISE_PHILOX : LAMNA_NOISE_TWISTER,
        .seed = r->seed,
        .variation_seed = r->variation_seed,
        .variation_strength = r->variation_strength,
    };
}

// Once its request is checked, and its origin and canvas are known.
static bool interpret(lamna_job *job, lamna_error *err) {
    const lamna_model *model = job->model;
    const lamna_request *r = &job->request;
    int unit = job->base->info.size_unit;
    job->latent = LAMNA_SHAPE(r->batch_size, r->height / unit, r->width / unit, model->vae.latents);
    job->seeds = lamna_request_seeds(r);
    bool guided = r->guidance > 1 && !model->unet.guidance_width;
    if (!make_schedule(job, err) || !lamna_words_read(model, r, guided, &job->words, err) ||
        (job->tokens && !lamna_tokens_interpret(job, err)) || !lamna_handover_interpret(job, err))
        return false;
    return model != job->base || (lamna_loras_open(job, err) && lamna_controls_open(job, err));
}

static bool interpret_first(lamna_job *job, lamna_error *err) {
    lamna_request *r = &job->request;
    const lamna_size size = {r->width, r->height};
    if (!r->batch_size) r->batch_size = 1;
    const bool enlarges = job->model->info.upscales && (job->parts & LAMNA_DO_DENOISE);
    job->origin = lamna_given_latent(job) ? LAMNA_FROM_LATENT
                  : r->init && !enlarges  ? LAMNA_FROM_PICTURE
                                          : LAMNA_FROM_NOISE;
    job->canvas = lamna_canvas_plain(size, size, LAMNA_FILTER_LANCZOS);
    return check_request(job->model, r, err) && check_modes(job, err) &&
           (job->origin != LAMNA_FROM_PICTURE ||
            lamna_canvas_lay_out(job->model->session, r, &job->canvas, err)) &&
           interpret(job, err);
}

static lamna_job *follow(lamna_job *before, lamna_origin origin) {
    before[1] = (lamna_job){before->model,
                            before->engine,
                            before->request,
                            before->callbacks,
                            before->parts,
                            .origin = origin,
                            .before = before,
                            .base = before->base,
                            .canvas = before->canvas,
                            .handover = before->handover,
                            .result = before->result};
    return before + 1;
}

static bool interpret_hires(lamna_job *before, lamna_error *err) {
    const char *how = before->request.hires_upscaler;
    const bool latent = !lamna_text_given(how) || strcasecmp(how, "latent") == 0;
    // Around a mask the model should see the source picture itself, which only pixels can join.
    const bool masked = before->canvas.mask.width;
    lamna_job *job = follow(before, latent && !masked ? LAMNA_FROM_LATENT : LAMNA_FROM_PIXELS);
    lamna_request *r = &job->request;
    if (!check_range("the scale", r->hires_scale, 1, MAX_HIRES_SCALE, err)) return false;

    job->earlier = before->canvas.painting;
    if (!latent && strcasecmp(how, "resample") != 0) {
        if (!lamna_upscaler_open(job->model->session, how, &job->upscaler, err)) return false;
        job->earlier.width *= lamna_upscaler_scale(job->upscaler);
        job->earlier.height *= lamna_upscaler_scale(job->upscaler);
    }
    const int unit = job->model->info.size_unit;
    r->width = (int)lround(r->width * r->hires_scale) / unit * unit;
    r->height = (int)lround(r->height * r->hires_scale) / unit * unit;
    r->strength = r->hires_strength;
    if (r->hires_steps) r->steps = r->hires_steps;
    const lamna_size size = {r->width, r->height};
    job->canvas = masked ? lamna_canvas_enlarge(before->canvas, size, r->area)
                         : lamna_canvas_plain(job->earlier, size, r->resample);
    return check_request(job->model, r, err) && interpret(job, err);
}

// Cuts the schedule before the first step that starts below the refiner's share of the timesteps.
// Each model takes at least one.
static bool hand_on(lamna_job *job, lamna_error *err) {
    lamna_schedule *s = &job->schedule;
    const double cutoff = nearbyint(s->training_steps * (1 - job->request.refiner_start));
    size_t cut = 0;
    for (size_t i = 1; i < s->count && !(cut && s->evaluations[cut].coefficients.timestep < cutoff);
         i++)
        if (s->evaluations[i].step != s->evaluations[i - 1].step) cut = i;
    job->handed_on = cut ? s->count - cut : 0;
    s->count -= job->handed_on;
    return cut ||
           lamna_fail(err, LAMNA_INVALID, "it needs a step of its own, so ask for 2 or more");
}

static bool check_refiner(const lamna_model *own, const lamna_model *base, lamna_error *err) {
    if (own->unet.inputs != own->unet.outputs || base->unet.inputs != base->unet.outputs)
        return lamna_fail(err, LAMNA_INVALID,
                          "an inpainting or upscaling model can neither have one nor be one");
    if (own->unet.text_time == base->unet.text_time && own->unet.outputs == base->unet.outputs)
        return true;
    return lamna_fail(err, LAMNA_INVALID,
                      "%s is an %s model, and cannot read the latents of this %s model",
                      own->info.title, own->family_title, base->family_title);
}

static bool interpret_refiner(lamna_job *before, lamna_error *err) {
    lamna_job *job = follow(before, LAMNA_FROM_MIDWAY);
    lamna_request *r = &job->request;
    job->callbacks.struct_size = sizeof job->callbacks; // even where the caller gave none
    const lamna_model_options options = {sizeof options, &job->callbacks};
    if (!check_range("its start", r->refiner_start, 0, 1, err) ||
        !lamna_model_open(job->base->session, r->refiner, &options, &job->model, err))
        return false;
    r->prediction = lamna_model_prediction(job->model);
    return check_refiner(job->model, job->base, err) && hand_on(before, err) && interpret(job, err);
}

bool lamna_passes_interpret(lamna_job *passes, size_t *count, lamna_error *err) {
    *count = 1;
    if (!interpret_first(passes, err)) return false;
    if (passes->request.hires_scale != 0 && !interpret_hires(&passes[(*count)++ - 1], err))
        return lamna_fail_within(err, "hires fix");
    if (lamna_text_given(passes->request.refiner) &&
        !interpret_refiner(&passes[(*count)++ - 1], err))
        return lamna_fail_within(err, "the refiner");
    return true;
}

void lamna_pass_release(lamna_job *job) {
    lamna_sampler_free(job->sampler);
    lamna_upscaler_close(job->upscaler);
    lamna_controls_close(job);
    lamna_loras_close(job);
    lamna_words_release(&job->words);
    lamna_schedule_release(&job->schedule);
    if (job->model != job->base) lamna_model_close(job->model);
}
