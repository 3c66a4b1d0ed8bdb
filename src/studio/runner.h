// Runs tasks on one device. It knows of no queue and saves nothing.
#pragma once

#include "studio/courier.h"
#include "studio/residence.h"

#include <stdatomic.h>

typedef struct {
    lamna_session_options session; // its `notice` hears what observers hear, and what has no task
    size_t kept;                   // models that stay open
    int most_side;   // of what is painted; a picture to start from may have twice that
    double deadline; // seconds that a task may run; 0 is for ever
} lamna_runner_options;

// It must not move once it is open.
typedef struct {
    lamna_runner_options options;
    lamna_residence residence;
    lamna_courier courier;
    const lamna_observer *observer; // of the task that is running

    // Any thread may read these.
    _Atomic double heard;          // lamna_seconds() at the task's last sign of life; 0 without one
    _Atomic double device_seconds; // spent inside the library, on tasks
} lamna_runner;

// The device opens with the first task. Close the runner whether or not this succeeds.
bool lamna_runner_open(lamna_runner *runner, const lamna_runner_options *options, lamna_error *err);
void lamna_runner_close(lamna_runner *runner); // once every observer has heard its finish

// Opens the device and the settings' model ahead of their first task. Where the settings have a
// size, it also draws two steps at that size, so that the weights are loaded and the plans
// prepared.
bool lamna_runner_warm(lamna_runner *runner, const lamna_settings *settings,
                       const lamna_callbacks *callbacks, lamna_error *err);

// Returns as soon as the device is free, which may be before the observer has heard of the last
// pictures and the finish. Fails only where the device is lost, which the observer hears too.
bool lamna_runner_run(lamna_runner *runner, const lamna_task *task, const lamna_observer *observer,
                      lamna_error *err);
