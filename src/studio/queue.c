#include "studio/queue.h"

#include "base/system.h"
#include "studio/order.h"

#include <string.h>

// How many jobs that have ended stay, for their clients to ask after. One that is not saved holds
// its pictures.
enum { REMEMBERED = 256, REMEMBERED_UNSAVED = 8 };

bool lamna_queue_open(lamna_queue *queue, const char *output, size_t limit, lamna_error *err) {
    *queue = (lamna_queue){output, .limit = limit};
    lamna_lock_init(&queue->lock);
    lamna_lock_init(&queue->saving);
    return lamna_journal_open(&queue->journal, output, err);
}

void lamna_queue_release(lamna_queue *queue) {
    for (size_t i = 0; i < queue->tickets.count; i++) lamna_ticket_release(queue->tickets.items[i]);
    lamna_free(queue->tickets.items);
    lamna_journal_close(&queue->journal);
    lamna_lock_destroy(&queue->saving);
    lamna_lock_destroy(&queue->lock);
}

void lamna_queue_touch(lamna_ticket *ticket) {
    ticket->revision = ++ticket->queue->revision;
    lamna_bell_ring(&ticket->bell);
    lamna_lock_wake(&ticket->queue->lock);
}

// The replies and pictures of jobs that are not listed go with their requests.
static void forget_old(lamna_queue *queue) {
    lamna_ticket **all = queue->tickets.items;
    size_t room[] = {REMEMBERED_UNSAVED, REMEMBERED}, first = queue->tickets.count;
    for (size_t i = queue->tickets.count; i-- > 0;) {
        const bool has_ended = lamna_ticket_has_ended(all[i]);
        if (has_ended && (!all[i]->is_listed || room[all[i]->saves] == 0)) {
            lamna_ticket_release(all[i]);
            continue;
        }
        room[all[i]->saves] -= has_ended;
        all[--first] = all[i];
    }
    queue->tickets.count -= first;
    if (first > 0) memmove(all, all + first, queue->tickets.count * sizeof(lamna_ticket *));
}

static bool enter(lamna_queue *queue, lamna_ticket *ticket, lamna_error *err) {
    forget_old(queue);
    if (!LAMNA_PUSH(queue->tickets, err, ticket)) return false;
    ticket->queue = queue;
    ticket->references++;
    queue->unfinished++;
    lamna_queue_touch(ticket);
    return true;
}

static void end(lamna_ticket *ticket, const lamna_error *outcome) {
    lamna_queue *queue = ticket->queue;
    if (ticket->state == LAMNA_JOB_RUNNING) ticket->seconds = lamna_seconds() - ticket->began;
    ticket->error = *outcome;
    ticket->state = outcome->code == LAMNA_OK          ? LAMNA_JOB_DONE
                    : outcome->code == LAMNA_CANCELLED ? LAMNA_JOB_CANCELLED
                                                       : LAMNA_JOB_FAILED;
    if (outcome->code == LAMNA_OK) ticket->standing.fraction = 1;
    ticket->standing.seconds_left = 0;
    lamna_buffer_release(&ticket->preview);
    queue->unfinished--;
    queue->ended[ticket->state]++;
    queue->pictures += ticket->pictures.count;
    queue->tokens += ticket->reply.token_count;
    queue->busy_seconds += ticket->seconds;
    lamna_queue_touch(ticket);
}

// Outside the lock, which must never wait for the disk.
static void strike_out(const lamna_queue *queue, const lamna_ticket *ticket) {
    if (ticket->saves) lamna_journal_remove(&queue->journal, ticket->id);
}

typedef struct {
    lamna_queue *queue;
    bool (*admit)(void *context, lamna_settings *settings, lamna_error *err);
    void *context;
} restoration;

static bool restore_one(void *context, const char *id, lamna_settings *settings,
                        const lamna_error *fault, lamna_error *err) {
    const restoration *r = context;
    lamna_ticket *ticket = lamna_ticket_create(err);
    if (!ticket) return false;
    memcpy(ticket->id, id, sizeof ticket->id);
    ticket->saves = ticket->is_listed = true;
    ticket->task.settings = *settings;
    *settings = (lamna_settings){0};
    if (!enter(r->queue, ticket, err)) {
        lamna_ticket_release(ticket);
        return false;
    }
    lamna_ticket_recall(ticket);
    lamna_error cause = *fault;
    if (cause.code == LAMNA_OK && r->admit(r->context, &ticket->task.settings, &cause))
        lamna_ticket_release(ticket);
    else
        lamna_queue_finish(ticket, &cause);
    return true;
}

bool lamna_queue_restore(lamna_queue *queue,
                         bool (*admit)(void *context, lamna_settings *settings, lamna_error *err),
                         void *context, lamna_error *err) {
    return lamna_journal_list(&queue->journal, restore_one, &(restoration){queue, admit, context},
                              err);
}

static bool has_room(lamna_queue *queue, lamna_error *err) {
    if (queue->fault.code != LAMNA_OK)
        return lamna_fail(err, LAMNA_UNAVAILABLE, "%s; restart the server", queue->fault.message);
    if (queue->is_closed)
        return lamna_fail(err, LAMNA_UNAVAILABLE, "the server is stopping and takes no more jobs");
    if (queue->unfinished < queue->limit) return true;
    queue->refused++;
    return lamna_fail(err, LAMNA_BUSY,
                      "the queue is full at %zu jobs; try again when one has ended", queue->limit);
}

bool lamna_queue_submit(lamna_queue *queue, lamna_ticket *ticket, lamna_error *err) {
    lamna_settings *settings = &ticket->task.settings;
    if ((settings->values[LAMNA_SET_PROMPT] && !lamna_order_fix_seeds(settings, err)) ||
        (ticket->saves && !lamna_journal_add(&queue->journal, ticket->id, settings, err)))
        return false;
    lamna_lock_enter(&queue->lock);
    bool ok = has_room(queue, err) && enter(queue, ticket, err);
    lamna_lock_leave(&queue->lock);
    if (!ok) strike_out(queue, ticket);
    return ok;
}

lamna_ticket *lamna_queue_find(lamna_queue *queue, const char *id) {
    lamna_ticket *found = NULL;
    lamna_lock_enter(&queue->lock);
    for (size_t i = 0; !found && i < queue->tickets.count; i++)
        if (strcmp(queue->tickets.items[i]->id, id) == 0) found = queue->tickets.items[i];
    if (found) found->references++;
    lamna_lock_leave(&queue->lock);
    return found;
}

void lamna_queue_cancel(lamna_queue *queue, lamna_ticket *ticket) {
    lamna_lock_enter(&queue->lock);
    const bool is_live = ticket->revision > 0 && !lamna_ticket_has_ended(ticket);
    const bool waits = is_live && ticket->state == LAMNA_JOB_QUEUED;
    if (is_live) ticket->cancelled = true;
    if (waits) end(ticket, &(lamna_error){LAMNA_CANCELLED, "the job was cancelled"});
    lamna_lock_wake(&queue->lock);
    lamna_lock_leave(&queue->lock);
    if (is_live) strike_out(queue, ticket);
}

void lamna_queue_close(lamna_queue *queue) {
    lamna_lock_enter(&queue->lock);
    queue->is_closed = true;
    lamna_lock_wake(&queue->lock);
    lamna_lock_leave(&queue->lock);
}

void lamna_queue_set_fault(lamna_queue *queue, const lamna_error *fault) {
    lamna_lock_enter(&queue->lock);
    queue->fault = *fault;
    for (size_t i = 0; fault->code != LAMNA_OK && i < queue->tickets.count; i++) {
        lamna_ticket *ticket = queue->tickets.items[i];
        if (ticket->state == LAMNA_JOB_QUEUED && !(ticket->is_listed && ticket->saves))
            end(ticket, fault);
    }
    lamna_lock_wake(&queue->lock);
    lamna_lock_leave(&queue->lock);
}

lamna_ticket *lamna_queue_take(lamna_queue *queue,
                               bool (*wants)(void *context, const lamna_ticket *ticket),
                               void *context) {
    lamna_ticket *found = NULL;
    lamna_lock_enter(&queue->lock);
    for (;;) {
        for (size_t i = 0; !found && i < queue->tickets.count; i++) {
            lamna_ticket *t = queue->tickets.items[i];
            if (t->state == LAMNA_JOB_QUEUED && !t->is_taken && wants(context, t)) found = t;
        }
        if (found || queue->is_closed) break;
        lamna_lock_wait(&queue->lock);
    }
    if (found) {
        found->is_taken = true;
        found->references++;
        found->task.first_picture = found->next_picture;
    }
    lamna_lock_leave(&queue->lock);
    return found;
}

// It stays taken.
static void requeue(lamna_ticket *ticket) {
    lamna_lock_enter(&ticket->queue->lock);
    if (ticket->cancelled && !lamna_ticket_has_ended(ticket))
        end(ticket, &(lamna_error){LAMNA_CANCELLED, "the job was cancelled"});
    if (!lamna_ticket_has_ended(ticket)) {
        ticket->state = LAMNA_JOB_QUEUED;
        ticket->standing = (lamna_standing){0};
        lamna_queue_touch(ticket);
    }
    lamna_lock_leave(&ticket->queue->lock);
    lamna_ticket_release(ticket);
}

void lamna_queue_pause(lamna_ticket *ticket) {
    ticket->references++;
    requeue(ticket);
}

void lamna_queue_finish(lamna_ticket *ticket, const lamna_error *outcome) {
    lamna_queue *queue = ticket->queue;
    const bool is_lost = outcome->code == LAMNA_DEVICE_LOST;
    if (is_lost && ticket->is_listed && ticket->saves) {
        requeue(ticket);
        return;
    }
    if (!is_lost) strike_out(queue, ticket);
    lamna_lock_enter(&queue->lock);
    const bool is_live = !lamna_ticket_has_ended(ticket);
    if (is_live) end(ticket, outcome);
    lamna_lock_leave(&queue->lock);
    if (is_live && queue->finished) queue->finished(queue->context, ticket);
    lamna_ticket_release(ticket);
}
