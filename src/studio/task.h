// What passes between whoever wants work done and the device that does it, which may be in another
// process: a task goes one way, and an observer's calls come back.
#pragma once

#include "studio/settings.h"

#include <lamna/chat.h>

// Picture i of batch b has the number b * LAMNA_BATCH_STRIDE + i.
enum { LAMNA_BATCH_STRIDE = 256 };

// Starts as {0}. For pictures, the settings say everything; studio/names.h finds their files.
typedef struct {
    lamna_settings settings; // a chat has only the model
    lamna_settings recorded; // what the pictures say in the place of those values
    size_t first_picture;    // those before it were made by an earlier attempt
    bool is_chat;
    lamna_chat_request chat; // numbers below 0 are left to the model; it points into the pool
} lamna_task;

// Without a prompt, a picture to start from is only enlarged.
static inline bool lamna_is_enlargement(const lamna_settings *settings) {
    return !settings->values[LAMNA_SET_PROMPT] && lamna_settings_has(settings, LAMNA_SET_INIT);
}

typedef struct {
    lamna_phase phase;
    uint64_t done, total;          // of the phase
    double fraction, seconds_left; // of the whole task; the time is 0 until it is known
} lamna_standing;

typedef enum { LAMNA_GO_ON, LAMNA_SKIP_BATCH, LAMNA_STOP } lamna_wish;

// Follows one task. No call keeps a pointer that it is given.
typedef struct {
    void *context;
    void (*progress)(void *context, const lamna_standing *standing);
    void (*preview)(void *context, const void *jpeg, size_t size);
    void (*notice)(void *context, const char *text);
    void (*text)(void *context, const char *piece, size_t size); // of a chat's reply
    lamna_wish (*wish)(void *context);                           // asked at least once a step

    // These come in order, but from another thread and while the device goes on. `finish` is the
    // last call; only a chat that succeeded has a reply, which is without its text and tokens.
    bool (*picture)(void *context, size_t number, const lamna_settings *record, const void *png,
                    size_t size, lamna_error *err);
    void (*finish)(void *context, const lamna_error *outcome, const lamna_reply *reply);
} lamna_observer;
