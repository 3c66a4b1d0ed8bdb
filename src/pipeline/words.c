#include "pipeline/words.h"

#include "base/mapping.h"

// Token ids beyond every vocabulary: a block of them for each inversion.
enum { FIRST_ID = 1 << 24, BLOCK = 128, MAX_VECTORS = LAMNA_CHUNK_LENGTH - 2 };

static bool chunk_wording(const lamna_words *words, const lamna_wording *wording, size_t encoder,
                          lamna_chunk_list *out, lamna_error *err) {
    return lamna_prompt_chunk(wording, words->model->encoders[encoder].tokenizer,
                              words->names.items, words->names.count, out, err);
}

// Chunks every wording for every encoder into `all`, and notes the longest.
static bool chunk_all(lamna_words *words, lamna_chunk_list *all, lamna_error *err) {
    all->count = words->chunks = 0;
    for (const lamna_prompt *p = words->prompts; p < words->prompts + words->prompt_count; p++)
        for (size_t i = 0; i < p->wordings.count; i++)
            for (size_t encoder = 0; encoder < words->model->encoder_count; encoder++) {
                size_t before = all->count;
                if (!chunk_wording(words, &p->wordings.items[i], encoder, all, err)) return false;
                words->chunks = LAMNA_MAX(words->chunks, all->count - before);
            }
    return true;
}

// The trainers' names for the vectors: AUTOMATIC1111's two, and in diffusers the token itself.
static const lamna_tensor *lone_vectors(const lamna_tensors *file) {
    const lamna_tensor *found = lamna_tensors_find(file, "emb_params");
    for (size_t i = 0; !found && i < lamna_tensors_count(file); i++) {
        const lamna_tensor *tensor = lamna_tensors_at(file, i);
        if (lamna_tensors_count(file) == 1 || strstr(tensor->name, "string_to_param.") != NULL)
            found = tensor;
    }
    return found;
}

static int64_t width_of(const lamna_tensor *vectors) {
    return vectors && vectors->shape.rank ? lamna_shape_dim(vectors->shape, -1) : 0;
}

static bool open_inversion(const lamna_model *model, const char *path, lamna_inversion *out,
                           int32_t *count, lamna_error *err) {
    if (!lamna_tensors_open(path, &out->file, err)) return false;
    out->vectors[1] = lamna_tensors_find(out->file, "clip_g");
    out->vectors[0] =
        out->vectors[1] ? lamna_tensors_find(out->file, "clip_l") : lone_vectors(out->file);
    if (lamna_is_refiner(model) && out->vectors[1]) {
        out->vectors[0] = out->vectors[1];
        out->vectors[1] = NULL;
    }
    const int64_t width = width_of(out->vectors[0]);
    if (!width) return lamna_fail(err, LAMNA_DAMAGED, "%s is not a textual inversion", path);

    int64_t rows = lamna_shape_count(out->vectors[0]->shape) / width;
    bool fits = (out->vectors[1] != NULL) == (model->encoder_count == 2);
    for (size_t i = 0; fits && i < model->encoder_count; i++)
        fits = out->vectors[i] && width_of(out->vectors[i]) == model->encoders[i].config.width &&
               lamna_shape_count(out->vectors[i]->shape) == rows * width_of(out->vectors[i]);
    const char *family = width == 1024 ? "SD 2.1" : "SD 1.5";
    if (!fits)
        return lamna_fail(err, LAMNA_INVALID,
                          "%s is a textual inversion for %s, %lld wide, and does not fit this %s "
                          "model: take its name out of the prompt",
                          path, out->vectors[1] ? "SDXL" : family, (long long)width,
                          model->family_title);
    if (rows < 1 || rows > MAX_VECTORS)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "%s has %lld vectors, and a chunk holds 1 to %d",
                          path, (long long)rows, MAX_VECTORS);
    *count = (int32_t)rows;
    return true;
}

// An inversion's block of ids gives its place on the shelf. Returns its place in the lists.
static size_t inversion_of(const lamna_words *words, int32_t id) {
    size_t i = 0;
    while (words->names.items[i].first / BLOCK != id / BLOCK) i++;
    return i;
}

static bool mentions(const char *text, const char *name) {
    return text && strcasestr(text, name);
}

// Only the tokens tell a name from a part of a word. So each file that a prompt may name stands in
// as one token at first, and is opened if that token turns up.
static bool open_inversions(lamna_words *words, const lamna_request *request, lamna_chunk_list *all,
                            lamna_error *err) {
    if (!lamna_shelf_read(request->embeddings, &words->shelf, err)) return false;
    for (size_t i = 0; i < words->shelf.items.count; i++) {
        const char *name = words->shelf.items.items[i].name;
        if (!mentions(request->prompt, name) && !mentions(request->negative_prompt, name)) continue;
        lamna_prompt_embedding token = {name, FIRST_ID + BLOCK * (int32_t)i, 1};
        if (!LAMNA_PUSH(words->inversions, err, (lamna_inversion){0}) ||
            !LAMNA_PUSH(words->names, err, token))
            return false;
    }
    if (!chunk_all(words, all, err)) return false;

    for (size_t t = 0; t < all->count * LAMNA_CHUNK_LENGTH; t++) {
        int32_t id = all->items[t / LAMNA_CHUNK_LENGTH].ids[t % LAMNA_CHUNK_LENGTH];
        if (id < FIRST_ID) continue;
        size_t i = inversion_of(words, id);
        const char *path = words->shelf.items.items[(id - FIRST_ID) / BLOCK].path;
        if (!words->inversions.items[i].file &&
            !open_inversion(words->model, path, &words->inversions.items[i],
                            &words->names.items[i].count, err))
            return false;
    }
    return true;
}

static bool add_prompt(lamna_words *words, const char *what, const char *text, int steps,
                       lamna_error *err) {
    lamna_prompt *prompt = &words->prompts[words->prompt_count++];
    if (!lamna_prompt_parse(text ? text : "", steps, prompt, err))
        return lamna_fail_within(err, "%s", what);
    if (prompt->warning) lamna_notify(words->model->session, "%s", prompt->warning);
    return true;
}

bool lamna_words_read(const lamna_model *model, const lamna_request *request, bool guided,
                      lamna_words *out, lamna_error *err) {
    bool negative = lamna_text_given(request->negative_prompt);
    out->model = model;
    out->length = LAMNA_CHUNK_LENGTH;
    out->negative_is_zero = guided && !negative && model->index.empty_is_zero;
    if (negative && !guided)
        lamna_notify(model->session, "The negative prompt has no effect %s.",
                     model->unet.guidance_width ? "on a latent consistency model"
                                                : "unless the guidance is above 1");

    if (guided &&
        !add_prompt(out, "the negative prompt", request->negative_prompt, request->steps, err))
        return false;
    if (!add_prompt(out, "the prompt", request->prompt, request->steps, err)) return false;

    lamna_chunk_list all = {0};
    bool ok = !lamna_text_given(request->embeddings) || open_inversions(out, request, &all, err);
    ok = ok && chunk_all(out, &all, err);
    lamna_free(all.items);
    return ok;
}

void lamna_words_release(lamna_words *words) {
    for (size_t i = 0; i < words->prompt_count; i++) lamna_prompt_release(&words->prompts[i]);
    for (size_t i = 0; i < words->inversions.count; i++)
        lamna_tensors_close(words->inversions.items[i].file);
    lamna_free(words->inversions.items);
    lamna_free(words->names.items);
    lamna_shelf_release(&words->shelf);
}

bool lamna_words_agree(const lamna_words *words, int step, int other) {
    for (size_t i = 0; i < words->prompt_count; i++)
        if (words->prompts[i].wording_at[step] != words->prompts[i].wording_at[other]) return false;
    return true;
}

// The rest of the chunk stays. A text encoder is causal, so that changes nothing before it.
static void take_ids(const lamna_words *words, size_t encoder, const lamna_prompt *prompt,
                     lamna_chunk *chunk) {
    const bool positive = prompt == &words->prompts[words->prompt_count - 1];
    const int32_t *ids = (positive ? words->given->prompt : words->given->negative)[encoder];
    const int32_t end = chunk->ids[chunk->end];
    for (int i = words->length; ids && i-- > 0;) {
        chunk->ids[i] = ids[i];
        if (ids[i] == end) chunk->end = i;
    }
}

bool lamna_words_chunk(const lamna_words *words, size_t encoder, int step, lamna_chunk_list *out,
                       lamna_error *err) {
    const lamna_chunk empty = lamna_chunk_empty(words->model->encoders[encoder].tokenizer);
    for (const lamna_prompt *p = words->prompts; p < words->prompts + words->prompt_count; p++) {
        size_t end = out->count + words->chunks;
        if (!chunk_wording(words, &p->wordings.items[p->wording_at[step]], encoder, out, err))
            return false;
        while (out->count < end)
            if (!LAMNA_PUSH(*out, err, empty)) return false;
        if (words->given) take_ids(words, encoder, p, &out->items[end - 1]);
    }
    return true;
}

bool lamna_words_look_up(const lamna_words *words, size_t encoder, const lamna_chunk_list *chunks,
                         float *out, lamna_error *err) {
    const lamna_text_encoder *e = &words->model->encoders[encoder];
    const lamna_weight_source source =
        lamna_tensors_source(lamna_model_tensors(words->model, e->part));
    size_t width = (size_t)e->config.width;
    lamna_host_tensor table = {0};
    if (!source.find(source.context, LAMNA_CLIP_TOKEN_TABLE,
                     LAMNA_SHAPE(e->config.vocabulary, e->config.width), &table, err))
        return false;

    for (size_t t = 0; t < chunks->count * LAMNA_CHUNK_LENGTH; t++, out += width) {
        const int32_t *ids = chunks->items[t / LAMNA_CHUNK_LENGTH].ids;
        int32_t id = ids[t % LAMNA_CHUNK_LENGTH];
        if (t % LAMNA_CHUNK_LENGTH && id == ids[t % LAMNA_CHUNK_LENGTH - 1]) {
            memcpy(out, out - width, width * sizeof *out); // most of a chunk is padding
        } else if (id >= FIRST_ID) {
            const lamna_inversion *own = &words->inversions.items[inversion_of(words, id)];
            lamna_tensor_read(&own->vectors[encoder]->host, out, LAMNA_F32,
                              (size_t)(id % BLOCK) * width, width);
            if (!lamna_mapping_check(own->vectors[encoder]->host.data, err)) return false;
        } else if (id < e->config.vocabulary) {
            lamna_tensor_read(&table, out, LAMNA_F32, (size_t)id * width, width);
        } else {
            return lamna_fail(err, LAMNA_DAMAGED,
                              "the tokenizer gives token %d, but %s has a \"vocab_size\" of %d: "
                              "they come from different models",
                              id, lamna_part_name(e->part), e->config.vocabulary);
        }
    }
    return lamna_mapping_check(table.data, err);
}
