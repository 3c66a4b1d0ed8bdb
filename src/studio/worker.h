// The threads that take a queue's jobs to this machine's devices: one for each.
#pragma once

#include "studio/queue.h"
#include "studio/runner.h"

enum { LAMNA_MOST_WORKERS = 32 };

typedef enum {
    LAMNA_WORKER_IDLE,
    LAMNA_WORKER_BUSY,
    LAMNA_WORKER_HUNG,
    LAMNA_WORKER_LOST,
} lamna_worker_state;

typedef struct lamna_crew lamna_crew;

typedef struct {
    lamna_crew *crew;
    char uri[64], name[256];
    bool is_spare; // it takes only the jobs that name its device
    lamna_runner runner;
    lamna_thread thread;
    lamna_lock turn; // held by whichever thread uses the runner

    // The queue's lock guards these.
    lamna_ticket *ticket; // that is on the device
    lamna_error loss;
    bool has_left;
} lamna_worker;

// Its owner fills in the first part, and the rest starts as zero.
struct lamna_crew {
    lamna_queue *queue;
    // Without a device, each GPU of the best driver gets a worker, and the CPU is a spare. The
    // device may also be a list with commas.
    lamna_runner_options options;
    double patience; // seconds of silence after which a device is hung; 0 suits the device
    bool only_chats; // pictures are left to others who take from the queue

    lamna_worker *workers[LAMNA_MOST_WORKERS];
    size_t count;
};

int lamna_usual_patience(const char *uri); // with that device, in seconds

// Opens the devices. Stop the crew whether or not this succeeds.
bool lamna_crew_open(lamna_crew *crew, lamna_error *err);
// lamna_runner_warm() for all but the spare. Only before they start.
bool lamna_crew_warm(lamna_crew *crew, const lamna_settings *settings,
                     const lamna_callbacks *callbacks, lamna_error *err);
bool lamna_crew_start(lamna_crew *crew, lamna_error *err);

// Call it every so often: it gives the queue a fault while a device is lost or hung. Returns
// whether any worker that is neither has yet to leave, as they do once the queue is closed.
bool lamna_crew_watch(lamna_crew *crew);
// Closes the queue, and waits for the workers that are well. Fails where one is not: it then still
// uses the crew and the queue, and the program can only end.
bool lamna_crew_stop(lamna_crew *crew, lamna_error *err);
void lamna_crew_close(lamna_crew *crew); // once it has stopped

bool lamna_is_cpu(const char *uri);
lamna_worker *lamna_crew_find(const lamna_crew *crew, const char *device); // or NULL
lamna_worker_state lamna_worker_state_of(const lamna_worker *worker);      // with the queue's lock

// Closes the models of that name, or all for NULL: at once, or on a busy device after its job.
// Returns how many there were.
size_t lamna_crew_unload(lamna_crew *crew, const char *name);
