// Methods that are nothing but printed kernels.
#include "device/cuda/cuda.h"

#include <stdio.h>

bool lamna_cuda_streaming(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                          lamna_gpu_method *method, lamna_error *err) {
    lamna_kernel printed[2] = {0};
    bool ok = lamna_print_streaming(dispatch, &cuda->gpu.base.target, printed, err);
    *method = (lamna_gpu_method){lamna_gpu_queue_kernels, .kernels = {{printed[0]}, {printed[1]}},
                                 .engine = "printed"};
    return ok;
}

bool lamna_cuda_decoding(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                         lamna_error *err) {
    *method = (lamna_gpu_method){lamna_gpu_queue_kernels, .prefetches = true};
    lamna_kernel *kernel = &method->kernels[0].printed;
    if (!lamna_print_decoding(dispatch, &cuda->gpu.base.target, kernel))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "no decoding kernel takes it");
    (void)snprintf(method->engine, sizeof method->engine, "%s", kernel->name);
    return true;
}

// Blocks that start early crowd onto the multiprocessors that are free first, and there are too few
// of them to even that out.
static bool queue_tiles(lamna_gpu_call *call, const lamna_gpu_method *method, lamna_error *err) {
    call->overlaps = false;
    return lamna_gpu_queue_kernels(call, method, err);
}

bool lamna_cuda_tiles(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                      lamna_error *err) {
    lamna_kernel printed[2] = {0};
    bool ok = lamna_print_tiles(dispatch, &cuda->gpu.base.target, printed, err);
    *method = (lamna_gpu_method){queue_tiles, .kernels = {{printed[0]}, {printed[1]}}};
    memcpy(method->engine, printed[0].schedule, sizeof method->engine);
    return ok;
}

bool lamna_cuda_flash(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                      lamna_error *err) {
    if (!(cuda->features & LAMNA_CUDA_FLASH) ||
        !lamna_flash_applies(dispatch, &cuda->gpu.base.target))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "no flash kernel takes it");
    *method = (lamna_gpu_method){lamna_gpu_queue_kernels, .engine = "mma.sync"};
    lamna_print_flash(dispatch, &cuda->gpu.base.target, &method->kernels[0].printed);
    return true;
}

bool lamna_cuda_pixels(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                       lamna_error *err) {
    if (!lamna_pixels_apply(dispatch)) return lamna_fail(err, LAMNA_UNSUPPORTED, "no RGB pixels");
    lamna_kernel printed[2] = {0};
    lamna_print_pixels(dispatch, &cuda->gpu.base.target, printed);
    *method = (lamna_gpu_method){lamna_gpu_queue_kernels, .kernels = {{printed[0]}, {printed[1]}},
                                 .engine = "pixels"};
    return true;
}

// The finishing map keeps the contraction's operand numbers, with the result in the place of x, and
// sees them all as [images, rows, width].

static void extend(lamna_formula *formula, lamna_fn fn, int operand) {
    const uint8_t value = (uint8_t)(formula->count - 1);
    if (operand)
        formula->terms[formula->count++] = (lamna_term){LAMNA_FN_OPERAND, (uint8_t)operand};
    formula->terms[formula->count++] = (lamna_term){(uint16_t)fn, value, (uint8_t)(value + 1)};
}

bool lamna_cuda_print_finish(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                             lamna_gpu_method *method, lamna_error *err) {
    const lamna_shape result = dispatch->result.layout.shape;
    const int64_t width = lamna_shape_dim(result, -1),
                  images = result.rank > 1 ? result.dims[0] : 1;
    const lamna_shape shape =
        LAMNA_SHAPE(images, lamna_shape_count(result) / images / width, width);

    lamna_operand operands[LAMNA_CONTRACTION_OPERANDS];
    lamna_formula formula = {1, {{LAMNA_FN_OPERAND, LAMNA_X}}};
    for (int i = 0; i < LAMNA_CONTRACTION_OPERANDS; i++) {
        const lamna_operand *given = i == LAMNA_X ? &dispatch->result : &dispatch->operands[i];
        const bool used = i != LAMNA_W && given->region;
        lamna_layout layout = {shape, {0, 0, used}, used ? given->layout.offset : 0};
        if (used && i == LAMNA_IMAGE_BIAS) layout.strides[0] = given->layout.strides[0];
        if (used && (i == LAMNA_X || i == LAMNA_RESIDUAL))
            memcpy(layout.strides, lamna_layout_dense(shape).strides, sizeof layout.strides);
        operands[i] = (lamna_operand){given->region, dispatch->result.dtype, layout};

        if (i == LAMNA_RESIDUAL && dispatch->attributes.activation)
            extend(&formula, dispatch->attributes.activation, 0);
        if (used && i != LAMNA_X) extend(&formula, LAMNA_FN_ADD, i);
    }
    if (formula.count == 1) return true;

    const lamna_dispatch map = {LAMNA_OP_MAP, .formula = &formula, .result = operands[LAMNA_X],
                                .operands = operands, .operand_count = LAMNA_COUNT(operands)};
    size_t end = strlen(method->engine);
    (void)snprintf(method->engine + end, sizeof method->engine - end, " and a map");
    lamna_kernel printed[2] = {0};
    bool ok = lamna_print_streaming(&map, &cuda->gpu.base.target, printed, err);
    method->kernels[0].printed = printed[0];
    return ok;
}

bool lamna_cuda_queue_finish(lamna_gpu_call *call, const lamna_gpu_method *method,
                             lamna_error *err) {
    for (int i = 0; i < LAMNA_CONTRACTION_OPERANDS; i++) // it loads those that it does not use too
        if (i == LAMNA_X || !call->arguments.operands[i])
            call->arguments.operands[i] = call->arguments.result;
    return lamna_gpu_queue_kernels(call, method, err);
}
