// One request and its answer. Each connection has a thread, so a route may simply wait.
#pragma once

#include "server/server.h"
#include "studio/fitting.h"
#include "studio/library.h"

#include <jansson.h>
#include <string.h>

enum {
    LAMNA_MOST_BODY = 1 << 20,
    LAMNA_MOST_PICTURE_BODY = 32 << 20,
    LAMNA_MOST_BODIES = 512 << 20, // bytes of all the bodies that are past LAMNA_MOST_BODY
    LAMNA_MOST_PICTURES = 100,     // of one job
    LAMNA_MOST_BATCH = 8,
    LAMNA_MOST_STEPS = 200,
};

typedef struct lamna_call lamna_call;

typedef struct {
    const char *method;
    const char *path; // "{id}" stands for one part, and "{file}" for all the rest
    // It answers, or fails: the error's code then picks the status, unless the call has one.
    bool (*run)(lamna_call *call, lamna_error *err);
    const char *summary; // for the OpenAPI document; NULL leaves the route out
    size_t most_body;    // 0 is LAMNA_MOST_BODY
} lamna_route;

// Each ends with an empty row.
extern const lamna_route lamna_page_routes[], lamna_job_routes[], lamna_aid_routes[],
    lamna_gallery_routes[], lamna_library_routes[], lamna_preset_routes[], lamna_chat_routes[],
    lamna_status_routes[], lamna_openapi_routes[], lamna_web_ui_routes[],
    lamna_web_ui_list_routes[], lamna_extras_routes[], lamna_control_routes[], lamna_shark_routes[],
    lamna_openai_routes[], lamna_openai_image_routes[];

const lamna_route *lamna_route_at(size_t index); // of them all; NULL past the last
bool lamna_speaks_web_ui(const char *path);      // and so refuses in its form

struct lamna_call {
    lamna_server *server;
    struct MHD_Connection *connection;
    const char *method;
    const lamna_route *route;
    char *path, *operand; // the latter is what the route's braces stand for
    lamna_buffer body;
    size_t counted; // of its bytes, among the server's
    json_t *json;
    lamna_ticket *ticket;       // that the call holds. Unless it is listed, it ends with the call.
    LAMNA_LIST(char *) scratch; // files that go with the call
    lamna_error refusal;

    unsigned status; // 0 is 200
    struct MHD_Response *response;
    size_t attached;
    bool is_lasting; // a browser may keep the answer
};

// call.c
const char *lamna_call_header(const lamna_call *call, const char *name); // or NULL
const char *lamna_call_query(const lamna_call *call, const char *name);  // or NULL
json_t *lamna_call_json(lamna_call *call, lamna_error *err); // the body's object; the call owns it

bool lamna_answer(lamna_call *call, const char *type, const void *data, size_t size,
                  lamna_error *err);
bool lamna_answer_json(lamna_call *call, json_t *value, lamna_error *err); // frees the value
// Stands in such a value for the next of the job's PNGs, as base64. It spares megabytes of text
// the JSON writer, which looks at every letter.
json_t *lamna_call_attach(lamna_call *call);

// Where the client reaches a path of the server's, given without its first slash.
json_t *lamna_call_url(const lamna_call *call, const char *path, const char *rest);

// Server-sent events.
typedef struct lamna_event_stream lamna_event_stream;

// Runs under the queue's lock after each change, and appends what is new. False ends the stream.
typedef bool lamna_event_stream_writer(lamna_event_stream *stream);

struct lamna_event_stream {
    lamna_call *call;
    lamna_event_stream_writer *write;
    uint64_t mark; // the writer's own; it starts at 0
    lamna_buffer out;
    size_t sent;
    bool has_ended;
};

bool lamna_answer_stream(lamna_call *call, lamna_event_stream_writer *write, lamna_error *err);
void lamna_event_stream_send(lamna_event_stream *stream, json_t *value); // frees the value

// Waits for the call's job to end or, with `for_text`, to begin its reply. Fails where the job did,
// or the client has left.
bool lamna_call_wait(lamna_call *call, bool for_text, lamna_error *err);
bool lamna_call_was_interrupted(lamna_call *call); // its job has ended, cancelled

// guard.c: who may ask.
bool lamna_guard(lamna_call *call, lamna_error *err);
bool lamna_origin_is_listed(const lamna_call *call);
const char *lamna_call_host(const lamna_call *call); // that the client asked for; or NULL

// admit.c: what may be asked.

// What requests may name: [{"name", "path"}], with the default first. The caller frees it.
json_t *lamna_catalogue(const lamna_server *server, lamna_held held);
// The entry that a name means, or the first for no name.
json_t *lamna_catalogue_find(const json_t *catalogue, const char *name, lamna_error *err);
const char *lamna_catalogue_path(const json_t *catalogue, const char *name, lamna_error *err);
const char *lamna_catalogue_search(const json_t *catalogue, const char *word); // a path, or NULL
bool lamna_setting_is_offered(lamna_setting_id id);
double lamna_setting_most(const lamna_server *server, lamna_setting_id id);
double lamna_picture_count(const lamna_settings *settings);
// Checks the limits, and turns every name into a path that the owner has configured.
bool lamna_admit(void *server, lamna_settings *settings, lamna_error *err);
bool lamna_call_submit(lamna_call *call, lamna_error *err); // admits and queues its ticket

// form.c. The body's fields as an object that the call owns. A file's bytes are a string too.
json_t *lamna_call_form(lamna_call *call, lamna_error *err);

// inputs.c

// What is done to a picture that a request brings; {0} is nothing.
typedef struct {
    lamna_fitting fitting; // a job stretches by itself, so that one needs no frame
    int width, height;
    int short_side;    // of a hint; 0 is the picture's own
    lamna_pixels kind; // any but RGB gives a mask: of RGBA, what is opaque
    bool inverts;
} lamna_treatment;

// Replaces the file's bytes. With `control` it ends as that one's hint.
bool lamna_treat_picture(lamna_server *server, lamna_buffer *file, lamna_treatment treatment,
                         const lamna_control *control, lamna_error *err);
bool lamna_is_translucent(const lamna_buffer *file);
// `*file` is for a job's settings, and the caller frees it. It goes with the call where the call's
// job is not saved.
bool lamna_call_keep_input(lamna_call *call, lamna_buffer *picture, lamna_treatment treatment,
                           char **file, lamna_error *err);
// The same, and names it in that setting of the call's job.
bool lamna_call_name_input(lamna_call *call, lamna_buffer *picture, lamna_treatment treatment,
                           lamna_setting_id id, lamna_error *err);
void lamna_inputs_tidy(const char *output); // removes those that a crash left

// status.c
json_t *lamna_setting_schemas(const lamna_server *server); // the page builds its form from these
json_t *lamna_open_defaults(lamna_server *server, const char *path); // NULL unless it is open

// json.c
bool lamna_json_says(const json_t *object, const char *key, const char *text);
json_t *lamna_json_settings(const lamna_settings *settings);
json_t *lamna_json_choices(const char *text, size_t size); // from "a|b"
json_t *lamna_json_defaults(const lamna_model *model);
json_t *lamna_json_error(const lamna_error *error); // {"message", "type"}
json_t *lamna_json_notices(const lamna_ticket *ticket);
json_t *lamna_json_base64(const void *data, size_t size);
// Also reads a "data:" URI.
bool lamna_json_read_base64(const json_t *value, lamna_buffer *out, lamna_error *err);
// Sets nothing where the value is absent or null. Errors name the key.
bool lamna_json_read_setting(const json_t *object, const char *key, lamna_settings *settings,
                             lamna_setting_id id, lamna_error *err);

// A field of another program's API that would change the result, and the JSON value at which it
// does not. Absent, null, false and empty are always harmless.
typedef struct {
    const char *key, *harmless;
} lamna_unsupported;

bool lamna_json_refuse(const json_t *object, const lamna_unsupported *fields, size_t count,
                       lamna_error *err);
