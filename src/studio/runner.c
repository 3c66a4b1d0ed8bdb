#include "studio/runner.h"

#include "base/system.h"
#include "studio/enlarge.h"
#include "studio/order.h"

#define PREVIEW_SECONDS 0.2 // between previews

enum { PREVIEW_QUALITY = 85 };

// One task while it runs.
typedef struct {
    lamna_runner *runner;
    const lamna_task *task;
    const lamna_observer *observer;
    lamna_callbacks callbacks;
    lamna_wish wish;
    bool has_spoken;
    size_t first_batch, batch, batch_count;
    double fraction;
    double began, first_step, previewed; // by lamna_seconds()
} shift;

static void on_notice(void *context, const char *text) {
    const lamna_runner *runner = context;
    const lamna_session_options *owner = &runner->options.session;
    if (owner->notice) owner->notice(owner->context, text);
    if (runner->observer) runner->observer->notice(runner->observer->context, text);
}

bool lamna_runner_open(lamna_runner *runner, const lamna_runner_options *options,
                       lamna_error *err) {
    *runner = (lamna_runner){*options, {options->session, options->kept}};
    runner->residence.options.notice = on_notice;
    runner->residence.options.context = runner;
    lamna_residence_init(&runner->residence);
    return lamna_courier_start(&runner->courier, err);
}

void lamna_runner_close(lamna_runner *runner) {
    lamna_courier_stop(&runner->courier);
    lamna_residence_release(&runner->residence);
}

// A preview that cannot be made is no failure of the task's.
static void show_preview(const shift *s, const lamna_progress *p) {
    lamna_bitmap *sketch = NULL;
    if (!lamna_progress_preview(p, &sketch, NULL)) return;
    const lamna_image image = {sizeof image, sketch->width, sketch->height, sketch->pixels};
    void *jpeg = NULL;
    size_t size = 0;
    if (lamna_image_encode(&image, LAMNA_FORMAT_JPEG, PREVIEW_QUALITY, &jpeg, &size, NULL))
        s->observer->preview(s->observer->context, jpeg, size);
    lamna_image_free(jpeg);
    lamna_image_free(sketch);
}

static void on_progress(void *context, const lamna_progress *p) {
    shift *s = context;
    // Its share of a batch; decoding has the rest.
    const double denoising = lamna_is_enlargement(&s->task->settings) ? 0 : 0.9;
    const double now = lamna_seconds();
    s->runner->heard = now;
    double part = p->total ? (double)p->done / (double)p->total : 0;
    if (p->phase >= LAMNA_PHASE_DENOISE && s->first_step == 0) s->first_step = s->previewed = now;
    part = p->phase == LAMNA_PHASE_DENOISE  ? denoising * part
           : p->phase == LAMNA_PHASE_DECODE ? denoising + (1 - denoising) * part
                                            : 0;
    s->fraction = LAMNA_MAX(s->fraction, ((double)s->batch + part) / (double)s->batch_count);

    lamna_standing standing = {p->phase, p->done, p->total, s->fraction};
    const double own = s->fraction - (double)s->first_batch / (double)s->batch_count;
    if (own > 0 && s->first_step > 0)
        standing.seconds_left = (now - s->first_step) * (1 - s->fraction) / own;
    if (p->phase == LAMNA_PHASE_DENOISE && p->done > 0 && now - s->previewed >= PREVIEW_SECONDS) {
        s->previewed = now;
        show_preview(s, p);
    }
    s->observer->progress(s->observer->context, &standing);
}

static bool is_cancelled(void *context) {
    shift *s = context;
    const double deadline = s->runner->options.deadline, now = lamna_seconds();
    s->runner->heard = now;
    const lamna_wish wish = s->observer->wish(s->observer->context);
    s->wish = LAMNA_MAX(s->wish, wish);
    return s->wish != LAMNA_GO_ON || (deadline > 0 && now - s->began > deadline);
}

static bool deliver(const shift *s, size_t number, const lamna_picture *picture,
                    lamna_settings *record, lamna_error *err) {
    for (int id = 0; id < LAMNA_SETTING_COUNT; id++)
        if (record->values[id] && s->task->recorded.values[id])
            record->values[id] = s->task->recorded.values[id];
    return lamna_courier_send(&s->runner->courier, s->observer, number, picture, record, err);
}

static void count_time(lamna_runner *runner, double began) {
    runner->device_seconds = runner->device_seconds + (lamna_seconds() - began);
}

static bool draw_batch(shift *s, lamna_model *model, const lamna_order *order, lamna_error *err) {
    const lamna_request request = lamna_order_request(order, s->batch);
    const double began = lamna_seconds();
    lamna_result *result = NULL;
    bool ok;
    do ok = lamna_generate(model, &request, &s->callbacks, &result, err);
    while (!ok && lamna_residence_made_room(&s->runner->residence, err));
    count_time(s->runner, began);
    if (!ok && err->code == LAMNA_CANCELLED && s->wish == LAMNA_SKIP_BATCH) {
        s->wish = LAMNA_GO_ON;
        return true;
    }

    for (size_t i = 0; ok && i < lamna_result_count(result); i++) {
        const size_t number = s->batch * LAMNA_BATCH_STRIDE + i;
        if (number < s->task->first_picture || (order->only >= 0 && (size_t)order->only != i))
            continue;
        lamna_settings record = {0};
        ok = lamna_order_record(order, result, i, &record, err) &&
             deliver(s, number, lamna_result_picture(result, i), &record, err);
        lamna_settings_release(&record);
    }
    lamna_result_free(result);
    return ok;
}

// Only an order knows the size that a model's defaults, a picture and a second pass come to.
static bool check_size(const lamna_request *r, int most, lamna_error *err) {
    const lamna_margins *m = &r->outpaint;
    if (LAMNA_MAX(r->width, r->height) * LAMNA_MAX(r->hires_scale, 1) > most)
        return lamna_fail(
            err, LAMNA_INVALID,
            "a side would be over this server's limit of %d pixels; choose a smaller size", most);
    return !r->init ||
           LAMNA_MAX(m->left + r->init->width + m->right, m->top + r->init->height + m->bottom) <=
               2 * most ||
           lamna_fail(
               err, LAMNA_INVALID,
               "with its margins, the picture has a side over this server's limit of %d pixels",
               2 * most);
}

static bool draw(shift *s, lamna_residence *home, lamna_error *err) {
    const lamna_settings *settings = &s->task->settings;
    if (!lamna_residence_admit(home, LAMNA_DRAWS, settings, &s->callbacks, err)) return false;
    lamna_model *model = home->residents[0].model;
    lamna_order order = {0};
    bool ok = lamna_order_make(settings, home->session, model, &order, err) &&
              check_size(&order.request, s->runner->options.most_side, err);
    for (size_t i = 0; ok && i < order.settings.notices.count; i++)
        s->observer->notice(s->observer->context, order.settings.notices.items[i]);

    // A batch that an earlier attempt left half delivered is drawn again.
    const size_t first = s->task->first_picture;
    const int most = order.request.script && *order.request.script
                         ? LAMNA_BATCH_STRIDE
                         : LAMNA_MAX(order.request.batch_size, 1);
    s->first_batch = first / LAMNA_BATCH_STRIDE + (first % LAMNA_BATCH_STRIDE >= (size_t)most);
    s->batch_count = order.batch_count;
    for (s->batch = s->first_batch; ok && s->batch < s->batch_count; s->batch++)
        ok = draw_batch(s, model, &order, err);
    lamna_order_release(&order);
    return ok;
}

static bool enlarge(shift *s, lamna_residence *home, lamna_error *err) {
    if (s->task->first_picture > 0) return true;
    const lamna_settings *settings = &s->task->settings;
    const bool resamples = lamna_settings_is(settings, LAMNA_SET_HIRES_UPSCALER, "resample");
    if (!resamples && !lamna_residence_admit(home, LAMNA_UPSCALES, settings, NULL, err))
        return false;

    const double began = lamna_seconds();
    lamna_bitmap *b = NULL;
    lamna_settings record = {0};
    bool ok;
    do
        ok = lamna_enlarge(home->session, resamples ? NULL : home->residents[0].upscaler, settings,
                           s->runner->options.most_side, &s->callbacks, &b, err);
    while (!ok && lamna_residence_made_room(home, err));
    count_time(s->runner, began);
    ok = ok && lamna_enlarge_record(settings, &record, err) &&
         deliver(s, 0, &(lamna_picture){b->width, b->height, b->pixels}, &record, err);
    lamna_settings_release(&record);
    lamna_image_free(b);
    return ok;
}

static void on_text(void *context, const char *piece, size_t size) {
    shift *s = context;
    s->has_spoken = true;
    s->observer->text(s->observer->context, piece, size);
}

static bool converse(shift *s, lamna_residence *home, lamna_reply **reply, lamna_error *err) {
    if (!lamna_residence_admit(home, LAMNA_CHATS, &s->task->settings, &s->callbacks, err))
        return false;
    lamna_chat *chat = home->residents[0].chat;
    lamna_chat_request request = s->task->chat, usual = {sizeof usual};
    lamna_chat_defaults(chat, &usual);
    if (request.temperature < 0) request.temperature = usual.temperature;
    if (request.top_k < 0) request.top_k = usual.top_k;
    if (request.top_p < 0) request.top_p = usual.top_p;
    if (request.min_p < 0) request.min_p = usual.min_p;
    if (request.repetition_penalty < 0) request.repetition_penalty = usual.repetition_penalty;
    request.stream = on_text;
    request.context = s;

    const double began = lamna_seconds();
    bool ok;
    do ok = lamna_chat_reply(chat, &request, &s->callbacks, reply, err);
    while (!ok && !s->has_spoken && lamna_residence_made_room(home, err));
    count_time(s->runner, began);
    return ok;
}

static bool enter(lamna_runner *runner, const lamna_settings *settings, lamna_error *err) {
    lamna_precision precision = LAMNA_PRECISION_DEFAULT;
    return (!lamna_settings_has(settings, LAMNA_SET_PRECISION) ||
            lamna_precision_parse(settings->values[LAMNA_SET_PRECISION], &precision, err)) &&
           lamna_residence_enter(&runner->residence, precision, err);
}

bool lamna_runner_run(lamna_runner *runner, const lamna_task *task, const lamna_observer *observer,
                      lamna_error *err) {
    shift s = {runner, task, observer, {sizeof s.callbacks, on_progress, is_cancelled, &s}};
    s.batch_count = 1;
    runner->heard = s.began = lamna_seconds();
    runner->observer = observer;

    lamna_residence *home = &runner->residence;
    lamna_reply *reply = NULL;
    lamna_error outcome = {0};
    if (enter(runner, &task->settings, &outcome) &&
        (task->is_chat                           ? converse(&s, home, &reply, &outcome)
         : lamna_is_enlargement(&task->settings) ? enlarge(&s, home, &outcome)
                                                 : draw(&s, home, &outcome)))
        outcome = (lamna_error){0};
    if (outcome.code == LAMNA_CANCELLED && s.wish == LAMNA_GO_ON)
        lamna_error_set(&outcome, LAMNA_UNAVAILABLE,
                        "the job ran past the server's deadline of %g s; ask for less",
                        runner->options.deadline);
    runner->observer = NULL;
    runner->heard = 0;
    lamna_courier_end(&runner->courier, observer, &outcome, reply);
    lamna_reply_free(reply);
    return outcome.code != LAMNA_DEVICE_LOST || lamna_error_pass(err, &outcome);
}

bool lamna_runner_warm(lamna_runner *runner, const lamna_settings *settings,
                       const lamna_callbacks *callbacks, lamna_error *err) {
    lamna_residence *home = &runner->residence;
    if (!enter(runner, settings, err) ||
        !lamna_residence_admit(home, LAMNA_DRAWS, settings, callbacks, err))
        return false;
    if (!lamna_settings_has(settings, LAMNA_SET_WIDTH)) return true;

    lamna_order order = {0};
    lamna_result *result = NULL;
    bool ok = lamna_order_make(settings, home->session, home->residents[0].model, &order, err);
    order.request.steps = 2; // one alone draws a notice from some schedulers
    ok = ok && lamna_generate(home->residents[0].model, &order.request, callbacks, &result, err);
    lamna_result_free(result);
    lamna_order_release(&order);
    return ok;
}
