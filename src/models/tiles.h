// A network over overlapping tiles of an image, whose results fade into each other. The tiles
// follow each other in one graph, so the memory planner gives them all the same room.
#pragma once

#include "graph/build.h"

typedef struct {
    int64_t side, result_side; // of a tile, before and after; multiples of 4
    lamna_value (*apply)(lamna_graph *g, const void *context, lamna_value tile);
    const void *context;
} lamna_tile_grid;

// x: [N, H, W, C]. Neighbours share a quarter of a side, as in diffusers.
lamna_value lamna_in_tiles(lamna_graph *g, lamna_value x, const lamna_tile_grid *tiling);
