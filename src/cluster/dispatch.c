#include "cluster/dispatch.h"

#include "base/system.h"
#include "cluster/lanes.h"

#include <inttypes.h>

#define ID_HEADER "version 1\n"
#define LISTEN_SECONDS 0.1 // between looks at whether the server is stopping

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
              lamna_thread_start(&d->keeper, lamna_keeper_run, d, err);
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
