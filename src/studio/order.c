#include "studio/order.h"

#include "base/system.h"
#include "studio/library.h"

#include <inttypes.h>
#include <lamna/scheduler.h>
#include <stdlib.h>
#include <string.h>

bool lamna_order_check(const lamna_settings *settings, lamna_error *err) {
    char name[64];
    if (lamna_settings_has(settings, LAMNA_SET_SCHEDULER) &&
        !lamna_scheduler_spell(settings->values[LAMNA_SET_SCHEDULER], name, sizeof name, err))
        return false;
    if (!lamna_settings_has(settings, LAMNA_SET_SCRIPT) &&
        lamna_settings_number(settings, LAMNA_SET_BATCH_POSITION, 0) >=
            lamna_settings_number(settings, LAMNA_SET_BATCH_SIZE, 1))
        return lamna_fail(err, LAMNA_INVALID, "batch_position must be less than batch_size");
    return true;
}

static bool fit_size(lamna_order *order, int unit, lamna_error *err) {
    lamna_request *r = &order->request;
    int width = LAMNA_MAX(r->width / unit, 1) * unit,
        height = LAMNA_MAX(r->height / unit, 1) * unit;
    if (width == r->width && height == r->height) return true;

    bool ok = lamna_settings_note(&order->settings, err,
                                  "The size is %dx%d, not %dx%d: each side is a multiple of %d.",
                                  width, height, r->width, r->height, unit);
    r->width = width;
    r->height = height;
    return ok && lamna_settings_print(&order->settings, LAMNA_SET_WIDTH, err, "%d", width) &&
           lamna_settings_print(&order->settings, LAMNA_SET_HEIGHT, err, "%d", height);
}

// A random seed has 31 bits, which every other program takes, with room to count on.
static uint64_t next_seed(const char **list) {
    size_t size;
    const char *line = lamna_next_line(list, &size);
    return line && *line != '-' ? strtoull(line, NULL, 10) : lamna_random() >> 33;
}

static bool fix_seeds(lamna_settings *settings, lamna_setting_id id, size_t least,
                      lamna_error *err) {
    lamna_buffer fixed = {0};
    const char *rest = settings->values[id];
    for (size_t i = 0; i < least || (rest && *rest); i++)
        lamna_print(&fixed, "%" PRIu64 " ", next_seed(&rest));
    bool ok = lamna_buffer_check(&fixed, err) && lamna_settings_set(settings, id, fixed.data, err);
    lamna_buffer_release(&fixed);
    return ok;
}

bool lamna_order_fix_seeds(lamna_settings *settings, lamna_error *err) {
    const char *seeds = settings->values[LAMNA_SET_SEED];
    const double batches = lamna_settings_number(settings, LAMNA_SET_BATCH_COUNT, 1);
    return fix_seeds(settings, LAMNA_SET_SEED, seeds && strchr(seeds, '\n') ? (size_t)batches : 1,
                     err) &&
           (lamna_settings_number(settings, LAMNA_SET_VARIATION_STRENGTH, 0) == 0 ||
            fix_seeds(settings, LAMNA_SET_VARIATION_SEED, 1, err));
}

static bool choose_seeds(lamna_order *order, lamna_error *err) {
    lamna_request *r = &order->request;
    const char *seeds = order->settings.values[LAMNA_SET_SEED];
    const char *variation = order->settings.values[LAMNA_SET_VARIATION_SEED];
    bool listed = seeds && strchr(seeds, '\n'), varies = r->variation_strength > 0;
    if (variation && !varies && *variation != '-' &&
        !lamna_settings_note(&order->settings, err,
                             "The variation seed has no effect without a variation strength."))
        return false;

    order->seeds = lamna_alloc(order->batch_count, sizeof *order->seeds, err);
    if (!order->seeds) return false;
    for (size_t i = 0; i < order->batch_count; i++)
        order->seeds[i] = i == 0 || listed
                              ? next_seed(&seeds)
                              : order->seeds[i - 1] + (varies ? 0 : (uint64_t)r->batch_size);
    if (varies) r->variation_seed = next_seed(&variation);

    // Kernels round differently at another batch size, so a picture is made again in its batch.
    if (order->only > 0) *(varies ? &r->variation_seed : order->seeds) -= (uint64_t)order->only;
    return !listed || !*seeds ||
           lamna_settings_note(&order->settings, err,
                               "There are more seeds than batches, so the last are not used.");
}

static bool list_loras(lamna_order *order, lamna_error *err) {
    const char *rest = order->settings.values[LAMNA_SET_LORAS], *line;
    for (size_t size; (line = lamna_next_line(&rest, &size));) {
        lamna_lora lora;
        if (!lamna_library_read_lora(line, size, &order->settings.pool, &lora, err) ||
            !LAMNA_PUSH(order->loras, err, lora))
            return false;
    }
    order->request.loras = order->loras.items;
    order->request.lora_count = order->loras.count;
    return true;
}

static bool knows_a_subject(const lamna_model_info *info, const char *prompt) {
    for (size_t i = 0; i < info->subject_count; i++) {
        const char *subject = info->subjects[i];
        for (const char *at = prompt; *subject && (at = strcasestr(at, subject)); at++)
            if (at == prompt || (at[-1] | 0x20) < 'a' || (at[-1] | 0x20) > 'z') return true;
    }
    return info->subject_count == 0;
}

static bool note_subjects(lamna_order *order, const lamna_model_info *info, lamna_error *err) {
    if (knows_a_subject(info, order->request.prompt)) return true;
    lamna_buffer text = {0};
    lamna_print(&text, "The prompt names nothing that %s can draw. It knows", info->title);
    for (size_t i = 0; i < info->subject_count; i++)
        lamna_print(&text, "%s %s", i ? "," : ":", info->subjects[i]);
    bool ok = lamna_buffer_check(&text, err) &&
              lamna_settings_note(&order->settings, err, "%s.", text.data);
    lamna_buffer_release(&text);
    return ok;
}

bool lamna_order_make(const lamna_settings *settings, const lamna_session *session,
                      const lamna_model *model, lamna_order *out, lamna_error *err) {
    const lamna_model_info *info = lamna_model_describe(model);
    lamna_settings *own = &out->settings;
    *out = (lamna_order){
        .request = {sizeof out->request},
        .batch_count = (size_t)lamna_settings_number(settings, LAMNA_SET_BATCH_COUNT, 1),
        .only = (int)lamna_settings_number(settings, LAMNA_SET_BATCH_POSITION, -1),
    };
    if (out->only >= 0) out->batch_count = 1;
    own->values[LAMNA_SET_PROMPT] = own->values[LAMNA_SET_NEGATIVE] = "";
    own->values[LAMNA_SET_NOISE] = "cpu";
    if (!lamna_settings_merge(own, settings, err) ||
        !lamna_settings_set(own, LAMNA_SET_MODEL, info->name, err))
        return false;
    own->values[LAMNA_SET_PRECISION] = lamna_precision_name(lamna_session_precision(session));

    lamna_model_defaults(model, &out->request);
    lamna_settings_apply(own, &out->request);
    return lamna_edits_read(&out->edits, own, model, &out->request, err) &&
           fit_size(out, info->size_unit, err) &&
           lamna_settings_complete(own, &out->request, err) && choose_seeds(out, err) &&
           list_loras(out, err) && note_subjects(out, info, err);
}

void lamna_order_release(lamna_order *order) {
    lamna_settings_release(&order->settings);
    lamna_edits_release(&order->edits);
    lamna_free(order->seeds);
    lamna_free(order->loras.items);
    *order = (lamna_order){0};
}

lamna_request lamna_order_request(const lamna_order *order, size_t batch) {
    lamna_request request = order->request;
    request.seed = order->seeds[batch];
    request.variation_seed += batch * (size_t)request.batch_size;
    return request;
}

bool lamna_order_record(const lamna_order *order, const lamna_result *result, size_t picture,
                        lamna_settings *out, lamna_error *err) {
    const lamna_picture *made = lamna_result_picture(result, picture);
    bool ok = lamna_settings_merge(out, &order->settings, err) &&
              lamna_settings_set(out, LAMNA_SET_SCHEDULER, lamna_result_scheduler(result), err) &&
              lamna_settings_print(out, LAMNA_SET_SEED, err, "%" PRIu64, made->seed) &&
              lamna_settings_print(out, LAMNA_SET_VARIATION_SEED, err, "%" PRIu64,
                                   made->variation_seed) &&
              lamna_settings_print(out, LAMNA_SET_BATCH_POSITION, err, "%zu", picture);

    lamna_edits_drop_idle(out);
    const char **values = out->values;
    values[LAMNA_SET_BATCH_COUNT] = NULL;
    for (int id = LAMNA_SET_DEVICE; id < LAMNA_SETTING_COUNT; id++) values[id] = NULL;
    if (order->request.variation_strength == 0)
        values[LAMNA_SET_VARIATION_SEED] = values[LAMNA_SET_VARIATION_STRENGTH] = NULL;
    if (order->request.batch_size == 1 && lamna_result_count(result) == 1)
        values[LAMNA_SET_BATCH_SIZE] = values[LAMNA_SET_BATCH_POSITION] = NULL;
    return ok;
}
