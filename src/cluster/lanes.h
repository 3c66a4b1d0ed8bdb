// The work queue: one JetStream stream, divided into lanes. A lane holds one server's jobs that
// need the same weights, and says which, so a worker never takes a job that it cannot run.
//
// A job that was taken and not acknowledged within the lane's lease is given out again.
#pragma once

#include "base/hash.h"
#include "cluster/link.h"

typedef struct {
    lamna_hash_name name;
    json_t *needs;         // identities; the model's is first
    uint64_t waiting, out; // jobs that were never given out; those given and not acknowledged
    uint64_t given;        // times that a job was given out
} lamna_lane;

// Starts as {0}.
typedef struct {
    LAMNA_LIST(lamna_lane) list;
    size_t foreign; // lanes with jobs in another version
} lamna_lanes;

// Makes the stream, unless it is there.
bool lamna_lanes_prepare(const lamna_link *link, lamna_error *err);

// Release the lanes whether or not this succeeds.
bool lamna_lanes_list(const lamna_link *link, lamna_lanes *out, lamna_error *err);
void lamna_lanes_release(lamna_lanes *lanes);

lamna_hash_name lamna_lane_name(const char *server, const json_t *needs, double lease);
// NATS removes a lane that no worker has asked for a while, and keeps its jobs.
bool lamna_lane_open(const lamna_link *link, const char *name, const json_t *needs, double lease,
                     lamna_error *err);

// NATS leaves out a job whose `once` it has seen in the last minutes; NULL always goes in.
bool lamna_lane_put(const lamna_link *link, const char *name, json_t *job, const char *once,
                    lamna_error *err);

// Never waits for a job, and gives NULL for none. `*inbox` starts as NULL, serves every lane, and
// is the caller's to destroy.
natsMsg *lamna_lane_take(const lamna_link *link, natsSubscription **inbox, const char *name);

void lamna_lane_extend(const lamna_link *link, const natsMsg *job); // starts its lease anew
void lamna_lane_acknowledge(const lamna_link *link, const natsMsg *job);
void lamna_lane_put_back(const lamna_link *link, const natsMsg *job, double after_seconds);
