// The ops on pictures, from which src/image builds every image operation. A picture is
// [N, H, W, C], of any type, with 1 to 4 channels. A filter and a warp give f32 and end in a
// formula, so the rounding after them, and whatever follows that, runs in their kernel.
#pragma once

#include "graph/graph.h"

enum { LAMNA_MAX_CHANNELS = 4, LAMNA_MAX_PACKED_SIDE = 32767 };

// Returns whether the graph is still sound, after failing it unless x is a picture.
bool lamna_require_picture(lamna_graph *g, const char *reader, lamna_value x);

// Along axis 1 or 2, with i32 starts[O] and f32 weights[T, O]:
//
//     result[i] = the sum over t of weights[t, i] * x[starts[i] + t]
//
// A start is clamped so that all T taps lie in x. The sum has no fixed order.
lamna_value lamna_filter_axis(lamna_graph *g, lamna_value x, int axis, lamna_value starts,
                              lamna_value weights);

extern const lamna_formula lamna_half_up; // floor(result + 0.5)

// A filter from bytes to bytes: that formula of the sum, saturated.
lamna_value lamna_filter_bytes(lamna_graph *g, lamna_value x, int axis, lamna_value starts,
                               lamna_value weights);

typedef enum {
    LAMNA_WARP_CLAMPS = 1 << 0,  // a tap past an edge takes the nearest pixel, instead of 0
    LAMNA_WARP_IN_TURN = 1 << 1, // a tap gives (v * wx) * wy, instead of v * (wx * wy)
} lamna_warp_rule;

enum { LAMNA_WARP_SOURCE, LAMNA_WARP_MAPS, LAMNA_WARP_GRID, LAMNA_WARP_RECORDS };

typedef struct {
    lamna_value source;  // a picture with 1 or n images; with records, u8 [bytes]
    lamna_value maps;    // f32 [n, 2, 3]
    lamna_value grid;    // f32 [width + height]: the x of each column, then the y of each row
    lamna_value records; // i32 [n, 3], read as unsigned: offset, width and height of RGB; or 0
    int64_t width;
    unsigned rules; // lamna_warp_rule bits
} lamna_warp_inputs;

// Bilinear samples, [n, height, width, C]. A row (a, b, t) of a map gives (a * x + b * y) + t. Each
// step rounds to f32, and taps add up from the top left, in rows. The result is 0 where a
// coordinate is NaN or reaches 1e12, and where a record does not lie within the source. The grid's
// columns rise, as do its rows, but either may start and end with NaNs.
lamna_value lamna_warp(lamna_graph *g, const lamna_warp_inputs *in);

static inline bool lamna_warp_record_fits(const uint32_t *record, int64_t bytes) {
    return record[1] - 1 < LAMNA_MAX_PACKED_SIDE && record[2] - 1 < LAMNA_MAX_PACKED_SIDE &&
           record[0] + (int64_t)record[1] * record[2] * 3 <= bytes;
}

enum { LAMNA_FLOOD_WALL, LAMNA_FLOOD_DRY, LAMNA_FLOOD_WET };

// u8 x[N, H, W, 1] of those three marks. A dry pixel becomes wet if a path of dry ones, which may
// take diagonal steps, joins it to a wet one.
lamna_value lamna_flood(lamna_graph *g, lamna_value x);

// `edges` are Canny's of u8 x at those thresholds, as other ops work them out. The compiler takes
// either that way or a target's own kernel.
lamna_value lamna_canny_shortcut(lamna_graph *g, lamna_value x, int low, int high,
                                 lamna_value edges);

// `whole` with `part` in the place of its own pixels from that row and column on.
lamna_value lamna_paste(lamna_graph *g, lamna_value whole, lamna_value part, int top, int left);
