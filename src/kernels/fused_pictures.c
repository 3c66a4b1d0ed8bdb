// Prints the kernels of compile/pictures.h.
#include "compile/pictures.h"
#include "kernels/source.h"

extern const char lamna_cuda_ahead[], lamna_cuda_resample[];
extern const char lamna_cuda_canny_marks[], lamna_cuda_canny[], lamna_cuda_canny_flood[];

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

void lamna_print_canny(const lamna_dispatch *dispatch, const lamna_target *target,
                       lamna_kernel kernels[2]) {
    enum { BLOCKS = 12, TALLEST_BAND = 32, FLOOD_WARPS = 8, WARP_PIXELS = 240 };
    const lamna_operand *x = &dispatch->operands[0];
    const int64_t *dims = x->layout.shape.dims;
    const int64_t columns = lamna_ceil_div(dims[2], LAMNA_CANNY_WIDTH);
    const int64_t across = lamna_ceil_div(columns * LAMNA_CANNY_WIDTH, WARP_PIXELS);

    // Bands are as tall as lets all run at once, BLOCKS to a processor.
    const int64_t even =
        lamna_ceil_div(dims[0] * dims[1] * across, (int64_t)target->processors * BLOCKS);
    const int64_t band = LAMNA_MIN(LAMNA_MAX(even, 6), TALLEST_BAND);
    const int64_t bands = lamna_ceil_div(dims[1], band);

    for (int floods = 0; floods < 2; floods++) {
        lamna_kernel *kernel = &kernels[floods];
        const int64_t per_block = floods ? FLOOD_WARPS : 1;
        lamna_source_begin(kernel, floods ? "canny_flood" : "canny", 32 * per_block, LAMNA_U8,
                           dispatch);
        LAMNA_DEFINE(
            kernel, {"ROWS", LAMNA_CANNY_ROWS}, {"EARLY", 4}, {"IMAGES", dims[0]},
            {"HEIGHT", dims[1]}, {"WIDTH", dims[2]}, {"DEPTH", dims[3]}, {"BLOCKS", BLOCKS},
            {"BAND", band}, {"BANDS", bands}, {"ACROSS", across},
            {"ALIGNED", (dims[2] | x->layout.offset | dispatch->result.layout.offset) % 8 == 0},
            {"LOW", dispatch->attributes.thresholds[0]},
            {"HIGH", dispatch->attributes.thresholds[1]});
        lamna_source_index(kernel, dispatch);
        lamna_source_add(kernel, lamna_cuda_prelude);
        lamna_source_add(kernel, lamna_cuda_canny_marks);
        lamna_source_add(kernel, floods ? lamna_cuda_canny_flood : lamna_cuda_canny);
        const int64_t warps = floods ? lamna_canny_tiles(x->layout.shape) : across * bands;
        kernel->grid[0] = (uint32_t)lamna_ceil_div(dims[0] * warps, per_block);
    }
}
