// Warps. A vector's lanes are neighbouring pixels of the result. Every step must round to f32, so
// this file alone is compiled without fused multiply-adds.
#include "graph/picture.h"

#include "device/cpu/simd/formula.h"
#include "device/cpu/simd/functions.h"
#include "device/cpu/simd/move.h"

enum {
    BAND = 16,  // rows of a task, which read nearly the same pixels
    RUN = TILE, // pixels that go to the formula at a time
};

typedef struct {
    const lamna_cpu_call *call;
    formula formula;
} job;

typedef struct {
    formula_scratch formula;
    float pixels[(RUN + 1) * LAMNA_MAX_CHANNELS];
} workspace;

typedef struct {
    lamna_dtype dtype;
    const void *data;
    int32_t size;                 // of the whole operand
    int32_t first, width, height; // a width of 0 marks a bad record
    unsigned rules;
} source;

static lamna_cpu_scratch scratch(const lamna_dispatch *dispatch, int threads) {
    (void)dispatch, (void)threads;
    return (lamna_cpu_scratch){.per_thread = sizeof(workspace)};
}

static source source_of(const lamna_cpu_call *call, int64_t image) {
    const lamna_operand *x = &call->dispatch->operands[LAMNA_WARP_SOURCE];
    const uint32_t *records = lamna_cpu_operand(call, LAMNA_WARP_RECORDS);
    const int64_t *dims = x->layout.shape.dims;
    source s = {x->dtype, lamna_cpu_operand(call, LAMNA_WARP_SOURCE),
                (int32_t)lamna_shape_count(x->layout.shape),
                .rules = (unsigned)call->dispatch->attributes.sampling};
    if (!records) {
        s.first = (int32_t)(image % dims[0] * (s.size / dims[0]));
        s.width = (int32_t)dims[2], s.height = (int32_t)dims[1];
    } else if (lamna_warp_record_fits(records += image * 3, s.size)) {
        s.first = (int32_t)records[0];
        s.width = (int32_t)records[1], s.height = (int32_t)records[2];
    }
    return s;
}

// Where each lane's coordinate falls along one axis: between `first` and the next pixel.
typedef struct {
    vec first, weights[2];
} place;

INLINE place locate(const float *map_row, vec x, float y) {
    const vec exact = map_row[0] * x + map_row[1] * y + map_row[2], first = round_down(exact);
    return (place){first, {1 - (exact - first), exact - first}};
}

INLINE vec weigh(unsigned rules, vec value, place across, place down, int tap) {
    const vec wx = across.weights[tap % 2], wy = down.weights[tap / 2];
    return rules & LAMNA_WARP_IN_TURN ? value * wx * wy : value * (wx * wy);
}

// The nearest pixel to that tap. Clears the lanes of `counts` where the tap is not read.
INLINE ivec nearest_pixel(place p, int tap, int32_t size, unsigned rules, ivec *counts) {
    const ivec first = saturated(p.first), at = clamped(first, -tap, size - 1 - tap);
    *counts &= rules & LAMNA_WARP_CLAMPS ? magnitude(p.first) < 1e12F : at == first;
    return at + tap;
}

// A byte comes with three more, so at the operand's end its load starts early.
INLINE vec read_channel(const source *s, ivec at) {
    if (s->dtype == LAMNA_F32) return (vec)gather_quads(s->data, at, 4);
    if (s->dtype == LAMNA_U8 && s->size >= 4) {
        const ivec safe = clamped(at, 0, s->size - 4);
        return byte_of(gather_quads(s->data, safe, 1) >> (uvec)(at - safe) * 8, 0);
    }
    vec values = {0};
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = (float)lamna_number_load(s->dtype, s->data, (size_t)at[lane]);
    return values;
}

static void sample_anywhere(const source *s, int channels, place across, place down, vec *sums) {
    UNROLL (int tap = 0; tap < 4; tap++) {
        ivec counts = ~(ivec){0};
        const ivec x = nearest_pixel(across, tap % 2, s->width, s->rules, &counts);
        const ivec y = nearest_pixel(down, tap / 2, s->height, s->rules, &counts);
        const ivec at = s->first + (y * s->width + x) * channels;
        for (int c = 0; c < channels; c++)
            sums[c] +=
                (vec)(counts & (ivec)weigh(s->rules, read_channel(s, at + c), across, down, tap));
    }
}

// Where all taps lie in a picture of bytes, and eight bytes can be read from each, one load has two
// pixels. Returns false elsewhere.
INLINE bool sample_inside(const source *s, int channels, place across, place down, vec *sums) {
    const ivec x = saturated(across.first), y = saturated(down.first);
    if (!is_all((x >= 0) & (x < s->width - 1) & (y >= 0) & (y < s->height - 1))) return false;
    const int32_t pitch = s->width * channels;
    const ivec at = s->first + y * pitch + x * channels;
    if (!is_all(at <= s->size - pitch - 8)) return false;

    fetch_soon(s->data, at[0] + (int64_t)2 * pitch);
    fetch_soon(s->data, at[LANES / 2] + (int64_t)2 * pitch);
    UNROLL (int row = 0; row < 2; row++) {
        uvec quads[2];
        gather_octets((const uint8_t *)s->data + (int64_t)row * pitch, at, quads);
        UNROLL (int i = 0; i < 2 * channels; i++)
            sums[i % channels] +=
                weigh(s->rules, byte_of(quads[i / 4], i % 4), across, down, 2 * row + i / channels);
    }
    return true;
}

// From a vector for each channel to pixels. It may write a few floats more.
INLINE void store_pixels(float *out, int channels, const vec sums[LAMNA_MAX_CHANNELS]) {
    const vec even[] = {zip_low(sums[0], sums[2]), zip_high(sums[0], sums[2])};
    const vec odd[] = {zip_low(sums[1], sums[3]), zip_high(sums[1], sums[3])};
    const vec pixels[] = {zip_low(even[0], odd[0]), zip_high(even[0], odd[0]),
                          zip_low(even[1], odd[1]), zip_high(even[1], odd[1])};
    if (channels == 1)
        store(out, sums[0]);
    else
        UNROLL (int64_t i = 0; i < LANES; i++)
            memcpy(out + i * channels, (const float *)pixels + i * 4, 4 * sizeof *out);
}

INLINE void sample_as(source s, int channels, const float *map, const float *xs, float y,
                      int64_t count, float *out) {
    for (int64_t i = 0; i < count; i += LANES, out += (int64_t)LANES * channels) {
        const vec x = load_as(LAMNA_F32, xs, i, count - i);
        const place across = locate(map, x, y), down = locate(map + 3, x, y);
        vec sums[LAMNA_MAX_CHANNELS] = {0};
        if (s.dtype == LAMNA_U8 && sample_inside(&s, channels, across, down, sums)) {
            store_pixels(out, channels, sums);
        } else {
            // Not `sums`, which stay in registers only while no call takes their address.
            vec others[LAMNA_MAX_CHANNELS] = {0};
            if (s.width) sample_anywhere(&s, channels, across, down, others);
            store_pixels(out, channels, others);
        }
    }
}

static void sample(source s, int64_t channels, const float *map, const float *xs, float y,
                   int64_t count, float *out) {
    switch (channels) {
    case 1: sample_as(s, 1, map, xs, y, count, out); break;
    case 2: sample_as(s, 2, map, xs, y, count, out); break;
    case 3: sample_as(s, 3, map, xs, y, count, out); break;
    default: sample_as(s, 4, map, xs, y, count, out);
    }
}

static void warp_band(const void *context, int64_t band, void *own) {
    const job *j = context;
    workspace *w = own;
    const int64_t *to = j->call->dispatch->result.layout.shape.dims;
    const float *maps = lamna_cpu_operand(j->call, LAMNA_WARP_MAPS);
    const float *grid = lamna_cpu_operand(j->call, LAMNA_WARP_GRID);
    for (int64_t line = band * BAND; line < LAMNA_MIN((band + 1) * BAND, to[0] * to[1]); line++) {
        const source s = source_of(j->call, line / to[1]);
        for (int64_t x = 0; x < to[2]; x += RUN) {
            const int64_t count = LAMNA_MIN(RUN, to[2] - x);
            sample(s, to[3], maps + line / to[1] * 6, grid + x, grid[to[2] + line % to[1]], count,
                   w->pixels);
            formula_run(&j->formula, w->pixels, (line * to[2] + x) * to[3], count * to[3],
                        &w->formula);
        }
    }
}

static void run(const lamna_cpu_call *call) {
    const int64_t *dims = call->dispatch->result.layout.shape.dims;
    job j = {call};
    formula_bind(&j.formula, call);
    lamna_cpu_for(call, lamna_ceil_div(dims[0] * dims[1], BAND), warp_band, &j);
}

const lamna_cpu_kernel warp_kernel = {"lines", run, scratch};
