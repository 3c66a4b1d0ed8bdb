// The pictures that a request brings, on their way to the files that its job names.
#include "server/call.h"

#include "base/text.h"

#define SCRATCH "scratch-" // begins the name of a file that goes with its call

// A small file can hold 2²⁶ pixels, so requests take turns to unpack theirs.
static lamna_lock unpacking = LAMNA_LOCK_INIT;

// Gives it three equal channels, from its last.
static bool make_grey(lamna_bitmap **picture, lamna_error *err) {
    const lamna_bitmap *from = *picture;
    lamna_bitmap *grey = lamna_picture_create(from->width, from->height, err);
    if (!grey) return false;
    for (size_t i = 0; i < (size_t)from->width * (size_t)from->height; i++)
        memset(grey->pixels + 3 * i,
               from->pixels[(i + 1) * (size_t)from->channels - 1] & 0x80 ? 255 : 0, 3);
    lamna_image_free(*picture);
    *picture = grey;
    return true;
}

static bool unpack(const lamna_buffer *file, lamna_treatment t, lamna_bitmap **out,
                   lamna_error *err) {
    if (!lamna_image_decode(file->data, file->size, t.kind, out, err) ||
        (t.kind != LAMNA_PIXELS_RGB && !make_grey(out, err)))
        return false;
    const lamna_bitmap *b = *out;
    for (size_t i = 0; t.inverts && i < 3 * (size_t)b->width * (size_t)b->height; i++)
        b->pixels[i] = (uint8_t)~b->pixels[i];
    return true;
}

static bool rework(lamna_server *server, lamna_bitmap **picture, lamna_treatment t,
                   const lamna_control *control, lamna_error *err) {
    const lamna_bitmap *b = *picture;
    if (t.fitting == LAMNA_STRETCH) {
        const int least = LAMNA_MIN(b->width, b->height),
                  side = t.short_side ? t.short_side : least;
        t.width = (int)LAMNA_MIN((int64_t)b->width * side / least, INT32_MAX);
        t.height = (int)LAMNA_MIN((int64_t)b->height * side / least, INT32_MAX);
    }
    const int most = 2 * server->options.most_side;
    if (LAMNA_MAX(t.width, t.height) > most)
        return lamna_fail(err, LAMNA_INVALID,
                          "the picture has a side over this server's limit of %d pixels", most);
    if (!control && t.width == b->width && t.height == b->height) return true;

    lamna_session *session = lamna_desk_enter(&server->desk, err);
    if (!session) return false;
    lamna_control c = control ? *control : (lamna_control){0};
    c.image = b;
    lamna_bitmap *result = NULL;
    const bool ok = control ? lamna_control_hint(session, &c, t.width, t.height, &result, err)
                            : lamna_fit_picture(session, b, t.width, t.height, t.fitting,
                                                LAMNA_FILTER_LANCZOS, &result, err);
    lamna_desk_leave(&server->desk);
    lamna_image_free(*picture);
    *picture = result;
    return ok;
}

static bool pack(const lamna_bitmap *b, lamna_buffer *out, lamna_error *err) {
    const lamna_image image = {sizeof image, b->width, b->height, b->pixels};
    void *png = NULL;
    size_t size = 0;
    if (!lamna_png_encode(&image, &png, &size, err)) return false;
    lamna_buffer_release(out);
    lamna_append(out, png, size);
    lamna_image_free(png);
    return lamna_buffer_check(out, err);
}

bool lamna_treat_picture(lamna_server *server, lamna_buffer *file, lamna_treatment treatment,
                         const lamna_control *control, lamna_error *err) {
    if (!control && treatment.kind == LAMNA_PIXELS_RGB && !treatment.inverts &&
        treatment.fitting == LAMNA_STRETCH)
        return true;
    lamna_bitmap *picture = NULL;
    lamna_lock_enter(&unpacking);
    const bool ok = unpack(file, treatment, &picture, err) &&
                    rework(server, &picture, treatment, control, err) && pack(picture, file, err);
    lamna_image_free(picture);
    lamna_lock_leave(&unpacking);
    return ok;
}

bool lamna_is_translucent(const lamna_buffer *file) {
    lamna_bitmap *b = NULL;
    bool found = false;
    lamna_lock_enter(&unpacking);
    lamna_image_decode(file->data, file->size, LAMNA_PIXELS_RGBA, &b, NULL);
    for (size_t i = 0; b && !found && i < (size_t)b->width * (size_t)b->height; i++)
        found = b->pixels[4 * i + 3] < 0x80;
    lamna_image_free(b);
    lamna_lock_leave(&unpacking);
    return found;
}

bool lamna_call_keep_input(lamna_call *call, lamna_buffer *picture, lamna_treatment treatment,
                           char **file, lamna_error *err) {
    const char *output = call->server->output;
    const bool stays = !call->ticket || call->ticket->saves;
    char name[64];
    if (!stays)
        snprintf(name, sizeof name, SCRATCH "%s-%zu", call->ticket->id, call->scratch.count);
    if (!lamna_treat_picture(call->server, picture, treatment, NULL, err)) return false;
    lamna_lock_enter(&unpacking);
    const bool ok = lamna_gallery_add_input(output, stays ? NULL : name, picture, file, err);
    lamna_lock_leave(&unpacking);
    if (!ok || stays) return ok;

    char *path = lamna_format(err, "%s/%s", output, *file);
    if (path && LAMNA_PUSH(call->scratch, err, path)) return true;
    lamna_free(path);
    return false;
}

bool lamna_call_name_input(lamna_call *call, lamna_buffer *picture, lamna_treatment treatment,
                           lamna_setting_id id, lamna_error *err) {
    char *file = NULL;
    const bool ok = lamna_call_keep_input(call, picture, treatment, &file, err) &&
                    lamna_settings_set(&call->ticket->task.settings, id, file, err);
    lamna_free(file);
    return ok;
}

static bool remove_scratch(void *folder, const char *name, lamna_error *err) {
    char *path = lamna_format(err, "%s/%s", (const char *)folder, name);
    if (path && lamna_after(name, SCRATCH)) lamna_file_remove(path);
    lamna_free(path);
    return true;
}

void lamna_inputs_tidy(const char *output) {
    char *folder = lamna_format(NULL, "%s/.inputs", output);
    if (folder) lamna_folder_list(folder, remove_scratch, folder, NULL);
    lamna_free(folder);
}
