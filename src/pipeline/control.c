// A job's ControlNets. They are part of the UNet's plan, and a small plan makes each one's hint.
#include "pipeline/hint.h"
#include "pipeline/job.h"
#include "weights/controlnet.h"

#include <math.h>
#include <stdio.h>

static bool check_asked(const lamna_control *c, lamna_error *err) {
    if (!lamna_text_given(c->model) || !isfinite(c->weight) ||
        (unsigned)c->mode > LAMNA_CONTROL_CONTROLNET)
        return lamna_fail(
            err, LAMNA_INVALID,
            "a ControlNet needs a model, a weight that is a number, and a known mode");
    if (!(c->start >= 0 && c->start < c->end && c->end <= 1))
        return lamna_fail(
            err, LAMNA_INVALID,
            "a ControlNet must start before it ends, both from 0 to 1, not at %g and %g", c->start,
            c->end);
    return lamna_hint_check(c, err);
}

static bool has_same_skips(const lamna_unet_config *a, const lamna_unet_config *b) {
    bool same = a->channels.count == b->channels.count;
    for (int i = 0; same && i < a->channels.count; i++)
        same = a->channels.items[i] == b->channels.items[i] &&
               a->resnets.items[i] == b->resnets.items[i];
    return same;
}

static bool reads_text(const lamna_unet_config *c) {
    bool reads = c->middle == LAMNA_MIDDLE_ATTENTION;
    for (int i = 0; i < c->channels.count; i++) reads |= c->down_attends.items[i] != 0;
    return reads;
}

static bool check_fit(const lamna_model *model, const lamna_job_control *control,
                      lamna_error *err) {
    const lamna_unet_config *own = &control->config.trunk, *unet = &model->unet;
    int width = own->context_width.items[0];
    if (has_same_skips(own, unet) && own->inputs == unet->outputs &&
        (!reads_text(own) || width == unet->context_width.items[0]) &&
        (!own->text_time || own->added_width == unet->added_width) &&
        control->config.hint_channels.count == model->vae.channels.count)
        return true;

    const char *family = own->text_time  ? "SDXL"
                         : width == 1024 ? "SD 2.1"
                         : width == 768  ? "SD 1.5"
                                         : NULL;
    if (!family || strcmp(family, model->family_title) == 0) family = "another architecture";
    return lamna_fail(
        err, LAMNA_INVALID,
        "%s is a ControlNet for %s, and does not fit this %s model; use one that was made for it",
        control->asked.model, family, model->family_title);
}

static bool open_files(const lamna_job *job, lamna_job_control *control, lamna_error *err) {
    const lamna_model *model = job->model;
    lamna_location location = {0};
    bool ok = lamna_locate(model->session, control->asked.model, &job->callbacks, &location, err) &&
              lamna_controlnet_open(location.path, model->checkpoint->parts[LAMNA_PART_UNET].config,
                                    &control->files, err);
    lamna_location_release(&location);
    if (!ok) return false;
    control->weights = lamna_tensors_source(control->files.tensors);
    return lamna_controlnet_configure(control->files.config, &control->config, err)
               ? check_fit(model, control, err)
               : lamna_fail_within(err, "%s", control->asked.model);
}

static void note_size(const lamna_job *job, lamna_size size) {
    const lamna_canvas *c = &job->canvas;
    if (job->before || lamna_size_equal(size, c->picture) || lamna_size_equal(size, c->painting))
        return;
    lamna_size to = c->mask.width ? c->picture : c->painting;
    lamna_notify(job->model->session, "A ControlNet's picture is %dx%d, and was fitted to %dx%d.",
                 size.width, size.height, to.width, to.height);
}

bool lamna_control_read(const lamna_request *r, size_t index, lamna_control *out,
                        lamna_error *err) {
    if (r->control_count > (r->controls ? LAMNA_MAX_CONTROLS : 0))
        return lamna_fail(err, LAMNA_INVALID, "a job takes a list of at most %d ControlNets",
                          LAMNA_MAX_CONTROLS);
    const char *given = (const char *)r->controls + index * r->controls->struct_size;
    return lamna_struct_read(out, sizeof *out, given, err) && check_asked(out, err);
}

bool lamna_controls_open(lamna_job *job, lamna_error *err) {
    for (size_t i = 0; i < job->request.control_count; i++) {
        lamna_job_control *control = &job->controls[job->control_count++];
        if (!lamna_control_read(&job->request, i, &control->asked, err) ||
            !open_files(job, control, err))
            return false;
        const char digit = (char)('0' + i);
        snprintf(control->scope, sizeof control->scope, "control.%c", digit);
        snprintf(control->hint_port, sizeof control->hint_port, "hint.%c", digit);
        snprintf(control->scales_port, sizeof control->scales_port, "scales.%c", digit);
        note_size(job, lamna_size_of(control->asked.image));
    }
    return true;
}

void lamna_controls_close(lamna_job *job) {
    for (size_t i = 0; i < job->control_count; i++) {
        json_decref(job->controls[i].files.config);
        lamna_tensors_close(job->controls[i].files.tensors);
    }
}

static void build_hint(lamna_graph *g, void *context) {
    const lamna_job_control *control =
        (const void *)((const char *)context - offsetof(lamna_job_control, hint));
    lamna_value x = lamna_hint_draw(g, &control->hint.job->canvas, &control->asked);
    x = lamna_scale(g, lamna_cast(g, x, LAMNA_F32), 1.0 / 255);
    lamna_output(g, "hint", lamna_cast(g, x, control->hint.dtype));
}

void lamna_controls_describe(lamna_job *job) {
    for (lamna_job_control *c = job->controls; c < job->controls + job->control_count; c++) {
        lamna_network_describe_plain(&c->hint, job, "hint", &job->canvas, sizeof job->canvas,
                                     build_hint);
        c->hint.recipe.variant = lamna_hint_key(&c->asked);
    }
}

void lamna_controls_vary(lamna_network *unet) {
    lamna_recipe *r = &unet->recipe;
    for (size_t i = 0; i < unet->job->control_count; i++) {
        const lamna_job_control *c = &unet->job->controls[i];
        if (!(unet->controls >> i & 1)) continue;
        lamna_network_vary(unet, (int64_t)i);
        r->variant = lamna_hash_bytes(r->variant, &c->config, sizeof c->config);
        r->weights.changes =
            lamna_hash_bytes(r->weights.changes, &c->weights.identity, sizeof c->weights.identity);
    }
}

size_t lamna_controls_declare(lamna_graph *g, const lamna_network *unet,
                              lamna_controlnet_inputs *out) {
    const lamna_job *job = unet->job;
    const lamna_type hint = {unet->dtype,
                             LAMNA_SHAPE(1, job->request.height, job->request.width, 3)};
    size_t count = 0;
    for (size_t i = 0; i < job->control_count; i++) {
        const lamna_job_control *c = &job->controls[i];
        if (!(unet->controls >> i & 1)) continue;
        const lamna_type scales = {LAMNA_F32, LAMNA_SHAPE((int64_t)job->words.prompt_count,
                                                          lamna_controlnet_results(&c->config))};
        lamna_controlnet_inputs *own = &out[count++];
        *own = (lamna_controlnet_inputs){&c->config, c->scope};
        own->hint = lamna_input(g, c->hint_port, hint, LAMNA_STAGE_REQUEST);
        own->scales = lamna_input(g, c->scales_port, scales, LAMNA_STAGE_STEP);
    }
    return count;
}

bool lamna_controls_start(lamna_job *job, lamna_error *err) {
    for (size_t i = 0; i < job->control_count; i++) {
        const lamna_job_control *c = &job->controls[i];
        const lamna_array *given = job->handover ? job->handover->controls[i] : NULL;
        if (!(given ? lamna_handover_give(&c->hint, "picture", given, 0, err)
                    : lamna_bitmap_write(c->hint.routine, "picture", c->asked.image, err)) ||
            !lamna_routine_run(c->hint.routine, LAMNA_STAGE_STEP, err) ||
            !lamna_routine_pass(job->unet.routine, c->hint_port, 0, c->hint.routine, "hint", err))
            return false;
    }
    return true;
}

unsigned lamna_controls_steering(const lamna_job *job, size_t evaluation) {
    const double all = (double)job->schedule.count + (double)job->handed_on;
    unsigned bits = 0;
    for (size_t i = 0; i < job->control_count; i++) {
        const lamna_control *c = &job->controls[i].asked;
        if ((double)evaluation / all >= c->start && (double)(evaluation + 1) / all <= c->end)
            bits |= 1U << i;
    }
    return bits;
}

static bool feed(const lamna_job *job, const lamna_job_control *control, bool steers,
                 lamna_error *err) {
    const lamna_control *c = &control->asked;
    const size_t count = (size_t)lamna_controlnet_results(&control->config),
                 prompts = job->words.prompt_count;

    float scales[2 * (LAMNA_MOST_SKIPS + 1)] = {0};
    for (size_t p = c->mode == LAMNA_CONTROL_CONTROLNET ? prompts - 1 : 0; steers && p < prompts;
         p++)
        for (size_t i = 0; i < count; i++) {
            double decades =
                c->mode == LAMNA_CONTROL_BALANCED ? 0 : (double)i / (double)(count - 1) - 1;
            scales[p * count + i] = (float)(c->weight * pow(10, decades));
        }
    return lamna_routine_write(job->unet.routine, control->scales_port, scales,
                               prompts * count * sizeof *scales, err);
}

bool lamna_controls_feed(lamna_job *job, size_t evaluation, lamna_error *err) {
    const unsigned steering = lamna_controls_steering(job, evaluation);
    for (size_t i = 0; i < job->control_count; i++)
        if (!feed(job, &job->controls[i], steering >> i & 1, err)) return false;
    return true;
}
