// Filters. Going down, a vector's lanes are neighbours in a row. Going across they are rows, so
// that there too each tap is one load, whatever the channels and the ratio.
#include "graph/picture.h"

#include "device/cpu/simd/formula.h"
#include "device/cpu/simd/move.h"

enum {
    BAND = 16,          // rows of a task, going down
    STREAMS = 12,       // of the source's rows that are read side by side
    ABREAST = 4,        // vectors whose sums hide each other's latency
    STRETCH = 4 * TILE, // elements of a row that are summed at a time
    WINDOW = 256,       // elements of the source's rows that are turned at a time
};

typedef struct {
    formula formula;
    lamna_dtype dtype;
    const void *source;
    const int32_t *starts;
    const float *weights;
    int64_t taps, from, to; // along the axis
    int64_t channels, lines;
    int64_t pitch, length; // of a row of the source, and of the result
} job;

typedef struct {
    formula_scratch formula;
    vec window[WINDOW], sums[TILE];
    float rows[LANES][TILE + LANES], line[STRETCH];
} workspace;

static lamna_cpu_scratch scratch(const lamna_dispatch *dispatch, int threads) {
    (void)dispatch, (void)threads;
    return (lamna_cpu_scratch){.per_thread = sizeof(workspace)};
}

INLINE int64_t start_of(const job *j, int64_t output) {
    return LAMNA_MIN(LAMNA_MAX(j->starts[output], 0), j->from - j->taps);
}

// Going down.

// Adds taps from `first` on to `count` sums, whose first tap is element `at` of the source.
INLINE void add_rows(const job *j, lamna_dtype dtype, const float *weights, int64_t first,
                     int64_t at, int64_t count, float *out) {
    vec sums[ABREAST];
    UNROLL (int64_t v = 0; v < ABREAST; v++) sums[v] = first ? load(out + v * LANES) : splat(0);
    for (int64_t t = first; t < LAMNA_MIN(first + STREAMS, j->taps); t++)
        UNROLL (int64_t v = 0; v < ABREAST; v++)
            if (v * LANES < count)
                sums[v] +=
                    weights[t * j->to] *
                    load_any(dtype, j->source, at + t * j->pitch + v * LANES, count - v * LANES);
    UNROLL (int64_t v = 0; v < ABREAST; v++) store(out + v * LANES, sums[v]);
}

static void sum_down(const job *j, const float *weights, int64_t at, int64_t count, float *out) {
    const int64_t step = (int64_t)ABREAST * LANES;
    for (int64_t tap = 0; tap < j->taps; tap += STREAMS)
        for (int64_t i = 0; i < count; i += step)
            if (j->dtype == LAMNA_U8 && i + step <= count)
                add_rows(j, LAMNA_U8, weights, tap, at + i, step, out + i);
            else
                add_rows(j, j->dtype, weights, tap, at + i, count - i, out + i);
}

static void filter_down(const void *context, int64_t band, void *own) {
    const job *j = context;
    workspace *w = own;
    for (int64_t line = band * BAND; line < LAMNA_MIN((band + 1) * BAND, j->lines); line++) {
        const int64_t y = line % j->to, top = line / j->to * j->from + start_of(j, y);
        for (int64_t i = 0; i < j->length; i += STRETCH) {
            const int64_t count = LAMNA_MIN(STRETCH, j->length - i);
            sum_down(j, j->weights + y, top * j->pitch + i, count, w->line);
            formula_run(&j->formula, w->line, line * j->length + i, count, &w->formula);
        }
    }
}

// Going across.

// window[i] gets element at + i of each of those rows. Bytes are turned four at a time.
static void turn_window(const job *j, int64_t at, int64_t rows, int64_t count, vec *window) {
    const bool is_bytes = j->dtype == LAMNA_U8;
    for (int64_t i = 0; i < count; i += is_bytes ? 4 * LANES : LANES) {
        vec square[LANES];
        UNROLL (int row = 0; row < LANES; row++) {
            const int64_t from = at + LAMNA_MIN(row, rows - 1) * j->pitch + i;
            square[row] = is_bytes ? (vec)load_quads((const uint8_t *)j->source + from, count - i)
                                   : load_any(j->dtype, j->source, from, count - i);
        }
        transpose_square(square);
        UNROLL (int64_t k = 0; k < LANES; k++)
            if (is_bytes)
                UNROLL (int b = 0; b < 4; b++) window[i + 4 * k + b] = byte_of((uvec)square[k], b);
            else
                window[i + k] = square[k];
    }
}

// Pixels from `first` up to `end`.
typedef struct {
    int64_t first, end;
} span;

// Adds to each output those of its taps that lie in the window.
INLINE void add_columns(const job *j, int channels, span outputs, span inputs, workspace *w) {
    vec *out = w->sums;
    for (int64_t x = outputs.first; x < outputs.end; x++, out += channels) {
        const int64_t start = start_of(j, x), end = LAMNA_MIN(start + j->taps, inputs.end);
        if (start >= inputs.end || end <= inputs.first) continue;
        vec sums[LAMNA_MAX_CHANNELS];
        UNROLL (int c = 0; c < channels; c++) sums[c] = start < inputs.first ? out[c] : splat(0);
        for (int64_t i = LAMNA_MAX(start, inputs.first); i < end; i++)
            UNROLL (int c = 0; c < channels; c++)
                sums[c] += j->weights[(i - start) * j->to + x] *
                           w->window[(i - inputs.first) * channels + c];
        UNROLL (int c = 0; c < channels; c++) out[c] = sums[c];
    }
}

static void sum_across(const job *j, int64_t line, int64_t rows, span outputs, workspace *w) {
    span all = {j->from, 0};
    for (int64_t x = outputs.first; x < outputs.end; x++)
        all = (span){LAMNA_MIN(all.first, start_of(j, x)),
                     LAMNA_MAX(all.end, start_of(j, x) + j->taps)};
    for (span in = {0, all.first}; in.end < all.end;) {
        in = (span){in.end, LAMNA_MIN(in.end + WINDOW / j->channels, all.end)};
        turn_window(j, line * j->pitch + in.first * j->channels, rows,
                    (in.end - in.first) * j->channels, w->window);
        switch (j->channels) {
        case 1: add_columns(j, 1, outputs, in, w); break;
        case 2: add_columns(j, 2, outputs, in, w); break;
        case 3: add_columns(j, 3, outputs, in, w); break;
        default: add_columns(j, 4, outputs, in, w);
        }
    }
}

static void filter_across(const void *context, int64_t band, void *own) {
    const job *j = context;
    workspace *w = own;
    const int64_t line = band * LANES, rows = LAMNA_MIN(LANES, j->lines - line);
    for (span out = {0}; out.end < j->to;) {
        out = (span){out.end, LAMNA_MIN(out.end + TILE / LAMNA_MAX_CHANNELS, j->to)};
        const int64_t count = (out.end - out.first) * j->channels;
        sum_across(j, line, rows, out, w);
        transpose((matrix){LAMNA_F32, w->rows, 0, LAMNA_COUNT(w->rows[0])},
                  (matrix){LAMNA_F32, w->sums, 0, LANES}, count, LANES);
        for (int64_t row = 0; row < rows; row++)
            formula_run(&j->formula, w->rows[row],
                        (line + row) * j->length + out.first * j->channels, count, &w->formula);
    }
}

static void run(const lamna_cpu_call *call) {
    const lamna_dispatch *d = call->dispatch;
    const int64_t *from = d->operands[0].layout.shape.dims, *to = d->result.layout.shape.dims;
    const int axis = d->attributes.axis;
    job j = {
        .dtype = d->operands[0].dtype,
        .source = lamna_cpu_operand(call, 0),
        .starts = lamna_cpu_operand(call, 1),
        .weights = lamna_cpu_operand(call, 2),
        .taps = lamna_operand_dim(&d->operands[2], 0),
        .from = from[axis],
        .to = to[axis],
        .channels = to[3],
        .lines = to[0] * to[1],
        .pitch = from[2] * from[3],
        .length = to[2] * to[3],
    };
    formula_bind(&j.formula, call);
    if (axis == 1)
        lamna_cpu_for(call, lamna_ceil_div(j.lines, BAND), filter_down, &j);
    else
        lamna_cpu_for(call, lamna_ceil_div(j.lines, LANES), filter_across, &j);
}

const lamna_cpu_kernel filter_kernel = {"lines", run, scratch};
