#include "pipeline/decoder.h"

enum { SIZES = 5 };

// How many tokens the plans take. A GPU pads a step for nearly nothing, and a CPU pays for it all.
static const int gpu_sizes[SIZES] = {1, 32, 128, 512, 512};
static const int cpu_sizes[SIZES] = {1, 4, 16, 64, 256};

struct lamna_decoder {
    lamna_engine *engine;
    lamna_llama_config config;
    lamna_weight_source weights;
    lamna_llama_options options; // with the size of the plan at hand
    lamna_hash network;
    bool is_gpu, fp8;
    int sizes[SIZES];
    lamna_routine *routines[2][SIZES]; // by all_logits and size
    lamna_state state;
    size_t position;
    size_t furthest; // position that the sequence has reached, before any rewinding
    int32_t *step;
    float *turns;
};

// A tensor that is missing is reported when the weights load.
static lamna_dtype stored_type(void *context, const char *name, lamna_shape shape) {
    const lamna_decoder *d = context;
    lamna_host_tensor tensor;
    lamna_error ignored;
    return d->weights.find(d->weights.context, name, shape, &tensor, &ignored) ? tensor.dtype
                                                                               : LAMNA_F32;
}

static void build(lamna_graph *graph, void *context) {
    const lamna_decoder *d = context;
    graph->fp8 = d->fp8;
    lamna_llama(graph, &d->config, &d->options);
}

static int size_for(const lamna_decoder *d, size_t count) {
    int i = 0;
    while (i + 1 < SIZES && (size_t)d->sizes[i] < count && d->sizes[i] < d->sizes[i + 1]) i++;
    const bool wasteful = !d->is_gpu && 4 * count < 3 * (size_t)d->sizes[i];
    return wasteful && i > 0 ? i - 1 : i;
}

// Also leaves the plan's size in d->options.
static lamna_routine *acquire(lamna_decoder *d, size_t count, bool all_logits, lamna_error *err) {
    const int size = size_for(d, count);
    d->options.tokens = d->sizes[size];
    d->options.all_logits = all_logits && size > 0;
    lamna_routine **routine = &d->routines[d->options.all_logits][size];
    if (*routine) return *routine;

    lamna_hash variant = {(uint64_t)d->options.tokens, d->options.all_logits};
    variant = lamna_hash_bytes(variant, &d->options.memory, sizeof d->options.memory);
    const lamna_recipe recipe = {
        size ? "prefill" : "decode", d->network, variant, build, d, d->weights};
    return lamna_engine_acquire(d->engine, &recipe, routine, err) ? *routine : NULL;
}

// Under the engine's lock.
static bool place(lamna_decoder *d, lamna_routine *routine, lamna_error *err) {
    if (!d->state.bytes && !lamna_state_create(routine, &d->state, err)) return false;
    lamna_routine_use(routine, d->state);
    return lamna_engine_place(d->engine, &routine, 1, err);
}

lamna_routine *lamna_decoder_routine(lamna_decoder *d, size_t count, lamna_error *err) {
    lamna_routine *routine = acquire(d, count, false, err);
    if (!routine) return NULL;
    lamna_engine_enter(d->engine);
    const bool ok = place(d, routine, err);
    lamna_engine_leave(d->engine);
    return ok ? routine : NULL;
}

// The stored types shape the graph, so plans belong to one set of weights.
static lamna_hash network_of(const lamna_decoder *d) {
    const lamna_hash hash = lamna_hash_bytes(d->weights.identity, &d->config, sizeof d->config);
    return lamna_hash_number(lamna_hash_number(hash, d->options.dtype), d->options.quant);
}

bool lamna_decoder_open(lamna_engine *engine, const lamna_llama_config *config,
                        lamna_weight_source weights, const lamna_decoder_options *options,
                        lamna_decoder **out, lamna_error *err) {
    *out = NULL;
    if (options->sinks < 0 || options->window < 1 || options->sinks > (1 << 24) - options->window)
        return lamna_fail(err, LAMNA_INVALID, "a cache cannot hold %d sinks and a window of %d",
                          options->sinks, options->window);
    lamna_decoder *d = lamna_alloc(1, sizeof *d, err);
    if (!d) return false;
    *d = (lamna_decoder){engine, *config, weights,
                         .is_gpu = lamna_engine_device(engine)->backend->is_gpu,
                         .fp8 = options->fp8};

    lamna_llama_memory memory = {options->sinks, options->window};
    if (config->window && config->window < memory.sinks + memory.window)
        memory = (lamna_llama_memory){0, config->window};
    for (int i = 0; i < SIZES; i++) {
        const int size = (d->is_gpu ? gpu_sizes : cpu_sizes)[i];
        if (memory.most_tokens < memory.sinks + memory.window) memory.most_tokens = size;
        d->sizes[i] = memory.most_tokens;
    }
    d->options = (lamna_llama_options){memory, options->dtype, options->quant, stored_type, d};
    d->network = network_of(d);

    const size_t most = (size_t)memory.most_tokens;
    d->step = lamna_alloc(LAMNA_LLAMA_STEP_HEAD + most, sizeof *d->step, err);
    d->turns = lamna_alloc(2 * most * (size_t)config->head_width, sizeof *d->turns, err);
    if (d->step && d->turns && lamna_decoder_routine(d, 1, err)) *out = d;
    if (!*out) lamna_decoder_close(d);
    return *out != NULL;
}

void lamna_decoder_close(lamna_decoder *d) {
    if (!d) return;
    lamna_engine_enter(d->engine);
    lamna_state_free(d->engine, &d->state);
    lamna_engine_leave(d->engine);
    for (int i = 0; i < 2 * SIZES; i++) lamna_routine_release(d->routines[i / SIZES][i % SIZES]);
    lamna_free(d->step);
    lamna_free(d->turns);
    lamna_free(d);
}

// Under the engine's lock. Reads `rows` of logits.
static bool run_step(lamna_decoder *d, lamna_routine *routine, float *logits, size_t rows,
                     lamna_error *err) {
    lamna_device *device = lamna_engine_device(d->engine);
    const size_t tokens = (size_t)d->options.tokens;
    lamna_address address;
    size_t bytes;
    if (!place(d, routine, err) ||
        !lamna_routine_write(routine, LAMNA_LLAMA_STEP, d->step,
                             (LAMNA_LLAMA_STEP_HEAD + tokens) * sizeof *d->step, err) ||
        !lamna_routine_write(routine, LAMNA_LLAMA_TURNS, d->turns,
                             2 * tokens * (size_t)d->config.head_width * sizeof *d->turns, err) ||
        !lamna_routine_run(routine, LAMNA_STAGE_STEP, err))
        return false;
    if (rows == 0) return lamna_engine_wait(d->engine, 1, err);
    return lamna_routine_locate(routine, LAMNA_LLAMA_LOGITS, &address, &bytes, err) &&
           device->backend->read(device, logits, address,
                                 rows * (size_t)d->config.vocabulary * sizeof *logits, err);
}

static bool append(lamna_decoder *d, const int32_t *tokens, size_t count, float *logits, bool all,
                   lamna_error *err) {
    if (count > INT32_MAX / 2 - d->position)
        return lamna_fail(err, LAMNA_INVALID,
                          "a sequence ends after %d tokens; start a new conversation",
                          INT32_MAX / 2);
    for (size_t done = 0, now; done < count; done += now) {
        lamna_routine *routine = acquire(d, count - done, all, err);
        if (!routine) return false;
        now = LAMNA_MIN(count - done, (size_t)d->options.tokens);
        lamna_llama_feed(&d->config, &d->options, (int32_t)d->position, tokens + done, (int32_t)now,
                         d->step, d->turns);
        d->furthest = LAMNA_MAX(d->furthest, d->position + now);

        lamna_engine_enter(d->engine);
        const bool ok =
            all ? run_step(d, routine, logits + done * (size_t)d->config.vocabulary, now, err)
                : run_step(d, routine, logits, logits && done + now == count, err);
        lamna_engine_leave(d->engine);
        if (!ok) return false;
        d->position += now;
    }
    return true;
}

bool lamna_decoder_run(lamna_decoder *d, const int32_t *tokens, size_t count, float *logits,
                       lamna_error *err) {
    return append(d, tokens, count, logits, false, err);
}

bool lamna_decoder_score(lamna_decoder *d, const int32_t *tokens, size_t count, float *logits,
                         lamna_error *err) {
    return append(d, tokens, count, logits, true, err);
}

bool lamna_decoder_rewind(lamna_decoder *d, size_t position) {
    const lamna_llama_memory *m = &d->options.memory;
    const int64_t ring = lamna_cache_slots(m->sinks, m->window, m->most_tokens) - m->sinks;
    const int64_t oldest_seen = LAMNA_MAX(m->sinks, (int64_t)position - m->window + 1);
    const bool needs_ring = oldest_seen < (int64_t)position;
    if (position > d->position || (needs_ring && oldest_seen < (int64_t)d->furthest - ring))
        return false;
    if (!needs_ring) d->furthest = position;
    d->position = position;
    return true;
}
