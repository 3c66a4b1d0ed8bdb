#include "pipeline/words.h"

enum { STEPS = 100 }; // enough for every wording that a prompt schedules by fractions

struct lamna_token_counter {
    lamna_clip_tokenizer *tokenizer;
};

bool lamna_token_counter_open(lamna_token_counter **out, lamna_error *err) {
    *out = lamna_alloc(1, sizeof **out, err);
    if (*out && lamna_clip_tokenizer_builtin(LAMNA_PAD_WITH_END, &(*out)->tokenizer, err))
        return true;
    lamna_token_counter_close(*out);
    *out = NULL;
    return false;
}

void lamna_token_counter_close(lamna_token_counter *counter) {
    if (counter) lamna_clip_tokenizer_close(counter->tokenizer);
    lamna_free(counter);
}

bool lamna_count_tokens(const lamna_token_counter *counter, const char *prompt, size_t *tokens,
                        size_t *chunks, lamna_error *err) {
    lamna_prompt parsed = {0};
    lamna_chunk_list list = {0};
    bool ok = lamna_prompt_parse(prompt ? prompt : "", STEPS, &parsed, err);
    *tokens = *chunks = 0;
    for (size_t i = 0; ok && i < parsed.wordings.count; i++) {
        list.count = 0;
        ok = lamna_prompt_chunk(&parsed.wordings.items[i], counter->tokenizer, NULL, 0, &list, err);
        if (!ok) break;
        const size_t last = (size_t)list.items[list.count - 1].end - 1;
        *tokens = LAMNA_MAX(*tokens, (list.count - 1) * (LAMNA_CHUNK_LENGTH - 2) + last);
        *chunks = LAMNA_MAX(*chunks, list.count);
    }
    lamna_free(list.items);
    lamna_prompt_release(&parsed);
    return ok;
}
