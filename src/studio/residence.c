#include "studio/residence.h"

#include <string.h>

static void close_resident(lamna_resident *r) {
    lamna_model_close(r->model);
    lamna_chat_close(r->chat);
    lamna_upscaler_close(r->upscaler);
    lamna_pool_release(&r->pool);
}

static void evict(lamna_residence *residence, size_t at) {
    lamna_lock_enter(&residence->lock);
    lamna_resident *place = &residence->residents[at], leaving = *place;
    memmove(place, place + 1, (--residence->count - at) * sizeof *place);
    lamna_lock_leave(&residence->lock);
    close_resident(&leaving);
}

static void evict_down_to(lamna_residence *residence, size_t count) {
    while (residence->count > count) evict(residence, residence->count - 1);
}

static void replace_session(lamna_residence *residence, lamna_session *session) {
    evict_down_to(residence, 0);
    lamna_lock_enter(&residence->lock);
    lamna_session *old = residence->session;
    residence->session = session;
    lamna_lock_leave(&residence->lock);
    lamna_session_close(old);
}

void lamna_residence_init(lamna_residence *residence) {
    lamna_lock_init(&residence->lock);
}

void lamna_residence_release(lamna_residence *residence) {
    replace_session(residence, NULL);
    lamna_lock_destroy(&residence->lock);
}

bool lamna_residence_enter(lamna_residence *residence, lamna_precision precision,
                           lamna_error *err) {
    lamna_session_options options = residence->options;
    if (precision) options.precision = precision;
    if (residence->session && lamna_session_precision(residence->session) == options.precision)
        return true;

    lamna_session *session = NULL;
    if (!lamna_session_open(&options, &session, err)) return false;
    replace_session(residence, session);
    if (options.precision) return true;
    lamna_lock_enter(&residence->lock);
    residence->options.precision = lamna_session_precision(session);
    lamna_lock_leave(&residence->lock);
    return true;
}

static const char *text_of(const lamna_settings *settings, lamna_setting_id id) {
    return settings->values[id] ? settings->values[id] : "";
}

static bool is_same(const lamna_resident *a, const lamna_resident *b) {
    return a->trade == b->trade && a->ema == b->ema && strcmp(a->name, b->name) == 0 &&
           strcmp(a->vae, b->vae) == 0;
}

static bool is_outdated(const lamna_resident *r) {
    if (r->chat) return lamna_chat_is_outdated(r->chat);
    return r->model ? lamna_model_is_outdated(r->model) : lamna_upscaler_is_outdated(r->upscaler);
}

static bool open_resident(lamna_session *session, const lamna_callbacks *callbacks,
                          lamna_resident *r, lamna_error *err) {
    if (!(r->name = lamna_pool_strdup(&r->pool, r->name, err)) ||
        !(r->vae = lamna_pool_strdup(&r->pool, r->vae, err)))
        return false;
    const lamna_chat_options chat = {sizeof chat, callbacks};
    const lamna_model_options model = {sizeof model, callbacks, r->vae, r->ema};
    switch (r->trade) {
    case LAMNA_CHATS: return lamna_chat_open(session, r->name, &chat, &r->chat, err);
    case LAMNA_UPSCALES: return lamna_upscaler_open(session, r->name, &r->upscaler, err);
    default: return lamna_model_open(session, r->name, &model, &r->model, err);
    }
}

bool lamna_residence_admit(lamna_residence *residence, lamna_trade trade,
                           const lamna_settings *settings, const lamna_callbacks *callbacks,
                           lamna_error *err) {
    lamna_resident *all = residence->residents;
    lamna_resident wanted = {
        trade,
        text_of(settings, trade == LAMNA_UPSCALES ? LAMNA_SET_HIRES_UPSCALER : LAMNA_SET_MODEL),
        text_of(settings, LAMNA_SET_VAE), lamna_settings_is(settings, LAMNA_SET_EMA, "true")};
    size_t at = 0;
    while (at < residence->count && !is_same(&all[at], &wanted)) at++;
    if (at < residence->count && is_outdated(&all[at])) {
        evict(residence, at);
        at = residence->count;
    }
    const bool is_new = at == residence->count;
    if (is_new && !open_resident(residence->session, callbacks, &wanted, err)) {
        close_resident(&wanted);
        return false;
    }
    if (is_new) evict_down_to(residence, residence->kept - 1);

    lamna_lock_enter(&residence->lock);
    if (is_new) all[at = residence->count++] = wanted;
    wanted = all[at];
    memmove(all + 1, all, at * sizeof wanted);
    all[0] = wanted;
    lamna_lock_leave(&residence->lock);
    return true;
}

bool lamna_residence_made_room(lamna_residence *residence, lamna_error *err) {
    if (err->code != LAMNA_NO_MEMORY || residence->count < 2) return false;
    evict_down_to(residence, 1);
    *err = (lamna_error){0};
    return true;
}

size_t lamna_residence_dismiss(lamna_residence *residence, const char *name) {
    size_t found = 0;
    lamna_lock_enter(&residence->lock);
    for (lamna_resident *r = residence->residents; r < residence->residents + residence->count; r++)
        if (!name || strcmp(r->name, name) == 0) found += r->is_dismissed = true;
    lamna_lock_leave(&residence->lock);
    return found;
}

bool lamna_residence_has_dismissed(lamna_residence *residence) {
    bool found = false;
    lamna_lock_enter(&residence->lock);
    for (size_t i = 0; i < residence->count; i++) found |= residence->residents[i].is_dismissed;
    lamna_lock_leave(&residence->lock);
    return found;
}

void lamna_residence_sweep(lamna_residence *residence) {
    const size_t count = residence->count;
    for (size_t at = count; at-- > 0;) {
        lamna_lock_enter(&residence->lock);
        const bool goes = residence->residents[at].is_dismissed;
        lamna_lock_leave(&residence->lock);
        if (goes) evict(residence, at);
    }
    if (residence->count < count) lamna_session_trim(residence->session);
}
