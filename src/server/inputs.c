// The pictures that a request brings, on their way to the files that its job names.
#include "server/call.h"

#include "base/text.h"

#define SCRATCH "scratch-" // begins the name of a file that goes with its call

bool lamna_call_keep_input(lamna_call *call, const lamna_buffer *picture, char **file,
                           lamna_error *err) {
    const char *output = call->server->output;
    if (!call->ticket || call->ticket->saves)
        return lamna_gallery_add_input(output, NULL, picture, file, err);

    char name[64];
    snprintf(name, sizeof name, SCRATCH "%s-%zu", call->ticket->id, call->scratch.count);
    if (!lamna_gallery_add_input(output, name, picture, file, err)) return false;
    char *path = lamna_format(err, "%s/%s", output, *file);
    if (path && LAMNA_PUSH(call->scratch, err, path)) return true;
    lamna_free(path);
    return false;
}

bool lamna_bitmap_to_png(const lamna_bitmap *bitmap, lamna_buffer *out, lamna_error *err) {
    const lamna_image image = {sizeof image, bitmap->width, bitmap->height, bitmap->pixels};
    void *png = NULL;
    size_t size = 0;
    if (!lamna_png_encode(&image, &png, &size, err)) return false;
    lamna_buffer_release(out);
    lamna_append(out, png, size);
    lamna_image_free(png);
    return lamna_buffer_check(out, err);
}

bool lamna_call_hint(lamna_call *call, const lamna_control *control, lamna_buffer *png,
                     lamna_error *err) {
    const int most = 2 * call->server->options.most_side;
    if (LAMNA_MAX(control->image->width, control->image->height) > most)
        return lamna_fail(err, LAMNA_INVALID,
                          "the picture has a side over this server's limit of %d pixels", most);
    lamna_session *session = lamna_desk_enter(&call->server->desk, err);
    if (!session) return false;
    lamna_bitmap *hint = NULL;
    bool ok = lamna_control_hint(session, control, 0, 0, &hint, err);
    lamna_desk_leave(&call->server->desk);
    ok = ok && lamna_bitmap_to_png(hint, png, err);
    lamna_image_free(hint);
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
