#include "text/prompt_syntax.h"

#include "base/table.h"
#include "base/text.h"
#include "base/unicode.h"

#include <math.h>

#define SPACES " \t\r\n"

const char *lamna_prompt_number(const char *text, double *out) {
    text += strspn(text, SPACES);
    double sign = *text == '-' ? -1 : 1, digits = 0, unit = 1;
    text += *text == '-' || *text == '+';

    bool any = false, fraction = false;
    for (; (*text >= '0' && *text <= '9') || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
        } else if (!fraction || unit < 1e30) {
            digits = digits * 10 + (*text - '0');
            unit *= fraction ? 10 : 1;
            any = true;
        }
    }
    *out = sign * digits / unit;
    return any ? text + strspn(text, SPACES) : NULL;
}

bool lamna_prompt_too_deep(lamna_error *err) {
    return lamna_fail(err, LAMNA_INVALID,
                      "the prompt nests brackets more than %d deep; write \\( or \\[ for a bracket "
                      "that is plain text",
                      LAMNA_PROMPT_MAX_DEPTH);
}

static bool check_text(const char *text, lamna_error *err) {
    size_t size = strnlen(text, LAMNA_PROMPT_MAX_BYTES + 1);
    if (size > LAMNA_PROMPT_MAX_BYTES)
        return lamna_fail(err, LAMNA_INVALID, "the prompt is over %d bytes long; shorten it",
                          LAMNA_PROMPT_MAX_BYTES);
    return lamna_is_utf8(text, size) ||
           lamna_fail(err, LAMNA_INVALID, "the prompt is not UTF-8 text; convert it to UTF-8");
}

// Reads ":0.8", ":0.8:0.5" or ":te=0.8:unet=0.5", up to the closing ">".
static bool read_lora_weights(const char *text, lamna_prompt_lora *lora) {
    double weights[2] = {1, NAN};
    for (size_t position = 0; *text == ':';) {
        const char *named_text = lamna_after(text, ":te="),
                   *named_unet = lamna_after(text, ":unet=");
        size_t which = named_text ? 0 : named_unet ? 1 : position++;
        const char *number = named_text ? named_text : named_unet ? named_unet : text + 1;
        if (which > 1 || !(text = lamna_prompt_number(number, &weights[which]))) return false;
    }
    lora->text_weight = weights[0];
    lora->unet_weight = isnan(weights[1]) ? weights[0] : weights[1];
    return *text == '>' && isfinite(lora->text_weight) && isfinite(lora->unet_weight);
}

static bool add_lora(lamna_prompt *prompt, const char *name, const char *end, lamna_error *err) {
    size_t size = strcspn(name, ":>");
    char *copy = lamna_pool_alloc(&prompt->pool, size + 1, 1, err);
    if (!copy) return false;
    lamna_prompt_lora lora = {.name = memcpy(copy, name, size)};
    if (size == 0 || !read_lora_weights(name + size, &lora))
        return lamna_fail(err, LAMNA_INVALID,
                          "cannot read <lora:%.*s>; write <lora:NAME>, <lora:NAME:WEIGHT> or "
                          "<lora:NAME:TEXT_WEIGHT:UNET_WEIGHT>",
                          (int)LAMNA_MIN(end - name, 200), name);
    return LAMNA_PUSH(prompt->loras, err, lora);
}

// Moves the tags into the prompt's list, and the text around them to `rest`.
static bool take_loras(lamna_prompt *prompt, const char *text, lamna_buffer *rest,
                       lamna_error *err) {
    for (const char *end = text; *text; text++) {
        const char *name = lamna_after(text, "<lora:");
        if (!name) name = lamna_after(text, "<lyco:");
        if (lamna_after(text, "<hypernet:"))
            return lamna_fail(err, LAMNA_UNSUPPORTED,
                              "Lamna does not apply hypernetworks; take <hypernet:...> out of the "
                              "prompt");
        if (name && end && (end = strchr(name, '>'))) {
            if (!add_lora(prompt, name, end, err)) return false;
            text = end;
            continue;
        }
        if (name) prompt->warning = "a <lora: tag in the prompt has no closing >, so it is text";
        lamna_append(rest, text, 1);
    }
    return lamna_buffer_check(rest, err);
}

static bool find_wording(lamna_prompt *prompt, lamna_table *known, const char *text, size_t *index,
                         lamna_error *err) {
    lamna_hash key = lamna_hash_text((lamna_hash){0}, text);
    if (lamna_table_find(known, key, index)) return true;
    *index = prompt->wordings.count;
    if (*index == LAMNA_PROMPT_MAX_WORDINGS)
        return lamna_fail(err, LAMNA_INVALID,
                          "the prompt takes over %d different forms; use fewer [a:b:0.5] and [a|b]",
                          LAMNA_PROMPT_MAX_WORDINGS);
    return lamna_table_put(known, key, *index, err) && lamna_prompt_add_wording(prompt, text, err);
}

static bool add_wordings(lamna_prompt *prompt, const lamna_prompt_edits *edits, lamna_error *err) {
    size_t *wording_at = lamna_pool_alloc(&prompt->pool, (size_t)edits->steps, sizeof(size_t), err);
    lamna_table known = {0};
    bool ok = (prompt->wording_at = wording_at) != NULL, varies = true;
    for (int step = 0; ok && varies && step < edits->steps; step++) {
        lamna_buffer text = {0};
        varies = lamna_prompt_edits_apply(edits, step, &text);
        ok = lamna_buffer_check(&text, err) &&
             find_wording(prompt, &known, text.data, &wording_at[step], err);
        lamna_buffer_release(&text);
    }
    lamna_table_release(&known);
    return ok;
}

bool lamna_prompt_parse(const char *text, int steps, lamna_prompt *out, lamna_error *err) {
    lamna_buffer words = {0};
    lamna_prompt_edits edits = {0};
    *out = (lamna_prompt){0};
    if (!text) text = "";

    bool ok = check_text(text, err) && take_loras(out, text, &words, err) &&
              lamna_prompt_edits_find(words.data, LAMNA_MAX(steps, 1), &edits, err) &&
              add_wordings(out, &edits, err);
    if (ok && !out->warning && strstr(words.data, " AND "))
        out->warning = "AND in the prompt is read as a word: Lamna does not blend several prompts";
    lamna_free(edits.closer);
    lamna_buffer_release(&words);
    return ok;
}

void lamna_prompt_release(lamna_prompt *prompt) {
    lamna_free(prompt->wordings.items);
    lamna_free(prompt->loras.items);
    lamna_pool_release(&prompt->pool);
    *prompt = (lamna_prompt){0};
}
