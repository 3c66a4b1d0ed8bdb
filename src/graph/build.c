#include "graph/build.h"

#include <math.h>

// Returns whether the graph is still sound, after failing it unless `holds`.
static bool require(lamna_graph *g, bool holds, const char *rule, lamna_value x, lamna_value y) {
    if (!holds) {
        lamna_shape_name first = lamna_shape_text(lamna_shape_of(g, x));
        lamna_shape_name second = lamna_shape_text(lamna_shape_of(g, y));
        lamna_graph_fail(g, LAMNA_INVALID, "%s%s%s, but got %s%s%s%s%s", g->scope,
                         *g->scope ? ": " : "", rule, lamna_dtype_name(lamna_dtype_of(g, x)),
                         first.text, y ? " and " : "",
                         y ? lamna_dtype_name(lamna_dtype_of(g, y)) : "", y ? second.text : "");
    }
    return lamna_graph_ok(g);
}

static int rank_of(const lamna_graph *g, lamna_value x) {
    return lamna_shape_of(g, x).rank;
}

static bool same_floats(const lamna_graph *g, lamna_value x, lamna_value y) {
    return lamna_dtype_is_float(lamna_dtype_of(g, x)) &&
           lamna_dtype_of(g, x) == lamna_dtype_of(g, y);
}

static bool is_quantised(const lamna_graph *g, lamna_value x) {
    return lamna_dtype_is_quantised(lamna_dtype_of(g, x));
}

// Whether an op that gives `dtype` may read `w` as mixed.
static bool can_mix(const lamna_graph *g, lamna_value w, lamna_dtype dtype) {
    const lamna_dtype stored = lamna_dtype_of(g, w);
    if (is_quantised(g, w)) return lamna_dtype_is_float(dtype);
    return dtype == LAMNA_F32 && (stored == LAMNA_F16 || stored == LAMNA_BF16);
}

static bool resolve_axis(lamna_graph *g, lamna_value x, int *axis) {
    if (*axis < 0) *axis += rank_of(g, x);
    return require(g, *axis >= 0 && *axis < rank_of(g, x), "the axis must exist", x, 0);
}

// x's type with another last dimension.
static lamna_type widened(const lamna_graph *g, lamna_value x, int64_t width) {
    lamna_type type = lamna_node_of(g, x)->type;
    type.shape.dims[type.shape.rank - 1] = width;
    return type;
}

// Leaves and ports.

lamna_value lamna_input(lamna_graph *g, const char *name, lamna_type type, lamna_stage stage) {
    if (stage == LAMNA_STAGE_LOAD)
        return lamna_graph_fail(g, LAMNA_INVALID, "input %s must belong to a request or a step",
                                name);
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_INPUT, stage, type, .name = name});
}

void lamna_output(lamna_graph *g, const char *name, lamna_value value) {
    if (!require(g, value, "an output needs a value", value, 0)) return;
    lamna_graph_output output = {lamna_pool_strdup(&g->pool, name, &g->error), value};
    if (output.name) (void)LAMNA_PUSH(g->outputs, &g->error, output);
}

void lamna_carry(lamna_graph *g, lamna_value input, lamna_value next) {
    const lamna_node *state = lamna_node_of(g, input), *value = lamna_node_of(g, next);
    bool fits = state->op == LAMNA_OP_INPUT && state->stage == LAMNA_STAGE_STEP && next &&
                state->type.dtype == value->type.dtype &&
                lamna_shape_equal(state->type.shape, value->type.shape);
    if (require(g, fits, "state is a step input that takes a value of its own type", input, next))
        (void)LAMNA_PUSH(g->outputs, &g->error, (lamna_graph_output){state->name, next, input});
}

lamna_value lamna_state_input(lamna_graph *g, const char *name, lamna_type type) {
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_INPUT, LAMNA_STAGE_STEP, type,
                                            .attributes.state = true, .name = name});
}

lamna_value lamna_weight(lamna_graph *g, const char *name, lamna_type type) {
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_WEIGHT, .type = type, .name = name});
}

lamna_value lamna_constant(lamna_graph *g, lamna_type type, const void *data) {
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_CONSTANT, .type = type, .data = data});
}

lamna_value lamna_scalar(lamna_graph *g, double value) {
    return lamna_constant(g, (lamna_type){LAMNA_F32}, &(float){(float)value});
}

// Views.

lamna_value lamna_view(lamna_graph *g, lamna_value x, const lamna_layout *layout) {
    const int64_t last = layout->offset + lamna_layout_reach(layout);
    if (!require(g, x && layout->offset >= 0 && last < lamna_shape_count(lamna_shape_of(g, x)),
                 "a view must stay within its source", x, 0))
        return 0;

    lamna_layout direct = *layout;
    const lamna_node *source = lamna_node_of(g, x);
    if (source->op == LAMNA_OP_VIEW && lamna_layout_compose(layout, source->layout, &direct))
        x = source->operands[0];
    if (lamna_shape_equal(direct.shape, lamna_shape_of(g, x)) && lamna_layout_is_dense(&direct))
        return x;
    if (!require(g, !is_quantised(g, x), "a view needs plain numbers", x, 0)) return 0;

    // A stride along an axis of one element means nothing, and back ends expect the dense one.
    for (int i = direct.shape.rank; i-- > 0;)
        if (direct.shape.dims[i] == 1)
            direct.strides[i] =
                i + 1 < direct.shape.rank ? direct.strides[i + 1] * direct.shape.dims[i + 1] : 1;
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_VIEW,
                                            .type = {lamna_dtype_of(g, x), direct.shape},
                                            .operands = &x, .operand_count = 1, .layout = &direct});
}

lamna_value lamna_reshape(lamna_graph *g, lamna_value x, lamna_shape shape) {
    int64_t count = lamna_shape_count(lamna_shape_of(g, x)), given = lamna_shape_count(shape);
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == -1 && given < 0) shape.dims[i] = count / -given;
    if (!require(g, lamna_shape_count(shape) == count, "a reshape must keep every element", x, 0))
        return 0;
    lamna_layout layout = lamna_layout_dense(shape);
    return lamna_view(g, x, &layout);
}

lamna_value lamna_permute(lamna_graph *g, lamna_value x, const int *axes) {
    lamna_layout dense = lamna_layout_dense(lamna_shape_of(g, x)), layout = dense;
    unsigned seen = 0;
    for (int i = 0; i < dense.shape.rank; i++) {
        int axis = axes[i];
        if (!resolve_axis(g, x, &axis) ||
            !require(g, !(seen >> axis & 1), "a permutation names each axis once", x, 0))
            return 0;
        seen |= 1U << axis;
        layout.shape.dims[i] = dense.shape.dims[axis];
        layout.strides[i] = dense.strides[axis];
    }
    return lamna_view(g, x, &layout);
}

lamna_value lamna_slice(lamna_graph *g, lamna_value x, int axis, int64_t start, int64_t count) {
    if (!resolve_axis(g, x, &axis) ||
        !require(g, start >= 0 && count > 0 && start + count <= lamna_dim(g, x, axis),
                 "a slice must lie within its axis", x, 0))
        return 0;
    lamna_layout layout = lamna_layout_dense(lamna_shape_of(g, x));
    layout.shape.dims[axis] = count;
    layout.offset = start * layout.strides[axis];
    return lamna_view(g, x, &layout);
}

lamna_value lamna_broadcast(lamna_graph *g, lamna_value x, lamna_shape shape) {
    lamna_layout layout = lamna_layout_dense(lamna_shape_of(g, x));
    if (!require(g, lamna_layout_broadcast(&layout, shape, &layout),
                 "only dimensions of 1 can be broadcast", x, 0))
        return 0;
    return lamna_view(g, x, &layout);
}

lamna_value lamna_concat(lamna_graph *g, const lamna_value *parts, size_t count, int axis) {
    if (!resolve_axis(g, count ? parts[0] : 0, &axis)) return 0;
    lamna_type type = lamna_node_of(g, parts[0])->type;
    for (size_t i = 1; i < count; i++) {
        lamna_type part = lamna_node_of(g, parts[i])->type;
        int64_t length = part.shape.dims[axis];
        part.shape.dims[axis] = type.shape.dims[axis];
        if (!require(g, part.dtype == type.dtype && lamna_shape_equal(part.shape, type.shape),
                     "joined tensors differ along one axis alone", parts[0], parts[i]))
            return 0;
        type.shape.dims[axis] += length;
    }
    if (count == 1) return parts[0];
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_CONCAT, .type = type, .attributes.axis = axis,
                                            .operands = parts, .operand_count = count});
}

lamna_value lamna_join(lamna_graph *g, lamna_value x, lamna_value y, int axis) {
    return lamna_concat(g, (lamna_value[]){x, y}, 2, axis);
}

// Element-wise ops.

// A map of one function over x and, if present, y; without a function, x itself.
static lamna_value map(lamna_graph *g, lamna_type type, lamna_fn fn, lamna_value x, lamna_value y) {
    int operands = y ? 2 : 1;
    if (!require(g, x && (fn ? lamna_fn_arity(fn) == operands : !y),
                 "a function takes its own number of operands", x, y) ||
        !require(
            g, !is_quantised(g, x) && !is_quantised(g, y) && !lamna_dtype_is_quantised(type.dtype),
            "a function needs plain numbers", x, y))
        return 0;
    lamna_formula formula = {operands, {{LAMNA_FN_OPERAND, 0}, {y ? LAMNA_FN_OPERAND : 0, !!y}}};
    if (fn) formula.terms[formula.count++] = (lamna_term){(uint16_t)fn, 0, !!y};
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_MAP, .type = type, .formula = &formula,
                                            .operands = (lamna_value[]){x, y},
                                            .operand_count = (size_t)operands});
}

lamna_value lamna_copy(lamna_graph *g, lamna_value x) {
    return map(g, lamna_node_of(g, x)->type, LAMNA_FN_NONE, x, 0);
}

lamna_value lamna_cast(lamna_graph *g, lamna_value x, lamna_dtype dtype) {
    if (lamna_dtype_of(g, x) == dtype) return x;
    return map(g, (lamna_type){dtype, lamna_shape_of(g, x)}, LAMNA_FN_NONE, x, 0);
}

lamna_value lamna_unary(lamna_graph *g, lamna_fn fn, lamna_value x) {
    return map(g, lamna_node_of(g, x)->type, fn, x, 0);
}

lamna_value lamna_binary(lamna_graph *g, lamna_fn fn, lamna_value x, lamna_value y) {
    lamna_shape shape = {.rank = LAMNA_MAX(rank_of(g, x), rank_of(g, y))};
    for (int axis = -shape.rank; axis < 0; axis++) {
        int64_t a = lamna_dim(g, x, axis), b = lamna_dim(g, y, axis);
        if (!require(g, a == b || a == 1 || b == 1, "the shapes must broadcast", x, y)) return 0;
        shape.dims[shape.rank + axis] = LAMNA_MAX(a, b);
    }
    return map(g, (lamna_type){lamna_dtype_of(g, x), shape}, fn, x, y);
}

lamna_value lamna_exact(lamna_graph *g, lamna_fn fn, lamna_value x, lamna_value y) {
    lamna_node node = *lamna_node_of(g, y ? lamna_binary(g, fn, x, y) : lamna_unary(g, fn, x));
    node.attributes.exact = true;
    return lamna_graph_add(g, &node);
}

lamna_value lamna_add(lamna_graph *g, lamna_value x, lamna_value y) {
    return lamna_binary(g, LAMNA_FN_ADD, x, y);
}

lamna_value lamna_sub(lamna_graph *g, lamna_value x, lamna_value y) {
    return lamna_binary(g, LAMNA_FN_SUB, x, y);
}

lamna_value lamna_mul(lamna_graph *g, lamna_value x, lamna_value y) {
    return lamna_binary(g, LAMNA_FN_MUL, x, y);
}

lamna_value lamna_div(lamna_graph *g, lamna_value x, lamna_value y) {
    return lamna_binary(g, LAMNA_FN_DIV, x, y);
}

lamna_value lamna_scale(lamna_graph *g, lamna_value x, double factor) {
    return factor == 1 ? x : lamna_mul(g, x, lamna_scalar(g, factor));
}

lamna_value lamna_silu(lamna_graph *g, lamna_value x) {
    return lamna_unary(g, LAMNA_FN_SILU, x);
}

// Reductions and norms.

static lamna_value along_rows(lamna_graph *g, lamna_op op, lamna_value x,
                              lamna_attributes attributes) {
    static const lamna_formula itself = {1, {{LAMNA_FN_RESULT}}};
    if (!require(g, rank_of(g, x) > 0 && same_floats(g, x, x), "the op needs rows of floats", x, 0))
        return 0;
    bool reduces = op == LAMNA_OP_SUM || op == LAMNA_OP_MAXIMUM;
    lamna_type type = widened(g, x, reduces ? 1 : lamna_dim(g, x, -1));
    if (reduces) type.dtype = LAMNA_F32;
    return lamna_graph_add(g, &(lamna_node){op, .type = type, .attributes = attributes,
                                            .formula = &itself, .operands = (lamna_value[]){x, 0},
                                            .operand_count = lamna_op_own_operands(op)});
}

lamna_value lamna_sum(lamna_graph *g, lamna_value x) {
    return along_rows(g, LAMNA_OP_SUM, x, (lamna_attributes){0});
}

lamna_value lamna_maximum(lamna_graph *g, lamna_value x) {
    return along_rows(g, LAMNA_OP_MAXIMUM, x, (lamna_attributes){0});
}

lamna_value lamna_layer_norm(lamna_graph *g, lamna_value x, double epsilon) {
    return along_rows(g, LAMNA_OP_LAYER_NORM, x, (lamna_attributes){.epsilon = (float)epsilon});
}

lamna_value lamna_rms_norm(lamna_graph *g, lamna_value x, double epsilon) {
    return along_rows(g, LAMNA_OP_LAYER_NORM, x,
                      (lamna_attributes){.epsilon = (float)epsilon, .uncentred = true});
}

lamna_value lamna_group_norm(lamna_graph *g, lamna_value x, int groups, double epsilon) {
    if (!require(g, rank_of(g, x) > 1 && groups > 0 && lamna_dim(g, x, -1) % groups == 0,
                 "a norm's groups must divide its channels", x, 0))
        return 0;
    return along_rows(g, LAMNA_OP_GROUP_NORM, x,
                      (lamna_attributes){.epsilon = (float)epsilon, .groups = groups});
}

// Moving elements.

lamna_value lamna_gather(lamna_graph *g, lamna_value table, lamna_value indices) {
    return lamna_gather_as(g, table, indices, lamna_dtype_of(g, table));
}

lamna_value lamna_gather_as(lamna_graph *g, lamna_value table, lamna_value indices,
                            lamna_dtype dtype) {
    lamna_type type = {dtype, lamna_shape_of(g, indices)};
    const bool mixed = can_mix(g, table, dtype);
    if (!require(g, mixed || (dtype == lamna_dtype_of(g, table) && !is_quantised(g, table)),
                 "a gather can only widen its table", table, 0))
        return 0;
    if (!require(g,
                 rank_of(g, table) == 2 && lamna_dtype_of(g, indices) == LAMNA_I32 &&
                     type.shape.rank < LAMNA_MAX_RANK,
                 "a gather takes a table and i32 indices", table, indices))
        return 0;
    type.shape.dims[type.shape.rank++] = lamna_dim(g, table, 1);
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_GATHER, .type = type,
                                            .attributes.mixed = mixed, .operand_count = 2,
                                            .operands = (lamna_value[]){table, indices}});
}

lamna_value lamna_upsample(lamna_graph *g, lamna_value x, int64_t height, int64_t width) {
    if (!require(g, rank_of(g, x) == 4, "an upsample takes [N, H, W, C]", x, 0)) return 0;
    lamna_type type = lamna_node_of(g, x)->type;
    type.shape.dims[1] = height;
    type.shape.dims[2] = width;
    return lamna_graph_add(
        g, &(lamna_node){LAMNA_OP_UPSAMPLE, .type = type, .operands = &x, .operand_count = 1});
}

// Contractions.

static lamna_value contract(lamna_graph *g, const lamna_node *node, lamna_value x, lamna_value w,
                            lamna_value bias) {
    bool mixed = node->op == LAMNA_OP_MATMUL && can_mix(g, w, lamna_dtype_of(g, x));
    bool fits = (mixed || same_floats(g, x, w)) && lamna_dim(g, x, -1) == lamna_dim(g, w, -1);
    bool bias_fits = !bias || (same_floats(g, x, bias) && rank_of(g, bias) == 1 &&
                               lamna_dim(g, bias, 0) == lamna_shape_dim(node->type.shape, -1));
    if (!require(g, fits, "weights must match their input", x, w) ||
        !require(g, bias_fits, "a bias must match its weights", w, bias))
        return 0;
    const lamna_value operands[LAMNA_CONTRACTION_OPERANDS] = {x, w, bias};
    lamna_node whole = *node;
    whole.attributes.scale = 1;
    whole.attributes.mixed = mixed;
    whole.operands = operands;
    whole.operand_count = LAMNA_CONTRACTION_OPERANDS;
    return lamna_graph_add(g, &whole);
}

lamna_value lamna_matmul(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias) {
    if (!require(g, rank_of(g, x) > 0 && rank_of(g, w) == 2, "a matmul takes [..., K] and [O, K]",
                 x, w))
        return 0;
    return contract(g, &(lamna_node){LAMNA_OP_MATMUL, .type = widened(g, x, lamna_dim(g, w, 0))}, x,
                    w, bias);
}

lamna_value lamna_conv(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias, int stride,
                       int pad) {
    if (!require(g, rank_of(g, x) == 4 && rank_of(g, w) == 4 && stride > 0 && pad >= 0,
                 "a convolution takes [N, H, W, C] and [O, kh, kw, C]", x, w))
        return 0;
    lamna_node node = {LAMNA_OP_CONV, .type = widened(g, x, lamna_dim(g, w, 0)),
                       .attributes = {.stride = stride, .pad = pad}};
    for (int axis = 1; axis <= 2; axis++) {
        int64_t slack = lamna_dim(g, x, axis) + 2 * (int64_t)pad - lamna_dim(g, w, axis);
        if (!require(g, slack >= 0, "a window must fit its image", x, w)) return 0;
        node.type.shape.dims[axis] = slack / stride + 1;
    }
    return contract(g, &node, x, w, bias);
}

lamna_value lamna_double_conv(lamna_graph *g, lamna_value x, lamna_value w, lamna_value bias) {
    const int64_t outputs = lamna_dim(g, w, 0) / 4;
    const lamna_shape filters = LAMNA_SHAPE(4 * outputs, 2, 2, lamna_dim(g, x, -1));
    if (!require(g, rank_of(g, x) == 4 && lamna_shape_equal(lamna_shape_of(g, w), filters),
                 "doubling takes [N, H, W, C] and [4 * O, 2, 2, C]", x, w))
        return 0;
    lamna_node node = {LAMNA_OP_CONV, .type = widened(g, x, outputs),
                       .attributes = {.stride = 1, .pad = 1, .doubles = true}};
    for (int axis = 1; axis <= 2; axis++) node.type.shape.dims[axis] *= 2;
    return contract(g, &node, x, w, bias);
}

lamna_value lamna_attention(lamna_graph *g, lamna_value q, lamna_value k, lamna_value v,
                            bool causal) {
    lamna_shape keys = lamna_shape_of(g, q);
    if (!causal) keys.dims[1] = lamna_dim(g, k, 1);
    bool keys_fit =
        keys.rank == 4 && same_floats(g, q, k) && lamna_shape_equal(keys, lamna_shape_of(g, k));
    bool values_fit = same_floats(g, k, v) && lamna_shape_equal(keys, lamna_shape_of(g, v));
    if (!require(g, keys_fit, "queries and keys must agree", q, k) ||
        !require(g, values_fit, "keys and values must agree", k, v))
        return 0;
    lamna_attributes attributes = {.scale = (float)(1 / sqrt((double)keys.dims[3])),
                                   .causal = causal};
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_ATTENTION, .type = lamna_node_of(g, q)->type,
                                            .attributes = attributes, .operand_count = 3,
                                            .operands = (lamna_value[]){q, k, v}});
}
