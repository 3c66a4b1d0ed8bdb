// Patterns that several passes look for in the old graph, while each map is still one function.
#pragma once

#include "compile/rewrite.h"

// What a map applies; or NONE, for a copy, an exact map or any other op.
lamna_fn lamna_function_of(const lamna_node *node);

static inline bool lamna_fn_is_activation(lamna_fn fn) {
    return fn >= LAMNA_FN_RELU && fn <= LAMNA_FN_QUICK_GELU;
}

// Whether the value depends on weights alone, as an absent one does.
static inline bool lamna_is_stored(const lamna_graph *graph, lamna_value value) {
    return lamna_node_of(graph, value)->stage == LAMNA_STAGE_LOAD;
}

// norm(x) * gain + bias, where each step has no reader but the next.
typedef struct {
    const lamna_node *norm; // NULL where the value is something else
    lamna_value gain, bias; // stored f32 [C], in the new graph; there may be no bias
} lamna_affine_norm;

lamna_affine_norm lamna_match_affine_norm(lamna_rewrite *r, lamna_value old);

// What a matmul gives where that norm gives zeros, before its activation: f32 [O].
lamna_value lamna_matmul_offset(lamna_graph *g, const lamna_node *matmul, lamna_affine_norm x);

// Whether no operand of an attention is broadcast, which Hopper's copy engine cannot do.
bool lamna_heads_are_distinct(const lamna_graph *g, const lamna_node *attention);

// Whether it is a contraction for Hopper's own kernel, which alone takes moments, prompts and
// shortcuts.
bool lamna_runs_on_wgmma(const lamna_target *target, const lamna_graph *g, const lamna_node *node);
