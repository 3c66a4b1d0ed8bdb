// The x4 upscaler starts from noise. Beside its latent it sees the picture, at the latent's size
// and a little noisy, and it is told how noisy.
#include "image/ops.h"
#include "pipeline/job.h"

static lamna_type small_type(const lamna_job *job, lamna_dtype dtype) {
    lamna_type type = {dtype, job->latent};
    type.shape.dims[3] = 3;
    return type;
}

static void build(lamna_graph *g, void *context) {
    const lamna_network *network = context;
    const lamna_job *job = network->job;
    const lamna_type small = small_type(job, LAMNA_F32);
    lamna_value x =
        lamna_picture_input(g, "picture", lamna_size_of(job->request.init), 3, LAMNA_STAGE_STEP);
    x = lamna_resize(g, x, (int)small.shape.dims[2], (int)small.shape.dims[1],
                     job->request.resample);
    x = lamna_sub(g, lamna_scale(g, lamna_cast(g, x, LAMNA_F32), 2.0 / 255), lamna_scalar(g, 1));
    x = lamna_at_level(g, x, lamna_input(g, "noise", small, LAMNA_STAGE_STEP));
    lamna_output(g, "small", lamna_cast(g, x, network->dtype));
}

void lamna_low_res_describe(lamna_job *job) {
    const lamna_request *r = &job->request;
    const int64_t *dims = job->latent.dims;
    const int64_t shaping[] = {r->init->width, r->init->height, r->resample,
                               dims[0],        dims[1],         dims[2]};
    lamna_network_describe_plain(&job->noising, job, "low_res", shaping, sizeof shaping, build);
}

void lamna_low_res_declare(lamna_graph *g, const lamna_job *job, lamna_unet_inputs *in) {
    lamna_value small =
        lamna_input(g, "small", small_type(job, job->unet.dtype), LAMNA_STAGE_REQUEST);
    in->latent = lamna_join(g, in->latent, small, -1);
    in->label =
        lamna_input(g, "label", (lamna_type){LAMNA_I32, LAMNA_SHAPE(1)}, LAMNA_STAGE_REQUEST);
}

bool lamna_low_res_start(lamna_job *job, lamna_error *err) {
    lamna_routine *own = job->noising.routine, *unet = job->unet.routine;
    const int32_t label = job->request.noise_level;
    float level[2];
    return lamna_scheduler_level(job->model->low_res_scheduler, label, level, err) &&
           lamna_routine_write(own, "level", level, sizeof level, err) &&
           lamna_source_write(&job->noising, 0, err) &&
           lamna_sampler_draw_aside(job->sampler, 3, own, "noise", err) &&
           lamna_routine_run(own, LAMNA_STAGE_STEP, err) &&
           lamna_routine_pass(unet, "small", 0, own, "small", err) &&
           lamna_routine_write(unet, "label", &label, sizeof label, err);
}
