// Hopper's own matmul, convolution and attention, and the tensor maps through which they work.
#include "device/cuda/cuda.h"

#include <stdio.h>

enum {
    ELEMENT_U16 = 1,
    ELEMENT_BYTES = 2,
    SWIZZLE_64 = 2,
    SWIZZLE_128 = 3,
    FETCH_128 = 2,
    FETCH_256 = 3
};

// Rows of `width` elements, moved a box at a time. What lies outside reads as zero.
static int map_rows(lamna_cu_tensor_map *map, lamna_address address, const lamna_layout *layout,
                    int64_t width, int box_rows, uint32_t box_width) {
    int64_t pitch = width;
    if (!lamna_layout_is_dense(layout)) lamna_layout_rows(layout, &pitch);
    const uint64_t dims[] = {(uint64_t)width, (uint64_t)(lamna_shape_count(layout->shape) / width)};
    return lamna_nv.cuTensorMapEncodeTiled(
        map, ELEMENT_U16, 2, address, dims, (uint64_t[]){(uint64_t)pitch * ELEMENT_BYTES},
        (uint32_t[]){box_width, (uint32_t)box_rows}, (uint32_t[]){1, 1}, 0,
        box_width == 32 ? SWIZZLE_64 : SWIZZLE_128, FETCH_256, 0);
}

// A [B, T, heads, D] tensor, read `box_rows` rows of one head at a time.
static int map_heads(lamna_cu_tensor_map *map, lamna_address address, const lamna_layout *layout,
                     int64_t box_rows) {
    uint64_t dims[4], strides[4];
    for (int i = 0; i < 4; i++) {
        dims[i] = (uint64_t)layout->shape.dims[3 - i];
        strides[i] = (uint64_t)layout->strides[3 - i] * ELEMENT_BYTES;
    }
    return lamna_nv.cuTensorMapEncodeTiled(
        map, ELEMENT_U16, 4, address, dims, strides + 1,
        (uint32_t[]){LAMNA_STEP_CHANNELS, 1, (uint32_t)box_rows, 1}, (uint32_t[]){1, 1, 1, 1}, 0,
        SWIZZLE_128, FETCH_128, 0);
}

// A convolution's windows in the order of its results, read `box_rows` at a time.
static int map_windows(lamna_cu_tensor_map *map, lamna_address address,
                       const lamna_dispatch *dispatch, int box_rows) {
    const lamna_shape x = dispatch->operands[LAMNA_X].layout.shape;
    const int64_t *window = dispatch->operands[LAMNA_W].layout.shape.dims;
    const int pad = dispatch->attributes.pad;
    const uint32_t stride = (uint32_t)dispatch->attributes.stride;

    uint64_t dims[4], strides[4], bytes = ELEMENT_BYTES;
    for (int i = 0; i < 4; i++) strides[i] = bytes *= dims[i] = (uint64_t)x.dims[3 - i];
    int result = lamna_nv.cuTensorMapEncodeIm2col(
        map, ELEMENT_U16, 4, address, dims, strides, (int[]){-pad, -pad},
        (int[]){pad + 1 - (int)window[2], pad + 1 - (int)window[1]}, LAMNA_STEP_CHANNELS,
        (uint32_t)box_rows, (uint32_t[]){1, stride, stride, 1}, 0, SWIZZLE_128, FETCH_128, 0);

    // Drivers up to CUDA 13.1 set a bit that makes the engine fault on tensors under 128 KiB.
    if (lamna_nv.driver_version <= 13010 && bytes < 128 << 10)
        map->opaque[1] &= ~(UINT64_C(1) << 21);
    return result;
}

static bool queue_contraction(lamna_gpu_call *call, const lamna_gpu_method *method,
                              lamna_error *err) {
    const lamna_schedule *schedule = method->state;
    const lamna_dispatch *dispatch = call->dispatch;
    const lamna_layout *x = &dispatch->operands[LAMNA_X].layout;
    const lamna_layout *w = &dispatch->operands[LAMNA_W].layout;
    const uint64_t *at = call->arguments.operands;
    const int64_t depth = lamna_shape_count(w->shape) / w->shape.dims[0];
    const lamna_layout *y = &dispatch->result.layout;
    const int pieces = dispatch->attributes.gated || schedule->cluster == 2 ? 2 : 1;

    lamna_cu_tensor_map maps[4] = {0};
    int result =
        dispatch->op == LAMNA_OP_CONV
            ? map_windows(&maps[0], at[LAMNA_X], dispatch, schedule->tile_m)
            : map_rows(&maps[0], at[LAMNA_X], x, depth, schedule->tile_m, LAMNA_STEP_CHANNELS);
    if (!result)
        result = map_rows(&maps[1], at[LAMNA_W], w, depth, schedule->tile_n / pieces,
                          LAMNA_STEP_CHANNELS);
    const uint64_t boxed[] = {call->arguments.result, at[LAMNA_RESIDUAL]};
    for (int i = 0; !result && i < 2 && boxed[i]; i++)
        result = map_rows(&maps[2 + i], boxed[i], y, lamna_shape_dim(y->shape, -1), 16, 32);
    return lamna_cu_check(result, "describing a tensor", err) &&
           lamna_cuda_launch(call, &method->kernels[0], maps, LAMNA_COUNT(maps), err);
}

bool lamna_cuda_wgmma(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                      lamna_error *err) {
    const lamna_target *target = &cuda->gpu.base.target;
    if (!lamna_wgmma_applies(dispatch, target))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "wgmma does not take it");
    lamna_schedule *schedule = lamna_alloc(1, sizeof *schedule, err);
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
        result =
            map_heads(&maps[i], call->arguments.operands[i], &call->dispatch->operands[i].layout,
                      i ? lamna_wgmma_attention_tile(call->dispatch) : 64);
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
