#include "pipeline/session.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    lamna_dtype dtype;
} precisions[] = {
    [LAMNA_PRECISION_DEFAULT] = {"default"},      [LAMNA_PRECISION_FP32] = {"fp32", LAMNA_F32},
    [LAMNA_PRECISION_FP16] = {"fp16", LAMNA_F16}, [LAMNA_PRECISION_BF16] = {"bf16", LAMNA_BF16},
    [LAMNA_PRECISION_FP8] = {"fp8", LAMNA_F16},
};

const char *lamna_version(void) {
    return LAMNA_VERSION;
}

const char *lamna_precision_name(lamna_precision precision) {
    return (size_t)precision < LAMNA_COUNT(precisions) ? precisions[precision].name : NULL;
}

bool lamna_precision_parse(const char *name, lamna_precision *out, lamna_error *err) {
    for (size_t i = 0; i < LAMNA_COUNT(precisions); i++) {
        if (strcmp(precisions[i].name, name) != 0) continue;
        *out = (lamna_precision)i;
        return true;
    }
    return lamna_fail(err, LAMNA_INVALID,
                      "there is no precision \"%s\": use fp32, fp16, bf16 or fp8", name);
}

const char *lamna_phase_name(lamna_phase phase) {
    static const char *const names[] = {"download", "prepare", "load",
                                        "encode",   "denoise", "decode"};
    return (size_t)phase < LAMNA_COUNT(names) ? names[phase] : NULL;
}

void lamna_devices(void (*visit)(void *context, const lamna_device_info *device), void *context) {
    lamna_device_entry entries[64];
    size_t count = lamna_device_survey(entries, LAMNA_COUNT(entries));
    for (size_t i = 0; i < count; i++)
        visit(context, &(lamna_device_info){entries[i].present, entries[i].uri, entries[i].text});
}

static bool choose_precision(lamna_session *session, lamna_precision asked, lamna_error *err) {
    const lamna_device *device = lamna_engine_device(session->engine);
    if (!lamna_precision_name(asked))
        return lamna_fail(err, LAMNA_INVALID, "there is no precision number %d", (int)asked);

    session->dtype = asked ? precisions[asked].dtype : device->precision;
    session->precision = asked;
    while (!session->precision || precisions[session->precision].dtype != session->dtype)
        session->precision++;
    if (asked == LAMNA_PRECISION_FP8 && !device->target.has_fp8)
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "fp8 needs a Hopper GPU, such as an H100, through cuda; on %s use fp16",
                          device->name);
    if (session->dtype == LAMNA_BF16 && !device->target.has_bf16)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "%s has no bf16: use fp16 or fp32", device->name);
    return true;
}

static bool start(lamna_session *session, const lamna_session_options *options, lamna_error *err) {
    lamna_engine_options engine = {
        .device = options->device,
        .target = options->target,
        .most_plans = options->most_plans,
        .memory_limit = options->memory_limit,
        .limit_is_total = options->driver_counts,
        .dump = lamna_text_given(options->dump) ? options->dump : NULL,
    };
    if (lamna_text_given(options->skip_passes) &&
        !lamna_passes_parse(options->skip_passes, &engine.skipped_passes, err))
        return false;
    if (!lamna_engine_open(&engine, &session->engine, err)) return false;

    const lamna_device *device = lamna_engine_device(session->engine);
    session->device = (lamna_device_info){!device->is_absent, device->uri, device->name};
    session->profile = options->profile;
    session->ondemand = options->ondemand;
    session->notice = options->notice;
    session->context = options->context;
    if (device->notice[0]) lamna_notify(session, "%s", device->notice);
    return choose_precision(session, options->precision, err);
}

bool lamna_session_open(const lamna_session_options *given, lamna_session **out, lamna_error *err) {
    lamna_session_options options;
    *out = NULL;
    if (!lamna_struct_read(&options, sizeof options, given, err)) return false;

    lamna_session *session = lamna_alloc(1, sizeof *session, err);
    if (!session || !start(session, &options, err)) {
        lamna_session_close(session);
        return false;
    }
    *out = session;
    return true;
}

void lamna_session_close(lamna_session *session) {
    if (session && session->engine) lamna_engine_close(session->engine);
    lamna_free(session);
}

const lamna_device_info *lamna_session_device(const lamna_session *session) {
    return &session->device;
}

lamna_precision lamna_session_precision(const lamna_session *session) {
    return session->precision;
}

void lamna_session_trim(lamna_session *session) {
    lamna_engine_trim(session->engine);
}

size_t lamna_session_room(lamna_session *session) {
    const size_t room = lamna_engine_room(session->engine);
    const size_t held = lamna_engine_count(session->engine).device_bytes;
    return room - LAMNA_MIN(held, room);
}

void lamna_session_counters(lamna_session *session, lamna_counters *out) {
    lamna_engine_counters engine = lamna_engine_count(session->engine);
    lamna_counters counters = {
        .plans = engine.plans,
        .hits = engine.hits,
        .preparations = engine.misses,
        .evictions = engine.evictions,
        .loads = engine.loads,
        .weight_bytes = engine.weight_bytes,
        .device_bytes = engine.device_bytes,
        .peak_device_bytes = engine.peak_device_bytes,
        .prepare_seconds = engine.prepare_seconds,
        .load_seconds = engine.load_seconds,
    };
    lamna_struct_write(out, &counters, sizeof counters);
}

bool lamna_session_tune(lamna_session *session, const lamna_tune_options *given, lamna_error *err) {
    lamna_tune_options options;
    if (!lamna_struct_read(&options, sizeof options, given, err)) return false;
    lamna_engine_enter(session->engine);
    const bool ok = lamna_engine_tune(session->engine, &options, err);
    lamna_engine_leave(session->engine);
    return ok;
}

void lamna_notify(const lamna_session *session, const char *format, ...) {
    if (!session->notice) return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    session->notice(session->context, message);
}

void lamna_report(const lamna_callbacks *callbacks, lamna_progress progress) {
    if (!progress.item) progress.item = "";
    if (callbacks->progress) callbacks->progress(callbacks->context, &progress);
}

bool lamna_may_go_on(const lamna_callbacks *callbacks, lamna_error *err) {
    if (!callbacks->cancelled || !callbacks->cancelled(callbacks->context)) return true;
    return lamna_fail(err, LAMNA_CANCELLED, "cancelled");
}
