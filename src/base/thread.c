#include "base/thread.h"

#include "base/memory.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_THREADS = 64 };

void lamna_lock_init(lamna_lock *lock) {
    *lock = (lamna_lock)LAMNA_LOCK_INIT;
}

void lamna_lock_destroy(lamna_lock *lock) {
    pthread_cond_destroy(&lock->changed);
    pthread_mutex_destroy(&lock->mutex);
}

void lamna_lock_enter(lamna_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
}

bool lamna_lock_try(lamna_lock *lock) {
    return pthread_mutex_trylock(&lock->mutex) == 0;
}

void lamna_lock_leave(lamna_lock *lock) {
    pthread_mutex_unlock(&lock->mutex);
}

void lamna_lock_wait(lamna_lock *lock) {
    pthread_cond_wait(&lock->changed, &lock->mutex);
}

static void wait_for(pthread_cond_t *condition, lamna_lock *lock, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long long nanoseconds = until.tv_nsec + (long long)(seconds * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(condition, &lock->mutex, &until);
}

void lamna_lock_wait_for(lamna_lock *lock, double seconds) {
    wait_for(&lock->changed, lock, seconds);
}

void lamna_lock_wake(lamna_lock *lock) {
    pthread_cond_broadcast(&lock->changed);
}

void lamna_bell_init(lamna_bell *bell) {
    *bell = (lamna_bell){PTHREAD_COND_INITIALIZER};
}

void lamna_bell_destroy(lamna_bell *bell) {
    pthread_cond_destroy(&bell->rung);
}

void lamna_bell_ring(lamna_bell *bell) {
    pthread_cond_broadcast(&bell->rung);
}

void lamna_bell_wait_for(lamna_bell *bell, lamna_lock *lock, double seconds) {
    wait_for(&bell->rung, lock, seconds);
}

bool lamna_do_once(lamna_once *once, bool (*task)(lamna_error *), lamna_error *err) {
    lamna_lock_enter(&once->lock);
    if (!once->tried && task(&once->outcome)) once->outcome.code = LAMNA_OK;
    once->tried = once->outcome.code != LAMNA_NO_MEMORY; // which may pass
    const bool ok = lamna_error_pass(err, &once->outcome);
    lamna_lock_leave(&once->lock);
    return ok;
}

// A container's share of the processors, rounded up; 0 where it has no limit.
static size_t cgroup_quota(void) {
    char line[64] = "", *rest;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file) return 0;
    bool read = fgets(line, sizeof line, file);
    (void)fclose(file);
    long quota = strtol(line, &rest, 10), period = strtol(rest, NULL, 10);
    return read && quota > 0 && period > 0 ? (size_t)lamna_ceil_div(quota, period) : 0;
}

size_t lamna_processor_count(void) {
    cpu_set_t allowed;
    size_t count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : (size_t)CPU_COUNT(&allowed);
    size_t quota = cgroup_quota();
    return quota ? LAMNA_MIN(count, quota) : count;
}

typedef struct {
    atomic_size_t next;
    size_t count;
    void (*task)(void *, size_t);
    void *context;
} shared_loop;

static void *work(void *argument) {
    shared_loop *loop = argument;
    for (size_t i; (i = atomic_fetch_add(&loop->next, 1)) < loop->count;)
        loop->task(loop->context, i);
    return NULL;
}

void lamna_parallel(size_t count, size_t threads, void (*task)(void *, size_t), void *context) {
    shared_loop loop = {.count = count, .task = task, .context = context};
    if (threads == 0 && count > 1) threads = lamna_processor_count();
    threads = LAMNA_MIN(LAMNA_MIN(threads, count), MOST_THREADS);

    // A thread that cannot start leaves its share to the others.
    pthread_t helpers[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < threads && !pthread_create(&helpers[started], NULL, work, &loop))
        started++;
    work(&loop);
    while (started) pthread_join(helpers[--started], NULL);
}

bool lamna_thread_start(lamna_thread *thread, void *(*run)(void *context), void *context,
                        lamna_error *err) {
    int number = pthread_create(&thread->handle, NULL, run, context);
    thread->running = number == 0;
    return thread->running || lamna_fail_system(err, number, "starting a thread");
}

void lamna_thread_join(lamna_thread *thread) {
    if (thread->running) pthread_join(thread->handle, NULL);
    thread->running = false;
}
