// The operations, with the meaning that every back end gives them.
//
// Whatever the types of its operands, an op computes in at least f32 and rounds when it stores.
// A store to an integer type or to fp8 rounds to nearest even and saturates.
//
// A gather's table and a matmul's weights may be `mixed`: narrower floats than the result, or
// quantised. Against quantised weights a matmul may round each 32 neighbours of x to integers of
// eight bits or more, times one scale.
#pragma once

#include "graph/type.h"

typedef enum {
    // Leaves.
    LAMNA_OP_INPUT,
    LAMNA_OP_WEIGHT,
    LAMNA_OP_CONSTANT,

    // These three become layouts and copies, so no back end meets them.
    LAMNA_OP_VIEW,   // x through a layout
    LAMNA_OP_CONCAT, // any number of operands along `axis`
    LAMNA_OP_PASTE,  // a picture, with a smaller one in the place of its pixels from `corner` on

    // These end in a formula. Their own operands come first, then the formula's.
    LAMNA_OP_MAP,        // the formula alone, element by element
    LAMNA_OP_FILTER,     // weighs neighbours along one axis of a picture: see graph/picture.h
    LAMNA_OP_WARP,       // samples a picture through affine maps: see graph/picture.h
    LAMNA_OP_SUM,        // x[..., C] -> [..., 1]
    LAMNA_OP_MAXIMUM,    // x[..., C] -> [..., 1]
    LAMNA_OP_LAYER_NORM, // x[..., C]: (x - mean) / sqrt(variance + epsilon) along C; where it is
                         // `uncentred`, the mean is taken as 0, which makes it an RMS norm
    LAMNA_OP_GROUP_NORM, // x[N, ..., A] and, if present, y[N, ..., B] joined as C = A + B channels:
                         // the same, over each image and each of `groups` runs of channels

    LAMNA_OP_GATHER,   // table[V, C], i32 indices[...] (clamped to the table) -> [..., C]
    LAMNA_OP_UPSAMPLE, // x[N, h, w, C] -> [N, H, W, C]; see lamna_nearest()
    LAMNA_OP_FLOOD,    // spreads marks through connected pixels: see graph/picture.h
    LAMNA_OP_CANNY,    // see graph/picture.h. Only a target with a kernel for it meets this,
    LAMNA_OP_RESAMPLE, // and these two filters in one: see compile/pictures.h
    LAMNA_OP_CUSTOM,   // a kernel of the caller's own: see graph/custom.h

    // Contractions. Their operands, LAMNA_X to LAMNA_RESIDUAL, have the result's dtype.
    //   y = scale * (x . w) + bias + image_bias
    //   out = activation(y) + residual, or if gated: y[..., :O/2] * activation(y[..., O/2:])
    // Where x and w are fp8, the result is f16 or fp8, and the other operands are f16.
    // A conv that `doubles` has w[2 * 2 * O, 2, 2, C], stride 1 and pad 1, and gives
    // [N, 2H, 2W, O]: its pixel (2i + a, 2j + b) is window (i + a, j + b) times w's part (a, b).
    // A conv's `shortcuts` are matmuls without a scale, which add to y. It then has no residual.
    // A matmul that `attends` has only a scale and a bias. It takes y[B, ..., heads * D] for the
    // queries of an attention with a scale of 1 / sqrt(D), and gives that attention's result.
    LAMNA_OP_MATMUL, // x[..., K], w[O, K] -> [..., O]
    LAMNA_OP_CONV,   // x[N, H, W, C], w[O, kh, kw, C] -> [N, H', W', O]; zeros pad all four sides

    // q[B, T, heads, D], k and v[B, S, heads, D] -> softmax(scale * q . k) . v, shaped like q.
    // If causal, then S = T and query t sees keys 0 to t. Logits never leave f32.
    LAMNA_OP_ATTENTION,

    // A cache of keys and values; graph/cache.h defines both ops and their operands.
    LAMNA_OP_CACHE_WRITE, // in place: the only op whose result is the memory of an operand
    LAMNA_OP_CACHE_ATTENTION,

    // Quantised w[O, K] as floats, anew in each step, for a target that cannot multiply by it.
    LAMNA_OP_UNPACK,

    // A contraction's dense weights, in the layout that the target prefers (lamna_target.pack).
    LAMNA_OP_PACK,
    LAMNA_OP_COUNT
} lamna_op;

// A contraction's operands. The last three may be absent.
enum {
    LAMNA_X,
    LAMNA_W,
    LAMNA_BIAS,       // [O]
    LAMNA_IMAGE_BIAS, // [N, O], where N is the result's first dimension
    LAMNA_RESIDUAL,   // shaped like the result
    LAMNA_CONTRACTION_OPERANDS,
    LAMNA_GAIN = LAMNA_CONTRACTION_OPERANDS, // [O], a factor of x . w; only where they are fp8
    LAMNA_PROMPT_KEYS,                       // [B, S, heads, D], only where it `attends`
    LAMNA_PROMPT_VALUES,
    LAMNA_SHORTCUT, // and those after it: an x and a w for each of its `shortcuts`
};

enum { LAMNA_MOST_SHORTCUTS = 2 };

// Of a matmul that attends: D, the largest S, and what an image's rows are a multiple of.
enum { LAMNA_PROMPT_DEPTH = 64, LAMNA_PROMPT_LENGTH = 80, LAMNA_PROMPT_ROWS = 64 };

// What a contraction leaves behind its result in memory, so that the norm after it need not read
// the result twice: sums and sums of squares, in f32.
typedef enum {
    LAMNA_MOMENTS_NONE,
    LAMNA_MOMENTS_OF_ROWS,    // each in up to LAMNA_ROW_PARTS parts
    LAMNA_MOMENTS_OF_COLUMNS, // of each two neighbours, in bands of LAMNA_BAND_ROWS rows
} lamna_moments;

enum { LAMNA_LARGEST_FP8 = 448 }; // in E4M3, whose least number with all four bits is 1/64
enum { LAMNA_ROW_PARTS = 8, LAMNA_BAND_ROWS = 64 };

size_t lamna_moments_bytes(lamna_shape result, lamna_moments moments);

typedef enum {
    LAMNA_FN_NONE,
    // What a formula starts from.
    LAMNA_FN_RESULT,  // the op's own result; never in a map
    LAMNA_FN_OPERAND, // the formula's operand number `a`, broadcast to the result's shape
    LAMNA_FN_NUMBER,
    // Functions of term `a`.
    LAMNA_FN_NEG,
    LAMNA_FN_ABS,
    LAMNA_FN_FLOOR,
    LAMNA_FN_ROUND, // ties to even
    LAMNA_FN_BYTE,  // what a store to u8 keeps of it, which is 0 of a NaN
    LAMNA_FN_EXP,
    LAMNA_FN_SQRT,
    LAMNA_FN_SIN,
    LAMNA_FN_COS,
    LAMNA_FN_TANH,
    LAMNA_FN_SIGMOID,
    LAMNA_FN_RELU,
    LAMNA_FN_SILU,       // a * sigmoid(a)
    LAMNA_FN_GELU,       // a * (1 + erf(a / sqrt 2)) / 2
    LAMNA_FN_QUICK_GELU, // a * sigmoid(1.702 a)
    // Functions of terms `a` and `b`.
    LAMNA_FN_ADD,
    LAMNA_FN_SUB,
    LAMNA_FN_MUL,
    LAMNA_FN_DIV,
    LAMNA_FN_MIN, // like RELU and MAX, it keeps a NaN, so that a fault cannot hide
    LAMNA_FN_MAX,
    LAMNA_FN_LESS, // 1 where a < b, and 0 elsewhere, as at a NaN
    LAMNA_FN_COUNT
} lamna_fn;

enum { LAMNA_MAX_TERMS = 48, LAMNA_MAX_OWN_OPERANDS = 4, LAMNA_MAX_FORMULA_OPERANDS = 16 };

typedef struct {
    uint16_t fn;  // a lamna_fn
    uint8_t a, b; // earlier terms
    float number;
} lamna_term;

// Element-wise arithmetic in f32. The last term is the value.
typedef struct {
    int count;
    lamna_term terms[LAMNA_MAX_TERMS];
} lamna_formula;

// Each op reads the fields that concern it; the others stay 0. Hashed as bytes, so it has no
// padding.
typedef struct {
    float scale;            // contractions, attention
    float epsilon;          // norms, and a matmul that is `measured`
    int32_t groups;         // group norm
    int32_t axis;           // concat, filter, resample
    int32_t stride, pad;    // conv, and pack for a conv
    lamna_fn activation;    // contractions: NONE, RELU, SILU, GELU or QUICK_GELU
    int32_t gated;          // matmul, and pack for it; never with an image bias or a residual
    int32_t attends;        // matmul
    int32_t causal;         // attention
    int32_t mixed;          // matmul and gather, and pack for them
    int32_t uncentred;      // layer norm
    int32_t state;          // input: it lives in the caller's lamna_state, not in the plan
    int32_t shortcuts;      // conv
    int32_t doubles;        // conv
    lamna_moments measures; // contractions
    // Group norm: its operands have their columns' moments. Matmul: x has its rows', and each row
    // is divided by sqrt(variance + epsilon) first.
    int32_t measured;
    int32_t sinks, window, interleaved; // the cache's ops
    int32_t sampling;                   // warp: lamna_warp_rule bits
    // Filter and warp: the result is [N, C, H, W]. Back ends see it in the usual order, strided.
    int32_t planar;
    int32_t corner[2];     // paste: row and column
    int32_t window_of[2];  // resample: the most rows, and bytes of each, that a tile reads
    int32_t reach_of[2];   // resample: the same of a strip
    int32_t thresholds[2]; // Canny: the low and the high
    // Formulas: each term rounds to f32, so there is no fused multiply-add, and no function is
    // approximated more coarsely than for f32. A fused formula is exact if any of its parts was.
    int32_t exact;
} lamna_attributes;

// The leading bytes that hold its terms, and so say what it computes.
static inline size_t lamna_formula_bytes(const lamna_formula *formula) {
    return offsetof(lamna_formula, terms) + (size_t)formula->count * sizeof(lamna_term);
}

const char *lamna_op_name(lamna_op op);
const char *lamna_fn_name(lamna_fn fn);
int lamna_fn_arity(lamna_fn fn); // how many terms it reads

static inline bool lamna_op_has_formula(lamna_op op) {
    return op >= LAMNA_OP_MAP && op <= LAMNA_OP_GROUP_NORM;
}

static inline bool lamna_op_samples(lamna_op op) {
    return op == LAMNA_OP_FILTER || op == LAMNA_OP_WARP;
}

static inline bool lamna_op_is_contraction(lamna_op op) {
    return op == LAMNA_OP_MATMUL || op == LAMNA_OP_CONV;
}

// For an op with a formula: how many operands precede the formula's.
static inline size_t lamna_op_own_operands(lamna_op op) {
    if (lamna_op_samples(op)) return op == LAMNA_OP_WARP ? 4 : 3;
    return op == LAMNA_OP_MAP ? 0 : op == LAMNA_OP_GROUP_NORM ? 2 : 1;
}

// The row or column that an upsample reads for `index`, with PyTorch's f32 arithmetic.
static inline int64_t lamna_nearest(int64_t index, int64_t from, int64_t to) {
    int64_t source = (int64_t)((float)index * ((float)from / (float)to));
    return source < from ? source : from - 1;
}
