// Prints the kernels of compile/pictures.h.
#include "compile/pictures.h"
#include "kernels/source.h"

extern const char lamna_cuda_ahead[], lamna_cuda_resample[];
extern const char lamna_cuda_canny_marks[], lamna_cuda_canny_rows[], lamna_cuda_canny[],
    lamna_cuda_canny_flood[];

// The most bytes, up to 16, in which each row of the picture can move.
static int64_t unit_of(const lamna_operand *picture) {
    const int64_t *dims = picture->layout.shape.dims;
    const int64_t bits = dims[2] * dims[3] | picture->layout.offset | 16;
    return bits & -bits;
}

void lamna_print_resample(const lamna_dispatch *dispatch, const lamna_target *target,
                          lamna_kernel *kernel) {
    const lamna_operand *x = &dispatch->operands[0];
    const int64_t *from = x->layout.shape.dims, *to = dispatch->result.layout.shape.dims;
    const int64_t *down = x[LAMNA_RESAMPLE_DOWN].layout.shape.dims;
    const int64_t *across = x[LAMNA_RESAMPLE_ACROSS].layout.shape.dims;
    const int64_t *down_matrices = x[LAMNA_RESAMPLE_DOWN + 1].layout.shape.dims;
    const int64_t *across_matrices = x[LAMNA_RESAMPLE_ACROSS + 1].layout.shape.dims;
    const lamna_resample_room room = lamna_resample_room_of(
        &dispatch->attributes, (int64_t[]){down[1], across[1]}, down_matrices[2]);
    const int64_t grid = from[0] * down[0] * across[0];
    const int64_t warps = LAMNA_MAX(down[1], across[1]), blocks = warps == 4 ? 5 : 4; // at once

    lamna_source_begin(kernel, "resample", 32 * warps, LAMNA_U8, dispatch);
    LAMNA_DEFINE(
        kernel, {"FROM_ROWS", from[1]}, {"FROM_BYTES", from[2] * from[3]}, {"TO_ROWS", to[1]},
        {"TO_BYTES", to[2] * to[3]}, {"READ", unit_of(x)}, {"WRITE", unit_of(&dispatch->result)},
        {"DOWN_FIRST", dispatch->attributes.axis == 1},
        {"WINDOW", dispatch->attributes.window_of[1]}, {"SETTLED", x[LAMNA_RESAMPLE_DOWN].settled});
    LAMNA_DEFINE(kernel, {"TILES_DOWN", down[0]}, {"STRIPS_DOWN", down[1]},
                 {"DIGITS_DOWN", down_matrices[1]},
                 {"REACH_DOWN", dispatch->attributes.reach_of[0]});
    LAMNA_DEFINE(kernel, {"TILES_ACROSS", across[0]}, {"STRIPS_ACROSS", across[1]},
                 {"DIGITS_ACROSS", across_matrices[1]},
                 {"REACH_ACROSS", dispatch->attributes.reach_of[1]});
    LAMNA_DEFINE(kernel, {"SOURCE_PITCH", room.source_pitch}, {"MIDDLE_PITCH", room.middle_pitch},
                 {"RESULT_PITCH", room.result_pitch}, {"SOURCE_AT", room.source_at},
                 {"MIDDLE_AT", room.middle_at});
    LAMNA_DEFINE(kernel, {"IMAGES", from[0]}, {"SHORT_SHIFT", LAMNA_SHORT_SHIFT},
                 {"BLOCKS", blocks}, {"GRID", grid},
                 {"AHEAD", x->layout.offset % 16 ? 0 : 3 * target->processors},
                 {"AT_ONCE", blocks * target->processors});
    lamna_source_index(kernel, dispatch);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_ahead);
    lamna_source_add(kernel, lamna_cuda_resample);
    kernel->grid[0] = (uint32_t)grid;
    kernel->shared_bytes = (uint32_t)room.bytes;
}

// Both kernels have one block for each processor where they can. Smaller blocks would crowd onto
// those that are free first.
enum { CANNY_WARPS = 12 };

static void begin_canny(const lamna_dispatch *dispatch, const char *name, int64_t warps,
                        lamna_kernel *kernel) {
    const int64_t *dims = dispatch->operands[0].layout.shape.dims;
    lamna_source_begin(kernel, name, 32 * warps, LAMNA_U8, dispatch);
    LAMNA_DEFINE(kernel, {"IMAGES", dims[0]}, {"HEIGHT", dims[1]}, {"WIDTH", dims[2]},
                 {"DEPTH", dims[3]});
    lamna_source_index(kernel, dispatch);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_canny_marks);
}

static void print_thinning(const lamna_dispatch *dispatch, int64_t processors,
                           lamna_kernel *kernel) {
    enum { WARP_CELLS = 30, TALLEST_BAND = 4 };
    const lamna_operand *x = &dispatch->operands[0];
    const int64_t *dims = x->layout.shape.dims, down = lamna_canny_cells(x->layout.shape, 1);
    const int64_t across = lamna_ceil_div(lamna_canny_cells(x->layout.shape, 2), WARP_CELLS);
    const int64_t even = lamna_ceil_div(dims[0] * down * across, processors * CANNY_WARPS);
    const int64_t band = LAMNA_MIN(even, TALLEST_BAND), bands = lamna_ceil_div(down, band);
    const int64_t all = dims[0] * bands * across;
    const int64_t warps =
        LAMNA_MIN(lamna_round_up(lamna_ceil_div(all, processors), 4), CANNY_WARPS);

    begin_canny(dispatch, "canny", warps, kernel);
    LAMNA_DEFINE(
        kernel, {"BAND", band * LAMNA_CANNY_CELL}, {"BANDS", bands}, {"ACROSS", across},
        {"ALIGNED", (dims[2] | x->layout.offset | dispatch->result.layout.offset) % 8 == 0},
        {"LOW", dispatch->attributes.thresholds[0]}, {"HIGH", dispatch->attributes.thresholds[1]});
    lamna_source_add(kernel, lamna_cuda_canny_rows);
    lamna_source_add(kernel, lamna_cuda_canny);
    kernel->grid[0] = (uint32_t)lamna_ceil_div(all, warps);
}

// A block starts on its SHARE of a picture's tiles.
static void print_hysteresis(const lamna_dispatch *dispatch, int64_t processors,
                             lamna_kernel *kernel) {
    const lamna_shape x = dispatch->operands[0].layout.shape;
    const int64_t tiles = lamna_canny_tiles(x);
    const int64_t share = LAMNA_MIN(lamna_ceil_div(x.dims[0] * tiles, processors), CANNY_WARPS);

    begin_canny(dispatch, "canny_flood", CANNY_WARPS, kernel);
    LAMNA_DEFINE(kernel, {"SHARE", share});
    lamna_source_add(kernel, lamna_cuda_canny_flood);
    kernel->grid[0] = (uint32_t)(x.dims[0] * lamna_ceil_div(tiles, share));
}

void lamna_print_canny(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2]) {
    print_thinning(dispatch, target->processors, &kernels[0]);
    print_hysteresis(dispatch, target->processors, &kernels[1]);
}
