// The one table of op cases that every back end must pass. A new case is one row of op_cases.c;
// op_graphs.c writes the graphs as a model would.
#pragma once

#include "check/trial.h"

// What a case adds to its op.
enum {
    SCALE = 1 << 0,
    GAIN = 1 << 1,
    BIAS = 1 << 2,
    IMAGE_BIAS = 1 << 3,
    RESIDUAL = 1 << 4,
    GATE = 1 << 5,         // the first half of the result times `fn` of the second
    SHIFTED = 1 << 6,      // inputs start one element into their memory
    PITCHED = 1 << 7,      // input rows are slices of wider ones
    LIVE = 1 << 8,         // weights are a step input, so nothing can be packed ahead of time
    UNPADDED = 1 << 9,     // a convolution has no border
    CAUSAL = 1 << 10,      // attention
    FUSED = 1 << 11,       // q, k and v are slices of one tensor
    BY_HEAD = 1 << 12,     // q, k and v are stored as [B, heads, T, D]
    CONSTANT = 1 << 13,    // every input element is `mean`
    EXACT = 1 << 14,       // numbers only move or round, so there is no tolerance
    INTERLEAVED = 1 << 24, // rotation pairs neighbouring channels
    NARROW = 1 << 25,      // the cache is f16
    UNCENTRED = 1 << 26,   // an RMS norm
};

typedef struct op_case op_case;
typedef lamna_value op_graph(trial *, const op_case *);

struct op_case {
    const char *name;
    op_graph *graph;
    int64_t x[LAMNA_MAX_RANK + 1]; // the main input's shape, ended by 0
    // The graph's other sizes: see its declaration.
    int64_t sizes[LAMNA_MAX_RANK + 1];
    unsigned with;
    lamna_fn fn;
    float mean, spread; // of the main input; a spread of 0 stands for 1
};

extern const op_case op_cases[];
extern const size_t op_case_count;

// A trial's builder, whose context is the case.
void op_case_build(trial *t);

// Applies, in a network's order, all that the case adds to its op.
lamna_value op_finish(trial *t, const op_case *c, lamna_value y);

op_graph op_function; // the second operand's shape, where `fn` has one
op_graph op_keeps_nan, op_long_chain, op_sampler, op_pixels;
op_graph op_cast;      // from, to: lamna_dtype values
op_graph op_permute;   // the axes
op_graph op_slice;     // axis, start, count
op_graph op_broadcast; // the result's shape
op_graph op_concat;    // axis, then the other parts' sizes along it
op_graph op_gather;    // how many indices
op_graph op_upsample;  // height, width
op_graph op_sum, op_maximum, op_softmax, op_layer_norm;
op_graph op_group_norm;    // groups; channels of a second source, or 0
op_graph op_matmul;        // outputs
op_graph op_siblings;      // the outputs of each
op_graph op_conv;          // outputs, kernel size, stride
op_graph op_upsample_conv; // outputs, height, width
op_graph op_double_conv;   // outputs
op_graph op_attention;     // keys
op_graph op_resnet;        // outputs; channels of the skip connection
op_graph op_transformer;   // heads; tokens and channels of the context

// In op_language.c.
op_graph op_mixed_matmul; // outputs; the weights' lamna_dtype; that of a sibling, or 0
op_graph op_mixed_gather; // how many indices; the table's lamna_dtype
op_graph op_cache;        // key heads, sinks, window, tokens before the step, its real tokens

// op_pictures.c. Pictures are u8 where the case is EXACT.
op_graph op_steps, op_unfused, op_through_bytes;
op_graph op_filter;     // axis, length, taps
op_graph op_warp;       // height, width, lamna_warp_rule bits
op_graph op_packed;     // height, width
op_graph op_planes;     // height, width
op_graph op_resize;     // height, width, lamna_filter
op_graph op_composite;  // the region
op_graph op_canny;      // the thresholds
op_graph op_flood;      // one pixel in how many is wet
op_graph op_views;      // factor
op_graph op_normalized; // height, width
