// One device's session, and the models that stay open in it. It is for one thread at a time, but
// for the functions that say otherwise.
#pragma once

#include "base/thread.h"
#include "studio/settings.h"

#include <lamna/chat.h>
#include <lamna/upscale.h>

enum { LAMNA_MOST_RESIDENTS = 16 };

typedef enum { LAMNA_DRAWS, LAMNA_CHATS, LAMNA_UPSCALES } lamna_trade;

typedef struct {
    lamna_trade trade;
    const char *name, *vae;
    bool ema;
    lamna_pool pool;
    lamna_model *model; // one of these three
    lamna_chat *chat;
    lamna_upscaler *upscaler;
    bool is_dismissed;
} lamna_resident;

// Its owner fills in the first part, and the rest starts as zero.
typedef struct {
    lamna_session_options options;
    size_t kept; // models that stay open

    // Only the one thread changes these, under the lock. Others may read them under it.
    lamna_lock lock;
    lamna_session *session;                         // NULL until it is needed
    lamna_resident residents[LAMNA_MOST_RESIDENTS]; // the one used last comes first
    size_t count;
} lamna_residence;

void lamna_residence_init(lamna_residence *residence);
void lamna_residence_release(lamna_residence *residence);

// Opens the session. One at another precision is closed first, with its models, so that the
// device's memory has one budget.
bool lamna_residence_enter(lamna_residence *residence, lamna_precision precision, lamna_error *err);

// Makes the settings' model the first resident. `callbacks` watch it open.
bool lamna_residence_admit(lamna_residence *residence, lamna_trade trade,
                           const lamna_settings *settings, const lamna_callbacks *callbacks,
                           lamna_error *err);

// After a failure: whether it was for memory that other models held, and have now given up.
bool lamna_residence_made_room(lamna_residence *residence, lamna_error *err);

// Any thread may mark the models of that name, or all for NULL. Returns how many there were.
size_t lamna_residence_dismiss(lamna_residence *residence, const char *name);
bool lamna_residence_has_dismissed(lamna_residence *residence); // for any thread too
// Closes those, and gives the device's memory back.
void lamna_residence_sweep(lamna_residence *residence);
