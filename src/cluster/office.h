// The server's side of a cluster: it puts a queue's picture jobs on NATS, and writes what the
// workers report on their tickets.
//
// The queue and its journal are the truth. NATS may lose a job or give it out twice: the one is put
// there again, and of the other only one run at a time is heard.
#pragma once

#include "base/hash.h"
#include "cluster/manifest.h"
#include "cluster/roster.h"
#include "studio/queue.h"

enum { LAMNA_MOST_TRIES = 3, LAMNA_CLERKS = 4 };

// A job that has not ended.
typedef struct {
    lamna_ticket *ticket;
    lamna_manifest manifest;
    lamna_hash_name lane;
    bool is_posted, was_posted; // in its lane now; ever
    bool is_explained;          // a notice says why it waits

    char run[20]; // the last that had it
    bool is_held; // by that run
    int tries;
    double heard; // from that run, or else when the job began to wait
    size_t serial, notice_count;

    lamna_buffer upload; // part of picture `uploading`
    size_t uploading;
    bool is_saving; // a clerk is at work on it without the lock
} lamna_posting;

// Its owner fills in the first part, and the rest starts as zero.
typedef struct {
    lamna_queue *queue;
    double lease;    // seconds of a run's silence after which its job is given to another
    double deadline; // and `most_side`: for the workers' runners
    int most_side;

    lamna_link link;
    lamna_hash_name id;
    lamna_roster roster;
    natsSubscription *reports, *greetings;
    lamna_thread taker, keeper, greeter, clerks[LAMNA_CLERKS];

    lamna_lock lock;                      // guards the rest, and comes before the queue's
    LAMNA_LIST(lamna_posting *) postings; // oldest first
    bool has_taken_all, is_stopping;
} lamna_office;

// Close the office whether or not this succeeds.
bool lamna_office_open(lamna_office *office, const lamna_link_options *options, lamna_error *err);
// Only once the queue is restored, since a job that it does not hold is taken for ended.
bool lamna_office_start(lamna_office *office, lamna_error *err);
// Asks the workers to close the models of that title, or all for NULL. Returns how many they had.
size_t lamna_office_unload(lamna_office *office, const char *name);
// Closes the queue, and waits for its jobs. Fails where NATS has sent the server away.
bool lamna_office_stop(lamna_office *office, lamna_error *err);
void lamna_office_close(lamna_office *office);

void *lamna_keeper_run(void *context); // keeper.c: runs that office until it is stopping

// clerk.c: answers one of the reports that cluster/errand.h lists.
void lamna_clerk_answer(lamna_office *office, natsMsg *report);
// With the lock held: the job's run has failed it, and it waits for another or ends.
void lamna_posting_lapse(lamna_office *office, lamna_posting *posting, const char *how);
// With the lock held: takes the posting out and frees it, and leaves the caller its ticket.
lamna_ticket *lamna_posting_remove(lamna_office *office, lamna_posting *posting);
