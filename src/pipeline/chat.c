// Opening a language model in a session.
#include "pipeline/chat.h"

enum { USUAL_CONTEXT = 8192, USUAL_SINKS = 4 };

const char *lamna_quant_name(lamna_quant quant) {
    static const char *const names[] = {"none", "int8", "int4"};
    return (size_t)quant < LAMNA_COUNT(names) ? names[quant] : NULL;
}

static bool check_options(const lamna_chat_options *o, lamna_error *err) {
    if (!lamna_quant_name(o->quant))
        return lamna_fail(err, LAMNA_INVALID, "there is no quantisation number %d", (int)o->quant);
    if (o->context < 0 || o->sinks < 0 || o->window < 0)
        return lamna_fail(err, LAMNA_INVALID, "the context, sinks and window cannot be negative");
    if (!o->endless && (o->sinks || o->window))
        return lamna_fail(err, LAMNA_INVALID,
                          "only an endless conversation has sinks and a window");
    return !lamna_text_given(o->chat_template) || lamna_chat_template_check(o->chat_template, err);
}

static bool locate(lamna_chat *chat, const char *name, const lamna_callbacks *callbacks,
                   lamna_error *err) {
    if (lamna_text_given(name))
        return lamna_locate(chat->session, name, callbacks, &chat->location, err);
    static const lamna_default usual = {
        LAMNA_DEFAULT_CHAT_MODEL, LAMNA_FALLBACK_CHAT_MODEL,
        LAMNA_FALLBACK_CHAT_MODEL ", which is far smaller, runs instead. For a better one, give "
                                  "--model a GGUF file, a Hugging Face folder or a hub id."};
    return lamna_locate_default(chat->session, &usual, callbacks, &chat->location, err);
}

static bool size_memory(lamna_chat *chat, const lamna_chat_options *o, lamna_error *err) {
    int trained = chat->model.config.positions;
    int64_t sinks = !o->endless ? 0 : o->sinks ? o->sinks : USUAL_SINKS;
    int64_t room = o->context  ? o->context
                   : o->window ? trained
                               : LAMNA_MIN(trained, USUAL_CONTEXT);
    int64_t window = o->window ? o->window : room - sinks;
    if (room > trained)
        return lamna_fail(err, LAMNA_INVALID,
                          "%s was trained on a context of %d tokens; ask for no more than that",
                          chat->info.title, trained);
    if (window < 1 || sinks + window > room)
        return lamna_fail(err, LAMNA_INVALID,
                          "%d sinks and a window of %d do not fit in a context of %d tokens",
                          (int)sinks, (int)LAMNA_MAX(window, 1), (int)room);

    chat->memory = (lamna_decoder_options){.dtype = chat->session->dtype,
                                           .quant = o->quant,
                                           .sinks = (int)sinks,
                                           .window = (int)window,
                                           .fp8 = chat->session->precision == LAMNA_PRECISION_FP8};
    chat->endless = o->endless;
    chat->info.context = (int)(sinks + window);
    return true;
}

static bool start(lamna_chat *chat, const char *name, const lamna_chat_options *options,
                  lamna_error *err) {
    lamna_callbacks callbacks;
    lamna_language_model *model = &chat->model;
    const char *format = lamna_text_given(options->chat_template) ? options->chat_template : NULL;
    if (!lamna_struct_read(&callbacks, sizeof callbacks, options->callbacks, err) ||
        !locate(chat, name, &callbacks, err) ||
        !lamna_language_model_open(chat->location.path, model, err) ||
        !lamna_chat_template_choose(&model->vocabulary, format, &chat->format, err))
        return false;

    chat->info = (lamna_chat_info){
        .name = chat->location.name,
        .title = lamna_location_title(&chat->location, &model->vocabulary.pool, err),
        .family = model->family,
        .chat_template = chat->format.name,
        .vocabulary = model->config.vocabulary,
    };
    return chat->info.title && size_memory(chat, options, err);
}

bool lamna_chat_open(lamna_session *session, const char *name, const lamna_chat_options *given,
                     lamna_chat **out, lamna_error *err) {
    lamna_chat_options options;
    *out = NULL;
    if (!lamna_struct_read(&options, sizeof options, given, err) || !check_options(&options, err))
        return false;
    lamna_chat *chat = lamna_alloc(1, sizeof *chat, err);
    if (!chat) return false;
    chat->session = session;
    lamna_lock_init(&chat->lock);

    if (!start(chat, name, &options, err)) {
        lamna_chat_close(chat);
        return false;
    }
    *out = chat;
    return true;
}

void lamna_chat_close(lamna_chat *chat) {
    if (!chat) return;
    lamna_decoder_close(chat->decoder);
    lamna_free(chat->tokens.items);
    lamna_language_model_release(&chat->model);
    lamna_location_release(&chat->location);
    lamna_lock_destroy(&chat->lock);
    lamna_free(chat);
}

const lamna_chat_info *lamna_chat_describe(const lamna_chat *chat) {
    return &chat->info;
}

bool lamna_chat_is_outdated(const lamna_chat *chat) {
    return lamna_tensors_are_outdated(chat->model.tensors);
}

void lamna_chat_defaults(const lamna_chat *chat, lamna_chat_request *request) {
    lamna_struct_write(request, &chat->model.sampling, sizeof chat->model.sampling);
}

static bool find_weight(void *context, const char *name, lamna_shape shape, lamna_host_tensor *out,
                        lamna_error *err) {
    lamna_weight_source files = lamna_tensors_source(((lamna_chat *)context)->model.tensors);
    return files.find(files.context, name, shape, out, err);
}

static bool is_cancelled(void *context) {
    return !lamna_may_go_on(&((lamna_chat *)context)->callbacks, NULL);
}

bool lamna_chat_load(lamna_chat *chat, lamna_error *err) {
    if (chat->decoder) return true;
    const lamna_weight_source weights = {
        .identity = lamna_tensors_source(chat->model.tensors).identity,
        .context = chat,
        .find = find_weight,
        .cancelled = is_cancelled,
    };
    lamna_report(&chat->callbacks, (lamna_progress){LAMNA_PHASE_LOAD, .item = chat->info.title});
    return lamna_decoder_open(chat->session->engine, &chat->model.config, weights, &chat->memory,
                              &chat->decoder, err);
}
