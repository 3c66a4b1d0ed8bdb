// A worker's one run of one job. It reports to the job's server, and each report renews its lease.
//
// Every report has "type", "job", "lane", "run" and "worker":
//   "begin"     answered with "first_picture" and "try"
//   "input"     "number" and "offset"; answered with "size", and bytes from that offset
//   "progress"  the standing and "notices", and any bytes are a preview; answered with "wish"
//   "picture"   "number", "size", "offset" and bytes of a PNG; answered with the "offset" to go on
//               from, which is its size once it is saved
//   "end"       "code", "message" and "notices"
// Every answer has a "verdict", and a failure has "code" and "message".
#pragma once

#include "cluster/link.h"
#include "cluster/stock.h"
#include "studio/runner.h"

#define LAMNA_VERDICT_YOURS "yours"
#define LAMNA_VERDICT_AGAIN "again" // ask again in a moment
#define LAMNA_VERDICT_TAKEN "taken" // another run has the job, or will have
#define LAMNA_VERDICT_GONE "gone"   // it has ended

// What every errand of a worker uses.
typedef struct {
    const lamna_link *link;
    const char *name;
    const char *scratch; // a folder that is the worker's alone
    lamna_stock *stock;
    lamna_runner *runner;
} lamna_outfit;

typedef enum {
    LAMNA_ERRAND_RAN,
    LAMNA_ERRAND_VOID,       // the job has ended, or is another's
    LAMNA_ERRAND_UNANSWERED, // its server is away, and the job is back in its lane
    LAMNA_ERRAND_LOST,       // the device is, and `err` says how
} lamna_errand_end;

// Takes the message. Like the runner, it returns once the device is free.
lamna_errand_end lamna_errand_run(const lamna_outfit *outfit, const char *lane, natsMsg *job,
                                  lamna_error *err);
