#include "studio/worker.h"

#include "base/system.h"
#include "base/text.h"

#include <stdio.h>

// One step of a large picture on a slow CPU takes minutes.
enum { GPU_PATIENCE = 300, CPU_PATIENCE = 1800 };

bool lamna_is_cpu(const char *uri) {
    return lamna_after(uri, "cpu") || lamna_after(uri, "ref");
}

int lamna_usual_patience(const char *uri) {
    return lamna_is_cpu(uri) ? CPU_PATIENCE : GPU_PATIENCE;
}

static lamna_worker *hire(lamna_crew *crew, const char *device, size_t size, lamna_error *err) {
    lamna_worker *worker =
        crew->count < LAMNA_MOST_WORKERS ? lamna_alloc(1, sizeof *worker, err) : NULL;
    if (crew->count == LAMNA_MOST_WORKERS)
        lamna_error_set(err, LAMNA_INVALID,
                        "a server takes at most %d devices; list some in --device",
                        LAMNA_MOST_WORKERS);
    if (!worker) return NULL;
    crew->workers[crew->count++] = worker;
    worker->crew = crew;
    lamna_lock_init(&worker->turn);
    // The name may have a title before its "=>", and a long one is cut.
    const char *arrow = memmem(device, size, "=>", 2), *uri = arrow ? arrow + 2 : device;
    uri += strspn(uri, " ");
    snprintf(worker->uri, sizeof worker->uri, "%.*s", (int)(device + size - uri), uri);
    lamna_runner_options options = crew->options;
    options.session.device = worker->uri;
    return lamna_runner_open(&worker->runner, &options, err) ? worker : NULL;
}

static bool hire_opened(lamna_crew *crew, const char *device, size_t size, lamna_error *err) {
    lamna_worker *worker = hire(crew, device, size, err);
    if (!worker || !lamna_residence_enter(&worker->runner.residence, 0, err)) return false;
    const lamna_device_info *info = lamna_session_device(worker->runner.residence.session);
    snprintf(worker->uri, sizeof worker->uri, "%s", info->uri);
    snprintf(worker->name, sizeof worker->name, "%s", info->text);
    return lamna_crew_find(crew, worker->uri) == worker ||
           lamna_fail(err, LAMNA_INVALID, "--device lists %s twice", worker->uri);
}

typedef struct {
    lamna_crew *crew;
    lamna_error error;
} survey;

// Vulkan also lists software and a laptop's second GPU, so there only the best one's twins count.
static void consider(void *context, const lamna_device_info *device) {
    survey *s = context;
    const char *best = s->crew->workers[0]->uri, *uri = device->uri;
    if (!device->present || s->error.code != LAMNA_OK || lamna_crew_find(s->crew, uri)) return;
    const bool is_kin = strncmp(uri, best, strcspn(best, ":") + 1) == 0;
    const bool is_twin = strcmp(device->text, s->crew->workers[0]->name) == 0;
    if (is_kin && (is_twin || !lamna_after(uri, "vulkan:"))) {
        hire_opened(s->crew, uri, strlen(uri), &s->error);
    } else if (lamna_after(uri, "cpu:")) {
        lamna_worker *spare = hire(s->crew, uri, strlen(uri), &s->error);
        if (!spare) return;
        spare->is_spare = true;
        spare->runner.residence.options.target = NULL;
        spare->runner.residence.options.precision = LAMNA_PRECISION_FP32;
        snprintf(spare->name, sizeof spare->name, "%s", device->text);
    }
}

bool lamna_crew_open(lamna_crew *crew, lamna_error *err) {
    const char *list = crew->options.session.device;
    if (!list || !*list) {
        survey s = {crew};
        if (!hire_opened(crew, "", 0, err)) return false;
        if (!lamna_is_cpu(crew->workers[0]->uri)) lamna_devices(consider, &s);
        return lamna_error_pass(err, &s.error);
    }
    for (size_t size; *list; list += size + (list[size] == ',')) {
        size = strstr(list, "=>") ? strlen(list) : strcspn(list, ",");
        if (!hire_opened(crew, list, size, err)) return false;
    }
    return true;
}

lamna_worker *lamna_crew_find(const lamna_crew *crew, const char *device) {
    const char *arrow = strstr(device, "=>");
    if (arrow) device = arrow + 2 + strspn(arrow + 2, " ");
    for (size_t i = 0; i < crew->count; i++) {
        const char *rest = lamna_after(crew->workers[i]->uri, device);
        if (rest && (!*rest || strcmp(rest, "://0") == 0)) return crew->workers[i];
    }
    return NULL;
}

bool lamna_crew_warm(lamna_crew *crew, const lamna_settings *settings,
                     const lamna_callbacks *callbacks, lamna_error *err) {
    for (size_t i = 0; i < crew->count; i++)
        if (!crew->workers[i]->is_spare &&
            !lamna_runner_warm(&crew->workers[i]->runner, settings, callbacks, err))
            return false;
    return true;
}

static bool wants(void *context, const lamna_ticket *ticket) {
    const lamna_worker *worker = context;
    const lamna_settings *settings = &ticket->task.settings;
    if (worker->crew->only_chats && !ticket->task.is_chat) return false;
    return lamna_settings_has(settings, LAMNA_SET_DEVICE)
               ? lamna_crew_find(worker->crew, settings->values[LAMNA_SET_DEVICE]) == worker
               : !worker->is_spare;
}

static void hold(lamna_worker *worker, lamna_ticket *ticket) {
    lamna_queue *queue = worker->crew->queue;
    lamna_lock_enter(&queue->lock);
    lamna_ticket *before = worker->ticket;
    worker->ticket = ticket;
    if (ticket) ticket->references++;
    lamna_lock_leave(&queue->lock);
    lamna_ticket_release(before);
}

// Whoever finds the runner free closes the models that were dismissed.
static void sweep(lamna_worker *worker) {
    lamna_residence *home = &worker->runner.residence;
    while (lamna_residence_has_dismissed(home) && lamna_lock_try(&worker->turn)) {
        lamna_residence_sweep(home);
        lamna_lock_leave(&worker->turn);
    }
}

static void *work(void *context) {
    lamna_worker *worker = context;
    lamna_queue *queue = worker->crew->queue;
    lamna_error loss = {0};
    lamna_ticket *ticket;
    while (loss.code == LAMNA_OK && (ticket = lamna_queue_take(queue, wants, worker))) {
        const lamna_observer observer = lamna_ticket_observer(ticket);
        lamna_lock_enter(&worker->turn);
        hold(worker, ticket);
        if (ticket->saves) lamna_journal_start(&queue->journal, ticket->id);
        lamna_ticket_begin(ticket, worker->uri);
        const bool is_well = lamna_runner_run(&worker->runner, &ticket->task, &observer, &loss);
        hold(worker, NULL);
        lamna_lock_leave(&worker->turn);
        if (is_well) sweep(worker);
    }
    lamna_lock_enter(&queue->lock);
    worker->loss = loss;
    worker->has_left = true;
    lamna_lock_leave(&queue->lock);
    return NULL;
}

bool lamna_crew_start(lamna_crew *crew, lamna_error *err) {
    for (size_t i = 0; i < crew->count; i++)
        if (!lamna_thread_start(&crew->workers[i]->thread, work, crew->workers[i], err))
            return false;
    return true;
}

static double patience_with(const lamna_worker *worker) {
    return worker->crew->patience > 0 ? worker->crew->patience : lamna_usual_patience(worker->uri);
}

lamna_worker_state lamna_worker_state_of(const lamna_worker *worker) {
    const double heard = worker->runner.heard;
    if (worker->loss.code != LAMNA_OK) return LAMNA_WORKER_LOST;
    if (heard > 0 && lamna_seconds() - heard > patience_with(worker)) return LAMNA_WORKER_HUNG;
    return worker->ticket ? LAMNA_WORKER_BUSY : LAMNA_WORKER_IDLE;
}

bool lamna_crew_watch(lamna_crew *crew) {
    lamna_queue *queue = crew->queue;
    lamna_error fault = {0};
    lamna_ticket *stuck = NULL; // whose client should wait no longer
    bool is_working = false;
    lamna_lock_enter(&queue->lock);
    for (size_t i = 0; i < crew->count; i++) {
        const lamna_worker *w = crew->workers[i];
        const lamna_worker_state state = lamna_worker_state_of(w);
        if (state == LAMNA_WORKER_LOST)
            lamna_error_set(&fault, LAMNA_DEVICE_LOST, "%s was lost (%s)", w->uri, w->loss.message);
        if (state == LAMNA_WORKER_HUNG && fault.code == LAMNA_OK)
            lamna_error_set(&fault, LAMNA_DEVICE, "%s has not answered for %g s", w->uri,
                            patience_with(w));
        if (state == LAMNA_WORKER_HUNG && !stuck && w->ticket && !w->ticket->is_listed &&
            !lamna_ticket_has_ended(w->ticket))
            (stuck = w->ticket)->references++;
        is_working |= state < LAMNA_WORKER_HUNG && w->thread.running && !w->has_left;
    }
    const bool has_changed = fault.code != queue->fault.code;
    lamna_lock_leave(&queue->lock);

    const lamna_session_options *owner = &crew->options.session;
    if (has_changed) lamna_queue_set_fault(queue, &fault);
    if (has_changed && fault.code != LAMNA_OK && owner->notice)
        owner->notice(owner->context, fault.message);
    if (stuck) {
        stuck->cancelled = true;
        fault.code = LAMNA_DEVICE_LOST;
        lamna_queue_finish(stuck, &fault);
    }
    return is_working;
}

bool lamna_crew_stop(lamna_crew *crew, lamna_error *err) {
    lamna_queue *queue = crew->queue;
    lamna_queue_close(queue);
    while (lamna_crew_watch(crew)) lamna_sleep(0.01);
    for (size_t i = 0; i < crew->count; i++)
        lamna_courier_settle(&crew->workers[i]->runner.courier);
    lamna_lock_enter(&queue->lock);
    const lamna_error fault = queue->fault;
    lamna_lock_leave(&queue->lock);
    return fault.code == LAMNA_OK ||
           lamna_fail(err, fault.code, "%s; the next start runs the jobs that are left",
                      fault.message);
}

void lamna_crew_close(lamna_crew *crew) {
    for (size_t i = 0; i < crew->count; i++) {
        lamna_worker *worker = crew->workers[i];
        lamna_thread_join(&worker->thread);
        lamna_runner_close(&worker->runner);
        lamna_lock_destroy(&worker->turn);
        lamna_free(worker);
    }
    crew->count = 0;
}

size_t lamna_crew_unload(lamna_crew *crew, const char *name) {
    size_t found = 0;
    for (size_t i = 0; i < crew->count; i++) {
        found += lamna_residence_dismiss(&crew->workers[i]->runner.residence, name);
        sweep(crew->workers[i]);
    }
    return found;
}
