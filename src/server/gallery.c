// The output folder's pictures.
#include "server/call.h"

enum { PAGE = 60 };

static void add_picture(void *pictures, const lamna_exhibit *exhibit) {
    json_array_append_new(pictures, json_pack("{ss sI so}", "file", exhibit->file, "modified",
                                              (json_int_t)(exhibit->info.modified / 1000000000),
                                              "settings", lamna_json_settings(exhibit->settings)));
}

static bool list(lamna_call *call, lamna_error *err) {
    json_t *pictures = json_array();
    const lamna_gallery_query query = {lamna_call_query(call, "q"), lamna_call_query(call, "after"),
                                       PAGE, add_picture, pictures};
    char *next = NULL;
    bool ok =
        lamna_gallery_page(&call->server->gallery, &query, &next, err) &&
        lamna_answer_json(call, json_pack("{sO ss?}", "pictures", pictures, "next", next), err);
    lamna_free(next);
    json_decref(pictures);
    return ok;
}

static bool picture(lamna_call *call, lamna_error *err) {
    static const char *const types[] = {[LAMNA_FORMAT_PNG] = "image/png",
                                        [LAMNA_FORMAT_JPEG] = "image/jpeg",
                                        [LAMNA_FORMAT_WEBP] = "image/webp"};
    lamna_mapping file = {0};
    call->is_lasting = lamna_gallery_open(call->server->output, call->operand, &file, err) &&
                       lamna_answer(call, types[lamna_image_format_of(file.data, file.size)],
                                    file.data, file.size, err);
    lamna_file_unmap(&file);
    return call->is_lasting;
}

static bool thumbnail(lamna_call *call, lamna_error *err) {
    lamna_buffer jpeg = {0};
    call->is_lasting = lamna_gallery_thumbnail(&call->server->gallery, call->operand, &jpeg, err) &&
                       lamna_answer(call, "image/jpeg", jpeg.data, jpeg.size, err);
    lamna_buffer_release(&jpeg);
    return call->is_lasting;
}

static bool describe_index(lamna_call *call, lamna_error *err) {
    bool is_reading = call->server->gallery.is_reading;
    return lamna_answer_json(call, json_pack("{sb}", "reading", is_reading), err);
}

static bool rebuild_index(lamna_call *call, lamna_error *err) {
    lamna_gallery_rebuild(&call->server->gallery);
    return describe_index(call, err);
}

static bool add_input(lamna_call *call, lamna_error *err) {
    char *file = NULL;
    bool ok = lamna_call_keep_input(call, &call->body, (lamna_treatment){0}, &file, err) &&
              lamna_answer_json(call, json_pack("{ss}", "file", file), err);
    lamna_free(file);
    return ok;
}

const lamna_route lamna_gallery_routes[] = {
    {"POST", "/api/inputs", add_input, "Keep the body, a picture, for jobs to start from",
     LAMNA_MOST_PICTURE_BODY},
    {"GET", "/api/gallery", list,
     "List pictures, newest first: ?q=WORDS searches, ?after=NEXT pages"},
    {"GET", "/api/gallery/index", describe_index, "Say whether the index is still being filled"},
    {"POST", "/api/gallery/index", rebuild_index, "Build the index again from the files"},
    {"GET", "/api/pictures/{file}", picture, "Get a picture"},
    {"GET", "/api/thumbnails/{file}", thumbnail, "Get a small JPEG of a picture"},
    {0},
};
