// Saved conversations, a file each:
//
//     {"version": 1, "revision", "modified", "model", "system", "messages": [{"role", "content"}]}
#include "server/call.h"

#include "server/drawer.h"

#include <stdlib.h>
#include <time.h>

enum { VERSION = 1, TITLE_BYTES = 120 };

static lamna_lock saving = LAMNA_LOCK_INIT; // from reading a revision to writing the next

static lamna_drawer chats_of(const lamna_call *call) {
    return (lamna_drawer){call->server->output, ".chats", "conversation"};
}

static json_int_t number_of(const json_t *chat, const char *key) {
    return json_integer_value(json_object_get(chat, key));
}

static bool check(json_t *chat, lamna_error *err) {
    if (number_of(chat, "version") > VERSION)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "this conversation needs a newer Lamna");
    json_t *messages = NULL, *message;
    const char *text;
    size_t i;
    bool ok = json_unpack(chat, "{so s?s s?s}", "messages", &messages, "system", &text, "model",
                          &text) == 0 &&
              json_array_size(messages) > 0;
    json_array_foreach(messages, i, message) {
        ok = ok && json_unpack(message, "{ss ss}", "role", &text, "content", &text) == 0;
    }
    return ok || lamna_fail(err, LAMNA_INVALID,
                            "a conversation has \"messages\", each with \"role\" and \"content\"");
}

static json_t *parse(const char *text, lamna_error *err) {
    json_t *chat = json_loads(text, 0, NULL);
    if (check(chat, err)) return chat;
    json_decref(chat);
    return NULL;
}

static json_t *load(const lamna_call *call, lamna_error *err) {
    lamna_buffer text = {0};
    json_t *chat =
        lamna_drawer_read(chats_of(call), call->operand, &text, err) ? parse(text.data, err) : NULL;
    lamna_buffer_release(&text);
    return chat;
}

static void add_summary(void *chats, const char *id, const char *text) {
    json_t *chat = parse(text, NULL);
    if (!chat) return;
    const json_t *first = json_array_get(json_object_get(chat, "messages"), 0);
    const char *title = json_string_value(json_object_get(first, "content"));
    size_t size = LAMNA_MIN(strlen(title), TITLE_BYTES);
    while ((title[size] & 0xC0) == 0x80) size--;
    json_array_append_new(chats, json_pack("{ss ss% sI}", "id", id, "title", title, size,
                                           "modified", number_of(chat, "modified")));
    json_decref(chat);
}

static bool list(lamna_call *call, lamna_error *err) {
    json_t *chats = json_array();
    lamna_drawer_list(chats_of(call), add_summary, chats);
    return lamna_answer_json(call, json_pack("{so}", "chats", chats), err);
}

static bool get(lamna_call *call, lamna_error *err) {
    json_t *chat = load(call, err);
    return chat && lamna_answer_json(call, chat, err);
}

// Only who has seen the saved revision may write over it, so two windows lose no messages.
static bool may_replace(lamna_call *call, lamna_error *err) {
    lamna_error cause = {0};
    json_t *saved = load(call, &cause);
    bool ok = saved ? number_of(saved, "revision") == number_of(call->json, "revision")
                    : cause.code == LAMNA_NOT_FOUND;
    json_decref(saved);
    if (ok || !saved) return ok || lamna_error_pass(err, &cause);
    call->status = 409;
    return lamna_fail(err, LAMNA_BUSY, "the conversation has changed elsewhere; read it again");
}

static bool write_next(lamna_call *call, lamna_error *err) {
    json_int_t revision = number_of(call->json, "revision") % INT32_MAX + 1;
    json_t *stamps = json_pack("{si sI sI}", "version", VERSION, "revision", revision, "modified",
                               (json_int_t)time(NULL));
    char *text = json_object_update_new(call->json, stamps) ? NULL : json_dumps(call->json, 0);
    bool ok = text ? lamna_drawer_write(chats_of(call), call->operand, text, err)
                   : lamna_fail(err, LAMNA_NO_MEMORY, "no memory for the conversation");
    free(text);
    return ok && lamna_answer_json(call, json_pack("{sI}", "revision", revision), err);
}

static bool save(lamna_call *call, lamna_error *err) {
    if (!lamna_call_json(call, err) || !check(call->json, err)) return false;
    lamna_lock_enter(&saving);
    bool ok = may_replace(call, err) && write_next(call, err);
    lamna_lock_leave(&saving);
    return ok;
}

static bool delete_one(lamna_call *call, lamna_error *err) {
    return lamna_drawer_remove(chats_of(call), call->operand, err) &&
           lamna_answer_json(call, json_object(), err);
}

const lamna_route lamna_chat_routes[] = {
    {"GET", "/api/chats", list, "List the saved conversations"},
    {"GET", "/api/chats/{id}", get, "Get a conversation"},
    {"POST", "/api/chats/{id}", save, "Save a conversation over the revision that it names"},
    {"DELETE", "/api/chats/{id}", delete_one, "Delete a conversation"},
    {0},
};
