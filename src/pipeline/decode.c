// From latents to 8-bit pixels, a picture at a time, so that a batch takes no more memory than one.
#include "pipeline/job.h"

#include <math.h>

static lamna_type one_latent(const lamna_job *job) {
    lamna_type type = {LAMNA_F32, job->latent};
    type.shape.dims[0] = 1;
    return type;
}

// From levels to [1, 3, H, W], from 0 to 1.
static lamna_value planes(lamna_graph *g, lamna_value x, lamna_dtype dtype) {
    x = lamna_div(g, lamna_permute(g, x, (int[]){0, 3, 1, 2}), lamna_scalar(g, 255));
    x = lamna_binary(g, LAMNA_FN_MIN, lamna_unary(g, LAMNA_FN_RELU, x), lamna_scalar(g, 1));
    return lamna_cast(g, x, dtype);
}

static void build(lamna_graph *g, void *context) {
    const lamna_network *network = context;
    const lamna_job *job = network->job;
    lamna_value latent = lamna_input(g, "latent", one_latent(job), LAMNA_STAGE_STEP);
    lamna_vae_config config = job->base->vae;
    config.tile = network->tile;
    lamna_value image = lamna_vae_decode(g, &config, latent, network->dtype);

    lamna_value middle = lamna_scalar(g, 127.5);
    image = lamna_add(g, lamna_mul(g, lamna_cast(g, image, LAMNA_F32), middle), middle);
    lamna_output(g, "pixels",
                 job->image ? planes(g, image, job->image->type.dtype)
                            : lamna_cast(g, image, LAMNA_U8));
    // As bytes, a NaN would pass for black. It survives in the sum of its row.
    image = lamna_reshape(g, image, LAMNA_SHAPE(job->request.height, -1));
    lamna_output(g, "row_sums", lamna_sum(g, image));
}

static void build_paste(lamna_graph *g, void *context) {
    const lamna_canvas *canvas = &((const lamna_network *)context)->job->canvas;
    const lamna_frame frame = lamna_canvas_frame(g, canvas, LAMNA_STAGE_REQUEST);
    lamna_value painting =
        lamna_picture_input(g, "painting", canvas->painting, 3, LAMNA_STAGE_STEP);
    lamna_output(g, "pixels", lamna_canvas_paste(g, canvas, frame, painting));
}

lamna_dtype lamna_vae_dtype(const lamna_model *model, bool may_overflow) {
    const lamna_session *session = model->session;
    if (!may_overflow || session->dtype != LAMNA_F16) return session->dtype;
    return lamna_engine_device(session->engine)->target.has_bf16 ? LAMNA_BF16 : LAMNA_F32;
}

void lamna_decode_describe(lamna_job *job) {
    lamna_model *model = job->base;
    lamna_dtype dtype = lamna_vae_dtype(model, model->vae_overflows);
    lamna_network_describe(&job->vae, job, LAMNA_PART_VAE, dtype, &model->vae, sizeof model->vae,
                           build);
    lamna_network_vary(&job->vae, job->request.height);
    lamna_network_vary(&job->vae, job->request.width);
    lamna_network_vary(&job->vae, job->image ? job->image->type.dtype : LAMNA_U8);
    if (job->canvas.mask.width && !job->paste.job)
        lamna_network_describe_plain(&job->paste, job, "paste", &job->canvas, sizeof job->canvas,
                                     build_paste);
}

static bool all_finite(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i])) return false;
    return true;
}

static bool locate_latents(const lamna_job *job, lamna_address *address, lamna_error *err) {
    size_t bytes;
    if (job->parts & LAMNA_DO_DENOISE)
        return lamna_routine_locate(job->unet.routine, "latent", address, &bytes, err);
    *address = lamna_given_latent(job)->address;
    return true;
}

static bool fetch_latent(lamna_job *job, const float *latents, size_t index, lamna_error *err) {
    lamna_device *device = lamna_engine_device(job->engine);
    lamna_address to, from;
    size_t bytes;
    if (!lamna_routine_locate(job->vae.routine, "latent", &to, &bytes, err)) return false;
    if (latents)
        return device->backend->write(device, to, (const char *)latents + index * bytes, bytes,
                                      err);
    return locate_latents(job, &from, err) &&
           device->backend->copy(device, to, from + index * bytes, bytes, err);
}

// To the result, or to the caller's array on the device.
static bool deliver(lamna_job *job, size_t index, lamna_error *err) {
    lamna_device *device = lamna_engine_device(job->engine);
    lamna_address from;
    size_t bytes;
    lamna_routine *paste = job->paste.routine;
    if (paste && index < lamna_source_count(job) &&
        !(lamna_source_write(&job->paste, index, err) &&
          lamna_routine_run(paste, LAMNA_STAGE_REQUEST, err)))
        return false;
    if (paste && !(lamna_routine_pass(paste, "painting", 0, job->vae.routine, "pixels", err) &&
                   lamna_routine_run(paste, LAMNA_STAGE_STEP, err)))
        return false;
    if (!lamna_routine_locate(paste ? paste : job->vae.routine, "pixels", &from, &bytes, err))
        return false;
    const lamna_array *array = job->handover ? job->handover->made : job->image;
    if (array)
        return device->backend->copy(device, lamna_array_item(array, index), from, bytes, err);
    return device->backend->read(device, job->result->pixels + index * bytes, from, bytes, err);
}

static bool decode_one(lamna_job *job, const float *latents, size_t index, float *row_sums,
                       lamna_error *err) {
    lamna_routine *vae = job->vae.routine;
    size_t rows = (size_t)job->request.height;
    return fetch_latent(job, latents, index, err) &&
           lamna_routine_run(vae, LAMNA_STAGE_STEP, err) && deliver(job, index, err) &&
           lamna_routine_read(vae, "row_sums", row_sums, rows * sizeof *row_sums, err);
}

// Stops early, and clears `finite`, at a picture that is not.
static bool decode_all(lamna_job *job, const float *latents, bool *finite, lamna_error *err) {
    size_t count = job->result->count, rows = (size_t)job->request.height;
    float *row_sums = lamna_alloc(rows, sizeof *row_sums, err);
    bool ok = row_sums;
    *finite = true;
    for (size_t i = 0; ok && *finite && i < count; i++) {
        ok = lamna_job_advance(job, LAMNA_PHASE_DECODE, i, count, err) &&
             decode_one(job, latents, i, row_sums, err);
        *finite = all_finite(row_sums, rows);
    }
    lamna_free(row_sums);
    return ok;
}

static bool not_finite(const char *what, lamna_dtype dtype, lamna_error *err) {
    return lamna_fail(err, LAMNA_NUMERIC, "%s gave values that are not finite (NaN): %s", what,
                      dtype == LAMNA_F16
                          ? "try the precision bf16 or fp32; if they fail too, the weights are "
                            "damaged"
                          : "the weights are damaged, or a weight or the guidance is far too high");
}

static bool widen_vae(lamna_job *job, lamna_error *err) {
    lamna_network *vae = &job->vae;
    job->base->vae_overflows = true;
    lamna_routine_release(vae->routine);
    lamna_decode_describe(job);
    lamna_notify(job->model->session, "This VAE overflows fp16, so it runs in %s from now on.",
                 vae->dtype == LAMNA_BF16 ? "bf16" : "fp32");

    lamna_engine_leave(job->engine);
    bool ok = lamna_networks_fit(&vae, 1, err);
    lamna_engine_enter(job->engine);
    return ok && lamna_job_place(job, err);
}

// Finds out which network is at fault, and gives an f16 VAE a second try in a wider format.
static bool recover(lamna_job *job, const float *latents, lamna_error *err) {
    size_t count = (size_t)lamna_shape_count(job->latent);
    float *own = NULL;
    bool ok = true, finite = false;
    if (!latents) {
        lamna_device *device = lamna_engine_device(job->engine);
        lamna_address from;
        latents = own = lamna_alloc(count, sizeof *own, err);
        ok = own && locate_latents(job, &from, err) &&
             device->backend->read(device, own, from, count * sizeof *own, err);
    }
    if (ok && !all_finite(latents, count))
        ok = not_finite(job->handover                     ? "the script or a network before the VAE"
                        : job->origin == LAMNA_FROM_NOISE ? "the text encoder or the UNet"
                                                          : "an encoder or the UNet",
                        job->model->session->dtype, err);
    if (ok && job->vae.dtype == LAMNA_F16)
        ok = widen_vae(job, err) && decode_all(job, latents, &finite, err);
    lamna_free(own);
    return ok && (finite || not_finite("the VAE", job->vae.dtype, err));
}

bool lamna_decode(lamna_job *job, const float *latents, lamna_error *err) {
    bool finite = false;
    return decode_all(job, latents, &finite, err) && (finite || recover(job, latents, err)) &&
           lamna_job_advance(job, LAMNA_PHASE_DECODE, job->result->count, job->result->count, err);
}

bool lamna_check_rows(const lamna_network *network, int height, const char *what,
                      lamna_error *err) {
    const size_t rows = (size_t)height;
    float *sums = lamna_alloc(rows, sizeof *sums, err);
    bool ok = sums &&
              lamna_routine_read(network->routine, "row_sums", sums, rows * sizeof *sums, err) &&
              (all_finite(sums, rows) || not_finite(what, network->dtype, err));
    lamna_free(sums);
    return ok;
}

bool lamna_decode_picture(lamna_job *job, size_t index, lamna_error *err) {
    return fetch_latent(job, NULL, index, err) &&
           lamna_routine_run(job->vae.routine, LAMNA_STAGE_STEP, err) &&
           lamna_check_rows(&job->vae, job->request.height, "the first pass", err);
}
