#include "cluster/dispatch.h"

#include "base/system.h"
#include "base/text.h"
#include "cluster/lanes.h"

#include <inttypes.h>

#define ID_HEADER "version 1\n"
#define LISTEN_SECONDS 0.1 // between looks at whether the server is stopping
#define ROUND_SECONDS 2.0  // between the keeper's rounds, at most

// It lasts through restarts, so that workers go on with their jobs, but a copy of the output folder
// is another server.
static bool find_id(lamna_dispatch *d, lamna_error *err) {
    char *path = lamna_format(err, "%s/server", d->queue->journal.folder);
    lamna_buffer text = {0};
    bool ok = path != NULL;
    if (ok && !lamna_file_read(path, 256, &text, NULL)) {
        lamna_print(&text, ID_HEADER "%016" PRIx64 "\n", lamna_random());
        ok = lamna_buffer_check(&text, err) &&
             lamna_file_write(path, text.data, text.size, LAMNA_REPLACE, err);
    }
    if (ok)
        d->id = lamna_hash_hex(lamna_hash_text(lamna_hash_text((lamna_hash){0}, path), text.data));
    lamna_buffer_release(&text);
    lamna_free(path);
    return ok;
}

bool lamna_dispatch_open(lamna_dispatch *d, const lamna_link_options *options, lamna_error *err) {
    lamna_lock_init(&d->lock);
    lamna_roster_init(&d->roster);
    return find_id(d, err) && lamna_link_open(&d->link, options, "lamna serve", err) &&
           lamna_lanes_prepare(&d->link, err);
}

static bool is_picture(void *context, const lamna_ticket *ticket) {
    (void)context;
    return !ticket->task.is_chat;
}

static bool enter(lamna_dispatch *d, lamna_ticket *ticket, lamna_identities *identities,
                  lamna_error *err) {
    lamna_posting *p = lamna_alloc(1, sizeof *p, err);
    if (!p) return false;
    json_t *terms = json_pack("{ss ss sf sf si}", "job", ticket->id, "server", d->id.text, "lease",
                              d->lease, "deadline", d->deadline, "most_side", d->most_side);
    bool ok = lamna_manifest_write(&ticket->task.settings, identities, &p->manifest, err) &&
              (json_object_update(p->manifest.job, terms) == 0 ||
               lamna_fail(err, LAMNA_NO_MEMORY, "describing the job: out of memory"));
    json_decref(terms);
    p->ticket = ticket;
    p->lane = lamna_lane_name(d->id.text, p->manifest.needs, d->lease);
    p->heard = lamna_seconds();

    lamna_lock_enter(&d->lock);
    ok = ok && LAMNA_PUSH(d->postings, err, p);
    lamna_lock_wake(&d->lock);
    lamna_lock_leave(&d->lock);
    if (ok) return true;
    lamna_manifest_release(&p->manifest);
    lamna_free(p);
    return false;
}

// Hashing a model for the first time takes seconds, so this has a thread of its own.
static void *take(void *context) {
    lamna_dispatch *d = context;
    lamna_identities identities = {0};
    for (lamna_ticket *ticket; (ticket = lamna_queue_take(d->queue, is_picture, NULL));) {
        lamna_error err = {0};
        if (!enter(d, ticket, &identities, &err)) lamna_queue_finish(ticket, &err);
    }
    lamna_identities_release(&identities);
    lamna_lock_enter(&d->lock);
    d->has_taken_all = true;
    lamna_lock_leave(&d->lock);
    return NULL;
}

// The keeper's thread alone puts jobs on NATS, so they keep their order. Its functions run with the
// lock held, and leave it only to wait for NATS.
typedef struct {
    lamna_dispatch *dispatch;
    json_t *open; // {LANE: true} for those known to be there
} keeper;

static lamna_posting *first_unposted(const lamna_dispatch *d) {
    for (size_t i = 0; i < d->postings.count; i++)
        if (!d->postings.items[i]->is_posted && !d->postings.items[i]->is_held)
            return d->postings.items[i];
    return NULL;
}

// Returns false where NATS is to be left alone until the next round.
static bool post(const keeper *k, lamna_posting *p) {
    lamna_dispatch *d = k->dispatch;
    lamna_ticket *ticket = p->ticket;
    const lamna_hash_name lane = p->lane;
    json_t *job = json_incref(p->manifest.job), *needs = json_incref(p->manifest.needs);
    // After a restart, NATS most likely has the job already.
    char once[sizeof ticket->id + sizeof lane];
    snprintf(once, sizeof once, "%s-%s", ticket->id, lane.text);
    const bool is_again = p->was_posted;
    ticket->references++;
    lamna_lock_leave(&d->lock);

    lamna_error err = {0};
    const bool ok = (json_object_get(k->open, lane.text) ||
                     lamna_lane_open(&d->link, lane.text, needs, d->lease, &err)) &&
                    lamna_lane_put(&d->link, lane.text, job, is_again ? NULL : once, &err);
    if (ok)
        json_object_set_new(k->open, lane.text, json_true());
    else
        json_object_del(k->open, lane.text);
    json_decref(job);
    json_decref(needs);

    lamna_lock_enter(&d->lock);
    for (size_t i = 0; i < d->postings.count; i++) {
        if ((p = d->postings.items[i])->ticket != ticket) continue;
        p->was_posted |= p->is_posted = ok;
        if (err.code == LAMNA_INVALID && !p->is_held)
            lamna_queue_finish(lamna_posting_remove(d, p), &err);
        break;
    }
    if (err.code != LAMNA_INVALID && !ok && lamna_link_is_up(&d->link))
        lamna_link_say(&d->link, "Job %s: %s; trying again.", ticket->id, err.message);
    lamna_ticket_release(ticket);
    return ok || err.code == LAMNA_INVALID;
}

// A lane that holds fewer jobs than were put there has lost some. Later ones overtake those, so
// they are, or will come to be, the oldest that wait.
static void find_lost(const lamna_dispatch *d, const lamna_lane *lane) {
    int64_t lost = -(int64_t)(lane->waiting + lane->out);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < d->postings.count; i++) {
            lamna_posting *p = d->postings.items[i];
            if (!p->is_posted || strcmp(p->lane.text, lane->name.text) != 0) continue;
            if (pass == 0)
                lost++;
            else if (!p->is_held && lost-- > 0)
                p->is_posted = false;
        }
    }
}

static void audit(const keeper *k) {
    lamna_dispatch *d = k->dispatch;
    lamna_lanes lanes;
    lamna_lock_leave(&d->lock);
    const bool is_known = lamna_lanes_list(&d->link, &lanes, NULL);
    lamna_lock_enter(&d->lock);

    json_object_clear(k->open);
    for (size_t i = 0; is_known && i < lanes.list.count; i++) {
        json_object_set_new(k->open, lanes.list.items[i].name.text, json_true());
        find_lost(d, &lanes.list.items[i]);
    }
    // A lane that is gone may have left its jobs behind, so only the first goes again, to open it.
    json_t *seen = json_copy(k->open);
    for (size_t i = 0; is_known && i < d->postings.count; i++) {
        lamna_posting *p = d->postings.items[i];
        if (p->is_held || json_object_get(seen, p->lane.text)) continue;
        json_object_set_new(seen, p->lane.text, json_true());
        p->is_posted = false;
    }
    json_decref(seen);
    lamna_lanes_release(&lanes);
}

static void explain_wait(lamna_dispatch *d, lamna_posting *p, bool has_workers) {
    char text[320] = "";
    if (!has_workers) snprintf(text, sizeof text, "The job had to wait: no worker was connected.");
    for (size_t i = 0; !*text && i < json_array_size(p->manifest.needs); i++)
        if (lamna_roster_lacks(&d->roster, json_array_get(p->manifest.needs, i)))
            snprintf(text, sizeof text, "The job had to wait: no worker had the server's %.255s.",
                     json_string_value(json_array_get(p->manifest.titles, i)));
    if (*text && !p->is_explained) lamna_ticket_observer(p->ticket).notice(p->ticket, text);
    p->is_explained = *text;
}

static void inspect(lamna_dispatch *d, bool was_away) {
    const double now = lamna_seconds();
    const bool has_workers = lamna_roster_size(&d->roster) > 0;
    for (size_t i = d->postings.count; i-- > 0;) {
        lamna_posting *p = d->postings.items[i];
        // While the server cannot hear, silence is nobody's fault.
        if (was_away) p->heard = now;
        if (p->is_saving) continue;
        lamna_lock_enter(&d->queue->lock);
        const bool has_ended = lamna_ticket_has_ended(p->ticket);
        lamna_lock_leave(&d->queue->lock);
        if (has_ended)
            lamna_ticket_release(lamna_posting_remove(d, p));
        else if (p->is_held && now - p->heard > d->lease)
            lamna_posting_lapse(d, p, "fell silent");
        else if (!p->is_held && now - p->heard > 1.5 * LAMNA_GREETING_SECONDS)
            explain_wait(d, p, has_workers);
    }
}

static void *keep(void *context) {
    lamna_dispatch *d = context;
    const keeper k = {d, json_object()};
    const double period = LAMNA_MIN(ROUND_SECONDS, d->lease / 4);
    bool may_post = true;
    lamna_lock_enter(&d->lock);
    for (double round = lamna_seconds() + period; !d->is_stopping;) {
        lamna_posting *p = may_post && lamna_link_is_up(&d->link) ? first_unposted(d) : NULL;
        const double wait = round - lamna_seconds();
        if (wait <= 0) {
            inspect(d, !lamna_link_is_up(&d->link) || wait < -period);
            audit(&k);
            may_post = true;
            round = lamna_seconds() + period;
        } else if (p) {
            may_post = post(&k, p);
        } else {
            lamna_lock_wait_for(&d->lock, wait);
        }
    }
    lamna_lock_leave(&d->lock);
    json_decref(k.open);
    return NULL;
}

static bool is_stopping(lamna_dispatch *d) {
    lamna_lock_enter(&d->lock);
    const bool stops = d->is_stopping;
    lamna_lock_leave(&d->lock);
    return stops;
}

static void *answer(void *context) {
    lamna_dispatch *d = context;
    while (!is_stopping(d)) {
        natsMsg *report = lamna_link_next(d->reports, LISTEN_SECONDS);
        if (report) lamna_clerk_answer(d, report);
    }
    return NULL;
}

static void *greet(void *context) {
    lamna_dispatch *d = context;
    while (!is_stopping(d)) {
        natsMsg *raw = lamna_link_next(d->greetings, LISTEN_SECONDS);
        lamna_letter greeting = {0};
        if (raw && lamna_letter_read(raw, &greeting, NULL) &&
            lamna_roster_hear(&d->roster, greeting.head))
            lamna_link_say(&d->link, "The worker %s is here.",
                           lamna_key_text(greeting.head, "name"));
        lamna_letter_release(&greeting);
    }
    return NULL;
}

bool lamna_dispatch_start(lamna_dispatch *d, lamna_error *err) {
    char subject[128];
    snprintf(subject, sizeof subject, LAMNA_SUBJECT_SERVER ".%s", d->id.text);
    bool ok = lamna_link_listen(&d->link, subject, &d->reports, err) &&
              lamna_link_listen(&d->link, LAMNA_SUBJECT_WORKERS, &d->greetings, err) &&
              lamna_thread_start(&d->greeter, greet, d, err) &&
              lamna_thread_start(&d->keeper, keep, d, err);
    for (size_t i = 0; ok && i < LAMNA_CLERKS; i++)
        ok = lamna_thread_start(&d->clerks[i], answer, d, err);
    return ok && lamna_thread_start(&d->taker, take, d, err);
}

size_t lamna_dispatch_unload(lamna_dispatch *d, const char *name) {
    if (!d->queue) return 0;
    json_t *order = json_pack("{ss}", "unload", name ? name : "");
    const bool is_told = lamna_link_tell(&d->link, LAMNA_SUBJECT_BELL, order, NULL, 0, NULL);
    json_decref(order);
    return is_told ? lamna_roster_count_models(&d->roster, name) : 0;
}

bool lamna_dispatch_stop(lamna_dispatch *d, lamna_error *err) {
    bool ok = true;
    lamna_queue_close(d->queue);
    lamna_lock_enter(&d->lock);
    while (d->taker.running && (ok = lamna_link_check(&d->link, err)) &&
           (!d->has_taken_all || d->postings.count > 0))
        lamna_lock_wait_for(&d->lock, 0.01);
    lamna_lock_leave(&d->lock);
    return ok;
}

void lamna_dispatch_close(lamna_dispatch *d) {
    if (!d->queue) return;
    lamna_lock_enter(&d->lock);
    d->is_stopping = true;
    lamna_lock_wake(&d->lock);
    lamna_lock_leave(&d->lock);
    lamna_thread_join(&d->taker);
    lamna_thread_join(&d->keeper);
    lamna_thread_join(&d->greeter);
    for (size_t i = 0; i < LAMNA_CLERKS; i++) lamna_thread_join(&d->clerks[i]);

    while (d->postings.count > 0)
        lamna_ticket_release(lamna_posting_remove(d, d->postings.items[0]));
    lamna_free(d->postings.items);
    natsSubscription_Destroy(d->reports);
    natsSubscription_Destroy(d->greetings);
    lamna_link_close(&d->link);
    lamna_roster_release(&d->roster);
    lamna_lock_destroy(&d->lock);
}
