// From a picture, or from the pass before, to the first latent:
//
//     picture --fit--> pixels --vae_encoder--> moments --noising--> latent
//
// Under a mask, an inpainting model is shown the latent of what stays. Any other model has what
// stays put back after each evaluation, at that evaluation's level of noise.
#include "image/ops.h"
#include "pipeline/job.h"

static bool is_shown(const lamna_job *job) {
    return lamna_inpaints(job->model);
}

static bool is_held(const lamna_job *job) {
    return job->canvas.mask.width && !is_shown(job);
}

// Whether the moments have a deviation, and so take a draw.
static bool is_sampled(const lamna_job *job) {
    const lamna_array *given = lamna_given_latent(job);
    if (given) return given->type.shape.dims[3] > job->base->vae.latents;
    return job->origin != LAMNA_FROM_LATENT && !job->base->vae.tiny;
}

static lamna_value input(lamna_graph *g, const char *name, lamna_shape shape, lamna_stage stage) {
    return lamna_input(g, name, (lamna_type){LAMNA_F32, shape}, stage);
}

lamna_value lamna_at_level(lamna_graph *g, lamna_value clean, lamna_value noise) {
    lamna_value level = input(g, "level", LAMNA_SHAPE(2), LAMNA_STAGE_STEP);
    return lamna_add(g, lamna_mul(g, clean, lamna_slice(g, level, 0, 0, 1)),
                     lamna_mul(g, noise, lamna_slice(g, level, 0, 1, 1)));
}

// Whether the pass before painted what is under the mask, and the source picture gives the rest.
static bool is_patched(const lamna_job *job) {
    return job->origin == LAMNA_FROM_PIXELS && job->canvas.mask.width;
}

static lamna_value patch(lamna_graph *g, const lamna_job *job, lamna_value x, lamna_value kept) {
    const lamna_size size = job->canvas.painting;
    lamna_value painted = lamna_picture_input(g, "earlier", job->earlier, 3, LAMNA_STAGE_STEP);
    painted = lamna_resize(g, painted, size.width, size.height, job->canvas.filter);
    return lamna_add(g, lamna_mul(g, lamna_sub(g, x, painted), kept), painted);
}

static void build_fit(lamna_graph *g, void *context) {
    const lamna_job *job = ((const lamna_network *)context)->job;
    const lamna_frame frame = lamna_canvas_frame(g, &job->canvas, LAMNA_STAGE_STEP);
    lamna_value x = lamna_cast(g, lamna_canvas_pixels(g, &job->canvas, frame), LAMNA_F32);
    lamna_value kept = frame.alpha ? lamna_canvas_kept(g, &job->canvas, frame) : 0;
    if (is_patched(job)) x = patch(g, job, x, kept);
    x = lamna_sub(g, lamna_scale(g, x, 2.0 / 255), lamna_scalar(g, 1));
    lamna_output(g, "whole", x);
    if (!kept) return;

    lamna_output(g, "remains", lamna_mul(g, x, kept));
    // A latent's cell goes by its first pixel, as in training.
    const int64_t unit = job->model->info.size_unit, *dims = job->latent.dims;
    const lamna_layout corners = {LAMNA_SHAPE(1, dims[1], dims[2], 1),
                                  {0, unit * unit * dims[2], unit, 1}};
    lamna_output(g, "kept", lamna_copy(g, lamna_view(g, kept, &corners)));
}

static void build_encoder(lamna_graph *g, void *context) {
    const lamna_network *network = context;
    const lamna_job *job = network->job;
    lamna_value x = input(g, "picture", LAMNA_SHAPE(1, job->request.height, job->request.width, 3),
                          LAMNA_STAGE_STEP);
    lamna_vae_config config = job->base->vae;
    config.tile = network->tile;
    lamna_output(g, "moments", lamna_vae_encode(g, &config, x, network->dtype));
}

lamna_shape lamna_moments_shape(const lamna_job *job) {
    if (lamna_given_latent(job)) return lamna_given_latent(job)->type.shape;
    lamna_shape shape = job->origin == LAMNA_FROM_LATENT ? job->before->latent : job->latent;
    if (is_sampled(job)) shape.dims[3] *= 2;
    return shape;
}

static void build_noising(lamna_graph *g, void *context) {
    const lamna_job *job = ((const lamna_network *)context)->job;
    const int64_t *dims = job->latent.dims;
    lamna_value x = input(g, "moments", lamna_moments_shape(job), LAMNA_STAGE_STEP);
    if (job->origin == LAMNA_FROM_LATENT && !is_sampled(job))
        x = lamna_resize(g, x, (int)dims[2], (int)dims[1], LAMNA_FILTER_TWO_TAP);
    if (is_sampled(job)) {
        lamna_value draw = input(g, "draw", job->latent, LAMNA_STAGE_STEP);
        x = lamna_add(g, lamna_mul(g, draw, lamna_slice(g, x, 3, dims[3], dims[3])),
                      lamna_slice(g, x, 3, 0, dims[3]));
    }
    lamna_output(g, "clean", lamna_copy(g, x));
    lamna_output(g, "latent",
                 lamna_at_level(g, x, input(g, "noise", job->latent, LAMNA_STAGE_STEP)));
}

void lamna_source_vary(lamna_network *unet) {
    lamna_network_vary(unet, is_held(unet->job));
}

void lamna_source_describe(lamna_job *job) {
    if (job->origin == LAMNA_FROM_NOISE && job->request.init) lamna_low_res_describe(job);
    if (job->origin == LAMNA_FROM_NOISE || job->origin == LAMNA_FROM_MIDWAY) return;

    const lamna_shape moments = lamna_moments_shape(job);
    lamna_network_describe_plain(&job->noising, job, "noising", moments.dims, sizeof moments.dims,
                                 build_noising);
    for (int i = 0; i < job->latent.rank; i++)
        lamna_network_vary(&job->noising, job->latent.dims[i]);
    if (job->origin == LAMNA_FROM_LATENT) return;

    lamna_network_describe_plain(&job->fit, job, "fit", &job->canvas, sizeof job->canvas,
                                 build_fit);
    lamna_network_vary(&job->fit, job->model->info.size_unit);
    lamna_network_vary(&job->fit, is_patched(job) ? job->earlier.width : 0);
    lamna_network_vary(&job->fit, is_patched(job) ? job->earlier.height : 0);
    lamna_network_describe(&job->vae_encoder, job, LAMNA_PART_VAE,
                           lamna_vae_dtype(job->base, job->base->vae_overflows), &job->base->vae,
                           sizeof job->base->vae, build_encoder);
    lamna_network_set_apart(&job->vae_encoder, "vae_encoder");
    lamna_network_vary(&job->vae_encoder, job->request.height);
    lamna_network_vary(&job->vae_encoder, job->request.width);
    if (!job->upscaler) return;
    job->networks[job->network_count++] = &job->enlarge;
    job->enlarge =
        (lamna_network){job, .dtype = job->unet.dtype,
                        .recipe = lamna_upscaler_recipe(job->upscaler, job->before->canvas.painting,
                                                        &job->enlargement)};
}

lamna_value lamna_source_declare(lamna_graph *g, const lamna_job *job,
                                 lamna_sampler_ports *sampler) {
    if (!job->canvas.mask.width) return sampler->model_input;
    lamna_shape cells = LAMNA_SHAPE(1, job->latent.dims[1], job->latent.dims[2], 1);
    lamna_value kept = input(g, "source.kept", cells, LAMNA_STAGE_REQUEST);
    lamna_value clean = input(g, "source.clean", job->latent, LAMNA_STAGE_REQUEST);
    if (is_held(job)) {
        sampler->hold = kept;
        sampler->held =
            lamna_at_level(g, clean, input(g, "source.noise", job->latent, LAMNA_STAGE_REQUEST));
        return sampler->model_input;
    }
    cells.dims[0] = job->latent.dims[0];
    lamna_value painted = lamna_sub(g, lamna_scalar(g, 1), lamna_broadcast(g, kept, cells));
    return lamna_concat(g, (const lamna_value[]){sampler->model_input, painted, clean}, 3, 3);
}

static const lamna_array *given_init(const lamna_job *job) {
    return job->handover ? job->handover->init : NULL;
}

size_t lamna_source_count(const lamna_job *job) {
    return given_init(job) ? (size_t)given_init(job)->type.shape.dims[0] : 1;
}

bool lamna_source_write(const lamna_network *network, size_t index, lamna_error *err) {
    const lamna_job *job = network->job;
    const lamna_request *r = &job->request;
    const lamna_bitmap blank = {1, 1, 1, (uint8_t[]){0}};
    return (given_init(job) ? lamna_handover_give(network, "picture", given_init(job),
                                                  index % lamna_source_count(job), err)
                            : lamna_bitmap_write(network->routine, "picture", r->init, err)) &&
           (!job->canvas.mask.width ||
            lamna_bitmap_write(network->routine, "mask", r->mask ? r->mask : &blank, err));
}

static bool run(const lamna_network *network, lamna_error *err) {
    return lamna_routine_run(network->routine, LAMNA_STAGE_STEP, err);
}

static bool pass(const lamna_network *to, const char *to_port, const lamna_network *from,
                 const char *from_port, lamna_error *err) {
    return lamna_routine_pass(to->routine, to_port, 0, from->routine, from_port, err);
}

static bool fetch_earlier(lamna_job *job, size_t index, lamna_error *err) {
    const lamna_network *made = &job->before->vae;
    if (!lamna_decode_picture(job->before, index, err)) return false;
    if (job->upscaler) {
        if (!pass(&job->enlarge, "picture", made, "pixels", err) || !run(&job->enlarge, err) ||
            !lamna_check_rows(&job->enlarge, job->earlier.height, "the upscaler", err))
            return false;
        made = &job->enlarge;
    }
    return pass(&job->fit, is_patched(job) ? "earlier" : "picture", made, "pixels", err);
}

// Encodes that port of `fit` as each picture's moments. Pictures that share a source share the
// work.
static bool encode(lamna_job *job, const char *port, bool takes_earlier, lamna_error *err) {
    const size_t count = (size_t)job->latent.dims[0];
    const size_t sources = takes_earlier ? count : lamna_source_count(job);
    const size_t bytes =
        (size_t)lamna_shape_count(lamna_moments_shape(job)) / count * sizeof(float);
    const bool takes_source = !takes_earlier || is_patched(job);
    for (size_t i = 0; i < count; i++) {
        if (i < sources &&
            !(lamna_may_go_on(&job->callbacks, err) &&
              (!takes_earlier || fetch_earlier(job, i, err)) &&
              (!takes_source || lamna_source_write(&job->fit, i, err)) && run(&job->fit, err) &&
              pass(&job->vae_encoder, "picture", &job->fit, port, err) &&
              run(&job->vae_encoder, err)))
            return false;
        if (!lamna_routine_pass(job->noising.routine, "moments", i * bytes,
                                job->vae_encoder.routine, "moments", err))
            return false;
    }
    return true;
}

bool lamna_source_gather(lamna_job *job, lamna_error *err) {
    if (lamna_given_latent(job))
        return lamna_handover_give(&job->noising, "moments", lamna_given_latent(job), 0, err);
    if (job->origin == LAMNA_FROM_LATENT)
        return pass(&job->noising, "moments", &job->before->unet, "latent", err);
    return encode(job, "whole", job->origin == LAMNA_FROM_PIXELS, err);
}

static bool draw_aside(lamna_job *job, lamna_error *err) {
    return !is_sampled(job) || lamna_sampler_draw_aside(job->sampler, job->base->vae.latents,
                                                        job->noising.routine, "draw", err);
}

static bool add_noise(lamna_job *job, lamna_error *err) {
    const lamna_evaluation *first = job->schedule.evaluations;
    return pass(&job->noising, "noise", &job->unet, LAMNA_NOISE_PORT, err) &&
           lamna_routine_write(job->noising.routine, "level", first->level, sizeof first->level,
                               err) &&
           run(&job->noising, err);
}

// The draws come in diffusers' order, which samples the remains even for a model that is not shown
// them.
static bool apply_mask(lamna_job *job, lamna_error *err) {
    const lamna_network *unet = &job->unet;
    bool ok = draw_aside(job, err);
    if (is_held(job))
        ok = ok && pass(unet, "source.noise", unet, LAMNA_NOISE_PORT, err);
    else
        ok = ok && encode(job, "remains", false, err) && add_noise(job, err);
    return ok && pass(unet, "source.kept", &job->fit, "kept", err) &&
           pass(unet, "source.clean", &job->noising, "clean", err);
}

static bool start_from_moments(lamna_job *job, lamna_error *err) {
    const bool masked = job->canvas.mask.width, from_noise = masked && job->request.strength == 1;
    bool ok = from_noise && is_shown(job)
                  ? lamna_sampler_begin(job->sampler, err)
                  : lamna_source_gather(job, err) && draw_aside(job, err) &&
                        lamna_sampler_begin(job->sampler, err) && add_noise(job, err);
    return ok &&
           (from_noise || lamna_sampler_take(job->sampler, job->noising.routine, "latent", err)) &&
           (!masked || apply_mask(job, err));
}

// The same streams go on, so that a scheduler which adds noise never adds the same twice.
static bool take_over(lamna_job *job, lamna_error *err) {
    static const char *const held[] = {"source.kept", "source.clean", "source.noise"};
    lamna_job *before = job->before;
    job->sampler = before->sampler;
    before->sampler = NULL;
    bool ok = lamna_sampler_move(job->sampler, job->unet.routine, &job->schedule, err) &&
              lamna_sampler_take(job->sampler, before->unet.routine, "latent", err);
    for (size_t i = 0; ok && is_held(job) && i < LAMNA_COUNT(held); i++)
        ok = pass(&job->unet, held[i], &before->unet, held[i], err);
    return ok;
}

bool lamna_source_start(lamna_job *job, lamna_error *err) {
    if (job->origin == LAMNA_FROM_MIDWAY) return take_over(job, err);
    if (!lamna_sampler_open(job->unet.routine, &job->schedule, job->seeds, job->latent,
                            &job->sampler, err))
        return false;
    if (job->model->info.upscales && !lamna_low_res_start(job, err)) return false;
    return job->origin == LAMNA_FROM_NOISE ? lamna_sampler_begin(job->sampler, err)
                                           : start_from_moments(job, err);
}

bool lamna_source_feed(lamna_job *job, size_t evaluation, lamna_error *err) {
    static const lamna_evaluation finished = {.level = {1, 0}};
    const bool last = evaluation + 1 == job->schedule.count + job->handed_on;
    const lamna_evaluation *next = last ? &finished : &job->schedule.evaluations[evaluation + 1];
    return !is_held(job) ||
           lamna_routine_write(job->unet.routine, "level", next->level, sizeof next->level, err);
}
