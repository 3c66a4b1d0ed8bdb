// From a job's networks to the engine's routines.
#include "base/text.h"
#include "base/thread.h"
#include "pipeline/job.h"

// The ControlNet that a weight of the UNet's graph belongs to, if any, and the weight's name there.
static const lamna_job_control *owner_of(const lamna_job *job, const char **name) {
    for (size_t i = 0; i < job->control_count; i++) {
        const char *rest = lamna_after(*name, job->controls[i].scope);
        if (!rest) continue;
        *name = rest + 1;
        return &job->controls[i];
    }
    return NULL;
}

// A ControlNet counts as a change to the UNet, so that swapping it leaves the UNet's own weights.
static bool find_weight(void *context, const char *name, lamna_shape shape, lamna_host_tensor *out,
                        lamna_error *err) {
    const lamna_network *network = context;
    const lamna_job_control *control = owner_of(network->job, &name);
    const lamna_weight_source *source = control ? &control->weights : &network->weights;
    if (!source->find(source->context, name, shape, out, err)) return false;
    out->change =
        control ? source->identity : lamna_loras_change(network->job, network->part, name);
    return true;
}

static bool change_weight(void *context, const char *name, lamna_type type, lamna_address address,
                          lamna_error *err) {
    const lamna_network *network = context;
    return owner_of(network->job, &name) ||
           lamna_loras_apply(network->job, network->part, name, type, address, err);
}

static bool is_cancelled(void *context) {
    return !lamna_may_go_on(&((const lamna_network *)context)->job->callbacks, NULL);
}

static void note_stream(void *context, size_t bytes) {
    const lamna_network *network = context;
    lamna_notify(network->job->base->session,
                 "Memory is short, so %zu MB of the weights of %s stream from the host.",
                 (bytes + 999999) / 1000000, network->recipe.name);
}

void lamna_network_describe_plain(lamna_network *network, lamna_job *job, const char *name,
                                  const void *config, size_t size,
                                  void (*build)(lamna_graph *graph, void *network)) {
    if (!network->job) job->networks[job->network_count++] = network;
    *network = (lamna_network){job, .dtype = job->model->session->dtype};
    network->recipe = (lamna_recipe){.network = lamna_hash_bytes((lamna_hash){0}, config, size),
                                     .build = build,
                                     .context = network};
    lamna_network_set_apart(network, name);
}

void lamna_network_set_apart(lamna_network *network, const char *name) {
    network->recipe.name = name;
    network->recipe.network = lamna_hash_bytes(network->recipe.network, name, strlen(name));
}

void lamna_network_describe(lamna_network *network, lamna_job *job, lamna_part part,
                            lamna_dtype dtype, const void *config, size_t size,
                            void (*build)(lamna_graph *graph, void *network)) {
    const lamna_model *model = part == LAMNA_PART_VAE ? job->base : job->model;
    lamna_network_describe_plain(network, job, lamna_part_name(part), config, size, build);
    if (model != job->base)
        lamna_network_set_apart(network, part == LAMNA_PART_UNET ? "refiner" : "refiner_text");
    network->part = part;
    network->dtype = dtype;
    network->weights = lamna_tensors_source(lamna_model_tensors(model, part));
    network->recipe.network = lamna_hash_number(network->recipe.network, dtype);
    network->recipe.weights = (lamna_weight_source){
        .identity = network->weights.identity,
        .context = network,
        .find = find_weight,
        .cancelled = is_cancelled,
        .changes = lamna_loras_change(job, part, NULL),
        .change = change_weight,
        .streams = note_stream,
    };
}

void lamna_network_vary(lamna_network *network, int64_t number) {
    network->recipe.variant = lamna_hash_number(network->recipe.variant, number);
}

static void acquire(void *context, size_t index) {
    lamna_network *network = ((lamna_network **)context)[index];
    lamna_engine_acquire(network->job->engine, &network->recipe, &network->routine,
                         &network->error);
}

bool lamna_networks_acquire(lamna_network *const *networks, size_t count, lamna_error *err) {
    lamna_parallel(count, count, acquire, (void *)networks);
    for (size_t i = 0; i < count; i++)
        if (!networks[i]->routine) return lamna_error_pass(err, &networks[i]->error);
    return true;
}
