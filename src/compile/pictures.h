// The two ops that a target with `fuses_pictures` gets in place of several, and the memory that
// their kernels need, by which the compiler decides whether it can. One with `has_canny` gets that
// op alone, and needs none of this.
#pragma once

#include "graph/picture.h"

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

// Canny marks its edges in square cells, and follows the weak ones through tiles of those, which
// start 31 cells apart across and 7 down. A block can queue all of a picture's in shared memory.
enum { LAMNA_CANNY_CELL = 8, LAMNA_CANNY_MOST_TILES = 1 << 13 };

static inline int64_t lamna_canny_cells(lamna_shape x, int axis) {
    return lamna_ceil_div(x.dims[axis], LAMNA_CANNY_CELL);
}

static inline int64_t lamna_canny_tiles(lamna_shape x) {
    return (lamna_canny_cells(x, 2) / 31 + 1) * (lamna_canny_cells(x, 1) / 7 + 1);
}

// Two bits for each pixel.
static inline size_t lamna_canny_workspace(lamna_shape x) {
    return (size_t)(x.dims[0] * lamna_canny_cells(x, 1) * lamna_canny_cells(x, 2) * 16);
}
