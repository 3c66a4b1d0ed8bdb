// From token vectors to the context that the UNet attends to. All chunks of all prompts pass
// through a text encoder as one batch.
#include "pipeline/job.h"

static const lamna_text_encoder *encoder_of(const lamna_network *network) {
    return &network->job->model->encoders[network - network->job->encoders];
}

// SD 2 ships with the last of OpenCLIP's 24 layers cut off already. SDXL keeps it, for pooling.
static int depth_of(const lamna_network *network) {
    const lamna_clip_config *config = &encoder_of(network)->config;
    int whole = config->layers == 23 ? 24 : config->layers;
    int least = whole > config->layers || network->job->model->unet.text_time ? 2 : 1;
    return LAMNA_MAX(whole + 1 - LAMNA_MAX(network->job->request.clip_skip, least), 0);
}

// Weighs each token, and brings each chunk back to the mean that it had. z: [N, T, width].
static lamna_value emphasise(lamna_graph *g, lamna_value z, lamna_value weights) {
    const lamna_shape chunks = LAMNA_SHAPE(-1, 1, LAMNA_CHUNK_LENGTH);
    lamna_value sums = lamna_sum(g, z);
    lamna_value gains = lamna_mul(g, sums, lamna_sub(g, weights, lamna_scalar(g, 1)));
    // Put this way, weights of 1 change nothing, even where the mean is 0.
    lamna_value before = lamna_sum(g, lamna_reshape(g, sums, chunks));
    before = lamna_add(g, before, lamna_scalar(g, 1e-20));
    lamna_value after = lamna_add(g, before, lamna_sum(g, lamna_reshape(g, gains, chunks)));
    return lamna_mul(g, lamna_mul(g, z, weights), lamna_div(g, before, after));
}

static lamna_value input(lamna_graph *g, const char *name, lamna_dtype dtype, lamna_shape shape) {
    return lamna_input(g, name, (lamna_type){dtype, shape}, LAMNA_STAGE_STEP);
}

static void build(lamna_graph *g, void *context) {
    const lamna_network *network = context;
    const lamna_text_encoder *encoder = encoder_of(network);
    const lamna_words *words = &network->job->words;
    int64_t prompts = (int64_t)words->prompt_count, rows = prompts * (int64_t)words->chunks;
    int64_t width = encoder->config.width;

    const lamna_clip_inputs in = {
        .vectors = input(g, "vectors", LAMNA_F32, LAMNA_SHAPE(rows, LAMNA_CHUNK_LENGTH, width)),
        .ends = encoder->pools ? input(g, "ends", LAMNA_I32, LAMNA_SHAPE(prompts)) : 0,
        .dtype = network->dtype,
        .depth = depth_of(network),
        .final_norm = !words->model->unet.text_time,
    };
    lamna_value weights = input(g, "weights", LAMNA_F32, LAMNA_SHAPE(rows, LAMNA_CHUNK_LENGTH, 1));
    lamna_value present = input(g, "present", LAMNA_F32, LAMNA_SHAPE(prompts, 1));
    lamna_clip_outputs out = lamna_clip(g, &encoder->config, &in);

    lamna_value z = lamna_slice(g, emphasise(g, out.hidden, weights), 1, 0, words->length);
    z = lamna_reshape(g, z, LAMNA_SHAPE(prompts, -1));
    lamna_output(g, "context", lamna_cast(g, lamna_mul(g, z, present), network->dtype));
    if (encoder->pools) lamna_output(g, "pooled", lamna_mul(g, out.pooled, present));
}

void lamna_encode_describe(lamna_job *job, size_t index) {
    const lamna_text_encoder *encoder = &job->model->encoders[index];
    lamna_network *network = &job->encoders[index];
    lamna_network_describe(network, job, encoder->part, job->model->session->dtype,
                           &encoder->config, sizeof encoder->config, build);
    lamna_network_vary(network, (int64_t)job->words.prompt_count);
    lamna_network_vary(network, (int64_t)job->words.chunks);
    lamna_network_vary(network, job->words.length);
    lamna_network_vary(network, depth_of(network));
    lamna_network_vary(network, job->model->unet.text_time);
}

const char *lamna_context_port(size_t encoder) {
    return encoder ? "context.1" : "context.0";
}

// Writes the ports that hold something for each token.
static bool write_tokens(const lamna_job *job, size_t index, const lamna_chunk_list *chunks,
                         lamna_error *err) {
    lamna_routine *routine = job->encoders[index].routine;
    size_t weight_bytes = chunks->count * sizeof chunks->items->weights;
    size_t vector_bytes = weight_bytes * (size_t)job->model->encoders[index].config.width;
    float *data = lamna_alloc_large(vector_bytes, err);

    bool ok = data && lamna_words_look_up(&job->words, index, chunks, data, err) &&
              lamna_routine_write(routine, "vectors", data, vector_bytes, err);
    for (size_t i = 0; ok && i < chunks->count; i++)
        memcpy(data + i * LAMNA_CHUNK_LENGTH, chunks->items[i].weights,
               sizeof chunks->items->weights);
    ok = ok && lamna_routine_write(routine, "weights", data, weight_bytes, err);
    lamna_free(data);
    return ok;
}

// Writes those that hold something for each prompt. A prompt is pooled over its first chunk.
static bool write_prompts(const lamna_job *job, size_t index, const lamna_chunk_list *chunks,
                          lamna_error *err) {
    lamna_routine *routine = job->encoders[index].routine;
    const lamna_words *words = &job->words;
    const float present[2] = {words->negative_is_zero ? 0.0F : 1.0F, 1};
    int32_t ends[2] = {0};
    for (size_t i = 0, first = 0; i < words->prompt_count; i++, first += words->chunks)
        ends[i] = (int32_t)first * LAMNA_CHUNK_LENGTH + chunks->items[first].end;

    if (job->model->encoders[index].pools &&
        !lamna_routine_write(routine, "ends", ends, words->prompt_count * sizeof *ends, err))
        return false;
    return lamna_routine_write(routine, "present", present, words->prompt_count * sizeof *present,
                               err);
}

static bool run_encoder(const lamna_job *job, size_t index, int step, lamna_error *err) {
    lamna_chunk_list chunks = {0};
    bool ok = lamna_words_chunk(&job->words, index, step, &chunks, err) &&
              write_tokens(job, index, &chunks, err) && write_prompts(job, index, &chunks, err) &&
              lamna_routine_run(job->encoders[index].routine, LAMNA_STAGE_STEP, err);
    lamna_free(chunks.items);
    return ok;
}

static bool pass_to_unet(const lamna_job *job, lamna_error *err) {
    for (size_t i = 0; i < job->model->encoder_count; i++) {
        lamna_routine *from = job->encoders[i].routine, *unet = job->unet.routine;
        if (!lamna_routine_pass(unet, lamna_context_port(i), 0, from, "context", err) ||
            (job->model->encoders[i].pools &&
             !lamna_routine_pass(unet, "pooled", 0, from, "pooled", err)))
            return false;
    }
    return true;
}

bool lamna_encode(lamna_job *job, int step, lamna_error *err) {
    const bool given = lamna_given_text(job);
    for (size_t i = 0; !given && i < job->model->encoder_count; i++)
        if (!run_encoder(job, i, step, err)) return false;
    return given || (job->parts & LAMNA_DO_TEXT) ? lamna_handover_text(job, err)
                                                 : pass_to_unet(job, err);
}
