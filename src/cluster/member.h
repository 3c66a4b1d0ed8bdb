// The worker's side of a cluster: one device that takes jobs from NATS, as it has the weights.
#pragma once

#include "base/share.h"
#include "cluster/errand.h"

// Its owner fills in the first part, and the rest starts as zero. It must not move.
typedef struct {
    const char *name;
    lamna_runner *runner; // with its device open
    lamna_stock stock;
    double loyalty; // seconds for which jobs for the loaded model may go before an older one

    lamna_link link;
    lamna_outfit outfit;
    char id[20], device[256];
    const char *precision;
    char *scratch;
    lamna_handle scratch_hold;
    natsSubscription *bell;
    lamna_thread thread;
    double greeted;

    lamna_lock lock; // guards the rest
    json_t *lacks;   // {IDENTITY: true}
    bool is_busy, is_stopping, has_left;
    lamna_error fault;
} lamna_member;

// Close the member whether or not this succeeds.
bool lamna_member_start(lamna_member *member, const lamna_link_options *options, lamna_error *err);
// Call it every so often: it tells the servers that the worker is there. Returns false once the
// worker has left, as it does when it is told to stop, and when the device or NATS is lost for
// good.
bool lamna_member_watch(lamna_member *member);
void lamna_member_stop(lamna_member *member); // it leaves after the job that it has
// Waits for it to leave, and fails if that was for a fault.
bool lamna_member_close(lamna_member *member, lamna_error *err);
