// Lamna's own API for jobs, which the page uses.
#include "server/call.h"

#include "studio/formats.h"

#include <stdlib.h>

static json_t *describe(const lamna_ticket *t) {
    json_t *pictures = json_array();
    for (size_t i = 0; i < t->pictures.count; i++) {
        const lamna_made *made = &t->pictures.items[i];
        json_t *url = made->file ? json_sprintf("api/pictures/%s", made->file)
                                 : json_sprintf("api/jobs/%s/picture?n=%zu", t->id, i);
        json_array_append_new(pictures, json_pack("{ss? so so}", "file", made->file, "url", url,
                                                  "settings", lamna_json_settings(&made->record)));
    }
    // clang-format off
    return json_pack("{ss ss so s{ss sI sI sf sf} sb ss sI so so sf so*}",
        "id", t->id,
        "state", lamna_job_state_name(t->state),
        "settings", lamna_json_settings(&t->task.settings),
        "progress",
            "phase", t->state == LAMNA_JOB_RUNNING ? lamna_phase_name(t->standing.phase) : "",
            "done", (json_int_t)t->standing.done,
            "total", (json_int_t)t->standing.total,
            "fraction", t->standing.fraction,
            "seconds_left", t->standing.seconds_left,
        "saves", t->saves,
        "device", t->device,
        "preview", (json_int_t)(t->preview.size ? t->previews : 0),
        "pictures", pictures,
        "notices", lamna_json_notices(t),
        "seconds", t->seconds,
        "error", t->state == LAMNA_JOB_FAILED ? lamna_json_error(&t->error) : NULL);
    // clang-format on
}

static bool answer_job(lamna_call *call, lamna_error *err) {
    lamna_lock_enter(&call->server->queue.lock);
    json_t *job = describe(call->ticket);
    lamna_lock_leave(&call->server->queue.lock);
    return lamna_answer_json(call, job, err);
}

static bool submit(lamna_call *call, lamna_error *err) {
    lamna_ticket *ticket = call->ticket = lamna_ticket_create(err);
    if (!ticket || !lamna_settings_read_json(&ticket->task.settings, call->body.data, err))
        return false;
    const lamna_settings *settings = &ticket->task.settings;
    if (!settings->values[LAMNA_SET_PROMPT] && !lamna_is_enlargement(settings))
        return lamna_fail(err, LAMNA_INVALID, "say what to draw: {\"prompt\": \"a sailboat\"}");

    const char *save = lamna_call_query(call, "save");
    if (save && strcmp(save, "true") != 0 && strcmp(save, "false") != 0)
        return lamna_fail(err, LAMNA_INVALID, "\"save\" is true or false");
    ticket->is_listed = true;
    ticket->keeps_pngs = save && strcmp(save, "false") == 0;
    ticket->saves = !ticket->keeps_pngs;
    if (!ticket->saves && lamna_picture_count(settings) > LAMNA_MOST_BATCH)
        return lamna_fail(err, LAMNA_INVALID, "a job that is not saved makes at most %d pictures",
                          LAMNA_MOST_BATCH);
    call->status = 202;
    return lamna_call_submit(call, err) && answer_job(call, err);
}

// The jobs of the other APIs belong to their requests, and are not shown.
static bool find(lamna_call *call, lamna_error *err) {
    lamna_ticket *ticket = lamna_queue_find(&call->server->queue, call->operand);
    if (ticket && ticket->is_listed) {
        call->ticket = ticket;
        return true;
    }
    lamna_ticket_release(ticket);
    return lamna_fail(err, LAMNA_NOT_FOUND,
                      "there is no such job; the pictures of old ones are in the gallery");
}

static bool get(lamna_call *call, lamna_error *err) {
    return find(call, err) && answer_job(call, err);
}

static bool cancel(lamna_call *call, lamna_error *err) {
    if (!find(call, err)) return false;
    lamna_queue_cancel(&call->server->queue, call->ticket);
    return answer_job(call, err);
}

static bool preview(lamna_call *call, lamna_error *err) {
    if (!find(call, err)) return false;
    const lamna_buffer *jpeg = &call->ticket->preview;
    lamna_lock_enter(&call->server->queue.lock);
    bool ok = jpeg->size > 0 ? lamna_answer(call, "image/jpeg", jpeg->data, jpeg->size, err)
                             : lamna_fail(err, LAMNA_NOT_FOUND, "the job has no preview now");
    lamna_lock_leave(&call->server->queue.lock);
    return ok;
}

static bool picture(lamna_call *call, lamna_error *err) {
    if (!find(call, err)) return false;
    const char *number = lamna_call_query(call, "n");
    const size_t index = number ? strtoull(number, NULL, 10) : 0;
    lamna_buffer png = {0}; // its bytes stay for as long as the ticket
    lamna_lock_enter(&call->server->queue.lock);
    if (index < call->ticket->pictures.count) png = call->ticket->pictures.items[index].png;
    lamna_lock_leave(&call->server->queue.lock);
    if (png.size == 0) return lamna_fail(err, LAMNA_NOT_FOUND, "the job holds no such picture");
    return call->is_lasting = lamna_answer(call, "image/png", png.data, png.size, err);
}

static bool list(lamna_call *call, lamna_error *err) {
    lamna_queue *queue = &call->server->queue;
    json_t *jobs = json_array();
    lamna_lock_enter(&queue->lock);
    for (size_t i = 0; i < queue->tickets.count; i++)
        if (queue->tickets.items[i]->is_listed)
            json_array_append_new(jobs, describe(queue->tickets.items[i]));
    lamna_lock_leave(&queue->lock);
    return lamna_answer_json(call, json_pack("{so}", "jobs", jobs), err);
}

static bool write_one(lamna_event_stream *stream) {
    const lamna_ticket *ticket = stream->call->ticket;
    if (ticket->revision > stream->mark) lamna_event_stream_send(stream, describe(ticket));
    stream->mark = ticket->revision;
    return !lamna_ticket_has_ended(ticket);
}

static bool follow_one(lamna_call *call, lamna_error *err) {
    return find(call, err) && lamna_answer_stream(call, write_one, err);
}

static bool write_all(lamna_event_stream *stream) {
    const lamna_queue *queue = &stream->call->server->queue;
    for (size_t i = 0; i < queue->tickets.count; i++) {
        const lamna_ticket *ticket = queue->tickets.items[i];
        if (ticket->is_listed && ticket->revision > stream->mark)
            lamna_event_stream_send(stream, describe(ticket));
    }
    stream->mark = queue->revision;
    return !queue->is_closed || queue->unfinished > 0;
}

static bool follow_all(lamna_call *call, lamna_error *err) {
    return lamna_answer_stream(call, write_all, err);
}

const lamna_route lamna_job_routes[] = {
    {"POST", "/api/jobs", submit, "Queue a job whose pictures go to the gallery"},
    {"GET", "/api/jobs", list, "List the jobs, oldest first"},
    {"GET", "/api/jobs/{id}", get, "Describe a job"},
    {"GET", "/api/jobs/{id}/events", follow_one, "Stream a job at each change, until it ends"},
    {"GET", "/api/jobs/{id}/preview", preview, "Get a small JPEG of the picture in the making"},
    {"GET", "/api/jobs/{id}/picture", picture, "Get a picture of a job that is not saved"},
    {"POST", "/api/jobs/{id}/cancel", cancel, "Stop a job, and keep the pictures that it has made"},
    {"GET", "/api/events", follow_all, "Stream every job, and then each one as it changes"},
    {0},
};
