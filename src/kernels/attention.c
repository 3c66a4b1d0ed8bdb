// Sizes the attention kernels.
#include "kernels/source.h"

// A warp keeps its queries and its results in registers, which bounds the head.
enum { DEEPEST_HEAD = 160 };

bool lamna_flash_applies(const lamna_dispatch *dispatch, const lamna_target *target) {
    const lamna_shape q = dispatch->result.layout.shape;
    return target->generation >= 80 && lamna_dtype_size(dispatch->result.dtype) == 2 &&
           q.dims[3] % 8 == 0 && q.dims[3] <= DEEPEST_HEAD && q.dims[0] <= UINT16_MAX &&
           q.dims[2] <= UINT16_MAX;
}

void lamna_print_flash(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel *kernel) {
    const lamna_layout *q = &dispatch->operands[0].layout, *k = &dispatch->operands[1].layout,
                       *v = &dispatch->operands[2].layout;
    const int64_t batch = q->shape.dims[0], queries = q->shape.dims[1], heads = q->shape.dims[2];
    const int64_t depth = q->shape.dims[3], keys = k->shape.dims[1];

    // A prompt's 77 keys are one tile. Blocks shrink until there is one for each multiprocessor.
    const int64_t tile = keys <= 80 ? lamna_ceil_div(keys, 16) * 16 : 64;
    int64_t block = 64;
    while (block > 32 && lamna_ceil_div(queries, block) * heads * batch < target->processors)
        block /= 2;

    lamna_source_begin(kernel, "attention", block * 2, dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"QUERIES", queries}, {"KEYS", keys}, {"HEADS", heads}, {"DEPTH", depth},
                 {"TILE", tile}, {"CAUSAL", dispatch->attributes.causal},
                 {"KEYS_SETTLED", dispatch->operands[1].settled && dispatch->operands[2].settled},
                 {"Q_BATCH", q->strides[0]}, {"Q_ROW", q->strides[1]}, {"Q_HEAD", q->strides[2]},
                 {"K_BATCH", k->strides[0]}, {"K_ROW", k->strides[1]}, {"K_HEAD", k->strides[2]},
                 {"V_BATCH", v->strides[0]}, {"V_ROW", v->strides[1]}, {"V_HEAD", v->strides[2]});
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_attention);

    const int64_t pitch = lamna_ceil_div(depth, 16) * 16 + 8;
    kernel->shared_bytes = (uint32_t)((block + (keys > tile ? 4 : 2) * tile) * pitch * 2);
    kernel->grid[0] = (uint32_t)lamna_ceil_div(queries, block);
    kernel->grid[1] = (uint32_t)heads;
    kernel->grid[2] = (uint32_t)batch;
}

static bool is_deep(const lamna_dispatch *dispatch, const lamna_target *target) {
    return lamna_target_attends_deeply(
        target, (lamna_type){dispatch->result.dtype, dispatch->result.layout.shape});
}

bool lamna_wgmma_attention_applies(const lamna_dispatch *dispatch, const lamna_target *target) {
    for (int i = 0; i < 9; i++) // the copy engine cannot broadcast
        if (dispatch->operands[i / 3].layout.strides[i % 3] == 0) return false;
    return target->has_wgmma && !dispatch->attributes.causal &&
           (lamna_flash_applies(dispatch, target) || is_deep(dispatch, target));
}

int64_t lamna_wgmma_attention_box(const lamna_dispatch *dispatch, int operand) {
    const int64_t *keys = dispatch->operands[1].layout.shape.dims;
    if (keys[3] > DEEPEST_HEAD) return operand == 2 ? 32 : 64;
    return operand && keys[1] <= 80 ? lamna_ceil_div(keys[1], 16) * 16 : 64;
}

static void print_deep(const lamna_dispatch *dispatch, lamna_kernel *kernel) {
    enum { TILE = 64, STAGES = 4 };
    const int64_t *dims = dispatch->result.layout.shape.dims;
    lamna_source_begin(kernel, "deep_attention", 384, dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"QUERIES", dims[1]}, {"KEYS", dispatch->operands[1].layout.shape.dims[1]},
                 {"TILE", TILE}, {"STAGES", STAGES});
    lamna_source_wgmma(kernel, "WGMMA_SCORES", TILE, LAMNA_WGMMA_SHARED);
    lamna_source_wgmma(kernel, "WGMMA_VALUES", dims[3] / 2, LAMNA_WGMMA_TURNED);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_hopper);
    lamna_source_add(kernel, lamna_cuda_hopper_softmax);
    lamna_source_add(kernel, lamna_cuda_hopper_deep_attention);
    kernel->shared_bytes = (64 + 2 * STAGES * 16 + 11) << 10; // the queries, two rings and the rest
    kernel->grid[0] = (uint32_t)lamna_ceil_div(dims[1], 128) * 2;
    kernel->grid[1] = (uint32_t)dims[2];
    kernel->grid[2] = (uint32_t)dims[0];
}

// How many units of 64 queries a block takes: as many as its registers hold, unless fewer end
// sooner.
static int64_t choose_groups(int64_t depth, int64_t units_a_head, int64_t units, int processors) {
    const int64_t most = LAMNA_MIN(depth <= 64 ? 5 : depth <= 96 ? 4 : 2, units_a_head);
    int64_t best = 1, least = INT64_MAX;
    for (int64_t groups = 1; groups <= most; groups++) {
        const int64_t waves = lamna_ceil_div(lamna_ceil_div(units, groups), processors);
        const bool straddles = units_a_head % groups; // and so needs room for two heads' keys
        if (waves * (groups + 1) < least && (depth <= 64 || !straddles))
            best = groups, least = waves * (groups + 1);
    }
    return best;
}

void lamna_print_wgmma_attention(const lamna_dispatch *dispatch, const lamna_target *target,
                                 lamna_kernel *kernel) {
    if (is_deep(dispatch, target)) {
        print_deep(dispatch, kernel);
        return;
    }
    const int64_t *dims = dispatch->result.layout.shape.dims, depth = dims[3];
    const int64_t keys = dispatch->operands[1].layout.shape.dims[1];
    const int64_t tile = lamna_wgmma_attention_box(dispatch, 1);
    const int64_t units_a_head = lamna_ceil_div(dims[1], 64),
                  units = units_a_head * dims[0] * dims[2];
    const int64_t groups = choose_groups(depth, units_a_head, units, target->processors);

    const int64_t row_bytes = lamna_ceil_div(depth * 2, LAMNA_STEP_BYTES) * LAMNA_STEP_BYTES;
    const int64_t streams = units_a_head % groups ? 2 : 1;
    const int64_t fixed = groups * 64 * row_bytes + 256, stage = streams * 2 * tile * row_bytes;
    const int64_t stages = LAMNA_MIN(LAMNA_MIN(((int64_t)target->shared_bytes - fixed) / stage, 6),
                                     lamna_ceil_div(keys, tile));

    lamna_source_begin(kernel, "attention", groups * 128, dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"BATCH", dims[0]}, {"QUERIES", dims[1]}, {"HEADS", dims[2]},
                 {"DEPTH", depth}, {"KEYS", keys}, {"TILE", tile}, {"STAGES", stages},
                 {"STREAMS", streams},
                 {"KEYS_SETTLED", dispatch->operands[1].settled && dispatch->operands[2].settled});
    lamna_source_wgmma(kernel, "WGMMA_SCORES", tile, LAMNA_WGMMA_SHARED);
    lamna_source_wgmma(kernel, "WGMMA_VALUES", depth, LAMNA_WGMMA_TURNED);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_hopper);
    lamna_source_add(kernel, lamna_cuda_hopper_softmax);
    lamna_source_add(kernel, lamna_cuda_hopper_attention);
    kernel->shared_bytes = (uint32_t)(fixed + stages * stage);
    kernel->grid[0] = (uint32_t)lamna_ceil_div(units, groups);
}

void lamna_print_softmax(const lamna_dispatch *dispatch, int64_t pitch, lamna_kernel *kernel) {
    int64_t threads = 32;
    while (threads < 1024 && threads * 32 < pitch) threads *= 2;
    lamna_source_begin(kernel, "softmax", threads, dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"KEYS", dispatch->operands[1].layout.shape.dims[1]}, {"PITCH", pitch},
                 {"CAUSAL", dispatch->attributes.causal}, {"LIFT", LAMNA_SOFTMAX_LIFT});
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_softmax);
}
