#include "base/buffer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Adds `size` unwritten bytes and the NUL after them.
static char *extend(lamna_buffer *buffer, size_t size) {
    if (buffer->failed || size >= SIZE_MAX - buffer->size ||
        !lamna_reserve(&buffer->data, &buffer->capacity, buffer->size + size + 1, 1, NULL)) {
        buffer->failed = true;
        return NULL;
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void lamna_append(lamna_buffer *buffer, const void *data, size_t size) {
    char *end = extend(buffer, size);
    if (end && size) memcpy(end, data, size);
}

int lamna_append_piece(const char *data, size_t size, void *buffer) {
    lamna_append(buffer, data, size);
    return 0;
}

void lamna_print(lamna_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *end = extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!end) return;
    va_start(arguments, format);
    (void)vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

bool lamna_buffer_check(lamna_buffer *buffer, lamna_error *err) {
    return extend(buffer, 0) || lamna_fail_system(err, ENOMEM, "growing a buffer");
}

void lamna_buffer_release(lamna_buffer *buffer) {
    lamna_free(buffer->data);
    *buffer = (lamna_buffer){0};
}
