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

static void begin_canny(const lamna_dispatch *dispatch, const lamna_canny_cut *cut,
                        const char *name, int64_t warps, lamna_kernel *kernel) {
    const int64_t *dims = dispatch->operands[0].layout.shape.dims;
    lamna_source_begin(kernel, name, 32 * warps, LAMNA_U8, dispatch);
    LAMNA_DEFINE(kernel, {"IMAGES", dims[0]}, {"HEIGHT", dims[1]}, {"WIDTH", dims[2]},
                 {"BAND", cut->band}, {"CELLS_ACROSS", cut->cells_across},
                 {"CELLS_DOWN", cut->cells_down});
    lamna_source_index(kernel, dispatch);
    lamna_source_add(kernel, lamna_cuda_prelude);
    lamna_source_add(kernel, lamna_cuda_canny_marks);
}

// A processor gets one block where it can. Smaller ones would crowd onto those that are free first.
void lamna_print_canny(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2]) {
    const lamna_operand *x = &dispatch->operands[0];
    const lamna_canny_cut cut = lamna_canny_cut_of(x->layout.shape, target);
    const int64_t *dims = x->layout.shape.dims, bands = dims[0] * cut.bands_down * cut.bands_across;
    const int64_t warps = LAMNA_MIN(lamna_ceil_div(bands, target->processors), LAMNA_CANNY_WARPS);
    const int64_t tiles = cut.tiles_across * cut.tiles_down;
    const int64_t share =
        LAMNA_MIN(lamna_ceil_div(dims[0] * tiles, target->processors), LAMNA_CANNY_WARPS);

    lamna_kernel *thin = &kernels[0], *flood = &kernels[1];
    begin_canny(dispatch, &cut, "canny", warps, thin);
    LAMNA_DEFINE(
        thin, {"DEPTH", dims[3]}, {"BANDS", cut.bands_down}, {"ACROSS", cut.bands_across},
        {"ALIGNED", (dims[2] | x->layout.offset | dispatch->result.layout.offset) % 8 == 0},
        {"LOW", dispatch->attributes.thresholds[0]}, {"HIGH", dispatch->attributes.thresholds[1]});
    lamna_source_add(thin, lamna_cuda_canny_rows);
    lamna_source_add(thin, lamna_cuda_canny);
    thin->grid[0] = (uint32_t)lamna_ceil_div(bands, warps);

    begin_canny(dispatch, &cut, "canny_flood", LAMNA_CANNY_WARPS, flood);
    LAMNA_DEFINE(flood, {"TILES_ACROSS", cut.tiles_across}, {"TILES_DOWN", cut.tiles_down},
                 {"SHARE", share});
    lamna_source_add(flood, lamna_cuda_canny_flood);
    flood->grid[0] = (uint32_t)(dims[0] * lamna_ceil_div(tiles, share));
}
