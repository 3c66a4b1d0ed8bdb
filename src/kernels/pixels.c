// Kernels over pixels. Three channels make no vector, so each thread takes a box: a short run along
// one axis, by all of a few small axes such as the channels. Every tensor then has whole vectors
// in the box, whether its channels are interleaved or planar.
#include "graph/picture.h"
#include "kernels/source.h"

#include <inttypes.h>

extern const char lamna_cuda_ahead[], lamna_cuda_box[], lamna_cuda_boxes[], lamna_cuda_filter[],
    lamna_cuda_warp[], lamna_cuda_flood[];

enum { THREADS = 256, MOST_DEPTH = 12, RUN = 4, MOST_BOX = RUN * MOST_DEPTH };

// Item 0 is the result, and the others are the formula's operands.
typedef struct {
    lamna_layout layouts[1 + LAMNA_MAX_FORMULA_OPERANDS];
    const lamna_operand *items[1 + LAMNA_MAX_FORMULA_OPERANDS];
    size_t count;
    lamna_shape shape;
    unsigned whole;     // a bit for each axis that a box takes all of
    int along;          // the axis of its run; those that remain count the rows
    int64_t run, depth; // element i of a box is step i / depth of the run
} box;

static int64_t lowest_bit(int64_t numbers) {
    return numbers & -numbers;
}

static box items_of(const lamna_dispatch *dispatch) {
    box b = {.items = {&dispatch->result}, .count = 1, .depth = 1};
    for (size_t i = lamna_op_own_operands(dispatch->op); i < dispatch->operand_count; i++)
        b.items[b.count++] = &dispatch->operands[i];
    for (size_t i = 0; i < b.count; i++) b.layouts[i] = b.items[i]->layout;
    if (dispatch->op == LAMNA_OP_MAP) lamna_layouts_coalesce(b.layouts, b.count);
    b.shape = b.layouts[0].shape;
    return b;
}

static int axis_with_stride(const lamna_layout *layout, int64_t stride) {
    for (int axis = 0; axis < layout->shape.rank; axis++)
        if (layout->strides[axis] == stride && layout->shape.dims[axis] > 1) return axis;
    return -1;
}

// Takes the small axes that lie innermost in memory, but leaves one axis for the run.
static void take_small_axes(box *b, const lamna_layout *layout) {
    const unsigned all = (1U << b->shape.rank) - 1;
    int axis;
    for (int64_t stride = 1; (axis = axis_with_stride(layout, stride)) >= 0;) {
        const int64_t size = b->shape.dims[axis], more = b->whole >> axis & 1 ? 1 : size;
        if (b->depth * more > MOST_DEPTH || (b->whole | 1U << axis) == all) return;
        b->whole |= 1U << axis;
        b->depth *= more;
        stride *= size;
    }
}

static box box_of_map(const lamna_dispatch *dispatch) {
    box b = items_of(dispatch);
    for (size_t i = 0; i < b.count; i++) take_small_axes(&b, &b.layouts[i]);
    for (b.along = b.shape.rank - 1; b.whole >> b.along & 1;) b.along--;
    b.run = lowest_bit(b.shape.dims[b.along] | RUN);
    return b;
}

// A filter down the rows treats channels alike, so where the formula does too, they are columns.
static box box_of_sampling(const lamna_dispatch *dispatch) {
    box b = items_of(dispatch);
    bool flat = dispatch->op == LAMNA_OP_FILTER && dispatch->attributes.axis == 1;
    for (size_t i = 0; i < b.count; i++)
        flat &= b.layouts[i].strides[2] == b.layouts[i].strides[3] * b.shape.dims[3];
    if (flat) {
        b.shape.dims[2] *= b.shape.dims[3];
        b.shape.dims[3] = 1;
        for (size_t i = 0; i < b.count; i++) b.layouts[i].strides[2] = b.layouts[i].strides[3];
    }
    b.whole = 1U << 3;
    b.along = 2;
    b.depth = b.shape.dims[3];
    const int64_t most = flat ? 16 / (int64_t)lamna_dtype_size(dispatch->operands[0].dtype) : RUN;
    b.run = lowest_bit(b.shape.dims[2] | most);
    return b;
}

static int64_t rows_of(const box *b) {
    return lamna_shape_count(b->shape) / b->shape.dims[b->along] / b->depth;
}

// One item's share of a box.
typedef struct {
    int64_t offsets[MOST_BOX]; // of its elements, from the first
    int count;
    int64_t unit; // the longest vector that stays aligned from box to box
    int64_t skew; // of the first element within such a vector
} footprint;

// Prints the pointer to the box's first element.
static footprint print_start(lamna_buffer *out, const box *b, size_t item) {
    const lamna_layout *layout = &b->layouts[item];
    const int64_t step = layout->strides[b->along];
    footprint f = {.count = (int)(b->run * b->depth)};
    int64_t strides = step * b->run | 16 / (int64_t)lamna_dtype_size(b->items[item]->dtype);
    for (int i = 0; i < f.count; i++) f.offsets[i] = i / b->depth * step;

    lamna_print(out, " + (column * %" PRId64, step);
    int64_t rows = 1, depth = 1;
    for (int axis = b->shape.rank; axis-- > 0;) {
        const int64_t size = b->shape.dims[axis], stride = layout->strides[axis];
        if (b->whole >> axis & 1) {
            for (int i = 0; i < f.count; i++) f.offsets[i] += i / depth % size * stride;
            depth *= size;
        } else if (axis != b->along && size > 1) {
            lamna_print(out, " + row / %" PRId64, rows);
            rows *= size;
            if (rows < rows_of(b)) lamna_print(out, " %% %" PRId64, size);
            lamna_print(out, " * %" PRId64, stride);
            strides |= stride;
        }
    }
    lamna_print(out, ");\n");
    f.unit = lowest_bit(strides);
    f.skew = layout->offset % f.unit;
    return f;
}

static int element_at(const footprint *f, int64_t offset) {
    for (int i = 0; i < f->count; i++)
        if (f->offsets[i] == offset) return i;
    return -1;
}

// The longest aligned vector that holds this element and nothing outside the box.
static int64_t vector_around(const footprint *f, int element, int64_t *first) {
    for (int64_t length = f->unit;; length /= 2) {
        *first = f->offsets[element] - (f->offsets[element] + f->skew) % length;
        int64_t inside = 0;
        while (inside < length && element_at(f, *first + inside) >= 0) inside++;
        if (inside == length) return length;
    }
}

static void print_reads(lamna_buffer *out, const box *b, size_t item, ptrdiff_t operand) {
    lamna_print(out, "    const auto x%zu = (const %s *)a.operands[%td]", item - 1,
                lamna_dtype_name(b->items[item]->dtype), operand);
    const footprint f = print_start(out, b, item);
    for (int i = 0; i < f.count; i++) {
        int64_t first;
        const int64_t length = vector_around(&f, i, &first);
        if (i != element_at(&f, first)) continue;
        lamna_print(out, "    {\n        const auto run = read<%" PRId64 ">(x%zu + %" PRId64 ");\n",
                    length, item - 1, first);
        for (int j = 0; j < f.count; j++)
            if (f.offsets[j] >= first && f.offsets[j] < first + length)
                lamna_print(out, "        o.x%zu.at[%d] = run.at[%" PRId64 "];\n", item - 1, j,
                            f.offsets[j] - first);
        lamna_print(out, "    }\n");
    }
}

static void print_writes(lamna_buffer *out, const box *b) {
    lamna_print(out, "    const auto result = (%s *)a.result",
                lamna_dtype_name(b->items[0]->dtype));
    const footprint f = print_start(out, b, 0);
    for (int i = 0; i < f.count; i++) {
        int64_t first;
        const int64_t length = vector_around(&f, i, &first);
        if (first != f.offsets[i]) continue;
        lamna_print(out, "    write(result + %" PRId64 ", {", first);
        for (int64_t j = 0; j < length; j++)
            lamna_print(out, "%svalues[%d]", j ? ", " : "", element_at(&f, first + j));
        lamna_print(out, "});\n");
    }
}

// Whether the store can do the formula's last step, which is to round a byte down.
static bool truncates(const lamna_dispatch *dispatch) {
    const int last = dispatch->formula->count - 1;
    const lamna_term *term = &dispatch->formula->terms[last];
    return dispatch->result.dtype == LAMNA_U8 && term->fn == LAMNA_FN_FLOOR && term->a == last - 1;
}

static void print_finish(lamna_kernel *kernel, const lamna_dispatch *dispatch, const box *b) {
    lamna_buffer *out = &kernel->source;
    lamna_print(out, "\nINLINE void finish(const Arguments &a, Index row, Index column,\n"
                     "                   const float (&it)[V]) {\n    struct {\n");
    for (size_t item = 1; item < b->count; item++)
        lamna_print(out, "        struct { %s at[V]; } x%zu;\n",
                    lamna_dtype_name(b->items[item]->dtype), item - 1);
    lamna_print(out, "    } o;\n");
    for (size_t item = 1; item < b->count; item++)
        print_reads(out, b, item, b->items[item] - dispatch->operands);
    lamna_formula formula = *dispatch->formula;
    formula.count -= truncates(dispatch);
    lamna_source_terms(kernel, &formula);
    print_writes(out, b);
    lamna_print(out, "}\n");
}

// Ends a kernel whose templates have their definitions. The second may be NULL.
static void print_templates(lamna_kernel *kernel, const lamna_dispatch *dispatch, const box *b,
                            const char *first, const char *second) {
    const bool samples = dispatch->op != LAMNA_OP_MAP;
    LAMNA_DEFINE(kernel, {"WIDTH", b->shape.dims[b->along]}, {"RUN_LENGTH", b->run},
                 {"DEPTH", b->depth}, {"SAMPLES", samples}, {"TRUNCATES", truncates(dispatch)},
                 {"SKEW", samples ? dispatch->operands[0].layout.offset % 4 : 0});
    lamna_source_index(kernel, dispatch);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_box);
    lamna_source_add(kernel, first);
    if (second) lamna_source_add(kernel, second);
    print_finish(kernel, dispatch, b);
}

static void define_filter(lamna_kernel *kernel, const lamna_dispatch *dispatch, const box *b) {
    const lamna_operand *x = &dispatch->operands[0];
    const int axis = dispatch->attributes.axis;
    const int64_t most = 16 / (int64_t)lamna_dtype_size(x->dtype);
    const int64_t tables =
        dispatch->operands[1].layout.offset | dispatch->operands[2].layout.offset;
    LAMNA_DEFINE(kernel, {"DOWN", axis == 1}, {"FROM", x->layout.shape.dims[axis]},
                 {"TO", b->shape.dims[axis]}, {"TAPS", dispatch->operands[2].layout.shape.dims[0]},
                 {"READ", axis == 1 ? lowest_bit(b->run * b->depth | x->layout.offset | most)
                                    : lowest_bit(b->run | tables)});
}

// A map or a filter.
static void print_boxes(const lamna_dispatch *dispatch, lamna_kernel *kernel) {
    const bool maps = dispatch->op == LAMNA_OP_MAP;
    const box b = maps ? box_of_map(dispatch) : box_of_sampling(dispatch);
    const int64_t width = b.shape.dims[b.along], runs = width / b.run, rows = rows_of(&b);

    int64_t lanes = rows < THREADS / 32 ? THREADS : 32; // threads to a row of a block
    while (lanes / 2 >= runs) lanes /= 2;
    // A short filter across the rows would spend as long on its tables as on its pixels.
    const bool is_short =
        !maps && dispatch->attributes.axis == 2 && dispatch->operands[2].layout.shape.dims[0] <= 2;
    const int64_t lines = is_short && rows % 2 == 0 ? 2 : 1;

    lamna_source_begin(kernel, lamna_op_name(dispatch->op), THREADS,
                       maps ? dispatch->result.dtype : dispatch->operands[0].dtype, dispatch);
    LAMNA_DEFINE(kernel, {"ROWS", rows}, {"LANES", lanes}, {"LINES", lines});
    if (!maps) define_filter(kernel, dispatch, &b);
    print_templates(kernel, dispatch, &b, lamna_cuda_boxes, maps ? NULL : lamna_cuda_filter);
    kernel->grid[0] =
        (uint32_t)(lamna_ceil_div(runs, lanes) * lamna_ceil_div(rows / lines, THREADS / lanes));
}

static void print_warp(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel *kernel) {
    enum { SIDE = 16, BLOCKS = 5 }; // of a block, in threads; and to a processor
    const box b = box_of_sampling(dispatch);
    const lamna_operand *operands = dispatch->operands, *x = &operands[LAMNA_WARP_SOURCE];
    const int64_t *from = x->layout.shape.dims, *to = b.shape.dims;
    const bool packed = operands[LAMNA_WARP_RECORDS].region;

    // Taller tiles spread the cost of staging one, while there are enough to fill the chip.
    const bool stages = !packed && x->dtype == LAMNA_U8 && (from[2] | x->layout.offset) % 4 == 0;
    const int64_t columns = to[0] * lamna_ceil_div(to[2], SIDE * b.run);
    int64_t lines = stages ? 4 : 1;
    while (lines > 1 &&
           columns * lamna_ceil_div(to[1], SIDE * lines) < (int64_t)4 * target->processors)
        lines /= 2;
    const int64_t grid = columns * lamna_ceil_div(to[1], SIDE * lines);
    // Of a source that is much larger than the result, little may be read at all.
    const bool reads_ahead = stages && x->layout.offset % 16 == 0 &&
                             lamna_shape_count(x->layout.shape) < 2 * lamna_shape_count(b.shape);

    lamna_source_begin(kernel, "warp", THREADS, x->dtype, dispatch);
    LAMNA_DEFINE(kernel, {"BLOCKS", BLOCKS}, {"GRID", grid},
                 {"AHEAD", reads_ahead ? (int64_t)BLOCKS * target->processors : 0});
    LAMNA_DEFINE(kernel, {"HEIGHT", to[1]}, {"LINES", lines}, {"PACKED", packed},
                 {"FROM_N", from[0]}, {"FROM_H", packed ? LAMNA_MAX_PACKED_SIDE : from[1]},
                 {"FROM_W", packed ? LAMNA_MAX_PACKED_SIDE : from[2]}, {"STAGES", stages},
                 {"READ", lowest_bit(b.run | operands[LAMNA_WARP_GRID].layout.offset)},
                 {"CLAMPS", !!(dispatch->attributes.sampling & LAMNA_WARP_CLAMPS)},
                 {"IN_TURN", !!(dispatch->attributes.sampling & LAMNA_WARP_IN_TURN)});
    print_templates(kernel, dispatch, &b, lamna_cuda_ahead, lamna_cuda_warp);
    kernel->grid[0] = (uint32_t)grid;
}

static void print_flood(const lamna_dispatch *dispatch, lamna_kernel kernels[2]) {
    const lamna_shape shape = dispatch->result.layout.shape;
    const int64_t count = lamna_shape_count(shape);
    const int64_t unit = lowest_bit(count | dispatch->operands[0].layout.offset |
                                    dispatch->result.layout.offset | 4);
    for (int walks = 0; walks < 2; walks++) {
        lamna_kernel *kernel = &kernels[walks];
        lamna_source_begin(kernel, walks ? "flood" : "flood_copy", THREADS, LAMNA_U8, dispatch);
        LAMNA_DEFINE(kernel, {"COUNT", count}, {"HEIGHT", shape.dims[1]}, {"WIDTH", shape.dims[2]},
                     {"UNIT", unit}, {"WALKS", walks}, {"DRY", LAMNA_FLOOD_DRY},
                     {"WET", LAMNA_FLOOD_WET});
        lamna_source_index(kernel, dispatch);
        lamna_source_add(kernel, lamna_cuda_prelude);
        lamna_source_add(kernel, lamna_cuda_flood);
        kernel->grid[0] = (uint32_t)lamna_ceil_div(count / unit, THREADS);
    }
}

bool lamna_pixels_apply(const lamna_dispatch *dispatch) {
    if (dispatch->op != LAMNA_OP_MAP)
        return lamna_op_samples(dispatch->op) || dispatch->op == LAMNA_OP_FLOOD ||
               dispatch->op == LAMNA_OP_CANNY || dispatch->op == LAMNA_OP_RESAMPLE;
    const box b = items_of(dispatch);
    for (size_t i = 0; b.shape.rank > 1 && i < b.count; i++) {
        const int axis = axis_with_stride(&b.layouts[i], 1);
        const int64_t size = axis < 0 ? 1 : b.shape.dims[axis];
        if (size <= MOST_DEPTH && size / lowest_bit(size) == 3) return true;
    }
    return false;
}

void lamna_print_pixels(const lamna_dispatch *dispatch, const lamna_target *target,
                        lamna_kernel kernels[2]) {
    switch (dispatch->op) {
    case LAMNA_OP_WARP: print_warp(dispatch, target, kernels); break;
    case LAMNA_OP_FLOOD: print_flood(dispatch, kernels); break;
    case LAMNA_OP_CANNY: lamna_print_canny(dispatch, target, kernels); break;
    case LAMNA_OP_RESAMPLE: lamna_print_resample(dispatch, target, kernels); break;
    default: print_boxes(dispatch, kernels);
    }
}
