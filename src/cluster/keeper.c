// The one thread that puts jobs on NATS, so they keep their order, and that watches their leases.
// Its functions run with the office's lock held, and leave it only to wait for NATS.
#include "cluster/office.h"

#include "base/system.h"
#include "cluster/lanes.h"

#include <string.h>

#define ROUND_SECONDS 2.0 // between rounds, at most

typedef struct {
    lamna_office *office;
    json_t *open; // {LANE: true} for those known to be there
} keeper;

static lamna_posting *first_unposted(const lamna_office *office) {
    for (size_t i = 0; i < office->postings.count; i++)
        if (!office->postings.items[i]->is_posted && !office->postings.items[i]->is_held)
            return office->postings.items[i];
    return NULL;
}

// Returns false where NATS is to be left alone until the next round.
static bool post(const keeper *k, lamna_posting *p) {
    lamna_office *office = k->office;
    lamna_ticket *ticket = p->ticket;
    const lamna_hash_name lane = p->lane;
    json_t *job = json_incref(p->manifest.job), *needs = json_incref(p->manifest.needs);
    // After a restart, NATS most likely has the job already.
    char once[sizeof ticket->id + sizeof lane];
    snprintf(once, sizeof once, "%s-%s", ticket->id, lane.text);
    const bool is_again = p->was_posted;
    ticket->references++;
    lamna_lock_leave(&office->lock);

    lamna_error err = {0};
    const bool ok = (json_object_get(k->open, lane.text) ||
                     lamna_lane_open(&office->link, lane.text, needs, office->lease, &err)) &&
                    lamna_lane_put(&office->link, lane.text, job, is_again ? NULL : once, &err);
    if (ok)
        json_object_set_new(k->open, lane.text, json_true());
    else
        json_object_del(k->open, lane.text);
    json_decref(job);
    json_decref(needs);

    lamna_lock_enter(&office->lock);
    for (size_t i = 0; i < office->postings.count; i++) {
        if ((p = office->postings.items[i])->ticket != ticket) continue;
        p->was_posted |= p->is_posted = ok;
        if (err.code == LAMNA_INVALID && !p->is_held)
            lamna_queue_finish(lamna_posting_remove(office, p), &err);
        break;
    }
    if (err.code != LAMNA_INVALID && !ok && lamna_link_is_up(&office->link))
        lamna_link_say(&office->link, "Job %s: %s; trying again.", ticket->id, err.message);
    lamna_ticket_release(ticket);
    return ok || err.code == LAMNA_INVALID;
}

// A lane that holds fewer jobs than were put there has lost some. Later ones overtake those, so
// they are, or will come to be, the oldest that wait.
static void find_lost(const lamna_office *office, const lamna_lane *lane) {
    int64_t lost = -(int64_t)(lane->waiting + lane->out);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < office->postings.count; i++) {
            lamna_posting *p = office->postings.items[i];
            if (!p->is_posted || strcmp(p->lane.text, lane->name.text) != 0) continue;
            if (pass == 0)
                lost++;
            else if (!p->is_held && lost-- > 0)
                p->is_posted = false;
        }
    }
}

static void audit(const keeper *k) {
    lamna_office *office = k->office;
    lamna_lanes lanes;
    lamna_lock_leave(&office->lock);
    const bool is_known = lamna_lanes_list(&office->link, &lanes, NULL);
    lamna_lock_enter(&office->lock);

    json_object_clear(k->open);
    for (size_t i = 0; is_known && i < lanes.list.count; i++) {
        json_object_set_new(k->open, lanes.list.items[i].name.text, json_true());
        find_lost(office, &lanes.list.items[i]);
    }
    // A lane that is gone may have left its jobs behind, so only the first goes again, to open it.
    json_t *seen = json_copy(k->open);
    for (size_t i = 0; is_known && i < office->postings.count; i++) {
        lamna_posting *p = office->postings.items[i];
        if (p->is_held || json_object_get(seen, p->lane.text)) continue;
        json_object_set_new(seen, p->lane.text, json_true());
        p->is_posted = false;
    }
    json_decref(seen);
    lamna_lanes_release(&lanes);
}

static void explain_wait(lamna_office *office, lamna_posting *p, bool has_workers) {
    char text[320] = "";
    if (!has_workers) snprintf(text, sizeof text, "The job had to wait: no worker was connected.");
    for (size_t i = 0; !*text && i < json_array_size(p->manifest.needs); i++)
        if (lamna_roster_lacks(&office->roster, json_array_get(p->manifest.needs, i)))
            snprintf(text, sizeof text, "The job had to wait: no worker had the server's %.255s.",
                     json_string_value(json_array_get(p->manifest.titles, i)));
    if (*text && !p->is_explained) lamna_ticket_observer(p->ticket).notice(p->ticket, text);
    p->is_explained = *text;
}

static void inspect(lamna_office *office, bool was_away) {
    const double now = lamna_seconds();
    const bool has_workers = lamna_roster_size(&office->roster) > 0;
    for (size_t i = office->postings.count; i-- > 0;) {
        lamna_posting *p = office->postings.items[i];
        // While the server cannot hear, silence is nobody's fault.
        if (was_away) p->heard = now;
        if (p->is_saving) continue;
        lamna_lock_enter(&office->queue->lock);
        const bool has_ended = lamna_ticket_has_ended(p->ticket);
        lamna_lock_leave(&office->queue->lock);
        if (has_ended)
            lamna_ticket_release(lamna_posting_remove(office, p));
        else if (p->is_held && now - p->heard > office->lease)
            lamna_posting_lapse(office, p, "fell silent");
        else if (!p->is_held && now - p->heard > 1.5 * LAMNA_GREETING_SECONDS)
            explain_wait(office, p, has_workers);
    }
}

void *lamna_keeper_run(void *context) {
    lamna_office *office = context;
    const keeper k = {office, json_object()};
    const double period = LAMNA_MIN(ROUND_SECONDS, office->lease / 4);
    bool may_post = true;
    lamna_lock_enter(&office->lock);
    for (double round = lamna_seconds() + period; !office->is_stopping;) {
        lamna_posting *p =
            may_post && lamna_link_is_up(&office->link) ? first_unposted(office) : NULL;
        const double wait = round - lamna_seconds();
        if (wait <= 0) {
            inspect(office, !lamna_link_is_up(&office->link) || wait < -period);
            audit(&k);
            may_post = true;
            round = lamna_seconds() + period;
        } else if (p) {
            may_post = post(&k, p);
        } else {
            lamna_lock_wait_for(&office->lock, wait);
        }
    }
    lamna_lock_leave(&office->lock);
    json_decref(k.open);
    return NULL;
}
