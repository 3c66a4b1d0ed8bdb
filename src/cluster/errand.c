#include "cluster/errand.h"

#include "base/share.h"
#include "base/system.h"
#include "base/text.h"
#include "cluster/lanes.h"
#include "cluster/manifest.h"

#include <inttypes.h>
#include <string.h>

#define ANSWER_SECONDS 5.0   // before a report is sent again
#define RETRY_SECONDS 0.1    // between those
#define ABSENCE_SECONDS 120. // of the server, before the work is given up
#define BEAT_SECONDS 0.25    // between reports when nothing happens, so that a cancel arrives
#define CALM_SECONDS 0.02    // between them when much does

typedef enum { YOURS, UNHEARD, TAKEN, GONE } verdict;

typedef struct {
    const lamna_outfit *outfit;
    lamna_letter job;
    char server[128], lane[40], run[20];
    double lease;
    lamna_task task;
    lamna_thread reporter;

    lamna_lock lock; // guards the rest
    verdict verdict; // once it is not YOURS, it stays
    lamna_wish wish;
    lamna_standing standing;
    lamna_buffer preview; // that has not been sent
    json_t *notices;
    json_int_t serial; // counts the changes to those three
    double answered, extended;
    bool is_over;
} errand;

static json_t *report_of(const errand *e, const char *type, json_t *more) {
    json_t *head =
        json_pack("{ss ss ss ss ss}", "type", type, "job", lamna_key_text(e->job.head, "job"),
                  "lane", e->lane, "run", e->run, "worker", e->outfit->name);
    if (json_object_update(head, more) != 0) {
        json_decref(head);
        head = NULL;
    }
    json_decref(more);
    return head;
}

// Sends a report once. Release the answer whatever this gives.
static verdict ask(errand *e, json_t *head, const void *data, size_t size, lamna_letter *answer) {
    const bool is_answered = lamna_link_ask(e->outfit->link, e->server, head, data, size,
                                            LAMNA_MIN(ANSWER_SECONDS, e->lease / 2), answer, NULL);
    const char *word = is_answered ? lamna_key_text(answer->head, "verdict") : "";
    verdict said = strcmp(word, LAMNA_VERDICT_YOURS) == 0   ? YOURS
                   : strcmp(word, LAMNA_VERDICT_TAKEN) == 0 ? TAKEN
                   : strcmp(word, LAMNA_VERDICT_GONE) == 0  ? GONE
                                                            : UNHEARD;
    const double now = lamna_seconds();
    lamna_lock_enter(&e->lock);
    if (is_answered) e->answered = now;
    if (e->verdict == YOURS && (said != UNHEARD || now - e->answered > ABSENCE_SECONDS))
        e->verdict = said;
    const bool extends = e->verdict == YOURS && now - e->extended > e->lease / 8;
    if (extends) e->extended = now;
    lamna_lock_leave(&e->lock);
    if (extends) lamna_lane_extend(e->outfit->link, e->job.raw);
    return said;
}

static verdict verdict_of(errand *e) {
    lamna_lock_enter(&e->lock);
    const verdict v = e->verdict;
    lamna_lock_leave(&e->lock);
    return v;
}

// Sends a report until it is answered, or the job is no longer this run's.
static bool insist(errand *e, json_t *head, const void *data, size_t size, lamna_letter *answer,
                   lamna_error *err) {
    while (verdict_of(e) == YOURS) {
        lamna_letter_release(answer);
        const verdict said = ask(e, head, data, size, answer);
        const lamna_code code = (lamna_code)lamna_key_count(answer->head, "code");
        if (said == YOURS)
            return !code || lamna_fail(err, code, "%s", lamna_key_text(answer->head, "message"));
        if (said == UNHEARD) lamna_sleep(RETRY_SECONDS);
    }
    return lamna_fail(err, LAMNA_CANCELLED, "the job is no longer this worker's");
}

static bool fetch(void *context, size_t input, lamna_buffer *out, lamna_error *err) {
    errand *e = context;
    lamna_letter answer = {0};
    bool ok;
    do {
        json_t *head = report_of(
            e, "input",
            json_pack("{sI sI}", "number", (json_int_t)input, "offset", (json_int_t)out->size));
        ok = insist(e, head, NULL, 0, &answer, err);
        json_decref(head);
        if (ok) lamna_append(out, answer.data, answer.size);
    } while (ok && (ok = lamna_buffer_check(out, err)) && answer.size > 0 &&
             out->size < lamna_key_count(answer.head, "size"));
    lamna_letter_release(&answer);
    return ok;
}

// With the lock held.
static json_t *progress_of(const errand *e) {
    const lamna_standing *s = &e->standing;
    return report_of(e, "progress",
                     json_pack("{sI si sI sI sf sf so}", "serial", e->serial, "phase",
                               (int)s->phase, "done", (json_int_t)s->done, "total",
                               (json_int_t)s->total, "fraction", s->fraction, "seconds_left",
                               s->seconds_left, "notices", json_deep_copy(e->notices)));
}

// The device never waits for the network: this thread sends what is newest, and skips the rest.
static void *report(void *context) {
    errand *e = context;
    json_int_t sent = 0;
    lamna_lock_enter(&e->lock);
    for (double last = lamna_seconds(); !e->is_over && e->verdict == YOURS;) {
        const double gap = e->serial > sent ? CALM_SECONDS : LAMNA_MIN(BEAT_SECONDS, e->lease / 8);
        const double wait = last + gap - lamna_seconds();
        if (wait > 0) {
            lamna_lock_wait_for(&e->lock, wait);
            continue;
        }
        json_t *head = progress_of(e);
        lamna_buffer preview = e->preview;
        e->preview = (lamna_buffer){0};
        sent = e->serial;
        lamna_lock_leave(&e->lock);

        const bool fits = preview.size <= lamna_link_room(e->outfit->link, head);
        lamna_letter answer;
        ask(e, head, preview.data, fits ? preview.size : 0, &answer);
        const size_t wish = LAMNA_MIN(lamna_key_count(answer.head, "wish"), LAMNA_STOP);
        lamna_letter_release(&answer);
        lamna_buffer_release(&preview);
        json_decref(head);

        lamna_lock_enter(&e->lock);
        e->wish = LAMNA_MAX(e->wish, (lamna_wish)wish);
        last = lamna_seconds();
    }
    lamna_lock_leave(&e->lock);
    return NULL;
}

static void leave_changed(errand *e) {
    e->serial++;
    lamna_lock_wake(&e->lock);
    lamna_lock_leave(&e->lock);
}

static void on_progress(void *context, const lamna_standing *standing) {
    errand *e = context;
    lamna_lock_enter(&e->lock);
    e->standing = *standing;
    leave_changed(e);
}

static void on_preview(void *context, const void *jpeg, size_t size) {
    errand *e = context;
    lamna_lock_enter(&e->lock);
    lamna_buffer_release(&e->preview);
    lamna_append(&e->preview, jpeg, size);
    leave_changed(e);
}

static void on_notice(void *context, const char *text) {
    errand *e = context;
    lamna_lock_enter(&e->lock);
    bool is_new = true;
    for (size_t i = 0; is_new && i < json_array_size(e->notices); i++)
        is_new = strcmp(json_string_value(json_array_get(e->notices, i)), text) != 0;
    if (is_new) json_array_append_new(e->notices, lamna_json_any_text(text));
    leave_changed(e);
}

static lamna_wish on_wish(void *context) {
    errand *e = context;
    lamna_lock_enter(&e->lock);
    const lamna_wish wish = e->verdict == YOURS ? e->wish : LAMNA_STOP;
    if (wish == LAMNA_SKIP_BATCH) e->wish = LAMNA_GO_ON;
    lamna_lock_leave(&e->lock);
    return wish;
}

// The record is in the PNG.
static bool on_picture(void *context, size_t number, const lamna_settings *record, const void *png,
                       size_t size, lamna_error *err) {
    (void)record;
    errand *e = context;
    lamna_letter answer = {0};
    bool ok = true;
    for (size_t at = 0; ok && at < size; at = lamna_key_count(answer.head, "offset")) {
        json_t *head = report_of(e, "picture",
                                 json_pack("{sI sI sI}", "number", (json_int_t)number, "size",
                                           (json_int_t)size, "offset", (json_int_t)at));
        const size_t piece = LAMNA_MIN(size - at, lamna_link_room(e->outfit->link, head));
        ok = insist(e, head, (const char *)png + at, piece, &answer, err);
        json_decref(head);
    }
    lamna_letter_release(&answer);
    return ok;
}

// Settles the job's message by the verdict, and frees the errand.
static void settle(errand *e, verdict v) {
    const lamna_link *link = e->outfit->link;
    if (v == GONE)
        lamna_lane_acknowledge(link, e->job.raw);
    else
        lamna_lane_put_back(link, e->job.raw, v == TAKEN ? e->lease / 4 : 0);
    lamna_letter_release(&e->job);
    lamna_settings_release(&e->task.settings);
    lamna_settings_release(&e->task.recorded);
    lamna_buffer_release(&e->preview);
    json_decref(e->notices);
    lamna_lock_destroy(&e->lock);
    lamna_free(e);
}

// Names the worker's copy of a picture or a folder as the server names the original.
static json_t *reword(const errand *e, const char *message) {
    char *text = NULL;
    for (int id = 0; !text && id < LAMNA_SET_DEVICE; id++) {
        const char *copy = e->task.settings.values[id], *original = e->task.recorded.values[id];
        const char *at = copy && original && lamna_after(copy, e->outfit->scratch)
                             ? strstr(message, copy)
                             : NULL;
        if (at)
            text = lamna_format(NULL, "%.*s%s%s", (int)(at - message), message, original,
                                at + strlen(copy));
    }
    json_t *json = lamna_json_any_text(text ? text : message);
    lamna_free(text);
    return json;
}

static void on_finish(void *context, const lamna_error *outcome, const lamna_reply *reply) {
    (void)reply;
    errand *e = context;
    lamna_lock_enter(&e->lock);
    e->is_over = true;
    leave_changed(e);
    lamna_thread_join(&e->reporter);

    json_t *head = report_of(e, "end",
                             json_pack("{si so sO}", "code", (int)outcome->code, "message",
                                       reword(e, outcome->message), "notices", e->notices));
    // Its notices are given up before the end itself is.
    if (head && lamna_link_room(e->outfit->link, head) == 0) json_object_del(head, "notices");
    lamna_letter answer = {0};
    insist(e, head, NULL, 0, &answer, NULL);
    lamna_letter_release(&answer);
    json_decref(head);
    if (outcome->code != LAMNA_OK)
        lamna_link_say(e->outfit->link, "Job %s: %s.", lamna_key_text(e->job.head, "job"),
                       outcome->message);
    settle(e, e->verdict);
}

static verdict begin(errand *e, bool *is_retry) {
    lamna_letter answer;
    json_t *head = report_of(e, "begin", json_object());
    const verdict said = ask(e, head, NULL, 0, &answer);
    e->task.first_picture = lamna_key_count(answer.head, "first_picture");
    *is_retry = lamna_key_count(answer.head, "try") > 1;
    lamna_letter_release(&answer);
    json_decref(head);
    return said;
}

// The errand is the runner's from its start, and is freed when its observer hears the finish.
static bool work(errand *e, lamna_error *err) {
    const lamna_outfit *o = e->outfit;
    const lamna_observer observer = {e,    on_progress, on_preview, on_notice,
                                     NULL, on_wish,     on_picture, on_finish};
    const bool has_files = json_array_size(json_object_get(e->job.head, "files")) > 0 ||
                           json_object_size(json_object_get(e->job.head, "shelves")) > 0;
    lamna_error fault = {0};
    char *folder = lamna_format(&fault, "%s/job", o->scratch);
    bool is_well = true;
    if (folder && lamna_thread_start(&e->reporter, report, e, &fault) &&
        (!has_files || lamna_folder_create(folder, &fault)) &&
        lamna_manifest_read(e->job.head, &(lamna_landing){o->stock, folder, fetch, e}, &e->task,
                            &fault)) {
        if (o->stock->is_stale) lamna_residence_dismiss(&o->runner->residence, NULL);
        o->stock->is_stale = false;
        lamna_residence_sweep(&o->runner->residence);
        o->runner->options.most_side = (int)lamna_key_count(e->job.head, "most_side");
        o->runner->options.deadline = lamna_key_number(e->job.head, "deadline");
        is_well = lamna_runner_run(o->runner, &e->task, &observer, err);
    } else {
        on_finish(e, &fault, NULL);
    }
    if (folder && has_files) lamna_folder_remove(folder);
    lamna_free(folder);
    return is_well;
}

lamna_errand_end lamna_errand_run(const lamna_outfit *outfit, const char *lane, natsMsg *job,
                                  lamna_error *err) {
    errand *e = lamna_alloc(1, sizeof *e, NULL);
    if (!e) {
        natsMsg_Destroy(job);
        return LAMNA_ERRAND_UNANSWERED;
    }
    *e = (errand){outfit, .standing = {LAMNA_PHASE_LOAD}, .notices = json_array()};
    e->answered = e->extended = lamna_seconds();
    lamna_lock_init(&e->lock);
    lamna_error fault = {0};
    if (!lamna_letter_read(job, &e->job, &fault)) {
        lamna_link_say(outfit->link, "A job is dropped: %s.", fault.message);
        settle(e, GONE);
        return LAMNA_ERRAND_VOID;
    }
    e->lease = LAMNA_MAX(lamna_key_number(e->job.head, "lease"), 1);
    snprintf(e->server, sizeof e->server, LAMNA_SUBJECT_SERVER ".%s",
             lamna_key_text(e->job.head, "server"));
    snprintf(e->lane, sizeof e->lane, "%s", lane);
    snprintf(e->run, sizeof e->run, "%016" PRIx64, lamna_random());

    bool is_retry;
    const verdict said = begin(e, &is_retry);
    if (said != YOURS) {
        settle(e, said);
        return said == UNHEARD ? LAMNA_ERRAND_UNANSWERED : LAMNA_ERRAND_VOID;
    }
    // A job that is tried again runs alone, so that a worker's death is blamed on the right one.
    if (is_retry) lamna_courier_settle(&outfit->runner->courier);
    const bool is_well = work(e, err);
    if (is_retry || !is_well) lamna_courier_settle(&outfit->runner->courier);
    return is_well ? LAMNA_ERRAND_RAN : LAMNA_ERRAND_LOST;
}
