// Bodies in multipart/form-data.
#include "server/call.h"

#include <microhttpd.h>
#include <strings.h>

enum { WINDOW = 1 << 16, MOST_FIELDS = 64 };

typedef struct {
    json_t *fields;
    size_t count;
    char key[64];
    lamna_buffer value;
    bool has_repeat;
} form;

static void close_field(form *f) {
    if (f->count == 0) return;
    f->has_repeat |= json_object_get(f->fields, f->key) != NULL;
    json_object_set_new_nocheck(
        f->fields, f->key, json_stringn_nocheck(f->value.size ? f->value.data : "", f->value.size));
    f->value.size = 0;
}

static enum MHD_Result on_piece(void *context, enum MHD_ValueKind kind, const char *key,
                                const char *file, const char *type, const char *encoding,
                                const char *data, uint64_t offset, size_t size) {
    (void)kind, (void)file, (void)type, (void)encoding;
    form *f = context;
    if (!key) return MHD_NO;
    char name[sizeof f->key];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(key, "["), key); // a list is "image[]"
    // A field's first piece may be empty.
    if (offset == 0 && (f->value.size > 0 || f->count == 0 || strcmp(name, f->key) != 0)) {
        close_field(f);
        memcpy(f->key, name, sizeof name);
        f->count++;
    }
    lamna_append(&f->value, data, size);
    return f->count <= MOST_FIELDS && !f->value.failed ? MHD_YES : MHD_NO;
}

json_t *lamna_call_form(lamna_call *call, lamna_error *err) {
    const char *type = lamna_call_header(call, "Content-Type");
    form f = {call->json = json_object()};
    struct MHD_PostProcessor *reader =
        type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0
            ? MHD_create_post_processor(call->connection, WINDOW, on_piece, &f)
            : NULL;
    bool ok = reader && MHD_post_process(reader, call->body.data, call->body.size) == MHD_YES;
    ok = reader && MHD_destroy_post_processor(reader) == MHD_YES && ok;
    close_field(&f);
    lamna_buffer_release(&f.value);
    if (ok && !f.has_repeat) return f.fields;
    lamna_error_set(err, LAMNA_INVALID,
                    ok ? "each field takes one value, and \"image\" one picture"
                       : "the body must be multipart/form-data");
    return NULL;
}
