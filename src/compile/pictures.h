// The two ops that a target with `fuses_pictures` gets in place of several, and the memory that
// their kernels need, by which the compiler decides whether it can. One with `has_canny` gets that
// op alone, and needs none of this.
#pragma once

#include "graph/picture.h"
#include "target/target.h"

// A resample is two filters of bytes, one along each axis, of which the one along `axis` is first.
// Each is written as a matrix of whole numbers that is 0 but for a band. Its outputs, which are
// rows or the bytes of a row, are cut into strips, and a strip's part of the band into steps.
enum { LAMNA_STRIP = 16, LAMNA_STRIP_STEP = 32 };

// After the picture, each axis has two operands: down, and then across.
//
//     i32 [tiles, strips of a tile, 4]           lamna_strip
//     u8 [matrices, digits, steps, 32, 16]       signed, in base 256 with the highest digit first,
//                                                as the lanes of a warp hold them for mma.sync
enum { LAMNA_RESAMPLE_DOWN = 1, LAMNA_RESAMPLE_ACROSS = 3, LAMNA_RESAMPLE_OPERANDS = 5 };

typedef struct {
    int32_t first, end; // of the inputs that it weighs; neither ever falls from strip to strip
    int32_t matrix;
    int32_t shift; // its weights are over 2^shift
} lamna_strip;

enum { LAMNA_SHORT_SHIFT = 6 }; // of a strip that needs only its first digit

// With more digits times steps than this, a strip's weights take so many registers that its tile
// has four warps in place of eight.
enum { LAMNA_LIGHT_STRIP = 6 };

// Where a tile's source, the first filter's results and the second's lie in shared memory. The
// last take the place of the source.
typedef struct {
    int64_t source_pitch, middle_pitch, result_pitch;
    int64_t source_at, middle_at, bytes;
} lamna_resample_room;

// `strips` are a tile's, down and across.
lamna_resample_room lamna_resample_room_of(const lamna_attributes *attributes,
                                           const int64_t strips[2], int64_t steps_down);

// Canny thins edges in bands, a warp to each, and marks them in cells of 8x8 pixels. It follows the
// weak ones through tiles of those. Both kernels have up to LAMNA_CANNY_WARPS to a processor.
enum { LAMNA_CANNY_WARPS = 12 };

typedef struct {
    int64_t band;                     // its rows
    int64_t bands_across, bands_down; // these and the rest are of one picture
    int64_t cells_across, cells_down;
    int64_t tiles_across, tiles_down;
} lamna_canny_cut;

lamna_canny_cut lamna_canny_cut_of(lamna_shape x, const lamna_target *target);
