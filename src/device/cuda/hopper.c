// Hopper's own matmul, convolution and attention, and the tensor maps through which they work.
#include "device/cuda/cuda.h"

#include <stdio.h>

enum { SWIZZLE_64 = 2, SWIZZLE_128 = 3, FETCH_128 = 2, FETCH_256 = 3 };

static uint32_t size_of(const lamna_operand *tensor) {
    return (uint32_t)lamna_dtype_size(tensor->dtype);
}

// The copy engine only moves the numbers, so to it they are unsigned integers of 8 or 16 bits.
static int element_of(const lamna_operand *tensor) {
    return size_of(tensor) == 2;
}

// Rows of `width` elements, moved a box at a time. What lies outside reads as zero.
static int map_rows(lamna_cu_tensor_map *map, lamna_address address, const lamna_operand *tensor,
                    int64_t width, int box_rows, uint32_t box_bytes) {
    const lamna_layout *layout = &tensor->layout;
    int64_t pitch = width;
    if (!lamna_layout_is_dense(layout)) lamna_layout_rows(layout, &pitch);
    const uint64_t dims[] = {(uint64_t)width, (uint64_t)(lamna_shape_count(layout->shape) / width)};
    return lamna_nv.cuTensorMapEncodeTiled(
        map, element_of(tensor), 2, address, dims, (uint64_t[]){(uint64_t)pitch * size_of(tensor)},
        (uint32_t[]){box_bytes / size_of(tensor), (uint32_t)box_rows}, (uint32_t[]){1, 1}, 0,
        box_bytes == 64 ? SWIZZLE_64 : SWIZZLE_128, FETCH_256, 0);
}

// A [B, T, heads, D] tensor, read `box_rows` rows of one head at a time.
static int map_heads(lamna_cu_tensor_map *map, lamna_address address, const lamna_operand *tensor,
                     int64_t box_rows) {
    const lamna_layout *layout = &tensor->layout;
    uint64_t dims[4], strides[4];
    for (int i = 0; i < 4; i++) {
        dims[i] = (uint64_t)layout->shape.dims[3 - i];
        strides[i] = (uint64_t)layout->strides[3 - i] * size_of(tensor);
    }
    return lamna_nv.cuTensorMapEncodeTiled(
        map, element_of(tensor), 4, address, dims, strides + 1,
        (uint32_t[]){LAMNA_STEP_BYTES / size_of(tensor), 1, (uint32_t)box_rows, 1},
        (uint32_t[]){1, 1, 1, 1}, 0, SWIZZLE_128, FETCH_128, 0);
}

// A convolution's windows in the order of its results, read `box_rows` at a time.
static int map_windows(lamna_cu_tensor_map *map, lamna_address address,
                       const lamna_dispatch *dispatch, int box_rows) {
    const lamna_operand *x = &dispatch->operands[LAMNA_X];
    const int64_t *window = dispatch->operands[LAMNA_W].layout.shape.dims;
    const int pad = dispatch->attributes.pad;
    const int beyond = pad + !dispatch->attributes.doubles; // a phase moves its window by itself
    const uint32_t stride = (uint32_t)dispatch->attributes.stride;

    uint64_t dims[4], strides[4], bytes = size_of(x);
    for (int i = 0; i < 4; i++)
        strides[i] = bytes *= dims[i] = (uint64_t)x->layout.shape.dims[3 - i];
    int result = lamna_nv.cuTensorMapEncodeIm2col(
        map, element_of(x), 4, address, dims, strides, (int[]){-pad, -pad},
        (int[]){beyond - (int)window[2], beyond - (int)window[1]}, LAMNA_STEP_BYTES / size_of(x),
        (uint32_t)box_rows, (uint32_t[]){1, stride, stride, 1}, 0, SWIZZLE_128, FETCH_128, 0);

    // Drivers up to CUDA 13.1 set a bit that makes the engine fault on tensors under 128 KiB.
    if (lamna_nv.driver_version <= 13010 && bytes < 128 << 10)
        map->opaque[1] &= ~(UINT64_C(1) << 21);
    return result;
}

static bool queue_contraction(lamna_gpu_call *call, const lamna_gpu_method *method,
                              lamna_error *err) {
    const lamna_hopper_schedule *schedule = method->state;
    const lamna_dispatch *dispatch = call->dispatch;
    const lamna_operand *x = &dispatch->operands[LAMNA_X], *w = &dispatch->operands[LAMNA_W];
    const uint64_t *at = call->arguments.operands;
    const int64_t depth = lamna_shape_count(w->layout.shape) / w->layout.shape.dims[0];
    const lamna_operand *y = &dispatch->result;
    const int64_t width = lamna_shape_dim(y->layout.shape, -1) << dispatch->attributes.doubles;
    const int pieces = dispatch->attributes.gated || schedule->cluster == 2 ? 2 : 1;

    lamna_cu_tensor_map maps[4 + 2 * LAMNA_MOST_SHORTCUTS] = {0};
    int result =
        dispatch->op == LAMNA_OP_CONV
            ? map_windows(&maps[0], at[LAMNA_X], dispatch, schedule->tile_m)
            : map_rows(&maps[0], at[LAMNA_X], x, depth, schedule->tile_m, LAMNA_STEP_BYTES);
    if (!result)
        result =
            map_rows(&maps[1], at[LAMNA_W], w, depth, schedule->tile_n / pieces, LAMNA_STEP_BYTES);
    const uint64_t boxed[] = {call->arguments.result, at[LAMNA_RESIDUAL]};
    for (int i = 0; !result && i < 2 && boxed[i]; i++)
        result = map_rows(&maps[2 + i], boxed[i], y, width, 16, LAMNA_BOX_BYTES);
    for (int i = 0; !result && i < 2 && dispatch->attributes.attends; i++)
        result = map_heads(&maps[4 + i], at[LAMNA_PROMPT_KEYS + i],
                           &dispatch->operands[LAMNA_PROMPT_KEYS + i], LAMNA_PROMPT_LENGTH);
    for (int i = 0; !result && i < 2 * dispatch->attributes.shortcuts; i++) {
        const lamna_operand *factor = &dispatch->operands[LAMNA_SHORTCUT + i];
        result = map_rows(&maps[4 + i], at[LAMNA_SHORTCUT + i], factor,
                          lamna_shape_dim(factor->layout.shape, -1),
                          i % 2 ? schedule->tile_n / pieces : schedule->tile_m, LAMNA_STEP_BYTES);
    }
    // The kernel's last parameter is all the maps from the fifth on.
    return lamna_cu_check(result, "describing a tensor", err) &&
           lamna_cuda_launch(call, &method->kernels[0], maps, 5, err);
}

bool lamna_cuda_wgmma(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                      lamna_error *err) {
    const lamna_target *target = &cuda->gpu.base.target;
    const lamna_attributes *a = &dispatch->attributes;
    const bool is_ours_alone = a->measures || a->measured || a->attends || a->shortcuts;
    if (!lamna_wgmma_applies(dispatch, target))
        return lamna_fail(err, is_ours_alone ? LAMNA_INVALID : LAMNA_UNSUPPORTED,
                          "wgmma does not take it");
    lamna_hopper_schedule *schedule = lamna_alloc(1, sizeof *schedule, err);
    if (!schedule) return false;
    *schedule = lamna_schedule_choose(dispatch, target);
    *method = (lamna_gpu_method){queue_contraction, lamna_free, schedule, .prefetches = true};
    (void)snprintf(method->engine, sizeof method->engine, "wgmma %dx%d, cluster %d, splits %d",
                   schedule->tile_m, schedule->tile_n, schedule->cluster, schedule->splits);
    lamna_print_wgmma(dispatch, target, *schedule, &method->kernels[0].printed);
    return true;
}

static bool queue_attention(lamna_gpu_call *call, const lamna_gpu_method *method,
                            lamna_error *err) {
    lamna_cu_tensor_map maps[3];
    int result = 0;
    for (int i = 0; !result && i < 3; i++)
        result = map_heads(&maps[i], call->arguments.operands[i], &call->dispatch->operands[i],
                           lamna_wgmma_attention_box(call->dispatch, i));
    return lamna_cu_check(result, "describing a tensor", err) &&
           lamna_cuda_launch(call, &method->kernels[0], maps, LAMNA_COUNT(maps), err);
}

bool lamna_cuda_wgmma_attention(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                                lamna_gpu_method *method, lamna_error *err) {
    if (!lamna_wgmma_attention_applies(dispatch, &cuda->gpu.base.target))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "wgmma does not take it");
    *method = (lamna_gpu_method){queue_attention, .engine = "wgmma"};
    lamna_print_wgmma_attention(dispatch, &cuda->gpu.base.target, &method->kernels[0].printed);
    return true;
}
