// A connection to NATS that mends itself, and the messages that cross it.
//
// A message, or letter, is one line of JSON with a "version", and then any bytes.
#pragma once

#include "base/buffer.h"
#include "studio/json.h"

#include <nats/nats.h>

// Of every message. Keys may be added within a version; their meanings never change.
enum { LAMNA_CLUSTER_VERSION = 1 };

#define LAMNA_SUBJECT_JOBS "lamna.jobs" // .LANE: the work queue
#define LAMNA_SUBJECT_BELL "lamna.bell" // a server has queued a job, or has a model to "unload"
#define LAMNA_SUBJECT_WORKERS "lamna.workers" // each worker says that it is there
#define LAMNA_SUBJECT_SERVER "lamna.server"   // .ID: workers ask that server

// Its texts must outlive the link, and all but `urls` may be NULL.
typedef struct {
    const char *urls; // separated by commas
    const char *user, *password, *token;
    const char *credentials;                      // a .creds file, with a user's JWT and seed
    const char *authority, *certificate, *key;    // PEM files
    void (*say)(void *context, const char *text); // called from any thread
    void *context;
} lamna_link_options;

// Starts as {0}, and closing that does nothing.
typedef struct {
    lamna_link_options options;
    natsConnection *connection;
    jsCtx *jetstream;
} lamna_link;

// Fails if NATS is not there now; afterwards it reconnects for ever. A process has one link, and
// closes it whether or not this succeeds.
bool lamna_link_open(lamna_link *link, const lamna_link_options *options, const char *name,
                     lamna_error *err);
void lamna_link_close(lamna_link *link);

bool lamna_link_is_up(const lamna_link *link);
// Fails once NATS has sent the link away for good, as when its credentials have run out.
bool lamna_link_check(const lamna_link *link, lamna_error *err);
LAMNA_PRINTF(2) void lamna_link_say(const lamna_link *link, const char *format, ...);

// Turns the status of the nats.c call that this thread has just made into an error.
bool lamna_nats_ok(natsStatus status, const char *doing, lamna_error *err);

// Starts as {0}.
typedef struct {
    json_t *head;
    const void *data;
    size_t size;
    natsMsg *raw;
} lamna_letter;

// Takes `raw`, so release the message whether or not this succeeds. Another version is
// LAMNA_UNSUPPORTED.
bool lamna_letter_read(natsMsg *raw, lamna_letter *out, lamna_error *err);
void lamna_letter_release(lamna_letter *message);
// Adds the version to `head`. A NULL head is taken for a lack of memory.
bool lamna_letter_write(json_t *head, const void *data, size_t size, lamna_buffer *out,
                        lamna_error *err);

// How many bytes fit in one message behind this head.
size_t lamna_link_room(const lamna_link *link, const json_t *head);

// Nothing says whether it arrived.
bool lamna_link_tell(const lamna_link *link, const char *subject, json_t *head, const void *data,
                     size_t size, lamna_error *err);
// Fails with LAMNA_UNAVAILABLE if no answer comes in time. Release `answer` either way.
bool lamna_link_ask(const lamna_link *link, const char *subject, json_t *head, const void *data,
                    size_t size, double seconds, lamna_letter *answer, lamna_error *err);

bool lamna_link_listen(const lamna_link *link, const char *subject, natsSubscription **out,
                       lamna_error *err);
natsMsg *lamna_link_next(natsSubscription *subscription, double seconds); // or NULL
