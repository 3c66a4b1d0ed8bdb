// Language models of the Llama family: replies and completions, streamed. See lamna.h for the
// rules.
//
//     lamna_chat_request request = {sizeof request};
//     lamna_chat_defaults(chat, &request);
//     request.messages = &(lamna_message){LAMNA_ROLE_USER, "Why is the sky blue?"};
//     request.message_count = 1;
//     request.stream = show;
//     if (!lamna_chat_reply(chat, &request, NULL, &reply, &err)) goto done;
//
// Every request brings its whole conversation. What it has in common with the request before, and
// with that one's reply, is still in the KV cache and is not computed again.
#ifndef LAMNA_CHAT_H
#define LAMNA_CHAT_H

#include <lamna/session.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LAMNA_DEFAULT_CHAT_MODEL "Qwen/Qwen2.5-1.5B-Instruct"
#define LAMNA_FALLBACK_CHAT_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

// How weights that a file stores as floats are kept on the device. Numbers never change.
typedef enum {
    LAMNA_QUANT_NONE = 0,
    LAMNA_QUANT_INT8 = 1,
    LAMNA_QUANT_INT4 = 2,
} lamna_quant;

const char *lamna_quant_name(lamna_quant quant);  // "int4"; NULL past the last
const char *lamna_chat_template_at(size_t index); // "chatml"; NULL past the last

typedef struct {
    size_t struct_size;
    const lamna_callbacks *callbacks; // for downloads
    lamna_quant quant;
    const char *chat_template; // a name from lamna_chat_template_at(); NULL is the model's own
    int context;               // tokens that the KV cache holds; 0 is the model's own, up to 8192
    // A conversation that outgrows the cache goes on, seeing its first `sinks` tokens (0 is 4) and
    // at most its last `window` (0 is the rest of the context). Otherwise it is refused.
    bool endless;
    int sinks, window;
} lamna_chat_options;

typedef struct lamna_chat lamna_chat;

// Reads and checks the config and the tokenizer; the weights go to the device with the first
// request. `name` is one of:
//
//   a path               a Hugging Face folder, or a GGUF file
//   "owner/model"        a hub id, downloaded into the standard hub cache unless it is there
//   "seeded:llama2-7b"   random weights at a published architecture, for timing
//   NULL or ""           LAMNA_DEFAULT_CHAT_MODEL; or, where the hub refuses it,
//                        LAMNA_FALLBACK_CHAT_MODEL, after a notice. No other name ever falls back.
//
// `options` may be NULL.
bool lamna_chat_open(lamna_session *session, const char *name, const lamna_chat_options *options,
                     lamna_chat **out, lamna_error *err);
void lamna_chat_close(lamna_chat *chat);
bool lamna_chat_is_outdated(const lamna_chat *chat); // as lamna_model_is_outdated()

// Whether `path` is a language model, judged by its config or its first bytes alone.
bool lamna_is_chat_model(const char *path);

typedef struct {
    const char *name;          // what opens this model again
    const char *title;         // for people: the id, or the path's last part
    const char *family;        // "llama", "mistral" or "qwen2"
    const char *chat_template; // NULL when the model has none that is known: it only completes
    int context;               // tokens that the KV cache holds
    int vocabulary;
} lamna_chat_info;

const lamna_chat_info *lamna_chat_describe(const lamna_chat *chat);

// Numbers never change, and later releases may add more.
typedef enum {
    LAMNA_ROLE_USER = 0,
    LAMNA_ROLE_ASSISTANT = 1,
    LAMNA_ROLE_SYSTEM = 2,
} lamna_role;

// This struct never grows.
typedef struct {
    lamna_role role;
    const char *text; // never becomes a control token, whatever it spells
} lamna_message;

// The same requests in the same order, on the same device, give the same replies.
typedef struct {
    size_t struct_size;
    // Either messages, which the assistant answers through the chat template,
    const lamna_message *messages;
    size_t message_count;
    const char *prompt; // or plain text to continue, which never becomes a control token either.

    int max_tokens;            // 0 is until the model stops, or its reply fills the context
    double temperature;        // 0 always takes the likeliest token
    int top_k;                 // keeps that many tokens; 0 is all
    double top_p;              // keeps the likeliest tokens that hold this share; 0 is 1
    double min_p;              // drops tokens below this share of the likeliest one's probability
    double repetition_penalty; // divides the logits of tokens in the context; 0 is 1
    double presence_penalty;   // lowers the logits of the reply's own tokens once,
    double frequency_penalty;  // and this for every time that they came
    uint64_t seed;
    const char *const *stops; // the reply ends before the first of these texts
    size_t stop_count;

    // Hears the reply as it grows, on the calling thread. Each piece is valid UTF-8, ends with a
    // zero byte and is not empty. Together they are the reply's text.
    void (*stream)(void *context, const char *piece, size_t size);
    void *context;
} lamna_chat_request;

// Sets the sampling fields to what the model's publisher recommends.
void lamna_chat_defaults(const lamna_chat *chat, lamna_chat_request *request);

// Numbers never change, and later releases may add more.
typedef enum {
    LAMNA_FINISH_END = 0,       // the model ended its turn
    LAMNA_FINISH_STOP = 1,      // a stop string came
    LAMNA_FINISH_LENGTH = 2,    // max_tokens were made, or the context is full
    LAMNA_FINISH_CANCELLED = 3, // a callback asked to stop
} lamna_finish;

const char *lamna_finish_name(lamna_finish finish); // "length"; NULL past the last

typedef struct {
    const char *text;
    lamna_finish finish;
    size_t prompt_tokens, cached_tokens; // all of the prompt's, and those not computed again
    const int32_t *tokens;               // those made, with the one that ended the turn
    size_t token_count;
    double prompt_seconds, reply_seconds; // by the host's clock, without preparing and loading
    double tokens_per_second;             // of decoding; 0 for a reply of one token
} lamna_reply;

// A prompt past the context is LAMNA_INVALID, before anything is streamed. `cancelled` is asked
// once a token: until the first is made it ends the call with LAMNA_CANCELLED, and later it ends
// the reply with LAMNA_FINISH_CANCELLED. `callbacks` may be NULL.
bool lamna_chat_reply(lamna_chat *chat, const lamna_chat_request *request,
                      const lamna_callbacks *callbacks, lamna_reply **out, lamna_error *err);
void lamna_reply_free(lamna_reply *reply);

#ifdef __cplusplus
}
#endif
#endif
