// Converting lives here because a folder needs the tokenizer's files as well as the weights.
#include <lamna/files.h>

#include "base/share.h"
#include "base/sized.h"
#include "base/text.h"
#include "text/clip_tokenizer.h"
#include "weights/export.h"
#include "weights/json.h"
#include "weights/network.h"
#include "weights/sources.h"
#include "weights/write.h"

typedef struct {
    const char *name, *ending; // of its files of weights
    bool (*write)(const lamna_writer *, const lamna_tensors *, lamna_error *);
    bool folder, shark; // whether it has SHARK's names
} format;

static const format formats[] = {
    {"diffusers", ".safetensors", lamna_write_safetensors, .folder = true},
    {"shark", ".irpa", lamna_write_irpa, .folder = true, .shark = true},
    {"safetensors", ".safetensors", lamna_write_safetensors},
    {"irpa", ".irpa", lamna_write_irpa, .shark = true},
};

static const struct {
    const char *name;
    lamna_dtype dtype;
} precisions[] = {{"fp32", LAMNA_F32}, {"fp16", LAMNA_F16}, {"bf16", LAMNA_BF16}};

typedef struct {
    lamna_convert_options options;
    const format *format;
    const lamna_dtype *precision;
    const char *from;
    lamna_checkpoint *checkpoint;
} conversion;

static bool choose_format(conversion *c, const char *to, lamna_error *err) {
    static const char *const never_written[] = {".ckpt", ".pt", ".pth", ".bin", ".gguf", ".onnx"};
    const char *name = c->options.format;
    for (const format *f = formats; f < formats + LAMNA_COUNT(formats); f++)
        if (name ? strcmp(name, f->name) == 0 : !f->folder && lamna_ends_with(to, f->ending))
            c->format = f;
    if (c->format) return true;
    if (name)
        return lamna_fail(err, LAMNA_INVALID,
                          "there is no format \"%s\"; choose diffusers, safetensors, irpa or shark",
                          name);
    for (size_t i = 0; i < LAMNA_COUNT(never_written); i++)
        if (lamna_ends_with(to, never_written[i]))
            return lamna_fail(
                err, LAMNA_INVALID,
                "Lamna does not write %s files; name a .safetensors or .irpa file, or a folder",
                never_written[i]);
    c->format = &formats[0];
    return true;
}

static bool choose_precision(conversion *c, lamna_error *err) {
    const char *name = c->options.precision;
    for (size_t i = 0; name && i < LAMNA_COUNT(precisions); i++)
        if (strcmp(name, precisions[i].name) == 0) c->precision = &precisions[i].dtype;
    return !name || c->precision ||
           lamna_fail(err, LAMNA_INVALID, "there is no precision \"%s\"; choose fp32, fp16 or bf16",
                      name);
}

// Takes the set over, and fails where it is NULL.
static bool write_set(const conversion *c, lamna_tensors *set, const char *path, lamna_error *err) {
    lamna_writer writer = {NULL, c->precision, c->options.cancelled, c->options.context};
    bool ok = set && lamna_draft_open(path, &writer.draft, err) &&
              c->format->write(&writer, set, err) &&
              lamna_draft_commit(writer.draft, LAMNA_KEEP, err);
    lamna_draft_close(writer.draft);
    lamna_tensors_close(set);
    return ok;
}

static bool write_network(const conversion *c, lamna_part part, const char *folder,
                          lamna_error *err) {
    const char *stem = part <= LAMNA_PART_VAE ? "diffusion_pytorch_model" : "model";
    char *path = lamna_format(err, "%s/%s%s", folder, stem, c->format->ending);
    bool ok = path && write_set(c, lamna_export_network(c->checkpoint, part, c->format->shark, err),
                                path, err);
    lamna_free(path);
    return ok;
}

static bool copy_if_there(const char *from_folder, const char *to_folder, const char *name,
                          lamna_error *err) {
    lamna_mapping bytes = {0};
    char *from = lamna_format(err, "%s/%s", from_folder, name),
         *to = lamna_format(err, "%s/%s", to_folder, name);
    bool ok = from && to &&
              (!lamna_file_exists(from) ||
               (lamna_file_map(from, &bytes, err) &&
                lamna_file_write(to, bytes.data, bytes.size, LAMNA_KEEP, err)));
    lamna_file_unmap(&bytes);
    lamna_free(from);
    lamna_free(to);
    return ok;
}

static bool write_tokenizer(const lamna_component *tokenizer, const char *folder,
                            lamna_error *err) {
    static const char *const files[] = {"vocab.json",
                                        "merges.txt",
                                        "tokenizer.json",
                                        "added_tokens.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json"};
    if (!tokenizer->folder) {
        bool zero = strcmp(lamna_json_text(tokenizer->config, "pad_token"), "!") == 0;
        return lamna_clip_tokenizer_export(zero ? LAMNA_PAD_WITH_ZERO : LAMNA_PAD_WITH_END, folder,
                                           err);
    }
    for (size_t i = 0; i < LAMNA_COUNT(files); i++)
        if (!copy_if_there(tokenizer->folder, folder, files[i], err)) return false;
    return true;
}

// transformers loads a network in the type that its config names.
static bool write_component(const conversion *c, lamna_part part, const char *top,
                            lamna_error *err) {
    const lamna_component *component = &c->checkpoint->parts[part];
    if (c->precision) {
        json_object_del(component->config, "dtype");
        json_object_del(component->config, "torch_dtype");
    }
    char *folder = lamna_format(err, "%s/%s", top, lamna_part_name(part));
    bool ok = folder && lamna_folder_create(folder, err);
    if (part == LAMNA_PART_TOKENIZER || part == LAMNA_PART_TOKENIZER_2)
        ok = ok && write_tokenizer(component, folder, err);
    else
        ok = ok &&
             lamna_json_write_in(folder, lamna_part_config_file(part), component->config, err) &&
             (!component->tensors || write_network(c, part, folder, err));
    lamna_free(folder);
    return ok;
}

// The x4 upscaler has a second scheduler. A single file holds none, and there it has the first's
// betas.
static bool write_low_res_scheduler(const conversion *c, json_t *index, const char *top,
                                    lamna_error *err) {
    const lamna_component *parts = c->checkpoint->parts;
    if (!json_is_integer(json_object_get(parts[LAMNA_PART_UNET].config, "num_class_embeds")))
        return true;
    json_t *own = NULL;
    char *folder = lamna_format(err, "%s/low_res_scheduler", top);
    bool ok = folder && lamna_folder_create(folder, err) &&
              lamna_json_read_in(c->from, "low_res_scheduler/scheduler_config.json", &own, err) &&
              lamna_json_write_in(folder, "scheduler_config.json",
                                  own ? own : parts[LAMNA_PART_SCHEDULER].config, err) &&
              lamna_json_set(index, "low_res_scheduler",
                             json_pack("[ss]", "diffusers", "DDPMScheduler"), err);
    json_decref(own);
    lamna_free(folder);
    return ok;
}

static bool write_folder(const conversion *c, const char *to, lamna_error *err) {
    const json_t *hints = c->checkpoint->hints;
    json_t *index = lamna_export_index(c->checkpoint, err);
    lamna_handle hold = {0};
    char *draft = index ? lamna_folder_draft(to, &hold, err) : NULL;
    bool ok =
        draft && write_low_res_scheduler(c, index, draft, err) &&
        lamna_json_write_in(draft, "model_index.json", index, err) &&
        (json_object_size(hints) == 0 || lamna_json_write_in(draft, "lamna.json", hints, err));
    for (lamna_part part = 0; ok && part < LAMNA_PART_COUNT; part++)
        if (c->checkpoint->parts[part].config) ok = write_component(c, part, draft, err);
    ok = ok && lamna_file_move(draft, to, err);
    if (draft && !ok) lamna_folder_remove(draft);
    lamna_handle_close(&hold);
    lamna_free(draft);
    json_decref(index);
    return ok;
}

// A single file has no room for a vocabulary: whoever reads it takes CLIP's.
static bool check_vocabulary(const lamna_checkpoint *checkpoint, lamna_error *err) {
    enum { CLIP_TOKENS = 49408 };
    for (int i = 0; i < 2; i++) {
        const char *folder = checkpoint->parts[LAMNA_PART_TOKENIZER + i].folder;
        lamna_clip_tokenizer *tokenizer;
        if (!folder) continue;
        if (!lamna_clip_tokenizer_open(folder, &tokenizer, err)) return false;
        int32_t count = lamna_clip_tokenizer_marks(tokenizer).count;
        lamna_clip_tokenizer_close(tokenizer);
        if (count != CLIP_TOKENS)
            return lamna_fail(
                err, LAMNA_UNSUPPORTED,
                "%s is a vocabulary of its own, which a single file cannot hold; convert "
                "this model to a folder",
                folder);
    }
    return true;
}

static bool convert_checkpoint(conversion *c, const char *from, const char *to, lamna_error *err) {
    lamna_checkpoint_options options = {c->options.vae, c->options.ema,
                                        .partial = !c->format->folder};
    if (!lamna_checkpoint_open(from, &options, &c->checkpoint, err)) return false;
    if (c->checkpoint->parts[LAMNA_PART_UNET].tensors->invent)
        return lamna_fail(err, LAMNA_INVALID,
                          "seeded weights are made as they are used; name a file or a folder");
    for (size_t i = 0; c->options.notice && i < c->checkpoint->notices.count; i++)
        c->options.notice(c->options.context, c->checkpoint->notices.items[i]);
    if (c->format->folder) return write_folder(c, to, err);
    return check_vocabulary(c->checkpoint, err) &&
           write_set(c, lamna_export_whole(c->checkpoint, !c->format->shark, err), to, err);
}

static bool convert(conversion *c, const char *from, const char *to, lamna_error *err) {
    if (lamna_file_exists(to))
        return lamna_fail(err, LAMNA_BUSY, "%s exists already; remove it or choose another name",
                          to);
    lamna_tensors *file = NULL;
    bool one_file = !c->format->folder && lamna_file_exists(from) && !lamna_is_folder(from);
    if (one_file && !lamna_tensors_open(from, &file, err)) return false;
    if (file && !lamna_holds_unet(file) && !c->options.vae && !c->options.ema)
        return write_set(c, file, to, err);
    lamna_tensors_close(file);
    return convert_checkpoint(c, from, to, err);
}

bool lamna_convert_weights(const char *from, const char *to, const lamna_convert_options *options,
                           lamna_error *err) {
    conversion c = {.from = from};
    int length = (int)strlen(to);
    while (length > 1 && to[length - 1] == '/') length--;
    char *path = lamna_format(err, "%.*s", length, to);
    bool ok = path && lamna_struct_read(&c.options, sizeof c.options, options, err) &&
              choose_format(&c, path, err) && choose_precision(&c, err) &&
              convert(&c, from, path, err);
    lamna_checkpoint_close(c.checkpoint);
    lamna_free(path);
    return ok;
}
