#include "cluster/office.h"

#include "base/system.h"
#include "cluster/errand.h"
#include "studio/formats.h"

#include <string.h>

enum { MOST_PICTURE_BYTES = 1 << 30 };

// One report and its answer. Each kind begins and ends with the lock held.
typedef struct {
    lamna_office *office;
    lamna_letter report;
    lamna_posting *posting;
    lamna_observer observer;
    const char *verdict;
    json_t *answer;
    lamna_buffer bytes;
} hearing;

lamna_ticket *lamna_posting_remove(lamna_office *office, lamna_posting *posting) {
    lamna_posting **all = office->postings.items;
    size_t at = 0;
    while (all[at] != posting) at++;
    memmove(all + at, all + at + 1, (--office->postings.count - at) * sizeof(lamna_posting *));
    lamna_ticket *ticket = posting->ticket;
    lamna_manifest_release(&posting->manifest);
    lamna_buffer_release(&posting->upload);
    lamna_free(posting);
    return ticket;
}

void lamna_posting_lapse(lamna_office *office, lamna_posting *posting, const char *how) {
    lamna_ticket *ticket = posting->ticket;
    lamna_error why = {0};
    if (posting->tries >= LAMNA_MOST_TRIES && !ticket->cancelled) {
        lamna_error_set(&why, LAMNA_INTERNAL,
                        "%d workers were lost while they ran this job, so it is not tried again; "
                        "the last, %s, %s",
                        posting->tries, ticket->device, how);
        lamna_queue_finish(lamna_posting_remove(office, posting), &why);
        return;
    }
    lamna_error_set(&why, LAMNA_UNAVAILABLE, "Try %d of %d was cut short: the worker %s %s.",
                    posting->tries, LAMNA_MOST_TRIES, ticket->device, how);
    lamna_link_say(&office->link, "Job %s: %s", ticket->id, why.message);
    lamna_ticket_observer(ticket).notice(ticket, why.message);
    posting->is_held = false;
    posting->heard = lamna_seconds();
    lamna_buffer_release(&posting->upload);
    lamna_queue_pause(ticket);
}

static size_t number_of(const hearing *h, const char *key) {
    return lamna_key_count(h->report.head, key);
}

static void answer_with(const hearing *h, const char *key, size_t number) {
    json_object_set_new(h->answer, key, json_integer((json_int_t)number));
}

static void take_notices(const hearing *h) {
    const json_t *notices = json_object_get(h->report.head, "notices");
    for (size_t *seen = &h->posting->notice_count; *seen < json_array_size(notices); ++*seen) {
        const char *text = json_string_value(json_array_get(notices, *seen));
        if (text) h->observer.notice(h->observer.context, text);
    }
}

static bool on_begin(hearing *h, lamna_error *err) {
    (void)err;
    lamna_lock_enter(&h->office->queue->lock);
    answer_with(h, "first_picture", h->posting->ticket->next_picture);
    lamna_lock_leave(&h->office->queue->lock);
    answer_with(h, "try", (size_t)h->posting->tries);
    return true;
}

static bool on_input(hearing *h, lamna_error *err) {
    const char *path =
        json_string_value(json_array_get(h->posting->manifest.inputs, number_of(h, "number")));
    lamna_mapping file = {0};
    if (!path) return lamna_fail(err, LAMNA_INVALID, "the job has no such input");
    if (!lamna_file_map(path, &file, err)) return false;
    answer_with(h, "size", file.size);
    const size_t at = LAMNA_MIN(number_of(h, "offset"), file.size);
    const size_t room = lamna_link_room(&h->office->link, h->answer);
    lamna_append(&h->bytes, file.data + at, LAMNA_MIN(file.size - at, room));
    lamna_file_unmap(&file);
    return lamna_buffer_check(&h->bytes, err);
}

static bool on_progress(hearing *h, lamna_error *err) {
    (void)err;
    const json_t *head = h->report.head;
    const lamna_observer *o = &h->observer;
    const lamna_standing standing = {
        (lamna_phase)LAMNA_MIN(number_of(h, "phase"), LAMNA_PHASE_DECODE), number_of(h, "done"),
        number_of(h, "total"), lamna_key_number(head, "fraction"),
        lamna_key_number(head, "seconds_left")};
    if (number_of(h, "serial") > h->posting->serial) {
        h->posting->serial = number_of(h, "serial");
        take_notices(h);
        if (h->report.size > 0) o->preview(o->context, h->report.data, h->report.size);
        o->progress(o->context, &standing);
    }
    answer_with(h, "wish", o->wish(o->context));
    return true;
}

static bool save(hearing *h, lamna_error *err) {
    lamna_posting *p = h->posting;
    const size_t number = p->uploading;
    lamna_buffer png = p->upload;
    p->upload = (lamna_buffer){0};
    p->is_saving = true;
    lamna_lock_leave(&h->office->lock);

    lamna_settings record = {0};
    const bool ok =
        lamna_settings_read(&record, png.data, png.size, err) &&
        h->observer.picture(h->observer.context, number, &record, png.data, png.size, err);
    lamna_settings_release(&record);
    lamna_buffer_release(&png);

    lamna_lock_enter(&h->office->lock);
    p->is_saving = false;
    p->heard = lamna_seconds();
    return ok;
}

// The answer says where to go on, so a piece may come twice, and the server may have restarted.
static bool on_picture(hearing *h, lamna_error *err) {
    lamna_posting *p = h->posting;
    const size_t size = number_of(h, "size");
    if (size > MOST_PICTURE_BYTES)
        return lamna_fail(err, LAMNA_INVALID, "the picture's file is over 1 GiB; ask for less");
    if (number_of(h, "number") != p->uploading) lamna_buffer_release(&p->upload);
    p->uploading = number_of(h, "number");
    if (number_of(h, "offset") == p->upload.size)
        lamna_append(&p->upload, h->report.data, h->report.size);
    answer_with(h, "offset", p->upload.size);
    return lamna_buffer_check(&p->upload, err) && (p->upload.size < size || save(h, err));
}

static bool on_end(hearing *h, lamna_error *err) {
    (void)err;
    lamna_error outcome = {(lamna_code)number_of(h, "code")};
    snprintf(outcome.message, sizeof outcome.message, "%s",
             lamna_key_text(h->report.head, "message"));
    take_notices(h);
    if (outcome.code == LAMNA_DEVICE_LOST) {
        lamna_error_prefix(&outcome, "lost its device");
        lamna_posting_lapse(h->office, h->posting, outcome.message);
        h->verdict = LAMNA_VERDICT_TAKEN;
        return true;
    }
    lamna_ticket *ticket = lamna_posting_remove(h->office, h->posting);
    lamna_lock_leave(&h->office->lock);
    lamna_queue_finish(ticket, &outcome);
    lamna_lock_enter(&h->office->lock);
    h->verdict = LAMNA_VERDICT_GONE;
    return true;
}

static const struct {
    const char *type;
    bool (*hear)(hearing *h, lamna_error *err);
    bool waits_for_saving;
} kinds[] = {
    {"begin", on_begin},           {"input", on_input},   {"progress", on_progress},
    {"picture", on_picture, true}, {"end", on_end, true},
};

static bool is_live(lamna_queue *queue, const char *id) {
    lamna_ticket *ticket = lamna_queue_find(queue, id);
    lamna_lock_enter(&queue->lock);
    const bool live = ticket && !lamna_ticket_has_ended(ticket);
    lamna_lock_leave(&queue->lock);
    lamna_ticket_release(ticket);
    return live;
}

// Any report takes a job that no run holds, so one that outlived the server or its lease goes on.
static const char *judge(hearing *h) {
    const lamna_office *office = h->office;
    const json_t *head = h->report.head;
    const char *id = lamna_key_text(head, "job"), *run = lamna_key_text(head, "run");
    if (!is_live(office->queue, id)) return LAMNA_VERDICT_GONE;
    lamna_posting *p = NULL;
    for (size_t i = 0; !p && i < office->postings.count; i++)
        if (strcmp(office->postings.items[i]->ticket->id, id) == 0) p = office->postings.items[i];
    if (!p) return LAMNA_VERDICT_AGAIN; // its weights are being hashed
    if (strcmp(p->lane.text, lamna_key_text(head, "lane")) != 0)
        return LAMNA_VERDICT_GONE; // from before its weights changed

    const bool is_last = strcmp(p->run, run) == 0;
    if (p->is_held && !is_last) return LAMNA_VERDICT_TAKEN;
    if (!p->is_held) {
        snprintf(p->run, sizeof p->run, "%s", run);
        p->is_held = true;
        p->tries += !is_last;
        p->serial = p->notice_count = 0;
        lamna_ticket_begin(p->ticket, lamna_key_text(head, "worker"));
    }
    p->heard = lamna_seconds();
    h->posting = p;
    h->observer = lamna_ticket_observer(p->ticket);
    return LAMNA_VERDICT_YOURS;
}

static bool hear(hearing *h, lamna_error *err) {
    const char *type = lamna_key_text(h->report.head, "type");
    size_t k = 0;
    while (k < LAMNA_COUNT(kinds) && strcmp(kinds[k].type, type) != 0) k++;
    if (k == LAMNA_COUNT(kinds))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "there is no report \"%s\"", type);

    lamna_lock_enter(&h->office->lock);
    h->verdict = judge(h);
    const bool waits = h->posting && h->posting->is_saving && kinds[k].waits_for_saving;
    if (waits) h->verdict = LAMNA_VERDICT_AGAIN;
    const bool ok = !h->posting || waits || kinds[k].hear(h, err);
    lamna_lock_leave(&h->office->lock);
    return ok;
}

void lamna_clerk_answer(lamna_office *office, natsMsg *report) {
    hearing h = {office, .verdict = LAMNA_VERDICT_TAKEN};
    h.answer = json_pack("{ss}", "verdict", h.verdict); // for its size
    lamna_error err = {0};
    if (!lamna_letter_read(report, &h.report, &err) || !hear(&h, &err)) {
        answer_with(&h, "code", err.code);
        json_object_set_new(h.answer, "message", lamna_json_any_text(err.message));
    }
    json_object_set_new(h.answer, "verdict", json_string(h.verdict));
    if (natsMsg_GetReply(report))
        lamna_link_tell(&office->link, natsMsg_GetReply(report), h.answer, h.bytes.data,
                        h.bytes.size, NULL);
    json_decref(h.answer);
    lamna_buffer_release(&h.bytes);
    lamna_letter_release(&h.report);
}
