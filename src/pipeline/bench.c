#include "base/file.h"
#include "base/program.h"
#include "base/system.h"
#include "base/thread.h"
#include "pipeline/bench_files.h"
#include "pipeline/bench_images.h"
#include "pipeline/bench_language.h"
#include "pipeline/job.h"

#include <lamna/bench.h>
#include <stdlib.h>

enum { MAX_RUNS = 1000, MAX_FIGURES = 24 };

// SDXL-Turbo has SDXL's architecture, so the two share their weights.
typedef enum { SD15, SDXL, LLAMA, MODEL_COUNT } bench_model;
static const char *const model_names[] = {"seeded:sd15", "seeded:sdxl", "seeded:llama2-7b"};

struct lamna_bench {
    lamna_session *session;
    lamna_device *device;
    lamna_bench_options options;
    size_t available; // on the device, before any case had run
    lamna_model *models[MODEL_COUNT];
    lamna_result *result; // of the last job

    lamna_figure figures[MAX_FIGURES];
    lamna_buffer profile;
    lamna_bench_report report;
    lamna_pool pool;
};

typedef struct {
    bench_model model;
    int side;
    int steps; // 0 suits the device
    double guidance;
    const char *scheduler;
    lamna_quant quant;
} workload;

static const workload sd15_steps = {SD15, 512, 0, 7.5, "Euler"},
                      sdxl_steps = {SDXL, 1024, 0, 7.5, "Euler"},
                      turbo_steps = {SDXL, 512, 0, 0, "Euler"},
                      sdxl_poster = {SDXL, 4096, 0, 7.5, "Euler"},
                      sdxl_image = {SDXL, 1024, 30, 7.5, "Euler"},
                      turbo_image = {SDXL, 512, 4, 0, "Euler a Trailing"},
                      turbo_sketch = {SDXL, 512, 1, 0, "Euler Trailing"};

static const workload llama = {LLAMA}, llama_int8 = {LLAMA, .quant = LAMNA_QUANT_INT8},
                      llama_int4 = {LLAMA, .quant = LAMNA_QUANT_INT4};

static const char *model_name(const lamna_bench *bench, const workload *w) {
    return bench->options.model ? bench->options.model : model_names[w->model];
}

static void note(lamna_bench *bench, const char *name, double value) {
    if (bench->report.figure_count < MAX_FIGURES)
        bench->figures[bench->report.figure_count++] = (lamna_figure){name, value};
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Leaves them sorted.
static double median_of(double *seconds, size_t runs) {
    qsort(seconds, runs, sizeof *seconds, by_value);
    return (seconds[(runs - 1) / 2] + seconds[runs / 2]) / 2;
}

static void note_spread(lamna_bench *bench, double *seconds, size_t runs) {
    note(bench, "median_seconds", median_of(seconds, runs));
    note(bench, "fastest_seconds", seconds[0]);
    note(bench, "slowest_seconds", seconds[runs - 1]);
    note(bench, "runs", (double)runs);
}

static lamna_engine_counters counters(const lamna_bench *bench) {
    return lamna_engine_count(bench->session->engine);
}

// As the driver sees it, so the memory that libraries take counts too.
static double driver_bytes(const lamna_bench *bench) {
    return (double)bench->available - (double)bench->device->backend->available(bench->device);
}

static double phase_seconds(const lamna_bench *bench, lamna_phase phase) {
    return bench->result->seconds[phase];
}

static size_t runs_for(const lamna_bench *bench, const workload *w) {
    if (bench->options.runs) return (size_t)bench->options.runs;
    return bench->device->backend->is_gpu && w->steps < 30 ? 7 : 3;
}

static lamna_request request_for(const lamna_bench *bench, const workload *w) {
    // A GPU's step is timed as one of several, since in a real job the host runs a step ahead.
    int steps = bench->device->backend->is_gpu ? 10 : 1;
    return (lamna_request){sizeof(lamna_request),
                           .prompt = "a sailboat on a calm sea at dawn",
                           .negative_prompt = w->guidance > 1 ? "blurry" : NULL,
                           .width = w->side,
                           .height = w->side,
                           .steps = w->steps ? w->steps : steps,
                           .guidance = w->guidance,
                           .scheduler = w->scheduler};
}

static bool open_model(const lamna_bench *bench, const char *name, lamna_model **out,
                       lamna_error *err) {
    const lamna_model_options options = {sizeof options, bench->options.callbacks};
    return lamna_model_open(bench->session, name, &options, out, err);
}

static bool run_job(lamna_bench *bench, lamna_model *model, const lamna_request *request,
                    lamna_job_parts parts, lamna_error *err) {
    lamna_result_free(bench->result);
    return lamna_job_run(model, request, bench->options.callbacks, parts, &bench->result, err);
}

// The last job's headline: a step, a decode, or all of it.
static double seconds_taken(const lamna_bench *bench, lamna_job_parts parts) {
    if (parts == LAMNA_DO_DENOISE)
        return phase_seconds(bench, LAMNA_PHASE_DENOISE) / (double)bench->result->evaluations;
    if (parts == LAMNA_DO_DECODE) return phase_seconds(bench, LAMNA_PHASE_DECODE);
    double sum = 0;
    for (size_t i = 0; i < LAMNA_PHASE_COUNT; i++) sum += bench->result->seconds[i];
    return sum;
}

static bool time_request(lamna_bench *bench, const workload *w, lamna_request request,
                         lamna_job_parts parts, lamna_error *err) {
    lamna_model *model = bench->models[w->model];
    double seconds[MAX_RUNS];
    size_t runs = runs_for(bench, w);

    lamna_engine_counters before = counters(bench);
    lamna_job_parts first = parts | (bench->session->profile ? LAMNA_DO_PROFILE : 0);
    if (!run_job(bench, model, &request, first, err)) return false;
    lamna_engine_counters after = counters(bench);
    // Placing both loads weights and records plans, and the second is a part of preparing.
    double load = after.load_seconds - before.load_seconds;
    double prepare = phase_seconds(bench, LAMNA_PHASE_PREPARE) +
                     LAMNA_MAX(phase_seconds(bench, LAMNA_PHASE_LOAD) - load, 0);
    lamna_print(&bench->profile, "%s", lamna_result_profile(bench->result));

    for (size_t i = 0; i < runs; i++) {
        if (!run_job(bench, model, &request, parts, err)) return false;
        seconds[i] = seconds_taken(bench, parts);
    }
    note_spread(bench, seconds, runs);
    note(bench, "preparations", (double)(after.misses - before.misses));
    note(bench, "prepare_seconds", prepare);
    note(bench, "load_seconds", load);
    return true;
}

static bool time_parts(lamna_bench *bench, const workload *w, lamna_job_parts parts,
                       lamna_error *err) {
    return time_request(bench, w, request_for(bench, w), parts, err);
}

static bool time_controlled_step(lamna_bench *bench, const workload *w, lamna_error *err) {
    const lamna_bitmap hint = {w->side, w->side, 3,
                               lamna_alloc((size_t)w->side * 3, (size_t)w->side, err)};
    const lamna_control control = {sizeof control, "seeded:controlnet", &hint, .weight = 1,
                                   .end = 1};
    lamna_request request = request_for(bench, w);
    request.controls = &control;
    request.control_count = 1;
    bool ok = hint.pixels && time_request(bench, w, request, LAMNA_DO_DENOISE, err);
    lamna_free(hint.pixels);
    return ok;
}

static bool time_step(lamna_bench *bench, const workload *w, lamna_error *err) {
    return time_parts(bench, w, LAMNA_DO_DENOISE, err);
}

static bool time_decode(lamna_bench *bench, const workload *w, lamna_error *err) {
    return time_parts(bench, w, LAMNA_DO_DECODE, err);
}

static bool time_image(lamna_bench *bench, const workload *w, lamna_error *err) {
    if (!time_parts(bench, w, LAMNA_DO_PICTURES, err)) return false;
    note(bench, "encode_seconds", phase_seconds(bench, LAMNA_PHASE_ENCODE));
    note(bench, "denoise_seconds", phase_seconds(bench, LAMNA_PHASE_DENOISE));
    note(bench, "decode_seconds", phase_seconds(bench, LAMNA_PHASE_DECODE));
    return true;
}

// Also what it costs to change one's mind.
static bool time_image_and_changes(lamna_bench *bench, const workload *w, lamna_error *err) {
    if (!time_image(bench, w, err)) return false;
    lamna_engine_counters before = counters(bench);
    note(bench, "peak_device_bytes", (double)before.peak_device_bytes);
    note(bench, "driver_device_bytes", driver_bytes(bench));

    lamna_request request = request_for(bench, w);
    request.prompt = "a lighthouse in a storm, oil on canvas";
    request.seed = 7;
    request.steps = 2;
    request.guidance = 3;
    request.scheduler = "DPM++ 2M Karras";
    if (!run_job(bench, bench->models[w->model], &request, LAMNA_DO_PICTURES, err)) return false;
    note(bench, "new_settings_preparations", (double)(counters(bench).misses - before.misses));

    request.width = w->side * 7 / 8;
    request.height = w->side * 9 / 8;
    if (!run_job(bench, bench->models[w->model], &request, LAMNA_DO_PICTURES, err)) return false;
    note(bench, "new_size_seconds",
         phase_seconds(bench, LAMNA_PHASE_PREPARE) + phase_seconds(bench, LAMNA_PHASE_LOAD));
    note(bench, "new_size_weight_bytes",
         (double)counters(bench).weight_bytes - (double)before.weight_bytes);
    return true;
}

// Two files that take turns, and for LoRAs a third: the checkpoint that they change.
typedef struct {
    lamna_bench *bench;
    const workload *work;
    bool loras;
    char *paths[3];
    lamna_error errors[3];
    lamna_model *model;
} alternation;

static void write_file(void *context, size_t index) {
    alternation *a = context;
    (a->loras && index < 2 ? lamna_bench_write_lora : lamna_bench_write_checkpoint)(
        a->bench->models[a->work->model], index, a->paths[index], &a->errors[index]);
}

static bool write_files(alternation *a, lamna_error *err) {
    size_t count = a->loras ? 3 : 2;
    char *folder = lamna_cache_folder(err);
    bool ok = folder && lamna_folder_create(folder, err);
    for (size_t i = 0; ok && i < count; i++) {
        a->paths[i] = lamna_format(err, "%s/bench-%zu.safetensors", folder, i);
        ok = a->paths[i] != NULL;
    }
    lamna_free(folder);
    if (ok) lamna_parallel(count, count, write_file, a);
    for (size_t i = 0; ok && i < count; i++) ok = lamna_error_pass(err, &a->errors[i]);
    return ok;
}

// Makes a picture with that turn's file, and gives the time that passed before its first step.
static bool take_turn(alternation *a, size_t turn, double *seconds, lamna_error *err) {
    const lamna_lora lora = {a->paths[turn % 2], 0.1, 0.1};
    lamna_request request = request_for(a->bench, a->work);
    request.loras = &lora;
    request.lora_count = a->loras;

    double start = lamna_seconds();
    if (!a->loras || !a->model) {
        lamna_model_close(a->model);
        if (!open_model(a->bench, a->paths[a->loras ? 2 : turn % 2], &a->model, err)) return false;
    }
    if (!run_job(a->bench, a->model, &request, LAMNA_DO_PICTURES, err)) return false;
    *seconds = lamna_seconds() - start - phase_seconds(a->bench, LAMNA_PHASE_DENOISE) -
               phase_seconds(a->bench, LAMNA_PHASE_DECODE);
    return true;
}

static bool time_turns(alternation *a, lamna_error *err) {
    lamna_bench *bench = a->bench;
    double seconds[MAX_RUNS];
    size_t runs = runs_for(bench, a->work);
    if (!take_turn(a, 0, seconds, err) || !take_turn(a, 1, seconds, err)) return false;

    lamna_engine_counters before = counters(bench);
    double host = (double)lamna_program_memory(), device = driver_bytes(bench);
    for (size_t i = 0; i < runs; i++)
        if (!take_turn(a, i, &seconds[i], err)) return false;
    lamna_engine_counters after = counters(bench);

    note_spread(bench, seconds, runs);
    note(bench, "preparations", (double)(after.misses - before.misses));
    note(bench, "load_seconds", (after.load_seconds - before.load_seconds) / (double)runs);
    note(bench, "host_bytes", host);
    note(bench, "host_growth_bytes", (double)lamna_program_memory() - host);
    note(bench, "device_bytes", (double)before.device_bytes);
    note(bench, "device_growth_bytes", (double)after.device_bytes - (double)before.device_bytes);
    if (bench->device->backend->is_gpu)
        note(bench, "driver_growth_bytes", driver_bytes(bench) - device);
    return true;
}

static bool alternate(alternation *a, lamna_error *err) {
    bool ok = write_files(a, err) && time_turns(a, err);
    lamna_model_close(a->model);
    for (size_t i = 0; i < LAMNA_COUNT(a->paths) && a->paths[i]; i++) {
        lamna_file_remove(a->paths[i]);
        lamna_free(a->paths[i]);
    }
    return ok;
}

static bool time_loras(lamna_bench *bench, const workload *w, lamna_error *err) {
    return alternate(&(alternation){bench, w, .loras = true}, err);
}

static bool time_checkpoints(lamna_bench *bench, const workload *w, lamna_error *err) {
    return alternate(&(alternation){bench, w, .loras = false}, err);
}

static bool time_tokens(lamna_bench *bench, const workload *w, bool decodes, lamna_error *err) {
    const lamna_language_trial trial = {model_name(bench, w), bench->options.callbacks, w->quant,
                                        decodes, runs_for(bench, w)};
    double seconds[MAX_RUNS], bytes;
    if (!lamna_bench_language(bench->session, &trial, seconds, &bytes, &bench->profile, err))
        return false;
    note_spread(bench, seconds, trial.runs);
    const double median = bench->figures[0].value;
    note(bench, "tokens_a_second", (decodes ? 1 : LAMNA_BENCH_PROMPT) / median);
    note(bench, "weight_bytes", bytes);
    if (decodes) note(bench, "weight_gigabytes_a_second", bytes / median / 1e9);
    return true;
}

static bool time_prompt(lamna_bench *bench, const workload *w, lamna_error *err) {
    return time_tokens(bench, w, false, err);
}

static bool time_reply(lamna_bench *bench, const workload *w, lamna_error *err) {
    return time_tokens(bench, w, true, err);
}

// The headline is the sum of the operations' medians.
static bool time_operations(lamna_bench *bench, __attribute__((unused)) const workload *w,
                            lamna_error *err) {
    const size_t runs = runs_for(bench, &turbo_steps);
    double seconds[MAX_RUNS];
    note(bench, "median_seconds", 0);
    for (size_t i = 0; i < LAMNA_IMAGE_TRIALS; i++) {
        lamna_figure bytes;
        if (!lamna_bench_image_trial(bench->session, i, seconds, runs, &bytes, err)) return false;
        const double taken = median_of(seconds, runs);
        bench->figures[0].value += taken;
        note(bench, bytes.name, bytes.value / taken);
    }
    return true;
}

static const struct {
    lamna_bench_case about;
    const workload *work;
    bool (*time)(lamna_bench *, const workload *, lamna_error *);
} cases[] = {
    {{"sdxl-step", "one SDXL step at 1024x1024, guided"}, &sdxl_steps, time_step},
    {{"sdxl-control-step", "the same with one ControlNet"}, &sdxl_steps, time_controlled_step},
    {{"sd15-step", "one SD 1.5 step at 512x512, guided"}, &sd15_steps, time_step},
    {{"turbo-step", "one SDXL-Turbo step at 512x512"}, &turbo_steps, time_step},
    {{"vae-1024", "decoding a picture of 1024x1024"}, &sdxl_steps, time_decode},
    {{"vae-4096", "decoding a picture of 4096x4096: try it under a memory limit"},
     &sdxl_poster,
     time_decode},
    {{"vae-512", "decoding a picture of 512x512"}, &turbo_steps, time_decode},
    {{"sdxl-image", "SDXL from prompt to pixels: 1024x1024, 30 steps, guided"},
     &sdxl_image,
     time_image_and_changes},
    {{"turbo-image", "SDXL-Turbo from prompt to pixels: 512x512, 4 steps"},
     &turbo_image,
     time_image},
    {{"sdxl-lora", "changing an SDXL LoRA of rank 32"}, &turbo_sketch, time_loras},
    {{"sdxl-checkpoint", "changing the SDXL checkpoint"}, &turbo_sketch, time_checkpoints},
    {{"llama-prefill", "Llama 2 7B reading a prompt of 512 tokens"}, &llama, time_prompt},
    {{"llama-decode", "Llama 2 7B making one token after 512"}, &llama, time_reply},
    {{"llama-decode-int8", "llama-decode with --quant int8"}, &llama_int8, time_reply},
    {{"llama-prefill-int4", "llama-prefill with --quant int4"}, &llama_int4, time_prompt},
    {{"llama-decode-int4", "llama-decode with --quant int4"}, &llama_int4, time_reply},
    {{"images", "each image operation on a 4K frame"}, NULL, time_operations},
};

const lamna_bench_case *lamna_bench_case_at(size_t index) {
    return index < LAMNA_COUNT(cases) ? &cases[index].about : NULL;
}

bool lamna_bench_run(lamna_bench *bench, const char *name, const lamna_bench_report **out,
                     lamna_error *err) {
    size_t i = 0;
    while (i < LAMNA_COUNT(cases) && strcmp(cases[i].about.name, name) != 0) i++;
    if (i == LAMNA_COUNT(cases))
        return lamna_fail(err, LAMNA_INVALID, "there is no benchmark \"%s\"", name);

    const workload *w = cases[i].work;
    lamna_model **model = w && w->model != LLAMA ? &bench->models[w->model] : NULL;
    lamna_buffer_release(&bench->profile);
    bench->report = (lamna_bench_report){bench->figures};
    bool ok = (!model || *model || open_model(bench, model_name(bench, w), model, err)) &&
              cases[i].time(bench, w, err) && lamna_buffer_check(&bench->profile, err) &&
              lamna_device_check_present(bench->device, err);
    bench->report.profile = bench->profile.data;
    *out = &bench->report;
    return ok || lamna_fail_within(err, "%s", name);
}

bool lamna_bench_open(lamna_session *session, const lamna_bench_options *given, lamna_bench **out,
                      lamna_error *err) {
    lamna_bench_options options;
    *out = NULL;
    if (!lamna_struct_read(&options, sizeof options, given, err)) return false;
    if (options.runs < 0 || options.runs > MAX_RUNS)
        return lamna_fail(err, LAMNA_INVALID, "the runs must be from 1 to %d", MAX_RUNS);
    lamna_bench *bench = lamna_alloc(1, sizeof *bench, err);
    if (!bench) return false;

    bench->session = session;
    bench->device = lamna_engine_device(session->engine);
    bench->available = bench->device->backend->available(bench->device);
    bench->options = options;
    bench->options.model = NULL;
    if (lamna_text_given(options.model)) {
        bench->options.model = lamna_pool_strdup(&bench->pool, options.model, err);
        if (!bench->options.model) {
            lamna_bench_close(bench);
            return false;
        }
    }
    *out = bench;
    return true;
}

void lamna_bench_close(lamna_bench *bench) {
    if (!bench) return;
    for (size_t i = 0; i < MODEL_COUNT; i++) lamna_model_close(bench->models[i]);
    lamna_result_free(bench->result);
    lamna_buffer_release(&bench->profile);
    lamna_pool_release(&bench->pool);
    lamna_free(bench);
}
