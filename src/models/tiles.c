#include "models/tiles.h"

static int64_t tiles_along(int64_t length, int64_t side) {
    return 1 + lamna_ceil_div(LAMNA_MAX(length - side, 0), side / 4 * 3);
}

static lamna_value cut(lamna_graph *g, lamna_value x, int axis, int64_t index, int64_t side) {
    const int64_t start = index * (side / 4 * 3);
    return lamna_slice(g, x, axis, start, LAMNA_MIN(side, lamna_dim(g, x, axis) - start));
}

// Starts x with the end of `earlier`, which fades out over `shared` pixels.
static lamna_value fade(lamna_graph *g, lamna_value earlier, lamna_value x, int axis,
                        int64_t shared) {
    float *ramp = lamna_pool_alloc(&g->pool, (size_t)shared, sizeof *ramp, &g->error);
    if (!ramp) return 0;
    for (int64_t i = 0; i < shared; i++) ramp[i] = (float)i / (float)shared;
    const lamna_type along = {LAMNA_F32,
                              axis == 1 ? LAMNA_SHAPE(shared, 1, 1) : LAMNA_SHAPE(shared, 1)};

    lamna_value from = lamna_slice(g, earlier, axis, lamna_dim(g, earlier, axis) - shared, shared);
    lamna_value change = lamna_sub(g, lamna_slice(g, x, axis, 0, shared), from);
    lamna_value seam = lamna_add(g, lamna_mul(g, change, lamna_constant(g, along, ramp)), from);
    return lamna_join(g, seam, lamna_slice(g, x, axis, shared, lamna_dim(g, x, axis) - shared),
                      axis);
}

lamna_value lamna_in_tiles(lamna_graph *g, lamna_value x, const lamna_tile_grid *t) {
    const int64_t rows = tiles_along(lamna_dim(g, x, 1), t->side),
                  columns = tiles_along(lamna_dim(g, x, 2), t->side);
    const int64_t shared = t->result_side / 4, own = 3 * shared;
    lamna_value *latest =
        lamna_pool_alloc(&g->pool, (size_t)(2 * columns + rows), sizeof *latest, &g->error);
    if (!latest) return 0;
    lamna_value *parts = latest + columns, *strips = parts + columns;

    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            lamna_value y =
                t->apply(g, t->context, cut(g, cut(g, x, 1, row, t->side), 2, column, t->side));
            if (row) y = fade(g, latest[column], y, 1, shared);
            if (column) y = fade(g, latest[column - 1], y, 2, shared);
            latest[column] = y;
            if (row + 1 < rows) y = lamna_slice(g, y, 1, 0, own);
            parts[column] = column + 1 < columns ? lamna_slice(g, y, 2, 0, own) : y;
        }
        strips[row] = columns > 1 ? lamna_concat(g, parts, (size_t)columns, 2) : parts[0];
    }
    return rows > 1 ? lamna_concat(g, strips, (size_t)rows, 1) : strips[0];
}
