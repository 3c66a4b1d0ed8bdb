// From noise to a latent. One plan holds a whole step: the UNet, guidance and the sampler.
#include "pipeline/job.h"

static lamna_value input(lamna_graph *g, const char *name, lamna_dtype dtype, lamna_shape shape) {
    return lamna_input(g, name, (lamna_type){dtype, shape}, LAMNA_STAGE_REQUEST);
}

static void build(lamna_graph *g, void *context) {
    const lamna_network *network = context;
    const lamna_job *job = network->job;
    const lamna_model *model = job->model;
    int64_t prompts = (int64_t)job->words.prompt_count;
    int64_t tokens = (int64_t)job->words.chunks * job->words.length;

    g->fp8 = model->session->precision == LAMNA_PRECISION_FP8;
    lamna_controlnet_inputs controls[LAMNA_MAX_CONTROLS];
    const size_t control_count = lamna_controls_declare(g, network, controls);
    lamna_sampler_ports sampler = lamna_sampler_enter(g, job->latent);
    lamna_unet_inputs in = {lamna_cast(g, lamna_source_declare(g, job, &sampler), network->dtype),
                            sampler.timestep, .controls = controls, .control_count = control_count};
    for (size_t i = 0; i < model->encoder_count; i++) {
        lamna_value part = input(g, lamna_context_port(i), network->dtype,
                                 LAMNA_SHAPE(prompts, tokens, model->encoders[i].config.width));
        in.context = i ? lamna_join(g, in.context, part, -1) : part;
    }
    if (model->info.upscales) lamna_low_res_declare(g, job, &in);
    if (model->unet.text_time) {
        int64_t width = model->encoders[model->encoder_count - 1].config.projection;
        in.pooled = input(g, "pooled", network->dtype, LAMNA_SHAPE(prompts, width));
        in.time_ids = input(g, "time_ids", LAMNA_F32, LAMNA_SHAPE(prompts, lamna_time_ids(model)));
    }
    if (model->unet.guidance_width) in.guidance = input(g, "guidance", LAMNA_F32, LAMNA_SHAPE(1));

    lamna_output(g, "latent", lamna_sampler_leave(g, &sampler, lamna_unet(g, &model->unet, &in)));
}

static void describe(lamna_job *job, lamna_network *unet, unsigned controls) {
    const lamna_model *model = job->model;
    lamna_unet_config config = model->unet;
    config.size = (lamna_ints){0}; // a default, which does not make it another network
    lamna_network_describe(unet, job, LAMNA_PART_UNET, model->session->dtype, &config,
                           sizeof config, build);
    unet->controls = controls;
    for (int i = 0; i < job->latent.rank; i++) lamna_network_vary(unet, job->latent.dims[i]);
    lamna_network_vary(unet, (int64_t)job->words.prompt_count);
    lamna_network_vary(unet, (int64_t)job->words.chunks * job->words.length);
    lamna_network_vary(unet, model->encoders[0].config.width);
    lamna_source_vary(unet);
    lamna_controls_vary(unet);
}

// The UNet with just those ControlNets; or, where the job has none such, with all of them.
static lamna_network *unet_with(lamna_job *job, unsigned controls) {
    for (size_t i = 0; i < job->lighter_count; i++)
        if (job->lighter[i].controls == controls) return &job->lighter[i];
    return &job->unet;
}

void lamna_denoise_describe(lamna_job *job) {
    describe(job, &job->unet, (1U << job->control_count) - 1);
    for (size_t i = 0; i < job->schedule.count && job->lighter_count < LAMNA_MAX_LIGHTER; i++) {
        const unsigned steering = lamna_controls_steering(job, i);
        if (unet_with(job, steering)->controls != steering)
            describe(job, &job->lighter[job->lighter_count++], steering);
    }
    lamna_source_describe(job);
    lamna_controls_describe(job);
}

// What the UNet is told besides the text.
static bool write_conditions(const lamna_job *job, lamna_error *err) {
    const lamna_unet_config *config = &job->model->unet;
    lamna_routine *unet = job->unet.routine;
    const float height = (float)job->request.height, width = (float)job->request.width;
    // The original's size, the corner of a crop from it, and the target's size. In place of the
    // last, a refiner takes an aesthetic score: a low one with the negative prompt.
    const float sizes[] = {height, width, 0, 0, height, width, height, width, 0, 0, height, width};
    const float scores[] = {height, width, 0, 0, 2.5F, height, width, 0, 0, 6};
    const size_t each = (size_t)lamna_time_ids(job->model), prompts = job->words.prompt_count;
    const float *ids = (lamna_is_refiner(job->model) ? scores : sizes) + (2 - prompts) * each;
    const float guidance = (float)job->request.guidance;
    return (!config->text_time ||
            lamna_routine_write(unet, "time_ids", ids, prompts * each * sizeof *ids, err)) &&
           (!config->guidance_width ||
            lamna_routine_write(unet, "guidance", &guidance, sizeof guidance, err));
}

// A lighter UNet runs on the inputs that the whole one was given.
static bool run(const lamna_network *unet, lamna_stage stage, lamna_error *err) {
    lamna_routine *own = unet->routine, *whole = unet->job->unet.routine;
    const lamna_plan *plan = lamna_routine_plan(own);
    for (size_t i = 0; own != whole && i < plan->ports.count; i++) {
        const lamna_port *p = &plan->ports.items[i];
        if (plan->regions.items[p->region].stage == stage && strcmp(p->name, "latent") != 0 &&
            !lamna_routine_pass(own, p->name, 0, whole, p->name, err))
            return false;
    }
    return lamna_routine_run(own, stage, err);
}

// Each UNet hears the words just before it needs them: where networks take turns, a run is a load.
static lamna_network *briefed_unet(lamna_job *job, size_t evaluation, lamna_error *err) {
    lamna_network *unet = unet_with(job, lamna_controls_steering(job, evaluation));
    if (!unet->is_briefed) unet->is_briefed = run(unet, LAMNA_STAGE_REQUEST, err);
    return unet->is_briefed ? unet : NULL;
}

static bool give_words(lamna_job *job, int step, lamna_error *err) {
    job->unet.is_briefed = false;
    for (size_t i = 0; i < job->lighter_count; i++) job->lighter[i].is_briefed = false;
    return lamna_encode(job, step, err);
}

// Whichever plan runs, the sampler's state ends in the whole UNet's ports.
static bool evaluate(lamna_job *job, size_t evaluation, lamna_error *err) {
    const lamna_network *unet = briefed_unet(job, evaluation, err);
    if (!unet || !run(unet, LAMNA_STAGE_STEP, err)) return false;
    lamna_routine *own = unet->routine, *whole = job->unet.routine;
    return own == whole ||
           (lamna_routine_pass(whole, LAMNA_SLOTS_PORT, 0, own, LAMNA_SLOTS_PORT, err) &&
            lamna_routine_pass(whole, "latent", 0, own, "latent", err));
}

// The host stays one evaluation ahead: it draws the next one's noise while the device works.
static bool iterate(lamna_job *job, lamna_error *err) {
    const lamna_evaluation *evaluations = job->schedule.evaluations;
    size_t count = job->schedule.count;
    lamna_preview_reserve(job);
    for (size_t i = 0; i < count; i++) {
        int step = evaluations[i].step;
        bool same_words = i == 0 || lamna_words_agree(&job->words, step, evaluations[i - 1].step);
        if (!lamna_job_advance(job, LAMNA_PHASE_DENOISE, i, count, err) ||
            !(same_words || give_words(job, step, err)) ||
            !lamna_sampler_feed(job->sampler, i, err) || !lamna_source_feed(job, i, err) ||
            !lamna_controls_feed(job, i, err) || !evaluate(job, i, err) ||
            !lamna_engine_wait(job->engine, i + 1 < count ? 1 : 0, err))
            return false;
    }
    job->result->evaluations += count;
    return lamna_job_advance(job, LAMNA_PHASE_DENOISE, count, count, err);
}

bool lamna_denoise(lamna_job *job, lamna_error *err) {
    return lamna_job_advance(job, LAMNA_PHASE_ENCODE, 0, 0, err) && write_conditions(job, err) &&
           lamna_source_start(job, err) && (!job->noise || lamna_start(job, job->sampler, err)) &&
           lamna_controls_start(job, err) &&
           give_words(job, job->schedule.evaluations[0].step, err) && briefed_unet(job, 0, err) &&
           lamna_engine_wait(job->engine, 0, err) && iterate(job, err);
}
