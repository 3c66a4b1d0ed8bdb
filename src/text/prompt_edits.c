// What changes from step to step: [after:when], [before:after:when] and [this|that|other].
#include "text/prompt_syntax.h"

#include <math.h>
#include <string.h>

typedef struct {
    size_t start, end;
} span;

// Where the character at `at` ends: a backslash takes the next one with it.
static size_t skip_character(const char *text, size_t at) {
    return at + (text[at] == '\\' && text[at + 1] ? 2 : 1);
}

bool lamna_prompt_edits_find(const char *text, int steps, lamna_prompt_edits *out,
                             lamna_error *err) {
    *out = (lamna_prompt_edits){.text = text, .size = strlen(text), .steps = steps};
    out->closer = lamna_alloc(out->size, sizeof *out->closer, err);
    if (!out->closer) return false;

    size_t open[LAMNA_PROMPT_MAX_DEPTH], depth = 0;
    for (size_t at = 0; text[at]; at = skip_character(text, at)) {
        if (text[at] == '(' || text[at] == '[') {
            if (depth == LAMNA_PROMPT_MAX_DEPTH) return lamna_prompt_too_deep(err);
            open[depth++] = at;
        } else if (text[at] == ')' || text[at] == ']') {
            if (depth > 0 && text[open[depth - 1]] == (text[at] == ')' ? '(' : '['))
                out->closer[open[--depth]] = (uint32_t)at;
            else
                depth = 0; // no group around a stray bracket is balanced
        }
    }
    return true;
}

// The text up to the next `separator` that no inner group holds, or up to the end.
static span first_part(const lamna_prompt_edits *edits, span whole, char separator) {
    size_t at = whole.start;
    while (at < whole.end && edits->text[at] != separator)
        at = edits->closer[at] ? edits->closer[at] + 1 : skip_character(edits->text, at);
    return (span){whole.start, at};
}

static span part(const lamna_prompt_edits *edits, span whole, char separator, size_t index) {
    for (; index > 0; index--) whole.start = first_part(edits, whole, separator).end + 1;
    return first_part(edits, whole, separator);
}

static size_t count_parts(const lamna_prompt_edits *edits, span whole, char separator) {
    size_t count = 0;
    for (; whole.start <= whole.end; count++)
        whole.start = first_part(edits, whole, separator).end + 1;
    return count;
}

// Finds what the inside of a pair of square brackets stands for, unless it is no edit.
static bool choose(const lamna_prompt_edits *edits, span inside, int step, span *chosen) {
    size_t turns = count_parts(edits, inside, '|'), stages = count_parts(edits, inside, ':');
    if (turns > 1) {
        *chosen = part(edits, inside, '|', (size_t)step % turns);
        return stages == 1;
    }
    if (stages != 2 && stages != 3) return false;

    double when;
    span last = part(edits, inside, ':', stages - 1);
    if (lamna_prompt_number(edits->text + last.start, &when) != edits->text + last.end)
        return false;
    // With a point it is a share of the steps, and without one a count of them.
    if (memchr(edits->text + last.start, '.', last.end - last.start)) when *= edits->steps;
    if (step >= trunc(when))
        *chosen = part(edits, inside, ':', stages - 2);
    else
        *chosen = stages == 3 ? part(edits, inside, ':', 0) : (span){0};
    return true;
}

static bool apply(const lamna_prompt_edits *edits, span whole, int step, lamna_buffer *out) {
    bool edited = false;
    for (size_t at = whole.start; at < whole.end; at++) {
        size_t closer = edits->closer[at];
        span chosen;
        if (!closer || edits->text[at] != '[' ||
            !choose(edits, (span){at + 1, closer}, step, &chosen))
            continue;
        lamna_append(out, edits->text + whole.start, at - whole.start);
        apply(edits, chosen, step, out);
        edited = true;
        at = closer;
        whole.start = closer + 1;
    }
    lamna_append(out, edits->text + whole.start, whole.end - whole.start);
    return edited;
}

bool lamna_prompt_edits_apply(const lamna_prompt_edits *edits, int step, lamna_buffer *out) {
    return apply(edits, (span){0, edits->size}, step, out);
}
