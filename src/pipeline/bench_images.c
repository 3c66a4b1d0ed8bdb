// Image operations on 4K frames. Inputs and outputs take turns, so that no cache holds them.
#include "pipeline/bench_images.h"

#include "base/system.h"
#include "pipeline/array.h"
#include "runtime/flight.h"

#include <lamna/graph.h>

enum { W = 3840, H = 2160, SETS = 6, INPUTS = 4, GPU_LAPS = 60 };

#define TYPE(element, ...)                                                                         \
    {                                                                                              \
        LAMNA_ELEMENT_##element, 4, {                                                              \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define FRAME TYPE(U8, 1, H, W, 3)
#define MAP                                                                                        \
    {                                                                                              \
        LAMNA_ELEMENT_F32, 3, {                                                                    \
            1, 2, 3                                                                                \
        }                                                                                          \
    }
#define DOING(name, ...)                                                                           \
    { sizeof(lamna_operation), LAMNA_OPERATION_##name, __VA_ARGS__ }
#define RATE(name) name "_bytes_per_second"

typedef struct {
    const char *name;
    lamna_operation operation;
    lamna_array_type inputs[INPUTS];
    float map[6];
    double unread; // the share of the first input that the result does not depend on
} image_trial;

static const image_trial trials[LAMNA_IMAGE_TRIALS] = {
    {RATE("copy"), DOING(BLUR, .sigma = 0), {FRAME}},
    {RATE("patchify"), DOING(PATCHIFY, .factor = 16), {TYPE(F32, 1, 3, H, W)}},
    {RATE("normalize"),
     DOING(NORMALIZE, .mean = {0.485F, 0.456F, 0.406F}, .deviation = {0.229F, 0.224F, 0.225F}),
     {FRAME}},
    {RATE("split_views"), DOING(SPLIT_VIEWS, .factor = 2, .range = LAMNA_RANGE_SYMMETRIC), {FRAME}},
    {RATE("merge_views"),
     DOING(MERGE_VIEWS, .factor = 2, .range = LAMNA_RANGE_SYMMETRIC),
     {TYPE(F32, 4, 3, H / 2, W / 2)}},
    {RATE("shrink"), DOING(RESIZE, W / 2, H / 2), {FRAME}},
    {RATE("enlarge"), DOING(RESIZE, W, H), {TYPE(U8, 1, H / 2, W / 2, 3)}},
    {RATE("letterbox"), DOING(LETTERBOX, 2048, 2048, .centred = 1), {FRAME}},
    {RATE("affine"), DOING(AFFINE, W, H), {FRAME, MAP}, {0.99F, 0, 10.3F, 0, 0.99F, 7.7F}, 0.02},
    {RATE("affine_turned"),
     DOING(AFFINE, W, H, .sampling = LAMNA_SAMPLING_REPLICATE_HALF_UP),
     {FRAME, MAP},
     {0.985F, -0.174F, 217, 0.174F, 0.985F, -317}, // ten degrees about the centre
     0.09},
    {RATE("composite"),
     DOING(COMPOSITE, .region = {1001, 501, 2025, 1525}, .blending = LAMNA_BLENDING_QUANTIZED,
           .blend = 0.8F),
     {FRAME, TYPE(F32, 1, 512, 512, 3), TYPE(F32, 1, 512, 512, 1), MAP},
     {0.5F, 0, -500.5F, 0, 0.5F, -250.5F}},
    {RATE("bilinear"), DOING(RESIZE, W / 2, H / 2, .filter = LAMNA_FILTER_BILINEAR), {FRAME}},
    {RATE("lanczos"), DOING(RESIZE, W / 2, H / 2, .filter = LAMNA_FILTER_LANCZOS), {FRAME}},
    {RATE("blur"), DOING(BLUR, .sigma = 1), {FRAME}},
    {RATE("canny"), DOING(CANNY, .low = 100, .high = 200), {FRAME}},
    {RATE("canny_faint"), DOING(CANNY, .low = 100, .high = 300), {FRAME}},
};

typedef struct {
    lamna_session *session;
    const image_trial *trial;
    lamna_array *arrays[SETS][INPUTS];
    size_t sets, count;
    double bytes;
} setup;

// Squares of 64 pixels with some grain, so that Canny has both edges and flat areas.
static void paint(void *data, lamna_type type) {
    const int64_t count = lamna_shape_count(type.shape),
                  row = type.shape.dims[2] * type.shape.dims[3];
    uint32_t state = 1;
    for (int64_t start = 0; start < count; start += row)
        for (int64_t i = 0, band = start / row / 64; i < row; i++) {
            state = state * 1664525 + 1013904223;
            const uint8_t level = (uint8_t)((band * 89 + i / 192 * 57) % 224 + (state >> 28) + 1);
            if (type.dtype == LAMNA_U8)
                ((uint8_t *)data)[start + i] = level;
            else
                ((float *)data)[start + i] = (float)level / 255;
        }
}

static bool add_input(setup *s, lamna_array_type given, lamna_error *err) {
    lamna_type type;
    if (!lamna_type_import(given, &type, err)) return false;
    const bool is_map = given.rank == 3;
    void *data = lamna_alloc_large(lamna_type_bytes(type), err);
    bool ok = data != NULL;
    if (ok && !is_map) paint(data, type);
    for (size_t set = 0; ok && set < s->sets; set++)
        ok = lamna_array_create(s->session, given, is_map ? (const void *)s->trial->map : data,
                                &s->arrays[set][s->count], err);
    lamna_free(data);
    s->bytes += (double)lamna_type_bytes(type) * (s->count++ ? 1 : 1 - s->trial->unread);
    return ok;
}

// Keeps as many runs in flight as a plan allows. `written` receives the bytes of one's output.
static bool time_laps(const setup *s, size_t laps, double *seconds, size_t *written,
                      lamna_error *err) {
    lamna_run *runs[LAMNA_FLIGHTS] = {0};
    const double start = lamna_seconds();
    bool ok = true;
    for (size_t lap = 0; lap < laps + LAMNA_FLIGHTS; lap++) {
        lamna_run **run = &runs[lap % LAMNA_FLIGHTS];
        if (*run) *written = lamna_array_bytes(lamna_run_output(*run, 0));
        ok = ok && (!*run || lamna_run_wait(*run, err));
        lamna_run_free(*run);
        *run = NULL;
        ok = ok && (lap >= laps ||
                    lamna_submit_operation(s->session, &s->trial->operation,
                                           (const lamna_array *const *)s->arrays[lap % s->sets],
                                           s->count, run, err));
    }
    *seconds = (lamna_seconds() - start) / (double)laps;
    return ok;
}

bool lamna_bench_image_trial(lamna_session *session, size_t index, double *seconds, size_t runs,
                             lamna_figure *bytes, lamna_error *err) {
    const bool is_gpu = lamna_engine_device(session->engine)->backend->is_gpu;
    setup s = {session, &trials[index], .sets = is_gpu ? SETS : 1};
    size_t written = 0;
    bool ok = true;
    while (ok && s.count < INPUTS && s.trial->inputs[s.count].rank)
        ok = add_input(&s, s.trial->inputs[s.count], err);
    // The first round prepares the plan, so its time is overwritten.
    for (size_t i = 0; ok && i <= runs; i++)
        ok = time_laps(&s, is_gpu ? GPU_LAPS : 1, &seconds[i ? i - 1 : 0], &written, err);
    for (size_t set = 0; set < s.sets; set++)
        for (size_t i = 0; i < INPUTS; i++) lamna_array_free(s.arrays[set][i]);
    *bytes = (lamna_figure){s.trial->name, s.bytes + (double)written};
    return ok;
}
