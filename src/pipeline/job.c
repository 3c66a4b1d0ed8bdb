#include "pipeline/job.h"

#include "base/system.h"
#include "pipeline/script/run.h"

#include <stdio.h>

bool lamna_job_advance(lamna_job *job, lamna_phase phase, size_t done, size_t total,
                       lamna_error *err) {
    double now = lamna_seconds();
    lamna_result *result = job->result;
    result->seconds[result->phase] += now - result->phase_began;
    result->phase = phase;
    result->phase_began = now;
    const bool has_stepped = phase == LAMNA_PHASE_DENOISE && done > 0;
    lamna_report(&job->callbacks,
                 (lamna_progress){phase, done, total, .job = has_stepped ? job : NULL});
    return lamna_may_go_on(&job->callbacks, err);
}

static bool make_pictures(lamna_job *job, lamna_error *err) {
    const lamna_size size = job->canvas.frame;
    lamna_result *result = job->result;
    size_t count = (size_t)job->request.batch_size, bytes = lamna_size_pixels(size) * 3;
    const bool stays = job->image || job->handover; // on the device
    result->pictures = lamna_alloc(count, sizeof *result->pictures, err);
    result->pixels = result->pictures ? lamna_alloc(count, stays ? 0 : bytes, err) : NULL;
    if (!result->pixels) return false;

    result->count = count;
    for (size_t i = 0; !stays && i < count; i++) {
        lamna_seeds seeds = lamna_seeds_at(job->seeds, i);
        result->pictures[i] = (lamna_picture){size.width, size.height, result->pixels + i * bytes,
                                              seeds.seed, seeds.variation_seed};
    }
    return true;
}

static bool decode_noise(lamna_job *job, lamna_error *err) {
    const int64_t *dims = job->latent.dims;
    float *latents = lamna_alloc((size_t)lamna_shape_count(job->latent), sizeof *latents, err);
    lamna_noise noise;
    lamna_noise_start(&noise, job->seeds);
    bool ok = latents &&
              lamna_noise_draw(&noise, (size_t)(dims[0] * dims[1]), (size_t)dims[2],
                               (size_t)dims[3], latents, err) &&
              lamna_decode(job, latents, err);
    lamna_free(latents);
    return ok;
}

static bool profile(lamna_job *job, lamna_error *err) {
    for (size_t i = 0; i < job->network_count; i++) {
        lamna_routine *routine = job->networks[i]->routine;
        if (!lamna_routine_take_turn(routine, err) ||
            !lamna_routine_profile(routine, &job->result->profile, err))
            return false;
    }
    return true;
}

// What a stage leaves that ends before the pixels.
static bool hand_over(lamna_job *job, lamna_error *err) {
    if (job->parts & LAMNA_DO_DENOISE) return lamna_handover_keep(job, &job->unet, "latent", err);
    if (!lamna_job_advance(job, LAMNA_PHASE_ENCODE, 0, 0, err)) return false;
    if (job->parts & LAMNA_DO_TEXT) return lamna_encode(job, 0, err);
    return lamna_source_gather(job, err) && lamna_handover_keep(job, &job->noising, "moments", err);
}

static bool finish(lamna_job *job, lamna_error *err) {
    if (!(job->parts & LAMNA_DO_DECODE)) return !job->handover || hand_over(job, err);
    const bool has_latent = (job->parts & LAMNA_DO_DENOISE) || lamna_given_latent(job);
    return make_pictures(job, err) &&
           (has_latent ? lamna_decode(job, NULL, err) : decode_noise(job, err));
}

// With the device to itself.
static bool work(lamna_job *passes, size_t count, lamna_error *err) {
    lamna_job *last = &passes[count - 1];
    bool denoises = last->parts & LAMNA_DO_DENOISE;
    for (lamna_job *job = passes; job <= last; job++)
        if (!lamna_job_advance(job, LAMNA_PHASE_LOAD, 0, 0, err) || !lamna_job_place(job, err) ||
            (denoises && !lamna_denoise(job, err)))
            return false;
    if (!finish(last, err)) return false;

    for (lamna_job *job = passes; job <= last && (last->parts & LAMNA_DO_PROFILE); job++)
        if (!profile(job, err)) return false;
    return true;
}

static void describe(lamna_job *job, const lamna_job *next) {
    if (job->parts & LAMNA_DO_DENOISE) lamna_denoise_describe(job);
    if (job->parts & LAMNA_DO_MOMENTS) lamna_source_describe(job);
    if ((job->parts & (LAMNA_DO_DENOISE | LAMNA_DO_TEXT)) && !lamna_given_text(job))
        for (size_t i = 0; i < job->model->encoder_count; i++) lamna_encode_describe(job, i);
    if (job->noise) lamna_start_describe(job);
    if (next ? next->origin == LAMNA_FROM_PIXELS : job->parts & LAMNA_DO_DECODE)
        lamna_decode_describe(job);
}

static bool run(lamna_job *passes, size_t pass_count, lamna_error *err) {
    lamna_network *networks[LAMNA_MAX_PASSES * LAMNA_MAX_NETWORKS];
    size_t count = 0;
    for (size_t p = 0; p < pass_count; p++) {
        describe(&passes[p], p + 1 < pass_count ? &passes[p + 1] : NULL);
        for (size_t i = 0; i < passes[p].network_count; i++)
            networks[count++] = passes[p].networks[i];
    }

    bool ok = lamna_job_advance(passes, LAMNA_PHASE_PREPARE, 0, 0, err) &&
              lamna_networks_fit(networks, count, err);
    if (ok) {
        lamna_engine_enter(passes->engine);
        ok = work(passes, pass_count, err);
        lamna_engine_leave(passes->engine);
    }
    for (size_t i = 0; i < count; i++) lamna_routine_release(networks[i]->routine);
    return ok;
}

static bool run_passes(const lamna_job *first, lamna_error *err) {
    lamna_job *passes = lamna_alloc(LAMNA_MAX_PASSES, sizeof *passes, err);
    if (!passes) return false;
    size_t count = 0;
    passes[0] = *first;
    bool ok = lamna_passes_interpret(passes, &count, err) &&
              (!first->handover || lamna_handover_open(&passes[count - 1], err)) &&
              run(passes, count, err);
    snprintf(first->result->scheduler, sizeof first->result->scheduler, "%s",
             passes->schedule.name);
    for (size_t i = 0; i < count; i++) lamna_pass_release(&passes[i]);
    lamna_free(passes);
    return ok;
}

bool lamna_job_perform(lamna_job *job, const lamna_request *request,
                       const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err) {
    job->engine = job->model->session->engine;
    job->base = job->model;
    *out = job->result = lamna_alloc(1, sizeof *job->result, err);
    if (!job->result) return false;
    *job->result = (lamna_result){.phase = LAMNA_PHASE_ENCODE, .phase_began = lamna_seconds()};

    if (lamna_struct_read(&job->request, sizeof job->request, request, err) &&
        lamna_struct_read(&job->callbacks, sizeof job->callbacks, callbacks, err) &&
        run_passes(job, err) && lamna_buffer_check(&job->result->profile, err))
        return true;
    lamna_result_free(job->result);
    *out = NULL;
    return false;
}

bool lamna_job_run(lamna_model *model, const lamna_request *request,
                   const lamna_callbacks *callbacks, lamna_job_parts parts, lamna_result **out,
                   lamna_error *err) {
    return lamna_job_perform(&(lamna_job){model, .parts = parts}, request, callbacks, out, err);
}

bool lamna_generate(lamna_model *model, const lamna_request *request,
                    const lamna_callbacks *callbacks, lamna_result **out, lamna_error *err) {
    lamna_request own;
    *out = NULL;
    if (!lamna_struct_read(&own, sizeof own, request, err)) return false;
    if (lamna_text_given(own.script)) return lamna_script_run(model, &own, callbacks, out, err);
    if (lamna_text_given(own.script_options))
        lamna_notify(model->session, "Script options have no effect without a script.");

    lamna_job_parts parts = LAMNA_DO_PICTURES | (model->session->profile ? LAMNA_DO_PROFILE : 0);
    return lamna_job_run(model, request, callbacks, parts, out, err);
}
