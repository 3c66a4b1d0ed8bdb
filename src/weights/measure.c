// Configs for networks that come without one, from the shapes of their tensors.
#include "weights/architecture.h"

#include "weights/assemble.h"
#include "weights/json.h"

// A config in the making. Jansson takes NULL for a failed allocation and passes the failure on.
typedef struct {
    const lamna_tensors *tensors;
    json_t *config;
    bool failed;
} measure;

static json_t *put(measure *m, const char *key, json_t *value) {
    if (json_object_set_new(m->config, key, value) == 0) return value;
    m->failed = true;
    return NULL;
}

static void push(measure *m, json_t *array, json_t *value) {
    m->failed |= json_array_append_new(array, value) != 0;
}

// The family's value stays where the tensor is missing: loading then names that tensor.
static void put_dim(measure *m, const char *key, const char *name, int axis) {
    int64_t size = lamna_tensor_dim(lamna_tensors_find(m->tensors, name), axis);
    if (size) put(m, key, json_integer(size));
}

static int transformer_depth(const lamna_tensors *unet, const char *way, int level, int layer) {
    int depth = 0;
    while (lamna_tensors_findf(unet,
                               "%s_blocks.%d.attentions.%d.transformer_blocks.%d.norm1.weight", way,
                               level, layer, depth))
        depth++;
    return depth;
}

// One number for a level whose layers agree, and a list for one that was thinned by distilling.
static json_t *level_depths(measure *m, const char *way, int level, int layers, int otherwise) {
    int first = transformer_depth(m->tensors, way, level, 0);
    json_t *each = json_array();
    bool alike = true;
    for (int layer = 0; layer < layers; layer++) {
        int depth = transformer_depth(m->tensors, way, level, layer);
        alike &= depth == first;
        push(m, each, json_integer(depth));
    }
    if (!alike) return each;
    json_decref(each);
    return json_integer(first ? first : otherwise);
}

static void measure_depths(measure *m, int levels, int layers) {
    const lamna_tensors *unet = m->tensors;
    int middle =
        lamna_tensors_run(unet, "mid_block.attentions.0.transformer_blocks.", ".norm1.weight");
    json_t *down = put(m, "transformer_layers_per_block", json_array());
    json_t *up = put(m, "reverse_transformer_layers_per_block", json_array());
    json_t *down_types = put(m, "down_block_types", json_array());
    json_t *up_types = put(m, "up_block_types", json_array());
    int last = LAMNA_MAX(middle, 1); // the middle block takes its depth from the last level
    for (int i = 0; i < levels; i++) {
        push(m, down, level_depths(m, "down", i, layers, i == levels - 1 ? last : 1));
        push(m, up, level_depths(m, "up", i, layers + 1, i == 0 ? last : 1));
        push(m, down_types,
             json_string(transformer_depth(unet, "down", i, 0) ? "CrossAttnDownBlock2D"
                                                               : "DownBlock2D"));
        push(m, up_types,
             json_string(transformer_depth(unet, "up", i, 0) ? "CrossAttnUpBlock2D" : "UpBlock2D"));
    }

    bool mirrored = true;
    for (size_t i = 0, count = (size_t)levels; i < count; i++) {
        json_t *depth = json_array_get(down, i);
        mirrored &= json_is_integer(depth) && json_equal(depth, json_array_get(up, count - 1 - i));
    }
    if (mirrored) json_object_del(m->config, "reverse_transformer_layers_per_block");
    if (middle) return;
    bool resnet = lamna_tensors_find(unet, "mid_block.resnets.0.conv1.weight");
    put(m, "mid_block_type", resnet ? json_string("UNetMidBlock2D") : json_null());
}

// The x4 upscaler attends to itself only at its last level. Shapes cannot tell, where a level is as
// wide as the text.
static void measure_upscaler(measure *m, int levels) {
    put_dim(m, "num_class_embeds", "class_embedding.weight", 0);
    json_t *cross_only = put(m, "only_cross_attention", json_array());
    for (int i = 0; i < levels; i++) push(m, cross_only, json_boolean(i < levels - 1));
}

static void measure_unet(measure *m) {
    const lamna_tensors *unet = m->tensors;
    int levels = lamna_tensors_run(unet, "down_blocks.", ".resnets.0.conv1.weight");
    int layers = lamna_tensors_run(unet, "down_blocks.0.resnets.", ".conv1.weight");
    bool fixed_heads = json_is_integer(json_object_get(m->config, "attention_head_dim"));
    json_t *widths = put(m, "block_out_channels", json_array());
    json_t *heads = fixed_heads ? NULL : put(m, "attention_head_dim", json_array());
    for (int i = 0; i < levels; i++) {
        int64_t width = lamna_tensor_dim(
            lamna_tensors_findf(unet, "down_blocks.%d.resnets.0.conv1.weight", i), 0);
        push(m, widths, json_integer(width));
        if (!fixed_heads) push(m, heads, json_integer(LAMNA_MAX(width / 64, 1)));
    }
    put(m, "layers_per_block", json_integer(layers));
    put(m, "cross_attention_dim", json_integer(lamna_context_width(unet)));
    put(m, "use_linear_projection", json_boolean(lamna_projects_linearly(unet)));
    put_dim(m, "in_channels", "conv_in.weight", 1);
    put_dim(m, "out_channels", "conv_out.weight", 0);
    put_dim(m, "projection_class_embeddings_input_dim", "add_embedding.linear_1.weight", 1);
    put_dim(m, "time_cond_proj_dim", "time_embedding.cond_proj.weight", 1);
    measure_depths(m, levels, layers);
    if (lamna_tensors_find(unet, "class_embedding.weight")) measure_upscaler(m, levels);
}

static void measure_vae(measure *m) {
    const lamna_tensors *vae = m->tensors;
    if (lamna_tensors_find(vae, "decoder.layers.0.weight")) {
        json_object_clear(m->config); // TAESD is what diffusers builds by default
        put(m, "_class_name", json_string("AutoencoderTiny"));
        put(m, "scaling_factor", json_real(1));
        put_dim(m, "latent_channels", "decoder.layers.0.weight", 1);
        return;
    }
    json_t *widths = put(m, "block_out_channels", json_array());
    json_t *down_types = put(m, "down_block_types", json_array());
    json_t *up_types = put(m, "up_block_types", json_array());
    for (int i = lamna_tensors_run(vae, "decoder.up_blocks.", ".resnets.0.conv1.weight");
         i-- > 0;) {
        const lamna_tensor *first =
            lamna_tensors_findf(vae, "decoder.up_blocks.%d.resnets.0.conv1.weight", i);
        push(m, widths, json_integer(lamna_tensor_dim(first, 0)));
        push(m, down_types, json_string("DownEncoderBlock2D"));
        push(m, up_types, json_string("UpDecoderBlock2D"));
    }
    int resnets = lamna_tensors_run(vae, "decoder.up_blocks.0.resnets.", ".conv1.weight");
    put(m, "layers_per_block", json_integer(resnets - 1));
    put_dim(m, "latent_channels", "decoder.conv_in.weight", 1);
    put_dim(m, "out_channels", "decoder.conv_out.weight", 0);
}

static void measure_text_encoder(measure *m) {
    const char *tokens = "text_model.embeddings.token_embedding.weight";
    int layers = lamna_tensors_run(m->tensors, "text_model.encoder.layers.", ".layer_norm1.weight");
    int64_t width = lamna_tensor_dim(lamna_tensors_find(m->tensors, tokens), 1);
    put(m, "num_hidden_layers", json_integer(layers));
    put(m, "num_attention_heads", json_integer(LAMNA_MAX(width / 64, 1)));
    put_dim(m, "vocab_size", tokens, 0);
    put_dim(m, "hidden_size", tokens, 1);
    put_dim(m, "max_position_embeddings", "text_model.embeddings.position_embedding.weight", 0);
    put_dim(m, "intermediate_size", "text_model.encoder.layers.0.mlp.fc1.weight", 0);
    put_dim(m, "projection_dim", "text_projection.weight", 0);
}

bool lamna_config_measure(lamna_part part, const lamna_tensors *tensors, json_t *config,
                          lamna_error *err) {
    static void (*const measures[LAMNA_PART_COUNT])(measure *) = {
        [LAMNA_PART_UNET] = measure_unet,
        [LAMNA_PART_VAE] = measure_vae,
        [LAMNA_PART_TEXT_ENCODER] = measure_text_encoder,
        [LAMNA_PART_TEXT_ENCODER_2] = measure_text_encoder,
    };
    measure m = {tensors, config};
    measures[part](&m);
    return !m.failed || lamna_json_made(NULL, err);
}
