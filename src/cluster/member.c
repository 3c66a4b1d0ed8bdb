#include "cluster/member.h"

#include "base/system.h"
#include "cluster/lanes.h"
#include "cluster/roster.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define POLL_SECONDS 0.5   // between looks at the lanes, when no bell rings
#define YIELD_SECONDS 0.25 // left to workers that have a new job's model loaded
#define REST_SECONDS 1.0   // of a lane whose server does not answer

// What the worker remembers of a lane with jobs. Times are by lamna_seconds().
typedef struct {
    lamna_hash_name name;
    uint64_t given;
    double served; // when any worker last took from it, or had no reason to
    double filled; // when it was first seen with the new jobs that it has
    double rests;  // until then
    size_t rank;   // of its model among those loaded; LAMNA_MOST_RESIDENTS if it is not
    bool is_overdue, has_new;
} prospect;

typedef LAMNA_LIST(prospect) prospects;

static size_t rank_of(lamna_member *m, const json_t *needs) {
    const lamna_residence *home = &m->runner->residence;
    const char *need = json_string_value(json_array_get(needs, 0));
    const char *model = need ? lamna_stock_find(&m->stock, need) : NULL;
    for (size_t i = 0; model && i < home->count; i++)
        if (strcmp(home->residents[i].name, model) == 0) return i;
    return model ? LAMNA_MOST_RESIDENTS : 0;
}

static bool has_all(lamna_member *m, const json_t *needs, json_t *lacks) {
    bool has = true;
    for (size_t i = 0; i < json_array_size(needs); i++) {
        const char *need = json_string_value(json_array_get(needs, i));
        if (lamna_stock_find(&m->stock, need)) continue;
        json_object_set_new(lacks, need, json_true());
        has = false;
    }
    return has;
}

static prospect weigh(lamna_member *m, const lamna_lane *lane, const prospects *before) {
    const double now = lamna_seconds();
    prospect p = {lane->name, lane->given, now};
    for (size_t i = 0; i < before->count; i++)
        if (strcmp(before->items[i].name.text, p.name.text) == 0) p = before->items[i];
    p.rank = rank_of(m, lane->needs);
    const bool has_filled = lane->waiting > 0 && !p.has_new;
    if (has_filled || p.given != lane->given) p.served = now;
    if (has_filled) p.filled = now;
    p.given = lane->given;
    p.has_new = lane->waiting > 0;
    p.is_overdue = now - p.served > m->loyalty;
    return p;
}

static int by_urgency(const void *left, const void *right) {
    const prospect *a = left, *b = right;
    if (a->is_overdue != b->is_overdue) return b->is_overdue - a->is_overdue;
    if (!a->is_overdue && a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    return (a->served > b->served) - (a->served < b->served);
}

// Brings the prospects up to date, the best first. Returns whether some jobs are of another
// version.
static bool survey(lamna_member *m, prospects *all) {
    lamna_lanes lanes;
    prospects found = {0};
    json_t *lacks = json_object();
    lamna_lanes_list(&m->link, &lanes, NULL);
    for (size_t i = 0; i < lanes.list.count; i++) {
        const lamna_lane *lane = &lanes.list.items[i];
        // A job whose lease has run out still counts as out.
        if (lane->waiting + lane->out > 0 && has_all(m, lane->needs, lacks))
            (void)LAMNA_PUSH(found, NULL, weigh(m, lane, all));
    }
    if (found.count > 0) qsort(found.items, found.count, sizeof *found.items, by_urgency);
    lamna_free(all->items);
    *all = found;

    lamna_lock_enter(&m->lock);
    json_decref(m->lacks);
    m->lacks = lacks;
    lamna_lock_leave(&m->lock);
    const bool has_foreign = lanes.foreign > 0;
    lamna_lanes_release(&lanes);
    return has_foreign;
}

// Returns whether the worker is to go on.
static bool set_busy(lamna_member *m, bool is_busy) {
    lamna_lock_enter(&m->lock);
    m->is_busy = is_busy;
    const bool goes_on = !m->is_stopping;
    lamna_lock_leave(&m->lock);
    return goes_on;
}

// Runs the best job that there is. Returns the seconds to wait before looking again.
static double take_one(lamna_member *m, prospects *all, natsSubscription **inbox,
                       lamna_error *fault) {
    double wait = POLL_SECONDS;
    for (size_t i = 0; i < all->count; i++) {
        prospect *p = &all->items[i];
        const double now = lamna_seconds();
        const bool yields = p->rank == LAMNA_MOST_RESIDENTS && !p->is_overdue;
        const double opens = LAMNA_MAX(p->rests, yields ? p->filled + YIELD_SECONDS : 0);
        if (now < opens) {
            wait = LAMNA_MIN(wait, opens - now);
            continue;
        }
        natsMsg *job = lamna_lane_take(&m->link, inbox, p->name.text);
        p->served = now;
        if (!job) continue;
        set_busy(m, true);
        if (lamna_errand_run(&m->outfit, p->name.text, job, fault) == LAMNA_ERRAND_UNANSWERED)
            p->rests = lamna_seconds() + REST_SECONDS;
        return 0;
    }
    return wait;
}

static void heed(lamna_member *m, natsMsg *ring) {
    lamna_residence *home = &m->runner->residence;
    lamna_letter order;
    if (lamna_letter_read(ring, &order, NULL) && json_object_get(order.head, "unload")) {
        for (size_t i = 0; i < home->count; i++)
            if (lamna_names_model(lamna_key_text(order.head, "unload"), home->residents[i].name))
                lamna_residence_dismiss(home, home->residents[i].name);
        lamna_residence_sweep(home);
    }
    lamna_letter_release(&order);
}

static void *work(void *context) {
    lamna_member *m = context;
    prospects all = {0};
    natsSubscription *inbox = NULL;
    lamna_error fault = {0};
    bool has_warned = false;
    while (fault.code == LAMNA_OK && set_busy(m, false) && lamna_link_check(&m->link, &fault)) {
        if (survey(m, &all) && !has_warned) {
            lamna_link_say(&m->link, "Some jobs are left to workers of another release of Lamna.");
            has_warned = true;
        }
        double wait = take_one(m, &all, &inbox, &fault);
        for (natsMsg *ring; (ring = lamna_link_next(m->bell, wait)); wait = 0) heed(m, ring);
    }
    lamna_courier_settle(&m->runner->courier);
    natsSubscription_Destroy(inbox);
    lamna_free(all.items);

    lamna_lock_enter(&m->lock);
    m->fault = fault;
    m->has_left = true;
    lamna_lock_leave(&m->lock);
    return NULL;
}

// Workers on one machine each take the first folder that is free, so those of the dead are reused.
static bool take_scratch(lamna_member *m, lamna_error *err) {
    lamna_error cause = {LAMNA_BUSY};
    char *cache = lamna_cache_folder(&cause);
    if (cache) lamna_folder_create(cache, &cause);
    for (int i = 0; !m->scratch && cause.code == LAMNA_BUSY; i++) {
        char *path = lamna_format(&cause, "%s/worker-%d", cache, i);
        if (path) m->scratch = lamna_folder_draft(path, &m->scratch_hold, &cause);
        lamna_free(path);
    }
    lamna_free(cache);
    if (m->scratch) return true;
    lamna_error_pass(err, &cause);
    return lamna_fail_within(err, "a worker needs a cache folder that it can write (LAMNA_CACHE)");
}

bool lamna_member_start(lamna_member *m, const lamna_link_options *options, lamna_error *err) {
    lamna_lock_init(&m->lock);
    snprintf(m->id, sizeof m->id, "%016" PRIx64, lamna_random());
    const lamna_session *session = m->runner->residence.session;
    snprintf(m->device, sizeof m->device, "%s", lamna_session_device(session)->text);
    m->precision = lamna_precision_name(lamna_session_precision(session));
    if (!take_scratch(m, err)) return false;
    m->outfit = (lamna_outfit){&m->link, m->name, m->scratch, &m->stock, m->runner};
    return lamna_link_open(&m->link, options, m->name, err) &&
           lamna_link_listen(&m->link, LAMNA_SUBJECT_BELL, &m->bell, err) &&
           lamna_thread_start(&m->thread, work, m, err);
}

static void describe(lamna_residence *home, json_t *greeting) {
    lamna_counters counters = {sizeof counters};
    json_t *models = json_array();
    lamna_lock_enter(&home->lock);
    for (size_t i = 0; i < home->count; i++)
        json_array_append_new(models,
                              json_pack("{ss ss}", "path", home->residents[i].name, "kind",
                                        home->residents[i].upscaler ? "upscaler" : "model"));
    if (home->session) lamna_session_counters(home->session, &counters);
    lamna_lock_leave(&home->lock);
    json_object_set_new(greeting, "models", models);
    json_object_set_new(greeting, "memory_bytes", json_integer((json_int_t)counters.device_bytes));
}

bool lamna_member_watch(lamna_member *m) {
    const double now = lamna_seconds();
    lamna_lock_enter(&m->lock);
    const bool has_left = m->has_left;
    json_t *greeting = NULL;
    if (has_left || m->greeted == 0 || now - m->greeted > LAMNA_GREETING_SECONDS)
        greeting = json_pack("{ss ss ss ss sb sb so*}", "id", m->id, "name", m->name, "device",
                             m->device, "precision", m->precision, "busy", m->is_busy, "leaving",
                             has_left, "lacks", json_deep_copy(m->lacks));
    if (greeting) describe(&m->runner->residence, greeting);
    lamna_lock_leave(&m->lock);
    if (greeting && lamna_link_tell(&m->link, LAMNA_SUBJECT_WORKERS, greeting, NULL, 0, NULL))
        m->greeted = now;
    json_decref(greeting);
    return !has_left;
}

void lamna_member_stop(lamna_member *m) {
    lamna_lock_enter(&m->lock);
    m->is_stopping = true;
    lamna_lock_leave(&m->lock);
}

bool lamna_member_close(lamna_member *m, lamna_error *err) {
    if (!*m->id) return true;
    lamna_member_stop(m);
    lamna_thread_join(&m->thread);
    natsSubscription_Destroy(m->bell);
    lamna_link_close(&m->link);
    if (m->scratch) lamna_folder_remove(m->scratch);
    lamna_handle_close(&m->scratch_hold);
    lamna_free(m->scratch);
    lamna_stock_release(&m->stock);
    json_decref(m->lacks);
    lamna_lock_destroy(&m->lock);
    return lamna_error_pass(err, &m->fault);
}
