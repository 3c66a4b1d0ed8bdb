#include "graph/type.h"

#include <inttypes.h>
#include <stdio.h>

int64_t lamna_shape_count(lamna_shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++) count *= shape.dims[i];
    return count;
}

bool lamna_shape_equal(lamna_shape a, lamna_shape b) {
    return a.rank == b.rank && memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims) == 0;
}

size_t lamna_type_bytes(lamna_type type) {
    return lamna_dtype_bytes(type.dtype, (size_t)lamna_shape_count(type.shape));
}

lamna_shape_name lamna_shape_text(lamna_shape shape) {
    lamna_shape_name name = {"["};
    size_t end = 1;
    for (int i = 0; i < shape.rank; i++)
        end += (size_t)snprintf(name.text + end, sizeof name.text - end, "%s%" PRId64,
                                i ? ", " : "", shape.dims[i]);
    name.text[end] = ']';
    return name;
}

lamna_layout lamna_layout_dense(lamna_shape shape) {
    lamna_layout layout = {.shape = shape};
    int64_t stride = 1;
    for (int i = shape.rank; i-- > 0; stride *= shape.dims[i]) layout.strides[i] = stride;
    return layout;
}

int64_t lamna_layout_reach(const lamna_layout *layout) {
    int64_t reach = 0;
    for (int i = 0; i < layout->shape.rank; i++)
        reach += layout->strides[i] * (layout->shape.dims[i] - 1);
    return reach;
}

bool lamna_layout_is_dense(const lamna_layout *layout) {
    lamna_layout dense = lamna_layout_dense(layout->shape);
    for (int i = 0; i < layout->shape.rank; i++)
        if (layout->shape.dims[i] > 1 && layout->strides[i] != dense.strides[i]) return false;
    return true;
}

lamna_layout_name lamna_layout_text(const lamna_layout *layout) {
    lamna_shape strides = {.rank = layout->shape.rank};
    memcpy(strides.dims, layout->strides, sizeof strides.dims);
    lamna_layout_name name;
    (void)snprintf(name.text, sizeof name.text, "+%" PRId64 " by %s", layout->offset,
                   lamna_shape_text(strides).text);
    return name;
}

bool lamna_layout_broadcast(const lamna_layout *layout, lamna_shape shape, lamna_layout *out) {
    int added = shape.rank - layout->shape.rank;
    if (added < 0) return false;
    lamna_layout wide = {.shape = shape, .offset = layout->offset};
    for (int i = 0; i < layout->shape.rank; i++) {
        if (layout->shape.dims[i] == 1) continue;
        if (layout->shape.dims[i] != shape.dims[added + i]) return false;
        wide.strides[added + i] = layout->strides[i];
    }
    *out = wide;
    return true;
}

static bool continues(const lamna_layout *layouts, size_t count, int outer, int inner) {
    for (size_t i = 0; i < count; i++)
        if (layouts[i].strides[outer] != layouts[i].strides[inner] * layouts[i].shape.dims[inner])
            return false;
    return true;
}

void lamna_layouts_coalesce(lamna_layout *layouts, size_t count) {
    const lamna_shape shape = layouts[0].shape;
    lamna_shape merged = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 1) continue;
        if (merged.rank == 0 || !continues(layouts, count, merged.rank - 1, axis))
            merged.dims[merged.rank++] = 1;
        merged.dims[merged.rank - 1] *= shape.dims[axis];
        for (size_t i = 0; i < count; i++)
            layouts[i].strides[merged.rank - 1] = layouts[i].strides[axis];
    }
    for (size_t i = 0; i < count; i++) {
        layouts[i].shape = merged.rank ? merged : LAMNA_SHAPE(1);
        if (merged.rank == 0) layouts[i].strides[0] = 1;
    }
}

// A step of `outer` moves by a fixed amount along each axis of `inner`. So the pair is one strided
// layout, provided that no index of `inner` ever carries into the next.
bool lamna_layout_compose(const lamna_layout *outer, const lamna_layout *inner, lamna_layout *out) {
    lamna_layout source = *inner;
    lamna_layouts_coalesce(&source, 1);
    const lamna_layout units = lamna_layout_dense(source.shape);

    lamna_layout both = {.shape = outer->shape, .offset = source.offset};
    for (int axis = 0; axis < source.shape.rank; axis++) {
        int64_t size = source.shape.dims[axis], unit = units.strides[axis];
        int64_t reach = outer->offset / unit % size;
        both.offset += reach * source.strides[axis];
        for (int i = 0; i < outer->shape.rank; i++) {
            int64_t step = outer->strides[i] / unit % size;
            reach += step * (outer->shape.dims[i] - 1);
            both.strides[i] += step * source.strides[axis];
        }
        if (reach >= size) return false;
    }
    *out = both;
    return true;
}

bool lamna_layout_rows(const lamna_layout *layout, int64_t *pitch) {
    int last = layout->shape.rank - 1;
    if (last < 0) return false;
    int64_t width = layout->shape.dims[last];
    if (width > 1 && layout->strides[last] != 1) return false;

    lamna_layout starts = *layout;
    starts.shape.rank = last;
    lamna_layouts_coalesce(&starts, 1);
    *pitch = starts.shape.dims[0] == 1 ? width : starts.strides[0];
    return starts.shape.rank == 1;
}
