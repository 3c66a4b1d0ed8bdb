// Applies a patch on the device, with a small plan for each shape of weight. The model's own plans
// never hear of it.
#include "base/mapping.h"
#include "graph/build.h"
#include "weights/lora.h"

// Ranks are padded with zeros to a power of two, so that files which vary theirs share a few plans.
enum { LEAST_RANK = 32 };

// All that shapes a plan. Hashed as bytes.
typedef struct {
    int64_t dtype, outputs, inputs, taps; // of the weight
    int64_t form, magnitudes, by_input;
    struct matrix_shape {
        int64_t rows, columns;
        int64_t rank; // padded; 0 for a whole matrix
        int64_t taps; // of a core; or 0
        int64_t up_is_transposed;
    } matrices[2];
} merge_shape;

typedef struct matrix_shape matrix_shape;

// Factors are small numbers, which f16 holds more finely than bf16.
static lamna_dtype factor_dtype(const merge_shape *shape) {
    return shape->dtype == LAMNA_F32 ? LAMNA_F32 : LAMNA_F16;
}

// All factors travel in one port. These are a matrix's, in their order there: [a, b, c] each.
typedef struct {
    lamna_shape up, core, down;
} factor_shapes;

static factor_shapes factor_shapes_of(const matrix_shape *m, int64_t rank) {
    return (factor_shapes){
        m->up_is_transposed ? LAMNA_SHAPE(rank, m->rows, 1) : LAMNA_SHAPE(m->rows, rank, 1),
        LAMNA_SHAPE(rank, rank, m->taps),
        LAMNA_SHAPE(rank, m->columns / LAMNA_MAX(m->taps, 1), 1),
    };
}

static int64_t elements_of(const matrix_shape *m) {
    factor_shapes f = factor_shapes_of(m, m->rank);
    if (!m->rank) return m->rows * m->columns;
    return lamna_shape_count(f.up) + lamna_shape_count(f.core) + lamna_shape_count(f.down);
}

typedef struct {
    lamna_graph *g;
    lamna_value factors;
    int64_t used;
} reader;

static lamna_value take(reader *r, lamna_shape shape) {
    lamna_value part = lamna_slice(r->g, r->factors, 0, r->used, lamna_shape_count(shape));
    r->used += lamna_shape_count(shape);
    return lamna_reshape(r->g, part, shape);
}

// x[A, B, 1] -> [B, A]
static lamna_value transposed(lamna_graph *g, lamna_value x) {
    x = lamna_reshape(g, x, LAMNA_SHAPE(lamna_dim(g, x, 0), -1));
    return lamna_permute(g, x, (const int[]){1, 0});
}

// Returns f32 [rows, columns].
static lamna_value matrix(reader *r, const matrix_shape *m) {
    lamna_graph *g = r->g;
    if (!m->rank) return lamna_cast(g, take(r, LAMNA_SHAPE(m->rows, m->columns)), LAMNA_F32);

    factor_shapes f = factor_shapes_of(m, m->rank);
    lamna_value up = take(r, f.up), core = m->taps ? take(r, f.core) : 0;
    lamna_value down = transposed(g, take(r, f.down)); // [inputs, rank]
    up = m->up_is_transposed ? transposed(g, up) : lamna_reshape(g, up, LAMNA_SHAPE(m->rows, -1));
    if (core) {
        core = lamna_reshape(g, lamna_permute(g, core, (const int[]){2, 0, 1}),
                             LAMNA_SHAPE(-1, m->rank)); // [taps * rank, rank]
        down = lamna_reshape(g, lamna_matmul(g, down, core, 0), LAMNA_SHAPE(m->columns, m->rank));
    }
    return lamna_cast(g, lamna_matmul(g, up, down, 0), LAMNA_F32);
}

// Returns f32 [outputs, inputs, taps].
static lamna_value difference(lamna_graph *g, const merge_shape *s) {
    const matrix_shape *m = s->matrices;
    const lamna_type type = {factor_dtype(s), LAMNA_SHAPE(elements_of(m) + elements_of(m + 1))};
    reader r = {g, lamna_input(g, "factors", type, LAMNA_STAGE_STEP)};

    lamna_value d = matrix(&r, m);
    if (s->form == LAMNA_PATCH_HADAMARD) d = lamna_mul(g, d, matrix(&r, m + 1));
    if (s->form == LAMNA_PATCH_KRONECKER)
        d = lamna_mul(g, lamna_reshape(g, d, LAMNA_SHAPE(m[0].rows, 1, m[0].columns, 1)),
                      lamna_reshape(g, matrix(&r, m + 1), LAMNA_SHAPE(m[1].rows, 1, m[1].columns)));
    return lamna_reshape(g, d, LAMNA_SHAPE(s->outputs, s->inputs, s->taps));
}

// Brings each output of w[outputs, inputs, taps], or each input, to its magnitude.
static lamna_value stretch(lamna_graph *g, const merge_shape *s, lamna_value w,
                           lamna_value magnitudes) {
    lamna_value squares = lamna_mul(g, w, w);
    if (s->by_input) squares = lamna_permute(g, squares, (const int[]){1, 0, 2});
    squares = lamna_sum(g, lamna_reshape(g, squares, LAMNA_SHAPE(s->magnitudes, -1)));
    lamna_value lengths =
        lamna_unary(g, LAMNA_FN_SQRT, lamna_add(g, squares, lamna_scalar(g, 1e-30)));
    lamna_value gains = lamna_div(g, lamna_reshape(g, magnitudes, LAMNA_SHAPE(-1, 1)), lengths);
    return lamna_mul(g, w, s->by_input ? gains : lamna_reshape(g, gains, LAMNA_SHAPE(-1, 1, 1)));
}

// The port "numbers" holds the scale, the strength and then any magnitudes.
static void build(lamna_graph *g, void *context) {
    const merge_shape *s = context;
    const lamna_type type = {(lamna_dtype)s->dtype, LAMNA_SHAPE(s->outputs, s->inputs, s->taps)};
    lamna_value weight = lamna_input(g, "weight", type, LAMNA_STAGE_STEP);
    lamna_value numbers = lamna_input(
        g, "numbers", (lamna_type){LAMNA_F32, LAMNA_SHAPE(2 + s->magnitudes)}, LAMNA_STAGE_STEP);

    lamna_value d = lamna_mul(g, difference(g, s), lamna_slice(g, numbers, 0, 0, 1));
    if (s->magnitudes) {
        lamna_value magnitudes = lamna_slice(g, numbers, 0, 2, s->magnitudes);
        d = lamna_sub(g, stretch(g, s, lamna_add(g, d, weight), magnitudes), weight);
    }
    lamna_carry(g, weight, lamna_add(g, weight, lamna_mul(g, d, lamna_slice(g, numbers, 0, 1, 1))));
}

static merge_shape shape_of(const lamna_patch *patch, lamna_type type) {
    int64_t outputs = type.shape.dims[0], inputs = type.shape.rank > 1 ? type.shape.dims[1] : 1;
    merge_shape s = {type.dtype,  outputs,
                     inputs,      lamna_shape_count(type.shape) / outputs / inputs,
                     patch->form, .by_input = patch->by_input};
    if (patch->magnitudes) s.magnitudes = lamna_shape_count(patch->magnitudes->shape);
    for (size_t i = 0; i < 2; i++) {
        const lamna_factors *f = &patch->matrices[i];
        int64_t rank = f->rank ? LEAST_RANK : 0;
        while (rank < f->rank) rank *= 2;
        s.matrices[i] = (matrix_shape){f->rows, f->columns, rank, f->taps, f->up_is_transposed};
    }
    return s;
}

// Copies a tensor into the corner of a larger one, which is zero. Returns the end of that.
static char *pad(char *to, lamna_dtype dtype, const lamna_tensor *tensor, lamna_shape own,
                 lamna_shape padded) {
    size_t size = lamna_dtype_size(dtype), rows = tensor ? (size_t)own.dims[0] : 0;
    size_t run = (size_t)(own.dims[1] * own.dims[2]);
    size_t pitch = (size_t)(padded.dims[1] * padded.dims[2]);
    if (rows && run == pitch) lamna_tensor_read(&tensor->host, to, dtype, 0, rows * run);
    for (size_t i = 0; i < rows && run < pitch; i++)
        lamna_tensor_read(&tensor->host, to + i * pitch * size, dtype, i * run, run);
    return to + (size_t)padded.dims[0] * pitch * size;
}

static bool write_factors(lamna_routine *routine, const lamna_patch *patch, const merge_shape *s,
                          lamna_error *err) {
    lamna_dtype dtype = factor_dtype(s);
    size_t count = (size_t)(elements_of(&s->matrices[0]) + elements_of(&s->matrices[1]));
    char *data = lamna_alloc(count, lamna_dtype_size(dtype), err), *at = data;
    for (size_t i = 0; data && i < 2; i++) {
        const lamna_factors *f = &patch->matrices[i];
        const matrix_shape *m = &s->matrices[i];
        factor_shapes own = factor_shapes_of(m, f->rank), padded = factor_shapes_of(m, m->rank);
        lamna_shape whole = LAMNA_SHAPE(m->rows, m->columns, 1);
        if (f->whole) at = pad(at, dtype, f->whole, whole, whole);
        at = pad(at, dtype, f->up, own.up, padded.up);
        at = pad(at, dtype, f->core, own.core, padded.core);
        at = pad(at, dtype, f->down, own.down, padded.down);
    }
    const lamna_factors *first = &patch->matrices[0];
    bool ok = data &&
              lamna_mapping_check((first->whole ? first->whole : first->up)->host.data, err) &&
              lamna_routine_write(routine, "factors", data, (size_t)(at - data), err);
    lamna_free(data);
    return ok;
}

static bool write_numbers(lamna_routine *routine, const lamna_patch *patch, double strength,
                          size_t magnitudes, lamna_error *err) {
    float *numbers = lamna_alloc(2 + magnitudes, sizeof *numbers, err);
    if (!numbers) return false;
    numbers[0] = (float)patch->scale;
    numbers[1] = (float)strength;
    if (magnitudes)
        lamna_tensor_read(&patch->magnitudes->host, numbers + 2, LAMNA_F32, 0, magnitudes);
    bool ok =
        lamna_routine_write(routine, "numbers", numbers, (2 + magnitudes) * sizeof *numbers, err);
    lamna_free(numbers);
    return ok;
}

bool lamna_patch_apply(lamna_engine *engine, const lamna_patch *patch, double strength,
                       lamna_type type, lamna_address address, lamna_error *err) {
    lamna_device *device = lamna_engine_device(engine);
    merge_shape shape = shape_of(patch, type);
    const lamna_recipe recipe = {"lora", lamna_hash_text((lamna_hash){0}, "lora"),
                                 lamna_hash_bytes((lamna_hash){0}, &shape, sizeof shape), build,
                                 &shape};
    lamna_routine *routine = NULL;
    lamna_address port = 0;
    size_t bytes = 0;
    bool ok = lamna_engine_acquire(engine, &recipe, &routine, err) &&
              lamna_engine_place(engine, &routine, 1, err) &&
              write_factors(routine, patch, &shape, err) &&
              write_numbers(routine, patch, strength, (size_t)shape.magnitudes, err) &&
              lamna_routine_locate(routine, "weight", &port, &bytes, err) &&
              device->backend->copy(device, port, address, bytes, err) &&
              lamna_routine_run(routine, LAMNA_STAGE_STEP, err) &&
              device->backend->copy(device, address, port, bytes, err);
    lamna_routine_release(routine);
    return ok;
}
