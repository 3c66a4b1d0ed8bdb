#include "weights/naming.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

// Well beyond any published network, and a bound on the work that a hostile file can cause.
enum { MOST_LEVELS = 8, MOST_LAYERS = 8, MOST_TEXT_LAYERS = 64 };

struct lamna_name_pair {
    lamna_name_prefix sides[2]; // by lamna_tradition
    bool dropped;
};

typedef const char *const leaf[2]; // what follows a block's prefix, by lamna_tradition

lamna_name_prefix lamna_prefixf(const char *format, ...) {
    lamna_name_prefix made;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

static void pair(lamna_naming *naming, lamna_name_prefix original, lamna_name_prefix diffusers) {
    if (!LAMNA_PUSH(naming->pairs, NULL, (struct lamna_name_pair){{original, diffusers}}))
        naming->failed = true;
}

void lamna_naming_pair(lamna_naming *naming, const char *original, const char *diffusers) {
    pair(naming, lamna_prefixf("%s", original), lamna_prefixf("%s", diffusers));
}

void lamna_naming_drop(lamna_naming *naming, const char *dropped) {
    lamna_naming_pair(naming, dropped, dropped);
    if (!naming->failed) naming->pairs.items[naming->pairs.count - 1].dropped = true;
}

void lamna_naming_as_is(lamna_naming *naming, const lamna_tensors *set) {
    (void)set;
    lamna_naming_pair(naming, "", "");
}

void lamna_naming_release(lamna_naming *naming) {
    lamna_free(naming->pairs.items);
    *naming = (lamna_naming){0};
}

// `leaves` ends with an empty row.
static void block(lamna_naming *naming, lamna_name_prefix original, lamna_name_prefix diffusers,
                  leaf *leaves) {
    for (; (*leaves)[0]; leaves++)
        pair(naming, lamna_prefixf("%s%s", original.text, (*leaves)[0]),
             lamna_prefixf("%s%s", diffusers.text, (*leaves)[1]));
}

static leaf unet_top[] = {
    {"input_blocks.0.0.", "conv_in."},
    {"time_embed.0.cond_proj.", "time_embedding.cond_proj."},
    {"time_embed.0.", "time_embedding.linear_1."},
    {"time_embed.2.", "time_embedding.linear_2."},
    {"label_emb.0.0.", "add_embedding.linear_1."},
    {"label_emb.0.2.", "add_embedding.linear_2."},
    {"label_emb.weight", "class_embedding.weight"},
    {"middle_block.1.", "mid_block.attentions.0."},
    {"out.0.", "conv_norm_out."},
    {"out.2.", "conv_out."},
    {0},
};

static leaf unet_resnet[] = {
    {"in_layers.0.", "norm1."},
    {"in_layers.2.", "conv1."},
    {"emb_layers.1.", "time_emb_proj."},
    {"out_layers.0.", "norm2."},
    {"out_layers.3.", "conv2."},
    {"skip_connection.", "conv_shortcut."},
    {0},
};

// Resnets in each level of the way down; the way up has one more.
static int unet_layers(const lamna_tensors *unet) {
    for (int layers = 1; layers < MOST_LAYERS; layers++)
        if (lamna_tensors_findf(unet, "input_blocks.%d.0.op.weight", layers + 1)) return layers;
    int layers = lamna_tensors_run(unet, "down_blocks.0.resnets.", ".conv1.weight");
    return layers ? LAMNA_MIN(layers, MOST_LAYERS) : 2;
}

static void unet_level(lamna_naming *naming, const lamna_tensors *unet, int level, int layers) {
    int first = level * (layers + 1), last = first + layers;
    for (int i = 0; i < layers; i++) {
        block(naming, lamna_prefixf("input_blocks.%d.0.", first + i + 1),
              lamna_prefixf("down_blocks.%d.resnets.%d.", level, i), unet_resnet);
        pair(naming, lamna_prefixf("input_blocks.%d.1.", first + i + 1),
             lamna_prefixf("down_blocks.%d.attentions.%d.", level, i));
    }
    pair(naming, lamna_prefixf("input_blocks.%d.0.op.", last + 1),
         lamna_prefixf("down_blocks.%d.downsamplers.0.conv.", level));

    // The upsampler is numbered after the attention, where there is one.
    bool attends = lamna_tensors_findf(unet, "output_blocks.%d.1.norm.weight", last) ||
                   lamna_tensors_findf(unet, "up_blocks.%d.attentions.0.norm.weight", level);
    pair(naming, lamna_prefixf("output_blocks.%d.%d.conv.", last, attends ? 2 : 1),
         lamna_prefixf("up_blocks.%d.upsamplers.0.conv.", level));
    for (int i = 0; i <= layers; i++) {
        block(naming, lamna_prefixf("output_blocks.%d.0.", first + i),
              lamna_prefixf("up_blocks.%d.resnets.%d.", level, i), unet_resnet);
        pair(naming, lamna_prefixf("output_blocks.%d.1.", first + i),
             lamna_prefixf("up_blocks.%d.attentions.%d.", level, i));
    }
}

void lamna_naming_unet(lamna_naming *naming, const lamna_tensors *unet) {
    block(naming, (lamna_name_prefix){0}, (lamna_name_prefix){0}, unet_top);
    for (int i = 0; i < 2; i++)
        block(naming, lamna_prefixf("middle_block.%d.", 2 * i),
              lamna_prefixf("mid_block.resnets.%d.", i), unet_resnet);

    int layers = unet_layers(unet);
    int blocks = lamna_tensors_run(unet, "output_blocks.", ".0.in_layers.2.weight");
    int levels = blocks ? (int)lamna_ceil_div(blocks, layers + 1)
                        : lamna_tensors_run(unet, "up_blocks.", ".resnets.0.conv1.weight");
    for (int level = 0; level < LAMNA_MIN(levels, MOST_LEVELS); level++)
        unet_level(naming, unet, level, layers);
}

static leaf controlnet_top[] = {
    {"input_hint_block.0.", "controlnet_cond_embedding.conv_in."},
    {"input_hint_block.14.", "controlnet_cond_embedding.conv_out."},
    {"middle_block_out.0.", "controlnet_mid_block."},
    {0},
};

void lamna_naming_controlnet(lamna_naming *naming, const lamna_tensors *controlnet) {
    enum { HINT_BLOCKS = 6 };
    block(naming, (lamna_name_prefix){0}, (lamna_name_prefix){0}, controlnet_top);
    for (int i = 0; i < HINT_BLOCKS; i++)
        pair(naming, lamna_prefixf("input_hint_block.%d.", 2 * i + 2),
             lamna_prefixf("controlnet_cond_embedding.blocks.%d.", i));
    for (int i = 0; i < MOST_LEVELS * MOST_LAYERS; i++)
        pair(naming, lamna_prefixf("zero_convs.%d.0.", i),
             lamna_prefixf("controlnet_down_blocks.%d.", i));

    lamna_naming_unet(naming, controlnet); // which counts levels on the way up, and so finds none
    for (int level = 0; level < MOST_LEVELS; level++)
        unet_level(naming, controlnet, level, unet_layers(controlnet));
}

static leaf vae_half[] = {
    {"conv_in.", "conv_in."},
    {"norm_out.", "conv_norm_out."},
    {"conv_out.", "conv_out."},
    {"mid.block_1.", "mid_block.resnets.0."},
    {"mid.block_2.", "mid_block.resnets.1."},
    {"mid.attn_1.norm.", "mid_block.attentions.0.group_norm."},
    {"mid.attn_1.q.", "mid_block.attentions.0.to_q."},
    {"mid.attn_1.k.", "mid_block.attentions.0.to_k."},
    {"mid.attn_1.v.", "mid_block.attentions.0.to_v."},
    {"mid.attn_1.proj_out.", "mid_block.attentions.0.to_out.0."},
    {0},
};

static leaf vae_level[] = {
    {"block.0.nin_shortcut.", "resnets.0.conv_shortcut."},
    {"block.", "resnets."},
    {"downsample.", "downsamplers.0."},
    {"upsample.", "upsamplers.0."},
    {0},
};

void lamna_naming_vae(lamna_naming *naming, const lamna_tensors *vae) {
    lamna_naming_pair(naming, "quant_conv.", "quant_conv.");
    lamna_naming_pair(naming, "post_quant_conv.", "post_quant_conv.");
    block(naming, lamna_prefixf("encoder."), lamna_prefixf("encoder."), vae_half);
    block(naming, lamna_prefixf("decoder."), lamna_prefixf("decoder."), vae_half);

    // The original decoder numbers its levels from the picture's end.
    int levels = lamna_tensors_run(vae, "decoder.up.", ".block.0.conv1.weight") +
                 lamna_tensors_run(vae, "decoder.up_blocks.", ".resnets.0.conv1.weight");
    for (int i = 0; i < LAMNA_MIN(levels, MOST_LEVELS); i++) {
        block(naming, lamna_prefixf("encoder.down.%d.", i),
              lamna_prefixf("encoder.down_blocks.%d.", i), vae_level);
        block(naming, lamna_prefixf("decoder.up.%d.", levels - 1 - i),
              lamna_prefixf("decoder.up_blocks.%d.", i), vae_level);
    }
    lamna_naming_drop(naming, "loss.");
    lamna_naming_drop(naming, "model_ema.");
}

// OpenCLIP's fused "in_proj" and its transposed "text_projection" need more than a new name, so
// they keep theirs.
static leaf open_clip_top[] = {
    {"token_embedding.", "text_model.embeddings.token_embedding."},
    {"positional_embedding", "text_model.embeddings.position_embedding.weight"},
    {"ln_final.", "text_model.final_layer_norm."},
    {"text_projection", "text_projection"},
    {0},
};

static leaf open_clip_layer[] = {
    {"ln_1.", "layer_norm1."}, {"attn.", "self_attn."},     {"ln_2.", "layer_norm2."},
    {"mlp.c_fc.", "mlp.fc1."}, {"mlp.c_proj.", "mlp.fc2."}, {0},
};

void lamna_naming_open_clip(lamna_naming *naming, const lamna_tensors *encoder) {
    block(naming, (lamna_name_prefix){0}, (lamna_name_prefix){0}, open_clip_top);
    int layers = lamna_tensors_run(encoder, "transformer.resblocks.", ".ln_1.weight") +
                 lamna_tensors_run(encoder, "text_model.encoder.layers.", ".layer_norm1.weight");
    for (int i = 0; i < LAMNA_MIN(layers, MOST_TEXT_LAYERS); i++)
        block(naming, lamna_prefixf("transformer.resblocks.%d.", i),
              lamna_prefixf("text_model.encoder.layers.%d.", i), open_clip_layer);
    lamna_naming_drop(naming, "attn_mask");
    lamna_naming_drop(naming, "logit_scale");
    lamna_naming_drop(naming, "transformer.text_model.embeddings.position_ids");
    lamna_naming_drop(naming, "visual.");
}

bool lamna_rename(const lamna_naming *naming, const char *name, lamna_tradition to,
                  lamna_tensor_name *out) {
    out->text[0] = '\0';
    for (size_t i = 0; i < naming->pairs.count; i++) {
        const struct lamna_name_pair *match = &naming->pairs.items[i];
        const char *rest = lamna_after(name, match->sides[!to].text);
        if (!rest) continue;
        if (!match->dropped)
            (void)snprintf(out->text, sizeof out->text, "%s%s", match->sides[to].text, rest);
        return true;
    }
    return false;
}

lamna_tensors *lamna_tensors_rename(lamna_tensors *set, const lamna_naming *naming,
                                    lamna_tradition to, lamna_error *err) {
    lamna_tensors *renamed = lamna_tensors_derive(set, "renamed", err);
    bool ok = renamed && (!naming->failed || lamna_fail(err, LAMNA_NO_MEMORY, "out of memory"));
    for (size_t i = 0; ok && i < set->tensors.count; i++) {
        const lamna_tensor *tensor = &set->tensors.items[i];
        lamna_tensor_name name;
        if (!lamna_rename(naming, tensor->name, to, &name) && tensor->shape.rank > 0)
            ok = lamna_fail(err, LAMNA_UNSUPPORTED,
                            "the tensor %s has no place in the original Stable Diffusion "
                            "architecture; use this model as a diffusers folder",
                            tensor->name);
        else if (name.text[0])
            ok = lamna_tensors_add(renamed, name.text, tensor->shape, tensor->host, err);
    }
    if (ok) return renamed;
    lamna_tensors_close(renamed);
    return NULL;
}
