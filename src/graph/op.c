#include "graph/op.h"

#include "base/memory.h"

const char *lamna_op_name(lamna_op op) {
    static const char *const names[LAMNA_OP_COUNT] = {
        [LAMNA_OP_INPUT] = "input",
        [LAMNA_OP_WEIGHT] = "weight",
        [LAMNA_OP_CONSTANT] = "constant",
        [LAMNA_OP_VIEW] = "view",
        [LAMNA_OP_CONCAT] = "concat",
        [LAMNA_OP_PASTE] = "paste",
        [LAMNA_OP_MAP] = "map",
        [LAMNA_OP_FILTER] = "filter",
        [LAMNA_OP_WARP] = "warp",
        [LAMNA_OP_SUM] = "sum",
        [LAMNA_OP_MAXIMUM] = "maximum",
        [LAMNA_OP_LAYER_NORM] = "layer_norm",
        [LAMNA_OP_GROUP_NORM] = "group_norm",
        [LAMNA_OP_GATHER] = "gather",
        [LAMNA_OP_UPSAMPLE] = "upsample",
        [LAMNA_OP_FLOOD] = "flood",
        [LAMNA_OP_CANNY] = "canny",
        [LAMNA_OP_RESAMPLE] = "resample",
        [LAMNA_OP_CUSTOM] = "custom",
        [LAMNA_OP_MATMUL] = "matmul",
        [LAMNA_OP_CONV] = "conv",
        [LAMNA_OP_ATTENTION] = "attention",
        [LAMNA_OP_CACHE_WRITE] = "cache_write",
        [LAMNA_OP_CACHE_ATTENTION] = "cache_attention",
        [LAMNA_OP_UNPACK] = "unpack",
        [LAMNA_OP_PACK] = "pack",
    };
    return names[op];
}

const char *lamna_fn_name(lamna_fn fn) {
    static const char *const names[LAMNA_FN_COUNT] = {
        [LAMNA_FN_NONE] = "none",       [LAMNA_FN_RESULT] = "result",
        [LAMNA_FN_OPERAND] = "operand", [LAMNA_FN_NUMBER] = "number",
        [LAMNA_FN_NEG] = "neg",         [LAMNA_FN_ABS] = "abs",
        [LAMNA_FN_EXP] = "exp",         [LAMNA_FN_SQRT] = "sqrt",
        [LAMNA_FN_SIN] = "sin",         [LAMNA_FN_COS] = "cos",
        [LAMNA_FN_TANH] = "tanh",       [LAMNA_FN_SIGMOID] = "sigmoid",
        [LAMNA_FN_RELU] = "relu",       [LAMNA_FN_SILU] = "silu",
        [LAMNA_FN_GELU] = "gelu",       [LAMNA_FN_QUICK_GELU] = "quick_gelu",
        [LAMNA_FN_ADD] = "add",         [LAMNA_FN_SUB] = "sub",
        [LAMNA_FN_MUL] = "mul",         [LAMNA_FN_DIV] = "div",
        [LAMNA_FN_MIN] = "min",         [LAMNA_FN_MAX] = "max",
        [LAMNA_FN_FLOOR] = "floor",     [LAMNA_FN_ROUND] = "round",
        [LAMNA_FN_BYTE] = "byte",       [LAMNA_FN_LESS] = "less",
    };
    return names[fn];
}

size_t lamna_moments_bytes(lamna_shape result, lamna_moments moments) {
    const int64_t width = lamna_shape_dim(result, -1), rows = lamna_shape_count(result) / width;
    const int64_t numbers = moments == LAMNA_MOMENTS_OF_ROWS
                                ? lamna_ceil_div(rows, 16) * 16 * LAMNA_ROW_PARTS * 2
                                : rows / LAMNA_BAND_ROWS * width;
    return (size_t)numbers * sizeof(float);
}

int lamna_fn_arity(lamna_fn fn) {
    return fn >= LAMNA_FN_ADD ? 2 : fn >= LAMNA_FN_NEG ? 1 : 0;
}
