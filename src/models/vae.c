#include "models/vae.h"

#include "models/layers.h"
#include "models/tiles.h"

#include <stdio.h>

#define AT(field) offsetof(lamna_vae_config, field)

static const lamna_config_key full_keys[] = {
    {"_class_name", "\"AutoencoderKL\""},
    {"latent_channels", "4", LAMNA_KEY_INT, AT(latents), 1, LAMNA_MAX_NUMBERS},
    {"block_out_channels", "[64]", LAMNA_KEY_INTS, AT(channels), 1, 8192},
    {"layers_per_block", "1", LAMNA_KEY_INTS, AT(blocks), 0, 16},
    {"up_block_types", "[\"UpDecoderBlock2D\"]", LAMNA_KEY_INTS, AT(kinds),
     .choices = "[\"UpDecoderBlock2D\"]"},
    {"down_block_types", "[\"DownEncoderBlock2D\"]", LAMNA_KEY_INTS, AT(encoder_kinds),
     .choices = "[\"DownEncoderBlock2D\"]"},
    {"use_quant_conv", "true", LAMNA_KEY_INT, AT(encoder_mixes), 0, 1},
    {"norm_num_groups", "32", LAMNA_KEY_INT, AT(groups), 1, 1024},
    {"mid_block_add_attention", "true", LAMNA_KEY_INT, AT(attends), 0, 1},
    {"use_post_quant_conv", "true", LAMNA_KEY_INT, AT(mixes), 0, 1},
    {"scaling_factor", "0.18215", LAMNA_KEY_NUMBER, AT(scale)},
    {"latents_mean", "null", LAMNA_KEY_NUMBERS, AT(mean)},
    {"latents_std", "null", LAMNA_KEY_NUMBERS, AT(spread)},
    {"act_fn", "\"silu\""},
    {"in_channels", "3"},
    {"out_channels", "3"},
    {"shift_factor", "null"},
};

static const lamna_config_key tiny_keys[] = {
    {"latent_channels", "4", LAMNA_KEY_INT, AT(latents), 1, LAMNA_MAX_NUMBERS},
    {"decoder_block_out_channels", "[64, 64, 64, 64]", LAMNA_KEY_INTS, AT(channels), 1, 8192},
    {"num_decoder_blocks", "[3, 3, 3, 1]", LAMNA_KEY_INTS, AT(blocks), 0, 16},
    {"encoder_block_out_channels", "[64, 64, 64, 64]", LAMNA_KEY_INTS, AT(encoder_channels), 1,
     8192},
    {"num_encoder_blocks", "[1, 3, 3, 3]", LAMNA_KEY_INTS, AT(encoder_blocks), 0, 16},
    {"scaling_factor", "1", LAMNA_KEY_NUMBER, AT(scale)},
    {"act_fn", "\"relu\""},
    {"in_channels", "3"},
    {"out_channels", "3"},
    {"shift_factor", "0"},
    {"upsample_fn", "\"nearest\""},
    {"upsampling_scaling_factor", "2"},
};

// The inert keys serve other programs: for tiling, for storing latents as bytes, or to work round
// an overflow that does not happen here.
static const lamna_config_table tables[] = {
    {full_keys, LAMNA_COUNT(full_keys), "force_upcast sample_size"},
    {tiny_keys, LAMNA_COUNT(tiny_keys),
     "block_out_channels force_upcast latent_magnitude latent_shift"},
};

bool lamna_vae_configure(const json_t *json, lamna_vae_config *c, lamna_error *err) {
    const char *kind = json_string_value(json_object_get(json, "_class_name"));
    bool tiny = kind && strcmp(kind, "AutoencoderTiny") == 0;
    if (!lamna_config_read(json, &tables[tiny], c, sizeof *c, err)) return false;
    c->tiny = tiny;

    int levels = c->channels.count;
    if (!levels) return lamna_fail(err, LAMNA_DAMAGED, "\"block_out_channels\" is not a list");
    if (c->scale == 0) return lamna_fail(err, LAMNA_DAMAGED, "\"scaling_factor\" is 0");
    for (int i = 0; i < levels && !tiny; i++)
        if (c->channels.items[i] % c->groups)
            return lamna_fail(err, LAMNA_DAMAGED, "\"norm_num_groups\" does not divide %d",
                              c->channels.items[i]);
    if (c->mean.count != c->spread.count)
        return lamna_fail(err, LAMNA_DAMAGED, "\"latents_mean\" and \"latents_std\" do not match");
    return lamna_config_check_count("latents_mean", c->mean.count, c->latents, err) &&
           lamna_config_check_count("up_block_types", c->kinds.count, levels, err) &&
           lamna_config_check_count("encoder_block_out_channels", c->encoder_channels.count, levels,
                                    err) &&
           lamna_config_check_count("num_encoder_blocks", c->encoder_blocks.count, levels, err) &&
           lamna_config_check_count(tiny ? "num_decoder_blocks" : "layers_per_block",
                                    c->blocks.count, levels, err);
}

// Between its norms, SDXL's decoder outgrows f16. So in f16 all that a norm will read is stored
// times this power of two, which costs no accuracy and which the norm takes out again.
static const double f16_damping = 0x1p-7;

typedef struct {
    lamna_graph *g;
    int groups;
    double damping;
} half; // the encoder or the decoder

// A layer from true values to damped ones. The factor joins the contraction, before any rounding.
static lamna_layer damping(const half *d, int64_t outputs, int kernel) {
    return (lamna_layer){outputs, kernel, .scale = d->damping};
}

// A layer from damped values to damped ones.
static lamna_layer damped(const half *d, int64_t outputs) {
    return (lamna_layer){outputs, .bias_scale = d->damping};
}

static lamna_value norm(const half *d, const char *name, lamna_value x) {
    double epsilon = 1e-6 * d->damping * d->damping;
    return lamna_affine(d->g, name, lamna_group_norm(d->g, x, d->groups, epsilon));
}

static lamna_value resnet(const half *d, int index, lamna_value x, int channels) {
    lamna_graph *g = d->g;
    const lamna_layer conv = damping(d, channels, 3);
    lamna_scope_push(g, "resnets.%d", index);

    lamna_value h = lamna_apply(g, "conv1", lamna_silu(g, norm(d, "norm1", x)), conv);
    if (lamna_dim(g, x, -1) != channels)
        x = lamna_apply(g, "conv_shortcut", x, damped(d, channels));
    x = lamna_add(g, lamna_apply(g, "conv2", lamna_silu(g, norm(d, "norm2", h)), conv), x);

    lamna_scope_pop(g);
    return x;
}

static lamna_value attention(const half *d, lamna_value x) {
    lamna_graph *g = d->g;
    int64_t channels = lamna_dim(g, x, -1);
    lamna_scope_push(g, "attentions.0");

    lamna_value h = norm(d, "group_norm", x);
    lamna_value q = lamna_linear(g, "to_q", h, channels);
    lamna_value k = lamna_linear(g, "to_k", h, channels);
    lamna_value v = lamna_linear(g, "to_v", h, channels);
    h = lamna_attend(g, q, k, v, 1, false);
    x = lamna_add(g, lamna_apply(g, "to_out.0", h, damping(d, channels, 1)), x);

    lamna_scope_pop(g);
    return x;
}

static half half_for(lamna_graph *g, const lamna_vae_config *c, lamna_value x) {
    return (half){g, c->groups, lamna_dtype_of(g, x) == LAMNA_F16 ? f16_damping : 1};
}

static lamna_value middle(const half *d, const char *name, lamna_value x, bool attends) {
    int channels = (int)lamna_dim(d->g, x, -1);
    lamna_scope_push(d->g, "%s.mid_block", name);
    x = resnet(d, 0, x, channels);
    if (attends) x = attention(d, x);
    x = resnet(d, 1, x, channels);
    lamna_scope_pop(d->g);
    return x;
}

// Returns the means, and then the logarithms of the variances.
static lamna_value encode_full(lamna_graph *g, const lamna_vae_config *c, lamna_value x) {
    const half d = half_for(g, c, x);
    int64_t moments = 2 * (int64_t)c->latents;

    x = lamna_apply(g, "encoder.conv_in", x, damping(&d, c->channels.items[0], 3));
    for (int level = 0; level < c->channels.count; level++) {
        int channels = c->channels.items[level];
        const lamna_layer halve = {channels, 3, 2, .bias_scale = d.damping, .pads_after = true};
        lamna_scope_push(g, "encoder.down_blocks.%d", level);
        for (int i = 0; i < c->blocks.items[level]; i++) x = resnet(&d, i, x, channels);
        if (level < c->channels.count - 1) x = lamna_apply(g, "downsamplers.0.conv", x, halve);
        lamna_scope_pop(g);
    }
    x = middle(&d, "encoder", x, c->attends);
    x = lamna_silu(g, norm(&d, "encoder.conv_norm_out", x));
    x = lamna_conv3x3(g, "encoder.conv_out", x, moments);
    return c->encoder_mixes ? lamna_linear(g, "quant_conv", x, moments) : x;
}

static lamna_value decode_full(lamna_graph *g, const lamna_vae_config *c, lamna_value x) {
    const half d = half_for(g, c, x);
    int top = c->channels.count - 1;

    if (c->mixes) x = lamna_linear(g, "post_quant_conv", x, c->latents);
    x = lamna_apply(g, "decoder.conv_in", x, damping(&d, c->channels.items[top], 3));
    x = middle(&d, "decoder", x, c->attends);
    for (int level = top; level >= 0; level--) {
        int channels = c->channels.items[level];
        lamna_scope_push(g, "decoder.up_blocks.%d", top - level);
        for (int i = 0; i <= c->blocks.items[level]; i++) x = resnet(&d, i, x, channels);
        if (level > 0) x = lamna_double_conv3x3(g, "upsamplers.0.conv", x, damped(&d, channels));
        lamna_scope_pop(g);
    }
    x = lamna_silu(g, norm(&d, "decoder.conv_norm_out", x));
    return lamna_conv3x3(g, "decoder.conv_out", x, 3);
}

static lamna_value relu(lamna_graph *g, lamna_value x) {
    return lamna_unary(g, LAMNA_FN_RELU, x);
}

static lamna_value tiny_block(lamna_graph *g, int index, lamna_value x) {
    int64_t channels = lamna_dim(g, x, -1);
    lamna_scope_push(g, "%d.conv", index);
    lamna_value h = relu(g, lamna_conv3x3(g, "0", x, channels));
    h = relu(g, lamna_conv3x3(g, "2", h, channels));
    x = relu(g, lamna_add(g, lamna_conv3x3(g, "4", h, channels), x));
    lamna_scope_pop(g);
    return x;
}

// Its layers are numbered in one sequence, in which activations and upsamplers count too.
static lamna_value decode_tiny(lamna_graph *g, const lamna_vae_config *c, lamna_value x) {
    int index = 2;
    char name[16];
    lamna_scope_push(g, "decoder.layers");

    lamna_value limited = lamna_unary(g, LAMNA_FN_TANH, lamna_scale(g, x, 1.0 / 3));
    // x - x turns an infinity, which the tanh would hide, into a NaN.
    x = lamna_add(g, lamna_scale(g, limited, 3), lamna_sub(g, x, x));
    x = relu(g, lamna_conv3x3(g, "0", x, c->channels.items[0]));
    for (int level = 0; level < c->channels.count; level++) {
        const lamna_layer grow = {.outputs = c->channels.items[level], .no_bias = true};
        for (int i = 0; i < c->blocks.items[level]; i++) x = tiny_block(g, index++, x);
        bool last = level == c->channels.count - 1;
        if (!last) index++;
        snprintf(name, sizeof name, "%d", index++);
        x = last ? lamna_conv3x3(g, name, x, 3) : lamna_double_conv3x3(g, name, x, grow);
    }

    lamna_scope_pop(g);
    return lamna_sub(g, lamna_scale(g, x, 2), lamna_scalar(g, 1));
}

static lamna_value encode_tiny(lamna_graph *g, const lamna_vae_config *c, lamna_value x) {
    int index = 0;
    char name[16];
    lamna_scope_push(g, "encoder.layers");

    x = lamna_scale(g, lamna_add(g, x, lamna_scalar(g, 1)), 0.5);
    for (int level = 0; level < c->channels.count; level++) {
        const lamna_layer enter = {c->encoder_channels.items[level], 3, level ? 2 : 1, level > 0};
        snprintf(name, sizeof name, "%d", index++);
        x = lamna_apply(g, name, x, enter);
        for (int i = 0; i < c->encoder_blocks.items[level]; i++) x = tiny_block(g, index++, x);
    }
    snprintf(name, sizeof name, "%d", index);
    x = lamna_conv3x3(g, name, x, c->latents);

    lamna_scope_pop(g);
    return x;
}

static lamna_value encode(lamna_graph *g, const void *config, lamna_value x) {
    const lamna_vae_config *c = config;
    return (c->tiny ? encode_tiny : encode_full)(g, c, x);
}

static lamna_value decode(lamna_graph *g, const void *config, lamna_value x) {
    const lamna_vae_config *c = config;
    return (c->tiny ? decode_tiny : decode_full)(g, c, x);
}

static lamna_value per_channel(lamna_graph *g, const lamna_numbers *numbers) {
    return lamna_constant(g, (lamna_type){LAMNA_F32, LAMNA_SHAPE(numbers->count)}, numbers->items);
}

lamna_value lamna_vae_encode(lamna_graph *g, const lamna_vae_config *c, lamna_value picture,
                             lamna_dtype dtype) {
    const lamna_tile_grid tiling = {(int64_t)c->tile * lamna_vae_factor(c), c->tile, encode, c};
    lamna_value x = lamna_cast(g, picture, dtype);
    x = c->tile ? lamna_in_tiles(g, x, &tiling) : encode(g, c, x);
    if (c->tiny) return lamna_scale(g, lamna_cast(g, x, LAMNA_F32), c->scale);

    lamna_value mean = lamna_cast(g, lamna_slice(g, x, -1, 0, c->latents), LAMNA_F32);
    lamna_value power = lamna_cast(g, lamna_slice(g, x, -1, c->latents, c->latents), LAMNA_F32);
    power = lamna_binary(g, LAMNA_FN_MAX, power, lamna_scalar(g, -30));
    power = lamna_binary(g, LAMNA_FN_MIN, power, lamna_scalar(g, 20));
    lamna_value deviation = lamna_unary(g, LAMNA_FN_EXP, lamna_scale(g, power, 0.5));
    if (c->mean.count) {
        mean =
            lamna_div(g, lamna_sub(g, mean, per_channel(g, &c->mean)), per_channel(g, &c->spread));
        deviation = lamna_div(g, deviation, per_channel(g, &c->spread));
    }
    return lamna_join(g, lamna_scale(g, mean, c->scale), lamna_scale(g, deviation, c->scale), -1);
}

lamna_value lamna_vae_decode(lamna_graph *g, const lamna_vae_config *c, lamna_value latent,
                             lamna_dtype dtype) {
    lamna_value z = lamna_scale(g, latent, 1.0 / c->scale);
    if (c->mean.count)
        z = lamna_add(g, lamna_mul(g, z, per_channel(g, &c->spread)), per_channel(g, &c->mean));
    const lamna_tile_grid tiling = {c->tile, (int64_t)c->tile * lamna_vae_factor(c), decode, c};
    z = lamna_cast(g, z, dtype);
    return c->tile ? lamna_in_tiles(g, z, &tiling) : decode(g, c, z);
}
