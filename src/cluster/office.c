#include "cluster/office.h"

#include "base/system.h"
#include "cluster/lanes.h"

#include <inttypes.h>

#define ID_HEADER "version 1\n"
#define LISTEN_SECONDS 0.1 // between looks at whether the server is stopping

// It lasts through restarts, so that workers go on with their jobs, but a copy of the output folder
// is another server.
static bool find_id(lamna_office *office, lamna_error *err) {
    char *path = lamna_format(err, "%s/server", office->queue->journal.folder);
    lamna_buffer text = {0};
    bool ok = path != NULL;
    if (ok && !lamna_file_read(path, 256, &text, NULL)) {
        lamna_print(&text, ID_HEADER "%016" PRIx64 "\n", lamna_random());
        ok = lamna_buffer_check(&text, err) &&
             lamna_file_write(path, text.data, text.size, LAMNA_REPLACE, err);
    }
    if (ok)
        office->id =
            lamna_hash_hex(lamna_hash_text(lamna_hash_text((lamna_hash){0}, path), text.data));
    lamna_buffer_release(&text);
    lamna_free(path);
    return ok;
}

bool lamna_office_open(lamna_office *office, const lamna_link_options *options, lamna_error *err) {
    lamna_lock_init(&office->lock);
    lamna_roster_init(&office->roster);
    return find_id(office, err) && lamna_link_open(&office->link, options, "lamna serve", err) &&
           lamna_lanes_prepare(&office->link, err);
}

static bool is_picture(void *context, const lamna_ticket *ticket) {
    (void)context;
    return !ticket->task.is_chat;
}

static bool enter(lamna_office *office, lamna_ticket *ticket, lamna_identities *identities,
                  lamna_error *err) {
    lamna_posting *p = lamna_alloc(1, sizeof *p, err);
    if (!p) return false;
    json_t *terms =
        json_pack("{ss ss sf sf si}", "job", ticket->id, "server", office->id.text, "lease",
                  office->lease, "deadline", office->deadline, "most_side", office->most_side);
    bool ok = lamna_manifest_write(&ticket->task.settings, identities, &p->manifest, err) &&
              (json_object_update(p->manifest.job, terms) == 0 ||
               lamna_fail(err, LAMNA_NO_MEMORY, "describing the job: out of memory"));
    json_decref(terms);
    p->ticket = ticket;
    p->lane = lamna_lane_name(office->id.text, p->manifest.needs, office->lease);
    p->heard = lamna_seconds();

    lamna_lock_enter(&office->lock);
    ok = ok && LAMNA_PUSH(office->postings, err, p);
    lamna_lock_wake(&office->lock);
    lamna_lock_leave(&office->lock);
    if (ok) return true;
    lamna_manifest_release(&p->manifest);
    lamna_free(p);
    return false;
}

// Hashing a model for the first time takes seconds, so this has a thread of its own.
static void *take(void *context) {
    lamna_office *office = context;
    lamna_identities identities = {0};
    for (lamna_ticket *ticket; (ticket = lamna_queue_take(office->queue, is_picture, NULL));) {
        lamna_error err = {0};
        if (!enter(office, ticket, &identities, &err)) lamna_queue_finish(ticket, &err);
    }
    lamna_identities_release(&identities);
    lamna_lock_enter(&office->lock);
    office->has_taken_all = true;
    lamna_lock_leave(&office->lock);
    return NULL;
}

static bool is_stopping(lamna_office *office) {
    lamna_lock_enter(&office->lock);
    const bool stops = office->is_stopping;
    lamna_lock_leave(&office->lock);
    return stops;
}

static void *answer(void *context) {
    lamna_office *office = context;
    while (!is_stopping(office)) {
        natsMsg *report = lamna_link_next(office->reports, LISTEN_SECONDS);
        if (report) lamna_clerk_answer(office, report);
    }
    return NULL;
}

static void *greet(void *context) {
    lamna_office *office = context;
    while (!is_stopping(office)) {
        natsMsg *raw = lamna_link_next(office->greetings, LISTEN_SECONDS);
        lamna_letter greeting = {0};
        if (raw && lamna_letter_read(raw, &greeting, NULL) &&
            lamna_roster_hear(&office->roster, greeting.head))
            lamna_link_say(&office->link, "The worker %s is here.",
                           lamna_key_text(greeting.head, "name"));
        lamna_letter_release(&greeting);
    }
    return NULL;
}

bool lamna_office_start(lamna_office *office, lamna_error *err) {
    char subject[128];
    snprintf(subject, sizeof subject, LAMNA_SUBJECT_SERVER ".%s", office->id.text);
    bool ok = lamna_link_listen(&office->link, subject, &office->reports, err) &&
              lamna_link_listen(&office->link, LAMNA_SUBJECT_WORKERS, &office->greetings, err) &&
              lamna_thread_start(&office->greeter, greet, office, err) &&
              lamna_thread_start(&office->keeper, lamna_keeper_run, office, err);
    for (size_t i = 0; ok && i < LAMNA_CLERKS; i++)
        ok = lamna_thread_start(&office->clerks[i], answer, office, err);
    return ok && lamna_thread_start(&office->taker, take, office, err);
}

size_t lamna_office_unload(lamna_office *office, const char *name) {
    if (!office->queue) return 0;
    json_t *order = json_pack("{ss}", "unload", name ? name : "");
    const bool is_told = lamna_link_tell(&office->link, LAMNA_SUBJECT_BELL, order, NULL, 0, NULL);
    json_decref(order);
    return is_told ? lamna_roster_count_models(&office->roster, name) : 0;
}

bool lamna_office_stop(lamna_office *office, lamna_error *err) {
    bool ok = true;
    lamna_queue_close(office->queue);
    lamna_lock_enter(&office->lock);
    while (office->taker.running && (ok = lamna_link_check(&office->link, err)) &&
           (!office->has_taken_all || office->postings.count > 0))
        lamna_lock_wait_for(&office->lock, 0.01);
    lamna_lock_leave(&office->lock);
    return ok;
}

void lamna_office_close(lamna_office *office) {
    if (!office->queue) return;
    lamna_lock_enter(&office->lock);
    office->is_stopping = true;
    lamna_lock_wake(&office->lock);
    lamna_lock_leave(&office->lock);
    lamna_thread_join(&office->taker);
    lamna_thread_join(&office->keeper);
    lamna_thread_join(&office->greeter);
    for (size_t i = 0; i < LAMNA_CLERKS; i++) lamna_thread_join(&office->clerks[i]);

    while (office->postings.count > 0)
        lamna_ticket_release(lamna_posting_remove(office, office->postings.items[0]));
    lamna_free(office->postings.items);
    natsSubscription_Destroy(office->reports);
    natsSubscription_Destroy(office->greetings);
    lamna_link_close(&office->link);
    lamna_roster_release(&office->roster);
    lamna_lock_destroy(&office->lock);
}
