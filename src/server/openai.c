// OpenAI's API for text, with the paths that SHARK Studio added.
#include "server/call.h"

#include "base/system.h"

#include <math.h>
#include <stddef.h>

enum { MOST_STOPS = 16 };

static bool list_models(lamna_call *call, lamna_error *err) {
    static const lamna_held kinds[] = {LAMNA_HELD_CHATS, LAMNA_HELD_MODELS};
    json_t *list = json_array(), *entry;
    for (size_t k = 0, i; k < LAMNA_COUNT(kinds); k++) {
        json_t *entries = lamna_catalogue(call->server, kinds[k]);
        json_array_foreach(entries, i, entry) {
            json_array_append_new(list,
                                  json_pack("{sO ss si ss}", "id", json_object_get(entry, "name"),
                                            "object", "model", "created", 0, "owned_by", "lamna"));
        }
        json_decref(entries);
    }
    return lamna_answer_json(call, json_pack("{ss so}", "object", "list", "data", list), err);
}

// A message's content is a text, or a list of parts.
static const char *read_content(const json_t *content, lamna_pool *pool, lamna_error *err) {
    lamna_buffer text = {0};
    bool ok = json_is_string(content) || json_is_array(content);
    if (json_is_string(content)) lamna_print(&text, "%s", json_string_value(content));
    for (size_t i = 0; ok && i < json_array_size(content); i++) {
        const char *part = json_string_value(json_object_get(json_array_get(content, i), "text"));
        ok = part != NULL;
        if (ok) lamna_print(&text, "%s%s", i ? "\n" : "", part);
    }
    if (!ok) lamna_error_set(err, LAMNA_INVALID, "a message's \"content\" must be text");
    const char *copy =
        ok && lamna_buffer_check(&text, err) ? lamna_pool_strdup(pool, text.data, err) : NULL;
    lamna_buffer_release(&text);
    return copy;
}

static bool read_role(const json_t *message, lamna_role *out, lamna_error *err) {
    static const lamna_message roles[] = {{LAMNA_ROLE_USER, "user"},
                                          {LAMNA_ROLE_ASSISTANT, "assistant"},
                                          {LAMNA_ROLE_SYSTEM, "system"},
                                          {LAMNA_ROLE_SYSTEM, "developer"}};
    for (size_t i = 0; i < LAMNA_COUNT(roles); i++) {
        *out = roles[i].role;
        if (lamna_json_says(message, "role", roles[i].text)) return true;
    }
    return lamna_fail(err, LAMNA_INVALID, "a message's \"role\" is system, user or assistant");
}

// As in SHARK Studio, the body says which kind of completion it wants, whatever the path.
static bool read_input(const json_t *body, lamna_chat_request *r, lamna_pool *pool,
                       lamna_error *err) {
    const json_t *list = json_object_get(body, "messages"),
                 *prompt = json_object_get(body, "prompt");
    if (json_array_size(prompt) == 1) prompt = json_array_get(prompt, 0);
    if (json_array_size(list) == 0)
        return json_is_string(prompt)
                   ? (r->prompt = lamna_pool_strdup(pool, json_string_value(prompt), err)) != NULL
                   : lamna_fail(err, LAMNA_INVALID, "give \"messages\", or one text as \"prompt\"");

    lamna_message *messages = lamna_pool_alloc(pool, json_array_size(list), sizeof *messages, err);
    if (!messages) return false;
    for (r->messages = messages; r->message_count < json_array_size(list); messages++) {
        const json_t *message = json_array_get(list, r->message_count++);
        if (!read_role(message, &messages->role, err) ||
            !(messages->text = read_content(json_object_get(message, "content"), pool, err)))
            return false;
    }
    return true;
}

static bool read_stops(const json_t *stop, lamna_chat_request *r, lamna_pool *pool,
                       lamna_error *err) {
    const char **stops = lamna_pool_alloc(pool, MOST_STOPS, sizeof *stops, err);
    if (!stops) return false;
    r->stops = stops;
    r->stop_count = json_is_array(stop) ? json_array_size(stop) : stop && !json_is_null(stop);
    for (size_t i = 0; i < r->stop_count; i++) {
        const char *text = json_string_value(json_is_array(stop) ? json_array_get(stop, i) : stop);
        if (!text || i == MOST_STOPS)
            return lamna_fail(err, LAMNA_INVALID, "\"stop\" is up to %d texts", MOST_STOPS);
        if (!(stops[i] = lamna_pool_strdup(pool, text, err))) return false;
    }
    return true;
}

#define IN(field) offsetof(lamna_chat_request, field)

static const struct {
    const char *key;
    size_t place;
    double least, most;
    bool is_whole;
} numbers[] = {
    {"max_tokens", IN(max_tokens), 1, 1 << 30, true},
    {"max_completion_tokens", IN(max_tokens), 1, 1 << 30, true},
    {"top_k", IN(top_k), 0, 1 << 30, true},
    {"temperature", IN(temperature), 0, 2},
    {"top_p", IN(top_p), 0, 1},
    {"min_p", IN(min_p), 0, 1},
    {"repetition_penalty", IN(repetition_penalty), 0, 10},
    {"presence_penalty", IN(presence_penalty), -2, 2},
    {"frequency_penalty", IN(frequency_penalty), -2, 2},
};

static bool read_numbers(const json_t *body, lamna_chat_request *r, lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(numbers); i++) {
        const json_t *value = json_object_get(body, numbers[i].key);
        if (!value || json_is_null(value)) continue;
        double number = json_number_value(value);
        if (!json_is_number(value) || number < numbers[i].least || number > numbers[i].most ||
            (numbers[i].is_whole && number != floor(number)))
            return lamna_fail(err, LAMNA_INVALID, "\"%s\" must be a %snumber from %.0f to %.0f",
                              numbers[i].key, numbers[i].is_whole ? "whole " : "", numbers[i].least,
                              numbers[i].most);
        void *field = (char *)r + numbers[i].place;
        if (numbers[i].is_whole)
            *(int *)field = (int)number;
        else
            *(double *)field = number;
    }
    if (r->top_p == 0) r->top_k = 1; // to the library, 0 keeps every token
    const json_t *seed = json_object_get(body, "seed");
    r->seed = json_is_integer(seed) ? (uint64_t)json_integer_value(seed) : lamna_random();
    return true;
}

static bool read_completion(const json_t *body, lamna_ticket *ticket, lamna_error *err) {
    static const lamna_unsupported unsupported[] = {
        {"n", "1"},     {"best_of", "1"},
        {"tools"},      {"functions"},
        {"logit_bias"}, {"logprobs"},
        {"suffix"},     {"echo"},
        {"audio"},      {"response_format", "{\"type\": \"text\"}"}};
    lamna_chat_request *r = &ticket->task.chat;
    lamna_pool *pool = &ticket->task.settings.pool;
    ticket->task.is_chat = true;
    *r = (lamna_chat_request){sizeof *r,   .temperature = -1, .top_k = -1,
                              .top_p = -1, .min_p = -1,       .repetition_penalty = -1};
    return lamna_json_refuse(body, unsupported, LAMNA_COUNT(unsupported), err) &&
           lamna_json_read_setting(body, "model", &ticket->task.settings, LAMNA_SET_MODEL, err) &&
           read_input(body, r, pool, err) && read_numbers(body, r, err) &&
           read_stops(json_object_get(body, "stop"), r, pool, err);
}

// One choice with `text`, or none for NULL. With a reply, it is the last.
static json_t *completion(const lamna_call *call, bool is_piece, const char *text,
                          const lamna_reply *reply) {
    const lamna_ticket *ticket = call->ticket;
    bool is_chat = !ticket->task.chat.prompt;
    json_t *choices = json_array();
    if (text)
        json_array_append_new(
            choices, json_pack("{si so sn ss?}", "index", 0,
                               !is_chat   ? "text"
                               : is_piece ? "delta"
                                          : "message",
                               is_chat ? json_pack("{ss ss}", "role", "assistant", "content", text)
                                       : json_string(text),
                               "logprobs", "finish_reason",
                               !reply                                 ? NULL
                               : reply->finish >= LAMNA_FINISH_LENGTH ? "length"
                                                                      : "stop"));
    const char *model = json_string_value(json_object_get(call->json, "model"));
    // clang-format off
    return json_pack("{ss+ ss sI ss so}",
        "id", is_chat ? "chatcmpl-" : "cmpl-", ticket->id,
        "object", !is_chat ? "text_completion" : is_piece ? "chat.completion.chunk" : "chat.completion",
        "created", (json_int_t)ticket->created,
        "model", model ? model : "default",
        "choices", choices);
    // clang-format on
}

static json_t *with_usage(json_t *answer, const lamna_ticket *ticket) {
    const lamna_reply *reply = &ticket->reply;
    json_object_set_new(answer, "notices", lamna_json_notices(ticket));
    // clang-format off
    json_object_set_new(answer, "usage", json_pack("{si si si s{si} sf}",
        "prompt_tokens", (int)reply->prompt_tokens,
        "completion_tokens", (int)reply->token_count,
        "total_tokens", (int)(reply->prompt_tokens + reply->token_count),
        "prompt_tokens_details", "cached_tokens", (int)reply->cached_tokens,
        "tokens_per_second", reply->tokens_per_second));
    // clang-format on
    return answer;
}

// Clients join the pieces of every field, so the role comes once.
static void send_piece(lamna_event_stream *stream, const char *text, const lamna_reply *reply) {
    json_t *piece = completion(stream->call, true, text, reply);
    json_t *choice = json_array_get(json_object_get(piece, "choices"), 0);
    if (stream->mark > 0) json_object_del(json_object_get(choice, "delta"), "role");
    lamna_event_stream_send(stream, piece);
}

static bool write_pieces(lamna_event_stream *stream) {
    const lamna_call *call = stream->call;
    const lamna_ticket *ticket = call->ticket;
    if (stream->mark < ticket->text.size)
        send_piece(stream, ticket->text.data + stream->mark, NULL);
    stream->mark = ticket->text.size;
    if (!lamna_ticket_has_ended(ticket)) return true;
    if (ticket->state != LAMNA_JOB_DONE) {
        lamna_event_stream_send(stream,
                                json_pack("{so}", "error", lamna_json_error(&ticket->error)));
        return false;
    }
    send_piece(stream, "", &ticket->reply);
    if (json_is_true(
            json_object_get(json_object_get(call->json, "stream_options"), "include_usage")))
        lamna_event_stream_send(stream, with_usage(completion(call, true, NULL, NULL), ticket));
    lamna_print(&stream->out, "data: [DONE]\n\n");
    return false;
}

// A stream starts with its first token, so that a request which is refused gets its own status.
static bool complete(lamna_call *call, lamna_error *err) {
    json_t *body = lamna_call_json(call, err);
    lamna_ticket *ticket = call->ticket = body ? lamna_ticket_create(err) : NULL;
    bool streams = json_is_true(json_object_get(body, "stream"));
    if (!ticket || !read_completion(body, ticket, err) || !lamna_call_submit(call, err) ||
        !lamna_call_wait(call, streams, err))
        return false;
    if (streams) return lamna_answer_stream(call, write_pieces, err);
    const lamna_reply *reply = &ticket->reply;
    return lamna_answer_json(
        call,
        with_usage(completion(call, false, ticket->text.size ? ticket->text.data : "", reply),
                   ticket),
        err);
}

const lamna_route lamna_openai_routes[] = {
    {"GET", "/v1/models", list_models, "OpenAI: list the chat and picture models"},
    {"POST", "/v1/chat/completions", complete, "OpenAI: answer a conversation"},
    {"POST", "/v1/completions", complete, "OpenAI: continue a text"},
    {"POST", "/chat/completions", complete},
    {"POST", "/completions", complete},
    {"POST", "/v1/engines/codegen/completions", complete},
    {0},
};
