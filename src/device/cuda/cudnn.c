// Convolutions and long attention through cuDNN's graph interface.
#include "device/cuda/cuda.h"
#include "device/disk_cache.h"

// clang-format off
// The kinds of descriptor, the types of attribute, and the attributes, as cuDNN numbers them.
enum {
    POINTWISE = 0, CONVOLUTION = 1, ENGINE = 2, CONFIG = 3, HEURISTIC = 4, PLAN = 5,
    CONVOLVE = 10, APPLY = 13, GRAPH = 15, PACK = 16, TENSOR = 17, ATTEND = 41,
};
enum {
    AS_HANDLE = 0, AS_DATA_TYPE = 1, AS_BOOL = 2, AS_INT64 = 3, AS_FLOAT = 4, AS_POINTER = 6,
    AS_CONVOLUTION_MODE = 7, AS_HEURISTIC_MODE = 8, AS_NUMERICAL_NOTE = 11, AS_POINTWISE_MODE = 14,
    AS_DESCRIPTOR = 15, AS_BEHAVIOR_NOTE = 19, AS_CHAR = 24,
};
enum {
    POINTWISE_MODE = 0, POINTWISE_PRECISION = 1,
    CONVOLUTION_PRECISION = 100, CONVOLUTION_MODE = 101, CONVOLUTION_DILATIONS = 102,
    CONVOLUTION_STRIDES = 103, CONVOLUTION_POST_PADDING = 104, CONVOLUTION_PRE_PADDING = 105,
    CONVOLUTION_RANK = 106,
    HEURISTIC_MODE = 200, HEURISTIC_GRAPH = 201, HEURISTIC_RESULTS = 202,
    CONFIG_ENGINE = 300,
    PLAN_HANDLE = 400, PLAN_CONFIG = 401, PLAN_WORKSPACE = 402, PLAN_JSON = 405,
    CONVOLVE_ALPHA = 700, CONVOLVE_BETA = 701, CONVOLVE_BY = 702, CONVOLVE_W = 703, CONVOLVE_X = 704,
    CONVOLVE_Y = 705,
    APPLY_BY = 750, APPLY_X = 751, APPLY_B = 752, APPLY_Y = 753,
    GRAPH_HANDLE = 800, GRAPH_OPERATIONS = 801,
    TENSOR_ALIGNMENT = 900, TENSOR_TYPE = 901, TENSOR_DIMS = 902, TENSOR_STRIDES = 903,
    TENSOR_ID = 906, TENSOR_VIRTUAL = 907, TENSOR_BY_VALUE = 908,
    PACK_IDS = 1000, PACK_POINTERS = 1001, PACK_WORKSPACE = 1003,
    ENGINE_NUMERICAL_NOTES = 1303, ENGINE_BEHAVIOR_NOTES = 1305,
    ATTEND_Q = 2800, ATTEND_OUT = 2803, ATTEND_SCALE = 2805,
};
// clang-format on
enum { MODE_ADD = 0, MODE_CORRELATE = 1, MODE_FALLBACK = 2, MODE_HEURISTIC = 3 };
enum {
    NOTE_TENSOR_CORES = 0,
    NOTE_NARROWS = 1,
    NOTE_COARSE_SUMS = 2,
    NOTE_VARIES = 4,
    NOTE_COMPILES = 0
};

// A tensor's id is its operand's number, or one of these.
enum { ID_RESULT = 8, ID_SCALE, ID_VIRTUAL };

static const int data_types[] = {[LAMNA_F32] = 0, [LAMNA_F16] = 2, [LAMNA_BF16] = 9};

// Descriptors that live and die together. It keeps its first failure, and later calls do nothing.
typedef struct {
    void *made[64];
    size_t count;
    int status;
    void *handle; // its own while it plans, since several threads do so at once
    void *plan;
    int64_t ids[8]; // of the tensors that a run must be given
    int64_t id_count;
} builder;

static void *create(builder *b, int kind) {
    if (!b->status && b->count == LAMNA_COUNT(b->made)) b->status = -1;
    if (!b->status) b->status = lamna_nv.cudnnBackendCreateDescriptor(kind, &b->made[b->count]);
    return b->status ? NULL : b->made[b->count++];
}

static void set(builder *b, void *on, int attribute, int type, int64_t count, const void *values) {
    if (!b->status)
        b->status = lamna_nv.cudnnBackendSetAttribute(on, attribute, type, count, values);
}

static void attach(builder *b, void *on, int attribute, void *descriptor) {
    set(b, on, attribute, AS_DESCRIPTOR, 1, &descriptor);
}

// Returns how many values there are.
static int64_t get(builder *b, void *from, int attribute, int type, int64_t most, void *values) {
    int64_t count = 0;
    if (!b->status)
        b->status = lamna_nv.cudnnBackendGetAttribute(from, attribute, type, most, &count, values);
    return b->status ? 0 : count;
}

static void *finish(builder *b, void *descriptor) {
    if (!b->status) b->status = lamna_nv.cudnnBackendFinalize(descriptor);
    return descriptor;
}

// Destroys all but the first `count` descriptors, and forgets the failure.
static void unwind(builder *b, size_t count) {
    while (b->count > count) (void)lamna_nv.cudnnBackendDestroyDescriptor(b->made[--b->count]);
    b->status = 0;
}

static void release(void *state) {
    builder *b = state;
    unwind(b, 0);
    lamna_free(b);
}

// Graphs.

// cuDNN lists our axes in the order that `axes` gives.
static void *tensor(builder *b, const lamna_operand *operand, const int axes[4], int64_t id) {
    int64_t dims[4], strides[4];
    for (int i = 0; i < 4; i++) {
        dims[i] = operand->layout.shape.dims[axes[i]];
        strides[i] = operand->layout.strides[axes[i]];
    }
    void *t = create(b, TENSOR);
    set(b, t, TENSOR_TYPE, AS_DATA_TYPE, 1, &data_types[operand->dtype]);
    set(b, t, TENSOR_DIMS, AS_INT64, 4, dims);
    set(b, t, TENSOR_STRIDES, AS_INT64, 4, strides);
    set(b, t, TENSOR_ID, AS_INT64, 1, &id);
    set(b, t, TENSOR_ALIGNMENT, AS_INT64, 1, &(int64_t){lamna_gpu_alignment(operand)});
    if (id == ID_SCALE) set(b, t, TENSOR_BY_VALUE, AS_BOOL, 1, &(bool){true});
    if (id >= ID_VIRTUAL)
        set(b, t, TENSOR_VIRTUAL, AS_BOOL, 1, &(bool){true});
    else
        b->ids[b->id_count++] = id;
    return finish(b, t);
}

static void *graph_of(builder *b, void *const *operations, int64_t count) {
    void *graph = create(b, GRAPH);
    set(b, graph, GRAPH_OPERATIONS, AS_DESCRIPTOR, count, operations);
    set(b, graph, GRAPH_HANDLE, AS_HANDLE, 1, &b->handle);
    return finish(b, graph);
}

static void *attention_graph(builder *b, const lamna_dispatch *dispatch) {
    static const int heads_first[] = {0, 2, 1, 3};
    const lamna_operand scale = {.dtype = LAMNA_F32,
                                 .layout = lamna_layout_dense(LAMNA_SHAPE(1, 1, 1, 1))};
    void *attend = create(b, ATTEND);
    for (int i = 0; i < 3; i++)
        attach(b, attend, ATTEND_Q + i, tensor(b, &dispatch->operands[i], heads_first, i));
    attach(b, attend, ATTEND_OUT, tensor(b, &dispatch->result, heads_first, ID_RESULT));
    attach(b, attend, ATTEND_SCALE, tensor(b, &scale, heads_first, ID_SCALE));
    finish(b, attend);
    return graph_of(b, &attend, 1);
}

static const int channels_first[] = {0, 3, 1, 2};

static void *convolution(builder *b, const lamna_dispatch *dispatch, void *y) {
    const int64_t stride = dispatch->attributes.stride, pad = dispatch->attributes.pad;
    void *how = create(b, CONVOLUTION);
    set(b, how, CONVOLUTION_PRECISION, AS_DATA_TYPE, 1, &data_types[LAMNA_F32]);
    set(b, how, CONVOLUTION_MODE, AS_CONVOLUTION_MODE, 1, &(int){MODE_CORRELATE});
    set(b, how, CONVOLUTION_RANK, AS_INT64, 1, &(int64_t){2});
    set(b, how, CONVOLUTION_PRE_PADDING, AS_INT64, 2, (int64_t[]){pad, pad});
    set(b, how, CONVOLUTION_POST_PADDING, AS_INT64, 2, (int64_t[]){pad, pad});
    set(b, how, CONVOLUTION_DILATIONS, AS_INT64, 2, (int64_t[]){1, 1});
    set(b, how, CONVOLUTION_STRIDES, AS_INT64, 2, (int64_t[]){stride, stride});

    void *convolve = create(b, CONVOLVE);
    attach(b, convolve, CONVOLVE_BY, finish(b, how));
    attach(b, convolve, CONVOLVE_X,
           tensor(b, &dispatch->operands[LAMNA_X], channels_first, LAMNA_X));
    attach(b, convolve, CONVOLVE_W,
           tensor(b, &dispatch->operands[LAMNA_W], channels_first, LAMNA_W));
    attach(b, convolve, CONVOLVE_Y, y);
    set(b, convolve, CONVOLVE_ALPHA, AS_FLOAT, 1, &dispatch->attributes.scale);
    set(b, convolve, CONVOLVE_BETA, AS_FLOAT, 1, &(float){0});
    return finish(b, convolve);
}

static void *addition(builder *b, void *x, void *addend, void *y) {
    void *how = create(b, POINTWISE);
    set(b, how, POINTWISE_MODE, AS_POINTWISE_MODE, 1, &(int){MODE_ADD});
    set(b, how, POINTWISE_PRECISION, AS_DATA_TYPE, 1, &data_types[LAMNA_F32]);
    void *apply = create(b, APPLY);
    attach(b, apply, APPLY_BY, finish(b, how));
    attach(b, apply, APPLY_X, x);
    attach(b, apply, APPLY_B, addend);
    attach(b, apply, APPLY_Y, y);
    return finish(b, apply);
}

static void *bare_conv_graph(builder *b, const lamna_dispatch *dispatch) {
    void *convolve =
        convolution(b, dispatch, tensor(b, &dispatch->result, channels_first, ID_RESULT));
    return graph_of(b, &convolve, 1);
}

// The residual and then the bias: the order that cuDNN's ready-made kernels know.
static void *biased_conv_graph(builder *b, const lamna_dispatch *dispatch) {
    const lamna_operand *residual = &dispatch->operands[LAMNA_RESIDUAL];
    lamna_operand between = dispatch->result, bias = dispatch->operands[LAMNA_BIAS];
    const int64_t offset = bias.layout.offset;
    between.dtype = LAMNA_F32;
    bias.layout = lamna_layout_dense(LAMNA_SHAPE(1, 1, 1, bias.layout.shape.dims[0]));
    bias.layout.offset = offset;

    void *operations[3], *value = tensor(b, &between, channels_first, ID_VIRTUAL);
    int64_t count = 0;
    operations[count++] = convolution(b, dispatch, value);
    if (residual->region) {
        void *sum = tensor(b, &between, channels_first, ID_VIRTUAL + 1);
        operations[count++] =
            addition(b, value, tensor(b, residual, channels_first, LAMNA_RESIDUAL), sum);
        value = sum;
    }
    void *biases = tensor(b, &bias, channels_first, LAMNA_BIAS);
    operations[count++] =
        addition(b, value, biases, tensor(b, &dispatch->result, channels_first, ID_RESULT));
    return graph_of(b, operations, count);
}

// Plans.

typedef struct {
    const char *name;
    void *(*graph)(builder *b, const lamna_dispatch *dispatch);
    bool may_compile; // which can take a second or two
    bool may_be_slow; // as cuDNN's fallback engines are
} recipe;

static unsigned notes_of(builder *b, void *engine, int attribute, int type) {
    int notes[16];
    unsigned bits = 0;
    for (int64_t i = get(b, engine, attribute, type, LAMNA_COUNT(notes), notes); i-- > 0;)
        bits |= 1U << notes[i];
    return bits;
}

// Only engines that repeat their results and keep the precision asked for; f32 never means TF32.
static bool try_config(builder *b, const lamna_cuda *cuda, const lamna_dispatch *dispatch,
                       const recipe *r, void *config) {
    unsigned unwanted = 1U << NOTE_NARROWS | 1U << NOTE_COARSE_SUMS | 1U << NOTE_VARIES;
    if (dispatch->result.dtype == LAMNA_F32) unwanted |= 1U << NOTE_TENSOR_CORES;
    void *engine = create(b, ENGINE);
    get(b, config, CONFIG_ENGINE, AS_DESCRIPTOR, 1, &engine);
    if (notes_of(b, engine, ENGINE_NUMERICAL_NOTES, AS_NUMERICAL_NOTE) & unwanted ||
        (!r->may_compile &&
         notes_of(b, engine, ENGINE_BEHAVIOR_NOTES, AS_BEHAVIOR_NOTE) & 1U << NOTE_COMPILES))
        return false;

    int64_t workspace = 0;
    b->plan = create(b, PLAN);
    set(b, b->plan, PLAN_HANDLE, AS_HANDLE, 1, &b->handle);
    attach(b, b->plan, PLAN_CONFIG, config);
    get(b, finish(b, b->plan), PLAN_WORKSPACE, AS_INT64, 1, &workspace);
    return !b->status && (size_t)workspace <= cuda->gpu.base.target.workspace_bytes;
}

static bool search(builder *b, const lamna_cuda *cuda, const lamna_dispatch *dispatch,
                   const recipe *r, void *graph, int mode) {
    const size_t before = b->count;
    void *heuristic = create(b, HEURISTIC), *configs[32];
    attach(b, heuristic, HEURISTIC_GRAPH, graph);
    set(b, heuristic, HEURISTIC_MODE, AS_HEURISTIC_MODE, 1, &mode);
    int64_t count = get(b, finish(b, heuristic), HEURISTIC_RESULTS, AS_DESCRIPTOR, 0, NULL);
    count = LAMNA_MIN(count, (int64_t)LAMNA_COUNT(configs));
    for (int64_t i = 0; i < count; i++) configs[i] = create(b, CONFIG);
    if (count) count = get(b, heuristic, HEURISTIC_RESULTS, AS_DESCRIPTOR, count, configs);

    const size_t listed = b->count;
    for (int64_t i = 0; i < count; i++) {
        if (try_config(b, cuda, dispatch, r, configs[i])) return true;
        unwind(b, listed);
    }
    unwind(b, before);
    return false;
}

static bool restore(builder *b, lamna_hash key) {
    const size_t before = b->count;
    lamna_buffer json = {0};
    if (!lamna_disk_cache_get(key, &json)) return false;
    b->plan = create(b, PLAN);
    set(b, b->plan, PLAN_JSON, AS_CHAR, (int64_t)json.size, json.data);
    set(b, b->plan, PLAN_HANDLE, AS_HANDLE, 1, &b->handle);
    finish(b, b->plan);
    lamna_buffer_release(&json);
    if (!b->status) return true;
    unwind(b, before);
    return false;
}

static void save(builder *b, lamna_hash key) {
    int64_t size = get(b, b->plan, PLAN_JSON, AS_CHAR, 0, NULL);
    char *json = lamna_alloc((size_t)size, 1, NULL);
    if (json && get(b, b->plan, PLAN_JSON, AS_CHAR, size, json))
        lamna_disk_cache_put(key, json, (size_t)size);
    lamna_free(json);
    b->status = 0;
}

static bool follow(builder *b, const lamna_cuda *cuda, const lamna_dispatch *dispatch,
                   const recipe *r) {
    int versions[4] = {lamna_nv.driver_version};
    for (int i = 0; i < 3; i++) (void)lamna_nv.cudnnGetProperty(i, &versions[1 + i]);
    lamna_hash key = lamna_hash_text(lamna_dispatch_signature(dispatch), r->name);
    key = lamna_hash_bytes(lamna_hash_text(key, cuda->gpu.base.name), versions, sizeof versions);

    unwind(b, 0);
    b->id_count = 0;
    void *graph = r->graph(b, dispatch);
    if (b->status) return false;
    if (restore(b, key)) return true;
    if (!search(b, cuda, dispatch, r, graph, MODE_HEURISTIC) &&
        !(r->may_be_slow && search(b, cuda, dispatch, r, graph, MODE_FALLBACK)))
        return false;
    save(b, key);
    return true;
}

// Methods.

static bool queue_plan(lamna_gpu_call *call, const lamna_gpu_method *method, lamna_error *err) {
    const builder *planned = method->state;
    lamna_cuda *cuda = (lamna_cuda *)call->gpu;
    uint64_t pointers[LAMNA_COUNT(planned->ids)];
    for (int64_t i = 0; i < planned->id_count; i++) {
        const int64_t id = planned->ids[i];
        pointers[i] = id == ID_SCALE    ? (uintptr_t)&call->arguments.scale
                      : id == ID_RESULT ? call->arguments.result
                                        : call->arguments.operands[id];
    }
    builder b = {0};
    void *pack = create(&b, PACK);
    set(&b, pack, PACK_IDS, AS_INT64, planned->id_count, planned->ids);
    set(&b, pack, PACK_POINTERS, AS_POINTER, planned->id_count, pointers);
    set(&b, pack, PACK_WORKSPACE, AS_POINTER, 1, &cuda->gpu.workspace);
    finish(&b, pack);
    int status =
        b.status ? b.status : lamna_nv.cudnnBackendExecute(cuda->cudnn, planned->plan, pack);
    unwind(&b, 0);
    if (status) return lamna_fail(err, LAMNA_DEVICE, "cuDNN failed with status %d", status);
    return !method->kernels[0].module || lamna_cuda_queue_finish(call, method, err);
}

// Takes the first recipe for which cuDNN has an engine, and returns it.
static const recipe *plan(lamna_cuda *cuda, const lamna_dispatch *dispatch, const recipe *recipes,
                          lamna_gpu_method *method, lamna_error *err) {
    builder *b = lamna_cuda_check_libraries(cuda, err) ? lamna_alloc(1, sizeof *b, err) : NULL;
    if (!b) return NULL;
    *method = (lamna_gpu_method){queue_plan, release, b, .engine = "cuDNN"};

    lamna_lock_enter(&cuda->gpu.lock);
    int status = 0;
    if (!cuda->cudnn && !(status = lamna_nv.cudnnCreate(&cuda->cudnn)))
        status = lamna_nv.cudnnSetStream(cuda->cudnn, cuda->gpu.stream);
    cuda->gpu.cache_grew = true;
    lamna_lock_leave(&cuda->gpu.lock);
    if (!status) status = lamna_nv.cudnnCreate(&b->handle);
    if (status) {
        lamna_error_set(err, LAMNA_DEVICE,
                        "cuDNN did not start (status %d); check that it suits the driver, or run "
                        "`./lamna fetch-nvidia`",
                        status);
        return NULL;
    }
    while (recipes->name && !follow(b, cuda, dispatch, recipes)) recipes++;
    (void)lamna_nv.cudnnDestroy(b->handle);
    if (!recipes->name) lamna_error_set(err, LAMNA_UNSUPPORTED, "cuDNN has no engine for it");
    return recipes->name ? recipes : NULL;
}

bool lamna_cuda_conv(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                     lamna_error *err) {
    static const recipe recipes[] = {
        {"biased convolution", biased_conv_graph},
        {"convolution", bare_conv_graph, .may_be_slow = true},
        {"compiled convolution", bare_conv_graph, .may_compile = true},
        {0},
    };
    const bool biased = dispatch->operands[LAMNA_BIAS].region && !lamna_cuda_needs_finish(dispatch);
    const recipe *taken = plan(cuda, dispatch, &recipes[biased ? 0 : 1], method, err);
    return taken && (taken == recipes || lamna_cuda_print_finish(cuda, dispatch, method, err));
}

bool lamna_cuda_sdpa(lamna_cuda *cuda, const lamna_dispatch *dispatch, lamna_gpu_method *method,
                     lamna_error *err) {
    static const recipe recipes[] = {{"attention", attention_graph, .may_compile = true}, {0}};
    enum { FEW_KEYS = 512 }; // up to which our own kernel is as fast, and far quicker to prepare
    if (!(cuda->features & LAMNA_CUDA_SDPA) || dispatch->attributes.causal ||
        dispatch->operands[1].layout.shape.dims[1] <= FEW_KEYS ||
        !lamna_flash_applies(dispatch, &cuda->gpu.base.target))
        return lamna_fail(err, LAMNA_UNSUPPORTED, "cuDNN would not be faster");
    return plan(cuda, dispatch, recipes, method, err) != NULL;
}
