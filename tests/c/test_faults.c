// Fails one call after another of some small work, until none fires. Each time, the work ends with
// a clear error or with the right result, its session then does it rightly, and nothing leaks.
//
//     test_faults [callers|every [PATTERN [DEVICE]]]
//
// "callers", the default, fails only the first call from each chain of callers. "every" fails each
// call, and then each with all that follow it. The longer sweeps run only under a PATTERN.
#include "support/test.h"

#include "base/hash.h"
#include "base/share.h"
#include "faults/faults.h"

#include <lamna/lamna.h>
#include <stdio.h>
#include <string.h>

#define TINY "tests/tiny"
#define TINY_CHAT "tests/fuzz/seeds/gguf/llama"

static bool every_call, named;
static const char *device = "cpu", *folder, *output;

// What was opened before a failure stays open for the second try.
typedef struct {
    lamna_session *session;
    lamna_model *model;
    lamna_chat *chat;
    lamna_hash result; // with the files in `folder`
} workshop;

static bool open_session(workshop *w, lamna_error *err) {
    const lamna_session_options options = {sizeof options, device};
    return w->session || lamna_session_open(&options, &w->session, err);
}

static bool draw(workshop *w, const lamna_request *request, lamna_error *err) {
    lamna_result *result = NULL;
    bool ok = open_session(w, err) &&
              (w->model || lamna_model_open(w->session, TINY, NULL, &w->model, err)) &&
              lamna_generate(w->model, request, NULL, &result, err);
    if (ok) {
        const lamna_picture *p = lamna_result_picture(result, 0);
        const lamna_image_text text = {"parameters", request->prompt};
        const lamna_image image = {sizeof image, p->width, p->height, p->pixels, &text, 1};
        ok = lamna_png_write(&image, output, err);
    }
    lamna_result_free(result);
    return ok;
}

static bool generation(workshop *w, lamna_error *err) {
    const lamna_request request = {sizeof request, "a (fox:1.2)", "", 8, 8, 2, .guidance = 3};
    return draw(w, &request, err);
}

static bool editing(workshop *w, lamna_error *err) {
    uint8_t pixels[12 * 12 * 3];
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (uint8_t)(i * 37);
    const lamna_bitmap init = {12, 12, 3, pixels}, mask = {12, 12, 1, pixels};
    const lamna_request request = {sizeof request,
                                   "a fox",
                                   .width = 8,
                                   .height = 8,
                                   .steps = 2,
                                   .init = &init,
                                   .strength = 1,
                                   .scheduler = "Euler a",
                                   .mask = &mask,
                                   .mask_blur = 1,
                                   .area = LAMNA_AREA_WHOLE};
    return draw(w, &request, err);
}

static bool lora(workshop *w, lamna_error *err) {
    const lamna_request request = {
        sizeof request, "a fox <lora:ink:0.8>", "", 8, 8, 1, .lora_folder = TINY "/lora"};
    return draw(w, &request, err);
}

static bool script(workshop *w, lamna_error *err) {
    const lamna_request request = {
        sizeof request, "a fox", "", 8, 8, 1, .script = "blend", .script_options = "to=a\ncount=2"};
    return draw(w, &request, err);
}

static bool chat_turn(workshop *w, lamna_error *err) {
    const lamna_message message = {LAMNA_ROLE_USER, "Why?"};
    const lamna_chat_request request = {sizeof request,  &message,         1,
                                        .max_tokens = 4, .temperature = 1, .top_k = 9};
    lamna_reply *reply = NULL;
    bool ok = open_session(w, err) &&
              (w->chat || lamna_chat_open(w->session, TINY_CHAT, NULL, &w->chat, err)) &&
              lamna_chat_reply(w->chat, &request, NULL, &reply, err);
    if (ok) {
        w->result = lamna_hash_bytes((lamna_hash){0}, reply->tokens,
                                     reply->token_count * sizeof *reply->tokens);
        w->result = lamna_hash_text(w->result, reply->text);
    }
    lamna_reply_free(reply);
    return ok;
}

static bool conversion(__attribute__((unused)) workshop *w, lamna_error *err) {
    const lamna_convert_options options = {sizeof options, "diffusers", "bf16"};
    return lamna_convert_weights(TINY, output, &options, err);
}

static bool conversion_to_irpa(__attribute__((unused)) workshop *w, lamna_error *err) {
    const lamna_convert_options options = {sizeof options, "irpa"};
    return lamna_convert_weights(TINY "/text_encoder/model.safetensors", output, &options, err);
}

typedef struct {
    const char *path;
    lamna_hash *hash;
} walk;

static bool hash_entry(void *context, const char *name, lamna_error *err) {
    const walk *at = context;
    char path[1024];
    (void)snprintf(path, sizeof path, "%s/%s", at->path, name);
    *at->hash = lamna_hash_text(*at->hash, name);
    if (lamna_is_folder(path))
        return lamna_folder_list(path, hash_entry, &(walk){path, at->hash}, err);
    lamna_buffer bytes = {0};
    const bool ok = lamna_file_read(path, SIZE_MAX, &bytes, err);
    *at->hash = lamna_hash_bytes(*at->hash, bytes.data, bytes.size);
    lamna_buffer_release(&bytes);
    return ok;
}

// All that the work left behind, which is then cleared away; 0 for nothing.
static lamna_hash collect(workshop *w) {
    lamna_error err;
    lamna_hash hash = w->result;
    w->result = (lamna_hash){0};
    assert_ok(lamna_folder_list(folder, hash_entry, &(walk){folder, &hash}, &err), &err);
    lamna_folder_remove(folder);
    assert_ok(lamna_folder_create(folder, &err), &err);
    return hash;
}

static void close_all(workshop *w) {
    lamna_chat_close(w->chat);
    lamna_model_close(w->model);
    lamna_session_close(w->session);
}

typedef struct {
    const char *name;
    bool (*work)(workshop *w, lamna_error *err);
    fault_kind kind;
    bool is_long;
} sweep;

// Returns what is wrong; or NULL.
static const char *try(const sweep *s, fault planned, lamna_hash wanted, bool *fired,
                       lamna_error *err) {
    const size_t resources = fault_resources();
    const char *wrong = NULL;
    workshop w = {0};
    fault_arm(planned);
    const bool ok = s->work(&w, err);
    *fired = fault_disarm();

    if (!lamna_hash_equal(collect(&w), ok ? wanted : (lamna_hash){0}))
        wrong = ok ? "it gave a wrong result" : "it failed and left files";
    else if (!ok && !*fired)
        wrong = "it failed without a fault";
    else if (!ok && err->code != (s->kind == FAULT_FILE ? LAMNA_IO : LAMNA_NO_MEMORY))
        wrong = "its error has another cause";
    else if (!ok && !strstr(err->message, s->kind == FAULT_FILE ? "disk is full" : "memory"))
        wrong = "its message is unclear";
    else if (!s->work(&w, err))
        wrong = "the second try failed";
    else if (!lamna_hash_equal(collect(&w), wanted))
        wrong = "the second try gave a wrong result";

    fault_arm((fault){s->kind, 1, true}); // closing needs nothing
    close_all(&w);
    fault_disarm();
    return wrong || fault_resources() <= resources ? wrong : "it leaked";
}

static void run_sweep(void **state) {
    const sweep *s = *state;
    if (s->is_long && !named) skip();
    lamna_error err;
    workshop w = {0};
    assert_ok(lamna_folder_create(folder, &err) && s->work(&w, &err), &err);
    const lamna_hash wanted = collect(&w);
    close_all(&w);

    size_t faults = 0, findings = 0;
    for (int lasts = 0; lasts <= every_call; lasts++) {
        fault_forget_callers();
        bool fired = true;
        for (size_t number = 1; fired; number++) {
            err = (lamna_error){0};
            // Pools hand out too many pieces to fail each.
            const fault planned = {s->kind, every_call && s->kind != FAULT_POOL ? number : 0,
                                   lasts};
            const char *wrong = try(s, planned, wanted, &fired, &err);
            faults += fired;
            if (!wrong) continue;
            findings++;
            print_error("fault %zu%s: %s (%d: %s)\n", number, lasts ? " and all after it" : "",
                        wrong, err.code, err.message);
            fault_print_callers();
        }
    }
    print_message("%zu faults\n", faults);
    assert_true(faults > 0);
    assert_int_equal(findings, 0);
}

static const sweep sweeps[] = {
    {"generation, host", generation, FAULT_HOST},
    {"generation, pool", generation, FAULT_POOL, true},
    {"generation, device", generation, FAULT_DEVICE},
    {"generation, file", generation, FAULT_FILE},
    {"editing, host", editing, FAULT_HOST, true},
    {"editing, pool", editing, FAULT_POOL, true},
    {"editing, device", editing, FAULT_DEVICE},
    {"lora, host", lora, FAULT_HOST, true},
    {"lora, pool", lora, FAULT_POOL, true},
    {"lora, device", lora, FAULT_DEVICE},
    {"script, host", script, FAULT_HOST, true},
    {"script, device", script, FAULT_DEVICE},
    {"chat, host", chat_turn, FAULT_HOST},
    {"chat, pool", chat_turn, FAULT_POOL},
    {"chat, device", chat_turn, FAULT_DEVICE},
    {"conversion, host", conversion, FAULT_HOST},
    {"conversion, pool", conversion, FAULT_POOL},
    {"conversion, file", conversion, FAULT_FILE},
    {"conversion to irpa, host", conversion_to_irpa, FAULT_HOST},
    {"conversion to irpa, file", conversion_to_irpa, FAULT_FILE},
};

int main(int argc, char **argv) {
    every_call = argc > 1 && strcmp(argv[1], "every") == 0;
    named = argc > 2;
    if (named) cmocka_set_test_filter(argv[2]);
    if (argc > 3) device = argv[3];
    folder = scratch_path("work");
    output = scratch_path("work/result");

    struct CMUnitTest tests[LAMNA_COUNT(sweeps)];
    for (size_t i = 0; i < LAMNA_COUNT(sweeps); i++)
        tests[i] =
            (struct CMUnitTest){sweeps[i].name, run_sweep, .initial_state = (void *)&sweeps[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
