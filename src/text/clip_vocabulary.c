#include "text/clip_vocabulary.h"

#include "base/file.h"
#include "weights/json.h"

#include <stdlib.h>
#include <string.h>

extern const char lamna_clip_vocab[], lamna_clip_merges[];
extern const size_t lamna_clip_vocab_size, lamna_clip_merges_size;

enum { MOST_FILE_BYTES = 64 << 20, MOST_IDS = 1 << 24 };

#define START_TOKEN "<|startoftext|>"
#define END_TOKEN "<|endoftext|>"
#define REMEDY "; download the model again"

static const char *const pad_tokens[] = {
    [LAMNA_PAD_WITH_END] = END_TOKEN, [LAMNA_PAD_WITH_ZERO] = "!"};

static bool parse_object(const char *text, size_t size, const char *name, json_t **out,
                         lamna_error *err) {
    json_error_t fault;
    *out = json_loadb(text, size, 0, &fault);
    if (json_is_object(*out)) return true;
    if (!lamna_json_had_memory(*out, &fault, err)) return false;
    return lamna_fail(err, LAMNA_DAMAGED, "%s is damaged (%s)" REMEDY, name,
                      *out ? "not a JSON object" : fault.text);
}

// Leaves `out` empty where the folder has no such file.
static bool read_if_present(const char *folder, const char *name, lamna_buffer *out,
                            lamna_error *err) {
    char *path = lamna_format(err, "%s/%s", folder, name);
    bool ok =
        path && (!lamna_file_exists(path) || lamna_file_read(path, MOST_FILE_BYTES, out, err));
    lamna_free(path);
    return ok;
}

static bool read_object(const char *folder, const char *name, json_t **out, lamna_error *err) {
    lamna_buffer text = {0};
    bool ok = read_if_present(folder, name, &text, err) &&
              (!text.data || parse_object(text.data, text.size, name, out, err));
    lamna_buffer_release(&text);
    return ok;
}

static bool put_piece(lamna_clip_vocabulary *v, const char *piece, size_t size, int32_t id,
                      lamna_error *err) {
    v->marks.count = LAMNA_MAX(v->marks.count, id + 1);
    return lamna_table_put(&v->ids, lamna_piece_key(piece, size), (size_t)id, err);
}

static bool add_piece(lamna_clip_vocabulary *v, const char *piece, const json_t *number,
                      lamna_error *err) {
    json_int_t id = json_integer_value(number);
    if (!piece || !json_is_integer(number) || id < 0 || id >= MOST_IDS)
        return lamna_fail(err, LAMNA_DAMAGED, "a token of the vocabulary has no id" REMEDY);
    return put_piece(v, piece, strlen(piece), (int32_t)id, err);
}

static bool add_pieces(lamna_clip_vocabulary *v, json_t *ids, lamna_error *err) {
    const char *piece;
    json_t *id;
    json_object_foreach(ids, piece, id) {
        if (!add_piece(v, piece, id, err)) return false;
    }
    return true;
}

static int32_t id_of(const lamna_clip_vocabulary *v, const char *piece) {
    size_t id;
    return lamna_table_find(&v->ids, lamna_piece_key(piece, strlen(piece)), &id) ? (int32_t)id : -1;
}

static bool match_whole(lamna_clip_vocabulary *v, const char *text, int32_t *id, lamna_error *err) {
    *id = id_of(v, text);
    if (*id < 0 || !*text)
        return lamna_fail(err, LAMNA_DAMAGED,
                          "the vocabulary lacks the token \"%s\", so it is not CLIP's" REMEDY,
                          text);
    const char *copy = lamna_pool_strdup(&v->pool, text, err);
    return copy && LAMNA_PUSH(v->added, err, (lamna_added_token){copy, *id});
}

static bool add_whole(lamna_clip_vocabulary *v, const char *text, const json_t *number,
                      lamna_error *err) {
    int32_t id;
    return add_piece(v, text, number, err) && match_whole(v, text, &id, err);
}

static bool add_merge_lines(lamna_clip_vocabulary *v, const char *text, lamna_error *err) {
    if (strncmp(text, "#version", strlen("#version")) == 0) text += strcspn(text, "\n");
    while (*(text += strspn(text, "\r\n"))) {
        size_t size = strcspn(text, "\r\n");
        if (!lamna_merges_add(&v->ranks, text, size, err)) return false;
        text += size;
    }
    return true;
}

// Parsing vocab.json takes most of the time to load a tokenizer, and nearly every model has the one
// that ships. That one is known to hold only `"piece": id`, with no escapes but \" and \\.
static bool add_shipped_pieces(lamna_clip_vocabulary *v, lamna_error *err) {
    char piece[256];
    for (const char *at = lamna_clip_vocab; (at = strchr(at, '"')); at++) {
        size_t size = 0;
        for (at++; *at != '"' && size < sizeof piece; at++) piece[size++] = *(at += *at == '\\');
        if (!put_piece(v, piece, size, (int32_t)strtol(at + 2, NULL, 10), err)) return false;
    }
    return true;
}

static bool add_separate_files(lamna_clip_vocabulary *v, const char *ids, size_t ids_size,
                               const char *merges, lamna_error *err) {
    json_t *object = NULL;
    bool shipped = ids_size == lamna_clip_vocab_size && !memcmp(ids, lamna_clip_vocab, ids_size);
    bool ok = shipped ? add_shipped_pieces(v, err)
                      : parse_object(ids, ids_size, "vocab.json", &object, err) &&
                            add_pieces(v, object, err);
    json_decref(object);
    return ok && add_merge_lines(v, merges, err);
}

static bool add_tokenizer_json(lamna_clip_vocabulary *v, json_t *root, lamna_error *err) {
    json_t *model = json_object_get(root, "model"), *item;
    size_t i;
    if (!add_pieces(v, json_object_get(model, "vocab"), err) ||
        !lamna_merges_read(&v->ranks, json_object_get(model, "merges"), err))
        return false;
    json_array_foreach(json_object_get(root, "added_tokens"), i, item) {
        const char *text = json_string_value(json_object_get(item, "content"));
        if (!add_whole(v, text, json_object_get(item, "id"), err)) return false;
    }
    return true;
}

static bool add_added_tokens(lamna_clip_vocabulary *v, json_t *ids, lamna_error *err) {
    const char *text;
    json_t *id;
    json_object_foreach(ids, text, id) {
        if (!add_whole(v, text, id, err)) return false;
    }
    return true;
}

static bool read_tokens(lamna_clip_vocabulary *v, const char *folder, lamna_error *err) {
    lamna_buffer ids = {0}, merges = {0};
    json_t *json = NULL;
    bool ok = read_if_present(folder, "vocab.json", &ids, err) &&
              read_if_present(folder, "merges.txt", &merges, err);
    if (ok && ids.data && merges.data) {
        ok = add_separate_files(v, ids.data, ids.size, merges.data, err) &&
             read_object(folder, "added_tokens.json", &json, err) && add_added_tokens(v, json, err);
    } else if (ok) {
        ok = read_object(folder, "tokenizer.json", &json, err) &&
             (json ? add_tokenizer_json(v, json, err)
                   : lamna_fail(err, LAMNA_NOT_FOUND,
                                "needs vocab.json and merges.txt, or tokenizer.json" REMEDY));
    }
    json_decref(json);
    lamna_buffer_release(&ids);
    lamna_buffer_release(&merges);
    return ok;
}

// Each merge makes one token. The others are the bytes, alone and at the end of a word, and those
// that are matched whole. So a list of merges that was cut short cannot pass for a whole one.
static bool check_merges(const lamna_clip_vocabulary *v, lamna_error *err) {
    enum { BYTE_TOKENS = 2 * 256, CLIP_TOKENS = 49408 };
    if (v->ids.count < CLIP_TOKENS || v->ranks.count + BYTE_TOKENS + v->added.count >= v->ids.count)
        return true;
    return lamna_fail(err, LAMNA_DAMAGED, "the list of merges is cut short" REMEDY);
}

// transformers matches the pad token whole, so where it is "!", so is every "!" of a prompt.
static bool set_marks(lamna_clip_vocabulary *v, const char *start, const char *end, const char *pad,
                      lamna_error *err) {
    v->marks.comma = id_of(v, ",</w>");
    return match_whole(v, start, &v->marks.start, err) && match_whole(v, end, &v->marks.end, err) &&
           match_whole(v, pad, &v->marks.pad, err) && check_merges(v, err);
}

// The map wins: SD 2's config names one pad token and its map another.
static const char *special_token(json_t *map, json_t *config, const char *key, const char *usual) {
    json_t *token = json_object_get(map, key);
    if (!token) token = json_object_get(config, key);
    if (json_is_object(token)) token = json_object_get(token, "content");
    return json_is_string(token) ? json_string_value(token) : usual;
}

bool lamna_clip_vocabulary_read(const char *folder, lamna_clip_vocabulary *out, lamna_error *err) {
    json_t *map = NULL, *config = NULL;
    bool ok = read_tokens(out, folder, err) &&
              read_object(folder, "special_tokens_map.json", &map, err) &&
              read_object(folder, "tokenizer_config.json", &config, err) &&
              set_marks(out, special_token(map, config, "bos_token", START_TOKEN),
                        special_token(map, config, "eos_token", END_TOKEN),
                        special_token(map, config, "pad_token", END_TOKEN), err);
    json_decref(map);
    json_decref(config);
    return ok || lamna_fail_within(err, "%s", folder);
}

bool lamna_clip_vocabulary_builtin(lamna_clip_padding padding, lamna_clip_vocabulary *out,
                                   lamna_error *err) {
    return add_separate_files(out, lamna_clip_vocab, lamna_clip_vocab_size, lamna_clip_merges,
                              err) &&
           set_marks(out, START_TOKEN, END_TOKEN, pad_tokens[padding], err);
}

void lamna_clip_vocabulary_release(lamna_clip_vocabulary *vocabulary) {
    lamna_table_release(&vocabulary->ids);
    lamna_table_release(&vocabulary->ranks);
    lamna_free(vocabulary->added.items);
    lamna_pool_release(&vocabulary->pool);
}

static bool write_into(const char *folder, const char *name, const char *data, size_t size,
                       lamna_error *err) {
    char *path = lamna_format(err, "%s/%s", folder, name);
    bool ok = path && lamna_file_write(path, data, size, LAMNA_REPLACE, err);
    lamna_free(path);
    return ok;
}

bool lamna_clip_tokenizer_export(lamna_clip_padding padding, const char *folder, lamna_error *err) {
    char *config = lamna_format(err,
                                "{\"tokenizer_class\": \"CLIPTokenizer\", "
                                "\"model_max_length\": 77, \"pad_token\": \"%s\"}\n",
                                pad_tokens[padding]);
    bool ok = config && write_into(folder, "tokenizer_config.json", config, strlen(config), err) &&
              write_into(folder, "vocab.json", lamna_clip_vocab, lamna_clip_vocab_size, err) &&
              write_into(folder, "merges.txt", lamna_clip_merges, lamna_clip_merges_size, err);
    lamna_free(config);
    return ok;
}
