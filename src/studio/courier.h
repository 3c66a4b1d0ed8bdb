// A thread that encodes pictures and hands them to their observers, so that the device need not
// wait for either.
#pragma once

#include "base/thread.h"
#include "studio/task.h"

enum { LAMNA_MOST_DELIVERIES = 10 };

// A picture or, without pixels, the end of a task.
typedef struct {
    lamna_observer observer;
    size_t number;
    lamna_picture picture;
    lamna_settings record;
    lamna_error outcome;
    lamna_reply reply;
    bool has_reply;
} lamna_delivery;

typedef struct {
    lamna_lock lock;
    lamna_thread thread;
    lamna_delivery deliveries[LAMNA_MOST_DELIVERIES]; // a ring
    size_t first, count, ends;
    lamna_error failure; // to deliver a picture of the oldest task that has not ended
    bool is_stopping;
} lamna_courier;

// Stop the courier whether or not this succeeds.
bool lamna_courier_start(lamna_courier *courier, lamna_error *err);
void lamna_courier_stop(lamna_courier *courier); // after all that it holds

void lamna_courier_settle(lamna_courier *courier); // waits until it holds nothing

// Copies both, and waits only while the ring is full. Fails where an earlier picture of the task
// could not be delivered.
bool lamna_courier_send(lamna_courier *courier, const lamna_observer *observer, size_t number,
                        const lamna_picture *picture, const lamna_settings *record,
                        lamna_error *err);
// A picture that could not be delivered takes the place of a good outcome.
void lamna_courier_end(lamna_courier *courier, const lamna_observer *observer,
                       const lamna_error *outcome, const lamna_reply *reply);
