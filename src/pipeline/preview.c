// A cheap look at a picture in the making. The sampler has a slot to spare, and is told to keep its
// guess of the clean latent there, so a preview changes no plan and no result. Each latent pixel
// then gives one colour, by a linear map that was fitted to the VAE.
#include "pipeline/job.h"

#include <math.h>

enum { SPARE = LAMNA_SLOTS - 1 }; // few schedulers keep anything there

void lamna_preview_reserve(lamna_job *job) {
    lamna_evaluation *all = job->schedule.evaluations;
    job->preview_slot = 0; // the noisy latent, for a scheduler that needs every slot
    for (size_t i = 0; i < job->schedule.count; i++)
        for (int slot = 0; slot < SPARE; slot++)
            if (all[i].coefficients.mix[slot][SPARE] != 0) return;
    job->preview_slot = SPARE;
    for (size_t i = 0; i < job->schedule.count; i++)
        for (int term = 0; term < LAMNA_TERMS; term++)
            all[i].coefficients.mix[SPARE][term] = term == LAMNA_TERM_CLEAN;
}

static void paint(const lamna_latent_colors *colors, const float *latent, int channels,
                  lamna_bitmap *out) {
    const size_t count = (size_t)out->width * (size_t)out->height;
    for (size_t i = 0; i < count; i++, latent += channels)
        for (size_t c = 0; c < 3; c++) {
            float value = colors->rows[LAMNA_COLORED_CHANNELS][c];
            for (int k = 0; k < LAMNA_MIN(channels, LAMNA_COLORED_CHANNELS); k++)
                value += latent[k] * colors->rows[k][c];
            out->pixels[3 * i + c] = (uint8_t)fminf(fmaxf(128 + 127.5F * value, 0), 255);
        }
}

bool lamna_progress_preview(const lamna_progress *progress, lamna_bitmap **out, lamna_error *err) {
    const lamna_job *job = progress->job;
    *out = NULL;
    if (!job)
        return lamna_fail(err, LAMNA_INVALID, "there is a preview only after a step of denoising");
    const int64_t *dims = job->latent.dims;
    const size_t count = (size_t)lamna_shape_count(job->latent);
    float *slots = lamna_alloc(LAMNA_SLOTS * count, sizeof *slots, err);
    if (slots && lamna_routine_read(job->unet.routine, LAMNA_SLOTS_PORT, slots,
                                    LAMNA_SLOTS * count * sizeof *slots, err))
        *out = lamna_bitmap_create((lamna_size){(int)dims[2], (int)dims[1]}, 3, err);
    if (*out) paint(&job->base->colors, slots + job->preview_slot * count, (int)dims[3], *out);
    lamna_free(slots);
    return *out != NULL;
}
