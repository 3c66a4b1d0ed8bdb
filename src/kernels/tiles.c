// Prints the matmul, convolution and attention that every GPU can run.
#include "kernels/portable.h"
#include "kernels/tiling.h"

static void define_source(lamna_kernel *kernel, const lamna_dispatch *dispatch, int64_t depth) {
    const lamna_layout *x = &dispatch->operands[LAMNA_X].layout;
    const lamna_layout *w = &dispatch->operands[LAMNA_W].layout;
    const int64_t *result = dispatch->result.layout.shape.dims;
    int64_t x_pitch = 0, w_pitch = depth;
    if (dispatch->op == LAMNA_OP_CONV) {
        LAMNA_DEFINE(kernel, {"IN_H", x->shape.dims[1]}, {"IN_W", x->shape.dims[2]},
                     {"CHANNELS", x->shape.dims[3]}, {"OUT_H", result[1]}, {"OUT_W", result[2]},
                     {"WINDOW_W", w->shape.dims[2]}, {"STRIDE", dispatch->attributes.stride},
                     {"PAD", dispatch->attributes.pad});
    } else {
        lamna_layout_rows(x, &x_pitch);
        lamna_layout_rows(w, &w_pitch);
    }
    LAMNA_DEFINE(kernel, {"CONV", dispatch->op == LAMNA_OP_CONV}, {"X_PITCH", x_pitch},
                 {"W_PITCH", w_pitch}, {"ALIGNED", depth % 8 == 0});
}

static void print_contraction(const lamna_dispatch *dispatch, const lamna_target *target,
                              const lamna_tiling *t, lamna_kernel kernels[2]) {
    const lamna_dtype dtype = dispatch->operands[LAMNA_W].dtype;
    const lamna_product p = lamna_product_of(dispatch);
    const int team = lamna_fragments_of(target, dtype).team;
    for (int finishes = 0; finishes <= (t->splits > 1); finishes++) {
        lamna_kernel *kernel = &kernels[finishes];
        const int64_t threads = finishes ? 128 : t->teams_m * t->teams_n * team;
        lamna_source_begin(kernel, finishes ? "add_splits" : lamna_op_name(dispatch->op), threads,
                           dtype, dispatch);
        LAMNA_DEFINE(kernel, {"ROWS", p.rows}, {"WIDTH", p.width}, {"DEPTH", p.depth},
                     {"SPLITS", t->splits}, {"FINISHES", finishes});
        if (!finishes)
            LAMNA_DEFINE(kernel, {"TILE_M", t->m}, {"TILE_N", t->n}, {"TEAMS_M", t->teams_m},
                         {"TEAMS_N", t->teams_n}, {"UNITS", t->units}, {"BUFFERS", t->buffers},
                         {"ASYNC", t->async});
        define_source(kernel, dispatch, p.depth);
        lamna_portable_epilogue(kernel, dispatch, p.rows);
        lamna_portable_begin(kernel, dispatch, target, dtype, finishes ? 2 : t->room);
        lamna_source_add(kernel, lamna_portable_contraction);
        kernel->grid[0] =
            (uint32_t)(finishes ? lamna_ceil_div(p.rows * lamna_ceil_div(p.width, 8), threads)
                                : lamna_ceil_div(p.rows, t->m) * lamna_ceil_div(p.outputs, t->n));
        kernel->grid[1] = (uint32_t)(finishes ? 1 : t->splits);
    }
}

static void print_attention(const lamna_dispatch *dispatch, const lamna_target *target,
                            const lamna_tiling *t, lamna_kernel *kernel) {
    const lamna_layout *q = &dispatch->operands[0].layout, *k = &dispatch->operands[1].layout,
                       *v = &dispatch->operands[2].layout;
    const int64_t batch = q->shape.dims[0], queries = q->shape.dims[1], heads = q->shape.dims[2];
    const int64_t depth = q->shape.dims[3], keys = k->shape.dims[1];
    const lamna_dtype dtype = dispatch->result.dtype;
    lamna_source_begin(kernel, "attention", t->teams_m * lamna_fragments_of(target, dtype).team,
                       dtype, dispatch);
    LAMNA_DEFINE(kernel, {"QUERIES", queries}, {"KEYS", keys}, {"HEADS", heads}, {"DEPTH", depth},
                 {"TILE", t->n}, {"CAUSAL", dispatch->attributes.causal},
                 {"ALIGNED", depth % 8 == 0}, {"Q_BATCH", q->strides[0]}, {"Q_ROW", q->strides[1]},
                 {"Q_HEAD", q->strides[2]}, {"K_BATCH", k->strides[0]}, {"K_ROW", k->strides[1]},
                 {"K_HEAD", k->strides[2]}, {"V_BATCH", v->strides[0]}, {"V_ROW", v->strides[1]},
                 {"V_HEAD", v->strides[2]});
    lamna_portable_number(kernel, "SCALE", dispatch->attributes.scale);
    lamna_portable_begin(kernel, dispatch, target, dtype, t->room);
    lamna_source_add(kernel, lamna_portable_attention);
    kernel->grid[0] = (uint32_t)lamna_ceil_div(queries, t->m);
    kernel->grid[1] = (uint32_t)heads;
    kernel->grid[2] = (uint32_t)batch;
}

bool lamna_print_tiles(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2], lamna_error *err) {
    const bool attention = dispatch->op == LAMNA_OP_ATTENTION;
    lamna_tiling t;
    if (!lamna_tiling_choose(dispatch, target, &t))
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          attention ? "its heads are too deep for this GPU"
                                    : "no tiles suit its weights on this GPU");
    (attention ? print_attention : print_contraction)(dispatch, target, &t, kernels);
    memcpy(kernels[0].schedule, t.name, sizeof kernels[0].schedule);
    return true;
}
