// Text from files and users, in whatever encoding it came.
#pragma once

#include "base/buffer.h"

bool lamna_is_utf8(const char *text, size_t size);

void lamna_append_character(lamna_buffer *out, int32_t character);
void lamna_append_latin1(lamna_buffer *out, const char *text);
// Appends it in one case and one spelling, for searching. Bytes that are no UTF-8 stay as they are.
void lamna_append_folded(lamna_buffer *out, const char *text);

// Appends a file's text as UTF-8 without a byte order mark. The file is UTF-8, or UTF-16 with a
// mark, as Windows saves it.
bool lamna_decode_text(const void *data, size_t size, lamna_buffer *out, lamna_error *err);
