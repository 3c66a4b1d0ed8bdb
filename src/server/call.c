#include "server/call.h"

#include "base/system.h"
#include "base/text.h"

#include <microhttpd.h>
#include <openssl/evp.h>
#include <stdlib.h>

#define MARK "picture of "
#define GLANCE_SECONDS 0.25 // between looks at whether a waiting client is still there
#define QUIET_SECONDS 10.0  // after which a stream says something, lest a proxy close it

const char *lamna_call_header(const lamna_call *call, const char *name) {
    return MHD_lookup_connection_value(call->connection, MHD_HEADER_KIND, name);
}

const char *lamna_call_query(const lamna_call *call, const char *name) {
    return MHD_lookup_connection_value(call->connection, MHD_GET_ARGUMENT_KIND, name);
}

json_t *lamna_call_json(lamna_call *call, lamna_error *err) {
    json_error_t fault;
    call->json = json_loadb(call->body.data, call->body.size, 0, &fault);
    if (json_is_object(call->json)) return call->json;
    lamna_error_set(err, LAMNA_INVALID, "the body must be a JSON object%s%s",
                    call->json ? "" : ": ", call->json ? "" : fault.text);
    return NULL;
}

static bool set_type(lamna_call *call, const char *type, lamna_error *err) {
    if (!call->response) return lamna_fail(err, LAMNA_NO_MEMORY, "no memory for the answer");
    MHD_add_response_header(call->response, "Content-Type", type);
    return true;
}

bool lamna_answer(lamna_call *call, const char *type, const void *data, size_t size,
                  lamna_error *err) {
    call->response = MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_MUST_COPY);
    return set_type(call, type, err);
}

static char *dump(json_t *value) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(value);
    return text;
}

// No request can hold the mark, since the job's id was made after the request had come.
json_t *lamna_call_attach(lamna_call *call) {
    call->attached++;
    return json_sprintf(MARK "%s", call->ticket->id);
}

// Frees the text.
static char *fill_in(const lamna_call *call, char *text) {
    char mark[sizeof MARK + LAMNA_ID_SIZE];
    snprintf(mark, sizeof mark, MARK "%s", call->ticket->id);
    const lamna_made *pictures = call->ticket->pictures.items;
    size_t size = strlen(text) + 1;
    for (size_t i = 0; i < call->attached; i++) size += pictures[i].png.size / 3 * 4 + 4;

    char *whole = malloc(size), *to = whole;
    const char *from = text, *at;
    for (size_t i = 0; whole && i < call->attached && (at = strstr(from, mark)); i++) {
        to = mempcpy(to, from, (size_t)(at - from));
        to += EVP_EncodeBlock((unsigned char *)to, (const unsigned char *)pictures[i].png.data,
                              (int)pictures[i].png.size);
        from = at + strlen(mark);
    }
    if (whole) memcpy(to, from, strlen(from) + 1);
    free(text);
    return whole;
}

json_t *lamna_call_url(const lamna_call *call, const char *path, const char *rest) {
    const char *scheme = lamna_call_header(call, "X-Forwarded-Proto");
    const char *prefix = lamna_call_header(call, "X-Forwarded-Prefix");
    if (!prefix || *prefix != '/') prefix = "";
    return json_sprintf(
        "%s://%s%s%s%s%s", scheme && strcmp(scheme, "https") == 0 ? "https" : "http",
        lamna_call_host(call), prefix, lamna_ends_with(prefix, "/") ? "" : "/", path, rest);
}

bool lamna_answer_json(lamna_call *call, json_t *value, lamna_error *err) {
    char *text = dump(value);
    if (text && call->attached > 0) text = fill_in(call, text);
    call->attached = 0;
    if (text)
        call->response = MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE);
    if (!call->response) free(text);
    return set_type(call, "application/json", err);
}

static bool client_has_left(const lamna_call *call) {
    return lamna_peer_has_left(
        MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
}

bool lamna_call_wait(lamna_call *call, bool for_text, lamna_error *err) {
    lamna_lock *lock = &call->server->queue.lock;
    lamna_ticket *ticket = call->ticket;
    bool has_left = false;
    lamna_lock_enter(lock);
    while (!lamna_ticket_has_ended(ticket) && !(for_text && ticket->text.size > 0) &&
           !(has_left = client_has_left(call)))
        lamna_bell_wait_for(&ticket->bell, lock, GLANCE_SECONDS);
    bool ok = lamna_error_pass(err, &ticket->error);
    lamna_lock_leave(lock);
    return has_left ? lamna_fail(err, LAMNA_CANCELLED, "the client has left") : ok;
}

bool lamna_call_was_interrupted(lamna_call *call) {
    lamna_lock_enter(&call->server->queue.lock);
    bool interrupted = call->ticket->state == LAMNA_JOB_CANCELLED;
    lamna_lock_leave(&call->server->queue.lock);
    return interrupted;
}

void lamna_event_stream_send(lamna_event_stream *stream, json_t *value) {
    char *text = dump(value);
    if (text) lamna_print(&stream->out, "data: %s\n\n", text);
    stream->out.failed |= !text;
    free(text);
}

// The writer sees the present, and keeps no backlog: a slow client skips what it was too slow for.
static void refill(lamna_event_stream *s) {
    lamna_lock *lock = &s->call->server->queue.lock;
    double began = lamna_seconds();
    s->out.size = s->sent = 0;
    lamna_lock_enter(lock);
    while (!(s->has_ended = !s->write(s) || client_has_left(s->call)) && s->out.size == 0 &&
           lamna_seconds() - began < QUIET_SECONDS)
        if (s->call->ticket)
            lamna_bell_wait_for(&s->call->ticket->bell, lock, GLANCE_SECONDS);
        else
            lamna_lock_wait_for(lock, GLANCE_SECONDS);
    lamna_lock_leave(lock);
    if (!s->has_ended && s->out.size == 0) lamna_print(&s->out, ":\n\n");
}

static ssize_t read_stream(void *context, uint64_t position, char *to, size_t room) {
    (void)position;
    lamna_event_stream *s = context;
    if (s->sent == s->out.size && !s->has_ended) refill(s);
    if (s->out.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = LAMNA_MIN(room, s->out.size - s->sent);
    if (size == 0) return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(to, s->out.data + s->sent, size);
    s->sent += size;
    return (ssize_t)size;
}

static void free_stream(void *context) {
    lamna_event_stream *s = context;
    lamna_buffer_release(&s->out);
    lamna_free(s);
}

bool lamna_answer_stream(lamna_call *call, lamna_event_stream_writer *write, lamna_error *err) {
    lamna_event_stream *s = lamna_alloc(1, sizeof *s, err);
    if (!s) return false;
    *s = (lamna_event_stream){call, write};
    lamna_print(&s->out, ":\n\n"); // a browser opens the stream at its first bytes
    call->response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1 << 14, read_stream, s, free_stream);
    if (call->response)
        MHD_add_response_header(call->response, "X-Accel-Buffering", "no"); // for nginx
    else
        free_stream(s);
    return set_type(call, "text/event-stream", err);
}
