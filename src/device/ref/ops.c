#include "device/ref/ops.h"

#include "base/thread.h"
#include "graph/cache.h"

#include <math.h>

static int64_t dim(const lamna_ref_tensor *tensor, int axis) {
    return tensor->shape.rank ? lamna_shape_dim(tensor->shape, axis) : 1;
}

static int64_t row_count(const lamna_ref_tensor *tensor) {
    return lamna_shape_count(tensor->shape) / dim(tensor, -1);
}

static double *row_of(const lamna_ref_tensor *tensor, int64_t row) {
    return tensor->data + row * dim(tensor, -1);
}

static double sigmoid(double a) {
    return 1 / (1 + exp(-a));
}

static double apply(lamna_fn fn, double a, double b) {
    switch (fn) {
    case LAMNA_FN_NEG: return -a;
    case LAMNA_FN_ABS: return fabs(a);
    case LAMNA_FN_FLOOR: return floor(a);
    case LAMNA_FN_ROUND: return rint(a);
    case LAMNA_FN_BYTE: return fmin(fmax(rint(a), 0), UINT8_MAX);
    case LAMNA_FN_EXP: return exp(a);
    case LAMNA_FN_SQRT: return sqrt(a);
    case LAMNA_FN_SIN: return sin(a);
    case LAMNA_FN_COS: return cos(a);
    case LAMNA_FN_TANH: return tanh(a);
    case LAMNA_FN_SIGMOID: return sigmoid(a);
    case LAMNA_FN_RELU: return a < 0 ? 0 : a;
    case LAMNA_FN_SILU: return a * sigmoid(a);
    case LAMNA_FN_GELU: return a * erfc(-a * M_SQRT1_2) / 2;
    case LAMNA_FN_QUICK_GELU: return a * sigmoid(1.702 * a);
    case LAMNA_FN_ADD: return a + b;
    case LAMNA_FN_SUB: return a - b;
    case LAMNA_FN_MUL: return a * b;
    case LAMNA_FN_DIV: return a / b;
    case LAMNA_FN_MIN: return a < b || isnan(a) ? a : b;
    case LAMNA_FN_MAX: return a > b || isnan(a) ? a : b;
    case LAMNA_FN_LESS: return a < b;
    default: return a;
    }
}

// Replaces a row of the op's own result with the formula's value.
static void formula_row(const lamna_ref_call *c, int64_t row) {
    const lamna_formula *formula = c->dispatch->formula;
    const lamna_ref_tensor *operands = c->in + lamna_op_own_operands(c->dispatch->op);
    double *out = row_of(&c->out, row), values[LAMNA_MAX_TERMS] = {0};
    for (int64_t i = 0; i < dim(&c->out, -1); i++) {
        for (int t = 0; t < formula->count; t++) {
            const lamna_term term = formula->terms[t];
            switch (term.fn) {
            case LAMNA_FN_RESULT: values[t] = out[i]; break;
            case LAMNA_FN_OPERAND: values[t] = row_of(&operands[term.a], row)[i]; break;
            case LAMNA_FN_NUMBER: values[t] = term.number; break;
            default: values[t] = apply(term.fn, values[term.a], values[term.b]); break;
            }
            if (c->dispatch->attributes.exact) values[t] = (float)values[t];
        }
        out[i] = values[formula->count - 1];
    }
}

static void sum_row(const lamna_ref_call *c, int64_t row) {
    const double *x = row_of(&c->in[0], row);
    for (int64_t i = 0; i < dim(&c->in[0], -1); i++) c->out.data[row] += x[i];
}

static void maximum_row(const lamna_ref_call *c, int64_t row) {
    const double *x = row_of(&c->in[0], row);
    double most = -INFINITY;
    for (int64_t i = 0; i < dim(&c->in[0], -1); i++) most = apply(LAMNA_FN_MAX, most, x[i]);
    c->out.data[row] = most;
}

typedef struct {
    double mean, deviation;
} spread;

// Of `rows` runs of `width` numbers that start `pitch` apart.
static spread spread_of(const double *x, int64_t rows, int64_t width, int64_t pitch,
                        const lamna_attributes *a) {
    double count = (double)(rows * width), mean = 0, variance = 0;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < width; i++) mean += x[r * pitch + i];
    mean = a->uncentred ? 0 : mean / count;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < width; i++) variance += pow(x[r * pitch + i] - mean, 2);
    return (spread){mean, sqrt(variance / count + a->epsilon)};
}

static void normalise(double *x, int64_t rows, int64_t width, int64_t pitch,
                      const lamna_attributes *a) {
    const spread s = spread_of(x, rows, width, pitch, a);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < width; i++)
            x[r * pitch + i] = (x[r * pitch + i] - s.mean) / s.deviation;
}

static void copy(double *to, const double *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

static void layer_norm_row(const lamna_ref_call *c, int64_t row) {
    int64_t channels = dim(&c->out, -1);
    copy(row_of(&c->out, row), row_of(&c->in[0], row), channels);
    normalise(row_of(&c->out, row), 1, channels, 0, &c->dispatch->attributes);
}

// x[N, ..., A] and y[N, ..., B] -> [N, ..., A + B]
static void group_norm_image(const lamna_ref_call *c, int64_t image) {
    const lamna_ref_tensor *x = &c->in[0], *y = &c->in[1];
    const lamna_attributes *a = &c->dispatch->attributes;
    int64_t pixels = row_count(&c->out) / dim(&c->out, 0), first = image * pixels;
    for (int64_t row = first; row < first + pixels; row++) {
        copy(row_of(&c->out, row), row_of(x, row), dim(x, -1));
        if (y->data) copy(row_of(&c->out, row) + dim(x, -1), row_of(y, row), dim(y, -1));
    }
    int64_t channels = dim(&c->out, -1), width = channels / a->groups;
    for (int64_t group = 0; group < a->groups; group++)
        normalise(row_of(&c->out, first) + group * width, pixels, width, channels, a);
}

static void gather_row(const lamna_ref_call *c, int64_t row) {
    const lamna_ref_tensor *table = &c->in[0];
    int64_t index = (int64_t)fmin(fmax(c->in[1].data[row], 0), (double)dim(table, 0) - 1);
    copy(row_of(&c->out, row), row_of(table, index), dim(table, -1));
}

typedef struct {
    int64_t n, y, x;
} position;

// Of a row of image[N, H, W, C], and back.
static position position_of(const lamna_ref_tensor *image, int64_t row) {
    int64_t height = dim(image, 1), width = dim(image, 2);
    return (position){row / width / height, row / width % height, row % width};
}

static const double *pixel_at(const lamna_ref_tensor *image, position p) {
    return row_of(image, (p.n * dim(image, 1) + p.y) * dim(image, 2) + p.x);
}

static void upsample_row(const lamna_ref_call *c, int64_t row) {
    const lamna_ref_tensor *x = &c->in[0];
    position p = position_of(&c->out, row);
    p.y = lamna_nearest(p.y, dim(x, 1), dim(&c->out, 1));
    p.x = lamna_nearest(p.x, dim(x, 2), dim(&c->out, 2));
    copy(row_of(&c->out, row), pixel_at(x, p), dim(x, -1));
}

// Eight running sums, so that the additions overlap. Tests spend their time here, so sanitizers
// leave it alone: it only reads whole rows.
__attribute__((no_sanitize("address", "undefined"))) static double
dot(const double *x, const double *y, int64_t count) {
    double sums[8] = {0}, total = 0;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
#pragma GCC unroll 8
        for (int lane = 0; lane < 8; lane++) sums[lane] += x[i + lane] * y[i + lane];
    for (; i < count; i++) total += x[i] * y[i];
    for (int lane = 0; lane < 8; lane++) total += sums[lane];
    return total;
}

// x[..., K] . w[O, K]
static double matmul_product(const lamna_ref_call *c, int64_t row, int64_t o) {
    const lamna_ref_tensor *x = &c->in[LAMNA_X];
    return dot(row_of(x, row), row_of(&c->in[LAMNA_W], o), dim(x, -1));
}

// x[N, H, W, C] . w[O, kh, kw, C]
static double conv_product(const lamna_ref_call *c, int64_t row, int64_t o) {
    const lamna_ref_tensor *x = &c->in[LAMNA_X], *w = &c->in[LAMNA_W];
    const lamna_attributes *a = &c->dispatch->attributes;
    position centre = position_of(&c->out, row);
    if (a->doubles) {
        o += (centre.y % 2 * 2 + centre.x % 2) * dim(&c->out, -1);
        centre = (position){centre.n, (centre.y + 1) / 2, (centre.x + 1) / 2};
    }
    double sum = 0;
    for (position tap = {.n = o}; tap.y < dim(w, 1); tap.y++)
        for (tap.x = 0; tap.x < dim(w, 2); tap.x++) {
            position p = {centre.n, centre.y * a->stride - a->pad + tap.y,
                          centre.x * a->stride - a->pad + tap.x};
            if (p.y >= 0 && p.y < dim(x, 1) && p.x >= 0 && p.x < dim(x, 2))
                sum += dot(pixel_at(x, p), pixel_at(w, tap), dim(x, -1));
        }
    return sum;
}

static double biased_product(const lamna_ref_call *c, int64_t row, int64_t o, double scale) {
    const lamna_ref_tensor *bias = &c->in[LAMNA_BIAS], *image_bias = &c->in[LAMNA_IMAGE_BIAS];
    double y =
        c->dispatch->op == LAMNA_OP_CONV ? conv_product(c, row, o) : matmul_product(c, row, o);
    y *= scale;
    if (c->in[LAMNA_GAIN].data) y *= c->in[LAMNA_GAIN].data[o];
    for (int i = 0; i < c->dispatch->attributes.shortcuts; i++) {
        const lamna_ref_tensor *x = &c->in[LAMNA_SHORTCUT + 2 * i];
        y += dot(row_of(x, row), row_of(x + 1, o), dim(x, -1));
    }
    if (bias->data) y += bias->data[o];
    if (image_bias->data) y += row_of(image_bias, row * dim(&c->out, 0) / row_count(&c->out))[o];
    return y;
}

// Adds to `out` what q makes of the keys in k[0] and the values in k[1], of one image and one head,
// up to `end`.
static void attend(const double *q, const lamna_ref_tensor *k, position end, double scale,
                   double *out) {
    const int64_t size = dim(k, -1);
    double most = -INFINITY, total = 0;
    position key = end;
    for (key.y = 0; key.y < end.y; key.y++)
        most = fmax(most, scale * dot(q, pixel_at(k, key), size));
    for (key.y = 0; key.y < end.y; key.y++) {
        double weight = exp(scale * dot(q, pixel_at(k, key), size) - most);
        const double *value = pixel_at(k + 1, key);
        for (int64_t d = 0; d < size; d++) out[d] += weight * value[d];
        total += weight;
    }
    for (int64_t d = 0; d < size; d++) out[d] /= total;
}

// Replaces each head of a row of queries.
static void attend_to_prompt(const lamna_ref_call *c, int64_t row) {
    const lamna_ref_tensor *k = &c->in[LAMNA_PROMPT_KEYS];
    for (position end = {row * dim(k, 0) / row_count(&c->out), dim(k, 1)}; end.x < dim(k, 2);
         end.x++) {
        double *q = row_of(&c->out, row) + end.x * LAMNA_PROMPT_DEPTH,
               out[LAMNA_PROMPT_DEPTH] = {0};
        attend(q, k, end, 1 / sqrt(LAMNA_PROMPT_DEPTH), out);
        copy(q, out, LAMNA_PROMPT_DEPTH);
    }
}

static void contraction_row(const lamna_ref_call *c, int64_t row) {
    const lamna_attributes *a = &c->dispatch->attributes;
    const lamna_ref_tensor *residual = &c->in[LAMNA_RESIDUAL];
    const lamna_ref_tensor *x = &c->in[LAMNA_X];
    double *out = row_of(&c->out, row), scale = a->scale;
    if (a->measured) scale /= spread_of(row_of(x, row), 1, dim(x, -1), 0, a).deviation;
    for (int64_t o = 0, width = dim(&c->out, -1); o < width; o++) {
        double y = biased_product(c, row, o, scale);
        out[o] = a->gated ? y * apply(a->activation, biased_product(c, row, width + o, scale), 0)
                          : apply(a->activation, y, 0);
        if (residual->data) out[o] += row_of(residual, row)[o];
    }
    if (a->attends) attend_to_prompt(c, row);
}

// q[B, T, heads, D], k and v[B, S, heads, D]; a row is one head of one query.
static void attention_row(const lamna_ref_call *c, int64_t row) {
    const lamna_attributes *a = &c->dispatch->attributes;
    position end = position_of(&c->out, row);
    end.y = a->causal ? end.y + 1 : dim(&c->in[1], 1);
    attend(row_of(&c->in[0], row), &c->in[1], end, a->scale, row_of(&c->out, row));
}

// Channel `d` of one of a step's heads [T, heads, D], turned by its token's first or second angles.
static double turned(const lamna_ref_call *c, int64_t head, int which, int64_t d) {
    const lamna_ref_tensor *heads = &c->in[LAMNA_HEADS];
    const int64_t half = dim(heads, -1) / 2, token = head / dim(heads, 1);
    const bool interleaved = c->dispatch->attributes.interleaved;
    const bool second = interleaved ? d % 2 : d >= half;
    const int64_t pair = interleaved ? d / 2 : d - second * half, gap = interleaved ? 1 : half;
    const double *x = row_of(heads, head), *turns = row_of(&c->in[LAMNA_TURNS], 2 * token + which);
    return x[d] * turns[pair] + (second ? x[d - gap] : -x[d + gap]) * turns[half + pair];
}

// Here the cache has the order that its shape says. `kind` is 0 for keys and 1 for values.
static int64_t cache_row(const lamna_ref_call *c, int kind, int64_t head, int64_t place) {
    const lamna_ref_tensor *cache = &c->in[LAMNA_CACHE];
    return (kind * dim(cache, 1) + head) * dim(cache, 2) +
           lamna_cache_slot(place, c->dispatch->attributes.sinks, dim(cache, 2));
}

static void cache_write(const lamna_ref_call *c, int64_t part) {
    (void)part;
    const int64_t heads = dim(&c->out, 1), size = dim(&c->out, -1);
    const double *span = c->in[LAMNA_SPAN].data;
    copy(c->out.data, c->in[LAMNA_CACHE].data, lamna_shape_count(c->out.shape));
    for (int64_t i = 0; i < (int64_t)span[1] * heads; i++) {
        const int64_t place = (int64_t)span[0] + i / heads;
        double *key = row_of(&c->out, cache_row(c, 0, i % heads, place));
        for (int64_t d = 0; d < size; d++) key[d] = turned(c, i, 0, d);
        copy(row_of(&c->out, cache_row(c, 1, i % heads, place)), row_of(&c->in[LAMNA_VALUES], i),
             size);
    }
}

// A row is one head of one query.
static void cache_attention_row(const lamna_ref_call *c, int64_t row) {
    const lamna_ref_tensor *cache = &c->in[LAMNA_CACHE];
    const lamna_attributes *a = &c->dispatch->attributes;
    const int64_t heads = dim(&c->out, 1), size = dim(&c->out, -1), token = row / heads;
    const int64_t own = (int64_t)c->in[LAMNA_SPAN].data[0] + token;
    const int64_t head = row % heads * dim(cache, 1) / heads;
    if (token >= (int64_t)c->in[LAMNA_SPAN].data[1]) return;

    double q[2][LAMNA_DEEPEST_CACHED_HEAD], most = -INFINITY, total = 0;
    double *out = row_of(&c->out, row);
    for (int64_t d = 0; d < 2 * size; d++)
        q[d / size][d % size] = turned(c, row, d >= size, d % size);
    for (int64_t seen = 0; seen <= own; seen++) {
        if (seen >= a->sinks) seen = LAMNA_MAX(seen, own - a->window + 1);
        const double *key = row_of(cache, cache_row(c, 0, head, seen));
        const double *value = row_of(cache, cache_row(c, 1, head, seen));
        const double logit = a->scale * dot(q[seen < a->sinks], key, size);
        const double fade = exp(fmin(most - logit, 0)), weight = exp(fmin(logit - most, 0));
        for (int64_t d = 0; d < size; d++) out[d] = out[d] * fade + weight * value[d];
        total = total * fade + weight;
        most = fmax(most, logit);
    }
    for (int64_t d = 0; d < size; d++) out[d] /= total;
}

typedef void part_function(const lamna_ref_call *, int64_t part);

static part_function *const functions[LAMNA_OP_COUNT] = {
    [LAMNA_OP_SUM] = sum_row,
    [LAMNA_OP_MAXIMUM] = maximum_row,
    [LAMNA_OP_LAYER_NORM] = layer_norm_row,
    [LAMNA_OP_GROUP_NORM] = group_norm_image,
    [LAMNA_OP_GATHER] = gather_row,
    [LAMNA_OP_UPSAMPLE] = upsample_row,
    [LAMNA_OP_MATMUL] = contraction_row,
    [LAMNA_OP_CONV] = contraction_row,
    [LAMNA_OP_ATTENTION] = attention_row,
    [LAMNA_OP_CACHE_WRITE] = cache_write,
    [LAMNA_OP_CACHE_ATTENTION] = cache_attention_row,
    [LAMNA_OP_FILTER] = lamna_ref_filter_pixel,
    [LAMNA_OP_WARP] = lamna_ref_warp_pixel,
    [LAMNA_OP_FLOOD] = lamna_ref_flood_image,
};

typedef struct {
    const lamna_ref_call *call;
    part_function *function;
} sweep;

static void run_part(void *context, size_t part) {
    const sweep *s = context;
    s->function(s->call, (int64_t)part);
}

bool lamna_ref_compute(const lamna_ref_call *call, size_t threads, lamna_error *err) {
    lamna_op op = call->dispatch->op;
    if (!functions[op] && op != LAMNA_OP_MAP)
        return lamna_fail(err, LAMNA_INTERNAL, "ref cannot run a %s", lamna_op_name(op));

    size_t rows = (size_t)row_count(&call->out);
    size_t parts =
        op == LAMNA_OP_GROUP_NORM || op == LAMNA_OP_FLOOD ? (size_t)dim(&call->out, 0) : rows;
    if (op == LAMNA_OP_CACHE_WRITE) parts = 1;
    if (functions[op]) lamna_parallel(parts, threads, run_part, &(sweep){call, functions[op]});
    if (lamna_op_has_formula(op))
        lamna_parallel(rows, threads, run_part, &(sweep){call, formula_row});
    return true;
}
