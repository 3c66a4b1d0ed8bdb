#include "pipeline/bench_files.h"

#include "pipeline/job.h"
#include "weights/export.h"
#include "weights/naming.h"
#include "weights/seeded.h"
#include "weights/write.h"

#include <stdio.h>

enum { RANK = 32 };

// Adds a seeded tensor to a set that borrows from a seeded one, unless it is there.
static bool add(lamna_tensors *set, const char *name, lamna_shape shape, lamna_error *err) {
    const lamna_weight_source source = lamna_tensors_source(set->lenders.items[0]);
    lamna_host_tensor host;
    return lamna_tensors_find(set, name) || (source.find(source.context, name, shape, &host, err) &&
                                             lamna_tensors_add(set, name, shape, host, err));
}

static lamna_tensors *new_set(const char *label, uint64_t seed, lamna_error *err) {
    lamna_tensors *seeded = lamna_tensors_seeded(label, seed, err);
    lamna_tensors *set = seeded ? lamna_tensors_derive(seeded, label, err) : NULL;
    lamna_tensors_close(seeded);
    return set;
}

// Graphs read a 1x1 convolution as a matrix, but other programs want its four axes.
static lamna_shape stored_shape(const lamna_node *weight, const json_t *config) {
    const lamna_shape shape = weight->type.shape;
    const bool projects = strstr(weight->name, ".proj_in.") || strstr(weight->name, ".proj_out.");
    const bool conv = projects ? !json_is_true(json_object_get(config, "use_linear_projection"))
                               : strstr(weight->name, "conv") != NULL;
    return conv && shape.rank == 2 ? LAMNA_SHAPE(shape.dims[0], shape.dims[1], 1, 1) : shape;
}

// With the last layers too, which a model may not use.
static void build_whole_encoder(lamna_graph *g, void *context) {
    const lamna_text_encoder *e = context;
    const lamna_type vectors = {LAMNA_F32, LAMNA_SHAPE(1, LAMNA_CHUNK_LENGTH, e->config.width)};
    const lamna_type ends = {LAMNA_I32, LAMNA_SHAPE(1)};
    lamna_clip_inputs in = {lamna_input(g, "vectors", vectors, LAMNA_STAGE_STEP), 0, LAMNA_F32,
                            e->config.layers, .final_norm = true};
    if (e->pools) in.ends = lamna_input(g, "ends", ends, LAMNA_STAGE_STEP);
    lamna_output(g, "hidden", lamna_clip(g, &e->config, &in).hidden);
}

// Only a network's graph knows which weights it has.
static bool add_network(const lamna_component *part, const lamna_recipe *recipe, lamna_error *err) {
    lamna_graph *g = lamna_graph_create(err);
    if (g) recipe->build(g, recipe->context);
    bool ok = g && lamna_graph_check(g, err);
    for (lamna_value v = 1; ok && v < g->nodes.count; v++) {
        const lamna_node *node = lamna_node_of(g, v);
        if (node->op == LAMNA_OP_WEIGHT)
            ok = add(part->tensors, node->name, stored_shape(node, part->config), err);
    }
    lamna_graph_free(g);
    return ok;
}

// Starts as a copy of the model's checkpoint, and owns only its tensors.
static bool reseed(lamna_model *model, uint64_t seed, lamna_checkpoint *out, lamna_error *err) {
    int unit = model->info.size_unit;
    lamna_job job = {
        model,
        model->session->engine,
        .base = model,
        .request = {.width = unit, .height = unit},
        .latent = LAMNA_SHAPE(1, 1, 1, model->vae.latents),
        .words = {model, .prompt_count = 1, .chunks = 1, .length = LAMNA_CHUNK_LENGTH}};
    const lamna_network *networks[] = {&job.unet, &job.vae, &job.encoders[0], &job.encoders[1]};
    lamna_denoise_describe(&job);
    lamna_decode_describe(&job);
    for (size_t i = 0; i < model->encoder_count; i++) lamna_encode_describe(&job, i);

    *out = *model->checkpoint;
    for (size_t i = 0; i < LAMNA_PART_COUNT; i++) out->parts[i].tensors = NULL;
    for (size_t i = 0; i < LAMNA_COUNT(networks) && networks[i]->job; i++) {
        lamna_component *part = &out->parts[networks[i]->part];
        part->tensors = new_set(networks[i]->recipe.name, seed, err);
        if (!part->tensors || !add_network(part, &networks[i]->recipe, err)) return false;
    }
    for (lamna_text_encoder *e = model->encoders; e < model->encoders + model->encoder_count; e++)
        if (!add_network(&out->parts[e->part],
                         &(lamna_recipe){.build = build_whole_encoder, .context = e}, err) ||
            !add(out->parts[e->part].tensors, LAMNA_CLIP_TOKEN_TABLE,
                 LAMNA_SHAPE(e->config.vocabulary, e->config.width), err))
            return false;
    return true;
}

static bool add_factors(lamna_tensors *lora, lamna_part part, const lamna_tensor *weight,
                        lamna_error *err) {
    if (weight->shape.rank != 2 ||
        !(strstr(weight->name, ".attentions.") || strstr(weight->name, ".encoder.layers.")))
        return true;
    int layer = (int)(strlen(weight->name) - strlen(".weight"));
    const lamna_shape shapes[] = {LAMNA_SHAPE(RANK, weight->shape.dims[1]),
                                  LAMNA_SHAPE(weight->shape.dims[0], RANK)};
    for (int i = 0; i < 2; i++) {
        lamna_tensor_name name;
        (void)snprintf(name.text, sizeof name.text, "%s.%.*s.lora_%c.weight", lamna_part_name(part),
                       layer, weight->name, "AB"[i]);
        if (!add(lora, name.text, shapes[i], err)) return false;
    }
    return true;
}

static lamna_tensors *lora_for(const lamna_checkpoint *checkpoint, uint64_t seed,
                               lamna_error *err) {
    lamna_tensors *lora = new_set("lora", seed, err);
    bool ok = lora != NULL;
    for (lamna_part part = 0; part < LAMNA_PART_COUNT; part++) {
        const lamna_tensors *set = part == LAMNA_PART_VAE ? NULL : checkpoint->parts[part].tensors;
        for (size_t i = 0; ok && set && i < lamna_tensors_count(set); i++)
            ok = add_factors(lora, part, lamna_tensors_at(set, i), err);
    }
    if (!ok) lamna_tensors_close(lora);
    return ok ? lora : NULL;
}

static bool write_file(lamna_model *like, uint64_t seed, bool lora, const char *path,
                       lamna_error *err) {
    lamna_checkpoint checkpoint;
    lamna_tensors *set = NULL;
    lamna_writer writer = {0};
    if (reseed(like, seed, &checkpoint, err))
        set = lora ? lora_for(&checkpoint, seed, err) : lamna_export_whole(&checkpoint, true, err);
    bool ok = set && lamna_draft_open(path, &writer.draft, err) &&
              lamna_write_safetensors(&writer, set, err) &&
              lamna_draft_commit(writer.draft, LAMNA_DISPOSABLE, err);
    lamna_draft_close(writer.draft);
    lamna_tensors_close(set);
    for (size_t i = 0; i < LAMNA_PART_COUNT; i++) lamna_tensors_close(checkpoint.parts[i].tensors);
    return ok;
}

bool lamna_bench_write_checkpoint(lamna_model *like, uint64_t seed, const char *path,
                                  lamna_error *err) {
    return write_file(like, seed, false, path, err);
}

bool lamna_bench_write_lora(lamna_model *like, uint64_t seed, const char *path, lamna_error *err) {
    return write_file(like, seed, true, path, err);
}
