// The passes that read a prompt, in the order in which they run.
#pragma once

#include "base/buffer.h"
#include "text/prompt.h"

// prompt_edits.c: [before:after:when] and [this|that].
typedef struct {
    const char *text;
    size_t size;
    uint32_t *closer; // for each bracket that opens a balanced group, where it ends; otherwise 0
    int steps;
} lamna_prompt_edits;

// Borrows the text. The caller frees `closer`.
bool lamna_prompt_edits_find(const char *text, int steps, lamna_prompt_edits *out,
                             lamna_error *err);
// Appends the text as it reads at that step, from 0. Returns whether it has any edit.
bool lamna_prompt_edits_apply(const lamna_prompt_edits *edits, int step, lamna_buffer *out);

// prompt_weights.c: (more), [less], (so much:1.3), escapes and BREAK. Adds a wording to the prompt.
bool lamna_prompt_add_wording(lamna_prompt *prompt, const char *text, lamna_error *err);

// Reads " -1.5 " in any locale, and returns where it ends; or NULL if there is no number.
const char *lamna_prompt_number(const char *text, double *out);

bool lamna_prompt_too_deep(lamna_error *err); // fails
