// Turns the requests of AUTOMATIC1111's and SHARK Studio's clients into settings, and refuses what
// Lamna cannot honour.
#pragma once

#include "server/call.h"

typedef struct {
    const char *key;
    lamna_setting_id id;
    const char *usual; // where neither the request nor the settings say
} lamna_field;

// web_ui_request.c
bool lamna_web_ui_fields(const json_t *object, const lamna_field *table, size_t count,
                         lamna_settings *settings, lamna_error *err);
// A choice comes as its place among `names`, which ends with NULL, or as its name. Where the
// object has none, `*out` stays.
bool lamna_web_ui_choice(const json_t *object, const char *key, const char *const *names, int *out,
                         lamna_error *err);
// A switch comes as a boolean, a number or a word, all of which the web UI takes.
bool lamna_web_ui_is_on(const json_t *object, const char *key, bool usual);
// The options that clients have set, then those in `object`, which may be NULL.
bool lamna_web_ui_options(lamna_server *server, const json_t *object, lamna_settings *settings,
                          lamna_error *err);
// Sets `hires_upscaler`, and the filter, from the web UI's name for an upscaler.
bool lamna_web_ui_upscaler(const json_t *name, lamna_settings *settings, lamna_error *err);
// Keeps a picture in base64, and names it in that setting of the call's job.
bool lamna_web_ui_picture(lamna_call *call, const json_t *value, lamna_treatment treatment,
                          lamna_setting_id id, lamna_error *err);
lamna_treatment lamna_web_ui_frame(const lamna_settings *settings, lamna_fitting fitting);

// The picture to start from, in base64; or NULL.
static inline const json_t *lamna_web_ui_source(const lamna_call *call) {
    return json_array_get(json_object_get(call->json, "init_images"), 0);
}

// From the call's JSON into its ticket.
typedef bool lamna_web_ui_reader(lamna_call *call, lamna_error *err);
lamna_web_ui_reader lamna_web_ui_common, lamna_web_ui_txt2img, lamna_web_ui_img2img;

// web_ui_control.c. With `source`, the units lie over the picture to start from, which got that.
bool lamna_web_ui_controls(lamna_call *call, const lamna_treatment *source, lamna_error *err);

// web_ui.c. Reads the job, runs it, and waits. One that was interrupted has the pictures that it
// finished.
bool lamna_web_ui_run(lamna_call *call, lamna_web_ui_reader *read, lamna_error *err);
json_t *lamna_web_ui_images(lamna_call *call);
