// What requests do for themselves, without waiting in the queue: small work on the CPU.
#pragma once

#include "base/thread.h"

#include <lamna/generate.h>

// Each part opens when it is first needed.
typedef struct {
    lamna_lock lock;
    lamna_session *session;
    lamna_token_counter *counter;
} lamna_desk;

void lamna_desk_init(lamna_desk *desk);
void lamna_desk_release(lamna_desk *desk);

// One thread at a time has the session, until it leaves. After NULL there is nothing to leave.
lamna_session *lamna_desk_enter(lamna_desk *desk, lamna_error *err);
void lamna_desk_leave(lamna_desk *desk);

bool lamna_desk_count_tokens(lamna_desk *desk, const char *prompt, size_t *tokens, size_t *chunks,
                             lamna_error *err);
