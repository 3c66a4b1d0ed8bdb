#include "weights/network.h"

#include "base/text.h"
#include "weights/naming.h"

#include <stdio.h>

// Where checkpoints keep each network: as trained, then as diffusers, ComfyUI and SHARK save it.
static const char *const places[LAMNA_PART_COUNT][10] = {
    [LAMNA_PART_UNET] = {"model.diffusion_model.", "diffusion_model.", "unet."},
    [LAMNA_PART_VAE] = {"first_stage_model.", "vae."},
    [LAMNA_PART_TEXT_ENCODER] = {"cond_stage_model.transformer.", "cond_stage_model.model.",
                                 "conditioner.embedders.0.transformer.",
                                 "conditioner.embedders.0.model.", "text_encoder.",
                                 "text_encoders.clip_l.transformer.",
                                 "text_encoders.clip_h.transformer.", "text_encoder_model.",
                                 "text_encoder_model_1."},
    [LAMNA_PART_TEXT_ENCODER_2] = {"conditioner.embedders.1.model.", "text_encoder_2.",
                                   "text_encoders.clip_g.transformer.", "text_encoder_model_2."},
};

static const char ema_place[] = "model_ema.diffusion_model";

// Adds what stands for one tensor to `to`.
typedef bool reshaper(lamna_tensors *to, const lamna_tensor *tensor, lamna_error *err);

static bool keep(lamna_tensors *to, const lamna_tensor *tensor, lamna_error *err) {
    return lamna_tensors_add(to, tensor->name, tensor->shape, tensor->host, err);
}

// The averaged copy's names have lost their dots: "input_blocks101proj_inbias". Of two words that
// start alike, the longer stands first.
static bool restore_dots(lamna_tensors *to, const lamna_tensor *tensor, lamna_error *err) {
    static const struct {
        const char *text;
        bool two_numbers; // the second has one digit
    } words[] = {
        {"input_blocks", true},
        {"output_blocks", true},
        {"label_emb", true},
        {"middle_block"},
        {"time_embed"},
        {"in_layers"},
        {"emb_layers"},
        {"out_layers"},
        {"skip_connection"},
        {"transformer_blocks"},
        {"attn1"},
        {"attn2"},
        {"to_q"},
        {"to_k"},
        {"to_v"},
        {"to_out"},
        {"norm1"},
        {"norm2"},
        {"norm3"},
        {"norm"},
        {"proj_in"},
        {"proj_out"},
        {"proj"},
        {"ff"},
        {"net"},
        {"op"},
        {"conv"},
        {"out"},
        {"weight"},
        {"bias"},
    };
    lamna_buffer name = {0};
    const char *rest = tensor->name;
    for (size_t i = 0; i < LAMNA_COUNT(words);) {
        const char *after = lamna_after(rest, words[i].text);
        if (!after) {
            i++;
            continue;
        }
        lamna_print(&name, "%s%s", name.size ? "." : "", words[i].text);
        int digits = (int)strspn(after, "0123456789"), last = words[i].two_numbers && digits > 1;
        if (digits) lamna_print(&name, ".%.*s", digits - last, after);
        if (last) lamna_print(&name, ".%c", after[digits - 1]);
        rest = after + digits;
        i = 0;
    }
    lamna_print(&name, "%s", rest);
    bool ok = lamna_buffer_check(&name, err) &&
              lamna_tensors_add(to, name.data, tensor->shape, tensor->host, err);
    lamna_buffer_release(&name);
    return ok;
}

// The original VAE projects its attention with 1x1 convolutions.
static bool flatten_attention(lamna_tensors *to, const lamna_tensor *tensor, lamna_error *err) {
    lamna_shape shape = tensor->shape;
    if (strstr(tensor->name, ".attentions.") && shape.rank == 4 &&
        shape.dims[2] * shape.dims[3] == 1)
        shape = LAMNA_SHAPE(shape.dims[0], shape.dims[1]);
    return lamna_tensors_add(to, tensor->name, shape, tensor->host, err);
}

static bool add_view(lamna_tensors *to, const char *name, const lamna_tensor *base,
                     lamna_layout layout, lamna_error *err) {
    lamna_host_tensor host;
    return lamna_tensors_view(to, base->host, &layout, &host, err) &&
           lamna_tensors_add(to, name, layout.shape, host, err);
}

// OpenCLIP stacks Q, K and V in one tensor, and stores its projection transposed.
static bool unfuse(lamna_tensors *to, const lamna_tensor *tensor, lamna_error *err) {
    lamna_shape shape = tensor->shape;
    if (strcmp(tensor->name, "text_projection") == 0 && shape.rank == 2) {
        lamna_layout turned = {LAMNA_SHAPE(shape.dims[1], shape.dims[0]), {1, shape.dims[1]}};
        return add_view(to, "text_projection.weight", tensor, turned, err);
    }
    const char *fused = strstr(tensor->name, "in_proj_");
    if (!fused || shape.rank == 0 || shape.dims[0] % 3 != 0) return keep(to, tensor, err);

    shape.dims[0] /= 3;
    lamna_layout third = lamna_layout_dense(shape);
    for (const char *role = "qkv"; *role; role++, third.offset += lamna_shape_count(shape)) {
        lamna_tensor_name name;
        (void)snprintf(name.text, sizeof name.text, "%.*s%c_proj.%s", (int)(fused - tensor->name),
                       tensor->name, *role, fused + strlen("in_proj_"));
        if (!add_view(to, name.text, tensor, third, err)) return false;
    }
    return true;
}

// diffusers renamed the VAE's attention in 2023; the published 1.x and 2.x folders are older.
static void name_diffusers_vae(lamna_naming *naming, const lamna_tensors *set) {
    static const char *const names[][2] = {
        {"query", "to_q"}, {"key", "to_k"}, {"value", "to_v"}, {"proj_attn", "to_out.0"}};
    for (size_t i = 0; i < 2 * LAMNA_COUNT(names); i++) {
        char sides[2][64];
        for (int side = 0; side < 2; side++)
            (void)snprintf(sides[side], sizeof sides[side], "%s.mid_block.attentions.0.%s.",
                           i % 2 ? "decoder" : "encoder", names[i / 2][side]);
        lamna_naming_pair(naming, sides[0], sides[1]);
    }
    lamna_naming_as_is(naming, set);
}

// TAESD's own decoder starts with a clamp, which diffusers does not number.
static void name_taesd(lamna_naming *naming, const lamna_tensors *set) {
    enum { DECODER_LAYERS = 19 };
    const char *own = lamna_tensors_find(set, "1.weight") ? "" : "taesd_decoder.";
    for (int i = 0; i < DECODER_LAYERS; i++) {
        char original[32], diffusers[32];
        (void)snprintf(original, sizeof original, "%s%d.", own, i + 1);
        (void)snprintf(diffusers, sizeof diffusers, "decoder.layers.%d.", i);
        lamna_naming_pair(naming, original, diffusers);
    }
    lamna_naming_pair(naming, "taesd_encoder.", "encoder.layers.");
}

// transformers 5, and the first checkpoints, leave out "text_model.".
static void name_clip(lamna_naming *naming, const lamna_tensors *set) {
    (void)set;
    lamna_naming_drop(naming, "text_model.embeddings.position_ids");
    lamna_naming_drop(naming, "embeddings.position_ids");
    lamna_naming_drop(naming, "vision_model.");
    lamna_naming_drop(naming, "visual_projection.");
    lamna_naming_drop(naming, "logit_scale");
    lamna_naming_pair(naming, "text_projection.", "text_projection.");
    lamna_naming_pair(naming, "text_model.", "text_model.");
    lamna_naming_pair(naming, "", "text_model.");
}

typedef struct {
    lamna_part part;
    const char *marker; // a tensor that only this dialect has
    bool original;
    void (*name)(lamna_naming *, const lamna_tensors *);
    reshaper *before, *after; // each optional
} dialect;

static const dialect dialects[] = {
    {LAMNA_PART_UNET, "conv_out.weight", false, lamna_naming_as_is},
    {LAMNA_PART_UNET, "out.2.weight", true, lamna_naming_unet},
    {LAMNA_PART_UNET, "out2weight", true, lamna_naming_unet, restore_dots},
    {LAMNA_PART_VAE, "decoder.conv_norm_out.weight", false, name_diffusers_vae},
    {LAMNA_PART_VAE, "decoder.norm_out.weight", true, lamna_naming_vae, NULL, flatten_attention},
    {LAMNA_PART_VAE, "decoder.layers.0.weight", false, lamna_naming_as_is},
    {LAMNA_PART_VAE, "taesd_decoder.18.conv.4.weight", true, name_taesd},
    {LAMNA_PART_VAE, "18.conv.4.weight", true, name_taesd},
    {LAMNA_PART_TEXT_ENCODER, "text_model.embeddings.token_embedding.weight", false, name_clip},
    {LAMNA_PART_TEXT_ENCODER, "embeddings.token_embedding.weight", false, name_clip},
    {LAMNA_PART_TEXT_ENCODER, "token_embedding.weight", true, lamna_naming_open_clip, NULL, unfuse},
};

// Takes `set` over, and passes a NULL on.
static lamna_tensors *reshape(lamna_tensors *set, reshaper *each, lamna_error *err) {
    if (!set || !each) return set;
    lamna_tensors *made = lamna_tensors_derive(set, "reshaped", err);
    for (size_t i = 0; made && i < set->tensors.count; i++) {
        if (each(made, &set->tensors.items[i], err)) continue;
        lamna_tensors_close(made);
        made = NULL;
    }
    lamna_tensors_close(set);
    return made;
}

static lamna_tensors *translate(lamna_tensors *file, const char *prefix, const dialect *from,
                                lamna_error *err) {
    lamna_tensors *own = reshape(lamna_tensors_below(file, prefix, err), from->before, err);
    if (!own) return NULL;
    lamna_naming naming = {0};
    from->name(&naming, own);
    lamna_tensors *renamed = lamna_tensors_rename(own, &naming, LAMNA_DIFFUSERS, err);
    lamna_naming_release(&naming);
    lamna_tensors_close(own);
    return reshape(renamed, from->after, err);
}

static bool look_under(lamna_tensors *file, lamna_part part, const char *prefix,
                       lamna_found_network *out, lamna_error *err) {
    if (part == LAMNA_PART_TEXT_ENCODER_2) part = LAMNA_PART_TEXT_ENCODER;
    for (const dialect *d = dialects; !out->tensors && d < dialects + LAMNA_COUNT(dialects); d++) {
        if (d->part != part || !lamna_tensors_findf(file, "%s%s", prefix, d->marker)) continue;
        *out = (lamna_found_network){translate(file, prefix, d, err), prefix, d->original};
        if (!out->tensors) return lamna_fail_within(err, "%s", file->origin);
    }
    return true;
}

bool lamna_network_find(lamna_tensors *file, lamna_network_query query, lamna_found_network *out,
                        lamna_error *err) {
    *out = (lamna_found_network){0};
    if (query.ema) return look_under(file, query.part, ema_place, out, err);
    for (const char *const *place = places[query.part]; *place; place++)
        if (!look_under(file, query.part, *place, out, err)) return false;
    return !query.bare || look_under(file, query.part, "", out, err);
}

bool lamna_holds_unet(const lamna_tensors *file) {
    for (const dialect *d = dialects; d->part == LAMNA_PART_UNET; d++) {
        if (lamna_tensors_find(file, d->marker) ||
            lamna_tensors_findf(file, "%s%s", ema_place, d->marker))
            return true;
        for (const char *const *place = places[LAMNA_PART_UNET]; *place; place++)
            if (lamna_tensors_findf(file, "%s%s", *place, d->marker)) return true;
    }
    return false;
}
