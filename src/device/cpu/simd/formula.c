#include "device/cpu/simd/formula.h"

#include "device/cpu/simd/functions.h"
#include "device/cpu/simd/move.h"
#include "graph/picture.h"

#include <stdlib.h>

enum { SHORT_RUN = 4 };

static strided strided_of(const lamna_operand *operand, const lamna_cpu_call *call) {
    strided s = {operand->dtype, lamna_host_operand(operand, call->regions), operand->layout};
    lamna_layouts_coalesce(&s.layout, 1);
    return s;
}

static bool rounds_to_bytes(const formula *f) {
    return f->result.dtype == LAMNA_U8 && f->result.layout.shape.rank == 1 &&
           f->result.layout.strides[0] == 1 && f->terms->count == lamna_half_up.count &&
           memcmp(f->terms, &lamna_half_up, lamna_formula_bytes(f->terms)) == 0;
}

void formula_bind(formula *f, const lamna_cpu_call *call) {
    const lamna_dispatch *d = call->dispatch;
    f->terms = d->formula;
    f->result = strided_of(&d->result, call);
    f->rounds_to_bytes = rounds_to_bytes(f);
    for (size_t own = lamna_op_own_operands(d->op), i = own; i < d->operand_count; i++)
        f->operands[i - own] = strided_of(&d->operands[i], call);
}

// Walks a layout in row-major order, a run of its last axis at a time.
typedef struct {
    const lamna_layout *layout;
    int64_t index[LAMNA_MAX_RANK];
    int64_t at, stride, run; // the current element, and how many more lie `stride` apart
} cursor;

// Fills it in place: a copy of what was just written piecemeal would stall the processor.
INLINE void seek(cursor *c, const lamna_layout *layout, int64_t element) {
    int last = layout->shape.rank - 1;
    c->layout = layout;
    c->at = 0;
    for (int axis = last; axis > 0; axis--) {
        c->index[axis] = element % layout->shape.dims[axis];
        element /= layout->shape.dims[axis];
        c->at += c->index[axis] * layout->strides[axis];
    }
    c->index[0] = element;
    c->at += element * layout->strides[0];
    c->stride = layout->strides[last];
    c->run = layout->shape.dims[last] - c->index[last];
}

INLINE void next_run(cursor *c) {
    const lamna_layout *layout = c->layout;
    int axis = layout->shape.rank - 1;
    c->run = layout->shape.dims[axis];
    do {
        c->at -= c->index[axis] * layout->strides[axis];
        c->index[axis] = 0;
    } while (--axis >= 0 && c->index[axis] == layout->shape.dims[axis] - 1);
    if (axis < 0) return;
    c->index[axis]++;
    c->at += layout->strides[axis];
}

// Runs as short as a pixel's channels are too many to walk. Where the tile lies within one row of
// them, each lane works out its own place instead.
static bool read_short_runs(const strided *s, const cursor *c, int64_t count, float *buffer) {
    const int last = s->layout.shape.rank - 1;
    if (s->dtype != LAMNA_F32 || last == 0 || s->layout.shape.dims[last] > SHORT_RUN) return false;
    const int32_t run = (int32_t)s->layout.shape.dims[last], skipped = (int32_t)c->index[last];
    const int64_t pitch = s->layout.strides[last - 1];
    if (skipped + count > (s->layout.shape.dims[last - 1] - c->index[last - 1]) * run ||
        llabs(pitch) + llabs(c->stride) > INT32_MAX / (4 * TILE))
        return false;

    const float *data = (const float *)s->data + c->at - skipped * c->stride;
    const int32_t inverse = (1 << 16) / run + 1;
    for (int32_t i = 0; i < count; i += LANES) {
        const ivec element = clamped(lane_numbers() + i, 0, (int32_t)count - 1) + skipped;
        const ivec whole = element * inverse >> 16;
        const ivec at = whole * (int32_t)(pitch - run * c->stride) + element * (int32_t)c->stride;
        store(buffer + i, (vec)gather_quads(data, at, 4));
    }
    return true;
}

// Returns floats that may be read to the end of their last vector.
static const float *read_tile(const strided *s, int64_t first, int64_t count, float *buffer) {
    cursor c;
    seek(&c, &s->layout, first);
    if (c.stride == 1 && c.run >= count && count % LANES == 0)
        return floats_at(buffer, s->dtype, s->data, c.at, count);
    if (read_short_runs(s, &c, count, buffer)) return buffer;
    store(buffer + (count - 1) / LANES * LANES, splat(0));
    for (int64_t done = 0; done < count; done += c.run, next_run(&c))
        widen(buffer + done, s->dtype, s->data, c.at, c.stride, LAMNA_MIN(c.run, count - done));
    return buffer;
}

static void write_tile(const strided *s, int64_t first, int64_t count, const float *values) {
    cursor c;
    seek(&c, &s->layout, first);
    for (int64_t done = 0; done < count; done += c.run, next_run(&c))
        narrow(s->dtype, s->data, c.at, c.stride, values + done, LAMNA_MIN(c.run, count - done));
}

INLINE void sweep(lamna_fn fn, float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) store(out + i, apply(fn, load(a + i), load(b + i)));
}

// A case for each function, so that no loop holds a choice.
static void sweep_with(lamna_fn fn, float *out, const float *a, const float *b, int64_t count) {
#define CASE(name)                                                                                 \
    case LAMNA_FN_##name: sweep(LAMNA_FN_##name, out, a, b, count); break
    switch (fn) {
        CASE(FLOOR);
        CASE(ROUND);
        CASE(LESS);
        CASE(EXP);
        CASE(SIGMOID);
        CASE(RELU);
        CASE(SILU);
        CASE(GELU);
        CASE(ADD);
        CASE(SUB);
        CASE(MUL);
        CASE(DIV);
        CASE(MIN);
        CASE(MAX);
    default: sweep(fn, out, a, b, count);
    }
#undef CASE
}

static void run_tile(const formula *f, const float *own, int64_t first, int64_t count,
                     formula_scratch *scratch) {
    const float *values[LAMNA_MAX_TERMS], *value = own;
    for (int t = 0; t < f->terms->count; t++) {
        const lamna_term term = f->terms->terms[t];
        float *buffer = scratch->values[t];
        value = buffer;
        if (term.fn == LAMNA_FN_RESULT)
            value = own;
        else if (term.fn == LAMNA_FN_OPERAND)
            value = read_tile(&f->operands[term.a], first, count, buffer);
        else if (term.fn == LAMNA_FN_NUMBER)
            for (int64_t i = 0; i < count; i += LANES) store(buffer + i, splat(term.number));
        else
            sweep_with(term.fn, buffer, values[term.a],
                       values[lamna_fn_arity(term.fn) == 2 ? term.b : term.a], count);
        values[t] = value;
    }
    write_tile(&f->result, first, count, value);
}

void formula_run(const formula *f, const float *own, int64_t first, int64_t count,
                 formula_scratch *scratch) {
    int64_t done = 0;
    if (f->rounds_to_bytes)
        for (uint8_t *to = (uint8_t *)f->result.data + first; done + LANES <= count; done += LANES)
            store_bytes(to + done, within_a_byte(load(own + done) + 0.5F));
    for (; done < count; done += TILE)
        run_tile(f, own ? own + done : NULL, first + done, LAMNA_MIN(TILE, count - done), scratch);
}

// The operand that the term reads, if it varies along the last axis alone.
static const lamna_operand *per_channel(const lamna_dispatch *d, lamna_term term) {
    if (term.fn != LAMNA_FN_OPERAND) return NULL;
    const lamna_operand *operand = &d->operands[lamna_op_own_operands(d->op) + term.a];
    for (int axis = 0; axis < operand->layout.shape.rank - 1; axis++)
        if (operand->layout.strides[axis] && operand->layout.shape.dims[axis] > 1) return NULL;
    return operand;
}

// If `term` is fn(rest, a per-channel operand), in either order, moves it on to the rest.
static const lamna_operand *peel(const lamna_dispatch *d, lamna_term *term, lamna_fn fn) {
    if (term->fn != fn) return NULL;
    const lamna_term a = d->formula->terms[term->a], b = d->formula->terms[term->b];
    const lamna_operand *left = per_channel(d, a), *right = per_channel(d, b);
    if (left || right) *term = right ? a : b;
    return right ? right : left;
}

bool formula_is_affine(const lamna_dispatch *d, affine *out) {
    lamna_term term = d->formula->terms[d->formula->count - 1];
    affine found = {.activation = term.fn == LAMNA_FN_SILU ? LAMNA_FN_SILU : LAMNA_FN_NONE};
    if (found.activation) term = d->formula->terms[term.a];
    found.bias = peel(d, &term, LAMNA_FN_ADD);
    found.gain = peel(d, &term, LAMNA_FN_MUL);
    bool matches =
        term.fn == LAMNA_FN_RESULT && lamna_dtype_is_float(d->result.dtype) && !d->attributes.exact;
    *out = matches ? found : (affine){0};
    return matches;
}

static void read_channels(float *to, const lamna_operand *operand, float otherwise,
                          const lamna_cpu_call *call) {
    int64_t channels = lamna_operand_dim(&call->dispatch->result, -1);
    if (operand)
        widen(to, operand->dtype, lamna_host_operand(operand, call->regions), 0,
              operand->layout.strides[operand->layout.shape.rank - 1], channels);
    else
        widen(to, LAMNA_F32, &otherwise, 0, 0, channels);
}

void affine_read(const affine *a, const lamna_cpu_call *call, float *gain, float *bias) {
    read_channels(gain, a->gain, 1, call);
    read_channels(bias, a->bias, 0, call);
}
