// The calls that write a graph. Each checks its operands and works out the type of its result.
// graph/op.h says exactly what the ops compute. A negative axis counts from the end.
//
// Write arithmetic plainly: the compiler merges sibling matmuls, computes what depends on weights
// or on the request alone ahead of time, and joins biases, activations and residuals to their ops.
#pragma once

#include "graph/graph.h"

// What a plan's caller writes before a run. `stage` is REQUEST or STEP.
lamna_value lamna_input(lamna_graph *g, const char *name, lamna_type type, lamna_stage stage);
// What a plan's caller may read after a run.
void lamna_output(lamna_graph *g, const char *name, lamna_value value);
// Makes a step input into state: at the end of each step it takes `next`, which has its type.
void lamna_carry(lamna_graph *g, lamna_value input, lamna_value next);
// A step input that lives in the caller's lamna_state. Graphs that declare the same ones in the
// same order can share them. graph/cache.h has the op that changes one.
lamna_value lamna_state_input(lamna_graph *g, const char *name, lamna_type type);

// A tensor from the plan's weight source, converted to type.dtype as it loads. The scope is not
// added to `name`: see lamna_scoped().
lamna_value lamna_weight(lamna_graph *g, const char *name, lamna_type type);
lamna_value lamna_constant(lamna_graph *g, lamna_type type, const void *data);
lamna_value lamna_scalar(lamna_graph *g, double value); // f32

// Views cost nothing where their reader can follow strides.
lamna_value lamna_reshape(lamna_graph *g, lamna_value x, lamna_shape shape); // one dim may be -1
lamna_value lamna_permute(lamna_graph *g, lamna_value x, const int *axes);   // as many as x has
lamna_value lamna_slice(lamna_graph *g, lamna_value x, int axis, int64_t start, int64_t count);
lamna_value lamna_broadcast(lamna_graph *g, lamna_value x, lamna_shape shape);
lamna_value lamna_view(lamna_graph *g, lamna_value x, const lamna_layout *layout);
lamna_value lamna_concat(lamna_graph *g, const lamna_value *parts, size_t count, int axis);
lamna_value lamna_join(lamna_graph *g, lamna_value x, lamna_value y, int axis); // a concat of two

// Element-wise. Shapes broadcast by NumPy's rule, and the result has the dtype of `x`.
// Fused chains stay in f32 throughout, so a cast to a narrow float promises storage, not rounding.
lamna_value lamna_cast(lamna_graph *g, lamna_value x, lamna_dtype dtype);
lamna_value lamna_unary(lamna_graph *g, lamna_fn fn, lamna_value x);
lamna_value lamna_binary(lamna_graph *g, lamna_fn fn, lamna_value x, lamna_value y);
lamna_value lamna_add(lamna_graph *g, lamna_value x, lamna_value y);
lamna_value lamna_sub(lamna_graph *g, lamna_value x, lamna_value y);
lamna_value lamna_mul(lamna_graph *g, lamna_value x, lamna_value y);
lamna_value lamna_div(lamna_graph *g, lamna_value x, lamna_value y);
lamna_value lamna_scale(lamna_graph *g, lamna_value x, double factor);
lamna_value lamna_silu(lamna_graph *g, lamna_value x);
// lamna_binary(), or without `y` lamna_unary(), marked exact: see lamna_attributes.
lamna_value lamna_exact(lamna_graph *g, lamna_fn fn, lamna_value x, lamna_value y);
// A dense copy of x, even where x is dense already.
lamna_value lamna_copy(lamna_graph *g, lamna_value x);

// Along the last axis, which stays with size 1. The result is f32.
lamna_value lamna_sum(lamna_graph *g, lamna_value x);
lamna_value lamna_maximum(lamna_graph *g, lamna_value x);

// The norms have no gain or bias: multiply and add after them.
lamna_value lamna_layer_norm(lamna_graph *g, lamna_value x, double epsilon);
lamna_value lamna_rms_norm(lamna_graph *g, lamna_value x, double epsilon);
lamna_value lamna_group_norm(lamna_graph *g, lamna_value x, int groups, double epsilon);

lamna_value lamna_gather(lamna_graph *g, lamna_value table, lamna_value indices);
// The rows of a table of floats or of quantised numbers, as floats of `dtype`.
lamna_value lamna_gather_as(lamna_graph *g, lamna_value table, lamna_value indices,
                            lamna_dtype dtype);
lamna_value lamna_upsample(lamna_graph *g, lamna_value x, int64_t height, int64_t width);

// x[..., K], w[O, K], and bias[O] or 0. w may be quantised, or 16-bit floats where x is f32.
lamna_value lamna_matmul(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias);
// x[N, H, W, C], w[O, kh, kw, C] (a permuted view of PyTorch's weights), and bias[O] or 0.
lamna_value lamna_conv(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias, int stride,
                       int pad);
// A convolution that doubles (see graph/op.h), by w[4 * O, 2, 2, C], and bias[O] or 0.
lamna_value lamna_double_conv(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias);
// q[B, T, heads, D], k and v[B, S, heads, D], with the scale 1 / sqrt(D).
lamna_value lamna_attention(lamna_graph *g, lamna_value q, lamna_value k, lamna_value v,
                            bool causal);
