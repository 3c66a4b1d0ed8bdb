// A job's ticket, and how what its worker reports is written there.
#include "studio/queue.h"

#include "base/system.h"
#include "studio/formats.h"
#include "studio/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

const char *lamna_job_state_name(lamna_job_state state) {
    static const char *const names[] = {"queued", "running", "done", "cancelled", "failed"};
    return names[state];
}

lamna_ticket *lamna_ticket_create(lamna_error *err) {
    lamna_ticket *ticket = lamna_alloc(1, sizeof *ticket, err);
    if (!ticket) return NULL;
    // Ids sort by age, and so do the journal's files.
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    snprintf(ticket->id, sizeof ticket->id, "%016" PRIx64 "%08" PRIx32,
             (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec, (uint32_t)lamna_random());
    ticket->created = now.tv_sec;
    ticket->references = 1;
    lamna_bell_init(&ticket->bell);
    return ticket;
}

static void release_made(lamna_made *made) {
    lamna_settings_release(&made->record);
    lamna_free(made->file);
    lamna_buffer_release(&made->png);
}

void lamna_ticket_release(lamna_ticket *ticket) {
    if (!ticket || --ticket->references > 0) return;
    for (size_t i = 0; i < ticket->pictures.count; i++) release_made(&ticket->pictures.items[i]);
    for (size_t i = 0; i < ticket->notices.count; i++) lamna_free(ticket->notices.items[i]);
    lamna_free(ticket->pictures.items);
    lamna_free(ticket->notices.items);
    lamna_buffer_release(&ticket->preview);
    lamna_buffer_release(&ticket->text);
    lamna_settings_release(&ticket->task.settings);
    lamna_settings_release(&ticket->task.recorded);
    lamna_bell_destroy(&ticket->bell);
    lamna_free(ticket);
}

// Takes the lock, unless the job has ended.
static bool open_for_change(lamna_ticket *ticket) {
    lamna_lock_enter(&ticket->queue->lock);
    if (!lamna_ticket_has_ended(ticket)) return true;
    lamna_lock_leave(&ticket->queue->lock);
    return false;
}

static void close_changed(lamna_ticket *ticket) {
    lamna_queue_touch(ticket);
    lamna_lock_leave(&ticket->queue->lock);
}

void lamna_ticket_begin(lamna_ticket *ticket, const char *device) {
    if (!open_for_change(ticket)) return;
    ticket->state = LAMNA_JOB_RUNNING;
    ticket->standing = (lamna_standing){LAMNA_PHASE_LOAD};
    ticket->began = lamna_seconds();
    snprintf(ticket->device, sizeof ticket->device, "%s", device);
    close_changed(ticket);
}

static void on_progress(void *context, const lamna_standing *standing) {
    lamna_ticket *ticket = context;
    if (!open_for_change(ticket)) return;
    ticket->standing = *standing;
    close_changed(ticket);
}

static void on_preview(void *context, const void *jpeg, size_t size) {
    lamna_ticket *ticket = context;
    if (!open_for_change(ticket)) return;
    lamna_buffer_release(&ticket->preview);
    lamna_append(&ticket->preview, jpeg, size);
    ticket->previews++;
    close_changed(ticket);
}

static void on_notice(void *context, const char *text) {
    lamna_ticket *ticket = context;
    if (!open_for_change(ticket)) return;
    bool is_new = true;
    for (size_t i = 0; is_new && i < ticket->notices.count; i++)
        is_new = strcmp(ticket->notices.items[i], text) != 0;
    char *copy = is_new ? lamna_strdup(text, NULL) : NULL;
    if (copy && !LAMNA_PUSH(ticket->notices, NULL, copy)) lamna_free(copy);
    close_changed(ticket);
}

static void on_text(void *context, const char *piece, size_t size) {
    lamna_ticket *ticket = context;
    if (!open_for_change(ticket)) return;
    lamna_append(&ticket->text, piece, size);
    close_changed(ticket);
}

static lamna_wish on_wish(void *context) {
    lamna_ticket *ticket = context;
    return ticket->cancelled                        ? LAMNA_STOP
           : atomic_exchange(&ticket->skips, false) ? LAMNA_SKIP_BATCH
                                                    : LAMNA_GO_ON;
}

// It takes what is made, unless it fails.
static bool list(lamna_ticket *ticket, size_t number, lamna_made *made, lamna_error *err) {
    if (!open_for_change(ticket)) return true;
    const bool ok = LAMNA_PUSH(ticket->pictures, err, *made);
    if (ok) *made = (lamna_made){0};
    ticket->next_picture = number + 1;
    close_changed(ticket);
    return ok;
}

typedef struct {
    const lamna_ticket *ticket;
    size_t number;
} claim;

static bool on_claim(void *context, const char *file, lamna_error *err) {
    const claim *c = context;
    return lamna_journal_claim(&c->ticket->queue->journal, c->ticket->id, c->number, file, err);
}

static bool save(const lamna_ticket *ticket, size_t number, const void *png, size_t size,
                 lamna_made *made, lamna_error *err) {
    lamna_queue *queue = ticket->queue;
    lamna_lock_enter(&queue->saving);
    const bool ok = lamna_output_keep(queue->output, png, size, &made->record, on_claim,
                                      &(claim){ticket, number}, &made->file, err);
    lamna_lock_leave(&queue->saving);
    return ok;
}

static bool on_picture(void *context, size_t number, const lamna_settings *record, const void *png,
                       size_t size, lamna_error *err) {
    lamna_ticket *ticket = context;
    if (!open_for_change(ticket)) return true;
    const bool is_new = number >= ticket->next_picture;
    lamna_lock_leave(&ticket->queue->lock);
    if (!is_new) return true;

    lamna_made made = {0};
    if (ticket->keeps_pngs) lamna_append(&made.png, png, size);
    const bool ok = (!ticket->keeps_pngs || lamna_buffer_check(&made.png, err)) &&
                    lamna_settings_merge(&made.record, record, err) &&
                    (!ticket->saves || save(ticket, number, png, size, &made, err)) &&
                    list(ticket, number, &made, err);
    release_made(&made);
    return ok;
}

static void on_finish(void *context, const lamna_error *outcome, const lamna_reply *reply) {
    lamna_ticket *ticket = context;
    if (reply && open_for_change(ticket)) {
        ticket->reply = *reply;
        close_changed(ticket);
    }
    lamna_queue_finish(ticket, outcome);
}

lamna_observer lamna_ticket_observer(lamna_ticket *ticket) {
    return (lamna_observer){ticket,  on_progress, on_preview, on_notice,
                            on_text, on_wish,     on_picture, on_finish};
}

static void recall(void *context, size_t number, const char *file) {
    lamna_ticket *ticket = context;
    lamna_made made = {0};
    char *path = lamna_format(NULL, "%s/%s", ticket->queue->output, file);
    if (path && number >= ticket->next_picture && lamna_file_exists(path) &&
        lamna_settings_load(&made.record, path, NULL) && (made.file = lamna_strdup(file, NULL)))
        list(ticket, number, &made, NULL);
    release_made(&made);
    lamna_free(path);
}

void lamna_ticket_recall(lamna_ticket *ticket) {
    lamna_journal_list_claims(&ticket->queue->journal, ticket->id, recall, ticket);
}
