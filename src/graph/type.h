// Tensor types, and strided layouts over dense memory.
#pragma once

#include "base/number.h"

enum { LAMNA_MAX_RANK = 6 };

typedef struct {
    int rank;
    int64_t dims[LAMNA_MAX_RANK];
} lamna_shape;

// LAMNA_SHAPE(2, 77, 768). A scalar is (lamna_shape){0}.
#define LAMNA_SHAPE(...)                                                                           \
    ((lamna_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

typedef struct {
    lamna_dtype dtype;
    lamna_shape shape;
} lamna_type;

int64_t lamna_shape_count(lamna_shape shape);
bool lamna_shape_equal(lamna_shape a, lamna_shape b);
size_t lamna_type_bytes(lamna_type type);

// A negative axis counts from the end.
static inline int64_t lamna_shape_dim(lamna_shape shape, int axis) {
    return shape.dims[axis < 0 ? axis + shape.rank : axis];
}

typedef struct {
    char text[LAMNA_MAX_RANK * 22 + 4];
} lamna_shape_name;

lamna_shape_name lamna_shape_text(lamna_shape shape); // "[2, 77, 768]"

// Element (i, j, ...) stands at offset + i * strides[0] + j * strides[1] + ..., counted in
// elements. Strides are never negative, and a stride of 0 repeats an element.
typedef struct {
    lamna_shape shape;
    int64_t strides[LAMNA_MAX_RANK];
    int64_t offset;
} lamna_layout;

lamna_layout lamna_layout_dense(lamna_shape shape);
int64_t lamna_layout_reach(const lamna_layout *layout); // from its first element to its last
bool lamna_layout_is_dense(const lamna_layout *layout); // row-major without gaps, at any offset

typedef struct {
    char text[sizeof(lamna_shape_name) + 40];
} lamna_layout_name;

lamna_layout_name lamna_layout_text(const lamna_layout *layout); // "+640 by [1920, 1]"

// Stretches a layout over a larger shape by NumPy's rule. Fails where the shapes do not agree.
bool lamna_layout_broadcast(const lamna_layout *layout, lamna_shape shape, lamna_layout *out);

// `outer` views the elements of `inner` as if they were dense. Finds the one layout that does both,
// if strides can express it.
bool lamna_layout_compose(const lamna_layout *outer, const lamna_layout *inner, lamna_layout *out);

// Whether the layout is dense rows at one distance from each other, which `pitch` receives. It
// may be less than a row, as where one row repeats.
bool lamna_layout_rows(const lamna_layout *layout, int64_t *pitch);

// Rewrites layouts of one shape with as few axes as serve them all (at least one).
void lamna_layouts_coalesce(lamna_layout *layouts, size_t count);
