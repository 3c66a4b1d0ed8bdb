// Matmuls through cuBLASLt, and the attention that no single kernel takes, made of them.
#include "device/cuda/cuda.h"

enum {
    COMPUTE_F32 = 68,
    DESC_TRANSPOSE_A = 3,
    DESC_EPILOGUE = 7,
    DESC_BIAS = 8,
    EPILOGUE_BIAS = 4,
    LAYOUT_BATCHES = 5,
    LAYOUT_BATCH_STRIDE = 6,
    PREFER_WORKSPACE = 1,
    PREFER_REDUCTIONS = 3,
    PREFER_ALIGNMENT_A = 5, // then B, C and D
    REDUCE_IN_F32 = 2,      // and not in place, whose order varies
    MOST_WORKSPACE = 32 << 20,
};

static const int data_types[] = {[LAMNA_F32] = 0, [LAMNA_F16] = 2, [LAMNA_BF16] = 14};

// Row-major, so that cuBLAS sees its transpose.
typedef struct {
    lamna_dtype dtype;
    int64_t rows, width, pitch;
    int64_t batch_stride;
    uint32_t alignment;
} matrix;

// y[M, N] = x[M, K] . w, where w is [N, K] if `transposed` and otherwise [K, N].
typedef struct {
    void *operation, *layouts[3]; // of w, x and y
    lamna_lt_choice choice;
} product;

static bool check(int status, lamna_error *err) {
    return status == 0 || lamna_fail(err, LAMNA_DEVICE, "cuBLAS failed with status %d", status);
}

static int handle_of(lamna_cuda *cuda, void **handle) {
    lamna_lock_enter(&cuda->gpu.lock);
    int status = cuda->cublas ? 0 : lamna_nv.cublasLtCreate(&cuda->cublas);
    *handle = cuda->cublas;
    lamna_lock_leave(&cuda->gpu.lock);
    return status;
}

static int describe(void **layout, const matrix *m, int32_t batches) {
    int status = lamna_nv.cublasLtMatrixLayoutCreate(
        layout, data_types[m->dtype], (uint64_t)m->width, (uint64_t)m->rows, m->pitch);
    if (status || batches == 1) return status;
    status = lamna_nv.cublasLtMatrixLayoutSetAttribute(*layout, LAYOUT_BATCHES, &batches,
                                                       sizeof batches);
    return status ? status
                  : lamna_nv.cublasLtMatrixLayoutSetAttribute(
                        *layout, LAYOUT_BATCH_STRIDE, &m->batch_stride, sizeof m->batch_stride);
}

static int choose(lamna_cuda *cuda, product *p, const matrix wxy[3]) {
    void *handle, *preference = NULL;
    int found = 0, status = handle_of(cuda, &handle);
    if (!status) status = lamna_nv.cublasLtMatmulPreferenceCreate(&preference);
    if (status) return status;

    int (*prefer)(void *, int, const void *, size_t) =
        lamna_nv.cublasLtMatmulPreferenceSetAttribute;
    status = prefer(preference, PREFER_WORKSPACE, &(uint64_t){MOST_WORKSPACE}, sizeof(uint64_t));
    if (!status) status = prefer(preference, PREFER_REDUCTIONS, &(uint32_t){REDUCE_IN_F32}, 4);
    for (int i = 0; !status && i < 4; i++)
        status = prefer(preference, PREFER_ALIGNMENT_A + i, &wxy[LAMNA_MIN(i, 2)].alignment, 4);
    if (!status)
        status = lamna_nv.cublasLtMatmulAlgoGetHeuristic(
            handle, p->operation, p->layouts[0], p->layouts[1], p->layouts[2], p->layouts[2],
            preference, 1, &p->choice, &found);
    (void)lamna_nv.cublasLtMatmulPreferenceDestroy(preference);
    return status ? status : !found;
}

static int set_bias(const product *p, lamna_address bias) {
    return lamna_nv.cublasLtMatmulDescSetAttribute(p->operation, DESC_BIAS, &bias, sizeof bias);
}

// `bias` is an address with the alignment that the bias will have, or 0.
static int plan_product(lamna_cuda *cuda, product *p, const matrix wxy[3], int32_t batches,
                        int32_t transposed, lamna_address bias) {
    int (*set)(void *, int, const void *, size_t) = lamna_nv.cublasLtMatmulDescSetAttribute;
    int status =
        lamna_nv.cublasLtMatmulDescCreate(&p->operation, COMPUTE_F32, data_types[LAMNA_F32]);
    if (!status) status = set(p->operation, DESC_TRANSPOSE_A, &transposed, sizeof transposed);
    if (!status && bias) status = set(p->operation, DESC_EPILOGUE, &(uint32_t){EPILOGUE_BIAS}, 4);
    if (!status && bias) status = set_bias(p, bias);
    for (int i = 0; !status && i < 3; i++) status = describe(&p->layouts[i], &wxy[i], batches);
    return status ? status : choose(cuda, p, wxy);
}

// y = scale * (x . w) + addend
static int queue_product(lamna_cuda *cuda, const product *p, float scale, lamna_address w,
                         lamna_address x, lamna_address addend, lamna_address y) {
    return lamna_nv.cublasLtMatmul(cuda->cublas, p->operation, &scale, w, p->layouts[0], x,
                                   p->layouts[1], &(float){addend ? 1 : 0}, addend ? addend : y,
                                   p->layouts[2], y, p->layouts[2], p->choice.algorithm,
                                   cuda->gpu.workspace, MOST_WORKSPACE, cuda->gpu.stream);
}

static void release_product(product *p) {
    if (p->operation) (void)lamna_nv.cublasLtMatmulDescDestroy(p->operation);
    for (int i = 0; i < 3; i++)
        if (p->layouts[i]) (void)lamna_nv.cublasLtMatrixLayoutDestroy(p->layouts[i]);
}

// Matmuls.

static matrix rows_of(const lamna_operand *operand) {
    matrix m = {operand->dtype, .width = lamna_shape_dim(operand->layout.shape, -1),
                .alignment = lamna_gpu_alignment(operand)};
    m.rows = lamna_shape_count(operand->layout.shape) / m.width;
    lamna_layout_rows(&operand->layout, &m.pitch);
    return m;
}

static bool queue_matmul(lamna_gpu_call *call, const lamna_gpu_method *method, lamna_error *err) {
    const uint64_t *at = call->arguments.operands;
    const bool whole = !lamna_cuda_needs_finish(call->dispatch);
    int status = whole && at[LAMNA_BIAS] ? set_bias(method->state, at[LAMNA_BIAS]) : 0;
    if (!status)
        status = queue_product((lamna_cuda *)call->gpu, method->state, call->arguments.scale,
                               at[LAMNA_W], at[LAMNA_X], whole ? at[LAMNA_RESIDUAL] : 0,
                               call->arguments.result);
    return check(status, err) && lamna_cuda_queue_finish(call, method, err);
}

static void release_matmul(void *state) {
    release_product(state);
    lamna_free(state);
}

bool lamna_cuda_matmul(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                       lamna_error *err) {
    const lamna_operand *operands = dispatch->operands, *bias = &operands[LAMNA_BIAS];
    if (!lamna_cuda_check_libraries(cuda, err)) return false;
    if (dispatch->attributes.gated) return lamna_fail(err, LAMNA_UNSUPPORTED, "cuBLAS cannot gate");
    product *p = lamna_alloc(1, sizeof *p, err);
    if (!p) return false;
    *method = (lamna_gpu_method){queue_matmul, release_matmul, p, .engine = "cuBLAS"};

    const bool whole = !lamna_cuda_needs_finish(dispatch);
    matrix wxy[] = {rows_of(&operands[LAMNA_W]), rows_of(&operands[LAMNA_X]),
                    rows_of(&dispatch->result)};
    for (int i = LAMNA_BIAS; i <= LAMNA_RESIDUAL; i++)
        wxy[2].alignment = LAMNA_MIN(wxy[2].alignment, lamna_gpu_alignment(&operands[i]));
    const lamna_address stand_in = cuda->gpu.workspace + lamna_gpu_alignment(bias);
    return check(plan_product(cuda, p, wxy, 1, true, whole && bias->region ? stand_in : 0), err) &&
           (whole || lamna_cuda_print_finish(cuda, dispatch, method, err));
}

// Attention, a block of queries at a time: logits in f32, softmax, and the weighted values. The
// logits and the weights live in the workspace, after cuBLAS's part of it.

typedef struct {
    int64_t block, heads, pitch; // queries and heads at a time; between rows of logits
    product products[2][2];      // logits and values: of a whole block, and of the last
} blocked;

static bool queue_block(lamna_gpu_call *call, const lamna_gpu_method *method, int64_t batch,
                        int64_t head, int64_t first, lamna_error *err) {
    const blocked *b = method->state;
    const lamna_dispatch *dispatch = call->dispatch;
    const int64_t size = (int64_t)lamna_dtype_size(dispatch->result.dtype);
    const int64_t rows = LAMNA_MIN(b->block, dispatch->result.layout.shape.dims[1] - first);
    const product *products = b->products[rows < b->block];

    lamna_address at[4]; // q, k, v and the result
    for (int i = 0; i < 4; i++) {
        const int64_t *strides =
            (i < 3 ? &dispatch->operands[i] : &dispatch->result)->layout.strides;
        int64_t element = batch * strides[0] + (i % 3 ? 0 : first * strides[1]) + head * strides[2];
        at[i] = (i < 3 ? call->arguments.operands[i] : call->arguments.result) +
                (uint64_t)(element * size);
    }
    const lamna_address logits = call->gpu->workspace + MOST_WORKSPACE;
    const lamna_address weights =
        logits + (uint64_t)(b->block * b->heads * b->pitch) * sizeof(float);

    lamna_gpu_call softmax = {call->gpu, dispatch, {weights, .operands = {logits}}, true};
    lamna_gpu_kernel kernel = method->kernels[0];
    kernel.printed.grid[0] = (uint32_t)rows;
    kernel.printed.grid[1] = (uint32_t)b->heads;
    kernel.printed.numbers[0] = (int32_t)first;
    return check(queue_product((lamna_cuda *)call->gpu, &products[0], call->arguments.scale, at[1],
                               at[0], 0, logits),
                 err) &&
           lamna_cuda_launch(&softmax, &kernel, NULL, 0, err) &&
           check(queue_product((lamna_cuda *)call->gpu, &products[1], 1.0F / LAMNA_SOFTMAX_LIFT,
                               at[2], weights, 0, at[3]),
                 err);
}

static bool queue_attention(lamna_gpu_call *call, const lamna_gpu_method *method,
                            lamna_error *err) {
    const blocked *b = method->state;
    const int64_t *dims = call->dispatch->result.layout.shape.dims;
    for (int64_t batch = 0; batch < dims[0]; batch++)
        for (int64_t head = 0; head < dims[2]; head += b->heads)
            for (int64_t first = 0; first < dims[1]; first += b->block)
                if (!queue_block(call, method, batch, head, first, err)) return false;
    return true;
}

static void release_attention(void *state) {
    blocked *b = state;
    for (int i = 0; i < 4; i++) release_product(&b->products[i / 2][i % 2]);
    lamna_free(b);
}

// The first `rows` rows of each head of a [B, T, heads, D] tensor.
static matrix heads_of(const lamna_operand *operand, int64_t rows) {
    const lamna_layout *layout = &operand->layout;
    lamna_operand anywhere = *operand;
    anywhere.layout.offset |= layout->strides[0] | layout->strides[1] | layout->strides[2];
    return (matrix){operand->dtype,        rows,
                    layout->shape.dims[3], layout->strides[1],
                    layout->strides[2],    lamna_gpu_alignment(&anywhere)};
}

static int plan_block(lamna_cuda *cuda, const lamna_dispatch *dispatch, const blocked *b,
                      int64_t rows, product products[2]) {
    const lamna_operand *qkv = dispatch->operands;
    const int64_t keys = qkv[1].layout.shape.dims[1];
    matrix middle = {LAMNA_F32, rows, keys, b->pitch, rows * b->pitch, 16};
    int status = plan_product(cuda, &products[0],
                              (matrix[]){heads_of(&qkv[1], keys), heads_of(&qkv[0], rows), middle},
                              (int32_t)b->heads, true, 0);
    middle.dtype = dispatch->result.dtype;
    return status ? status
                  : plan_product(cuda, &products[1],
                                 (matrix[]){heads_of(&qkv[2], keys), middle,
                                            heads_of(&dispatch->result, rows)},
                                 (int32_t)b->heads, false, 0);
}

bool lamna_cuda_blocked_attention(lamna_cuda *cuda, const lamna_dispatch *dispatch,
                                  lamna_gpu_method *method, lamna_error *err) {
    const int64_t queries = dispatch->result.layout.shape.dims[1];
    const int64_t heads = dispatch->result.layout.shape.dims[2];
    const int64_t pitch = lamna_ceil_div(dispatch->operands[1].layout.shape.dims[1], 8) * 8;
    const size_t element = sizeof(float) + lamna_dtype_size(dispatch->result.dtype);
    const int64_t room =
        (int64_t)((cuda->gpu.base.target.workspace_bytes - MOST_WORKSPACE) / element) / pitch;
    if (!lamna_cuda_check_libraries(cuda, err)) return false;
    if (room == 0) return lamna_fail(err, LAMNA_NO_MEMORY, "too many keys; ask for a smaller size");

    blocked *b = lamna_alloc(1, sizeof *b, err);
    if (!b) return false;
    *method =
        (lamna_gpu_method){queue_attention, release_attention, b, .engine = "cuBLAS in blocks"};
    b->pitch = pitch;
    b->heads = heads <= UINT16_MAX && room / heads >= LAMNA_MIN(queries, 256) ? heads : 1;
    b->block = lamna_ceil_div(queries, lamna_ceil_div(queries, room / b->heads));
    lamna_print_softmax(dispatch, pitch, &method->kernels[0].printed);

    int status = plan_block(cuda, dispatch, b, b->block, b->products[0]);
    if (!status && queries % b->block)
        status = plan_block(cuda, dispatch, b, queries % b->block, b->products[1]);
    return check(status, err);
}
