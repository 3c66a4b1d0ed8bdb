// Locks, and loops that run on every core.
#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

// A mutex with one condition to wait on.
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} lamna_lock;

#define LAMNA_LOCK_INIT                                                                            \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }

void lamna_lock_init(lamna_lock *lock);
void lamna_lock_destroy(lamna_lock *lock);
void lamna_lock_enter(lamna_lock *lock);
bool lamna_lock_try(lamna_lock *lock); // enters, unless another thread is inside
void lamna_lock_leave(lamna_lock *lock);
void lamna_lock_wait(lamna_lock *lock); // leaves, sleeps until a wake, and enters again
void lamna_lock_wake(lamna_lock *lock); // wakes every waiter
void lamna_lock_wait_for(lamna_lock *lock, double seconds); // or until that time has passed

// A further condition for a lock, so that a change wakes only those whom it concerns.
typedef struct {
    pthread_cond_t rung;
} lamna_bell;

void lamna_bell_init(lamna_bell *bell);
void lamna_bell_destroy(lamna_bell *bell);
void lamna_bell_ring(lamna_bell *bell);
void lamna_bell_wait_for(lamna_bell *bell, lamna_lock *lock, double seconds);

// Starts as {0}, and joining that does nothing.
typedef struct {
    bool running;
    pthread_t handle;
} lamna_thread;

bool lamna_thread_start(lamna_thread *thread, void *(*run)(void *context), void *context,
                        lamna_error *err);
void lamna_thread_join(lamna_thread *thread);

typedef struct {
    lamna_lock lock;
    bool tried;
    lamna_error outcome;
} lamna_once;

#define LAMNA_ONCE_INIT                                                                            \
    { LAMNA_LOCK_INIT }

// Runs `task` the first time, and gives every caller its outcome.
bool lamna_do_once(lamna_once *once, bool (*task)(lamna_error *err), lamna_error *err);

// The processors that this process may use, within its affinity mask and its cgroup's quota.
size_t lamna_processor_count(void);

// Calls task(context, i) for each i below `count`, on the calling thread and on up to
// `threads - 1` new ones (0: one a processor). Meant for coarse work: it starts threads each time.
void lamna_parallel(size_t count, size_t threads, void (*task)(void *context, size_t index),
                    void *context);
