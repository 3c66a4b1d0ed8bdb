// Sizes the kernels that are bound by memory: vector widths, threads to a row, blocks to an image.
#include "kernels/portable.h"

enum { THREADS = 256 };

// CUDA's templates also hold their operands packed, and load weights before the last kernel ends.
typedef struct {
    const char *cuda, *portable;
} template;

// The largest power of two up to `most` that divides every number in `numbers`, an OR of them.
static int64_t common_unit(int64_t numbers, int64_t most) {
    numbers |= most;
    return numbers & -numbers;
}

// 16 bytes of the operand, or as many as its rows and its start allow.
static int64_t vector_of(const lamna_operand *operand, int64_t most) {
    if (!operand->region) return most;
    most = LAMNA_MIN(most, 16 / (int64_t)lamna_dtype_size(operand->dtype));
    return common_unit(lamna_shape_dim(operand->layout.shape, -1) | operand->layout.offset, most);
}

// Without a sheet, the template has no formula.
static void end_with(lamna_kernel *kernel, const lamna_dispatch *dispatch,
                     const lamna_target *target, const lamna_sheet *sheet, int64_t vector,
                     template text) {
    const bool cuda = target->dialect == LAMNA_DIALECT_CUDA;
    if (dispatch->op == LAMNA_OP_LAYER_NORM || dispatch->op == LAMNA_OP_GROUP_NORM)
        lamna_print(&kernel->source, "#define EPSILON %s(0x%08Xu)\n",
                    cuda ? "__uint_as_float" : "uintBitsToFloat",
                    lamna_float_bits(dispatch->attributes.epsilon));
    if (cuda) {
        lamna_source_index(kernel, dispatch);
        lamna_source_add(kernel, lamna_cuda_prelude);
    } else {
        const lamna_dtype dtype = dispatch->operand_count ? dispatch->operands[0].dtype : LAMNA_F32;
        lamna_portable_begin(kernel, dispatch, target, dtype, 0);
    }
    if (sheet)
        (cuda ? lamna_source_formula : lamna_portable_formula)(kernel, dispatch, sheet, vector);
    lamna_source_add(kernel, cuda ? text.cuda : text.portable);
}

static void print_map(const lamna_dispatch *dispatch, const lamna_target *target,
                      lamna_kernel *kernel) {
    const lamna_sheet sheet = lamna_sheet_of(dispatch);
    const bool wide = lamna_dtype_size(dispatch->result.dtype) == 4;
    const int64_t vector = common_unit(sheet.width, wide ? 4 : 8);
    lamna_source_begin(kernel, "map", THREADS, dispatch->result.dtype, dispatch);
    LAMNA_DEFINE(kernel, {"ROWS", sheet.row_count}, {"WIDTH", sheet.width});
    end_with(kernel, dispatch, target, &sheet, vector,
             (template){lamna_cuda_map, lamna_portable_map});
    kernel->grid[0] = (uint32_t)lamna_ceil_div(sheet.row_count * sheet.width / vector, THREADS);
}

static void print_rows(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel *kernel) {
    const lamna_operand *x = &dispatch->operands[0];
    const lamna_sheet sheet = lamna_sheet_of(dispatch);
    const bool norm = dispatch->op == LAMNA_OP_LAYER_NORM;
    const int64_t width = lamna_shape_dim(x->layout.shape, -1), read = vector_of(x, 8);

    // Five vectors to a thread, or fewer where that would leave the chip half empty.
    const int64_t vectors = width / read, enough = (int64_t)target->processors * THREADS;
    int64_t lanes = 1;
    while (lanes * 2 <= target->most_threads &&
           (lanes * 5 < vectors ||
            (lanes * 2 < vectors && lanes < 32 && lanes * sheet.row_count < enough)))
        lanes *= 2;
    const int64_t threads = lanes > 32 ? lanes : sheet.row_count * lanes < enough ? 64 : 128;

    lamna_source_begin(kernel, lamna_op_name(dispatch->op), threads, x->dtype, dispatch);
    LAMNA_DEFINE(kernel, {"ROWS", sheet.row_count}, {"WIDTH", width}, {"READ", read},
                 {"LANES", lanes}, {"LAYER_NORM", norm},
                 {"UNCENTRED", dispatch->attributes.uncentred},
                 {"MAXIMUM", dispatch->op == LAMNA_OP_MAXIMUM});
    end_with(kernel, dispatch, target, &sheet, norm ? read : 1,
             (template){lamna_cuda_rows, lamna_portable_rows});
    kernel->grid[0] = (uint32_t)lamna_ceil_div(sheet.row_count, threads / lanes);
}

// The fewest whole groups that make whole vectors and, if they can, whole sectors of memory.
static int64_t span_of(int64_t channels, int64_t group, int64_t vector, int64_t size) {
    int64_t fallback = channels;
    for (int64_t span = group; span < channels; span += group) {
        if (channels % span || span % vector) continue;
        if (span * size % 32 == 0 && span * size >= 128) return span;
        if (channels / vector > THREADS) fallback = LAMNA_MIN(fallback, span);
    }
    return fallback;
}

static bool print_group_norm(const lamna_dispatch *dispatch, const lamna_target *target,
                             lamna_kernel kernels[2], lamna_error *err) {
    enum { SMALL = 24 << 10 }; // elements that one block both measures and applies
    enum { FEW = 640 };        // moments of a group, which every block can merge for itself
    const lamna_operand *x = &dispatch->operands[0];
    const lamna_sheet sheet = lamna_sheet_of(dispatch);
    const int64_t images = x->layout.shape.dims[0], pixels = sheet.row_count / images;
    const int64_t groups = dispatch->attributes.groups;
    const int64_t vector = vector_of(x, vector_of(&dispatch->operands[1], 8));
    const int64_t span =
        span_of(sheet.width, sheet.width / groups, vector, (int64_t)lamna_dtype_size(x->dtype));
    const int64_t spans = sheet.width / span, columns = span / vector;
    const int64_t many = LAMNA_MIN(target->most_threads, 512);
    if (span > 1024 || columns > many || images > UINT16_MAX || pixels > INT32_MAX / 2)
        return lamna_fail(err, LAMNA_UNSUPPORTED, "a group norm of shape %s is too large for a GPU",
                          lamna_shape_text(x->layout.shape).text);

    const bool small = pixels * span <= SMALL;
    const int64_t threads =
        (small && target->shared_bytes >= 48 << 10) || columns > THREADS ? many : THREADS;
    const int64_t lines = threads / columns;
    const int64_t resident = sheet.row_count * sheet.width > 16 << 20 ? 3 : 2;
    const int64_t wanted =
        small ? 1 : LAMNA_MAX(resident * target->processors / (images * spans), 1);
    const bool measured = dispatch->attributes.measured;
    const bool few = measured && pixels / LAMNA_BAND_ROWS * (sheet.width / groups / 2) <= FEW;
    const int64_t unit = measured && !few ? LAMNA_BAND_ROWS : lines;
    const int64_t chunk = lamna_ceil_div(lamna_ceil_div(pixels, wanted), unit) * unit;
    const int64_t chunks = lamna_ceil_div(pixels, chunk);
    const bool alone = chunks == 1 || few;

    for (int i = 0; i < (alone ? 1 : 2); i++) {
        const bool measures = i == 0, applies = i == 1 || alone;
        lamna_kernel *kernel = &kernels[i];
        lamna_source_begin(kernel, applies ? "group_norm" : "group_moments", threads, x->dtype,
                           dispatch);
        LAMNA_DEFINE(kernel, {"PIXELS", pixels}, {"CHANNELS", sheet.width}, {"GROUPS", groups},
                     {"LEFT", lamna_shape_dim(x->layout.shape, -1)}, {"SPAN", span},
                     {"CHUNK", chunk}, {"RESIDENT", threads == THREADS ? resident : 1},
                     {"MEASURES", measures}, {"APPLIES", applies}, {"MEASURED", measured});
        end_with(kernel, dispatch, target, &sheet, vector,
                 (template){lamna_cuda_group_norm, lamna_portable_group_norm});
        kernel->grid[0] = (uint32_t)spans;
        kernel->grid[1] = (uint32_t)chunks;
        kernel->grid[2] = (uint32_t)images;
    }
    return true;
}

static void print_move(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel *kernel) {
    const lamna_layout *from = &dispatch->operands[0].layout, *to = &dispatch->result.layout;
    const int64_t size = (int64_t)lamna_dtype_size(dispatch->result.dtype);
    const int64_t width = lamna_shape_dim(to->shape, -1),
                  rows = lamna_shape_count(to->shape) / width;
    const int64_t unit = common_unit((width | from->offset | to->offset) * size, 16);
    const bool gather = dispatch->op == LAMNA_OP_GATHER;

    lamna_source_begin(kernel, lamna_op_name(dispatch->op), THREADS, LAMNA_U8, dispatch);
    LAMNA_DEFINE(kernel, {"GATHER", gather}, {"ROWS", rows}, {"WIDTH", width * size},
                 {"PIECE", unit});
    if (gather)
        LAMNA_DEFINE(kernel, {"TABLE_ROWS", LAMNA_MIN(from->shape.dims[0], INT32_MAX)});
    else
        LAMNA_DEFINE(kernel, {"FROM_H", from->shape.dims[1]}, {"FROM_W", from->shape.dims[2]},
                     {"TO_H", to->shape.dims[1]}, {"TO_W", to->shape.dims[2]});
    end_with(kernel, dispatch, target, NULL, 0, (template){lamna_cuda_move, lamna_portable_move});
    kernel->grid[0] = (uint32_t)lamna_ceil_div(rows * width * size / unit, THREADS);
}

bool lamna_print_streaming(const lamna_dispatch *dispatch, const lamna_target *target,
                           lamna_kernel kernels[2], lamna_error *err) {
    switch (dispatch->op) {
    case LAMNA_OP_MAP: print_map(dispatch, target, kernels); return true;
    case LAMNA_OP_SUM:
    case LAMNA_OP_MAXIMUM:
    case LAMNA_OP_LAYER_NORM: print_rows(dispatch, target, kernels); return true;
    case LAMNA_OP_GROUP_NORM: return print_group_norm(dispatch, target, kernels, err);
    case LAMNA_OP_GATHER:
    case LAMNA_OP_UPSAMPLE: print_move(dispatch, target, kernels); return true;
    default:
        return lamna_fail(err, LAMNA_UNSUPPORTED,
                          "this device has no kernel for it; use another, such as --device cpu");
    }
}
