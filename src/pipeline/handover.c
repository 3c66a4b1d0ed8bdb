// A job as one stage of a script: it takes arrays on the device, and leaves one there.
#include "pipeline/job.h"

// A text is [prompts, numbers]. Each row has what every encoder gave that prompt, port after port.
static int64_t chunk_numbers(const lamna_model *model) {
    return (int64_t)LAMNA_CHUNK_LENGTH * model->unet.context_width.items[0];
}

static int64_t pooled_numbers(const lamna_model *model) {
    const lamna_text_encoder *last = &model->encoders[model->encoder_count - 1];
    return last->pools ? last->config.projection : 0;
}

bool lamna_handover_interpret(lamna_job *job, lamna_error *err) {
    const lamna_array *text = lamna_given_text(job);
    if (!text) return true;
    const lamna_shape shape = text->type.shape;
    const int64_t each = chunk_numbers(job->model);
    const int64_t numbers = shape.rank == 2 ? shape.dims[1] - pooled_numbers(job->model) : 0;
    if (numbers < each || numbers % each || shape.dims[0] > 2)
        return lamna_fail(err, LAMNA_INVALID, "the text is %s, which is not what encode gives",
                          lamna_shape_text(shape).text);
    job->words.chunks = (size_t)(numbers / each);
    return shape.dims[0] >= (int64_t)job->words.prompt_count ||
           lamna_fail(err, LAMNA_INVALID,
                      "the text was encoded without guidance, so it lacks the negative prompt");
}

static lamna_type type_made(const lamna_job *job) {
    const lamna_size frame = job->canvas.frame;
    if (job->parts & LAMNA_DO_DECODE)
        return (lamna_type){LAMNA_U8,
                            LAMNA_SHAPE(job->latent.dims[0], frame.height, frame.width, 3)};
    if (job->parts & LAMNA_DO_DENOISE) return (lamna_type){LAMNA_F32, job->latent};
    if (job->parts & LAMNA_DO_MOMENTS) return (lamna_type){LAMNA_F32, lamna_moments_shape(job)};
    const int64_t numbers =
        (int64_t)job->words.chunks * chunk_numbers(job->model) + pooled_numbers(job->model);
    return (lamna_type){job->model->session->dtype,
                        LAMNA_SHAPE((int64_t)job->words.prompt_count, numbers)};
}

bool lamna_handover_open(lamna_job *job, lamna_error *err) {
    const lamna_words *words = &job->words;
    for (size_t i = 0; (job->parts & LAMNA_DO_TEXT) && i < words->prompt_count; i++)
        if (words->prompts[i].wordings.count > 1)
            return lamna_fail(
                err, LAMNA_INVALID,
                "a prompt that changes between steps has no one encoding; give it to denoise as its prompt");
    return job->handover->create(job->handover, type_made(job), err);
}

static bool copy(const lamna_job *job, lamna_address to, lamna_address from, size_t bytes,
                 lamna_error *err) {
    lamna_device *device = lamna_engine_device(job->engine);
    return device->backend->copy(device, to, from, bytes, err);
}

// Moves a port's rows to or from the text's last rows, at `*column` bytes, and steps past them.
static bool exchange(const lamna_job *job, lamna_routine *routine, const char *port, size_t *column,
                     lamna_error *err) {
    const bool makes = job->parts & LAMNA_DO_TEXT;
    const lamna_array *text = makes ? job->handover->made : job->handover->text;
    const size_t rows = (size_t)text->type.shape.dims[0], prompts = job->words.prompt_count;
    lamna_address address;
    size_t bytes;
    if (!lamna_routine_locate(routine, port, &address, &bytes, err)) return false;
    bytes /= prompts;
    for (size_t row = rows - prompts; row < rows; row++, address += bytes) {
        const lamna_address own = lamna_array_item(text, row) + *column;
        if (!copy(job, makes ? own : address, makes ? address : own, bytes, err)) return false;
    }
    *column += bytes;
    return true;
}

bool lamna_handover_text(const lamna_job *job, lamna_error *err) {
    const bool makes = job->parts & LAMNA_DO_TEXT;
    size_t column = 0;
    for (size_t i = 0; i < job->model->encoder_count; i++) {
        lamna_routine *routine = makes ? job->encoders[i].routine : job->unet.routine;
        if (!exchange(job, routine, makes ? "context" : lamna_context_port(i), &column, err) ||
            (job->model->encoders[i].pools && !exchange(job, routine, "pooled", &column, err)))
            return false;
    }
    return true;
}

bool lamna_handover_keep(const lamna_job *job, const lamna_network *from, const char *port,
                         lamna_error *err) {
    lamna_address address;
    size_t bytes;
    return lamna_routine_locate(from->routine, port, &address, &bytes, err) &&
           copy(job, job->handover->made->address, address, bytes, err);
}

bool lamna_handover_give(const lamna_network *to, const char *port, const lamna_array *array,
                         size_t first, lamna_error *err) {
    lamna_address address;
    size_t bytes;
    return lamna_routine_locate(to->routine, port, &address, &bytes, err) &&
           copy(to->job, address, lamna_array_item(array, first), bytes, err);
}
