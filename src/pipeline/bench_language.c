#include "pipeline/bench_language.h"

#include "base/system.h"
#include "pipeline/decoder.h"
#include "pipeline/language_model.h"
#include "pipeline/locate.h"

enum { LENGTH = LAMNA_BENCH_PROMPT + LAMNA_BENCH_REPLY };

typedef struct {
    lamna_decoder *decoder;
    int32_t tokens[LENGTH];
    float *logits;
} sequence;

static bool run_once(const sequence *s, bool decodes, double *seconds, lamna_error *err) {
    const size_t first = decodes ? LAMNA_BENCH_PROMPT : 0, steps = decodes ? LAMNA_BENCH_REPLY : 1;
    (void)lamna_decoder_rewind(s->decoder, first); // the window holds the whole sequence
    const double start = lamna_seconds();
    for (size_t i = 0; i < steps; i++)
        if (!lamna_decoder_run(s->decoder, s->tokens + first + i, decodes ? 1 : LAMNA_BENCH_PROMPT,
                               s->logits, err))
            return false;
    *seconds = (lamna_seconds() - start) / (double)steps;
    return true;
}

// As the model stores them: what packing adds does not count as read.
static double multiplied_bytes(const lamna_routine *routine) {
    const lamna_program *step = &lamna_routine_plan(routine)->programs[LAMNA_STAGE_STEP];
    double bytes = 0;
    for (const lamna_dispatch *d = step->dispatches; d < step->dispatches + step->count; d++) {
        if (d->op != LAMNA_OP_MATMUL) continue;
        const lamna_operand *w = &d->operands[LAMNA_W];
        bytes += (double)lamna_type_bytes((lamna_type){w->dtype, w->layout.shape});
    }
    return bytes;
}

static bool add_profile(const lamna_session *session, const sequence *s, bool decodes,
                        lamna_buffer *profile, lamna_error *err) {
    lamna_routine *routine =
        lamna_decoder_routine(s->decoder, decodes ? 1 : LAMNA_BENCH_PROMPT, err);
    if (!routine) return false;
    lamna_engine_enter(session->engine);
    const bool ok = lamna_routine_profile(routine, profile, err);
    lamna_engine_leave(session->engine);
    return ok;
}

bool lamna_bench_language(const lamna_session *session, const lamna_language_trial *trial,
                          double *seconds, double *weight_bytes, lamna_buffer *profile,
                          lamna_error *err) {
    const lamna_decoder_options options = {session->dtype, trial->quant, .window = LENGTH,
                                           .fp8 = session->precision == LAMNA_PRECISION_FP8};
    lamna_location location = {0};
    lamna_language_model model = {0};
    lamna_callbacks callbacks;
    sequence s = {0};
    bool ok = lamna_struct_read(&callbacks, sizeof callbacks, trial->callbacks, err) &&
              lamna_locate(session, trial->model, &callbacks, &location, err) &&
              lamna_language_model_open(location.path, &model, err) &&
              lamna_decoder_open(session->engine, &model.config,
                                 lamna_tensors_source(model.tensors), &options, &s.decoder, err);
    const lamna_routine *routine = ok ? lamna_decoder_routine(s.decoder, 1, err) : NULL;
    s.logits = routine ? lamna_alloc((size_t)model.config.vocabulary, sizeof *s.logits, err) : NULL;
    if (s.logits) *weight_bytes = multiplied_bytes(routine);
    for (int32_t i = 0; s.logits && i < LENGTH; i++)
        s.tokens[i] = i * 7919 % model.config.vocabulary;

    ok = s.logits && run_once(&s, false, seconds, err); // prepares the plans, and fills the cache
    for (size_t i = 0; ok && i < trial->runs; i++)
        ok = lamna_may_go_on(&callbacks, err) && run_once(&s, trial->decodes, &seconds[i], err);
    ok = ok && (!session->profile || add_profile(session, &s, trial->decodes, profile, err));

    lamna_free(s.logits);
    lamna_decoder_close(s.decoder);
    lamna_language_model_release(&model);
    lamna_location_release(&location);
    return ok;
}
