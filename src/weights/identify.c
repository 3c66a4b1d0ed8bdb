#include "weights/identify.h"

// Parts of names, any one of which decides.
typedef const char *const marks[9];

static bool bears(const lamna_tensors *set, marks wanted) {
    for (size_t i = 0; i < lamna_tensors_count(set); i++)
        for (const char *const *mark = wanted; *mark; mark++)
            if (strstr(lamna_tensors_at(set, i)->name, *mark)) return true;
    return false;
}

static const struct {
    lamna_weights_kind kind;
    marks marks;
} kinds[] = {
    {{"lora", "a LoRA", "pass it with --lora, beside a checkpoint"},
     {"lora_down", "lora.down", "lora_A", "lora_linear_layer", "lora_unet_", "lora_te", "hada_w1",
      "lokr_w"}},
    {{"embedding", "a textual inversion", "put it in the folder that --embeddings names"},
     {"string_to_param", "emb_params"}},
    {{"controlnet", "a ControlNet", "pass it with --control, beside a checkpoint"},
     {"zero_convs.", "controlnet_down_blocks."}},
    {{"vae", "a VAE", "pass it with --vae, beside a checkpoint"},
     {"decoder.conv_in.", "decoder.layers.3.conv.", "18.conv.4.weight"}},
    {{"text-encoder", "a text encoder alone", "name a whole checkpoint"},
     {"token_embedding.weight", "encoder.block.0.layer.0.SelfAttention"}},
    {{"embedding", "a textual inversion", "put it in the folder that --embeddings names"},
     {"clip_g", "clip_l"}},
    {{"language-model", "a language model", "name a Stable Diffusion checkpoint"},
     {"embed_tokens.weight", "tok_embeddings.weight"}},
    {{"upscaler", "an upscaler", "pass it to `lamna upscale`, or with --hires-upscaler"},
     {".rdb1.", ".RDB1.", "conv_after_body."}},
};

const lamna_weights_kind *lamna_identify_kind(const lamna_tensors *set) {
    static const lamna_weights_kind unknown = {"tensors", "a file of tensors without a UNet",
                                               "name a Stable Diffusion checkpoint"};
    for (size_t i = 0; i < LAMNA_COUNT(kinds); i++)
        if (bears(set, kinds[i].marks)) return &kinds[i].kind;
    return &unknown;
}

// Later families reuse the blocks of earlier ones, so they stand first.
static const struct {
    const char *name;
    marks marks;
} families[] = {
    {"HunyuanVideo", {"individual_token_refiner"}},
    {"Wan video", {"head.modulation", "condition_embedder.time_proj"}},
    {"LTX-Video", {"patchify_proj."}},
    {"Mochi video", {"t5_yproj.", "time_embed.pooler."}},
    {"CogVideoX", {"patch_embed.text_proj."}},
    {"Stable Video Diffusion", {".time_stack.", ".temporal_res_block."}},
    {"AnimateDiff video", {"motion_modules"}},
    {"ModelScope video", {".temp_convs.", ".temopral_conv."}},
    {"Qwen-Image", {"transformer_blocks.0.img_mod."}},
    {"HiDream", {"double_stream_blocks."}},
    {"AuraFlow", {"double_layers.", "joint_transformer_blocks."}},
    {"FLUX", {"double_blocks", "single_blocks", "single_transformer_blocks"}},
    {"Stable Diffusion 3", {"joint_blocks", "norm1_context."}},
    {"Lumina or Z-Image", {"cap_embedder."}},
    {"PixArt or Sana", {"adaln_single.", "y_embedder.y_embedding"}},
    {"Hunyuan-DiT", {"text_embedding_padding"}},
    {"Stable Cascade", {"clip_txt_mapper.", "effnet_mapper."}},
    {"Playground 2.5", {"edm_mean"}},
    {"CosXL", {"edm_vpred."}},
    {"Stable unCLIP", {"noise_augmentor."}},
};

const char *lamna_identify_foreign(const lamna_tensors *set) {
    for (size_t i = 0; i < LAMNA_COUNT(families); i++)
        if (bears(set, families[i].marks)) return families[i].name;
    return NULL;
}

bool lamna_identify_check(const lamna_tensors *set, lamna_error *err) {
    static marks quantised = {".weight_scale", ".scale_weight", ".absmax", ".SCB", ".qweight"};
    const char *origin = lamna_tensors_origin(set), *family = lamna_identify_foreign(set);
    if (family)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "%s belongs to the %s family; " LAMNA_FAMILIES_RUN, origin, family);
    if (bears(set, quantised))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "%s holds weights quantised with separate scales; use the model's fp16 "
                          "or plain fp8 version",
                          origin);
    return true;
}
