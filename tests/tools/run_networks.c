// run_networks DEVICE PRECISION MODEL FOLDER
//
// Runs each of a model's networks once, alone, on the tensors of FOLDER/inputs.safetensors. Each
// output goes to FOLDER/NAME.f32. Images are NHWC.
#include "base/file.h"
#include "base/thread.h"
#include "pipeline/model.h"

#include <stdio.h>

typedef struct {
    const lamna_model *model;
    const lamna_tensors *inputs;
    lamna_part part;
    lamna_routine *routine;
    lamna_error error;
} network;

// No value where the file has no such tensor.
static lamna_value input(lamna_graph *g, const network *n, const char *name, lamna_dtype dtype) {
    const lamna_tensor *tensor = lamna_tensors_find(n->inputs, name);
    return tensor ? lamna_input(g, name, (lamna_type){dtype, tensor->shape}, LAMNA_STAGE_STEP) : 0;
}

static void output(lamna_graph *g, const char *name, lamna_value value) {
    if (value) lamna_output(g, name, lamna_cast(g, value, LAMNA_F32));
}

static void build_encoder(lamna_graph *g, const network *n, lamna_dtype dtype) {
    bool second = n->part == LAMNA_PART_TEXT_ENCODER_2, sdxl = n->model->unet.text_time;
    const lamna_clip_config *config = &n->model->encoders[second].config;
    const lamna_clip_inputs in = {input(g, n, second ? "vectors_2" : "vectors", LAMNA_F32),
                                  second ? input(g, n, "ends", LAMNA_I32) : 0, dtype,
                                  config->layers - sdxl, !sdxl};
    lamna_clip_outputs out = lamna_clip(g, config, &in);
    output(g, lamna_part_name(n->part), lamna_cast(g, out.hidden, dtype));
    output(g, "text_projection", out.pooled);
}

static void build(lamna_graph *g, void *context) {
    const network *n = context;
    lamna_dtype dtype = n->model->session->dtype;
    if (n->part == LAMNA_PART_UNET) {
        g->fp8 = n->model->session->precision == LAMNA_PRECISION_FP8;
        const lamna_unet_inputs in = {
            input(g, n, "latent", dtype),       input(g, n, "timestep", LAMNA_F32),
            input(g, n, "context", dtype),      input(g, n, "pooled", dtype),
            input(g, n, "time_ids", LAMNA_F32), input(g, n, "guidance", LAMNA_F32)};
        output(g, "unet", lamna_unet(g, &n->model->unet, &in));
    } else if (n->part == LAMNA_PART_VAE) {
        lamna_value latent = input(g, n, "clean", LAMNA_F32);
        output(g, "vae", lamna_vae_decode(g, &n->model->vae, latent, dtype));
    } else {
        build_encoder(g, n, dtype);
    }
}

static void acquire(void *networks, size_t index) {
    network *n = (network *)networks + index;
    const lamna_recipe recipe = {
        lamna_part_name(n->part), .network = {index + 1}, .build = build, .context = n,
        .weights = lamna_tensors_source(lamna_model_tensors(n->model, n->part))};
    lamna_engine_acquire(n->model->session->engine, &recipe, &n->routine, &n->error);
}

// Writes the ports that the file has, or reads those that it lacks.
static bool transfer(const network *n, bool writing, const char *folder, lamna_error *err) {
    const lamna_plan *plan = lamna_routine_plan(n->routine);
    bool ok = true;
    for (size_t i = 0; ok && i < plan->ports.count; i++) {
        const lamna_port *port = &plan->ports.items[i];
        const lamna_tensor *tensor = lamna_tensors_find(n->inputs, port->name);
        size_t bytes = lamna_type_bytes(port->type);
        void *data = lamna_alloc(bytes, 1, err);
        char path[4096];
        snprintf(path, sizeof path, "%s/%s.f32", folder, port->name);
        ok = data != NULL;
        if (ok && writing && tensor) {
            lamna_tensor_read(&tensor->host, data, port->type.dtype, 0,
                              (size_t)lamna_shape_count(tensor->shape));
            ok = lamna_routine_write(n->routine, port->name, data, bytes, err);
        } else if (ok && !writing && !tensor) {
            ok = lamna_routine_read(n->routine, port->name, data, bytes, err) &&
                 lamna_file_write(path, data, bytes, LAMNA_DISPOSABLE, err);
        }
        lamna_free(data);
    }
    return ok;
}

static bool run_all(const lamna_model *model, const lamna_tensors *inputs, const char *folder,
                    lamna_error *err) {
    network networks[] = {{model, inputs, LAMNA_PART_UNET},
                          {model, inputs, LAMNA_PART_VAE},
                          {model, inputs, LAMNA_PART_TEXT_ENCODER},
                          {model, inputs, LAMNA_PART_TEXT_ENCODER_2}};
    size_t count = 2 + model->encoder_count;
    bool ok = true;
    lamna_parallel(count, count, acquire, networks);
    for (network *n = networks; n < networks + count; n++) {
        ok = ok && (n->routine || lamna_error_pass(err, &n->error)) &&
             lamna_engine_place(model->session->engine, &n->routine, 1, err) &&
             transfer(n, true, folder, err) &&
             lamna_routine_run(n->routine, LAMNA_STAGE_STEP, err) &&
             transfer(n, false, folder, err);
        lamna_routine_release(n->routine);
    }
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    char path[4096];
    snprintf(path, sizeof path, "%s/inputs.safetensors", argv[4]);
    lamna_session_options options = {sizeof options, argv[1]};
    lamna_session *session = NULL;
    lamna_model *model = NULL;
    lamna_tensors *inputs = NULL;
    lamna_error err = {0};

    bool ok = lamna_precision_parse(argv[2], &options.precision, &err) &&
              lamna_session_open(&options, &session, &err) &&
              lamna_model_open(session, argv[3], NULL, &model, &err) &&
              lamna_tensors_open(path, &inputs, &err) && run_all(model, inputs, argv[4], &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    lamna_tensors_close(inputs);
    lamna_model_close(model);
    lamna_session_close(session);
    return ok ? 0 : 1;
}
