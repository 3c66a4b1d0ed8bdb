#include "graph/picture.h"

static const lamna_formula itself = {1, {{LAMNA_FN_RESULT}}};
const lamna_formula lamna_half_up = {4,
                                     {{LAMNA_FN_RESULT},
                                      {LAMNA_FN_NUMBER, .number = 0.5F},
                                      {LAMNA_FN_ADD, 0, 1},
                                      {LAMNA_FN_FLOOR, 2}}};

static bool expect(lamna_graph *g, bool holds, const char *reader, const char *rule,
                   lamna_value x) {
    if (!holds)
        lamna_graph_fail(g, LAMNA_INVALID, "%s needs %s, but got %s%s", reader, rule,
                         lamna_dtype_name(lamna_dtype_of(g, x)),
                         lamna_shape_text(lamna_shape_of(g, x)).text);
    return lamna_graph_ok(g);
}

bool lamna_require_picture(lamna_graph *g, const char *reader, lamna_value x) {
    const lamna_shape shape = lamna_shape_of(g, x);
    return expect(g, shape.rank == 4 && shape.dims[3] <= LAMNA_MAX_CHANNELS, reader,
                  "[images, height, width, 1 to 4 channels]", x) &&
           expect(g, lamna_shape_count(shape) <= INT32_MAX, reader, "under 2^31 elements", x);
}

static lamna_value add_sampling(lamna_graph *g, const lamna_node *node) {
    const lamna_value result = lamna_graph_add(g, node);
    return lamna_require_picture(g, "a result", result) ? result : 0;
}

static lamna_value filter(lamna_graph *g, lamna_value x, int axis, lamna_value starts,
                          lamna_value weights, lamna_dtype dtype) {
    const int64_t taps = lamna_dim(g, weights, 0), length = lamna_dim(g, starts, 0);
    if (!lamna_require_picture(g, "a filter", x) ||
        !expect(g, (axis == 1 || axis == 2) && taps <= lamna_dim(g, x, axis), "a filter",
                "a height or a width that holds its taps", x) ||
        !expect(g, lamna_has_type(g, starts, LAMNA_I32, LAMNA_SHAPE(length)), "a filter",
                "i32 starts", starts) ||
        !expect(g, lamna_has_type(g, weights, LAMNA_F32, LAMNA_SHAPE(taps, length)), "a filter",
                "f32 weights [taps, starts]", weights))
        return 0;
    lamna_type type = {dtype, lamna_shape_of(g, x)};
    type.shape.dims[axis] = length;
    return add_sampling(g, &(lamna_node){LAMNA_OP_FILTER, .type = type, .attributes.axis = axis,
                                         .formula = dtype == LAMNA_U8 ? &lamna_half_up : &itself,
                                         .operand_count = 3,
                                         .operands = (lamna_value[]){x, starts, weights}});
}

lamna_value lamna_filter_axis(lamna_graph *g, lamna_value x, int axis, lamna_value starts,
                              lamna_value weights) {
    return filter(g, x, axis, starts, weights, LAMNA_F32);
}

lamna_value lamna_filter_bytes(lamna_graph *g, lamna_value x, int axis, lamna_value starts,
                               lamna_value weights) {
    if (!expect(g, lamna_dtype_of(g, x) == LAMNA_U8, "a filter of bytes", "u8", x)) return 0;
    return filter(g, x, axis, starts, weights, LAMNA_U8);
}

static bool check_source(lamna_graph *g, const lamna_warp_inputs *in, int64_t count) {
    const int64_t first = lamna_dim(g, in->source, 0);
    if (!in->records)
        return lamna_require_picture(g, "a warp", in->source) &&
               expect(g, first == 1 || first == count, "a warp", "one image, or one for each map",
                      in->source);
    return expect(g,
                  lamna_has_type(g, in->source, LAMNA_U8, LAMNA_SHAPE(first)) && first <= INT32_MAX,
                  "a packed warp", "u8 [under 2^31 bytes]", in->source) &&
           expect(g, lamna_has_type(g, in->records, LAMNA_I32, LAMNA_SHAPE(count, 3)),
                  "a packed warp", "i32 records [maps, 3]", in->records);
}

lamna_value lamna_warp(lamna_graph *g, const lamna_warp_inputs *in) {
    const int64_t count = lamna_dim(g, in->maps, 0), lines = lamna_dim(g, in->grid, 0);
    if (!expect(g, lamna_has_type(g, in->maps, LAMNA_F32, LAMNA_SHAPE(count, 2, 3)), "a warp",
                "f32 maps [n, 2, 3]", in->maps) ||
        !expect(g, lamna_has_type(g, in->grid, LAMNA_F32, LAMNA_SHAPE(lines)), "a warp",
                "an f32 grid [width + height]", in->grid) ||
        !check_source(g, in, count))
        return 0;
    const lamna_shape shape = LAMNA_SHAPE(count, lines - in->width, in->width,
                                          in->records ? 3 : lamna_dim(g, in->source, 3));
    const lamna_value operands[] = {in->source, in->maps, in->grid, in->records};
    return add_sampling(g, &(lamna_node){LAMNA_OP_WARP, .type = {LAMNA_F32, shape},
                                         .attributes.sampling = (int32_t)in->rules,
                                         .formula = &itself, .operands = operands,
                                         .operand_count = LAMNA_COUNT(operands)});
}

lamna_value lamna_flood(lamna_graph *g, lamna_value x) {
    if (!lamna_require_picture(g, "a flood", x) ||
        !expect(g, lamna_dtype_of(g, x) == LAMNA_U8 && lamna_dim(g, x, 3) == 1, "a flood",
                "one channel of u8", x))
        return 0;
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_FLOOD, .type = lamna_node_of(g, x)->type,
                                            .operands = &x, .operand_count = 1});
}

lamna_value lamna_canny_shortcut(lamna_graph *g, lamna_value x, int low, int high,
                                 lamna_value edges) {
    return lamna_graph_add(g, &(lamna_node){LAMNA_OP_CANNY, .type = lamna_node_of(g, edges)->type,
                                            .attributes.thresholds = {low, high},
                                            .operands = (lamna_value[]){x, edges},
                                            .operand_count = 2});
}

lamna_value lamna_paste(lamna_graph *g, lamna_value whole, lamna_value part, int top, int left) {
    const lamna_type type = lamna_node_of(g, whole)->type;
    const int64_t *all = type.shape.dims, height = lamna_dim(g, part, 1),
                  width = lamna_dim(g, part, 2);
    const bool fits =
        lamna_has_type(g, part, type.dtype, LAMNA_SHAPE(all[0], height, width, all[3])) &&
        top >= 0 && left >= 0 && top + height <= all[1] && left + width <= all[2];
    if (!lamna_require_picture(g, "pasting", whole) ||
        !expect(g, fits, "pasting", "a part that lies within the whole", part))
        return 0;
    return lamna_graph_add(
        g, &(lamna_node){LAMNA_OP_PASTE, .type = type, .attributes.corner = {top, left},
                         .operands = (lamna_value[]){whole, part}, .operand_count = 2});
}
