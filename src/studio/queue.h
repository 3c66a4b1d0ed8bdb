// Jobs that wait for a worker, those that are running, and the last that ended.
#pragma once

#include "base/thread.h"
#include "studio/journal.h"
#include "studio/task.h"

#include <stdatomic.h>

typedef enum {
    LAMNA_JOB_QUEUED,
    LAMNA_JOB_RUNNING,
    LAMNA_JOB_DONE,
    LAMNA_JOB_CANCELLED,
    LAMNA_JOB_FAILED,
    LAMNA_JOB_STATES
} lamna_job_state;

const char *lamna_job_state_name(lamna_job_state state); // "queued"

typedef struct {
    lamna_settings record;
    char *file;       // within the output folder; NULL if it was not saved
    lamna_buffer png; // empty unless the ticket keeps them
} lamna_made;

typedef struct lamna_queue lamna_queue;

// One job. Whoever submits it fills in the first part, which then never changes.
typedef struct {
    char id[LAMNA_ID_SIZE + 1];
    int64_t created; // seconds since 1970
    lamna_task task; // its names of files have been checked
    bool saves;      // its pictures go to the gallery, so it is in the journal until it ends
    bool keeps_pngs;
    bool is_listed; // it outlives its client, who asks after it by its id

    lamna_queue *queue;
    atomic_bool cancelled, skips;
    atomic_int references;

    // The queue's lock guards the rest, until the job has ended.
    lamna_bell bell; // rings at every change
    lamna_job_state state;
    bool is_taken;     // by a worker, who may not have begun
    uint64_t revision; // the queue's, at the last change; 0 until it is queued
    char device[64];
    lamna_standing standing;
    double began, seconds;      // by lamna_seconds()
    LAMNA_LIST(char *) notices; // beside those of the settings
    lamna_buffer preview;       // a JPEG, while the job runs
    uint64_t previews;          // how many there have been
    LAMNA_LIST(lamna_made) pictures;
    size_t next_picture; // the number after that of the last
    lamna_buffer text;   // a chat's reply so far
    lamna_reply reply;   // without its text and tokens
    lamna_error error;
} lamna_ticket;

struct lamna_queue {
    const char *output; // the gallery's folder, which is borrowed
    lamna_journal journal;
    lamna_lock saving; // one picture at a time chooses its name
    // Optional: hears, without the lock, of each job that a worker has ended.
    void (*finished)(void *context, const lamna_ticket *ticket);
    void *context;

    lamna_lock lock;                    // wakes at every change
    LAMNA_LIST(lamna_ticket *) tickets; // oldest first
    size_t limit, unfinished;
    uint64_t revision;
    bool is_closed;
    lamna_error fault; // of a device; no job is accepted while there is one
    uint64_t ended[LAMNA_JOB_STATES], refused, pictures, tokens;
    double busy_seconds;
};

// ticket.c
lamna_ticket *lamna_ticket_create(lamna_error *err);
void lamna_ticket_release(lamna_ticket *ticket); // gives up one reference; accepts NULL

static inline bool lamna_ticket_has_ended(const lamna_ticket *ticket) {
    return ticket->state > LAMNA_JOB_RUNNING;
}

// For whoever has taken the ticket. It runs from when it begins until its observer hears the
// finish, which also gives up the taker's reference. A picture is saved once for each number, and
// is on the disk before the job lists it. Calls for a job that has ended do nothing.
void lamna_ticket_begin(lamna_ticket *ticket, const char *device);
lamna_observer lamna_ticket_observer(lamna_ticket *ticket);

// Lists the pictures that the job saved before a restart.
void lamna_ticket_recall(lamna_ticket *ticket);

// queue.c. Release the queue whether or not opening succeeds.
bool lamna_queue_open(lamna_queue *queue, const char *output, size_t limit, lamna_error *err);
void lamna_queue_release(lamna_queue *queue);

// Queues the jobs that an earlier process left. One that `admit` refuses is listed as failed.
bool lamna_queue_restore(lamna_queue *queue,
                         bool (*admit)(void *context, lamna_settings *settings, lamna_error *err),
                         void *context, lamna_error *err);

// Fixes the seeds, so that every attempt draws the same. Fails with LAMNA_BUSY when the queue is
// full, and LAMNA_UNAVAILABLE once it is closed or has a fault.
bool lamna_queue_submit(lamna_queue *queue, lamna_ticket *ticket, lamna_error *err);
lamna_ticket *lamna_queue_find(lamna_queue *queue, const char *id); // a new reference, or NULL
// Does nothing to a job that has ended, or was never queued.
void lamna_queue_cancel(lamna_queue *queue, lamna_ticket *ticket);
void lamna_queue_close(lamna_queue *queue); // what it holds still runs

// A fault fails the jobs whose clients wait, unless they are running well. Those in the journal
// stay, for another device or the next start. LAMNA_OK clears it.
void lamna_queue_set_fault(lamna_queue *queue, const lamna_error *fault);

// Waits for the oldest job that `wants`, which runs under the lock, and returns a new reference.
// It gives NULL once the queue is closed and has no more of them.
lamna_ticket *lamna_queue_take(lamna_queue *queue,
                               bool (*wants)(void *context, const lamna_ticket *ticket),
                               void *context);
// Gives up that reference, and ends the job. One whose device was lost stays in the journal, and is
// not taken again by this process.
void lamna_queue_finish(lamna_ticket *ticket, const lamna_error *outcome);

// Shows a running job as queued again, for a taker who keeps it and will begin it anew.
void lamna_queue_pause(lamna_ticket *ticket);

void lamna_queue_touch(lamna_ticket *ticket); // with the lock held, after a change
