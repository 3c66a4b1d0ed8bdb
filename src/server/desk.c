#include "server/desk.h"

enum { MOST_PLANS = 8 }; // every size of picture has its own

void lamna_desk_init(lamna_desk *desk) {
    lamna_lock_init(&desk->lock);
}

void lamna_desk_release(lamna_desk *desk) {
    lamna_token_counter_close(desk->counter);
    lamna_session_close(desk->session);
    lamna_lock_destroy(&desk->lock);
}

lamna_session *lamna_desk_enter(lamna_desk *desk, lamna_error *err) {
    const lamna_session_options options = {sizeof options, "cpu-sync", .most_plans = MOST_PLANS};
    lamna_lock_enter(&desk->lock);
    if (desk->session || lamna_session_open(&options, &desk->session, err)) return desk->session;
    lamna_lock_leave(&desk->lock);
    return NULL;
}

void lamna_desk_leave(lamna_desk *desk) {
    lamna_lock_leave(&desk->lock);
}

bool lamna_desk_count_tokens(lamna_desk *desk, const char *prompt, size_t *tokens, size_t *chunks,
                             lamna_error *err) {
    lamna_lock_enter(&desk->lock);
    const bool ok = (desk->counter || lamna_token_counter_open(&desk->counter, err)) &&
                    lamna_count_tokens(desk->counter, prompt, tokens, chunks, err);
    lamna_lock_leave(&desk->lock);
    return ok;
}
