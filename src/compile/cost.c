// The cost model: the arithmetic that a dispatch must do, and the bytes that it must move.
#include "compile/lower.h"
#include "graph/cache.h"

// Each element once, however often it is broadcast.
static double distinct_bytes(const lamna_operand *operand) {
    double bytes = operand->region ? (double)lamna_dtype_size(operand->dtype) : 0;
    bytes /= (double)lamna_dtype_block(operand->dtype);
    for (int i = 0; i < operand->layout.shape.rank; i++)
        if (operand->layout.strides[i]) bytes *= (double)operand->layout.shape.dims[i];
    return bytes;
}

void lamna_dispatch_cost(lamna_dispatch *dispatch) {
    const lamna_operand *operands = dispatch->operands;
    const double results = (double)lamna_shape_count(dispatch->result.layout.shape);

    dispatch->bytes = distinct_bytes(&dispatch->result);
    if (dispatch->op == LAMNA_OP_GATHER) {
        dispatch->bytes *= 2; // it reads the rows that it writes, not the table
        return;
    }
    if (dispatch->op == LAMNA_OP_CACHE_WRITE) {
        dispatch->bytes = 4 * distinct_bytes(&operands[LAMNA_HEADS]);
        return;
    }
    for (size_t i = 0; i < dispatch->operand_count; i++)
        dispatch->bytes += distinct_bytes(&operands[i]);

    if (lamna_op_is_contraction(dispatch->op)) {
        double rows = results / (double)lamna_shape_dim(dispatch->result.layout.shape, -1);
        if (dispatch->attributes.doubles) rows /= 4;
        dispatch->flops = 2 * rows * (double)lamna_shape_count(operands[LAMNA_W].layout.shape);
        for (int i = 0; i < dispatch->attributes.shortcuts; i++)
            dispatch->flops +=
                2 * results * (double)lamna_shortcut_of(dispatch, i)[LAMNA_W].layout.shape.dims[1];
        if (dispatch->attributes.attends)
            dispatch->flops +=
                4 * results * (double)operands[LAMNA_PROMPT_KEYS].layout.shape.dims[1];
    } else if (dispatch->op == LAMNA_OP_CACHE_ATTENTION) { // once the cache is full
        const lamna_attributes *a = &dispatch->attributes;
        const double keys = a->sinks + a->window;
        const double unseen = 1 - keys / (double)operands[LAMNA_CACHE].layout.shape.dims[2];
        dispatch->flops = 4 * results * keys;
        dispatch->bytes -= unseen * distinct_bytes(&operands[LAMNA_CACHE]);
    } else if (dispatch->op == LAMNA_OP_ATTENTION) {
        double keys = (double)operands[1].layout.shape.dims[1];
        dispatch->flops = (dispatch->attributes.causal ? 2 : 4) * results * keys;
    }
}
