#include "base/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

// How many bytes at the start are whole characters.
static size_t valid_bytes(const char *text, size_t size) {
    size_t at = 0;
    while (at < size) {
        utf8proc_int32_t character;
        utf8proc_ssize_t step = utf8proc_iterate((const utf8proc_uint8_t *)text + at,
                                                 (utf8proc_ssize_t)(size - at), &character);
        if (step < 0 || character == 0) break;
        at += (size_t)step;
    }
    return at;
}

bool lamna_is_utf8(const char *text, size_t size) {
    return valid_bytes(text, size) == size;
}

void lamna_append_character(lamna_buffer *out, int32_t character) {
    utf8proc_uint8_t bytes[4];
    lamna_append(out, bytes, (size_t)utf8proc_encode_char(character, bytes));
}

void lamna_append_latin1(lamna_buffer *out, const char *text) {
    for (; *text; text++) lamna_append_character(out, (unsigned char)*text);
}

void lamna_append_folded(lamna_buffer *out, const char *text) {
    char *folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)text);
    lamna_print(out, "%s", folded ? folded : text);
    free(folded);
}

// A surrogate without its partner comes through as bytes that are not UTF-8.
static void append_utf16(lamna_buffer *out, const unsigned char *data, size_t size, bool big) {
    for (size_t at = 2; at + 2 <= size; at += 2) {
        int32_t unit = data[at + !big] << 8 | data[at + big];
        int32_t next = at + 4 <= size ? data[at + 2 + !big] << 8 | data[at + 2 + big] : 0;
        if ((unit & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
            unit = 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF));
            at += 2;
        }
        lamna_append_character(out, unit);
    }
}

bool lamna_decode_text(const void *data, size_t size, lamna_buffer *out, lamna_error *err) {
    const unsigned char *bytes = data;
    size_t start = out->size, mark = size >= 3 && memcmp(data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (size >= 2 && (memcmp(data, "\xFF\xFE", 2) == 0 || memcmp(data, "\xFE\xFF", 2) == 0))
        append_utf16(out, bytes, size, bytes[0] == 0xFE);
    else
        lamna_append(out, bytes + mark, size - mark);
    if (!lamna_buffer_check(out, err)) return false;

    size_t end = start + valid_bytes(out->data + start, out->size - start), line = 1;
    if (end == out->size) return true;
    for (size_t i = start; i < end; i++) line += out->data[i] == '\n';
    return lamna_fail(err, LAMNA_DAMAGED, "line %zu is not UTF-8 text; save the file as UTF-8",
                      line);
}
