#include "pipeline/language_model.h"

#include "base/text.h"
#include "models/llama_config.h"
#include "weights/folder.h"
#include "weights/json.h"
#include "weights/seeded.h"

#include <math.h>

static double number_in(const json_t *object, const char *key, double usual, double most) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? fmin(fmax(json_number_value(value), 0), most) : usual;
}

// As transformers reads generation_config.json: without "do_sample" a model is greedy.
static void read_sampling(const json_t *generation, lamna_chat_request *out) {
    *out = (lamna_chat_request){sizeof *out};
    out->repetition_penalty = number_in(generation, "repetition_penalty", 1, 100);
    out->top_p = 1;
    if (!json_is_true(json_object_get(generation, "do_sample"))) return;
    out->temperature = number_in(generation, "temperature", 1, 100);
    out->top_k = (int)number_in(generation, "top_k", 50, LAMNA_MOST_TOKENS);
    out->top_p = number_in(generation, "top_p", 1, 1);
    out->min_p = number_in(generation, "min_p", 0, 1);
}

// "eos_token_id" is one id or a list of them.
static bool read_endings(const json_t *config, lamna_vocabulary *v, lamna_error *err) {
    const json_t *given = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < LAMNA_MAX(json_array_size(given), 1); i++) {
        const json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        if (json_is_integer(id) && !lamna_vocabulary_end_at(v, json_integer_value(id), err))
            return false;
    }
    return true;
}

static bool configure(const json_t *config, lamna_language_model *out, lamna_error *err) {
    out->family = lamna_llama_family(config);
    return lamna_llama_configure(config, &out->config, err);
}

static bool open_folder(const char *folder, lamna_language_model *out, lamna_error *err) {
    json_t *config = NULL, *generation = NULL;
    bool ok = lamna_json_read_in(folder, "config.json", &config, err) &&
              lamna_json_read_in(folder, "generation_config.json", &generation, err);
    if (ok && !config)
        ok = lamna_fail(err, LAMNA_NOT_FOUND,
                        "%s is not a language model, since it has no config.json; name such a "
                        "folder, or a GGUF file",
                        folder);
    ok = ok && (configure(config, out, err) || lamna_fail_within(err, "%s/config.json", folder)) &&
         lamna_vocabulary_read_folder(&out->vocabulary, folder, err) &&
         (read_endings(json_object_get(generation, "eos_token_id") ? generation : config,
                       &out->vocabulary, err) ||
          lamna_fail_within(err, "%s", folder)) &&
         lamna_tensors_open_folder(folder, &out->tensors, err);
    read_sampling(generation, &out->sampling);
    json_decref(config);
    json_decref(generation);
    return ok;
}

static bool slow_rotation(const lamna_tensor *divisors, lamna_llama_config *config,
                          lamna_error *err) {
    float values[LAMNA_COUNT(config->frequencies)];
    int count = config->head_width / 2;
    bool ok = lamna_shape_count(divisors->shape) == count;
    if (ok) lamna_tensor_read(&divisors->host, values, LAMNA_F32, 0, (size_t)count);
    for (int i = 0; ok && i < count; i++)
        if ((ok = values[i] > 0)) config->frequencies[i] /= values[i];
    return ok || lamna_fail(err, LAMNA_DAMAGED,
                            "rope_freqs.weight does not fit the model's heads; download it again");
}

bool lamna_language_model_read(const lamna_gguf *gguf, lamna_language_model *out,
                               lamna_error *err) {
    lamna_gguf_llama found = {0};
    bool ok = lamna_gguf_translate(gguf, &found, err) && configure(found.config, out, err) &&
              (!found.divisors || slow_rotation(found.divisors, &out->config, err)) &&
              lamna_vocabulary_read_gguf(&out->vocabulary, gguf->metadata, err);
    out->config.interleaved = found.interleaved;
    out->config.qkv_bias = found.has_qkv_bias;
    out->tensors = found.tensors;
    read_sampling(found.generation, &out->sampling);
    json_decref(found.config);
    json_decref(found.generation);
    return ok;
}

static bool sniff_gguf(const char *path, bool *is_gguf, lamna_error *err) {
    lamna_mapping bytes = {0};
    if (!lamna_file_map(path, &bytes, err)) return false;
    *is_gguf = lamna_is_gguf(bytes);
    lamna_file_unmap(&bytes);
    return true;
}

static bool open_file(const char *path, lamna_language_model *out, lamna_error *err) {
    bool is_gguf;
    if (!sniff_gguf(path, &is_gguf, err)) return false;
    // The reader of the other formats knows what people pass by mistake.
    if (!is_gguf)
        return lamna_tensors_open(path, &out->tensors, err) &&
               lamna_fail(err, LAMNA_UNSUPPORTED,
                          "%s holds weights without a config or a tokenizer; name a language "
                          "model's folder, or a GGUF file",
                          path);
    lamna_gguf gguf = {0};
    bool ok = lamna_gguf_open(path, &gguf, err) &&
              (lamna_language_model_read(&gguf, out, err) || lamna_fail_within(err, "%s", path));
    lamna_gguf_release(&gguf);
    return ok;
}

// Llama 2 7B has the sizes that a config is taken to have where it gives none.
static bool make_seeded(const char *name, lamna_language_model *out, lamna_error *err) {
    if (strcmp(name, "llama2-7b") != 0)
        return lamna_fail(err, LAMNA_INVALID,
                          "there is no seeded language model \"%s\"; use seeded:llama2-7b", name);
    json_t *config = json_pack("{ss si sf}", "model_type", "llama", "max_position_embeddings", 4096,
                               "rms_norm_eps", 1e-5);
    bool ok = lamna_json_made(config, err) && configure(config, out, err) &&
              lamna_vocabulary_of_bytes(&out->vocabulary, err) &&
              (out->tensors = lamna_tensors_seeded("seeded llama2-7b", 0, err));
    out->vocabulary.chat_template = "[INST] <<SYS>>"; // the marks of Llama 2's
    read_sampling(NULL, &out->sampling);
    json_decref(config);
    return ok;
}

bool lamna_language_model_open(const char *path, lamna_language_model *out, lamna_error *err) {
    const char *seeded = lamna_after(path, "seeded:");
    if (seeded) return make_seeded(seeded, out, err);
    return lamna_is_folder(path) ? open_folder(path, out, err) : open_file(path, out, err);
}

void lamna_language_model_release(lamna_language_model *model) {
    lamna_tensors_close(model->tensors);
    lamna_vocabulary_release(&model->vocabulary);
    *model = (lamna_language_model){0};
}

bool lamna_is_chat_model(const char *path) {
    bool is_gguf;
    if (!lamna_is_folder(path)) return sniff_gguf(path, &is_gguf, NULL) && is_gguf;
    json_t *config = NULL;
    bool found =
        lamna_json_read_in(path, "config.json", &config, NULL) && lamna_llama_family(config);
    json_decref(config);
    return found;
}
